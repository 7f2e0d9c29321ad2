"""What the readers share, beyond `simhpc.files.read_text`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from simhpc.errors import InputError
from simhpc.files import MB

MAX_STREAMED_GB = 64


@contextmanager
def open_binary(path: Path) -> Iterator[BinaryIO]:
    """Open a regular file. A pipe or a device is refused, since reading it might never end."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def text_blocks(path: Path) -> Iterator[bytes]:
    """A text file that may not fit in memory, in pieces of about a megabyte, each ending at a line's end."""
    with open_binary(path) as file:
        left = path.stat().st_size
        if left > MAX_STREAMED_GB * 1024 * MB:
            raise InputError(f"{path} is larger than the limit of {MAX_STREAMED_GB} GB")
        while left > 0 and (block := file.read(MB) + file.readline(4096)):
            if b"\0" in block:
                raise InputError(f"{path} is not UTF-8 text; unpack it or save it as UTF-8")
            left -= len(block)
            yield block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def first_block(path: Path) -> bytes:
    return next(text_blocks(path), b"")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    for number, line in enumerate(text.split("\n"), start=1):
        if stripped := line.strip():
            yield number, stripped
