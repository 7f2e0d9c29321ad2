"""The posterior over a series' explanations, and over the point from which they hold, as a sample of them."""

from typing import NamedTuple

import numpy as np

from simhpc.modeling.auto import laws
from simhpc.modeling.auto.departures import Kriging
from simhpc.modeling.auto.evidence import CHANCE, Scores, Search, log_sum, noise_floor
from simhpc.modeling.auto.laws import Laws
from simhpc.modeling.formula import Array, Indices
from simhpc.modeling.series import Block, chunks, lines

DRAWS = 48  # explanations kept for each series
# Prior weights of a change of regime, which include the freedom of the new level and noise. The smallest run is
# often a case of its own: it needs no network, or no messages at all.
FIRST = 0.1
BREAK = 0.002  # all later places together
MAX_BREAKS = 10
SHORTEST = 3  # points in the last regime
VETO = 30  # the most log evidence that one odd line can take from a law


class Regime(NamedTuple):
    kriging: Kriging
    start: int  # the first point that it explains


class Posterior(NamedTuple):
    """Arrays start with [series, draw]. Draw 0 is the most probable explanation; the others are a fair sample."""

    regimes: list[Regime]
    regime: Indices
    coefficients: Array  # [series, draw, term], before the kriging's level and exponents
    exponents: Array  # [series, draw, term, parameter, (i, j)]
    noise: Array  # standard deviation of the relative noise
    freedom: Array  # measurements left over to estimate it
    probability: Array
    flat: Array  # [series]: the probability that the law is a constant


def posterior(block: Block) -> Posterior:
    """The values must be positive, and are best near 1."""
    points, floor = block.points, noise_floor(block)
    count, parameters = points.shape
    # Three points on a law are all that their owner has, so the law is taken; `_draw` keeps its interval wide.
    searches, before = [Search(points, chance=CHANCE if count > SHORTEST else 1e-5)], [np.zeros(len(floor))]
    if parameters == 1:
        candidates = laws.single_parameter_laws(points[:, 0])
        starts = _break_points(count)
        for start in starts:
            searches.append(Search(points, start))
            before.append(
                np.full(len(floor), np.log(FIRST))
                if start == 1
                else np.log(BREAK / len(starts)) + _first_regime(block, floor, start, candidates[:2])
            )
        columns = [search.columns(candidates) for search in searches]
        numbers = 600 * count
    else:
        each = {2: 4, 3: 3, 4: 2}.get(parameters, 1)
        factors = [_likely_factors(block, floor, axis, each) for axis in range(parameters)]
        numbers = 200 * count + (each + 1) ** (2 * parameters)

    parts = []
    for rows in chunks(len(floor), numbers):
        values = block.values[rows]
        if parameters > 1:
            candidates = laws.multi_parameter_laws([along[rows] for along in factors], points, values)
            columns = [searches[0].columns(candidates)]
        scores = [search.score(some, values, floor[rows]) for search, some in zip(searches, columns, strict=True)]
        weights = [
            score.log_evidence + search.log_prior(candidates) + earlier[rows, None].astype(np.float32)
            for search, score, earlier in zip(searches, scores, before, strict=True)
        ]
        parts.append(_draw(searches, candidates, scores, np.hstack(weights)))
    return Posterior(parts[0].regimes, *map(np.concatenate, zip(*(part[1:] for part in parts), strict=True)))


def _break_points(count: int) -> list[int]:
    starts = np.arange(1, count - SHORTEST + 1)
    if len(starts) > MAX_BREAKS:
        starts = starts[np.linspace(0, len(starts) - 1, MAX_BREAKS).round().astype(int)]
    return starts.tolist()


def _first_regime(block: Block, floor: Array, stop: int, candidates: list[Laws]) -> Array:
    """The log evidence for the points before a break."""
    search = Search(block.points, 0, stop)
    columns, log_prior = search.columns(candidates), search.log_prior(candidates)
    return np.concatenate(
        [
            log_sum(search.score(columns, block.values[rows], floor[rows]).log_evidence + log_prior, axis=1)
            for rows in chunks(len(floor), 100 * stop)
        ]
    )


