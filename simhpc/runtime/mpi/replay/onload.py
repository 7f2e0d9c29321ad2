"""The first pass on a machine with `mpi.onload`, where work, sends and arriving messages compete for a core.

A send needs its core and its adapter together, and holds neither while it waits for the other. So does a message at its
receiver. Of all that could start, what was issued first goes first, which is the rule of LogGOPSim (Hoefler, Schneider
and Lumsdaine, 2010). The pass finds the matches and when each *item* starts; the engine adds contention for links.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, jit_inline, kernel, prefetch, record_type, records
from simhpc.engine.calendar import AHEAD, Calendar, new_calendar, peek, pop, push
from simhpc.errors import InputError
from simhpc.program.graph import CLOCK_LIMIT, CLOCK_MESSAGE
from simhpc.program.sorting import numbered_together
from simhpc.program.trace import HUB, RECV, SEND, Trace
from simhpc.runtime.mpi.replay.matching import (
    NONE,
    Queues,
    Successors,
    checked_partners,
    find_partner,
    release,
)

NO_GATE = 0
KEPT_IN_ORDER = 16  # operations
ITEMS = 1 << 31  # more than there can be
COUNTS = record_type(issued=np.int64, started=np.int64, joined=np.int64)  # the last of the queues of matching
LAST_NS = CLOCK_LIMIT // 1000


class Items(NamedTuple):
    """The operations, and after them the message of each send. Times are whole nanoseconds, so that ties are exact."""

    core: NDArray[np.int32]
    busy: NDArray[np.float64]
    gate: NDArray[np.int32]  # one direction of an adapter, or NO_GATE
    gap: NDArray[np.float64]  # for how long it holds that
    flight: NDArray[np.float64]  # of a message, from the start of its send to the arrival of its first byte
    rendezvous: NDArray[np.bool_]  # of a send


class Timetable(NamedTuple):
    partner: NDArray[np.int32]  # for each send its receive, and for each receive its send
    order: NDArray[np.int32]  # the items that need a core, as they get it
    start: NDArray[np.float64]  # of each item, in seconds
    end: NDArray[np.float64]


class _Lines(NamedTuple):
    """Items that need the same core and gate stand in one line, and only the first of each line tries again.

    A line is a skew heap of turns (Sleator and Tarjan, 1986), whose links are items.
    """

    line_of: NDArray[np.int32]  # each item
    first: NDArray[np.int64]  # of each line, or NONE
    behind: NDArray[np.int64]  # the two turns below each item's
    has_joined: NDArray[np.bool_]


class _Pass(NamedTuple):
    """An item's turn among those of an instant is the number of its issue times ITEMS, plus the item."""

    kind: NDArray[np.int8]
    sends: NDArray[np.int32]
    message_of: NDArray[np.int32]  # each send
    items: Items
    successors: Successors
    queues: Queues
    lines: _Lines
    events: Calendar
    core_free: NDArray[np.float64]
    gate_free: NDArray[np.float64]
    start: NDArray[np.float64]
    order: NDArray[np.int32]
    counts: Any


def timetable(trace: Trace, items: Items) -> Timetable:
    kind, count = trace.operations["kind"], len(items.core)
    line_of = numbered_together(items.gate, items.core).astype(np.int32)
    sends, message_of = np.flatnonzero(kind == SEND).astype(np.int32), np.zeros(len(kind), np.int32)
    message_of[sends] = np.arange(len(kind), count)
    # LogGOPSim's order can deadlock a schedule that counts on the order of its lines, as Schedgen's rings do.
    for kept in KEPT_IN_ORDER, len(kind):
        (successors, free), queues, counts = Successors.of(trace), Queues.of(trace), records(COUNTS, 1)
        lines = _Lines(line_of, np.full(line_of.max() + 1, NONE), np.empty((count, 2), np.int64), np.zeros(count, bool))
        clocks = np.zeros(items.core.max() + 1), np.zeros(items.gate.max() + 1)
        start, order, events = np.zeros(count), np.empty(count, np.int32), new_calendar(2 * count)
        state = _Pass(kind, sends, message_of, items, successors, queues, lines, events, *clocks, start, order, counts)
        _run(state, trace.operations["rank"], kept, free)
        if start.max() > LAST_NS:
            raise InputError(CLOCK_MESSAGE)
        if not successors.missing.any():
            break
    partner = checked_partners(trace, successors, queues)
    return Timetable(partner, order[: counts[0].started], start / 1e9, (start + items.busy) / 1e9)


