"""Prefetching for the event loop. It changes no result."""

from simhpc.compiled import as_int64, jit_inline
from simhpc.compiled.instructions import prefetch
from simhpc.engine.calendar import peek
from simhpc.engine.queues import prefetch_ends, prefetch_path
from simhpc.engine.state import INTERFACE, KEY, EngineState, task_of
from simhpc.engine.tables import MESSAGE_EDGE, Tables

CACHED_LINES = 50_000  # Up to this many stay in a processor's cache, and prefetching would only cost time.
LINES_OF_A_PE = 8  # with its queues and resources; a task has one
PREFETCHED_EDGES = 48  # edges of a task whose targets are prefetched


@jit_inline
def outgrows_caches(state: EngineState) -> bool:
    return len(state.tables.tasks) + LINES_OF_A_PE * len(state.pes) > CACHED_LINES


@jit_inline
def look_ahead(state: EngineState) -> None:
    """Fetch what the coming events will touch, one pointer deeper the nearer they are, so that cache misses overlap."""
    tables, items = state.tables, state.queues.items
    number, task = _upcoming(state, 15)
    prefetch(state.pes, number)
    prefetch(tables.tasks, task)
    prefetch(state.tally, task)

    number, task = _upcoming(state, 12)
    pe = state.pes[number]
    prefetch(tables.edges, tables.tasks[task].first_edge)
    prefetch(tables.edges, tables.tasks[task].end_edge - 1)
    prefetch(items, pe.coming)
    if pe.coming_size > 1:  # which is rare, except where many messages meet
        prefetch_ends(state.queues, as_int64(pe.coming), as_int64(pe.coming_size))
    prefetch_ends(state.queues, as_int64(pe.ready), as_int64(pe.ready_size))

    number, task = _upcoming(state, 9)
    pe = state.pes[number]
    prefetch(tables.tasks, task_of(items[pe.ready + 1].key))
    prefetch(tables.tasks, task_of(items[pe.coming + 1].key))
    prefetch_path(state.queues, as_int64(pe.coming), as_int64(pe.coming_size), 2)
    prefetch_path(state.queues, as_int64(pe.ready), as_int64(pe.ready_size), 2)
    first = as_int64(tables.tasks[task].first_edge)
    for index in range(first, min(as_int64(tables.tasks[task].end_edge), first + PREFETCHED_EDGES)):
        prefetch(tables.tasks, tables.edges[index].target)

    number, task = _upcoming(state, 5)
    prefetch_path(state.queues, as_int64(state.pes[number].ready), as_int64(state.pes[number].ready_size), 4)
    for index in _leading_messages(tables, task):
        prefetch(state.pes, _pe_to_wake(tables, index))

    for index in _leading_messages(tables, _upcoming(state, 2)[1]):
        pe = state.pes[_pe_to_wake(tables, index)]
        prefetch(items, pe.coming)
        for level in range(3):
            prefetch(items, pe.coming + (pe.coming_size + 1 >> level))


@jit_inline
def _pe_to_wake(tables: Tables, edge: int) -> int:
    """That of an edge's target, unless it still waits for others. Then number 0 stands in."""
    target = tables.tasks[tables.edges[edge].target]
    return as_int64(target.pe) * (target.missing <= 1)


@jit_inline
def _leading_messages(tables: Tables, task: int) -> range:
    """The first edges of a task, if it starts by sending. Signals stay on its own PE, which is in cache already."""
    first, end = as_int64(tables.tasks[task].first_edge), as_int64(tables.tasks[task].end_edge)
    sends = first < end and tables.channels[tables.edges[first].channel].kind == MESSAGE_EDGE
    return range(first, min(end, first + PREFETCHED_EDGES) if sends else first)


@jit_inline
def _upcoming(state: EngineState, distance: int) -> tuple[int, int]:
    """The PE and the task of an event further down the line. On an interface, PE 0 stands in."""
    turn = peek(state.calendar, distance)
    return (turn // KEY, turn % KEY) if turn < INTERFACE else (0, task_of(turn - INTERFACE))
