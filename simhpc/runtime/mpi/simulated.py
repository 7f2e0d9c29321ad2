"""A segment of an MPI program, with what the engine made of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from simhpc.engine import Outcome
from simhpc.machine.allocation import Allocation
from simhpc.program.graph import PICOSECONDS, Tasks
from simhpc.program.mpi_record import index
from simhpc.runtime.causes import Observed
from simhpc.runtime.mpi.graph import ProgramSegment

Seconds = NDArray[np.float64]


@dataclass(frozen=True)
class SimulatedSegment:
    segment: ProgramSegment
    outcome: Outcome
    allocation: Allocation
    before: Seconds  # when each rank started
    observed: Observed | None = None

    @cached_property
    def start(self) -> float:
        return float(self.before.min())

    @cached_property
    def clock(self) -> Seconds:
        """When each rank ended, without the iterations that are left out."""
        return self.start + self.outcome.free / PICOSECONDS

    def by_rank(self, groups: Sequence[Tasks], *parts: str) -> Seconds:
        """Each rank's sum of these parts of the tally."""
        total = np.zeros(self.allocation.pes)
        for tasks in groups:
            total[index(tasks.pe)] += sum(self.outcome.tally[part][tasks.span] for part in parts)
        return total / PICOSECONDS
