"""What happens to a message, stated plainly. It is the specification of `transport.py`.

A message joins the queues of all the resources on its way when it is sent, and is through when the slowest has served
it. Every resource starts on it at once, as under cut-through, and none is held idle for it.
"""

import math
from collections import defaultdict
from dataclasses import astuple, dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from simhpc.engine.model import (
    DETOUR_COST,
    LANE_SHARE,
    PIECES,
    RESOURCE,
    Hardware,
    Message,
    resource_counts,
    wire_bytes,
)
from simhpc.machine.allocation import Allocation
from simhpc.machine.routes import route
from simhpc.machine.topologies.base import level_of
from simhpc.program.graph import PICOSECONDS, Protocol, Tier


def ps(seconds: float) -> int:
    return round(seconds * PICOSECONDS)


@dataclass
class Resource:
    """It serves messages in the order in which they were sent, except that a much shorter one overtakes.

    The fields are those of `RESOURCE`.
    """

    free: int = 0
    last: int = 0
    busy: float = 0.0
    carried: float = 0.0
    messages: float = 0.0
    first_used: int = 0
    lane: int = 0
    last_sender: int = 0

    def serve(self, message: Message, duration: int, nbytes: float) -> int:
        """When it will have served the message."""
        if not self.free:
            self.first_used = message.now
        self.busy += message.weight * duration
        self.carried += message.weight * nbytes
        self.messages += message.weight
        self.last_sender = message.source
        self.free = max(self.free, message.now) + duration
        interleaved = max(self.lane, message.now) + LANE_SHARE * duration
        if duration < self.last // LANE_SHARE and interleaved < self.free:
            self.lane = interleaved
            return interleaved
        self.last = duration
        return self.free


class Passage(NamedTuple):
    latency: int
    alone: int = 0  # the time for its bytes, were no other message there
    served: int = 0  # when the last of its queues has served it


