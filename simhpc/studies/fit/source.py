"""The measurements that `fit` is given: files, a DataFrame or another verb's result."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from simhpc.errors import InputError
from simhpc.formats.measurements import read_measurements, write_measurements
from simhpc.formats.measurements.experiment import Measurements, checked
from simhpc.formats.measurements.readers import mark_as_export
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
        source = read_measurements(paths, parameters=names)
    elif names:
        raise InputError("parameters names the columns of CSV files; from a table, drop the other columns instead")
    if isinstance(source, pd.DataFrame):
        table, warnings = source, []
    else:
        table, warnings = source.table, list(getattr(source, "warnings", []))
    aliases = source.aliases if isinstance(source, Measurements) else {}
    table = select(tidy(table), renamed(where or {}, aliases) | ({"metric": metric} if metric else {}))
    metrics = metrics_of(table)
    return FitSource(table, [str(path.resolve()) for path in paths], warnings, aliases, metrics, [])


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
    table, warnings = source.table, list(source.warnings)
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
