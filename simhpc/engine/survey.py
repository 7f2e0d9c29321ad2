"""The part of a segment's tally that doesn't depend on the order of events, worked out without the event loop."""

from itertools import chain
from typing import Any

import numpy as np

from simhpc.compiled import hot_kernel, records
from simhpc.engine.model import TALLY
from simhpc.machine.allocation import Allocation
from simhpc.program.graph import PICOSECONDS, Graph

LIMIT, SEND, SEND_PER_BYTE, RECEIVE, RECEIVE_PER_BYTE = range(5)  # the columns of a table of `Tier`s


def survey(graph: Graph, allocation: Allocation) -> Any:
    """A TALLY for each task, with jitter at its mean and no waiting. It equals an engine's up to rounding."""
    tally = records(TALLY, graph.task_count)
    busy, received = tally.busy, tally.received
    for edges in graph.edges:
        if not edges.protocol:
            continue
        to = edges.target_instances
        scales = np.ones(len(to)) if edges.scale is None else edges.scale
        tiers = edges.protocol.by_distance
        table = np.array(list(chain(*tiers)), dtype=np.float64)
        first_tier = np.cumsum([0, *map(len, tiers)])
        task_numbers = edges.sources + edges.source.first, edges.targets + edges.target.first
        sender, receiver = edges.source.pe[edges.sources], edges.target.pe[edges.targets]
        distance = (sender != receiver).astype(np.int8)
        for place in allocation.process_of, allocation.node_of:
            distance += place[sender] != place[receiver]
        for scale in np.unique(scales[to >= 0]):
            firing = (to >= 0) & (scales == scale)
            sending = edges.source.loop.weights[firing].sum() * PICOSECONDS if edges.source.on_core else 0.0
            receiving = edges.target.loop.weights[to[firing]].sum() * PICOSECONDS if edges.target.on_core else 0.0
            sizes = np.floor(edges.nbytes * scale)
            _add_messages(tally, *task_numbers, sizes, first_tier[distance], table, sending, receiving)
    for group in graph.tasks:
        if group.on_core:
            busy[group.span] = group.seconds * (group.repeats * PICOSECONDS)
            received[group.span] += group.overhead * (group.loop.weights.sum() * PICOSECONDS)
    return tally


@hot_kernel
def _add_messages(
    tally: Any, sources: Any, targets: Any, sizes: Any, first_tier: Any, tiers: Any, sending: float, receiving: float
) -> None:
    """`sending` and `receiving` weight the seconds at each end."""
    for edge in range(len(sources)):
        size, tier = sizes[edge], first_tier[edge]
        while size > tiers[tier, LIMIT]:
            tier += 1
        tally[sources[edge]].sent += sending * (tiers[tier, SEND] + size * tiers[tier, SEND_PER_BYTE])
        tally[targets[edge]].received += receiving * (tiers[tier, RECEIVE] + size * tiers[tier, RECEIVE_PER_BYTE])
