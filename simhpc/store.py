"""Result folders: what `--out` keeps, and what `report` and `rerun` read."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from simhpc import __version__
from simhpc.errors import InputError
from simhpc.files import check_new, read_text, write_atomic

FORMAT = 1
RECORD = "result.json"


class Record(NamedTuple):
    kind: str  # the verb that made it
    inputs: dict[str, Any]  # resolved, and enough to rerun
    result: dict[str, Any]  # what --json prints
    version: str = __version__


def check_folder(folder: str | Path, overwrite: bool) -> None:
    if Path(folder).exists() and not Path(folder).is_dir():
        raise InputError(f"{folder} is a file; --out takes a folder")
    check_new(Path(folder) / RECORD, overwrite)


def save(folder: str | Path, record: Record, files: dict[str, str | bytes], *, overwrite: bool = False) -> None:
    """Keep a record, with tables and plots beside it. The record goes last: it marks the folder as whole."""
    check_folder(folder, overwrite)
    for name in files:
        check_new(Path(folder) / name, overwrite)
    text = json.dumps({"format": FORMAT, **record._asdict()}, allow_nan=False)
    for name, content in (files | {RECORD: text + "\n"}).items():
        write_atomic(Path(folder) / name, content, overwrite=overwrite)


def load(folder: str | Path) -> Record:
    path = Path(folder) if Path(folder).is_file() else Path(folder) / RECORD
    if not path.exists():
        raise InputError(f"{folder} holds no {RECORD}; make one with --out on run, steer, fit or validate")
    try:
        stored = json.loads(read_text(path, limit_mb=1024))
        if stored["format"] > FORMAT:
            raise InputError(f"{path} has format {stored['format']}, from a later simhpc; upgrade to read it")
        return Record(str(stored["kind"]), dict(stored["inputs"]), dict(stored["result"]), str(stored["version"]))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is not a simhpc result, or is damaged") from None
