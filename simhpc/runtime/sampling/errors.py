"""How far the time of a sampled loop may be off. The runtimes add up the parts that apply to them."""

import math
from typing import Any

import numpy as np
import scipy  # which loads scipy.special on first use
from numpy.typing import NDArray

from simhpc.program.randomness import Interruptions
from simhpc.runtime.sampling.samples import Sample, combined

CONFIDENCE = 0.998
BATCHES = 16  # Steps are added up in so many runs, since neighbours make up for each other.
LEAST_IF_RANDOM = 4  # steps of a class, to see how they scatter
ROUNDING = 1e-6  # relative; times that scatter less are the same


def scatter(times: NDArray[np.float64], sample: Sample, random: bool) -> float:
    """The error, in seconds, from taking the `times` of a few steps for those of their class.

    If they are `random`, it is a confidence interval. Otherwise steps differ only in how they overlap with their
    neighbours, and it is two standard errors. A drift within a class counts in full.
    """
    measured = sample.omitted > 0
    times, omitted = times[measured], sample.omitted[measured]
    _, classes, counts = np.unique(sample.classes[measured], return_inverse=True, return_counts=True)
    means, alike = (np.bincount(classes, times) / counts)[classes], counts[classes]
    repeated = alike > 1
    residuals = ((times - means) * np.sqrt(alike / np.maximum(alike - 1, 1)))[repeated]
    if not np.abs(residuals).sum() > ROUNDING * times.sum():
        return 0.0
    factors = np.sqrt(omitted * (omitted + 1))  # the steps that are left out scatter too
    count = min(len(residuals) if random else max(len(residuals) // 2, 2), BATCHES)

    def batched_squares(values: NDArray[np.float64]) -> float:
        return sum(batch.sum() ** 2 for batch in np.array_split(values, count))

    variance = batched_squares(residuals * factors[repeated])
    if random:  # A class's residuals add up to nothing, so a batch hides the scatter of as much of it as it holds.
        batch = np.arange(len(residuals)) * count // len(residuals)
        together = combined(batch, classes[repeated])
        hidden = (np.bincount(together)[together] - 1) / (alike[repeated] - 1)
        variance += float((residuals * factors[repeated]) ** 2 @ hidden)
    # A class with a single step is taken to scatter as the others do.
    variance += batched_squares(residuals) / np.sum(means[repeated] ** 2) * np.sum((times * factors)[~repeated] ** 2)
    freedom = min(len(times) - len(counts), BATCHES - 1)
    width = scipy.special.stdtrit(freedom, (1 + CONFIDENCE) / 2) if random else 2.0
    return float(max(width * np.sqrt(variance), _drift(times[repeated], omitted[repeated], classes[repeated])))


def _drift(times: NDArray[np.float64], omitted: NDArray[np.float64], classes: NDArray[np.intp]) -> float:
    """The difference that it would make to go by the later half of each class, and not by its earlier half."""
    total = 0.0
    for steps in np.split(np.argsort(classes, kind="stable"), np.unique_counts(classes).counts.cumsum())[:-1]:
        early, late = np.array_split(times[steps], 2)
        total += (late.mean() - early.mean()) * omitted[steps].sum()
    return abs(total)


def missed(interruptions: Interruptions | None, work_s: float, ratio: float) -> float:
    """The error from interruptions that are too rare for a sample to scatter by them.

    The steps that are left out have `work_s` on all PEs together, and are `ratio` times as many as the measured ones.
    """
    if not interruptions:
        return 0.0
    expected, odds = work_s / interruptions.interval, 1 / (1 - CONFIDENCE)
    # It is no more than all those in the steps that are left out, or than as many as a sample may miss by luck.
    return interruptions.duration * min(expected + math.log1p(expected * odds), math.log(odds) * (ratio + 1))


def unseen(stagger_s: Any, sampled_s: float) -> Any:
    """The share of contention that a sample misses, as PEs that are `stagger_s` apart take turns in a short one."""
    return np.minimum(stagger_s / sampled_s, 1.0) ** 2 if sampled_s else 1.0
