"""One segment of an MPI program as a task graph.

A task waits, then works, then sends. Each rank has one *open* task, which takes in the program's steps for as long as
they come in that order. When a step doesn't fit on some rank, the open tasks of all ranks are closed and become one
group of the graph. `order.py` joins each rank's tasks into a chain, and `messages.py` adds the edges between ranks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.program.graph import Graph, Tasks
from simhpc.program.mpi.steps import (
    Alltoall,
    Busy,
    MessageLoop,
    OffloadedCollective,
    Step,
    compact,
    variations_of,
)
from simhpc.program.mpi_record import CallPath, Poll, Post, Ranks, Receive, Request, Send, Strand, Wait, index
from simhpc.runtime.mpi.messages import SegmentMessages, describe, index_in
from simhpc.runtime.mpi.order import ProgramOrder
from simhpc.runtime.mpi.plan import ProgramPlan
from simhpc.runtime.mpi.protocol import Stage
from simhpc.runtime.profile import LATE_START

# How far a rank's open task has come. Waiting for a send or a strand costs no core time, so the call may go on.
EMPTY, WAITED_FOR_SEND, WAITED, WORKED, SENT = range(5)
NAMES_SHOWN = 3  # of the steps in a task
# Of a core's ready tasks, the library's come first, and then the rest of a turn of a waitany that has begun.
IN_THE_BACKGROUND, IN_A_TURN = -2, -1


class Blocked(NamedTuple):
    """Ranks that wait in a call, for a request or for the task of an offloaded collective."""

    path: CallPath
    ranks: Ranks
    awaited: Request | Tasks


@dataclass
class TaskSteps:
    """The steps that one group of tasks takes in."""

    names: list[str] = field(default_factory=list)
    waits: list[Blocked] = field(default_factory=list)
    work: list[Busy] = field(default_factory=list)
    posts: list[Post] = field(default_factory=list)

    @property
    def name(self) -> str:
        names = list(dict.fromkeys(self.names or map(describe, self.posts)))
        return " + ".join(names if len(names) <= NAMES_SHOWN else [*names[:NAMES_SHOWN], "..."])


class ProgramSegment:
    def __init__(self, plan: ProgramPlan, iteration: int) -> None:
        """The segment is part of this `iteration` of the loops around it."""
        allocation = plan.allocation
        self.graph = Graph(allocation.pes)
        self.steps_of: dict[Tasks, TaskSteps] = {}  # in program order
        self.sampled: list[list[Tasks]] = []  # the groups of each loop that has weights
        self._order = ProgramOrder(self.graph, iteration)
        self._messages = SegmentMessages(self.graph, allocation, cold=plan.has_work)
        self._plan = plan
        self._everyone = np.arange(allocation.pes, dtype=np.int32)
        self._strand: Strand | None = None  # that is being built
        self._ends: dict[Strand, NDArray[np.int32]] = {}  # each rank's last group in it
        # The open tasks: their steps, and for each rank how far its task has come and how long it works.
        self._open = TaskSteps()
        self._reached = np.zeros(allocation.pes, np.int8)
        self._seconds = np.zeros(allocation.pes)

    def build(self, steps: Sequence[Step], delays: NDArray[np.float64]) -> None:
        """Each rank starts after its delay, in seconds."""
        late = self._everyone[delays > 0]
        if len(late):
            self._order.append(self.graph.add_tasks(LATE_START, late, delays[late], loop=self._order.scope.loop))
        self._add_steps(steps)
        self._close_tasks()
        self._messages.connect()

    def _add_steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Wait():
                    self._add_wait(step)
                case Busy():
                    self._add_work(step)
                case Send():
                    self._add_post(step, step.ranks)
                case Receive():  # an eager message doesn't care when its receive is posted
                    self._add_post(step, self._messages.ranks_at(Stage.RECEIVE_START, step))
                case OffloadedCollective():
                    self._add_offloaded(step)
                case MessageLoop():
                    self._add_loop(step)
                case Poll():
                    self._advance(step.ranks, SENT)
                    self._open.names.append(step.call)
                case Strand():
                    self._add_strand(step)
                case Alltoall():
                    self._add_steps(step.body)

    def _add_wait(self, wait: Wait) -> None:
        blocked = [(post, self._blocked_ranks(post, ranks)) for post, ranks in wait.completes]
        blocked = [(post, ranks) for post, ranks in blocked if len(ranks)]
        if not blocked:
            return
        # A task waits in only one call, so that the time of each is known.
        goes_on = all(earlier.path == wait.path for earlier in self._open.waits)
        if any(self._is_past(WAITED_FOR_SEND if goes_on else EMPTY, ranks) for _, ranks in blocked):
            self._close_tasks()
        for post, ranks in blocked:
            self._advance(ranks, WAITED if isinstance(post, Receive) else WAITED_FOR_SEND)
            self._open.waits.append(Blocked(wait.path, ranks, post))
        first, _ = blocked[0]
        self._open.names.append(describe(first) if first.call == wait.call else f"{wait.call} for {describe(first)}")

    def _blocked_ranks(self, post: Request, waiting: Ranks) -> Ranks:
        """Those of the waiting ranks whose request is not complete from the start, as an eager send is."""
        if not isinstance(post, Send):
            return waiting
        unfinished = self._messages.ranks_at(Stage.SEND_END, post)
        return unfinished if len(waiting) == len(post.ranks) else np.intersect1d(unfinished, waiting)

    def _add_work(self, busy: Busy) -> None:
        if self._is_past(WORKED, busy.ranks):
            self._close_tasks()
        self._advance(busy.ranks, WORKED)
        self._seconds[index(busy.ranks)] += busy.seconds
        self._open.work.append(busy)
        self._open.names.append(busy.function)

    def _add_post(self, post: Post, ranks: Ranks) -> None:
        if len(ranks):
            self._advance(ranks, SENT)
            self._open.posts.append(post)

    def _add_offloaded(self, collective: OffloadedCollective) -> None:
        """One task stands for the routers. It follows the entering ranks' tasks, and the leaving ranks wait for it."""
        call, entering, leaving = collective.call, collective.entering, collective.leaving
        self._advance(entering, SENT)
        self._open.names.append(call)
        self._close_tasks()
        before = self.graph.tasks[-1]
        name = f"{call} in the network"
        routers = self.graph.add_tasks(name, 0, collective.seconds, loop=before.loop, on_core=False)
        self.graph.add_edges(before, routers, index_in(before, entering), np.zeros_like(entering))
        self._advance(leaving, WAITED)
        self._open.waits.append(Blocked(collective.path, leaving, routers))

    def _add_loop(self, loop: MessageLoop) -> None:
        """Its steps get tasks of their own, with an instance for each iteration."""
        self._close_tasks()
        first = len(self.graph.tasks)
        with self._order.loop(loop.count, np.ones(loop.count) if loop.weights is None else loop.weights):
            self._add_steps(loop.body)
            self._close_tasks()
        if loop.weights is not None:
            self.sampled.append([tasks for tasks in self.graph.tasks[first:] if tasks in self.steps_of])

    def _add_strand(self, strand: Strand) -> None:
        """Its tasks share the core with those that follow, and a task is never interrupted.

        So a collective progresses only in MPI calls, and the turns of a waitany run in the order of their messages.
        """
        if self._order.lack_a_start(strand.ranks):  # an iteration starts with one task, which both branches follow
            self._advance(strand.ranks, SENT)
            self._open.names.append(strand.call)
        self._close_tasks()
        outer, self._strand = self._strand, strand
        with self._order.strand() as self._ends[strand]:
            self._add_steps(strand.body)
            self._close_tasks()
        self._strand = outer

    def _priority(self, steps: TaskSteps) -> int:
        if not self._strand:
            return 0
        if self._strand.background:
            return IN_THE_BACKGROUND
        return 0 if any(wait.path[-1] == self._strand.call for wait in steps.waits) else IN_A_TURN

    def _is_past(self, point: int, ranks: Ranks) -> bool:
        return bool(self._reached[index(ranks)].max() > point)

    def _advance(self, ranks: Ranks, point: int) -> None:
        self._reached[index(ranks)] = np.maximum(self._reached[index(ranks)], point)

    def _close_tasks(self) -> None:
        """Make a group of the open tasks that are not empty, and open new ones."""
        if not self._reached.any():
            return
        steps, priority = self._open, self._priority(self._open)
        ranks = self._everyone if self._reached.all() else self._everyone[self._reached > EMPTY]
        seconds = compact(self._seconds[index(ranks)].copy())
        tasks = self.graph.add_tasks(
            steps.name,
            ranks,
            seconds,
            loop=self._order.scope.loop,
            priority=priority,
            on_core=not (priority == IN_THE_BACKGROUND and self._plan.allocation.machine.mpi.async_progress),
            variations=variations_of(steps.work, ranks, seconds, self._plan.noise),
            interruptions=self._plan.interruptions,
            seed=self._plan.seed_of(steps.work),
            watched=self._order.scope.sampled,
        )
        self.steps_of[tasks] = steps
        self._order.append(tasks)
        for post in steps.posts:
            self._messages.started_in[post] = tasks
        for _, waiting, awaited in steps.waits:
            if isinstance(awaited, Post):
                self._messages.completed_in[awaited].append((tasks, waiting))
            elif isinstance(awaited, Strand):
                self._order.join(self._ends[awaited], waiting, tasks)
            else:
                self.graph.add_edges(awaited, tasks, np.zeros_like(waiting), index_in(tasks, waiting))
        self._open = TaskSteps()
        self._reached[index(ranks)] = EMPTY
        self._seconds[index(ranks)] = 0.0
