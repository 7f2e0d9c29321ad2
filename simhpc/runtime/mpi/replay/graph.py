"""A matched trace as a task graph: a task for each operation, in one group for each function and role."""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.errors import InputError
from simhpc.machine.allocation import MAX_PES, Allocation
from simhpc.program.graph import Graph, Protocol
from simhpc.program.trace import CALC, COLLECTIVE_CONTEXT, HUB, RECV, SEND, WAIT, Trace
from simhpc.runtime.mpi.messages import Protocols
from simhpc.runtime.mpi.plan import WAIT_BATCH
from simhpc.runtime.mpi.replay.matching import Estimates, match

ON_CORE, POSTED, ANSWER, DATA = range(4)
ROLE_NAMES = "{}", "the start of {}", "the answer to {}", "the data of {}"

Index = NDArray[np.integer]


class Lanes(NamedTuple):
    """An allocation of the same nodes with further PEs in each: for its ranks' other CPUs, and for its adapters."""

    allocation: Allocation
    pe: Index  # of each rank's CPU 0
    rank: Index  # of each PE that has tasks


class _Links(NamedTuple):
    sources: Index
    targets: Index
    protocol: Protocol | None = None
    nbytes: Any = None
    after_send: bool = False


class Builder:
    """Task i is the start of operation i. Further tasks finish operations, or carry their messages."""

    def __init__(self, trace: Trace, allocation: Allocation) -> None:
        self.trace, self.rows = trace, trace.operations
        self.lanes, self.core, self.port = _lanes(trace, allocation)
        kind = self.rows["kind"]
        self.sends = np.flatnonzero(kind == SEND)
        self.nbytes = self.rows["amount"][self.sends].astype(np.int64)
        self.remote = (
            allocation.node_of[self.rows["rank"][self.sends]] != allocation.node_of[self.rows["peer"][self.sends]]
        )
        mpi = allocation.machine.mpi
        synchronous = np.array([name == "MPI_Ssend" for name in trace.functions], bool)[
            self.rows["function"][self.sends]
        ]
        self.long = synchronous | (self.nbytes > np.where(self.remote, mpi.eager_limit, mpi.local_eager_limit))
        self.work = np.where(np.isin(kind, (CALC, HUB)), self.rows["amount"], 0.0)
        single = collective = Protocols.of(allocation.machine)
        if trace.cold:
            single, collective = (single.cold(call, mpi.cold_bandwidth) for call in (mpi.cold_overhead, 0))
        in_collective = self.rows["context"][self.sends] == COLLECTIVE_CONTEXT
        self.protocols = (single, ~in_collective), (collective, in_collective)  # and the messages that use each
        self.send_cost, self.receive_cost = self._software()
        self.receives = match(trace, self._estimates())[self.sends]
        self._tasks: list[tuple[Index, Index, Index]] = []
        self._links: list[_Links] = []
        self._count = 0

    def _software(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The core time at the two ends of each message."""
        costs = np.zeros((2, len(self.sends)))
        for (protocols, using), long, remote in product(self.protocols, (False, True), (False, True)):
            alike = np.flatnonzero(using & (self.long == long) & (self.remote == remote))
            for end, protocol in enumerate((protocols.request, protocols.data) if long else [protocols.eager] * 2):
                for tier in reversed(protocol.network if remote else protocol.same_node):
                    fixed, per_byte = (tier.receive, tier.receive_per_byte) if end else (tier.send, tier.send_per_byte)
                    which = alike[self.nbytes[alike] <= tier.limit]
                    costs[end, which] = fixed + per_byte * self.nbytes[which]
        return costs[0], costs[1]

    def _estimates(self) -> Estimates:
        network, shared = self.lanes.allocation.machine.network, self.lanes.allocation.machine.shared_memory
        busy, (latency, transfer) = self.work.copy(), np.zeros((2, len(self.rows)))
        rendezvous = np.zeros(len(self.rows), bool)
        busy[self.sends], rendezvous[self.sends] = self.send_cost, self.long
        latency[self.sends] = np.where(self.remote, network.latency + 2 * network.hop_latency, shared.latency)
        bandwidth = np.where(self.remote, network.link_bandwidth, shared.copy_bandwidth)
        transfer[self.sends] = self.nbytes / bandwidth + self.receive_cost
        return Estimates(self.core, busy, latency, transfer, rendezvous)

    def _add(self, operations: Index, role: Any, pe: Index | None = None) -> Index:
        pe = self.core[operations] if pe is None else pe
        self._tasks.append((operations, np.broadcast_to(role, len(operations)), pe))
        self._count += len(operations)
        return np.arange(self._count - len(operations), self._count)

    def build(self) -> tuple[Graph, Index]:
        """The graph, and the operation of each of its tasks."""
        kind, links = self.rows["kind"], self.trace.dependencies
        before, after, at_start = links["before"], links["after"], links["at_start"]
        end = self._add(np.arange(len(kind)), np.where(np.isin(kind, (RECV, HUB)), POSTED, ON_CORE))
        self._links.append(_Links(before[at_start], after[at_start]))
        before, after = before[~at_start], after[~at_start]

        # A task is seen only when it ends, so work whose start is waited for gets an empty task before it.
        split = np.unique(links["before"][at_start & (kind[links["before"]] == CALC)])
        end[split] = self._add(split, ON_CORE)
        self._links.append(_Links(split, end[split]))

        taker = np.full(len(kind), -1)  # the task that pays for a receive
        if self.trace.waits_receive:
            only = (np.bincount(before, minlength=len(kind))[before] == 1) & (kind[after] == WAIT)
            only &= self.core[before] == self.core[after]
            only &= kind[before] == RECV
            # As in a program's own waitall, many messages are taken in while the later ones are waited for.
            waitall = np.array([name == "MPI_Waitall" for name in self.trace.functions])[self.rows["function"][after]]
            only &= ~waitall | (np.bincount(after[only], minlength=len(kind))[after] <= WAIT_BATCH)
            taker[before[only]] = after[only]
        own = self.receives[taker[self.receives] < 0]
        taker[own] = end[own] = self._add(own, ON_CORE)
        self._links.append(_Links(own, end[own]))

        software = self._messages(taker[self.receives], end)
        leaving = (kind[before] == SEND) & (end[before] != before)
        self._links.append(_Links(end[before[leaving]], after[leaving], after_send=True))
        self._links.append(_Links(end[before[~leaving]], after[~leaving]))

        seconds, priority = np.zeros(self._count), np.zeros(self._count, np.int32)
        working = np.flatnonzero(self.work)
        seconds[end[working]], priority[end[split]] = self.work[working], -1
        for tasks, cost in software:
            np.add.at(seconds, tasks, cost)
        return self._graph(seconds, priority)

    def _messages(self, takers: Index, end: Index) -> list[tuple[Index, NDArray[np.float64]]]:
        """Returns the core time that no edge charges: that of messages through another NIC than their core's."""
        sends, receives, long = self.sends, self.receives, self.long
        detour = self.remote & ((self.rows["nic"][sends] > 0) | (self.rows["nic"][receives] > 0))
        sources = sends.copy()
        sources[long] = end[sends[long]] = self._add(sends[long], DATA)
        outlets = self._add(sends[detour], DATA, self.port[sends[detour]])
        end[sends[detour & long]] = outlets[long[detour]]
        answers = self._add(sends[long], ANSWER, self.core[receives[long]])
        landings = self._add(receives[detour], DATA, self.port[receives[detour]])
        for protocols, using in self.protocols:
            eager, asked, direct = using & ~long & ~detour, using & long, using & long & ~detour
            self._links += [
                _Links(sends[asked], answers[using[long]], protocols.request),
                _Links(answers[using[long]], sources[asked], protocols.clear),
                _Links(sends[eager], takers[eager], protocols.eager, self.nbytes[eager]),
                _Links(sources[direct], takers[direct], protocols.data, self.nbytes[direct]),
            ]
        handed = detour & ~long
        self._links += [
            _Links(receives[long], answers),
            _Links(sources[detour], outlets),
            _Links(outlets, landings, Protocol(), self.nbytes[detour]),
            _Links(landings, takers[detour]),
        ]
        return [(sends[handed], self.send_cost[handed]), (takers[detour], self.receive_cost[detour])]

    def _graph(self, seconds: NDArray[np.float64], priority: NDArray[np.int32]) -> tuple[Graph, Index]:
        operation, role, pe = map(np.concatenate, zip(*self._tasks, strict=True))
        graph, roles = Graph(self.lanes.allocation.pes), len(ROLE_NAMES)
        group, place = np.empty((2, self._count), np.int32)
        order = []
        for key, tasks in _grouped(self.rows["function"][operation] * roles + role):
            group[tasks], place[tasks] = len(graph.tasks), np.arange(len(tasks))
            name = ROLE_NAMES[key % roles].format(self.trace.functions[key // roles])
            graph.add_tasks(name, pe[tasks], seconds[tasks], priority=priority[tasks], on_core=key % roles == ON_CORE)
            order.append(tasks)
        for sources, targets, protocol, nbytes, after_send in self._links:
            for key, which in _grouped(group[sources] * len(graph.tasks) + group[targets]):
                source, target = (graph.tasks[number] for number in divmod(key, len(graph.tasks)))
                ends, sizes = (place[sources[which]], place[targets[which]]), 0 if nbytes is None else nbytes[which]
                graph.add_edges(source, target, *ends, nbytes=sizes, protocol=protocol, after_send=after_send)
        return graph, operation[np.concatenate(order)]


def _grouped(keys: Index) -> list[tuple[int, Index]]:
    order = np.argsort(keys.astype(np.uint16), kind="stable")  # a radix sort; there are under 256 groups of tasks
    return [
        (int(keys[part[0]]), part) for part in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(part)
    ]


def _lanes(trace: Trace, allocation: Allocation) -> tuple[Lanes, NDArray[np.int32], NDArray[np.int32]]:
    """The PEs, and for each operation that of its CPU and that of its NIC."""
    rows, ports, machine = trace.operations, allocation.topology.ports, allocation.machine
    for row in np.flatnonzero(rows["nic"] >= ports)[:1]:
        cure = "raise machine.network.fat_tree.ports" if machine.network.fat_tree else "use a machine with a fat tree"
        raise InputError(
            f"{trace.place(row)}: nic {rows['nic'][row]}, and a node of {machine.name} has {ports} "
            f"adapter{'s' * (ports > 1)}; {cure}"
        )
    ranks = np.arange(trace.ranks, dtype=np.int32)
    if not (rows["cpu"].any() or rows["nic"].any()):
        return Lanes(allocation, ranks, ranks), rows["rank"].copy(), rows["rank"].copy()
    # A PE's socket and adapter follow from its place in the node, so each CPU's PEs start at a multiple of both.
    unit = math.lcm(ports, machine.node.sockets)
    block = math.ceil(allocation.ranks_per_node / unit) * unit
    cpus, cpu = np.unique(np.append(rows["cpu"], 0), return_inverse=True)
    width = len(cpus) * block + ports
    if allocation.nodes * width > MAX_PES:
        raise InputError(
            f"{trace.files[0]}: {trace.ranks:,} ranks of {len(cpus)} CPUs are too many; use fewer of either"
        )
    node, place = np.divmod(ranks, allocation.ranks_per_node)
    pe = node * width + place
    core = pe[rows["rank"]] + cpu[:-1] * block
    port = node[rows["rank"]] * width + len(cpus) * block + (place[rows["rank"]] + rows["nic"]) % ports
    rank = np.zeros(allocation.nodes * width, np.int32)
    rank[core] = rank[port] = rows["rank"]
    return Lanes(Allocation(machine, len(rank), width), pe, rank), core.astype(np.int32), port.astype(np.int32)
