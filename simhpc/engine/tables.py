"""A graph packed for the fast engine: one cache line for each task, and a task's edges side by side."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import hot_kernel, record_type, records
from simhpc.engine.model import picoseconds
from simhpc.errors import InputError
from simhpc.program.graph import PICOSECONDS, Edges, Graph, Protocol, Tasks

u32, i32, i64, f64 = np.uint32, np.int32, np.int64, np.float64

TASK = record_type(
    cost=i64,
    # The join of one live instance, if `missing` is not 0. Those of others are `spilled` to a hash table.
    ready=i64,
    receive_overhead=i64,
    instance=u32,
    missing=u32,
    spilled=u32,
    completed=u32,
    first_edge=u32,
    end_edge=u32,
    first_input=u32,  # in `inputs`, which has an instance's number of incoming edges
    pe=u32,
    priority=i32,
    group=u32,
)
EDGE = record_type(bytes=i64, target=u32, channel=u32)
# A task has `variations` rows of that table, from `first_variation + stride * task` on. Alike tasks share theirs.
# If its group drifts, the scale of an instance is in `scales`, at `first_scale + scale_row * instance + task`.
GROUP = record_type(
    overhead=i64,
    seed=i64,
    first_variation=i64,
    variations=u32,
    stride=u32,
    interval=f64,  # of its interruptions, or 0
    duration=f64,
    first_scale=i64,
    scale_row=u32,
    first_instance=u32,
    on_core=np.bool_,
)
VARIATION = record_type(share=f64, draws=i64)
INSTANCE = record_type(weight=f64, scale=f64, priority=i64, end=i64, ended=i64, iteration=i64)
# What a group of edges shares. `first_tier` is by a message's distance.
CHANNEL = np.dtype([("first_firing", u32), ("kind", u32), ("counted", u32), ("first_tier", u32, 4)], align=True)
# What a group of edges does at one instance of its source.
FIRING = record_type(scale=f64, to=i64)
TIER = record_type(
    limit=f64,
    send=i64,
    send_per_byte=f64,
    receive=i64,
    receive_per_byte=f64,
    crossings=i64,
    gap=i64,
    awaited=i64,
    relay_send=i64,
    relay_receive=i64,
    relay_per_byte=f64,
    queued=np.bool_,
    streamed=np.bool_,
    fresh=np.bool_,
    resident=np.bool_,
    uncached=np.bool_,
    looped=np.bool_,
)
MESSAGE_EDGE, SIGNAL_EDGE, AFTER_SEND_EDGE = range(3)
PRIORITY_BIAS = 1 << 61  # so that no instance's priority is negative


class Tables(NamedTuple):
    tasks: Any
    edges: Any
    groups: Any
    instances: Any
    variations: Any
    channels: Any
    firings: Any
    tiers: Any
    inputs: NDArray[np.int32]
    scales: NDArray[np.float64]


class _InternedTable:
    """Rows of one table, stored once for each key."""

    def __init__(self, dtype: np.dtype) -> None:
        self.parts = [np.zeros(0, dtype)]
        self.first: dict[Hashable, int] = {}
        self.rows = 0

    def add(self, key: Hashable, make: Callable[..., Any], *arguments: Any) -> int:
        """The index of the key's first row. A new key gets the rows `make(*arguments)`."""
        if key not in self.first:
            self.first[key] = self.rows
            self.parts.append(np.asarray(make(*arguments), self.parts[0].dtype))
            self.rows += len(self.parts[-1])
        return self.first[key]

    def array(self) -> Any:
        table = np.concatenate(self.parts, dtype=self.parts[0].dtype)
        return table.view(np.recarray) if table.dtype.names else table


