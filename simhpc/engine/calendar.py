"""The queue of events, ordered by time and then by turn, which is an event's place among those of its instant.

Events wait unsorted in the buckets of a radix heap (Ahuja et al., 1990) of base 64, which needs no tuning to a
program's time scales and touches memory in order. The next few dozen, or all of one instant, stand sorted in a
line, so that the event loop can see what is coming. A binary heap takes events that are due among those in line.
Events in the buckets are called *far*, and those in the binary heap *near*.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, jit_inline, record_type, records
from simhpc.compiled.instructions import highest_bit, is_less, lowest_bit, prefetch

DIGIT_BITS = 6
DIGITS = 1 << DIGIT_BITS
LEVELS = 11
CHUNK = 16  # a bucket is a linked list of chunks of this many events
MOST_SORTED = 24  # a fuller bucket is split before it is lined up
AHEAD = 16  # events kept in line
REWOUND = 256  # places of the line, after which it begins again

EVENT = record_type(time=np.int64, turn=np.int64)
BUCKET = record_type(earliest=np.int64, latest=np.int64, events=np.int64, first_chunk=np.int32, last_chunk=np.int32)
# An event's bucket follows from the highest digit in which its time differs from `origin`. No bucket holds an event
# before `horizon`. The line's events are from `first` to `last`, and `near` and `far` count the others.
HEAD = record_type(
    **dict.fromkeys(("origin", "horizon", "first", "last", "near", "far", "free_chunk", "used_chunks"), np.int64)
)


class Calendar(NamedTuple):
    head: Any
    line: Any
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
        records(EVENT, capacity + REWOUND + AHEAD + 1),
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
def waiting(calendar: Calendar) -> int:
    head = calendar.head[0]
    return head.last - head.first + head.near + head.far


@jit_inline
def push(calendar: Calendar, time: int, turn: int) -> None:
    head = calendar.head[0]
    if time >= head.horizon:
        _push_far(calendar, time, turn)
    elif head.first < head.last < len(calendar.heap) and not _before(time, turn, calendar.line[head.last - 1]):
        _put(calendar.line[head.last], time, turn)
        head.last += 1
    else:
        _push_near(calendar, time, turn)


@jit_inline
def pop(calendar: Calendar) -> tuple[int, int]:
    """The first event, or a time of -1 if there is none."""
    head = calendar.head[0]
    while head.far and head.last - head.first <= AHEAD and head.near <= AHEAD:
        _open_bucket(calendar)
    next_in_line = calendar.line[head.first]
    if head.first < head.last and (not head.near or _before(next_in_line.time, next_in_line.turn, calendar.heap[0])):
        head.first += 1
        return next_in_line.time, next_in_line.turn
    return _pop_near(calendar) if head.near else (-1, -1)


@jit_inline
def peek(calendar: Calendar, distance: int) -> int:
    """The turn of an event that is up to AHEAD places down the line, or else a stale one. It is only a hint."""
    return calendar.line[calendar.head[0].first + distance].turn


@jit_inline
def _put(event: Any, time: int, turn: int) -> None:
    event.time, event.turn = time, turn


@jit_inline
def _before(time: int, turn: int, other: Any) -> bool:
    return is_less((time, turn), (other.time, other.turn))


@jit_inline
def _open_bucket(calendar: Calendar) -> None:
    """Empty the earliest bucket. A few events, or those of one instant, join the line. Others go to lower levels."""
    head, level = calendar.head[0], 0
    while not calendar.occupied[level]:
        level += 1
    digit = lowest_bit(calendar.occupied[level])
    calendar.occupied[level] ^= np.int64(1) << digit
    bucket = calendar.buckets[level * DIGITS + digit]
    count, chunk = as_int64(bucket.events), bucket.first_chunk
    head.far, head.origin = head.far - count, bucket.earliest
    is_split = count > MOST_SORTED and bucket.earliest < bucket.latest
    if not is_split:
        head.horizon = bucket.latest + 1
        _rewind(calendar)
    bucket.events, start = 0, head.last
    for done in range(0, count, CHUNK):
        for place in range(0, CHUNK, 4):
            prefetch(calendar.chunks, calendar.next_chunk[chunk] * CHUNK + place)
        for slot in range(chunk * CHUNK, chunk * CHUNK + min(count - done, CHUNK)):
            event = calendar.chunks[slot]
            if is_split:
                _push_far(calendar, event.time, event.turn)
            else:
                _line_up(calendar, event.time, event.turn, start if count <= MOST_SORTED else head.last)
        following = calendar.next_chunk[chunk]
        calendar.next_chunk[chunk], head.free_chunk = head.free_chunk, chunk
        chunk = following
    if head.last - start > MOST_SORTED:
        _sort_turns(calendar.line[start : head.last], calendar.heap[head.near :])


@jit_inline
def _rewind(calendar: Calendar) -> None:
    """Move what is left of the line back to its start, so that it stays in the processor's cache."""
    head, line = calendar.head[0], calendar.line
    if head.first >= REWOUND:
        for place in range(head.last - head.first):
            _put(line[place], line[head.first + place].time, line[head.first + place].turn)
        head.first, head.last = 0, head.last - head.first


@jit_inline
def _line_up(calendar: Calendar, time: int, turn: int, foremost: int) -> None:
    """Add an event to the line, in which it may go forward up to the place `foremost`."""
    head, line = calendar.head[0], calendar.line
    place = head.last
    head.last += 1
    while place > foremost and _before(time, turn, line[place - 1]):
        _put(line[place], line[place - 1].time, line[place - 1].turn)
        place -= 1
    _put(line[place], time, turn)


@jit_inline
def _sort_turns(ties: Any, spare: Any) -> None:
    """A natural merge sort, as the events of an instant mostly come in a few runs that are in order already."""
    start = 0
    while True:
        middle = _end_of_run(ties, start)
        if middle - start == len(ties):
            return
        end = _end_of_run(ties, middle) if middle < len(ties) else middle
        for place in range(start, middle):
            spare[place].turn = ties[place].turn
        left, right = start, middle
        while left < middle:
            one, other = spare[left].turn, ties[min(right, end - 1)].turn
            takes_right = (right < end) & (other < one)
            ties[left + right - middle].turn = other if takes_right else one
            left, right = left + 1 - takes_right, right + takes_right
        start = end if end < len(ties) else 0


@jit_inline
def _end_of_run(ties: Any, start: int) -> int:
    end = start + 1
    while end < len(ties) and ties[end - 1].turn <= ties[end].turn:
        end += 1
    return end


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
        if bucket.events:
            calendar.next_chunk[bucket.last_chunk] = chunk
        else:
            bucket.first_chunk, bucket.earliest, bucket.latest = chunk, time, time
            calendar.occupied[level] |= np.int64(1) << digit
        bucket.last_chunk = chunk
    _put(calendar.chunks[bucket.last_chunk * CHUNK + slot], time, turn)
    prefetch(calendar.chunks, bucket.last_chunk * CHUNK + slot + 4)
    bucket.earliest, bucket.latest = min(bucket.earliest, time), max(bucket.latest, time)
    bucket.events += 1
    head.far += 1
