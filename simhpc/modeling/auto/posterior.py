"""The posterior over a series' hypotheses, and over the change point from which they hold, as a sample."""

from typing import NamedTuple

import numpy as np

from simhpc.modeling.auto import laws
from simhpc.modeling.auto.evidence import CHANCE_FIT, Hypotheses, Regime, Scores, logsumexp, noise_floor
from simhpc.modeling.auto.laws import Laws
from simhpc.modeling.formula import Array, Indices
from simhpc.modeling.series import SeriesBatch, chunks, lines

DRAWS = 48  # hypotheses kept for each series
# Prior weights of a change of regime, which include the freedom of the new level and noise. The smallest run is
# often a case of its own: it needs no network, or no messages at all.
FIRST_RUN_PRIOR = 0.1
CHANGE_PRIOR = 0.002  # of all later change points together
MAX_CHANGE_POINTS = 10
SHORTEST_REGIME = 3  # points in the last regime
MAX_LINE_PENALTY = 30  # the most log evidence that one odd line can take from a law


class Posterior(NamedTuple):
    """Arrays start with [series, draw]. Draw 0 is the most probable hypothesis; the others are a fair sample."""

    regimes: list[Regime]
    regime: Indices
    coefficients: Array  # [series, draw, term], before the kriging's level and exponents
    exponents: Array  # [series, draw, term, parameter, (i, j)]
    noise: Array  # standard deviation of the relative noise
    freedom: Array  # measurements left over to estimate it
    probability: Array
    constant_probability: Array  # [series]: that the law is a constant


def posterior(batch: SeriesBatch) -> Posterior:
    """The values must be positive, and are best near 1."""
    points, floor = batch.points, noise_floor(batch)
    count, parameters = points.shape
    # Three points on a law are all that their owner has, so the law is taken; `_draw` keeps its interval wide.
    by_start = [Hypotheses(points, chance=CHANCE_FIT if count > SHORTEST_REGIME else 1e-5)]
    before = [np.zeros(len(floor))]  # for each change point: its log prior, and the evidence of the points before it
    if parameters == 1:
        candidates = laws.single_parameter_laws(points[:, 0])
        starts = _change_points(count)
        for start in starts:
            by_start.append(Hypotheses(points, start))
            if start == 1:
                before.append(np.full(len(floor), np.log(FIRST_RUN_PRIOR)))
            else:
                before.append(np.log(CHANGE_PRIOR / len(starts)) + _first_regime(batch, floor, start, candidates[:2]))
        columns = [hypotheses.columns(candidates) for hypotheses in by_start]
        array_size = 600 * count
    else:
        factor_count = {2: 4, 3: 3, 4: 2}.get(parameters, 1)
        factors = [_likely_factors(batch, floor, axis, factor_count) for axis in range(parameters)]
        array_size = 200 * count + (factor_count + 1) ** (2 * parameters)

    parts = []
    for rows in chunks(len(floor), array_size):
        values = batch.values[rows]
        if parameters > 1:
            candidates = laws.multi_parameter_laws([along[rows] for along in factors], points, values)
            columns = [by_start[0].columns(candidates)]
        scores = [
            hypotheses.score(terms, values, floor[rows]) for hypotheses, terms in zip(by_start, columns, strict=True)
        ]
        weights = [
            score.log_evidence + hypotheses.log_prior(candidates) + earlier[rows, None].astype(np.float32)
            for hypotheses, score, earlier in zip(by_start, scores, before, strict=True)
        ]
        parts.append(_draw(by_start, candidates, scores, np.hstack(weights)))
    return Posterior(parts[0].regimes, *map(np.concatenate, zip(*(part[1:] for part in parts), strict=True)))


def _change_points(count: int) -> list[int]:
    starts = np.arange(1, count - SHORTEST_REGIME + 1)
    if len(starts) > MAX_CHANGE_POINTS:
        starts = starts[np.linspace(0, len(starts) - 1, MAX_CHANGE_POINTS).round().astype(int)]
    return starts.tolist()


def _first_regime(batch: SeriesBatch, floor: Array, stop: int, candidates: list[Laws]) -> Array:
    """The log evidence for the points before a change point."""
    hypotheses = Hypotheses(batch.points, 0, stop)
    columns, log_prior = hypotheses.columns(candidates), hypotheses.log_prior(candidates)
    scores = (hypotheses.score(columns, batch.values[rows], floor[rows]) for rows in chunks(len(floor), 100 * stop))
    return np.concatenate([logsumexp(score.log_evidence + log_prior, axis=1) for score in scores])


