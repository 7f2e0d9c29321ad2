"""The compiled event loop. It computes what `reference.py` states, with fewer events.

A message is no event: its arrival is known when it is sent, and goes straight into its target's join. A PE has one
live event, the end of its task or the moment it can start the next, whose turn is the PE's number.
"""

from typing import Any, NamedTuple

import numpy as np

from simhpc.compiled import hot_kernel, inlined, prefetch, record_type
from simhpc.engine.calendar import BATCH, Calendar, pop, push, refill
from simhpc.engine.model import draw
from simhpc.engine.pool import NONE, Pool, give_back, hook, merge, take, unhook
from simhpc.engine.tables import MESSAGE, SIGNAL, Tables
from simhpc.engine.transport import Fabric, send
from simhpc.program.graph import CLOCK_LIMIT

NEVER = np.iinfo(np.int64).max
IDLE = -1
INTERFACE = 1 << 32  # turns from here on are of tasks on interfaces: (task + 1) * INTERFACE + instance
DRAINED, PAUSED, OVERFLOWED = range(3)

i32, i64 = np.int32, np.int64
# `ready` and `coming` are heaps of instances: by priority, and, for those that arrive after `free`, by time.
PE = record_type(
    wake=i64, free=i64, idle_since=i64, start=i64, work=i64, task=i32, instance=i32, ready=i32, coming=i32, traced=i64
)
STATUS = record_type(end=i64, done=i64, messages=i64, runs=i64, sends=i64, overflowed=i64, seed=i64, headroom=i64)


class State(NamedTuple):
    status: Any
    pes: Any
    tables: Tables
    fabric: Fabric
    calendar: Calendar
    pool: Pool
    tally: Any
    runs: Any
    sends: Any


@hot_kernel
def start_window(state: State, starts: Any) -> None:
    for row in range(len(starts)):
        _become_ready(state, starts[row, 0], starts[row, 1], 0, 0, 0)


@hot_kernel
def advance(state: State, effort: int) -> int:
    """Run until the window drains, about `effort` instances and messages are done, or the queues need more room."""
    status, calendar = state.status[0], state.calendar
    stop = status.done + status.messages + effort
    while status.done + status.messages < stop and not _is_crowded(state):
        if status.overflowed:
            return OVERFLOWED
        if not calendar.head[0].near:
            refill(calendar)
            if not calendar.head[0].near:
                return DRAINED
            _warm(state)
        now, turn = pop(calendar)
        if turn < INTERFACE:
            if state.pes[turn].wake != now:  # the PE has been woken earlier since
                continue
            task, instance = i64(state.pes[turn].task), i64(state.pes[turn].instance)
        else:
            task, instance = turn // INTERFACE - 1, turn % INTERFACE
        free = _release(state, task, instance, now) if task != IDLE else now
        if turn < INTERFACE:
            _schedule(state, turn, now, free)
    return PAUSED


@inlined
def _is_crowded(state: State) -> bool:
    """Whether one more task's edges might overflow the calendar or the pool."""
    headroom, events = state.status[0].headroom, state.calendar.head[0]
    return events.near + events.far + headroom >= len(state.calendar.heap) or (
        state.pool.head[0].live + headroom >= len(state.pool.items)
    )


@inlined
def _schedule(state: State, number: int, now: int, free: int) -> None:
    """Let a PE, which has sent all by `free`, start its next task or sleep until it can."""
    pe, items, tables = state.pes[number], state.pool.items, state.tables
    if pe.task != IDLE:
        _observe(state, pe, now, free)
    pe.task, pe.free, pe.wake = IDLE, free, NEVER
    while pe.coming != NONE and items[pe.coming].ready <= free:
        index = pe.coming
        pe.coming = merge(items, items[index].left, items[index].right)
        items[index].left = items[index].right = NONE
        _enqueue(state, pe, index)
    if pe.ready == NONE:
        if pe.coming != NONE:
            _wake(state, number, items[pe.coming].ready, now)
    elif free > now:
        _wake(state, number, free, now)
    else:
        index = pe.ready
        item = items[index]
        pe.ready = merge(items, item.left, item.right)
        pe.task, pe.instance, pe.start = item.task, item.instance, now
        pe.work = now + tables.groups[tables.tasks[item.task].group].overhead + item.receive_overhead
        pe.free = pe.work + _duration(state, item.task, item.instance)
        give_back(state.pool, index)
        _wake(state, number, pe.free, now)


@inlined
def _wake(state: State, number: int, time: int, now: int) -> None:
    state.pes[number].wake = time
    _push(state, time, number, now)


@inlined
def _push(state: State, time: int, turn: int, now: int) -> None:
    if now <= time <= CLOCK_LIMIT:
        push(state.calendar, time, turn)
    else:
        state.status[0].overflowed = True


@inlined
def _duration(state: State, task: int, instance: int) -> int:
    record = state.tables.tasks[task]
    group = state.tables.groups[record.group]
    scale = state.tables.instances[group.first_instance + instance].scale
    if group.jitter:
        scale *= 1 + group.jitter * draw(state.status[0].seed, task, instance)
    return int(record.cost * scale)


