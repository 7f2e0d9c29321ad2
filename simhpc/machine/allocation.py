"""The part of a machine that a job gets, and where its PEs are."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from simhpc.errors import InputError
from simhpc.machine.description import Machine
from simhpc.machine.routes import Topology, topology_of

MAX_PES = 1 << 24


@dataclass(frozen=True)
class Allocation:
    """PEs fill nodes in order. Within a node they go round robin to its sockets, and to its adapters."""

    machine: Machine
    pes: int
    ranks_per_node: int

    @property
    def nodes(self) -> int:
        return math.ceil(self.pes / self.ranks_per_node)

    @cached_property
    def topology(self) -> Topology:
        return topology_of(self.machine.network, self.nodes)

    @cached_property
    def node_of(self) -> NDArray[np.int32]:
        return np.arange(self.pes, dtype=np.int32) // self.ranks_per_node

    @cached_property
    def socket_of(self) -> NDArray[np.int32]:
        return self._round_robin(self.machine.node.sockets)

    @cached_property
    def adapter_of(self) -> NDArray[np.int32]:
        return self._round_robin(self.topology.ports)

    @cached_property
    def ranks_per_socket(self) -> NDArray[np.int64]:
        """For each PE, the number of PEs on its socket."""
        return np.bincount(self.socket_of)[self.socket_of]

    @cached_property
    def ranks_per_core(self) -> NDArray[np.int64]:
        """For each PE, the number of PEs on its core, which exceeds 1 where hardware threads are in use."""
        node = self.machine.node
        index_in_socket = np.arange(self.pes) % self.ranks_per_node // node.sockets
        core = self.socket_of.astype(np.int64) * node.cores_per_socket + index_in_socket % node.cores_per_socket
        return np.bincount(core)[core]

    def _round_robin(self, per_node: int) -> NDArray[np.int32]:
        return self.node_of * per_node + np.arange(self.pes, dtype=np.int32) % self.ranks_per_node % per_node


def allocate(machine: Machine, pes: int, ranks_per_node: int | None = None) -> Allocation:
    """By default there is one PE for each core, on packed nodes."""
    node, network = machine.node, machine.network
    if ranks_per_node is None:
        ranks_per_node = node.cores
    threads = node.cores * node.threads_per_core
    if not 1 <= ranks_per_node <= threads:
        raise InputError(f"ranks_per_node = {ranks_per_node}: a node of {machine.name} runs 1 to {threads}")
    if not 1 <= pes <= MAX_PES:
        raise InputError(f"--cores {pes}: give a count from 1 to {MAX_PES:,}")
    allocation = Allocation(machine, pes, ranks_per_node)
    if allocation.nodes > network.nodes:
        raise InputError(
            f"--cores {pes} needs {allocation.nodes:,} nodes at {ranks_per_node} per node, and {machine.name} has "
            f"{network.nodes:,}; use at most {network.nodes * ranks_per_node:,} cores, or build a larger machine "
            f"with --set machine.network.{network.layout.setting_for(allocation.nodes)}"
        )
    return allocation
