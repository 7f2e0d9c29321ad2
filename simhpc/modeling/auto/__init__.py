"""`auto`: one readable formula, chosen from a Bayesian average over hypotheses, and that average's interval.

A hypothesis is a scaling law (`laws`) with a model of its residuals (`kernels`). `evidence` scores each one and
`posterior` samples them. This module picks the sampled formula with the least expected loss, and predicts.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from simhpc.modeling.auto.evidence import positions
from simhpc.modeling.auto.kernels import WHITE_NOISE
from simhpc.modeling.auto.laws import second_largest
from simhpc.modeling.auto.posterior import posterior
from simhpc.modeling.formula import Array, Indices, Term, evaluate, number, terms_of, text
from simhpc.modeling.series import FittedBatch, Prediction, SeriesBatch, SeriesModel, by_row, chunks, equal_rows, lines

COVERAGE = 0.9  # of the prediction interval

# The loss by which the formula is chosen.
HORIZONS = (2, 4, 8)  # errors count at these multiples of the largest run, each with weight 1
LARGEST_RUN_WEIGHT = 2.0
SECOND_LARGEST_RUN_WEIGHT = 0.5
ASYMMETRY = 0.8  # in relative error, too much costs more than too little
ASYMMETRY_RANGE = 2.0  # in log error; without it, a rough series would be predicted near zero
VIOLATION_LOSS = 100  # the loss of a formula that breaks one of the next two limits
MAX_UNDERSHOOT = 6.0  # the factor by which it may lie below the median forecast
MIN_SLOPE_SHARE = 0.75  # the share that it must keep of the least slope (up to linear) of a series that rises steadily
STEADY_RISE = 1.5  # a series rises steadily if it does at every step, and by this factor in all
LOSS_TIE = 1.01  # of formulas whose expected loss is within this factor of the least, the most probable is taken
CONSTANT_PROBABILITY = 0.7  # a constant this probable is preferred to any trend

# Real programs meet new bottlenecks that no measurement hints at. A series that departs from its law by more than
# about ROUGH_NOISE gets this much more standard deviation of its logarithm for each doubling beyond the data.
EXTRAPOLATION_SD = 0.1
ROUGH_NOISE = 0.01
ROUNDING = 1e-5  # profiles print about six digits, so no interval is narrower
NEGLIGIBLE = 1e-30  # values this far below the largest of their series count as zero
ALTERNATIVE_FACTOR = 1.5  # another formula is worth naming if it predicts this factor more or less
GOOD_FIT = 0.1  # a formula within this relative error of a measurement describes it


class _PositiveFits:
    """The models of series whose values are all positive."""

    def __init__(self, batch: SeriesBatch) -> None:
        self.batch = batch
        self.scale = np.exp(np.log(batch.values).mean(axis=1, keepdims=True))
        self.logs = np.log(batch.values / self.scale)
        self.largest = batch.points.max(axis=0)
        self.least_rise = np.column_stack([self._least_rise(axis) for axis in range(len(self.largest))])
        with np.errstate(all="ignore"):  # a law that cannot hold gives NaN, and so no weight
            self.posterior = posterior(SeriesBatch(batch.points, np.exp(self.logs), batch.errors / self.scale))
        self.chosen = np.concatenate([self._choose(rows) for rows in self._chunks(len(HORIZONS))])

    def _least_rise(self, axis: int) -> Array:
        """For the series that rise steadily along a parameter, the least slope of any step. Otherwise NaN."""
        along = lines(self.batch.points, axis)
        steps = [np.diff(self.logs[:, line]) for line in along]
        widths = np.hstack([np.diff(np.log(self.batch.points[line, axis])) for line in along])
        least = (np.hstack(steps) / widths).min(axis=1, initial=np.inf)
        steep = np.any([step.sum(axis=1) > np.log(STEADY_RISE) for step in steps], axis=0)
        return np.where(steep & (least > 0), least, np.nan)

    def _chunks(self, points: int) -> Iterator[slice]:
        return chunks(len(self.logs), self.posterior.coefficients[0].size * (points + len(self.batch.points)))

    def _choose(self, rows: slice) -> Indices:
        """For each series, the draw whose formula has the least loss, averaged over all the draws."""
        count = len(self.largest)
        ahead = np.vstack([self.largest * horizon ** np.eye(count) for horizon in HORIZONS])
        points = np.vstack([ahead, second_largest(self.batch.points), self.largest])
        mean, spread, formula = (part.astype(np.float32) for part in self._forecast(rows, points))
        loss = np.zeros(mean.shape[:2])
        weights = [1] * len(ahead) + [SECOND_LARGEST_RUN_WEIGHT] * count + [LARGEST_RUN_WEIGHT * count]
        for index, weight in enumerate(weights):
            apart = formula[:, :, None, index] - mean[:, None, 1:, index]
            error = np.sqrt(apart**2 + spread[:, None, 1:, index] ** 2)
            if index < len(points) - 1:
                error *= 1 + ASYMMETRY * apart / (1 + (apart / ASYMMETRY_RANGE) ** 2)
                median = np.median(mean[:, 1:, index], axis=1, keepdims=True)
                loss += VIOLATION_LOSS * (median - formula[:, :, index] - np.log(MAX_UNDERSHOOT)).clip(0)
            loss += weight * error.mean(axis=2)
        slope = (formula[..., :count] - formula[..., -1:]) / np.log(HORIZONS[0])
        loss += VIOLATION_LOSS * (slope < MIN_SLOPE_SHARE * self.least_rise[rows, None].clip(max=1)).sum(axis=2)
        sample = self.posterior
        free = np.array([bool(regime.kriging.free) for regime in sample.regimes])[sample.regime[rows]]
        constant = ~free & ~sample.exponents[rows].any(axis=(2, 3, 4))
        loss[(sample.constant_probability[rows, None] >= CONSTANT_PROBABILITY) & ~constant] = np.inf
        good = loss <= LOSS_TIE * loss.min(axis=1, keepdims=True)
        return np.where(good, sample.probability[rows], -1).argmax(axis=1)

    def _forecast(self, rows: slice, points: Array) -> tuple[Array, Array, Array]:
        """As [series, draw, point]: the mean and spread of the log prediction's Student's t, and the log formula."""
        sample = self.posterior
        count = len(self.batch.points)
        terms = evaluate(sample.exponents[rows], np.vstack([self.batch.points, points]))
        terms *= sample.coefficients[rows, :, :, None]
        with np.errstate(all="ignore"):
            curve = terms.sum(axis=2)
            law = np.log(curve.clip(1e-100, 1e100))
            shares = np.nan_to_num(terms / curve[:, :, None]).clip(-1e3, 1e3)
        where = positions(points, self.largest)
        mean, variance, formula = np.empty((3, *curve.shape[:2], len(points)))
        for index in np.unique(sample.regime[rows]):
            kriging, start = sample.regimes[index]
            draws = np.nonzero(sample.regime[rows] == index)
            logs = self.logs[rows][draws[0]]
            noise = sample.noise[rows][draws][:, None]
            weights, relative_variance = kriging.predict(where)
            ahead = law[draws][:, count:]
            residuals = (logs - law[draws][:, :count])[:, start:]
            expected = ahead + residuals @ weights.T
            formula[draws] = ahead + residuals @ (kriging.basis(where) @ kriging.to_trend).T
            draw_variance = noise**2 * relative_variance

            # The proportions of a sum's terms are uncertain too.
            sums = np.flatnonzero(sample.coefficients[rows][draws][:, 1:].any(axis=1))
            if len(sums):
                share = shares[draws[0][sums], draws[1][sums], 1:]
                observed = share[..., start:count] @ kriging.contrasts() / noise[sums, None]
                sensitivity = share[..., count:] - share[..., start:count] @ weights.T
                precision = observed @ observed.mT + np.eye(share.shape[1])
                draw_variance[sums] += (sensitivity * np.linalg.solve(precision, sensitivity)).sum(axis=1)
            if start:
                x = np.log(self.batch.points[:, 0])
                early = np.log(points[:, 0]) < x[start]
                interpolation = np.array([np.interp(np.log(points[early, 0]), x, unit) for unit in np.eye(count)])
                expected[:, early] = logs @ interpolation
                # Between two measurements of an earlier regime, anything from one to the other is possible.
                draw_variance[:, early] = noise**2 + (logs**2 @ interpolation - (logs @ interpolation) ** 2).clip(0) / 4
                draw_variance[:, early] += (x[0] - np.log(points[early, 0])).clip(0) ** 2
            mean[draws], variance[draws] = expected, draw_variance
        return mean, np.sqrt(variance), formula

    def predict(self, points: Array) -> Prediction:
        doubling_sd = np.array([regime.kriging.kernel.doubling_sd for regime in self.posterior.regimes])
        logs = np.empty((3, len(self.logs), len(points)))
        for rows in self._chunks(len(points)):
            mean, spread, _ = self._forecast(rows, points)
            value = mean[np.arange(len(mean)), self.chosen[rows]]
            doublings = positions(points, self.largest).clip(0).sum(axis=1)
            noise = np.median(self.posterior.noise[rows] * doubling_sd[self.posterior.regime[rows]], axis=1)
            unforeseen = EXTRAPOLATION_SD * np.tanh(noise[:, None, None] / ROUGH_NOISE) * doublings
            spread = np.sqrt(spread**2 + unforeseen**2)
            low, high = _interval(mean[:, 1:], spread[:, 1:], self.posterior.freedom[rows, 1:, None])
            logs[:, rows] = value, np.minimum(low, value - ROUNDING), np.maximum(high, value + ROUNDING)
        return Prediction(*np.where(logs < -200, 0, np.exp(logs.clip(max=300)) * self.scale))

    def terms(self, row: int, draw: int) -> list[Term]:
        sample = self.posterior
        kriging, start = sample.regimes[sample.regime[row, draw]]
        coefficients, exponents = sample.coefficients[row, draw], sample.exponents[row, draw].copy()
        curve = coefficients @ evaluate(exponents, self.batch.points[start:])
        level, *slopes = kriging.to_trend @ (self.logs[row, start:] - np.log(curve))
        exponents[0, kriging.free, 0] = slopes
        level -= np.log(self.largest[list(kriging.free)]) @ slopes
        return terms_of(coefficients * np.exp(level) * self.scale[row], exponents)

    def describe(self, row: int, names: Sequence[str]) -> SeriesModel:
        sample, points = self.posterior, self.batch.points
        draw = self.chosen[row]
        kriging, start = sample.regimes[sample.regime[row, draw]]
        terms = self.terms(row, draw)
        ratio = _value(terms, points) / self.batch.values[row]
        missed = np.flatnonzero(~(np.abs(ratio - 1) <= max(GOOD_FIT, 3 * sample.noise[row, draw])))
        family = "normal form" if sample.exponents[row, draw].any() else "constant"
        if kriging.free:
            family = "power law"

        notes = []
        if start:
            note = f"the behaviour changes: the formula holds from {names[0]} = {number(points[start, 0])} on"
            if start >= 3:
                earlier = _PositiveFits(self.batch.take(np.array([row]), slice(start)))
                note += f"; before that, {text(earlier.terms(0, earlier.chosen[0]), names)}"
            notes.append(note)
        elif kriging.kernel != WHITE_NOISE and len(missed):
            notes.append("the formula describes the largest runs; at smaller ones, predictions follow the measurements")
        scores = {
            "mape_pct": 100 * np.abs(ratio[start:] - 1).mean(),
            "noise_pct": 100 * sample.noise[row, draw],
            "trend_probability": 1 - min(sample.constant_probability[row], 1),
        }
        return SeriesModel(text(terms, names), family, terms, scores, notes, self._alternatives(row, names))

    def _alternatives(self, row: int, names: Sequence[str]) -> list[str]:
        """The formulas of up to two other laws that hold a tenth of the posterior each, and predict otherwise."""
        sample = self.posterior
        laws = [
            (sample.regimes[regime].kriging.free, exponents.tobytes())
            for regime, exponents in zip(sample.regime[row], sample.exponents[row], strict=True)
        ]
        shares = {law: laws[1:].count(law) / len(laws[1:]) for law in laws if law != laws[self.chosen[row]]}
        ahead = self.largest[None] * HORIZONS[-1]
        ours = _value(self.terms(row, self.chosen[row]), ahead)[0]
        alternatives = []
        for law in sorted((law for law in shares if shares[law] >= 0.1), key=lambda law: -shares[law]):
            terms = self.terms(row, laws.index(law))
            if not ours / ALTERNATIVE_FACTOR < _value(terms, ahead)[0] < ours * ALTERNATIVE_FACTOR:
                alternatives.append(text(terms, names))
        return alternatives[:2]


def _value(terms: list[Term], points: Array) -> Array:
    exponents = np.array([(term.powers, term.logs) for term in terms]).mT
    return np.array([term.coefficient for term in terms]) @ evaluate(exponents, points)


def _interval(mean: Array, spread: Array, freedom: Array) -> Array:
    """The central interval of an even mixture of Student's t along axis 1, by bisection.

    Three degrees of freedom are added for what is known beforehand about the size of noise. Each t is then replaced by
    one with 2 degrees of freedom, whose CDF is algebraic; with scipy.special.stdtr, predicting takes ten times as long.
    It is scaled to a 95% point that is above the true one by 10% at 3 degrees of freedom, and by 1% at 10.
    """
    freedom = freedom + 3
    width = (spread * (1.645 + 1.524 / freedom + 3.42 / freedom**2 + 1.4 / freedom**3)).clip(1e-12)
    tail = np.array([-COVERAGE, COVERAGE])[:, None, None]
    low = np.stack([(mean - width).min(axis=1), (mean + width).min(axis=1)])
    high = np.stack([(mean - width).max(axis=1), (mean + width).max(axis=1)])
    squared = 2 * (width / 2.92) ** 2  # 2.92 is the 95% point at 2 degrees of freedom
    for _ in range(16):
        middle = (low + high) / 2
        apart = middle[:, :, None] - mean
        below = (apart / np.sqrt(squared + apart**2)).mean(axis=2) < tail
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2


class AutoFits:
    """Relative error means nothing at a zero, so each series is fitted on its positive values."""

    def __init__(self, batch: SeriesBatch) -> None:
        tiny = np.abs(batch.values) < NEGLIGIBLE * batch.values.max(axis=1, keepdims=True)
        self.batch = batch = batch._replace(values=np.where(tiny, 0, batch.values))
        positive = batch.values > 0
        self.parts = []
        for rows in equal_rows(positive):
            columns = np.flatnonzero(positive[rows[0]])
            ends_in_zeros = batch.points.shape[1] == 1 and not positive[rows[0], -2:].any()
            if len(columns) >= 3 and not ends_in_zeros:
                self.parts.append(FittedBatch(rows, batch.take(rows, columns), _PositiveFits))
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
