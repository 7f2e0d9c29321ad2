"""MPI's point-to-point protocols, for programs and traces alike.

A message goes through *stages*, each of which is a task. Its protocol is a list of *legs*, which are the edges between
those tasks. A front end finds the task of each stage, and adds an edge for each leg.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.machine.allocation import Allocation
from simhpc.machine.description import Machine
from simhpc.program.graph import Protocol, Tier
from simhpc.program.mpi_record import Ranks

WAIT_BATCH = 6  # receives that one task completes: a task for each would triple the cost of simulating a halo


@dataclass(frozen=True, eq=False)
class Stage:
    at_sender: bool
    name: str = "{}"  # of its tasks, around the name of the call


# A rank's own tasks start a send or a receive, and later complete it.
SEND_START, SEND_END = Stage(at_sender=True), Stage(at_sender=True)
RECEIVE_START, RECEIVE_END = Stage(at_sender=False), Stage(at_sender=False)
# The network interfaces carry out a rendezvous, so it progresses while both ranks compute.
ANSWER = Stage(at_sender=False, name="the answer to {}")
DATA = Stage(at_sender=True, name="the data of {}")
INTERFACE_STAGES = ANSWER, DATA


class Leg(NamedTuple):
    """An edge between two stages. `protocol` and `after_send` are those of `Graph.add_edges`."""

    source: Stage
    target: Stage
    protocol: Protocol | None = None
    has_payload: bool = False
    after_send: bool = False


Legs = tuple[Leg, ...]


def has_stage(legs: Legs, stage: Stage) -> bool:
    return any(stage in (leg.source, leg.target) for leg in legs)


def lowest_eager_limit(machine: Machine) -> int:
    return min(machine.mpi.eager_limit, machine.mpi.local_eager_limit)


def needs_rendezvous(allocation: Allocation, senders: Ranks, receivers: Ranks, nbytes: NDArray) -> NDArray[np.bool_]:
    mpi, may_be_long = allocation.machine.mpi, nbytes > lowest_eager_limit(allocation.machine)
    if not may_be_long.any():  # the usual case needs no look-up of nodes
        return may_be_long
    local = allocation.node_of[senders] == allocation.node_of[receivers]
    return nbytes > np.where(local, mpi.local_eager_limit, mpi.eager_limit)


class Protocols(NamedTuple):
    """What each leg that is a message costs."""

    eager: Protocol
    request: Protocol
    clear: Protocol
    data: Protocol

    def legs(self, *, rendezvous: bool) -> Legs:
        if not rendezvous:
            return (Leg(SEND_START, RECEIVE_END, self.eager, has_payload=True),)
        # The sender asks, the receiver's interface answers once the receive is posted, and the data follows.
        return (
            Leg(SEND_START, ANSWER, self.request),
            Leg(RECEIVE_START, ANSWER),
            Leg(ANSWER, DATA, self.clear),
            Leg(DATA, RECEIVE_END, self.data, has_payload=True),
            Leg(DATA, SEND_END, after_send=True),
        )

    @classmethod
    def of(cls, machine: Machine, *, cold: bool = False, collective: bool = False) -> "Protocols":
        """The caches are `cold` when work has pushed the library and the buffers out of them, as no ping-pong does."""
        warm = _warm_protocols(machine)
        if not cold:
            return warm
        # The messages of a collective follow each other closely, so only their data is cold.
        call = 0.0 if collective else machine.mpi.cold_overhead
        byte = 1 / machine.mpi.cold_bandwidth
        return warm._replace(
            eager=_slowed(warm.eager, send=call, receive=call, local_byte=byte, remote_byte=byte),
            request=_slowed(warm.request, send=call),
            data=_slowed(warm.data, receive=call, local_byte=byte),  # between nodes, the adapter moves the data
        )


def core_seconds(legs: Legs, nbytes: NDArray[np.int64], remote: NDArray[np.bool_]) -> NDArray[np.float64]:
    """What the engine would charge the cores for some messages: a row for the senders, and one for the receivers."""
    seconds = np.zeros((2, len(nbytes)))
    for source, target, protocol, has_payload, _ in legs:
        if not protocol:
            continue
        for tiers, chosen in (protocol.network, remote), (protocol.same_node, ~remote):
            sizes = nbytes[chosen] if has_payload else 0
            table = np.array(tiers)
            tier = Tier(*table[np.searchsorted(table[:, 0], sizes)].T)  # each field has a value for each message
            if source is SEND_START:
                seconds[0, chosen] += tier.send + tier.send_per_byte * sizes
            if target is RECEIVE_END:
                seconds[1, chosen] += tier.receive + tier.receive_per_byte * sizes
    return seconds


def _warm_protocols(machine: Machine) -> Protocols:
    mpi = machine.mpi
    copy, local, extra = 1 / mpi.copy_bandwidth, mpi.local_overhead, mpi.rendezvous_overhead
    local_rendezvous = local + (extra if mpi.local_rendezvous_overhead is None else mpi.local_rendezvous_overhead)
    to_itself = Tier(np.inf, local, copy, local, copy, queued=False)
    # A few bytes share a cache line with their header. More go into a buffer, whose first line is another miss.
    inline = Tier(machine.node.l1.line // 2, send=local, receive=local, queued=False)
    buffered = Tier(send=local, send_per_byte=copy, receive=local + machine.shared_memory.latency)
    request, clear = (Tier(send=local_rendezvous, queued=False),), (Tier(queued=False),)
    return Protocols(
        eager=Protocol((to_itself,), (inline, buffered), _eager_tiers(machine)),
        request=Protocol(request, request, (Tier(send=mpi.send_overhead + extra, queued=False),), counted=False),
        clear=Protocol(clear, clear, clear, counted=False),
        data=Protocol(
            same_pe=(Tier(receive=local_rendezvous, receive_per_byte=copy),),
            same_node=(Tier(receive=local_rendezvous),),
            network=(Tier(receive=mpi.receive_overhead + extra, receive_per_byte=1 / mpi.pinning_bandwidth),),
        ),
    )


def _eager_tiers(machine: Machine) -> tuple[Tier, ...]:
    """Between nodes, a message travels in its header, or in one fragment, or in a pipeline of fragments."""
    mpi, network = machine.mpi, machine.network
    send, receive, copy = mpi.send_overhead, mpi.receive_overhead, 1 / mpi.copy_bandwidth
    fragment = max(mpi.fragment, mpi.short_limit)
    short = Tier(mpi.short_limit, send=send, receive=receive)
    whole = Tier(fragment, send + mpi.eager_overhead, copy, receive + mpi.eager_overhead, copy)
    if fragment >= mpi.eager_limit:
        return short, whole._replace(limit=np.inf)
    # The wire hides all copies but the first and the last, unless copying a byte takes longer than sending it.
    lag = max(copy - 1 / min(network.link_payload_bandwidth, network.injection_bandwidth), 0)
    extra = mpi.fragment_overhead + fragment * copy
    return short, whole, Tier(np.inf, whole.send + extra - fragment * lag, lag, whole.receive + extra)


def _slowed(
    protocol: Protocol, send: float = 0, receive: float = 0, local_byte: float = 0, remote_byte: float = 0
) -> Protocol:
    """With further seconds at each end, and for each byte that is received from the same node or from another."""

    def slower(tiers: tuple[Tier, ...], byte: float) -> tuple[Tier, ...]:
        return tuple(
            tier._replace(
                send=tier.send + send, receive=tier.receive + receive, receive_per_byte=tier.receive_per_byte + byte
            )
            for tier in tiers
        )

    return protocol._replace(
        same_pe=slower(protocol.same_pe, 0),
        same_node=slower(protocol.same_node, local_byte),
        network=slower(protocol.network, remote_byte),
    )
