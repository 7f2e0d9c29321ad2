"""Tasks and edges in flat arrays, and sorting them into the groups of a graph."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.program.graph import Graph, Protocol
from simhpc.program.sorting import grouped
from simhpc.runtime.mpi.protocol import INTERFACE_STAGES

Index = NDArray[np.integer]

# A task's role gives its name, around that of its function. The roles after these are the stages on interfaces.
ON_CORE, POSTED = range(2)
ROLES = ["{}", "the start of {}", *INTERFACE_STAGES.values()]
BYPASSED = len(ROLES)  # it is left out of the graph


class FlatEdges(NamedTuple):
    sources: Index
    targets: Index
    protocol: Protocol | None = None
    nbytes: Index | None = None
    after_send: bool = False


class FlatGraph(NamedTuple):
    """Task i starts operation i. The `further` tasks follow, as blocks of their operations, role and PEs."""

    functions: Sequence[str]
    # Of each operation
    function: Index
    role: NDArray[np.int8]
    pe: Index
    in_background: NDArray[np.bool_]

    further: list[tuple[Index, int, Index]]
    seconds: list[tuple[Index, NDArray[np.float64]]]  # tasks, and time that they take
    earliest: tuple[Index, NDArray[np.float64]] | None  # tasks, and times before which they don't start
    urgent: Index
    edges: list[FlatEdges]

    def grouped(self, pes: int) -> tuple[Graph, Index]:
        """A group of tasks for each function and role, and one of edges for each pair of those.

        Returns the graph, and the operation of each of its tasks.
        """
        operations, roles, homes = zip(*self.further, strict=True)
        operation = np.concatenate([np.arange(len(self.role), dtype=np.int32), *operations], dtype=np.int32)
        role = np.concatenate([self.role, np.repeat(np.array(roles, np.int8), list(map(len, operations)))])
        pe = np.concatenate([self.pe, *homes], dtype=np.int32)
        seconds, priority = np.zeros(len(role)), np.zeros(len(role), np.int8)
        for tasks, cost in self.seconds:
            np.add.at(seconds, tasks, cost)
        priority[self.in_background[operation]] = -1  # the library gets on with its collectives first
        priority[self.urgent] = -1
        earliest = np.bincount(*self.earliest, len(role)) if self.earliest else None

        graph, groups = Graph(pes), []
        group_of, place = np.empty((2, len(role)), np.int32)
        for (function, own_role), tasks in _by_pair(self.function[operation], role):
            if own_role != BYPASSED:
                name, on_core = ROLES[own_role].format(self.functions[function]), own_role == ON_CORE
                group = graph.add_tasks(
                    name,
                    pe[tasks],
                    _shared(seconds[tasks]),
                    priority=_shared(priority[tasks]),
                    on_core=on_core,
                    earliest=None if earliest is None else earliest[tasks].astype(np.float64, copy=False),
                )
                group_of[tasks], place[tasks] = group.index, np.arange(len(tasks), dtype=np.int32)
                groups.append(tasks)
        for sources, targets, protocol, nbytes, after_send in self.edges:
            for (source, target), chosen in _by_pair(group_of[sources], group_of[targets]):
                graph.add_edges(
                    graph.tasks[source],
                    graph.tasks[target],
                    _unless_all(place[sources[chosen]], len(graph.tasks[source])),
                    _unless_all(place[targets[chosen]], len(graph.tasks[target])),
                    nbytes=0 if nbytes is None else _shared(nbytes[chosen]),
                    protocol=protocol,
                    after_send=after_send,
                )
        return graph, operation[np.concatenate(groups)]


def _shared(values: NDArray[Any]) -> Any:
    """One value, if all are the same."""
    return values[0] if values.min() == values.max() else values


def _unless_all(index: Index, count: int) -> Index | None:
    """None stands for a whole group in order."""
    return None if len(index) == count and (index[1:] > index[:-1]).all() else index


def _by_pair(first: Index, second: Index) -> Iterator[tuple[tuple[int, int], Index]]:
    """Each pair of small numbers that occurs in two arrays, in rising order, with the positions that have it."""
    width = int(second.max(initial=0)) + 1
    keys = (first * width + second).astype(np.int32, copy=False)
    starts, order = grouped(keys, int(keys.max(initial=0)) + 1)
    for key in np.flatnonzero(np.diff(starts)).tolist():
        yield divmod(key, width), order[starts[key] : starts[key + 1]]
