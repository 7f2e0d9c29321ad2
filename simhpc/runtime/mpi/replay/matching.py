"""Which receive takes which message of a trace.

With wildcards, or with operations in no fixed order, that depends on time. So a first pass runs the trace without
contention and matches as MPI does. It also finds what can never finish.
"""

import heapq
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, kernel
from simhpc.engine.deadlock import SHOWN, Deadlock
from simhpc.errors import InputError
from simhpc.program.sorting import numbered
from simhpc.program.trace import ANY, COLLECTIVE_CONTEXT, HUB, NO_TAG, RECV, SEND, Trace
from simhpc.text import count

NONE = -1
POSTED, UNEXPECTED = 0, 1  # the two queues of MPI's matching: of receives, and of messages that came first


class Estimates(NamedTuple):
    """One value for each operation; times are seconds."""

    core: NDArray[np.int32]
    busy: NDArray[np.float64]
    latency: NDArray[np.float64]  # of a send, until its envelope is at the receiver
    transfer: NDArray[np.float64]  # and from then until it has been received
    rendezvous: NDArray[np.bool_]


class Successors(NamedTuple):
    """What follows each operation. Slot 2 i is the start of operation i, and slot 2 i + 1 is its end."""

    first: NDArray[np.int64]  # where each slot's part of `after` begins
    after: NDArray[np.int32]
    missing: NDArray[np.int64]  # for each operation, the dependencies that it still waits for
    ready: NDArray[np.float64]  # and when the last of the others was met


class Queues(NamedTuple):
    """The state of MPI's matching. Each key has a linked list for POSTED and one for UNEXPECTED."""

    keys: NDArray[np.int64]  # of each operation. An entry of a list is row * width + column of these.
    head: NDArray[np.int32]
    tail: NDArray[np.int32]
    following: NDArray[np.int32]
    turn: NDArray[np.int64]  # when each operation joined its queues
    partner: NDArray[np.int64]  # for each send its receive, and for each receive its send


def before_matching(trace: Trace) -> tuple[Successors, Queues]:
    rows, links = trace.operations, trace.dependencies
    slot = 2 * links["before"] + np.where(links["at_start"], 0, 1)
    successors = Successors(
        np.concatenate([[0], np.cumsum(np.bincount(slot, minlength=2 * len(rows)))]),
        links["after"][np.argsort(slot, kind="stable")],
        np.bincount(links["after"], minlength=len(rows)),
        np.zeros(len(rows)),
    )
    keys = _keys(rows, trace.ranks)
    head, tail = np.full((2, 2, keys.max() + 1), NONE, np.int32)
    following = np.full(keys.size, NONE, np.int32)
    return successors, Queues(keys, head, tail, following, np.zeros(len(rows), np.int64), np.full(len(rows), NONE))


def match(trace: Trace, estimates: Estimates) -> NDArray[np.int64]:
    successors, queues = before_matching(trace)
    _first_pass(trace.operations["kind"].copy(), estimates, successors, queues)
    return checked_partners(trace, successors, queues)


def checked_partners(trace: Trace, successors: Successors, queues: Queues) -> NDArray[np.int64]:
    """After a pass, each operation's partner, or else the reason why the trace can't finish."""
    rows, keys, partner = trace.operations, queues.keys, queues.partner
    unmatched = (partner == NONE) & np.isin(rows["kind"], (SEND, RECV))
    if unmatched.any() or successors.missing.any():
        raise _explain(trace, keys, unmatched, successors.missing == 0)
    sends = np.flatnonzero(rows["kind"] == SEND)
    if len(too_long := sends[rows["amount"][sends] > rows["amount"][partner[sends]]]):
        send = too_long[0]
        raise InputError(
            f"a message is longer than its receive: {_describe(trace, send)}, but "
            f"{_describe(trace, partner[send])} of {rows['amount'][partner[send]]:,.0f} B; make the sizes agree"
        )
    return partner


