"""What profiles show of the network. See docs/reference/profiles.md.

Most time in MPI is waiting for other ranks, which no constant of the network should stand in for. So a constant is
changed only if the simulation is far off, and that alone puts each call right in each run.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy.optimize import brentq

from simhpc.case.measured import Compared, MeasuredRun
from simhpc.studies.by_region import profiles_json
from simhpc.studies.calibrate.fields import NUMBERS
from simhpc.studies.calibrate.solver import USUAL_NOISE, Array, Estimate, Values

FAR_OFF = 1.3  # the factor by which the time in MPI must miss
EXPLAINED = 0.2  # the most that the calls' errors may then add up to, as a share of that time
LEAST_SHARE = 0.02  # of a run, in MPI
STEP = 0.1  # for the slope, in the logarithm of a constant


def fit_network(
    runs: Sequence[MeasuredRun], keys: Sequence[str], machine: Values, compared: Callable[[Values], list[Compared]]
) -> dict[str, Estimate]:
    """At most one of the `keys`. `compared` simulates the runs with changes to the `machine`."""

    @cache
    def in_mpi(key: str = "", log_value: float = 0.0) -> Array:
        """For each configuration, the shares of its run: measured in MPI, simulated, and the calls' errors."""
        sums = []
        for profile in profiles_json(compared({key: float(np.exp(log_value))} if key else {})):
            calls = [(each["measured_s"], each["simulated_s"]) for each in profile["regions"] if each["mpi"]]
            measured, simulated = np.reshape(calls, (-1, 2)).T / profile["measured_s"]
            sums.append((measured.sum(), simulated.sum(), np.abs(simulated - measured).sum()))
        return np.reshape(sums, (-1, 3))

    def miss(log_value: float = 0.0, key: str = "") -> float:
        measured, simulated, _ = in_mpi(key, log_value)[used].T
        return float(np.mean(np.log(simulated / measured)))

    if not runs:
        return {}
    used = (in_mpi()[:, :2].min(axis=1) > 0) & (in_mpi()[:, :2].max(axis=1) >= LEAST_SHARE)
    # Any constant can put a single run right.
    if used.sum() < 2 or abs(miss()) < np.log(FAR_OFF):
        return {}
    found = []
    for key in keys:
        now, ends = np.log(machine[key]), np.log([NUMBERS[key].low, NUMBERS[key].high])
        for end in (end for end in ends if miss(end, key) * miss() < 0):
            best = brentq(miss, now, end, args=(key,), xtol=0.01)
            measured, _, errors = in_mpi(key, best)[used].T
            if (worst := float(np.max(errors / measured))) <= EXPLAINED:
                slope = abs(miss(best + STEP, key) - miss(best, key)) / STEP
                found.append((worst, key, float(np.exp(best)), max(worst, USUAL_NOISE) / max(slope, 0.01)))
    if not found:
        return {}
    (_, key, value, uncertainty), *others = sorted(found)
    return {key: Estimate(value, uncertainty, f"{others[0][1]} would fit as well" if others else "")}
