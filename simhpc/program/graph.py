"""The task graph: arrays of tasks and edges, written a group at a time.

Loops are never unrolled. A task stands for all its iterations, which are called *instances*, and an edge says which
instance of its target follows each instance of its source. Nested loops number their instances in one flat sequence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.errors import InputError
from simhpc.program.randomness import Interruptions, Variation

PICOSECONDS = 10**12
CLOCK_LIMIT = 106 * 86_400 * PICOSECONDS  # just under 2**63
CLOCK_MESSAGE = "the simulated clock would pass 106 days, the most it can count; run fewer steps or a smaller problem"


class Tier(NamedTuple):
    """What a message of up to `limit` bytes costs, in seconds, besides its time in the hardware."""

    limit: float = np.inf
    send: float = 0.0
    send_per_byte: float = 0.0
    receive: float = 0.0
    receive_per_byte: float = 0.0
    round_trips: int = 0  # handshakes between the two adapters before the data leaves
    queued: bool = True  # whether it takes its turn on the links; if not, it pays their latency only
    gap: float = 0.0  # further time on each link between nodes
    awaited: int = 0  # latencies after which it counts as having left: 1 once it has arrived, 2 once acknowledged
    # Whether it arrives with its first byte. The receiver then reads the rest off the last link, in its own time.
    streamed: bool = False
    # Within a node
    fresh: bool = False  # whether its data has just been written, and so comes from the sender's cache
    resident: bool = False  # whether the receiver has it in its cache already, from the last time that it was sent
    uncached: bool = False  # whether its data is copied from memory to memory
    looped: bool = False  # whether it goes through the adapter, in place of being copied
    # The time of the communication threads of the two processes, if they have any
    relay_send: float = 0.0
    relay_receive: float = 0.0
    relay_per_byte: float = 0.0


SAME_PE, SAME_PROCESS, SAME_NODE, NETWORK = range(4)  # the distances of a message


class Protocol(NamedTuple):
    """Tiers by rising limit, the last without one, for each distance that a message can go."""

    same_pe: tuple[Tier, ...] = (Tier(),)
    same_node: tuple[Tier, ...] = (Tier(),)
    network: tuple[Tier, ...] = (Tier(),)
    counted: bool = True  # whether profiles count these messages; not so for a handshake
    same_process: tuple[Tier, ...] = ()  # by default as within a node

    @property
    def by_distance(self) -> tuple[tuple[Tier, ...], ...]:
        return self.same_pe, self.same_process or self.same_node, self.same_node, self.network


@dataclass(frozen=True, eq=False)
class TaskLoop:
    """The instances of a group of tasks. An instance's weight is how many real iterations it stands for."""

    weights: NDArray[np.float64]
    iterations: NDArray[np.uint32] | None = None  # the numbers that their draws go by, if not 0, 1, 2 and so on

    @property
    def count(self) -> int:
        return len(self.weights)


ONCE = TaskLoop(np.ones(1))


@dataclass(frozen=True, eq=False)
class Tasks:
    """A group of tasks that share a name and a loop. See `Graph.add_tasks`."""

    index: int  # among the graph's groups
    first: int  # the number of its first task, among all of the graph's
    name: str
    loop: TaskLoop
    pe: NDArray[np.int32]
    seconds: NDArray[np.float64]
    priority: NDArray[np.int32]
    overhead: float
    on_core: bool
    variations: Sequence[Variation]
    interruptions: Interruptions | None
    seed: int
    scale: NDArray[np.float64] | None
    priority_offset: NDArray[np.int64] | None
    watched: bool
    earliest: NDArray[np.float64] | None

    def __len__(self) -> int:
        return len(self.pe)

    @property
    def drifts(self) -> bool:
        """Whether each instance has a row of scales, one for each task."""
        return self.scale is not None and self.scale.ndim == 2

    @property
    def repeats(self) -> Any:
        """How many times its `seconds` a task works in the whole loop. It is an array only if the group drifts."""
        return self.loop.weights.sum() if self.scale is None else self.loop.weights @ self.scale

    @property
    def longest(self) -> NDArray[np.float64]:
        """The seconds of each task's longest instance that counts, without chance."""
        return self.seconds * (1 if self.scale is None else self.scale[self.loop.weights > 0].max(axis=0, initial=0))

    @cached_property
    def span(self) -> slice:
        """Where this group is in any array over all tasks."""
        return slice(self.first, self.first + len(self))


