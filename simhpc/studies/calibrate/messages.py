"""The constants of messages, from point-to-point benchmarks.

The search tries hundreds of protocol limits, so it uses the closed form of what the simulator does in these loops.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from simhpc.apps.microbench import PAIRED, REPLY_BYTES
from simhpc.machine.allocation import allocate
from simhpc.machine.description import Machine
from simhpc.machine.routes import route
from simhpc.program.graph import Tier
from simhpc.runtime.mpi.messages import Protocols
from simhpc.runtime.mpi.plan import WAIT_BATCH
from simhpc.studies.calibrate.probe import Probe
from simhpc.studies.calibrate.solver import (
    Array,
    Constant,
    Fit,
    Found,
    Problem,
    Values,
    rate_constant,
    time_constant,
    unchecked,
)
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
PORTS, LINK, INJECTION = "network.fat_tree.ports", "network.link_bandwidth", "network.injection_bandwidth"
NEAR_THE_LINK = 0.9  # an adapter that reaches this share of the link's rate doesn't show that the link is another


def is_local(probe: Probe) -> bool:
    return probe.ranks <= probe.ranks_per_node


def has_closed_form(probe: Probe) -> bool:
    return probe.benchmark in PAIRED or (probe.benchmark == "sendrecv" and (is_local(probe) or probe.ranks == 2))


class ClosedForm:
    """`Probe.seconds` for many points at once."""

    def __init__(self, machine: Machine, probes: Sequence[Probe], sizes: Sequence[int]) -> None:
        self.nbytes = np.array([*sizes, REPLY_BYTES, REPLY_BYTES], dtype=np.float64)
        self.local = np.array([*map(is_local, probes), False, True])
        self.kind = np.array([probe.benchmark for probe in probes])
        self.window = np.array([probe.window for probe in probes])
        self.windowed = np.array([probe.windowed for probe in probes])
        self.per_node = np.array([probe.ranks_per_node for probe in probes])
        self.hops = 0
        if not self.local[:-2].all():
            topology = allocate(machine, 2, 1).topology
            self.hops = route(topology, 0, topology.ports, np.empty(topology.longest_route, np.int64))
        network = machine.network
        packets = np.maximum(np.ceil(self.nbytes / network.packet_payload), 1)
        padded = np.ceil(self.nbytes / network.packet_granule) * network.packet_granule
        self.wire = padded + packets * network.packet_overhead

    def seconds(self, machine: Machine) -> Array:
        parts = self._parts(machine)
        send, transfer, latency, receive, shared = parts[:, :-2]
        local, kind, window = self.local[:-2], self.kind, self.window
        reply = parts[:4, -2:].sum(axis=0)[local.astype(int)]
        one_way = (kind == "bandwidth") | (kind == "pingpong")
        ports = machine.network.fat_tree.ports if machine.network.fat_tree else 1
        # Within a node, what goes one way goes to half of the ranks.
        receivers = self.per_node / np.where(local & (kind == "bandwidth"), 2, 1)
        sharers = np.ceil(receivers / np.where(local, machine.node.sockets, ports))
        crowded = sharers * shared / np.where(kind == "pingpong", 2, 1)

        def done(arrived: Array, left_to_receive: Array) -> Array:
            slower = np.maximum(send, transfer)
            return send + transfer + (arrived - 1) * slower + latency + left_to_receive * receive

        last_batch = (window - 1) % WAIT_BATCH + 1
        burst = np.maximum(done(np.minimum(window, WAIT_BATCH), window), done(window, last_batch))
        burst = np.maximum(burst, done(window - last_batch, np.minimum(last_batch + WAIT_BATCH, window)))
        windowed = np.where(one_way, (burst + reply) / window, np.maximum(burst / window, send + receive))
        alone = send + transfer + latency + receive
        return np.maximum(np.where(self.windowed, windowed, alone), crowded)

    def _parts(self, machine: Machine) -> Array:
        """Rows of seconds: the sender's, the transfer, the latency, the receiver's, and those of the link or socket."""
        protocols, network, memory = Protocols.of(machine), machine.network, machine.shared_memory
        nbytes, local = self.nbytes, self.local
        tiers: list[Tier] = []
        chosen = np.zeros(len(nbytes), np.int64)
        for name, limit, here in (
            ("network", machine.mpi.eager_limit, ~local),
            ("same_node", machine.mpi.local_eager_limit, local),
        ):
            eager, (request,), (data,) = (getattr(one, name) for one in (*protocols[:2], protocols.data))
            among = np.searchsorted([tier.limit for tier in eager], nbytes)
            chosen = np.where(here, len(tiers) + np.where(nbytes > limit, len(eager), among), chosen)
            tiers += [*eager, data._replace(send=request.send, round_trips=1)]
        _, send, send_per_byte, receive, receive_per_byte, round_trips, queued = np.array(tiers)[chosen].T
        link = np.maximum(nbytes / network.injection_bandwidth, self.wire / network.link_bandwidth)
        shared = np.where(local, nbytes / memory.socket_bandwidth, link) * queued
        transfer = np.maximum(shared, local * queued * nbytes / memory.copy_bandwidth)
        latency = np.where(local, memory.latency, network.latency + self.hops * network.hop_latency)
        ends = send + nbytes * send_per_byte, receive + nbytes * receive_per_byte
        return np.array([ends[0], transfer, latency * (1 + 2 * round_trips), ends[1], shared])


def message_keys(machine: Machine) -> list[str]:
    """Every field that point-to-point benchmarks can set."""
    constants = _network_constants(machine, ()) + _local_constants(machine)
    keys = [key for constant in constants for key in constant.fields(1.0)] + [INJECTION, *LIMITS]
    return list(dict.fromkeys(keys + [PORTS] * bool(machine.network.fat_tree)))


def fit_messages(
    machine: Machine, probes: Sequence[Probe], sizes: Sequence[int], seconds: Array, fixed: Collection[str]
) -> dict[str, Found]:
    """The points are all between nodes, or all within one. The fields in `fixed` keep their values."""
    form, local = ClosedForm(machine, probes, sizes), is_local(probes[0])
    problem = Problem(lambda values: form.seconds(unchecked(machine, _with_rails(machine, values))), seconds)
    constants = _local_constants(machine) if local else _network_constants(machine, fixed)
    constants = [one for one in constants if not set(one.fields(1.0)) & set(fixed)]
    constants = [one for one in constants if not one.rate or max(sizes) >= LEAST_FOR_A_RATE]
    old = machine.values()
    options = {key: _candidates(sizes, old[key], *span) for key, span in LIMITS.items() if ("local" in key) == local}
    if machine.network.fat_tree and not local and any(probe.ranks > 2 for probe in probes):
        options = {PORTS: sorted({old[PORTS], 1, 2, 4, 8})} | options
    options = {key: values for key, values in options.items() if key not in fixed}

    # Rates start near the data's: far above it they have no effect, and so no slope to follow.
    fastest = max(float(np.max(np.divide(sizes, seconds))), 1e6)
    start = {one.key: one.scaled(fastest) for one in constants if one.key in (LINK, "shared_memory.copy_bandwidth")}
    if local:
        crowd = max(probe.ranks for probe in probes) / machine.node.sockets
        start |= {one.key: one.scaled(fastest * crowd) for one in constants if "socket" in one.key and crowd > 1}
    fit = _search(problem, problem.solve(constants, start, {key: old[key] for key in options}), options)

    settled = {}
    for key, values in options.items():
        held = problem.solve(fit.free, fit.scaled, fit.choices | {key: old[key]})
        fit = fit if problem.is_worse(held, fit) else held
        value = fit.choices[key]
        near = [other for other in values if key == PORTS or _below(sizes, other) != _below(sizes, value)]
        near = sorted(set(near) - {value}, key=lambda other: abs(math.log((other + 1) / (value + 1))))[:2]
        rivals = (problem.solve(fit.free, fit.scaled, fit.choices | {key: other}) for other in near)
        if value != old[key] or (near and all(problem.is_worse(rival, fit) for rival in rivals)):
            above = min((size for size in sizes if size > value), default=None)
            unsure = f"or up to {format_quantity('size', above)}" if above and key != PORTS else ""
            settled[key] = Found(value, remark="confirmed" if value == old[key] else unsure)
    fit = problem.pruned(fit)
    found = problem.found(_blame_the_adapter(problem, fit, machine, fixed)) | settled
    if LINK in found and INJECTION in found:
        found[INJECTION] = found[INJECTION]._replace(remark="raised to the link's rate")
    rails = _with_rails(machine, {key: one.value for key, one in settled.items()})
    return found | {key: Found(value, remark="to divide ports") for key, value in rails.items() if key not in found}


def _search(problem: Problem, fit: Fit, options: dict[str, list[int]]) -> Fit:
    """The best of the discrete choices: one at a time, and the two that can stand in for each other in pairs."""
    tried: set[tuple[int, ...]] = set()

    def improved(fit: Fit, changes: list[Values]) -> Fit:
        start = fit
        for choices in (start.choices | change for change in changes):
            if (name := tuple(choices.values())) not in tried:
                tried.add(name)
                fit = min(fit, problem.solve(start.free, start.scaled, choices, effort=8), key=lambda one: one.loss)
        return problem.solve(fit.free, fit.scaled, fit.choices) if fit is not start else fit

    moves = [[{key: value} for value in values] for key, values in options.items()]
    pair = "mpi.fragment", "mpi.eager_limit"
    for sweep in range(4):
        before = fit.choices
        for changes in moves:
            fit = improved(fit, changes)
        if sweep == 0 and set(pair) <= set(options):
            both = [sizes for sizes in product(*(options[key] for key in pair)) if sizes[0] < sizes[1]]
            fit = improved(fit, [dict(zip(pair, sizes, strict=True)) for sizes in both])
        elif fit.choices == before:
            break
    return fit


def _candidates(sizes: Sequence[int], old: int, low: int, high: int) -> list[int]:
    within = sorted({size for size in sizes if low <= size <= high})
    return sorted({old, *within[:: math.ceil(len(within) / MOST_CANDIDATES) or 1]})


def _below(sizes: Sequence[int], limit: int) -> int:
    return sum(size <= limit for size in sizes)


def _with_rails(machine: Machine, values: Values) -> Values:
    tree = machine.network.fat_tree
    if tree and values.get(PORTS, tree.ports) % tree.rails:
        return values | {"network.fat_tree.rails": math.gcd(values[PORTS], tree.rails)}
    return values


def _blame_the_adapter(problem: Problem, fit: Fit, machine: Machine, fixed: Collection[str]) -> Fit:
    """Times can't tell a slower link from a slower adapter. Where the adapter set the pace before, it still does."""
    network = machine.network
    share = fit.values.get(LINK, 0) / network.link_bandwidth
    if INJECTION in fixed or network.injection_bandwidth > network.link_payload_bandwidth:
        return fit
    if not NEAR_THE_LINK <= share <= 1:
        return fit
    adapter = Constant(INJECTION, network.injection_bandwidth, network.link_payload_bandwidth, True, (1.0, 2.0))
    free = [adapter if one.key == LINK else one for one in fit.free]
    return problem.solve(free, fit.scaled | {INJECTION: 1 / share}, fit.choices)._replace(confirmed=fit.confirmed)


