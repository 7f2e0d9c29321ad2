"""The setting `perfect_balance`: a program's work as it would be without imbalance. Its messages stay as they are.

First each piece of work is shared equally by the PEs that take part in it. Then a PE that still has more than the mean
of all PEs is relieved of the excess, which the others are taken to do while they would be idle.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from simhpc.program.graph import Tasks
from simhpc.program.mpi.steps import Busy, MessageLoop, Step, compact
from simhpc.program.mpi_record import Strand
from simhpc.program.trace import CALC, COLLECTIVE, Trace

Floats = NDArray[np.float64]


def _sharing(pe: NDArray[np.integer], seconds: Floats) -> Floats:
    """For each task of one piece of work, the factor that gives its PE the mean load of those that have any."""
    loads = np.bincount(pe, seconds)
    mean = loads.sum() / max(np.count_nonzero(loads), 1)
    return np.divide(mean, loads, out=np.ones(len(loads)), where=loads > 0)[pe]


def _relief(loads: Floats) -> Floats:
    """For each PE, the factor that leaves it at most the mean load."""
    return np.divide(loads.mean(), loads, out=np.ones(len(loads)), where=loads > loads.mean())


def balance_steps(steps: list[Step], ranks: int) -> None:
    """Change the steps of a section of an MPI program. A piece of work is one call of `compute`."""
    loads = np.zeros(ranks)
    for body, place, busy, repeats in _own_work(steps):
        seconds, times = float(np.mean(busy.piece_s * busy.times)), float(np.mean(busy.times))
        body[place] = replace(busy, piece_s=seconds / times, times=times)
        loads[busy.ranks] += seconds * repeats
    relief = _relief(loads)
    for body, place, busy, _ in _own_work(steps):
        body[place] = replace(busy, piece_s=compact(busy.piece_s * relief[busy.ranks]))


def _own_work(body: list[Step], repeats: float = 1) -> Iterator[tuple[list[Step], int, Busy, float]]:
    """The work that is not the library's, with the list that holds it, its place there, and how often it runs."""
    for place, step in enumerate(body):
        if isinstance(step, Busy) and not step.library:
            yield body, place, step, repeats
        elif isinstance(step, MessageLoop):
            yield from _own_work(step.body, repeats * step.count)
        elif isinstance(step, Strand):
            yield from _own_work(step.body, repeats)


def balanced_tasks(groups: Sequence[Tasks], pes: int) -> list[Tasks]:
    """Of a message-driven program. A piece of work is one entry method in one step."""
    shared = [_shared_tasks(tasks) for tasks in groups]
    loads = np.zeros(pes)
    for tasks in shared:
        loads += np.bincount(tasks.pe, tasks.seconds * tasks.repeats, pes)
    relief = _relief(loads)
    return [replace(tasks, seconds=tasks.seconds * relief[tasks.pe]) for tasks in shared]


def _shared_tasks(tasks: Tasks) -> Tasks:
    if tasks.scale is None or not tasks.drifts:
        return replace(tasks, seconds=tasks.seconds * _sharing(tasks.pe, tasks.seconds))
    rows = [row * _sharing(tasks.pe, tasks.seconds * row) for row in tasks.scale]
    return replace(tasks, scale=np.reshape(rows, tasks.scale.shape))


def balanced_trace(trace: Trace) -> Trace:
    """Of a trace whose work is in seconds. A piece of work is all that lies between two collectives over all ranks."""
    rows = trace.operations.copy("amount")
    is_border = rows["kind"] == COLLECTIVE
    over_all = np.array([call.members.shape[1] == trace.ranks for call in trace.collectives], bool)
    is_border[is_border] = over_all[rows["peer"][is_border]]
    by_rank = np.argsort(rows["rank"], kind="stable")
    borders = np.bincount(rows["rank"][is_border], minlength=trace.ranks)
    piece = np.empty(len(rows), np.int64)
    piece[by_rank] = np.cumsum(is_border[by_rank]) - (np.cumsum(borders) - borders)[rows["rank"][by_rank]]

    work = np.flatnonzero((rows["kind"] == CALC) & ~trace.in_function(("MPI_", "sleep")))
    work = work[np.argsort(piece[work], kind="stable")]
    rank, seconds = rows["rank"], rows["amount"]
    for own in np.split(work, np.flatnonzero(np.diff(piece[work])) + 1):
        seconds[own] *= _sharing(rank[own], seconds[own])
    loads = np.bincount(rank[work], seconds[work], trace.ranks).astype(np.float64)
    seconds[work] *= _relief(loads)[rank[work]]
    return replace(trace, operations=rows)
