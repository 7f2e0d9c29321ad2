"""Drives the compiled event loop in short bursts, between which Python grows its queues, reports and takes Ctrl-C."""

import time

import numpy as np

from simhpc.compiled import records
from simhpc.engine import kernel
from simhpc.engine.calendar import RING, new_calendar
from simhpc.engine.joins import new_joins
from simhpc.engine.model import MESSAGE, RUN, TALLY, TRACE_LIMIT, Options, Outcome
from simhpc.engine.queues import new_queues, rows_needed
from simhpc.engine.tables import pack
from simhpc.engine.transport import new_fabric
from simhpc.errors import InputError
from simhpc.machine.allocation import Allocation
from simhpc.program.graph import CLOCK_MESSAGE, Graph

BURST = 500_000  # instances and messages: a fraction of a second


def run(graph: Graph, allocation: Allocation, options: Options) -> Outcome:
    tables, starts = pack(graph)
    status, pes = records(kernel.STATUS, 1), records(kernel.PE, graph.pes)
    headroom = int((tables.tasks.end_edge - tables.tasks.first_edge).max(initial=0)) + 2
    status.seed, status.headroom = options.seed, headroom
    pes.wake = kernel.NEVER
    traced = np.zeros(graph.pes, bool)
    traced[np.asarray(options.traced, dtype=np.int64)] = True
    rows, room = TRACE_LIMIT if traced.any() else 0, len(starts) + headroom
    state = kernel.State(
        status,
        pes,
        tables,
        new_fabric(allocation),
        new_calendar(2 * (room + graph.pes + RING)),
        new_queues(10 * (room + graph.pes) + 4 * graph.task_count),
        new_joins(room),
        records(TALLY, graph.task_count),
        traced,
        records(RUN, rows),
        records(MESSAGE, rows),
    )

    keys = (starts[:, 0] + 1) * kernel.KEY + starts[:, 1]
    verdict, instances, wall_s = kernel.advance(state, keys, 0), graph.instances, 0.0
    while verdict == kernel.PAUSED:
        options.progress(status[0].done / max(instances, 1))
        start = time.perf_counter()
        state = _with_room(state)
        verdict = kernel.advance(state, keys[:0], BURST)
        wall_s += time.perf_counter() - start
    if verdict == kernel.OVERFLOWED:
        raise InputError(CLOCK_MESSAGE)

    first_instance = tables.groups.first_instance
    return Outcome(
        end=int(status[0].end),
        free=pes.idle_since.copy(),
        tally=state.tally,
        completed=tables.tasks.completed.copy(),
        watched={
            group.index: tables.instances.end[first_instance[group.index] :][: group.loop.count].copy()
            for group in graph.tasks
            if group.watched
        },
        messages=int(status[0].messages),
        runs=state.runs[: status[0].runs].copy(),
        sends=state.sends[: status[0].sends].copy(),
        wall_s=wall_s,
    )


def _with_room(state: kernel.State) -> kernel.State:
    calendar, spilled, queues = kernel.crowded(state)
    if calendar:
        state = state._replace(calendar=new_calendar(2 * len(state.calendar.heap), state.calendar))
    if spilled:
        state = state._replace(spilled=new_joins(2 * len(state.spilled.rows), state.spilled))
    if queues:
        state = state._replace(queues=new_queues(2 * rows_needed(state.queues, state.status[0].headroom), state.queues))
    return state
