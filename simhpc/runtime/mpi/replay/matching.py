"""Which receive takes which message of a trace.

A first pass runs the trace and matches as MPI does, which also finds what can never finish. With wildcards, or with
operations in no fixed order, the matches depend on time, and that pass keeps clocks without contention.
"""

import heapq
from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, hot_kernel, jit_inline, kernel
from simhpc.engine.deadlock import SHOWN, Deadlock
from simhpc.errors import InputError
from simhpc.program.sorting import grouped, numbered_together
from simhpc.program.trace import ANY, COLLECTIVE_CONTEXT, HUB, NO_TAG, RECV, SEND, Trace
from simhpc.program.trace.table import Table
from simhpc.text import count

NONE = -1
POSTED, UNEXPECTED = 0, 1  # the two queues of MPI's matching: of receives, and of messages that came first


class Estimates(NamedTuple):
    """One value for each operation; times are seconds."""

    core: NDArray[np.int32]
    busy: NDArray[np.float64]
    latency: NDArray[np.float64]  # of a send, until its envelope is at the receiver
    transfer: NDArray[np.float64]  # and from then until it has been received


class Successors(NamedTuple):
    """What follows each operation, and what may start."""

    first: NDArray[np.int64]  # where each operation's part of the next two begins
    after: NDArray[np.int32]  # of each dependency
    at_start: NDArray[np.bool_]
    missing: NDArray[np.int32]  # for each operation, the dependencies that it still waits for
    ready: NDArray[np.float64]  # and when the last of the others was met
    freed: NDArray[np.int32]  # a stack of operations that have none left. A pass keeps its height.

    @classmethod
    def of(cls, trace: Trace) -> tuple["Successors", int]:
        """With the number of operations that are free from the start."""
        links, rows = trace.dependencies, len(trace.operations)
        missing, freed = np.zeros(rows, np.int32), np.empty(rows, np.int32)
        np.add.at(missing, links["after"], np.int32(1))
        free = np.flatnonzero(missing == 0)
        freed[: len(free)] = free
        first, order = grouped(links["before"], rows)
        return cls(first, links["after"][order], links["at_start"][order], missing, np.zeros(rows), freed), len(free)


class Queues(NamedTuple):
    """The state of MPI's matching. Each key has a linked list for POSTED and one for UNEXPECTED."""

    keys: NDArray[np.int32]  # of each operation. An entry of a list is row * width + column of these.
    head: NDArray[np.int32]
    tail: NDArray[np.int32]
    following: NDArray[np.int32]
    turn: NDArray[np.int32]  # when each operation joined its queues
    partner: NDArray[np.int32]  # for each send its receive, and for each receive its send

    @classmethod
    def of(cls, trace: Trace) -> "Queues":
        keys = _keys(trace.operations)
        head, tail = np.full((2, 2, keys.max() + 1), NONE, np.int32)
        following, partner = np.full(keys.size, NONE, np.int32), np.full(len(keys), NONE, np.int32)
        return cls(keys, head, tail, following, np.zeros(len(keys), np.int32), partner)


def chains_of(trace: Trace) -> NDArray[np.int32]:
    """A number for each operation. Those that share one start in the order of their rows, as each needs the last."""
    chain = np.full(len(trace.operations), NONE, np.int32)
    _link_chains(trace.dependencies["before"], trace.dependencies["after"], chain, np.zeros(len(chain), bool))
    return chain


@hot_kernel
def _link_chains(before: NDArray, after: NDArray, chain: NDArray[np.int32], goes_on: NDArray[np.bool_]) -> None:
    for link in range(len(before)):
        if before[link] < after[link]:
            chain[after[link]] = max(chain[after[link]], before[link])
    for row in range(len(chain)):
        latest = chain[row]
        if latest == NONE or goes_on[latest]:
            chain[row] = row
        else:
            chain[row], goes_on[latest] = chain[latest], True


def match(
    trace: Trace, chain: NDArray[np.int32], rendezvous: NDArray[np.bool_], estimates: Callable[[], Estimates]
) -> NDArray[np.int32]:
    """Each operation's partner. It says of each whether it is a send by `rendezvous`."""
    kind, queues = trace.operations["kind"], Queues.of(trace)
    successors, free = Successors.of(trace)
    if not wildcard_receives(trace.operations).any() and _are_in_order(kind, chain, queues.keys, queues.head.copy()):
        _pass_without_clocks(kind, rendezvous, successors, free, queues)
    else:
        _pass_with_clocks(kind, rendezvous, estimates(), successors, free, queues)
    return checked_partners(trace, successors, queues)


def wildcard_receives(rows: Table) -> NDArray[np.bool_]:
    return (rows["kind"] == RECV) & ((rows["peer"] == ANY) | (rows["tag"] == ANY))


