"""`auto`: one readable formula, chosen from a Bayesian average over explanations, and that average's interval."""

from collections.abc import Sequence

import numpy as np

from simhpc.modeling.auto.departures import NOISE
from simhpc.modeling.auto.evidence import positions
from simhpc.modeling.auto.laws import behind
from simhpc.modeling.auto.posterior import posterior
from simhpc.modeling.formula import Array, Indices, Term, evaluate, number, terms_of, text
from simhpc.modeling.series import Block, Description, Prediction, chunks, equal_rows, lines

LEVEL = 0.9  # of the prediction interval
HORIZONS = (2, 4, 8)  # the formula is chosen to predict this many times beyond the data
ANCHOR = 2.0  # and, with this weight, to pass through the largest run
BEHIND = 0.5  # and through the second largest
LEAN = 0.8  # in relative error, too much costs more than too little
REACH = 2.0  # but less so beyond this error of the logarithm, or a rough series would be predicted near zero
LOWEST = 6.0  # a formula more than this factor below the median forecast is a last resort
# So is one that keeps less than KEPT of the least slope (up to linear) of a series that rose at every step, and by a
# factor of STEADY in all.
KEPT = 0.75
STEADY = 1.5
LAST_RESORT = 100
AS_GOOD = 1.01  # of formulas whose expected error is within this factor of the least, the most probable is taken
FLAT = 0.7  # a constant this probable is preferred to any trend
# Real programs meet new bottlenecks that no measurement hints at. A series that departs from its law by more than
# about ROUGH gets this much more standard deviation of its logarithm for each doubling beyond the data.
SURPRISE = 0.1
ROUGH = 0.01
ROUNDING = 1e-5  # profiles print about six digits, so no interval is narrower
NEGLIGIBLE = 1e-30  # values this far below the largest of their series count as zero
RIVAL = 1.5  # another formula is worth naming if it predicts this factor more or less
FOLLOWS = 0.1  # a formula within this relative error of a measurement describes it