def _likely_factors(block: Block, floor: Array, axis: int, count: int) -> Array:
    """For each series, the constant and the `count` factors in one parameter that best explain its lines."""
    candidates = laws.single_parameter_laws(block.points[:, axis])
    found = lines(block.points, axis)
    shortest = max(2, min(4, max(map(len, found))))
    alike: dict[bytes, list[Indices]] = {}
    for line in found:
        if len(line) >= shortest:
            alike.setdefault(block.points[line, axis].tobytes(), []).append(line)
    total = np.tile(np.hstack([some.log_prior for some in candidates]), (len(floor), 1))
    for group in alike.values():
        search = Search(block.points[group[0]][:, [axis]], chance=0)  # luck does not repeat on every line
        columns = search.columns(candidates)
        for rows in chunks(len(floor), len(group) * total.shape[1] * len(group[0])):
            values = block.values[rows][:, np.array(group)].reshape(-1, len(group[0]))
            evidence = search.score(columns, values, np.repeat(floor[rows], len(group))).log_evidence
            evidence = evidence[:, : len(search.plain) * total.shape[1]]
            evidence = log_sum(evidence.reshape(-1, len(group), len(search.plain), total.shape[1]), axis=2)
            # The lines share their bends, so they are worth less than as many independent ones.
            evidence = np.maximum(evidence, evidence.max(axis=2, keepdims=True) - VETO)
            total[rows] += evidence.sum(axis=1) / len(found) ** 0.5
    sums = [[tuple(term) for term in law[:, 0].tolist()] for some in candidates for law in some.exponents[0]]
    factors = []
    for order in np.argsort(-total.round(2), axis=1, kind="stable")[:, :40].tolist():
        terms = dict.fromkeys([laws.CONSTANT, *(term for law in order for term in sums[law])])
        factors.append(list(terms)[: count + 1])
    return np.array(factors)


def _draw(searches: list[Search], candidates: list[Laws], scores: list[Scores], log_weight: Array) -> Posterior:
    """Systematic sampling, which needs no random numbers."""
    series = np.arange(len(log_weight))[:, None]
    weight = np.exp((log_weight - log_weight.max(axis=1, keepdims=True)).clip(-60))
    cumulative = np.cumsum(weight, axis=1, dtype=float)
    total = cumulative[:, -1:]
    marks = (np.arange(DRAWS) + 0.5) / DRAWS
    drawn = np.column_stack([weight.argmax(axis=1), [row.searchsorted(marks * row[-1]) for row in cumulative]])

    regimes = [Regime(kriging, search.start) for search in searches for kriging in search.plain + search.powers]
    search_of = np.repeat(np.arange(len(searches)), [len(search.plain + search.powers) for search in searches])
    free = np.array([len(regime.kriging.free) for regime in regimes])
    first_law = np.cumsum([0, *(some.exponents.shape[1] for some in candidates)])
    first = np.cumsum([0, *np.where(free, 1, first_law[-1])])  # each regime's first explanation: the constant law
    regime = first.searchsorted(drawn, side="right") - 1
    law = drawn - first[regime]
    freedom = (np.array([len(search.points) for search in searches])[search_of] - free)[regime]

    widest = max(some.exponents.shape[2] for some in candidates)
    coefficients = np.zeros((*drawn.shape, widest))
    exponents = np.zeros((*drawn.shape, widest, *candidates[0].exponents.shape[3:]))
    for index, some in enumerate(candidates):
        size = some.exponents.shape[2]
        row, draw = np.nonzero((law >= first_law[index]) & (law < first_law[index + 1]))
        own = law[row, draw] - first_law[index]
        exponents[row, draw, :size] = some.exponents[row % len(some.exponents), own]
        fitted = np.stack([score.coefficients[index] for score in scores])
        coefficients[row, draw, :size] = fitted[search_of[regime[row, draw]], row, own]
        freedom[row, draw] -= size
    noise = np.sqrt(np.hstack([score.variance for score in scores])[series, drawn], dtype=float)
    noise = np.maximum(noise, CHANCE * (freedom == 1))
    flat = weight[:, first[:-1][free == 0]].sum(axis=1) / total[:, 0]
    return Posterior(regimes, regime, coefficients, exponents, noise, freedom, weight[series, drawn] / total, flat)
