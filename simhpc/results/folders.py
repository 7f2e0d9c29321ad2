"""Result folders: what `--out` keeps, and what `report` and `rerun` read. See docs/reference/results.md."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from simhpc import __version__
from simhpc.errors import InputError
from simhpc.files import as_bytes
from simhpc.formats.recognition import recognize
from simhpc.guard import apart, inputs_so_far
from simhpc.results.documents import Document, Format
from simhpc.results.outputs import check_outputs

RECORD = "result.json"
REPORT = "report.html"
REPORT_MARK = '<meta name="generator" content="simhpc">'
KINDS = ("run", "steer", "fit", "validate", "predict", "compare_tuners")


class ResultRecord(NamedTuple):
    kind: str  # the verb that made it
    inputs: dict[str, Any]  # resolved, and enough to rerun
    result: dict[str, Any]  # what --json prints
    observations: dict[str, Any] | None = None  # what only the report shows
    version: str = __version__


def _to_version_2(document: Document) -> Document:
    """Measured runs store their case as `run` does, and traces are no longer among the shipped apps."""
    inputs = document["inputs"]
    for case in [inputs, *inputs.get("runs", ())]:
        if "base_machine" in case:
            case["machine"] = case.pop("base_machine")
        if case.get("app") == "simhpc.apps.replay":
            case["app"] = "simhpc.case.trace"
    return document


FORMAT = Format(
    "a simhpc result", "restore it, or make it again with --out and --overwrite", 1024, migrations=[_to_version_2]
)


def paths_in(folder: str | Path | None, names: Iterable[str]) -> list[Path]:
    """The files of a result with these tables and plots, if there is a folder."""
    return [Path(folder, name) for name in (RECORD, *names)] if folder else []


def save(
    folder: str | Path, record: ResultRecord, files: Mapping[str, str | bytes], *, overwrite: bool = False
) -> None:
    """Keep a record, with tables beside it. What was made from an earlier record goes with it, but for inputs."""
    folder, spared = Path(folder), inputs_so_far()
    check_outputs(paths_in(folder, files), overwrite)
    contents = {**files, RECORD: FORMAT.text({**record._asdict(), "files": list(files)})}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # All is written before anything is removed. The record leaves first and comes last: it marks a whole folder.
        with TemporaryDirectory(prefix=".partial", dir=folder) as staging:
            for name, content in contents.items():
                Path(staging, name).write_bytes(as_bytes(content))
            if overwrite:
                for path in result_files(folder):
                    if os.path.realpath(path) not in spared:
                        path.unlink()
            for name in contents:
                Path(staging, name).replace(folder / name)
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None


@apart()
def result_files(folder: Path) -> list[Path]:
    """The record in a folder, with its tables, plots and report. Other files are the user's."""
    paths = [folder / RECORD]
    with suppress(InputError), FORMAT.reading(folder / RECORD):  # a damaged record can still be replaced
        listed = list(FORMAT.read(folder / RECORD)["files"])
        paths += [path for path in folder.iterdir() if path.suffix in (".csv", ".png") and path.name in listed]
    if (folder / REPORT).is_file() and REPORT_MARK.encode() in (folder / REPORT).read_bytes():
        paths.append(folder / REPORT)
    return [path for path in paths if path.is_file()]


def record_path(folder: str | Path) -> Path:
    return Path(folder) if os.path.isfile(folder) else Path(folder) / RECORD


def load(folder: str | Path) -> ResultRecord:
    path = record_path(folder)
    # A record may be damaged so that it looks like other JSON.
    if (path.name != RECORD or not os.path.exists(path)) and recognize(folder, "report") == "sweep":
        raise InputError(f"{folder} is of a sweep, which has no record; sweep again, or give its file to `report`")
    if not os.path.exists(path):
        raise InputError(f"{folder} holds no {RECORD}; make one with --out on run, steer, predict, fit or validate")
    with FORMAT.reading(path):
        stored = FORMAT.read(path)
        if stored["kind"] not in KINDS:
            raise ValueError
        observations = dict(stored.get("observations") or {}) or None
        return ResultRecord(
            stored["kind"], dict(stored["inputs"]), dict(stored["result"]), observations, str(stored["version"])
        )
