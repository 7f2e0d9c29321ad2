"""NPB's random number generator: the work of its draws, and how many it takes to jump ahead in the sequence."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc import Size, Stream, Work
from simhpc.apps.npb.common import Settings


def randlc(settings: Settings) -> Work:
    """One draw: an integer product that the next draw waits for, a mask, three conversions and a scaling."""
    return settings.work(flops=1, operations=4, chain=1)


def vranlc(settings: Settings, values: Size, working_set: Size | None = None) -> Work:
    """One call, which fills an array with draws."""
    fill = Stream(8 * values, mode="write")
    return settings.work(fill, flops=values, operations=values, chain=values, working_set=working_set)


def jump_calls(distance: ArrayLike) -> Any:
    """The `randlc` calls of a jump in the random sequence: one for each squaring, and one for each bit that is set."""
    distance = np.asarray(distance, dtype=np.int64)
    squarings = np.frexp(distance)[1] - 1
    return np.where(distance > 0, np.bitwise_count(distance) + squarings, 0).astype(np.int64)


def jump_calls_below(end: NDArray[np.int64]) -> NDArray[np.int64]:
    """The sum of `jump_calls` over all distances from 0 to `end` - 1."""
    total = -np.maximum(end - 1, 0)  # A jump squares once for each of its bits but the first.
    for position in range(int(end.max()).bit_length()):
        bit = 2**position
        with_bit_set = end // (2 * bit) * bit + np.maximum(end % (2 * bit) - bit, 0)
        total += with_bit_set + np.maximum(end - bit, 0)
    return total
