"""`auto`: one readable formula for each series, which is what predicts, and a 90% interval around it.

`exact` finds the series that obey a law to the last digit. For the others, `forecast` weighs noisy laws against a mere
`trend`, `targets` adds that forecast to the measurements, and `search` finds the simplest formula through both.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from simhpc.modeling.auto.learnt import Learnt
from simhpc.modeling.auto.positive import PositiveFits
from simhpc.modeling.formula import Array, terms_of, text
from simhpc.modeling.series import FittedBatch, Prediction, SeriesBatch, SeriesModel, by_row, equal_rows

NEGLIGIBLE = 1e-30  # values this far below the largest of their series count as zero


class AutoFits:
    """Relative error means nothing at a zero, so each series is fitted on its positive values."""

    def __init__(self, batch: SeriesBatch, learnt: Learnt) -> None:
        tiny = np.abs(batch.values) < NEGLIGIBLE * batch.values.max(axis=1, keepdims=True)
        self.batch = batch = batch._replace(values=np.where(tiny, 0, batch.values))
        positive = batch.values > 0
        self.parts = []
        for rows in equal_rows(positive):
            columns = np.flatnonzero(positive[rows[0]])
            ends_in_zeros = batch.points.shape[1] == 1 and not positive[rows[0], -2:].any()
            if len(columns) >= 3 and not ends_in_zeros:
                self.parts.append(FittedBatch(rows, batch.take(rows, columns), partial(PositiveFits, learnt=learnt)))
        self.by_row = by_row(self.parts)

    def predict(self, points: Array) -> Prediction:
        # With too few positive values for a law, the nearest one is repeated and the interval allows linear growth.
        measured, values = self.batch.points, self.batch.values.clip(0)
        nearest = (np.log(points[:, None] / measured) ** 2).sum(axis=2).argmin(axis=1)
        growth = (points / measured.max(axis=0)).clip(1).prod(axis=1)
        value = values[:, nearest]
        high = np.outer(values.max(axis=1), growth)
        bounds = np.stack([value, np.zeros_like(value), high])
        for part in self.parts:
            bounds[:, part.rows] = part.predict(points)
        zero = self.batch.values <= 0
        for axis in range(points.shape[1]):
            # Zero wherever a parameter is at most some value, as messages are on one rank.
            x = self.batch.points[:, axis]
            first_positive = np.where(zero, np.inf, x).min(axis=1, keepdims=True)
            last_zero = np.where(x < first_positive, x, -np.inf).max(axis=1, keepdims=True)
            bounds[:, (points[:, axis] <= last_zero) & (first_positive < np.inf)] = 0
            zero = zero & (x >= first_positive)
        bounds[1, zero.any(axis=1)] = 0
        return Prediction(*bounds)

    def describe(self, row: int, names: Sequence[str]) -> SeriesModel:
        zeros = int((self.batch.values[row] <= 0).sum())
        zeros_note = f"zero or less at {zeros} of {len(self.batch.points)} points"
        if row not in self.by_row:
            terms = terms_of(self.batch.values[row, -1:].clip(0), np.zeros((1, len(names), 2)))
            notes = []
            if self.batch.values[row].any():
                notes.append(f"{zeros_note}, which leaves no law to fit: the nearest value is repeated")
            return SeriesModel(text(terms, names), "constant", terms, notes=notes)
        part, index = self.by_row[row]
        description = part.describe(index, names)
        if zeros:
            description.notes.append(f"{zeros_note}; fitted on the others")
        return description
