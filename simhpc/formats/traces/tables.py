"""The tables of a trace while its text is read, and the limits on their size."""

import numpy as np

from simhpc.errors import InputError
from simhpc.program.trace.table import Table

MAX_OPERATIONS = 20_000_000
MAX_RANKS = 1 << 20


def check_operations(count: int, name: str) -> None:
    if count > MAX_OPERATIONS:
        raise InputError(f"{name}: a trace may have {MAX_OPERATIONS:,} operations; record fewer steps")


class GrowingTable:
    """The room that it keeps for further rows takes no memory until they come."""

    def __init__(self, dtype: np.dtype) -> None:
        self.count = 0
        self._table = Table(dtype, 0)

    def extend(self, part: Table) -> None:
        if self.count + len(part) > len(self._table):
            self._table.resize(self.count)
            self._table.resize(3 * (self.count + len(part)))
        self._table.put(self.count, part)
        self.count += len(part)

    def finish(self) -> Table:
        self._table.resize(self.count)
        return self._table