def link_constant(machine: Machine, fixed: Collection[str]) -> Constant:
    """The rate between two nodes. It is the link's, and an adapter that would be too slow for it is raised too."""
    network = machine.network
    if LINK in fixed:
        return rate_constant(INJECTION, network.injection_bandwidth)
    efficiency = network.link_payload_bandwidth / network.link_bandwidth

    def spread(rate: float) -> Values:
        raised = rate * efficiency > network.injection_bandwidth and INJECTION not in fixed
        return {LINK: rate} | ({INJECTION: rate * efficiency} if raised else {})

    # Long messages are timed far more exactly than the scatter of all sizes suggests.
    old = min(network.link_bandwidth, network.injection_bandwidth / efficiency)
    return replace(rate_constant(LINK, old, spread), precise=0.05)


def overhead_constant(machine: Machine, table: str) -> Constant:
    """Sending and receiving together, in the ratio that they had."""
    software = getattr(machine, table)
    total = software.send_overhead + software.receive_overhead
    share = software.send_overhead / total if total else 0.5

    def spread(both: float) -> Values:
        return {f"{table}.send_overhead": both * share, f"{table}.receive_overhead": both * (1 - share)}

    return time_constant(f"{table}.send_overhead", total, spread)


def _network_constants(machine: Machine, fixed: Collection[str]) -> list[Constant]:
    mpi = machine.mpi
    return [
        link_constant(machine, fixed),
        time_constant("network.latency", machine.network.latency),
        rate_constant("mpi.copy_bandwidth", mpi.copy_bandwidth),
        time_constant("mpi.rendezvous_overhead", mpi.rendezvous_overhead),
        time_constant("mpi.eager_overhead", mpi.eager_overhead),
        overhead_constant(machine, "mpi"),
        time_constant("mpi.fragment_overhead", mpi.fragment_overhead),
        rate_constant("mpi.pinning_bandwidth", mpi.pinning_bandwidth),
    ]


def _local_constants(machine: Machine) -> list[Constant]:
    mpi, memory = machine.mpi, machine.shared_memory
    rendezvous = mpi.rendezvous_overhead if mpi.local_rendezvous_overhead is None else mpi.local_rendezvous_overhead
    return [
        rate_constant("shared_memory.copy_bandwidth", memory.copy_bandwidth),
        time_constant("shared_memory.latency", memory.latency),
        time_constant("mpi.local_overhead", mpi.local_overhead),
        time_constant("mpi.local_rendezvous_overhead", rendezvous),
        rate_constant("mpi.copy_bandwidth", mpi.copy_bandwidth),
        rate_constant("shared_memory.socket_bandwidth", memory.socket_bandwidth),
    ]
