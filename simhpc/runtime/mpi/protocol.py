"""MPI's point-to-point protocols, for programs and traces alike.

A message goes through *stages*, each of which is a task. Its protocol is a list of *legs*, which are the edges between
those tasks. A front end finds the task of each stage, and adds an edge for each leg.
"""

from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.machine.allocation import Allocation
from simhpc.machine.description import Machine
from simhpc.machine.network import Network
from simhpc.machine.software import Mpi, Onload
from simhpc.program.graph import Protocol, Tier
from simhpc.program.mpi_record import SHARED, UNCACHED, UNPINNED, Ranks

WAIT_BATCH = 6  # receives that one task completes: a task for each would triple the cost of simulating a halo


class Stage(Enum):
    # A rank's own tasks start a send or a receive, and later complete it.
    SEND_START, SEND_END, RECEIVE_START, RECEIVE_END = range(4)
    # The network interfaces carry out a rendezvous, so it progresses while both ranks compute.
    ANSWER, DATA = range(4, 6)

    @property
    def at_sender(self) -> bool:
        return self in (Stage.SEND_START, Stage.SEND_END, Stage.DATA)


INTERFACE_STAGES = {Stage.ANSWER: "the answer to {}", Stage.DATA: "the data of {}"}  # with the names of their tasks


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
    return min(machine.mpi.eager_limit, _local_eager_limit(machine.mpi))


def _local_eager_limit(mpi: Mpi) -> int:
    return mpi.eager_limit if mpi.local_through_adapter else mpi.local_eager_limit


def needs_rendezvous(allocation: Allocation, senders: Ranks, receivers: Ranks, nbytes: NDArray) -> NDArray[np.bool_]:
    mpi, may_be_long = allocation.machine.mpi, nbytes > lowest_eager_limit(allocation.machine)
    if not may_be_long.any():  # the usual case needs no look-up of nodes
        return may_be_long
    local = allocation.node_of[senders] == allocation.node_of[receivers]
    return nbytes > np.where(local, _local_eager_limit(mpi), mpi.eager_limit)


