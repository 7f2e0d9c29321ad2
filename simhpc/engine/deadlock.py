"""Explains a segment that ran out of events with work left: who waits for what."""

from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

from simhpc.errors import InputError
from simhpc.program.graph import Edges, Graph, Tasks

SHOWN = 8  # waits in the message
LONGEST_CHAIN = 500  # waits that are followed in search of a cycle


class Deadlock(InputError):
    pass


def check_completed(graph: Graph, completed: NDArray[np.int32]) -> None:
    """If any instance never ran, raise with the chain of waits that starts at the first stuck task."""
    stuck = [(group, np.flatnonzero(completed[group.span] < group.loop.count)) for group in graph.tasks]
    stuck = [(group, index) for group, index in stuck if len(index)]
    if not stuck:
        return
    pes = np.unique(np.concatenate([group.pe[index] for group, index in stuck]))
    group, index = stuck[0]
    waits = _chain_of_waits(graph, group.first + int(index[0]), completed)
    if len(waits) > SHOWN:
        waits = [*waits[:SHOWN], "..."]
    raise Deadlock("\n  ".join([f"deadlock: {len(pes):,} of {graph.pes:,} PEs can never finish", *waits]))


def _chain_of_waits(graph: Graph, task: int, completed: NDArray[np.int32]) -> list[str]:
    """A sentence for each wait from this task on. If the chain ends in a cycle, only the cycle is returned."""
    incoming = graph.incoming_edges()

    def group_of(task: int) -> Tasks:
        return graph.tasks[bisect_right(graph.tasks, task, key=lambda group: group.first) - 1]

    def name(task: int) -> str:
        group = group_of(task)
        iteration = f", iteration {completed[task]}" if group.loop.count > 1 else ""
        return f"PE {group.pe[task - group.first]} ({group.name}{iteration})"

    waits: dict[int, str] = {}
    while len(waits) < LONGEST_CHAIN and (missing := _missing_input(incoming[group_of(task).index], task, completed)):
        edges, awaited = missing
        what = "a message from" if edges.protocol else "the end of"
        waits[task] = f"{name(task)} waits for {what} {name(awaited)}"
        if awaited in waits:
            return list(waits.values())[list(waits).index(awaited) :]
        task = awaited
    return list(waits.values())


def _missing_input(incoming: list[Edges], task: int, completed: NDArray[np.int32]) -> tuple[Edges, int] | None:
    """An input of the task's next instance that has not been sent. Instances are taken to run in order."""
    for edges in incoming:
        needed = np.flatnonzero(edges.target_instances == completed[task]).max(initial=-1)
        sources = edges.source.first + edges.sources[edges.targets == task - edges.target.first]
        if len(late := sources[completed[sources] <= needed]):
            return edges, int(late[0])
    return None
