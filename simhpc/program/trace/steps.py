"""The steps of an MPI program, or of its collectives, written out as a trace."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.program.collectives import Library
from simhpc.program.mpi.steps import Busy, Cycle, Join, Rounds, Step
from simhpc.program.mpi_record import Collective, Post, Ranks, Send, Wait
from simhpc.program.trace import (
    CALC,
    COLLECTIVE,
    COLLECTIVE_CONTEXT,
    DEPENDENCY,
    HUB,
    OPERATION,
    RECV,
    SEND,
    WAIT,
    Trace,
    dependencies_of,
)

Steps = Sequence[Step | Collective]


class Block(NamedTuple):
    operations: NDArray[Any]
    dependencies: NDArray[Any]

    def repeated(self, times: int) -> "Block":
        dependencies = np.tile(self.dependencies, times)
        shift = np.repeat(np.arange(times) * len(self.operations), len(self.dependencies))
        dependencies["before"] += shift
        dependencies["after"] += shift
        return Block(np.tile(self.operations, times), dependencies)


class Blocks:
    """Blocks, one after another."""

    def __init__(self) -> None:
        self.count = 0
        self.operations, self.dependencies = [np.zeros(0, OPERATION)], [np.zeros(0, DEPENDENCY)]

    def add(self, block: Block) -> None:
        links = block.dependencies
        self.link(links["before"] + self.count, links["after"] + self.count)
        self.operations.append(block.operations)
        self.count += len(block.operations)

    def add_rows(self, kind: int, ranks: Ranks, **fields: Any) -> NDArray[np.int64]:
        rows = np.zeros(len(ranks), OPERATION)
        for name, values in {"kind": kind, "rank": ranks, **fields}.items():
            rows[name] = values
        self.operations.append(rows)
        self.count += len(rows)
        return np.arange(self.count - len(rows), self.count)

    def link(self, before: NDArray, after: NDArray) -> None:
        self.dependencies.append(dependencies_of(*np.broadcast_arrays(before, after)))

    def joined(self) -> Block:
        return Block(np.concatenate(self.operations), np.concatenate(self.dependencies))


def operation_count(steps: Steps) -> int:
    total = 0
    for step in _merged(steps):
        match step:
            case Cycle():
                total += step.count * operation_count(step.body)
            case Rounds():
                total += operation_count(step.body)
            case Wait():
                total += len(_waiting(step))
            case Join():
                total += len(step.entering) + len(step.leaving) + 1
            case Collective():
                total += step.members.size
            case _:
                total += len(step.ranks)
    return total


def _waiting(wait: Wait) -> Ranks:
    return np.unique(np.concatenate([ranks for _, ranks in wait.completes] or [np.zeros(0, np.int32)]))


def unroll(steps: Steps, ranks: int, seed: int, noise: float) -> Trace:
    """Every iteration is written out, with its own draw of its jitter and of the machine's noise."""
    unroller = _Unroller(noise)
    operations, dependencies = unroller.block(steps)
    jitter = np.array(list(unroller.jitters))[operations["function"]]
    operations["amount"] *= 1 + jitter * np.random.default_rng(seed).uniform(-1, 1, len(operations))
    operations["function"] = 0
    return Trace(ranks, operations, dependencies, ["main"], True, unroller.collectives)


def _merged(steps: Steps) -> Iterator[Step | Collective]:
    """Work that follows work is one piece, as in a simulation."""
    for jitter, run in groupby(steps, lambda step: step.jitter if isinstance(step, Busy) else None):
        alike = list(run)
        pieces = [step for step in alike if isinstance(step, Busy)]
        if jitter is None or len(pieces) == 1:
            yield from alike
            continue
        ranks, place = np.unique(np.concatenate([piece.ranks for piece in pieces]), return_inverse=True)
        seconds = np.concatenate([np.broadcast_to(piece.seconds, len(piece.ranks)) for piece in pieces])
        yield Busy(pieces[0].function, ranks, np.bincount(place, seconds).astype(np.float64), jitter)


class _Unroller:
    def __init__(self, noise: float = 0.0) -> None:
        self.noise = noise
        self.collectives: list[Collective] = []
        self.jitters = {0.0: 0}  # a row's `function` is the number of its jitter

    def block(self, steps: Steps) -> Block:
        blocks = Blocks()
        posted: dict[Post, NDArray[np.int64]] = {}
        for step in _merged(steps):
            match step:
                case Busy():
                    mean = float(np.mean(step.seconds))
                    share = min(math.sqrt(step.jitter**2 + 3 * self.noise / mean), 1.0) if mean else 0.0
                    jitter = self.jitters.setdefault(share, len(self.jitters))
                    blocks.add_rows(CALC, step.ranks, amount=step.seconds, function=jitter)
                case Post():
                    context = step.context if step.line else COLLECTIVE_CONTEXT  # the library's posts have no line
                    fields = {"amount": step.nbytes, "peer": step.peer, "tag": step.tag, "context": context}
                    posted[step] = blocks.add_rows(SEND if isinstance(step, Send) else RECV, step.ranks, **fields)
                case Wait():
                    waits = blocks.add_rows(WAIT, waiting := _waiting(step))
                    for post, ranks in step.completes:
                        requests = posted[post][np.searchsorted(post.ranks, ranks)]
                        blocks.link(requests, waits[np.searchsorted(waiting, ranks)])
                case Join():
                    entries = blocks.add_rows(WAIT, step.entering)
                    hub = blocks.add_rows(HUB, step.entering[:1], amount=step.seconds)
                    blocks.link(entries, hub)
                    blocks.link(hub, blocks.add_rows(WAIT, step.leaving))
                case Cycle():
                    blocks.add(self.block(step.body).repeated(step.count))
                case Rounds():
                    blocks.add(self.block(step.body))
                case Collective():
                    blocks.add_rows(COLLECTIVE, step.members.ravel(), peer=len(self.collectives))
                    self.collectives.append(step)
        return blocks.joined()


def expand_collectives(trace: Trace, library: Library) -> Trace:
    """Each collective is followed by the messages of its algorithm, and becomes an empty wait itself."""
    if not trace.collectives:
        return trace
    operations = trace.operations.copy()
    calls = np.flatnonzero(operations["kind"] == COLLECTIVE)
    calls = calls[np.lexsort((operations["rank"][calls], operations["peer"][calls]))]
    operations["kind"][calls] = WAIT
    blocks, places = Blocks(), [np.arange(len(operations))]
    blocks.add(Block(operations, trace.dependencies))
    parts = np.split(calls, np.flatnonzero(np.diff(operations["peer"][calls])) + 1)
    for collective, own in zip(trace.collectives, parts, strict=True):
        block, times = _Unroller().block(library.steps(collective)), len(own) // trace.ranks
        library.reserve(blocks.count + times * len(block.operations))
        place = own.reshape(trace.ranks, times).T[:, block.operations["rank"]].ravel()
        block = block.repeated(times)
        for name in "function", "file", "line":
            block.operations[name] = operations[name][place]
        blocks.add(block)
        places.append(place)
    operations, dependencies = blocks.joined()
    expanded = replace(trace, operations=operations, dependencies=dependencies, collectives=())
    return expanded.reordered(np.argsort(np.concatenate(places), kind="stable"))
