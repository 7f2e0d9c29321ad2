"""Collectives that a machine's routers carry out."""

import math

import numpy as np

from simhpc.machine.allocation import Allocation
from simhpc.program.collectives.call import Call, Steps, Team
from simhpc.program.mpi.steps import Busy, OffloadedCollective
from simhpc.program.mpi_record import Collective

OFFLOADED = ("MPI_Barrier", "MPI_Bcast", "MPI_Reduce", "MPI_Allreduce")


def is_offloaded(collective: Collective, allocation: Allocation) -> bool:
    """Whether the machine's routers carry it out. They do so only for all of a job's ranks."""
    of_all_ranks = collective.members.shape[1] == allocation.pes > 1
    return bool(allocation.machine.mpi.offload) and collective.call in OFFLOADED and of_all_ranks


def offloaded(call: Call, team: Team, nbytes: float) -> Steps:
    """Up a tree of flags in each node, through the routers to the farthest node, and back."""
    allocation, machine, name = call.allocation, call.allocation.machine, call.name
    network, offload = machine.network, machine.mpi.offload
    assert offload
    ways = 1 if name == "MPI_Reduce" else 2  # a broadcast too goes by the top of the tree
    levels = math.ceil(math.log2(np.bincount(allocation.node_of).max()))
    seconds = ways * levels * machine.shared_memory.latency
    if allocation.nodes > 1:
        seconds += network.latency + 2 * allocation.topology.diameter * (network.hop_latency + offload.hop_latency)
    payload = network.link_payload_bandwidth
    seconds += nbytes / (payload if name == "MPI_Bcast" else min(payload, offload.reduce_bandwidth))
    if name == "MPI_Allreduce":
        seconds = min(seconds, _over_several_trees(allocation, offload.trees, nbytes))
    overhead = offload.barrier_overhead if name == "MPI_Barrier" else offload.overhead
    root = team[0, :1]
    entering = root if name == "MPI_Bcast" else call.everyone
    leaving = root if name == "MPI_Reduce" else call.everyone
    yield Busy(call.path, call.everyone, overhead, library=True)
    yield OffloadedCollective(call.path, entering, leaving, seconds)
    yield Busy(call.path, call.everyone, overhead, library=True)


def _over_several_trees(allocation: Allocation, most_trees: int, nbytes: float) -> float:
    """The routers reduce over one tree. A long allreduce is quicker in parts, each piped through a tree of its own.

    The trees share no link, and the cores do the sums (Kumar and Faraj, 2013), so each hop costs a whole message.
    """
    machine, topology = allocation.machine, allocation.topology
    network, mpi = machine.network, machine.mpi
    trees = min(most_trees, _links_of_a_node(allocation))
    if not trees or allocation.nodes == 1:
        return math.inf
    hop = mpi.send_overhead + network.latency + network.hop_latency + mpi.receive_overhead
    sending = 2 * nbytes / min(trees * network.link_payload_bandwidth, network.injection_bandwidth)  # up and down
    # Each rank's vector is read, and its result written. The partial sums are written on arrival, read, and written
    # again. What an adapter sends on has just been written, and is still in the cache.
    passes = 2 * int(np.bincount(allocation.node_of).max()) + 3
    summing = passes * nbytes / (machine.node.sockets * machine.node.memory.bandwidth)
    return 2 * topology.diameter * hop + max(sending, summing)


def _links_of_a_node(allocation: Allocation) -> int:
    """That lead to other nodes of the job. A node at the edge of a mesh has one in that dimension."""
    topology = allocation.topology
    if not allocation.machine.network.torus:
        return topology.ports
    return sum(2 if wraps else 1 for size, _, wraps, *_ in topology.axes.tolist() if size > 1)