def pack(graph: Graph) -> tuple[Tables, NDArray[np.int64]]:
    """The tables, and a row of (task, instance) for each instance that has no inputs and so starts the segment."""
    if max(2 * graph.task_count, graph.edge_count) >= 2**31:
        raise InputError("a task graph may have at most 2**30 tasks and 2**31 edges; use fewer cores")
    incoming = graph.incoming_edges()
    degree = np.zeros(graph.task_count + 1, i32)
    for edges in graph.edges:
        _count_edges(degree[1:][edges.source.span], edges.source_index)
    first_edge = np.cumsum(degree, out=degree)

    tasks, groups = records(TASK, graph.task_count), records(GROUP, len(graph.tasks))
    instances, inputs = _InternedTable(INSTANCE), _InternedTable(np.dtype(i32))
    variations, starts = _InternedTable(VARIATION), [np.zeros((0, 2), i64)]
    scales = _InternedTable(np.dtype(f64))
    for group in graph.tasks:
        key = group.index if group.watched else (id(group.loop), id(group.scale), id(group.priority_offset))
        first_instance = instances.add(key, _instances, group)
        rows = _variations(group)
        stride = len(group.variations) if len(rows) > 1 else 0
        own_rows = variations.add(group.index, rows.ravel) - stride * group.first, len(group.variations), stride
        noise = np.multiply(group.interruptions or (0, 0), PICOSECONDS)
        drift = (scales.add(group.index, np.ravel, group.scale) - group.first, len(group)) if group.drifts else (0, 0)
        timing = picoseconds(group.overhead), group.seed, *own_rows, *noise, *drift
        groups[group.index] = *timing, first_instance, group.on_core
        pattern, needed = _inputs(group, incoming[group.index])
        first_input = inputs.add(needed.tobytes(), needed.ravel) + pattern * group.loop.count
        columns = picoseconds(group.seconds), first_input, np.array(group.pe), np.array(group.priority)
        _fill_tasks(tasks[group.span], group.index, first_edge[group.span], *columns)
        if group.earliest is not None:  # It is as if the first instance's join had begun.
            tasks.ready[group.span], tasks.missing[group.span] = picoseconds(group.earliest), needed[pattern, 0]
        for row in np.flatnonzero((needed == 0).any(axis=1)):
            without_inputs = np.meshgrid(group.first + np.flatnonzero(pattern == row), np.flatnonzero(needed[row] == 0))
            starts.append(np.stack(without_inputs, axis=-1).reshape(-1, 2))

    packed = records(EDGE, graph.edge_count)
    channels, firings, tiers = _InternedTable(CHANNEL), _InternedTable(FIRING), _InternedTable(TIER)
    for edges in graph.edges:
        first_firing = firings.add((edges.source.loop.count, id(edges.to), id(edges.scale)), _firings, edges)
        channel = channels.add((first_firing, edges.protocol, edges.after_send), _channel, edges, first_firing, tiers)
        task_numbers = edges.sources + edges.source.first, edges.targets + edges.target.first
        _fill_edges(packed, first_edge, channel, *task_numbers, np.array(edges.nbytes))
    tasks.end_edge = first_edge[:-1]  # Filling has moved each task's first edge to its end.
    interned = (table.array() for table in (instances, variations, channels, firings, tiers, inputs, scales))
    return Tables(tasks, packed, groups, *interned), np.concatenate(starts)


def _count_edges(counts: NDArray[np.int32], index: NDArray[np.int32] | None) -> None:
    if index is None:
        counts += 1
    else:
        np.add.at(counts, index, i32(1))


