"""`sweep`: a workload at every combination of core counts and settings, as a tidy table.

See docs/reference/sweeps.md.
"""

import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from simhpc.case.workload import AnyWorkload
from simhpc.errors import InputError
from simhpc.formats.tables.write import table_text
from simhpc.guard import guarding_inputs
from simhpc.runtime.job import Progress, no_progress
from simhpc.studies.sweep.dask import run_on_cluster
from simhpc.studies.sweep.output import SweepOutput
from simhpc.studies.sweep.plan import AnyMachine, SweepPlan, plan_sweep
from simhpc.studies.sweep.point import MeasuredPoint, Rows
from simhpc.studies.sweep.result import SweepResult
from simhpc.studies.workers import Failure, check_workers, local_cores, warm_up
from simhpc.studies.workers.pool import Pool
from simhpc.text import count
from simhpc.units import parse_quantity

LEAST_MEMORY = 100e6


class SweepInterrupted(KeyboardInterrupt):
    """Ctrl-C, with the points that were finished."""

    def __init__(self, result: SweepResult) -> None:
        super().__init__(f"stopped with {len(result.measured)} of {len(result.plan.points)} points finished")
        self.result = result


class FailedPoints(UserWarning):
    """A sweep's table lacks some points."""


class _Collector:
    """Keeps each point as it comes. For the time remaining, a point's work is taken to grow with its cores."""

    def __init__(self, plan: SweepPlan, output: SweepOutput | None, progress: Progress) -> None:
        self.plan, self.output, self.progress = plan, output, progress
        self.measured: dict[int, Rows] = {}
        self.failed: dict[int, Failure] = {}
        for index in range(len(plan.points)):
            if output and (rows := output.load(index)):
                self.measured[index] = rows
        self.resumed = len(self.measured)
        # The small ones first: they show mistakes and the pace soonest.
        by_size = sorted(enumerate(plan.points), key=lambda pair: pair[1].cores)
        self.pending = {index: point for index, point in by_size if index not in self.measured}
        self._total_cores = sum(point.cores for point in self.pending.values())
        self._finished_cores = 0
        self._stage = f"simulating {count(len(self.pending), 'more point' if self.resumed else 'point')}"
        self._reason, self._waiting_since, self._next_reminder = "", 0.0, 0.0

    def waiting(self, reason: str) -> None:
        """Nothing is new while one waits, so the reason is repeated ever more rarely."""
        now = time.monotonic()
        if reason != self._reason:
            self._reason, self._waiting_since, self._next_reminder = reason, now, now
        if now >= self._next_reminder:
            self._next_reminder = now + max(3 * (now - self._waiting_since), 3)
            self.progress(reason, 0.0)

    def running(self, shares: dict[int, float]) -> None:
        # A message-driven program reports on each segment, and can't say how many are to come.
        points = self.plan.points
        begun = sum(share * points[index].cores for index, share in shares.items() if points[index].is_mpi)
        self.progress(self._stage, min((self._finished_cores + begun) / self._total_cores, 1.0))

    def finished(self, index: int, outcome: MeasuredPoint | Failure) -> None:
        if isinstance(outcome, Failure):
            self.failed[index] = outcome
        else:
            if self.output:
                self.output.keep(index, outcome)
            self.measured[index] = outcome.rows
        self._finished_cores += self.plan.points[index].cores
        self.running({})

    def result(self, table: Path | None = None) -> SweepResult:
        notes, kept_in = list(self.plan.notes), None
        if self.output and (others := self.output.other_points()):
            notes.append(
                f"{self.output.folder} holds {others} point(s) of other inputs or versions, which were not used"
            )
        if self.output and 0 < len(self.measured) < len(self.plan.points):
            kept_in = self.output.folder
        errors = {index: failure.message for index, failure in self.failed.items()}
        return SweepResult(self.plan, self.measured, errors, self.resumed, table, kept_in, notes)


@guarding_inputs()
def sweep(
    workload: AnyWorkload | Sequence[AnyWorkload],
    *,
    machine: AnyMachine | Sequence[AnyMachine],
    cores: int | str | Iterable[int] | None = None,
    nodes: int | str | Iterable[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | None = None,
    seed: int = 0,
    shortcuts: bool = True,
    out: str | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    memory: float | str | None = None,
    scheduler: str | None = None,
    progress: Progress = no_progress,
) -> SweepResult:
    """Simulate `workload` at every combination of `cores`, or of full `nodes`, and of the values in `settings`.

    `workload`, `machine` and each setting have one value or a list of them.
    With `out`, the table is written there as CSV, and points are kept as
    they finish, so that the same call resumes. Points run on the Dask cluster at the address `scheduler`, or else in
    `workers` processes (by default one for each core; 0 means this process) that share `memory`. Failed points are
    left out with a warning. Ctrl-C raises `SweepInterrupted`.
    """
    budget = check_resources(workers, memory, scheduler)
    options = {"steps": steps, "seed": seed, "shortcuts": shortcuts}
    plan = plan_sweep(workload, machine, cores, settings or {}, progress, nodes=nodes, **options)
    output = None if out is None else SweepOutput(Path(out), plan, overwrite)
    collector, table = _Collector(plan, output, progress), None
    try:
        if collector.pending and scheduler:
            run_on_cluster(collector.pending, collector, scheduler)
        elif collector.pending:
            _run_locally(collector, workers, budget)
        if not collector.measured and all(failure.bad_input for failure in collector.failed.values()):
            raise InputError(collector.failed[min(collector.failed)].message)
        if output and collector.measured:
            output.write_table(table_text(collector.result().table))
            table = output.table
            if not collector.failed:
                output.clear()
    except KeyboardInterrupt:
        raise SweepInterrupted(collector.result()) from None
    result = collector.result(table)
    for failure in result.failures:
        warnings.warn(failure, FailedPoints, stacklevel=2)
    return result


def _run_locally(collector: _Collector, workers: int | None, memory: float | None) -> None:
    def report(index: int, stage: str, done: float) -> None:
        collector.running({index: done})

    if workers == 0:  # in this process, where a debugger can follow
        for index, point in collector.pending.items():
            collector.finished(index, point.simulate(partial(report, index)))
        return
    is_mpi = all(point.is_mpi for point in collector.plan.points)
    with closing(Pool(workers or local_cores(), partial(warm_up, is_mpi), memory)) as pool:
        pool.run({index: point.simulate for index, point in collector.pending.items()}, collector)


def check_resources(workers: int | None, memory: float | str | None, scheduler: str | None) -> float | None:
    """The memory in bytes."""
    if scheduler is not None and not (isinstance(scheduler, str) and scheduler.strip()):
        raise InputError("--scheduler takes an address, such as tcp://node1:8786 or a cluster's scheduler_address")
    if scheduler and (workers is not None or memory is not None):
        raise InputError("--workers and --memory are for this machine; with --scheduler, set them on the cluster")
    check_workers(workers)
    try:
        budget = None if memory is None else parse_quantity("size", memory)
    except InputError as error:
        raise InputError(f"--memory: {error}") from None
    if budget is not None and not LEAST_MEMORY <= budget < 1e18:
        raise InputError(f"--memory {memory}: give at least 100 MB, with its unit, such as 8GB")
    return budget
