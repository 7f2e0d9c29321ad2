"""The algebra of Gaussian process regression, for the tuner's surrogate and `predict`.

Each of them brings its own kernel and its own mean. See Rasmussen and Williams, Gaussian Processes for Machine
Learning, section 2.2. It uses numpy.linalg because importing scipy.linalg takes longer than most fits do.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


class Conditional(NamedTuple):
    """The process at new points, given its observations."""

    weights: Array  # [new point, observation]; times the observed residuals, they give the expected residuals
    variance: Array  # [new point]


class GaussianProcess:
    """A process with mean zero, given the covariance matrix of its observations, noise included.

    It holds no observed values, so one factorisation serves every series that was measured at the same points.
    Up to a constant, the log evidence of residuals r is `log_normalizer - |whiten @ r|² / 2`.
    """

    def __init__(self, covariance: Array) -> None:
        cholesky = np.linalg.cholesky(covariance)
        self.whiten = np.linalg.inv(cholesky)  # makes residuals independent, with variance 1
        self.log_normalizer = -np.log(np.diag(cholesky)).sum()

    @property
    def precision(self) -> Array:
        """The inverse of the covariance matrix."""
        return self.whiten.T @ self.whiten

    def condition(self, cross_covariance: Array, prior_variance: Array | float) -> Conditional:
        """Predict at new points, from their covariance [new point, observation] and their variance beforehand."""
        whitened = cross_covariance @ self.whiten.T
        return Conditional(whitened @ self.whiten, prior_variance - (whitened**2).sum(axis=1))
