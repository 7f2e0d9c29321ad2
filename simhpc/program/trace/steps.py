"""The steps of an MPI program, or of its collectives, written out as a trace."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.program.collectives import Library
from simhpc.program.mpi.steps import Alltoall, Busy, MessageLoop, OffloadedCollective, Step, variations_of
from simhpc.program.mpi_record import NON_BLOCKING, Collective, Poll, Post, Ranks, Request, Send, Strand, Wait
from simhpc.program.randomness import Interruptions, Variation
from simhpc.program.sorting import grouped, numbered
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
from simhpc.program.trace.table import Table

MAX_TAG = 2**31 - 1
Tables = tuple[Table, Table]  # operations, and the dependencies among them


class _TableBuilder:
    def __init__(self) -> None:
        self.count = 0
        self.line = 0  # of the rows that are added next
        self.operations = [Table(OPERATION, 0)]
        self.dependencies = [Table(DEPENDENCY, 0)]

    def add_copies(self, operations: Table, dependencies: Table, times: int = 1) -> None:
        starts = self.count + len(operations) * np.arange(times)[:, None]
        self.link((starts + dependencies["before"]).ravel(), (starts + dependencies["after"]).ravel())
        self.operations.append(operations.tiled(times) if times > 1 else operations)
        self.count += len(operations) * times

    def add_rows(self, kind: int, ranks: Ranks, **fields: Any) -> NDArray[np.int64]:
        rows = Table(OPERATION, len(ranks), {"kind": kind, "rank": ranks, "line": self.line, **fields})
        self.operations.append(rows)
        self.count += len(rows)
        return np.arange(self.count - len(rows), self.count)

    def link(self, before: NDArray, after: NDArray) -> None:
        self.dependencies.append(dependencies_of(*np.broadcast_arrays(before, after)))

    def rows_since(self, mark: int) -> Table:
        """The rows that were added after `operations` had this length, to be changed in place."""
        self.operations[mark:] = [Table.concatenate(self.operations[mark:])]
        return self.operations[-1]

    def finish(self) -> Tables:
        return Table.concatenate(self.operations), Table.concatenate(self.dependencies)


def operation_count(steps: Sequence[Step]) -> int:
    total = 0
    for step in _merged(steps):
        match step:
            case MessageLoop():
                total += step.count * operation_count(step.body)
            case Alltoall():
                total += operation_count(step.body)
            case Strand():
                total += operation_count(step.body) + 2 * len(step.ranks)
            case Wait():
                total += len(_waiting(step))
            case OffloadedCollective():
                total += len(step.entering) + len(step.leaving) + 1
            case Collective():
                total += step.members.size
            case _:
                total += len(step.ranks)
    return total


def _waiting(wait: Wait) -> Ranks:
    return np.unique(np.concatenate([ranks for _, ranks in wait.completes] or [np.zeros(0, np.int32)]))


def unroll(
    steps: Sequence[Step], ranks: int, seed: int, noise: float, interruptions: Interruptions | None
) -> tuple[Trace, list["Step | Stretch"]]:
    """Every iteration is written out, with its own draw of its jitter and of the machine's noise.

    A row's `line` is the place of its step in the list that is returned too.
    """
    unroller = _Unroller(noise)
    operations, dependencies = unroller.tables(steps)
    random = np.random.default_rng(seed)
    starts, order = grouped(operations["function"].astype(np.int32), len(unroller.stretches))
    for number, (working, variations) in enumerate(unroller.stretches):
        rows = order[starts[number] : starts[number + 1]]
        own, chance = np.searchsorted(working, operations["rank"][rows]), np.zeros(len(rows))
        for variation in variations:
            share, draws = (np.broadcast_to(values, len(working))[own] for values in variation)
            for draw in range(draws.max()):
                chance += np.where(draw < draws, share, 0) * random.uniform(-1, 1, len(rows))
        operations["amount"][rows] *= 1 + chance
        if interruptions and len(working):
            expected = operations["amount"][rows] / interruptions.interval
            operations["amount"][rows] += (random.gamma(random.poisson(expected)) - expected) * interruptions.duration
    operations["function"] = 0
    _one_communicator(operations)
    return Trace(ranks, operations, dependencies, ["main"], True, unroller.collectives), unroller.steps


def _one_communicator(operations: Table) -> None:
    """Traces have no communicators, so each pair of a communicator and a tag gets a tag of its own."""
    posts = np.isin(operations["kind"], (SEND, RECV))
    tags, contexts = operations["tag"][posts], operations["context"][posts]
    if len(tags) and (contexts.any() or not 0 <= tags.min() <= tags.max() <= MAX_TAG):
        pairs = numbered(contexts)[0] * len(tags) + numbered(tags)[0]
        operations["tag"][posts] = np.where(contexts == COLLECTIVE_CONTEXT, tags, 1 + numbered(pairs)[0])


class Stretch(NamedTuple):
    """Work that follows work is one piece, as in a simulation."""

    work: list[Busy]
    ranks: Ranks
    seconds: NDArray[Any]


def _merged(steps: Sequence[Step]) -> Iterator[Step | Stretch]:
    for is_work, run in groupby(steps, lambda step: isinstance(step, Busy)):
        if not is_work:
            yield from run
            continue
        work = [step for step in run if isinstance(step, Busy)]
        ranks, place = np.unique(np.concatenate([busy.ranks for busy in work]), return_inverse=True)
        seconds = np.concatenate([np.broadcast_to(busy.seconds, len(busy.ranks)) for busy in work])
        yield Stretch(work, ranks, np.bincount(place, seconds))


class _Unroller:
    def __init__(self, noise: float = 0.0) -> None:
        self.noise = noise
        self.collectives: list[Collective] = []
        self.steps: list[Step | Stretch] = []
        # The ranks and variations of each stretch of work. Until the times are drawn, a row's `function` says which.
        self.stretches: list[tuple[Ranks, list[Variation]]] = [(np.zeros(0, np.int32), [])]

    def tables(self, steps: Sequence[Step]) -> Tables:
        builder = _TableBuilder()
        self._add(steps, builder, {})
        return builder.finish()

    def _add(self, steps: Sequence[Step], builder: _TableBuilder, posted: dict[Request, NDArray[np.int64]]) -> None:
        """`posted` has the rows that a wait for each request depends on."""
        for step in _merged(steps):
            builder.line = len(self.steps)
            self.steps.append(step)
            match step:
                case Stretch(work, ranks, seconds):
                    builder.add_rows(CALC, ranks, amount=seconds, function=len(self.stretches))
                    self.stretches.append((ranks, variations_of(work, ranks, seconds, self.noise)))
                case Post():
                    context = step.context if step.line else COLLECTIVE_CONTEXT  # the library's posts have no line
                    fields = {"amount": step.nbytes, "peer": step.peer, "tag": step.tag, "context": context}
                    posted[step] = builder.add_rows(SEND if isinstance(step, Send) else RECV, step.ranks, **fields)
                case Wait():
                    waiting = _waiting(step)
                    waits = builder.add_rows(WAIT, waiting)
                    for post, ranks in step.completes:
                        requests = posted[post][np.searchsorted(post.ranks, ranks)]
                        builder.link(requests, waits[np.searchsorted(waiting, ranks)])
                case Poll():
                    builder.add_rows(WAIT, step.ranks)
                case Strand():
                    posted[step] = self._add_strand(step, builder, posted)
                case OffloadedCollective():
                    entries = builder.add_rows(WAIT, step.entering)
                    hub = builder.add_rows(HUB, step.entering[:1], amount=step.seconds)
                    builder.link(entries, hub)
                    builder.link(hub, builder.add_rows(WAIT, step.leaving))
                case MessageLoop():
                    builder.add_copies(*self.tables(step.body), step.count)
                case Alltoall():
                    builder.add_copies(*self.tables(step.body))
                case Collective():
                    builder.add_rows(COLLECTIVE, step.members.ravel(), peer=len(self.collectives))
                    self.collectives.append(step)

    def _add_strand(self, strand: Strand, builder: _TableBuilder, posted: dict[Request, NDArray]) -> NDArray[np.int64]:
        """Returns the rows that end it. What comes before a rank's first wait is done by the call that starts it."""
        mark, first_row, line = len(builder.operations), builder.count, builder.line
        self._add(strand.body, builder, posted)
        builder.line = line
        ends = builder.add_rows(WAIT, strand.ranks)
        rows = builder.rows_since(mark)
        waits = np.flatnonzero(rows["kind"] == WAIT)
        first_waits = waits[np.unique(rows["rank"][waits], return_index=True)[1]]
        is_later = np.arange(len(rows)) >= first_waits[np.searchsorted(strand.ranks, rows["rank"])]
        rows["strand"][is_later & (rows["strand"] == 0)] = -(line + 1) if strand.background else line + 1
        if strand.background:
            _keep_apart(rows, line)
        builder.link(builder.add_rows(WAIT, strand.ranks), first_row + first_waits)
        return ends


