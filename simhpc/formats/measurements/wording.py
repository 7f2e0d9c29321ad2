"""Sentences that tell the user what was taken for what, so that a wrong guess is seen at once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import pandas as pd

from simhpc.formats.measurements.experiment import SERIES
from simhpc.formats.measurements.roles import ColumnRoles
from simhpc.metric import Metric, metrics_of, split_name, with_minutes

SHOWN = 4  # names in a list

Role = tuple[str, str]  # what one column is taken as, and what several are
_PARAMETER = "the parameter", "the parameters"
_LABEL = "a label", "labels"
_SPELLED = {"s": "seconds", "min": "minutes", "h": "hours", "B": "bytes", "×": ""}


def describe_columns(roles: ColumnRoles, metric_headers: Mapping[str, str], metrics: Mapping[str, Metric]) -> str:
    taken: dict[Role, list[str]] = defaultdict(list)
    keys = {name: _key_role(roles, name) for name in (*roles.parameters, *roles.labels)}
    for name in sorted(keys, key=lambda name: keys[name] != _PARAMETER):
        taken[keys[name]].append(roles.headers[name])
    for name, (parameter, _) in roles.point_columns.items():
        taken[f"a value of {parameter}", f"values of {parameter}"].append(roles.headers[name])
    if roles.callpath:
        taken["the function", ""].append(roles.callpath)
    for name in roles.repetitions:
        taken["the number of a repetition", "numbers of repetitions"].append(roles.headers[name])
    for header, metric in (metric_headers or {name: name for name in metrics}).items():
        if metric in metrics:
            stated = split_name(with_minutes(header, roles.headers)).unit
            assumed = not stated and roles.cells.numeric_share.get(header) == 1
            converted = stated.partition("/")[0] not in ("", metrics[metric].unit.partition("/")[0])
            form = " (in {}, as no unit is given)" if assumed else " (converted to {})" if converted else " in {}"
            taken[_metric_role(metrics[metric], form)].append(header)
    used = {header for headers in taken.values() for header in headers}
    used |= {roles.headers[name] for name in (*roles.metrics, "metric", "profiled_ranks") if name in roles.headers}
    unused = [header for header in roles.cells.names if header not in used]
    return _sentence(taken) + (f" Not used: {_listed(unused)}." if unused else "")


def describe_table(table: pd.DataFrame) -> str:
    """For a tidy table, whose columns have their roles already."""
    taken: dict[Role, list[str]] = defaultdict(list)
    for name, column in table.drop(columns=[*SERIES, "value"]).items():
        if column.nunique() > 1:
            taken[_PARAMETER if pd.api.types.is_numeric_dtype(column) else _LABEL].append(str(name))
    for name, metric in metrics_of(table).items():
        taken[_metric_role(metric)].append(name)
    return _sentence(taken)


def _key_role(roles: ColumnRoles, name: str) -> Role:
    if not roles.varies(name) and len(roles.cells) > 1:
        return "a constant", "constants"
    if name in roles.tied:
        return "following from the ranks", "following from the ranks"
    return _LABEL if name in roles.labels else _PARAMETER


def _metric_role(metric: Metric, unit_of_time: str = " in {}") -> Role:
    unit = _SPELLED.get(metric.unit, metric.unit)
    if metric.kind == "time":
        unit = unit and unit_of_time.format(unit)
        return f"a time{unit}", f"times{unit}"
    unit = unit and f" in {unit}"
    if metric.kind == "rate":
        return f"a rate{unit} (more is better)", f"rates{unit} (more is better)"
    return f"a metric{unit}", f"metrics{unit}"


def _sentence(taken: Mapping[Role, list[str]]) -> str:
    parts = [f"{_listed(names)} as {several if names[1:] else one}" for (one, several), names in taken.items()]
    if len(parts) > 2 * SHOWN:
        parts[2 * SHOWN - 1 :] = ["further metrics"]
    return f"Took {', '.join(parts[:-1])}{', and ' if parts[1:] else ''}{parts[-1]}."


def _listed(names: Iterable[str]) -> str:
    quoted = [repr(name[:60]) for name in names]
    if len(quoted) > SHOWN:
        quoted[SHOWN - 1 :] = [f"{len(quoted) - SHOWN + 1} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), quoted[-1]]))
