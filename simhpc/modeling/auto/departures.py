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


class Departure(NamedTuple):
    """Variances are relative to that of the noise, and those of drift are for one doubling."""

    weight: float  # prior
    level: float = 0  # variance of the level's drift
    slope: float = 0  # and of the slope's
    last: float = 0  # variance of a mishap at the largest value alone
    first: float = 0  # and of a different behaviour at the smallest
    shared: float = 0  # variance of what all runs with one value of a parameter have in common, such as their nodes
    interaction: float = 0  # how far the drift along one parameter differs between values of the others
    axes: tuple[int, ...] = (0,)  # the parameters along which all this happens

    @property
    def step(self) -> float:
        """The standard deviation one doubling away."""
        return (1 + self.level + self.slope / 3 + self.shared) ** 0.5

    def covariance(self, a: Array, b: Array, smallest: Array) -> Array:
        """Without the noise, at positions that broadcast against each other. The last axis is the parameter."""
        near = np.where(a * b > 0, np.minimum(np.abs(a), np.abs(b)), 0)
        drift = self.level * near + self.slope * near**2 * (3 * np.maximum(np.abs(a), np.abs(b)) - near) / 6
        drift *= 1 + self.interaction * (near.sum(axis=-1, keepdims=True) - near)
        drift += (a == b) * (self.shared + self.last * (a == 0) + self.first * (a == smallest))
        return drift[..., self.axes].sum(axis=-1)


NOISE = Departure(0.3)
DRIFTS = (Departure(0.15, level=1, slope=0.2), Departure(0.3, level=20), Departure(0.3, level=20, slope=8))
MISHAPS = (Departure(0.04, level=0.5, last=100), Departure(0.04, level=0.5, last=1e4))


def departures(parameters: int) -> list[Departure]:
    if parameters == 1:
        return [NOISE, *DRIFTS, *MISHAPS]
    every = tuple(range(parameters))
    # Along all parameters or one, and in much the same way at all values of the others, or not.
    ways = [(every, 0.5, 1.0)]
    ways += [((axis,), between, shared) for axis in every for between, shared in ((0.5, 1.0), (0.0, 10.0))]
    drifts = [
        drift._replace(weight=drift.weight / len(ways), axes=axes, interaction=interaction, shared=shared)
        for drift in DRIFTS
        for axes, interaction, shared in ways
    ]
    # Precise measurements of a product of curves, none of which follows a law.
    products = [
        Departure(0.1, ratio, ratio / 10, first=first * ratio, shared=ratio, interaction=1 / ratio, axes=every)
        for ratio in (3, 30, 1000)
        for first in (0, 100)
    ]
    return [NOISE, *drifts, *products, *(mishap._replace(axes=every) for mishap in MISHAPS)]


def free_exponents(parameters: int) -> list[tuple[int, ...]]:
    """The sets of parameters whose exponent a power law may take from the data."""
    sizes = range(1, parameters + 1) if parameters <= 3 else (1, parameters)
    return [axes for size in sizes for axes in combinations(range(parameters), size)]


class Process:
    """One departure on one set of positions."""

    def __init__(self, departure: Departure, positions: Array) -> None:
        self.departure, self.positions = departure, positions
        root = np.linalg.cholesky(np.eye(len(positions)) + self.covariance(positions[:, None], positions[None]))
        self.whiten = np.linalg.inv(root)
        self.log_volume = np.log(np.diag(root)).sum()

    def covariance(self, a: Array, b: Array) -> Array:
        return self.departure.covariance(a, b, self.positions.min(axis=0))


class Kriging:
    """A process around a law whose level is free, and so are its exponents along `free`."""

    def __init__(self, process: Process, free: tuple[int, ...] = ()) -> None:
        self.process, self.departure, self.free = process, process.departure, free
        self._basis = self.basis(process.positions)
        self._q, r = np.linalg.qr(process.whiten @ self._basis)
        self.to_trend = np.linalg.solve(r, self._q.T @ process.whiten)  # residuals to log level and exponents
        self._trend_covariance = np.linalg.inv(r.T @ r)
        self.log_volume = process.log_volume + np.log(np.abs(np.diag(r))).sum()

    def basis(self, positions: Array) -> Array:
        return np.column_stack([np.ones(len(positions)), np.log(2) * positions[:, self.free]])

    def contrasts(self) -> Array:
        """Residuals times this have lost their trend and their correlation."""
        whiten = self.process.whiten
        return whiten.T - (whiten.T @ self._q) @ self._q.T

    def at(self, positions: Array) -> tuple[Array, Array]:
        """Weights that turn residuals into the expected residual there, and a new measurement's relative variance."""
        process = self.process
        shared = process.covariance(positions[:, None], process.positions[None]) @ process.whiten.T
        weights = shared @ process.whiten
        unexplained = self.basis(positions) - weights @ self._basis
        variance = np.maximum(1 + process.covariance(positions, positions) - (shared**2).sum(axis=1), 1)
        variance += ((unexplained @ self._trend_covariance) * unexplained).sum(axis=1)
        return weights + unexplained @ self.to_trend, variance
