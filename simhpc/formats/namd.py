"""NAMD configurations and logs, told apart by their content."""

from pathlib import Path

from simhpc.formats.namd_config import read_config
from simhpc.formats.namd_input import NamdInput
from simhpc.formats.namd_log import is_log, read_log
from simhpc.formats.namd_structure import blocks


def read_namd(path: str | Path) -> NamdInput:
    path = Path(path)
    return read_log(path) if is_log(next(blocks(path), b"")) else read_config(path)
