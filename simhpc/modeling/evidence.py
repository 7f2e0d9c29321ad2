"""The posterior over explanations of a series: a law, a departure from it, and the point from which both hold."""

from math import lgamma
from typing import NamedTuple

import numpy as np

from simhpc.modeling import laws
from simhpc.modeling.departures import Kriging, departures, free_exponents
from simhpc.modeling.formula import Array, Indices, evaluate
from simhpc.modeling.laws import Laws
from simhpc.modeling.series import Block, chunks, lines

DRAWS = 32  # explanations kept for each series
EXACT = 1e-7  # relative errors below this are rounding: laws that reach it fit equally well
POWER_LAW = 0.2  # prior weight of all power laws with a free exponent
EXPONENT_SPREAD = 1.0  # prior standard deviation of a free exponent
COEFFICIENT = 1.0  # prior density of a further coefficient, per unit of relative effect on the curve
BREAK = 0.002  # prior weight of a change of regime, with the freedom of the second regime's level and noise
MAX_BREAKS = 10
SHORTEST = 3  # points in the last regime


class Regime(NamedTuple):
    kriging: Kriging
    start: int  # the first point that it explains


class Posterior(NamedTuple):
    """Every array starts with [series, draw]. Draw 0 is the most probable explanation; the others are a fair sample."""

    regimes: list[Regime]
    regime: Indices
    coefficients: Array  # [series, draw, term], before the kriging's level and exponents
    exponents: Array  # [series, draw, term, parameter, (i, j)]
    noise: Array  # standard deviation of the relative noise
    freedom: Array  # measurements left over to estimate it
    probability: Array
    flat: Array  # [series]: the probability that the law is a constant


def positions(points: Array, largest: Array) -> Array:
    return np.log2(points / largest)


def noise_floor(block: Block) -> Array:
    """The relative standard error of a series' values, pooled over its repeated points."""
    squares = (block.errors / block.values) ** 2
    return np.sqrt(np.nansum(squares, axis=1) / np.isfinite(squares).sum(axis=1).clip(1)).clip(EXACT)


class Scores(NamedTuple):
    coefficients: list[Array]  # for each set of laws, [series, law, term]
    log_evidence: Array  # [series, explanation], without the law's prior
    variance: Array


class Search:
    """All explanations of the points from `start` on. They are numbered by departure, then law; then power laws."""

    def __init__(self, points: Array, start: int = 0, stop: int | None = None) -> None:
        self.start, self.at = start, slice(start, stop)
        self.points = points[self.at]
        where = positions(self.points, self.points.max(axis=0))
        kinds = departures(points.shape[1]) if len(where) > 2 else [departures(1)[0]._replace(weight=1)]
        self.plain = [Kriging(kind, where) for kind in kinds]
        sets = [
            free
            for free in free_exponents(points.shape[1])
            if len(where) > 1 + len(free) and np.linalg.matrix_rank((where - where[0])[:, free], tol=1e-6) == len(free)
        ]
        self.powers = [Kriging(kind, where, free) for free in sets for kind in kinds]
        self.power_prior = np.log(POWER_LAW / max(len(sets), 1))

    def columns(self, candidates: list[Laws]) -> list[Array]:
        points = np.vstack([self.points, laws.far_points(self.points)])
        return [evaluate(some.exponents, points) for some in candidates]

    def score(self, columns: list[Array], values: Array, floor: Array) -> Scores:
        values, count = values[:, self.at], len(self.points)
        logs = np.log(values)
        coefficients, residuals, penalties, extra = [], [], [], []
        for some in columns:
            size = some.shape[2]
            if size == 1:
                fitted = np.ones((len(values), some.shape[1], 1))
                curve, penalty = some[:, :, 0], np.zeros(fitted.shape[:2])
            else:
                fitted = laws.fit_sums(some[..., :count], values)
                curve = sum(fitted[..., term, None] * some[:, :, term] for term in range(size))
                penalty = sum(laws.NEGATIVE * (fitted[..., term] < 0) for term in range(size))
                for far in range(count, some.shape[3]):
                    penalty[~(curve[..., far] > 0)] = np.inf
            coefficients.append(fitted)
            residuals.append(logs[:, None] - np.log(curve[..., :count]))
            penalties.append(penalty)
            extra += [size - 1] * some.shape[1]
        residual, penalty = np.concatenate(residuals, axis=1), np.concatenate(penalties, axis=1)

        evidence, variances = [], []
        freedom = count - 1 - np.array(extra)
        occam = np.array(extra) * np.log(COEFFICIENT) - penalty
        for kriging in self.plain:
            log_evidence, variance = _evidence(kriging, residual, freedom, floor)
            evidence.append(log_evidence + occam)
            variances.append(variance)
        for kriging in self.powers:
            log_evidence, variance = _evidence(kriging, logs[:, None], np.array([count - 1 - len(kriging.free)]), floor)
            slopes = logs @ kriging.to_trend[1:].T / EXPONENT_SPREAD
            density = -1.5 * np.log1p(slopes**2 / 2) - np.log(8**0.5 * EXPONENT_SPREAD)  # Student's t, 2 degrees
            evidence.append(log_evidence + density.sum(axis=1, keepdims=True))
            variances.append(variance)
        log_evidence = np.concatenate(evidence, axis=1)
        log_evidence[np.isnan(log_evidence)] = -np.inf
        return Scores(coefficients, log_evidence, np.concatenate(variances, axis=1))

    def log_prior(self, candidates: list[Laws], series: int) -> Array:
        each = np.hstack([np.broadcast_to(some.log_prior, (series, some.log_prior.shape[1])) for some in candidates])
        return np.hstack([*[each] * len(self.plain), np.full((series, len(self.powers)), self.power_prior)])


