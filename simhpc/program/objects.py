"""The message-driven way to write a program, after Charm++: arrays of objects, their entry methods, and messages."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.errors import InputError
from simhpc.machine.allocation import Allocation
from simhpc.machine.node import Cost
from simhpc.machine.work import Work
from simhpc.program.graph import Graph, TaskLoop, Tasks, checked_indices
from simhpc.program.object_costs import RuntimeCosts
from simhpc.program.per_step import PerStep, tabulated
from simhpc.program.randomness import Interruptions, check_jitter, from_jitter
from simhpc.program.spanning_trees import ROOT, multicast_parents, reduction_parents

STEP_PRIORITY = 1 << 31  # an earlier step goes first, whatever the entries' own priorities
FAN_OUT = 4


@dataclass(eq=False)
class Chares:
    """An array of objects."""

    name: str
    pe: NDArray  # of each object; it may change between segments, and the objects then migrate
    state_bytes: ArrayLike = 0  # what travels when an object migrates
    pics_class: int = 0  # 1 or 2 puts its entries in that class of PICS's metrics

    def __post_init__(self) -> None:
        self.pe = np.atleast_1d(np.asarray(self.pe, dtype=np.int32))
        if self.pics_class not in (0, 1, 2):
            raise InputError(f"{self.name}: pics_class must be 0, 1 or 2, not {self.pics_class!r}")

    def __len__(self) -> int:
        return len(self.pe)

    def placement(self, pes: int) -> NDArray[np.int32]:
        """A checked copy of `pe`, which later moves leave as it is."""
        if np.shape(self.state_bytes) not in ((), np.shape(self.pe)):
            raise InputError(f"{self.name}: give one state_bytes, or one for each of its {len(self)} objects")
        return checked_indices(self.pe, pes, f"{self.name}: PEs").copy()


class Codec(NamedTuple):
    """Compression of messages to other PEs."""

    ratio: float  # packed size over original size
    seconds_per_byte: float  # of the original, at each end


@dataclass(frozen=True, eq=False)
class Entry:
    """What `Program.entry` returns: an entry method of some objects, with one task for each."""

    tasks: Tasks
    chares: Chares
    owner: NDArray[np.int32] | None  # each task's object, if not the one at its own position
    when: NDArray[np.bool_]  # in which of `Program.steps` it runs
    cache_counts: dict[str, float]  # accesses, and misses by level, of all tasks in one step
    memory_bytes: ArrayLike = 0.0  # of each PE in one step

    def __len__(self) -> int:
        return len(self.tasks)

    def over_steps(self, values: NDArray) -> NDArray:
        """From a value or a row for each time that it runs, one for each step. Those of the other steps are 0."""
        spread = np.zeros((len(self.when), *values.shape[1:]), values.dtype)
        spread[self.when] = values
        return spread

    def by_object(self, values: NDArray[np.float64]) -> NDArray:
        """Each object's sum of `values`, which has one for each task of the graph."""
        own = values[self.tasks.span]
        return own if self.owner is None else np.bincount(self.owner, own, len(self.chares))


