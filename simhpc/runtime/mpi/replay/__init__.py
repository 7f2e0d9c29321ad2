"""Replaying a trace on a machine, and profiling it. See docs/reference/traces.md."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from simhpc.engine import Outcome
from simhpc.errors import InputError
from simhpc.pics.window import Window
from simhpc.program.collectives import Library
from simhpc.program.graph import CLOCK_LIMIT, PICOSECONDS, Graph
from simhpc.program.mpi_record import CallPath
from simhpc.program.trace import CALC, FLOPS, RECV, Trace
from simhpc.program.trace.steps import expand_collectives
from simhpc.runtime.call_tree import Exclusive, call_tree, function_table
from simhpc.runtime.job import BYTES_PER_TASK, Job, check_memory
from simhpc.runtime.mpi.accounting import Ledger, TaskTimes
from simhpc.runtime.mpi.explaining.trace import Pieces, TraceExplainer
from simhpc.runtime.mpi.replay.graph import TURN, TraceGraphBuilder
from simhpc.runtime.mpi.replay.layout import PeLayout, lay_out
from simhpc.runtime.mpi.replay.messages import TraceMessages
from simhpc.runtime.mpi.replay.tags import readings
from simhpc.runtime.perfect_balance import balanced_trace
from simhpc.runtime.profile import Profile

BYTES_PER_OPERATION = 450  # besides the engine's own
TASKS_WITH_ONLOAD = 3  # for each operation


def run_trace(job: Job, trace: Trace, flop_rate: float | None) -> Profile:
    """Without a `flop_rate`, flops run at the peak of the machine's core."""
    if job.steps:
        raise InputError("a trace has no main loop, and is replayed whole; leave out --steps")

    def check_fits(operations: int) -> None:
        check_memory(
            replay_bytes(job, operations), f"replaying {trace.files[0]}", lambda _: "record fewer steps or ranks"
        )

    check_fits(len(trace.operations))
    trace = _with_matching(trace, job.allocation.machine.mpi.match_overhead)
    trace = _in_seconds(trace, flop_rate, job)
    if job.perfect_balance:
        trace = balanced_trace(trace)
    trace = expand_collectives(trace, Library(job.allocation, check_fits))
    rows = trace.operations
    replay = Replay(job, trace, measured=np.ones(len(rows), bool))
    time_s = replay.outcome.end / PICOSECONDS
    seconds, window = replay.account(time_s, steps=1)
    by_path = {path: Exclusive(seconds=own) for path, own in seconds.items()}
    calls = np.bincount(replay.path_of, rows["is_call"])
    sent = np.bincount(replay.path_of[replay.messages.sends], replay.messages.nbytes, len(calls))
    for path, own_calls, nbytes in zip(replay.paths, calls.tolist(), sent.tolist(), strict=True):
        by_path[path].calls += own_calls
        by_path[path].bytes_sent += nbytes
    profile = Profile(
        time_s=time_s,
        total_s=time_s,
        step_s=time_s,
        steps=1,
        simulated_steps=1,
        window=window,
        function_rows=function_table(by_path, {}),
        call_rows=call_tree(by_path),
        graph=replay.graph,
        outcome=replay.outcome,
    )
    return replay.explained(profile)


def replay_bytes(job: Job, operations: int) -> int:
    tasks = TASKS_WITH_ONLOAD if job.allocation.machine.mpi.onload else 1
    return operations * (BYTES_PER_OPERATION + tasks * BYTES_PER_TASK[job.engine])


