"""Live instances that don't fit in their task's record: those in a PE's queues, and joins of further iterations."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import inlined, record_type, records

NONE = 0  # item 0 is never used
ITEM = record_type(
    priority=np.int64,
    ready=np.int64,
    receive_overhead=np.int64,
    task=np.int32,
    instance=np.int32,
    left=np.int32,  # also the next item of a hash chain, or of the free list
    right=np.int32,
    missing=np.int32,
)
HEAD = record_type(free=np.int64, used=np.int64, live=np.int64)
HASH_BITS = 20


class Pool(NamedTuple):
    head: Any
    items: Any
    chains: NDArray[np.int32]


def new_pool(capacity: int, old: Pool | None = None) -> Pool:
    """Room for `capacity` items, with those of `old` in it."""
    items = records(ITEM, capacity + 1)
    if old is None:
        return Pool(records(HEAD, 1), items, np.zeros(1 << HASH_BITS, np.int32))
    items[: len(old.items)] = old.items
    return old._replace(items=items)


@inlined
def take(pool: Pool, task: int, instance: int) -> int:
    head = pool.head[0]
    index = head.free
    if index == NONE:
        head.used += 1
        index = head.used
    else:
        head.free = pool.items[index].left
    head.live += 1
    item = pool.items[index]
    item.task, item.instance, item.left, item.right = task, instance, NONE, NONE
    return index


@inlined
def give_back(pool: Pool, index: int) -> None:
    head = pool.head[0]
    pool.items[index].left, head.free = head.free, index
    head.live -= 1


@inlined
def chain_of(task: int, instance: int) -> int:
    return (np.int64(task) + np.int64(instance) * 648_055) & (1 << HASH_BITS) - 1


@inlined
def unhook(pool: Pool, task: int, instance: int) -> int:
    """Take the join of this instance out of the hash table; NONE if it isn't there."""
    chain = chain_of(task, instance)
    previous, index = NONE, np.int64(pool.chains[chain])
    while index != NONE and (pool.items[index].task != task or pool.items[index].instance != instance):
        previous, index = index, np.int64(pool.items[index].left)
    if index != NONE:
        if previous == NONE:
            pool.chains[chain] = pool.items[index].left
        else:
            pool.items[previous].left = pool.items[index].left
    return index


@inlined
def hook(pool: Pool, index: int) -> None:
    item = pool.items[index]
    chain = chain_of(item.task, item.instance)
    item.left, pool.chains[chain] = pool.chains[chain], index


@inlined
def merge(items: Any, one: int, other: int) -> int:
    """The root of two skew heaps (Sleator and Tarjan, 1986) made one."""
    one, other = np.int64(one), np.int64(other)
    if one == NONE or other == NONE:
        return one + other
    if _before(items[other], items[one]):
        one, other = other, one
    root = one
    while True:
        parent = items[one]
        one, parent.right = np.int64(parent.right), parent.left
        if one == NONE:
            parent.left = other
            return root
        if _before(items[other], items[one]):
            one, other = other, one
        parent.left = one


@inlined
def _before(one: Any, other: Any) -> bool:
    if one.priority != other.priority:
        return one.priority < other.priority
    if one.ready != other.ready:
        return one.ready < other.ready
    return one.task < other.task if one.task != other.task else one.instance < other.instance
