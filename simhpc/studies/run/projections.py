"""A run as Charm++'s summary traces, which Projections shows."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.errors import InputError
from simhpc.formats.projections import sample_pes, summary_files
from simhpc.formats.tables.write import table_text
from simhpc.frames import frame
from simhpc.runtime.profile import LATE_START, Profile

SUMMARY_NAME = "run"
SUMMARY_PES = 256
SUMMARY_SECONDS = 2000  # the format counts microseconds in 31 bits
SUMMARY_INTERVALS = 1000


class SummaryFiles(NamedTuple):
    files: dict[str, str]
    pes: int
    steps: int  # that they cover


def summary_paths(folder: Path | None) -> list[Path]:
    """The files that summaries would write or replace, if there is a folder."""
    if not folder:
        return []
    return [
        folder / f"{SUMMARY_NAME}.sum.sts",
        folder / f"{SUMMARY_NAME}.pes.csv",
        *folder.glob(f"{SUMMARY_NAME}.*.sum"),
    ]


def summaries(profile: Profile, machine: str) -> SummaryFiles:
    """The timed steps on PEs that are evenly spread from the least busy to the busiest, each at its mean rate."""
    window = profile.window
    order = np.argsort(np.asarray(window.busy), kind="stable")
    pes = np.sort(order[sample_pes(np.asarray(window.busy)[order], SUMMARY_PES)])

    def sampled(values: object) -> NDArray[np.float64]:
        return np.broadcast_to(np.asarray(values, np.float64), window.pes)[pes]

    step_s = float(np.max(window.wall)) / window.steps
    if not step_s * profile.steps >= 1e-6 or step_s > SUMMARY_SECONDS:
        raise InputError(
            f"Projections summaries hold from 1 µs to {SUMMARY_SECONDS:,} s, and a step takes {step_s:.3g} s"
        )
    steps = min(profile.steps, int(SUMMARY_SECONDS / step_s))
    wall, scale = step_s * steps, steps / window.steps
    busy, idle = sampled(window.busy) * scale, sampled(window.idle) * scale

    names, (time, calls, longest) = _entries(profile, pes)
    classes = [entries for entries in (window.entries, window.entries_1, window.entries_2) if entries]
    cap = np.max([sampled(entries.longest) for entries in classes], axis=0)
    # An interval holds whole per cents and lasts whole microseconds, so the exact figures are spread over many.
    intervals = round(wall * 1e6 / max(int(wall * 1e6 / SUMMARY_INTERVALS), 1))
    busy_bins, used_bins = (_spread(part / wall, intervals) * wall / intervals for part in (busy, busy + idle))
    files = summary_files(
        SUMMARY_NAME,
        wall=wall,
        busy=busy_bins,
        idle=used_bins - busy_bins,
        entry_names=names,
        entry_time=_scaled(time, busy),
        entry_calls=_scaled(calls, sampled(classes[0].count) * scale),
        entry_longest=np.minimum(longest, cap[:, None]),
        machine=machine,
    )
    numbers = table_text(frame(enumerate(pes), ["file", "pe"]))
    return SummaryFiles({f"{SUMMARY_NAME}.pes.csv": numbers, **files}, len(pes), steps)


def _entries(profile: Profile, pes: NDArray[np.intp]) -> tuple[list[str], NDArray[np.float64]]:
    """The names of tasks; and for each PE and name, the time, the calls and the longest call in the segment."""
    groups = [group for group in profile.graph.tasks if group.on_core and group.name != LATE_START]
    columns = {name: column for column, name in enumerate(dict.fromkeys(group.name for group in groups))}
    row_of = np.full(profile.graph.pes, -1)
    row_of[pes] = np.arange(len(pes))
    tables = np.zeros((3, len(pes), len(columns)))
    for group in groups:
        tasks = np.flatnonzero(row_of[group.pe] >= 0)
        cells: Any = row_of[group.pe[tasks]], columns[group.name]
        np.add.at(tables[0], cells, profile.outcome.tally.busy[group.first + tasks])
        np.add.at(tables[1], cells, group.loop.weights.sum() * (group.seconds[tasks] > 0))
        np.maximum.at(tables[2], cells, group.longest[tasks])
    return list(columns), tables


def _scaled(table: NDArray[np.float64], totals: NDArray[np.float64]) -> NDArray[np.float64]:
    sums = table.sum(axis=1)
    return table * (totals / np.where(sums > 0, sums, 1))[:, None]


def _spread(shares: NDArray[np.float64], intervals: int) -> NDArray[np.float64]:
    """For each share, whole per cents whose mean it is."""
    low, rest = np.divmod(np.rint(shares * 100 * intervals)[:, None], intervals)
    return (low + (np.arange(intervals) < rest)) / 100
