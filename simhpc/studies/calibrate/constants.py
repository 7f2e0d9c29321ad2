"""The fields of a machine that each kind of input can set, as constants for the solver.

Each list is in order of preference: of two constants that explain the times equally well, the earlier is fitted.
"""

from collections.abc import Collection, Iterable
from typing import Any

from simhpc.checking import nest
from simhpc.machine.description import Machine
from simhpc.studies.calibrate.solver import Constant, Values, rate_constant, time_constant

PORTS, RAILS = "network.fat_tree.ports", "network.fat_tree.rails"
LINK, INJECTION = "network.link_bandwidth", "network.injection_bandwidth"


def stream_constants(machine: Machine) -> list[Constant]:
    lines = machine.node.prefetched_lines
    return [
        rate_constant("node.memory.bandwidth", machine.node.memory.bandwidth),
        Constant("node.prefetched_lines", lines, lines, "inverse", bounds=(1, 1000)),
    ]


def network_constants(machine: Machine, fixed: Collection[str]) -> list[Constant]:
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


def local_constants(machine: Machine) -> list[Constant]:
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


def collective_constants(machine: Machine) -> list[Constant]:
    """What a collective adds to a ping-pong between nodes."""
    return [
        rate_constant("shared_memory.socket_bandwidth", machine.shared_memory.socket_bandwidth),
        time_constant("mpi.local_overhead", machine.mpi.local_overhead),
    ]


def application_constants(machine: Machine, fixed: Collection[str]) -> list[Constant]:
    node = machine.node
    constants = [
        rate_constant("node.memory.bandwidth", node.memory.bandwidth),
        Constant("node.clock", node.clock, node.clock, "inverse"),
        link_constant(machine, fixed),
        time_constant("network.latency", machine.network.latency),
        overhead_constant(machine, "charm"),
        Constant("node.flops_per_cycle", node.flops_per_cycle, node.flops_per_cycle, "inverse"),
    ]
    if machine.namd is not None:
        share = machine.namd.flop_share
        constants.insert(0, Constant("namd.flop_share", share, share, "inverse", bounds=(1e-6, 1)))
    return constants


def link_constant(machine: Machine, fixed: Collection[str]) -> Constant:
    """The rate between two nodes. It is the link's, and an adapter that would be too slow for it is raised too."""
    network = machine.network
    if LINK in fixed:
        return rate_constant(INJECTION, network.injection_bandwidth)
    efficiency = network.link_payload_bandwidth / network.link_bandwidth

    def expand(rate: float) -> Values:
        if rate * efficiency > network.injection_bandwidth and INJECTION not in fixed:
            return {LINK: rate, INJECTION: rate * efficiency}
        return {LINK: rate}

    prior = min(network.link_bandwidth, network.injection_bandwidth / efficiency)
    # Long messages are timed far more exactly than the scatter of all sizes suggests.
    return rate_constant(LINK, prior, expand=expand, precise=0.05)


def overhead_constant(machine: Machine, table: str) -> Constant:
    """The overheads of sending and receiving together, in the ratio that they had."""
    software = getattr(machine, table)
    total = software.send_overhead + software.receive_overhead
    share = software.send_overhead / total if total else 0.5

    def expand(both: float) -> Values:
        return {f"{table}.send_overhead": both * share, f"{table}.receive_overhead": both * (1 - share)}

    return time_constant(f"{table}.send_overhead", total, expand=expand)


def not_fixed(constants: Iterable[Constant], fixed: Collection[str]) -> list[Constant]:
    return [constant for constant in constants if set(constant.keys).isdisjoint(fixed)]


def changed_unchecked(machine: Machine, values: Values) -> Machine:
    """Like `Machine.changed`, but a hundred times quicker, as it checks nothing."""

    def updated(description: Any, table: Values) -> Any:
        inner = {key: updated(getattr(description, key), sub) for key, sub in table.items() if isinstance(sub, dict)}
        return description.model_copy(update=table | inner)

    return updated(machine, nest(values))
