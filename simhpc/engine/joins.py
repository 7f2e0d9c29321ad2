"""A hash table for the joins that don't fit in their task's record, because several iterations are live at once.

It holds rows of any type that has a `key`, and the number of the `following` row in its chain.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, jit_inline, record_type, records
from simhpc.compiled.instructions import prefetch

NONE = 0  # row 0 is never used
JOIN = record_type(ready=np.int64, receive_overhead=np.int64, key=np.int64, missing=np.int32, following=np.int32)
HEAD = record_type(free=np.int64, used=np.int64, live=np.int64)
LEAST_CHAINS = 1 << 20


class Joins(NamedTuple):
    head: Any
    rows: Any
    chains: NDArray[np.int32]


def new_joins(capacity: int, tasks: int, row: np.dtype = JOIN) -> Joins:
    chains = max(1 << (tasks // 4).bit_length(), LEAST_CHAINS)  # A third of them may be waiting.
    return Joins(records(HEAD, 1), records(row, capacity + 1), np.zeros(chains, np.int32))


def grown(joins: Joins, capacity: int) -> Joins:
    rows = records(joins.rows.dtype, capacity + 1)
    rows[: len(joins.rows)] = joins.rows
    return joins._replace(rows=rows)


@jit_inline
def add(joins: Joins, key: int) -> int:
    """Returns the new row, for the caller to fill in."""
    head = joins.head[0]
    index = head.free
    if index == NONE:
        head.used += 1
        index = head.used
    else:
        head.free = joins.rows[index].following
    head.live += 1
    row, chain = joins.rows[index], _chain(joins, key)
    row.key, row.following, joins.chains[chain] = key, joins.chains[chain], index
    return index


@jit_inline
def find(joins: Joins, key: int) -> int:
    index = as_int64(joins.chains[_chain(joins, key)])
    while index != NONE and joins.rows[index].key != key:
        index = as_int64(joins.rows[index].following)
    return index


@jit_inline
def remove(joins: Joins, key: int) -> int:
    """Take a join out and return its row, or NONE. The row can be read until the next `add`."""
    head, chain = joins.head[0], _chain(joins, key)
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
def prefetch_chain(joins: Joins, key: int) -> None:
    prefetch(joins.chains, _chain(joins, key))


@jit_inline
def prefetch_row(joins: Joins, key: int) -> None:
    """Follows `prefetch_chain`, once that has had time to arrive."""
    prefetch(joins.rows, joins.chains[_chain(joins, key)])


@jit_inline
def first_row(joins: Joins, key: int) -> Any:
    """That of the key's chain, which is mostly its own."""
    return joins.rows[joins.chains[_chain(joins, key)]]


@jit_inline
def _chain(joins: Joins, key: int) -> int:
    return (key >> 32) + (key & 0xFFFFFFFF) * 648_055 & len(joins.chains) - 1
