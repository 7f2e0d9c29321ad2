"""Following the engine's log: the kernel that grows the chains, explains each wait, and keeps the ideal clocks.

An instance's *ideal* end is when it would end if messages and the library took no time. All its inputs are in the log
before it is, so the replay on an ideal network takes no second simulation.
"""

from typing import Any, NamedTuple

import numpy as np

from simhpc.compiled import as_int64, cache_line_type, hot_kernel, jit_inline
from simhpc.compiled.instructions import prefetch
from simhpc.engine import joins
from simhpc.runtime.causes.chains import attach, since

u32, i64 = np.uint32, np.int64
TASK_ROLE = np.dtype(  # without padding, as there are millions
    [
        ("site", u32),
        ("pe", u32),
        ("own_share", np.float32),  # of its busy time; the rest is the library's
        ("counts", np.float32),  # how much its wait does. The measured time ends with the last task that counts at all.
        ("on_core", np.bool_),
        ("ignored", np.bool_),  # it only holds others back until a given time
    ]
)
CORE = cache_line_type(
    last=i64,  # the link of its latest task
    free=i64,
    ideal_start=i64,
    ideal_free=i64,  # the end of its latest work
    ideal_clock=i64,  # and of its latest task
    ideal_seen=np.float64,  # how far that clock has moved, each instance counted with its weight
)
# The latest delivery so far to an instance that has not yet ended.
AWAITED = cache_line_type(
    key=i64,
    arrival=i64,
    departure=i64,
    queued=i64,
    ideal=i64,
    following=np.int32,
    cause=u32,
    from_message=np.bool_,
    remote=np.bool_,
)
FOR_A_MESSAGE, FOR_A_SIGNAL, IN_TRANSFER, IN_CONTENTION = range(4)  # the columns of `waits`
AHEAD = 16  # rows of the log


class Following(NamedTuple):
    roles: Any
    cores: Any  # with one more row, whose `last` and `free` are those of the last task that counts
    links: Any
    awaited: joins.Joins
    waits: Any  # picoseconds, with a row for each site
    origin: int  # the chains' time at the start of the segment


@hot_kernel
def follow(state: Following, first_link: int, endings: Any, deliveries: Any) -> int:
    """Add a link for each of the `endings`, and return how many there then are."""
    index, row = first_link, 0
    for number in range(len(endings)):
        if number + AHEAD < len(endings):
            _look_ahead(state, endings, number)
        ending = endings[number]
        role = state.roles[ending.task]
        if not role.ignored:
            ideal = _add_link(state, index, ending, role)
            for own in range(row, row + as_int64(ending.deliveries)):
                if own + 2 * AHEAD < len(deliveries):
                    joins.prefetch_chain(state.awaited, _key_of(deliveries[own + 2 * AHEAD]))
                    joins.prefetch_row(state.awaited, _key_of(deliveries[own + AHEAD]))
                _note_delivery(state, index, deliveries[own], ideal)
            index += 1
        row += as_int64(ending.deliveries)
    return index


@jit_inline
def _add_link(state: Following, index: int, ending: Any, role: Any) -> int:
    """Returns its ideal end."""
    links, core, link = state.links, state.cores[role.pe], state.links[index]
    found = joins.remove(state.awaited, _key(ending.task, ending.instance))
    latest = state.awaited.rows[found]  # the row NONE is all zeros
    link.needs_parent = found != joins.NONE and (latest.arrival >= core.free or not role.on_core)
    parent, ready, wire, queue = core.last, core.free, 0, 0
    if link.needs_parent:
        parent, ready = as_int64(latest.cause), latest.arrival
        travel = max(latest.arrival - latest.departure, 0)
        queue = min(latest.queued, travel)
        wire = travel - queue
    if role.on_core:
        queue += ending.start - ready  # Only a timetable holds a ready task back, when its adapter is taken.
    else:
        wire += max(ending.end - ready, 0)
    work = int((ending.end - ending.work) * np.float64(role.own_share))

    attach(links, index, parent)
    above = links[parent]
    link.end, link.worked, link.queued = state.origin + ending.end, above.worked + work, above.queued + queue
    link.pe, link.site, link.message_site, link.on_core = role.pe, role.site, role.site, role.on_core
    link.wire, link.weight, link.from_message = wire, ending.weight, latest.from_message
    link.remote = latest.remote or (ending.end > ready and not role.on_core)  # such as a collective in the routers
    final = state.cores[len(state.cores) - 1]
    if role.counts and ending.free >= final.free:
        final.last, final.free = index, ending.free

    ideal = max(latest.ideal, core.ideal_start)
    if work:
        ideal = core.ideal_free = max(ideal, core.ideal_free) + work
    if role.on_core:
        weight, waited = np.float64(ending.weight) * role.counts, ending.start - core.free
        if waited and weight:
            late, queued = since(links, parent, state.origin + core.free)
            queued += min(queue, waited)
            state.waits[role.site, FOR_A_MESSAGE if latest.from_message else FOR_A_SIGNAL] += weight * late
            state.waits[role.site, IN_TRANSFER] += weight * (waited - late - queued)
            state.waits[role.site, IN_CONTENTION] += weight * queued
        if role.counts:
            core.ideal_seen += np.float64(ending.weight) * max(ideal - core.ideal_clock, 0)
        core.last, core.free, core.ideal_clock = index, ending.free, max(ideal, core.ideal_clock)
    return ideal


@jit_inline
def _note_delivery(state: Following, cause: int, delivery: Any, ideal: int) -> None:
    key = _key_of(delivery)
    found = joins.find(state.awaited, key)
    is_first = found == joins.NONE
    latest = state.awaited.rows[joins.add(state.awaited, key) if is_first else found]
    latest.ideal = ideal if is_first else max(latest.ideal, ideal)
    if is_first or delivery.arrival > latest.arrival:
        source = state.links[cause]
        latest.arrival, latest.departure, latest.queued = delivery.arrival, delivery.departure, delivery.queued
        latest.cause, latest.remote = cause, delivery.remote
        latest.from_message = delivery.is_message if source.on_core else source.from_message


@jit_inline
def _key(task: int, instance: int) -> int:
    return as_int64(task) << 32 | as_int64(instance)


@jit_inline
def _key_of(delivery: Any) -> int:
    return _key(delivery.target, delivery.instance)


@jit_inline
def _look_ahead(state: Following, endings: Any, number: int) -> None:
    """Fetch what the coming rows will touch, one pointer deeper the nearer they are."""
    ending = endings[number + AHEAD]
    prefetch(state.roles, ending.task)
    joins.prefetch_chain(state.awaited, _key(ending.task, ending.instance))
    ending = endings[number + AHEAD // 2]
    prefetch(state.cores, state.roles[ending.task].pe)
    joins.prefetch_row(state.awaited, _key(ending.task, ending.instance))
    ending = endings[number + AHEAD // 4]
    prefetch(state.links, joins.first_row(state.awaited, _key(ending.task, ending.instance)).cause)
    ending = endings[number + AHEAD // 8]
    prefetch(state.links, state.links[joins.first_row(state.awaited, _key(ending.task, ending.instance)).cause].parent)
