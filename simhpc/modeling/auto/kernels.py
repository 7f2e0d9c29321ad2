"""The residuals of a law: noise, outliers, and drift that grows with the distance from the largest run.

They are a Gaussian process for log(value / law) over positions, which are log2(parameter / its largest measured value).
Drift is a random walk of the level or of the slope that starts at the largest run. The law is therefore the behaviour
*there*, small runs count for less the more drift there is, and uncertainty grows with the distance of an extrapolation.
The algebra is universal kriging (Rasmussen and Williams, Gaussian Processes for Machine Learning, section 2.7).
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from simhpc.gaussian_process import GaussianProcess
from simhpc.modeling.formula import Array


class ResidualKernel(NamedTuple):
    """Variances are relative to that of the noise, and those of drift are for one doubling."""

    prior: float  # its weight before any data
    level: float = 0  # variance of the level's drift
    slope: float = 0  # variance of the slope's drift
    last: float = 0  # variance of an outlier at the largest value
    first: float = 0  # variance of an outlier at the smallest value
    shared: float = 0  # variance of what all runs with one value of a parameter have in common, such as their nodes
    interaction: float = 0  # how far the drift along one parameter differs between values of the others
    axes: tuple[int, ...] = (0,)  # the parameters along which all this happens

    @property
    def doubling_sd(self) -> float:
        """The standard deviation one doubling away."""
        return (1 + self.level + self.slope / 3 + self.shared) ** 0.5

    def covariance(self, a: Array, b: Array, smallest: Array) -> Array:
        """Without the noise, at positions that broadcast against each other. The last axis is the parameter."""
        overlap = np.where(a * b > 0, np.minimum(np.abs(a), np.abs(b)), 0)
        drift = self.level * overlap + self.slope * overlap**2 * (3 * np.maximum(np.abs(a), np.abs(b)) - overlap) / 6
        drift *= 1 + self.interaction * (overlap.sum(axis=-1, keepdims=True) - overlap)
        drift += (a == b) * (self.shared + self.last * (a == 0) + self.first * (a == smallest))
        return drift[..., self.axes].sum(axis=-1)


WHITE_NOISE = ResidualKernel(0.3)
DRIFT_MODELS = (
    ResidualKernel(0.15, level=1, slope=0.2),
    ResidualKernel(0.3, level=20),
    ResidualKernel(0.3, level=20, slope=8),
)
OUTLIER_MODELS = (ResidualKernel(0.04, level=0.5, last=100), ResidualKernel(0.04, level=0.5, last=1e4))


def residual_kernels(parameters: int) -> list[ResidualKernel]:
    if parameters == 1:
        return [WHITE_NOISE, *DRIFT_MODELS, *OUTLIER_MODELS]
    all_axes = tuple(range(parameters))
    # Along all parameters or one, and in much the same way at all values of the others, or not.
    variants = [(all_axes, 0.5, 1.0)]  # axes, interaction, shared
    for axis in all_axes:
        variants += [((axis,), 0.5, 1.0), ((axis,), 0.0, 10.0)]
    drifts = [
        drift._replace(prior=drift.prior / len(variants), axes=axes, interaction=interaction, shared=shared)
        for drift in DRIFT_MODELS
        for axes, interaction, shared in variants
    ]
    # Precise measurements of a product of curves, none of which follows a law.
    products = [
        ResidualKernel(0.1, ratio, ratio / 10, first=first * ratio, shared=ratio, interaction=1 / ratio, axes=all_axes)
        for ratio in (3, 30, 1000)
        for first in (0, 100)
    ]
    return [WHITE_NOISE, *drifts, *products, *(outlier._replace(axes=all_axes) for outlier in OUTLIER_MODELS)]


def free_exponents(parameters: int) -> list[tuple[int, ...]]:
    """The sets of parameters whose exponent a power law may take from the data."""
    sizes = range(1, parameters + 1) if parameters <= 3 else (1, parameters)
    return [axes for size in sizes for axes in combinations(range(parameters), size)]


class ResidualProcess(GaussianProcess):
    """One kernel, observed with noise of variance 1 at one set of positions."""

    def __init__(self, kernel: ResidualKernel, positions: Array) -> None:
        self.kernel, self.positions = kernel, positions
        super().__init__(np.eye(len(positions)) + self.covariance(positions[:, None], positions[None]))

    def covariance(self, a: Array, b: Array) -> Array:
        return self.kernel.covariance(a, b, self.positions.min(axis=0))


class Kriging:
    """A process around a law whose level is free, and so are its exponents along `free`."""

    def __init__(self, process: ResidualProcess, free: tuple[int, ...] = ()) -> None:
        self.process, self.kernel, self.free = process, process.kernel, free
        self._basis = self.basis(process.positions)
        self._q, r = np.linalg.qr(process.whiten @ self._basis)
        self.to_trend = np.linalg.solve(r, self._q.T @ process.whiten)  # residuals to log level and exponents
        self._trend_covariance = np.linalg.inv(r.T @ r)
        self.log_normalizer = process.log_normalizer - np.log(np.abs(np.diag(r))).sum()

    def basis(self, positions: Array) -> Array:
        return np.column_stack([np.ones(len(positions)), np.log(2) * positions[:, self.free]])

    def contrasts(self) -> Array:
        """Residuals times this have lost their trend and their correlation."""
        whiten = self.process.whiten
        return whiten.T - (whiten.T @ self._q) @ self._q.T

    def predict(self, positions: Array) -> tuple[Array, Array]:
        """Weights that turn residuals into the expected residual there, and a new measurement's relative variance."""
        process = self.process
        cross_covariance = process.covariance(positions[:, None], process.positions[None])
        weights, variance = process.condition(cross_covariance, 1 + process.covariance(positions, positions))
        variance = np.maximum(variance, 1)
        unexplained = self.basis(positions) - weights @ self._basis
        variance += ((unexplained @ self._trend_covariance) * unexplained).sum(axis=1)
        return weights + unexplained @ self.to_trend, variance
