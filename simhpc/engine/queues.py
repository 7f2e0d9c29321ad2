"""The PEs' queues of task instances: binary heaps that lie side by side in one array, each in a few cache lines.

A heap is known by its `base` and its size. Its items start at base + 1, and the `key` at base holds its capacity. A
full heap moves to new space, twice as large, at the end of the array.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, jit_inline, prefetch, record_type, records

ITEM = record_type(priority=np.int64, ready=np.int64, key=np.int64, receive_overhead=np.int64)
SMALLEST = 2  # rows, with that of the capacity: one cache line


class Queues(NamedTuple):
    used: NDArray[np.int64]  # two numbers: the rows in use, and the capacity of the largest heap
    items: Any


def new_queues(capacity: int, old: Queues | None = None) -> Queues:
    """Room for `capacity` rows, with those of `old` in it. Base 0 is the heap that has no room."""
    queues = Queues(np.array([SMALLEST, SMALLEST]) if old is None else old.used, records(ITEM, capacity))
    if old is not None:
        queues.items[: old.used[0]] = old.items[: old.used[0]]
    return queues


@jit_inline
def rows_needed(queues: Queues, additions: int) -> int:
    """The rows for this many more items, even if each moves its heap. Rows that are never touched take no memory."""
    return queues.used[0] + 4 * min(queues.used[0], additions * queues.used[1]) + 8 * additions


@jit_inline
def insert(queues: Queues, base: int, size: int, priority: int, ready: int, key: int, receive_overhead: int) -> int:
    """Add an item to a heap of `size` items, and return its base."""
    items, base = queues.items, as_int64(base)
    slot = size + 1
    if slot >= items[base].key:
        old, base = base, queues.used[0]
        items[base].key = max(2 * slot, SMALLEST) if old else SMALLEST
        queues.used[0] = base + items[base].key
        queues.used[1] = max(queues.used[1], items[base].key)
        for row in range(1, slot):
            move(items[old + row], items[base + row])
    while slot > 1 and before(priority, ready, key, items[base + (slot >> 1)]):
        move(items[base + (slot >> 1)], items[base + slot])
        slot >>= 1
    item = items[base + slot]
    item.priority, item.ready, item.key, item.receive_overhead = priority, ready, key, receive_overhead
    return base


@jit_inline
def drop_first(queues: Queues, base: int, size: int) -> None:
    """Remove the first item of a heap of `size` items."""
    items, slot = queues.items, 1
    last = items[base + size]
    while 2 * slot < size:
        child = 2 * slot
        right = items[base + child + 1]  # at worst the last item itself
        child += before(right.priority, right.ready, right.key, items[base + child])
        item = items[base + child]
        if not before(item.priority, item.ready, item.key, last):
            break
        move(item, items[base + slot])
        slot = child
    move(last, items[base + slot])


@jit_inline
def prefetch_path(queues: Queues, base: int, size: int, cached: int) -> None:
    """Follow the path of `drop_first` through the `cached` levels, and fetch the next two."""
    items, slot = queues.items, 1
    if size >> cached + 1:
        for _ in range(cached):
            right = items[base + 2 * slot + 1]
            slot = 2 * slot + before(right.priority, right.ready, right.key, items[base + 2 * slot])
        for row in (2 * slot, 4 * slot, 4 * slot + 2):
            prefetch(items, base + min(row, size))


@jit_inline
def prefetch_ends(queues: Queues, base: int, size: int) -> None:
    """Fetch the first three levels, and the rows that an insertion would rise through."""
    for row in (0, 2, 4, 6):
        prefetch(queues.items, base + min(row, size))
    for level in range(4):
        prefetch(queues.items, base + (size + 1 >> level))


@jit_inline
def move(source: Any, target: Any) -> None:
    target.priority, target.ready, target.key = source.priority, source.ready, source.key
    target.receive_overhead = source.receive_overhead


@jit_inline
def before(priority: int, ready: int, key: int, other: Any) -> bool:
    sooner = (ready < other.ready) | ((ready == other.ready) & (key < other.key))
    return (priority < other.priority) | ((priority == other.priority) & sooner)
