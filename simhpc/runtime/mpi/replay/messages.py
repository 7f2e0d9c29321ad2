"""The messages of a trace: the protocol of each, and the receive that takes it."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from simhpc.machine.allocation import Allocation
from simhpc.machine.description import Machine
from simhpc.program.trace import COLLECTIVE_CONTEXT, SEND, Trace
from simhpc.runtime.mpi.protocol import Legs, Protocols, core_seconds, needs_rendezvous
from simhpc.runtime.mpi.replay.matching import Estimates, match


class TraceMessages:
    """Each array has one value a message. `sends` and `receives` are rows of the trace."""

    def __init__(self, trace: Trace, allocation: Allocation, core: NDArray[np.int32]) -> None:
        rows = trace.operations
        self.sends = np.flatnonzero(rows["kind"] == SEND)
        senders, receivers = rows["rank"][self.sends], rows["peer"][self.sends]
        self.nbytes = rows["amount"][self.sends].astype(np.int64)
        self.remote = allocation.node_of[senders] != allocation.node_of[receivers]
        is_long = needs_rendezvous(allocation, senders, receivers, self.nbytes)
        self._rendezvous = is_long | trace.in_function("MPI_Ssend")[self.sends]
        in_collective = rows["context"][self.sends] == COLLECTIVE_CONTEXT

        self.protocols: list[tuple[Legs, NDArray[np.bool_]]] = []  # each with the messages that use it
        self.send_seconds, self.receive_seconds = seconds = np.zeros((2, len(self.sends)))  # of core time
        for collective, rendezvous in product((False, True), repeat=2):
            legs = Protocols.of(allocation.machine, cold=trace.cold, collective=collective).legs(rendezvous=rendezvous)
            chosen = (in_collective == collective) & (self._rendezvous == rendezvous)
            self.protocols.append((legs, chosen))
            seconds[:, chosen] = core_seconds(legs, self.nbytes[chosen], self.remote[chosen])
        self.receives = match(trace, self._estimates(trace, allocation.machine, core))[self.sends]

    def _estimates(self, trace: Trace, machine: Machine, core: NDArray[np.int32]) -> Estimates:
        network, shared, sends = machine.network, machine.shared_memory, self.sends
        busy = trace.work_seconds()
        latency, transfer = np.zeros((2, len(busy)))
        rendezvous = np.zeros(len(busy), bool)
        busy[sends] = self.send_seconds
        latency[sends] = np.where(self.remote, network.latency + 2 * network.hop_latency, shared.latency)
        bandwidth = np.where(self.remote, network.link_bandwidth, shared.copy_bandwidth)
        transfer[sends] = self.nbytes / bandwidth + self.receive_seconds
        rendezvous[sends] = self._rendezvous
        return Estimates(core, busy, latency, transfer, rendezvous)