def _evidence(kriging: Kriging, residuals: Array, freedom: Indices, floor: Array) -> tuple[Array, Array]:
    """The log marginal likelihood, with a scale-free prior on the noise above `floor`, and the noise's variance."""
    flat = residuals.reshape(-1, residuals.shape[2]) @ kriging.contrasts
    squares = np.einsum("ij,ij->i", flat, flat).reshape(residuals.shape[:2])
    estimate = squares / np.maximum(freedom, 1)
    variance = np.maximum(estimate, floor[:, None] ** 2)
    constants = np.array([-np.inf, *(lgamma(f / 2) - f / 2 * np.log(np.pi * f) for f in range(1, freedom.max() + 1))])
    constant = constants[freedom.clip(0)] + np.log(kriging.departure.weight) - kriging.log_volume
    return constant + freedom / 2 * (1 - estimate / variance - np.log(variance)), variance


def _log_sum(logs: Array, axis: int) -> Array:
    top = np.nan_to_num(logs.max(axis=axis, keepdims=True), neginf=0)
    return np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis)


def _likely_factors(block: Block, floor: Array, axis: int, count: int) -> Array:
    """For each series, the constant and the `count` factors in one parameter that best explain its lines."""
    candidates = laws.single_parameter_laws(block.points[:, axis])
    found = lines(block.points, axis)
    longest = max(map(len, found))
    alike: dict[bytes, list[Indices]] = {}
    for line in found:
        if len(line) >= max(2, min(longest, 4)):
            alike.setdefault(block.points[line, axis].tobytes(), []).append(line)
    total = np.tile(np.hstack([some.log_prior for some in candidates]), (len(floor), 1))
    for group in alike.values():
        search = Search(block.points[group[0]][:, [axis]])
        columns = search.columns(candidates)
        for rows in chunks(len(floor), len(group) * total.shape[1] * len(group[0])):
            values = block.values[rows][:, np.array(group)].reshape(-1, len(group[0]))
            evidence = search.score(columns, values, np.repeat(floor[rows], len(group))).log_evidence
            evidence = evidence[:, : len(search.plain) * total.shape[1]]
            evidence = _log_sum(evidence.reshape(-1, len(group), len(search.plain), total.shape[1]), axis=2)
            # One odd line must not veto a law.
            total[rows] += np.maximum(evidence, evidence.max(axis=2, keepdims=True) - 30).sum(axis=1)
    sums = [[tuple(term) for term in law[:, 0].tolist()] for some in candidates for law in some.exponents[0]]
    factors = []
    for order in np.argsort(-total.round(6), axis=1, kind="stable")[:, :40].tolist():
        terms = dict.fromkeys([laws.CONSTANT, *(term for law in order for term in sums[law])])
        factors.append(list(terms)[: count + 1])
    return np.array(factors)


def _break_points(count: int) -> list[int]:
    starts = np.arange(1, count - SHORTEST + 1)
    if len(starts) > MAX_BREAKS:
        starts = starts[np.linspace(0, len(starts) - 1, MAX_BREAKS).round().astype(int)]
    return starts.tolist()


def posterior(block: Block) -> Posterior:
    """The values must be positive, and are best near 1."""
    with np.errstate(all="ignore"):
        return _posterior(block)


