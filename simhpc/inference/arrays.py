"""Counting within groups of rows, without a Python loop."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


def changes(*columns: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each row differs from the one before. The first does."""
    changed = np.zeros(len(columns[0]), bool)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def any_along(mask: NDArray[np.bool_], axes: int | tuple[int, ...]) -> NDArray[np.bool_]:
    """The axes stay, with a length of 1."""
    return np.asarray(mask.any(axes, keepdims=True))


def sums(groups: NDArray[Any], amounts: NDArray[Any], count: int) -> NDArray[np.float64]:
    """For each group from 0 to `count`."""
    return np.bincount(groups, amounts, count).astype(np.float64, copy=False)


def counted_within(marks: NDArray[np.bool_], starts: NDArray[np.bool_]) -> Integers:
    """For each row, the marks up to it since the last start. That of the start doesn't count."""
    total = np.cumsum(marks)
    return total - np.maximum.accumulate(np.where(starts, total, 0))


def numbered(*columns: NDArray[Any]) -> Integers:
    """A number for each row that only equal rows share. They rise as the rows do, and may have gaps."""
    number = np.zeros(len(columns[0]), np.int64)
    for column in columns if len(number) else ():
        low, span = int(column.min()), int(column.max()) - int(column.min()) + 1
        if (int(number.max()) + 1) * span >= 2**62:
            number, column, low = np.unique_inverse(number)[1], np.unique_inverse(column)[1], 0
            span = int(column.max()) + 1
        number = number * span + (column - low)
    return number


def occurrences(*columns: NDArray[Any]) -> Integers:
    """For each row, how many equal ones came before it."""
    number = numbered(*columns)
    order = np.argsort(number, kind="stable")
    before = np.empty(len(order), np.int64)
    before[order] = counted_within(np.ones(len(order), bool), changes(number[order]))
    return before


def distinct(*columns: NDArray[Any]) -> list[tuple[int, ...]]:
    """The rows without repetitions, in rising order."""
    firsts = np.unique(numbered(*columns), return_index=True)[1]
    return list(zip(*(column[firsts].tolist() for column in columns), strict=True))


def rows_of_each(numbers: NDArray[Any], count: int) -> list[Integers]:
    """The rows that have each number from 0 to `count`."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.searchsorted(numbers[order], np.arange(1, count)))
