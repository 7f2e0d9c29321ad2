"""Drives the compiled event loop in short bursts, between which Python grows its queues, reports and takes Ctrl-C."""

import time

import numpy as np

from simhpc.compiled import records
from simhpc.engine import kernel
from simhpc.engine.calendar import new_calendar
from simhpc.engine.model import MESSAGE, RUN, TALLY, TRACE_LIMIT, Options, Outcome
from simhpc.engine.pool import new_pool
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
    pes.wake, pes.task = kernel.NEVER, kernel.IDLE
    pes.traced[np.asarray(options.traced, dtype=np.int64)] = True
    capacity, rows = len(starts) + 2 * headroom + graph.pes, TRACE_LIMIT if np.size(options.traced) else 0
    observed = records(TALLY, graph.task_count), records(RUN, rows), records(MESSAGE, rows)
    state = kernel.State(
        status, pes, tables, new_fabric(allocation), new_calendar(capacity), new_pool(capacity), *observed
    )

    kernel.start_window(state, starts)
    instances, wall_s = graph.instances, 0.0
    verdict = kernel.advance(state, 0)  # loads the code before the timing starts
    while verdict == kernel.PAUSED:
        options.progress(status[0].done / max(instances, 1))
        start = time.perf_counter()
        state = _with_room(state)
        verdict = kernel.advance(state, BURST)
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
    headroom, events = state.status[0].headroom, state.calendar.head[0]
    if events.near + events.far + headroom >= len(state.calendar.heap):
        state = state._replace(calendar=new_calendar(2 * len(state.calendar.heap), state.calendar))
    if state.pool.head[0].live + headroom >= len(state.pool.items):
        state = state._replace(pool=new_pool(2 * len(state.pool.items), state.pool))
    return state
