"""Which instance a PE runs next, and when it ends.

The start of a task is no event. A PE chooses its next one as soon as it can, and thinks again if a better one turns up
in time. Its one live event is the end of the chosen task, or else the instant at which it must still choose.
"""

from typing import Any

from simhpc.compiled import as_int64, jit_inline
from simhpc.engine.calendar import push
from simhpc.engine.model import interrupted, uniform_draw
from simhpc.engine.queues import Item, before, insert, read, replace_first, write
from simhpc.engine.state import IDLE, INTERFACE, KEY, NEVER, EngineState, instance_row, task_of
from simhpc.engine.tables import Tables
from simhpc.program.graph import CLOCK_LIMIT

# The fields of an item. In the heap `coming`, the first two are swapped.
PRIORITY, READY, ITS_KEY, RECEIVE_OVERHEAD = range(4)


@jit_inline
def item_of(tables: Tables, task: int, instance: int, ready: int, receive_overhead: int) -> Item:
    priority = tables.tasks[task].priority + instance_row(tables, task, instance).priority
    return priority, ready, task * KEY + instance, receive_overhead


@jit_inline
def become_ready(state: EngineState, item: Item) -> None:
    """For any instance but those that go to `offer`."""
    tables, status, key = state.tables, state.status[0], item[ITS_KEY]
    record = tables.tasks[task_of(key)]
    group, number = tables.groups[record.group], as_int64(record.pe)
    if not group.on_core:
        _push(state, item[READY] + group.overhead + item[RECEIVE_OVERHEAD] + _duration(state, key), INTERFACE + key)
        return
    pe = state.pes[number]
    start, is_first = max(item[READY], pe.free), pe.wake == NEVER
    if start <= pe.start and pe.chosen != IDLE and (status.now < pe.start or status.acted < number):  # not yet begun
        rival = _chosen_item(tables, pe)
        is_first = start < pe.start or before(item, rival)
        if is_first:
            _wait(state, pe, rival)
    if is_first and start > status.now:
        _choose(state, pe, item, start)
    else:
        _wait(state, pe, item)
        if not is_first:
            return
        pe.chosen, pe.wake = IDLE, start  # Others may get ready at this instant, so it chooses in its turn.
    _push(state, pe.wake, number * KEY + task_of(key))


@jit_inline
def offer(state: EngineState, pe: Any, item: Item) -> None:
    """An instance for the PE whose turn it is, ready by the time it is free. The most urgent stays in `front`."""
    front = read(state.front[0])
    if front[ITS_KEY] == IDLE or before(item, front):
        write(state.front[0], item)
        item = front
    if item[ITS_KEY] != IDLE:
        pe.ready = insert(state.queues, pe.ready, pe.ready_size, item)
        pe.ready_size += 1


@jit_inline
def schedule(state: EngineState, number: int, free: int) -> None:
    """Let a PE choose the most urgent instance that is ready when it is `free`, or else the next to come."""
    pe, queues, front, items = state.pes[number], state.queues, state.front[0], state.queues.items
    while pe.coming_size and (items[pe.coming + 1].first <= free or (front.key == IDLE and not pe.ready_size)):
        item = _swapped(read(items[pe.coming + 1]))
        pe.coming_size -= 1
        replace_first(queues, pe.coming, pe.coming_size, read(items[pe.coming + pe.coming_size + 1]))
        offer(state, pe, item)
    item, front.key = read(front), IDLE
    if pe.ready_size and (item[ITS_KEY] == IDLE or before(read(items[pe.ready + 1]), item)):
        if item[ITS_KEY] == IDLE:
            item = read(items[pe.ready + pe.ready_size])
            pe.ready_size -= 1
        item, replacement = read(items[pe.ready + 1]), item
        replace_first(queues, pe.ready, pe.ready_size, replacement)
    if item[ITS_KEY] == IDLE:
        pe.chosen, pe.wake = IDLE, NEVER
    else:
        _choose(state, pe, item, max(item[READY], free))
        _push(state, pe.wake, number * KEY + task_of(pe.chosen))


@jit_inline
def _wait(state: EngineState, pe: Any, item: Item) -> None:
    pe.coming = insert(state.queues, pe.coming, pe.coming_size, _swapped(item))
    pe.coming_size += 1


@jit_inline
def _swapped(item: Item) -> Item:
    return item[1], item[0], item[2], item[3]


@jit_inline
def _choose(state: EngineState, pe: Any, item: Item, start: int) -> None:
    pe.chosen, pe.ready_at, pe.start = item[ITS_KEY], item[READY], start
    pe.work = start + _overhead(state.tables, pe.chosen) + item[RECEIVE_OVERHEAD]
    pe.wake = pe.work + _duration(state, pe.chosen)


@jit_inline
def _chosen_item(tables: Tables, pe: Any) -> Item:
    receive_overhead = pe.work - pe.start - _overhead(tables, pe.chosen)
    return item_of(tables, task_of(pe.chosen), pe.chosen % KEY, pe.ready_at, receive_overhead)


@jit_inline
def _overhead(tables: Tables, key: int) -> int:
    return tables.groups[tables.tasks[task_of(key)].group].overhead


@jit_inline
def _duration(state: EngineState, key: int) -> int:
    task, instance = task_of(key), key % KEY
    record, own = state.tables.tasks[task], instance_row(state.tables, task, instance)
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
def _push(state: EngineState, time: int, turn: int) -> None:
    if state.status[0].now <= time <= CLOCK_LIMIT:
        push(state.calendar, time, turn)
    else:
        state.status[0].overflowed = True