@jit_inline
def _merge(lines: _Lines, line: int, one: int, other: int) -> None:
    """Make the two heaps with these first turns the line."""
    above = NONE
    while True:
        if one == NONE or NONE < other < one:
            one, other = other, one
        if above == NONE:
            lines.first[line] = one
        else:
            lines.behind[above, 0] = one
        if other == NONE:
            return
        above = one % ITEMS
        one = lines.behind[above, 1]
        lines.behind[above, 1] = lines.behind[above, 0]


@kernel
def _run(state: _Pass, rank: NDArray, kept: int, free: int) -> None:
    while free:
        _in_order_of_issue(state.successors.freed[:free], state.kind, rank, kept)
        free = _advance(state, rank, free)


@jit_inline
def _advance(state: _Pass, rank: NDArray, free: int) -> int:
    """Issue the operations that are free, and go on until an event frees many. Returns how many, or 0 at the end."""
    items, successors, events = state.items, state.successors, state.events
    while True:
        for row in successors.freed[:free]:
            _issue(state, as_int64(row), max(successors.ready[row], state.core_free[items.core[row]]))
        now, turn = pop(events)
        if now > LAST_NS:
            state.start[turn % ITEMS] = now
        if not 0 <= now <= LAST_NS:
            return 0
        _look_ahead(state)
        free = _start(state, turn % ITEMS, float(now)) if _gets_its_turn(state, turn, now) else 0
        if free > KEPT_IN_ORDER:
            return free
        _sort_few(successors.freed[:free], state.kind, rank)


@jit_inline
def _issue(state: _Pass, item: int, time: float) -> None:
    push(state.events, int(time), state.counts[0].issued * ITEMS + item)
    state.counts[0].issued += 1


@jit_inline
def _gets_its_turn(state: _Pass, turn: int, now: int) -> bool:
    """If so, the item takes its core and its gate."""
    items, lines, item = state.items, state.lines, turn % ITEMS
    if item < len(state.kind) and (state.kind[item] == RECV or state.kind[item] == HUB):
        return True
    core, gate, line = items.core[item], items.gate[item], lines.line_of[item]
    if not lines.has_joined[item]:
        lines.has_joined[item], lines.behind[item, 0], lines.behind[item, 1] = True, NONE, NONE
        _merge(lines, line, lines.first[line], turn)
    if lines.first[line] != turn:
        return False
    both_free = max(state.core_free[core], state.gate_free[gate])
    if both_free > now:
        push(state.events, int(both_free), turn)
        return False
    _merge(lines, line, lines.behind[item, 0], lines.behind[item, 1])
    if lines.first[line] != NONE:
        push(state.events, now, lines.first[line])
    state.core_free[core], state.gate_free[gate] = now + items.busy[item], now + items.gap[item]
    state.order[state.counts[0].started] = item
    state.counts[0].started += 1
    return True


@jit_inline
def _start(state: _Pass, item: int, now: float) -> int:
    """Returns how many operations that frees."""
    kind, items, successors, free = state.kind, state.items, state.successors, 0
    state.start[item], is_message = now, item >= len(kind)
    if not is_message:
        free = release(successors, item, True, now, free)
        if kind[item] == SEND:
            _issue(state, as_int64(state.message_of[item]), now + items.flight[state.message_of[item]])
        if kind[item] != RECV:
            return free if items.rendezvous[item] else release(successors, item, False, now + items.busy[item], free)

    row = as_int64(state.sends[item - len(kind)]) if is_message else item
    state.counts[0].joined += 1
    other = find_partner(state.queues, row, is_message, state.counts[0].joined)
    if other == NONE:
        return free
    send, receive = (row, other) if is_message else (other, row)
    if items.rendezvous[send]:
        free = release(successors, send, False, now, free)
    taken_in = state.start[state.message_of[send]] + items.busy[state.message_of[send]]
    return release(successors, receive, False, max(now, taken_in), free)


