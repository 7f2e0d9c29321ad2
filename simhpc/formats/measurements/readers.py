"""The table of measurement formats, and finding their files in folders."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from simhpc.errors import InputError
from simhpc.files import current_sha256, open_regular, read_text, write_atomic
from simhpc.formats.measurements import caliper, cube, namd, pprof, table, tau
from simhpc.formats.measurements.experiment import FileHead, Measurements, RunProfile
from simhpc.formats.measurements.extrap import archive, json, text
from simhpc.guard import apart, note_inputs
from simhpc.results.documents import is_stored_document
from simhpc.results.folders import RECORD, result_files

HEAD_BYTES = 1 << 16
MAX_FILES = 1_000_000
EXPORT_MARK = ".simhpc-export"


class FileFormat(NamedTuple):
    recognizes: Callable[[FileHead], bool]
    read: Callable[..., Measurements | RunProfile]  # It is given the path.
    is_profile: bool
    suffixes: tuple[str, ...] = ()  # If there are any, a file that is found in a folder needs one of them.


_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".extra-p")

# A new format needs a module with these two functions, and an entry here. The first that recognizes a file reads it.
FORMATS = {
    "extrap-archive": FileFormat(archive.is_zip, archive.read_archive, is_profile=False, suffixes=_TABLE_SUFFIXES),
    "cube": FileFormat(cube.is_cube, cube.read_cube, is_profile=True, suffixes=(".cubex",)),
    "caliper-json": FileFormat(caliper.is_caliper_json, caliper.read_caliper_json, is_profile=True),
    "tau": FileFormat(tau.is_tau, tau.read_tau, is_profile=True),
    "cali": FileFormat(caliper.is_cali, caliper.read_cali, is_profile=True),
    "extrap-text": FileFormat(text.is_extrap_text, text.read_extrap_text, is_profile=False),
    "pprof": FileFormat(pprof.is_pprof, pprof.read_pprof, is_profile=True),
    "namd": FileFormat(namd.is_namd_log, namd.read_namd_log, is_profile=False),
    "extrap-json": FileFormat(json.is_json, json.read_json, is_profile=False, suffixes=(*_TABLE_SUFFIXES, ".txt")),
    "csv": FileFormat(lambda head: True, table.read_csv, is_profile=False, suffixes=_TABLE_SUFFIXES),
}


def read_inputs(paths: list[Path], parameters: Sequence[str] | None) -> dict[Path, Measurements | RunProfile]:
    """Read each file once, however many of the paths lead to it. `parameters` is for CSV files."""
    inputs: dict[str, tuple[Path, str]] = {}
    for path in paths:
        for file, kind in _folder_inputs(path) if os.path.isdir(path) else [(path, _format_of(path))]:
            note_inputs([file])
            run = tau.run_path(file) if kind == "tau" else file
            inputs.setdefault(os.path.realpath(run), (run, kind))
    return {
        path: table.read_csv(path, parameters) if kind == "csv" else FORMATS[kind].read(path)
        for path, kind in inputs.values()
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


def _format_of(path: Path) -> str:
    with open_regular(path) as file:
        data = file.read(HEAD_BYTES)
    head = FileHead(path, data, data.decode("utf-8-sig", errors="replace").replace("\r", "\n"))
    return next(kind for kind, file_format in FORMATS.items() if file_format.recognizes(head))


@apart()
def _folder_inputs(folder: Path) -> list[tuple[Path, str]]:
    """A folder's profiles or, if it has none, its other measurement files. Logs count only where they are alone."""
    found = [(file, kind) for file in _walk(folder) if (kind := _format_in_folder(file))]
    if not found:
        own = "; the tables of a result are read only if you name them" if (folder / RECORD).is_file() else ""
        raise InputError(
            f"{folder} holds no Cube, TAU or Caliper profiles, and no CSV or Extra-P files or NAMD logs{own}"
        )
    profiles = [(file, kind) for file, kind in found if FORMATS[kind].is_profile]
    return profiles or [(file, kind) for file, kind in found if kind != "namd"] or found


def _format_in_folder(file: Path) -> str | None:
    """None for logs and the like. A damaged file whose name promises measurements is not passed over."""
    suffix = file.suffix.lower()
    try:
        kind = "tau" if tau.PROFILE_NAME.fullmatch(file.name) else _format_of(file)
    except InputError:
        if suffix in (".cubex", ".cali", ".json", ".csv", ".txt"):
            raise
        return None
    if suffix == ".cali" and not FORMATS[kind].is_profile:
        return "cali"
    suffixes = FORMATS[kind].suffixes
    return kind if not suffixes or suffix in suffixes else None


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