@hot_kernel
def _are_in_order(kind: NDArray, chain: NDArray, keys: NDArray, chain_of_queue: NDArray) -> bool:
    """Whether the sends with each key are all in one chain, and likewise the receives."""
    for row in range(len(kind)):
        if kind[row] == SEND or kind[row] == RECV:
            queue = UNEXPECTED if kind[row] == SEND else POSTED, keys[row, 0]
            if chain_of_queue[queue] != NONE and chain_of_queue[queue] != chain[row]:
                return False
            chain_of_queue[queue] = chain[row]
    return True


def checked_partners(trace: Trace, successors: Successors, queues: Queues) -> NDArray[np.int32]:
    """After a pass, each operation's partner, or else the reason why the trace can't finish."""
    unmatched = (queues.partner == NONE) & trace.is_kind(SEND, RECV)
    if unmatched.any() or successors.missing.any():
        raise _explain(trace, queues.keys, unmatched, successors.missing == 0)
    return queues.partner


def check_lengths(trace: Trace, sends: NDArray[np.int32], receives: NDArray[np.int32]) -> None:
    nbytes = trace.operations["amount"]
    if len(too_long := np.flatnonzero(nbytes[sends] > nbytes[receives])):
        send, receive = sends[too_long[0]], receives[too_long[0]]
        raise InputError(
            f"a message is longer than its receive: {_describe(trace, send)}, but "
            f"{_describe(trace, receive)} of {nbytes[receive]:,.0f} B; make the sizes agree"
        )


def _keys(rows: Table) -> NDArray[np.int32]:
    """The queues of each operation: one for a receive, and for a send one for each kind of receive that may take it."""
    is_send, is_receive = rows["kind"] == SEND, rows["kind"] == RECV
    source = np.where(is_send, rows["rank"], rows["peer"])
    target = np.where(is_send, rows["peer"], rows["rank"])
    any_source, any_tag = source == ANY, rows["tag"] == ANY
    # The kinds of receive that the trace has, each as whether it takes any source and whether it takes any tag.
    kinds = [
        kind
        for kind in product((False, True), repeat=2)
        if (is_receive & (any_source == kind[0]) & (any_tag == kind[1])).any()
    ] or [(False, False)]

    def for_each_kind(column: NDArray, wildcards: list[bool]) -> NDArray:
        parts = [np.where(is_send, ANY, column) if wildcard else column for wildcard in wildcards]
        return np.stack(parts, axis=1).ravel() if len(parts) > 1 else parts[0]

    keys = numbered_together(
        for_each_kind(source, [kind[0] for kind in kinds]),
        for_each_kind(rows["tag"], [kind[1] for kind in kinds]),
        *(for_each_kind(column, [False] * len(kinds)) for column in (target, rows["context"])),
    )
    return keys.astype(np.int32).reshape(len(rows), len(kinds))


