"""The tables of a trace while its text is read, and the limits on their size."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc.errors import InputError
from simhpc.program.trace import OPERATION

MAX_OPERATIONS = 20_000_000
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
        if self.count > MAX_OPERATIONS and self._dtype is OPERATION:
            raise InputError(f"a trace may have {MAX_OPERATIONS:,} operations; record fewer steps")
        if self.count % CHUNK == 0:
            self._chunks.append(np.array(self._pending, self._dtype))
            self._pending = []
        return self.count - 1

    def array(self) -> NDArray[Any]:
        return np.concatenate([*self._chunks, np.array(self._pending, self._dtype)])
