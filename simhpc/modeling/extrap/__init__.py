"""Extra-P's default search (version 4.2.5), on arrays.

One parameter: Calotoiu et al., "Using automated performance modeling to find scalability bugs in complex codes",
SC13. Several: Calotoiu et al., "Fast multi-parameter performance modeling", Cluster 2016.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from simhpc.modeling.formula import Array, Indices, evaluate, terms_of, text
from simhpc.modeling.series import Prediction, SeriesBatch, SeriesModel, chunks, equal_rows, lines

NEGLIGIBLE = 0.0005  # a term or intercept below this share of the values counts as absent

# Each power of the default search, with the highest power of the logarithm that goes with it.
_HIGHEST_LOG = (
    dict.fromkeys(("0", "1/4", "1/3", "1/2", "2/3", "3/4", "1", "3/2", "2", "5/2"), 2)
    | dict.fromkeys(("5/4", "4/3", "3"), 1)
    | dict.fromkeys(("4/5", "5/3", "7/4", "9/4", "7/3", "8/3", "11/4"), 0)
)
DEFAULT_TERMS = tuple(
    sorted((float(Fraction(i)), float(j)) for i, top in _HIGHEST_LOG.items() for j in range(top + 1))[1:]
)


@dataclass(frozen=True)
class SearchSpace:
    """Extra-P's options. Given exponents replace the default terms, in every combination of power and logarithm."""

    negative_exponents: bool = False
    logarithms: bool = True
    poly_exponents: tuple[float, ...] = ()
    log_exponents: tuple[float, ...] = ()
    retain_default_exponents: bool = False

    def terms(self, x: Array) -> Array:
        """The (i, j) to try at these values of a parameter, in the order that settles ties."""
        terms = list(product((0.0, *self.poly_exponents), (0.0, *self.log_exponents)))
        if len(terms) == 1 or self.retain_default_exponents:
            terms += DEFAULT_TERMS
            if self.negative_exponents:
                terms += [(-i, -j) for i, j in DEFAULT_TERMS]
        logs = self.logarithms and (x.min() > 1 if self.negative_exponents else x.min() >= 1)
        return np.array([(i, j) for i, j in dict.fromkeys(terms) if (i or j) and (logs or not j)]).reshape(-1, 2)


class ExtrapFits(NamedTuple):
    coefficients: Array  # [series, term]; the first term is the intercept
    exponents: Array  # [series, term, parameter, (i, j)]
    smape: Array
    rss: Array
    adjusted_r2: Array

    def predict(self, points: Array) -> Prediction:
        return Prediction.without_interval(np.einsum("st,stp->sp", self.coefficients, evaluate(self.exponents, points)))

    def describe(self, row: int, names: Sequence[str]) -> SeriesModel:
        terms = terms_of(self.coefficients[row], self.exponents[row])
        scores = {"smape_pct": self.smape[row], "rss": self.rss[row], "adjusted_r2": self.adjusted_r2[row]}
        family = "normal form" if self.exponents[row].any() else "constant"
        return SeriesModel(text(terms, names), family, terms, scores)


Modeler = Callable[[Array, Array, SearchSpace], ExtrapFits]  # of one parameter


def fit_extrap(batch: SeriesBatch, space: SearchSpace, modeler: Modeler) -> ExtrapFits:
    with np.errstate(all="ignore"):
        if batch.points.shape[1] == 1:
            return modeler(batch.points[:, 0], batch.values, space)
        return _several_parameters(batch.points, batch.values, space, modeler)


def smape(model: Array, values: Array) -> Array:
    total = np.abs(model) + np.abs(values)
    return 200 * (np.abs(model - values) / np.maximum(total, np.finfo(float).tiny)).mean(axis=-1)


def _significant(term: Array, values: Array) -> np.ndarray:
    """Whether a term is more than negligible somewhere. As in Extra-P, 0/0 counts as yes."""
    return np.asarray(~(np.abs(term) < NEGLIGIBLE * np.abs(values)).all(axis=-1) & term.any(axis=-1))


