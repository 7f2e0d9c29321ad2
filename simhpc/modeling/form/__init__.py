"""`--model`: the coefficients of a user's own formula, by least squares in relative error."""

from collections.abc import Sequence
from itertools import islice, product

import numpy as np
import scipy  # which loads its parts on first use

from simhpc.modeling.form.expression import Expression
from simhpc.modeling.formula import Array
from simhpc.modeling.series import Prediction, SeriesBatch, SeriesModel

POOR_FIT = 0.1  # the mean relative error from which on a note says that the form is wrong
GUESSES = (1.0, -1.0, 0.5, 0.1, 2.0, 1e-2, 1e-3, 1e-5, 10.0, 100.0, 1e4)  # for a coefficient such as an exponent
MOST_GUESSES, REFINED = 1500, 3


class FormFits:
    """The coefficients that only scale a term are solved for, and only the others are searched."""

    def __init__(self, batch: SeriesBatch, form: Expression) -> None:
        self.batch, self.form = batch, form
        self.linear = self._linear_coefficients()
        self.others = [index for index in range(len(form.coefficients)) if index not in self.linear]
        self.weights = 1 / np.abs(batch.values).clip(1e-3 * np.abs(batch.values).mean(axis=1, keepdims=True) + 1e-300)
        with np.errstate(all="ignore"):
            searched = np.array([self._search(row) if self.others else [] for row in range(len(batch.values))])
            self.coefficients, self.errors = self._solve(searched, slice(None))

    def _at(self, coefficients: Array, points: Array) -> Array:
        """[series, point] from [series, coefficient]."""
        return np.asarray(self.form.value(list(coefficients.T[..., None]), points))

    def _linear_coefficients(self) -> list[int]:
        start, step = np.random.default_rng(0).uniform(0.3, 1.3, (2, len(self.form.coefficients)))
        linear: list[int] = []
        for index in range(len(start)):
            moved = np.isin(np.arange(len(start)), [*linear, index])
            # Far apart, so that the kink of a maximum lies between them.
            low, middle, high = self._at(start + moved * step * [[-1e6], [0], [1e6]], self.batch.points)
            near = self._at((start + moved * step)[None], self.batch.points)[0]
            straight = np.allclose([middle - low, 1e6 * (near - middle)], high - middle, rtol=1e-4, atol=0)
            linear += [index] if straight and np.isfinite([low, high]).all() else []
        return linear

    def _solve(self, others: Array, rows: slice | list[int]) -> tuple[Array, Array]:
        """All the coefficients, given the `others`, and the relative errors that they leave."""
        values, weights = self.batch.values[rows], self.weights[rows]
        coefficients = np.zeros((len(others), len(self.form.coefficients)))
        coefficients[:, self.others] = others
        if self.linear:
            rest = self._at(coefficients, self.batch.points)
            units = np.eye(coefficients.shape[1])[self.linear]
            terms = np.stack(
                [(self._at(coefficients + unit, self.batch.points) - rest) * weights for unit in units], -1
            )
            terms = np.where(np.isfinite(terms), terms, 0)
            size = np.abs(terms).max(axis=1, keepdims=True).clip(1e-300)
            solved = np.linalg.pinv(terms / size) @ np.nan_to_num((values - rest) * weights)[..., None]
            coefficients[:, self.linear] = solved[..., 0] / size[:, 0]
        errors = (self._at(coefficients, self.batch.points) - values) * weights
        return coefficients, np.nan_to_num(errors, nan=1e6).clip(-1e6, 1e6)

    def _search(self, row: int) -> Array:
        typical = [*GUESSES, *self.batch.values[row, [0, -1]]]
        typical = typical[: max(int(MOST_GUESSES ** (1 / len(self.others))), 2)]
        guesses = np.array(list(islice(product(typical, repeat=len(self.others)), MOST_GUESSES)))
        best = (self._solve(guesses, [row])[1] ** 2).sum(axis=1).argsort(kind="stable")[:REFINED]
        found = [
            scipy.optimize.least_squares(
                lambda others: self._solve(others[None], [row])[1][0], guess, x_scale=np.abs(guess).clip(1e-300)
            )
            for guess in guesses[best]
        ]
        return np.asarray(min(found, key=lambda fit: fit.cost).x)

    def _gradient(self, points: Array) -> Array:
        """[series, point, coefficient], for a change of each coefficient by its own size."""
        steps = 1e-6 * np.eye(self.coefficients.shape[1])[:, None] * np.where(self.coefficients, self.coefficients, 1)
        value = self._at(self.coefficients, points)
        return np.nan_to_num(
            np.stack([self._at(self.coefficients + step, points) - value for step in steps], -1) / 1e-6
        )

    def predict(self, points: Array) -> Prediction:
        """The interval holds a new measurement if the form is true, and the errors at the runs are noise."""
        value = self._at(self.coefficients, points)
        if (freedom := len(self.batch.points) - self.coefficients.shape[1]) < 1:
            return Prediction.without_interval(value)
        noise = np.sqrt((self.errors**2).sum(axis=1, keepdims=True) / freedom)
        at_runs = self._gradient(self.batch.points) * self.weights[..., None]
        size = np.abs(at_runs).max(axis=1, keepdims=True).clip(1e-300)
        leverage = ((self._gradient(points) / size @ np.linalg.pinv(at_runs / size, 1e-5)) ** 2).sum(axis=2)
        width = scipy.special.stdtrit(freedom, 0.95) * noise * np.sqrt(leverage + value**2)
        return Prediction(value, np.where(value > 0, (value - width).clip(0), value - width), value + width)

    def describe(self, row: int, names: Sequence[str]) -> SeriesModel:
        coefficients, error = self.coefficients[row].tolist(), float(np.abs(self.errors[row]).mean())
        notes = [f"this form misses the runs by more than {POOR_FIT:.0%}, so its interval means little"]
        return SeriesModel(
            self.form.text(coefficients),
            "given",
            scores={"mape_pct": 100 * error},
            notes=notes if error > POOR_FIT else [],
            coefficients=dict(zip(self.form.coefficients, coefficients, strict=True)),
        )
