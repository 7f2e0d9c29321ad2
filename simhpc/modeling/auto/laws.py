"""The laws that `auto` considers, how plausible each is before any data, and their fit in relative error."""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from simhpc.modeling.extrap import DEFAULT_TERMS
from simhpc.modeling.formula import Array, evaluate

CONSTANT = (0.0, 0.0)
# Work shared evenly, surfaces of 2D and 3D blocks, trees, and loops over all ranks or pairs: what sums are made of.
COMMON_TERMS = (
    *((i, 0) for i in (-1, -2 / 3, -1 / 2, -1 / 3)),
    *((-1, 1), (0, 1), (0, 2)),
    *((1 / 3, 0), (1 / 2, 0), (1, 0), (1, 1), (2, 0), (3, 0)),
)
# Prior weight of each shape. The rest goes to power laws with a free exponent.
SHAPE_PRIOR = {"constant": 0.25, "term": 0.25, "constant + term": 0.2, "two terms": 0.05, "constant + two terms": 0.05}
# A penalty is minus the log of a prior weight.
NEGATIVE_PENALTY = 1.0  # for a negative coefficient
TERM_PENALTY = 2.0  # for one more term in several parameters
# For a log-log slope just beyond the data that differs by one from that of the last step, and of all the data.
TURN_PENALTY = (4.0, 8.0)
JUST_AHEAD = 4.0  # "just beyond" is this factor
FAR_AHEAD = 2.0**30  # a law must still be positive this many times beyond the data
BEAM_WIDTH = 24  # sums of each length that the search over several parameters keeps


class Laws(NamedTuple):
    """Sums with the same number of terms. The first axis is the series, or has length 1 if all share the laws."""

    exponents: Array  # [series, law, term, parameter, (i, j)]
    log_prior: Array  # [series, law]


def factor_penalty(exponents: Array) -> Array:
    """How unusual each factor x^i * log2(x)^j is in real programs."""
    i, j = exponents[..., 0], exponents[..., 1]
    power = np.full(i.shape, 4.0)
    for penalty, powers in enumerate(((0, 1, -1), (1 / 2, -1 / 2, 2), (1 / 3, -1 / 3, 2 / 3, -2 / 3, 3 / 2, 3))):
        power[np.isin(i, powers)] = penalty
    return power + np.select([j == 0, j == 1, j == 2], [0, 0.5, 2.5], 4) + 1.5 * ((i != 0) & (j != 0))


def single_parameter_laws(x: Array) -> list[Laws]:
    """The constant comes first."""
    powers = sorted({i for i, _ in DEFAULT_TERMS})
    terms = [*product(powers, (0, 1, 2))][1:] + [(-i, -j) for i, j in DEFAULT_TERMS]
    terms += [*product((-1, -2 / 3, -1 / 2, -1 / 3), (1, 2))]
    terms = [(i, j) for i, j in terms if j == 0 or x.min() > 1 or (j > 0 and x.min() == 1)]
    pairs = list(combinations([term for term in COMMON_TERMS if term in terms], 2))
    shapes: dict[str, list] = {
        "constant": [(CONSTANT,)],
        "term": [(term,) for term in terms],
        "constant + term": [(CONSTANT, term) for term in terms],
        "two terms": pairs,
        "constant + two terms": [(CONSTANT, *pair) for pair in pairs],
    }
    laws = []
    for shape, sums in shapes.items():
        exponents = np.array(sums, float)
        weight = np.exp(-factor_penalty(exponents).sum(axis=1))
        laws.append(Laws(exponents[None, :, :, None], np.log(SHAPE_PRIOR[shape] * weight / weight.sum())[None]))
    return laws


def solve(gram: list[list[Array]], right: list[Array]) -> list[Array]:
    """Many small symmetric systems, given entry by entry. NaN where one is singular, where NumPy would raise."""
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
    return right


def second_largest(points: Array) -> Array:
    """The largest run, with each parameter in turn at its second largest value."""
    largest, second = np.array([np.unique(x)[:-3:-1] for x in points.T]).T
    return np.asarray(np.where(np.eye(len(largest)), second, largest))


def probes(points: Array) -> Array:
    """Where `implausibility` looks at a law.

    The largest run; from there along each parameter one step back, all the way back, just ahead and far ahead; and
    far ahead in all parameters at once.
    """
    largest, steps = points.max(axis=0), np.eye(points.shape[1])
    smallest = np.where(steps, points.min(axis=0), largest)
    just_ahead, far_ahead = largest * JUST_AHEAD**steps, largest * FAR_AHEAD**steps
    return np.vstack([largest, second_largest(points), smallest, just_ahead, far_ahead, largest * FAR_AHEAD])


