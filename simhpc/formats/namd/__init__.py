"""NAMD configurations and logs, told apart by their content."""

from pathlib import Path

from simhpc.formats.namd.config import read_config
from simhpc.formats.namd.input import NamdInput
from simhpc.formats.namd.log import is_log, read_log


def read_namd(path: str | Path, text: str | None = None) -> NamdInput:
    """`text` stands in for a configuration's own."""
    path = Path(path)
    return read_log(path) if is_log(path) else read_config(path, text)