class _Positive:
    """The models of series whose values are all positive."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.scale = np.exp(np.log(block.values).mean(axis=1, keepdims=True))
        self.logs = np.log(block.values / self.scale)
        self.largest = block.points.max(axis=0)
        self.least_rise = np.column_stack([self._least_rise(axis) for axis in range(len(self.largest))])
        with np.errstate(all="ignore"):  # a law that cannot hold gives NaN, and so no weight
            self.posterior = posterior(Block(block.points, np.exp(self.logs), block.errors / self.scale))
        self.chosen = np.concatenate([self._choose(rows) for rows in self._chunks(len(HORIZONS))])

    def _least_rise(self, axis: int) -> Array:
        """For the series that rise steadily along a parameter, the least slope of any step. Otherwise NaN."""
        along = lines(self.block.points, axis)
        steps = [np.diff(self.logs[:, line]) for line in along]
        widths = np.hstack([np.diff(np.log(self.block.points[line, axis])) for line in along])
        least = (np.hstack(steps) / widths).min(axis=1, initial=np.inf)
        steep = np.any([step.sum(axis=1) > np.log(STEADY) for step in steps], axis=0)
        return np.where(steep & (least > 0), least, np.nan)

    def _chunks(self, points: int) -> list[slice]:
        return list(chunks(len(self.logs), self.posterior.coefficients[0].size * (points + len(self.block.points))))

    def _choose(self, rows: slice) -> Indices:
        count = len(self.largest)
        ahead = np.vstack([self.largest * horizon ** np.eye(count) for horizon in HORIZONS])
        points = np.vstack([ahead, behind(self.block.points), self.largest])
        mean, spread, formula = (part.astype(np.float32) for part in self._forecast(rows, points))
        loss = np.zeros(mean.shape[:2])
        for at, weight in enumerate([1] * len(ahead) + [BEHIND] * count + [ANCHOR * count]):
            apart = formula[:, :, None, at] - mean[:, None, 1:, at]
            error = np.sqrt(apart**2 + spread[:, None, 1:, at] ** 2)
            if at < len(points) - 1:
                error *= 1 + LEAN * apart / (1 + (apart / REACH) ** 2)
                median = np.median(mean[:, 1:, at], axis=1, keepdims=True)
                loss += LAST_RESORT * (median - formula[:, :, at] - np.log(LOWEST)).clip(0)
            loss += weight * error.mean(axis=2)
        slope = (formula[..., :count] - formula[..., -1:]) / np.log(HORIZONS[0])
        loss += LAST_RESORT * (slope < KEPT * self.least_rise[rows, None].clip(max=1)).sum(axis=2)
        found = self.posterior
        free = np.array([bool(regime.kriging.free) for regime in found.regimes])[found.regime[rows]]
        constant = ~free & ~found.exponents[rows].any(axis=(2, 3, 4))
        loss[(found.flat[rows, None] >= FLAT) & ~constant] = np.inf
        good = loss <= AS_GOOD * loss.min(axis=1, keepdims=True)
        return np.where(good, found.probability[rows], -1).argmax(axis=1)

    def _forecast(self, rows: slice, points: Array) -> tuple[Array, Array, Array]:
        """As [series, draw, point]: the log prediction, the scale of its Student's t, and the log of the formula."""
        found, count = self.posterior, len(self.block.points)
        parts = found.coefficients[rows, :, :, None] * evaluate(
            found.exponents[rows], np.vstack([self.block.points, points])
        )
        with np.errstate(all="ignore"):
            curve = parts.sum(axis=2)
            law = np.log(curve.clip(1e-100, 1e100))
            shares = np.nan_to_num(parts / curve[:, :, None]).clip(-1e3, 1e3)
        mean, variance, formula = np.empty((3, *curve.shape[:2], len(points)))
        for index in np.unique(found.regime[rows]):
            kriging, start = found.regimes[index]
            at = np.nonzero(found.regime[rows] == index)
            logs, noise = self.logs[rows][at[0]], found.noise[rows][at][:, None]
            weights, relative = kriging.at(positions(points, self.largest))
            ahead, residuals = law[at][:, count:], (logs - law[at][:, :count])[:, start:]
            expected = ahead + residuals @ weights.T
            formula[at] = ahead + residuals @ (kriging.basis(positions(points, self.largest)) @ kriging.to_trend).T
            squared = noise**2 * relative

            # The proportions of a sum's terms are uncertain too.
            sums = np.flatnonzero(found.coefficients[rows][at][:, 1:].any(axis=1))
            if len(sums):
                share = shares[at[0][sums], at[1][sums], 1:]
                seen = share[..., start:count] @ kriging.contrasts() / noise[sums, None]
                lever = share[..., count:] - share[..., start:count] @ weights.T
                precision = seen @ seen.mT + np.eye(share.shape[1])
                squared[sums] += (lever * np.linalg.solve(precision, lever)).sum(axis=1)
            if start:
                x = np.log(self.block.points[:, 0])
                early = np.log(points[:, 0]) < x[start]
                joins = np.array([np.interp(np.log(points[early, 0]), x, unit) for unit in np.eye(count)])
                expected[:, early] = logs @ joins
                # Between two measurements of an earlier regime, anything from one to the other is possible.
                squared[:, early] = noise**2 + (logs**2 @ joins - (logs @ joins) ** 2).clip(0) / 4
                squared[:, early] += (x[0] - np.log(points[early, 0])).clip(0) ** 2
            mean[at], variance[at] = expected, squared
        return mean, np.sqrt(variance), formula

    def predict(self, points: Array) -> Prediction:
        logs = np.empty((3, len(self.logs), len(points)))
        for rows in self._chunks(len(points)):
            mean, spread, _ = self._forecast(rows, points)
            value = mean[np.arange(len(mean)), self.chosen[rows]]
            doublings = positions(points, self.largest).clip(0).sum(axis=1)
            steps = np.array([regime.kriging.departure.step for regime in self.posterior.regimes])
            noise = np.median(self.posterior.noise[rows] * steps[self.posterior.regime[rows]], axis=1)[:, None, None]
            spread = np.sqrt(spread**2 + (SURPRISE * np.tanh(noise / ROUGH) * doublings) ** 2)
            low, high = _interval(mean[:, 1:], spread[:, 1:], self.posterior.freedom[rows, 1:, None])
            logs[:, rows] = value, np.minimum(low, value - ROUNDING), np.maximum(high, value + ROUNDING)
        return Prediction(*np.where(logs < -200, 0, np.exp(logs.clip(max=300)) * self.scale))

    def terms(self, row: int, draw: int) -> list[Term]:
        found = self.posterior
        kriging, start = found.regimes[found.regime[row, draw]]
        coefficients, exponents = found.coefficients[row, draw], found.exponents[row, draw].copy()
        curve = coefficients @ evaluate(exponents, self.block.points[start:])
        level, *slopes = kriging.to_trend @ (self.logs[row, start:] - np.log(curve))
        exponents[0, kriging.free, 0] = slopes
        level -= np.log(self.largest[list(kriging.free)]) @ slopes
        return terms_of(coefficients * np.exp(level) * self.scale[row], exponents)

    def describe(self, row: int, names: Sequence[str]) -> Description:
        found, draw, points = self.posterior, self.chosen[row], self.block.points
        kriging, start = found.regimes[found.regime[row, draw]]
        terms = self.terms(row, draw)
        ratio = _value(terms, points) / self.block.values[row]
        missed = np.flatnonzero(~(np.abs(ratio - 1) <= max(FOLLOWS, 3 * found.noise[row, draw])))
        family = "power law" if kriging.free else "normal form" if found.exponents[row, draw].any() else "constant"

        notes = []
        if start:
            note = f"the behaviour changes: the formula holds from {names[0]} = {number(points[start, 0])} on"
            if start >= 3:
                earlier = _Positive(self.block.take(np.array([row]), slice(start)))
                note += f"; before that, {text(earlier.terms(0, earlier.chosen[0]), names)}"
            notes.append(note)
        elif kriging.departure != NOISE and len(missed):
            notes.append("the formula describes the largest runs; at smaller ones, predictions follow the measurements")
        scores = {
            "mape_pct": 100 * np.abs(ratio[start:] - 1).mean(),
            "noise_pct": 100 * found.noise[row, draw],
            "trend_probability": 1 - min(found.flat[row], 1),
        }
        return Description(text(terms, names), family, terms, scores, notes, self._rivals(row, names))

    def _rivals(self, row: int, names: Sequence[str]) -> list[str]:
        """The formulas of up to two other laws that hold a tenth of the posterior each, and predict otherwise."""
        found = self.posterior
        laws = [
            (found.regimes[regime].kriging.free, exponents.tobytes())
            for regime, exponents in zip(found.regime[row], found.exponents[row], strict=True)
        ]
        shares = {law: laws[1:].count(law) / len(laws[1:]) for law in laws if law != laws[self.chosen[row]]}
        ahead = self.largest[None] * HORIZONS[-1]
        ours, rivals = _value(self.terms(row, self.chosen[row]), ahead)[0], []
        for law in sorted((law for law in shares if shares[law] >= 0.1), key=lambda law: -shares[law]):
            terms = self.terms(row, laws.index(law))
            if not ours / RIVAL < _value(terms, ahead)[0] < ours * RIVAL:
                rivals.append(text(terms, names))
        return rivals[:2]


