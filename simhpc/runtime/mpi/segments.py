"""Simulating the segments of an MPI program one after another, and keeping each rank's clock."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simhpc.engine import Outcome
from simhpc.program.graph import PICOSECONDS, Tasks
from simhpc.program.mpi.steps import MessageLoop, Step
from simhpc.program.mpi_record import ALL, CallPath, Ranks, Selection, Send, Strand, index, positions
from simhpc.runtime.job import Job, Progress
from simhpc.runtime.mpi.accounting import Ledger, TaskTimes, Totals
from simhpc.runtime.mpi.contention import Traffic
from simhpc.runtime.mpi.explaining.program import ExplainedSoFar, ProgramExplainer
from simhpc.runtime.mpi.graph import ProgramSegment, TaskSteps
from simhpc.runtime.mpi.plan import ProgramPlan
from simhpc.runtime.mpi.simulated import Seconds, SimulatedSegment


class Reading(NamedTuple):
    """Where the program had come at some point."""

    clock: Seconds
    error_s: float
    cut_error_s: float
    busy_s: Seconds | float
    occupied: Seconds
    totals: Totals
    explained: ExplainedSoFar | None


class Clocks:
    """A rank that ends one segment late starts the next as late, so a border between segments is no barrier."""

    def __init__(self, job: Job, plan: ProgramPlan) -> None:
        self.now = np.zeros(job.pes)
        self.iteration = 0  # of the loops that are simulated an iteration at a time, counted as one sequence
        self.error_s = 0.0  # of all shortcuts so far
        self.cut_error_s = 0.0  # the part of that which comes from cuts, and from the luck of shifted ranks
        self.ledger = Ledger(job.allocation)
        self.kept: SimulatedSegment | None = None  # the longest of the measured segments, for the profile
        self.explainer = ProgramExplainer(job.pes) if job.explains else None
        self._job, self._plan = job, plan
        self._importance = (False, -1.0)
        self._busy_s: Seconds | float = 0.0  # of each resource
        self._traffic: Traffic | None = None  # that the next segment would meet, if there were no cut before it
        self._shifted = False  # whether the clocks may differ from those of a full run

    def simulate(self, steps: Sequence[Step], progress: Progress) -> SimulatedSegment:
        """Simulate the next segment. It counts only once it is accepted."""
        job, plan = self._job, self._plan
        size = plan.size(steps)
        job.check_fits(size / 2, 2 * size, _loop_instances(steps))
        segment = ProgramSegment(plan, self.iteration)
        segment.build(steps, delays=self.now - self.now.min())
        observer = self.explainer.observer(segment, self.now) if self.explainer and self.ledger.measuring else None
        outcome = job.simulate(segment.graph, traced=self.ledger.measuring, progress=progress, observer=observer)
        return SimulatedSegment(segment, outcome, job.allocation, self.now, observer.finish() if observer else None)

    def accept(
        self, simulated: SimulatedSegment, omitted: Seconds | float, repeats: float, busy_s: Seconds | None = None
    ) -> None:
        """Move the clocks past a segment, and by what was `omitted` in it. The loops around it run `repeats` times.

        `busy_s` is the time of each resource, if the segment's own sums are not exact.
        """
        _account(self.ledger, simulated.segment, simulated.outcome)
        self._add_busy(simulated.outcome.busy_s if busy_s is None else busy_s)
        self.now = simulated.clock + omitted
        if self.explainer and simulated.observed:
            self.explainer.accept(simulated, omitted)
        seconds = (self.now - simulated.before).max()
        if (importance := (self.ledger.measuring, seconds * repeats)) > self._importance:
            self.kept, self._importance = simulated, importance
        if self._job.shortcuts:
            traffic = Traffic.of(simulated, omitted)
            error_s = self._traffic.unseen_s(traffic) if self._traffic else 0.0
            if seconds and (error_s or self._shifted):  # A sample answers for the luck of what it leaves out.
                error_s = np.hypot(error_s, traffic.luck_s(share=1 - np.max(omitted) / seconds))
            self.error_s += error_s
            self.cut_error_s += error_s
            self._traffic = self._traffic.then(traffic) if self._traffic else traffic
            self._shifted |= bool(error_s or np.any(omitted))

    def read(self) -> Reading:
        ledger, explained = self.ledger, self.explainer.so_far if self.explainer else None
        errors = self.error_s, self.cut_error_s
        return Reading(self.now, *errors, self._busy_s, ledger.occupied.copy(), ledger.totals(), explained)

    def repeat_since(self, then: Reading, times: float, omitted: Seconds) -> None:
        """Add all that was entered since `then` so many more `times`, which takes each rank the time `omitted`."""
        if self.explainer and then.explained and self.ledger.measuring:
            self.explainer.repeat_since(then.explained, times, omitted)
        self.now, self._shifted = self.now + omitted, True
        self.error_s += (self.error_s - then.error_s) * times
        self.cut_error_s += (self.cut_error_s - then.cut_error_s) * times
        self._busy_s = self._busy_s + (self._busy_s - then.busy_s) * times
        self._traffic = self._traffic and self._traffic.delayed(omitted.max())
        self.ledger.repeat_since(then.totals, times)

    def end_section(self, start: Reading) -> None:
        """A section never outruns a resource. Its border is there in a full run too, so it is no cut."""
        lacking_s = np.max(self._busy_s - start.busy_s) - (self.now.max() - start.clock.min())
        if self._job.shortcuts and lacking_s > 0:
            self.now = self.now + lacking_s * (self.now > start.clock)
        self._traffic = None

    def _add_busy(self, busy_s: Seconds) -> None:
        self._busy_s = self._busy_s + busy_s
        if self.ledger.measuring:
            self.ledger.resource_seconds = self.ledger.resource_seconds + busy_s


def _loop_instances(steps: Sequence[Step]) -> int:
    """The iterations of all loops that one rank may go through."""
    own = sum(step.simulated * (1 + _loop_instances(step.body)) for step in steps if isinstance(step, MessageLoop))
    return own + sum(_loop_instances(step.body) for step in steps if isinstance(step, Strand))


def _account(ledger: Ledger, segment: ProgramSegment, outcome: Outcome) -> None:
    """Enter a segment's work, messages and tasks in the ledger, each as often as its iterations count."""
    groups = [(tasks, steps, tasks.loop.weights.sum()) for tasks, steps in segment.steps_of.items()]
    for tasks, steps, repeats in groups:
        for busy in steps.work if tasks.on_core else ():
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

    work: dict[CallPath, float] = defaultdict(float)
    for busy in steps.work:
        work[busy.path] += float(np.broadcast_to(busy.seconds, len(busy.ranks)).sum())
    waits = [(wait.path, tasks_of(wait.ranks)) for wait in steps.waits]
    sends = [(post.path, tasks_of(post.ranks)) for post in steps.posts if isinstance(post, Send)]
    ledger.charge_steps(times, waits, work, sends)
