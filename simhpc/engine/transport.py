"""The fast engine's messages: `reference.Transport`, compiled."""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, jit_inline
from simhpc.engine.model import Hardware, resource_counts, wire_bytes
from simhpc.machine.allocation import Allocation
from simhpc.machine.routes import Topology, route

SAME_PE, SAME_NODE, NETWORK = range(3)  # the distances of a message


class Fabric(NamedTuple):
    hardware: Hardware
    topology: Topology
    ranks_per_node: int
    sockets: int
    path: NDArray[np.int64]  # room for one route
    # For each resource: when its first message came, and when it will have served all that are booked on it.
    first_used: NDArray[np.int64]
    free: NDArray[np.int64]
    # The links come first among the resources, and then these.
    first_adapter: int
    first_copy: int
    first_socket: int


def new_fabric(allocation: Allocation) -> Fabric:
    topology, sockets = allocation.topology, allocation.machine.node.sockets
    *starts, resources = accumulate(resource_counts(allocation).values())
    path, first_used, free = (np.zeros(size, np.int64) for size in (topology.longest_route, resources, resources))
    return Fabric(
        Hardware.of(allocation), topology, allocation.ranks_per_node, sockets, path, first_used, free, *starts
    )


@jit_inline
def send(
    fabric: Fabric, tiers: Any, channel: Any, pes: tuple[int, int], nbytes: int, now: int, clock: int
) -> tuple[int, int, int, int]:
    source, target = pes
    hardware, ports = fabric.hardware, fabric.topology.ports
    source_node, source_slot = _node_and_slot(fabric, source)
    target_node, target_slot = _node_and_slot(fabric, target)
    distance = int(source != target) + int(source_node != target_node)
    index = channel.first_tier[distance]
    while nbytes > tiers[index].limit:
        index += 1
    tier = tiers[index]

    latency = longest = served = 0
    if distance == NETWORK:
        adapter, target_adapter = source_node, target_node
        if ports > 1:
            adapter = source_node * ports + source_slot % ports
            target_adapter = target_node * ports + target_slot % ports
        hops = route(fabric.topology, adapter, target_adapter, fabric.path)
        latency = hardware.latency + hops * hardware.hop_latency
        if tier.queued:
            injection, wire = int(nbytes * hardware.injection), int(wire_bytes(hardware, nbytes) * hardware.link)
            wire += tier.gap
            longest = max(injection, wire)
            served = _book(fabric, fabric.first_adapter + adapter, now, injection)
            for hop in range(hops - 1 if tier.streamed and hops > 1 else hops):
                served = max(served, _book(fabric, fabric.path[hop], now, wire))
    elif distance == SAME_NODE:
        latency = hardware.local_latency
        if tier.queued:
            copy, shared = int(nbytes * hardware.copy), int(nbytes * hardware.socket)
            socket = target_node * fabric.sockets + target_slot % fabric.sockets
            longest = max(copy, shared)
            served = _book(fabric, fabric.first_copy + target, now, copy)
            served = max(served, _book(fabric, fabric.first_socket + socket, now, shared))

    overhead = tier.send + int(nbytes * tier.send_per_byte)
    left = max(clock + longest, served) + overhead
    arrival = left + tier.crossings * latency
    if tier.streamed:
        arrival -= longest + overhead - tier.send
    return clock + overhead, left, arrival, tier.receive + int(nbytes * tier.receive_per_byte)


@jit_inline
def _node_and_slot(fabric: Fabric, pe: int) -> tuple[int, int]:
    # Unsigned 32-bit division is several times quicker than Python's floored one.
    node = as_int64(np.uint32(pe) // np.uint32(fabric.ranks_per_node))
    return node, pe - node * fabric.ranks_per_node


@jit_inline
def _book(fabric: Fabric, resource: int, now: int, duration: int) -> int:
    index = np.uint64(resource)
    free = fabric.free[index]
    if not free:
        fabric.first_used[index] = now
    fabric.free[index] = free = max(free, now) + duration
    return free
