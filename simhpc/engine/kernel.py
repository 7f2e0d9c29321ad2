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
from simhpc.engine.calendar import Calendar, peek, pop, push, waiting
from simhpc.engine.model import Message, interrupted, uniform_draw
from simhpc.engine.queues import Queues, before, drop_first, insert, move, prefetch_ends, prefetch_path, rows_needed
from simhpc.engine.tables import MESSAGE_EDGE, SIGNAL_EDGE, Tables
from simhpc.engine.transport import Fabric, send
from simhpc.program.graph import CLOCK_LIMIT

NEVER = np.iinfo(np.int64).max
KEY = 1 << 32
IDLE = 0  # no key
PREFETCHED_EDGES = 48  # edges of a task whose targets are prefetched
CACHED_TASKS = 100_000  # Up to this many stay in a processor's cache, and prefetching would only cost time.
FINISHED, PAUSED, OVERFLOWED = range(3)

u32, i64 = np.uint32, np.int64
PE = record_type(
    wake=i64,  # the time of its live event
    free=i64,  # the end of its task, or of the sending after it
    running=i64,  # a key
    idle_since=i64,
    start=i64,  # when the running task began to receive
    work=i64,  # and to work
    # Two heaps: the instances that it has seen to be ready, by priority, and the others, by time.
    ready=u32,
    ready_size=u32,
    coming=u32,
    coming_size=u32,
)
STATUS = record_type(
    **dict.fromkeys(["end", "done", "messages", "overflowed", "seed", "headroom", "turn"], i64),
    **dict.fromkeys(["runs", "sends", "endings", "deliveries"], i64),  # the rows that are in use
)


class EngineState(NamedTuple):
    status: Any
    pes: Any
    tables: Tables
    fabric: Fabric
    calendar: Calendar
    queues: Queues
    front: Any  # one item, which often runs at once and so never enters a queue
    spilled: joins.Joins
    tally: Any
    traced: NDArray[np.bool_]
    runs: Any
    sends: Any
    endings: Any  # empty without an observer
    deliveries: Any


@hot_kernel
def advance(state: EngineState, starts: NDArray[np.int64], budget: int) -> int:
    """Make the instances with the keys `starts` ready, and run until no event is left.

    It pauses after about `budget` instances and messages, when a queue needs more room, and when the log is full.
    """
    status = state.status[0]
    status.turn = -1  # that of no PE
    for key in starts:
        earliest = 0 if key % KEY else state.tables.tasks[_task(key)].ready
        _become_ready(state, _task(key), key % KEY, earliest, 0, 0)
    stop = status.done + status.messages + budget
    while not status.overflowed:
        calendar, spilled, queues = nearly_full(state)
        if calendar | spilled | queues | _log_is_full(state) or status.done + status.messages >= stop:
            return PAUSED
        now, turn = pop(state.calendar)
        if turn < 0:
            return FINISHED
        if len(state.tables.tasks) > CACHED_TASKS:
            _look_ahead(state)
        if turn < KEY and state.pes[turn].wake != now:  # The event is stale: the PE was woken earlier.
            continue
        status.turn, key = turn, state.pes[turn].running if turn < KEY else turn
        free = _release(state, _task(key), key % KEY, now) if key != IDLE else now
        if turn < KEY:
            _schedule(state, turn, now, free)
    return OVERFLOWED


@jit_inline
def nearly_full(state: EngineState) -> tuple[bool, bool, bool]:
    """Whether one more task's edges might not fit in the calendar, the spilled joins and the PEs' queues."""
    headroom = state.status[0].headroom
    return (
        waiting(state.calendar) + headroom >= len(state.calendar.heap),
        state.spilled.head[0].live + headroom >= len(state.spilled.rows),
        rows_needed(state.queues, headroom) > len(state.queues.items),
    )


@jit_inline
def _log_is_full(state: EngineState) -> bool:
    status, rows = state.status[0], len(state.endings)
    return rows > 0 and (status.endings == rows or status.deliveries + status.headroom > len(state.deliveries))


