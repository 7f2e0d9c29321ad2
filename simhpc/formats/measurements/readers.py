"""The table of measurement formats, and finding their files in folders."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from simhpc.errors import InputError
from simhpc.files import current_sha256, open_regular, read_text, write_atomic
from simhpc.formats.measurements import caliper, cube, gprof, mpip, pprof, runs, tau
from simhpc.formats.measurements.experiment import Measurements, RunProfile
from simhpc.formats.measurements.extrap import archive, json, text
from simhpc.formats.recognition import format_of, recognize
from simhpc.formats.tables.cells import Cells
from simhpc.formats.tables.read import read_cells
from simhpc.guard import apart, note_inputs
from simhpc.results.documents import is_stored_document
from simhpc.results.folders import RECORD, result_files

MAX_FILES = 1_000_000
EXPORT_MARK = ".simhpc-export"

# By the names in `recognition.FORMATS`. Any other file is read as a table.
PROFILE_READERS: dict[str, Callable[[Path], RunProfile]] = {
    "cube": cube.read_cube,
    "caliper-json": caliper.read_caliper_json,
    "cali": caliper.read_cali,
    "tau": tau.read_tau,
    "pprof": pprof.read_pprof,
    "mpip": mpip.read_mpip,
    "gprof": gprof.read_gprof,
}
LOG_READERS: dict[str, Callable[[Path], Measurements]] = {"namd-log": runs.read_namd_log, "npb": runs.read_npb_output}
READERS: dict[str, Callable[[Path], Measurements | RunProfile]] = {
    **PROFILE_READERS,
    **LOG_READERS,
    "extrap-archive": archive.read_archive,
    "extrap-text": text.read_extrap_text,
    "extrap-json": json.read_json,
}
# In a folder, a file of these formats needs one of these suffixes, as other archives and JSON may lie there.
_SUFFIXES = {"cube": (".cubex",), "extrap-json": (".json", ".jsonl", ".txt", ".csv", ".tsv", ".extra-p")}


def read_inputs(
    paths: list[Path], read_table: Callable[[Cells], Measurements]
) -> dict[Path, Measurements | RunProfile]:
    """Read each file once, however many of the paths lead to it."""
    inputs: dict[str, tuple[Path, str]] = {}
    for path in paths:
        for file, kind in folder_inputs(path) if os.path.isdir(path) else [(path, recognize(path, "fit") or "table")]:
            note_inputs([file])
            run = tau.run_path(file) if kind == "tau" else file
            inputs.setdefault(os.path.realpath(run), (run, kind))
    return {
        path: READERS[kind](path) if kind in READERS else read_table(read_cells(path)) for path, kind in inputs.values()
    }


def mark_as_export(path: Path) -> None:
    """Keep a copy of a folder's measurements that lies in that folder from being read as further repetitions."""
    write_atomic(path.with_name(f".{path.name}{EXPORT_MARK}"), f"{current_sha256(path)}\n", overwrite=True)


def _exports(folder: str, names: list[str]) -> Iterator[Path]:
    """Those that have not been edited since."""
    for name in names:
        if name.startswith(".") and name.endswith(EXPORT_MARK):
            export = Path(folder, name[1:].removesuffix(EXPORT_MARK))
            if read_text(Path(folder, name)).strip() == current_sha256(export):
                yield export


@apart()
def folder_inputs(folder: Path) -> list[tuple[Path, str]]:
    """The files of the best kind that a folder has, as the others are often made from them, or of the same runs."""
    found = [(file, kind) for file in _walk(folder) if (kind := _format_in_folder(file))]
    if not found:
        recognize(folder, "fit")
        raise InputError(f"{folder} holds no profiles, tables, Extra-P files, NAMD logs or output of NPB")
    best = min(_preference(file, kind) for file, kind in found)
    return [(file, kind) for file, kind in found if _preference(file, kind) == best]


def _preference(file: Path, kind: str) -> int:
    if kind in ("mpip", "gprof"):
        return 2 if kind == "mpip" else 3
    if kind in PROFILE_READERS:
        return 0
    if kind in LOG_READERS:
        return 4
    return 1 if kind in READERS or file.suffix.lower() in (".csv", ".tsv") else 5


def _format_in_folder(file: Path) -> str | None:
    """None for logs and the like. A damaged file whose name promises measurements is not passed over."""
    suffix = file.suffix.lower()
    kind = "tau" if tau.PROFILE_NAME.fullmatch(file.name) else format_of(file, "fit")
    if kind is None and suffix in (".cubex", ".json", ".csv", ".txt"):
        with open_regular(file):  # which says why it can't be read
            kind = "extrap-json" if suffix == ".json" else None
    if suffix == ".cali" and kind not in PROFILE_READERS:
        return "cali"
    if file.name.startswith("~$") or kind not in (*READERS, "table", "workbook"):  # Excel's lock starts so.
        return None
    return kind if suffix in _SUFFIXES.get(kind, [suffix]) else None


def _walk(folder: Path) -> Iterator[Path]:
    """The files at any depth, without hidden ones and without simhpc's own results, checkpoints and exports."""
    seen = set()
    count = 0
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and not name.endswith(".csv.points"))
        count += len(folders) + len(files)
        if count > MAX_FILES:
            raise InputError(f"{folder} holds more than the limit of {MAX_FILES:,} files; name the runs' own folders")
        paths = [Path(parent, name) for name in sorted(files) if not name.startswith(".")]
        stored = {path for path in paths if path.suffix == ".json" and is_stored_document(path)}
        if Path(parent, RECORD) in stored:
            stored.update(result_files(Path(parent)))
        stored.update(_exports(parent, files))
        yield from (path for path in paths if path not in stored)
