"""Drives the compiled event loop in short bursts, between which Python grows queues and takes Ctrl-C."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from simhpc.compiled import records
from simhpc.engine import kernel
from simhpc.engine.calendar import new_calendar
from simhpc.engine.joins import grown, new_joins
from simhpc.engine.model import (
    DELIVERY,
    ENDING,
    MESSAGE,
    RUN,
    TALLY,
    TRACE_LIMIT,
    UNFINISHED,
    Ends,
    Observer,
    Options,
    Outcome,
)
from simhpc.engine.queues import ITEM, new_queues, rows_needed
from simhpc.engine.state import IDLE, KEY, NEVER, PE, STATUS, EngineState
from simhpc.engine.tables import Tables, pack
from simhpc.engine.transport import new_fabric
from simhpc.errors import InputError
from simhpc.machine.allocation import Allocation
from simhpc.memory import trim_heap
from simhpc.program.graph import CLOCK_MESSAGE, Graph

BURST = 500_000  # instances and messages: a fraction of a second
MANY_TASKS = 1_000_000  # Building so many leaves a tenth of their memory unused, just before its peak.
LOG_ROWS = 50_000  # that an observer is given at a time: few enough to stay in the processor's cache


def run(graph: Graph, allocation: Allocation, options: Options) -> Outcome:
    if graph.task_count > MANY_TASKS:
        trim_heap()
    tables, starts = pack(graph)
    status, pes, front = records(STATUS, 1), records(PE, graph.pes), records(ITEM, 1)
    # The most that the events between two checks can add to any queue.
    headroom = int((tables.tasks.end_edge - tables.tasks.first_edge).max(initial=0)) + kernel.UNCHECKED + 2
    status.seed, status.headroom, status.acted = options.seed, headroom, -1
    pes.wake, pes.chosen, front.key = NEVER, IDLE, IDLE
    traced = np.zeros(graph.pes, bool)
    traced[np.asarray(options.traced, dtype=np.int64)] = True
    trace_rows = TRACE_LIMIT if traced.any() else 0
    log_rows = min(LOG_ROWS, graph.instances) + kernel.UNCHECKED if options.observer else 0
    room = len(starts) + headroom
    state = EngineState(
        status,
        pes,
        tables,
        new_fabric(allocation),
        new_calendar(2 * (room + graph.pes)),
        new_queues(10 * (room + graph.pes) + 4 * graph.task_count),
        front,
        new_joins(room, graph.task_count),
        records(TALLY, graph.task_count),
        traced,
        records(RUN, trace_rows),
        records(MESSAGE, trace_rows),
        records(ENDING, log_rows),
        records(DELIVERY, 3 * log_rows + headroom),
    )

    keys = starts[:, 0] * KEY + starts[:, 1]
    instances = graph.instances
    wall_s = 0.0
    stopped = kernel.advance(state, keys, 0)
    with ThreadPoolExecutor(1) as thread:
        log = _Log(thread, state)
        while stopped == kernel.PAUSED:
            options.progress(status[0].done / max(instances, 1))
            start = time.perf_counter()
            state = _grown(state)
            stopped = kernel.advance(state, keys[:0], BURST)
            wall_s += time.perf_counter() - start
            if options.observer:
                state = log.hand_over(state, options.observer)
            if options.on_ends:
                options.on_ends(_ends(graph, tables))
        log.wait()
    if stopped == kernel.OVERFLOWED:
        raise InputError(CLOCK_MESSAGE)

    outcome = Outcome(
        end=int(status[0].end),
        free=pes.free.copy(),
        tally=state.tally,
        completed=tables.tasks.completed,
        watched=_ends(graph, tables),
        resources=state.fabric.resources,
        messages=int(status[0].messages),
        runs=state.runs[: status[0].runs].copy(),
        sends=state.sends[: status[0].sends].copy(),
        wall_s=wall_s,
    )
    del state, tables, log  # so that the copy doesn't add to the peak of memory
    return replace(outcome, completed=outcome.completed.copy())


def _ends(graph: Graph, tables: Tables) -> Ends:
    first_instance, end, ended = tables.groups.first_instance, tables.instances.end, tables.instances.ended
    ends = {}
    for group in graph.tasks:
        if group.watched:
            rows = slice(first_instance[group.index], first_instance[group.index] + group.loop.count)
            ends[group.index] = np.where(ended[rows] == len(group), end[rows], UNFINISHED)
    return ends


class _Log:
    """The observer reads one part of the log in a thread of its own, while the loop writes the next."""

    def __init__(self, thread: ThreadPoolExecutor, state: EngineState) -> None:
        self._thread = thread
        self._spare = records(ENDING, len(state.endings)), records(DELIVERY, len(state.deliveries))
        self._reading: Future[None] | None = None

    def hand_over(self, state: EngineState, observer: Observer) -> EngineState:
        self.wait()
        status, (endings, deliveries) = state.status[0], self._spare
        self._spare = state.endings, state.deliveries
        self._reading = self._thread.submit(
            observer, state.endings[: status.endings], state.deliveries[: status.deliveries]
        )
        status.endings = status.deliveries = 0
        return state._replace(endings=endings, deliveries=deliveries)

    def wait(self) -> None:
        if self._reading:
            self._reading.result()


def _grown(state: EngineState) -> EngineState:
    calendar, spilled, queues = kernel.nearly_full(state)
    if calendar:
        state = state._replace(calendar=new_calendar(2 * len(state.calendar.heap), state.calendar))
    if spilled:
        state = state._replace(spilled=grown(state.spilled, 2 * len(state.spilled.rows)))
    if queues:
        state = state._replace(queues=new_queues(2 * rows_needed(state.queues, state.status[0].headroom), state.queues))
    return state
