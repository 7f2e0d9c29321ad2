"""A recording as it is stored: a folder with a description in JSON, and the columns of its tables in one archive."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from simhpc.errors import InputError
from simhpc.files import check_readable, file_sha256, open_regular
from simhpc.formats.recording import CALL, MESSAGE, Communicator, Frame, RankTables, Recording, Site
from simhpc.formats.recording.checks import check_tables
from simhpc.results.documents import Document, Format

DESCRIPTION = "recording.json"
TABLES = "recording.npz"
FORMAT = Format("a recording of simhpc", "record the program again", 256)
MAX_EVENTS = 1 << 26  # a call is one, and so is the start of a message, and its completion
_ROWS = {"calls": CALL, "messages": MESSAGE}


def folder_of(path: str | Path) -> Path:
    """A recording may also be named by either of its files."""
    return Path(path).parent if Path(path).name in (DESCRIPTION, TABLES) else Path(path)


def write_recording(recording: Recording, folder: str | Path) -> None:
    """It replaces an earlier recording there, once it is whole."""
    folder = Path(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial", dir=folder) as staging:
            with ZipFile(Path(staging, TABLES), "w", ZIP_DEFLATED, compresslevel=1) as archive:
                for name, column in _columns(recording):
                    with archive.open(f"{name}.npy", "w") as file:
                        np.save(file, column)
            description = _described(recording, file_sha256(Path(staging, TABLES)))
            Path(staging, DESCRIPTION).write_text(FORMAT.text(description))
            for name in TABLES, DESCRIPTION:
                Path(staging, name).replace(folder / name)
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None


def _columns(recording: Recording) -> Iterator[tuple[str, NDArray[Any]]]:
    """A column repeats itself far more than rows do, so it takes less room."""
    for table, row in _ROWS.items():
        for column in row.names or ():
            yield f"{table}.{column}", np.concatenate([getattr(own, table)[column] for own in recording.by_rank])
    yield "blocks", np.concatenate([own.blocks for own in recording.by_rank]).astype(np.int64)
    yield "members", np.concatenate([each.members for each in recording.communicators]).astype(np.int32)


def _described(recording: Recording, tables_sha256: str) -> Document:
    return {
        "recording": list(recording.command),  # this first key tells it from simhpc's other files
        "size": recording.size,
        "processor": recording.processor,
        "library": recording.library,
        "polling_s": recording.polling_s,
        "other_threads_s": recording.other_threads_s,
        "tables_sha256": tables_sha256,
        "rows": [[len(table) for table in own] for own in recording.by_rank],
        "communicators": [[len(members), dims, periods] for members, dims, periods in recording.communicators],
        "sites": recording.sites,
    }


def read_recording(path: str | Path) -> Recording:
    folder = folder_of(path)
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{path} is not a recording, as it has no {DESCRIPTION}; make one with `simhpc record`")
    document = FORMAT.read(folder / DESCRIPTION)
    with FORMAT.reading(folder), _opened(folder / TABLES, document["tables_sha256"]) as archive:
        rows = np.array(document["rows"], np.int64)
        if rows.min() < 0 or rows.sum(dtype=float) > MAX_EVENTS:
            raise ValueError
        check_readable(folder, int((rows @ [CALL.itemsize, MESSAGE.itemsize, 8]).sum()))
        calls, messages = (_table(archive, name, count) for name, count in zip(_ROWS, rows.sum(axis=0), strict=False))
        tables = calls, messages, _column(archive, "blocks", np.dtype(np.int64), rows[:, 2].sum())
        parts = (np.split(table, np.cumsum(counts)[:-1]) for table, counts in zip(tables, rows.T, strict=True))
        recording = Recording(
            by_rank=[RankTables(*own) for own in zip(*parts, strict=True)],
            sites=[_site(*site) for site in document["sites"]],
            communicators=_communicators(archive, document["communicators"]),
            size=None if document["size"] is None else float(document["size"]),
            command=tuple(map(str, document["recording"])),
            processor=str(document["processor"]),
            library=str(document["library"]),
            polling_s=float(document["polling_s"]),
            other_threads_s=float(document["other_threads_s"]),
        )
        check_tables(recording)
    return recording


@contextmanager
def _opened(path: Path, sha256: str) -> Iterator[ZipFile]:
    with open_regular(path) as file:
        if file_sha256(path) != sha256:
            raise InputError(f"{path} is damaged, or belongs to another recording; copy it again, or {FORMAT.cure}")
        try:
            with ZipFile(file) as archive:
                yield archive
        except (BadZipFile, zlib.error, EOFError) as error:
            raise ValueError from error


def _column(archive: ZipFile, name: str, dtype: np.dtype, count: int) -> NDArray[Any]:
    """It reads no more than the description promises, whatever the archive says."""
    with archive.open(f"{name}.npy") as file:
        np.lib.format.read_magic(file)
        shape, _, stored = np.lib.format.read_array_header_1_0(file)
        if shape != (count,) or not np.can_cast(stored, dtype, "equiv"):
            raise ValueError
        return np.frombuffer(file.read(count * dtype.itemsize), stored, count)


def _table(archive: ZipFile, name: str, count: int) -> NDArray[Any]:
    table = np.empty(count, _ROWS[name])
    for column in table.dtype.names or ():
        table[column] = _column(archive, f"{name}.{column}", table.dtype[column], count)
    return table


def _site(call: str, frames: list[list[str]]) -> Site:
    return Site(str(call), tuple(Frame(str(function), str(place)) for function, place in frames))


def _communicators(archive: ZipFile, listed: list[list[Any]]) -> list[Communicator]:
    sizes = [int(size) for size, _, _ in listed]
    if min(sizes) < 1 or sum(sizes) > MAX_EVENTS:
        raise ValueError
    members = np.split(_column(archive, "members", np.dtype(np.int32), sum(sizes)), np.cumsum(sizes)[:-1])
    return [
        Communicator(own, tuple(map(int, dims)), tuple(map(bool, periods)))
        for own, (_, dims, periods) in zip(members, listed, strict=True)
    ]
