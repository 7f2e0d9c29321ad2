"""A surrogate model of the search: a Gaussian process over the trials, tilted by the advice at the fastest one.

It models a configuration's *loss*, the share of its time that the fastest one saves. A loss is below 1, so a trial that
is many times slower can't swamp the small differences among the good ones.
"""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import scipy  # which loads scipy.special on first use, so a program that never needs it doesn't wait for it

from simhpc.gaussian_process import Array, GaussianProcess
from simhpc.pics.points import ControlPoint
from simhpc.pics.trials import Configuration, SearchState

# Distances are in steps, as `_steps` counts them. These values were chosen on the development grids of
# benchmarks/steering.py. A loss is the sum of three parts, each with a standard deviation and a reach:
OWN_SD, OWN_REACH = 0.15, 1.5  # what each point does alone; the points that set one grain count as one, by its size
JOINT_SD, JOINT_REACH = 0.15, 3.0  # what they do together
ROUGH_SD = 0.02  # and what no neighbour tells
PRIOR_TRIALS = 10  # these deviations are scaled to fit the trials, in which they count as so many
ADVICE_GAIN = 0.15  # until trials say otherwise, following advice saves up to this,
CURVATURE = 0.0075  # and the loss rises by this times the squared distance from the fastest configuration

MAX_STEPS = 8  # from one end of a point's range to the other
MAX_VALUES, MAX_CANDIDATES = 16, 600  # of one point, and of all together


def expected_gains(state: SearchState, axes: Collection[int]) -> Iterator[tuple[Configuration, float]]:
    """Configurations that differ from the fastest on `axes`, by the share of its time that each is expected to save."""
    configs, tried = _candidates(state, axes), list(state.time)
    new, known = _offsets(state, configs), _offsets(state, np.array(tried, float))
    model = _Prior(state)

    residuals = 1 - state.least_time / np.array([state.time[config] for config in tried]) - model.mean(known)
    level = residuals.mean()
    errors = [ROUGH_SD**2 + (state.noise or 0) ** 2 / len(state.samples[config]) for config in tried]
    process = GaussianProcess(model.covariance(known, known) + np.diag(errors))
    weights, variance = process.condition(model.covariance(new, known), OWN_SD**2 + JOINT_SD**2)
    misfit = ((process.whiten @ (residuals - level)) ** 2).sum()
    sd = np.sqrt(np.maximum(variance * (PRIOR_TRIALS + misfit) / (PRIOR_TRIALS + len(tried) - 1), 1e-12))

    # The expected improvement of Jones, Schonlau and Welch (1998). It is rounded, so that all hosts rank alike.
    losses = model.mean(new) + level + weights @ (residuals - level)
    gain = losses[0] - losses  # from the model's estimate of the fastest, whose own trials may have been lucky
    z = gain / sd
    expected = (gain * scipy.special.ndtr(z) + sd * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)).round(9)
    for index in np.argsort(-expected, kind="stable"):
        yield tuple(configs[index].tolist()), float(expected[index])


class _Prior:
    """What is assumed of losses before any trial. Its arguments are offsets from the fastest configuration."""

    def __init__(self, state: SearchState) -> None:
        keys = [point.effect if point.sets_grain else axis for axis, point in enumerate(state.points)]
        groups = dict(zip(keys, state.points, strict=True))
        self.members = np.array([[key == group for group in groups] for key in keys], float)  # [point, group]
        advised = {advice.effect: advice.direction for advice in state.latest[state.fastest].advice}
        self.advised = np.array([advised.get(point.effect, 0) if point.ordered else 0 for point in groups.values()])
        self.unordered = np.array([not point.ordered for point in state.points])

    def mean(self, offsets: Array) -> Array:
        squares = (self._apart(offsets, np.zeros_like(offsets[:1]))[:, 0] ** 2).sum(axis=1)
        return CURVATURE * squares - ADVICE_GAIN * np.tanh(offsets @ self.members) @ self.advised

    def covariance(self, first: Array, second: Array) -> Array:
        apart = self._apart(first, second)
        own = _matern(np.abs(apart @ self.members) / OWN_REACH).mean(axis=2)
        joint = _matern(np.sqrt(np.einsum("ijk,ijk->ij", apart, apart)) / JOINT_REACH)
        return OWN_SD**2 * own + JOINT_SD**2 * joint

    def _apart(self, first: Array, second: Array) -> Array:
        """By [first, second, point]. Any two choices are one step apart."""
        apart = first[:, None] - second[None]
        apart[..., self.unordered] = apart[..., self.unordered] != 0
        return apart


def _matern(distance: Array) -> Array:
    """Matérn's correlation with ν = 3/2, which lets times bend more sharply than a bell curve would."""
    scaled = math.sqrt(3) * distance
    return (1 + scaled) * np.exp(-scaled)


def _steps(point: ControlPoint, positions: Sequence[float], here: float) -> Array:
    """How far positions are from `here`, towards more of the point's effect.

    A step is one value, or a doubling on a logarithmic scale, or more where the range would have over `MAX_STEPS`.
    """
    span = point.scale(len(point.grid) - 1) - point.scale(0)
    step = max(math.log(2) if point.logarithmic else 1, span / MAX_STEPS)
    return point.direction * (np.array([point.scale(position) for position in positions]) - point.scale(here)) / step


def _offsets(state: SearchState, configs: Array) -> Array:
    offsets = np.empty_like(configs)
    for axis, point in enumerate(state.points):
        positions, which = np.unique(configs[:, axis], return_inverse=True)
        offsets[:, axis] = _steps(point, positions.tolist(), state.fastest[axis])[which]
    return offsets


def _candidates(state: SearchState, axes: Collection[int]) -> Array:
    """The configurations nearest to the fastest, as rows of positions, beginning with the fastest itself."""
    configs, distances = np.zeros((1, 0)), np.zeros(1)
    for axis, (point, here) in enumerate(zip(state.points, state.fastest, strict=True)):
        positions = sorted({here, *_spread(point)}) if axis in axes else [here]
        steps = np.abs(_steps(point, positions, here))
        distances = np.add.outer(distances, steps if point.ordered else steps > 0).ravel()
        nearest = np.argsort(distances, kind="stable")[:MAX_CANDIDATES]
        rows, columns = np.divmod(nearest, len(positions))
        configs, distances = np.column_stack([configs[rows], np.array(positions)[columns]]), distances[nearest]
    return configs


def _spread(point: ControlPoint) -> Sequence[int]:
    """All positions, or of a long grid a few that are evenly spaced on its scale."""
    positions = range(len(point.grid))
    if len(positions) <= MAX_VALUES:
        return positions
    marks = np.linspace(point.scale(0), point.scale(positions[-1]), MAX_VALUES)
    return [bisect_left(positions[:-1], mark, key=point.scale) for mark in marks]
