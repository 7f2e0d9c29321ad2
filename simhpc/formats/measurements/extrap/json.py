"""Extra-P's JSON formats: current and older JSON, JSON Lines, and TaLPas."""

import re
from pathlib import Path

from pydantic import AliasChoices, Field

from simhpc.errors import InputError
from simhpc.files import read_text
from simhpc.formats.measurements.experiment import Measurements
from simhpc.formats.measurements.extrap.records import ExtrapModel, ValueRecord, from_records
from simhpc.formats.reading import load_json, numbered_lines, validated


class _PointValues(ExtrapModel):
    point: list[float]
    values: list[float | None]


class _CurrentFile(ExtrapModel):
    parameters: list[str]
    measurements: dict[str, dict[str, list[_PointValues]]]


class _Named(ExtrapModel):
    id: int
    name: str


class _ParameterValue(ExtrapModel):
    parameter_id: int
    parameter_value: float


class _Coordinate(ExtrapModel):
    id: int
    parameter_value_pairs: list[_ParameterValue]


class _Repetition(ExtrapModel):
    callpath_id: int
    coordinate_id: int
    metric_id: int
    value: float | None


class _OlderFile(ExtrapModel):
    parameters: list[_Named]
    callpaths: list[_Named]
    metrics: list[_Named]
    coordinates: list[_Coordinate]
    measurements: list[_Repetition]


class _JsonLine(ExtrapModel):
    params: dict[str, float] = Field(validation_alias=AliasChoices("params", "parameters"))
    callpath: str = "<root>"
    metric: str = "<default>"
    value: list[float | None]


def read_json(path: Path) -> Measurements:
    text, source = read_text(path), str(path)
    first = text.lstrip().partition("\n")[0].rstrip()
    if first.startswith("{") and first.endswith("}") and '"value"' in first and '"measurements"' not in first:
        return _parse_json_lines(text, source)  # The first line is a whole record.
    document = load_json(text, source)
    if isinstance(document, list):
        return _from_lines([(f"{source}, item {number}", item) for number, item in enumerate(document, 1)], source)
    if isinstance(document, dict) and "callpaths" in document:
        return _from_older(validated(_OlderFile, document, source), source)
    if isinstance(document, dict) and "value" in document:
        return _from_lines([(source, document)], source)
    current = validated(_CurrentFile, document, source)
    records: list[ValueRecord] = [
        (entry.point, callpath, metric, value)
        for callpath, metrics in current.measurements.items()
        for metric, entries in metrics.items()
        for entry in entries
        for value in entry.values
    ]
    return from_records(source, current.parameters, records)


def _from_older(older: _OlderFile, source: str) -> Measurements:
    callpaths = {item.id: item.name for item in older.callpaths}
    metrics = {item.id: item.name for item in older.metrics}
    pairs = {
        item.id: {pair.parameter_id: pair.parameter_value for pair in item.parameter_value_pairs}
        for item in older.coordinates
    }
    records: list[ValueRecord] = []
    for position, item in enumerate(older.measurements):
        try:
            point = [pairs[item.coordinate_id][parameter.id] for parameter in older.parameters]
            records.append((point, callpaths[item.callpath_id], metrics[item.metric_id], item.value))
        except KeyError as error:
            raise InputError(f"{source}: measurements/{position} needs the id {error}, which is not defined") from None
    return from_records(source, [parameter.name for parameter in older.parameters], records)


def _parse_json_lines(text: str, source: str) -> Measurements:
    """JSON Lines, and TaLPas, which has semicolons where JSON has commas."""
    items = []
    for number, line in numbered_lines(text):
        # The closing quote is optional so that an unclosed string is passed once, not once per quote in it.
        plain = re.sub(r'("(?:[^"\\]|\\.)*+"?)|;', lambda match: match[1] or ",", line) if ";" in line else line
        items.append((f"{source}, line {number}", load_json(plain, source, number)))
    return _from_lines(items, source)


def _from_lines(items: list[tuple[str, object]], source: str) -> Measurements:
    parameters: list[str] = []
    records: list[ValueRecord] = []
    for where, item in items:
        if isinstance(item, dict) and "value" in item and not isinstance(item["value"], list):
            item = item | {"value": [item["value"]]}
        line = validated(_JsonLine, item, where)
        parameters = parameters or list(line.params)
        if set(line.params) != set(parameters) or not parameters:
            raise InputError(f"{where}: every record needs the same parameters ({', '.join(parameters) or 'none'})")
        point = [line.params[name] for name in parameters]
        records += [(point, line.callpath, line.metric, value) for value in line.value]
    return from_records(source, parameters, records)
