"""Writing Extra-P's text and JSON."""

import json
import re
from pathlib import Path

from simhpc.errors import InputError
from simhpc.formats.measurements.experiment import Measurements, first_few

MAX_TEXT_PARAMETERS = 4  # Extra-P's limit

Coordinate = tuple[float, ...]
Repetitions = dict[tuple[str, str], dict[Coordinate, list[float]]]  # By call path and metric, and then by point.


def extrap_json(parameters: list[str], series: Repetitions) -> str:
    nested: dict[str, dict[str, list]] = {}
    for (callpath, metric), by_point in series.items():
        entries = [{"point": point, "values": values} for point, values in by_point.items()]
        nested.setdefault(callpath, {})[metric] = entries
    return json.dumps({"parameters": parameters, "measurements": nested}, allow_nan=False) + "\n"


def extrap_text(parameters: list[str], series: Repetitions) -> str:
    if len(parameters) > MAX_TEXT_PARAMETERS:
        raise InputError(f"Extra-P text holds at most {MAX_TEXT_PARAMETERS} parameters; write .json or .csv")
    names = [(_name(callpath), _name(metric)) for callpath, metric in series]
    if len(set(names)) < len(names):
        raise InputError("two call paths differ only in blanks, which Extra-P text cannot hold; write .json or .csv")
    lines = [f"PARAMETER {re.sub(r'[^A-Za-z0-9_.-]', '_', name)}" for name in parameters]
    points = next(iter(series.values()))  # Every series has the same ones.
    lines.append("POINTS " + " ".join(f"({' '.join(map(str, point))})" for point in points))
    for (callpath, metric), values in zip(names, series.values(), strict=True):
        lines += ["", f"REGION {callpath}", f"METRIC {metric}"]
        lines += [f"DATA {' '.join(map(str, values[point]))}" for point in points]
    return "\n".join(lines) + "\n"


def _name(text: str) -> str:
    return re.sub(r" (?=#(?: |$))", "_", " ".join(text.split()))


def complete_series(measurements: Measurements, path: str | Path, drop_incomplete: bool) -> Repetitions:
    table = measurements.table.sort_values(measurements.parameters, kind="stable")
    # Extra-P has no labels, so those that tell series apart lead the call path.
    per_point = table.groupby(measurements.parameters)
    labels = [label for label in measurements.labels if per_point[label].nunique().max() > 1]
    callpaths = ["->".join(names) for names in table[[*labels, "callpath"]].itertuples(index=False)]
    points = list(table[measurements.parameters].itertuples(index=False, name=None))
    series: Repetitions = {}
    for point, callpath, metric, value in zip(points, callpaths, table["metric"], table["value"], strict=True):
        series.setdefault((callpath, metric), {}).setdefault(point, []).append(value)
    complete = {name: values for name, values in series.items() if len(values) == per_point.ngroups}
    if not complete or (len(complete) < len(series) and not drop_incomplete):
        named = first_few(f"{name!r} ({metric})" for name, metric in series if (name, metric) not in complete)
        raise InputError(
            f"{path}: Extra-P needs every series at every point, and these lack some: {named}; "
            "write .csv, or leave them out with drop_incomplete"
        )
    return complete
