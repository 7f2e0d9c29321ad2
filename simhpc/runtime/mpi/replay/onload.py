"""The first pass on a machine with `mpi.onload`, where work, sends and arriving messages compete for a core.

A send needs its core and its adapter together, and holds neither while it waits for the other. So does a message at its
receiver. Of all that could start, what was issued first goes first, which is the rule of LogGOPSim (Hoefler, Schneider
and Lumsdaine, 2010). The pass finds the matches and when each *item* starts; the engine adds contention for links.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, cache_line_type, hot_kernel, jit_inline, kernel, record_type, records
from simhpc.compiled.instructions import prefetch
from simhpc.engine.calendar import AHEAD, Calendar, new_calendar, peek, pop, push
from simhpc.errors import InputError
from simhpc.program.graph import CLOCK_LIMIT, CLOCK_MESSAGE
from simhpc.program.sorting import numbered_together
from simhpc.program.trace import HUB, RECV, SEND, Trace
from simhpc.runtime.mpi.replay.matching import (
    NONE,
    POSTED,
    Queues,
    Successors,
    checked_partners,
    find_partner,
    release,
)

NO_GATE = 0
KEPT_IN_ORDER = 16  # operations
ITEMS = 1 << 31  # more than there can be
MESSAGE = -1  # the kind of an item that is no operation
# The items that were issued, that started and that joined the queues of matching, and the time of the last event.
COUNTS = record_type(issued=np.int64, started=np.int64, joined=np.int64, latest=np.int64)
LAST_NS = CLOCK_LIMIT // 1000


# One of `Items`, with what the pass notes of it.
ITEM = cache_line_type(
    busy=np.float64,
    gap=np.float64,
    flight=np.float64,
    rendezvous=np.bool_,
    kind=np.int8,
    has_joined=np.bool_,
    core=np.uint32,
    line=np.uint32,
    twin=np.uint32,  # the message of a send, and the send of a message
    start=np.float64,
    left=np.int64,  # the two turns below its own in its line
    right=np.int64,
)
# Items that need the same core and gate stand in one line, and only the `first` of each line tries again.
# A line is a skew heap of turns (Sleator and Tarjan, 1986).
LINE = record_type(first=np.int64, gate=np.uint32)


class Items(NamedTuple):
    """The operations, and after them the message of each send. Times are whole nanoseconds, so that ties are exact."""

    busy: NDArray[np.float64]
    core: NDArray[np.int32]
    gate: NDArray[np.int32]  # one direction of an adapter, or NO_GATE
    # Of each message
    gap: NDArray[np.float64]  # for how long it holds each of its gates
    flight: NDArray[np.float64]  # from the start of its send to the arrival of its first byte
    rendezvous: NDArray[np.bool_]


class Timetable(NamedTuple):
    partner: NDArray[np.int32]  # for each send its receive, and for each receive its send
    order: NDArray[np.int32]  # the items that need a core, as they get it
    start: NDArray[np.float64]  # of each item, in seconds
    end: NDArray[np.float64]  # of each operation


class _Pass(NamedTuple):
    """An item's turn among those of an instant is the number of its issue times ITEMS, plus the item."""

    items: Any
    lines: Any
    successors: Successors
    queues: Queues
    events: Calendar
    core_free: NDArray[np.float64]
    gate_free: NDArray[np.float64]
    order: NDArray[np.int32]
    counts: Any


def timetable(trace: Trace, items: Items) -> Timetable:
    kind, rows, count = trace.operations["kind"], records(ITEM, len(items.busy)), len(items.busy)
    line_of = numbered_together(items.gate, items.core)
    lines = records(LINE, line_of.max() + 1)
    # LogGOPSim's order can deadlock a schedule that counts on the order of its lines, as Schedgen's rings do.
    for kept in KEPT_IN_ORDER, len(kind):
        _prepare(items, kind, line_of, rows, lines)
        (successors, free), queues, counts = Successors.of(trace), Queues.of(trace), records(COUNTS, 1)
        clocks, order = (np.zeros(items.core.max() + 1), np.zeros(items.gate.max() + 1)), np.empty(count, np.int32)
        state = _Pass(rows, lines, successors, queues, new_calendar(2 * count), *clocks, order, counts)
        _run(state, kind, trace.operations["rank"], kept, free)
        if counts[0].latest > LAST_NS:
            raise InputError(CLOCK_MESSAGE)
        if not successors.missing.any():
            break
    partner = checked_partners(trace, successors, queues)
    del state, successors, queues, line_of
    start = rows.start.copy()
    return Timetable(partner, order[: counts[0].started], start / 1e9, (start + items.busy)[: len(kind)] / 1e9)


@hot_kernel
def _prepare(items: Items, kind: NDArray, line_of: NDArray[np.int64], rows: Any, lines: Any) -> None:
    message = 0
    for number, item in enumerate(rows):
        item.kind, item.busy = kind[number] if number < len(kind) else MESSAGE, items.busy[number]
        item.core, item.line, item.has_joined, item.start = items.core[number], line_of[number], False, 0.0
        lines[item.line].first, lines[item.line].gate = NONE, items.gate[number]
        if item.kind == SEND:
            item.twin, rows[len(kind) + message].twin = len(kind) + message, number
            item.gap = rows[item.twin].gap = items.gap[message]
            item.flight, item.rendezvous = items.flight[message], items.rendezvous[message]
            message += 1


