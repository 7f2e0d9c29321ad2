"""The tables of a trace while its text is read, and the limits on their size."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_OPERATIONS = 20_000_000
TOO_MANY_OPERATIONS = f"a trace may have {MAX_OPERATIONS:,} operations; record fewer steps"
MAX_RANKS = 1 << 20
CHUNK = 1 << 16  # rows


class GrowingTable:
    """It grows a tuple at a time, and never holds many of them as Python objects."""

    def __init__(self, dtype: np.dtype) -> None:
        self.count = 0
        self._dtype = dtype
        self._chunks: list[NDArray[Any]] = []
        self._pending: list[tuple] = []

    def add(self, row: tuple) -> int:
        self._pending.append(row)
        self.count += 1
        if self.count % CHUNK == 0:
            self._chunks.append(np.array(self._pending, self._dtype))
            self._pending = []
        return self.count - 1

    def array(self) -> NDArray[Any]:
        return np.concatenate([*self._chunks, np.array(self._pending, self._dtype)])
