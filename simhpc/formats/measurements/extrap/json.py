"""Extra-P's JSON formats: current and older JSON, JSON Lines, TaLPas, and the zipped .extra-p experiment."""

import io
import json
import math
import re
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from simhpc.errors import InputError
from simhpc.files import MB
from simhpc.formats.measurements.experiment import Measurements, Record, from_records
from simhpc.formats.measurements.extrap.text import Series

UNPACKED_LIMIT_MB = 512

Value = float | None


class _Model(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)


class _Point(_Model):
    point: list[float]
    values: list[Value]


class _Current(_Model):
    parameters: list[str]
    measurements: dict[str, dict[str, list[_Point]]]


class _Named(_Model):
    id: int
    name: str


class _Pair(_Model):
    parameter_id: int
    parameter_value: float


class _Coordinate(_Model):
    id: int
    parameter_value_pairs: list[_Pair]


class _Repetition(_Model):
    callpath_id: int
    coordinate_id: int
    metric_id: int
    value: Value


class _Older(_Model):
    parameters: list[_Named]
    callpaths: list[_Named]
    metrics: list[_Named]
    coordinates: list[_Coordinate]
    measurements: list[_Repetition]


class _Line(_Model):
    params: dict[str, float] = Field(validation_alias=AliasChoices("params", "parameters"))
    callpath: str = "<root>"
    metric: str = "<default>"
    value: list[Value]


def _fraction(value: object) -> object:
    match = re.fullmatch(r"(-?\d{1,30})/([1-9]\d{0,30})", value) if isinstance(value, str) else None
    return int(match[1]) / int(match[2]) if match else value


class _Summary(_Model):
    coordinate: list[Annotated[float, BeforeValidator(_fraction)]]
    mean: Annotated[Value, BeforeValidator(_fraction)]
    values: tuple[int, int] | None = None  # The chunk and position of the raw values, if they were kept.


class _Experiment(_Model):
    parameters: list[str]
    measurements: dict[str, dict[str, list[_Summary]]]
    scaling: str | None = None


Model = TypeVar("Model", bound=BaseModel)


def validated(model: type[Model], document: object, where: str) -> Model:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        key = "/".join(str(part) for part in first["loc"]) or "the top level"
        expected = "Input should be an object" if first["type"] == "model_type" else first["msg"]
        raise InputError(f"{where}: at {key}: {expected}") from None


def load_json(text: str | bytes, source: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{source}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg})") from None
    except (ValueError, RecursionError):
        raise InputError(f"{source}: not valid JSON, or nested too deeply") from None


def is_json_lines(text: str) -> bool:
    """Is the first line a whole record?"""
    first = text.lstrip().partition("\n")[0].rstrip()
    return first.startswith("{") and first.endswith("}") and '"value"' in first and '"measurements"' not in first


def _number(value: Value) -> float:
    return math.nan if value is None else value


def parse_extrap_json(document: object, source: str) -> Measurements:
    if isinstance(document, list):
        return _from_lines([(f"{source}, item {number}", item) for number, item in enumerate(document, 1)], source)
    if isinstance(document, dict) and "callpaths" in document:
        return _from_older(validated(_Older, document, source), source)
    if isinstance(document, dict) and "value" in document:
        return _from_lines([(source, document)], source)
    current = validated(_Current, document, source)
    records: list[Record] = [
        (entry.point, callpath, metric, _number(value))
        for callpath, metrics in current.measurements.items()
        for metric, entries in metrics.items()
        for entry in entries
        for value in entry.values
    ]
    return from_records(source, current.parameters, records)


def _from_older(older: _Older, source: str) -> Measurements:
    callpaths = {item.id: item.name for item in older.callpaths}
    metrics = {item.id: item.name for item in older.metrics}
    pairs = {
        item.id: {pair.parameter_id: pair.parameter_value for pair in item.parameter_value_pairs}
        for item in older.coordinates
    }
    records: list[Record] = []
    for position, item in enumerate(older.measurements):
        try:
            point = [pairs[item.coordinate_id][parameter.id] for parameter in older.parameters]
            records.append((point, callpaths[item.callpath_id], metrics[item.metric_id], _number(item.value)))
        except KeyError as error:
            raise InputError(f"{source}: measurements/{position} needs the id {error}, which is not defined") from None
    return from_records(source, [parameter.name for parameter in older.parameters], records)


