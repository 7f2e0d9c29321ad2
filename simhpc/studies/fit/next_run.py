"""Which run to measure next: the smallest that clearly narrows the interval of the leading prediction."""

from typing import Any

import numpy as np

from simhpc.modeling.formula import Array
from simhpc.modeling.models import Models
from simhpc.modeling.question import int_if_whole

NARROW = 1.2  # an interval whose ends are within this factor needs no more runs
WORTHWHILE = 2 / 3  # of the interval's width, in logarithms, that may remain


def _like_the_runs(value: float, runs: Array) -> float:
    """Many programs run only on a power of two, a cube or a square, as those that were measured show."""
    if (runs % 1).any():
        return value
    if not (np.log2(runs) % 1).any():
        return float(2 ** round(np.log2(value)))
    power = next((power for power in (3, 2) if (np.round(runs ** (1 / power)) ** power == runs).all()), 1)
    return float(round(value ** (1 / power)) ** power)


def next_run(models: Models, row: int, target: Array) -> dict[str, Any] | None:
    """None if the series has no interval at `target`, or a narrow one, or if no run lies on the way there.

    An interval grows with the distance from the largest run. With the new run, the target is as far off as some
    nearer point is now, and that point's interval is the estimate.
    """
    measured = models.measured(row).points
    largest = measured.max(axis=0)
    if (measured <= 0).any() or not (distance := (target / largest).clip(1)).max() > 1:
        return None
    doublings = np.arange(1, np.ceil(np.log2(distance.max())))
    runs = np.minimum(target, largest * distance ** (doublings / np.log2(distance.max()))[:, None])
    for axis in np.flatnonzero(distance > 1):
        runs[:, axis] = [_like_the_runs(value, measured[:, axis]) for value in runs[:, axis]]
    runs = runs[(runs > largest).any(axis=1) & (runs < target).any(axis=1) & (runs <= target).all(axis=1)]
    as_far = np.where(distance > 1, largest * target / runs, target)
    _, low, high = (part[row] for part in models.predict(np.vstack([target, as_far])))
    if not (len(runs) and (low > 0).all() and high[0] > NARROW * low[0]):
        return None
    now, *then = np.log(high / low)
    best = next((index for index, width in enumerate(then) if width <= WORTHWHILE * now), len(then) - 1)
    return {
        "point": {name: int_if_whole(value) for name, value in zip(models.parameters, runs[best], strict=True)},
        "interval_factor": float(f"{np.exp(now):.4g}"),
        "expected_interval_factor": float(f"{np.exp(then[best]):.4g}"),
    }
