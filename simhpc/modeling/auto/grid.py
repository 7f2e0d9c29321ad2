"""Series in several parameters that follow one law within their noise.

A single line of runs seldom confirms a law, but many lines together do.
"""

import numpy as np

from simhpc.modeling.auto.laws import Formulas, Runs
from simhpc.modeling.auto.search import simplest_formula
from simhpc.modeling.series import SeriesBatch, lines

MOST_NOISE = 0.06
SPARE_POINTS = 10  # beyond the number of terms
MOST_CORRELATION = 0.3  # between the errors of neighbouring runs; noise has none


def noisy_laws(batch: SeriesBatch) -> tuple[Formulas, np.ndarray]:
    """Each series' best law, and whether what that leaves is only noise."""
    count, parameters = batch.points.shape
    formulas, _ = simplest_formula(Runs(batch.points, batch.values, np.full(batch.values.shape, 1e8)), exact=True)
    errors = formulas.at(batch.points) / batch.values - 1
    variance = (errors**2).mean(axis=1)
    holds = (variance < MOST_NOISE**2) & (formulas.coefficients >= 0).all(axis=1)
    holds &= np.count_nonzero(formulas.coefficients, axis=1) + SPARE_POINTS <= count
    for axis in range(parameters):
        earlier, later = np.hstack([[line[:-1], line[1:]] for line in lines(batch.points, axis)])
        if len(earlier):
            holds &= (errors[:, earlier] * errors[:, later]).mean(axis=1) < MOST_CORRELATION * variance
    return formulas, holds