@jit_inline
def _look_ahead(state: _Pass) -> None:
    """The next item of each rank lies far from those of the others. A nearer event is fetched one pointer deeper."""
    items, lines, successors, operations = state.items, state.lines, state.successors, len(state.kind)
    item = peek(state.events, AHEAD - 4) % ITEMS
    prefetch(items.core, item)
    prefetch(items.busy, item)
    prefetch(items.gate, item)
    prefetch(items.gap, item)
    prefetch(lines.line_of, item)
    prefetch(lines.behind, 2 * item)
    prefetch(lines.has_joined, item)
    prefetch(state.start, item)
    prefetch(successors.first, item)
    prefetch(state.sends, item - operations)

    item = peek(state.events, AHEAD // 3) % ITEMS
    row = item if item < operations else as_int64(state.sends[item - operations])
    prefetch(state.kind, row)
    prefetch(state.message_of, row)
    prefetch(state.queues.keys, row * state.queues.keys.shape[1])
    prefetch(state.queues.partner, row)
    prefetch(successors.ready, row)
    prefetch(successors.missing, row)
    prefetch(successors.links, successors.first[row])


@jit_inline
def _place_in_issue(row: int, kind: NDArray, rank: NDArray) -> int:
    """Of the operations that one event frees on a rank, the sends come first, then the receives, and then the work."""
    return 3 * rank[row] + (0 if kind[row] == SEND else 1 if kind[row] == RECV else 2)


@jit_inline
def _sort_few(rows: NDArray[np.int32], kind: NDArray, rank: NDArray) -> None:
    for sorted_rows in range(1, len(rows)):
        row, place = rows[sorted_rows], sorted_rows
        while place and _place_in_issue(row, kind, rank) < _place_in_issue(rows[place - 1], kind, rank):
            rows[place] = rows[place - 1]
            place -= 1
        rows[place] = row


@kernel
def _in_order_of_issue(rows: NDArray[np.int32], kind: NDArray, rank: NDArray, kept: int) -> None:
    """GOAL leaves the order within each kind of operation open, yet it can change an all-to-all by a third.

    LogGOPSim gets it from the sort of GCC's C++ library, a quicksort that leaves only ranges of `kept` in order. So we
    partition alike.
    """
    keys = np.empty(len(rows), np.int64)
    for place, row in enumerate(rows):
        keys[place] = rank[row]
    _sort(rows, keys)
    ranges, first = [(0, 0)], 0
    for place, row in enumerate(rows):
        keys[place] = _place_in_issue(row, kind, rank)
        if place + 1 == len(rows) or rank[rows[place + 1]] != rank[row]:
            ranges.append((first, place + 1))
            first = place + 1
    while ranges:
        first, end = ranges.pop()
        if end - first > kept:
            cut = _partition(rows, keys, first, end)
            ranges.append((first, cut))
            ranges.append((cut, end))
    _sort(rows, keys)


@kernel
def _sort(rows: NDArray[np.int32], keys: NDArray[np.int64]) -> None:
    """Sort the rows stably by their keys."""
    unsorted = rows.copy()
    for place, old in enumerate(np.argsort(keys, kind="mergesort")):
        rows[place] = unsorted[old]


@jit_inline
def _partition(rows: NDArray[np.int32], keys: NDArray[np.int64], first: int, end: int) -> int:
    """Hoare's partition around the median of three, which is moved to the front. Returns the upper part's start."""

    def swap(one: int, other: int) -> None:
        rows[one], rows[other] = rows[other], rows[one]
        keys[one], keys[other] = keys[other], keys[one]

    left, middle, right = first + 1, (first + end) // 2, end - 1
    if keys[left] < keys[middle]:
        swap(first, middle if keys[middle] < keys[right] else right if keys[left] < keys[right] else left)
    else:
        swap(first, left if keys[left] < keys[right] else right if keys[middle] < keys[right] else middle)
    while True:
        while keys[left] < keys[first]:
            left += 1
        while keys[first] < keys[right]:
            right -= 1
        if left >= right:
            return left
        swap(left, right)
        left, right = left + 1, right - 1
