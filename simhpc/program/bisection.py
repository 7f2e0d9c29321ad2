"""The order in which recursive bisection numbers the points of a grid."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def bisection_order(coordinates: NDArray, lengths: ArrayLike = 1.0) -> NDArray[np.int64]:
    """Sort the rows of integer `coordinates` by recursive bisection, so that consecutive ones form a compact block.

    `lengths` are those of one unit on each axis. Returns the row numbers.
    """
    low = np.zeros_like(coordinates)
    high = np.broadcast_to(coordinates.max(axis=0) + 1, coordinates.shape).copy()
    extent = high[0].copy()
    key = np.zeros(len(coordinates), np.int64)
    while extent.max() > 1:
        axis = np.argmax(np.where(extent > 1, extent * np.asarray(lengths), 0))
        middle = (low[:, axis] + high[:, axis] + 1) // 2
        upper = coordinates[:, axis] >= middle
        low[upper, axis], high[~upper, axis] = middle[upper], middle[~upper]
        extent[axis] = (extent[axis] + 1) // 2
        key = 2 * key + upper
    return np.argsort(key, kind="stable")
