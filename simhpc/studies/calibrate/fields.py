"""The fields of a machine that each kind of input can set, as constants for the solver.

Each list is in order of preference: of two constants that explain the times equally well, the earlier is fitted.
A `send_overhead` stands for the `receive_overhead` too.
"""

from collections.abc import Collection, Iterable
from math import inf
from typing import Any

from simhpc.checking import nest
from simhpc.machine.description import Machine
from simhpc.studies.calibrate.solver import Constant, Values, rate_constant, time_constant

PORTS, RAILS = "network.fat_tree.ports", "network.fat_tree.rails"
LINK, INJECTION = "network.link_bandwidth", "network.injection_bandwidth"
MEMORY, LINES = "node.memory.bandwidth", "node.prefetched_lines"

STREAM = [MEMORY, LINES]
BETWEEN_NODES = [
    LINK,
    "network.latency",
    "mpi.copy_bandwidth",
    "mpi.rendezvous_overhead",
    "mpi.eager_overhead",
    "mpi.send_overhead",
    "mpi.fragment_overhead",
    "mpi.pinning_bandwidth",
]
WITHIN_NODE = [
    "shared_memory.copy_bandwidth",
    "shared_memory.latency",
    "mpi.local_overhead",
    "mpi.local_rendezvous_overhead",
    "mpi.copy_bandwidth",
    "shared_memory.socket_bandwidth",
]
COLLECTIVES = ["shared_memory.socket_bandwidth", "mpi.local_overhead"]  # what they add to a ping-pong between nodes
APPLICATIONS = [
    "namd.flop_share",
    MEMORY,
    "node.clock",
    LINK,
    "network.latency",
    "charm.send_overhead",
    "node.flops_per_cycle",
]
# How the keys begin that these benchmarks don't depend on.
UNSEEN_BY_STREAM = ("shared_memory.",)
UNSEEN_BY_MESSAGES = "charm.", "mpi.offload.", "network.fat_tree.leaf_uplinks"
# The fields that are neither times nor bandwidths, with their bounds. The larger one is, the shorter the times.
_SPEEDS = {LINES: (1, 1000), "namd.flop_share": (1e-6, 1), "node.clock": (0, inf), "node.flops_per_cycle": (0, inf)}


def free_constants(machine: Machine, keys: Iterable[str], fixed: Collection[str] = ()) -> list[Constant]:
    """A constant for each of these fields that the machine has, unless it would change one that is `fixed`."""
    priors = {"mpi.local_rendezvous_overhead": machine.mpi.rendezvous_overhead} | machine.values()

    def constant(key: str) -> Constant:
        if key == LINK:
            return _link_constant(machine, fixed)
        if key.endswith("send_overhead"):
            return _overhead_constant(machine, key.partition(".")[0])
        if key in _SPEEDS:
            return Constant(key, priors[key], priors[key], "inverse", _SPEEDS[key])
        return rate_constant(key, priors[key]) if key.endswith("bandwidth") else time_constant(key, priors[key])

    constants = [constant(key) for key in keys if key in priors]
    return [constant for constant in constants if set(constant.keys).isdisjoint(fixed)]


def _link_constant(machine: Machine, fixed: Collection[str]) -> Constant:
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


def _overhead_constant(machine: Machine, table: str) -> Constant:
    """The overheads of sending and receiving together, in the ratio that they had."""
    software = getattr(machine, table)
    total = software.send_overhead + software.receive_overhead
    share = software.send_overhead / total if total else 0.5

    def expand(both: float) -> Values:
        return {f"{table}.send_overhead": both * share, f"{table}.receive_overhead": both * (1 - share)}

    return time_constant(f"{table}.send_overhead", total, expand=expand)


def changed_unchecked(machine: Machine, values: Values) -> Machine:
    """Like `Machine.changed`, but a hundred times quicker, as it checks nothing."""

    def updated(description: Any, table: Values) -> Any:
        inner = {key: updated(getattr(description, key), sub) for key, sub in table.items() if isinstance(sub, dict)}
        return description.model_copy(update=table | inner)

    return updated(machine, nest(values))