def _keep_apart(rows: Table, numbers: Any) -> None:
    """Give the messages of a non-blocking collective tags of their own, as another may be under way too."""
    tags = rows["tag"] & -NON_BLOCKING | NON_BLOCKING | numbers
    rows["tag"] = np.where(rows["context"] == COLLECTIVE_CONTEXT, tags, rows["tag"])


def expand_collectives(trace: Trace, library: Library) -> Trace:
    """Each collective is followed by the messages of its algorithm, and becomes an empty wait itself.

    What depended on a non-blocking one then depends on the end of its strand.
    """
    if not trace.collectives:
        return trace
    operations = trace.operations.copy("kind")
    calls = np.flatnonzero(operations["kind"] == COLLECTIVE)
    calls = calls[np.lexsort((operations["rank"][calls], operations["peer"][calls]))]
    operations["kind"][calls] = WAIT
    builder = _TableBuilder()
    origins = [np.arange(len(operations))]  # for each new row, the old one that it is or follows
    builder.add_copies(operations, trace.dependencies)
    end_of, has_threads = np.arange(len(operations)), operations["strand"].any()
    parts = np.split(calls, np.flatnonzero(np.diff(operations["peer"][calls])) + 1)
    for collective, own in zip(trace.collectives, parts, strict=True):
        ranks = np.sort(collective.members, axis=None)
        steps, times, first_row = library.steps(collective), len(own) // len(ranks), builder.count
        if not collective.blocking:
            steps = [Strand(collective.path, ranks, True, "", steps)]
        rows, links = _Unroller().tables(steps)
        library.reserve(builder.count + times * len(rows))
        builder.add_copies(rows, links, times)
        by_time = own.reshape(len(ranks), times).T
        origins.append(by_time[:, np.searchsorted(ranks, rows["rank"])].ravel())
        if has_threads or not collective.blocking:
            copies, numbers = builder.operations[-1], np.repeat(by_time[:, 0], len(rows))
            _keep_apart(copies, numbers)
        if not collective.blocking:
            copies["strand"] *= numbers + 1
            # Each copy closes with a row for each rank that ends the strand, and one that starts it.
            ends = first_row + len(rows) * np.arange(1, times + 1) - 2 * len(ranks)
            end_of[by_time] = ends[:, None] + np.arange(len(ranks))
    origin = np.concatenate(origins)
    rows, links = builder.finish()
    links["before"][: len(trace.dependencies)] = end_of[trace.dependencies["before"]]
    for name in "function", "region", "file", "line":
        rows[name] = operations[name][origin]
    rows["strand"] = np.where(rows["strand"], rows["strand"], operations["strand"][origin])
    return replace(trace, operations=rows, dependencies=links, collectives=()).reordered(origin.argsort(kind="stable"))
