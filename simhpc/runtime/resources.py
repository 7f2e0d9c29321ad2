"""What a graph's messages ask of the resources that they queue for. The sums don't depend on timing."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.compiled import as_int64, jit_inline, kernel
from simhpc.engine.model import Hardware, resource_counts, wire_bytes
from simhpc.machine.allocation import Allocation
from simhpc.machine.routes import Topology, route
from simhpc.program.graph import PICOSECONDS, Edges, Graph, Tier

KINDS = "link", "injection", "copy", "socket"  # as in the `Transport` of engine/reference.py


class Load(NamedTuple):
    """For each resource of a kind. A link's bytes include the overhead of packets."""

    seconds: NDArray[np.float64]
    nbytes: NDArray[np.float64]
    messages: NDArray[np.float64]


def busy_seconds(graph: Graph, allocation: Allocation, *, weighted: bool = False) -> dict[str, NDArray[np.float64]]:
    """For each of `KINDS`, the time that each resource is busy.

    No run of the graph is shorter than any of these, unless it ends with the first byte of a streamed message.
    """
    return {kind: load.seconds for kind, load in loads(graph, allocation, weighted=weighted).items()}


def resource_seconds(graph: Graph, allocation: Allocation) -> NDArray[np.float64]:
    """The weighted `busy_seconds` in one array, which can be added up over segments."""
    return np.concatenate(list(busy_seconds(graph, allocation, weighted=True).values()))


def by_kind(seconds: ArrayLike, allocation: Allocation) -> dict[str, NDArray[np.float64]]:
    """The parts of an array like that of `resource_seconds`."""
    ends = np.cumsum(list(resource_counts(allocation).values()))
    return dict(zip(KINDS, np.split(np.broadcast_to(seconds, ends[-1]), ends[:-1]), strict=True))


def loads(graph: Graph, allocation: Allocation, *, weighted: bool = False) -> dict[str, Load]:
    """By kind: links by their numbers, injection by adapter, copies by the receiving PE, and sockets.

    With `weighted`, a message counts for as many iterations as the instance that sends it stands for.
    """
    topology, hardware = allocation.topology, Hardware.of(allocation)
    sums = tuple(np.zeros((count, len(Load._fields))) for count in resource_counts(allocation).values())
    places = allocation.node_of, allocation.adapter_of, allocation.socket_of
    for edges in graph.edges:
        if edges.protocol and any(tier.queued for tier in edges.protocol.same_node + edges.protocol.network):
            pes = edges.source.pe[edges.sources], edges.target.pe[edges.targets]
            tiers = _table(edges.protocol.same_node), _table(edges.protocol.network)
            _add(topology, hardware, places, pes, tiers, edges.nbytes.copy(), _scales(edges, weighted), sums)
    return {
        kind: Load(table[:, 0] / PICOSECONDS, table[:, 1], table[:, 2]) for kind, table in zip(KINDS, sums, strict=True)
    }


def _table(tiers: tuple[Tier, ...]) -> NDArray[np.float64]:
    return np.array(
        [(tier.limit, tier.queued, round(tier.gap * PICOSECONDS), tier.streamed) for tier in tiers], np.float64
    )


def _scales(edges: Edges, weighted: bool) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The different factors on the size of these messages, and how often each applies."""
    loop = edges.source.loop
    counts = (edges.target_instances >= 0) * (loop.weights if weighted else 1.0)
    if edges.scale is None:
        return np.ones(1), counts.sum(keepdims=True)
    scales, which = np.unique(edges.scale, return_inverse=True)
    return scales, np.bincount(which, counts).astype(np.float64)


@kernel
def _add(
    topology: Topology,
    hardware: Hardware,
    places: tuple[NDArray[np.int32], ...],
    pes: tuple[NDArray[np.int32], ...],
    tiers: tuple[NDArray[np.float64], ...],
    nbytes: NDArray[np.int64],
    repeats: tuple[NDArray[np.float64], ...],
    sums: tuple[NDArray[np.float64], ...],
) -> None:
    node_of, adapter_of, socket_of = places
    scales, counts = repeats
    links, adapters, copies, sockets = sums
    path = np.empty(topology.longest_route, np.int64)
    for edge in range(len(nbytes)):
        source, target = pes[0][edge], pes[1][edge]
        if source == target:
            continue
        remote = node_of[source] != node_of[target]
        table = tiers[1] if remote else tiers[0]
        # A message takes its own adapter or copy, and the links or the socket that it shares with others.
        own, shared, mine = copies, sockets, target
        hops, path[0] = 1, socket_of[target]
        if remote:
            own, shared, mine = adapters, links, adapter_of[source]
            hops = route(topology, as_int64(mine), as_int64(adapter_of[target]), path)
        for index in range(len(scales)):
            size, tier, count = int(nbytes[edge] * scales[index]), 0, counts[index]
            while size > table[tier, 0]:
                tier += 1
            _, queued, gap, streamed = table[tier]
            if not queued:
                continue
            _book(own[mine], count, int(size * (hardware.injection if remote else hardware.copy)), size)
            carried = wire_bytes(hardware, size) if remote else size
            duration = int(carried * hardware.link) + gap if remote else int(size * hardware.socket)
            for hop in range(hops - 1 if streamed and hops > 1 else hops):
                _book(shared[path[hop]], count, duration, carried)


@jit_inline
def _book(sums: NDArray[np.float64], count: float, duration: float, nbytes: int) -> None:
    sums[0] += count * duration
    sums[1] += count * nbytes
    sums[2] += count
