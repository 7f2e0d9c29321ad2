"""How often to balance the load."""

import math
from collections.abc import Sequence

import numpy as np

from simhpc.errors import InputError


def balancing_period(
    period: int,
    cost: float,
    times: Sequence[float],
    *,
    at: Sequence[float] | None = None,
    before: float | None = None,
    low: int = 1,
    high: int = 1_000_000,
) -> tuple[int, str]:
    """The next period in steps, and the reason for it.

    `cost` is what the last balancing took, `times` are step times since then (at the step numbers `at`, by default
    consecutive), and `before` is the step time just before it. If step time grows by m a step, a period p wastes
    cost / p + m p / 2 a step, which is least at sqrt(2 cost / m). Until m is known, halve or double.
    """
    steps = np.arange(len(times)) if at is None else np.asarray(at, dtype=float)
    if len(steps) != len(times) or not all(0 <= x < math.inf for x in (cost, before or 0, *times, *steps)):
        raise InputError("the balancing period needs a cost and step times that are finite, and a step for each time")
    if len(steps) > 1 and len(set(steps)) == len(steps):
        rising = _count_before_plateau(np.asarray(times, dtype=float))
        growth = _growth(steps[:rising] - steps[:rising].mean(), np.asarray(times[:rising], dtype=float))
        if growth > 0:
            wanted = math.sqrt(2 * cost / growth)
            reason = f"balancing costs {cost * 1e3:.3g} ms, and each step is {growth * 1e6:.3g} µs slower than the last"
        else:
            wanted, reason = period * 2, "steps are not slowing down"
    elif before is not None and len(times):
        paid_off = (before - times[0]) * period > cost
        wanted = period / 2 if paid_off else period * 2
        reason = f"the last balancing saved {'more' if paid_off else 'less'} than it cost"
    else:
        wanted, reason = period, "nothing is measured yet"
    return round(min(max(wanted, low), high)), reason


def _count_before_plateau(times: np.ndarray) -> int:
    """How many of the times to fit. Loads can drift only so far apart, and a long period ends on that plateau."""
    nearly = times[0] + 0.8 * (times.max() - times[0])
    count = int(np.argmax(times >= nearly)) + 1
    return count if count > 3 else len(times)


def _growth(steps: np.ndarray, times: np.ndarray) -> float:
    """The least-squares slope over centred steps, or 0 if it is within two standard errors of that."""
    rises = times - times[0]
    slope = float(steps @ rises / (steps @ steps))
    residuals = rises - rises.mean() - slope * steps
    error = math.sqrt(residuals @ residuals / max(len(steps) - 2, 1) / (steps @ steps))
    return slope if slope > 2 * error else 0.0
