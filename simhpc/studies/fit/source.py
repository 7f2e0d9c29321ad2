"""The measurements that `fit` is given: files, a DataFrame or another verb's result."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from simhpc.columns import column_key
from simhpc.errors import InputError
from simhpc.formats.measurements import read_with_tied, write_measurements
from simhpc.formats.measurements.experiment import Measurements, checked
from simhpc.formats.measurements.readers import mark_as_export
from simhpc.formats.measurements.table import table_measurements
from simhpc.formats.measurements.wording import describe_table
from simhpc.formats.tables.typed import frame_cells
from simhpc.metric import Metric, metrics_of
from simhpc.modeling.question import VALUE_COLUMNS, select, tidy

NAMED = 8  # series that one warning lists


class FitSource(NamedTuple):
    table: pd.DataFrame
    paths: list[str]
    warnings: list[str]
    aliases: dict[str, str]  # what the files call a parameter that the table names otherwise
    metrics: dict[str, Metric]  # for each metric of the table
    reading: list[str]  # sentences that say which column was taken for what
    tied: Sequence[str] = ()  # columns such as nodes that change only with the ranks


def load_source(
    source: Any,
    metric: str | Sequence[str] | None,
    where: Mapping[str, Any] | None,
    parameters: str | Sequence[str] | None,
) -> FitSource:
    """The rows of `source` with this `metric` and with the values in `where`."""
    if isinstance(source, FitSource):
        return source
    names = [name.strip() for name in parameters.split(",")] if isinstance(parameters, str) else parameters
    paths: list[Path] = []
    if not (isinstance(source, pd.DataFrame) or hasattr(source, "table")):
        listed = list(source) if isinstance(source, Iterable) and not isinstance(source, str) else [source]
        if not listed or not all(isinstance(path, str | os.PathLike) for path in listed):
            raise InputError("fit takes one or more paths, a DataFrame, or a result that has a table")
        paths = [Path(path) for path in listed]
        source = read_with_tied(paths, names)
    elif isinstance(source, pd.DataFrame) and "value" not in source:  # wide, as a file may be
        source = table_measurements(frame_cells(source), names)
    elif names:
        raise InputError("parameters names the columns of a wide table; from a tidy one, drop the others instead")
    table = tidy(source if isinstance(source, pd.DataFrame) else source.table)
    warnings = [] if isinstance(source, pd.DataFrame) else list(getattr(source, "warnings", []))
    read = source if isinstance(source, Measurements) else Measurements(table, [], reading=[describe_table(table)])
    wanted = {"metric": _metric_names(metric, table, read.metric_headers)} if metric else {}
    table = select(table, renamed(where or {}, read.aliases) | wanted)
    resolved = [str(path.resolve()) for path in paths]
    return FitSource(table, resolved, warnings, read.aliases, metrics_of(table), read.reading, read.tied)


def _metric_names(given: str | Sequence[str], table: pd.DataFrame, headers: Mapping[str, str]) -> str | list[str]:
    """A metric may also be asked for by the header of its column, such as "Time (ms)" for `time_s`."""
    spellings = {column_key(header): name for header, name in headers.items()}

    def named(name: str) -> str:
        return name if (table["metric"] == name).any() else spellings.get(column_key(str(name)), name)

    return named(given) if isinstance(given, str) else [named(name) for name in given]


def renamed(given: Mapping[str, Any], aliases: Mapping[str, str]) -> dict[str, Any]:
    return {aliases.get(key.lower(), key): value for key, value in given.items()}


def series_names(series: pd.DataFrame) -> str:
    """Such as `solve (time)`, for the first few."""
    names = []
    for row in series.head(NAMED).to_dict("records"):
        callpath, metric = row.pop("callpath"), row.pop("metric")
        names.append(f"{callpath} ({', '.join([metric, *(f'{key}={value}' for key, value in row.items())])})")
    return ", ".join(names) + (f" and {len(series) - NAMED} more" if len(series) > NAMED else "")


def export_measurements(source: FitSource, path: Path, overwrite: bool) -> list[str]:
    """Write what `fit` would read as Extra-P text or JSON, or as CSV. Returns the warnings."""
    table, warnings = source.table.drop(columns=list(source.tied)), list(source.warnings)
    runs = table.drop(columns=list(VALUE_COLUMNS))
    numbers = list(runs.select_dtypes("number"))
    labels = [name for name in runs if name not in numbers]
    if path.suffix.lower() != ".csv":
        # Extra-P wants several values of each parameter, and every series at every point.
        numbers = [name for name in numbers if runs[name].nunique() > 1] or numbers
        splitting = [name for name in labels if numbers and runs.groupby(numbers)[name].nunique().max() > 1]
        keys = [*splitting, "callpath", "metric"]
        points = table.assign(value=table.groupby(numbers).ngroup() if numbers else 0)
        partial = points.groupby(keys)["value"].transform("nunique") < points["value"].nunique()
        if partial.any():
            left_out = series_names(table.loc[partial, keys].drop_duplicates())
            warnings.append(f"Extra-P refuses series that lack a point, so {path} leaves out {left_out}")
    measurements = checked(str(path), table, numbers, labels)
    write_measurements(measurements, path, overwrite=overwrite, drop_incomplete=True)
    if any(path.resolve().is_relative_to(folder) for folder in source.paths):
        mark_as_export(path)
    return warnings + measurements.warnings
