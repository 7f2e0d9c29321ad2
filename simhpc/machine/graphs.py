"""Topologies as NetworkX graphs, for analysis and for naming links."""

import networkx as nx

from simhpc.machine.routes import Topology


def link_ends(topology: Topology, link: int) -> tuple[str, str] | None:
    """The names of what a link leaves and enters, or None past the edge of a mesh."""
    cable, down = divmod(link, 2)
    if len(topology.axes):
        node, axis = divmod(cable, len(topology.axes))
        size, stride, wraps = (int(value) for value in topology.axes[axis])
        here = node // stride % size
        there = here - 1 if down else here + 1
        if size == 1 or not (wraps or 0 <= there < size):
            return None
        return f"node {node}", f"node {node + (there % size - here) * stride}"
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


def as_graph(topology: Topology) -> nx.MultiDiGraph:
    """One edge for each link, with the link's number as its key."""
    graph = nx.MultiDiGraph()
    graph.add_edges_from((*ends, link) for link in range(topology.links) if (ends := link_ends(topology, link)))
    return graph
