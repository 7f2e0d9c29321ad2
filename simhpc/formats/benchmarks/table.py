"""What the readers of OSU, Intel MPI Benchmarks and STREAM output return."""

import math
from dataclasses import dataclass

import pandas as pd

from simhpc.errors import InputError


@dataclass(frozen=True)
class Benchmark:
    """One printed table. Counts that the program does not print are None.

    `table` has `bytes` (per message) and whichever of `time_s`, `min_s`, `max_s` and `bytes_per_s` were printed.
    STREAM's has a row for each `kernel`, and its `bytes` is the size of one array.
    """

    suite: str  # "osu", "imb" or "stream"
    kind: str  # "pingpong", "bandwidth", "allreduce", "stream", ...
    title: str  # As printed.
    line: int
    table: pd.DataFrame
    ranks: int | None = None
    pairs: int | None = None
    window: int | None = None
    groups: int | None = None  # IMB's -multi: so many groups of `ranks` at once.
    threads: int | None = None


def row_numbers(words: list[str], count: int, where: str) -> list[float]:
    """The first `count` words of a table's row."""
    if len(words) < count:
        raise InputError(f"{where}: {len(words)} numbers where the header has {count}; delete a row that is cut short")
    numbers = []
    for word in words[:count]:
        try:
            number = float(word)
        except ValueError:
            number = math.nan
        if not 0 <= number < 1e18:
            raise InputError(f"{where}: {word[:40]!r} is not a size, time or rate; give the output as it was printed")
        numbers.append(number)
    return numbers


def si_table(rows: list[list[float]], columns: list[tuple[str, float]]) -> pd.DataFrame:
    """`columns` gives each printed column its name, or none to drop it, and its factor to SI units."""
    table = pd.DataFrame({"bytes": [0.0] * len(rows)})  # A barrier has no size.
    for position, (name, factor) in enumerate(columns):
        if name:
            table[name] = [float(f"{row[position] * factor:.12g}") for row in rows]
    return table.astype({"bytes": "int64"})
