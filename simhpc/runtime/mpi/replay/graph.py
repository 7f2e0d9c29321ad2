"""A trace as a task graph.

Task i starts operation i, and for most operations it is all that they need. Further tasks end an operation, or are the
stages of its message.
"""

import numpy as np
from numpy.typing import NDArray

from simhpc.program.graph import Protocol, Tier
from simhpc.program.sorting import grouped
from simhpc.program.trace import CALC, HUB, RECV, WAIT, Trace
from simhpc.runtime.mpi.protocol import INTERFACE_STAGES, WAIT_BATCH, Leg, Stage, has_stage
from simhpc.runtime.mpi.replay.flat import BYPASSED, ON_CORE, POSTED, ROLES, FlatEdges, FlatGraph, Index
from simhpc.runtime.mpi.replay.layout import PeLayout
from simhpc.runtime.mpi.replay.messages import TraceMessages
from simhpc.runtime.mpi.replay.onload import Timetable
from simhpc.runtime.mpi.replay.signals import AFTER_SEND, AT_END, AT_START, Signals, thin_out

NONE = -1


class TraceGraphBuilder:
    def __init__(self, trace: Trace, layout: PeLayout, messages: TraceMessages) -> None:
        self._trace, self._rows, self._layout, self._messages = trace, trace.operations, layout, messages
        self._edges: list[FlatEdges] = []
        self._after_starts: list[tuple[Index, Index]] = []  # operations, and tasks that need them to have started
        self._seconds: list[tuple[Index, NDArray[np.float64]]] = []  # tasks, and time that they take
        # Posting a receive takes no core, nor does a collective in the routers.
        self._roles = np.where(trace.is_kind(RECV, HUB), np.int8(POSTED), np.int8(ON_CORE))
        self._further: list[tuple[Index, int, Index]] = []  # the other tasks' operations, role and PEs
        self._task_count = len(self._rows)
        self._end = np.arange(len(self._rows), dtype=np.int32)  # the task that ends each operation
        self._ends_after_send = np.zeros(
            len(self._rows), bool
        )  # whether it ends only when that task's message has left

    def build(self, chain: NDArray[np.int32]) -> FlatGraph:
        """A task follows its edges in order: to what awaits its start, its message, and to what awaits its end."""
        urgent, earliest = self._add_work(), None
        if timetable := self._messages.timetable:
            receiving = self._add_arrivals()
            self._add_messages(receiving)
            earliest = self._follow(timetable, receiving)
        else:
            self._add_messages(self._receiving_tasks())
        at_start, after_send, at_end = self._signals(chain)
        edges = [at_start, *self._edges, after_send._replace(after_send=True), at_end]
        operations = self._rows["function"], self._roles, self._layout.core, self._rows["strand"] < 0
        return FlatGraph(self._trace.functions, *operations, self._further, self._seconds, earliest, urgent, edges)

    def _signals(self, chain: NDArray[np.int32]) -> list[FlatEdges]:
        """The edges for the dependencies, by the moment at which they are followed."""
        links = self._trace.dependencies
        moment = np.where(self._ends_after_send, np.int8(AFTER_SEND), np.int8(AT_END))[links["before"]]
        moment[links["at_start"]] = AT_START
        signals = Signals(
            np.concatenate([links["before"], *(started for started, _ in self._after_starts)], dtype=np.int32),
            np.concatenate([links["after"], *(tasks for _, tasks in self._after_starts)], dtype=np.int32),
            np.pad(moment, (0, sum(len(tasks) for _, tasks in self._after_starts)), constant_values=AT_START),
        )
        ended = signals.moment != AT_START
        signals.source[ended] = self._end[signals.source[ended]]
        self._roles[thin_out(signals, self._rows["kind"], self._layout.core, chain)] = BYPASSED
        chosen = (signals.moment == moment for moment in (AT_START, AFTER_SEND, AT_END))
        return [FlatEdges(signals.source[own], signals.target[own]) for own in chosen]

    def _add_tasks(self, operations: Index, role: int, pes: Index | None = None) -> Index:
        """Add a task for each operation, by default on the PE of its CPU. Returns their numbers."""
        self._further.append((operations, role, self._layout.core[operations] if pes is None else pes))
        self._task_count += len(operations)
        return np.arange(self._task_count - len(operations), self._task_count, dtype=np.int32)

    def _add_ends(self, operations: Index) -> Index:
        """Give these operations a second task, which follows the first and ends them."""
        self._end[operations] = ends = self._add_tasks(operations, ON_CORE)
        self._after_starts.append((operations, ends))
        return ends

    def _add_work(self) -> Index:
        """Others see a task only when it ends, so work whose start is waited for is done in a second task.

        Returns those second tasks. They must be urgent, so that nothing comes between the start and the work.
        """
        links = self._trace.dependencies
        second = self._add_ends(
            np.unique(links["before"][links["at_start"] & self._trace.is_kind(CALC)[links["before"]]])
        )
        seconds = self._trace.work_seconds()
        working = np.flatnonzero(seconds)
        self._seconds.append((self._end[working], seconds[working]))
        return second

    def _after_receives(self) -> tuple[Index, Index]:
        """The dependencies on the ends of receives."""
        links = self._trace.dependencies
        chosen = self._trace.is_kind(RECV)[links["before"]] & ~links["at_start"]
        return links["before"][chosen], links["after"][chosen]

    def _receiving_tasks(self) -> Index:
        """The task that pays for receiving each message: the wait for it, or else one that runs when it arrives."""
        receives, task_of = self._messages.receives, np.full(len(self._rows), NONE, np.int32)
        if self._trace.waits_receive:
            (before, after), core = self._after_receives(), self._layout.core
            is_only_follower = np.bincount(before)[before] == 1
            pays = is_only_follower & (self._rows["kind"][after] == WAIT) & (core[before] == core[after])
            # As in a program's own waitall, many messages are taken in while the later ones are waited for.
            has_many = np.bincount(after[pays], minlength=len(task_of)) > WAIT_BATCH
            pays &= ~(has_many & self._trace.in_function("MPI_Waitall"))[after]
            task_of[before[pays]] = after[pays]
        on_arrival = receives[task_of[receives] == NONE]
        task_of[on_arrival] = self._add_ends(on_arrival)
        return task_of[receives]

    def _add_arrivals(self) -> Index:
        """With onload, the task that pays for each message doesn't wait for the receive, which ends after both."""
        receives, charged = self._messages.receives, np.arange(len(self._rows), dtype=np.int32)
        before, after = self._after_receives()
        if self._trace.waits_receive:  # Its time is still part of the wait.
            waits = self._rows["kind"][after] == WAIT
            charged[before[waits]] = after[waits]
        self._end[receives] = arrivals = self._add_tasks(charged[receives], ON_CORE, self._messages.receiving_core)
        self._after_starts.append((before, after))
        return arrivals

    def _follow(self, timetable: Timetable, arrivals: Index) -> tuple[Index, NDArray[np.float64]]:
        """Returns the tasks on cores and their times. Those that have the same time keep their order."""
        pes = np.concatenate([self._layout.core, self._messages.receiving_core], dtype=np.int32)[timetable.order]
        by_pe = grouped(pes, self._layout.allocation.pes)[1]
        items = timetable.order[by_pe]
        tasks = np.concatenate([np.arange(len(self._rows), dtype=np.int32), arrivals])[items]
        start = timetable.start[items]
        tied = np.flatnonzero((np.diff(pes[by_pe]) == 0) & (np.diff(start) == 0))
        self._edges.append(FlatEdges(tasks[tied], tasks[tied + 1]))
        return tasks, start

    def _add_messages(self, receiving: Index) -> None:
        """Find each message's task for each stage of its protocol, and add an edge for each leg."""
        messages, core, port, nic = self._messages, self._layout.core, self._layout.port, self._rows["nic"]
        sends, receives = messages.sends, messages.receives
        tasks = {Stage.SEND_START: sends, Stage.RECEIVE_START: receives, Stage.RECEIVE_END: receiving}
        for stage in INTERFACE_STAGES:
            staged = np.zeros(len(sends), bool)
            for legs, used in messages.protocols:
                staged |= used & has_stage(legs, stage)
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
                    if (own := used & detoured).any():
                        self._add_detours(leg, own, [tasks[leg.source], leaving, landing, tasks[leg.target]])
                elif leg.source is Stage.RECEIVE_START:
                    self._after_starts.append((receives[used], tasks[leg.target][used]))
                else:
                    self._add_leg(leg, used, tasks)

    def _add_stage(self, stage: Stage, chosen: NDArray[np.bool_], operations: Index, pes: Index) -> Index:
        """Add a task for each chosen message. The arguments and the result have one value for every message."""
        tasks = np.zeros(len(chosen), np.int32)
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
        sending, receiving = self._messages.core_seconds(chosen)[:, chosen]
        if leg.source is Stage.SEND_START:
            self._seconds.append((source, sending))
        self._seconds.append((target, receiving))