def parse_json_lines(text: str, source: str) -> Measurements:
    """JSON Lines, and TaLPas, which has semicolons where JSON has commas."""
    items = []
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            # The closing quote is optional so that an unclosed string is passed once, not once per quote in it.
            plain = re.sub(r'("(?:[^"\\]|\\.)*+"?)|;', lambda match: match[1] or ",", line) if ";" in line else line
            items.append((f"{source}, line {number}", load_json(plain, source, number)))
    return _from_lines(items, source)


def _from_lines(items: list[tuple[str, object]], source: str) -> Measurements:
    parameters: list[str] = []
    records: list[Record] = []
    for where, item in items:
        if isinstance(item, dict) and "value" in item and not isinstance(item["value"], list):
            item = item | {"value": [item["value"]]}
        line = validated(_Line, item, where)
        parameters = parameters or list(line.params)
        if set(line.params) != set(parameters) or not parameters:
            raise InputError(f"{where}: every record needs the same parameters ({', '.join(parameters) or 'none'})")
        point = [line.params[name] for name in parameters]
        records += [(point, line.callpath, line.metric, _number(value)) for value in line.value]
    return from_records(source, parameters, records)


def read_extrap_experiment(path: Path) -> Measurements:
    """An .extra-p archive: the repetitions where it kept them, and otherwise their means."""
    members = _unzip(path)
    if "experiment.json" not in members:
        raise InputError(f"{path} is a ZIP archive but no Extra-P experiment; unpack it, or save a spreadsheet as CSV")
    experiment = validated(_Experiment, load_json(members["experiment.json"], str(path)), str(path))
    records: list[Record] = []
    room = sum(map(len, members.values()))  # Entries that share their values could otherwise multiply them.
    for callpath, metrics in experiment.measurements.items():
        for metric, entries in metrics.items():
            for entry in entries:
                values = _raw_values(members, *entry.values, path) if entry.values else [_number(entry.mean)]
                records += [(entry.coordinate, callpath, metric, value) for value in values]
                if len(records) > room:
                    raise InputError(f"{path} is damaged: it lists more values than it holds")
    measurements = from_records(str(path), experiment.parameters, records)
    if experiment.scaling == "strong":
        measurements.warnings.append(f"{path} was saved for strong scaling, so its values are sums over the ranks")
    return measurements


def _unzip(path: Path) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [info for info in archive.infolist() if info.filename.startswith(("experiment.json", "values/"))]
            if sum(info.file_size for info in members) > UNPACKED_LIMIT_MB * MB:
                raise InputError(f"{path} unpacks to more than the limit of {UNPACKED_LIMIT_MB} MB")
            if any(info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for info in members):
                raise InputError(f"{path} is compressed in a way that Extra-P does not use; save it again from Extra-P")
            # A bounded read, since the stated size may be false.
            return {info.filename: archive.open(info).read(info.file_size) for info in members}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is a damaged ZIP archive ({error}); copy or save it again") from None


def _raw_values(members: dict[str, bytes], chunk: int, position: int, path: Path) -> list[float]:
    """One value per repetition. An index holds a 16-byte title, a count, and the offsets of NumPy arrays."""
    try:
        (offset,) = struct.unpack_from("<Q", members[f"values/{chunk}.indx"], 24 + 8 * position)
        stream = io.BytesIO(members[f"values/{chunk}.vals"])
        stream.seek(offset)
        values = np.lib.format.read_array(stream, allow_pickle=False).astype(float)
        return values.reshape(len(values), -1).mean(axis=1).tolist()  # Further axes are ranks.
    except (KeyError, ValueError, TypeError, OverflowError, MemoryError, struct.error):
        raise InputError(f"{path} is damaged: its values {chunk}/{position} cannot be read") from None


def extrap_json(parameters: list[str], series: Series) -> str:
    measurements: dict[str, dict[str, list]] = {}
    for (callpath, metric), by_point in series.items():
        entries = [{"point": point, "values": values} for point, values in by_point.items()]
        measurements.setdefault(callpath, {})[metric] = entries
    return json.dumps({"parameters": parameters, "measurements": measurements}, allow_nan=False) + "\n"
