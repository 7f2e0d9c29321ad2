"""The queue of events, ordered by time and then by turn, which is an event's place among those of its instant.

Events wait unsorted in the buckets of a radix heap (Ahuja et al., 1990) of base 64, which needs no tuning to a
program's time scales and touches memory in order. The next few dozen are lined up in a ring, so that the event loop
can see what is coming. A binary heap takes events that are due among those in line, and large sets of ties.
Events in the buckets are called *far*, and those in the binary heap *near*.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, highest_bit, jit_inline, lowest_bit, record_type, records

DIGIT_BITS = 6
DIGITS = 1 << DIGIT_BITS
LEVELS = 11
CHUNK = 16  # a bucket is a linked list of chunks of this many events
MOST_SORTED = 24  # a fuller bucket is split before it is lined up
AHEAD = 16  # events kept in line
RING = 64

EVENT = record_type(time=np.int64, turn=np.int64)
BUCKET = record_type(events=np.int32, chunk=np.int32)
# An event's bucket follows from the highest digit in which its time differs from `origin`. No bucket holds an event
# before `horizon`. The ring's events are from `first` to `last`, and `near` and `far` count the others.
HEAD = record_type(
    **dict.fromkeys(("origin", "horizon", "first", "last", "near", "far", "free_chunk", "used_chunks"), np.int64)
)


class Calendar(NamedTuple):
    head: Any
    ring: Any
    heap: Any
    buckets: Any
    occupied: NDArray[np.int64]  # a bit for each bucket of a level
    chunks: Any
    next_chunk: NDArray[np.int32]


def new_calendar(capacity: int, old: Calendar | None = None) -> Calendar:
    """Room for `capacity` events, with those of `old` in it."""
    chunks = capacity // CHUNK + LEVELS * DIGITS + 2
    calendar = Calendar(
        records(HEAD, 1),
        records(EVENT, RING),
        records(EVENT, capacity),
        records(BUCKET, LEVELS * DIGITS),
        np.zeros(LEVELS, np.int64),
        records(EVENT, chunks * CHUNK),
        np.zeros(chunks, np.int32),
    )
    calendar.head.free_chunk = -1
    if old is not None:
        pairs: Iterable[tuple[Any, Any]] = zip(calendar, old, strict=True)
        for array, old_array in pairs:
            array[: len(old_array)] = old_array
    return calendar


@jit_inline
def push(calendar: Calendar, time: int, turn: int) -> None:
    if time < calendar.head[0].horizon:
        _push_near(calendar, time, turn)
    else:
        _push_far(calendar, time, turn)


@jit_inline
def pop(calendar: Calendar) -> tuple[int, int]:
    """The first event, or a time of -1 if there is none."""
    head = calendar.head[0]
    while head.far and head.last - head.first <= AHEAD and head.near <= AHEAD:
        _open_bucket(calendar)
    next_in_line = calendar.ring[head.first & RING - 1]
    if head.first < head.last and (not head.near or _before(next_in_line.time, next_in_line.turn, calendar.heap[0])):
        head.first += 1
        return next_in_line.time, next_in_line.turn
    return _pop_near(calendar) if head.near else (-1, -1)


@jit_inline
def peek(calendar: Calendar, distance: int) -> int:
    """The turn of an event that is about this far down the line, or else a stale one. It is only a hint."""
    return calendar.ring[calendar.head[0].first + distance & RING - 1].turn


@jit_inline
def _open_bucket(calendar: Calendar) -> None:
    """Empty the earliest bucket. A few events go to the ring, many ties to the heap, and others to lower levels."""
    head, level = calendar.head[0], 0
    while not calendar.occupied[level]:
        level += 1
    digit, shift = lowest_bit(calendar.occupied[level]), level * DIGIT_BITS
    calendar.occupied[level] ^= np.int64(1) << digit
    bucket = calendar.buckets[level * DIGITS + digit]
    count, chunk = as_int64(bucket.events), bucket.chunk
    bucket.events = 0
    head.far -= count
    head.origin = (head.origin >> shift & -DIGITS | digit) << shift
    few = count <= MOST_SORTED
    while count:
        filled = (count - 1) % CHUNK + 1
        for slot in range(chunk * CHUNK, chunk * CHUNK + filled):
            time, turn = calendar.chunks[slot].time, calendar.chunks[slot].turn
            if level and not few:
                _push_far(calendar, time, turn)
                continue
            head.horizon = max(head.horizon, time + 1)
            if few:
                _line_up(calendar, time, turn)
            else:
                _push_near(calendar, time, turn)
        count -= filled
        following = calendar.next_chunk[chunk]
        calendar.next_chunk[chunk], head.free_chunk = head.free_chunk, chunk
        chunk = following


@jit_inline
def _before(time: int, turn: int, other: Any) -> bool:
    return (time < other.time) | ((time == other.time) & (turn < other.turn))


@jit_inline
def _line_up(calendar: Calendar, time: int, turn: int) -> None:
    head, ring = calendar.head[0], calendar.ring
    slot = head.last
    head.last += 1
    while slot > head.first and _before(time, turn, ring[slot - 1 & RING - 1]):
        later, earlier = ring[slot & RING - 1], ring[slot - 1 & RING - 1]
        later.time, later.turn = earlier.time, earlier.turn
        slot -= 1
    ring[slot & RING - 1].time, ring[slot & RING - 1].turn = time, turn


@jit_inline
def _push_near(calendar: Calendar, time: int, turn: int) -> None:
    heap, slot = calendar.heap, calendar.head[0].near
    calendar.head[0].near += 1
    while slot and _before(time, turn, heap[(slot - 1) >> 1]):
        parent = (slot - 1) >> 1
        heap[slot].time, heap[slot].turn = heap[parent].time, heap[parent].turn
        slot = parent
    heap[slot].time, heap[slot].turn = time, turn


@jit_inline
def _pop_near(calendar: Calendar) -> tuple[int, int]:
    head, heap = calendar.head[0], calendar.heap
    first = heap[0].time, heap[0].turn
    head.near -= 1
    size, slot = head.near, 0
    time, turn = heap[size].time, heap[size].turn
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        # Past the end lies the event that is being placed, so the right child needs no check.
        child += _before(heap[child + 1].time, heap[child + 1].turn, heap[child])
        if not _before(heap[child].time, heap[child].turn, heap[size]):
            break
        heap[slot].time, heap[slot].turn = heap[child].time, heap[child].turn
        slot = child
    heap[slot].time, heap[slot].turn = time, turn
    return first


@jit_inline
def _push_far(calendar: Calendar, time: int, turn: int) -> None:
    head = calendar.head[0]
    level = highest_bit(time ^ head.origin | 1) // DIGIT_BITS
    digit = time >> level * DIGIT_BITS & DIGITS - 1
    bucket = calendar.buckets[level * DIGITS + digit]
    slot = bucket.events % CHUNK
    if slot == 0:
        chunk = head.free_chunk
        if chunk >= 0:
            head.free_chunk = calendar.next_chunk[chunk]
        else:
            chunk = head.used_chunks
            head.used_chunks += 1
        calendar.next_chunk[chunk], bucket.chunk = bucket.chunk, chunk
        calendar.occupied[level] |= np.int64(1) << digit
    event = calendar.chunks[bucket.chunk * CHUNK + slot]
    event.time, event.turn = time, turn
    bucket.events += 1
    head.far += 1
