"""Which columns of a table of runs hold their sizes and their measured times. See docs/reference/own-runs.md."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simhpc.columns import column_key, counted, surely_counts
from simhpc.errors import InputError
from simhpc.formats.tables.cells import CLOCK_FORMAT, Cells
from simhpc.formats.tables.sacct import is_accounting
from simhpc.metric import PER_SECOND, in_seconds, metric_named, name_words, split_name, with_minutes

NAMES = {
    "workload": ("workload", "benchmark", "app", "application"),
    "machine": ("machine",),
    "settings": ("settings", "setting", "set"),
    "steps": ("steps",),
}
# Where several columns count ranks or nodes, one of these names goes first. The others may be settings.
_PLAIN_COUNTS = ("cores", "ranks", "pes", "procs", "processes", "nprocs", "np", "nodes", "nnodes", "num_nodes")
# A name without its unit gives the field of the profile that the column is compared with.
_STEMS = {
    "time_s": ("", "time", "measured", "measured time", "run time", "runtime"),
    "step_s": ("step", "step time", "measured step"),
    "total_s": ("total", "total time"),
}
# Days for a nanosecond, from a speed of NAMD in this unit.
_SPEEDS = {"ns/day": lambda speed: 1 / speed, "µs/day": lambda speed: 1e-3 / speed, "days/ns": lambda days: days}
_SPEEDS |= {"h/ns": lambda hours: hours / 24}


class TimeColumn(NamedTuple):
    header: str
    quantity: str  # the field of the profile
    figures: np.ndarray  # as in the table, with NaN where a cell is empty
    unit: str

    @property
    def is_speed(self) -> bool:
        return self.unit in _SPEEDS

    def seconds(self, row: int) -> float:
        return float(in_seconds(self.figures[row], self.unit))

    def ns_per_day(self, row: int) -> float:
        return float(1 / _SPEEDS[self.unit](self.figures[row]))


def named_columns(cells: Cells) -> dict[str, str | None]:
    """The header, if there is one, for each of `NAMES`, and for "cores" and "nodes"."""
    columns = {
        role: _only(cells, role, [name for name in cells.names if column_key(name) in names])
        for role, names in NAMES.items()
    }
    for role, kinds in (("cores", ("ranks", "cores")), ("nodes", ("nodes",))):
        found = [name for name in cells.names if counted(name) in kinds]
        plain = [name for name in found if column_key(name) in _PLAIN_COUNTS]
        numeric = [name for name in found if cells.quantity_share[name] == 1]
        # Slurm's tasks are the ranks, and its CPUs may be hardware threads.
        tasks = [name for name in numeric if is_accounting(cells) and counted(name) == "ranks"]
        sure = [name for name in numeric if surely_counts(name)]
        candidates = plain or tasks or sure or ([] if columns.get("cores") else numeric)
        different = {tuple(cells.columns[name]): name for name in reversed(candidates)}
        columns[role] = _only(cells, role, [name for name in candidates if name in different.values()])
    if columns["cores"] and columns["nodes"] and not cells.quantity_share[columns["nodes"]]:
        columns["nodes"] = None  # it has their names
    return columns


def time_columns(cells: Cells) -> list[TimeColumn]:
    """Speeds may stand beside the time of a step, as in NAMD's log. The time comes first, as it needs no timestep."""
    speeds = []
    named: dict[str, tuple[str, str]] = {}  # each header with its quantity and unit
    others: dict[str, tuple[str, str]] = {}  # those whose name is less plain, which count only where they are alone
    for header in cells.names:
        name = with_minutes(CLOCK_FORMAT.sub("", header), cells.names)
        (words, stated, _), (kind, unit) = split_name(name), metric_named(name)
        stem, per = " ".join(words), unit.partition("/")[2]
        quantity = next((quantity for quantity, stems in _STEMS.items() if stem in stems), None)
        if stated in _SPEEDS:
            speeds.append(header)
        elif per in ("step", "iteration", "iter") and kind == "time":
            (named if quantity or stem == "time" else others)[header] = "step_s", unit.partition("/")[0]
        elif quantity and not per and (stated in PER_SECOND or (not stated and stem not in ("", "step", "total"))):
            named[header] = quantity, stated or "s"
        elif kind == "time" and unit in PER_SECOND and _times_whole_run(words):
            others[header] = "total_s" if is_accounting(cells) else "time_s", unit
    found = named or ({} if speeds else others)
    time = _only(cells, "measured time", list(found))
    columns = [_column(cells, time, *found[time])] if time and not (speeds and found[time][0] != "step_s") else []
    return columns + [_column(cells, header, "step_s", split_name(header).unit) for header in speeds]


def _times_whole_run(words: list[str]) -> bool:
    """As "Elapsed" and "Wall-clock time" do, and "MPI time" does not."""
    whole = name_words("time elapsed wall walltime wallclock clock duration execution exec real runtime run")
    return all(word in (*whole, "avg", "average", "mean", "median", "to", "solution") for word in words)


def _column(cells: Cells, header: str, quantity: str, unit: str) -> TimeColumn:
    figures, stated = cells.quantities(header, missing=True)
    if stated and stated != (unit if unit in _SPEEDS else "s"):
        raise InputError(f"{cells.source}: the cells of {header!r} are in {stated}, and its name says {unit}")
    return TimeColumn(header, quantity, figures, stated or unit)


def _only(cells: Cells, role: str, found: Sequence[str]) -> str | None:
    if len(found) > 1:
        raise InputError(f"{cells.source}: both {found[0]!r} and {found[1]!r} could be the {role}; rename one")
    return found[0] if found else None