@jit_inline
def _schedule(state: EngineState, number: int, now: int, free: int) -> None:
    """Let a PE, whose sends end at `free`, start its next task or sleep until it can."""
    pe, queues, tables, front = state.pes[number], state.queues, state.tables, state.front[0]
    if pe.running != IDLE:
        _observe(state, number, now, free)
    pe.running, pe.free, pe.wake = IDLE, free, NEVER
    while free == now and pe.coming_size and queues.items[pe.coming + 1].ready <= now:
        item = queues.items[pe.coming + 1]
        _offer(state, pe, _task(item.key), item.key % KEY, item.ready, item.receive_overhead)
        drop_first(queues, pe.coming, pe.coming_size)
        pe.coming_size -= 1
    if front.key != IDLE and (
        free > now or (pe.ready_size and not before(front.priority, front.ready, front.key, queues.items[pe.ready + 1]))
    ):
        _enqueue(state, pe, front.priority, front.ready, front.key, front.receive_overhead)
        front.key = IDLE
    if front.key == IDLE and not pe.ready_size:
        if not pe.coming_size:
            return
        pe.wake = max(queues.items[pe.coming + 1].ready, free)
    elif free > now:
        pe.wake = free
    else:
        if front.key == IDLE:
            move(queues.items[pe.ready + 1], front)
            drop_first(queues, pe.ready, pe.ready_size)
            pe.ready_size -= 1
        task = _task(front.key)
        pe.running, pe.start = front.key, now
        pe.work = now + tables.groups[tables.tasks[task].group].overhead + front.receive_overhead
        pe.wake = pe.free = pe.work + _duration(state, task, front.key % KEY)
        front.key = IDLE
    _push(state, pe.wake, number, now)


@jit_inline
def _push(state: EngineState, time: int, turn: int, now: int) -> None:
    if now <= time <= CLOCK_LIMIT:
        push(state.calendar, time, turn)
    else:
        state.status[0].overflowed = True


@jit_inline
def _task(key: int) -> int:
    return (key >> 32) - 1 & KEY - 1  # The mask shows the compiler that it isn't negative.


@jit_inline
def _key(task: int, instance: int) -> int:
    return (task + 1) * KEY + instance


@jit_inline
def _instance(tables: Tables, task: int, instance: int) -> Any:
    return tables.instances[tables.groups[tables.tasks[task].group].first_instance + instance]


@jit_inline
def _duration(state: EngineState, task: int, instance: int) -> int:
    record, own = state.tables.tasks[task], _instance(state.tables, task, instance)
    group = state.tables.groups[record.group]
    first = group.first_variation + as_int64(group.stride) * task
    seed, drawer = (group.seed, as_int64(record.pe)) if group.seed else (state.status[0].seed, task)
    chance, number = 0.0, 0
    for row in range(first, first + as_int64(group.variations)):
        variation = state.tables.variations[row]
        for _ in range(variation.draws):
            chance += variation.share * uniform_draw(seed, drawer, own.iteration, number)
            number += 1
    scale = own.scale
    if group.scale_row:
        scale = state.tables.scales[group.first_scale + as_int64(group.scale_row) * instance + task]
    work = int(record.cost * (scale * (1 + chance)))
    if group.interval and work:
        return interrupted(work, group.interval, group.duration, seed, drawer, own.iteration)
    return work


