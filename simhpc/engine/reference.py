"""The model, stated in SimPy. It is the specification of the fast engine, and its oracle.

A PE takes its most urgent ready task, pays for scheduling it and for receiving its messages, works, and sends. It is
never interrupted. `reference_transport.py` states what happens to a message.

**Ties.** At one instant, arrivals come first. Then the PEs act by number, and then the tasks on interfaces, by task and
instance. Of a PE's ready tasks the first has the lowest priority, then the earliest arrival, then the lowest task and
instance.
"""

import heapq
import math
import time
from collections import Counter
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import simpy
from simpy.events import EventPriority

from simhpc.engine.model import (
    DELIVERY,
    ENDING,
    MESSAGE,
    RUN,
    TALLY,
    TRACE_LIMIT,
    Message,
    Options,
    Outcome,
    interrupted,
    uniform_draw,
    wire_bytes,
)
from simhpc.engine.reference_transport import Transport, ps
from simhpc.errors import InputError
from simhpc.machine.allocation import Allocation
from simhpc.program.graph import CLOCK_LIMIT, CLOCK_MESSAGE, PICOSECONDS, Edges, Graph, Tasks

Process = Generator[simpy.Event, None, None]
ARRIVAL = 0  # the first turn of an instant


class Turn(simpy.Event):
    """An event whose `turn` orders it among those of its instant."""

    def __init__(self, env: simpy.Environment, turn: int) -> None:
        super().__init__(env)
        self.turn = turn

    def at(self, when: int) -> "Turn":
        if when > CLOCK_LIMIT:
            raise InputError(CLOCK_MESSAGE)
        self._ok, self._value = True, None
        self.env.schedule(self, EventPriority(self.turn), when - self.env.now)
        return self

    def then(self, action: Callable[..., Any], *arguments: Any) -> None:
        self.callbacks.append(lambda _: action(*arguments))


@dataclass
class Task:
    number: int
    group: Tasks
    pe: int
    cost: int
    priority: int
    shares: list[float] = field(default_factory=list)  # of its time, for each draw
    edges: list[tuple[Edges, "Task", int]] = field(default_factory=list)
    inputs: list[Counter[int]] = field(default_factory=list)  # for each edge, its arrivals at each instance

    def earliest(self, instance: int) -> int:
        group = self.group
        return 0 if instance or group.earliest is None else ps(group.earliest[self.number - group.first])


@dataclass
class LiveJoin:
    """An instance that some of its inputs have been sent to."""

    missing: int
    ready: int = 0
    receive_overhead: int = 0


