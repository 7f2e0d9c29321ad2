"""The evidence (marginal likelihood) of each hypothesis about a series. A hypothesis is a law and a residual kernel."""

from math import lgamma, log
from typing import NamedTuple

import numpy as np

from simhpc.modeling.auto import laws
from simhpc.modeling.auto.kernels import WHITE_NOISE, Kriging, ResidualProcess, free_exponents, residual_kernels
from simhpc.modeling.auto.laws import Laws
from simhpc.modeling.formula import Array, Indices, evaluate
from simhpc.modeling.series import SeriesBatch

EXACT = 1e-7  # relative errors below this are rounding: laws that reach it fit equally well
# Rounded values can meet a law by chance. With k degrees of freedom, the noise is taken to be at least this^(k*k).
CHANCE_FIT = 0.02
POWER_LAW_PRIOR = 0.25  # the weight of all power laws with a free exponent
# A bend in rough data is more often drift than a second term, so a further coefficient has a low prior density (per
# unit of relative effect on the curve). It is higher in a sum that leaves only low noise, or that of the repetitions.
COEFFICIENT_PRIOR = 0.03
LOW_NOISE_COEFFICIENT_PRIOR = 2.0
# More noise counts as low in a series that rises: the term that takes over there stays in charge, whereas a fall that
# seems to level off often goes on.
LOW_NOISE = 0.01
LOW_NOISE_RISING = 0.06
LOW_OUTLIER_PENALTY = 3.0  # for an outlier below the law: a bad node or a busy network only ever adds time
MAX_SLOPE_DRIFT = 0.7  # a slope that drifts by more than this in one doubling is implausible


def positions(points: Array, largest: Array) -> Array:
    return np.log2(points / largest)


def noise_floor(batch: SeriesBatch) -> Array:
    """The relative standard error of each series' values, pooled over its repeated points."""
    squares = (batch.errors / batch.values) ** 2
    return np.sqrt(np.nansum(squares, axis=1) / np.isfinite(squares).sum(axis=1).clip(1)).clip(EXACT)


def logsumexp(logs: Array, axis: int) -> Array:
    """As in scipy.special, which takes longer to import than most fits take."""
    top = np.nan_to_num(logs.max(axis=axis, keepdims=True), neginf=0)
    return np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis)


def _float32(array: Array) -> Array:
    """Single precision is twice as fast, and enough for scores and for residuals that have lost their level."""
    return array.astype(np.float32)


def _outlier_penalty(kriging: Kriging, whiten: Array, whitened: Array) -> Array:
    """The penalty of each column of whitened residuals whose outlier lies below the law."""
    outlier = _float32(whiten @ (kriging.process.positions == 0).sum(axis=1))
    return _float32(np.where(outlier @ whitened < 0, LOW_OUTLIER_PENALTY, 0))


class Regime(NamedTuple):
    kriging: Kriging
    start: int  # the first point that it explains


class Scores(NamedTuple):
    coefficients: list[Array]  # for each set of laws, [series, law, term]
    log_evidence: Array  # [series, hypothesis], without the law's prior
    variance: Array  # of the noise