@jit_inline
def find_partner(queues: Queues, row: int, is_message: bool, turn: int) -> int:
    """A receive or a message takes the oldest partner in the other queue. If there is NONE, it joins its own."""
    keys, head, tail, following, partner = queues.keys, queues.head, queues.tail, queues.following, queues.partner
    width = keys.shape[1]
    own, opposite, columns = (UNEXPECTED, POSTED, width) if is_message else (POSTED, UNEXPECTED, 1)
    other = NONE
    for key in keys[row, :columns]:
        # Entries that have found a partner under another key drop out.
        while head[opposite, key] != NONE and partner[head[opposite, key] // width] != NONE:
            head[opposite, key] = following[head[opposite, key]]
        if head[opposite, key] != NONE:
            candidate = head[opposite, key] // width
            if other == NONE or queues.turn[candidate] < queues.turn[other]:
                other = candidate
    if other != NONE:
        partner[row], partner[other] = other, row
        return other
    queues.turn[row] = turn
    for column in range(columns):
        key, entry = keys[row, column], row * width + column
        if head[own, key] == NONE:
            head[own, key] = entry
        else:
            following[tail[own, key]] = entry
        tail[own, key] = entry
    return NONE


@jit_inline
def release(successors: Successors, row: int, at_start: bool, time: float, free: int) -> int:
    """Meet the dependencies on an operation's start or end. Returns how many operations are now `freed`."""
    for link in range(successors.first[row], successors.first[row + 1]):
        if successors.at_start[link] == at_start:
            after = successors.after[link]
            if time > successors.ready[after]:
                successors.ready[after] = time
            successors.missing[after] -= 1
            if successors.missing[after] == 0:
                successors.freed[free], free = after, free + 1
    return free


@hot_kernel
def _pass_without_clocks(kind: NDArray, rendezvous: NDArray, successors: Successors, free: int, queues: Queues) -> None:
    """Each rank goes on for as long as it can, which keeps its rows in the processor's cache."""
    while free:
        row = as_int64(successors.freed[free - 1])
        free = release(successors, row, True, 0.0, free - 1)
        if kind[row] != RECV and not rendezvous[row]:
            free = release(successors, row, False, 0.0, free)
        is_send = kind[row] == SEND
        other = find_partner(queues, row, is_send, 0) if is_send or kind[row] == RECV else NONE
        if other != NONE:
            send, receive = (row, other) if is_send else (other, row)
            free = release(successors, receive, False, 0.0, free)
            if rendezvous[send]:
                free = release(successors, send, False, 0.0, free)


@kernel
def _pass_with_clocks(
    kind: NDArray, rendezvous: NDArray, estimates: Estimates, successors: Successors, free: int, queues: Queues
) -> None:
    """An event is (time, 0, an operation that is ready), or (time, a rising number, a send whose envelope arrives)."""
    arrived, core_free = np.zeros(len(kind)), np.zeros(estimates.core.max() + 1)
    events = [(0.0, 0, 0) for _ in range(0)]  # an empty list whose type Numba knows
    turn = 0
    while events or free:
        for freed in successors.freed[:free]:
            heapq.heappush(events, (successors.ready[freed], 0, as_int64(freed)))
        now, envelope, row = heapq.heappop(events)
        free, turn = 0, turn + 1
        if not envelope:
            start = now
            if kind[row] != RECV and kind[row] != HUB:
                start = max(now, core_free[estimates.core[row]])
                core_free[estimates.core[row]] = start + estimates.busy[row]
            end = start + estimates.busy[row]
            free = release(successors, row, True, start, free)
            if kind[row] == SEND:
                heapq.heappush(events, (end + estimates.latency[row], turn, row))
            if kind[row] != RECV:
                if not rendezvous[row]:
                    free = release(successors, row, False, end, free)
                continue

        arrived[row] = now
        other = find_partner(queues, row, envelope > 0, turn)
        if other == NONE:
            continue
        send, receive = (row, other) if envelope else (other, row)
        transfer_start = now if rendezvous[send] else arrived[send]
        end = max(now, transfer_start + estimates.transfer[send])
        free = release(successors, receive, False, end, free)
        if rendezvous[send]:
            free = release(successors, send, False, end, free)


def _explain(trace: Trace, keys: NDArray, unmatched: NDArray[np.bool_], started: NDArray[np.bool_]) -> InputError:
    rows = trace.operations
    is_send = rows["kind"] == SEND
    offered, wanted = np.zeros((2, keys.max() + 1), bool)
    offered[keys[unmatched & is_send]] = True
    wanted[keys[unmatched & ~is_send, 0]] = True
    partnerless = unmatched & ~np.where(is_send, wanted[keys].any(axis=1), offered[keys[:, 0]])
    if partnerless.any():
        cure = "make the peers and tags agree"
        if (rows["tag"][partnerless] == NO_TAG).any():
            cure = "SMPI doesn't record an MPI_Sendrecv with MPI_PROC_NULL, so call MPI_Send or MPI_Recv there"
        title = f"{count(int(partnerless.sum()), 'unmatched message')}; {cure}"
        found = np.concatenate([np.flatnonzero(partnerless & started), np.flatnonzero(partnerless & ~started)])
        return InputError(title + _lines(trace, found, "no {} matches it"))
    if cycle := _dependency_cycle(trace, started):
        lines = ", ".join(map(str, sorted(rows["line"][cycle].tolist())[:SHOWN]))
        return Deadlock(
            f"{trace.place(min(cycle))}: deadlock: operations of rank {rows['rank'][cycle[0]]} require themselves, "
            f"through lines {lines}; remove one dependency"
        )
    title = (
        f"deadlock: {len(np.unique(rows['rank'][unmatched | ~started])):,} of {trace.ranks:,} ranks can never finish"
    )
    return Deadlock(title + _lines(trace, np.flatnonzero(unmatched & started), "its {} is never reached"))


def _dependency_cycle(trace: Trace, started: NDArray[np.bool_]) -> list[int]:
    """Operations that require each other, if there are any."""
    links = trace.dependencies[~started[trace.dependencies["before"]]]
    if (links["before"] >= links["after"]).any():  # without a link that leads back, there is no need to search
        ends = links["before"].tolist(), links["after"].tolist()
        try:
            TopologicalSorter({after: [before] for before, after in zip(*ends, strict=True)}).prepare()
        except CycleError as error:
            return error.args[1][1:]  # its first operation is also its last
    return []


def _lines(trace: Trace, found: NDArray[np.intp], reason: str) -> str:
    lacking = {SEND: "receive", RECV: "send"}
    lines = [
        f"\n  {_describe(trace, row)}, and {reason.format(lacking[trace.operations['kind'][row]])}"
        for row in found[:SHOWN]
    ]
    if len(found) > SHOWN:
        lines.append("\n  ...")
    return "".join(lines)


def _describe(trace: Trace, operation: int) -> str:
    row = trace.operations.row(operation)
    peer = "any rank" if row["peer"] == ANY else f"rank {row['peer']}"
    tag = "any tag" if row["tag"] in (ANY, NO_TAG) else f"tag {row['tag']}"
    how = f"in {trace.functions[row['function']]}" if row["context"] == COLLECTIVE_CONTEXT else f"with {tag}"
    what = f"sends {row['amount']:,.0f} B to" if row["kind"] == SEND else "receives from"
    return f"rank {row['rank']} {what} {peer} {how} ({trace.place(operation)})"