@jit_inline
def _merge(items: Any, line: Any, one: int, other: int) -> None:
    """Make the two heaps with these first turns the line."""
    above = NONE
    while True:
        if one == NONE or NONE < other < one:
            one, other = other, one
        if above == NONE:
            line.first = one
        else:
            items[above].left = one
        if other == NONE:
            return
        above = one % ITEMS
        one = items[above].right
        items[above].right = items[above].left


@kernel
def _run(state: _Pass, kind: NDArray, rank: NDArray, kept: int, free: int) -> None:
    while free:
        _in_order_of_issue(state.successors.freed[:free], kind, rank, kept)
        free = _advance(state, kind, rank, free)


@jit_inline
def _advance(state: _Pass, kind: NDArray, rank: NDArray, free: int) -> int:
    """Issue the operations that are free, and go on until an event frees many. Returns how many, or 0 at the end."""
    successors = state.successors
    while True:
        for row in successors.freed[:free]:
            _issue(state, as_int64(row), max(successors.ready[row], state.core_free[state.items[row].core]))
        now, turn = pop(state.events)
        state.counts[0].latest = now
        if not 0 <= now <= LAST_NS:
            return 0
        _look_ahead(state)
        free = _start(state, turn % ITEMS, float(now)) if _gets_its_turn(state, turn, now) else 0
        if free > KEPT_IN_ORDER:
            return free
        _sort_few(successors.freed[:free], kind, rank)


@jit_inline
def _issue(state: _Pass, item: int, time: float) -> None:
    push(state.events, int(time), state.counts[0].issued * ITEMS + item)
    state.counts[0].issued += 1


@jit_inline
def _gets_its_turn(state: _Pass, turn: int, now: int) -> bool:
    """If so, the item takes its core and its gate."""
    item = state.items[turn % ITEMS]
    if item.kind in (RECV, HUB):
        return True
    line = state.lines[item.line]
    if not item.has_joined:
        item.has_joined, item.left, item.right = True, NONE, NONE
        _merge(state.items, line, line.first, turn)
    if line.first != turn:
        return False
    starts = max(state.core_free[item.core], state.gate_free[line.gate]) <= now
    if starts:
        _merge(state.items, line, item.left, item.right)
        state.core_free[item.core], state.gate_free[line.gate] = now + item.busy, now + item.gap
        state.order[state.counts[0].started] = turn % ITEMS
        state.counts[0].started += 1
    if line.first != NONE:
        push(state.events, int(max(state.core_free[item.core], state.gate_free[line.gate])), line.first)
    return starts


@jit_inline
def _start(state: _Pass, number: int, now: float) -> int:
    """Returns how many operations that frees."""
    items, successors, free = state.items, state.successors, 0
    item = items[number]
    item.start, is_message = now, item.kind == MESSAGE
    if not is_message:
        free = release(successors, number, True, now, free)
        if item.kind == SEND:
            _issue(state, as_int64(item.twin), now + item.flight)
        if item.kind != RECV:
            return free if item.rendezvous else release(successors, number, False, now + item.busy, free)

    row = as_int64(item.twin) if is_message else number
    state.counts[0].joined += 1
    other = find_partner(state.queues, row, is_message, state.counts[0].joined)
    if other == NONE:
        return free
    send, receive = (row, other) if is_message else (other, row)
    if items[send].rendezvous:
        free = release(successors, send, False, now, free)
    message = items[items[send].twin]
    return release(successors, receive, False, max(now, message.start + message.busy), free)


@jit_inline
def _look_ahead(state: _Pass) -> None:
    """The next item of each rank lies far from those of the others. A nearer event is fetched one pointer deeper."""
    queues, successors = state.queues, state.successors
    prefetch(state.items, peek(state.events, AHEAD - 2) % ITEMS)

    row = _upcoming_row(state, AHEAD - 5)
    for nearby in range(3):  # It is likely to free the next two.
        prefetch(state.items, row + nearby)
    prefetch(successors.ready, row + 1)
    prefetch(successors.missing, row + 1)
    prefetch(queues.keys, row * queues.keys.shape[1])
    prefetch(queues.partner, row)
    prefetch(successors.first, row)

    row, item = _upcoming_row(state, AHEAD // 2 - 1), state.items[peek(state.events, AHEAD // 2 - 1) % ITEMS]
    prefetch(state.lines, item.line)
    prefetch(state.core_free, item.core)
    for own in row, min(row + 1, len(queues.keys) - 1):
        prefetch(queues.head, queues.keys[own, 0])
        prefetch(queues.head, queues.keys[own, 0] + queues.head.shape[1])
    prefetch(successors.after, successors.first[row])
    prefetch(successors.at_start, successors.first[row])

    row, item = _upcoming_row(state, AHEAD // 4), state.items[peek(state.events, AHEAD // 4) % ITEMS]
    prefetch(state.gate_free, state.lines[item.line].gate)
    if item.kind == MESSAGE:
        posted = queues.head[POSTED, queues.keys[row, 0]]  # the row of its receive, unless there are wildcards
        prefetch(queues.partner, posted)
        prefetch(successors.first, posted)
    for link in range(successors.first[row], min(successors.first[row + 1], successors.first[row] + 3)):
        prefetch(successors.ready, successors.after[link])
        prefetch(successors.missing, successors.after[link])
        prefetch(state.items, successors.after[link])


@jit_inline
def _upcoming_row(state: _Pass, distance: int) -> int:
    """The operation of an event further down the line."""
    number = peek(state.events, distance) % ITEMS
    return as_int64(state.items[number].twin) if state.items[number].kind == MESSAGE else number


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