def constant(values: Array, terms: int, parameters: int) -> ExtrapFits:
    mean = values.mean(axis=1, keepdims=True)
    return ExtrapFits(
        np.pad(mean, ((0, 0), (0, terms - 1))),
        np.zeros((len(values), terms, parameters, 2)),
        smape(mean, values),
        ((values - mean) ** 2).sum(axis=1),
        np.ones(len(values)),
    )


def adjusted_r2(rss: Array, values: Array, factors: int) -> Array:
    count = values.shape[1]
    return 1 - rss / (count * values.var(axis=1)) * (count - 1) / (count - factors - 1)


class TermFits(NamedTuple):
    """A constant plus one term, cross-validated. Each array starts with [series, term]."""

    coefficients: Array  # from all points
    residuals: Array  # each point's error when it is left out
    smape: Array  # of those errors; infinite where the term cannot be fitted
    significant: np.ndarray


class CrossValidation:
    """Leaving a point out moves the line by a multiple of that point's residual, so no fold is fitted again."""

    def __init__(self, x: Array, terms: Array) -> None:
        columns = evaluate(terms[:, None], x[:, None])
        self._usable = np.asarray(np.isfinite(columns).all(axis=1))
        self._columns = columns = np.where(self._usable[:, None], columns, 0)
        scale = np.abs(columns).max(axis=1, keepdims=True).clip(np.finfo(float).tiny)
        self._pseudoinverse = np.linalg.pinv(np.stack([np.ones_like(columns), columns / scale], axis=-1))
        self._pseudoinverse[:, 1] /= scale  # [term, coefficient, point]

    def fit(self, y: Array) -> TermFits:
        columns, pseudoinverse = self._columns, self._pseudoinverse
        coefficients = np.stack([y @ pseudoinverse[:, part].T for part in (0, 1)], axis=-1)
        intercept, term = coefficients[..., :1], coefficients[..., 1:] * columns
        residuals = (y[:, None] - intercept - term) / (1 - pseudoinverse[:, 0] - pseudoinverse[:, 1] * columns)
        intercept = intercept - pseudoinverse[:, 0] * residuals
        if y.shape[1] == 2:  # one point fixes no line, and Extra-P then takes the least coefficients
            intercept = y[:, None, ::-1] / (1 + columns[:, ::-1] ** 2)
            residuals = y[:, None] - intercept * (1 + columns[:, ::-1] * columns)
        lowest, second = np.partition(y, 1, axis=1)[:, :2].T[..., None]
        smallest = np.abs(np.where(y == lowest, second, lowest))
        residuals += intercept * (np.abs(intercept) < NEGLIGIBLE * np.where(smallest == 0, 1, smallest)[:, None])
        error = smape(y[:, None] - residuals, y[:, None])
        error[~(self._usable & np.isfinite(error))] = np.inf
        return TermFits(coefficients, residuals, error, _significant(term, y[:, None]))


def adopt(fits: ExtrapFits, rows: Indices, values: Array, terms: Array, term_fits: TermFits) -> None:
    """Replace the models of some rows. The other arguments hold one entry for each of these rows."""
    fits.coefficients[rows] = term_fits.coefficients
    fits.coefficients[rows, 0] *= np.abs(term_fits.coefficients[:, 0]) > 1e-14 * np.abs(values).max(axis=1)  # rounding
    fits.exponents[rows, 1, 0] = terms
    fits.smape[rows] = term_fits.smape
    fits.rss[rows] = (term_fits.residuals**2).sum(axis=1)
    fits.adjusted_r2[rows] = adjusted_r2(fits.rss[rows], values, 1)


