"""Grouping and numbering whole numbers in linear time, where NumPy would sort them."""

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, hot_kernel, jit_inline


def grouped(keys: NDArray[np.int32], groups: int) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Returns `starts` and `order`. The positions of key k are `order[starts[k]:starts[k + 1]]`, in rising order."""
    starts, order = np.zeros(groups + 2, np.int64), np.empty(len(keys), np.int32)
    _group(keys, starts, order)
    return starts[:-1], order


@hot_kernel
def _group(keys: NDArray[np.int32], starts: NDArray[np.int64], order: NDArray[np.int32]) -> None:
    for key in keys:
        starts[key + 2] += 1
    for group in range(2, len(starts)):
        starts[group] += starts[group - 1]
    for position, key in enumerate(keys):
        order[starts[key + 1]] = position
        starts[key + 1] += 1


def occurrences(keys: NDArray[np.integer]) -> NDArray[np.int64]:
    """For each of some small numbers, how often it has come before."""
    starts, order = grouped(keys.astype(np.int32), int(keys.max(initial=0)) + 1)
    earlier = np.empty(len(keys), np.int64)
    earlier[order] = np.arange(len(keys)) - starts[keys[order]]
    return earlier


def numbered(values: NDArray[np.integer]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The place of each value among the distinct ones, and those in the order in which they first come."""
    values = np.ascontiguousarray(values.astype(np.int64, casting="same_kind", copy=False))
    numbers, distinct = np.empty_like(values), np.empty_like(values)
    slots = 1024
    while (count := _number(values, np.zeros(slots, np.int32), numbers, distinct)) < 0:
        slots *= 8
    return numbers, distinct[:count].copy()


def numbered_together(*columns: NDArray[np.integer]) -> NDArray[np.int64]:
    """The place of each row among the distinct ones."""
    digits, distinct = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        least, most = int(column.min(initial=0)), int(column.max(initial=0))
        if most - least >= 2**31:
            column, least, most = numbered(column)[0], 0, len(column)
        if distinct * (most - least + 1) >= 2**62:
            digits, distinct = numbered(digits)[0], len(digits)
        if least < most:  # The column is one more digit.
            digits *= most - least + 1
            digits += column
            distinct *= most - least + 1
    return numbered(digits)[0]


@hot_kernel
def _number(values: NDArray[np.int64], table: NDArray[np.int32], numbers: NDArray, distinct: NDArray) -> int:
    """Returns how many are distinct, or -1 if the hash `table` is too small. It holds their numbers from 1 on."""
    count, mask = 0, len(table) - 1
    for position in range(len(values)):
        slot = hashed(values[position]) & mask
        while table[slot] and distinct[table[slot] - 1] != values[position]:
            slot = slot + 1 & mask
        if not table[slot]:
            if 2 * count > mask:
                return -1
            distinct[count] = values[position]
            table[slot] = count = count + 1
        numbers[position] = table[slot] - 1
    return count


@jit_inline
def hashed(value: int) -> int:
    """32 bits that depend on all of the value's, by Fibonacci hashing."""
    bits = np.uint64(np.int64(value))
    return as_int64((bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32))
