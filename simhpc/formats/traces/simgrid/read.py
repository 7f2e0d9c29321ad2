"""Reading SimGrid's time-independent traces. See docs/reference/traces.md."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.errors import InputError
from simhpc.formats.traces.simgrid.actions import (
    BYTE,
    DOUBLE,
    PROC_NULL,
    UNKNOWN,
    WITHOUT_EFFECT,
    Action,
    common_action,
    parse_action,
)
from simhpc.formats.traces.simgrid.requests import (
    ALL,
    CALL,
    NULL,
    POST_RECEIVE,
    POST_SEND,
    TEST,
    WAIT_ALL,
    WAIT_ONE,
    Key,
    NoSuchRequest,
    RankRequests,
)
from simhpc.formats.traces.simgrid.speed import with_recorded_speed
from simhpc.formats.traces.tables import MAX_RANKS, GrowingTable
from simhpc.program.mpi_record import Collective
from simhpc.program.trace import (
    ANY,
    CALC,
    COLLECTIVE,
    COLLECTIVE_CONTEXT,
    DEPENDENCY,
    FLOPS,
    OPERATION,
    RECV,
    SEND,
    WAIT,
    Trace,
)
from simhpc.text import count

REMEMBERED_LINES = 100_000

_ACTION = re.compile(r"^[ \t]*(\d{1,9})[ \t]+[a-z]", re.IGNORECASE | re.MULTILINE | re.ASCII)
_INIT = re.compile(r"^[ \t]*\d+\W{1,9}init\b", re.IGNORECASE | re.MULTILINE)
_FIRST_LINE = re.compile(r"^[ \t]*([^#\s].*)", re.MULTILINE)
# Where the MPI call that is simulated, or the function in the profile, is not the action's name after "MPI_".
_ALGORITHMS = {
    **{"exscan": "MPI_Scan", "reducescatter": "MPI_Reduce_scatter_block"},
    **{"iexscan": "MPI_Iscan", "ireducescatter": "MPI_Ireduce_scatter_block"},
}
_NAMES = {
    **{"compute": "compute", "sleep": "sleep"},
    **{"reducescatter": "MPI_Reduce_scatter", "ireducescatter": "MPI_Ireduce_scatter"},
}
_LINEAR = "gatherv", "scatterv"  # their messages go straight, as in MPICH, since only the root knows the sizes
_DERIVED = (
    "SMPI doesn't record the size of a derived datatype; send the data as a basic type, or put its bytes and "
    f"datatype {BYTE} on this line"
)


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


def parse_simgrid(texts: Mapping[str, str]) -> Trace:
    """`texts` are the files by name. Any may hold the lines of any ranks."""
    present = {int(rank) for text in texts.values() for rank in set(_ACTION.findall(text))}
    ranks = max(present, default=0) + 1
    first = next(iter(texts))
    if ranks > MAX_RANKS:
        raise InputError(f"{first}: the trace has rank {ranks - 1}, and the limit is {MAX_RANKS:,} ranks")
    parser = _SimgridParser(ranks, list(texts))
    for file, text in enumerate(texts.values()):
        parser.read(file, text)
    if len(present) < ranks:
        absent = next(rank for rank in range(ranks) if rank not in present)
        raise InputError(f"{first}: rank {absent} has no line; name the index that lists the traces of all ranks")
    if not parser.operations.count:
        raise InputError(f"{first}: the trace holds no work and no message, so there is nothing to replay")
    return parser.finish()


class _CollectiveCall(NamedTuple):
    action: Action
    row: int


@dataclass
class _RankState:
    default_type: int = BYTE
    collectives: list[_CollectiveCall] = field(default_factory=list)
    last_place: tuple[int, int] = (0, 0)


class _SimgridParser:
    def __init__(self, ranks: int, files: list[str]) -> None:
        self.size, self.files = ranks, files
        self.ranks: dict[int, _RankState] = defaultdict(_RankState)
        self.operations, self.dependencies = GrowingTable(OPERATION), GrowingTable(DEPENDENCY)
        self.request_calls = GrowingTable(CALL)
        self.functions: dict[str, int] = {}
        self.actions: dict[tuple[str, int], Action] = {}  # parsed lines, by their text and the default datatype
        # The line that is being read. Only the first of its operations counts as a call.
        self.file = self.line = self.rank = self.function = 0
        self.is_call = False

    def read(self, file: int, text: str) -> None:
        self.file = file
        try:
            for self.line, line in enumerate(StringIO(text), start=1):
                words = line.partition("#")[0].split(None, 1)
                if not words:
                    continue
                if not _ACTION.match(line):
                    raise InputError(f"expected RANK ACTION ARGUMENTS, with blanks between, not {line.strip()[:60]!r}")
                self.rank = int(words[0])
                state = self.ranks[self.rank]
                state.last_place = self.file, self.line
                key = words[1], state.default_type
                if not (action := self.actions.get(key) or common_action(words[1], self.size)):
                    action = parse_action(words[1].split(), self.size, state.default_type)
                    if len(self.actions) < REMEMBERED_LINES:
                        self.actions[key] = action
                if action.name == "init" and len(words[1].split()) > 1:
                    state.default_type = DOUBLE
                if action.name not in WITHOUT_EFFECT:
                    self._call(action.name)
                    self._act(action, state)
        except InputError as error:
            raise InputError(f"{self.files[self.file]}, line {self.line}: {error}") from None

    def _call(self, name: str) -> None:
        self.function = self.functions.setdefault(name, len(self.functions))
        self.is_call = True

    def _add(self, kind: int, amount: float = 0.0, peer: int = 0, tag: int = 0, context: int = 0) -> int:
        place = self.rank, self.file, self.line
        row = self.operations.add((kind, self.function, self.is_call, *place, amount, peer, tag, context, 0, 0, 0, 0))
        self.is_call = False
        return row

    def _post(self, kind: int, size: float, peer: int, tag: int, context: int = 0) -> int:
        if peer == PROC_NULL:
            return NULL
        if math.isnan(size):
            if kind == SEND:
                raise InputError(_DERIVED)
            size = math.inf
        return self._add(kind, size, peer, tag, context)

    def _send(self, action: Action) -> int:
        return self._post(SEND, action.sent, action.destination, action.tag)

    def _receive(self, action: Action) -> int:
        return self._post(RECV, action.received, action.source, action.tag)

    def _wait(self, requests: list[int]) -> None:
        row = self._add(WAIT)
        for request in requests:
            if request != NULL:
                self.dependencies.add((request, row, False))

    def _note(self, kind: int, row: int, key: Key) -> None:
        self.request_calls.add((self.rank, kind, row, *key))

    def _act(self, action: Action, state: _RankState) -> None:
        match action.name:
            case "compute" | "sleep":
                self._add(FLOPS if action.name == "compute" else CALC, action.work)
            case "isend" | "issend":
                self._note(POST_SEND, self._send(action), (self.rank, action.destination, action.tag))
            case "irecv":
                self._note(POST_RECEIVE, self._receive(action), (action.source, self.rank, action.tag))
            case "wait" | "test":
                key = action.source, action.destination, action.tag
                self._note(TEST if action.name == "test" else WAIT_ONE, self._add(WAIT), key)
            case "waitall":
                self._note(WAIT_ALL, self._add(WAIT), (ANY, ANY, ALL if action.requests is None else action.requests))
            case "send" | "ssend":
                self._wait([self._send(action)])
            case "recv":
                self._wait([self._receive(action)])
            case "sendrecv":
                self._wait([self._receive(action), self._send(action)])
            case "bsend" | "ibsend":  # Nothing waits for a message that has been put in a buffer.
                self._send(action)
                if action.name == "ibsend":
                    self._note(POST_SEND, NULL, (self.rank, action.destination, action.tag))
            case _:
                self._collective(action, state)

    def _collective(self, action: Action, state: _RankState) -> None:
        is_linear = action.name in _LINEAR
        row = self._add(WAIT if is_linear else COLLECTIVE)
        state.collectives.append(_CollectiveCall(action, row))
        if action.kind != action.name:
            self._note(POST_SEND, row, (ANY, ANY, action.tag))
        if is_linear:
            gathers = action.name == "gatherv"
            if self.rank == action.root:
                posts = [(RECV if gathers else SEND, size, peer) for peer, size in enumerate(action.sizes)]
            else:
                posts = [(SEND, action.sent, action.root) if gathers else (RECV, action.received, action.root)]
            posts = [(kind, size, peer) for kind, size, peer in posts if size and peer != self.rank]
            self._wait([self._post(*post, tag=1, context=COLLECTIVE_CONTEXT) for post in posts])
        if action.work:
            self._add(FLOPS, action.work)

    def _complete_requests(self) -> tuple[list[int], list[int]]:
        """Link each request to the call that completes it.

        Returns the rows of the calls where that was a guess, and of the requests that only the rank's end completes.
        """
        table, guesses, left_open = self.request_calls.array(), [], []
        table = table[np.argsort(table["rank"], kind="stable")]
        for rank, own in enumerate(np.split(table, np.searchsorted(table["rank"], np.arange(1, self.size)))):
            keys = own[["source", "destination", "tag"]].tolist()
            requests = RankRequests(list(zip(own["kind"].tolist(), own["row"].tolist(), keys, strict=True)))
            guesses += requests.guesses
            for request, wait in requests.completions:
                self.dependencies.add((request, wait, False))
            if left := requests.left_open():
                self.rank, (self.file, self.line) = rank, self.ranks[rank].last_place
                self._call("finalize")
                self._wait(left)
                left_open += left
        return guesses, left_open

    def _trace(self) -> Trace:
        names = [_NAMES.get(name, f"MPI_{name.capitalize()}") for name in self.functions]
        tables = self.operations.array(), self.dependencies.array()
        return Trace(self.size, *tables, names, in_order=True, files=self.files)

    def finish(self) -> Trace:
        try:
            guesses, left_open = self._complete_requests()
        except NoSuchRequest as error:
            trace, (row,) = self._trace(), error.args
            raise InputError(
                f"{trace.place(row)}: rank {trace.operations['rank'][row]} has no open isend or irecv with this "
                "source, destination and tag"
            ) from None
        trace = self._trace()
        _drop_null_receives(trace.operations, self.size)
        notes = []
        if guesses:
            notes.append(
                f"note: {count(len(guesses), 'waitall')} had more requests to choose from than the trace tells apart, "
                f"first at {trace.place(min(guesses))}; each ends all receives, all sends or the oldest requests"
            )
        if receives := [row for row in left_open if trace.operations["kind"][row] == RECV]:
            notes.append(
                f"note: the trace never waits for {count(len(receives), 'receive')}, first at "
                f"{trace.place(min(receives))}, so the time may be too short; SMPI doesn't record MPI_Waitsome"
            )
        trace = with_recorded_speed(replace(trace, notes=notes))
        return _with_collectives(trace, [self.ranks[rank].collectives for rank in range(self.size)])


def _with_collectives(trace: Trace, by_rank: list[list[_CollectiveCall]]) -> Trace:
    """Add the distinct collectives, and give each rank's call the number of its own."""
    numbers: dict[tuple[str, int, Any], int] = {}
    for calls in zip(*by_rank, strict=False):
        name, root, size = _agreed(trace, calls)
        if name not in _LINEAR:
            rows = [call.row for call in calls]
            trace.operations["peer"][rows] = numbers.setdefault((name, root, size), len(numbers))
    lengths = [len(own) for own in by_rank]
    if min(lengths) < max(lengths):
        ahead, behind = lengths.index(max(lengths)), lengths.index(min(lengths))
        action, row = by_rank[ahead][min(lengths)]
        raise InputError(
            f"{trace.place(row)}: rank {ahead} calls {action.name}, and rank {behind} never does; "
            "a trace can hold only collectives of all ranks"
        )
    world, collectives = np.arange(trace.ranks, dtype=np.int32)[None, :], []
    for name, root, size in numbers:
        nbytes = np.array(size) if isinstance(size, tuple) else size
        collectives.append(Collective(_ALGORITHMS.get(name, f"MPI_{name.capitalize()}"), world, nbytes, root))
    return replace(trace, collectives=collectives)


