"""Getting at a file's bytes, lines or JSON, with errors that name the place."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from simhpc.errors import InputError
from simhpc.files import MB, open_regular

MAX_STREAMED_GB = 64

Model = TypeVar("Model", bound=BaseModel)

# What a launcher puts before each line. Open MPI and Hydra also put it within a line that was written in parts.
_RANK_TAG = re.compile(
    r"""^(?:[a-z][\w.-]{0,60}\d[ ])?[ ]{0,6}\d{1,7}:(?=[ ]|$)       # srun -l; Cray's PALS adds the host
    | (?:[A-Z][a-z]{2}[ ][A-Z][a-z]{2}[ ][ \d]\d[ ][\d:]{8}[ ]\d{4})?  # Open MPI's time stamp
      (?:\[[^][\n]{1,80}\]){0,3}<std(?:out|err)>:                      # and its tags
    | \[\d{1,7}\](?:[ ]|$)                                             # Hydra's -l
    """,
    re.M | re.X,
)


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


def output_lines(text: str) -> list[tuple[int, str]]:
    """The numbered lines of a job's log, without a launcher's labels and with single blanks between words."""
    return [(number, " ".join(line.split())) for number, line in numbered_lines(_RANK_TAG.sub("", text))]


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
