"""Choosing and fitting a few constants, for times that only a whole simulation predicts.

A simulation is slow, so the times are taken to be linear in the constants. The slopes are simulated again where that
fit has led.
"""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from simhpc.studies.calibrate.solver import USUAL_NOISE, Array, Constant, Estimate, Fit, Problem, Values

MOST_CONSTANTS = 3
PENALTY = 6.0  # variances that each further constant must explain
ROUNDS = 6
STEP = 0.1  # relative, for slopes
MOST_FACTOR = 30.0  # by which a constant is multiplied or divided

Scaled = dict[str, float]  # the scaled forms of constants, by key


def fit_by_simulation(
    simulate: Callable[[Values], Array], measured: Array, candidates: Sequence[Constant]
) -> dict[str, Estimate]:
    """The few constants that explain the times best. There is at most one for every two times."""
    constants = {constant.key: constant for constant in candidates if constant.prior}
    priors = {key: constant.scaled_prior for key, constant in constants.items()}

    def times_at(point: Scaled) -> Array:
        return simulate({name: value for key in point for name, value in constants[key].values(point[key]).items()})

    def slope(key: str, point: Scaled, times: Array) -> Array:
        start = point.get(key, priors[key])
        return (times_at(point | {key: start * (1 + STEP)}) - times) / (start * STEP)

    def error_of(times: Array) -> float:
        return float(np.abs(np.log(times / measured)).mean())

    point: Scaled = {}
    times = times_at(point)
    slopes = {key: column for key in constants if np.any(column := slope(key, point, times))}
    best: dict[str, Estimate] = {}
    least_error = error_of(times)
    for done in range(ROUNDS):
        before = priors | point
        problem = _linear_problem(measured, times, slopes, before, priors)
        fit, remark = _best_subset(problem, [_in_scaled_form(constants[key]) for key in slopes], point)
        point = fit.scaled
        times = times_at(point)
        error = error_of(times)
        if error <= least_error:
            least_error = error
            best = {
                name: Estimate(value, problem.uncertainty(fit, constant), remark)
                for constant in fit.free
                for name, value in constants[constant.key].values(point[constant.key]).items()
            }
        converged = all(abs((priors | point)[key] / before[key] - 1) < 0.005 for key in slopes)
        if converged or (done and error < USUAL_NOISE / 2):
            break
        # Far from the start, a constant that was passed over may be the better one.
        stale = slopes if done < 2 and error > USUAL_NOISE else point
        slopes |= {key: slope(key, point, times) for key in stale}
    return best


def _linear_problem(measured: Array, times: Array, slopes: dict[str, Array], point: Scaled, priors: Scaled) -> Problem:
    """`times` and `slopes` were simulated at `point`. A constant that is not fitted goes back to its prior."""

    def predict(scaled: Values) -> Array:
        changes = (slope * (scaled.get(key, priors[key]) - point[key]) for key, slope in slopes.items())
        return np.maximum(sum(changes, times), times / MOST_FACTOR)

    return Problem(predict, measured, least_noise=USUAL_NOISE)


def _in_scaled_form(constant: Constant) -> Constant:
    prior = constant.scaled_prior
    low, high = constant.scaled_bounds
    return Constant(constant.key, prior, 1.0, bounds=(max(low, prior / MOST_FACTOR), min(high, prior * MOST_FACTOR)))


def _best_subset(problem: Problem, constants: list[Constant], start: Scaled) -> tuple[Fit, str]:
    """The fit of the best few constants, and a remark if others would do as well."""
    most = min(MOST_CONSTANTS, (len(problem.measured) + 1) // 2)
    fits = [problem.solve(subset, start) for size in range(most + 1) for subset in combinations(constants, size)]
    variance = problem.variance(min(fits, key=lambda fit: fit.loss))

    def score(fit: Fit) -> float:
        return fit.loss / variance + sum(PENALTY + 0.1 * constants.index(constant) for constant in fit.free)

    best, *others = sorted(fits, key=score)
    for rival in others:
        if len(rival.free) == len(best.free) and score(rival) < score(best) + 2:
            return best, " with ".join(key for key in rival.scaled if key not in best.scaled) + " would fit as well"
    return best, ""