def _agreed(trace: Trace, calls: tuple[_CollectiveCall, ...]) -> tuple[str, int, Any]:
    """A collective's name, root and block. A size of 0 agrees with any, as MPI ignores some arguments."""
    blocks = [_block_bytes(call.action) for call in calls]
    sizes = [0 if math.isnan(block) else round(block) for block in blocks]
    leader = sizes.index(max(sizes))
    for block, (action, row) in zip(blocks, calls, strict=True):
        if math.isnan(block) and (not sizes[leader] or action.kind == "alltoallv"):
            raise InputError(f"{trace.place(row)}: {_DERIVED}")
    first = calls[leader].action

    def describe(rank: int) -> str:
        action = calls[rank].action
        return f"rank {rank} calls {action.name} with {sizes[rank]:,} B and root {action.root}"

    for rank, (action, row) in enumerate(calls):
        if (action.name, action.root) != (first.name, first.root) or sizes[rank] not in (0, sizes[leader]):
            raise InputError(
                f"{trace.place(row)}: {describe(rank)}, but {describe(leader)} "
                f"({trace.place(calls[leader].row)}); a trace can hold only collectives of all ranks, in one order"
            )
    table = tuple(call.action.sizes for call in calls) if first.kind == "alltoallv" else None
    if first.kind == "allgatherv":
        return first.name, first.root, first.sizes
    return first.name, first.root, table or sizes[leader]


def _block_bytes(action: Action) -> float:
    """It is NaN if a derived datatype hides it, and 0 for collectives whose blocks may differ."""
    if action.kind in ("allgatherv", "reducescatter"):
        return sum(action.sizes) / len(action.sizes)
    if action.kind in _LINEAR:
        return 0
    if action.kind == "alltoallv":
        return UNKNOWN if math.isnan(sum(action.sizes)) else 0
    # Every rank of a gather sends, and every rank of a scatter receives. Its other buffer may be ignored.
    own, other = (action.sent, action.received) if action.kind == "gather" else (action.received, action.sent)
    return own or other


def _drop_null_receives(operations: NDArray[Any], ranks: int) -> None:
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
