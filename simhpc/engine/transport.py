"""The fast engine's messages: `reference_transport.py`, compiled."""

import math
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, jit_inline, records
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
from simhpc.machine.topologies.base import Links, Topology
from simhpc.program.graph import NETWORK, SAME_NODE, SAME_PE

Passage = tuple[int, int, int]  # a message's latency, the time for its bytes alone, and when it has been served


class Fabric(NamedTuple):
    hardware: Hardware
    topology: Topology
    # By PE. Without communication threads, `process_of` is empty.
    node_of: NDArray[np.int32]
    adapter_of: NDArray[np.int32]
    socket_of: NDArray[np.int32]
    numa_of: NDArray[np.int32]
    slice_of: NDArray[np.int32]
    process_of: NDArray[np.int32]
    far_from_adapter: NDArray[np.bool_]
    path: Links  # room for a route
    detour: Links
    resources: Any
    # The links come first among the resources, and then these.
    first_adapter: int
    first_socket: int
    first_interconnect: int
    first_memory: int
    first_thread: int
    first_copy: int


def new_fabric(allocation: Allocation) -> Fabric:
    *starts, resources = accumulate(resource_counts(allocation).values())
    places = allocation.node_of, allocation.adapter_of, allocation.socket_of, allocation.numa_of, allocation.slice_of
    processes = allocation.process_of[: allocation.pes if allocation.ppn else 0]
    path, detour = np.zeros((2, allocation.topology.longest_route), np.int64)
    hardware, topology = Hardware.of(allocation), allocation.topology
    by_pe = *places, processes, allocation.far_from_adapter
    return Fabric(hardware, topology, *by_pe, path, detour, records(RESOURCE, resources), *starts)


@jit_inline
def send(fabric: Fabric, tiers: Any, channel: Any, message: Message, clock: int) -> tuple[int, int, int, int, int]:
    source, target, nbytes = message.source, message.target, message.nbytes
    has_threads = len(fabric.process_of) > 0
    distance = int(source != target) + int(fabric.node_of[source] != fabric.node_of[target])
    distance += int(fabric.process_of[source] != fabric.process_of[target] if has_threads else source != target)
    index = channel.first_tier[distance]
    while nbytes > tiers[index].limit:
        index += 1
    tier = tiers[index]

    if distance == SAME_PE:
        latency = alone = served = 0
    elif distance == NETWORK or tier.looped:
        latency, alone, served = _through_adapters(fabric, tier, message, distance == NETWORK)
        if fabric.hardware.far_socket_latency:
            far_ends = int(fabric.far_from_adapter[source]) + int(fabric.far_from_adapter[target])
            latency += far_ends * fabric.hardware.far_socket_latency
    else:
        latency, alone, served = _copy(fabric, tier, message)

    overhead = tier.send + int(nbytes * tier.send_per_byte)
    left = max(clock + alone, served) + overhead
    arrival, queued = left + tier.crossings * latency, max(served - clock - alone, 0)
    if tier.streamed:
        arrival -= alone + overhead - tier.send
    if has_threads and distance >= SAME_NODE:
        copying = int(nbytes * tier.relay_per_byte)
        sending, receiving = tier.relay_send + copying, tier.relay_receive + copying
        taken = _serve(fabric, fabric.first_thread + fabric.process_of[source], message, sending, nbytes)
        delay = max(sending, taken + alone + overhead - left)
        handed = _serve(fabric, fabric.first_thread + fabric.process_of[target], message, receiving, nbytes)
        unhindered = arrival - queued + sending + receiving
        left, arrival = left + delay, max(arrival + delay + receiving, handed)
        queued = arrival - unhindered
    left += tier.awaited * latency
    return clock + overhead, left, arrival, queued, tier.receive + int(nbytes * tier.receive_per_byte)


@jit_inline
def _copy(fabric: Fabric, tier: Any, message: Message) -> Passage:
    hardware, nbytes = fabric.hardware, message.nbytes
    source, target = message.source, message.target
    socket, region = fabric.socket_of[target], fabric.numa_of[target]
    distance = int(fabric.slice_of[source] != fabric.slice_of[target])
    distance = 3 if fabric.socket_of[source] != socket else 2 if fabric.numa_of[source] != region else distance
    if not tier.queued:
        return hardware.local_latency[distance], 0, 0
    copy = hardware.copy + (hardware.fetch[distance] if tier.fresh else 0.0)
    slowest = max(copy, hardware.socket)
    served = _serve(fabric, fabric.first_copy + message.target, message, int(nbytes * copy), nbytes)
    served = max(served, _serve(fabric, fabric.first_socket + socket, message, int(nbytes * hardware.socket), nbytes))
    if distance == 3 and hardware.interconnect and not tier.resident:
        slowest, duration = max(slowest, hardware.interconnect), int(nbytes * hardware.interconnect)
        served = max(served, _serve(fabric, fabric.first_interconnect + socket, message, duration, nbytes))
    if tier.uncached:
        slowest, duration = max(slowest, hardware.memory), int(nbytes * hardware.memory)
        served = max(served, _serve(fabric, fabric.first_memory + region, message, duration, nbytes))
    return hardware.local_latency[distance], int(nbytes * slowest), served


