"""What the runs of a series in one parameter say about each law and each trend, whatever other programs do."""

import math
from typing import NamedTuple

import numpy as np

from simhpc.modeling.auto.laws import TERM_PENALTY, Laws, Runs, fit_laws, known_laws
from simhpc.modeling.auto.trend import Trends, follow
from simhpc.modeling.formula import Array, evaluate
from simhpc.modeling.series import SeriesBatch

DOUBLINGS = np.arange(5.0)  # beyond the largest run, at which forecasts are made
RECENT = 4  # steps, that tell how steadily a series rises
LEAST_NOISE = 1e-5
CONFIRMING_POINTS = 3  # a noisy law wants this many more points than it has terms


class LawEvidence(NamedTuple):
    """Each is [series, law, ...]."""

    log_likelihood: Array
    noise: Array
    terms: Array
    oddity: Array  # the penalty of its factors
    lacking: Array  # points, of those that would confirm it
    turn: Array  # how far its slope beyond the largest run differs from that before it
    upturn: Array  # the square of the slope that it gains far ahead; if it rose twice at the end, only up to linear
    ahead: Array  # [..., doubling], as the logarithm of its ratio to the largest run


class Evidence(NamedTuple):
    laws: LawEvidence
    trends: Trends
    least_slope: Array  # [series], of all its steps
    mean_slope: Array  # [series], of the recent steps
    steadiness: Array  # [series], their net change over the sum of their sizes: 1 for a rise, -1 for a fall


def evidence(batch: SeriesBatch) -> Evidence:
    x, values, standard_error = batch.points[:, 0], batch.values / batch.values[:, -1:], batch.relative_error()
    runs, steps = Runs(batch.points, values, np.ones_like(values)), np.diff(np.log(values))
    by_size = [_law_evidence(laws, runs, standard_error) for laws in known_laws(x)[: len(x) - 1]]
    recent = steps[:, -RECENT:]
    return Evidence(
        LawEvidence(*(np.concatenate(part, axis=1) for part in zip(*by_size, strict=True))),
        follow(np.log(x), np.log(values), standard_error),
        (steps / np.diff(np.log(x))).min(axis=1),
        recent.sum(axis=1) / np.log(x[-1] / x[-1 - recent.shape[1]]),
        recent.sum(axis=1) / np.abs(recent).sum(axis=1).clip(LEAST_NOISE),
    )


def _law_evidence(laws: Laws, runs: Runs, standard_error: Array) -> LawEvidence:
    count, terms = len(runs.points), laws.exponents.shape[2]
    fit, spare = fit_laws(laws, runs, signed=False), count - terms
    variance = np.maximum(fit.squares / spare, standard_error[:, None] ** 2) + LEAST_NOISE**2
    # The noise and the coefficients are integrated out. Beforehand, a term may be any share of the largest run.
    leeway = np.minimum(-np.log(fit.determinant / count), -(terms - 1) * np.log(2 * np.pi * variance))
    log_likelihood = math.lgamma(spare / 2) + (leeway - np.log(count) - spare * np.log(np.pi * spare * variance)) / 2

    around = evaluate(laws.exponents[0], runs.points[-1] * 2 ** np.append(DOUBLINGS, -1)[:, None])
    curve = np.log((fit.coefficients.swapaxes(0, 1) @ around).swapaxes(0, 1))
    slopes = np.diff(curve[..., [-1, 0, 2, 3, 4]]) / np.log([2, 4, 2, 2])
    before, next_up, far_ahead = slopes[..., 0], slopes[..., 1], slopes[..., 3]
    turn, has_risen = np.abs(next_up - before), (np.diff(runs.values[:, -3:]) > 0).all(axis=1, keepdims=True)
    upturn = np.where(has_risen, far_ahead.clip(0, 1) - before.clip(0, 1), far_ahead).clip(0) ** 2
    possible = np.isfinite(fit.penalty + log_likelihood + turn)
    return LawEvidence(
        np.where(possible, log_likelihood, -np.inf),
        np.sqrt(variance),
        np.full(possible.shape, terms),
        np.broadcast_to(laws.penalty - terms * TERM_PENALTY, possible.shape),
        np.full(possible.shape, max(CONFIRMING_POINTS - spare, 0)),
        np.where(possible, turn, 0),
        np.where(possible, upturn, 0),
        np.where(possible[..., None], curve[..., :-1], 0),
    )
