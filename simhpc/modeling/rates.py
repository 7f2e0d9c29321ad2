"""A rate, such as ns/day, is fitted through its reciprocal: times add up from parts, and rates don't."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from simhpc.modeling.formula import Array, Term, text
from simhpc.modeling.series import Fits, Prediction, SeriesBatch, SeriesModel


class RateFits:
    def __init__(self, batch: SeriesBatch, fit: Callable[[SeriesBatch], Fits]) -> None:
        self._costs = fit(SeriesBatch(batch.points, 1 / batch.values, batch.errors / batch.values**2))

    def predict(self, points: Array) -> Prediction:
        value, low, high = self._costs.predict(points)
        with np.errstate(all="ignore"):
            return Prediction(1 / value, 1 / high, 1 / low)

    def describe(self, row: int, names: Sequence[str]) -> SeriesModel:
        cost = self._costs.describe(row, names)
        cost = replace(cost, alternatives=[f"1 / ({formula})" for formula in cost.alternatives])
        if len(cost.terms) > 1:
            return replace(cost, formula=f"1 / ({cost.formula})", terms=[], reciprocal_terms=cost.terms)
        terms = [
            Term(1 / c, tuple(0 - i for i in powers), tuple(0 - j for j in logs)) for c, powers, logs in cost.terms
        ]
        return replace(cost, formula=text(terms, names), terms=terms)
