"""The first pass on a machine with `mpi.onload`, where work, sends and arriving messages compete for a core.

A send needs its core and its adapter together, and holds neither while it waits for the other. So does a message at its
receiver. Of all that could start, what was issued first goes first, which is the rule of LogGOPSim (Hoefler, Schneider
and Lumsdaine, 2010). The pass finds the matches and when each *item* starts; the engine adds contention for links.
"""

import heapq
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, kernel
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


class Items(NamedTuple):
    """The operations, and after them the message of each send. Times are whole nanoseconds, so that ties are exact."""

    core: NDArray[np.int32]
    busy: NDArray[np.float64]
    gate: NDArray[np.int64]  # one direction of an adapter, or NO_GATE
    gap: NDArray[np.float64]  # for how long it holds that
    flight: NDArray[np.float64]  # of a message, from the start of its send to the arrival of its first byte
    rendezvous: NDArray[np.bool_]  # of a send


class Timetable(NamedTuple):
    partner: NDArray[np.int32]  # for each send its receive, and for each receive its send
    order: NDArray[np.int64]  # the items that need a core, as they get it
    start: NDArray[np.float64]  # of each item, in seconds
    end: NDArray[np.float64]


def timetable(trace: Trace, items: Items) -> Timetable:
    kind, rank = trace.operations["kind"], trace.operations["rank"].astype(np.int64)
    _, line_of = np.unique(items.gate << 32 | items.core, return_inverse=True)
    # LogGOPSim's order can deadlock a schedule that counts on the order of its lines, as Schedgen's rings do.
    for kept in KEPT_IN_ORDER, len(kind):
        (successors, free), queues = Successors.of(trace), Queues.of(trace)
        order, start = _run(kind, rank, kept, line_of, items, successors, free, queues)
        if not successors.missing.any():
            break
    return Timetable(checked_partners(trace, successors, queues), order, start / 1e9, (start + items.busy) / 1e9)


@kernel
def _run(
    kind: NDArray,
    rank: NDArray,
    kept: int,
    line_of: NDArray,
    items: Items,
    successors: Successors,
    free: int,
    queues: Queues,
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """An event is (time, the number of an item's issue, the item).

    Items that need the same core and gate stand in one line, and only the first of each line tries again.
    """
    sends, operations = np.flatnonzero(kind == SEND), len(kind)
    message_of = operations + np.cumsum(kind == SEND) - 1
    core_free, gate_free = np.zeros(items.core.max() + 1), np.zeros(items.gate.max() + 1)
    start, in_line = np.zeros(len(line_of)), np.zeros(len(line_of), np.bool_)
    # Numba takes the type of an empty list from its comprehension.
    lines = [[(0, 0) for _ in range(0)] for _ in range(line_of.max() + 1)]
    events, order = [(0.0, 0, 0) for _ in range(0)], [0 for _ in range(0)]
    issued = turn = 0
    while events or free:
        if free > 1:
            successors.freed[:free] = _in_order_of_issue(successors.freed[:free], kind, rank, kept)
        for freed in successors.freed[:free]:
            heapq.heappush(
                events, (max(successors.ready[freed], core_free[items.core[freed]]), issued, as_int64(freed))
            )
            issued += 1
        free = 0

        now, issue, item = heapq.heappop(events)
        is_message, end = item >= operations, now + items.busy[item]
        if is_message or kind[item] not in (RECV, HUB):
            core, gate, line = items.core[item], items.gate[item], lines[line_of[item]]
            if not in_line[item]:
                in_line[item] = True
                heapq.heappush(line, (issue, item))
            if not line or line[0][1] != item:
                continue
            if max(core_free[core], gate_free[gate]) > now:
                heapq.heappush(events, (max(core_free[core], gate_free[gate]), issue, item))
                continue
            heapq.heappop(line)
            if line:
                heapq.heappush(events, (now, line[0][0], line[0][1]))
            core_free[core], gate_free[gate] = end, now + items.gap[item]
            order.append(item)
        start[item] = now

        if not is_message:
            free = release(successors, item, True, now, free)
            if kind[item] == SEND:
                heapq.heappush(events, (now + items.flight[message_of[item]], issued, message_of[item]))
                issued += 1
            if kind[item] != RECV:
                if not items.rendezvous[item]:
                    free = release(successors, item, False, end, free)
                continue

        row, turn = sends[item - operations] if is_message else item, turn + 1
        other = find_partner(queues, row, is_message, turn)
        if other != NONE:
            send, receive = (row, other) if is_message else (other, row)
            if items.rendezvous[send]:
                free = release(successors, send, False, now, free)
            taken_in = start[message_of[send]] + items.busy[message_of[send]]
            free = release(successors, receive, False, max(now, taken_in), free)
    return np.array(order), start


@kernel
def _in_order_of_issue(rows: NDArray[np.int32], kind: NDArray, rank: NDArray, kept: int) -> NDArray[np.int32]:
    """Of the operations that one event frees on a rank, the sends come first, then the receives, and then the work.

    GOAL leaves the order within each kind open, yet it can change an all-to-all by a third. LogGOPSim gets it from the
    sort of GCC's C++ library, a quicksort that leaves only ranges of `kept` in order. So we partition alike.
    """
    rows = rows[np.argsort(rank[rows], kind="mergesort")]
    keys = 3 * rank[rows] + np.where(kind[rows] == SEND, 0, np.where(kind[rows] == RECV, 1, 2))
    ranks = rank[rows]
    ranges = [(int(np.searchsorted(ranks, own)), int(np.searchsorted(ranks, own + 1))) for own in np.unique(ranks)]
    while ranges:
        first, end = ranges.pop()
        if end - first > kept:
            cut = _partition(rows, keys, first, end)
            ranges += [(first, cut), (cut, end)]
    return rows[np.argsort(keys, kind="mergesort")]


@kernel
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
