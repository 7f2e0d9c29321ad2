"""Replaying a trace on a machine, and profiling it. See docs/reference/traces.md."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.engine import Outcome
from simhpc.errors import InputError
from simhpc.pics.window import Window
from simhpc.program.collectives import Library
from simhpc.program.graph import CLOCK_LIMIT, PICOSECONDS
from simhpc.program.mpi_record import CallPath
from simhpc.program.trace import CALC, FLOPS, RECV, Trace
from simhpc.program.trace.steps import expand_collectives
from simhpc.runtime.call_tree import Exclusive, call_tree, function_table
from simhpc.runtime.job import BYTES_PER_TASK, Job, check_memory
from simhpc.runtime.mpi.accounting import Ledger, TaskTimes
from simhpc.runtime.mpi.explaining.trace import Pieces, TraceExplainer
from simhpc.runtime.mpi.replay.graph import TraceGraphBuilder
from simhpc.runtime.mpi.replay.layout import PeLayout, lay_out
from simhpc.runtime.mpi.replay.matching import chains_of
from simhpc.runtime.mpi.replay.messages import TraceMessages
from simhpc.runtime.mpi.replay.tags import readings
from simhpc.runtime.perfect_balance import balanced_trace
from simhpc.runtime.profile import Profile

BYTES_PER_OPERATION = 150  # besides the engine's own
TASKS_WITH_ONLOAD = 2  # for each operation
PART = 1 << 17  # rows


def run_trace(job: Job, trace: Trace) -> Profile:
    """Unless the trace has a number as its `flop_rate`, flops run at the peak of the machine's core."""
    if job.steps:
        raise InputError("a trace has no main loop, and is replayed whole; leave out --steps")
    what = f"replaying {trace.files[0]}"

    def check_fits(operations: int) -> None:
        check_memory(replay_bytes(job, operations), what, lambda _: "record fewer steps or ranks")

    check_fits(len(trace.operations))
    trace = _with_matching(trace, job.allocation.machine.mpi.match_overhead)
    trace = _in_seconds(trace, job)
    if job.perfect_balance:
        trace = balanced_trace(trace)
    trace = expand_collectives(trace, Library(job.allocation, check_fits))
    replay = Replay(job, trace, measured=np.ones(len(trace.operations), bool))
    del trace  # The engine needs its memory.
    outcome = replay.simulate()
    time_s = outcome.end / PICOSECONDS
    seconds, window = replay.account(time_s, steps=1)
    by_path = {path: replace(replay.counts.get(path, Exclusive()), seconds=own) for path, own in seconds.items()}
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
        outcome=outcome,
    )
    return replay.explained(profile)


def replay_bytes(job: Job, operations: int) -> int:
    tasks = TASKS_WITH_ONLOAD if job.allocation.machine.mpi.onload else 1
    return operations * (BYTES_PER_OPERATION + tasks * BYTES_PER_TASK[job.engine])


class _Charges(NamedTuple):
    """Where the time of each operation goes, or of each task once there is a graph."""

    path: NDArray[np.integer]
    is_work: NDArray[np.bool_]
    measured: NDArray[np.bool_]

    def take(self, chosen: NDArray[np.integer] | slice) -> "_Charges":
        return _Charges(self.path[chosen], self.is_work[chosen], self.measured[chosen])


