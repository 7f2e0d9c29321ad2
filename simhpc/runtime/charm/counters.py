"""A segment's counts as a profile has them: the table of entry methods, and the window that PICS is given."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from simhpc.machine.allocation import Allocation
from simhpc.pics import Entries, Objects, Window
from simhpc.program.graph import PICOSECONDS
from simhpc.program.objects import Entry
from simhpc.runtime.charm.segment import Segment
from simhpc.runtime.profile import traffic


def function_counts(segment: Segment) -> Iterator[tuple[str, NDArray[np.float64]]]:
    """The name of each entry, and the other FUNCTION_COLUMNS."""
    graph = segment.program.graph
    sent = np.zeros(len(graph.tasks))
    for edges in graph.edges:
        if edges.protocol:
            weights = edges.source.loop.weights * (1 if edges.to is None else edges.to >= 0)
            sent[edges.source.index] += edges.nbytes.sum() * (weights * _or_one(edges.scale)).sum()
    for entry in segment.program.entries:
        group = entry.tasks
        busy = segment.tally.busy[group.span].sum() / PICOSECONDS
        misses = (_cache_count(entry, level) for level in ("l1", "l2", "l3"))
        yield group.name, np.array([len(group) * group.loop.weights.sum(), busy, sent[group.index], *misses])


def pics_window(
    segment: Segment, allocation: Allocation, class_names: tuple[str, str], wall: float, busy: NDArray, idle: NDArray
) -> Window:
    entries, graph, tally = segment.program.entries, segment.program.graph, segment.tally
    messages = traffic(graph, allocation)
    task_pe = np.concatenate([group.pe for group in graph.tasks]).astype(np.intp)
    work = np.bincount(task_pe, tally.busy, graph.pes) / PICOSECONDS

    # PICS numbers the objects of all arrays in one sequence.
    arrays = list(dict.fromkeys(entry.chares for entry in entries))
    starts = np.cumsum([0, *map(len, arrays)])
    objects = np.zeros((3, starts[-1]))
    for entry in entries:
        array = arrays.index(entry.chares)
        for row, values in enumerate((tally.busy, messages.messages_received, messages.bytes_received)):
            objects[row, starts[array] : starts[array + 1]] += entry.by_object(values)
    object_pes = np.concatenate([segment.program.placements.get(chares, chares.pe) for chares in arrays])
    names = [chares.name for chares in arrays]

    def object_name(number: int) -> str:
        array = bisect_right(starts, number) - 1
        return f"{names[array]}[{number - starts[array]}]"

    def shared_by_work(counter: str) -> NDArray[np.float64] | None:
        total = sum(_cache_count(entry, counter) for entry in entries)
        return total * work / work.sum() if total and work.any() else None

    classes = [_class_entries(segment, pics_class) for pics_class in range(3)]
    executions = sum(np.asarray(counted.count) for counted in classes if counted)
    unclassed = classes[0] or Entries(0.0)
    return Window(
        wall=wall,
        busy=busy,
        idle=idle,
        steps=segment.steps,
        entries=Entries(executions, None, unclassed.longest, unclassed.longest_id),
        entries_1=classes[1],
        entries_2=classes[2],
        objects=Objects(object_pes, objects[0] / PICOSECONDS, *objects[1:]),
        cache_misses=shared_by_work("l1"),
        cache_accesses=shared_by_work("accesses"),
        memory_bytes=sum(_memory_bytes(entry, graph.pes) for entry in entries),
        entry_names=[group.name for group in graph.tasks],
        object_names=object_name,
        class_names=class_names,
        **{name: np.bincount(task_pe, values, graph.pes) for name, values in vars(messages).items()},
    )


def _class_entries(segment: Segment, pics_class: int) -> Entries | None:
    groups = [entry.tasks for entry in segment.program.entries if entry.chares.pics_class == pics_class]
    if not groups:
        return None
    tally, pes = segment.tally, segment.program.graph.pes
    count, time, overhead, longest = np.zeros((4, pes))
    longest_id = np.zeros(pes, np.int64)
    for group in groups:
        weights = group.loop.weights
        if not weights.any():
            continue
        pe = group.pe.astype(np.intp)
        count += np.bincount(pe, minlength=pes) * weights.sum()
        time += np.bincount(pe, tally.busy[group.span], pes)
        overhead += np.bincount(pe, tally.received[group.span] + tally.sent[group.span], pes)
        group_longest = np.zeros(pes)
        np.maximum.at(group_longest, pe, group.longest)
        longest_id[group_longest > longest] = group.index
        longest = np.maximum(longest, group_longest)
    return Entries(count, time / PICOSECONDS, longest, longest_id, overhead / PICOSECONDS)


def _cache_count(entry: Entry, counter: str) -> float:
    """Accesses, or the misses of a level, over the whole segment."""
    tasks = entry.tasks
    weights = tasks.seconds if tasks.drifts and tasks.seconds.any() else None
    return entry.cache_counts.get(counter, 0.0) * float(np.average(tasks.repeats, weights=weights))


def _memory_bytes(entry: Entry, pes: int) -> NDArray[np.float64]:
    """What each PE moves in the whole segment. If the loads drift, that is taken to follow its time."""
    tasks = entry.tasks
    if not tasks.drifts:
        return np.multiply(entry.memory_bytes, tasks.repeats)
    once, whole = (np.bincount(tasks.pe, tasks.seconds * repeats, pes) for repeats in (1, tasks.repeats))
    return np.multiply(entry.memory_bytes, np.divide(whole, once, out=np.zeros(pes), where=once > 0))


def _or_one(scale: NDArray[np.float64] | None) -> NDArray[np.float64] | float:
    return 1.0 if scale is None else scale
