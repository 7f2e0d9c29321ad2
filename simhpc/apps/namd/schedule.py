"""The kinds of step in a NAMD cycle, and which steps stand for the others."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.apps.namd.costs import PAIRLIST_SLOWDOWN, PME_SLOWDOWN
from simhpc.apps.namd.settings import NamdSettings
from simhpc.program.objects import Steps


class Kinds(NamedTuple):
    """A mask over some step numbers for each thing that only some steps do."""

    nonbonded: NDArray[np.bool_]
    pairlists: NDArray[np.bool_]
    pme: NDArray[np.bool_]
    migration: NDArray[np.bool_]


def kinds(settings: NamdSettings, steps: NDArray[np.int64]) -> Kinds:
    cycle, every = settings.steps_per_cycle, settings.nonbonded_frequency
    nonbonded = steps % every == 0
    lifetime = every * -(-cycle // (every * settings.pairlists_per_cycle))
    pme = (steps % settings.pme_frequency == 0) & settings.pme
    return Kinds(nonbonded, steps % cycle % lifetime == 0, pme, steps % cycle == 0)


def nonbonded_scale(settings: NamdSettings, steps: NDArray[np.int64]) -> NDArray[np.float64]:
    """The nonbonded time of each step, over the mean of the steps that have any."""

    def slowdown(kind: Kinds) -> NDArray[np.float64]:
        return np.where(kind.pairlists, PAIRLIST_SLOWDOWN, 1) * np.where(kind.pme, PME_SLOWDOWN, 1)

    cycle = kinds(settings, np.arange(settings.steps_per_cycle))
    return slowdown(kinds(settings, steps)) / slowdown(cycle)[cycle.nonbonded].mean()


def every_step(count: int) -> Steps:
    """`count` steps, after one that lets the PEs drift apart as they are in a long run."""
    return Steps(np.arange(count + 1), np.minimum(np.arange(count + 1), 1.0))


def whole_cycle(settings: NamdSettings, count: float) -> Steps:
    """One cycle, which stands for `count` steps."""
    numbers, weights = every_step(settings.steps_per_cycle)
    return Steps(numbers, weights * count / settings.steps_per_cycle)


def one_of_each(settings: NamdSettings, count: float) -> Steps:
    """The first step of each kind in a cycle, weighted to stand for `count` steps.

    PME brings the PEs into step, as the start of a window does, so a plain step after it is a kind of its own.
    """
    cycle = np.arange(1, settings.steps_per_cycle + 1)
    own = np.column_stack(kinds(settings, cycle))
    fresh = (kinds(settings, cycle - 1).pme | (cycle == 1)) & ~own[:, 1:].any(axis=1)
    _, first, repeats = np.unique(np.column_stack([own, fresh]), axis=0, return_index=True, return_counts=True)
    order = np.argsort(first)
    return Steps(cycle[first[order]], repeats[order] * count / len(cycle))
