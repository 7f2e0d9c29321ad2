"""Simulating an MPI program as a sequence of segments, each of which fits in memory."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.engine import Outcome
from simhpc.program.graph import PICOSECONDS, Graph, Tasks
from simhpc.program.mpi.steps import MessageLoop, Step
from simhpc.program.mpi_record import ALL, Post, Ranks, Selection, Send, Wait, index, positions
from simhpc.runtime.job import Job
from simhpc.runtime.mpi.accounting import Ledger, TaskTimes
from simhpc.runtime.mpi.graph import ProgramSegment, TaskSteps
from simhpc.runtime.mpi.plan import ProgramPlan, ProgramSection

SEGMENT_SIZE = 8_000_000  # tasks and messages: about 1 GB


class TimerReading(NamedTuple):
    """The seconds from the start of the program to some point of it."""

    clock: NDArray[np.float64]  # when each rank came there in the simulation
    omitted: float  # what the iterations left out would have taken
    occupied: NDArray[np.float64]  # each rank's core time

    def since(self, start: "TimerReading") -> float:
        """The most that any rank's timer would show. No sampling can make that less than the rank's core time."""
        extended = (self.clock - start.clock).max() + self.omitted - start.omitted
        return float(max(extended, (self.occupied - start.occupied).max()))


class SimulatedSegment(NamedTuple):
    graph: Graph
    outcome: Outcome
    importance: tuple[bool, float]  # whether it is measured, and how long it lasts in all


class SegmentRunner:
    """A rank that ends one segment late starts the next as late, so a border between segments is no barrier."""

    def __init__(self, job: Job, plan: ProgramPlan) -> None:
        self.ledger = Ledger(job.allocation)
        self.was_cut = False  # whether any section took several segments
        self._job, self._plan = job, plan
        self._clock = np.zeros(job.pes)
        self._omitted = 0.0
        self._main: SimulatedSegment | None = None
        self._effort_done = 0.0
        self._effort = max(sum(plan.size(section.steps, unrolled=True) for section in plan.sections), 1)
        self._readings: list[TimerReading] = []  # before each section, and after the last

    def run(self) -> SimulatedSegment:
        """Simulate the whole program. Returns the longest of the measured segments, which the profile keeps."""
        self._read_timers()
        for section in self._plan.sections:
            self.ledger.measuring = self._plan.is_measured(section)
            self._run_steps(section.steps, 1.0)
            self._read_timers()
        return self._main or self._simulate([], 1.0)

    def elapsed(self, chosen: Callable[[ProgramSection], bool]) -> float:
        """The seconds from the start of the first of the chosen sections to the end of the last."""
        numbers = [number for number, section in enumerate(self._plan.sections) if chosen(section)]
        return self._readings[numbers[-1] + 1].since(self._readings[numbers[0]])

    def _read_timers(self) -> None:
        self._readings.append(TimerReading(self._clock, self._omitted, self.ledger.occupied.copy()))

    def _run_steps(self, steps: Sequence[Step], weight: float) -> None:
        """Simulate steps that count `weight` times, in as few segments as hold them."""
        if not steps:
            return
        if not self._job.shortcuts or self._plan.size(steps) <= SEGMENT_SIZE:
            self._simulate(steps, weight)
            return
        pending: list[Step] = []
        pending_size = 0.0
        for piece in _closed_pieces(steps):
            size, first = self._plan.size(piece), piece[0]
            if pending_size and pending_size + size > SEGMENT_SIZE:
                self._simulate(pending, weight)
                pending, pending_size = [], 0.0
                self.was_cut = True
            if size > SEGMENT_SIZE and isinstance(first, MessageLoop) and first.weights is not None:
                self._run_steps(pending, weight)
                self._run_iterations(first.body, first.weights, weight)
                pending = []
                self.was_cut = True
            else:
                pending += piece
                pending_size += size
        if pending:
            self._simulate(pending, weight)

    def _run_iterations(self, body: Sequence[Step], weights: NDArray[np.float64], outer_weight: float) -> None:
        """Simulate a sampled loop whose body is too large for one segment, an iteration at a time."""
        for weight in weights:
            start = self._clock.max()
            self._run_steps(body, outer_weight * weight)
            self._omitted += outer_weight * (weight - 1) * (self._clock.max() - start)

    def _simulate(self, steps: Sequence[Step], weight: float) -> SimulatedSegment:
        job, plan = self._job, self._plan
        size, effort = plan.size(steps), plan.size(steps, unrolled=True)
        job.check_fits(size / 2, 2 * size, _loop_instances(steps))
        start = self._clock.min()
        segment = ProgramSegment(job.allocation, weight, noise=plan.noise, cold=plan.has_work)
        segment.build(steps, delays=self._clock - start)

        def progress(stage: str, done: float) -> None:
            job.progress(stage, (self._effort_done + done * effort) / self._effort)

        outcome = job.simulate(segment.graph, traced=self.ledger.measuring, progress=progress)
        _account(self.ledger, segment, outcome)
        self._effort_done += effort
        self._omitted += _omitted_seconds(segment, outcome)
        self._clock = start + outcome.free / PICOSECONDS
        simulated = SimulatedSegment(segment.graph, outcome, (self.ledger.measuring, outcome.end * weight))
        if not self._main or simulated.importance > self._main.importance:
            self._main = simulated
        return simulated


def _closed_pieces(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    """The steps, cut wherever every request is complete and every message has both its ends."""
    start = open_requests = 0
    half_posted: set[tuple[Post, Post]] = set()
    for end, step in enumerate(steps, start=1):
        if isinstance(step, Post):
            open_requests += len(step.ranks)
            half_posted ^= {(match.send, match.receive) for match in step.matches}
        elif isinstance(step, Wait):
            open_requests -= sum(len(ranks) for _, ranks in step.completes)
        if not open_requests and not half_posted:
            yield steps[start:end]
            start = end


def _loop_instances(steps: Sequence[Step]) -> int:
    """The iterations of all loops that one rank may go through."""
    return sum(step.simulated * (1 + _loop_instances(step.body)) for step in steps if isinstance(step, MessageLoop))


def _omitted_seconds(segment: ProgramSegment, outcome: Outcome) -> float:
    """What the iterations and rounds that a segment leaves out would have taken."""
    omitted = 0.0
    for groups, weights, around in segment.loops:
        # An iteration lasts from when the last rank ends the one before until the last rank ends this one.
        shape = around.count, len(weights), -1
        ends = np.max([outcome.watched[tasks.index].reshape(shape).max(axis=2) for tasks in groups], axis=0)
        omitted += around.weights @ np.diff(ends) @ (weights[1:] - 1)
    for groups, weight in segment.alltoalls:
        # All ranks of an all-to-all keep one pace, and their mean shows it with far less noise than the last.
        spent = sum(outcome.tally[part][tasks.span].sum() for tasks in groups for part in TaskTimes._fields)
        omitted += spent / segment.graph.pes * (1 - 1 / weight)
    return omitted / PICOSECONDS


def _account(ledger: Ledger, segment: ProgramSegment, outcome: Outcome) -> None:
    """Enter a segment's work, messages and tasks in the ledger, each as often as its iterations count."""
    groups = [(tasks, steps, tasks.loop.weights.sum()) for tasks, steps in segment.steps_of.items()]
    for _, steps, repeats in groups:
        for busy in steps.work:
            if busy.library:
                ledger.add_library_work(index(busy.ranks), busy.seconds * repeats)
            else:
                ledger.add_work(busy.function, busy.ranks, busy.seconds)
    for tasks, steps, repeats in groups:
        for post in steps.posts:
            if isinstance(post, Send):
                ledger.add_messages(post.call, index(post.ranks), post.peer, post.nbytes, repeats)
        tally = outcome.tally[tasks.span]
        times = TaskTimes(*(tally[part] / PICOSECONDS for part in TaskTimes._fields))
        ledger.add_tasks(index(tasks.pe), times, entries=repeats * (times.busy > 0))
        _charge_functions(ledger, tasks, steps, times)


def _charge_functions(ledger: Ledger, tasks: Tasks, steps: TaskSteps, times: TaskTimes) -> None:
    def tasks_of(ranks: Ranks) -> Selection:
        return ALL if len(ranks) == len(tasks) else positions(tasks.pe, ranks)

    work: dict[str, float] = defaultdict(float)
    for busy in steps.work:
        work[busy.function] += float(np.broadcast_to(busy.seconds, len(busy.ranks)).sum())
    waits = [(wait.call, tasks_of(wait.ranks)) for wait in steps.waits]
    sends = [(post.call, tasks_of(post.ranks)) for post in steps.posts if isinstance(post, Send)]
    ledger.charge_steps(times, waits, work, sends)
