"""How well each explanation accounts for a series. An explanation is a law and a departure from it."""

from math import lgamma, log
from typing import NamedTuple

import numpy as np

from simhpc.modeling.auto import laws
from simhpc.modeling.auto.departures import NOISE, Kriging, Process, departures, free_exponents
from simhpc.modeling.auto.laws import Laws
from simhpc.modeling.formula import Array, Indices, evaluate
from simhpc.modeling.series import Block

EXACT = 1e-7  # relative errors below this are rounding: laws that reach it fit equally well
CHANCE = 0.02  # rounded values can meet a law by luck: with k of them to spare, closer than CHANCE^(k*k) earns nothing
POWER_LAW = 0.25  # prior weight of all power laws with a free exponent
# A bend in rough data is more often drift than a second term, so a further coefficient has a low prior density (per
# unit of relative effect on the curve). A sum that leaves only slight noise, or that of the repetitions, is believed.
COEFFICIENT = 0.03
CLEAN_COEFFICIENT = 2.0
# Slight is more for a series that rises: the term that takes over there stays in charge, whereas a fall that seems to
# level off often goes on.
CLEAN = 0.01
CLEAN_RISING = 0.06
LUCKY = 3.0  # cost of a mishap that makes the largest run cheaper: a bad node or a busy network only ever adds
WILD = 0.7  # a slope that drifts by more than this in one doubling is implausible


def positions(points: Array, largest: Array) -> Array:
    return np.log2(points / largest)


def noise_floor(block: Block) -> Array:
    """The relative standard error of each series' values, pooled over its repeated points."""
    squares = (block.errors / block.values) ** 2
    return np.sqrt(np.nansum(squares, axis=1) / np.isfinite(squares).sum(axis=1).clip(1)).clip(EXACT)


def log_sum(logs: Array, axis: int) -> Array:
    top = np.nan_to_num(logs.max(axis=axis, keepdims=True), neginf=0)
    return np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis)


def _single(array: Array) -> Array:
    """Single precision is twice as fast, and enough for scores and for residuals that have lost their level."""
    return array.astype(np.float32)


def _luck(kriging: Kriging, whiten: Array, independent: Array) -> Array:
    """The cost of each column of whitened residuals for a mishap that points downwards."""
    mishap = _single(whiten @ (kriging.process.positions == 0).sum(axis=1))
    return _single(np.where(mishap @ independent < 0, LUCKY, 0))


class Scores(NamedTuple):
    coefficients: list[Array]  # for each set of laws, [series, law, term]
    log_evidence: Array  # [series, explanation], without the law's prior
    variance: Array  # of the noise


