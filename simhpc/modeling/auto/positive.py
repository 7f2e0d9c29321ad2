"""The models of series whose values are all positive."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from simhpc.modeling.auto.evidence import DOUBLINGS
from simhpc.modeling.auto.exact import ROUNDING, exact_laws
from simhpc.modeling.auto.flat import SIGNIFICANCE, chance_if_flat
from simhpc.modeling.auto.forecast import Z90
from simhpc.modeling.auto.grid import noisy_laws
from simhpc.modeling.auto.laws import Formulas
from simhpc.modeling.auto.learnt import Learnt
from simhpc.modeling.auto.rivals import AHEAD, rivals
from simhpc.modeling.auto.search import summary
from simhpc.modeling.auto.targets import targets, width_at
from simhpc.modeling.formula import Array, Indices, Term, terms_of, text
from simhpc.modeling.series import Prediction, SeriesBatch, SeriesModel, chunks

GOOD_FIT = 0.1  # a formula within this relative error of a measurement, or within its noise, describes it
PROOF = 4  # points that prove an exact law
OTHERWISE = 1.5  # a rival is worth naming if it predicts this factor more or less


class PositiveFits:
    def __init__(self, batch: SeriesBatch, learnt: Learnt) -> None:
        self.scale = np.exp(np.log(batch.values).mean(axis=1, keepdims=True))
        self.batch = batch = SeriesBatch(batch.points, batch.values / self.scale, batch.errors / self.scale)
        series, (count, parameters) = len(batch.values), batch.points.shape
        self.widths = np.full((series, parameters, 2, len(DOUBLINGS)), ROUNDING)
        with np.errstate(all="ignore"):  # a law that cannot hold gives NaN, and so is left out
            self.formulas, held = exact_laws(batch)
            self.exact = held > 0
            self.chance_if_flat = np.where(held, ~self.formulas.exponents.any(axis=(1, 2, 3)), chance_if_flat(batch))
            to_the_digit = (np.abs(self.formulas.at(batch.points) / batch.values - 1) < ROUNDING).all(axis=1)
            if len(unproven := np.flatnonzero(~to_the_digit | (held < PROOF))):
                self._forecast(unproven, learnt)
            self.errors = np.log(self.formulas.at(batch.points).clip(1e-30) / batch.values)
        self.noise = self.widths[..., 0].mean(axis=(1, 2))
        self.first = np.zeros(series, np.intp)  # the smallest run from which on the formula holds
        if parameters == 1:
            good = np.abs(self.errors) <= np.maximum(GOOD_FIT, 2 * self.noise)[:, None]
            self.first = count - np.where(held, held, np.cumprod(good[:, ::-1], axis=1).sum(axis=1).clip(1))
        self.described = np.arange(count) >= self.first[:, None]

    def _forecast(self, rows: Indices, learnt: Learnt) -> None:
        """Give these series their intervals, and formulas unless they are exact."""
        runs, self.widths[rows] = targets(self.batch.take(rows), learnt)
        exact, (count, parameters) = self.exact[rows], self.batch.points.shape
        flat = ~exact & (self.chance_if_flat[rows] > SIGNIFICANCE)
        level = np.average(np.log(runs.values[:, -count:]), axis=1, weights=runs.weights[:, -count:])
        self.formulas.coefficients[rows[flat], 0] = np.exp(level[flat])
        changing = np.flatnonzero(~exact & ~flat)
        if parameters > 1 and len(changing):
            laws, holds = noisy_laws(self.batch.take(rows[changing]))
            self.formulas.put(rows[changing[holds]], laws.take(holds))
            changing = changing[~holds]
        if len(changing):
            self.formulas.put(rows[changing], summary(runs.take(changing)))
        if parameters == 1:  # where a formula leaves the forecast, that stays possible
            ahead = slice(len(DOUBLINGS))
            apart = np.log(self.formulas.take(rows).at(runs.points[ahead]) / runs.values[:, ahead])
            self.widths[rows, 0] += np.stack([apart, -apart], axis=1).clip(0)

    def predict(self, points: Array) -> Prediction:
        measured = np.log2(self.batch.points)
        outside = np.maximum(np.log2(points) - measured.max(axis=0), measured.min(axis=0) - np.log2(points)).clip(0)
        # Between the runs, a formula is as far off as it is at them.
        scatter = Z90 * np.sqrt((self.errors**2 * self.described).sum(axis=1) / self.described.sum(axis=1))
        squares = np.maximum(self.noise, scatter)[:, None, None] ** 2
        for axis, doublings in enumerate(outside.T):
            widths = self.widths[:, axis]
            squares = squares + (width_at(widths, doublings) ** 2 - widths[..., :1] ** 2).clip(0)
        below, above = np.sqrt(squares).swapaxes(0, 1).clip(max=100)
        value = self.formulas.at(points).clip(0, 1e100)
        if self.first.any():
            early = (self.first[:, None] > 0) & (points[:, 0] < self.batch.points[self.first])
            between, gap = self._interpolated(points[:, 0])
            value = np.where(early, between, value)
            below, above = np.where(early, np.hypot([below, above], gap), [below, above])
        with np.errstate(all="ignore"):
            return Prediction(*(value * self.scale * factor for factor in (1, np.exp(-below), np.exp(above))))

    def _interpolated(self, x: Array) -> tuple[Array, Array]:
        """On straight lines between the runs that the formula misses, and how far off that may be, in logarithms."""
        at, x = np.log(self.batch.points[:, 0]), np.log(x)
        logs = np.log(self.batch.values) + self.errors * self.described
        left = (at.searchsorted(x) - 1).clip(0, len(at) - 2)
        share = (x - at[left]) / (at[left + 1] - at[left])
        step = logs[:, left + 1] - logs[:, left]
        gap = np.abs(step * np.minimum(share, 1 - share)) / 2
        return np.exp((logs[:, left] + share * step).clip(-200, 200)), gap.clip(max=100)

    @cached_property
    def _rivals(self) -> list[Formulas]:
        """The rivals that differ from our formula, and zero in place of the others."""
        if self.batch.points.shape[1] > 1:
            return []
        found = [Formulas.zeros(len(self.first), 1) for _ in range(2)]
        ahead, rough = AHEAD * self.batch.points[-1:], np.flatnonzero(self.noise > ROUNDING)
        with np.errstate(all="ignore"):
            for rows in (rough[some] for some in chunks(len(rough), 400)):
                for kept, rival in zip(found, rivals(self.batch.take(rows)), strict=True):
                    apart = np.abs(np.log(rival.at(ahead) / self.formulas.take(rows).at(ahead)))[:, 0]
                    differing = np.flatnonzero(apart > np.log(OTHERWISE))
                    kept.put(rows[differing], rival.take(differing))
        return found

    def _terms(self, formulas: Formulas, row: int) -> list[Term]:
        return terms_of(formulas.coefficients[row] * self.scale[row], formulas.exponents[row])

    def _before(self, row: int, names: Sequence[str]) -> str:
        if self.exact[row] and self.first[row] >= 3:
            with np.errstate(all="ignore"):
                law, held = exact_laws(self.batch.take(np.array([row]), slice(self.first[row])))
            if held[0] == self.first[row]:
                terms = terms_of(law.coefficients[0] * self.scale[row], law.exponents[0])
                return f"before that, {text(terms, names)} fits the runs, which predictions interpolate"
        return "smaller runs are interpolated"

    def describe(self, row: int, names: Sequence[str]) -> SeriesModel:
        terms = self._terms(self.formulas, row)
        errors = np.abs(np.expm1(self.errors[row, self.first[row] :]))
        family = "normal form" if any(any(term.powers + term.logs) for term in terms) else "constant"
        if family != "constant" and len(terms) == 1 and not any(terms[0].logs):
            family = "power law"
        notes = []
        if self.first[row]:
            start = f"{names[0]} = {self.batch.points[self.first[row], 0]:.12g}"
            notes.append(f"the formula holds from {start} on; {self._before(row, names)}")
        elif len(names) > 1 and errors.mean() > GOOD_FIT:
            notes.append(f"the formula is nearest to the largest runs, and misses others by more than {GOOD_FIT:.0%}")
        scores = {
            "mape_pct": 100 * float(errors.mean()),
            "noise_pct": 100 * float(self.noise[row]) / Z90,
            "trend_probability": 1 - float(self.chance_if_flat[row]),
        }
        others = [text(self._terms(rival, row), names) for rival in self._rivals if rival.coefficients[row, 0]]
        return SeriesModel(text(terms, names), family, terms, scores, notes, list(dict.fromkeys(others)))
