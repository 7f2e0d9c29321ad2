"""Where a series stands at its largest run, if it follows no law: its level and its slope on logarithmic axes.

The slope wanders at random from one run to the next, and each run has noise of its own. A Kalman filter follows the
series once for each pair of how much it may bend and how noisy it may be.
"""

from typing import NamedTuple

import numpy as np

from simhpc.modeling.formula import Array

# The standard deviations of the slope's change over a factor of e, and of a run's relative noise.
BEND, NOISE = (grid.ravel() for grid in np.meshgrid(np.geomspace(0.01, 1.28, 8), np.geomspace(0.002, 0.486, 6)))


class Trends(NamedTuple):
    """Each is [series, pair of BEND and NOISE]."""

    level: Array
    slope: Array
    level_variance: Array
    slope_variance: Array
    log_likelihood: Array


def follow(x: Array, y: Array, standard_error: Array) -> Trends:
    """`x[point]` and `y[series, point]` are logarithms, and `standard_error[series]` is that of the repetitions."""
    noise = np.maximum(NOISE, standard_error[:, None]) ** 2
    level, slope, log_likelihood = y[:, :1] + 0 * noise, 0 * noise, 0 * noise
    level_variance, covariance, slope_variance = noise, 0 * noise, 1 + 0 * noise
    for step, measured in zip(np.diff(x), y.T[1:], strict=True):
        level = level + step * slope
        level_variance = level_variance + 2 * step * covariance + step**2 * slope_variance + BEND**2 * step**3 / 3
        covariance = covariance + step * slope_variance + BEND**2 * step**2 / 2
        slope_variance = slope_variance + BEND**2 * step

        surprise, variance = measured[:, None] - level, level_variance + noise
        log_likelihood = log_likelihood - (surprise**2 / variance + np.log(2 * np.pi * variance)) / 2
        level = level + level_variance / variance * surprise
        slope = slope + covariance / variance * surprise
        slope_variance = slope_variance - covariance**2 / variance
        level_variance, covariance = level_variance * noise / variance, covariance * noise / variance
    return Trends(level, slope, level_variance, slope_variance, log_likelihood)
