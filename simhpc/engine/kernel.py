"""The compiled event loop. It computes what `reference.py` states, with fewer events.

A message is no event: its arrival is known when it is sent, and goes straight into its target's join. A PE has one
live event, the end of its task or the moment it can start the next, whose turn is the PE's number. An instance is
known by its key, (task + 1) * KEY + instance, which is also the turn of a task on an interface.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, hot_kernel, jit_inline, prefetch, record_type
from simhpc.engine import joins
from simhpc.engine.calendar import RING, Calendar, peek, pop, push
from simhpc.engine.model import draw
from simhpc.engine.queues import Queues, drop_first, insert, prefetch_ends, prefetch_path, rows_needed
from simhpc.engine.tables import MESSAGE, SIGNAL, Tables
from simhpc.engine.transport import Fabric, send
from simhpc.program.graph import CLOCK_LIMIT

NEVER = np.iinfo(np.int64).max
KEY = 1 << 32
IDLE = 0  # no key
FOLLOWED = 48  # edges of a task whose targets are prefetched
CACHED_TASKS = 100_000  # so few stay in a processor's cache, and prefetching them would only cost time
DRAINED, PAUSED, OVERFLOWED = range(3)

u32, i64 = np.uint32, np.int64
PE = record_type(
    wake=i64,
    free=i64,  # the end of its task, or of the sending after it
    running=i64,
    idle_since=i64,
    start=i64,
    work=i64,
    # Two heaps: the instances that are there by `free`, by priority, and those that come later, by time.
    ready=u32,
    ready_size=u32,
    coming=u32,
    coming_size=u32,
)
STATUS = record_type(end=i64, done=i64, messages=i64, runs=i64, sends=i64, overflowed=i64, seed=i64, headroom=i64)


class State(NamedTuple):
    status: Any
    pes: Any
    tables: Tables
    fabric: Fabric
    calendar: Calendar
    queues: Queues
    spilled: joins.Joins
    tally: Any
    traced: NDArray[np.bool_]
    runs: Any
    sends: Any


@hot_kernel
def advance(state: State, starts: NDArray[np.int64], effort: int) -> int:
    """Make the keys `starts` ready, and run until the window drains, about `effort` instances and messages are done,
    or a queue needs more room.
    """
    status = state.status[0]
    for key in starts:
        _become_ready(state, _task(key), key % KEY, 0, 0, 0)
    stop = status.done + status.messages + effort
    while not status.overflowed:
        calendar, spilled, queues = crowded(state)
        if calendar | spilled | queues or status.done + status.messages >= stop:
            return PAUSED
        now, turn = pop(state.calendar)
        if turn < 0:
            return DRAINED
        if len(state.tables.tasks) > CACHED_TASKS:
            _look_ahead(state)
        if turn < KEY and state.pes[turn].wake != now:  # the PE has been woken earlier since
            continue
        key = state.pes[turn].running if turn < KEY else turn
        free = _release(state, _task(key), key % KEY, now) if key != IDLE else now
        if turn < KEY:
            _schedule(state, turn, now, free)
    return OVERFLOWED


@jit_inline
def crowded(state: State) -> tuple[bool, bool, bool]:
    """Whether one more task's edges might not fit in the calendar, the spilled joins and the PEs' queues."""
    headroom, events = state.status[0].headroom, state.calendar.head[0]
    return (
        events.near + events.far + RING + headroom >= len(state.calendar.heap),
        state.spilled.head[0].live + headroom >= len(state.spilled.rows),
        rows_needed(state.queues, headroom) > len(state.queues.items),
    )


@jit_inline
def _schedule(state: State, number: int, now: int, free: int) -> None:
    """Let a PE, which has sent all by `free`, start its next task or sleep until it can."""
    pe, queues, tables = state.pes[number], state.queues, state.tables
    if pe.running != IDLE:
        _observe(state, number, now, free)
    pe.running, pe.free, pe.wake = IDLE, free, NEVER
    while pe.coming_size and queues.items[pe.coming + 1].ready <= free:
        item = queues.items[pe.coming + 1]
        _enqueue(state, pe, _task(item.key), item.key % KEY, item.ready, item.receive_overhead)
        drop_first(queues, pe.coming, pe.coming_size)
        pe.coming_size -= 1
    if not pe.ready_size:
        if not pe.coming_size:
            return
        pe.wake = queues.items[pe.coming + 1].ready
    elif free > now:
        pe.wake = free
    else:
        item = queues.items[pe.ready + 1]
        task = _task(item.key)
        pe.running, pe.start = item.key, now
        pe.work = now + tables.groups[tables.tasks[task].group].overhead + item.receive_overhead
        pe.wake = pe.free = pe.work + _duration(state, task, item.key % KEY)
        drop_first(queues, pe.ready, pe.ready_size)
        pe.ready_size -= 1
    _push(state, pe.wake, number, now)


@jit_inline
def _push(state: State, time: int, turn: int, now: int) -> None:
    if now <= time <= CLOCK_LIMIT:
        push(state.calendar, time, turn)
    else:
        state.status[0].overflowed = True


@jit_inline
def _task(key: int) -> int:
    return (key >> 32) - 1 & KEY - 1  # the mask shows the compiler that it isn't negative


@jit_inline
def _row(tables: Tables, task: int, instance: int) -> int:
    return tables.groups[tables.tasks[task].group].first_instance + instance


@jit_inline
def _duration(state: State, task: int, instance: int) -> int:
    record, scale = state.tables.tasks[task], state.tables.instances[_row(state.tables, task, instance)].scale
    jitter = state.tables.groups[record.group].jitter
    if jitter:
        scale *= 1 + jitter * draw(state.status[0].seed, task, instance)
    return int(record.cost * scale)


@jit_inline
def _release(state: State, task: int, instance: int, now: int) -> int:
    tables, status = state.tables, state.status[0]
    source = tables.tasks[task]
    clock = left = now
    for index in range(as_int64(source.first_edge), as_int64(source.end_edge)):
        edge = tables.edges[index]
        channel, target = tables.channels[edge.channel], as_int64(edge.target)
        firing = tables.firings[channel.first_firing + instance]
        if firing.to < 0:
            continue
        if channel.kind == MESSAGE:
            nbytes, ends = int(edge.bytes * firing.scale), (as_int64(source.pe), as_int64(tables.tasks[target].pe))
            clock, left, arrival, owed = send(state.fabric, tables.tiers, channel, ends, nbytes, now, clock)
            status.overflowed |= arrival > CLOCK_LIMIT
            status.messages += channel.counted
            if status.sends < len(state.sends) and state.traced[source.pe]:
                row = state.sends[status.sends]
                row.source, row.source_instance, row.target, row.target_instance = task, instance, target, firing.to
                row.bytes, row.departure, row.arrival = nbytes, clock, arrival
                status.sends += 1
        else:
            arrival, owed = clock if channel.kind == SIGNAL else left, 0
        _deliver(state, target, firing.to % KEY, arrival, owed, now)
    source.completed += 1
    status.done += 1
    status.end = max(status.end, clock)
    watch = tables.instances[_row(tables, task, instance)]
    watch.end = max(watch.end, clock)
    return clock


@jit_inline
def _deliver(state: State, task: int, instance: int, ready: int, owed: int, now: int) -> None:
    """Add an arrival to an instance's join, which is kept in the task's record if there is room."""
    record, key = state.tables.tasks[task], (task + 1) * KEY + instance
    if record.missing and record.instance == instance:
        missing, ready, owed = record.missing - 1, max(ready, record.ready), owed + record.receive_overhead
        record.missing = 0
    else:
        missing = state.tables.inputs[record.first_input + instance] - 1
        index = joins.remove(state.spilled, key) if record.spilled and missing else joins.NONE
        if index != joins.NONE:
            join = state.spilled.rows[index]
            missing, ready, owed = join.missing - 1, max(ready, join.ready), owed + join.receive_overhead
            record.spilled -= 1
    if not missing:
        _become_ready(state, task, instance, ready, owed, now)
    elif not record.missing:
        record.instance, record.missing, record.ready, record.receive_overhead = instance, missing, ready, owed
    else:
        joins.put(state.spilled, key, missing, ready, owed)
        record.spilled += 1


@jit_inline
def _become_ready(state: State, task: int, instance: int, ready: int, owed: int, now: int) -> None:
    record, key = state.tables.tasks[task], (task + 1) * KEY + instance
    group, pe = state.tables.groups[record.group], state.pes[record.pe]
    if not group.on_core:
        time, turn = ready + group.overhead + owed + _duration(state, task, instance), key
    else:
        if ready <= max(now, pe.free):
            _enqueue(state, pe, task, instance, ready, owed)
        else:
            pe.coming = insert(state.queues, pe.coming, pe.coming_size, 0, ready, key, owed)
            pe.coming_size += 1
        time, turn = max(ready, pe.free), as_int64(record.pe)
        if pe.running != IDLE or time >= pe.wake:
            return
        pe.wake = time
    _push(state, time, turn, now)


@jit_inline
def _enqueue(state: State, pe: Any, task: int, instance: int, ready: int, owed: int) -> None:
    priority = state.tables.tasks[task].priority + state.tables.instances[_row(state.tables, task, instance)].priority
    pe.ready = insert(state.queues, pe.ready, pe.ready_size, priority, ready, (task + 1) * KEY + instance, owed)
    pe.ready_size += 1


@jit_inline
def _observe(state: State, number: int, end: int, free: int) -> None:
    pe, status = state.pes[number], state.status[0]
    task, instance = _task(pe.running), pe.running % KEY
    tally, weight = state.tally[task], state.tables.instances[_row(state.tables, task, instance)].weight
    tally.waited += (pe.start - pe.idle_since) * weight
    tally.received += (pe.work - pe.start) * weight
    tally.busy += (end - pe.work) * weight
    tally.sent += (free - end) * weight
    pe.idle_since = free
    if status.runs < len(state.runs) and state.traced[number]:
        row = state.runs[status.runs]
        row.task, row.instance, row.start, row.work, row.end, row.free = task, instance, pe.start, pe.work, end, free
        status.runs += 1


@jit_inline
def _look_ahead(state: State) -> None:
    """Fetch what the coming events will touch, one pointer deeper the nearer they are, so that cache misses overlap."""
    tables, items, calendar = state.tables, state.queues.items, state.calendar
    prefetch(state.pes, peek(calendar, 15))

    number, task = _coming(state, 12)
    pe = state.pes[number]
    prefetch(tables.tasks, task)
    prefetch(state.tally, task)
    prefetch(items, pe.coming)
    prefetch_ends(state.queues, as_int64(pe.ready), as_int64(pe.ready_size))

    number, task = _coming(state, 9)
    pe = state.pes[number]
    prefetch(tables.edges, tables.tasks[task].first_edge)
    prefetch(tables.edges, tables.tasks[task].end_edge - 1)
    prefetch(tables.tasks, _task(items[pe.ready + 1].key))
    prefetch(tables.tasks, _task(items[pe.coming + 1].key))
    prefetch_path(state.queues, as_int64(pe.ready), as_int64(pe.ready_size), 2)

    number, task = _coming(state, 6)
    prefetch_path(state.queues, as_int64(state.pes[number].ready), as_int64(state.pes[number].ready_size), 4)
    first = as_int64(tables.tasks[task].first_edge)
    for index in range(first, min(as_int64(tables.tasks[task].end_edge), first + FOLLOWED)):
        prefetch(tables.tasks, tables.edges[index].target)

    for index in _messages(tables, _coming(state, 3)[1]):
        prefetch(state.pes, tables.tasks[tables.edges[index].target].pe)

    for index in _messages(tables, _coming(state, 1)[1]):
        pe = state.pes[tables.tasks[tables.edges[index].target].pe]
        prefetch(items, pe.coming)
        prefetch(items, pe.ready)
        prefetch(items, pe.ready + pe.ready_size + 1)


@jit_inline
def _messages(tables: Tables, task: int) -> range:
    """The first edges of a task, if it starts by sending. Signals stay on its own PE, which is in cache already."""
    first, end = as_int64(tables.tasks[task].first_edge), as_int64(tables.tasks[task].end_edge)
    sends = first < end and tables.channels[tables.edges[first].channel].kind == MESSAGE
    return range(first, min(end, first + FOLLOWED) if sends else first)


@jit_inline
def _coming(state: State, distance: int) -> tuple[int, int]:
    """The PE and the task of an event further down the line; the first of each stands in where it has none."""
    turn = peek(state.calendar, distance)
    number = turn if turn < KEY else 0
    return number, _task(max(state.pes[number].running if turn < KEY else turn, KEY))
