"""A hash table for the joins that don't fit in their task's record, because several iterations are live at once."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, jit_inline, record_type, records

NONE = 0  # row 0 is never used
JOIN = record_type(ready=np.int64, receive_overhead=np.int64, key=np.int64, missing=np.int32, following=np.int32)
HEAD = record_type(free=np.int64, used=np.int64, live=np.int64)
CHAINS = 1 << 20


class Joins(NamedTuple):
    head: Any
    rows: Any
    chains: NDArray[np.int32]


def new_joins(capacity: int, old: Joins | None = None) -> Joins:
    """Room for `capacity` joins, with those of `old` in it."""
    rows = records(JOIN, capacity + 1)
    if old is None:
        return Joins(records(HEAD, 1), rows, np.zeros(CHAINS, np.int32))
    rows[: len(old.rows)] = old.rows
    return old._replace(rows=rows)


@jit_inline
def put(joins: Joins, key: int, missing: int, ready: int, receive_overhead: int) -> None:
    head = joins.head[0]
    index = head.free
    if index == NONE:
        head.used += 1
        index = head.used
    else:
        head.free = joins.rows[index].following
    head.live += 1
    row, chain = joins.rows[index], _chain(key)
    row.key, row.missing, row.ready, row.receive_overhead = key, missing, ready, receive_overhead
    row.following, joins.chains[chain] = joins.chains[chain], index


@jit_inline
def remove(joins: Joins, key: int) -> int:
    """Take a join out and return its row, or NONE. The row can be read until the next `put`."""
    head, chain = joins.head[0], _chain(key)
    previous, index = NONE, as_int64(joins.chains[chain])
    while index != NONE and joins.rows[index].key != key:
        previous, index = index, as_int64(joins.rows[index].following)
    if index != NONE:
        if previous == NONE:
            joins.chains[chain] = joins.rows[index].following
        else:
            joins.rows[previous].following = joins.rows[index].following
        joins.rows[index].following, head.free = head.free, index
        head.live -= 1
    return index


@jit_inline
def _chain(key: int) -> int:
    return (key >> 32) + (key & 0xFFFFFFFF) * 648_055 & CHAINS - 1