def _value(terms: list[Term], points: Array) -> Array:
    exponents = np.array([(term.powers, term.logs) for term in terms]).mT
    return np.array([term.coefficient for term in terms]) @ evaluate(exponents, points)


def _interval(mean: Array, spread: Array, freedom: Array) -> Array:
    """The central interval of an even mixture of Student's t along axis 1, by bisection.

    Each t is replaced by the one with 2 degrees of freedom and about the same 95% point, whose CDF is algebraic.
    Three degrees of freedom are added for what is known beforehand about the size of noise.
    """
    freedom = freedom + 3
    width = spread * (1.645 + 1.524 / freedom + 3.42 / freedom**2 + 1.4 / freedom**3)
    width = width.clip(1e-12)
    tail = np.array([-LEVEL, LEVEL])[:, None, None]
    low = np.stack([(mean - width).min(axis=1), (mean + width).min(axis=1)])
    high = np.stack([(mean - width).max(axis=1), (mean + width).max(axis=1)])
    squared = 2 * (width / 2.92) ** 2
    for _ in range(16):
        middle = (low + high) / 2
        apart = middle[:, :, None] - mean
        below = (apart / np.sqrt(squared + apart**2)).mean(axis=2) < tail
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2


class AutoFits:
    """Relative error means nothing at a zero, so each series is fitted on its positive values."""

    def __init__(self, block: Block) -> None:
        tiny = np.abs(block.values) < NEGLIGIBLE * block.values.max(axis=1, keepdims=True)
        self.block = block = block._replace(values=np.where(tiny, 0, block.values))
        positive = block.values > 0
        self.parts: list[tuple[Indices, Indices, _Positive]] = []
        self.home: dict[int, tuple[Indices, _Positive, int]] = {}
        for rows in equal_rows(positive):
            at = np.flatnonzero(positive[rows[0]])
            ended = block.points.shape[1] == 1 and not positive[rows[0], -2:].any()
            if len(at) >= 3 and not ended:
                some = block.take(rows, at)
                axes = np.flatnonzero(np.ptp(some.points, axis=0))
                fits = _Positive(some._replace(points=some.points[:, axes]))
                self.parts.append((rows, axes, fits))
                self.home |= {row: (axes, fits, index) for index, row in enumerate(rows.tolist())}

    def predict(self, points: Array) -> Prediction:
        # With too few positive values for a law, the nearest one is repeated and the interval allows linear growth.
        measured, values = self.block.points, self.block.values.clip(0)
        nearest = (np.log(points[:, None] / measured) ** 2).sum(axis=2).argmin(axis=1)
        growth = (points / measured.max(axis=0)).clip(1).prod(axis=1)
        value, high = values[:, nearest], np.outer(values.max(axis=1), growth)
        found = np.stack([value, np.zeros_like(value), high])
        for rows, axes, fits in self.parts:
            found[:, rows] = fits.predict(points[:, axes])
        zero = self.block.values <= 0
        for axis in range(points.shape[1]):
            # Zero wherever a parameter is at most some value, as messages are on one rank.
            x = self.block.points[:, axis]
            first = np.where(zero, np.inf, x).min(axis=1, keepdims=True)
            found[
                :, points[:, axis] <= np.where(x < first, x, -np.inf).max(axis=1, keepdims=True) * (first < np.inf)
            ] = 0
            zero = zero & (x >= first)
        found[1, zero.any(axis=1)] = 0
        return Prediction(*found)

    def describe(self, row: int, names: Sequence[str]) -> Description:
        zeros = int((self.block.values[row] <= 0).sum())
        count = f"zero or less at {zeros} of {len(self.block.points)} points"
        if row not in self.home:
            terms = terms_of(self.block.values[row, -1:].clip(0), np.zeros((1, len(names), 2)))
            notes = (
                [f"{count}, which leaves no law to fit: the nearest value is repeated"]
                if self.block.values[row].any()
                else []
            )
            return Description(text(terms, names), "constant", terms, notes=notes)
        axes, fits, index = self.home[row]
        description = fits.describe(index, [names[axis] for axis in axes])
        description.terms[:] = [widened(term, axes, len(names)) for term in description.terms]
        if zeros:
            description.notes.append(f"{count}; fitted on the others")
        return description


def widened(term: Term, axes: Indices, parameters: int) -> Term:
    """A term in some of the parameters, as one in all of them."""
    exponents = np.zeros((2, parameters))
    exponents[:, axes] = term.powers, term.logs
    return Term(term.coefficient, tuple(exponents[0].tolist()), tuple(exponents[1].tolist()))
