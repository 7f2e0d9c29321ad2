"""Calibrating a simulation on measured runs, and the error to expect of it elsewhere. See docs/reference/own-runs.md.

A simulated time has two parts, work and the rest, and each gets a factor. What they leave unexplained is a Gaussian
process over the logarithm of the cores, so the nearest runs count most and the interval widens with the distance.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.optimize import least_squares
from scipy.special import softmax

Array = NDArray[np.float64]

# Standard deviations of logarithms, before any run is seen.
FACTOR_SPREAD = np.array([1.0, 0.5])  # of the factors on work and on the rest
SERIES_SPREAD = 0.1  # of one problem's departure from the others
DRIFT = 0.1  # of the change in that departure over one doubling of the cores
NOISE = 0.05  # of one run
STRAY, STRAY_CHANCE = 0.5, 0.03  # of a run that went wrong, and the share of such runs
SUSPECTS = 8  # runs that are tried as the stray one
FREEDOM = 4  # those spreads count as so many runs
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


class _Reading(NamedTuple):
    """The fit for one assumption about each run's noise. Its arrays are of logarithms."""

    evidence: float
    factors: Array
    centre: Array
    variance: Array
    surprise: Array  # of each run, given the others


def guide(known: Sequence[Point], measured: Sequence[float], targets: Sequence[Point]) -> Guide:
    points, n = [*known, *targets], len(known)
    parts = np.array([[one.simulated * one.work_share, one.simulated * (1 - one.work_share)] for one in points])
    doublings = np.log2([one.cores for one in points])
    doublings -= doublings.min()
    same = np.array([[one.series == other.series for other in points] for one in points])
    # Half of the drift is the machine's and shared, and half is a problem's own.
    covariance = SERIES_SPREAD**2 * same + DRIFT**2 * np.minimum.outer(doublings, doublings) * (1 + same) / 2

    # Either all runs are sound or one is a stray, and each of those readings counts by its evidence.
    observed = np.log(measured)
    sound = _read(parts, covariance, observed, np.full(n, NOISE))
    suspects = np.argsort(-sound.surprise, kind="stable")[:SUSPECTS]
    readings = [
        sound,
        *(_read(parts, covariance, observed, np.where(np.arange(n) == at, STRAY, NOISE)) for at in suspects),
    ]
    evidence, factors, centres, variances = (np.array([one[field] for one in readings]) for field in range(4))
    weights = softmax(evidence + np.log([1, *[STRAY_CHANCE] * len(suspects)]))
    centre, factors = weights @ centres, np.exp(weights @ factors)
    reach = stats.t.ppf((1 + COVERAGE) / 2, FREEDOM + n) * np.sqrt(weights @ (variances + (centres - centre) ** 2))
    return Guide(factors, parts[:n] @ factors, np.exp(centre), np.exp(centre - reach), np.exp(centre + reach))


def _read(parts: Array, covariance: Array, observed: Array, noise: Array) -> _Reading:
    n = len(observed)
    whiten = np.linalg.inv(np.linalg.cholesky(covariance[:n, :n] + np.diag(noise**2)))

    def residuals(logs: Array) -> Array:
        return observed - np.log(parts[:n] @ np.exp(logs))

    fit = least_squares(lambda logs: np.append(whiten @ residuals(logs), logs / FACTOR_SPREAD), np.zeros(2))
    precision, curvature = whiten.T @ whiten, fit.jac.T @ fit.jac
    weights, scaled = precision @ residuals(fit.x), parts * np.exp(fit.x)
    slopes, across = scaled / scaled.sum(axis=1, keepdims=True), covariance[n:, :n]
    unsettled = slopes[n:] - across @ precision @ slopes[:n]
    variance = np.diag(covariance)[n:] + NOISE**2 - (across @ precision * across).sum(axis=1)
    variance += (unsettled @ np.linalg.inv(curvature) * unsettled).sum(axis=1)
    return _Reading(
        evidence=np.log(np.diag(whiten)).sum() - np.linalg.slogdet(curvature)[1] / 2 - fit.cost,  # Laplace's
        factors=fit.x,
        centre=np.log(scaled[n:].sum(axis=1)) + across @ weights,
        # Runs that disagree with the simulation more than was expected widen the interval.
        variance=variance * max((FREEDOM + 2 * fit.cost) / (FREEDOM + n), 1),
        surprise=weights**2 / np.diag(precision),
    )
