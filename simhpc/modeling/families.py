"""The model families of the two papers that predict NPB profiles, and their selection by MAPE.

`call-count`: Arima et al., IPSJ SIG Technical Report 2021-HPC-178 No. 19. `cache-miss`: Hasegawa et al., on L1 misses
per function. Each family fits all series at once.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from simhpc.modeling.formula import Array, Indices, Term, number, text
from simhpc.modeling.series import Prediction, SeriesBatch, SeriesModel

TIE = 1e-9  # MAPEs this close go to the earlier family


class Family(NamedTuple):
    name: str
    fit: Callable[[Array, Array], tuple[Array, Array | None]]  # coefficients [series, 3]; a MAPE if it has its own
    value: Callable[[Array, Array, Array, Array], Array]  # of x and the coefficients
    formula: Callable[[str, float, float, float], str]  # of the parameter's name and the coefficients


def mape(model: Array, values: Array) -> Array:
    """In percent. A measured zero has no relative error, so it counts as 100% unless it is met."""
    error = np.abs(model - values)
    met = error <= 1e-12 * np.abs(values).max(axis=-1, keepdims=True)
    return 100 * np.where(values == 0, ~met, error / np.abs(values)).mean(axis=-1)


def _line(x: Array, y: Array, lowest_slope: float = -np.inf) -> Array:
    """Least squares of a * x + b, as (a, b, 0); flat through a single point."""
    centred = x - x.mean()
    slope = np.maximum((y - y[:, :1]) @ centred / ((centred @ centred) or 1), lowest_slope)
    return np.stack([slope, y.mean(axis=1) - slope * x.mean(), np.zeros(len(y))], axis=1)


def _two_lines(x: Array, y: Array) -> tuple[Array, Array]:
    """Lines before and from the first maximum, scored by the mean of their MAPEs. The second predicts."""
    coefficients = _line(x, y)
    score = mape(coefficients[:, :1] * x + coefficients[:, 1:2], y)
    peaks = y.argmax(axis=1)
    for peak in np.unique(peaks[(peaks > 0) & (peaks < len(x) - 1)]):
        rows = peaks == peak
        score[rows] = 0
        for part in (slice(peak), slice(peak, None)):
            coefficients[rows] = line = _line(x[part], y[rows, part])
            score[rows] += mape(line[:, :1] * x[part] + line[:, 1:2], y[rows, part]) / 2
        coefficients[rows, 2] = x[peak]
    return coefficients, score


def _capped(x: Array, a: Array, b: Array, knee: Array) -> Array:
    return a * np.minimum(x, knee) + b


def _fit_capped(x: Array, y: Array) -> tuple[Array, None]:
    """The knee is the training point that gives the lowest MAPE."""
    lines = np.stack([_line(np.minimum(x, knee), y) + np.array([0, 0, knee]) for knee in x])
    scores = np.stack([mape(_capped(x, *line.T[..., None]), y) for line in lines])
    return lines[scores.argmin(axis=0), np.arange(len(y))], None


def _decay(x: Array, a: Array, c: Array, rate: Array) -> Array:
    return a * np.exp(-rate * x) + c


def _fit_decay(x: Array, y: Array) -> tuple[Array, None]:
    """Least squares of a * exp(-rate * x) + c with c >= 0: linear for a given rate, which a shrinking grid finds."""
    centre = np.full((len(y), 1), -np.log(x.max() * x.min()) / 2)
    half_width = np.log(x.max() / x.min()) / 2 + 3
    for _ in range(8):
        rate = np.exp(centre + np.linspace(-half_width, half_width, 17))
        column = np.exp(-rate[..., None] * x)
        centred = column - column.mean(axis=2, keepdims=True)
        a = (centred * y[:, None]).sum(axis=2) / (centred**2).sum(axis=2)
        c = y.mean(axis=1, keepdims=True) - a * column.mean(axis=2)
        a = np.where(c >= 0, a, (column * y[:, None]).sum(axis=2) / (column**2).sum(axis=2))
        c = np.where(c >= 0, c, 0)
        squares = ((a[..., None] * column + c[..., None] - y[:, None]) ** 2).sum(axis=2)
        best = np.arange(len(y)), np.nan_to_num(squares, nan=np.inf).argmin(axis=1)
        centre, half_width = np.log(rate[best])[:, None], half_width / 8
    return np.stack([a[best], c[best], rate[best]], axis=1), None


def _sum(base: str, a: float, b: float, power: float = 1) -> str:
    return text([term for term in (Term(a, (power,), (0,)), Term(b, (0,), (0,))) if term.coefficient], [base])


LINEAR = Family(
    "linear", lambda x, y: (_line(x, y), None), lambda x, a, b, _: a * x + b, lambda x, a, b, _: _sum(x, a, b)
)
LOG = Family(
    "log",
    lambda x, y: (_line(np.log10(x), y), None),
    lambda x, a, b, _: a * np.log10(x) + b,
    lambda x, a, b, _: _sum(f"log10({x})", a, b),
)
INVERSE = Family(
    "inverse", lambda x, y: (_line(1 / x, y), None), lambda x, a, b, _: a / x + b, lambda x, a, b, _: _sum(x, a, b, -1)
)

CALL_COUNT = {
    # What the authors' code did, and so what their tables show. The names are still the paper's.
    "computed": (
        LINEAR,
        Family(
            "log",
            lambda x, y: (_line(np.log(x), np.log(y)), None),
            lambda x, a, b, _: np.exp(b) * x**a,
            lambda x, a, b, _: _sum(x, np.exp(b), 0, a),
        ),
        Family(
            "inverse",
            lambda x, y: (_line(x, 1 / y), None),
            lambda x, a, b, _: 1 / (a * x + b),
            lambda x, a, b, _: f"1 / ({_sum(x, a, b)})",
        ),
        Family(
            "linear then constant",
            _two_lines,
            LINEAR.value,
            lambda x, a, b, start: f"{_sum(x, a, b)} for {x} >= {number(start)}",
        ),
    ),
    "printed": (
        LINEAR,
        LOG,
        INVERSE,
        Family("linear then constant", _fit_capped, _capped, lambda x, a, b, x0: _sum(f"min({x}, {number(x0)})", a, b)),
    ),
}
CACHE_MISS = {
    "ranks": (
        LINEAR,
        INVERSE._replace(fit=lambda x, y: (_line(1 / x, y, lowest_slope=0), None)),
        LOG._replace(fit=lambda x, y: (_line(np.log10(x), y, lowest_slope=0), None)),
        Family("exponential", _fit_decay, _decay, lambda x, a, c, rate: _sum(f"exp(-{number(rate)} * {x})", a, c)),
    ),
    "size": (LINEAR._replace(fit=lambda x, y: (_line(x, y, lowest_slope=0), None)),),
}


class FamilyFits(NamedTuple):
    families: Sequence[Family]
    chosen: Indices  # [series]
    coefficients: Array  # [series, 3]
    mape: Array

    def predict(self, points: Array) -> Prediction:
        value = np.empty((len(self.chosen), len(points)))
        with np.errstate(all="ignore"):
            for index, family in enumerate(self.families):
                rows = self.chosen == index
                value[rows] = family.value(points[:, 0], *self.coefficients[rows].T[..., None])
        return Prediction.without_interval(value)

    def describe(self, row: int, names: Sequence[str]) -> SeriesModel:
        family = self.families[self.chosen[row]]
        formula = family.formula(names[0], *self.coefficients[row].tolist())
        return SeriesModel(formula, family.name, scores={"mape_pct": self.mape[row]})


def fit_families(batch: SeriesBatch, families: Sequence[Family]) -> FamilyFits:
    """For each series the family with the lowest MAPE on the points that it was fitted to."""
    x, y = batch.points[:, 0], batch.values
    fits = FamilyFits(families, np.zeros(len(y), np.intp), np.zeros((len(y), 3)), np.full(len(y), np.inf))
    with np.errstate(all="ignore"):
        for index, family in enumerate(families):
            coefficients, score = family.fit(x, y)
            if score is None:
                score = mape(family.value(x, *coefficients.T[..., None]), y)
            better = (score < fits.mape - TIE) & np.isfinite(coefficients).all(axis=1)
            fits.chosen[better] = index
            fits.coefficients[better] = coefficients[better]
            fits.mape[better] = score[better]
    return fits
