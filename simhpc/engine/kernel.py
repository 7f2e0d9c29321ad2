"""The compiled event loop. It computes what `reference.py` states, with about one event for each instance: its end.

A message is no event: its arrival is known when it is sent, and goes straight into its target's join.
"""

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, hot_kernel, jit_inline
from simhpc.engine import joins
from simhpc.engine.calendar import pop, waiting
from simhpc.engine.look_ahead import look_ahead, outgrows_caches
from simhpc.engine.model import Message
from simhpc.engine.queues import rows_needed
from simhpc.engine.scheduler import become_ready, item_of, offer, schedule
from simhpc.engine.state import IDLE, INTERFACE, KEY, EngineState, instance_row, task_of
from simhpc.engine.tables import MESSAGE_EDGE, SIGNAL_EDGE
from simhpc.engine.transport import send
from simhpc.program.graph import CLOCK_LIMIT

UNCHECKED = 64  # events and edges, after which the room in the queues is checked again
FINISHED, PAUSED, OVERFLOWED = range(3)


@hot_kernel
def advance(state: EngineState, starts: NDArray[np.int64], budget: int) -> int:
    """Make the instances with the keys `starts` ready, and run until no event is left.

    It pauses after about `budget` instances and messages, when a queue needs more room, and when the log is full.
    """
    status = state.status[0]
    for key in starts:
        earliest = 0 if key % KEY else state.tables.tasks[task_of(key)].ready
        become_ready(state, item_of(state.tables, task_of(key), key % KEY, earliest, 0))
    stop, unchecked = status.done + status.messages + budget, 0
    while not status.overflowed:
        if unchecked <= 0:
            calendar, spilled, queues = nearly_full(state)
            if calendar | spilled | queues | _log_is_full(state) or status.done + status.messages >= stop:
                return PAUSED
            unchecked = UNCHECKED
        now, turn = pop(state.calendar)
        if turn < 0:
            return FINISHED
        if outgrows_caches(state):
            look_ahead(state)
        number, on_core = turn // KEY, turn < INTERFACE  # An interface has a number beyond those of all PEs.
        if on_core and state.pes[number].wake != now:  # The event is stale: the PE has thought again.
            continue
        status.now, status.acted = now, number if now > status.now else max(status.acted, number)
        key, free = state.pes[number].chosen if on_core else turn - INTERFACE, now
        unchecked -= 1
        if key != IDLE:
            record = state.tables.tasks[task_of(key)]
            unchecked -= as_int64(record.end_edge - record.first_edge)
            free = _release(state, task_of(key), key % KEY, number)
        if on_core:
            schedule(state, number, free)
    return OVERFLOWED


@jit_inline
def nearly_full(state: EngineState) -> tuple[bool, bool, bool]:
    """Whether the edges until the next check might not fit in the calendar, the spilled joins and the PEs' queues."""
    headroom = state.status[0].headroom
    return (
        waiting(state.calendar) + headroom >= len(state.calendar.heap),
        state.spilled.head[0].live + headroom >= len(state.spilled.rows),
        rows_needed(state.queues, headroom) > len(state.queues.items),
    )


@jit_inline
def _log_is_full(state: EngineState) -> bool:
    status, rows = state.status[0], len(state.endings)
    return rows > 0 and (
        status.endings + UNCHECKED > rows or status.deliveries + status.headroom > len(state.deliveries)
    )


@jit_inline
def _release(state: EngineState, task: int, instance: int, number: int) -> int:
    """Follow the edges of an instance that ends now, in the turn of PE `number`. Returns when the PE is free."""
    tables, status = state.tables, state.status[0]
    source, own = tables.tasks[task], instance_row(tables, task, instance)
    now = clock = left = status.now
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
        to = firing.to % KEY
        is_ready, ready, receive_overhead = _deliver(state, target, to, arrival, receive_overhead)
        if is_ready:
            record, item = tables.tasks[target], item_of(tables, target, to, ready, receive_overhead)
            if record.pe == number and ready <= clock and tables.groups[record.group].on_core:
                offer(state, state.pes[number], item)
            else:
                become_ready(state, item)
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
    if number == source.pe:
        _observe(state, number, task, instance, own.weight, clock)
    source.completed += 1
    status.done += 1
    status.end = max(status.end, clock)
    own.end, own.ended = max(own.end, clock), own.ended + 1
    return clock


@jit_inline
def _deliver(state: EngineState, task: int, instance: int, ready: int, receive_overhead: int) -> tuple[bool, int, int]:
    """Add an arrival to an instance's join, which is kept in the task's record if there is room.

    Returns whether that was the last, when all have arrived, and the overhead of receiving them.
    """
    record, key = state.tables.tasks[task], task * KEY + instance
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
        return True, ready, receive_overhead
    if not record.missing:
        record.instance, record.missing = instance, missing
        record.ready, record.receive_overhead = ready, receive_overhead
    else:
        join = state.spilled.rows[joins.add(state.spilled, key)]
        join.missing, join.ready, join.receive_overhead = missing, ready, receive_overhead
        record.spilled += 1
    return False, ready, receive_overhead


@jit_inline
def _observe(state: EngineState, number: int, task: int, instance: int, weight: float, free: int) -> None:
    pe, status, tally = state.pes[number], state.status[0], state.tally[task]
    end = status.now
    tally.waited += (pe.start - pe.free) * weight
    tally.received += (pe.work - pe.start) * weight
    tally.busy += (end - pe.work) * weight
    tally.sent += (free - end) * weight
    pe.free = free
    if status.runs < len(state.runs) and state.traced[number]:
        row = state.runs[status.runs]
        row.task, row.instance, row.start, row.work, row.end, row.free = task, instance, pe.start, pe.work, end, free
        status.runs += 1
