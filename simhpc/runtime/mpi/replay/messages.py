"""The messages of a trace: the protocol of each, and the receive that takes it."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from simhpc.machine.allocation import Allocation
from simhpc.machine.description import Machine
from simhpc.program.mpi_record import SHARED, UNCACHED, UNPINNED
from simhpc.program.trace import COLLECTIVE_CONTEXT, SEND, Trace
from simhpc.runtime.mpi.protocol import Legs, byte_seconds, core_seconds, legs_of, needs_rendezvous
from simhpc.runtime.mpi.replay.layout import PeLayout
from simhpc.runtime.mpi.replay.matching import Estimates, check_lengths, match
from simhpc.runtime.mpi.replay.onload import LAST_NS, NO_GATE, Items, Timetable, timetable


class TraceMessages:
    """Each array has one value a message. `sends` and `receives` are rows of the trace."""

    def __init__(self, trace: Trace, allocation: Allocation, layout: PeLayout, chain: NDArray[np.int32]) -> None:
        rows, machine = trace.operations, allocation.machine
        self.sends = np.flatnonzero(rows["kind"] == SEND).astype(np.int32)
        senders, receivers = rows["rank"][self.sends], rows["peer"][self.sends]
        self.nbytes = rows["amount"][self.sends].astype(np.int64)
        self.remote = allocation.node_of[senders] != allocation.node_of[receivers]
        # With onload, a message to the sender itself goes through its adapter too.
        self._by_adapter = self.remote | (senders == receivers) if machine.mpi.onload else self.remote
        in_collective = rows["context"][self.sends] == COLLECTIVE_CONTEXT
        tags = (rows["tag"][self.sends] & (SHARED | UNCACHED | UNPINNED)) * in_collective
        is_long = needs_rendezvous(allocation, senders, receivers, self.nbytes) & (tags & SHARED == 0)
        self._rendezvous = is_long | trace.in_function(("MPI_Ssend", "MPI_Issend"))[self.sends]

        self.protocols: list[tuple[Legs, NDArray[np.bool_]]] = []  # each with the messages that use it
        for tag, rendezvous in product((None, *np.unique(tags[in_collective]).tolist()), (False, True)):
            chosen = ~in_collective if tag is None else in_collective & (tags == tag)
            chosen &= self._rendezvous == rendezvous
            if chosen.any():
                self.protocols.append((legs_of(allocation, tag, rendezvous=rendezvous, cold=trace.cold), chosen))
        del senders, receivers, tags  # Matching needs the memory.

        self.timetable: Timetable | None = None
        if machine.mpi.onload:
            # A message is taken in before its receive is known, by the CPU that has the number of its send's.
            own, other = (layout.pe_of_rank[rows[end][self.sends]] for end in ("rank", "peer"))
            self.receiving_core = layout.core[self.sends] + other - own
            self.timetable = timetable(trace, self._items(trace, allocation, layout.core, machine.mpi.onload.gap))
            self.receives = self.timetable.partner[self.sends]
        else:
            by_rendezvous = np.zeros(len(rows), bool)
            by_rendezvous[self.sends] = self._rendezvous
            partner = match(trace, chain, by_rendezvous, lambda: self._estimates(trace, machine, layout.core))
            self.receives = partner[self.sends]
            self.receiving_core = layout.core[self.receives]
        check_lengths(trace, self.sends, self.receives)

    def core_seconds(self, chosen: NDArray[np.bool_] | bool = True) -> NDArray[np.float64]:
        """What the `chosen` messages cost their senders, and their receivers. It is 0 for the others."""
        seconds = np.zeros((2, len(self.sends)))
        for legs, used in self.protocols:
            own = used & chosen
            seconds[:, own] = core_seconds(legs, self.nbytes[own], self._by_adapter[own])
        return seconds

    def _latency(self, machine: Machine) -> NDArray[np.float64]:
        network = machine.network
        return np.where(self._by_adapter, network.latency + 2 * network.hop_latency, machine.shared_memory.latency)

    def _estimates(self, trace: Trace, machine: Machine, core: NDArray[np.int32]) -> Estimates:
        network, shared, sends = machine.network, machine.shared_memory, self.sends
        busy = trace.work_seconds()
        latency, transfer = np.zeros((2, len(busy)))
        busy[sends], receiving = self.core_seconds()
        latency[sends] = self._latency(machine)
        bandwidth = np.where(self.remote, network.link_bandwidth, shared.copy_bandwidth)
        transfer[sends] = self.nbytes / bandwidth + receiving
        return Estimates(core, busy, latency, transfer)

    def _items(self, trace: Trace, allocation: Allocation, core: NDArray[np.int32], least_gap: float) -> Items:
        machine, ports, sends = allocation.machine, allocation.topology.ports, self.sends
        rows = {name: trace.operations[name][sends] for name in ("rank", "peer", "nic")}
        busy, gate = np.pad(trace.work_seconds(), (0, len(sends))), np.zeros(len(core) + len(sends), np.int32)
        messages = slice(len(core), None)
        busy[sends], busy[messages] = self.core_seconds()
        for way, ranks in (1, rows["rank"]), (2, rows["peer"]):
            adapter = allocation.node_of[ranks] * ports + (allocation.adapter_of[ranks] + rows["nic"]) % ports
            gate[sends if way == 1 else messages] = np.where(self._by_adapter, 2 * adapter + way, NO_GATE)
        gap = np.where(self._by_adapter, least_gap + (self.nbytes - 1) * byte_seconds(machine.network), 0)
        overhead = np.where(self._by_adapter, machine.mpi.send_overhead, machine.mpi.local_overhead)
        flight, core = overhead + self._latency(machine), np.concatenate([core, self.receiving_core])
        return Items(_nanoseconds(busy), core, gate, _nanoseconds(gap), _nanoseconds(flight), self._rendezvous)


def _nanoseconds(seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """In place, as there are millions."""
    seconds *= 1e9
    return np.rint(seconds, out=seconds).clip(max=2 * LAST_NS, out=seconds)
