"""The links and routes of each topology, as arithmetic.

A route is a list of link numbers. A link has one direction, so each cable is two links. A topology has three
functions here, which `topology_of`, `route` and `link_ends` choose by its kind.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, inline_kernel
from simhpc.machine.network import FatTree, Network, Torus

TORUS, FAT_TREE = range(2)


class Topology(NamedTuple):
    """A job's part of the network. It has the fields of every kind, so that the event loop is compiled only once."""

    kind: int
    links: int
    longest_route: int
    ports: int = 1
    # A torus has rows of (size, stride, wraps) in routing order, and each node's coordinates in that order.
    axes: NDArray[np.int64] = np.zeros((0, 3), np.int64)
    coordinates: NDArray[np.int16] = np.zeros((0, 0), np.int16)
    # A fat tree numbers the links of its adapters first, then the uplinks of its leaves, and then those of its pods.
    rails: int = 1
    leaf_nodes: int = 1
    leaf_uplinks: int = 1
    pod_leaves: int = 1
    pod_uplinks: int = 1
    first_leaf_link: int = 0
    first_pod_link: int = 0


def topology_of(network: Network, nodes: int) -> Topology:
    match network.layout:
        case Torus() as torus:
            return torus_topology(torus, nodes)
        case FatTree() as tree:
            return fat_tree_topology(tree, nodes)


@inline_kernel
def route(topology: Topology, source: int, target: int, links: NDArray[np.int64]) -> int:
    """Write the links from one adapter (node * ports + port) to another node's into `links`; return their number."""
    if topology.kind == TORUS:
        return _torus_route(topology, source, target, links)
    return _fat_tree_route(topology, source, target, links)


def link_ends(topology: Topology, link: int) -> tuple[str, str] | None:
    """The names of what a link leaves and enters, or None past the edge of a mesh."""
    if topology.kind == TORUS:
        return _torus_link_ends(topology, link)
    return _fat_tree_link_ends(topology, link)


# A torus, with dimension-order routes


