"""Where objects start, and which PEs need copies of shared data."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.compiled import hot_kernel
from simhpc.machine.allocation import Allocation
from simhpc.machine.topologies.torus import coordinates
from simhpc.program.bisection import bisection_order
from simhpc.program.sorting import grouped


def pes_by_locality(allocation: Allocation) -> NDArray[np.int32]:
    """The PEs node by node, in an order in which consecutive nodes are near each other."""
    places: NDArray = allocation.node_of
    if allocation.machine.network.torus:
        nodes = coordinates(allocation.topology.axes, allocation.topology.places).astype(np.int32)
        places = np.argsort(bisection_order(nodes))[places]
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
    datum, pe = datum.astype(np.int32), pe.astype(np.int32)
    copies, latest = DataCopies(*(np.empty_like(datum) for _ in range(3))), np.full(datum.max() + 1, -1, np.int32)
    count = _find_copies(datum, pe, grouped(pe, pe.max() + 1)[1], latest, copies)
    return DataCopies(copies.datum[:count].copy(), copies.pe[:count].copy(), copies.of_read)


@hot_kernel
def _find_copies(datum: NDArray, pe: NDArray, by_pe: NDArray, latest: NDArray, copies: DataCopies) -> int:
    """Returns how many there are. `latest` is the last copy of each datum."""
    count = 0
    for read in by_pe:
        if latest[datum[read]] < 0 or copies.pe[latest[datum[read]]] != pe[read]:
            latest[datum[read]] = count
            copies.datum[count], copies.pe[count] = datum[read], pe[read]
            count += 1
        copies.of_read[read] = latest[datum[read]]
    return count
