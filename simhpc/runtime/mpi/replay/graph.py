"""A trace as a task graph.

Task i starts operation i, and for most operations it is all that they need. Further tasks end an operation, or are the
stages of its message. Tasks and edges are first collected in flat arrays. At the end the tasks are sorted into one
group for each function and role, and the edges into one group for each pair of those.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.program.graph import Graph, Protocol, Tier
from simhpc.program.sorting import grouped
from simhpc.program.trace import CALC, HUB, RECV, WAIT, Trace
from simhpc.runtime.mpi.protocol import INTERFACE_STAGES, WAIT_BATCH, Leg, Stage, has_stage
from simhpc.runtime.mpi.replay.layout import PeLayout
from simhpc.runtime.mpi.replay.messages import TraceMessages
from simhpc.runtime.mpi.replay.onload import Timetable

Index = NDArray[np.integer]

# A task's role gives its name, around that of its function. The roles after these are the stages on interfaces.
ON_CORE, POSTED, COMPLETED, TURN = range(4)
ROLES = ["{}", "the start of {}", "the end of {}", "the turn of {}", *INTERFACE_STAGES.values()]
NONE = -1


class FlatEdges(NamedTuple):
    sources: Index
    targets: Index
    protocol: Protocol | None = None
    nbytes: Index | None = None
    after_send: bool = False


class TraceGraphBuilder:
    def __init__(self, trace: Trace, layout: PeLayout, messages: TraceMessages) -> None:
        self._trace, self._rows, self._layout, self._messages = trace, trace.operations, layout, messages
        self._tasks: list[tuple[Index, Index, Index]] = []  # their operations, roles and PEs
        self._task_count = 0
        self._edges: list[FlatEdges] = []
        self._seconds: list[tuple[Index, NDArray[np.float64]]] = []  # tasks, and time that they take
        # Posting a receive takes no core, nor does a collective in the routers.
        roles = np.where(np.isin(self._rows["kind"], (RECV, HUB)), POSTED, ON_CORE)
        self._end = self._add_tasks(np.arange(len(roles)), roles)  # the task that ends each operation
        self._ends_after_send = np.zeros(len(roles), bool)  # whether it ends only when that task's message has left

    def build(self) -> tuple[Graph, Index, Index]:
        """Returns the graph, and the operation and the role of each of its tasks.

        A task follows its edges in order: to what awaits its start, then its message, then to what awaits its end.
        """
        dependencies = self._trace.dependencies
        on_start, on_end = dependencies[dependencies["at_start"]], dependencies[~dependencies["at_start"]]
        self._edges.append(FlatEdges(on_start["before"], on_start["after"]))
        urgent = self._add_work(np.unique(on_start["before"]))
        if timetable := self._messages.timetable:
            receiving = self._add_arrivals(on_end)
            self._add_messages(receiving)
            self._follow(timetable, receiving)
        else:
            self._add_messages(self._receiving_tasks(on_end))
        for after_send in True, False:
            chosen = on_end[self._ends_after_send[on_end["before"]] == after_send]
            self._edges.append(FlatEdges(self._end[chosen["before"]], chosen["after"], after_send=after_send))
        return self._grouped_graph(urgent)

    def _add_tasks(self, operations: Index, role: int | Index, pes: Index | None = None) -> Index:
        """Add a task for each operation, by default on the PE of its CPU. Returns their numbers."""
        pes = self._layout.core[operations] if pes is None else pes
        self._tasks.append((operations, np.broadcast_to(role, len(operations)), pes))
        self._task_count += len(operations)
        return np.arange(self._task_count - len(operations), self._task_count)

    def _add_ends(self, operations: Index, role: int = ON_CORE) -> Index:
        """Give these operations a second task, which follows the first and ends them."""
        self._end[operations] = ends = self._add_tasks(operations, role)
        self._edges.append(FlatEdges(operations, ends))
        return ends

    def _add_work(self, start_awaited: Index) -> Index:
        """Others see a task only when it ends, so work whose start is waited for is done in a second task.

        Returns those second tasks. They must be urgent, so that nothing comes between the start and the work.
        """
        second = self._add_ends(start_awaited[self._rows["kind"][start_awaited] == CALC])
        seconds = self._trace.work_seconds()
        working = np.flatnonzero(seconds)
        self._seconds.append((self._end[working], seconds[working]))
        return second

    def _receiving_tasks(self, on_end: NDArray[Any]) -> Index:
        """The task that pays for receiving each message: the wait for it, or else one that runs when it arrives."""
        receives, task_of = self._messages.receives, np.full(len(self._rows), NONE)
        if self._trace.waits_receive:
            kind, core, before, after = self._rows["kind"], self._layout.core, on_end["before"], on_end["after"]
            is_only_follower = np.bincount(before)[before] == 1
            pays = is_only_follower & (kind[before] == RECV) & (kind[after] == WAIT) & (core[before] == core[after])
            # As in a program's own waitall, many messages are taken in while the later ones are waited for.
            has_many = np.bincount(after[pays], minlength=len(kind)) > WAIT_BATCH
            pays &= ~(has_many & self._trace.in_function("MPI_Waitall"))[after]
            task_of[before[pays]] = after[pays]
        on_arrival = receives[task_of[receives] == NONE]
        task_of[on_arrival] = self._add_ends(on_arrival)
        return task_of[receives]

    def _add_arrivals(self, on_end: NDArray[Any]) -> Index:
        """With onload, the task that pays for each message doesn't wait for the receive, which ends after both."""
        receives, charged = self._messages.receives, np.arange(len(self._rows))
        if self._trace.waits_receive:  # Its time is still part of the wait.
            waits = on_end[self._rows["kind"][on_end["after"]] == WAIT]
            charged[waits["before"]] = waits["after"]
        arrivals = self._add_tasks(charged[receives], ON_CORE, self._messages.receiving_core)
        self._edges.append(FlatEdges(arrivals, self._add_ends(receives, COMPLETED)))
        return arrivals

    def _follow(self, timetable: Timetable, arrivals: Index) -> None:
        """No task on a core starts before its time, and those that have the same time keep their order."""
        rows, messages, order = np.arange(len(self._rows)), self._messages, timetable.order
        tasks, start = np.concatenate([rows, arrivals])[order], timetable.start[order]
        pes = np.concatenate([self._layout.core, messages.receiving_core])[order]
        turns = self._add_tasks(np.concatenate([rows, messages.receives])[order], TURN, pes)
        self._seconds.append((turns, start))
        by_pe = np.argsort(pes, kind="stable")
        tied = np.flatnonzero((np.diff(pes[by_pe]) == 0) & (np.diff(start[by_pe]) == 0))
        self._edges += [FlatEdges(turns, tasks), FlatEdges(tasks[by_pe[tied]], tasks[by_pe[tied + 1]])]

    def _add_messages(self, receiving: Index) -> None:
        """Find each message's task for each stage of its protocol, and add an edge for each leg."""
        messages, core, port, nic = self._messages, self._layout.core, self._layout.port, self._rows["nic"]
        sends, receives = messages.sends, messages.receives
        tasks = {Stage.SEND_START: sends, Stage.RECEIVE_START: receives, Stage.RECEIVE_END: receiving}
        for stage in INTERFACE_STAGES:
            staged = np.any([used & has_stage(legs, stage) for legs, used in messages.protocols], axis=0)
            tasks[stage] = self._add_stage(stage, staged, sends, core[sends if stage.at_sender else receives])
        # If a message names another NIC than its core's, its payload makes a detour through a task on each NIC's PE.
        detoured = messages.remote & ((nic[sends] > 0) | (nic[receives] > 0))
        leaving = self._add_stage(Stage.DATA, detoured, sends, port[sends])
        landing = self._add_stage(Stage.DATA, detoured, receives, port[receives])

        for legs, used in messages.protocols:
            for leg in legs:
                if leg.target is Stage.SEND_END:  # it needs no task: a send ends with the one that the leg leaves
                    self._end[sends[used]] = np.where(detoured & leg.after_send, leaving, tasks[leg.source])[used]
                    self._ends_after_send[sends[used]] = leg.after_send
                elif leg.has_payload:
                    self._add_leg(leg, used & ~detoured, tasks)
                    self._add_detours(leg, used & detoured, [tasks[leg.source], leaving, landing, tasks[leg.target]])
                else:
                    self._add_leg(leg, used, tasks)

    def _add_stage(self, stage: Stage, chosen: NDArray[np.bool_], operations: Index, pes: Index) -> Index:
        """Add a task for each chosen message. The arguments and the result have one value for every message."""
        tasks = np.full(len(chosen), NONE, np.int32)
        tasks[chosen] = self._add_tasks(operations[chosen], ROLES.index(INTERFACE_STAGES[stage]), pes[chosen])
        return tasks

    def _add_leg(self, leg: Leg, chosen: NDArray[np.bool_], tasks: dict[Stage, Index]) -> None:
        sources, targets = tasks[leg.source][chosen], tasks[leg.target][chosen]
        nbytes = self._messages.nbytes[chosen] if leg.has_payload else None
        self._edges.append(FlatEdges(sources, targets, leg.protocol, nbytes, leg.after_send))

    def _add_detours(self, leg: Leg, chosen: NDArray[np.bool_], path: list[Index]) -> None:
        """Only the edge between the NICs is a message, so the core time is added to the tasks at both ends."""
        source, leaving, landing, target = (tasks[chosen] for tasks in path)
        assert leg.protocol
        wire = Tier(gap=leg.protocol.network[0].gap, streamed=leg.protocol.network[0].streamed)
        self._edges += [
            FlatEdges(source, leaving),
            FlatEdges(leaving, landing, Protocol(network=(wire,)), self._messages.nbytes[chosen]),
            FlatEdges(landing, target),
        ]
        if leg.source is Stage.SEND_START:
            self._seconds.append((source, self._messages.send_seconds[chosen]))
        self._seconds.append((target, self._messages.receive_seconds[chosen]))

    def _grouped_graph(self, urgent: Index) -> tuple[Graph, Index, Index]:
        operation, role, pe = map(np.concatenate, zip(*self._tasks, strict=True))
        seconds, priority = np.zeros(self._task_count), np.zeros(self._task_count, np.int32)
        for tasks, cost in self._seconds:
            np.add.at(seconds, tasks, cost)
        priority[self._rows["strand"][operation] < 0] = -1  # the library gets on with its collectives first
        priority[urgent] = -1

        graph, groups = Graph(self._layout.allocation.pes), []
        group_of, place = np.empty((2, self._task_count), np.int32)
        for (function, own_role), tasks in _by_pair(self._rows["function"][operation], role):
            name = ROLES[own_role].format(self._trace.functions[function])
            on_core = own_role == ON_CORE
            group = graph.add_tasks(name, pe[tasks], seconds[tasks], priority=priority[tasks], on_core=on_core)
            group_of[tasks], place[tasks] = group.index, np.arange(len(tasks))
            groups.append(tasks)
        for sources, targets, protocol, nbytes, after_send in self._edges:
            for (source, target), chosen in _by_pair(group_of[sources], group_of[targets]):
                graph.add_edges(
                    graph.tasks[source],
                    graph.tasks[target],
                    place[sources[chosen]],
                    place[targets[chosen]],
                    nbytes=0 if nbytes is None else nbytes[chosen],
                    protocol=protocol,
                    after_send=after_send,
                )
        in_order = np.concatenate(groups)
        return graph, operation[in_order], role[in_order]


def _by_pair(first: Index, second: Index) -> Iterator[tuple[tuple[int, int], Index]]:
    """Each pair of small numbers that occurs in two arrays, in rising order, with the positions that have it."""
    width = int(second.max(initial=0)) + 1
    keys = (first * width + second).astype(np.int32)
    starts, order = grouped(keys, int(keys.max(initial=0)) + 1)
    for key in np.flatnonzero(np.diff(starts)).tolist():
        yield divmod(key, width), order[starts[key] : starts[key + 1]]
