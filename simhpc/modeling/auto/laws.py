"""The laws that `auto` knows, how common each is in programs, and their fit in relative error."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from simhpc.modeling.extrap import DEFAULT_TERMS
from simhpc.modeling.formula import Array, Indices, evaluate

CONSTANT = (0.0, 0.0)
# Work shared evenly, surfaces of 2D and 3D blocks, trees, and loops over all ranks or pairs: what sums are made of.
COMMON_TERMS = (
    *((i, 0) for i in (-1, -2 / 3, -1 / 2, -1 / 3)),
    *((-1, 1), (0, 1), (0, 2)),
    *((1 / 3, 0), (1 / 2, 0), (1, 0), (1, 1), (2, 0), (3, 0)),
)
MOST_TERMS = 5
# A penalty is minus the log of a prior weight.
TERM_PENALTY = 1.5
NEGATIVE_PENALTY = 2.0


class Laws(NamedTuple):
    """Sums with the same number of terms. The first axis is the series, or has length 1 if all share the laws."""

    exponents: Array  # [series, law, term, parameter, (i, j)] of the factors x^i * log2(x)^j
    penalty: Array  # [series, law]


class Runs(NamedTuple):
    """What laws are fitted to."""

    points: Array  # [point, parameter]
    values: Array  # [series, point], positive
    weights: Array  # [series, point], of the squared relative errors

    def take(self, rows: Indices | slice) -> "Runs":
        return Runs(self.points, self.values[rows], self.weights[rows])


class LawFits(NamedTuple):
    """Each is [series, law, ...]."""

    coefficients: Array  # [..., term]
    squares: Array  # the weighted sum of squared relative errors
    determinant: Array  # of the normal equations, for terms that are 1 at the largest run
    penalty: Array  # infinite for a sum that can't be fitted, or that turns negative as the parameters grow


class Formulas(NamedTuple):
    """One sum for each series, padded with terms of zero."""

    coefficients: Array  # [series, term]
    exponents: Array  # [series, term, parameter, (i, j)]

    @classmethod
    def zeros(cls, series: int, parameters: int) -> "Formulas":
        return cls(np.zeros((series, MOST_TERMS)), np.zeros((series, MOST_TERMS, parameters, 2)))

    def take(self, rows: Indices) -> "Formulas":
        return Formulas(self.coefficients[rows], self.exponents[rows])

    def put(self, rows: Indices, formulas: "Formulas") -> None:
        self.coefficients[rows], self.exponents[rows] = formulas

    def at(self, points: Array) -> Array:
        """[series, point]."""
        with np.errstate(all="ignore"):
            return np.einsum("st,stp->sp", self.coefficients, evaluate(self.exponents, points))


def factor_penalty(exponents: Array) -> Array:
    """How unusual each factor x^i * log2(x)^j is in real programs."""
    i, j = exponents[..., 0], exponents[..., 1]
    power = np.full(i.shape, 4.0)
    for penalty, powers in enumerate(((0, 1, -1), (1 / 2, -1 / 2, 2), (1 / 3, -1 / 3, 2 / 3, -2 / 3, 3 / 2, 3))):
        power[np.isin(i, powers)] = penalty
    return power + np.select([j == 0, j == 1, j == 2], [0, 0.5, 2.5], 4) + 1.5 * ((i != 0) & (j != 0))


def known_laws(x: Array) -> list[Laws]:
    """The sums of one, two and three terms in one parameter that are defined at `x`. The constant comes first."""
    return _known_laws(int(np.sign(x.min() - 1)))


@cache
def _known_laws(sign_of_logarithm: int) -> list[Laws]:
    powers = sorted({i for i, _ in DEFAULT_TERMS})
    terms = [*product(powers, (0, 1, 2))][1:] + [(-i, -j) for i, j in DEFAULT_TERMS]
    terms += [*product((-1, -2 / 3, -1 / 2, -1 / 3), (1, 2))]
    terms = [(i, j) for i, j in terms if j == 0 or sign_of_logarithm > 0 or (j > 0 and sign_of_logarithm == 0)]
    pairs = list(combinations([term for term in COMMON_TERMS if term in terms], 2))
    by_size = (
        [(term,) for term in (CONSTANT, *terms)],
        [(CONSTANT, term) for term in terms] + pairs,
        [(CONSTANT, *pair) for pair in pairs],
    )
    exponents = [np.array(sums, float) for sums in by_size]
    return [Laws(e[None, :, :, None], (TERM_PENALTY + factor_penalty(e)).sum(axis=1)[None]) for e in exponents]


def log_slopes(runs: Runs) -> Array:
    """[series, parameter]: the exponents of the product of powers that fits best."""
    design = np.column_stack([np.ones(len(runs.points)), np.log(runs.points / runs.points.max(axis=0))])
    weighted = design.T * runs.weights[:, None]
    return (np.linalg.pinv(weighted @ design) @ weighted @ np.log(runs.values)[..., None])[:, 1:, 0]


def power_law(runs: Runs, penalty: float) -> Laws:
    powers = log_slopes(runs)
    exponents = np.stack([powers, np.zeros_like(powers)], axis=-1)
    return Laws(exponents[:, None, None], np.full((len(powers), 1), TERM_PENALTY + penalty))


def solve(gram: list[list[Array]], right: list[Array]) -> tuple[list[Array], Array]:
    """Many small symmetric systems, given entry by entry, and their determinants. NaN where NumPy would raise."""
    size = len(right)
    rows, right = [list(row) for row in gram], list(right)
    for a in range(size):
        rows[a][a] = np.where(rows[a][a] > 1e-12 * gram[a][a], rows[a][a], np.nan)
        for b in range(a + 1, size):
            factor = rows[a][b] / rows[a][a]
            right[b] = right[b] - factor * right[a]
            for c in range(b, size):
                rows[b][c] = rows[b][c] - factor * rows[a][c]
    for a in reversed(range(size)):
        right[a] = (right[a] - sum(rows[a][b] * right[b] for b in range(a + 1, size))) / rows[a][a]
    return right, np.prod([rows[a][a] for a in range(size)], axis=0)


def _probes(points: Array) -> Array:
    """Points beyond the largest run, along each parameter and along all at once."""
    directions = np.vstack([np.eye(points.shape[1]), np.ones(points.shape[1])])
    return np.unique(np.vstack([points.max(axis=0) * factor**directions for factor in (4.0, 64.0, 2.0**30)]), axis=0)


def fit_laws(laws: Laws, runs: Runs, *, signed: bool) -> LawFits:
    """Weighted least squares in relative error. Only if `signed` may a term be subtracted."""

    def total(products: Array, weights: Array) -> Array:
        return weights @ products[0].T if len(products) == 1 else (products @ weights[..., None])[..., 0]

    size = laws.exponents.shape[2]
    at_largest = evaluate(laws.exponents, runs.points.max(axis=0)[None])
    columns = evaluate(laws.exponents, runs.points) / at_largest
    inverse = runs.values[:, -1:] / runs.values
    upper = {
        (a, b): total(columns[:, :, a] * columns[:, :, b], runs.weights * inverse**2)
        for a in range(size)
        for b in range(a, size)
    }
    right = [total(columns[:, :, a], runs.weights * inverse) for a in range(size)]
    shares, determinant = solve([[upper[min(a, b), max(a, b)] for b in range(size)] for a in range(size)], right)
    squares = runs.weights.sum(axis=1, keepdims=True) - sum(x * side for x, side in zip(shares, right, strict=True))

    coefficients = np.stack(shares, axis=-1) * runs.values[:, -1, None, None] / at_largest[..., 0]
    subtracted = sum(share < 0 for share in shares)
    possible = np.isfinite(squares) if signed else np.isfinite(squares) & (subtracted == 0)
    if signed:
        for probe in np.moveaxis(evaluate(laws.exponents, _probes(runs.points)) / at_largest, -1, 0):
            possible &= sum(share * probe[..., a] for a, share in enumerate(shares)) > 0
    penalty = np.where(possible, laws.penalty + NEGATIVE_PENALTY * subtracted, np.inf)
    return LawFits(coefficients, np.where(possible, squares.clip(0), 1), determinant, penalty)


def misfit(squares: Array, points: int, terms: int) -> Array:
    """Minus the log likelihood: half of chi-square for a fit within the weights, and less where no law is that good."""
    return (points - terms) / 2 * np.log1p(squares / points)


def pick(groups: Sequence[Laws], fits: Sequence[LawFits], chosen: Indices) -> Formulas:
    """The formula of each series' chosen law, which is counted through all the groups."""
    formulas = Formulas.zeros(len(chosen), groups[0].exponents.shape[3])
    first = 0
    for laws, fit in zip(groups, fits, strict=True):
        count, size = laws.exponents.shape[1:3]
        rows = np.flatnonzero((chosen >= first) & (chosen < first + count))
        formulas.coefficients[rows, :size] = fit.coefficients[rows, chosen[rows] - first]
        formulas.exponents[rows, :size] = laws.exponents[rows % len(laws.exponents), chosen[rows] - first]
        first += count
    return formulas
