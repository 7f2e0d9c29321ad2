"""Fitting the two shares that describe a code (see docs/reference/node-model.md) to measured times of an MPI workload.

The cache model and the engine run once for each measured run. The optimiser sees only sums of what they gave.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from simhpc.case import Case
from simhpc.machine.node import Demand
from simhpc.program.mpi import record
from simhpc.program.mpi_record import Compute, Timed, walk

SHARES = "flop_share", "bandwidth_share"
LEAST_SHARE = 1e-4
SCATTER = 0.05  # of the logarithm of a run's time; a run further off weighs less
# Of the logarithm of a share. It settles one that the runs leave open, as in a code that hardly touches memory.
PRIOR_SPREAD = 1.0
STARTS = (0.01, 1.0), (0.5, 0.2)


class Workings(NamedTuple):
    """The timed work of a run: a row for each piece, and a column for each kind of rank."""

    demand: Demand
    overlap: float

    @classmethod
    def of(cls, case: Case) -> "Workings":
        job = case.job()
        program, cost = record(case.workload.app.mpi, case.settings, case.cores, case.steps), cache(job.cost)
        timed = next((visit.operation for visit in walk(program.main) if isinstance(visit.operation, Timed)), None)
        pieces = []
        for operation, _, times in walk(timed or program.main):
            if isinstance(operation, Compute) and operation.work:
                runs = np.zeros(case.cores)
                runs[operation.ranks] = operation.times * float(times)
                pieces.append([seconds * runs for seconds in cost(operation.work).demand])
        return cls(Demand(*np.swapaxes(pieces, 0, 1)), case.machine.node.overlap)

    def seconds(self, shares: Sequence[float] | NDArray[np.float64]) -> float:
        """Of the busiest rank."""
        return float(np.sum(self.demand.seconds(shares[0], shares[1], self.overlap), axis=0).max())


def fit_shares(
    workings: Sequence[Workings], rest: Sequence[float], measured: Sequence[float], prior: Sequence[float]
) -> NDArray[np.float64]:
    """`rest` is each run's simulated time less its busiest rank's work: messages and waiting."""

    def residuals(logs: NDArray[np.float64]) -> NDArray[np.float64]:
        times = np.array([one.seconds(np.exp(logs)) for one in workings]) + rest
        return np.concatenate([np.log(times / measured) / SCATTER, (logs - np.log(prior)) / PRIOR_SPREAD])

    # Either share alone can explain the times, which makes a local minimum for each.
    starts = np.log(np.clip([prior, *STARTS], 2 * LEAST_SHARE, 0.9))
    fits = [least_squares(residuals, start, bounds=(np.log(LEAST_SHARE), 0), loss="soft_l1") for start in starts]
    return np.exp(min(fits, key=lambda fit: fit.cost).x)