class Replay:
    """The simulation of a trace whose work is in seconds, and whose collectives are messages."""

    def __init__(self, job: Job, trace: Trace, measured: NDArray[np.bool_], pieces: Pieces | None = None) -> None:
        """What PICS sees and what is explained are the `measured` operations."""
        job.progress("matching messages", 0.0)
        if job.allocation.machine.mpi.async_progress:
            trace = trace.with_progress_cpu()
        self._job, self._trace, self._measured = job, trace.linked(), measured
        self._layout = layout = lay_out(trace, job.allocation)
        self.paths, self.path_of = trace.call_paths()
        self.messages = _matched(self._trace, job, layout)
        self.graph, self._operation_of_task, roles = TraceGraphBuilder(self._trace, layout, self.messages).build()
        job.check_fits(self.graph.task_count, self.graph.edge_count)
        # A rank with several CPUs counts as their mean, so that its shares of the time add up.
        cpus = np.bincount(layout.rank_of_pe[np.union1d(layout.core, self.messages.receiving_core)])
        self._share = 1 / cpus[trace.operations["rank"]]
        self._explainer = observer = None
        if job.explains:
            self._explainer = TraceExplainer(self._trace, self.paths, self.path_of, self._share * measured, pieces)
            observer = self._explainer.observer(self.graph, self._operation_of_task, is_turn=roles == TURN)
        traced = layout.pe_of_rank[list(job.traced)].tolist()
        outcome = job.simulate_on(layout.allocation, self.graph, traced, job.progress, observer=observer)
        self.outcome = _back_to_ranks(self.graph, outcome, layout)

    def account(self, wall: float, steps: int) -> tuple[dict[CallPath, float], Window]:
        """The seconds of each call path in the whole run, and what PICS sees of the measured operations."""
        trace, messages, measured, share = self._trace, self.messages, self._measured, self._share
        function, rank = trace.operations["function"], trace.operations["rank"]
        work = trace.own_seconds()
        # The ledger is given the tasks of each operation as one.
        tally = (
            np.bincount(self._operation_of_task, self.outcome.tally[part], len(rank)) for part in TaskTimes._fields
        )
        times = TaskTimes(*(picoseconds / PICOSECONDS * share for picoseconds in tally))
        ledger = Ledger(self._job.allocation, trace.functions)
        ledger.charge_operations(times, self.paths, self.path_of, is_work=work > 0)

        work, times = work * measured, TaskTimes(*(seconds * measured for seconds in times))
        counted = measured[messages.sends]
        sends, receives = messages.sends[counted], messages.receives[counted]
        ledger.add_work(function, rank, work)
        ledger.add_messages(function[sends], rank[sends], rank[receives], messages.nbytes[counted])
        ledger.add_tasks(rank, times, entries=(work > 0).astype(np.float64))
        busy = np.bincount(rank, np.minimum(work * share, times.busy), trace.ranks).astype(np.float64)
        self._elapsed = np.bincount(rank, times.occupied + times.waited, trace.ranks).astype(np.float64)
        return ledger.seconds, ledger.window(wall, steps, busy)

    def explained(self, profile: Profile) -> Profile:
        """The profile with its wait states and critical path, if the job asks for those. It follows `account`."""
        if not self._explainer:
            return profile
        return self._explainer.explained(profile, self._elapsed, self._layout.rank_of_pe)


def _matched(trace: Trace, job: Job, layout: PeLayout) -> TraceMessages:
    """The messages of the first reading of the trace that can finish."""
    for reading in readings(trace):
        try:
            return TraceMessages(reading, job.allocation, layout)
        except InputError as error:
            refusal = error
    raise refusal


def _in_seconds(trace: Trace, flop_rate: float | None, job: Job) -> Trace:
    rows = trace.operations.copy()
    flops = rows["kind"] == FLOPS
    rows["kind"][flops] = CALC
    rows["amount"][flops] /= flop_rate or job.allocation.machine.node.peak_rate
    work = (rows["kind"] == CALC) & ~trace.in_function(("MPI_", "sleep"))
    recorded = work if flop_rate else work & ~flops
    rows["amount"][recorded] = job.given_seconds(rows["amount"][recorded])
    if not rows["cpu"].any():  # Otherwise the trace says itself what each thread does.
        divided = job.threaded(rows["amount"][work], rows["rank"][work])
        rows["amount"][work] = divided + (rows["amount"][work] > 0) * job.fork_join_s()
    if len(too_long := np.flatnonzero((rows["kind"] == CALC) & (rows["amount"] >= CLOCK_LIMIT / PICOSECONDS))):
        place = trace.place(too_long[0])
        raise InputError(f"{place}: this takes over 106 days, the most that the simulated clock can count")
    return replace(trace, operations=rows)


def _with_matching(trace: Trace, overhead: float) -> Trace:
    """As in a program, a wait compares each message with half of the receives that are open for other peers."""
    if not overhead or trace.matching_included or not trace.in_order:
        return trace
    rows = trace.operations.copy()
    links = trace.dependencies[rows["kind"][trace.dependencies["before"]] == RECV]
    receives, waits = links["before"], links["after"]

    def still_open(groups: NDArray[np.int64]) -> NDArray[np.int64]:
        """For each receive, how many of its group are open once it is complete."""
        order = np.lexsort((np.concatenate([receives, waits]), np.tile(groups, 2)))
        counts = np.empty(len(order), np.int64)
        counts[order] = np.cumsum(np.where(order < len(receives), 1, -1))
        return counts[len(receives) :]

    rank = rows["rank"][receives].astype(np.int64)
    others = still_open(rank) - still_open(rank * (trace.ranks + 1) + rows["peer"][receives])
    np.add.at(rows["amount"], waits, others / 2 * overhead)
    return replace(trace, operations=rows)


def _back_to_ranks(graph: Graph, outcome: Outcome, layout: PeLayout) -> Outcome:
    """Move the graph's tasks and the outcome to one PE for each rank, as the readers of a profile expect."""
    for tasks in graph.tasks:
        tasks.pe[:] = layout.rank_of_pe[tasks.pe]
    graph.pes = len(layout.pe_of_rank)
    free = np.zeros(graph.pes, np.int64)
    np.maximum.at(free, layout.rank_of_pe, outcome.free)
    return replace(outcome, free=free)