@dataclass(frozen=True, eq=False)
class Edges:
    """A group of edges between two groups of tasks. See `Graph.add_edges`."""

    source: Tasks
    target: Tasks
    source_index: NDArray[np.int32] | None
    target_index: NDArray[np.int32] | None
    nbytes: NDArray[np.int64]
    protocol: Protocol | None
    to: NDArray[np.int32] | None
    scale: NDArray[np.float64] | None
    after_send: bool

    def __len__(self) -> int:
        return len(self.nbytes)

    @property
    def sources(self) -> NDArray[np.int32]:
        return np.arange(len(self), dtype=np.int32) if self.source_index is None else self.source_index

    @property
    def targets(self) -> NDArray[np.int32]:
        return np.arange(len(self), dtype=np.int32) if self.target_index is None else self.target_index

    @property
    def target_instances(self) -> NDArray[np.int32]:
        """For each instance of the source, the instance of the target that follows it, or -1."""
        return np.arange(self.source.loop.count, dtype=np.int32) if self.to is None else self.to


@dataclass
class Graph:
    """Arrays given to a graph are kept, not copied: passing one array to many groups saves memory."""

    pes: int
    tasks: list[Tasks] = field(default_factory=list)
    edges: list[Edges] = field(default_factory=list)
    task_count: int = 0
    edge_count: int = 0

    @property
    def instances(self) -> int:
        return sum(len(group) * group.loop.count for group in self.tasks)

    def incoming_edges(self) -> list[list[Edges]]:
        """The edges that lead to each group of tasks, by its index."""
        incoming: list[list[Edges]] = [[] for _ in self.tasks]
        for edges in self.edges:
            incoming[edges.target.index].append(edges)
        return incoming

    def add_tasks(
        self,
        name: str,
        pe: ArrayLike,
        seconds: ArrayLike = 0.0,
        *,
        loop: TaskLoop = ONCE,
        priority: ArrayLike = 0,
        overhead: float = 0.0,
        on_core: bool = True,
        variations: Sequence[Variation] = (),
        interruptions: Interruptions | None = None,
        seed: int = 0,
        scale: ArrayLike | None = None,
        priority_offset: ArrayLike | None = None,
        watched: bool = False,
        earliest: NDArray[np.float64] | None = None,
    ) -> Tasks:
        """Add one task for each entry of `pe`. An instance is ready when all the edges that lead to it have arrived.

        `seconds` and `priority` (lower runs first) are scalars or one value a task; `overhead` is the cost of
        scheduling an instance. A task that is not `on_core` runs on its PE's network interface: it queues for nothing,
        and with no `seconds` it is a pure join. Each instance draws its own `variations` and `interruptions`.
        With a `seed` of their own, the draws depend on that, the PE and the iteration, and so not on the graph.
        `scale` multiplies the time and `priority_offset` adds to the priority, with one value an instance, or for
        `scale` a row over the tasks. For a `watched` group the engine records when the last task ends each instance.
        No task's first instance is ready before its `earliest` time.
        """
        pe = checked_indices(pe, self.pes, f"{name}: PEs")
        seconds = np.asarray(seconds, dtype=np.float64)
        by_task = scale is not None and np.shape(scale) == (loop.count, len(pe))
        scale = np.asarray(scale, np.float64) if by_task else _per_instance(scale, loop, np.float64)
        if not (np.all(seconds >= 0) and (scale is None or np.all(scale >= 0))):
            raise InputError(f"{name}: a time must be a number that is not negative")
        longest = (
            seconds.max(initial=0) * (2 if variations else 1) * (1 if scale is None else max(scale.max(initial=0), 1))
        )
        if (longest + overhead + (0 if earliest is None else earliest.max(initial=0))) * PICOSECONDS >= CLOCK_LIMIT:
            raise InputError(f"{name}: {CLOCK_MESSAGE}")
        group = Tasks(
            index=len(self.tasks),
            first=self.task_count,
            name=name,
            loop=loop,
            pe=pe,
            seconds=np.broadcast_to(seconds, pe.shape),
            priority=np.broadcast_to(np.asarray(priority, dtype=np.int32), pe.shape),
            overhead=overhead,
            on_core=on_core,
            variations=variations,
            interruptions=interruptions,
            seed=seed,
            scale=scale,
            priority_offset=_per_instance(priority_offset, loop, np.int64),
            watched=watched,
            earliest=earliest,
        )
        self.tasks.append(group)
        self.task_count += len(group)
        return group

    def add_edges(
        self,
        source: Tasks,
        target: Tasks,
        source_index: ArrayLike | None = None,
        target_index: ArrayLike | None = None,
        *,
        nbytes: ArrayLike = 0,
        protocol: Protocol | None = None,
        to: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        after_send: bool = False,
    ) -> None:
        """Add an edge from task `source_index[i]` of one group to task `target_index[i]` of another, for each i.

        An index of None is the whole group in order. With a `protocol` an edge is a message of `nbytes`; without, it
        is a signal, which costs nothing. A task releases its edges in the order they were added. A signal that is
        `after_send` waits until the message just before it has left. `to[k]` is the instance of the target that
        follows instance k of the source, or -1 for none; None is the same instance. `scale[k]` multiplies `nbytes`.
        """
        sources, targets = _task_indices(source_index, source), _task_indices(target_index, target)
        count = len(source if sources is None else sources)
        if count != len(target if targets is None else targets):
            raise InputError(f"edges from {source.name} to {target.name} need as many sources as targets")
        nbytes = np.asarray(nbytes)
        if not np.all((nbytes >= 0) & (nbytes < 1 << 50)):
            raise InputError(f"a message from {source.name} to {target.name} must have from 0 to 2**50 bytes")
        to = _per_instance(to, source.loop, np.int32)
        if (source.loop.count - 1 if to is None else to.max(initial=-1)) >= target.loop.count:
            raise InputError(f"an edge from {source.name} leads past the last instance of {target.name}")
        if count:
            sizes = np.broadcast_to(nbytes.astype(np.int64, copy=False), count)
            scale = _per_instance(scale, source.loop, np.float64)
            self.edges.append(Edges(source, target, sources, targets, sizes, protocol, to, scale, after_send))
            self.edge_count += count


def _per_instance(values: ArrayLike | None, loop: TaskLoop, dtype: type) -> NDArray | None:
    if values is not None and np.shape(values) != (loop.count,):
        raise InputError(f"expected one value for each of {loop.count} instances, not shape {np.shape(values)}")
    return None if values is None else np.asarray(values, dtype=dtype)


def _task_indices(index: ArrayLike | None, group: Tasks) -> NDArray[np.int32] | None:
    return None if index is None else checked_indices(index, len(group), f"{group.name}: tasks")


def checked_indices(index: ArrayLike, count: int, what: str) -> NDArray[np.int32]:
    """The `index` as an array, if each entry is the number of one of `count` things. `what` names them."""
    index = np.atleast_1d(np.asarray(index, dtype=np.int32))
    if len(index) and not 0 <= index.min() <= index.max() < count:
        raise InputError(f"{what} are numbered 0 to {count - 1}, not {index.min()} to {index.max()}")
    return index