def torus_topology(torus: Torus, nodes: int) -> Topology:
    """Nodes are numbered with the last dimension varying fastest, as in Blue Gene/Q's ABCDET order."""
    shape = torus.partition(nodes)
    axes = [
        (size, math.prod(shape[axis + 1 :]), size >= torus.mesh_below or axis == len(shape) - 1)
        for axis, size in enumerate(shape)
    ]
    # Longest first, where wrapping halves the length and a mesh wins a tie (IBM's firmware, fw_nd.c).
    axes.sort(key=lambda axis: (-axis[0] / (2 if axis[2] else 1), axis[2]))
    table = np.array(axes, dtype=np.int64)
    coordinates = (np.arange(nodes)[:, None] // table[:, 1] % table[:, 0]).astype(np.int16)
    links = math.prod(shape) * 2 * len(shape)
    return Topology(TORUS, links, longest_route=sum(shape), axes=table, coordinates=coordinates)


@inline_kernel
def _torus_route(topology: Topology, source: int, target: int, links: NDArray[np.int64]) -> int:
    dimensions = len(topology.axes)
    node, hops = source, 0
    for axis in range(dimensions):
        here = as_int64(topology.coordinates[source, axis])
        distance = topology.coordinates[target, axis] - here
        if distance == 0:
            continue
        size, stride = topology.axes[axis, 0], topology.axes[axis, 1]
        if topology.axes[axis, 2]:
            distance += size if distance < 0 else 0
            # Half-way round, odd nodes go down, so that both directions carry the same load.
            if 2 * distance + (here & 1) > size:
                distance -= size
        direction = 1 if distance > 0 else -1
        for _ in range(abs(distance)):
            links[hops] = (node * dimensions + axis) * 2 + (direction < 0)
            hops += 1
            there = here + direction
            there = 0 if there == size else size - 1 if there < 0 else there
            node += (there - here) * stride
            here = there
    return hops


def _torus_link_ends(topology: Topology, link: int) -> tuple[str, str] | None:
    cable, down = divmod(link, 2)
    node, axis = divmod(cable, len(topology.axes))
    size, stride, wraps = topology.axes[axis].tolist()
    here = node // stride % size
    there = here - 1 if down else here + 1
    if size == 1 or not (wraps or 0 <= there < size):
        return None
    return f"node {node}", f"node {node + (there % size - here) * stride}"


# A fat tree, with up-and-down routes


def fat_tree_topology(tree: FatTree, nodes: int) -> Topology:
    leaves = math.ceil(nodes / tree.leaf_nodes) * tree.rails
    pods = math.ceil(leaves / tree.pod_leaves)
    first_leaf_link = 2 * nodes * tree.ports
    first_pod_link = first_leaf_link + 2 * leaves * tree.leaf_uplinks
    return Topology(
        kind=FAT_TREE,
        links=first_pod_link + 2 * pods * tree.leaf_uplinks * tree.pod_uplinks,
        longest_route=6,
        first_leaf_link=first_leaf_link,
        first_pod_link=first_pod_link,
        **tree.model_dump(exclude={"nodes"}),
    )


@inline_kernel
def _leaf_of(topology: Topology, adapter: int) -> tuple[int, int]:
    """An adapter's leaf switch, and its number when adapters are counted leaf by leaf."""
    node, port = divmod(adapter, topology.ports)
    group, position = divmod(node, topology.leaf_nodes)
    per_rail = topology.ports // topology.rails
    leaf = group * topology.rails + port // per_rail
    return leaf, (leaf * topology.leaf_nodes + position) * per_rail + port % per_rail


@inline_kernel
def _fat_tree_route(topology: Topology, source: int, target: int, links: NDArray[np.int64]) -> int:
    """The target's number picks the way up (D-mod-k: Zahavi, 2010). Even links go up and odd ones down."""
    source_leaf, _ = _leaf_of(topology, source)
    target_leaf, number = _leaf_of(topology, target)
    links[0] = 2 * source
    hops = 1
    if source_leaf != target_leaf:
        rest, column = divmod(number, topology.leaf_uplinks)
        links[1] = topology.first_leaf_link + 2 * (source_leaf * topology.leaf_uplinks + column)
        hops = 2
        if source_leaf // topology.pod_leaves != target_leaf // topology.pod_leaves:
            for down, leaf in enumerate((source_leaf, target_leaf)):
                switch = leaf // topology.pod_leaves * topology.leaf_uplinks + column
                uplink = switch * topology.pod_uplinks + rest % topology.pod_uplinks
                links[2 + down] = topology.first_pod_link + 2 * uplink + down
            hops = 4
        links[hops] = topology.first_leaf_link + 2 * (target_leaf * topology.leaf_uplinks + column) + 1
        hops += 1
    links[hops] = 2 * target + 1
    return hops + 1


def _fat_tree_link_ends(topology: Topology, link: int) -> tuple[str, str]:
    cable, down = divmod(link, 2)
    if link < topology.first_leaf_link:
        node, port = divmod(cable, topology.ports)
        leaf = node // topology.leaf_nodes * topology.rails + port // (topology.ports // topology.rails)
        lower, upper = f"node {node} port {port}", f"leaf {leaf}"
    elif link < topology.first_pod_link:
        leaf, column = divmod(cable - topology.first_leaf_link // 2, topology.leaf_uplinks)
        lower, upper = f"leaf {leaf}", f"pod {leaf // topology.pod_leaves} switch {column}"
    else:
        switch, uplink = divmod(cable - topology.first_pod_link // 2, topology.pod_uplinks)
        pod, column = divmod(switch, topology.leaf_uplinks)
        lower, upper = f"pod {pod} switch {column}", f"spine {column}.{uplink}"
    return (upper, lower) if down else (lower, upper)
