"""The kinds of step in a NAMD cycle, and which steps stand for the others."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc import StepSample
from simhpc.apps.namd.costs import PAIRLIST_SLOWDOWN, PME_SLOWDOWN
from simhpc.apps.namd.parameters import NamdSettings

LEADING_STEPS = 4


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


def every_step(count: int) -> StepSample:
    """`count` steps, after one that lets the PEs drift apart as they are in a long run."""
    return StepSample(np.arange(count + 1), np.minimum(np.arange(count + 1), 1.0))


def whole_cycle(settings: NamdSettings, count: float) -> StepSample:
    """One cycle, which stands for `count` steps."""
    numbers, weights = every_step(settings.steps_per_cycle)
    return StepSample(numbers, weights * count / settings.steps_per_cycle)


def sample_of_cycle(settings: NamdSettings, count: float, affordable: int = 0) -> StepSample:
    """A few steps of a cycle, weighted to stand for `count` steps.

    A step's time depends on the steps before it, so the sample starts as a cycle does: with the migration step, which
    holds the PEs together much as the start of a segment does, and whole PME periods, as many as `affordable` steps
    allow. One of each other kind follows.
    """
    cycle, period = np.arange(settings.steps_per_cycle), settings.pme_frequency
    kind = np.unique(np.column_stack(step_kinds(settings, cycle)), axis=0, return_inverse=True)[1]
    least = min(period * math.ceil(LEADING_STEPS / period), 2 * LEADING_STEPS)
    sample = list(cycle[: 1 + max(least, (affordable - 2) // period * period)])
    for step in np.sort(np.unique(kind, return_index=True)[1]):
        if step > sample[-1]:
            # Two PME steps in a row would overlap as they never do.
            if settings.pme and period > 1 and step % period == 0 and sample[-1] % period == 0:
                sample.append(step - 1)
            sample.append(step)
    numbers = np.array(sample)
    # Each step is shared out among the sampled ones of its kind, and if possible of its place in the PME period.
    same_place = cycle[:, None] % period == numbers % period
    likeness = np.where(kind[:, None] == kind[numbers], np.where(same_place, 2, 1), 0)
    stands_for = likeness == likeness.max(axis=1, keepdims=True)
    return StepSample(numbers, (stands_for / stands_for.sum(axis=1, keepdims=True)).sum(axis=0) * count / len(cycle))