def implausibility(coefficients: Array, at_probes: Array, probed: Array) -> Array:
    """The penalty of fitted sums for subtracting and for turning as the data end; NaN if they ever turn negative.

    There are two: with the turn measured from the slope of the last step, and from that over all the data.
    """
    parameters = probed.shape[1]
    logs = np.log(at_probes)

    def slope(probe: int, axis: int) -> Array:
        """From the largest run to one step back (0), all the way back (1) or just ahead (2)."""
        index = 1 + probe * parameters + axis
        return (logs[..., index] - logs[..., 0]) / np.log(probed[index, axis] / probed[0, axis])

    base = NEGATIVE_PENALTY * sum(coefficients[..., term] < 0 for term in range(coefficients.shape[-1]))
    for far in range(1 + 3 * parameters, len(probed)):
        base = base + 0 * logs[..., far]  # passes on the NaN of a law that is negative there
    total = np.array([base, base])
    for axis, back in product(range(parameters), (0, 1)):
        # In a sparse design the way back may not have been measured, and a law need not be positive there.
        turn = np.abs(slope(2, axis) - slope(back, axis))
        total[back] += TURN_PENALTY[back] * np.where(np.isnan(turn), 1, turn)
    return total


def fit_sums(columns: Array, values: Array) -> Array:
    """Least squares in relative error. `columns` is [series or 1, law, term, point]; the result [series, law, term]."""

    def total(products: Array, weights: Array) -> Array:
        return weights @ products[0].T if len(products) == 1 else (products @ weights[..., None])[..., 0]

    size = columns.shape[2]
    weights = 1 / values
    upper = {
        (a, b): total(columns[:, :, a] * columns[:, :, b], weights**2) for a in range(size) for b in range(a, size)
    }
    gram = [[upper[min(a, b), max(a, b)] for b in range(size)] for a in range(size)]
    return np.stack(solve(gram, [total(columns[:, :, a], weights) for a in range(size)]), axis=-1)


def multi_parameter_laws(factors: list[Array], points: Array, values: Array) -> list[Laws]:
    """Sums of products of each series' own `factors[parameter][series, choice]`, by a beam search.

    The first choice of every parameter is the constant.
    """
    choices = np.array(list(product(*(range(along.shape[1]) for along in factors))))
    pool = np.stack([along[:, choices[:, axis]] for axis, along in enumerate(factors)], axis=2)
    penalties = TERM_PENALTY + factor_penalty(pool).sum(axis=2) + 0.5 * (choices > 0).sum(axis=1)
    penalties[:, 0] = 0.5
    relative = evaluate(pool, points) / values[:, None]
    gram, right = relative @ relative.mT, relative.sum(axis=2)
    series = np.arange(len(values))[:, None]
    count = len(points)

    laws = [Laws(np.zeros((1, 1, 1, len(factors), 2)), np.log([[SHAPE_PRIOR["constant"]]]))]
    sums = np.zeros((len(values), 1, 0), np.intp)
    for size in range(1, min(len(factors) + 2, 5, count - 1) + 1):
        added = np.tile(np.arange(len(choices)), (len(values), sums.shape[1]))
        sums = np.sort(np.dstack([np.repeat(sums, len(choices), axis=1), added]), axis=2)
        code = sums @ len(choices) ** np.arange(size)
        order = code.argsort(axis=1)
        sums, code = sums[series, order], code[series, order]
        terms = [sums[..., a] for a in range(size)]
        sides = [right[series, a] for a in terms]
        coefficients = solve([[gram[series, a, b] for b in terms] for a in terms], sides)
        squares = count - sum(c * side for c, side in zip(coefficients, sides, strict=True))
        log_prior = -sum(penalties[series, a] for a in terms)
        score = log_prior - (count - size) / 2 * np.log(np.maximum(squares, 1e-10))
        score[np.isnan(score) | (np.diff(code, axis=1, prepend=-1) == 0) | (code == 0)] = -np.inf
        keep = np.argsort(-score.round(6), axis=1, kind="stable")[:, :BEAM_WIDTH]
        sums = sums[series, keep]
        log_prior = np.where(np.isfinite(score), log_prior, -np.inf)[series, keep]
        laws.append(Laws(pool[series[..., None], sums], log_prior))
        if size == 1:
            sums = np.tile(np.arange(len(choices))[:, None], (len(values), 1, 1))  # every pair is tried
    return laws
