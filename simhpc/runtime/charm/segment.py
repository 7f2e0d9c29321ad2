"""The step times and loads of some steps that were simulated as one task graph."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc.engine import Outcome
from simhpc.engine.model import Ends
from simhpc.program.graph import PICOSECONDS
from simhpc.program.objects import Chares, Program
from simhpc.runtime.causes import History
from simhpc.text import count, duration


@dataclass(frozen=True)
class Segment:
    """What `Runtime.run` and `Runtime.survey` measured, in seconds. Each simulated step counts by its weight."""

    program: Program
    tally: Any  # the engine's times for each task
    outcome: Outcome | None  # None if the segment was only surveyed
    least_s: float = 0.0  # what a sample can't fall below
    error_s: float = 0.0  # how far a sample is estimated to put `seconds` off, at most
    history: History | None = None  # of a timed segment, if the job explains

    def __repr__(self) -> str:
        return f"<Segment: {count(round(self.steps), 'step')} in {duration(self.seconds)}>"

    @cached_property
    def step_times(self) -> NDArray[np.float64]:
        """For each simulated step, the time from when the last PE ended the step before to when the last ended it.

        In a long run all PEs keep the pace of the slowest, though in a short one the quick can still run ahead. A
        survey knows only the least that a step can take.
        """
        if not self.outcome:
            return np.full(len(self.program.weights), self.pe_load.max())
        return step_times(self.program, self.outcome.watched)

    @property
    def steps(self) -> float:
        return float(self.program.weights.sum())

    @property
    def seconds(self) -> float:
        return max(float(self.step_times @ self.program.weights), self.least_s)

    def load(self, chares: Chares) -> NDArray[np.float64]:
        """The time of each object's entries in a mean step, with that of their messages."""
        total = np.zeros(len(chares))
        for entry in self.program.entries:
            if entry.chares is chares:
                total += entry.by_object(self.task_load)
        return total / (PICOSECONDS * self.steps)

    @cached_property
    def pe_load(self) -> NDArray[np.float64]:
        """The time for which each PE is not idle in a mean step."""
        return self.by_pe(self.task_load) / (PICOSECONDS * self.steps)

    def by_pe(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Each PE's sum of `values`, which has one for each task of the graph."""
        graph = self.program.graph
        return np.asarray(sum(np.bincount(group.pe, values[group.span], graph.pes) for group in graph.tasks))

    @cached_property
    def task_load(self) -> NDArray[np.float64]:
        return self.tally.busy + self.tally.received + self.tally.sent


def step_times(program: Program, ends: Ends) -> NDArray[np.float64]:
    latest = np.zeros(len(program.weights), np.int64)
    for entry in program.entries:
        if entry.tasks.watched:
            latest[entry.when] = np.maximum(latest[entry.when], ends[entry.tasks.index])
    return np.diff(np.maximum.accumulate(latest), prepend=0) / PICOSECONDS
