"""Replaying a trace on a machine, and profiling it. See docs/reference/traces.md."""

from dataclasses import replace

import numpy as np
import pandas as pd

from simhpc.engine import Outcome
from simhpc.errors import InputError
from simhpc.pics.window import Entries, Objects, Window
from simhpc.program.collectives import Library
from simhpc.program.graph import CLOCK_LIMIT, PICOSECONDS, Graph
from simhpc.program.trace import CALC, FLOPS, Trace
from simhpc.program.trace.steps import expand_collectives
from simhpc.runtime.job import BYTES_PER_TASK, Job, free_memory
from simhpc.runtime.mpi.replay.graph import Builder, Index
from simhpc.runtime.profile import FUNCTION_COLUMNS, Profile

BYTES_PER_OPERATION = 450  # besides the engine's own


def run_trace(job: Job, trace: Trace, flop_rate: float) -> Profile:
    if job.steps:
        raise InputError("a trace has no main loop, and is replayed whole; leave out --steps")

    def reserve(operations: int) -> None:
        needed = operations * (BYTES_PER_OPERATION + BYTES_PER_TASK[job.engine])
        if needed > (free := free_memory()):
            raise InputError(
                f"replaying {trace.files[0]} needs about {needed / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB is "
                "free; record fewer steps or ranks"
            )

    job.progress("matching messages", 0.0)
    reserve(len(trace.operations))
    timed = expand_collectives(_in_seconds(trace, flop_rate), Library(job.allocation, False, reserve))
    builder = Builder(timed.linked(), job.allocation)
    graph, operation = builder.build()
    job.check_fits(graph.task_count, graph.edge_count)
    own = job.allocation, job.traced
    job.allocation, job.traced = builder.lanes.allocation, builder.lanes.pe[list(job.traced)].tolist()
    try:
        outcome = job.simulate(graph)
    finally:
        job.allocation, job.traced = own
    functions, window = _measured(builder, outcome, operation)
    time_s = outcome.end / PICOSECONDS
    outcome = _on_ranks(graph, outcome, builder.lanes.rank, trace.ranks)
    return Profile(time_s, time_s, time_s, 1, 1, window, functions, graph, outcome)


def _in_seconds(trace: Trace, flop_rate: float) -> Trace:
    rows = trace.operations.copy()
    flops = rows["kind"] == FLOPS
    rows["kind"][flops] = CALC
    rows["amount"][flops] /= flop_rate
    for row in np.flatnonzero((rows["kind"] == CALC) & (rows["amount"] >= CLOCK_LIMIT / PICOSECONDS))[:1]:
        raise InputError(f"{trace.place(row)}: this takes over 106 days, the most that the simulated clock can count")
    return replace(trace, operations=rows)


def _on_ranks(graph: Graph, outcome: Outcome, rank: Index, ranks: int) -> Outcome:
    """Those who read a profile know one PE for each rank."""
    for tasks in graph.tasks:
        tasks.pe[:] = rank[tasks.pe]
    graph.pes, free = ranks, np.zeros(ranks, np.int64)
    np.maximum.at(free, rank, outcome.free)
    return replace(outcome, free=free)


def _measured(builder: Builder, outcome: Outcome, operation: Index) -> tuple[pd.DataFrame, Window]:
    rows, ranks, tally = builder.rows, builder.trace.ranks, outcome.tally
    names = list(dict.fromkeys([*builder.trace.functions, "wait"]))
    function, rank = rows["function"], rows["rank"]
    is_work = (rows["kind"] == CALC) & np.array([not name.startswith("MPI_") for name in names])[function]
    work = builder.work * is_work
    occupied = np.bincount(operation, tally.received + tally.busy + tally.sent, len(rows)) / PICOSECONDS
    waited = np.bincount(operation, tally.waited, len(rows)) / PICOSECONDS
    # A rank with several CPUs counts as their mean, so that its shares of the time add up.
    cores = np.bincount(builder.lanes.rank[np.unique(builder.core)], minlength=ranks).clip(1)
    share = 1 / cores[rank]
    seconds = np.bincount(function, (occupied + waited * ~is_work) * share, len(names))
    seconds[names.index("wait")] += (waited * share)[is_work].sum()

    senders, receivers, nbytes = rank[builder.sends], rank[builder.receives], builder.nbytes.astype(np.float64)
    calls = np.bincount(function, rows["is_call"], len(names)).astype(np.int64)
    sent = np.bincount(function[builder.sends], nbytes, len(names))
    table = [
        (name, count, time, round(size), 0.0, 0.0, 0.0)
        for name, count, time, size in zip(names, calls.tolist(), seconds.tolist(), sent.tolist(), strict=True)
        if count or time
    ]

    def by_rank(where: Index, values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(where, values, ranks).astype(np.float64)

    def most(where: Index, values: np.ndarray, functions: Index) -> tuple[np.ndarray, np.ndarray]:
        largest, ids = np.zeros(ranks), np.zeros(ranks, np.int64)
        np.maximum.at(largest, where, values)
        ids[where[values == largest[where]]] = functions[values == largest[where]]
        return largest, ids

    wall, busy = outcome.end / PICOSECONDS, by_rank(rank, np.minimum(work, occupied) * share)
    longest, longest_id = most(rank, work, function)
    largest, largest_id = most(receivers, nbytes, function[builder.sends])
    smallest = largest.copy()
    np.minimum.at(smallest, receivers, nbytes)
    received, bytes_received = by_rank(receivers), by_rank(receivers, nbytes)
    window = Window(
        wall=wall,
        busy=busy,
        idle=np.maximum(wall - by_rank(rank, occupied * share), 0),
        entries=Entries(by_rank(rank, work > 0), longest=longest, longest_id=longest_id),
        objects=Objects(np.arange(ranks), busy, received, bytes_received),
        messages_received=received,
        bytes_received=bytes_received,
        messages_sent=by_rank(senders),
        bytes_sent=by_rank(senders, nbytes),
        external_bytes=by_rank(receivers, nbytes * builder.remote),
        largest_message=largest,
        largest_message_id=largest_id,
        smallest_message=smallest,
        entry_names=names,
        object_names="rank {}".format,
    )
    return pd.DataFrame(table, columns=FUNCTION_COLUMNS), window