@jit_inline
def _release(state: EngineState, task: int, instance: int, now: int) -> int:
    """Follow the edges of an instance that ends now. Returns when its last message is handed over."""
    tables, status = state.tables, state.status[0]
    source, own = tables.tasks[task], _instance(tables, task, instance)
    clock = left = now
    queued, remote, first_delivery = 0, False, status.deliveries
    for index in range(as_int64(source.first_edge), as_int64(source.end_edge)):
        edge = tables.edges[index]
        channel, target = tables.channels[edge.channel], as_int64(edge.target)
        firing = tables.firings[channel.first_firing + instance]
        if firing.to < 0:
            continue
        if channel.kind == MESSAGE_EDGE:
            nbytes = int(edge.bytes * firing.scale)
            message = Message(as_int64(source.pe), as_int64(tables.tasks[target].pe), nbytes, now, own.weight)
            clock, left, arrival, queued, receive_overhead = send(state.fabric, tables.tiers, channel, message, clock)
            status.overflowed |= arrival > CLOCK_LIMIT
            status.messages += channel.counted
            if status.sends < len(state.sends) and state.traced[source.pe]:
                row = state.sends[status.sends]
                row.source, row.source_instance, row.target, row.target_instance = task, instance, target, firing.to
                row.bytes, row.departure, row.arrival = nbytes, clock, arrival
                status.sends += 1
        else:
            arrival = clock if channel.kind == SIGNAL_EDGE else left
            receive_overhead = 0
        _deliver(state, target, firing.to % KEY, arrival, receive_overhead, now)
        if len(state.endings):
            delivery = state.deliveries[status.deliveries]
            delivery.target, delivery.instance, delivery.is_message = target, firing.to, channel.kind == MESSAGE_EDGE
            delivery.departure, delivery.arrival = clock, arrival
            if delivery.is_message:
                remote = state.fabric.node_of[source.pe] != state.fabric.node_of[tables.tasks[target].pe]
            delivery.queued, delivery.remote = (0, False) if channel.kind == SIGNAL_EDGE else (queued, remote)
            status.deliveries += 1
    if len(state.endings):
        ending, pe = state.endings[status.endings], state.pes[source.pe]
        ending.task, ending.instance, ending.weight = task, instance, own.weight
        ending.start, ending.work = (pe.start, pe.work) if tables.groups[source.group].on_core else (now, now)
        ending.end, ending.free, ending.deliveries = now, clock, status.deliveries - first_delivery
        status.endings += 1
    source.completed += 1
    status.done += 1
    status.end = max(status.end, clock)
    own.end = max(own.end, clock)
    return clock


@jit_inline
def _deliver(state: EngineState, task: int, instance: int, ready: int, receive_overhead: int, now: int) -> None:
    """Add an arrival to an instance's join, which is kept in the task's record if there is room."""
    record, key = state.tables.tasks[task], _key(task, instance)
    if record.missing and record.instance == instance:
        missing, ready = record.missing - 1, max(ready, record.ready)
        receive_overhead += record.receive_overhead
        record.missing = 0
    else:
        missing = state.tables.inputs[record.first_input + instance] - 1
        index = joins.remove(state.spilled, key) if record.spilled and missing else joins.NONE
        if index != joins.NONE:
            join = state.spilled.rows[index]
            missing, ready = join.missing - 1, max(ready, join.ready)
            receive_overhead += join.receive_overhead
            record.spilled -= 1
    if not missing:
        _become_ready(state, task, instance, ready, receive_overhead, now)
    elif not record.missing:
        record.instance, record.missing = instance, missing
        record.ready, record.receive_overhead = ready, receive_overhead
    else:
        join = state.spilled.rows[joins.add(state.spilled, key)]
        join.missing, join.ready, join.receive_overhead = missing, ready, receive_overhead
        record.spilled += 1


@jit_inline
def _become_ready(state: EngineState, task: int, instance: int, ready: int, receive_overhead: int, now: int) -> None:
    record, key = state.tables.tasks[task], _key(task, instance)
    group, pe = state.tables.groups[record.group], state.pes[record.pe]
    if not group.on_core:
        time, turn = ready + group.overhead + receive_overhead + _duration(state, task, instance), key
    else:
        if ready <= now and record.pe == state.status[0].turn:
            _offer(state, pe, task, instance, ready, receive_overhead)
            return
        pe.coming = insert(state.queues, pe.coming, pe.coming_size, 0, ready, key, receive_overhead)
        pe.coming_size += 1
        time, turn = max(ready, pe.free), as_int64(record.pe)
        if pe.running != IDLE or time >= pe.wake:
            return
        pe.wake = time
    _push(state, time, turn, now)


