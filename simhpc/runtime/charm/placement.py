"""Where objects start, and which PEs need copies of shared data."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.compiled import kernel
from simhpc.machine.allocation import Allocation
from simhpc.program.sorting import grouped


def bisection_order(coordinates: NDArray, lengths: ArrayLike = 1.0) -> NDArray[np.int64]:
    """The rows of integer `coordinates` in the order of recursive bisection, so that a run of them is a compact block.

    `lengths` are those of one unit on each axis.
    """
    low, high = np.zeros_like(coordinates), np.broadcast_to(coordinates.max(axis=0) + 1, coordinates.shape).copy()
    extent, key = high[0].copy(), np.zeros(len(coordinates), np.int64)
    while extent.max() > 1:
        axis = np.argmax(np.where(extent > 1, extent * np.asarray(lengths), 0))
        middle = (low[:, axis] + high[:, axis] + 1) // 2
        upper = coordinates[:, axis] >= middle
        low[upper, axis], high[~upper, axis] = middle[upper], middle[~upper]
        extent[axis], key = (extent[axis] + 1) // 2, 2 * key + upper
    return np.argsort(key, kind="stable")


def pes_by_locality(allocation: Allocation) -> NDArray[np.int32]:
    """All PEs, in an order in which a run of them is a compact part of the machine."""
    if not allocation.machine.network.torus:
        return np.arange(allocation.pes, dtype=np.int32)
    nodes = bisection_order(allocation.topology.coordinates.astype(np.int32))
    pes = (nodes[:, None] * allocation.ranks_per_node + np.arange(allocation.ranks_per_node)).ravel()
    return pes[pes < allocation.pes].astype(np.int32)


def deal(order: NDArray, weights: ArrayLike, places: int) -> NDArray[np.int64]:
    """A place from 0 to `places` - 1 for each item: runs of `order` of equal weight, or evenly spaced if few."""
    count = len(order)
    weight = np.ones(count) if count <= places else np.broadcast_to(weights, count)[order]
    start = np.cumsum(weight) - (weight if count <= places else weight / 2)
    dealt = np.empty(count, np.int64)
    dealt[order] = start * places // weight.sum()
    return dealt


class Copies(NamedTuple):
    """One copy of a datum for each PE that reads it, ordered by PE."""

    datum: NDArray[np.int32]
    pe: NDArray[np.int32]
    of_read: NDArray[np.int32]  # which copy serves each read


def copies(datum: NDArray, pe: NDArray) -> Copies:
    """The copies needed when `pe[i]` reads `datum[i]`."""
    return Copies(*_copies(datum.astype(np.int32), pe.astype(np.int32)))


@kernel
def _copies(datum: NDArray[np.int32], pe: NDArray[np.int32]) -> tuple[NDArray, NDArray, NDArray]:
    _, order = grouped(pe, pe.max() + 1)
    latest = np.full(datum.max() + 1, -1, np.int32)
    copied, holder, of_read = np.empty_like(datum), np.empty_like(datum), np.empty_like(datum)
    count = 0
    for read in order:
        if latest[datum[read]] < 0 or holder[latest[datum[read]]] != pe[read]:
            latest[datum[read]], copied[count], holder[count] = count, datum[read], pe[read]
            count += 1
        of_read[read] = latest[datum[read]]
    return copied[:count].copy(), holder[:count].copy(), of_read
