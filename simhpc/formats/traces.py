"""GOAL files and SimGrid traces, told apart by their content."""

import os
from hashlib import sha256
from pathlib import Path

from simhpc.errors import InputError
from simhpc.files import MB, read_text
from simhpc.formats.goal import is_goal, parse_goal
from simhpc.formats.simgrid import is_index, is_simgrid, listed_files, parse_simgrid
from simhpc.program.trace import LIMIT_MB, Trace

HEAD = 1 << 16


def trace_format(path: Path) -> str | None:
    """One of "goal", "simgrid" and "index", which is a list of SimGrid traces, or None."""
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
    text, kind = read_text(path, LIMIT_MB), trace_format(path)
    if kind == "goal":
        return parse_goal(text, str(path)), sha256(text.encode()).hexdigest()
    texts = {str(path): text}
    if kind == "index":
        files = listed_files(text, path)
        if sum(file.stat().st_size for file in files) > LIMIT_MB * MB:
            raise InputError(f"the traces that {path} lists are larger than the limit of {LIMIT_MB} MB together")
        texts = {str(file): read_text(file, LIMIT_MB) for file in files}
    digest = sha256()
    for part in texts.values():
        digest.update(part.encode())
    return parse_simgrid(texts), digest.hexdigest()
