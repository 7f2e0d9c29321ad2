"""Which receive takes which message of a trace.

With wildcards, or with operations in no fixed order, that depends on time. So a first pass runs the trace without
contention and matches as MPI does. It also finds what can never finish.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simhpc.compiled import kernel
from simhpc.engine.deadlock import SHOWN, Deadlock
from simhpc.errors import InputError
from simhpc.program.trace import ANY, COLLECTIVE_CONTEXT, HUB, RECV, SEND, Trace

NONE = -1


class Estimates(NamedTuple):
    """One value for each operation; times are seconds."""

    core: NDArray[np.int32]
    busy: NDArray[np.float64]
    latency: NDArray[np.float64]  # of a send, until its envelope is at the receiver
    transfer: NDArray[np.float64]  # and from then until it has been received
    rendezvous: NDArray[np.bool_]


class _Successors(NamedTuple):
    first: NDArray[np.int64]  # two ranges for each operation: after its start, and after its end
    after: NDArray[np.int32]
    missing: NDArray[np.int64]
    ready: NDArray[np.float64]


def match(trace: Trace, estimates: Estimates) -> NDArray[np.int64]:
    """For each send its receive, and for each receive its send."""
    rows, links = trace.operations, trace.dependencies
    slot = 2 * links["before"].astype(np.int64) + ~links["at_start"]
    successors = _Successors(
        np.concatenate([[0], np.cumsum(np.bincount(slot, minlength=2 * len(rows)))]),
        links["after"][np.argsort(slot, kind="stable")],
        np.bincount(links["after"], minlength=len(rows)),
        np.zeros(len(rows)),
    )
    keys = _keys(rows, trace.ranks)
    partner = _first_pass(rows["kind"].copy(), keys, estimates, successors)
    alone = (partner == NONE) & np.isin(rows["kind"], (SEND, RECV))
    if alone.any() or successors.missing.any():
        raise _explain(trace, keys, alone, successors.missing == 0)
    sends = np.flatnonzero(rows["kind"] == SEND)
    for send in sends[rows["amount"][sends] > rows["amount"][partner[sends]]][:1]:
        raise InputError(
            f"a message is longer than its receive: {_describe(trace, send)}, but "
            f"{_describe(trace, partner[send])} of {rows['amount'][partner[send]]:,.0f} B; make the sizes agree"
        )
    return partner


def _keys(rows: NDArray[Any], ranks: int) -> NDArray[np.int64]:
    """The queues of each operation: one for a receive, and for a send one for each kind of receive that may take it."""
    is_send, is_receive = rows["kind"] == SEND, rows["kind"] == RECV
    source, target = np.where(is_send, rows["rank"], rows["peer"]), np.where(is_send, rows["peer"], rows["rank"])
    wildcards = np.unique((source[is_receive] == ANY) + 2 * (rows["tag"][is_receive] == ANY)).tolist() or [0]
    sources = np.stack([np.where(is_send & bool(wild & 1), ANY, source) for wild in wildcards], axis=1)
    tags = np.stack([np.where(is_send & bool(wild & 2), ANY, rows["tag"]) for wild in wildcards], axis=1)
    pairs = ((sources + np.int64(1)) * ranks + target[:, None]) * 2 + (rows["context"] == COLLECTIVE_CONTEXT)[:, None]
    keys = pd.factorize(pairs.ravel())[0] * pairs.size + pd.factorize(tags.ravel())[0]
    return pd.factorize(keys)[0].reshape(pairs.shape)


@kernel
def _release(successors: _Successors, slot: int, time: float, events: list[tuple[float, int, int]]) -> None:
    for link in range(successors.first[slot], successors.first[slot + 1]):
        after = np.int64(successors.after[link])
        successors.ready[after] = max(successors.ready[after], time)
        successors.missing[after] -= 1
        if successors.missing[after] == 0:
            heapq.heappush(events, (successors.ready[after], 0, int(after)))


@kernel
def _first_pass(kind: NDArray, keys: NDArray, estimates: Estimates, successors: _Successors) -> NDArray[np.int64]:
    """An event is an operation that is ready (0), or the arrival of a send's envelope (its number among those)."""
    count, width = keys.shape
    partner, posted_at = np.full(count, NONE, np.int64), np.zeros(count, np.int64)
    # Linked queues of posted receives (side 0) and unexpected messages (side 1). An entry is row * width + column.
    head = np.full((2, keys.max() + 1), NONE, np.int32)
    tail, following = head.copy(), np.full(count * width, NONE, np.int32)
    free, arrived = np.zeros(estimates.core.max() + 1), np.zeros(count)
    events = [(0.0, 0, row) for row in range(count) if successors.missing[row] == 0]
    turn = 0
    while events:
        now, is_envelope, row = heapq.heappop(events)
        turn += 1
        if not is_envelope:
            start = now
            if kind[row] != RECV and kind[row] != HUB:
                start = max(now, free[estimates.core[row]])
                free[estimates.core[row]] = start + estimates.busy[row]
            end = start + estimates.busy[row]
            _release(successors, 2 * row, start, events)
            if kind[row] == SEND:
                heapq.heappush(events, (end + estimates.latency[row], turn, row))
            if kind[row] != RECV:
                if not estimates.rendezvous[row]:
                    _release(successors, 2 * row + 1, end, events)
                continue
        side, columns = (1, width) if is_envelope else (0, 1)
        arrived[row], posted_at[row], other = now, turn, NONE
        for key in keys[row, :columns]:
            while head[1 - side, key] != NONE and partner[head[1 - side, key] // width] != NONE:
                head[1 - side, key] = following[head[1 - side, key]]
            if head[1 - side, key] != NONE:
                candidate = head[1 - side, key] // width
                if other == NONE or posted_at[candidate] < posted_at[other]:
                    other = candidate
        if other == NONE:
            for column in range(columns):
                key, entry = keys[row, column], row * width + column
                if head[side, key] == NONE:
                    head[side, key] = entry
                else:
                    following[tail[side, key]] = entry
                tail[side, key] = entry
            continue
        partner[row], partner[other] = other, row
        send, receive = (row, other) if is_envelope else (other, row)
        end = max(now, (now if estimates.rendezvous[send] else arrived[send]) + estimates.transfer[send])
        _release(successors, 2 * receive + 1, end, events)
        if estimates.rendezvous[send]:
            _release(successors, 2 * send + 1, end, events)
    return partner


def _explain(trace: Trace, keys: NDArray, alone: NDArray[np.bool_], started: NDArray[np.bool_]) -> InputError:
    rows = trace.operations
    is_send = rows["kind"] == SEND
    offered, wanted = np.zeros((2, keys.max() + 1), bool)
    offered[keys[alone & is_send]], wanted[keys[alone & ~is_send, 0]] = True, True
    hopeless = alone & ~np.where(is_send, wanted[keys].any(axis=1), offered[keys[:, 0]])
    if hopeless.any():
        total = int(hopeless.sum())
        title = f"{total:,} unmatched message{'s' * (total > 1)}; make the peers and tags agree"
        found = np.concatenate([np.flatnonzero(hopeless & started), np.flatnonzero(hopeless & ~started)])
        return InputError(title + _lines(trace, found, "no {} matches it"))
    if circle := _circle(trace, started):
        lines = ", ".join(map(str, sorted(rows["line"][circle].tolist())[:SHOWN]))
        return Deadlock(
            f"{trace.place(min(circle))}: deadlock: operations of rank {rows['rank'][circle[0]]} require themselves, "
            f"through lines {lines}; remove one dependency"
        )
    title = f"deadlock: {len(np.unique(rows['rank'][alone | ~started])):,} of {trace.ranks:,} ranks can never finish"
    return Deadlock(title + _lines(trace, np.flatnonzero(alone & started), "its {} is never reached"))


def _circle(trace: Trace, started: NDArray[np.bool_]) -> list[int]:
    """Operations that require each other, if there are any."""
    links = trace.dependencies[~started[trace.dependencies["before"]]]
    cause = np.full(len(started), NONE)
    cause[links["after"]] = links["before"]
    seen: dict[int, int] = {}
    for origin in np.flatnonzero(~started).tolist():
        row, path = origin, []
        while row != NONE and row not in seen:
            seen[row] = origin
            path.append(row)
            row = int(cause[row])
        if row != NONE and seen[row] == origin and path:
            return path[path.index(row) :]
    return []


def _lines(trace: Trace, found: NDArray[np.intp], reason: str) -> str:
    lacking = {SEND: "receive", RECV: "send"}
    lines = [
        f"\n  {_describe(trace, row)}, and {reason.format(lacking[trace.operations['kind'][row]])}"
        for row in found[:SHOWN]
    ]
    return "".join(lines) + "\n  ..." * (len(found) > SHOWN)


def _describe(trace: Trace, operation: int) -> str:
    row = trace.operations[operation]
    peer = "any rank" if row["peer"] == ANY else f"rank {row['peer']}"
    tag = "any tag" if row["tag"] == ANY else f"tag {row['tag']}"
    how = f"in {trace.functions[row['function']]}" if row["context"] == COLLECTIVE_CONTEXT else f"with {tag}"
    what = f"sends {row['amount']:,.0f} B to" if row["kind"] == SEND else "receives from"
    return f"rank {row['rank']} {what} {peer} {how} ({trace.place(operation)})"