class Protocols(NamedTuple):
    """What each leg that is a message costs."""

    eager: Protocol
    request: Protocol
    clear: Protocol
    data: Protocol
    onload: bool = False
    acknowledged: bool = False

    def legs(self, *, rendezvous: bool) -> Legs:
        at_once = Leg(Stage.SEND_START, Stage.RECEIVE_END, self.eager, has_payload=True)
        if not rendezvous:
            ending = Leg(Stage.SEND_START, Stage.SEND_END, after_send=True)
            return (at_once, ending) if self.acknowledged else (at_once,)
        if self.onload:  # The data leaves at once, but the send lasts until its first byte has met the receive.
            return (
                at_once,
                Leg(Stage.SEND_START, Stage.ANSWER, self.clear),
                Leg(Stage.RECEIVE_START, Stage.ANSWER),
                Leg(Stage.ANSWER, Stage.SEND_END),
            )
        # The sender asks, the receiver's interface answers once the receive is posted, and the data follows.
        return (
            Leg(Stage.SEND_START, Stage.ANSWER, self.request),
            Leg(Stage.RECEIVE_START, Stage.ANSWER),
            Leg(Stage.ANSWER, Stage.DATA, self.clear),
            Leg(Stage.DATA, Stage.RECEIVE_END, self.data, has_payload=True),
            Leg(Stage.DATA, Stage.SEND_END, after_send=True),
        )

    @classmethod
    def of(
        cls,
        machine: Machine,
        *,
        cold: bool = False,
        collective: bool = False,
        cached: float = np.inf,
        pinned: bool = True,
    ) -> "Protocols":
        """The caches are `cold` when work has pushed the library and the buffers out of them, as no ping-pong does.

        Within a node, a message of more than `cached` bytes is copied from memory to memory. A buffer that is used
        again and again stays `pinned` for the adapter.
        """
        mpi = machine.mpi
        # The messages of a collective follow each other closely, so only their data is cold.
        cold_call = mpi.cold_overhead if cold and not collective else 0.0
        cold_byte = 1 / mpi.cold_bandwidth if cold else 0.0
        copy, extra = 1 / mpi.copy_bandwidth, mpi.rendezvous_overhead

        # Within a node, a few bytes share a cache line with their header. More go into a buffer, which is another miss.
        local = mpi.local_overhead + cold_call
        miss = machine.shared_memory.latency if mpi.local_buffer_overhead is None else mpi.local_buffer_overhead
        to_itself = Tier(np.inf, local, copy, local, copy, queued=False)
        inline = Tier(machine.node.l1.line // 2, send=local, receive=local, receive_per_byte=cold_byte, queued=False)
        writing = min(copy, 1 / machine.shared_memory.copy_bandwidth)  # into a buffer in the sender's own cache
        buffered = Tier(send=local, send_per_byte=writing, receive=local + miss, receive_per_byte=cold_byte, fresh=True)

        local_extra = extra if mpi.local_rendezvous_overhead is None else mpi.local_rendezvous_overhead
        local_rendezvous = mpi.local_overhead + local_extra + cold_call
        local_request = (Tier(send=local_rendezvous, queued=False),)
        remote_extra = extra + cold_call + (0.0 if pinned else mpi.pinning_overhead)
        remote_request = (Tier(send=mpi.send_overhead + remote_extra, queued=False),)
        clear = (Tier(queued=False),)
        # Between nodes the adapter moves the data, so it does not matter whether that is cold.
        direct = Tier(receive=mpi.receive_overhead + remote_extra, receive_per_byte=1 / mpi.pinning_bandwidth)
        eager = Protocol(
            (to_itself,), (inline, *_beyond_caches(buffered, cached)), _eager_tiers(machine, cold_call, cold_byte)
        )
        if mpi.onload:  # A message to the sender itself also goes through its adapter.
            streamed = tuple(_streamed(tier, machine.network, mpi.onload) for tier in eager.network)
            eager = eager._replace(same_pe=streamed, network=streamed)
        # A program that does no work sends the same data every time.
        copied = Tier(receive=local_rendezvous, receive_per_byte=cold_byte, resident=not (cold or collective))
        protocols = [
            eager,
            Protocol(local_request, local_request, remote_request, counted=False),
            Protocol(clear, clear, clear, counted=False),
            Protocol((copied._replace(receive_per_byte=copy),), _beyond_caches(copied, cached), (direct,)),
        ]
        eager, request, answer, data = map(_looped, protocols) if mpi.local_through_adapter else protocols
        if mpi.acknowledged:
            eager, data = _acknowledged(eager), _acknowledged(data)
        return cls(eager, request, answer, data, onload=mpi.onload is not None, acknowledged=mpi.acknowledged)


def legs_of(allocation: Allocation, library_tag: int | None, *, rendezvous: bool, cold: bool) -> Legs:
    """Of a program's own message, or of one within a collective, which has a `library_tag`."""
    machine, tag = allocation.machine, library_tag or 0
    cached = 0 if tag & UNCACHED else allocation.cache_per_pe / 2  # the longest message whose two buffers fit
    protocols = Protocols.of(
        machine, cold=cold, collective=library_tag is not None, cached=cached, pinned=not tag & UNPINNED
    )
    if not tag & SHARED:
        return protocols.legs(rendezvous=rendezvous)
    # The writer of a shared buffer pays nothing for each reader.
    read = Tier(receive=machine.mpi.local_overhead, receive_per_byte=1 / machine.mpi.cold_bandwidth if cold else 0.0)
    flag = read._replace(limit=machine.node.l1.line // 2, queued=False)
    shared = protocols.eager._replace(same_node=(flag, *_beyond_caches(read._replace(fresh=True), cached)))
    return protocols._replace(eager=shared, acknowledged=False).legs(rendezvous=False)


def _beyond_caches(tier: Tier, cached: float) -> tuple[Tier, ...]:
    return tier._replace(limit=cached), tier._replace(resident=False, uncached=True)


def _acknowledged(protocol: Protocol) -> Protocol:
    """An acknowledgement has to come back from another adapter. Within a node, the sender sees its message arrive."""
    return protocol._replace(
        same_node=tuple(tier._replace(awaited=1 + tier.looped) for tier in protocol.same_node),
        network=tuple(tier._replace(awaited=2) for tier in protocol.network),
    )


def _looped(protocol: Protocol) -> Protocol:
    return protocol._replace(same_node=tuple(tier._replace(looped=True) for tier in protocol.network))


def _eager_tiers(machine: Machine, cold_call: float, cold_byte: float) -> tuple[Tier, ...]:
    """Between nodes, a message travels in its header, or in one fragment, or in a pipeline of fragments."""
    mpi, network = machine.mpi, machine.network
    send, receive, copy = mpi.send_overhead, mpi.receive_overhead, 1 / mpi.copy_bandwidth
    short = Tier(mpi.short_limit, send + cold_call, 0.0, receive + cold_call, cold_byte)
    send, receive = send + mpi.eager_overhead, receive + mpi.eager_overhead
    fragment = max(mpi.fragment, mpi.short_limit)
    whole = Tier(fragment, send + cold_call, copy, receive + cold_call, copy + cold_byte)
    if fragment >= mpi.eager_limit:
        return short, whole._replace(limit=np.inf)
    # The wire hides all copies but the first and the last, unless copying a byte takes longer than sending it.
    lag = max(copy - byte_seconds(network), 0)
    extra = mpi.fragment_overhead + fragment * copy
    pipelined = Tier(np.inf, send + extra - fragment * lag + cold_call, lag, receive + extra + cold_call, cold_byte)
    return short, whole, pipelined


def byte_seconds(network: Network) -> float:
    """The time for which each byte of a long message holds an adapter, which is G in LogGOPS."""
    return 1 / min(network.link_payload_bandwidth, network.injection_bandwidth)


def _streamed(tier: Tier, network: Network, onload: Onload) -> Tier:
    """The receiver's core reads no faster than the bytes come. The overheads and the gap include the first byte."""
    byte = byte_seconds(network)
    reading = max(tier.receive_per_byte, byte)
    return tier._replace(
        send=max(tier.send - tier.send_per_byte, 0),
        receive=max(tier.receive - reading, 0),
        receive_per_byte=reading,
        gap=max(onload.gap - byte, 0),
        streamed=True,
    )


def core_seconds(legs: Legs, nbytes: NDArray[np.int64], remote: NDArray[np.bool_]) -> NDArray[np.float64]:
    """What the engine would charge the cores for some messages: a row for the senders, and one for the receivers."""
    seconds = np.zeros((2, len(nbytes)))
    for source, target, protocol, has_payload, _ in legs:
        if not protocol:
            continue
        for tiers, chosen in (protocol.network, remote), (protocol.same_node, ~remote):
            sizes = nbytes[chosen] if has_payload else 0
            fields: Any = Tier(*np.array(tiers).T)  # each has a value for each tier
            tier = np.searchsorted(np.maximum.accumulate(fields.limit), sizes)
            if source is Stage.SEND_START:
                seconds[0, chosen] += fields.send[tier] + fields.send_per_byte[tier] * sizes
            if target is Stage.RECEIVE_END:
                seconds[1, chosen] += fields.receive[tier] + fields.receive_per_byte[tier] * sizes
    return seconds
