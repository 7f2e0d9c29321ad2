"""MPI's point-to-point protocols as edges of the task graph."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.machine.allocation import Allocation
from simhpc.machine.description import Machine
from simhpc.program.graph import Graph, Protocol, Tasks, Tier
from simhpc.program.mpi_record import ALL, Match, Post, Ranks, Selection, Send, positions

POINT_TO_POINT = "MPI_Send", "MPI_Isend", "MPI_Sendrecv"


class Protocols(NamedTuple):
    eager: Protocol
    # A rendezvous: the sender asks, the receiver's interface answers once the receive is posted, and the data follows.
    request: Protocol
    clear: Protocol
    data: Protocol

    @classmethod
    def of(cls, machine: Machine) -> "Protocols":
        mpi = machine.mpi
        copy, local, extra = 1 / mpi.copy_bandwidth, mpi.local_overhead, mpi.rendezvous_overhead
        send, receive = mpi.send_overhead, mpi.receive_overhead
        local_long = local + (extra if mpi.local_rendezvous_overhead is None else mpi.local_rendezvous_overhead)
        to_itself = (Tier(np.inf, local, copy, local, copy, queued=False),)
        # A few bytes share a cache line with their header. More go into a buffer, whose first line is another miss.
        inline = Tier(machine.node.l1.line // 2, send=local, receive=local, queued=False)
        buffered = Tier(np.inf, local, copy, local + machine.shared_memory.latency)
        ask, answer = (Tier(send=local_long, queued=False),), (Tier(queued=False),)
        return cls(
            Protocol(to_itself, (inline, buffered), _eager_tiers(machine)),
            Protocol(ask, ask, (Tier(send=send + extra, queued=False),), counted=False),
            Protocol(answer, answer, answer, counted=False),
            Protocol(
                (Tier(receive=local_long, receive_per_byte=copy),),
                (Tier(receive=local_long),),
                (Tier(receive=receive + extra, receive_per_byte=1 / mpi.pinning_bandwidth),),
            ),
        )

    def cold(self, call: float, bandwidth: float) -> "Protocols":
        """After work that has pushed the library and the buffers out of the core's caches, as no ping-pong does."""
        byte = 1 / bandwidth

        def slowed(protocol: Protocol, send: float, receive: float, local: float, remote: float) -> Protocol:
            def tiers(warm: tuple[Tier, ...], byte: float) -> tuple[Tier, ...]:
                return tuple(
                    one._replace(
                        send=one.send + send,
                        receive=one.receive + receive,
                        receive_per_byte=one.receive_per_byte + byte,
                    )
                    for one in warm
                )

            near, far = tiers(protocol.same_node, local), tiers(protocol.network, remote)
            return protocol._replace(same_pe=tiers(protocol.same_pe, 0), same_node=near, network=far)

        # Between nodes, the adapter moves the data of a rendezvous.
        return self._replace(
            eager=slowed(self.eager, call, call, byte, byte),
            request=slowed(self.request, call, 0, 0, 0),
            data=slowed(self.data, 0, call, byte, 0),
        )


def _eager_tiers(machine: Machine) -> tuple[Tier, ...]:
    mpi, network = machine.mpi, machine.network
    send, receive, copy = mpi.send_overhead, mpi.receive_overhead, 1 / mpi.copy_bandwidth
    fragment = max(mpi.fragment, mpi.short_limit)
    short = Tier(mpi.short_limit, send=send, receive=receive)
    whole = Tier(fragment, send + mpi.eager_overhead, copy, receive + mpi.eager_overhead, copy)
    if fragment >= mpi.eager_limit:
        return short, whole._replace(limit=np.inf)
    # A pipeline: only the first copy and the last are not hidden, and whatever copying takes longer than the wire.
    lag = max(copy - 1 / min(network.link_payload_bandwidth, network.injection_bandwidth), 0)
    extra = mpi.fragment_overhead + fragment * copy
    return short, whole, Tier(np.inf, whole.send + extra - fragment * lag, lag, whole.receive + extra)


class Batch(NamedTuple):
    """Messages, by rising sender."""

    senders: Ranks
    receivers: Ranks
    nbytes: NDArray[np.int64]

    def part(self, which: Selection | NDArray[np.bool_]) -> "Batch":
        return Batch(self.senders[which], self.receivers[which], self.nbytes[which])


