"""Reading SimGrid's time-independent traces. See docs/reference/traces.md.

The text becomes a table of `lines`, their numbers become `actions`, and those become the trace's `operations`.
"""

import os
import re
from collections.abc import Iterable, Mapping
from io import StringIO
from pathlib import Path

import numpy as np

from simhpc.errors import InputError
from simhpc.formats.traces.simgrid.lines import read_lines
from simhpc.formats.traces.simgrid.operations import OperationBuilder
from simhpc.formats.traces.simgrid.speed import with_recorded_speed
from simhpc.formats.traces.tables import MAX_RANKS
from simhpc.program.trace import ANY, COLLECTIVE_CONTEXT, RECV, SEND, WAIT, Trace
from simhpc.program.trace.table import Table

_ACTION = re.compile(r"^[ \t]*(\d{1,9})[ \t]+[a-z]", re.IGNORECASE | re.MULTILINE | re.ASCII)
_INIT = re.compile(r"^[ \t]*\d+\W{1,9}init\b", re.IGNORECASE | re.MULTILINE)
_FIRST_LINE = re.compile(r"^[ \t]*([^#\s].*)", re.MULTILINE)


def is_simgrid(head: str) -> bool:
    first = _FIRST_LINE.search(head)
    return bool((first and _ACTION.match(first[1])) or _INIT.search(head))


def is_index(head: str, path: Path) -> bool:
    first = _FIRST_LINE.search(head)
    name = first[1].strip() if first else ""
    return bool(name) and (os.path.isfile(_locate(name, path)) or bool(re.fullmatch(r"\S+\.txt", name)))


def listed_files(text: str, index: Path) -> list[Path]:
    paths = {}
    for number, line in enumerate(StringIO(text), start=1):
        if (name := line.strip()) and not name.startswith("#") and name not in paths:
            paths[name] = _locate(name, index)
            if not os.path.isfile(paths[name]):
                raise InputError(f"{index}, line {number}: there is no trace {name[:200]}; keep it beside its index")
    return list(dict.fromkeys(paths.values()))


def _locate(name: str, index: Path) -> Path:
    """SMPI lists paths from the folder where it ran, and puts the traces in a folder beside the index."""
    path = Path(name)
    places = index.parent.joinpath(*path.parts[-2:]), index.parent / path, path
    return next((place for place in places if os.path.isfile(place)), path)


def parse_simgrid(files: Mapping[str, Iterable[str]]) -> Trace:
    """The `files` are given by name, in pieces that end where lines do. Any may hold the lines of any ranks."""
    lines, first = read_lines(files), next(iter(files))
    ranks = int(lines.table["rank"].max(initial=0)) + 1
    if ranks > MAX_RANKS:
        raise InputError(f"{first}: the trace has rank {ranks - 1}, and the limit is {MAX_RANKS:,} ranks")
    if not (lengths := np.bincount(lines.table["rank"], minlength=1)).all():
        absent = lengths.argmin()
        raise InputError(f"{first}: rank {absent} has no line; name the index that lists the traces of all ranks")
    trace = OperationBuilder(lines, ranks).build()
    if not len(trace.operations):
        raise InputError(f"{first}: the trace holds no work and no message, so there is nothing to replay")
    _drop_null_receives(trace.operations, ranks)
    return with_recorded_speed(trace)


def _drop_null_receives(operations: Table, ranks: int) -> None:
    """SMPI records MPI_PROC_NULL as it does MPI_ANY_SOURCE. It is the first where no message is left for it."""
    own = operations["context"] != COLLECTIVE_CONTEXT
    sends, receives = own & (operations["kind"] == SEND), own & (operations["kind"] == RECV)
    unnamed = receives & (operations["peer"] == ANY)
    sent = np.bincount(operations["peer"][sends], minlength=ranks)
    taken = np.bincount(operations["rank"][receives & ~unnamed], minlength=ranks)
    is_null = unnamed & (sent == taken)[operations["rank"]]
    # A blocking receive from MPI_PROC_NULL is never recorded. Its wait is on its own line.
    is_null[:-1] &= (operations["kind"][1:] != WAIT) | operations["is_call"][1:]
    operations["kind"][is_null] = WAIT
    operations["amount"][is_null] = 0
