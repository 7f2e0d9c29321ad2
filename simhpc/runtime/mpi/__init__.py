"""Running an MPI program: record it, plan it, simulate it window by window, and profile it.

See docs/reference/mpi.md.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simhpc.engine import Outcome
from simhpc.program.graph import PICOSECONDS, Graph
from simhpc.program.mpi import Comm, record
from simhpc.program.mpi.steps import Cycle, Step
from simhpc.program.mpi_record import Post, Wait, count
from simhpc.runtime.job import Job
from simhpc.runtime.mpi.graph import Builder
from simhpc.runtime.mpi.ledger import Ledger
from simhpc.runtime.mpi.plan import Plan
from simhpc.runtime.profile import FUNCTION_COLUMNS, Profile

WINDOW_SIZE = 8_000_000  # tasks and messages: about 1 GB
CUT = "Simulated the program in parts, whose messages do not compete for links with those of another part."


def run_mpi(job: Job, mpi: Callable[[Comm, Any], object], settings: Any) -> Profile:
    job.check_fits(2 * job.pes, job.pes)
    job.progress("recording", 0.0)
    program = record(mpi, settings, job.pes, job.steps, job.shortcuts)
    plan = Plan(program, job)
    run = Run(job, plan)
    marks = [run.mark()]
    for phase in plan.phases:
        run.ledger.measuring = plan.is_measured(phase)
        run.steps(phase.steps, 1.0)
        marks.append(run.mark())

    def seconds(chosen: list[bool]) -> float:
        return marks[len(chosen) - chosen[::-1].index(True)].since(marks[chosen.index(True)])

    time_s = seconds([plan.is_measured(phase) for phase in plan.phases])
    steps = program.steps or 1
    rows = [
        (
            name,
            round(counts.calls.sum()),
            run.ledger.seconds[name],
            round(counts.bytes_sent.sum()),
            *(plan.misses[name][level] for level in ("l1", "l2", "l3")),
        )
        for name, counts in count(program).items()
    ]
    return Profile(
        time_s=time_s,
        total_s=max(marks[-1].since(marks[0]), time_s),
        step_s=seconds([phase.main for phase in plan.phases]) / steps if program.steps else time_s,
        steps=steps,
        simulated_steps=plan.simulated_steps,
        window=run.ledger.window(time_s, steps, plan.l1_misses, plan.accesses),
        functions=pd.DataFrame(rows, columns=FUNCTION_COLUMNS),
        graph=run.shown.graph,
        outcome=run.shown.outcome,
        shortcuts=(*plan.shortcuts, *[CUT] * run.was_cut),
    )


class Mark(NamedTuple):
    """A point of the program, in seconds."""

    clock: NDArray[np.float64]  # when each rank came there in the simulation
    extra: float  # what the iterations left out would have taken
    occupied: NDArray[np.float64]

    def since(self, start: "Mark") -> float:
        """The most that any rank's timer would show. No extension can make that less than the rank's own work."""
        extended = (self.clock - start.clock).max() + self.extra - start.extra
        return float(max(extended, (self.occupied - start.occupied).max()))


class Shown(NamedTuple):
    """The window that the profile keeps: the longest of those that are measured."""

    rank: tuple[bool, float]
    graph: Graph
    outcome: Outcome


class Run:
    """Windows one after another. A rank that ends one late starts the next as late, so a border is no barrier."""

    def __init__(self, job: Job, plan: Plan) -> None:
        self.job, self.plan, self.ledger = job, plan, Ledger(job.allocation)
        self.clock, self.extra, self.was_cut = np.zeros(job.pes), 0.0, False
        self._shown: Shown | None = None
        self._done, self._effort = 0.0, sum(plan.size(phase.steps, unrolled=True) for phase in plan.phases)

    @property
    def shown(self) -> Shown:
        if not self._shown:
            self._window([], 1.0)
        assert self._shown
        return self._shown

    def mark(self) -> Mark:
        return Mark(self.clock, self.extra, self.ledger.occupied.copy())

    def steps(self, steps: Sequence[Step], weight: float) -> None:
        if not steps:
            return
        if not self.job.shortcuts or self.plan.size(steps) <= WINDOW_SIZE:
            return self._window(steps, weight)
        pending: list[Step] = []
        size = 0.0
        for piece in _closed_pieces(steps):
            own, step = self.plan.size(piece), piece[0]
            if pending and size + own > WINDOW_SIZE and size:
                self._window(pending, weight)
                pending, size, self.was_cut = [], 0.0, True
            if own > WINDOW_SIZE and isinstance(step, Cycle) and step.weights is not None:
                self.steps(pending, weight)
                self._iterate(step.body, step.weights, weight)
                pending, size, self.was_cut = [], 0.0, True
            else:
                pending, size = [*pending, *piece], size + own
        if pending:
            self._window(pending, weight)

    def _iterate(self, body: Sequence[Step], weights: NDArray[np.float64], around: float) -> None:
        """A shortened loop whose body is too large for one window."""
        for weight in weights:
            before = self.clock.max()
            self.steps(body, around * weight)
            self.extra += around * (weight - 1) * (self.clock.max() - before)

    def _window(self, steps: Sequence[Step], weight: float) -> None:
        size, start = self.plan.size(steps), self.clock.min()
        self.job.check_fits(size / 2, 2 * size, _iterations(steps))
        builder = Builder(self.job.allocation, self.clock - start, weight, self.ledger, works=self.plan.works)
        graph = builder.build(steps)
        effort, progress = self.plan.size(steps, unrolled=True), self.job.progress
        # One bar for the whole program, not one for each window.
        self.job.progress = lambda stage, done: progress(stage, (self._done + done * effort) / max(self._effort, 1))
        try:
            outcome = self.job.simulate(graph, traced=self.ledger.measuring)
        finally:
            self.job.progress = progress
        self._done += effort
        self.extra += builder.settle(outcome)
        self.clock = start + outcome.free / PICOSECONDS
        rank = self.ledger.measuring, outcome.end * weight
        if not self._shown or rank > self._shown.rank:
            self._shown = Shown(rank, graph, outcome)


def _closed_pieces(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    """The steps, cut wherever no message or request is open."""
    start, open_ends = 0, 0
    seen: set[Post] = set()
    for place, step in enumerate(steps):
        if isinstance(step, Post):
            open_ends += len(step.ranks)
            for send, receive, _ in step.matches:
                open_ends += -1 if send in seen or receive in seen else 1
            seen.add(step)
        elif isinstance(step, Wait):
            open_ends -= sum(len(ranks) for _, ranks in step.completes)
        if not open_ends:
            yield steps[start : place + 1]
            start = place + 1


def _iterations(steps: Sequence[Step]) -> int:
    """The instances of all loops that one rank may go through."""
    return sum(step.simulated * (1 + _iterations(step.body)) for step in steps if isinstance(step, Cycle))
