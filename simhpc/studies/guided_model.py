"""Calibrating a simulation on measured runs, and the error to expect of it elsewhere. See docs/own-runs.md.

A simulated time has two parts, work and the rest, and each gets a factor. What they leave unexplained is a Gaussian
process over the logarithm of the cores, so the nearest runs count most and the interval widens with the distance.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.optimize import least_squares

Array = NDArray[np.float64]

# Standard deviations of logarithms, before any run is seen.
FACTOR_SPREAD = np.array([1.0, 0.5])  # of the factors on work and on the rest
SERIES_SPREAD = 0.1  # of one problem's departure from the others
DRIFT = 0.1  # of the change in that departure over one doubling of the cores
NOISE = 0.05  # of one run
TAILS = 4  # degrees of freedom of the noise: now and then a run is far off
COVERAGE = 0.9


class Point(NamedTuple):
    series: Hashable
    cores: int
    simulated: float
    work_share: float


class Guide(NamedTuple):
    factors: Array  # on work, and on the rest
    fitted: Array  # the measured runs with those factors
    value: Array  # of each target
    low: Array
    high: Array


def guide(known: Sequence[Point], measured: Sequence[float], targets: Sequence[Point]) -> Guide:
    points, n = [*known, *targets], len(known)
    parts = np.array([[one.simulated * one.work_share, one.simulated * (1 - one.work_share)] for one in points])
    doublings = np.log2([one.cores for one in points])
    doublings -= doublings.min()
    same = np.array([[one.series == other.series for other in points] for one in points])
    # Half of the drift is the machine's and shared, and half is a problem's own.
    covariance = SERIES_SPREAD**2 * same + DRIFT**2 * np.minimum.outer(doublings, doublings) * (1 + same) / 2
    observed, noise = np.log(measured), np.full(n, NOISE**2)

    def residuals(logs: Array) -> Array:
        return observed - np.log(parts[:n] @ np.exp(logs))

    for _ in range(12):
        own = covariance[:n, :n] + np.diag(noise)
        whiten = np.linalg.inv(np.linalg.cholesky(own))
        fit = least_squares(lambda logs, w=whiten: np.append(w @ residuals(logs), logs / FACTOR_SPREAD), np.zeros(2))
        precision = whiten.T @ whiten
        weights = precision @ residuals(fit.x)
        # Student's noise, by reweighting: a run that the others contradict gets a larger variance.
        squares = (noise * weights) ** 2 + noise - noise**2 * np.diag(precision)
        noise = (TAILS * NOISE**2 + squares) / (TAILS + 1)

    scaled = parts * np.exp(fit.x)
    slopes, across = scaled / scaled.sum(axis=1, keepdims=True), covariance[n:, :n]
    centre = np.log(scaled[n:].sum(axis=1)) + across @ weights
    unsettled = slopes[n:] - across @ precision @ slopes[:n]
    variance = np.diag(covariance)[n:] + NOISE**2 - np.einsum("ij,jk,ik->i", across, precision, across)
    variance += np.einsum("ij,jk,ik->i", unsettled, np.linalg.inv(fit.jac.T @ fit.jac), unsettled)
    # Runs that disagree with the simulation more than was expected widen the interval.
    freedom = TAILS + n
    scale = max((TAILS + 2 * fit.cost) / freedom, 1)
    reach = stats.t.ppf((1 + COVERAGE) / 2, freedom) * np.sqrt(variance * scale)
    return Guide(np.exp(fit.x), scaled[:n].sum(axis=1), np.exp(centre), np.exp(centre - reach), np.exp(centre + reach))
