"""NAMD configurations and logs, told apart by their content."""

import re
from pathlib import Path

from simhpc.formats.namd_config import KEYWORDS, read_config
from simhpc.formats.namd_input import NamdInput
from simhpc.formats.namd_log import is_log, read_log
from simhpc.formats.namd_structure import blocks

_KEYWORD_LINE = re.compile(rf"^\W{{0,80}}(?:source|{'|'.join(KEYWORDS)})[ \t=]".encode(), re.MULTILINE | re.IGNORECASE)


def is_namd(path: str | Path) -> bool:
    """Whether a text file looks like a NAMD configuration or log."""
    head = next(blocks(Path(path)), b"")
    return is_log(head) or bool(_KEYWORD_LINE.search(head))


def read_namd(path: str | Path) -> NamdInput:
    path = Path(path)
    return read_log(path) if is_log(next(blocks(path), b"")) else read_config(path)