class Transport:
    def __init__(self, allocation: Allocation) -> None:
        self.allocation = allocation
        self.hardware = Hardware.of(allocation)
        self.queues: dict[tuple[str, int], Resource] = defaultdict(Resource)
        self.route = cache(self._route)

    def resources(self) -> Any:
        counts = resource_counts(self.allocation)
        rows = [astuple(self.queues[kind, number]) for kind in counts for number in range(counts[kind])]
        return np.array(rows, RESOURCE).view(np.recarray)

    def _route(self, source: int, target: int, choice: int) -> list[int]:
        links = np.empty(self.allocation.topology.longest_route, np.int64)
        return links[: route(self.allocation.topology, source, target, links, choice)].tolist()

    def send(self, protocol: Protocol, message: Message, clock: int) -> tuple[int, int, int, int, int]:
        """Send from a task whose earlier messages keep its PE until `clock`.

        Returns when the PE is done with the message, when it has left, when it arrives, how much of that is due to
        other messages, and the receiver's overhead.
        """
        allocation, (source, target, nbytes, _, _) = self.allocation, message
        processes, nodes = allocation.process_of[[source, target]].tolist(), allocation.node_of[[source, target]]
        distance = (source != target) + (processes[0] != processes[1]) + int(nodes[0] != nodes[1])
        tier = next(tier for tier in protocol.by_distance[distance] if nbytes <= tier.limit)
        if source == target:
            latency, alone, served = Passage(0)
        elif nodes[0] != nodes[1] or tier.looped:
            latency, alone, served = self._through_adapters(tier, message, remote=nodes[0] != nodes[1])
            latency += int(allocation.far_from_adapter[[source, target]].sum()) * self.hardware.far_socket_latency
        else:
            latency, alone, served = self._copy(tier, message)

        overhead = ps(tier.send) + int(nbytes * (tier.send_per_byte * PICOSECONDS))
        left = max(clock + alone, served) + overhead
        arrival = left + (1 + 2 * tier.round_trips) * latency
        if tier.streamed:
            arrival -= alone + overhead - ps(tier.send)
        unhindered = arrival - max(served - clock - alone, 0)
        if allocation.ppn and processes[0] != processes[1]:
            copying = int(nbytes * (tier.relay_per_byte * PICOSECONDS))
            sending, receiving = ps(tier.relay_send) + copying, ps(tier.relay_receive) + copying
            taken = self.queues["thread", processes[0]].serve(message, sending, nbytes)
            delay = max(sending, taken + alone + overhead - left)
            left, arrival = left + delay, arrival + delay + receiving
            arrival = max(arrival, self.queues["thread", processes[1]].serve(message, receiving, nbytes))
            unhindered += sending + receiving
        left += tier.awaited * latency
        receive_overhead = ps(tier.receive) + int(nbytes * (tier.receive_per_byte * PICOSECONDS))
        return clock + overhead, left, arrival, arrival - unhindered, receive_overhead

    def _copy(self, tier: Tier, message: Message) -> Passage:
        allocation, hardware, (source, target, nbytes, _, _) = self.allocation, self.hardware, message
        places = allocation.slice_of, allocation.numa_of, allocation.socket_of
        distance = max((level for level, of in enumerate(places, start=1) if of[source] != of[target]), default=0)
        if not tier.queued:
            return Passage(hardware.local_latency[distance])
        socket = int(allocation.socket_of[target])
        per_byte = {("copy", target): hardware.copy + (hardware.fetch[distance] if tier.fresh else 0.0)}
        per_byte["socket", socket] = hardware.socket
        if socket != allocation.socket_of[source] and hardware.interconnect and not tier.resident:
            per_byte["interconnect", socket] = hardware.interconnect
        if tier.uncached:
            per_byte["memory", int(allocation.numa_of[target])] = hardware.memory
        served = [self.queues[key].serve(message, int(nbytes * time), nbytes) for key, time in per_byte.items()]
        return Passage(hardware.local_latency[distance], int(nbytes * max(per_byte.values())), max(served))

    def _through_adapters(self, tier: Tier, message: Message, remote: bool) -> Passage:
        hardware, nbytes = self.hardware, message.nbytes
        source, target = self.allocation.adapter_of[[message.source, message.target]].tolist()
        links = self.route(source, target, 0) if remote else []
        latency = self._latency(links)
        if not tier.queued:
            return Passage(latency)

        carried = float(wire_bytes(hardware, nbytes))
        per_byte = hardware.pio if nbytes <= hardware.pio_limit else hardware.injection
        alone = max(int(nbytes * per_byte), hardware.message_gap)
        if not remote:  # It turns round in the adapter, no faster than the adapter can send.
            alone = max(alone, int(carried * hardware.link[0]))
        served = self.queues["adapter", source].serve(message, alone, nbytes)
        if hardware.reception:
            served = max(served, self.queues["adapter", target].serve(message, int(nbytes * hardware.reception), 0))

        is_adaptive = self.allocation.topology.adaptive and len(links) > 2
        booked = [links[0], links[-1]] if is_adaptive else links
        if tier.streamed and len(booked) > 1:
            booked = booked[:-1]
        passage = self._on_links(Passage(latency, alone, served), tier, message, booked, carried)
        if not is_adaptive:
            return passage

        # Each piece takes a detour if the switches on its minimal route would hold it up for much longer.
        pieces = min(max(math.ceil(nbytes / hardware.packet_payload), 1), PIECES)
        fed, passage = passage.served, passage._replace(latency=0)
        for piece in range(pieces):
            minimal, detour = (self.route(source, target, 2 * piece + odd)[1:-1] for odd in (0, 1))
            late = [self._lateness(tier, message, way, carried / pieces, fed) for way in (minimal, detour)]
            longer = self._latency(detour) - self._latency(minimal)
            way = detour if late[0] and DETOUR_COST * late[1] + longer < late[0] else minimal
            passage = self._on_links(passage, tier, message, way, carried / pieces)
            passage = passage._replace(latency=max(passage.latency, self._latency([links[0], *way, links[-1]])))
        return passage

    def _on_links(self, passage: Passage, tier: Tier, message: Message, links: list[int], carried: float) -> Passage:
        latency, alone, served = passage
        for link in links:
            duration = self._wire(tier, link, carried)
            alone = max(alone, duration)
            served = max(served, self.queues["link", link].serve(message, duration, carried))
        return Passage(latency, alone, served)

    def _lateness(self, tier: Tier, message: Message, links: list[int], carried: float, fed: int) -> int:
        """How long after the adapters have `fed` them these links would be done."""
        ends = [max(self.queues["link", link].free, message.now) + self._wire(tier, link, carried) for link in links]
        return max([fed, *ends]) - fed

    def _wire(self, tier: Tier, link: int, carried: float) -> int:
        return int(carried * self.hardware.link[level_of(self.allocation.topology, link)]) + ps(tier.gap)

    def _latency(self, links: list[int]) -> int:
        at_top = sum(link >= self.allocation.topology.first_top_link for link in links)
        return self.hardware.latency + len(links) * self.hardware.hop_latency + at_top * self.hardware.top_latency