def _keys(rows: NDArray[Any], ranks: int) -> NDArray[np.int64]:
    """The queues of each operation: one for a receive, and for a send one for each kind of receive that may take it."""
    is_send, is_receive = rows["kind"] == SEND, rows["kind"] == RECV
    source = np.where(is_send, rows["rank"], rows["peer"])
    target = np.where(is_send, rows["peer"], rows["rank"])
    any_source, any_tag = source[is_receive] == ANY, rows["tag"][is_receive] == ANY
    # The kinds of receive that the trace has, each as whether it takes any source and whether it takes any tag.
    kinds = [
        kind for kind in product((False, True), repeat=2) if ((any_source == kind[0]) & (any_tag == kind[1])).any()
    ]
    kinds = kinds or [(False, False)]
    sources = np.stack([np.where(is_send & wildcard, ANY, source) for wildcard, _ in kinds], axis=1)
    tags = np.stack([np.where(is_send & wildcard, ANY, rows["tag"]) for _, wildcard in kinds], axis=1)
    context, contexts = numbered(rows["context"])
    pairs = ((sources + np.int64(1)) * ranks + target[:, None]) * len(contexts) + context[:, None]
    keys = numbered(pairs.ravel())[0] * pairs.size + numbered(tags.ravel())[0]
    return numbered(keys)[0].reshape(pairs.shape)


@kernel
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


@kernel
def release(successors: Successors, slot: int, time: float, freed: list[int]) -> None:
    """Meet the dependencies on a slot, and add the operations that have no other left to `freed`."""
    for link in range(successors.first[slot], successors.first[slot + 1]):
        after = successors.after[link]
        successors.ready[after] = max(successors.ready[after], time)
        successors.missing[after] -= 1
        if successors.missing[after] == 0:
            freed.append(as_int64(after))


@kernel
def _first_pass(kind: NDArray, estimates: Estimates, successors: Successors, queues: Queues) -> None:
    """An event is (time, 0, an operation that is ready), or (time, a rising number, a send whose envelope arrives)."""
    arrived, core_free = np.zeros(len(kind)), np.zeros(estimates.core.max() + 1)
    events = [(0.0, 0, row) for row in range(len(kind)) if successors.missing[row] == 0]
    freed = [row for row in range(0)]  # an empty list whose type Numba knows
    turn = 0
    while events or freed:
        while freed:
            row = freed.pop()
            heapq.heappush(events, (successors.ready[row], 0, row))
        now, envelope, row = heapq.heappop(events)
        turn += 1
        if not envelope:
            start = now
            if kind[row] != RECV and kind[row] != HUB:
                start = max(now, core_free[estimates.core[row]])
                core_free[estimates.core[row]] = start + estimates.busy[row]
            end = start + estimates.busy[row]
            release(successors, 2 * row, start, freed)
            if kind[row] == SEND:
                heapq.heappush(events, (end + estimates.latency[row], turn, row))
            if kind[row] != RECV:
                if not estimates.rendezvous[row]:
                    release(successors, 2 * row + 1, end, freed)
                continue

        arrived[row] = now
        other = find_partner(queues, row, envelope > 0, turn)
        if other == NONE:
            continue
        send, receive = (row, other) if envelope else (other, row)
        transfer_start = now if estimates.rendezvous[send] else arrived[send]
        end = max(now, transfer_start + estimates.transfer[send])
        release(successors, 2 * receive + 1, end, freed)
        if estimates.rendezvous[send]:
            release(successors, 2 * send + 1, end, freed)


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
        try:
            TopologicalSorter({after: [before] for before, after, _ in links.tolist()}).prepare()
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
    row = trace.operations[operation]
    peer = "any rank" if row["peer"] == ANY else f"rank {row['peer']}"
    tag = "any tag" if row["tag"] in (ANY, NO_TAG) else f"tag {row['tag']}"
    how = f"in {trace.functions[row['function']]}" if row["context"] == COLLECTIVE_CONTEXT else f"with {tag}"
    what = f"sends {row['amount']:,.0f} B to" if row["kind"] == SEND else "receives from"
    return f"rank {row['rank']} {what} {peer} {how} ({trace.place(operation)})"
