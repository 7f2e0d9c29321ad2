"""Fitting the constants of messages to point-to-point benchmarks.

The search tries hundreds of protocol limits, so it uses the closed form of what the simulator does in these loops.
"""

import math
from collections.abc import Collection, Sequence
from itertools import product

import numpy as np

from simhpc.machine.description import Machine
from simhpc.studies.calibrate import fields
from simhpc.studies.calibrate.closed_form import ClosedForm
from simhpc.studies.calibrate.fields import INJECTION, LINK, PORTS, RAILS, changed_unchecked, free_constants
from simhpc.studies.calibrate.loops import BenchmarkLoop
from simhpc.studies.calibrate.solver import Array, Constant, Estimate, Fit, Problem, Values
from simhpc.units import format_quantity

# The sizes among which each limit is looked for.
LIMITS = {
    "mpi.eager_limit": (1 << 9, 1 << 20),
    "mpi.fragment": (1 << 8, 1 << 16),
    "mpi.short_limit": (0, 1 << 10),
    "mpi.local_eager_limit": (1 << 8, 1 << 20),
}
MOST_CANDIDATES = 14
LEAST_FOR_A_RATE = 4096  # bytes: on shorter messages alone, a rate would stand in for the latency
NEAR_THE_LINK = 0.9  # an adapter that reaches this share of the link's rate doesn't show that the link is another


def fit_messages(
    machine: Machine, loops: Sequence[BenchmarkLoop], sizes: Sequence[int], seconds: Array, fixed: Collection[str]
) -> dict[str, Estimate]:
    """The points are all between nodes, or all within one. The fields in `fixed` keep their values."""
    form, local = ClosedForm(machine, loops, sizes), loops[0].local
    problem = Problem(lambda values: form.seconds(changed_unchecked(machine, _with_rails(machine, values))), seconds)
    constants = free_constants(machine, fields.WITHIN_NODE if local else fields.BETWEEN_NODES, fixed)
    if max(sizes) < LEAST_FOR_A_RATE:
        constants = [constant for constant in constants if constant.scale != "inverse"]
    old = machine.values()
    options = {key: _candidates(sizes, old[key], *span) for key, span in LIMITS.items() if ("local" in key) == local}
    if machine.network.fat_tree and not local and any(loop.ranks > 2 for loop in loops):
        options = {PORTS: sorted({old[PORTS], 1, 2, 4, 8})} | options
    options = {key: values for key, values in options.items() if key not in fixed}

    # Rates start near the data's: far above it they have no effect, and so no slope to follow.
    fastest = max(float(np.max(np.divide(sizes, seconds))), 1e6)
    rates = {LINK: fastest, "shared_memory.copy_bandwidth": fastest}
    if (per_socket := max(loop.ranks for loop in loops) / machine.node.sockets) > 1:
        rates["shared_memory.socket_bandwidth"] = fastest * per_socket
    start = {constant.key: constant.scaled(rates[constant.key]) for constant in constants if constant.key in rates}
    fit = _search(problem, problem.solve(constants, start, {key: old[key] for key in options}), options)

    # A choice goes back to its old value unless that is clearly worse, and is confirmed if its neighbours are.
    chosen = {}
    for key, values in options.items():
        unchanged = problem.solve(fit.free, fit.scaled, fit.choices | {key: old[key]})
        if not problem.is_worse(unchanged, fit):
            fit = unchanged
        value = fit.choices[key]
        if value != old[key]:
            above = [size for size in sizes if size > value and key != PORTS]
            chosen[key] = Estimate(value, remark=f"or up to {format_quantity('size', min(above))}" if above else "")
        elif _beats_its_neighbours(problem, fit, key, values, sizes):
            chosen[key] = Estimate(value, remark="confirmed")
    estimates = problem.estimates(_prefer_slower_adapter(problem, problem.pruned(fit), machine, fixed)) | chosen
    if LINK in estimates and INJECTION in estimates:
        estimates[INJECTION] = estimates[INJECTION]._replace(remark="raised to the link's rate")
    if rails := _with_rails(machine, fit.choices).get(RAILS):
        estimates[RAILS] = Estimate(rails, remark="to divide ports")
    return estimates


def _search(problem: Problem, fit: Fit, options: dict[str, list[int]]) -> Fit:
    """The best of the discrete choices: one at a time, and the two that can stand in for each other in pairs."""
    tried: set[tuple[int, ...]] = set()

    def improved(start: Fit, changes: list[Values]) -> Fit:
        best = start
        for choices in (start.choices | change for change in changes):
            if tuple(choices.values()) not in tried:
                tried.add(tuple(choices.values()))
                trial = problem.solve(start.free, start.scaled, choices, most_steps=8)
                best = trial if trial.loss < best.loss else best
        return start if best is start else problem.solve(best.free, best.scaled, best.choices)

    pair = "mpi.fragment", "mpi.eager_limit"
    for sweep in range(4):
        before = fit.choices
        for key, values in options.items():
            fit = improved(fit, [{key: value} for value in values])
        if sweep == 0 and set(pair) <= set(options):
            both = [sizes for sizes in product(*(options[key] for key in pair)) if sizes[0] < sizes[1]]
            fit = improved(fit, [dict(zip(pair, sizes, strict=True)) for sizes in both])
        elif fit.choices == before:
            break
    return fit


def _candidates(sizes: Sequence[int], old: int, low: int, high: int) -> list[int]:
    within = sorted({size for size in sizes if low <= size <= high})
    return sorted({old, *within[:: math.ceil(len(within) / MOST_CANDIDATES) or 1]})


def _beats_its_neighbours(problem: Problem, fit: Fit, key: str, values: list[int], sizes: Sequence[int]) -> bool:
    """Whether the two nearest other values of a choice fit clearly worse."""
    value = fit.choices[key]
    others = set(values) - {value}
    if key != PORTS:  # two limits differ only if a measured size lies between them
        others = {other for other in others if any((size <= other) != (size <= value) for size in sizes)}
    nearest = sorted(others, key=lambda other: abs(math.log((other + 1) / (value + 1))))[:2]
    rivals = (problem.solve(fit.free, fit.scaled, fit.choices | {key: other}) for other in nearest)
    return bool(nearest) and all(problem.is_worse(rival, fit) for rival in rivals)


def _with_rails(machine: Machine, values: Values) -> Values:
    """The rails of a fat tree must divide its ports."""
    tree = machine.network.fat_tree
    if tree and values.get(PORTS, tree.ports) % tree.rails:
        return values | {RAILS: math.gcd(values[PORTS], tree.rails)}
    return values


def _prefer_slower_adapter(problem: Problem, fit: Fit, machine: Machine, fixed: Collection[str]) -> Fit:
    """Times can't tell a slower link from a slower adapter. Where the adapter set the pace before, it still does."""
    network = machine.network
    share, payload_rate = fit.values.get(LINK, 0) / network.link_bandwidth, network.link_payload_bandwidth
    if INJECTION in fixed or network.injection_bandwidth > payload_rate or not NEAR_THE_LINK <= share <= 1:
        return fit
    bounds = payload_rate / 2, payload_rate
    adapter = Constant(INJECTION, network.injection_bandwidth, payload_rate, "inverse", bounds)
    free = [adapter if constant.key == LINK else constant for constant in fit.free]
    return problem.solve(free, fit.scaled | {INJECTION: 1 / share}, fit.choices)._replace(confirmed=fit.confirmed)
