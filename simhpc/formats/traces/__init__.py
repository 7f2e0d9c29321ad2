"""GOAL files, SimGrid traces and recordings, told apart by their content."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from simhpc.errors import InputError
from simhpc.files import MB, check_readable, file_sha256, open_regular, read_text
from simhpc.formats.recording.folder import DESCRIPTION, folder_of, read_recording
from simhpc.formats.traces.goal.read import is_goal, parse_goal
from simhpc.formats.traces.recorded import recorded_trace
from simhpc.formats.traces.simgrid.read import is_index, is_simgrid, listed_files, parse_simgrid
from simhpc.memory import give_back_freed_arrays
from simhpc.program.mpi_record import NON_BLOCKING
from simhpc.program.trace import CALC, COLLECTIVE_CONTEXT, FLOPS, RECV, SEND, FlopRate, Trace

LIMIT_MB, LARGE_MB = 1024, 64
PARSED_BYTES = {"goal": 3, "simgrid": 14}  # of memory for each byte of a trace, as measured
PIECE = 1 << 18  # characters that are read at a time
HEAD = 1 << 16  # characters that a format is recognised by

_EXPORTED = re.compile(
    r"simhpc export 1: caches=(?P<caches>cold|warm)(?P<collectives> collective_tag=0)?"
    r"(?: flop_rate=(?P<rate>[1-9]\d{0,20}))?"
)


def export_comment(trace: Trace, flop_rate: float | None = None) -> str:
    """What neither format can say. Any messages of collectives have tag 0, and those from NON_BLOCKING on."""
    comment = f"simhpc export 1: caches={'cold' if trace.cold else 'warm'}"
    if (trace.operations["context"] == COLLECTIVE_CONTEXT).any():
        comment += " collective_tag=0"
    return f"{comment} flop_rate={flop_rate:.0f}" if flop_rate else comment


def _completed(trace: Trace, text: str) -> Trace:
    """Add what the comment of an export says. Any other trace has cold caches if it has work."""
    rows = trace.operations
    if not (exported := _EXPORTED.search(text[:200])):
        return replace(trace, cold=bool(trace.is_kind(CALC, FLOPS).any()))
    if exported["collectives"]:
        is_library = (rows["tag"] == 0) | (rows["tag"] >= NON_BLOCKING)
        rows["context"][trace.is_kind(SEND, RECV) & is_library] = COLLECTIVE_CONTEXT
    rate: FlopRate = float(exported["rate"]) if exported["rate"] else "peak"  # version 0.1.0 didn't state it
    return replace(trace, waits_receive=True, cold=exported["caches"] == "cold", flop_rate=rate, matching_included=True)


def _head(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(HEAD)


def trace_format(path: Path) -> str | None:
    """One of "recording", "goal", "simgrid" and "index", which is a list of SimGrid traces, or None."""
    if os.path.isdir(folder_of(path)):
        return "recording"
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    if is_simgrid(head := _head(path)):
        return "simgrid"
    if is_goal(head) or path.suffix.lower() == ".goal":
        return "goal"
    return "index" if is_index(head, path) else None


def read_trace(path: Path) -> tuple[Trace, str]:
    """The trace, and a digest of its text."""
    if (kind := trace_format(path)) == "recording":  # its description holds the digest of its tables
        return recorded_trace(read_recording(path), str(path)), file_sha256(folder_of(path) / DESCRIPTION)
    files = listed_files(read_text(path), path) if kind == "index" else [path]
    if (nbytes := sum(file.stat().st_size for file in files)) > LIMIT_MB * MB:
        what = f"the traces that {path} lists are together" if kind == "index" else f"{path} is"
        raise InputError(f"{what} larger than the limit of {LIMIT_MB} MB")
    check_readable(path, nbytes * PARSED_BYTES["goal" if kind == "goal" else "simgrid"])
    if nbytes > LARGE_MB * MB:
        give_back_freed_arrays()
    digest = sha256()

    def pieces(file: Path) -> Iterator[str]:
        with open_regular(file, "r", "utf-8-sig") as text:
            while piece := text.read(PIECE) + text.readline():
                digest.update(piece.encode())
                yield piece

    texts = {str(file): pieces(file) for file in files}
    trace = parse_goal(texts[str(path)], str(path)) if kind == "goal" else parse_simgrid(texts)
    return _completed(trace, _head(files[0])), digest.hexdigest()
