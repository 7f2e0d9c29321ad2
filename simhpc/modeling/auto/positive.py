"""The models of series whose values are all positive."""

from collections.abc import Sequence

import numpy as np

from simhpc.modeling.auto.evidence import DOUBLINGS
from simhpc.modeling.auto.exact import ROUNDING, exact_laws
from simhpc.modeling.auto.flat import SIGNIFICANCE, chance_if_flat
from simhpc.modeling.auto.forecast import Z90
from simhpc.modeling.auto.learnt import Learnt
from simhpc.modeling.auto.search import simplest_formula
from simhpc.modeling.auto.targets import targets, width_at
from simhpc.modeling.formula import Array, terms_of, text
from simhpc.modeling.series import Prediction, SeriesBatch, SeriesModel

GOOD_FIT = 0.1  # a formula within this relative error of a measurement, or within its noise, describes it
SURE = 4  # points that prove an exact law


class PositiveFits:
    def __init__(self, batch: SeriesBatch, learnt: Learnt) -> None:
        self.scale = np.exp(np.log(batch.values).mean(axis=1, keepdims=True))
        self.batch = batch = SeriesBatch(batch.points, batch.values / self.scale, batch.errors / self.scale)
        series, (count, parameters) = len(batch.values), batch.points.shape
        self.widths = np.full((series, parameters, 2, len(DOUBLINGS)), ROUNDING)
        with np.errstate(all="ignore"):  # a law that cannot hold gives NaN, and so is left out
            self.formulas, held = exact_laws(batch)
            self.chance_if_flat = np.where(held, ~self.formulas.exponents.any(axis=(1, 2, 3)), chance_if_flat(batch))
            if len(rows := np.flatnonzero(held < max(count, SURE))):
                runs, self.widths[rows] = targets(batch.take(rows), learnt)
                flat = self.chance_if_flat[rows] > SIGNIFICANCE
                if len(some := np.flatnonzero((held[rows] == 0) & flat)):
                    logs, weights = np.log(batch.values[rows[some]]), runs.weights[some, -count:]
                    self.formulas.coefficients[rows[some], 0] = np.exp(np.average(logs, axis=1, weights=weights))
                if len(some := np.flatnonzero((held[rows] == 0) & ~flat)):
                    self.formulas.put(rows[some], simplest_formula(runs.take(some), signed=False)[0])
                if parameters == 1:  # a law that few points prove may be far from the forecast, which stays possible
                    ahead = slice(len(DOUBLINGS))
                    apart = np.log(self.formulas.take(rows).at(runs.points[ahead]) / runs.values[:, ahead])
                    self.widths[rows, 0] += np.stack([apart, -apart], axis=1).clip(0)
            self.errors = np.log(self.formulas.at(batch.points).clip(1e-30) / batch.values)
        self.noise = self.widths[..., 0].mean(axis=(1, 2))
        self.first = np.zeros(series, np.intp)  # the smallest run from which on the formula holds
        if parameters == 1:
            good = np.abs(self.errors) <= np.maximum(GOOD_FIT, 2 * self.noise)[:, None]
            self.first = count - np.where(held, held, np.cumprod(good[:, ::-1], axis=1).sum(axis=1).clip(1))
        self.described = np.arange(count) >= self.first[:, None]

    def predict(self, points: Array) -> Prediction:
        measured = np.log2(self.batch.points)
        outside = np.maximum(np.log2(points) - measured.max(axis=0), measured.min(axis=0) - np.log2(points)).clip(0)
        # Between the runs, a formula is as far off as it is at them.
        scatter = Z90 * np.sqrt((self.errors**2 * self.described).sum(axis=1) / self.described.sum(axis=1))
        squares = np.maximum(self.noise, scatter)[:, None, None] ** 2
        for axis, doublings in enumerate(outside.T):
            widths = self.widths[:, axis]
            squares = squares + (width_at(widths, doublings) ** 2 - widths[..., :1] ** 2).clip(0)
        below, above = np.sqrt(squares).transpose(1, 0, 2).clip(max=100)
        value = self.formulas.at(points).clip(0)
        if self.first.any():
            early = points[:, 0] < self.batch.points[self.first]
            between, gap = self._interpolated(points[:, 0])
            value = np.where(early, between, value)
            below, above = np.where(early, np.hypot([below, above], gap), [below, above])
        return Prediction(*(value * self.scale * factor for factor in (1, np.exp(-below), np.exp(above))))

    def _interpolated(self, x: Array) -> tuple[Array, Array]:
        """On straight lines between the runs that the formula misses, and how far off that may be, in logarithms."""
        at, x = np.log(self.batch.points[:, 0]), np.log(x)
        logs = np.log(self.batch.values) + self.errors * self.described
        left = (at.searchsorted(x) - 1).clip(0, len(at) - 2)
        share = (x - at[left]) / (at[left + 1] - at[left])
        step = logs[:, left + 1] - logs[:, left]
        return np.exp((logs[:, left] + share * step).clip(-200, 200)), np.abs(step * np.minimum(share, 1 - share)) / 2

    def describe(self, row: int, names: Sequence[str]) -> SeriesModel:
        terms = terms_of(self.formulas.coefficients[row] * self.scale[row], self.formulas.exponents[row])
        errors = np.abs(np.expm1(self.errors[row, self.first[row] :]))
        family = "normal form" if any(any(term.powers + term.logs) for term in terms) else "constant"
        if family != "constant" and len(terms) == 1 and not any(terms[0].logs):
            family = "power law"
        notes = []
        if self.first[row]:
            start = f"{names[0]} = {self.batch.points[self.first[row], 0]:g}"
            notes.append(f"the formula holds from {start} on; below that, predictions interpolate the measurements")
        elif len(names) > 1 and np.median(errors) > GOOD_FIT:
            notes.append("no formula fits all the runs; this one is nearest to the largest")
        scores = {
            "mape_pct": 100 * errors.mean(),
            "noise_pct": 100 * self.noise[row] / Z90,
            "trend_probability": 1 - self.chance_if_flat[row],
        }
        return SeriesModel(text(terms, names), family, terms, scores, notes)
