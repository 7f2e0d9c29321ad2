"""A CSV file of measurements with one row per PE. Its limits are those of `table`."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simhpc.errors import InputError
from simhpc.formats.tables.cells import Cells, column_key, read_cells
from simhpc.pics import Entries, Window

_TIME = {"": 1.0, "s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9}
_SIZE = {"": 1.0, "b": 1.0, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2.0**10, "mib": 2.0**20, "gib": 2.0**30}
_COUNT = {"": 1.0}
_COUNTERS = {
    **dict.fromkeys(("messages_received", "messages_sent", "cache_misses", "cache_accesses"), _COUNT),
    **dict.fromkeys(("bytes_received", "bytes_sent", "external_bytes"), _SIZE),
    "critical_path": _TIME,
}


class PeTable(NamedTuple):
    window: Window
    notes: list[str]  # what was assumed or left out


class _Columns:
    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.keys = {name: column_key(name.replace("%", " pct ")) for name in cells.names}
        self.unused = list(cells.names)

    def find(self, *spellings: str) -> str | None:
        found = [name for name, key in self.keys.items() if key in spellings]
        if len(found) > 1:
            raise InputError(f"{self.cells.source}: columns {found[0]!r} and {found[1]!r} say the same; keep one")
        if found:
            self.unused.remove(found[0])
        return found[0] if found else None

    def read(self, stems: str, units: dict[str, Any] = _TIME) -> Any:
        """The column named by one of the stems and a unit, in plain units; or None."""
        scales = {f"{stem}_{unit}".strip("_"): scale for stem in stems.split() for unit, scale in units.items()}
        if (name := self.find(*scales)) is None:
            return None
        values = self.cells.numbers(name)
        self.check((values >= 0) & (values < 1e30), f"column {name!r} is negative or absurdly large")
        return values * scales[self.keys[name]]

    def check(self, good: np.ndarray, complaint: str) -> None:
        if not good.all():
            raise InputError(f"{self.cells.source}, line {self.cells.lines[int(np.argmin(good))]}: {complaint}")


def read_pe_table(path: str | Path, steps: float | None = None) -> PeTable:
    columns = _Columns(read_cells(path))
    notes: list[str] = []
    wall, busy, idle = _times(columns, notes)
    pe = columns.read("pe rank", _COUNT)
    pe = np.arange(len(busy)) if pe is None else pe
    columns.check((pe % 1 == 0) & (pe < 2**31), "a PE's number must be a whole number")
    order = np.argsort(pe, kind="stable")
    first = np.ones(len(pe), dtype=bool)
    first[order[1:]] = np.diff(pe[order]) > 0
    columns.check(first, "this PE has a row already; give one row per PE, summed over the steps")
    if (counted := columns.read("steps", _COUNT)) is not None:
        columns.check((counted == counted[0]) & (counted >= 1), "steps must be the same on every row, and at least 1")
        if steps not in (None, counted[0]):
            raise InputError(f"{path} says {counted[0]:g} steps, and --steps {steps:g}; leave out --steps")
        steps = counted[0]

    def read(stems: str, units: dict[str, float] = _TIME) -> Any:
        values = columns.read(stems, units)
        return None if values is None else values[order]

    measured: dict[str, Any] = {name: read(name, units) for name, units in _COUNTERS.items()}
    for k in ("", "_1", "_2"):
        if (count := read(f"entries{k} tasks{k}", _COUNT)) is not None:
            time, overhead = (read(f"busy{k}"), read(f"overhead{k}")) if k else (None, None)
            measured[f"entries{k}"] = Entries(count, time, read(f"longest_entry{k} longest_task{k}"), None, overhead)
    if steps is None and (measured.get("entries") or measured["messages_received"] is not None):
        notes.append("The times count as one step. If they cover more, add a steps column or pass --steps.")
    if columns.unused:
        notes.append(f"Columns not used: {', '.join(columns.unused)}. docs/reference/pics.md lists the names that are.")
    return PeTable(Window(wall[order], busy[order], idle[order], steps or 1, pe_ids=pe[order], **measured), notes)


def _times(columns: _Columns, notes: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Wall, busy and idle seconds, from busy and some of wall, idle and overhead."""
    wall = columns.read("wall wall_time walltime total total_time elapsed time")
    units = _TIME if wall is None else _TIME | dict.fromkeys(("pct", "percent"), wall / 100)
    busy = columns.read("busy busy_time compute compute_time work", units)
    idle = columns.read("idle idle_time wait wait_time", units)
    overhead = columns.read("overhead overhead_time", units)
    if busy is None or (wall is None and idle is None):
        raise InputError(
            f"{columns.cells.source} needs a column busy, and wall or idle (in seconds, or named like busy_ms; "
            f"percentages need wall); it has {', '.join(columns.cells.names[:20])}"
        )
    if overhead is None and (wall is None or idle is None):
        notes.append("Overhead is taken as 0: it needs the columns wall and idle, or one of its own.")
    rest = 0.0 if overhead is None else overhead
    wall = busy + idle + rest if wall is None else wall
    idle = np.maximum(wall - busy - rest, 0) if idle is None else idle
    columns.check(wall > 0, "the wall time is 0")
    columns.check(busy + idle + rest <= wall * 1.01, "its times add up to more than the wall time; check their units")
    if overhead is not None:
        columns.check(busy + idle + rest >= wall * 0.98, "busy, idle and overhead fall short of the wall time")
    return wall, busy, idle
