"""The PEs' queues of task instances: binary heaps that lie side by side in one array, each in a few cache lines.

A heap is known by its `base` and its size. Its items start at base + 1, and the `key` at base holds its capacity. A
full heap moves to new space, twice as large, at the end of the array.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, jit_inline, record_type, records
from simhpc.compiled.instructions import is_less, prefetch

# Items are in the order of their first three fields, none of which is negative.
ITEM = record_type(first=np.int64, second=np.int64, key=np.int64, receive_overhead=np.int64)
SMALLEST = 2  # rows, with that of the capacity: one cache line

Item = tuple[int, int, int, int]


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
def insert(queues: Queues, base: int, size: int, item: Item) -> int:
    """Add an item to a heap of `size` items, and return its base."""
    items, base = queues.items, as_int64(base)
    slot = size + 1
    if slot >= items[base].key:
        old, base = base, queues.used[0]
        items[base].key = max(2 * slot, SMALLEST) if old else SMALLEST
        queues.used[0] = base + items[base].key
        queues.used[1] = max(queues.used[1], items[base].key)
        for row in range(1, slot):
            items[base + row] = items[old + row]
    while slot > 1 and before(item, read(items[base + (slot >> 1)])):
        items[base + slot] = items[base + (slot >> 1)]
        slot >>= 1
    write(items[base + slot], item)
    return base


@jit_inline
def replace_first(queues: Queues, base: int, size: int, item: Item) -> None:
    """Put an item in place of the first of a heap of `size` items."""
    items, slot = queues.items, 1
    while 2 * slot <= size:
        child = 2 * slot
        child += (child < size) & before(read(items[base + child + 1]), read(items[base + child]))
        if not before(read(items[base + child]), item):
            break
        items[base + slot] = items[base + child]
        slot = child
    write(items[base + slot], item)


@jit_inline
def prefetch_path(queues: Queues, base: int, size: int, cached: int) -> None:
    """Follow the path of `replace_first` through the `cached` levels, and fetch the next two."""
    items, slot = queues.items, 1
    if size >> cached + 1:
        for _ in range(cached):
            slot = 2 * slot + before(read(items[base + 2 * slot + 1]), read(items[base + 2 * slot]))
        for row in (2 * slot, 4 * slot, 4 * slot + 2):
            prefetch(items, base + min(row, size))


@jit_inline
def prefetch_ends(queues: Queues, base: int, size: int) -> None:
    """Fetch the first three levels, and the rows that an insertion would rise through."""
    for row in (0, 2, 4, 6):
        prefetch(queues.items, base + min(row, size))
    for level in range(3):
        prefetch(queues.items, base + (size + 1 >> level))


@jit_inline
def read(row: Any) -> Item:
    return row.first, row.second, row.key, row.receive_overhead


@jit_inline
def write(row: Any, item: Item) -> None:
    row.first, row.second, row.key, row.receive_overhead = item


@jit_inline
def before(item: Item, other: Item) -> bool:
    return is_less((item[0], item[1], item[2]), (other[0], other[1], other[2]))
