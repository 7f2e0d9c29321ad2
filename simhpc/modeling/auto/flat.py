"""Whether a series changes at all, or is only noise around a constant."""

import numpy as np
import scipy  # which loads scipy.special on first use

from simhpc.modeling.formula import Array
from simhpc.modeling.series import SeriesBatch

SIGNIFICANCE = 0.03  # the share of flat series that get a trend
MOST_NOISE = 0.2  # runs that differ by more are not the same run with noise


def chance_if_flat(batch: SeriesBatch) -> Array:
    """How often noise alone would show so clear a slope on logarithmic axes: the p-value of the F-test."""
    logs = np.log(batch.values) - np.log(batch.values).mean(axis=1, keepdims=True)
    design = np.log(batch.points) - np.log(batch.points).mean(axis=0)
    slopes = np.linalg.matrix_rank(design)
    explained = ((logs @ design @ np.linalg.pinv(design.T @ design) @ design.T) ** 2).sum(axis=1)
    total, freedom = (logs**2).sum(axis=1), max(len(design) - slopes - 1, 1)
    noise = np.maximum((total - explained) / freedom, batch.relative_error() ** 2).clip(1e-30)
    return np.where(
        total / (len(design) - 1) < MOST_NOISE**2, scipy.special.fdtrc(slopes, freedom, explained / slopes / noise), 0
    )
