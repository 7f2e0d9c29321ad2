"""Measurements in a table, tidy or wide: its values under the names of their metrics, and checks for slips."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from simhpc.columns import rank_column
from simhpc.errors import InputError
from simhpc.formats.measurements.experiment import Measurements, check_parameters, checked, first_few
from simhpc.formats.measurements.roles import APART, REPETITION_COLUMN, ColumnRoles, spread_within
from simhpc.formats.measurements.wording import describe_columns
from simhpc.formats.tables.cells import CLOCK_FORMAT, Cells
from simhpc.formats.tables.quantities import spell_bits
from simhpc.formats.tables.read import parse_cells
from simhpc.metric import PER_SECOND, TIME_UNITS, in_seconds, metric_named, metrics_of, with_minutes

_WORD = re.compile(r"[^\W_]+")
_UNIT_WORDS = {"%": "pct", "×": "x", "B": "bytes", "B/s": "bytes/s"}


class _MetricColumn(NamedTuple):
    header: str
    metric: str
    values: np.ndarray


def parse_measurement_table(text: str, source: str) -> Measurements:
    return table_measurements(parse_cells(text, source))


def table_measurements(cells: Cells, parameters: Sequence[str] | None = None) -> Measurements:
    """`parameters` names the parameter columns, where their names and values should not decide."""
    roles = ColumnRoles(cells, parameters)
    if not (roles.metrics or roles.point_columns):
        listed = (name if any(column) else f"{name}, which is empty" for name, column in cells.columns.items())
        raise InputError(
            f"{cells.source} has no column of measured values (its columns: {first_few(listed, shown=12)}); "
            "a table needs a parameter such as ranks and a metric such as time"
        )
    rows = pd.DataFrame(roles.keys)
    _check_last_row(roles, rows)
    _check_spelling(roles, rows)
    _check_repetitions(roles, rows)
    usable = _usable_rows(roles, rows)
    columns = [] if roles.point_columns else [_metric_column(roles, name) for name in roles.metrics]
    parts = _point_values(roles) if roles.point_columns else [_metric_values(roles, column) for column in columns]
    names = roles.parameters + sorted({parameter for parameter, _ in roles.point_columns.values()})
    ranks = rank_column(sorted(names))
    names.sort(key=lambda name: (name != ranks, name))  # The order of the columns changes nothing.
    check_parameters(cells.source, names)
    table = pd.concat([pd.DataFrame(roles.keys | part)[usable] for part in parts], ignore_index=True)
    found = checked(cells.source, table, names, sorted(roles.labels), cells.warnings)
    if "metric" not in roles.keys:
        found.metric_headers = {column.header: column.metric for column in columns}
    found.tied = roles.tied
    found.reading = [describe_columns(roles, found.metric_headers, metrics_of(found.table))]
    return found


def _metric_column(roles: ColumnRoles, name: str) -> _MetricColumn:
    """A column under a name that tells its unit. Times below a second are turned into seconds."""
    header = roles.headers[name]
    values, unit = roles.cells.quantities(header, missing=True)
    repeated = REPETITION_COLUMN.fullmatch(name)
    metric = (repeated[1] or "value") if repeated else name
    if roles.tidy and not unit:
        return _MetricColumn(header, metric, values)
    if spell_bits(header) != header:
        metric = metric.replace("b/s", "bit/s")
    if unit:
        metric = _with_unit(
            with_minutes(CLOCK_FORMAT.sub("", metric).strip("_") or "time", roles.headers), unit, values
        )
    else:
        metric = with_minutes(metric, roles.headers)
        kind, stated = metric_named(metric)
        stated = stated.partition("/")[0]
        if kind == "time" and PER_SECOND.get(stated, 1) > 1 and _in_seconds(metric, stated) not in roles.headers:
            metric, values = _in_seconds(metric, stated), in_seconds(values, stated)
    taken = metric != name and metric in roles.headers and not repeated
    return _MetricColumn(header, f"{name}_{_UNIT_WORDS.get(unit, unit)}".strip("_") if taken else metric, values)


def _in_seconds(metric: str, unit: str) -> str:
    """The name with "s" in place of this unit of time."""
    return _WORD.sub(lambda word: "s" if TIME_UNITS.get(word[0].casefold()) == unit else word[0], metric)


def _with_unit(metric: str, unit: str, values: np.ndarray) -> str:
    """The name of a column whose cells state this unit."""
    kind, named = metric_named(metric, np.nanmax(values))
    if kind == "time" and named and unit == "s":
        return _in_seconds(metric, named.partition("/")[0])
    return metric if named == unit else f"{metric}_{_UNIT_WORDS.get(unit, unit.lower())}"


def _metric_values(roles: ColumnRoles, column: _MetricColumn) -> dict[str, object]:
    if "metric" not in roles.keys:
        return {"metric": column.metric, "value": column.values}
    suffix = "" if column.metric == "value" or len(roles.metrics) == 1 else f" {column.metric}"
    return {"metric": [f"{row}{suffix}" for row in roles.text("metric")], "value": column.values}


def _point_values(roles: ColumnRoles) -> list[dict[str, object]]:
    if roles.metrics:
        roles.cells.warn(f"left out the columns that name no point: {', '.join(roles.metrics)}")
    parts = []
    for name, (parameter, coordinate) in roles.point_columns.items():
        values, unit = roles.cells.quantities(roles.headers[name], missing=True)
        metric = "time" if unit == "s" else _with_unit("value", unit, values) if unit else "value"
        parts.append({"metric": roles.keys.get("metric", metric), parameter: coordinate, "value": values})
    return parts


def _usable_rows(roles: ColumnRoles, rows: pd.DataFrame) -> np.ndarray:
    """All rows but those of profiles that hold another number of ranks than they claim."""
    ranks = rank_column(roles.parameters)
    if ranks is None or "profiled_ranks" not in roles.headers:
        return np.ones(len(rows), dtype=bool)
    profiled = roles.values("profiled_ranks")
    mismatched = np.isfinite(profiled) & (profiled != rows[ranks].to_numpy())
    runs = rows.assign(profiled_ranks=profiled)[mismatched][[*roles.labels, *roles.parameters, "profiled_ranks"]]
    named = [
        " ".join(f"{name}={value:g}" if isinstance(value, float) else value for name, value in run.items())
        for run in runs.drop_duplicates().to_dict("records")
    ]
    if named:
        roles.cells.warn(
            f"left out {len(named)} profile(s) that merge another number of ranks than their "
            f"label says: {first_few(named, shown=50)}"
        )
    return ~mismatched


def _check_repetitions(roles: ColumnRoles, rows: pd.DataFrame) -> None:
    if roles.repetitions:
        runs = rows.assign(**{name: roles.text(name) for name in roles.repetitions})
        if len(twice := runs["callpath"][runs.duplicated()].unique()):
            roles.cells.warn(f"listed twice in one run, and taken as repetitions: {first_few(twice)}")
    elif roles.metrics and not roles.tidy and rows.duplicated().any():
        name = roles.metrics[0]
        if APART <= (spread := spread_within(roles.groups(), roles.values(name))) < np.inf:
            roles.cells.warn(
                f"rows with the same parameters are taken as repetitions, although {roles.headers[name]!r} differs "
                f"{spread:.2g} times between them; if they are different runs, add a column that says so"
            )


def _check_spelling(roles: ColumnRoles, rows: pd.DataFrame) -> None:
    """Names are exact, as functions may differ only in case; but in a typed table that is more often a slip."""
    spellings: dict[tuple[str, str], list[str]] = {}
    for column in rows.select_dtypes(exclude="number"):
        for name in rows[column].unique():
            folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
            spellings.setdefault((column, folded), []).append(name)
    if alike := [" and ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]:
        roles.cells.warn(f"spelled almost alike, and kept apart: {first_few(alike)}")


def _check_last_row(roles: ColumnRoles, rows: pd.DataFrame) -> None:
    """A spreadsheet's row of totals would pass for a point."""
    last, above = rows.iloc[-1], rows.iloc[:-1]
    titled = any(str(cell).casefold() in ("total", "sum") for cell in last)
    if titled and len(above) > 1 and any(last[name] == above[name].sum() for name in roles.parameters):
        raise InputError(f"{roles.cells.where(-1)}: a row of totals is no measurement; delete it")