@inlined
def _release(state: State, task: int, instance: int, now: int) -> int:
    tables, status = state.tables, state.status[0]
    source = tables.tasks[task]
    traced = state.pes[source.pe].traced
    clock = left = now
    for index in range(source.first_edge, source.end_edge):
        edge = tables.edges[index]
        channel = tables.channels[edge.channel]
        firing = tables.firings[channel.first_firing + instance]
        if firing.to < 0:
            continue
        if channel.kind == MESSAGE:
            nbytes, target = int(edge.bytes * firing.scale), tables.tasks[edge.target].pe
            clock, left, arrival, owed = send(
                state.fabric, tables.tiers, channel, source.pe, target, nbytes, now, clock
            )
            status.overflowed |= arrival > CLOCK_LIMIT
            status.messages += channel.counted
            if traced and status.sends < len(state.sends):
                row = state.sends[status.sends]
                row.source, row.source_instance, row.target, row.target_instance = (
                    task,
                    instance,
                    edge.target,
                    firing.to,
                )
                row.bytes, row.departure, row.arrival = nbytes, clock, arrival
                status.sends += 1
        else:
            arrival, owed = clock if channel.kind == SIGNAL else left, 0
        _deliver(state, edge.target, firing.to, arrival, owed, now)
    source.completed += 1
    status.done += 1
    status.end = max(status.end, clock)
    row = tables.instances[tables.groups[source.group].first_instance + instance]
    row.end = max(row.end, clock)
    return clock


@inlined
def _deliver(state: State, task: int, instance: int, ready: int, owed: int, now: int) -> None:
    """Add an arrival to an instance's join, which is kept in the task's record if there is room."""
    record, pool = state.tables.tasks[task], state.pool
    if record.missing and record.instance == instance:
        missing, ready, owed = record.missing - 1, max(ready, record.ready), owed + record.receive_overhead
        record.missing = 0
    else:
        missing = state.tables.inputs[record.first_input + instance] - 1
        index = unhook(pool, task, instance) if record.spilled and missing else NONE
        if index != NONE:
            item = pool.items[index]
            missing, ready, owed = item.missing - 1, max(ready, item.ready), owed + item.receive_overhead
            record.spilled -= 1
            give_back(pool, index)
    if not missing:
        _become_ready(state, task, instance, ready, owed, now)
    elif not record.missing:
        record.instance, record.missing, record.ready, record.receive_overhead = instance, missing, ready, owed
    else:
        index = take(pool, task, instance)
        item = pool.items[index]
        item.missing, item.ready, item.receive_overhead = missing, ready, owed
        record.spilled += 1
        hook(pool, index)


@inlined
def _become_ready(state: State, task: int, instance: int, ready: int, owed: int, now: int) -> None:
    record = state.tables.tasks[task]
    group = state.tables.groups[record.group]
    if not group.on_core:
        end = ready + group.overhead + owed + _duration(state, task, instance)
        _push(state, end, (task + 1) * INTERFACE + instance, now)
        return
    pe, index = state.pes[record.pe], take(state.pool, task, instance)
    item = state.pool.items[index]
    item.ready, item.receive_overhead, item.priority = ready, owed, 0
    if ready <= max(now, pe.free):
        _enqueue(state, pe, index)
    else:
        pe.coming = merge(state.pool.items, pe.coming, index)
    if pe.task == IDLE and max(ready, pe.free) < pe.wake:
        _wake(state, record.pe, max(ready, pe.free), now)


@inlined
def _enqueue(state: State, pe: Any, index: int) -> None:
    tables, item = state.tables, state.pool.items[index]
    record = tables.tasks[item.task]
    item.priority = (
        record.priority + tables.instances[tables.groups[record.group].first_instance + item.instance].priority
    )
    pe.ready = merge(state.pool.items, pe.ready, index)


@inlined
def _observe(state: State, pe: Any, end: int, free: int) -> None:
    tables, status, tally = state.tables, state.status[0], state.tally[pe.task]
    weight = tables.instances[tables.groups[tables.tasks[pe.task].group].first_instance + pe.instance].weight
    tally.waited += (pe.start - pe.idle_since) * weight
    tally.received += (pe.work - pe.start) * weight
    tally.busy += (end - pe.work) * weight
    tally.sent += (free - end) * weight
    pe.idle_since = free
    if pe.traced and status.runs < len(state.runs):
        row = state.runs[status.runs]
        row.task, row.instance, row.start, row.work, row.end, row.free = (
            pe.task,
            pe.instance,
            pe.start,
            pe.work,
            end,
            free,
        )
        status.runs += 1


@inlined
def _warm(state: State) -> None:
    """Fetch what the next events will touch, one pointer deeper in each pass, so that their cache misses overlap."""
    heap, tables = state.calendar.heap, state.tables
    count = min(state.calendar.head[0].near, BATCH)
    for depth in range(4):
        for place in range(count):
            turn = heap[place].turn
            if turn >= INTERFACE:
                task = turn // INTERFACE - 1
            elif depth == 0:
                prefetch(state.pes, turn)
                continue
            else:
                pe = state.pes[turn]
                task = pe.task
                if depth == 1:
                    prefetch(state.pool.items, pe.ready)
                    prefetch(state.pool.items, pe.coming)
                elif depth == 2:
                    prefetch(tables.tasks, state.pool.items[pe.ready].task)
                    prefetch(tables.tasks, state.pool.items[pe.coming].task)
                if task == IDLE:
                    continue
            if depth == 1:
                prefetch(tables.tasks, task)
                prefetch(state.tally, task)
            elif depth == 2:
                prefetch(tables.edges, tables.tasks[task].first_edge)
                prefetch(tables.edges, tables.tasks[task].end_edge - 1)
            elif depth == 3:
                first = tables.tasks[task].first_edge
                for index in range(first, min(tables.tasks[task].end_edge, first + 8)):
                    prefetch(tables.tasks, tables.edges[index].target)