def _inputs(group: Tasks, incoming: list[Edges]) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Each task's `pattern`, and for each distinct pattern the number of edges that lead to each instance."""
    # Edges with the same `to` arrive at the same instances, so they are counted together.
    counts: dict[tuple[int, int], NDArray[np.int32]] = defaultdict(lambda: np.zeros(len(group), i32))
    arrivals = {}
    for edges in incoming:
        key = id(edges.to), edges.source.loop.count
        to = edges.target_instances
        arrivals[key] = np.bincount(to[to >= 0], minlength=group.loop.count)
        _count_edges(counts[key], edges.target_index)
    pattern, needed = np.zeros(len(group), i64), np.zeros((1, group.loop.count), i64)
    for key, count in counts.items():
        # Append the count to the pattern as one more digit, and number the distinct patterns from 0 again.
        base = int(count.max()) + 1
        pattern = pattern * base + count
        if len(needed) * base <= 4 * len(group):  # The same as `np.unique`, without its sort.
            seen = np.zeros(len(needed) * base, bool)
            seen[pattern] = True
            distinct, pattern = np.flatnonzero(seen), (np.cumsum(seen) - 1)[pattern]
        else:
            distinct, pattern = np.unique(pattern, return_inverse=True)
        needed = needed[distinct // base] + np.outer(distinct % base, arrivals[key])
    return pattern, needed.astype(i32)


def _instances(group: Tasks) -> Any:
    rows = records(INSTANCE, group.loop.count)
    rows.weight = group.loop.weights
    rows.iteration = np.arange(len(rows)) if group.loop.iterations is None else group.loop.iterations
    rows.scale = 1 if group.scale is None or group.drifts else group.scale
    rows.priority = PRIORITY_BIAS + (0 if group.priority_offset is None else group.priority_offset)
    return rows


def _variations(group: Tasks) -> NDArray:
    """A row for each task, or one for all, with a column for each of the group's variations."""
    alike = all(np.ndim(values) == 0 for variation in group.variations for values in variation)
    rows = np.empty((1 if alike else len(group), len(group.variations)), VARIATION)
    for column, (share, draws) in enumerate(group.variations):
        rows["share"][:, column], rows["draws"][:, column] = share, draws
    return rows


def _firings(edges: Edges) -> Any:
    rows = records(FIRING, edges.source.loop.count)
    rows.scale = 1 if edges.scale is None else edges.scale
    rows.to = edges.target_instances
    return rows


def _channel(edges: Edges, first_firing: int, tiers: _InternedTable) -> list[tuple]:
    protocol = edges.protocol
    if not protocol:
        return [(first_firing, AFTER_SEND_EDGE if edges.after_send else SIGNAL_EDGE, 0, (0, 0, 0, 0))]
    first_tier = [tiers.add((protocol, distance), _tiers, protocol, distance) for distance in range(4)]
    return [(first_firing, MESSAGE_EDGE, protocol.counted, first_tier)]


def _tiers(protocol: Protocol, distance: int) -> list[tuple]:
    tiers = protocol.by_distance[distance]
    if tiers[-1].limit != np.inf:
        raise InputError("the last tier of a protocol must have no limit")
    return [
        (
            tier.limit,
            picoseconds(tier.send),
            tier.send_per_byte * PICOSECONDS,
            picoseconds(tier.receive),
            tier.receive_per_byte * PICOSECONDS,
            1 + 2 * tier.round_trips,
            picoseconds(tier.gap),
            tier.awaited,
            picoseconds(tier.relay_send),
            picoseconds(tier.relay_receive),
            tier.relay_per_byte * PICOSECONDS,
            tier.queued,
            tier.streamed,
            tier.fresh,
            tier.resident,
            tier.uncached,
            tier.looped,
        )
        for tier in tiers
    ]


@hot_kernel
def _fill_tasks(tasks: Any, group: int, first_edge: Any, cost: Any, first_input: Any, pe: Any, priority: Any) -> None:
    for index in range(len(tasks)):
        task = tasks[index]
        task.cost, task.first_edge, task.first_input = cost[index], first_edge[index], first_input[index]
        task.pe, task.priority, task.group = pe[index], priority[index], group


@hot_kernel
def _fill_edges(edges: Any, next_edge: Any, channel: int, sources: Any, targets: Any, nbytes: Any) -> None:
    for index in range(len(sources)):
        edge = edges[next_edge[sources[index]]]
        next_edge[sources[index]] += 1
        edge.bytes, edge.target, edge.channel = nbytes[index], targets[index], channel
