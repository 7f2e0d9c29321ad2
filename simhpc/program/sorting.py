"""Sorting by small whole numbers, which NumPy does by comparing them."""

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import kernel


@kernel
def grouped(keys: NDArray[np.int32], groups: int) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """A counting sort: where each key's run starts, and the positions in order of key."""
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