@jit_inline
def _through_adapters(fabric: Fabric, tier: Any, message: Message, remote: bool) -> Passage:
    hardware, nbytes = fabric.hardware, message.nbytes
    source = as_int64(fabric.adapter_of[message.source])
    target = as_int64(fabric.adapter_of[message.target])
    hops = route(fabric.topology, source, target, fabric.path, 0) if remote else 0
    latency = _latency(fabric, fabric.path, hops)
    if not tier.queued:
        return latency, 0, 0

    carried = float(wire_bytes(hardware, nbytes))
    per_byte = hardware.pio if nbytes <= hardware.pio_limit else hardware.injection
    alone = max(int(nbytes * per_byte), hardware.message_gap)
    if not remote:
        alone = max(alone, int(carried * hardware.link[0]))
    served = _serve(fabric, fabric.first_adapter + source, message, alone, nbytes)
    if hardware.reception:
        reception = int(nbytes * hardware.reception)
        served = max(served, _serve(fabric, fabric.first_adapter + target, message, reception, 0))

    is_adaptive = fabric.topology.adaptive and hops > 2
    if is_adaptive:  # Only the links of the two adapters are settled.
        fabric.path[1], hops = fabric.path[hops - 1], 2
    for hop in range(hops - 1 if tier.streamed and hops > 1 else hops):
        duration = _wire(fabric, tier, fabric.path[hop], carried)
        alone, served = max(alone, duration), max(served, _serve(fabric, fabric.path[hop], message, duration, carried))
    if is_adaptive:
        return _spread(fabric, tier, message, (source, target), carried, (0, alone, served))
    return latency, alone, served


@jit_inline
def _spread(
    fabric: Fabric, tier: Any, message: Message, adapters: tuple[int, int], carried: float, passage: Passage
) -> Passage:
    """The links between switches, of which each piece of the message takes the minimal ones or a detour."""
    latency, alone, fed = passage
    pieces = min(max(math.ceil(message.nbytes / fabric.hardware.packet_payload), 1), PIECES)
    served, carried = fed, carried / pieces
    for piece in range(pieces):
        way = fabric.path
        hops = route(fabric.topology, adapters[0], adapters[1], way, 2 * piece)
        late = _lateness(fabric, tier, message.now, way, hops, carried, fed)
        if late:
            more = route(fabric.topology, adapters[0], adapters[1], fabric.detour, 2 * piece + 1)
            longer = _latency(fabric, fabric.detour, more) - _latency(fabric, way, hops)
            if DETOUR_COST * _lateness(fabric, tier, message.now, fabric.detour, more, carried, fed) + longer < late:
                way, hops = fabric.detour, more
        latency = max(latency, _latency(fabric, way, hops))
        for hop in range(1, hops - 1):
            duration = _wire(fabric, tier, way[hop], carried)
            alone, served = max(alone, duration), max(served, _serve(fabric, way[hop], message, duration, carried))
    return latency, alone, served


@jit_inline
def _lateness(fabric: Fabric, tier: Any, now: int, links: Links, hops: int, carried: float, fed: int) -> int:
    done = fed
    for hop in range(1, hops - 1):
        done = max(done, max(fabric.resources[links[hop]].free, now) + _wire(fabric, tier, links[hop], carried))
    return done - fed


@jit_inline
def _wire(fabric: Fabric, tier: Any, link: int, carried: float) -> int:
    usual, between_switches, at_top = fabric.hardware.link
    per_byte = at_top if link >= fabric.topology.first_top_link else between_switches
    return int(carried * (usual if link < fabric.topology.first_switch_link else per_byte)) + tier.gap


@jit_inline
def _latency(fabric: Fabric, links: Links, hops: int) -> int:
    latency = fabric.hardware.latency + hops * fabric.hardware.hop_latency
    if fabric.hardware.top_latency:
        for hop in range(hops):
            latency += fabric.hardware.top_latency if links[hop] >= fabric.topology.first_top_link else 0
    return latency


@jit_inline
def _serve(fabric: Fabric, number: int, message: Message, duration: int, nbytes: float) -> int:
    resource, now = fabric.resources[number], message.now
    if not resource.free:
        resource.first_used = now
    resource.busy += message.weight * duration
    resource.carried += message.weight * nbytes
    resource.messages += message.weight
    resource.last_sender = message.source
    resource.free = free = max(resource.free, now) + duration
    if duration < resource.last // LANE_SHARE:
        interleaved = max(resource.lane, now) + LANE_SHARE * duration
        if interleaved < free:
            resource.lane = interleaved
            return interleaved
    resource.last = duration
    return free
