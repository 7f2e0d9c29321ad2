"""Fitting a few constants to times that only a whole simulation predicts.

A simulation is dear, so the fit is made on its slopes, and those are taken again where the fit has led.
"""

from collections.abc import Callable, Collection, Sequence
from itertools import combinations

import numpy as np

from simhpc.machine.description import Machine
from simhpc.studies.calibrate.messages import link_constant, overhead_constant
from simhpc.studies.calibrate.solver import (
    USUAL_NOISE,
    Array,
    Constant,
    Fit,
    Found,
    Problem,
    Values,
    rate_constant,
    time_constant,
)

MOST_CONSTANTS = 3
PENALTY = 6.0  # variances that each further constant must explain
ROUNDS = 6
STEP = 0.1
REACH = 30.0  # the most by which a constant is multiplied or divided


def shared_memory_constants(machine: Machine) -> list[Constant]:
    """What a collective adds to a ping-pong between nodes."""
    return [
        rate_constant("shared_memory.socket_bandwidth", machine.shared_memory.socket_bandwidth),
        time_constant("mpi.local_overhead", machine.mpi.local_overhead),
    ]


def application_constants(machine: Machine, fixed: Collection[str]) -> list[Constant]:
    """By falling preference, among those that explain the runs equally well."""
    node, share = machine.node, machine.namd.flop_share
    return [
        Constant("namd.flop_share", share, share, rate=True, bounds=(share, 1e6 * share)),
        rate_constant("node.memory.bandwidth", node.memory.bandwidth),
        Constant("node.clock", node.clock, node.clock, rate=True),
        link_constant(machine, fixed),
        time_constant("network.latency", machine.network.latency),
        overhead_constant(machine, "charm"),
        Constant("node.flops_per_cycle", node.flops_per_cycle, node.flops_per_cycle, rate=True),
    ]


def fit_by_simulation(
    simulate: Callable[[Values], Array], measured: Array, constants: Sequence[Constant], fixed: Collection[str]
) -> dict[str, Found]:
    """The few constants that explain the times best. There is at most one for every two times."""
    known = {one.key: one for one in constants if one.old and not set(one.fields(1.0)) & set(fixed)}
    old = {key: one.scaled(one.old) for key, one in known.items()}

    def times(scaled: dict[str, float]) -> Array:
        return simulate({name: value for key, one in scaled.items() for name, value in known[key].fields(one).items()})

    def slope(key: str, at: dict[str, float], here: Array) -> Array:
        start = at.get(key, old[key])
        return (times(at | {key: start * (1 + STEP)}) - here) / (start * STEP)

    def error(simulated: Array) -> float:
        return float(np.abs(np.log(simulated / measured)).mean())

    at: dict[str, float] = {}
    here = times(at)
    slopes = {key: column for key in known if np.any(column := slope(key, at, here))}
    best: tuple[float, dict[str, Found]] = error(here), {}
    for round_ in range(ROUNDS):
        problem, fit, rival = _on_slopes(at, here, slopes, old, measured, known)
        settled = all(abs(fit.scaled.get(key, old[key]) / at.get(key, old[key]) - 1) < 0.005 for key in slopes)
        at, here = fit.scaled, times(fit.scaled)
        if error(here) <= best[0]:
            remark = f"{rival} would fit as well" if rival else ""
            found = {
                name: Found(value, problem.uncertainty(fit, one), remark)
                for one in fit.free
                for name, value in known[one.key].fields(at[one.key]).items()
            }
            best = error(here), found
        if settled or (round_ and error(here) < USUAL_NOISE / 2):
            break
        # Far from the start, a constant that was passed over may be the better one.
        again = slopes if round_ < 2 and error(here) > USUAL_NOISE else at
        slopes |= {key: slope(key, at, here) for key in again}
    return best[1]


def _on_slopes(
    at: dict[str, float],
    here: Array,
    slopes: dict[str, Array],
    old: dict[str, float],
    measured: Array,
    known: dict[str, Constant],
) -> tuple[Problem, Fit, str]:
    """The best few constants if times were linear in them, and others that would do as well."""

    def predict(values: Values) -> Array:
        moves = (column * (values.get(key, old[key]) - at.get(key, old[key])) for key, column in slopes.items())
        return np.maximum(sum(moves, here), here / REACH)

    def plain(key: str) -> Constant:
        low, high = known[key].bounds
        return Constant(key, old[key], 1.0, bounds=(max(low, old[key] / REACH), min(high, old[key] * REACH)))

    problem, order = Problem(predict, measured, USUAL_NOISE), list(slopes)
    most = min(MOST_CONSTANTS, (len(measured) + 1) // 2)
    subsets = [keys for count in range(most + 1) for keys in combinations(order, count)]
    fits = [problem.solve([plain(key) for key in keys], at, {}) for keys in subsets]
    variance = problem.variance(min(fits, key=lambda fit: fit.loss))

    def score(fit: Fit) -> float:
        return fit.loss / variance + sum(PENALTY + 0.1 * order.index(key) for key in fit.scaled)

    best, *others = sorted(fits, key=score)
    rivals = [fit for fit in others if len(fit.free) == len(best.free) and score(fit) < score(best) + 2]
    return problem, best, " with ".join(key for key in rivals[0].scaled if key not in best.scaled) if rivals else ""
