"""Replaying a trace on a machine, and profiling it. See docs/reference/traces.md."""

from dataclasses import replace

import numpy as np
import pandas as pd

from simhpc.engine import Outcome
from simhpc.errors import InputError
from simhpc.pics.window import Window
from simhpc.program.collectives import Library
from simhpc.program.graph import CLOCK_LIMIT, PICOSECONDS, Graph
from simhpc.program.trace import CALC, FLOPS, Trace
from simhpc.program.trace.steps import expand_collectives
from simhpc.runtime.job import BYTES_PER_TASK, Job, check_memory
from simhpc.runtime.mpi.accounting import IDLE, Ledger, TaskTimes
from simhpc.runtime.mpi.replay.graph import Index, TraceGraphBuilder
from simhpc.runtime.mpi.replay.layout import PeLayout, lay_out
from simhpc.runtime.mpi.replay.messages import TraceMessages
from simhpc.runtime.mpi.replay.tags import readings
from simhpc.runtime.profile import FUNCTION_COLUMNS, Profile

BYTES_PER_OPERATION = 450  # besides the engine's own


def run_trace(job: Job, trace: Trace, flop_rate: float) -> Profile:
    if job.steps:
        raise InputError("a trace has no main loop, and is replayed whole; leave out --steps")

    def check_fits(operations: int) -> None:
        needed = operations * (BYTES_PER_OPERATION + BYTES_PER_TASK[job.engine])
        check_memory(needed, f"replaying {trace.files[0]}", lambda _: "record fewer steps or ranks")

    job.progress("matching messages", 0.0)
    check_fits(len(trace.operations))
    trace = expand_collectives(_in_seconds(trace, flop_rate), Library(job.allocation, False, check_fits)).linked()
    layout = lay_out(trace, job.allocation)
    messages = _matched(trace, job, layout)
    graph, operation_of_task = TraceGraphBuilder(trace, layout, messages).build()
    job.check_fits(graph.task_count, graph.edge_count)
    outcome = job.simulate_on(layout.allocation, graph, layout.pe_of_rank[list(job.traced)].tolist(), job.progress)
    functions, window = _account(job, trace, layout, messages, outcome, operation_of_task)
    time_s = outcome.end / PICOSECONDS
    return Profile(
        time_s=time_s,
        total_s=time_s,
        step_s=time_s,
        steps=1,
        simulated_steps=1,
        window=window,
        functions=functions,
        graph=graph,
        outcome=_back_to_ranks(graph, outcome, layout),
    )


def _matched(trace: Trace, job: Job, layout: PeLayout) -> TraceMessages:
    """The messages of the first reading of the trace that can finish."""
    for reading in readings(trace):
        try:
            return TraceMessages(reading, job.allocation, layout)
        except InputError as error:
            refusal = error
    raise refusal


def _in_seconds(trace: Trace, flop_rate: float) -> Trace:
    rows = trace.operations.copy()
    flops = rows["kind"] == FLOPS
    rows["kind"][flops] = CALC
    rows["amount"][flops] /= flop_rate
    if len(too_long := np.flatnonzero((rows["kind"] == CALC) & (rows["amount"] >= CLOCK_LIMIT / PICOSECONDS))):
        place = trace.place(too_long[0])
        raise InputError(f"{place}: this takes over 106 days, the most that the simulated clock can count")
    return replace(trace, operations=rows)


def _back_to_ranks(graph: Graph, outcome: Outcome, layout: PeLayout) -> Outcome:
    """Move the graph's tasks and the outcome to one PE for each rank, as the readers of a profile expect."""
    for tasks in graph.tasks:
        tasks.pe[:] = layout.rank_of_pe[tasks.pe]
    graph.pes = len(layout.pe_of_rank)
    free = np.zeros(graph.pes, np.int64)
    np.maximum.at(free, layout.rank_of_pe, outcome.free)
    return replace(outcome, free=free)


def _account(
    job: Job, trace: Trace, layout: PeLayout, messages: TraceMessages, outcome: Outcome, operation_of_task: Index
) -> tuple[pd.DataFrame, Window]:
    """The ledger is given the tasks of each operation as one."""
    rows, sends = trace.operations, messages.sends
    function, rank = rows["function"], rows["rank"]
    names = list(dict.fromkeys([*trace.functions, IDLE]))
    work = np.where(trace.in_function("MPI_"), 0.0, trace.work_seconds())
    # A rank with several CPUs counts as their mean, so that its shares of the time add up.
    share = 1 / np.bincount(layout.rank_of_pe[np.union1d(layout.core, messages.receiving_core)])[rank]
    tallies = (np.bincount(operation_of_task, outcome.tally[part], len(rows)) for part in TaskTimes._fields)
    times = TaskTimes(*(picoseconds / PICOSECONDS * share for picoseconds in tallies))

    ledger = Ledger(job.allocation, names)
    ledger.add_work(function, rank, work)
    ledger.add_messages(function[sends], rank[sends], rank[messages.receives], messages.nbytes)
    ledger.add_tasks(rank, times, entries=(work > 0).astype(np.float64))
    ledger.charge_operations(times, function, is_work=work > 0)

    calls = np.bincount(function, rows["is_call"], len(names))
    sent = np.bincount(function[sends], messages.nbytes, len(names))
    functions = [
        (name, round(calls[number]), ledger.seconds[name], round(sent[number]), 0.0, 0.0, 0.0)
        for number, name in enumerate(names)
        if calls[number] or ledger.seconds[name]
    ]
    busy = np.bincount(rank, np.minimum(work * share, times.busy), trace.ranks).astype(np.float64)
    return pd.DataFrame(functions, columns=FUNCTION_COLUMNS), ledger.window(outcome.end / PICOSECONDS, 1, busy)
