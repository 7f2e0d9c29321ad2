"""Extra-P's default search (version 4.2.5), on arrays.

One parameter: Calotoiu et al., "Using automated performance modeling to find scalability bugs in complex codes",
SC13. Several: Calotoiu et al., "Fast multi-parameter performance modeling", Cluster 2016.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from simhpc.modeling.formula import Array, evaluate, terms_of, text
from simhpc.modeling.series import Block, Description, Prediction, chunks, equal_rows, lines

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
        return Prediction.bare(np.einsum("st,stp->sp", self.coefficients, evaluate(self.exponents, points)))

    def describe(self, row: int, names: Sequence[str]) -> Description:
        terms = terms_of(self.coefficients[row], self.exponents[row])
        scores = {"smape_pct": self.smape[row], "rss": self.rss[row], "adjusted_r2": self.adjusted_r2[row]}
        return Description(
            text(terms, names), "normal form" if self.exponents[row].any() else "constant", terms, scores
        )


def fit_extrap(block: Block, space: SearchSpace) -> ExtrapFits:
    with np.errstate(all="ignore"):
        if block.points.shape[1] == 1:
            return _one_parameter(block.points[:, 0], block.values, space)
        return _several_parameters(block.points, block.values, space)


def _smape(model: Array, values: Array) -> Array:
    total = np.abs(model) + np.abs(values)
    return 200 * (np.abs(model - values) / np.maximum(total, np.finfo(float).tiny)).mean(axis=-1)


def _matters(term: Array, values: Array) -> np.ndarray:
    """Whether a term is more than negligible somewhere. As in Extra-P, 0/0 counts as yes."""
    return np.asarray(~(np.abs(term) < NEGLIGIBLE * np.abs(values)).all(axis=-1) & term.any(axis=-1))


def _constant(values: Array, terms: int, parameters: int) -> ExtrapFits:
    mean = values.mean(axis=1, keepdims=True)
    return ExtrapFits(
        np.pad(mean, ((0, 0), (0, terms - 1))),
        np.zeros((len(values), terms, parameters, 2)),
        _smape(mean, values),
        ((values - mean) ** 2).sum(axis=1),
        np.ones(len(values)),
    )


def _adjusted_r2(rss: Array, values: Array, factors: int) -> Array:
    count = values.shape[1]
    return 1 - rss / (count * values.var(axis=1)) * (count - 1) / (count - factors - 1)


def _one_parameter(x: Array, values: Array, space: SearchSpace) -> ExtrapFits:
    fits = _constant(values, 2, 1)
    terms = space.terms(x)
    columns = evaluate(terms[:, None], x[:, None])
    usable = np.isfinite(columns).all(axis=1)
    terms, columns = terms[usable], columns[usable]
    if not len(terms):
        return fits
    # Leaving a point out moves the line by a multiple of that point's residual, so no fold is fitted again.
    scale = np.abs(columns).max(axis=1, keepdims=True).clip(np.finfo(float).tiny)
    whole = np.linalg.pinv(np.stack([np.ones_like(columns), columns / scale], axis=-1))  # [term, coefficient, point]
    whole[:, 1] /= scale
    spare = 1 - whole[:, 0] - whole[:, 1] * columns

    for rows in chunks(len(values), 8 * columns.size):
        y = values[rows]
        intercept, slope = ((y @ whole[:, part].T)[..., None] for part in (0, 1))
        term = slope * columns
        missed = (y[:, None] - intercept - term) / spare
        intercept = intercept - whole[:, 0] * missed
        if len(x) == 2:  # one point fixes no line, and Extra-P then takes the least coefficients
            intercept = y[:, None, ::-1] / (1 + columns[:, ::-1] ** 2)
            missed = y[:, None] - intercept * (1 + columns[:, ::-1] * columns)
        lowest, second = np.partition(y, 1, axis=1)[:, :2].T[..., None]
        smallest = np.abs(np.where(y == lowest, second, lowest))
        dropped = np.abs(intercept) < NEGLIGIBLE * np.where(smallest == 0, 1, smallest)[:, None]
        left_out = y[:, None] - missed - dropped * intercept
        smape = _smape(left_out, y[:, None])
        smape[~(_matters(term, y[:, None]) & np.isfinite(smape))] = np.inf

        best = smape.argmin(axis=1)
        won = np.flatnonzero((smape.min(axis=1) < fits.smape[rows]) & (fits.rss[rows] > 0))
        best, y, at = best[won], y[won], rows.start + won
        fits.coefficients[at] = np.einsum("scp,sp->sc", whole[best], y)
        fits.exponents[at, 1, 0] = terms[best]
        fits.smape[at] = smape[won, best]
        fits.rss[at] = ((left_out[won, best] - y) ** 2).sum(axis=1)
        fits.adjusted_r2[at] = _adjusted_r2(fits.rss[at], y, 1)
    return fits


def _averaged_line(points: Array, values: Array, axis: int) -> tuple[Array, Array]:
    """The mean of the longest lines along one parameter, of those that start at the same value."""
    found = lines(points, axis)
    longest = [line for line in found if len(line) == max(map(len, found))]
    first = points[longest[0][0], axis]
    at = np.concatenate([line for line in longest if first in points[line, axis]])
    x, position = np.unique(points[at, axis], return_inverse=True)
    members = position[:, None] == np.arange(len(x))
    return x, values[:, at] @ members / members.sum(axis=0)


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


def _several_parameters(points: Array, values: Array, space: SearchSpace) -> ExtrapFits:
    parameters = points.shape[1]
    fits = _constant(values, 1 + max(3, parameters), parameters)
    along = []
    for axis in range(parameters):
        x, line = _averaged_line(points, values, axis)
        along.append(_one_parameter(x, line, space) if len(x) > 1 else _constant(line, 2, 1))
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
                smape = _smape(model, y)
                won = (number == 0) | (smape < fits.smape[rows]) & _matters(parts[:, 1:], y[:, None]).all(axis=1)
                at = rows[won]
                fits.coefficients[at], fits.exponents[at] = 0, 0
                fits.coefficients[at, : len(present)] = coefficients[won]
                fits.exponents[at, : len(present)] = exponents[won]
                fits.smape[at] = smape[won]
                fits.rss[at] = ((model - y)[won] ** 2).sum(axis=1)
                fits.adjusted_r2[at] = _adjusted_r2(fits.rss[at], y[won], present.sum())
    return fits