class Messages:
    """The messages of one window. They are connected last, when the tasks at both ends are known."""

    def __init__(self, graph: Graph, allocation: Allocation, cold: bool) -> None:
        self.graph, self.node_of, self.mpi = graph, allocation.node_of, allocation.machine.mpi
        self._single = self._collective = warm = Protocols.of(allocation.machine)
        if cold:
            self._single = warm.cold(self.mpi.cold_overhead, self.mpi.cold_bandwidth)
            # The messages of a collective follow each other closely, so only their data is cold.
            self._collective = warm.cold(0, self.mpi.cold_bandwidth)
        self.posted: dict[Post, Tasks] = {}  # in program order
        self.waited: dict[Post, list[tuple[Tasks, Ranks]]] = defaultdict(list)
        self._batches: dict[tuple[Post, Post], tuple[Batch, Batch]] = {}
        self._clears: dict[tuple[Post, Post], Tasks] = {}

    def batches(self, match: Match) -> tuple[Batch, Batch]:
        """The eager messages, and those that need a rendezvous."""
        if match[:2] not in self._batches:
            batch = Batch(match.send.ranks, match.send.peer, match.send.nbytes).part(match.which)
            long = batch.nbytes > min(self.mpi.eager_limit, self.mpi.local_eager_limit)
            if long.any():
                local = self.node_of[batch.senders] == self.node_of[batch.receivers]
                long = batch.nbytes > np.where(local, self.mpi.local_eager_limit, self.mpi.eager_limit)
            none = batch.part(slice(0))
            parts = (
                (none, batch) if long.all() else (batch.part(~long), batch.part(long)) if long.any() else (batch, none)
            )
            self._batches[match[:2]] = parts
        return self._batches[match[:2]]

    def in_rendezvous(self, post: Post) -> Ranks:
        """The ranks of a send or receive whose message needs a rendezvous."""
        long = [self.batches(match)[1] for match in post.matches]
        if sum(len(batch.senders) for batch in long) == len(post.ranks):
            return post.ranks
        return np.sort(np.concatenate([batch.senders if isinstance(post, Send) else batch.receivers for batch in long]))

    def connect(self) -> None:
        for post, tasks in self.posted.items():
            for match in post.matches:
                eager, long = self.batches(match)
                if isinstance(post, Send):
                    self._deliver(tasks, eager, match.receive, self._protocols(post).eager)
                if len(long.senders) and isinstance(post, Send):
                    self._rendezvous(tasks, long, match)
                elif len(long.senders):
                    self.graph.add_edges(tasks, self._clear(match, tasks), positions(tasks.pe, long.receivers))

    def _protocols(self, send: Post) -> Protocols:
        return self._single if send.call in POINT_TO_POINT else self._collective

    def _clear(self, match: Match, near: Tasks) -> Tasks:
        if match[:2] not in self._clears:
            name, receivers = f"the answer to {describe(match.send)}", self.batches(match)[1].receivers
            self._clears[match[:2]] = self.graph.add_tasks(name, receivers, loop=near.loop, on_core=False)
        return self._clears[match[:2]]

    def _rendezvous(self, tasks: Tasks, batch: Batch, match: Match) -> None:
        graph, clear, protocols = self.graph, self._clear(match, tasks), self._protocols(match.send)
        data = graph.add_tasks(f"the data of {describe(match.send)}", batch.senders, loop=tasks.loop, on_core=False)
        graph.add_edges(tasks, clear, among(tasks, batch.senders), protocol=protocols.request)
        graph.add_edges(clear, data, protocol=protocols.clear)
        self._deliver(data, batch, match.receive, protocols.data)
        for waiting, which in self._waits(match.send, batch.senders):
            senders = batch.senders[which]
            graph.add_edges(data, waiting, among(data, senders), among(waiting, senders), after_send=True)

    def _deliver(self, source: Tasks, batch: Batch, receive: Post, protocol: Protocol) -> None:
        for waiting, which in self._waits(receive, batch.receivers):
            senders, receivers, nbytes = batch.part(which)
            ends = among(source, senders), positions(waiting.pe, receivers)
            self.graph.add_edges(source, waiting, *ends, nbytes=nbytes, protocol=protocol)

    def _waits(self, post: Post, ranks: Ranks) -> Iterator[tuple[Tasks, Selection]]:
        """The tasks in which these ranks wait for a request."""
        for tasks, waiting in self.waited[post] if len(ranks) else ():
            yield tasks, ALL if len(self.waited[post]) == 1 else np.flatnonzero(np.isin(ranks, waiting))


def among(tasks: Tasks, rising: Ranks) -> NDArray[np.integer] | None:
    """The index of some ranks' tasks in a group."""
    return None if len(rising) == len(tasks) else positions(tasks.pe, rising)


def describe(post: Post) -> str:
    return f"{post.call} at {post.line}" if post.line else post.call