@jit_inline
def _offer(state: EngineState, pe: Any, task: int, instance: int, ready: int, receive_overhead: int) -> None:
    """Of the instances that get ready for the PE whose turn it is, the most urgent stays in `front` of its queue."""
    front, key = state.front[0], _key(task, instance)
    priority = state.tables.tasks[task].priority + _instance(state.tables, task, instance).priority
    if front.key == IDLE or before(priority, ready, key, front):
        priority, front.priority = front.priority, priority
        ready, front.ready = front.ready, ready
        key, front.key = front.key, key
        receive_overhead, front.receive_overhead = front.receive_overhead, receive_overhead
    if key != IDLE:
        _enqueue(state, pe, priority, ready, key, receive_overhead)


@jit_inline
def _enqueue(state: EngineState, pe: Any, priority: int, ready: int, key: int, receive_overhead: int) -> None:
    pe.ready = insert(state.queues, pe.ready, pe.ready_size, priority, ready, key, receive_overhead)
    pe.ready_size += 1


@jit_inline
def _observe(state: EngineState, number: int, end: int, free: int) -> None:
    pe, status = state.pes[number], state.status[0]
    task, instance = _task(pe.running), pe.running % KEY
    tally, weight = state.tally[task], _instance(state.tables, task, instance).weight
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
def _look_ahead(state: EngineState) -> None:
    """Fetch what the coming events will touch, one pointer deeper the nearer they are, so that cache misses overlap."""
    tables, items, calendar = state.tables, state.queues.items, state.calendar
    prefetch(state.pes, peek(calendar, 15))

    number, task = _upcoming(state, 12)
    pe = state.pes[number]
    prefetch(tables.tasks, task)
    prefetch(state.tally, task)
    prefetch(items, pe.coming)
    prefetch_ends(state.queues, as_int64(pe.ready), as_int64(pe.ready_size))

    number, task = _upcoming(state, 9)
    pe = state.pes[number]
    prefetch(tables.edges, tables.tasks[task].first_edge)
    prefetch(tables.edges, tables.tasks[task].end_edge - 1)
    prefetch(tables.tasks, _task(items[pe.ready + 1].key))
    prefetch(tables.tasks, _task(items[pe.coming + 1].key))
    prefetch_path(state.queues, as_int64(pe.ready), as_int64(pe.ready_size), 2)

    number, task = _upcoming(state, 6)
    prefetch_path(state.queues, as_int64(state.pes[number].ready), as_int64(state.pes[number].ready_size), 4)
    first = as_int64(tables.tasks[task].first_edge)
    for index in range(first, min(as_int64(tables.tasks[task].end_edge), first + PREFETCHED_EDGES)):
        prefetch(tables.tasks, tables.edges[index].target)

    for index in _leading_messages(tables, _upcoming(state, 3)[1]):
        prefetch(state.pes, _pe_to_wake(tables, index))

    for index in _leading_messages(tables, _upcoming(state, 1)[1]):
        pe = state.pes[_pe_to_wake(tables, index)]
        prefetch(items, pe.coming)
        prefetch(items, pe.coming + pe.coming_size + 1)


@jit_inline
def _pe_to_wake(tables: Tables, edge: int) -> int:
    """That of an edge's target, unless it still waits for others. Then number 0 stands in."""
    target = tables.tasks[tables.edges[edge].target]
    return as_int64(target.pe) * (target.missing <= 1)


@jit_inline
def _leading_messages(tables: Tables, task: int) -> range:
    """The first edges of a task, if it starts by sending. Signals stay on its own PE, which is in cache already."""
    first, end = as_int64(tables.tasks[task].first_edge), as_int64(tables.tasks[task].end_edge)
    sends = first < end and tables.channels[tables.edges[first].channel].kind == MESSAGE_EDGE
    return range(first, min(end, first + PREFETCHED_EDGES) if sends else first)


@jit_inline
def _upcoming(state: EngineState, distance: int) -> tuple[int, int]:
    """The PE and the task of an event further down the line. For an event without one, number 0 stands in."""
    turn = peek(state.calendar, distance)
    number = turn if turn < KEY else 0
    return number, _task(max(state.pes[number].running if turn < KEY else turn, KEY))