class Search:
    """All explanations of the points from `start` to `stop`: by departure and then by law, then the power laws."""

    def __init__(self, points: Array, start: int = 0, stop: int | None = None, chance: float = CHANCE) -> None:
        self._chance = chance
        self.start, self._at = start, slice(start, stop)
        self.points = points[self._at]
        self._probes = laws.probes(self.points)
        where = positions(self.points, self.points.max(axis=0))
        kinds = departures(points.shape[1]) if len(where) > 2 else [NOISE._replace(weight=1)]
        processes = [Process(kind, where) for kind in kinds]
        sets = [
            free
            for free in free_exponents(points.shape[1])
            if len(where) > 1 + len(free) and np.linalg.matrix_rank((where - where[0])[:, free], tol=1e-6) == len(free)
        ]
        self.plain = [Kriging(process) for process in processes]
        self.powers = [Kriging(process, free) for free in sets for process in processes]
        self._power_prior = np.log(POWER_LAW / max(len(sets), 1))
        self._contrasts = [_single(kriging.contrasts().T) for kriging in self.plain]

    def columns(self, candidates: list[Laws]) -> list[Array]:
        points = np.vstack([self.points, self._probes])
        return [evaluate(some.exponents, points) for some in candidates]

    def log_prior(self, candidates: list[Laws]) -> Array:
        series = max(len(some.log_prior) for some in candidates)
        each = np.hstack([np.broadcast_to(some.log_prior, (series, some.log_prior.shape[1])) for some in candidates])
        return _single(np.hstack([*[each] * len(self.plain), np.full((series, len(self.powers)), self._power_prior)]))

    def _fit(self, columns: Array, values: Array) -> tuple[Array, Array, Array]:
        """For some laws: coefficients, log residuals up to a level, and the two costs of those coefficients."""
        count, size = len(self.points), columns.shape[2]
        if size == 1:
            fitted = np.ones((len(values), columns.shape[1], 1))
            curve, cost = columns[:, :, 0], np.zeros((2, *fitted.shape[:2]))
        else:
            fitted = laws.fit_sums(columns[..., :count], values)
            if len(columns) == 1:
                curve = (fitted.swapaxes(0, 1) @ columns[0]).swapaxes(0, 1)
            else:
                curve = (fitted[:, :, None] @ columns)[:, :, 0]
            cost = laws.implausibility(fitted, curve[..., count:], self._probes)
        missed = np.log(values[:, None] / curve[..., :count])
        return fitted, _single(missed - missed[..., -1:]), _single(cost)

    def score(self, columns: list[Array], values: Array, floor: Array) -> Scores:
        values, count = values[:, self._at], len(self.points)
        coefficients, residuals, costs = zip(*(self._fit(some, values) for some in columns), strict=True)
        residual, cost = np.hstack(residuals).reshape(-1, count).T, np.concatenate(costs, axis=2)
        freedom = count - np.repeat([some.shape[2] for some in columns], [some.shape[1] for some in columns])

        further = _single(count - 1 - freedom)
        clean, rough = further * log(CLEAN_COEFFICIENT) - cost[0], further * log(COEFFICIENT) - cost[1]

        rising = (values[:, -1] > values[:, 0]) & (self.points.shape[1] == 1)
        slight = _single(np.maximum(np.where(rising, CLEAN_RISING, CLEAN), 1.5 * floor)[:, None] ** 2)

        evidence, variances = [], []
        likelihood = _Likelihood(freedom, floor, self._chance)
        for kriging, contrasts in zip(self.plain, self._contrasts, strict=True):
            independent = contrasts @ residual
            squares = np.einsum("ij,ij->j", independent, independent).reshape(rough.shape)
            log_evidence, variance = likelihood.of(kriging, squares)
            plausible = rough
            if kriging.departure == NOISE:
                plausible = np.maximum(rough, clean - further * np.log1p((variance / slight) ** 3))
            elif kriging.departure.last:
                plausible = rough - _luck(kriging, contrasts, independent).reshape(rough.shape)
            evidence.append(log_evidence + plausible)
            variances.append(variance)
        logs = np.log(values)
        for kriging in self.powers:
            trend = logs @ kriging.to_trend.T
            independent = (logs - trend @ kriging.basis(kriging.process.positions).T) @ kriging.process.whiten.T
            likelihood = _Likelihood(np.array([count - trend.shape[1]]), floor, self._chance)
            log_evidence, variance = likelihood.of(kriging, _single((independent**2).sum(axis=1, keepdims=True)))
            if kriging.departure.last:
                log_evidence -= _luck(kriging, kriging.process.whiten, independent.T)[:, None]
            density = -1.5 * np.log(2 + trend[:, 1:] ** 2)  # of the exponents: Student's t with 2 degrees of freedom
            evidence.append(log_evidence + _single(density.sum(axis=1, keepdims=True)))
            variances.append(variance)
        log_evidence = np.hstack(evidence)
        log_evidence[np.isnan(log_evidence)] = -np.inf
        return Scores(list(coefficients), log_evidence, np.hstack(variances))


class _Likelihood:
    """The marginal likelihood of residuals, under a scale-free prior on the noise above each series' floor."""

    def __init__(self, freedom: Indices, floor: Array, chance: float) -> None:
        distinct, which = np.unique(freedom, return_inverse=True)
        constants = [lgamma(f / 2) - f / 2 * np.log(np.pi * f) if f > 0 else -np.inf for f in distinct]
        self._constant = _single(np.array(constants)[which])
        self._freedom = _single(np.maximum(freedom, 1))
        self._least = np.maximum(_single(floor[:, None]), chance ** (self._freedom**2)) ** 2

    def of(self, kriging: Kriging, squares: Array) -> tuple[Array, Array]:
        """Its log, with the departure's prior, and the variance of the noise."""
        estimate = squares / self._freedom
        variance = np.maximum(estimate, self._least)
        constant = self._constant + float(np.log(kriging.departure.weight) - kriging.log_volume)
        wild = 2 * np.log1p(variance * (kriging.departure.slope / WILD**2)) if kriging.departure.slope else 0
        return constant - wild + self._freedom / 2 * (1 - estimate / variance - np.log(variance)), variance