class Replay:
    """The simulation of a trace whose work is in seconds, and whose collectives are messages.

    It keeps only a few columns of the trace, so that the rest can be dropped before `simulate`.
    """

    def __init__(self, job: Job, trace: Trace, measured: NDArray[np.bool_], pieces: Pieces | None = None) -> None:
        """What PICS sees and what is explained are the `measured` operations."""
        job.progress("matching messages", 0.0)
        if job.allocation.machine.mpi.async_progress:
            trace = trace.with_progress_cpu()
        trace, layout = trace.linked(), lay_out(trace, job.allocation)
        chain = chains_of(trace)
        messages = _matched(trace, job, layout, chain)
        self._flat = TraceGraphBuilder(trace, layout, messages).build(chain)
        self.ends = messages.timetable.end if messages.timetable else None  # of each operation

        self._paths, path_of = trace.call_paths()
        self._ledger = Ledger(job.allocation, trace.functions)
        self.counts = self._count(trace, messages, measured, path_of)
        # A rank with several CPUs counts as their mean, so that its shares of the time add up.
        is_used = np.zeros(len(layout.rank_of_pe), bool)
        is_used[layout.core] = is_used[messages.receiving_core] = True
        self._share = 1 / np.bincount(layout.rank_of_pe[is_used], minlength=trace.ranks).clip(1)
        del messages, chain
        self._charges = _Charges(
            path_of.astype(np.min_scalar_type(len(self._paths))), trace.own_seconds() > 0, measured
        )
        self._explainer = None
        if job.explains:
            self._explainer = TraceExplainer(trace, self._paths, path_of, measured, self._share, pieces)
        self._job, self._allocation = job, layout.allocation
        self._pe_of_rank, self._rank_of_pe = layout.pe_of_rank, layout.rank_of_pe

    def _count(
        self, trace: Trace, messages: TraceMessages, measured: NDArray[np.bool_], path_of: NDArray[np.int32]
    ) -> dict[CallPath, Exclusive]:
        """Enter the work and the messages in the ledger, and return each path's calls and bytes."""
        function, rank, work = trace.operations["function"], trace.operations["rank"], trace.own_seconds()
        working = np.flatnonzero(measured & (work > 0))
        self._ledger.add_work(function[working], rank[working], work[working])
        del work
        for part in _parts(len(messages.sends)):
            counted = measured[messages.sends[part]]
            sends, receives, nbytes = (
                own[part][counted] for own in (messages.sends, messages.receives, messages.nbytes)
            )
            self._ledger.add_messages(function[sends], rank[sends], rank[receives], nbytes)
        calls = np.bincount(path_of[trace.operations["is_call"]], minlength=len(self._paths))
        sent = np.bincount(path_of[messages.sends], messages.nbytes, len(self._paths))
        counts: dict[CallPath, Exclusive] = defaultdict(Exclusive)
        for path, own_calls, own_bytes in zip(self._paths, calls.tolist(), sent.tolist(), strict=True):
            counts[path].calls += own_calls
            counts[path].bytes_sent += own_bytes
        return counts

    def simulate(self) -> Outcome:
        """The graph's tasks and the outcome then have one PE for each rank, as the readers of a profile expect."""
        job = self._job
        graph, operation = self._flat.grouped(self._allocation.pes)
        self.graph, observer = graph, None
        self._charges = self._charges.take(operation)
        if self._explainer:
            counts = self._share[self._rank_of_pe], self._charges.measured
            observer = self._explainer.observer(graph, operation, *counts)
        del self._flat, operation
        job.check_fits(graph.task_count, graph.edge_count)
        traced = self._pe_of_rank[list(job.traced)].tolist()
        outcome = job.simulate_on(self._allocation, graph, traced, job.progress, observer=observer)
        for tasks in graph.tasks:
            tasks.pe[:] = self._rank_of_pe[tasks.pe]
        graph.pes = len(self._pe_of_rank)
        free = np.zeros(graph.pes, np.int64)
        np.maximum.at(free, self._rank_of_pe, outcome.free)
        self._tally = outcome.tally
        return replace(outcome, free=free)

    def account(self, wall: float, steps: int) -> tuple[dict[CallPath, float], Window]:
        """The seconds of each call path in the whole run, and what PICS sees of the measured operations."""
        ledger, ranks = self._ledger, np.concatenate([tasks.pe for tasks in self.graph.tasks])
        busy, self._elapsed = np.zeros((2, self.graph.pes))
        for part in _parts(len(ranks)):
            rank, (path, is_work, measured) = ranks[part], self._charges.take(part)
            scale = self._share[rank] / PICOSECONDS
            times = TaskTimes(*(self._tally[name][part] * scale for name in TaskTimes._fields))
            ledger.charge_operations(times, self._paths, path, is_work)
            times = TaskTimes(*(seconds * measured for seconds in times))
            ledger.add_tasks(rank, times, entries=(times.busy * is_work > 0).astype(np.float64))
            np.add.at(busy, rank, times.busy * is_work)
            np.add.at(self._elapsed, rank, times.occupied + times.waited)
        return ledger.seconds, ledger.window(wall, steps, busy)

    def explained(self, profile: Profile) -> Profile:
        """The profile with its wait states and critical path, if the job asks for those. It follows `account`."""
        if not self._explainer:
            return profile
        return self._explainer.explained(profile, self._elapsed, self._rank_of_pe)


def _parts(count: int) -> Iterator[slice]:
    """Sums over millions of rows go a part at a time, so that their temporary arrays stay small."""
    return (slice(start, start + PART) for start in range(0, count, PART))


def _matched(trace: Trace, job: Job, layout: PeLayout, chain: NDArray[np.int32]) -> TraceMessages:
    """The messages of the first reading of the trace that can finish."""
    for reading in readings(trace):
        try:
            return TraceMessages(reading, job.allocation, layout, chain)
        except InputError as error:
            refusal = error
    raise refusal


def _in_seconds(trace: Trace, job: Job) -> Trace:
    rows = trace.operations.copy("kind", "amount")
    flop_rate = trace.flop_rate if isinstance(trace.flop_rate, float) else None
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
    rows = trace.operations.copy("amount")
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
