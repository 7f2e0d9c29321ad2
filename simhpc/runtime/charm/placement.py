"""Where objects start, and which PEs need copies of shared data."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.compiled import kernel
from simhpc.machine.allocation import Allocation
from simhpc.program.bisection import bisection_order
from simhpc.program.sorting import grouped


def pes_by_locality(allocation: Allocation) -> NDArray[np.int32]:
    """The PEs node by node, in an order in which consecutive nodes are near each other."""
    places: NDArray = allocation.node_of
    if allocation.machine.network.torus:
        places = np.argsort(bisection_order(allocation.topology.coordinates.astype(np.int32)))[places]
    return np.argsort(places, kind="stable").astype(np.int32)


def partition(order: NDArray, weights: ArrayLike, parts: int) -> NDArray[np.int64]:
    """Cut the items, taken in `order`, into runs of equal weight. Returns each item's part, from 0 to `parts` - 1.

    Where there are enough parts, each item gets one of its own, evenly spaced.
    """
    count = len(order)
    part = np.empty(count, np.int64)
    if count <= parts:
        part[order] = np.arange(count) * parts // count
    else:
        weight = np.broadcast_to(weights, count)[order]
        part[order] = (np.cumsum(weight) - weight / 2) * parts // weight.sum()
    return part


class DataCopies(NamedTuple):
    datum: NDArray[np.int32]  # of each copy
    pe: NDArray[np.int32]  # of each copy, in rising order
    of_read: NDArray[np.int32]  # the copy that serves each read


def data_copies(datum: NDArray, pe: NDArray) -> DataCopies:
    """One copy of a datum for each PE that reads it, where `pe[i]` reads `datum[i]`."""
    return DataCopies(*_data_copies(datum.astype(np.int32), pe.astype(np.int32)))


@kernel
def _data_copies(datum: NDArray[np.int32], pe: NDArray[np.int32]) -> tuple[NDArray, NDArray, NDArray]:
    _, order = grouped(pe, pe.max() + 1)
    latest = np.full(datum.max() + 1, -1, np.int32)  # copy of each datum
    copied, holder, of_read = np.empty_like(datum), np.empty_like(datum), np.empty_like(datum)
    count = 0
    for read in order:
        if latest[datum[read]] < 0 or holder[latest[datum[read]]] != pe[read]:
            latest[datum[read]] = count
            copied[count], holder[count] = datum[read], pe[read]
            count += 1
        of_read[read] = latest[datum[read]]
    return copied[:count].copy(), holder[:count].copy(), of_read
