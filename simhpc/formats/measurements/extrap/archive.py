"""Extra-P's saved experiment: an .extra-p file, which is a ZIP archive."""

import io
import re
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator

from simhpc.errors import InputError
from simhpc.files import MB, check_readable
from simhpc.formats.measurements.experiment import Measurements
from simhpc.formats.measurements.extrap.records import ExtrapModel, ValueRecord, from_records
from simhpc.formats.reading import load_json, validated

UNPACKED_LIMIT_MB = 512


def _fraction(value: object) -> object:
    match = re.fullmatch(r"(-?\d{1,30})/([1-9]\d{0,30})", value) if isinstance(value, str) else None
    return int(match[1]) / int(match[2]) if match else value


class _SavedPoint(ExtrapModel):
    coordinate: list[Annotated[float, BeforeValidator(_fraction)]]
    mean: Annotated[float | None, BeforeValidator(_fraction)]
    values: tuple[int, int] | None = None  # The chunk and position of the raw values, if they were kept.


class _Experiment(ExtrapModel):
    parameters: list[str]
    measurements: dict[str, dict[str, list[_SavedPoint]]]
    scaling: str | None = None


def read_archive(path: Path) -> Measurements:
    """The repetitions where the archive kept them, and otherwise their means."""
    members = _unzip(path)
    if "experiment.json" not in members:
        raise InputError(f"{path} is a ZIP archive but no Extra-P experiment; unpack it")
    experiment = validated(_Experiment, load_json(members["experiment.json"], str(path)), str(path))
    records: list[ValueRecord] = []
    most_values = sum(map(len, members.values()))  # Entries that share their values could multiply them.
    for callpath, metrics in experiment.measurements.items():
        for metric, entries in metrics.items():
            for entry in entries:
                values = _raw_values(members, *entry.values, path) if entry.values else [entry.mean]
                records += [(entry.coordinate, callpath, metric, value) for value in values]
                if len(records) > most_values:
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
            check_readable(path, sum(info.file_size for info in members))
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
