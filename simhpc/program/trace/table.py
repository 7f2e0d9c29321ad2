"""Millions of rows, kept column by column. NumPy's own records would make each pass over a column read them all."""

from collections.abc import Mapping, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray


class Table:
    """It is indexed as an array of records is. A column that is all zeros takes no memory until it is written to."""

    def __init__(self, dtype: np.dtype, rows: int, columns: Mapping[str, Any] | None = None) -> None:
        """The `columns` are arrays, which are kept if they have the right type, or one value for all rows."""
        self.dtype, self._rows = dtype, rows
        self._columns: dict[str, NDArray[Any]] = {}
        for name, values in (columns or {}).items():
            if np.shape(values) == (rows,):
                self._columns[name] = np.ascontiguousarray(values, dtype[name])
            elif np.any(values):
                self[name] = values

    def __len__(self) -> int:
        return self._rows

    @overload
    def __getitem__(self, chosen: str) -> NDArray[Any]: ...
    @overload
    def __getitem__(self, chosen: NDArray[Any]) -> "Table": ...
    def __getitem__(self, chosen: str | NDArray[Any]) -> "NDArray[Any] | Table":
        """A column by its name, or a copy of some rows by their numbers or a mask."""
        if not isinstance(chosen, str):
            rows = np.count_nonzero(chosen) if chosen.dtype == bool else len(chosen)
            return Table(self.dtype, int(rows), {name: column[chosen] for name, column in self.used().items()})
        if chosen not in self._columns:
            self._columns[chosen] = np.zeros(self._rows, self.dtype[chosen])
        return self._columns[chosen]

    def __setitem__(self, name: str, values: Any) -> None:
        self[name][:] = values

    def used(self) -> dict[str, NDArray[Any]]:
        return {name: column for name, column in self._columns.items() if column[:64].any() or column.any()}

    def row(self, number: int) -> dict[str, Any]:
        return {name: self[name][number].item() for name in self.dtype.names or ()}

    def copy(self, *names: str) -> "Table":
        """A table in which the named columns can be changed. It shares the others with this one."""
        return Table(self.dtype, self._rows, self._columns | {name: self[name].copy() for name in names})

    def tiled(self, times: int) -> "Table":
        columns = {name: np.tile(column, times) for name, column in self.used().items()}
        return Table(self.dtype, self._rows * times, columns)

    @staticmethod
    def concatenate(parts: Sequence["Table"]) -> "Table":
        whole, start = Table(parts[0].dtype, sum(map(len, parts))), 0
        for part in parts:
            whole.put(start, part)
            start += len(part)
        return whole

    def put(self, start: int, part: "Table") -> None:
        """Fill rows that are still zero."""
        for name, column in part.used().items():
            self[name][start : start + len(part)] = column

    def resize(self, rows: int) -> None:
        for name, column in self.used().items():
            self._columns[name] = column[:rows] if rows <= len(column) else _padded(column, rows)
        self._columns = {name: column for name, column in self._columns.items() if len(column) == rows}
        self._rows = rows


def _padded(column: NDArray[Any], rows: int) -> NDArray[Any]:
    padded = np.zeros(rows, column.dtype)
    padded[: len(column)] = column
    return padded