class Program:
    """One time step, for `build(program)` to write. Steps overlap: an entry runs as soon as its messages are in."""

    def __init__(
        self,
        allocation: Allocation,
        weights: NDArray,
        cost: Callable[[Work, np.ndarray], Cost],
        tracing: bool,
        first_step: int = 0,
        given_seconds: Callable[[ArrayLike], NDArray] = np.asarray,
        region_cost: Callable[[str], float] = lambda entry: 1.0,
    ) -> None:
        self.weights = weights  # how many real steps each of its steps stands for
        self.reads_steps = False  # whether the program has looked at `steps`; if not, all are alike
        self.later: list[int] = []  # for each group of edges, by how many steps it leads on
        self.graph = Graph(allocation.pes)
        self.entries: list[Entry] = []
        self.placements: dict[Chares, NDArray[np.int32]] = {}  # where the objects are during these steps
        self._first_step = first_step  # its number in the whole run
        self._cost, self._given_seconds, self._region_cost = cost, given_seconds, region_cost
        self._pes_are_alike = not allocation.sharing.per_rank
        self._known_costs: dict[Work, Cost] = {}
        self._costs = RuntimeCosts(allocation, tracing)
        self._process_of, self._has_threads = allocation.process_of, bool(allocation.ppn)
        self._interruptions = Interruptions.of(allocation)
        self._forget_steps()

    @property
    def steps(self) -> NDArray[np.int64]:
        """The numbers of the segment's steps from 0, for `when` and `scale`."""
        self.reads_steps = True
        return np.arange(len(self.weights))

    @property
    def drifts(self) -> bool:
        """Whether loads change from step to step, and not alike for all objects."""
        return any(entry.tasks.drifts for entry in self.entries)

    def replace_tasks(self, groups: list[Tasks]) -> None:
        """Give the entries the same tasks with other times."""
        self.entries = [replace(entry, tasks=groups[entry.tasks.index]) for entry in self.entries]
        self.graph.tasks = groups
        self.graph.edges = [
            replace(edges, source=groups[edges.source.index], target=groups[edges.target.index])
            for edges in self.graph.edges
        ]

    def sampled(self, steps: NDArray[np.int64], weights: NDArray, scaled: Callable[[NDArray], NDArray]) -> "Program":
        """The program with only these `steps`. `scaled` turns a `scale` over all steps into one over those."""
        program = copy(self)
        program.weights, program.entries = weights, []
        program._forget_steps()

        def scale_in_sample(scale: NDArray | None, entry: Entry) -> NDArray | None:
            return None if scale is None else scaled(entry.over_steps(scale))[entry.when[steps]]

        for entry in self.entries:
            when = entry.when[steps]
            iterations = entry.over_steps(np.arange(entry.tasks.loop.count, dtype=np.uint32))[steps][when]
            loop, offsets = program._instances(when, iterations)  # so that they have the draws of the real steps
            scale = scale_in_sample(entry.tasks.scale, entry)
            tasks = replace(entry.tasks, loop=loop, scale=scale, priority_offset=offsets)
            program.entries.append(replace(entry, tasks=tasks, when=when))
        program.graph = replace(self.graph, tasks=[entry.tasks for entry in program.entries], edges=[])
        for edges, later in zip(self.graph.edges, self.later, strict=True):
            source, target = program.entries[edges.source.index], program.entries[edges.target.index]
            to = program._following_instances(source, target, later)
            scale = scale_in_sample(edges.scale, self.entries[edges.source.index])
            program.graph.edges.append(replace(edges, source=source.tasks, target=target.tasks, to=to, scale=scale))
        return program

    def entry(
        self,
        chares: Chares,
        name: str,
        work: Work | PerStep = 0.0,
        *,
        times: ArrayLike = 1.0,
        when: PerStep | None = None,
        scale: PerStep | None = None,
        priority: ArrayLike = 0,
        jitter: float = 0.0,
        owner: ArrayLike | None = None,
        background: bool = False,
    ) -> Entry:
        """An entry method that each object runs once a step, when all that is sent to it in that step has arrived.

        It does `work` (or takes so many seconds) `times` times; both may vary by object. `when` (a mask) and `scale`
        (of the time) have a value for each of `self.steps`, and `scale` may have a row of them for the objects. Those
        two and `work` may also be functions of a step's number in the whole run. With `owner`, there is one task for
        each object named there. A step ends when all its entries have run, other than those in the `background`.
        """
        if not (isinstance(chares, Chares) and isinstance(name, str)):
            raise InputError('entry takes an array from runtime.chares and a name, as in entry(cells, "update", 1e-3)')
        owners = None if owner is None else checked_indices(owner, len(chares), f"{name}: objects")
        pe = self._placed(chares) if owners is None else self._placed(chares)[owners]
        label = f"{chares.name}::{name}"
        scales = None if scale is None else self._per_step(scale, f"{label}: scale", len(pe))
        if callable(work):
            seconds = self._per_step(work, f"{label}: the work", len(pe))
            work, scales = 1.0, seconds if scales is None else (seconds.T * scales.T).T
        per_object = (times, priority) if isinstance(work, Work) else (times, priority, work)
        if any(np.shape(value) not in ((), pe.shape) for value in per_object):
            raise InputError(
                f"{label}: give one number, or one for each of its {len(pe)} objects, "
                "or as its work a function that returns those for a step"
            )
        check_jitter(jitter)
        cache_counts = {}
        memory_bytes: ArrayLike = 0.0
        if isinstance(work, Work):
            cost = self._known_costs.get(work) or self._cost(work, pe)
            if self._pes_are_alike:  # Many entries share a kernel, and its cache misses take a while to work out.
                self._known_costs[work] = cost
            for counter, count in {"accesses": cost.accesses, **cost.misses}.items():
                cache_counts[counter] = float(np.broadcast_to(np.multiply(count, times), pe.shape).sum())
            moved = np.broadcast_to(np.multiply(cost.memory_bytes, times), pe.shape)
            work, memory_bytes = cost.seconds, np.bincount(pe, moved, self.graph.pes)
        else:
            work = self._given_seconds(work)
        when = self._mask(when)
        loop, offsets = self._instances(when)
        tasks = self.graph.add_tasks(
            label,
            pe,
            np.multiply(work, times) * self._region_cost(label),
            loop=loop,
            priority=priority,
            overhead=self._costs.task,
            variations=[from_jitter(jitter, times)] if jitter else [],
            interruptions=self._interruptions,
            scale=None if scales is None else scales[when],
            priority_offset=offsets,
            watched=not background,
        )
        self.entries.append(Entry(tasks, chares, owners, when, cache_counts, memory_bytes))
        return self.entries[-1]

    def after(
        self,
        source: Entry,
        target: Entry,
        source_index: ArrayLike | None = None,
        target_index: ArrayLike | None = None,
        *,
        later: int = 0,
    ) -> None:
        """Make `target` wait for `source` of `later` steps before, at no cost. It is for entries of one PE."""
        self._add_edges(source, target, source_index, target_index, later)

    def send(
        self,
        source: Entry,
        target: Entry,
        source_index: ArrayLike | None = None,
        target_index: ArrayLike | None = None,
        *,
        nbytes: ArrayLike,
        later: int = 0,
        when: PerStep | None = None,
        scale: PerStep | None = None,
        unpack: Work | ArrayLike = 0.0,
        times: ArrayLike = 1.0,
        priority: ArrayLike = 0,
        codec: Codec | None = None,
    ) -> None:
        """Send a message from object `source_index[i]` to object `target_index[i]`, for each i; None is all in order.

        Each message triggers a short entry of its own, which does `unpack` `times` times at this `priority`, and
        `target` runs after all of them, `later` steps on. `when` and `scale` (of `nbytes`) vary by the sender's step.
        """
        if not (isinstance(source, Entry) and isinstance(target, Entry)):
            raise InputError("send goes from one entry to another: give it what program.entry(...) returned")
        if target_index is None:
            target_index = np.arange(len(target))
        index = checked_indices(target_index, len(target), "target_index: objects")
        owner = index if target.owner is None else target.owner[index]
        name = f"receive from {source.tasks.name.rpartition('::')[2]}"
        arrival = self.entry(
            target.chares,
            name,
            unpack,
            times=times,
            when=source.when & self._mask(when),
            priority=priority,
            owner=owner,
            background=not source.tasks.watched,
        )
        self._message(source, arrival, source_index, None, nbytes, scale, codec)
        self.after(arrival, target, None, index, later=later)

    def deliver(
        self, source: Entry, target: Entry, source_index: ArrayLike, *, nbytes: ArrayLike, codec: Codec | None = None
    ) -> None:
        """Send one message from object `source_index[i]` that triggers object i of `target` itself."""
        self._message(source, target, source_index, None, nbytes, codec=codec)

    def multicast(
        self,
        source: Entry,
        target: Entry,
        root: ArrayLike = 0,
        *,
        nbytes: ArrayLike,
        fan_out: int | None = FAN_OUT,
        scale: PerStep | None = None,
        codec: Codec | None = None,
    ) -> None:
        """Send from object `root[i]` of `source` to object i of `target`, through a tree of each root's targets.

        A target passes the message on when it has run, so it should be short. With `ppn`, the tree is one of
        processes, in each of which whatever thread is free passes it on. With `fan_out` None there is no tree.
        `nbytes` is one size, or one for each root.
        """
        roots = np.broadcast_to(checked_indices(root, len(source), "root: objects"), len(target))
        sizes = np.broadcast_to(nbytes, len(source))
        by_process = bool(fan_out) and self._has_threads
        place = self._process_of if by_process else np.arange(self.graph.pes)
        is_local = place[target.tasks.pe] == place[source.tasks.pe[roots]]
        local, remote = np.flatnonzero(is_local), np.flatnonzero(~is_local)
        tree, members, tree_roots = target, remote, roots[remote]  # the entry whose tasks are in the trees, and which
        if by_process and len(remote):
            keys = tree_roots.astype(np.int64) * self.graph.pes + place[target.tasks.pe[remote]]
            _, firsts, relay = np.unique(keys, return_index=True, return_inverse=True)
            tree = self._relays(target, target.tasks.pe[remote[firsts]], source.when)
            members, tree_roots = np.arange(len(firsts)), tree_roots[firsts]

        def send(sender: Entry, receiver: Entry, senders: NDArray, receivers: NDArray, of_roots: NDArray) -> None:
            self._message(sender, receiver, senders, receivers, sizes[of_roots], scale, codec)

        order, parents = multicast_parents(tree_roots, fan_out or len(target))
        top, below = order[parents == ROOT], order[parents != ROOT]
        send(source, tree, tree_roots[top], members[top], tree_roots[top])
        send(source, target, roots[local], local, roots[local])
        send(tree, tree, members[parents[parents != ROOT]], members[below], tree_roots[below])
        if tree is not target:
            send(tree, target, relay, remote, roots[remote])

    def _relays(self, target: Entry, pe: NDArray, when: NDArray[np.bool_]) -> Entry:
        """Tasks that stand for the free threads of the processes of these PEs, and so wait for no core."""
        chares = Chares("relay", pe, pics_class=target.chares.pics_class)
        tasks = self.graph.add_tasks("relay::pass on", pe, loop=self._instances(when)[0], on_core=False)
        self.entries.append(Entry(tasks, chares, None, when, {}))
        return self.entries[-1]

    def reduce(self, source: Entry, target: Entry, *, nbytes: int, later: int = 0, fan_out: int = FAN_OUT) -> None:
        """Combine a contribution from every object of `source`, PE by PE up a tree, for the first one of `target`."""
        pes, pe_index = np.unique(source.tasks.pe, return_inverse=True)
        combine = self.entry(Chares("reduction", pes), "combine", when=source.when, background=True)
        self.after(source, combine, None, pe_index)
        parents = reduction_parents(self._process_of[pes], fan_out)
        self._message(combine, combine, np.arange(1, len(pes)), parents[1:], nbytes)
        self._message(combine, target, 0, 0, nbytes, later=later)

    def _message(
        self,
        source: Entry,
        target: Entry,
        source_index: ArrayLike | None,
        target_index: ArrayLike | None,
        nbytes: ArrayLike,
        scale: PerStep | None = None,
        codec: Codec | None = None,
        later: int = 0,
    ) -> None:
        if codec:
            nbytes = np.multiply(nbytes, codec.ratio)
        protocol = self._costs.protocol(codec.seconds_per_byte / codec.ratio if codec else 0.0)
        scale = None if scale is None else self._per_step(scale, "the scale of a message")[source.when]
        self._add_edges(
            source, target, source_index, target_index, later, nbytes=nbytes, protocol=protocol, scale=scale
        )

    def _add_edges(self, source: Entry, target: Entry, sources: Any, targets: Any, later: int, **message: Any) -> None:
        to = self._following_instances(source, target, later)
        self.graph.add_edges(source.tasks, target.tasks, sources, targets, to=to, **message)
        if len(self.graph.edges) > len(self.later):  # a group without edges is left out
            self.later.append(later)

    def _forget_steps(self) -> None:
        """Entries that run in the same steps share their tables."""
        self._loops: dict[bytes, tuple[TaskLoop, NDArray[np.int64]]] = {}
        self._following: dict[tuple[TaskLoop, TaskLoop, int], NDArray[np.int32]] = {}

    def _instances(self, when: NDArray[np.bool_], iterations: Any = None) -> tuple[TaskLoop, NDArray[np.int64]]:
        """The loop of an entry that runs in these steps, and what each step adds to its priority."""
        if (key := when.tobytes()) not in self._loops:
            self._loops[key] = TaskLoop(self.weights[when], iterations), np.flatnonzero(when) * STEP_PRIORITY
        return self._loops[key]

    def _following_instances(self, source: Entry, target: Entry, later: int) -> NDArray[np.int32]:
        """For each instance of `source`, the instance of `target` that is `later` steps on, if there is one."""
        if later < 0:
            raise InputError(f"later = {later}: a message cannot go to an earlier step")
        if (key := (source.tasks.loop, target.tasks.loop, later)) not in self._following:
            instance = np.append(np.where(target.when, np.cumsum(target.when) - 1, -1), -1).astype(np.int32)
            self._following[key] = instance[np.minimum(np.flatnonzero(source.when) + later, len(self.weights))]
        return self._following[key]

    def _placed(self, chares: Chares) -> NDArray[np.int32]:
        if chares not in self.placements:
            self.placements[chares] = chares.placement(self.graph.pes)
        elif not np.array_equal(chares.pe, self.placements[chares]):
            raise InputError(f"{chares.name}: objects can't move within a step; move them between two runtime.run")
        return self.placements[chares]

    def _mask(self, when: PerStep | None) -> NDArray[np.bool_]:
        return np.ones(len(self.weights), bool) if when is None else self._per_step(when, "when").astype(bool)

    def _per_step(self, values: PerStep, what: str, objects: int | None = None) -> NDArray:
        """Steps that warm up before the start of the run are like its first."""
        return tabulated(values, np.maximum(self._first_step + self.steps, 0), objects, what)