class Simulation:
    def __init__(self, graph: Graph, allocation: Allocation, options: Options) -> None:
        self.env = simpy.Environment()
        self.options = options
        self.transport = Transport(allocation)
        self.tasks = _tasks_of(graph)
        self.joins: dict[tuple[int, int], LiveJoin] = {}
        self.queues: list[list[tuple[int, int, int, int, int]]] = [[] for _ in range(graph.pes)]
        self.asleep: dict[int, Turn] = {}

        self.traced = set(np.asarray(options.traced).tolist())
        self.free = np.zeros(graph.pes, np.int64)
        self.tally = np.zeros((graph.task_count, 4))
        self.completed = np.zeros(graph.task_count, np.int32)
        self.watched = {group.index: np.zeros(group.loop.count, np.int64) for group in graph.tasks if group.watched}
        self.end = self.messages = self.done = 0
        self.runs: list[tuple[int, ...]] = []
        self.sends: list[tuple[int, ...]] = []
        self.endings: list[tuple[Any, ...]] = []
        self.deliveries: list[tuple[int, ...]] = []

        for pe in range(graph.pes):
            self.env.process(self.scheduler(pe))
            self.env.step()  # The scheduler starts, finds nothing and falls asleep.
        for task in self.tasks:
            fed = set().union(*task.inputs)
            for instance in set(range(task.group.loop.count)) - fed:
                self.become_ready(task, instance, LiveJoin(0, task.earliest(instance)))

    def scheduler(self, pe: int) -> Process:
        env, queue, turn = self.env, self.queues[pe], ARRIVAL + 1 + pe
        while True:
            if not queue:
                self.asleep[pe] = Turn(env, turn)
                yield self.asleep[pe]
            _, _, number, instance, receive_overhead = heapq.heappop(queue)
            task, start = self.tasks[number], int(env.now)
            work = start + ps(task.group.overhead) + receive_overhead
            end = work + self.duration(task, instance)
            yield Turn(env, turn).at(end)
            free = self.release(task, instance, start, work)
            self.observe(task, instance, start, work, end, free)
            if free > end:
                yield Turn(env, turn).at(free)

    def duration(self, task: Task, instance: int) -> int:
        group = task.group
        scale: Any = 1.0 if group.scale is None else group.scale[instance]
        if group.drifts:
            scale = scale[task.number - group.first]
        seed, drawer = (group.seed, task.pe) if group.seed else (self.options.seed, task.number)
        iteration = instance if group.loop.iterations is None else int(group.loop.iterations[instance])
        chance = 0.0
        for number, share in enumerate(task.shares):
            chance += share * uniform_draw(seed, drawer, iteration, number)
        work = int(task.cost * (scale * (1 + chance)))
        if not group.interruptions:
            return work
        interval, duration = (seconds * PICOSECONDS for seconds in group.interruptions)
        return interrupted(work, interval, duration, seed, drawer, iteration)

    def release(self, task: Task, instance: int, start: int, work: int) -> int:
        """Follow the edges of an instance that ends now. Returns when its last message is handed over."""
        now = clock = left = int(self.env.now)
        weight, queued, remote, deliveries = task.group.loop.weights[instance], 0, False, []
        for edges, target, nbytes in task.edges:
            to = instance if edges.to is None else int(edges.to[instance])
            if to < 0:
                continue
            if not edges.protocol:
                arrival = left if edges.after_send else clock
                self.deliver(target, to, arrival, 0)
                waits = edges.after_send
                deliveries.append((target.number, to, clock, arrival, queued if waits else 0, False, waits and remote))
                continue
            if edges.scale is not None:
                nbytes = int(nbytes * edges.scale[instance])
            message = Message(task.pe, target.pe, nbytes, now, weight)
            clock, left, arrival, queued, overhead = self.transport.send(edges.protocol, message, clock)
            self.deliver(target, to, arrival, overhead)
            remote = self.transport.allocation.node_of[task.pe] != self.transport.allocation.node_of[target.pe]
            deliveries.append((target.number, to, clock, arrival, queued, True, remote))
            self.messages += edges.protocol.counted
            if task.pe in self.traced:
                self.sends.append((task.number, instance, target.number, to, nbytes, clock, arrival))
        if self.options.observer:
            self.endings.append((task.number, instance, start, work, now, clock, weight, len(deliveries)))
            self.deliveries += deliveries
        self.completed[task.number] += 1
        self.done += 1
        self.end = max(self.end, clock)
        if task.group.watched:
            self.watched[task.group.index][instance] = max(self.watched[task.group.index][instance], clock)
        return clock

    def deliver(self, task: Task, instance: int, arrival: int, receive_overhead: int) -> None:
        key = task.number, instance
        if key not in self.joins:
            self.joins[key] = LiveJoin(sum(arrivals[instance] for arrivals in task.inputs), task.earliest(instance))
        join = self.joins[key]
        join.missing -= 1
        join.ready = max(join.ready, arrival)
        join.receive_overhead += receive_overhead
        if join.missing == 0:
            self.become_ready(task, instance, self.joins.pop(key))

    def become_ready(self, task: Task, instance: int, join: LiveJoin) -> None:
        if not task.group.on_core:
            end = join.ready + ps(task.group.overhead) + join.receive_overhead + self.duration(task, instance)
            turn = ARRIVAL + 1 + len(self.queues) + (task.number << 32 | instance)
            Turn(self.env, turn).at(end).then(self.release, task, instance, end, end)
        elif join.ready > self.env.now:
            Turn(self.env, ARRIVAL).at(join.ready).then(self.enqueue, task, instance, join)
        else:
            self.enqueue(task, instance, join)

    def enqueue(self, task: Task, instance: int, join: LiveJoin) -> None:
        offsets = task.group.priority_offset
        priority = task.priority + (0 if offsets is None else int(offsets[instance]))
        heapq.heappush(self.queues[task.pe], (priority, join.ready, task.number, instance, join.receive_overhead))
        if task.pe in self.asleep:
            self.asleep.pop(task.pe).at(join.ready)

    def observe(self, task: Task, instance: int, start: int, work: int, end: int, free: int) -> None:
        spans = np.diff([self.free[task.pe], start, work, end, free])
        self.tally[task.number] += spans * task.group.loop.weights[instance]
        self.free[task.pe] = free
        if task.pe in self.traced:
            self.runs.append((task.number, instance, start, work, end, free))


def _tasks_of(graph: Graph) -> list[Task]:
    tasks = [
        Task(group.first + index, group, int(group.pe[index]), ps(group.seconds[index]), int(group.priority[index]))
        for group in graph.tasks
        for index in range(len(group))
    ]
    for group in graph.tasks:
        for variation in group.variations:
            shares, draws = (np.broadcast_to(values, len(group)).tolist() for values in variation)
            for task, share, count in zip(tasks[group.span], shares, draws, strict=True):
                task.shares += [share] * count
    for edges in graph.edges:
        arrivals = Counter(edges.target_instances.tolist())
        for source, target, nbytes in zip(edges.sources, edges.targets, edges.nbytes.tolist(), strict=True):
            task = tasks[edges.target.first + target]
            tasks[edges.source.first + source].edges.append((edges, task, nbytes))
            task.inputs.append(arrivals)
    return tasks


def run(graph: Graph, allocation: Allocation, options: Options) -> Outcome:
    simulation = Simulation(graph, allocation, options)
    # Load the compiled functions before the timing starts.
    uniform_draw(0, 0, 0, 0)
    wire_bytes(simulation.transport.hardware, 0)
    simulation.transport.route(0, 0, 0)
    env, instances = simulation.env, graph.instances
    start = time.perf_counter()
    while env.peek() < math.inf:
        env.step()
        if simulation.done % 4096 == 0:
            options.progress(simulation.done / instances)
    wall_s = time.perf_counter() - start
    if options.observer:
        endings, deliveries = np.array(simulation.endings, ENDING), np.array(simulation.deliveries, DELIVERY)
        options.observer(endings.view(np.recarray), deliveries.view(np.recarray))
    return Outcome(
        end=simulation.end,
        free=simulation.free,
        tally=simulation.tally.view(TALLY)[:, 0].view(np.recarray),
        completed=simulation.completed,
        watched=simulation.watched,
        resources=simulation.transport.resources(),
        messages=simulation.messages,
        runs=np.array(simulation.runs[:TRACE_LIMIT], RUN).view(np.recarray),
        sends=np.array(simulation.sends[:TRACE_LIMIT], MESSAGE).view(np.recarray),
        wall_s=wall_s,
    )