def basic(x: Array, values: Array, space: SearchSpace) -> ExtrapFits:
    fits, terms = constant(values, 2, 1), space.terms(x)
    if not len(terms):
        return fits
    validation = CrossValidation(x, terms)
    for rows in chunks(len(values), 8 * len(terms) * len(x)):
        term_fits = validation.fit(values[rows])
        error = np.where(term_fits.significant, term_fits.smape, np.inf)
        better = np.flatnonzero((error.min(axis=1) < fits.smape[rows]) & (fits.rss[rows] > 0))
        best = error.argmin(axis=1)[better]
        winners = TermFits(*(part[better, best] for part in term_fits))
        adopt(fits, rows.start + better, values[rows][better], terms[best], winners)
    return fits


def _averaged_line(points: Array, values: Array, axis: int) -> tuple[Array, Array]:
    """The mean of the longest lines along one parameter, of those that start at the same value."""
    all_lines = lines(points, axis)
    longest = [line for line in all_lines if len(line) == max(map(len, all_lines))]
    first = points[longest[0][0], axis]
    averaged = np.concatenate([line for line in longest if first in points[line, axis]])
    x, position = np.unique(points[averaged, axis], return_inverse=True)
    members = position[:, None] == np.arange(len(x))
    return x, values[:, averaged] @ members / members.sum(axis=0)


def _shapes(axes: tuple[int, ...]) -> list[list[tuple[int, ...]]]:
    """The sums of products that Extra-P builds from one factor for each of these parameters."""
    singles: list[tuple[int, ...]] = [(axis,) for axis in axes]
    shapes = [[axes], singles]
    if len(axes) in (2, 3):
        shapes += [[axes, single] for single in singles]
    if len(axes) == 3:
        for pair in combinations(axes, 2):
            (rest,) = (single for single in singles if single[0] not in pair)
            a, b = (pair[0],), (pair[1],)
            shapes += [[axes, pair], [axes, pair, rest], [axes, a, b], [pair, rest], [pair, rest, a], [pair, rest, b]]
    return shapes


def _several_parameters(points: Array, values: Array, space: SearchSpace, modeler: Modeler) -> ExtrapFits:
    parameters = points.shape[1]
    fits = constant(values, 1 + max(3, parameters), parameters)
    along = []
    for axis in range(parameters):
        x, line = _averaged_line(points, values, axis)
        along.append(modeler(x, line, space) if len(x) > 1 else constant(line, 2, 1))
    factors = np.stack([line.exponents[:, 1, 0] for line in along], axis=1)
    varying = np.abs(factors).sum(axis=2) > 0

    for group in equal_rows(varying):
        axes = tuple(np.flatnonzero(varying[group[0]]).tolist())
        for rows in (group[part] for part in chunks(len(group), 4 * len(points)) if axes):
            y = values[rows]
            for number, shape in enumerate(_shapes(axes)):
                present = np.array([[axis in term for axis in range(parameters)] for term in [(), *shape]])
                exponents = factors[rows, None] * present[..., None]
                columns = evaluate(exponents, points)
                if len(axes) == 1 and number == 0:  # the line's own coefficients compete with a refit
                    coefficients = along[axes[0]].coefficients[rows]
                else:
                    scale = np.abs(columns).max(axis=2, keepdims=True).clip(np.finfo(float).tiny)
                    coefficients = np.einsum("spt,sp->st", np.linalg.pinv(np.nan_to_num(columns / scale)) / scale.mT, y)
                parts = coefficients[..., None] * columns
                model = parts.sum(axis=1)
                error = smape(model, y)
                better = (number == 0) | (error < fits.smape[rows]) & _significant(parts[:, 1:], y[:, None]).all(axis=1)
                better_rows = rows[better]
                fits.coefficients[better_rows], fits.exponents[better_rows] = 0, 0
                fits.coefficients[better_rows, : len(present)] = coefficients[better]
                fits.exponents[better_rows, : len(present)] = exponents[better]
                fits.smape[better_rows] = error[better]
                fits.rss[better_rows] = ((model - y)[better] ** 2).sum(axis=1)
                fits.adjusted_r2[better_rows] = adjusted_r2(fits.rss[better_rows], y[better], present.sum())
    return fits
