"""Reading text within a size limit, and writing without ever leaving half a file."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

from simhpc.errors import InputError
from simhpc.guard import note_inputs, note_outputs
from simhpc.memory import free_memory, within_limit
from simhpc.text import size

MB = 1 << 20
# The peak memory of a reader for each byte of its text. It was measured as 18 for JSON and 21 for CSV.
PARSED_BYTES = 20


@contextmanager
def open_regular(path: Path, mode: str = "rb", encoding: str | None = None) -> Iterator[IO[Any]]:
    """Open a file for reading. A pipe or a device is refused, since reading it might never end."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file")
        with path.open(mode, encoding=encoding) as file:
            note_inputs([path])
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_text(path: str | Path, limit_mb: int = 256, parsed_bytes: float = PARSED_BYTES) -> str:
    """The text of a UTF-8 file, without a byte-order mark and with plain newlines, if memory can hold it parsed."""
    path = Path(path)
    with open_regular(path, "r", "utf-8-sig") as file:
        if path.stat().st_size > limit_mb * MB:
            raise InputError(f"{path} is larger than the limit of {limit_mb} MB for this kind of file")
        check_readable(path, path.stat().st_size * parsed_bytes)
        return file.read()


def check_readable(path: str | Path, needed: float) -> None:
    """Refuse a file whose contents would not fit in memory. Past a cgroup's limit there is no error, only a kill."""
    if needed > 16 * MB and needed > (free := free_memory()):
        sizes = f"about {size(needed)} of memory and {size(free)} is free{within_limit()}"
        raise InputError(f"reading {path} needs {sizes}; make it smaller, or allow more memory")


def check_new(path: str | Path, overwrite: bool) -> None:
    """Refuse a path that holds something already, and an input in any case."""
    note_outputs([path])
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists already; choose another name or pass --overwrite")


def as_bytes(content: str | bytes) -> bytes:
    """UTF-8, in which the name of a file keeps its own bytes."""
    return content.encode(errors="surrogateescape") if isinstance(content, str) else content


def write_atomic(path: str | Path, content: str | bytes, *, overwrite: bool = False) -> None:
    """Write a file whole or not at all."""
    path = Path(path)
    check_new(path, overwrite)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(as_bytes(content))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def file_sha256(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def current_sha256(path: str | Path) -> str | None:
    """None for a file that is gone or can't be read. A large one is hashed again only once it has been written to."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return None
        if status.st_size < MB:  # a quick edit may leave the time stamp as it was
            return file_sha256(path)
        return _remembered_sha256(os.path.realpath(path), status.st_size, status.st_ctime_ns)
    except OSError:
        return None


@cache
def _remembered_sha256(path: str, size: int, changed_ns: int) -> str:
    return file_sha256(path)
