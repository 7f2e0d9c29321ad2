"""The queue of events, ordered by time and then by turn.

The nearest few are in a binary heap. The others wait unsorted in the buckets of a radix heap (Ahuja et al., 1990) of
base 64, which needs no tuning to a program's time scales, and touches memory in order where a big heap would not.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import highest_bit, inlined, lowest_bit, record_type, records

DIGIT_BITS = 6
DIGITS = 1 << DIGIT_BITS
LEVELS = 11
CHUNK = 16  # a bucket is a linked list of chunks of this many events
BATCH = 48  # a fuller bucket is split, not moved to the heap

EVENT = record_type(time=np.int64, turn=np.int64)
BUCKET = record_type(events=np.int32, chunk=np.int32)
# Buckets are placed by where a time differs from `origin`. The heap has the events before `horizon`.
HEAD = record_type(
    origin=np.int64, horizon=np.int64, near=np.int64, far=np.int64, free_chunk=np.int64, used_chunks=np.int64
)


class Calendar(NamedTuple):
    head: Any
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
        records(EVENT, capacity),
        records(BUCKET, LEVELS * DIGITS),
        np.zeros(LEVELS, np.int64),
        records(EVENT, chunks * CHUNK),
        np.zeros(chunks, np.int32),
    )
    calendar.head.free_chunk = -1
    for grown, part in zip(calendar, old or (), strict=False):
        grown[: len(part)] = part
    return calendar


@inlined
def push(calendar: Calendar, time: int, turn: int) -> None:
    if time < calendar.head[0].horizon:
        _push_near(calendar, time, turn)
    else:
        _push_far(calendar, time, turn)


@inlined
def pop(calendar: Calendar) -> tuple[int, int]:
    """The first event. The heap must not be empty: see `refill`."""
    head, heap = calendar.head[0], calendar.heap
    first = heap[0].time, heap[0].turn
    head.near -= 1
    size, place = head.near, 0
    time, turn = heap[size].time, heap[size].turn
    while 2 * place + 1 < size:
        child = 2 * place + 1
        # Past the end lies the event that is being placed, so the right child needs no check.
        child += _before(heap[child + 1].time, heap[child + 1].turn, heap[child])
        if not _before(heap[child].time, heap[child].turn, heap[size]):
            break
        heap[place].time, heap[place].turn = heap[child].time, heap[child].turn
        place = child
    heap[place].time, heap[place].turn = time, turn
    return first


@inlined
def refill(calendar: Calendar) -> None:
    """Move the next events, if there are any, into the empty heap."""
    head = calendar.head[0]
    while head.far and not head.near:
        level = 0
        while not calendar.occupied[level]:
            level += 1
        bits, shift = calendar.occupied[level], level * DIGIT_BITS
        digit = lowest_bit(bits)
        calendar.occupied[level] ^= np.int64(1) << digit
        bucket = calendar.buckets[level * DIGITS + digit]
        count, chunk = np.int64(bucket.events), bucket.chunk
        bucket.events = 0
        head.far -= count
        head.origin = (head.origin >> shift & -DIGITS | digit) << shift
        split = level > 0 and count > BATCH
        while count:
            filled = (count - 1) % CHUNK + 1
            for place in range(chunk * CHUNK, chunk * CHUNK + filled):
                event = calendar.chunks[place]
                if split:
                    _push_far(calendar, event.time, event.turn)
                else:
                    _push_near(calendar, event.time, event.turn)
                    head.horizon = max(head.horizon, event.time + 1)
            count -= filled
            following = calendar.next_chunk[chunk]
            calendar.next_chunk[chunk], head.free_chunk = head.free_chunk, chunk
            chunk = following


@inlined
def _before(time: int, turn: int, other: Any) -> bool:
    return (time < other.time) | ((time == other.time) & (turn < other.turn))


@inlined
def _push_near(calendar: Calendar, time: int, turn: int) -> None:
    heap, place = calendar.heap, calendar.head[0].near
    calendar.head[0].near += 1
    while place and _before(time, turn, heap[(place - 1) >> 1]):
        parent = (place - 1) >> 1
        heap[place].time, heap[place].turn = heap[parent].time, heap[parent].turn
        place = parent
    heap[place].time, heap[place].turn = time, turn


@inlined
def _push_far(calendar: Calendar, time: int, turn: int) -> None:
    head = calendar.head[0]
    level = highest_bit(time ^ head.origin | 1) // DIGIT_BITS
    digit = time >> level * DIGIT_BITS & DIGITS - 1
    bucket = calendar.buckets[level * DIGITS + digit]
    place = bucket.events % CHUNK
    if place == 0:
        chunk = head.free_chunk
        if chunk >= 0:
            head.free_chunk = calendar.next_chunk[chunk]
        else:
            chunk = head.used_chunks
            head.used_chunks += 1
        calendar.next_chunk[chunk], bucket.chunk = bucket.chunk, chunk
        calendar.occupied[level] |= np.int64(1) << digit
    event = calendar.chunks[bucket.chunk * CHUNK + place]
    event.time, event.turn = time, turn
    bucket.events += 1
    head.far += 1
