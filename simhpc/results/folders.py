"""Result folders: what `--out` keeps, and what `report` and `rerun` read. See docs/reference/results.md."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from simhpc import __version__
from simhpc.errors import InputError
from simhpc.files import check_new, read_text

FORMAT = 1
RECORD = "result.json"
REPORT = "report.html"
REPORT_MARK = '<meta name="generator" content="simhpc">'
KINDS = ("run", "steer", "fit", "validate")
LIMIT_MB = 1024


class Record(NamedTuple):
    kind: str  # the verb that made it
    inputs: dict[str, Any]  # resolved, and enough to rerun
    result: dict[str, Any]  # what --json prints
    observations: dict[str, Any] | None = None  # what only the report shows
    version: str = __version__


def check_folder(folder: str | Path, overwrite: bool, names: Iterable[str] = ()) -> None:
    """Refuse, before the work, a folder that can't take a record and files with these `names`."""
    for name in (RECORD, *names):
        check_file(Path(folder) / name, overwrite)


def check_file(path: str | Path, overwrite: bool) -> None:
    """Refuse, before the work, a file that is taken or can't be written."""
    check_new(path, overwrite)
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder; name a file")
    nearest = next(parent for parent in Path(path).parents if os.path.lexists(parent))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file; name a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write in {nearest}; name another folder")


def save(folder: str | Path, record: Record, files: Mapping[str, str | bytes], *, overwrite: bool = False) -> None:
    """Keep a record, with tables beside it. What was made from an earlier record goes with that record."""
    folder = Path(folder)
    check_folder(folder, overwrite, files)
    text = json.dumps({"format": FORMAT, **record._asdict(), "files": list(files)}, allow_nan=False)
    contents = {**files, RECORD: text + "\n"}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # All is written before anything is removed. The record leaves first and comes last: it marks a whole folder.
        with TemporaryDirectory(prefix=".partial", dir=folder) as staging:
            for name, content in contents.items():
                Path(staging, name).write_bytes(content.encode() if isinstance(content, str) else content)
            for path in _earlier(folder) if overwrite else ():
                path.unlink()
            for name in contents:
                Path(staging, name).replace(folder / name)
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None


def _earlier(folder: Path) -> list[Path]:
    """The record in a folder, with its tables, plots and report. Other files are the user's."""
    names = [RECORD]
    try:
        listed = json.loads(read_text(folder / RECORD, LIMIT_MB))["files"]
        names += [
            path.name for path in folder.iterdir() if path.suffix in (".csv", ".png") and path.name in list(listed)
        ]
    except (ValueError, KeyError, TypeError, RecursionError):
        pass  # a damaged record can still be replaced
    if (folder / REPORT).is_file() and REPORT_MARK.encode() in (folder / REPORT).read_bytes():
        names.append(REPORT)
    return [folder / name for name in names if (folder / name).is_file()]


def record_path(folder: str | Path) -> Path:
    return Path(folder) if os.path.isfile(folder) else Path(folder) / RECORD


def load(folder: str | Path) -> Record:
    path = record_path(folder)
    if not os.path.exists(path):
        raise InputError(f"{folder} holds no {RECORD}; make one with --out on run, steer, fit or validate")
    with reading(path):
        stored = json.loads(read_text(path, LIMIT_MB), parse_constant=int)  # which refuses NaN and Infinity
        if stored["format"] > FORMAT:
            raise InputError(f"{path} has format {stored['format']}, from a later simhpc; upgrade to read it")
        if stored["kind"] not in KINDS:
            raise ValueError
        observations = dict(stored.get("observations") or {}) or None
        return Record(
            stored["kind"], dict(stored["inputs"]), dict(stored["result"]), observations, str(stored["version"])
        )


@contextmanager
def reading(path: str | Path) -> Iterator[None]:
    """Use the contents of a record, in which anything may be missing or of the wrong type."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged, or is not a simhpc result; restore it, or make it again with --out and --overwrite"
        ) from error
