"""A surrogate model of step time over several points that set one grain, like the sides of a block."""

import math

import numpy as np
import scipy  # which loads scipy.special on first use, so a program that never needs it doesn't wait for it

from simhpc.gaussian_process import Array, GaussianProcess

# Time changes quickly with the size of the grain and slowly with its shape. For each: the standard deviation of
# log time that it explains, and the distance in grid positions over which that varies.
SIZE_SD, SIZE_LENGTH = 0.3, 1.2
SHAPE_SD, SHAPE_LENGTH = 0.2, 3.0
NOISE_SD = 0.04
CURVATURE = 0.04  # until trials say otherwise, log time rises by this times the squared distance from the best size
MAX_EXCESS = math.log(2.5)  # how much slower than this a bad trial is says nothing about the good ones


def expected_improvement(tried: Array, times: Array, candidates: Array) -> Array:
    """The share of the best time that each candidate is expected to save, by a Gaussian process over log time.

    A row of `tried` or `candidates` has each point's position, signed so that larger is coarser.
    """
    best_size = tried[times.argmin()].sum()

    def prior_mean(rows: Array) -> Array:
        return np.minimum(CURVATURE * (rows.sum(axis=1) - best_size) ** 2, MAX_EXCESS)

    residuals = np.minimum(np.log(times / times.min()), MAX_EXCESS) - prior_mean(tried)
    level = residuals.mean()
    process = GaussianProcess(_kernel(tried, tried) + NOISE_SD**2 * np.eye(len(tried)))
    weights, variance = process.condition(_kernel(candidates, tried), SIZE_SD**2 + SHAPE_SD**2)
    gain = -(prior_mean(candidates) + level + weights @ (residuals - level))
    sd = np.sqrt(np.maximum(variance, 1e-12))
    z = gain / sd
    return gain * scipy.special.ndtr(z) + sd * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def _kernel(first: Array, second: Array) -> Array:
    apart = first[:, None] - second[None]
    size = SIZE_SD**2 * np.exp(-(apart.sum(axis=2) ** 2) / (2 * SIZE_LENGTH**2))
    shape = SHAPE_SD**2 * np.exp(-(apart**2).sum(axis=2) / (2 * SHAPE_LENGTH**2))
    return size + shape
