"""Getting at a file's bytes, lines or JSON, with errors that name the place."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from simhpc.errors import InputError
from simhpc.files import MB, open_regular

MAX_STREAMED_GB = 64

Model = TypeVar("Model", bound=BaseModel)


def text_blocks(path: Path) -> Iterator[bytes]:
    """A text file that may not fit in memory, in pieces of about a megabyte, each ending at a line's end."""
    with open_regular(path) as file:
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


def looks_like_json(head: str) -> bool:
    return head.lstrip().startswith(("{", "[")) and head.lstrip(" \t\n{[")[:1] in ('"', "}", "]", "")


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
