"""Other laws that fit the runs of a series about as well as any, and yet go on differently."""

import numpy as np

from simhpc.modeling.auto.laws import Formulas, Runs, fit_laws, known_laws, pick
from simhpc.modeling.formula import evaluate
from simhpc.modeling.series import SeriesBatch

AHEAD = 8  # times the largest run, where laws are compared
MARGIN = 2.0  # of the log odds, by which a rival may trail the best law
LEAST_NOISE, MOST_NOISE = 0.01, 0.15


def rivals(batch: SeriesBatch) -> list[Formulas]:
    """For series in one parameter: the plausible laws that predict least and most. They are zero where none fits."""
    count, runs = len(batch.points), Runs(batch.points, batch.values, np.ones_like(batch.values))
    groups = known_laws(batch.points[:, 0])[: min(count - 2, 2)]  # two terms would fit any three points
    fits = [fit_laws(laws, runs, signed=False) for laws in groups]
    noise = np.hstack([np.sqrt(fit.squares / count) for fit in fits])
    score = np.hstack([fit.penalty for fit in fits]) + (count - 2) * np.log(noise.clip(LEAST_NOISE))
    plausible = (score <= score.min(axis=1, keepdims=True) + MARGIN) & (noise < MOST_NOISE)
    terms = [evaluate(laws.exponents, AHEAD * batch.points[-1:])[..., 0] for laws in groups]
    ahead = np.hstack([(fit.coefficients * term).sum(axis=2) for fit, term in zip(fits, terms, strict=True)])
    extremes = [pick(groups, fits, np.where(plausible, sign * ahead, np.inf).argmin(axis=1)) for sign in (1, -1)]
    for formulas in extremes:
        formulas.coefficients[~plausible.any(axis=1)] = 0
    return extremes
