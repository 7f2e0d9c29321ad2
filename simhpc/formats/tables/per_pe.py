"""A table of measurements with one row per PE."""

from pathlib import Path
from typing import Any

import numpy as np

from simhpc.columns import column_key
from simhpc.errors import InputError
from simhpc.formats.tables.cells import Cells
from simhpc.formats.tables.read import read_cells
from simhpc.metric import PER_SECOND
from simhpc.pics import Entries, Window

_TIME = {"": 1.0} | {unit: 1 / count for unit, count in PER_SECOND.items() if count >= 1}
_SIZE = {"": 1.0, "b": 1.0, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2.0**10, "mib": 2.0**20, "gib": 2.0**30}
_COUNT = {"": 1.0}
_COUNTERS = {
    **dict.fromkeys(("messages_received", "messages_sent", "cache_misses", "cache_accesses"), _COUNT),
    **dict.fromkeys(("bytes_received", "bytes_sent", "external_bytes"), _SIZE),
    "critical_path": _TIME,
}


class _Columns:
    """Finds columns by any of their spellings, and remembers which were never asked for."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.keys = {name: column_key(name.replace("%", " pct ")) for name in cells.names}
        self.unused = list(cells.names)

    def has(self, stems: str) -> bool:
        return any(key.startswith(tuple(stems.split())) for key in self.keys.values())

    def read(self, stems: str, units: dict[str, Any] = _TIME) -> Any:
        """The column named by one of the stems and a unit, in SI units; or None."""
        scales = {f"{stem}_{unit}".strip("_"): scale for stem in stems.split() for unit, scale in units.items()}
        found = [name for name, key in self.keys.items() if key in scales]
        if not found:
            return None
        name = found[0]
        if len(found) > 1:
            raise InputError(f"{self.cells.source}: columns {name!r} and {found[1]!r} say the same; keep one")
        self.unused.remove(name)
        values = self.cells.numbers(name)
        self.check((values >= 0) & (values < 1e30), f"column {name!r} is negative or absurdly large")
        return values * scales[self.keys[name]]

    def check(self, valid: np.ndarray, problem: str) -> None:
        if not valid.all():
            raise InputError(f"{self.cells.where(int(np.argmin(valid)))}: {problem}")


def read_pe_table(path: str | Path, steps: float | None = None) -> tuple[Window, list[str]]:
    """The measurements as one window, and notes on what was assumed or left out."""
    columns = _Columns(read_cells(path))
    notes = list(columns.cells.warnings)
    wall, busy, idle = _times(columns, notes)
    pe = columns.read("pe rank", _COUNT)
    pe = np.arange(len(busy)) if pe is None else pe
    columns.check((pe % 1 == 0) & (pe < 2**31), "a PE's number must be a whole number")
    _, order = np.unique(pe, return_index=True)  # The first row of each PE, in the order of the PEs.
    is_first = np.isin(np.arange(len(pe)), order)
    columns.check(is_first, "this PE has a row already; give one row per PE, summed over the steps")
    if (counted := columns.read("steps", _COUNT)) is not None:
        columns.check((counted == counted[0]) & (counted >= 1), "steps must be the same on every row, and at least 1")
        if steps not in (None, counted[0]):
            raise InputError(f"{path} says {counted[0]:g} steps, and --steps {steps:g}; leave out --steps")
        steps = counted[0]

    def read(stems: str, units: dict[str, float] = _TIME) -> Any:
        values = columns.read(stems, units)
        return None if values is None else values[order]

    measured: dict[str, Any] = {name: read(name, units) for name, units in _COUNTERS.items()}
    for suffix in ("", "_1", "_2"):  # All entries, and PICS's two classes of them.
        if (count := read(f"entries{suffix} tasks{suffix}", _COUNT)) is not None:
            time, overhead = (read(f"busy{suffix}"), read(f"overhead{suffix}")) if suffix else (None, None)
            longest = read(f"longest_entry{suffix} longest_task{suffix}")
            measured[f"entries{suffix}"] = Entries(count, time, longest, overhead=overhead)
    if steps is None and (measured.get("entries") or measured["messages_received"] is not None):
        notes.append("The times count as one step. If they cover more, add a steps column or pass --steps.")
    if columns.unused:
        notes.append(f"Columns not used: {', '.join(columns.unused)}. docs/reference/pics.md lists the names that are.")
    return Window(wall[order], busy[order], idle[order], steps or 1, pe_ids=pe[order], **measured), notes


def _times(columns: _Columns, notes: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Wall, busy and idle seconds, from busy and some of wall, idle and overhead."""
    busy_names = "busy busy_time compute compute_time work"
    # In a table of another kind, the missing column is the cause, whatever its times look like.
    wall = columns.read("wall wall_time walltime total total_time elapsed time") if columns.has(busy_names) else None
    units = _TIME if wall is None else _TIME | dict.fromkeys(("pct", "percent"), wall / 100)
    busy = columns.read(busy_names, units)
    idle = columns.read("idle idle_time wait wait_time", units)
    overhead = columns.read("overhead overhead_time", units)
    if busy is None or (wall is None and idle is None):
        raise InputError(
            f"{columns.cells.source} needs a column busy, and wall or idle (in seconds, or named like busy_ms; "
            f"percentages need wall); it has {', '.join(columns.cells.names[:20])}. "
            "A table with a row for each run is for `simhpc fit` or `simhpc predict`"
        )
    if overhead is None and (wall is None or idle is None):
        notes.append("Overhead is taken as 0: it needs the columns wall and idle, or one of its own.")
    known_overhead = 0.0 if overhead is None else overhead
    wall = busy + idle + known_overhead if wall is None else wall
    idle = np.maximum(wall - busy - known_overhead, 0) if idle is None else idle
    columns.check(wall > 0, "the wall time is 0")
    total = busy + idle + known_overhead
    columns.check(total <= wall * 1.01, "its times add up to more than the wall time; check their units")
    if overhead is not None:
        columns.check(total >= wall * 0.98, "busy, idle and overhead fall short of the wall time")
    return wall, busy, idle
