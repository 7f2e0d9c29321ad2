"""Series that obey a law to their last digit, as counts do: at all their points, or from some point on."""

import numpy as np

from simhpc.modeling.auto.laws import Formulas, Runs
from simhpc.modeling.auto.search import simplest_formula
from simhpc.modeling.formula import Array, Indices
from simhpc.modeling.series import SeriesBatch

ROUNDING, TYPED = 1e-5, 5e-4  # profiles print about six digits, and people type four
PRECISION = 1e-7  # of the least squares
CHANCE, ODDS = 1e-2, 100  # a law is often this close to a point by chance, and must be this much likelier than that
LAST_PIECES = (5, 4, 3)  # numbers of points at the end of a series, in which a law is looked for


def exact_laws(batch: SeriesBatch) -> tuple[Formulas, Indices]:
    """Each series' law, and the number of its last points at which that holds, which is 0 without a law."""
    series, (count, parameters) = len(batch.values), batch.points.shape
    laws = Formulas.zeros(series, parameters)
    held = np.zeros(series, np.intp)
    repeatable = ~(batch.errors > ROUNDING * batch.values).any(axis=1)
    for length in [count, *(length for length in LAST_PIECES if length < count and parameters == 1)]:
        if not len(rows := np.flatnonzero(repeatable & (held == 0))):
            break
        piece = batch.take(rows, slice(-length, None))
        weights = np.full(piece.values.shape, PRECISION**-2)
        formulas, penalty = simplest_formula(Runs(piece.points, piece.values, weights), exact=True)
        errors = np.abs(formulas.at(batch.points) / batch.values[rows] - 1)
        found = _no_coincidence(formulas, penalty, errors[:, -length:].max(axis=1), length, length == count)
        laws.put(rows[found], formulas.take(found))
        held[rows[found]] = np.cumprod(errors[found, ::-1] < TYPED, axis=1).sum(axis=1)
    return laws, held


def _no_coincidence(formulas: Formulas, penalty: Array, error: Array, points: int, whole: bool) -> np.ndarray:
    """Among hundreds of laws, one will pass close to any three points."""
    free_powers = (np.abs(formulas.exponents * 60 - np.round(formulas.exponents * 60)) > 1e-4).sum(axis=(1, 2, 3))
    spare_points = points - np.count_nonzero(formulas.coefficients, axis=1) - free_powers
    enough = spare_points >= (1 if whole else 2)  # three timings of three digits often lie on some law
    return enough & (error < TYPED) & (spare_points * np.log(CHANCE / error.clip(1e-12)) > penalty + np.log(ODDS))