def _likely_factors(batch: SeriesBatch, floor: Array, axis: int, count: int) -> Array:
    """For each series, the constant and the `count` factors in one parameter that best explain its lines."""
    candidates = laws.single_parameter_laws(batch.points[:, axis])
    all_lines = lines(batch.points, axis)
    shortest = max(2, min(4, max(map(len, all_lines))))
    by_values: dict[bytes, list[Indices]] = {}
    for line in all_lines:
        if len(line) >= shortest:
            by_values.setdefault(batch.points[line, axis].tobytes(), []).append(line)
    total = np.tile(np.hstack([shape.log_prior for shape in candidates]), (len(floor), 1))
    for group in by_values.values():
        hypotheses = Hypotheses(batch.points[group[0]][:, [axis]], chance=0)  # luck does not repeat on every line
        columns = hypotheses.columns(candidates)
        kernels = len(hypotheses.fixed_exponents)
        for rows in chunks(len(floor), len(group) * total.shape[1] * len(group[0])):
            values = batch.values[rows][:, np.array(group)].reshape(-1, len(group[0]))
            evidence = hypotheses.score(columns, values, np.repeat(floor[rows], len(group))).log_evidence
            evidence = evidence[:, : kernels * total.shape[1]]  # without the power laws
            evidence = logsumexp(evidence.reshape(-1, len(group), kernels, total.shape[1]), axis=2)
            # The lines share their bends, so they are worth less than as many independent ones.
            evidence = np.maximum(evidence, evidence.max(axis=2, keepdims=True) - MAX_LINE_PENALTY)
            total[rows] += evidence.sum(axis=1) / len(all_lines) ** 0.5
    sums = [[tuple(term) for term in law[:, 0].tolist()] for shape in candidates for law in shape.exponents[0]]
    factors = []
    for order in np.argsort(-total.round(2), axis=1, kind="stable")[:, :40].tolist():
        terms = dict.fromkeys([laws.CONSTANT, *(term for law in order for term in sums[law])])
        factors.append(list(terms)[: count + 1])
    return np.array(factors)


def _draw(by_start: list[Hypotheses], candidates: list[Laws], scores: list[Scores], log_weight: Array) -> Posterior:
    """Systematic sampling, which needs no random numbers."""
    series = np.arange(len(log_weight))[:, None]
    weight = np.exp((log_weight - log_weight.max(axis=1, keepdims=True)).clip(-60))
    cumulative = np.cumsum(weight, axis=1, dtype=float)
    total = cumulative[:, -1:]
    quantiles = (np.arange(DRAWS) + 0.5) / DRAWS
    drawn = np.column_stack([weight.argmax(axis=1), [row.searchsorted(quantiles * row[-1]) for row in cumulative]])

    regimes = [regime for hypotheses in by_start for regime in hypotheses.regimes]
    start_index = np.repeat(np.arange(len(by_start)), [len(hypotheses.regimes) for hypotheses in by_start])
    free = np.array([len(regime.kriging.free) for regime in regimes])
    first_law = np.cumsum([0, *(shape.exponents.shape[1] for shape in candidates)])
    first = np.cumsum([0, *np.where(free, 1, first_law[-1])])  # each regime's first hypothesis: the constant law
    regime = first.searchsorted(drawn, side="right") - 1
    law = drawn - first[regime]
    freedom = (np.array([len(hypotheses.points) for hypotheses in by_start])[start_index] - free)[regime]

    widest = max(shape.exponents.shape[2] for shape in candidates)
    coefficients = np.zeros((*drawn.shape, widest))
    exponents = np.zeros((*drawn.shape, widest, *candidates[0].exponents.shape[3:]))
    for index, shape in enumerate(candidates):
        size = shape.exponents.shape[2]
        row, draw = np.nonzero((law >= first_law[index]) & (law < first_law[index + 1]))
        law_in_shape = law[row, draw] - first_law[index]
        exponents[row, draw, :size] = shape.exponents[row % len(shape.exponents), law_in_shape]
        fitted = np.stack([score.coefficients[index] for score in scores])
        coefficients[row, draw, :size] = fitted[start_index[regime[row, draw]], row, law_in_shape]
        freedom[row, draw] -= size
    noise = np.sqrt(np.hstack([score.variance for score in scores])[series, drawn], dtype=float)
    noise = np.maximum(noise, CHANCE_FIT * (freedom == 1))
    constant_probability = weight[:, first[:-1][free == 0]].sum(axis=1) / total[:, 0]
    probability = weight[series, drawn] / total
    return Posterior(regimes, regime, coefficients, exponents, noise, freedom, probability, constant_probability)
