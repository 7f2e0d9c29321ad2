"""One window of an MPI program as a task graph.

A rank's tasks form a chain. Each waits, works and sends, in that order, and takes in as many steps as fit that order.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from simhpc.engine import Outcome
from simhpc.machine.allocation import Allocation
from simhpc.program.graph import PICOSECONDS, Graph, TaskLoop, Tasks
from simhpc.program.mpi.steps import Busy, Cycle, Join, Rounds, Step
from simhpc.program.mpi_record import Post, Ranks, Receive, Send, Wait, index, positions
from simhpc.runtime.mpi.ledger import PARTS, Account, Ledger
from simhpc.runtime.mpi.messages import Messages, among, describe
from simhpc.runtime.profile import LATE_START

# How far a rank's open task has come. Waiting for a send costs no core time, so another wait may follow it.
EMPTY, AWAITED_SEND, WAITED, WORKED, SENDING = range(5)
NONE = -1


@dataclass(frozen=True, eq=False)
class Scope:
    """A loop body: it has an instance for each simulated iteration of all the loops around it."""

    loop: TaskLoop
    outer: tuple["Scope", ...] = ()
    shortened: bool = False

    def inner(self, weights: NDArray[np.float64], shortened: bool) -> "Scope":
        return Scope(
            TaskLoop(np.outer(self.loop.weights, weights).ravel()), (*self.outer, self), self.shortened or shortened
        )


@dataclass
class Open:
    """What goes into the next group of tasks."""

    names: list[str] = field(default_factory=list)
    waits: list[tuple[str, Post | None, Ranks]] = field(default_factory=list)
    work: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    posts: list[Post] = field(default_factory=list)
    jitter: float | None = None


@dataclass(frozen=True)
class Stretch:
    """A shortened loop."""

    around: Scope
    weights: NDArray[np.float64]
    groups: list[Tasks]


class Builder:
    def __init__(
        self, allocation: Allocation, delays: NDArray[np.float64], weight: float, ledger: Ledger, works: bool
    ) -> None:
        """Each rank starts after its delay, in seconds. The window counts `weight` times.

        A program that `works`, rather than spend stated seconds, meets the machine's noise and cools its caches.
        """
        self._noise = allocation.machine.mpi.noise * works
        pes = allocation.pes
        self.graph, self.ledger = Graph(pes), ledger
        self._messages = Messages(self.graph, allocation, works)
        self._everyone = np.arange(pes, dtype=np.int32)
        self._scope = Scope(TaskLoop(np.array([weight])))
        self._scopes: dict[int, Scope] = {}  # by group
        self._accounts: list[Account] = []
        self._stretches: list[Stretch] = []
        self._samples: list[tuple[list[Tasks], float]] = []  # the steady rounds of all-to-alls, and their weight
        self._open, self._stage, self._seconds = Open(), np.zeros(pes, np.int8), np.zeros(pes)
        self._last = np.full(pes, NONE, np.int32)  # each rank's latest group
        self._firsts: list[NDArray[np.int32]] = []  # and its first in each loop that is being built
        self._leads: dict[tuple[Scope, Scope, Scope | None], NDArray[np.int32]] = {}
        self._joins: list[tuple[Tasks, Ranks]] = []
        if len(late := self._everyone[delays > 0]):
            self._chain(self.graph.add_tasks(LATE_START, late, delays[late], loop=self._scope.loop))

    def build(self, steps: Sequence[Step]) -> Graph:
        self._add(steps)
        self._close()
        self._messages.connect()
        for post, tasks in self._messages.posted.items():
            if isinstance(post, Send):
                self.ledger.add_messages(post, tasks.loop.weights.sum())
        return self.graph

    def settle(self, outcome: Outcome) -> float:
        """Enter the outcome in the ledger. Returns the seconds that the iterations left out would have taken."""
        for account in self._accounts:
            self.ledger.add_tasks(account, outcome.tally[account.tasks.span])
        extra = 0.0
        for stretch in self._stretches:
            shape = stretch.around.loop.count, len(stretch.weights), -1
            ends = np.max([outcome.watched[tasks.index].reshape(shape).max(axis=2) for tasks in stretch.groups], axis=0)
            # An iteration lasts from when the last rank ends the one before until the last rank ends this one.
            extra += stretch.around.loop.weights @ np.diff(ends) @ (stretch.weights[1:] - 1)
        for groups, weight in self._samples:
            # All ranks of an all-to-all keep one pace, and their mean shows it with far less noise than the last.
            spent = sum(outcome.tally[part][tasks.span].sum() for tasks in groups for part in PARTS)
            extra += spent / self.graph.pes * (1 - 1 / weight)
        return extra / PICOSECONDS

    def _add(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Busy():
                    self._busy(step)
                case Send():
                    self._post(step, step.ranks)
                case Receive():
                    # Only a rendezvous cares when its receive is posted.
                    if len(ranks := self._messages.in_rendezvous(step)):
                        self._post(step, ranks)
                case Wait():
                    self._wait(step)
                case Join():
                    self._join(step)
                case Cycle():
                    self._cycle(step)
                case Rounds():
                    self._add(step.settling)
                    if step.steady:
                        self._samples += [(self._within(step.steady, np.array([step.weight])), step.weight)]
                    self._add(step.draining)

    def _busy(self, busy: Busy) -> None:
        ranks = index(busy.ranks)
        if self._open.jitter not in (None, busy.jitter) or self._stage[ranks].max() > WORKED:
            self._close()
        self._stage[ranks] = WORKED
        self._seconds[ranks] += busy.seconds
        self._open.jitter = busy.jitter
        self._open.names.append(busy.function)
        self._open.work[busy.function] += float(np.broadcast_to(busy.seconds, len(busy.ranks)).sum())
        self.ledger.add_work(busy, self._scope.loop.weights.sum())

    def _post(self, post: Post, ranks: Ranks) -> None:
        self._stage[index(ranks)] = SENDING
        self._open.posts.append(post)

    def _wait(self, wait: Wait) -> None:
        blocked = []
        for post, ranks in wait.completes:
            if isinstance(post, Send):  # an eager one is complete at once
                long = self._messages.in_rendezvous(post)
                ranks = long if len(ranks) == len(post.ranks) else np.intersect1d(long, ranks)
            if len(ranks):
                blocked.append((post, ranks))
        if not blocked:
            return
        if any(self._stage[index(ranks)].max() > AWAITED_SEND for _, ranks in blocked):
            self._close()
        for post, ranks in blocked:
            stage = AWAITED_SEND if isinstance(post, Send) else WAITED
            self._stage[index(ranks)] = np.maximum(self._stage[index(ranks)], stage)
            self._open.waits.append((wait.call, post, ranks))
        first = blocked[0][0]
        self._open.names.append(describe(first) if first.call == wait.call else f"{wait.call} for {describe(first)}")

    def _join(self, join: Join) -> None:
        self._stage[index(join.entering)] = SENDING
        self._open.names.append(join.call)
        before = self._close()
        assert before is not None
        network = self.graph.add_tasks(f"{join.call} in the network", 0, join.seconds, loop=before.loop, on_core=False)
        self.graph.add_edges(before, network, among(before, join.entering), np.zeros(len(join.entering), np.int32))
        self._stage[index(join.leaving)] = WAITED
        self._open.waits.append((join.call, None, join.leaving))
        self._joins.append((network, join.leaving))

    def _cycle(self, cycle: Cycle) -> None:
        self._close()
        first = np.full(self.graph.pes, NONE, np.int32)
        self._firsts.append(first)
        weights = np.ones(cycle.count) if cycle.weights is None else cycle.weights
        groups = self._within(cycle.body, weights, cycle.weights is not None)
        self._firsts.pop()
        if not groups:
            return
        if cycle.weights is not None:
            self._stretches.append(Stretch(self._scope, weights, groups))
        scope = self._scopes[groups[0].index]
        scope = (*scope.outer, scope)[len(self._scope.outer) + 1]
        for number in _distinct(first) if len(weights) > 1 else ():
            self._link(self._everyone[first == number], self.graph.tasks[number], scope)

    def _within(self, body: Sequence[Step], weights: NDArray[np.float64], shortened: bool = False) -> list[Tasks]:
        self._close()
        outer, before = self._scope, len(self._accounts)
        self._scope = outer.inner(weights, shortened)
        self._add(body)
        self._close()
        self._scope = outer
        return [account.tasks for account in self._accounts[before:]]

    def _close(self) -> Tasks | None:
        """Make the open tasks a group."""
        if not self._stage.any():
            return None
        ranks = self._everyone if self._stage.all() else self._everyone[self._stage > EMPTY]
        group, self._open = self._open, Open()
        names = list(dict.fromkeys(group.names or [describe(post) for post in group.posts]))
        seconds = self._seconds[index(ranks)]
        tasks = self.graph.add_tasks(
            " + ".join(names[:3]) + " + ..." * (len(names) > 3),
            ranks,
            seconds[0] if seconds.min() == seconds.max() else seconds.copy(),
            loop=self._scope.loop,
            jitter=self._noisy(group.jitter or 0.0, float(seconds.mean())),
            watched=self._scope.shortened,
        )
        self._stage[index(ranks)], self._seconds[index(ranks)] = EMPTY, 0.0
        self._chain(tasks)
        while self._joins:
            network, leaving = self._joins.pop()
            self.graph.add_edges(network, tasks, np.zeros(len(leaving), np.int32), among(tasks, leaving))
        self._messages.posted |= dict.fromkeys(group.posts, tasks)
        for _, post, waiting in group.waits:
            if post:
                self._messages.waited[post].append((tasks, waiting))
        waits = [(call, waiting) for call, _, waiting in group.waits]
        sends = [(post.call, post.ranks) for post in group.posts if isinstance(post, Send)]
        self._accounts.append(Account(tasks, waits, group.work, sends))
        return tasks

    def _noisy(self, jitter: float, seconds: float) -> float:
        """Disturbances come at random, so their variance grows as the time. A uniform draw's is a third of jitter²."""
        return min(math.sqrt(jitter**2 + 3 * self._noise / seconds), 1.0) if self._noise and seconds else jitter

    def _chain(self, tasks: Tasks) -> None:
        self._scopes[tasks.index] = self._scope
        self._link(tasks.pe, tasks, None)
        self._last[index(tasks.pe)] = tasks.index
        for first in self._firsts:
            first[tasks.pe[first[index(tasks.pe)] == NONE]] = tasks.index

    def _link(self, ranks: Ranks, target: Tasks, round_: Scope | None) -> None:
        """Let these ranks' tasks of `target` follow their latest, or do so in the next iteration of `round_`."""
        last = self._last[index(ranks)]
        for number in _distinct(last):
            source, those = self.graph.tasks[number], ranks[last == number]
            to = self._lead(self._scopes[number], self._scopes[target.index], round_)
            whole = len(those) == len(source) == len(target)
            ends = (None, None) if whole else (positions(source.pe, those), positions(target.pe, those))
            self.graph.add_edges(source, target, *ends, to=to)

    def _lead(self, source: Scope, target: Scope, round_: Scope | None) -> NDArray[np.int32] | None:
        """For each instance of `source` that is its last in the scope that both are in, the first of `target`."""
        if source is target and not round_:
            return None
        key = source, target, round_
        if key not in self._leads:
            common = round_ or [scope for scope in (*source.outer, source) if scope in (*target.outer, target)][-1]
            count = common.loop.count
            following = np.arange(count) + bool(round_)
            to = np.full((count, source.loop.count // count), NONE, np.int32)
            to[:, -1] = following * (target.loop.count // count)
            if round_:
                to[following % (count // round_.outer[-1].loop.count) == 0, -1] = NONE
            self._leads[key] = to.ravel()
        return self._leads[key]


def _distinct(groups: NDArray[np.int32]) -> list[int]:
    low = int(groups.min())
    found = [low] if low == groups.max() else (low + np.flatnonzero(np.bincount(groups - low))).tolist()
    return [number for number in found if number != NONE]