def _posterior(block: Block) -> Posterior:
    points, floor = block.points, noise_floor(block)
    count, parameters = points.shape
    searches, before = [Search(points)], [np.zeros(len(floor))]
    if parameters == 1:
        candidates = laws.single_parameter_laws(points[:, 0])
        starts = _break_points(count)
        for start in starts:
            searches.append(Search(points, start))
            before.append(np.log(BREAK / len(starts)) + _first_regime(block, floor, start, candidates[:2]))
        columns = [search.columns(candidates) for search in searches]
        numbers = 300 * count
    else:
        each = {2: 4, 3: 3, 4: 2}.get(parameters, 1)
        factors = [_likely_factors(block, floor, axis, each) for axis in range(parameters)]
        numbers = 100 * count + (each + 1) ** (2 * parameters)

    parts = []
    for rows in chunks(len(floor), 2 * numbers):
        values = block.values[rows]
        if parameters > 1:
            candidates = laws.multi_parameter_laws([along[rows] for along in factors], points, values)
            columns = [searches[0].columns(candidates)]
        scores = [search.score(some, values, floor[rows]) for search, some in zip(searches, columns, strict=True)]
        weights = [
            score.log_evidence
            + search.log_prior(candidates, 1 if parameters == 1 else len(values))
            + earlier[rows, None]
            for search, score, earlier in zip(searches, scores, before, strict=True)
        ]
        parts.append(_draw(searches, candidates, scores, np.hstack(weights)))
    regimes = [Regime(kriging, search.start) for search in searches for kriging in search.plain + search.powers]
    regime, coefficients, exponents, noise, freedom, probability, flat = map(np.concatenate, zip(*parts, strict=True))
    return Posterior(regimes, regime.astype(np.intp), coefficients, exponents, noise, freedom, probability, flat)


def _first_regime(block: Block, floor: Array, stop: int, candidates: list[Laws]) -> Array:
    """The log evidence for the points before a break."""
    if stop == 1:
        return np.zeros(len(floor))
    search = Search(block.points, 0, stop)
    columns, log_prior = search.columns(candidates), search.log_prior(candidates, 1)
    return np.concatenate(
        [
            _log_sum(search.score(columns, block.values[rows], floor[rows]).log_evidence + log_prior, axis=1)
            for rows in chunks(len(floor), 100 * stop)
        ]
    )


def _draw(searches: list[Search], candidates: list[Laws], scores: list[Scores], log_weight: Array) -> tuple[Array, ...]:
    """Systematic sampling, which needs no random numbers. Returns the arrays of a Posterior."""
    series = np.arange(len(log_weight))[:, None]
    weight = np.exp((log_weight - log_weight.max(axis=1, keepdims=True)).clip(-60).astype(np.float32))
    cumulative = np.cumsum(weight, axis=1, dtype=float)
    total = cumulative[:, -1:]
    marks = (np.arange(DRAWS) + 0.5) / DRAWS
    sample = [np.searchsorted(row, marks * row[-1]) for row in cumulative]
    drawn = np.column_stack([weight.argmax(axis=1), sample])

    sizes = [some.exponents.shape[1] for some in candidates]
    law_count, first_law = sum(sizes), np.cumsum([0, *sizes])
    which = []  # for each explanation: search, regime, law, and coefficients taken from the data
    regimes = 0
    for number, search in enumerate(searches):
        for kriging in search.plain + search.powers:
            law = np.arange(1 if kriging.free else law_count)
            which.append(np.stack(np.broadcast_arrays(number, regimes, law, len(search.points) - len(kriging.free))))
            regimes += 1
    table = np.hstack(which)
    search_of, regime, law, freedom = table[:, drawn]

    widest = max(some.exponents.shape[2] for some in candidates)
    coefficients = np.zeros((*drawn.shape, widest))
    exponents = np.zeros((*drawn.shape, widest, *candidates[0].exponents.shape[3:]))
    for index, some in enumerate(candidates):
        size = some.exponents.shape[2]
        row, draw = np.nonzero((law >= first_law[index]) & (law < first_law[index + 1]))
        own = law[row, draw] - first_law[index]
        exponents[row, draw, :size] = some.exponents[row % len(some.exponents), own]
        fitted = np.stack([score.coefficients[index] for score in scores])
        coefficients[row, draw, :size] = fitted[search_of[row, draw], row, own]
        freedom[row, draw] -= size
    noise = np.sqrt(np.hstack([score.variance for score in scores])[series, drawn])
    is_free = np.array([bool(kriging.free) for search in searches for kriging in search.plain + search.powers])
    flat = weight[:, (table[2] == 0) & ~is_free[table[1]]].sum(axis=1) / total[:, 0]
    return regime, coefficients, exponents, noise, freedom, weight[series, drawn] / total, flat
