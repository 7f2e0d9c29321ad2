"""The kinds of step in a NAMD cycle."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.apps.namd.costs import PAIRLIST_SLOWDOWN, PME_SLOWDOWN
from simhpc.apps.namd.parameters import NamdSettings


class StepKinds(NamedTuple):
    """A mask over some step numbers for each thing that only some steps do."""

    nonbonded: NDArray[np.bool_]
    pairlists: NDArray[np.bool_]
    pme: NDArray[np.bool_]
    migration: NDArray[np.bool_]


def step_kinds(settings: NamdSettings, steps: NDArray[np.int64]) -> StepKinds:
    cycle, every = settings.steps_per_cycle, settings.nonbonded_frequency
    pairlist_life = every * math.ceil(cycle / (every * settings.pairlists_per_cycle))
    pme = (steps % settings.pme_frequency == 0) & settings.pme
    return StepKinds(steps % every == 0, steps % cycle % pairlist_life == 0, pme, steps % cycle == 0)


def nonbonded_scale(settings: NamdSettings, steps: NDArray[np.int64]) -> NDArray[np.float64]:
    """The nonbonded time of each step, over the mean of the steps that have any."""

    def slowdown(kind: StepKinds) -> NDArray[np.float64]:
        return np.where(kind.pairlists, PAIRLIST_SLOWDOWN, 1) * np.where(kind.pme, PME_SLOWDOWN, 1)

    cycle = step_kinds(settings, np.arange(settings.steps_per_cycle))
    return slowdown(step_kinds(settings, steps)) / slowdown(cycle)[cycle.nonbonded].mean()
