"""A counting sort, which for small whole numbers is faster than NumPy's comparison sorts."""

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import kernel


@kernel
def grouped(keys: NDArray[np.int32], groups: int) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Returns `starts` and `order`, such that `order[starts[k] : starts[k + 1]]` are the positions of key k."""
    starts = np.zeros(groups + 2, np.int64)
    for key in keys:
        starts[key + 2] += 1
    for key in range(groups):
        starts[key + 2] += starts[key + 1]
    order = np.empty(len(keys), np.int32)
    for position, key in enumerate(keys):
        order[starts[key + 1]] = position
        starts[key + 1] += 1
    return starts[:-1], order
