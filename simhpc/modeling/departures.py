"""How measurements may depart from a law: noise, and drift that grows with the distance from the largest run.

A departure is a Gaussian process for log(value / law) over log2 of the parameters. Drift is a random walk of the
level or of the slope that starts at the largest measured values. The law is therefore the behaviour *there*, small
runs count for less the more drift there is, and uncertainty grows with the distance of an extrapolation. The
algebra is universal kriging (Rasmussen and Williams, Gaussian Processes for Machine Learning, section 2.7).
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from simhpc.modeling.formula import Array

# (prior weight, variance of the level's drift, and of the slope's), for one doubling and relative to the noise.
DRIFTS = ((0.2, 1.0, 0.0), (0.15, 20.0, 0.0), (0.15, 0.0, 0.3), (0.1, 3.0, 5.0))
FORWARD = 0.0


class Departure(NamedTuple):
    weight: float
    level: float = 0
    slope: float = 0
    axes: tuple[int, ...] = ()  # the parameters along which it drifts
    interaction: float = 0  # how far the drift along one parameter differs between values of the others

    def covariance(self, a: Array, b: Array) -> Array:
        """Of the drift at positions that broadcast against each other; the last axis is the parameter."""
        near = np.where(a * b > 0, np.minimum(np.abs(a), np.abs(b)), 0)
        drift = self.level * near + self.slope * near**2 * (3 * np.maximum(np.abs(a), np.abs(b)) - near) / 6
        total = np.zeros(near.shape[:-1])
        for axis in self.axes:
            total += drift[..., axis] * (1 + self.interaction * (near.sum(axis=-1) - near[..., axis]))
        return total


def departures(parameters: int) -> list[Departure]:
    """Noise alone comes first."""
    every = tuple(range(parameters))
    ways = [(every, 0.0)]
    if parameters > 1:
        ways += [(every, 0.3), *(((axis,), 0.3) for axis in every)]
    drifting = [Departure(weight / len(ways), level, slope, *way) for weight, level, slope in DRIFTS for way in ways]
    return [Departure(1 - sum(weight for weight, _, _ in DRIFTS)), *drifting]


def free_exponents(parameters: int) -> list[tuple[int, ...]]:
    """The sets of parameters whose exponent a power law may take from the data."""
    sizes = range(1, parameters + 1) if parameters <= 3 else (1, parameters - 1, parameters)
    return [axes for size in sizes for axes in combinations(range(parameters), size)]


class Kriging:
    """One departure on one set of positions, with a free level, and free exponents along `free`."""

    def __init__(self, departure: Departure, positions: Array, free: tuple[int, ...] = ()) -> None:
        self.departure, self.positions, self.free = departure, positions, free
        covariance = np.eye(len(positions)) + departure.covariance(positions[:, None], positions[None])
        root = np.linalg.cholesky(covariance)
        self._whiten = np.linalg.inv(root)
        q, r = np.linalg.qr(self._whiten @ self._basis(positions), mode="complete")
        size = 1 + len(free)
        self.contrasts = self._whiten.T @ q[:, size:]  # residuals times this are independent, of equal variance
        self.to_trend = np.linalg.solve(r[:size], q[:, :size].T @ self._whiten)  # gives log level and exponents
        self._trend_covariance = np.linalg.inv(r[:size].T @ r[:size])
        self.log_volume = np.log(np.diag(root)).sum() + np.log(np.abs(np.diag(r))).sum()

    def _basis(self, positions: Array) -> Array:
        return np.column_stack([np.ones(len(positions)), np.log(2) * positions[:, self.free]])

    def at(self, positions: Array) -> tuple[Array, Array]:
        """Weights that turn residuals into the expected residual there, and a new measurement's relative variance."""
        shared = self.departure.covariance(positions[:, None], self.positions[None]) @ self._whiten.T
        weights = shared @ self._whiten
        unexplained = self._basis(positions) - weights @ self._basis(self.positions)
        variance = 1 + self.departure.covariance(positions, positions) - (shared**2).sum(axis=1)
        variance += ((unexplained @ self._trend_covariance) * unexplained).sum(axis=1)
        variance += FORWARD * positions.clip(0).sum(axis=1)
        return weights + unexplained @ self.to_trend, variance
