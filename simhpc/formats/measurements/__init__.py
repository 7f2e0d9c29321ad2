"""Measurements from any of the profile and table formats, told apart by content; and writing them."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from simhpc.errors import InputError, check_known
from simhpc.files import write_atomic
from simhpc.formats.measurements.experiment import Measurements, without_tied
from simhpc.formats.measurements.extrap.write import complete_series, extrap_json, extrap_text
from simhpc.formats.measurements.merge import merge
from simhpc.formats.measurements.readers import read_inputs
from simhpc.formats.measurements.table import table_measurements
from simhpc.formats.tables.write import table_text

__all__ = ["Measurements", "read_measurements", "write_measurements"]


def read_measurements(
    paths: str | Path | Iterable[str | Path], *, parameters: Sequence[str] | None = None
) -> Measurements:
    """Read files and folders as one experiment.

    `parameters` names the parameter columns of tables, which are otherwise told by their names and values.
    """
    given = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    return without_tied(read_with_tied(given, parameters), _named(given))


def _named(paths: Sequence[Path]) -> str:
    return str(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")


def read_with_tied(given: list[Path], parameters: Sequence[str] | None) -> Measurements:
    """With the counts that change only with the ranks, as `fit` can be asked about nodes in place of ranks."""
    if not given:
        raise InputError("no input; name a file or folder of measurements")
    source = _named(given)
    measurements = merge(read_inputs(given, partial(table_measurements, parameters=parameters)), source)
    if not measurements.parameters:
        raise InputError(
            f"{source} has no parameter; give it a numeric column such as ranks, "
            "or give one file for each run, named like run.ranks8"
        )
    return measurements


def write_measurements(
    measurements: Measurements, path: str | Path, *, overwrite: bool = False, drop_incomplete: bool = False
) -> None:
    """Write tidy CSV (.csv), Extra-P text (.txt) or Extra-P JSON (.json).

    Extra-P wants every series at every point. One that is not is refused or, with `drop_incomplete`, left out.
    """
    suffix = Path(path).suffix.lower()
    check_known("extension", [suffix], (".csv", ".txt", ".json"), str(path))
    if suffix == ".csv":
        text = table_text(measurements.table)
    else:
        write = extrap_text if suffix == ".txt" else extrap_json
        text = write(measurements.parameters, complete_series(measurements, path, drop_incomplete))
    write_atomic(path, text, overwrite=overwrite)
