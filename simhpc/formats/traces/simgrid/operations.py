"""The operations that the lines of a SimGrid trace stand for."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import records
from simhpc.formats.traces.simgrid import requests
from simhpc.formats.traces.simgrid.actions import actions_of
from simhpc.formats.traces.simgrid.collectives import collectives_of
from simhpc.formats.traces.simgrid.forms import COLLECTIVE_TAGS, COLLECTIVES, DERIVED, LINEAR, PROC_NULL, WITHOUT_EFFECT
from simhpc.formats.traces.simgrid.lines import Lines
from simhpc.formats.traces.simgrid.requests import NONE, complete_requests
from simhpc.formats.traces.tables import check_operations
from simhpc.program.sorting import grouped, numbered_together
from simhpc.program.trace import (
    ANY,
    CALC,
    COLLECTIVE,
    COLLECTIVE_CONTEXT,
    FLOPS,
    OPERATION,
    RECV,
    SEND,
    WAIT,
    Trace,
    dependencies_of,
)
from simhpc.program.trace.table import Table
from simhpc.text import count

Index = NDArray[np.integer]

_SENDS = "send", "ssend", "bsend", "isend", "issend", "ibsend", "sendrecv"
_RECEIVES = "recv", "irecv", "sendrecv"
_BLOCKING = "send", "ssend", "recv", "sendrecv", *LINEAR  # Nothing waits for a message that has been put in a buffer.
_REQUEST_CALLS = {
    **dict.fromkeys(("isend", "issend", "ibsend", *COLLECTIVE_TAGS), requests.POST_SEND),
    **{"irecv": requests.POST_RECEIVE, "wait": requests.WAIT_ONE, "test": requests.TEST, "waitall": requests.WAIT_ALL},
}
# Where the function in the profile is not the action's name after "MPI_".
_NAMES = {
    **{"compute": "compute", "sleep": "sleep"},
    **{"reducescatter": "MPI_Reduce_scatter", "ireducescatter": "MPI_Ireduce_scatter"},
}


class _Posts(NamedTuple):
    """Sends or receives, in the order of their lines."""

    lines: Index
    is_send: Any
    nbytes: NDArray[np.float64]
    peer: Index
    tag: Any
    context: int = 0


class OperationBuilder:
    """A line becomes up to four parts: a collective or a completion, the messages that it starts, their wait, and work.

    Here a line is known by its row in the table of lines.
    """

    def __init__(self, lines: Lines, ranks: int) -> None:
        self._lines, self._ranks, self._actions = lines, ranks, actions_of(lines, ranks)
        self._functions = [action for action in lines.actions if action not in WITHOUT_EFFECT]
        self._dependencies: list[Table] = []
        self._notes: list[str] = []

    def build(self) -> Trace:
        lines = self._lines
        rows, firsts = self._operations()
        endings = self._complete_requests(rows, firsts)
        if len(endings):
            rows = Table.concatenate([rows, endings])
        names = [_NAMES.get(name, f"MPI_{name.capitalize()}") for name in self._functions]
        links = Table.concatenate(self._dependencies)
        trace = Trace(self._ranks, rows, links, names, in_order=True, files=lines.files, notes=self._notes)
        calls = np.flatnonzero(lines.has_action(*COLLECTIVES))
        collectives, rows["peer"][firsts[calls]] = collectives_of(lines, self._actions, calls, self._ranks)
        return replace(trace, collectives=collectives)

    def _operations(self) -> tuple[Table, Index]:
        """With the first operation of each line, which is NONE if it has none."""
        lines, actions = self._lines, self._actions.table
        has_head = lines.has_action(*COLLECTIVES, "wait", "test", "waitall")
        has_wait = lines.has_action(*_BLOCKING)
        has_work = lines.has_action("compute", "sleep") | (actions["work"] != 0)
        posts = [*self._own_posts(), self._linear_posts()]
        lengths = has_head.astype(np.int32) + has_wait + has_work
        for some in posts:
            np.add.at(lengths, some.lines, np.int32(1))
        check_operations(total := int(lengths.sum()), lines.files[0])
        ends = np.cumsum(lengths, dtype=np.int32)
        firsts, waits = ends - lengths, ends - has_work - 1
        rows = self._rows_of(slice(None), lengths, total)
        rows["is_call"][firsts[lengths > 0]] = True

        rows["kind"][firsts[lines.has_action(*set(COLLECTIVES) - set(LINEAR))]] = COLLECTIVE
        work = ends[has_work] - 1
        rows["kind"][work] = np.where(lines.has_action("sleep")[has_work], CALC, FLOPS)
        rows["amount"][work] = actions["work"][has_work]
        free = firsts + has_head  # each line's place for its next message
        for some in posts:
            places = free[some.lines] + np.arange(len(some.lines)) - _first_of_same(some.lines)
            np.add.at(free, some.lines, np.int32(1))
            self._post(rows, places, some)
            blocks = has_wait[some.lines]
            self._dependencies.append(dependencies_of(places[blocks], waits[some.lines[blocks]]))
        return rows, np.where(lengths > 0, firsts, np.int32(NONE))

    def _rows_of(self, chosen: Index | slice, lengths: Any, total: int) -> Table:
        """So many waits for each of the chosen lines."""
        table, functions = self._lines.table, self._functions
        function = np.array([functions.index(name) if name in functions else 0 for name in self._lines.actions])
        file, line = self._lines.places(table["line"][chosen])
        columns = {
            "function": function[table["action"][chosen]],
            "rank": table["rank"][chosen],
            "file": file,
            "line": line,
        }
        repeated = {name: np.repeat(values.astype(np.int32), lengths) for name, values in columns.items()}
        return Table(OPERATION, total, repeated | {"kind": WAIT})

    def _own_posts(self) -> list[_Posts]:
        actions, posts = self._actions.table, []
        for is_send, names, size, peer in (
            (False, _RECEIVES, "received", "source"),
            (True, _SENDS, "sent", "destination"),
        ):
            own = np.flatnonzero(self._lines.has_action(*names) & (actions[peer] != PROC_NULL))
            posts.append(_Posts(own, is_send, actions[size][own], actions[peer][own], actions["tag"][own]))
        return posts

    def _linear_posts(self) -> _Posts:
        """The messages of a gatherv or a scatterv go straight, as in MPICH, since only the root knows the sizes."""
        own = np.flatnonzero(self._lines.has_action(*LINEAR))
        actions, rank = self._actions.table[own], self._lines.table["rank"][own, None]
        gathers, root, peers = self._lines.has_action("gatherv")[own], actions["root"][:, None], np.arange(self._ranks)
        own_size = np.where(gathers, actions["sent"], actions["received"])[:, None]
        sizes = np.where(rank == root, self._actions.sizes[actions["sizes"]], np.where(peers == root, own_size, 0))
        line, peer = np.nonzero((sizes != 0) & (peers != rank))
        is_send = gathers[line] != (rank == root)[line, 0]
        return _Posts(own[line], is_send, sizes[line, peer], peer, 1, COLLECTIVE_CONTEXT)

    def _post(self, rows: Table, places: Index, posts: _Posts) -> None:
        is_unknown = np.isnan(posts.nbytes)
        if len(hidden := posts.lines[is_unknown & posts.is_send]):
            raise self._lines.error(self._lines.table["line"][hidden[0]], DERIVED)
        rows["kind"][places] = np.where(posts.is_send, SEND, RECV)
        rows["amount"][places] = np.where(is_unknown, np.inf, posts.nbytes)
        rows["peer"][places], rows["tag"][places] = posts.peer, posts.tag
        if posts.context:
            rows["context"][places] = posts.context

    def _request_calls(self) -> tuple[Any, Index]:
        """The calls that post or complete requests, in the order of their ranks, and their lines."""
        lines, actions = self._lines, self._actions.table
        own = np.flatnonzero(lines.has_action(*_REQUEST_CALLS)).astype(np.int32)
        own = own[grouped(lines.table["rank"][own], self._ranks)[1]]
        calls, rank, tag = records(requests.CALL, len(own)), lines.table["rank"][own], actions["tag"][own]
        calls.kind = np.array([_REQUEST_CALLS.get(name, NONE) for name in lines.actions])[lines.table["action"][own]]
        source = np.where(calls.kind == requests.POST_SEND, rank, actions["source"][own])
        destination = np.where(calls.kind == requests.POST_RECEIVE, rank, actions["destination"][own])
        is_collective = lines.has_action(*COLLECTIVE_TAGS)[own]
        source[is_collective] = destination[is_collective] = ANY
        calls.rank, calls["count"], calls.key = rank, tag, numbered_together(rank, source, destination, tag)
        return calls, own

    def _complete_requests(self, rows: Table, firsts: Index) -> Table:
        """Link each request to the call that completes it. Returns a wait at the end of each rank that leaves some."""
        lines, (calls, own) = self._lines, self._request_calls()
        line = lines.table["line"][own]
        if (lacking := complete_requests(calls)) != NONE:
            message = f"rank {calls.rank[lacking]} has no open isend or irecv with this source, destination and tag"
            raise lines.error(line[lacking], message)
        row = firsts[own]
        is_request = (calls.kind < requests.WAIT_ONE) & (row != NONE) & ~lines.has_action("ibsend")[own]
        completed = np.flatnonzero(is_request & (calls.completed_by != NONE))
        self._dependencies.append(dependencies_of(row[completed], row[calls.completed_by[completed]]))
        left = np.flatnonzero(is_request & (calls.completed_by == NONE))
        if len(guesses := line[calls.guessed]):
            self._notes.append(
                f"note: {count(len(guesses), 'waitall')} had more requests to choose from than the trace tells apart, "
                f"first at {lines.place(guesses.min())}; each ends all receives, all sends or the oldest requests"
            )
        if len(receives := line[left[rows["kind"][row[left]] == RECV]]):
            self._notes.append(
                f"note: the trace never waits for {count(len(receives), 'receive')}, first at "
                f"{lines.place(receives.min())}, so the time may be too short; SMPI doesn't record MPI_Waitsome"
            )
        if not len(left):
            return Table(OPERATION, 0)

        ranks, which = np.unique(calls.rank[left], return_inverse=True)
        self._dependencies.append(dependencies_of(row[left], len(rows) + which))
        last = np.zeros(self._ranks, np.int64)
        np.maximum.at(last, lines.table["rank"], np.arange(len(lines.table)))
        endings = self._rows_of(last[ranks], 1, len(ranks))
        endings["function"], endings["is_call"] = len(self._functions), True
        self._functions.append("finalize")
        return endings


def _first_of_same(values: Index) -> Index:
    """For each of some sorted values, the place of the first that equals it."""
    return np.maximum.accumulate(np.where(np.diff(values, prepend=-1) != 0, np.arange(len(values)), 0))