class Hypotheses:
    """All hypotheses about the points from `start` to `stop`: by kernel and then by law, and last the power laws."""

    def __init__(self, points: Array, start: int = 0, stop: int | None = None, chance: float = CHANCE_FIT) -> None:
        self._chance = chance
        self._span = slice(start, stop)
        self.points = points[self._span]
        self._probes = laws.probes(self.points)
        where = positions(self.points, self.points.max(axis=0))
        kernels = residual_kernels(points.shape[1]) if len(where) > 2 else [WHITE_NOISE._replace(prior=1)]
        processes = [ResidualProcess(kernel, where) for kernel in kernels]
        free_sets = [
            free
            for free in free_exponents(points.shape[1])
            if len(where) > 1 + len(free) and np.linalg.matrix_rank((where - where[0])[:, free], tol=1e-6) == len(free)
        ]
        self.fixed_exponents = [Kriging(process) for process in processes]
        self.power_laws = [Kriging(process, free) for free in free_sets for process in processes]
        self.regimes = [Regime(kriging, start) for kriging in self.fixed_exponents + self.power_laws]
        self._power_prior = np.log(POWER_LAW_PRIOR / max(len(free_sets), 1))
        self._contrasts = [_float32(kriging.contrasts().T) for kriging in self.fixed_exponents]

    def columns(self, candidates: list[Laws]) -> list[Array]:
        points = np.vstack([self.points, self._probes])
        return [evaluate(shape.exponents, points) for shape in candidates]

    def log_prior(self, candidates: list[Laws]) -> Array:
        series = max(len(shape.log_prior) for shape in candidates)
        law_priors = [np.broadcast_to(shape.log_prior, (series, shape.log_prior.shape[1])) for shape in candidates]
        power_law_priors = np.full((series, len(self.power_laws)), self._power_prior)
        return _float32(np.hstack([*law_priors * len(self.fixed_exponents), power_law_priors]))

    def _fit(self, columns: Array, values: Array) -> tuple[Array, Array, Array]:
        """For some laws: coefficients, log residuals up to a level, and the two penalties of those coefficients."""
        count, size = len(self.points), columns.shape[2]
        if size == 1:
            fitted = np.ones((len(values), columns.shape[1], 1))
            curve, penalty = columns[:, :, 0], np.zeros((2, *fitted.shape[:2]))
        else:
            fitted = laws.fit_sums(columns[..., :count], values)
            if len(columns) == 1:
                curve = (fitted.swapaxes(0, 1) @ columns[0]).swapaxes(0, 1)
            else:
                curve = (fitted[:, :, None] @ columns)[:, :, 0]
            penalty = laws.implausibility(fitted, curve[..., count:], self._probes)
        log_residuals = np.log(values[:, None] / curve[..., :count])
        return fitted, _float32(log_residuals - log_residuals[..., -1:]), _float32(penalty)

    def score(self, columns: list[Array], values: Array, floor: Array) -> Scores:
        values = values[:, self._span]
        count = len(self.points)
        coefficients, residuals, penalties = zip(*(self._fit(part, values) for part in columns), strict=True)
        residual = np.hstack(residuals).reshape(-1, count).T
        penalty = np.concatenate(penalties, axis=2)
        freedom = count - np.repeat([part.shape[2] for part in columns], [part.shape[1] for part in columns])

        extra_terms = _float32(count - 1 - freedom)
        low_noise_prior = extra_terms * log(LOW_NOISE_COEFFICIENT_PRIOR) - penalty[0]
        prior = extra_terms * log(COEFFICIENT_PRIOR) - penalty[1]
        rising = (values[:, -1] > values[:, 0]) & (self.points.shape[1] == 1)
        low_variance = _float32(np.maximum(np.where(rising, LOW_NOISE_RISING, LOW_NOISE), 1.5 * floor)[:, None] ** 2)

        evidence, variances = [], []
        likelihood = _Likelihood(freedom, floor, self._chance)
        for kriging, contrasts in zip(self.fixed_exponents, self._contrasts, strict=True):
            whitened = contrasts @ residual
            squares = np.einsum("ij,ij->j", whitened, whitened).reshape(prior.shape)
            log_evidence, variance = likelihood.of(kriging, squares)
            coefficient_prior = prior
            if kriging.kernel == WHITE_NOISE:
                noise_penalty = extra_terms * np.log1p((variance / low_variance) ** 3)
                coefficient_prior = np.maximum(prior, low_noise_prior - noise_penalty)
            elif kriging.kernel.last:
                coefficient_prior = prior - _outlier_penalty(kriging, contrasts, whitened).reshape(prior.shape)
            evidence.append(log_evidence + coefficient_prior)
            variances.append(variance)
        logs = np.log(values)
        for kriging in self.power_laws:
            trend = logs @ kriging.to_trend.T
            whitened = (logs - trend @ kriging.basis(kriging.process.positions).T) @ kriging.process.whiten.T
            likelihood = _Likelihood(np.array([count - trend.shape[1]]), floor, self._chance)
            log_evidence, variance = likelihood.of(kriging, _float32((whitened**2).sum(axis=1, keepdims=True)))
            if kriging.kernel.last:
                log_evidence -= _outlier_penalty(kriging, kriging.process.whiten, whitened.T)[:, None]
            density = -1.5 * np.log(2 + trend[:, 1:] ** 2)  # of the exponents: Student's t with 2 degrees of freedom
            evidence.append(log_evidence + _float32(density.sum(axis=1, keepdims=True)))
            variances.append(variance)
        log_evidence = np.hstack(evidence)
        log_evidence[np.isnan(log_evidence)] = -np.inf
        return Scores(list(coefficients), log_evidence, np.hstack(variances))


class _Likelihood:
    """The marginal likelihood of residuals, under a scale-free prior on the noise above each series' floor."""

    def __init__(self, freedom: Indices, floor: Array, chance: float) -> None:
        distinct, which = np.unique(freedom, return_inverse=True)
        constants = [lgamma(f / 2) - f / 2 * np.log(np.pi * f) if f > 0 else -np.inf for f in distinct]
        self._constant = _float32(np.array(constants)[which])
        self._freedom = _float32(np.maximum(freedom, 1))
        self._least_variance = np.maximum(_float32(floor[:, None]), chance ** (self._freedom**2)) ** 2

    def of(self, kriging: Kriging, squares: Array) -> tuple[Array, Array]:
        """Its log, with the kernel's prior, and the variance of the noise."""
        estimate = squares / self._freedom
        variance = np.maximum(estimate, self._least_variance)
        constant = self._constant + float(np.log(kriging.kernel.prior) + kriging.log_normalizer)
        if kriging.kernel.slope:
            constant = constant - 2 * np.log1p(variance * (kriging.kernel.slope / MAX_SLOPE_DRIFT**2))
        return constant + self._freedom / 2 * (1 - estimate / variance - np.log(variance)), variance
