"""Explaining a window that drained with work left: who waits for what."""

from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

from simhpc.errors import InputError
from simhpc.program.graph import Edges, Graph

SHOWN = 8
FOLLOWED = 500


class Deadlock(InputError):
    pass


def check_drained(graph: Graph, completed: NDArray[np.int32]) -> None:
    """Raise, with the chain of waits that starts at the first stuck task, if any instance never ran."""
    stuck = [(group, np.flatnonzero(completed[group.span] < group.loop.count)) for group in graph.tasks]
    stuck = [(group, index) for group, index in stuck if len(index)]
    if not stuck:
        return
    pes = np.unique(np.concatenate([group.pe[index] for group, index in stuck]))
    firsts = [group.first for group in graph.tasks]

    def name(task: int) -> str:
        group = graph.tasks[bisect_right(firsts, task) - 1]
        iteration = f", iteration {completed[task]}" if group.loop.count > 1 else ""
        return f"PE {group.pe[task - group.first]} ({group.name}{iteration})"

    incoming: dict[int, list[Edges]] = {}
    for edges in graph.edges:
        incoming.setdefault(edges.target.index, []).append(edges)
    task, seen, lines = stuck[0][0].first + int(stuck[0][1][0]), list[int](), list[str]()
    while task not in seen and len(seen) < FOLLOWED:
        seen.append(task)
        group = graph.tasks[bisect_right(firsts, task) - 1]
        found = _awaited(incoming.get(group.index, []), task, completed)
        if not found:
            break
        edges, awaited = found
        what = "a message from" if edges.protocol else "the end of"
        lines.append(f"{name(task)} waits for {what} {name(awaited)}")
        task = awaited
    lines = lines[seen.index(task) :] if task in seen[: len(lines)] else lines  # the circle, without what leads to it
    shown = "".join(f"\n  {line}" for line in lines[:SHOWN]) + ("\n  ..." if len(lines) > SHOWN else "")
    raise Deadlock(f"deadlock: {len(pes):,} of {graph.pes:,} PEs can never finish{shown}")


def _awaited(incoming: list[Edges], task: int, completed: NDArray[np.int32]) -> tuple[Edges, int] | None:
    """An input of the task's next instance that has not been sent. Instances are taken to run in order."""
    for edges in incoming:
        to = np.arange(edges.source.loop.count) if edges.to is None else edges.to
        needed = np.flatnonzero(to == completed[task]).max(initial=-1)
        sources = edges.source.first + edges.sources[edges.targets == task - edges.target.first]
        if len(late := sources[completed[sources] <= needed]):
            return edges, int(late[0])
    return None
