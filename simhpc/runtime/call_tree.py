"""A run's time by call path."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import astuple, dataclass

from simhpc.frames import Row
from simhpc.program.mpi_record import CallPath
from simhpc.runtime.profile import CALL_TREE_COLUMNS, FUNCTION_COLUMNS


@dataclass
class Exclusive:
    """What a function did itself, without those that it called, summed over the PEs."""

    calls: float = 0.0
    seconds: float = 0.0
    bytes_sent: float = 0.0


def call_tree(by_path: Mapping[CallPath, Exclusive]) -> list[Row]:
    """A row for each path. It is followed by those that it calls, the most expensive first."""
    inclusive: dict[CallPath, float] = defaultdict(float)
    for path, own in by_path.items():
        for depth in range(len(path) if own.calls or own.seconds else 0):
            inclusive[path[: depth + 1]] += own.seconds
    place = {path: number for number, path in enumerate(sorted(inclusive, key=lambda path: -inclusive[path]))}
    rows = []
    for path in sorted(inclusive, key=lambda path: [place[path[: depth + 1]] for depth in range(len(path))]):
        calls, seconds, bytes_sent = astuple(by_path.get(path, Exclusive()))
        rows.append((path, round(calls), float(inclusive[path]), float(seconds), round(bytes_sent)))
    return [dict(zip(CALL_TREE_COLUMNS, row, strict=True)) for row in rows]


def function_table(by_path: Mapping[CallPath, Exclusive], misses: Mapping[str, Mapping[str, float]]) -> list[Row]:
    """The sums over all paths to each function that is called or takes time, with its `misses` by cache level."""
    flat: dict[str, Exclusive] = defaultdict(Exclusive)
    for path, own in by_path.items():
        if own.calls or own.seconds:
            total = flat[path[-1]]
            total.calls += own.calls
            total.seconds += own.seconds
            total.bytes_sent += own.bytes_sent
    rows = []
    for name, total in flat.items():
        by_level = (float(misses.get(name, {}).get(level, 0.0)) for level in ("l1", "l2", "l3"))
        rows.append((name, round(total.calls), float(total.seconds), round(total.bytes_sent), *by_level))
    return [dict(zip(FUNCTION_COLUMNS, row, strict=True)) for row in rows]
