"""GOAL files, SimGrid traces and recordings, told apart by their content."""

import os
import re
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np

from simhpc.errors import InputError
from simhpc.files import MB, check_readable, file_sha256, read_text
from simhpc.formats.recording.folder import DESCRIPTION, folder_of, read_recording
from simhpc.formats.traces.goal import is_goal, parse_goal
from simhpc.formats.traces.recorded import recorded_trace
from simhpc.formats.traces.simgrid.read import is_index, is_simgrid, listed_files, parse_simgrid
from simhpc.program.mpi_record import NON_BLOCKING
from simhpc.program.trace import CALC, COLLECTIVE_CONTEXT, FLOPS, RECV, SEND, FlopRate, Trace

LIMIT_MB = 1024
PARSED_BYTES = 14  # of memory for each byte of a trace, as measured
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
        return replace(trace, cold=bool(np.isin(rows["kind"], (CALC, FLOPS)).any()))
    if exported["collectives"]:
        is_library = (rows["tag"] == 0) | (rows["tag"] >= NON_BLOCKING)
        rows["context"][np.isin(rows["kind"], (SEND, RECV)) & is_library] = COLLECTIVE_CONTEXT
    rate: FlopRate = float(exported["rate"]) if exported["rate"] else "peak"  # version 0.1.0 didn't state it
    return replace(trace, waits_receive=True, cold=exported["caches"] == "cold", flop_rate=rate, matching_included=True)


def trace_format(path: Path) -> str | None:
    """One of "recording", "goal", "simgrid" and "index", which is a list of SimGrid traces, or None."""
    if os.path.isdir(folder_of(path)):
        return "recording"
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = file.read(HEAD)
    if is_simgrid(head):
        return "simgrid"
    if is_goal(head) or path.suffix.lower() == ".goal":
        return "goal"
    return "index" if is_index(head, path) else None


def read_trace(path: Path) -> tuple[Trace, str]:
    """The trace, and a digest of its text."""
    if (kind := trace_format(path)) == "recording":  # its description holds the digest of its tables
        return recorded_trace(read_recording(path), str(path)), file_sha256(folder_of(path) / DESCRIPTION)
    text = read_text(path, LIMIT_MB, PARSED_BYTES)
    texts = {str(path): text}
    if kind == "index":
        files = listed_files(text, path)
        if (nbytes := sum(file.stat().st_size for file in files)) > LIMIT_MB * MB:
            raise InputError(f"the traces that {path} lists are larger than the limit of {LIMIT_MB} MB together")
        check_readable(path, nbytes * PARSED_BYTES)
        texts = {str(file): read_text(file, LIMIT_MB, PARSED_BYTES) for file in files}
    digest = sha256()
    for part in texts.values():
        digest.update(part.encode())
    trace = parse_goal(text, str(path)) if kind == "goal" else parse_simgrid(texts)
    return _completed(trace, next(iter(texts.values()))), digest.hexdigest()
