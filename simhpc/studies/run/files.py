"""A run in other tools' formats: a timeline for Perfetto, and summaries for Projections."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simhpc.engine.model import TRACE_LIMIT
from simhpc.errors import InputError
from simhpc.formats.projections import sample_pes, summary_files
from simhpc.formats.tables.cells import table_text
from simhpc.formats.timeline import Arrow, Slice, trace_text
from simhpc.machine.allocation import Allocation
from simhpc.runtime.profile import LATE_START, Profile
from simhpc.studies.run.observe import locate, traced_runs

SUMMARY_NAME = "run"
SUMMARY_PES = 256
SUMMARY_SECONDS = 2000  # the format counts microseconds in 31 bits
SUMMARY_INTERVALS = 1000


def parse_pes(pes: str | Sequence[int], cores: int) -> list[int]:
    """From numbers, or from a text like 0,1,8-15."""
    text = pes if isinstance(pes, str) else ",".join(map(str, pes))
    chosen: set[int] = set()
    for part in re.sub(r"\s*-\s*", "-", text).replace(",", " ").split():
        if not (found := re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12}))?", part)):
            raise InputError(f"--pes {part}: expected PE numbers and ranges, such as 0,1,8-15")
        first, last = int(found[1]), int(found[2] or found[1])
        if not first <= last < cores:
            raise InputError(f"--pes {part}: give rising numbers from 0 to {cores - 1}")
        chosen.update(range(first, last + 1))
    return sorted(chosen)


def timeline_is_cut(profile: Profile) -> bool:
    return TRACE_LIMIT in (len(profile.outcome.runs), len(profile.outcome.sends))


def timeline_text(title: str, profile: Profile, allocation: Allocation, pes: Sequence[int]) -> str:
    """Two tracks for each PE: its core and, if it sends or receives by itself, its network interface."""
    graph, tracks = profile.graph, {2 * pe: f"PE {pe} (node {allocation.node_of[pe]})" for pe in pes}
    slices, spans = [], {}
    runs, groups, homes = traced_runs(profile, pes)
    for (task, instance, *times), group, pe in zip(runs.tolist(), groups.tolist(), homes.tolist(), strict=True):
        start, work, end, free = (time // 1000 for time in times)
        spans[task, instance] = start, free
        details = {"task": task - graph.tasks[group].first, "iteration": instance}
        slices.append(Slice(2 * pe, graph.tasks[group].name, "task", start, free, details))
        for name, first, last in (("receiving", start, work), ("sending", end, free)):
            if first < last:
                slices.append(Slice(2 * pe, name, "overhead", first, last))

    def on_interface(group: int, pe: int, time: int) -> tuple[int, int]:
        tracks.setdefault(2 * pe + 1, f"PE {pe} interface")
        slices.append(Slice(2 * pe + 1, graph.tasks[group].name, "interface", time, time + 1))
        return 2 * pe + 1, time

    arrows, sends = [], profile.outcome.sends
    ends = np.column_stack([*locate(graph, sends.source), *locate(graph, sends.target)])
    keep = np.isin(ends[:, 1], pes) & np.isin(ends[:, 3], pes)
    for send, (source, source_pe, target, target_pe) in zip(sends[keep].tolist(), ends[keep].tolist(), strict=True):
        sender, receiver, (nbytes, departure, arrival) = spans.get(send[0:2]), spans.get(send[2:4]), send[4:]
        if (graph.tasks[source].on_core and not sender) or (graph.tasks[target].on_core and not receiver):
            continue  # past the end of the log
        sent = departure // 1000
        tail = (2 * source_pe, max(sent - 1, sender[0])) if sender else on_interface(source, source_pe, sent)
        head = (2 * target_pe, receiver[0]) if receiver else on_interface(target, target_pe, arrival // 1000)
        arrows.append(Arrow(tail[0], tail[1], head[0], head[1], nbytes))
    return trace_text(title, tracks, slices, arrows)


class Summaries(NamedTuple):
    files: dict[str, str]
    pes: int
    steps: int  # that they cover


def summaries(profile: Profile, machine: str) -> Summaries:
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
    classes = [one for one in (window.entries, window.entries_1, window.entries_2) if one]
    cap = np.max([sampled(one.longest) for one in classes], axis=0)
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
    numbers = table_text(pd.DataFrame({"file": range(len(pes)), "pe": pes}))
    return Summaries({f"{SUMMARY_NAME}.pes.csv": numbers, **files}, len(pes), steps)


def _entries(profile: Profile, pes: NDArray[np.intp]) -> tuple[list[str], NDArray[np.float64]]:
    """The names of tasks; and for each PE and name, the time, the calls and the longest call in the window."""
    groups = [group for group in profile.graph.tasks if group.on_core and group.name != LATE_START]
    columns = {name: at for at, name in enumerate(dict.fromkeys(group.name for group in groups))}
    row_of = np.full(profile.graph.pes, -1)
    row_of[pes] = np.arange(len(pes))
    tables = np.zeros((3, len(pes), len(columns)))
    for group in groups:
        tasks = np.flatnonzero(row_of[group.pe] >= 0)
        cells: Any = row_of[group.pe[tasks]], columns[group.name]
        np.add.at(tables[0], cells, profile.outcome.tally.busy[group.first + tasks])
        np.add.at(tables[1], cells, group.loop.weights.sum() * (group.seconds[tasks] > 0))
        np.maximum.at(tables[2], cells, group.seconds[tasks] * (1 if group.scale is None else group.scale.max()))
    return list(columns), tables


def _scaled(table: NDArray[np.float64], totals: NDArray[np.float64]) -> NDArray[np.float64]:
    sums = table.sum(axis=1)
    return table * (totals / np.where(sums > 0, sums, 1))[:, None]


def _spread(shares: NDArray[np.float64], intervals: int) -> NDArray[np.float64]:
    """For each share, whole per cents whose mean it is."""
    low, rest = np.divmod(np.rint(shares * 100 * intervals)[:, None], intervals)
    return (low + (np.arange(intervals) < rest)) / 100
