"""How a series in one parameter goes on beyond its largest run, and within which bounds.

A series either follows a law, with noise, or only has a trend, which goes on as those of real programs do. Each
explanation counts by its evidence. All values are logarithms, relative to the value of the largest run.
"""

from typing import NamedTuple

import numpy as np

from simhpc.modeling.auto.evidence import DOUBLINGS, Evidence, LawEvidence
from simhpc.modeling.auto.learnt import Learnt
from simhpc.modeling.auto.trend import BEND, NOISE
from simhpc.modeling.formula import Array

Z90 = 1.645  # standard deviations from the middle of a 90% interval to its end
SMOOTH = 1e-3  # runs that are closer than this to a law come from a formula or a simulation, and not from a timer


class Forecast(NamedTuple):
    """Each is [series, doubling]."""

    value: Array
    below: Array  # the distance to the lower end of the 90% interval
    above: Array
    doubt: Array  # the standard deviation among the laws, as far as the series follows one
    behind: Array  # how far a run that lies as far back may be from a formula for the largest


def _weights(log_weights: Array) -> tuple[Array, Array]:
    """Weights that add up to 1 in each row, and the logarithm of what they added up to."""
    largest = log_weights.max(axis=1, keepdims=True)
    weights = np.exp((log_weights - largest).clip(-50))
    total = weights.sum(axis=1, keepdims=True)
    return weights / total, largest + np.log(total)


def _mean(weights: Array, values: Array) -> Array:
    return (weights * values).sum(axis=1, keepdims=True)


def _law_odds(laws: LawEvidence, learnt: Learnt) -> Array:
    against = (
        learnt.oddity * laws.oddity
        + learnt.turn * laws.turn
        + learnt.upturn * laws.upturn
        + learnt.lacking * laws.lacking
    )
    return learnt.law + learnt.term * laws.terms - against - laws.noise / learnt.law_noise


def _trend_odds(learnt: Learnt) -> Array:
    odds = -(np.log(BEND / learnt.bend) ** 2 + np.log(NOISE / learnt.noise) ** 2) / 2
    return odds - np.log(np.exp(odds).sum())


def forecast(found: Evidence, learnt: Learnt) -> Forecast:
    laws, trends = found.laws, found.trends
    by_law, for_laws = _weights(laws.log_likelihood + _law_odds(laws, learnt))
    by_trend, for_trends = _weights(trends.log_likelihood + _trend_odds(learnt))
    lawful = _weights(np.hstack([for_laws, for_trends]))[0][:, :1]
    law_noise = _mean(by_law, laws.noise)
    real = 1 - lawful * np.exp(-law_noise / SMOOTH)

    # A fall goes on more slowly, and never beats perfect scaling. A rise goes on as far as the series rose steadily,
    # and not much more steeply than on average, since one steep step is mostly a single event.
    slope, distance = _mean(by_trend, trends.slope), DOUBLINGS * np.log(2)
    fall = -slope.clip(-1, 0)
    rise = np.minimum(slope, learnt.steeper * found.mean_slope[:, None]).clip(found.least_slope[:, None].clip(0))
    rise = rise * found.steadiness[:, None].clip(0) ** learnt.steady
    onward = (rise - learnt.kept * fall) * distance
    trend = _mean(by_trend, trends.level) + onward

    # Real programs flatten even where their runs fit a law that doesn't.
    by_formula = (by_law[:, None] @ laws.ahead)[:, 0]
    law = by_formula + real * (fall > 0) * (by_formula[:, :1] + onward - by_formula).clip(0)
    value = lawful * law + (1 - lawful) * trend

    noise = lawful * law_noise + (1 - lawful) * np.sqrt(2 * _mean(by_trend, trends.level_variance))
    among_laws = (by_law[:, None] @ (laws.ahead - by_formula[:, None]) ** 2)[:, 0]
    variance = noise**2 + lawful * among_laws + lawful * (1 - lawful) * (law - trend) ** 2
    # They also meet bottlenecks that no run hints at, the more so where they scale steeply or unevenly.
    either_way = learnt.unforeseen + learnt.rough * (1 - lawful) * np.sqrt(_mean(by_trend, BEND))
    either_way = either_way + learnt.rising * slope.clip(0, 1)
    below, above = (
        np.hypot(Z90 * np.sqrt(variance), real * growth * DOUBLINGS**learnt.widening)
        for growth in (either_way, either_way + learnt.falling * fall)
    )
    flattening = lawful * (law - by_formula) + (1 - lawful) * (1 - learnt.kept) * fall * distance
    # A formula that flattens ahead can't also keep to the steeper runs behind.
    behind = np.hypot(Z90 * noise, (1 - lawful) * (below + above) / 2) + 5 * flattening
    return Forecast(value, below + flattening, above, np.sqrt(lawful * among_laws), behind)
