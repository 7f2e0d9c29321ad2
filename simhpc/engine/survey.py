"""The part of a window's tally that doesn't depend on the order of events, worked out without the event loop."""

from typing import Any

import numpy as np

from simhpc.compiled import hot_kernel, records
from simhpc.engine.model import TALLY
from simhpc.machine.allocation import Allocation
from simhpc.program.graph import PICOSECONDS, Graph


def survey(graph: Graph, allocation: Allocation) -> Any:
    """A TALLY for each task, as an engine would give it but for rounding, with jitter at its mean and no waiting."""
    tally = records(TALLY, graph.task_count)
    busy, received = tally.busy, tally.received
    for edges in graph.edges:
        if not edges.protocol:
            continue
        to = np.arange(edges.source.loop.count) if edges.to is None else edges.to
        scales = np.ones(len(to)) if edges.scale is None else edges.scale
        tiers = edges.protocol.same_pe, edges.protocol.same_node, edges.protocol.network
        table = np.array([tier[:5] for distance in tiers for tier in distance], dtype=np.float64)
        first_tier = np.cumsum([0, *map(len, tiers)])
        ends = edges.sources + edges.source.first, edges.targets + edges.target.first
        pes = edges.source.pe[edges.sources], edges.target.pe[edges.targets]
        distance = (pes[0] != pes[1]).astype(np.int8) + (allocation.node_of[pes[0]] != allocation.node_of[pes[1]])
        for scale in np.unique(scales[to >= 0]):
            firing = (to >= 0) & (scales == scale)
            sending = edges.source.loop.weights[firing].sum() * edges.source.on_core
            receiving = edges.target.loop.weights[to[firing]].sum() * edges.target.on_core
            sizes = np.floor(edges.nbytes * scale)
            _add_messages(
                tally, *ends, sizes, first_tier[distance], table, sending * PICOSECONDS, receiving * PICOSECONDS
            )
    for group in graph.tasks:
        if group.on_core:
            weights = group.loop.weights * PICOSECONDS
            busy[group.span] = group.seconds * (weights.sum() if group.scale is None else weights @ group.scale)
            received[group.span] += group.overhead * weights.sum()
    return tally


@hot_kernel
def _add_messages(
    tally: Any, sources: Any, targets: Any, sizes: Any, first_tier: Any, tiers: Any, sending: float, receiving: float
) -> None:
    for edge in range(len(sources)):
        size, tier = sizes[edge], first_tier[edge]
        while size > tiers[tier, 0]:
            tier += 1
        tally[sources[edge]].sent += sending * (tiers[tier, 1] + size * tiers[tier, 2])
        tally[targets[edge]].received += receiving * (tiers[tier, 3] + size * tiers[tier, 4])
