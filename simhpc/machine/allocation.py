"""The part of a machine that a job gets, and where its PEs are. See "Placement" in docs/reference/machines.md."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.errors import InputError
from simhpc.machine.description import Machine
from simhpc.machine.node import Sharing
from simhpc.machine.sharing import sharing_of, with_spare_threads
from simhpc.machine.topologies.base import Topology

MAX_PES = 1 << 24


class Placement(NamedTuple):
    """Where each process is. Without `ppn`, each PE is a process."""

    node: ArrayLike
    core: ArrayLike | None = None  # in the node, of its first thread; by default the launcher chooses
    slot: ArrayLike | None = None  # its turn in the launcher's order; by default a node's processes go by rank
    port: ArrayLike | None = None  # by default the launcher's choice, or the adapter nearest a given core
    nodes: int | None = None  # that the job holds; by default those up to the last that it uses


@dataclass(frozen=True, eq=False)
class Allocation:
    """The arrays have an entry for each PE. Apart from cores, what they name is numbered over the whole job."""

    machine: Machine
    pes: int
    ranks_per_node: int  # the PEs of a full node
    threads_per_rank: int = 1
    ppn: int | None = None  # the worker PEs of a process, which has a communication thread unless `multicore`
    placement: Placement | None = None  # by default the processes fill the nodes in order
    uses_spare_cores: bool = False  # whether a socket's first ranks each get a further thread on a core that is left

    @property
    def processes(self) -> int:
        return math.ceil(self.pes / (self.ppn or 1))

    @property
    def multicore(self) -> bool:
        """Whether the job is one process without a communication thread, which it has no use for.

        A lone process that leaves just one core free is SMP's layout for a whole node, and keeps its thread.
        """
        return self.ppn == self.pes != self.machine.node.cores - 1

    @property
    def thread_too_many(self) -> bool:
        """Whether the workers take every hardware thread of a node, and a communication thread has none."""
        return self._process_threads > self.machine.node.cores * self.machine.node.threads_per_core

    @property
    def has_threads(self) -> bool:
        return self._process_threads > 1

    @cached_property
    def nodes(self) -> int:
        if self.placement:
            return self.placement.nodes or int(np.max(self.placement.node)) + 1
        return math.ceil(self.pes / self.ranks_per_node)

    @cached_property
    def topology(self) -> Topology:
        return self.machine.network.of_job(self.nodes)

    @cached_property
    def process_of(self) -> NDArray[np.int32]:
        return np.arange(self.pes, dtype=np.int32) // (self.ppn or 1)

    @cached_property
    def node_of(self) -> NDArray[np.int32]:
        return self._process_node[self.process_of]

    @cached_property
    def thread_cores(self) -> NDArray[np.int32]:
        """A row for each PE, with the core in its node of each of its threads."""
        cores = self._process_cores
        return cores[:, : self.ppn].reshape(-1, 1)[: self.pes] if self.ppn else cores

    @property
    def core_of(self) -> NDArray[np.int32]:
        return self.thread_cores[:, 0]

    @property
    def communication_cores(self) -> NDArray[np.int32]:
        """For each process that has a communication thread, the core of that thread in its node."""
        return self._process_cores[:, self.ppn or self._process_threads :].ravel()

    @cached_property
    def socket_of(self) -> NDArray[np.int32]:
        node = self.machine.node
        return self.node_of * node.sockets + self.core_of // node.cores_per_socket

    @cached_property
    def numa_of(self) -> NDArray[np.int32]:
        node = self.machine.node
        return self.node_of * (node.sockets * node.numa_regions) + node.region_of(self.core_of)

    @cached_property
    def slice_of(self) -> NDArray[np.int32]:
        node = self.machine.node
        return self.node_of * (node.sockets * node.slices) + node.slice_of(self.core_of)

    @cached_property
    def adapter_of(self) -> NDArray[np.int32]:
        """node * ports + port. The PEs of a process use one adapter."""
        node, ports = self.machine.node, self.topology.ports
        given = self.placement or Placement(0)
        if given.port is not None:
            port = np.asarray(given.port, np.int32)
        elif given.core is None and node.rank_order == "sockets":
            port = self.slots % ports
        else:
            port = self.core_of[:: self.ppn or 1] * ports // node.cores
        return self.node_of * ports + port[self.process_of]

    @cached_property
    def far_from_adapter(self) -> NDArray[np.bool_]:
        """Whether a PE's adapter is on another socket. A node's adapters are spread evenly over its sockets."""
        return self.adapter_of.astype(np.int64) * self.machine.node.sockets // self.topology.ports != self.socket_of

    @cached_property
    def sharing(self) -> Sharing:
        sharing = sharing_of(self.machine.node, self.node_of, self.thread_cores, serial=False)
        return with_spare_threads(sharing, self.socket_of, self.has_spare_core) if self.uses_spare_cores else sharing

    @cached_property
    def has_spare_core(self) -> NDArray[np.bool_]:
        """Whether a rank has a thread more than `threads_per_rank`."""
        spare = self.machine.node.cores_per_socket - np.bincount(self.socket_of) * self.threads_per_rank
        return (_turns(self.socket_of) < spare[self.socket_of]) & self.uses_spare_cores

    @cached_property
    def threads(self) -> NDArray[np.int64]:
        """Of each rank."""
        spare = self.has_spare_core if self.uses_spare_cores else 0
        return np.broadcast_to(self.threads_per_rank + spare, self.pes)

    @cached_property
    def spare_sharing(self) -> Sharing | None:
        """That of the ranks with a spare core, if there are any."""
        if not (self.uses_spare_cores and self.has_spare_core.any()):
            return None
        sharing = self.sharing
        busy = np.maximum(sharing.per_region, sharing.per_socket / self.machine.node.numa_regions)
        return sharing._replace(threads=sharing.threads + 1, own_per_slice=sharing.own_per_slice + 1, per_region=busy)

    @cached_property
    def serial_sharing(self) -> Sharing:
        return sharing_of(self.machine.node, self.node_of, self.thread_cores, serial=True)

    @cached_property
    def occupied_cores(self) -> int:
        """The cores on which the job has a thread, communication threads included."""
        cores = self._process_node[:, None].astype(np.int64) * self.machine.node.cores + self._process_cores
        absent = self.processes * (self.ppn or 1) - self.pes  # workers of the last process
        cores[-1, self._process_threads - 1 - absent : -1] = cores[-1, -1]
        spare = np.count_nonzero(self.has_spare_core) if self.uses_spare_cores else 0
        return int(np.count_nonzero(np.bincount(cores.ravel())) + spare)

    @cached_property
    def cache_per_pe(self) -> float:
        """The bytes of cache that a PE has to itself on the fullest slice."""
        node = self.machine.node
        *private, last = node.caches.values()
        return last.size / node.slices / np.bincount(self.slice_of).max() + private[-1].size

    @property
    def _process_threads(self) -> int:
        if not self.ppn:
            return self.threads_per_rank
        return self.ppn if self.multicore else self.ppn + 1

    @property
    def _processes_per_node(self) -> int:
        return math.ceil(self.ranks_per_node / (self.ppn or 1))

    @cached_property
    def _process_node(self) -> NDArray[np.int32]:
        if self.placement:
            return np.asarray(self.placement.node, np.int32)
        return np.arange(self.processes, dtype=np.int32) // self._processes_per_node

    @cached_property
    def _process_cores(self) -> NDArray[np.int32]:
        """A row for each process. A communication thread comes last."""
        if not self.placement or self.placement.core is None:
            return self._launched_cores[self.slots]
        cores = np.add.outer(self.placement.core, np.arange(self._process_threads)) % self.machine.node.cores
        return cores.astype(np.int32)

    @cached_property
    def slots(self) -> NDArray[np.int32]:
        """For each process, how many come before it on its node."""
        if self.placement and self.placement.slot is not None:
            return np.asarray(self.placement.slot, np.int32)
        return _turns(self._process_node)

    @cached_property
    def _launched_cores(self) -> NDArray[np.int32]:
        """The cores that the launcher gives to the threads of each of a node's processes."""
        node, processes, threads = self.machine.node, self._processes_per_node, self._process_threads
        slot, thread = np.arange(processes)[:, None], np.arange(threads)
        in_order = slot * threads + thread
        fits_sockets = math.ceil(processes / node.sockets) * threads <= node.cores_per_socket
        if self.ppn == node.cores and processes == 1:  # The workers fill the node, and a thread shares the last core.
            cores = np.minimum(in_order, node.cores - 1)
        elif node.rank_order == "sockets" and (threads == 1 or fits_sockets):
            in_socket = (slot // node.sockets * threads + thread) % node.cores_per_socket
            cores = slot % node.sockets * node.cores_per_socket + in_socket
        elif in_order.size > node.cores:  # Neighbours share a core as its hardware threads.
            cores = in_order * node.cores // in_order.size
        elif node.rank_order == "spread":
            cores = slot * node.cores // processes + thread
        else:
            cores = in_order
        return cores.astype(np.int32)


def _turns(places: NDArray[np.int32]) -> NDArray[np.int32]:
    """For each item, how many before it have the same place."""
    order = np.argsort(places, kind="stable")
    turns = np.empty(len(places), np.int32)
    turns[order] = np.arange(len(places)) - np.searchsorted(places[order], places[order])
    return turns


def allocate(
    machine: Machine,
    pes: int,
    ranks_per_node: int | None = None,
    *,
    threads_per_rank: int = 1,
    ppn: int | None = None,
    placement: Placement | None = None,
) -> Allocation:
    """By default each thread has a core, and the nodes are filled in order."""
    if not 1 <= pes <= MAX_PES:
        raise InputError(f"--cores {pes}: give a count from 1 to {MAX_PES:,}")
    if pes * threads_per_rank > MAX_PES:
        raise InputError(
            f"{pes:,} ranks of {threads_per_rank:,} threads are too many; the limit is {MAX_PES:,} threads"
        )
    if placement:
        fullest = _fullest_node(machine, placement, math.ceil(pes / (ppn or 1))) * (ppn or 1)
        if fullest > (ranks_per_node := ranks_per_node or fullest):
            raise InputError(f"the placement has {fullest} ranks on a node, and ranks_per_node is {ranks_per_node}")
    ranks_per_node = pes_per_node(machine, ranks_per_node, threads_per_rank, ppn)
    allocation, network = Allocation(machine, pes, ranks_per_node, threads_per_rank, ppn, placement), machine.network
    if allocation.nodes > network.nodes:
        raise InputError(
            f"--cores {pes} needs {allocation.nodes:,} nodes at {ranks_per_node} per node, and {machine.name} has "
            f"{network.nodes:,}; use at most {network.nodes * ranks_per_node:,} cores, or build a larger machine "
            f"with --set {network.setting_for(allocation.nodes)}"
        )
    if placement and placement.core is not None and allocation.sharing.per_core > machine.node.threads_per_core:
        raise InputError(
            f"the placement puts {allocation.sharing.per_core} threads on one core, and a core of {machine.name} "
            f"runs {machine.node.threads_per_core}; a process takes the cores from its own on, one for each thread"
        )
    return allocation


def pes_per_node(machine: Machine, ranks_per_node: int | None, threads_per_rank: int, ppn: int | None) -> int:
    """The PEs of a full node: `ranks_per_node` once it is checked, or as many as give each thread a core."""
    node = machine.node
    hardware_threads = node.cores * node.threads_per_core
    workers, threads = (ppn, ppn + 1) if ppn else (1, threads_per_rank)
    given = f"ppn = {ppn}" if ppn else f"threads_per_rank = {threads_per_rank}"
    if (ppn or threads) > hardware_threads:
        raise InputError(f"{given}: a node of {machine.name} runs 1 to {hardware_threads} threads")
    if ranks_per_node is None:
        return max(node.cores // threads, 1) * workers
    if not 1 <= ranks_per_node <= (most := max(hardware_threads // threads, 1) * workers):
        condition = f" with {given}" if threads > 1 else ""
        raise InputError(f"ranks_per_node = {ranks_per_node}: a node of {machine.name} runs 1 to {most}{condition}")
    if ranks_per_node % workers:
        raise InputError(f"ranks_per_node = {ranks_per_node} counts a node's worker PEs, so {given} must divide it")
    return ranks_per_node


def _fullest_node(machine: Machine, placement: Placement, processes: int) -> int:
    """Check the placement, and return the processes that a node must have room for."""
    node = machine.node
    limits = {"node": machine.network.nodes, "core": node.cores, "slot": node.cores * node.threads_per_core}
    for name, limit in limits.items():
        if (given := getattr(placement, name)) is None:
            continue
        numbers = np.asarray(given)
        if numbers.shape != (processes,) or numbers.dtype.kind not in "iu":
            raise InputError(f"the placement must give a whole {name} number for each of {processes:,} processes")
        if len(wrong := np.flatnonzero((numbers < 0) | (numbers >= limit))):
            raise InputError(
                f"rank {wrong[0]} is placed on {name} {numbers[wrong[0]]}; those of {machine.name} are 0 to {limit - 1}"
            )
    if placement.slot is None:
        return int(np.bincount(placement.node).max())
    places = np.multiply(placement.node, limits["slot"], dtype=np.int64) + placement.slot
    if len(repeated := np.setdiff1d(np.arange(processes), np.unique(places, return_index=True)[1])):
        raise InputError(f"rank {repeated[0]} is given the place of an earlier rank")
    return int(np.max(placement.slot)) + 1
