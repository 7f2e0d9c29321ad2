"""`sweep`: a workload at every combination of core counts and settings, as a tidy table.

See docs/reference/sweeps.md.
"""

import time
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from simhpc.case.workload import Workload
from simhpc.errors import InputError
from simhpc.formats.tables.cells import table_text
from simhpc.machine.description import Machine
from simhpc.runtime.job import Progress, no_progress
from simhpc.studies.sweep.dask import run_on_cluster
from simhpc.studies.sweep.local import run_here, run_locally
from simhpc.studies.sweep.plan import Plan, plan_sweep
from simhpc.studies.sweep.point import RUN, Failure, Rows
from simhpc.studies.sweep.store import Checkpoint
from simhpc.units import parse_quantity

FORMAT = 1
TIMES = {"run_time": "time_s", "step_time": "step_s", "total_time": "total_s"}
LEAST_MEMORY = 100e6


@dataclass(frozen=True)
class SweepResult:
    plan: Plan
    measured: dict[int, Rows]  # by the point's place in the plan
    errors: dict[int, str]
    resumed: int  # points that an earlier sitting had finished
    out: Path | None  # the table, if it was written
    kept_in: Path | None  # the finished points, if the sweep is unfinished
    notes: list[str]

    @property
    def columns(self) -> list[str]:
        """Those that name a point: `ranks` and the settings."""
        return list(self.plan.labels[0])

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each finished point, call path and metric. A function's values are means per rank."""
        rows = [(*self.plan.labels[at].values(), *row) for at in sorted(self.measured) for row in self.measured[at]]
        return pd.DataFrame(rows, columns=[*self.columns, "callpath", "metric", "value"])

    @cached_property
    def times(self) -> pd.DataFrame:
        """One row for each finished point, with `time_s`, `step_s` and `total_s`."""
        rows = [self.plan.labels[index] | self.times_of(index) for index in sorted(self.measured)]
        return pd.DataFrame(rows, columns=[*self.columns, *TIMES.values()])

    def times_of(self, index: int) -> dict[str, float]:
        rows = self.measured.get(index, [])
        return {TIMES[metric]: value for callpath, metric, value in rows if callpath == RUN and metric in TIMES}

    @property
    def failures(self) -> list[str]:
        """Each cause once, with the points that it stopped."""
        causes: dict[str, list[str]] = {}
        for index, message in sorted(self.errors.items()):
            causes.setdefault(message, []).append(self.plan.names[index])
        return [
            f"failed at {'; '.join(names[:3])}{f' and {len(names) - 3} more' * (len(names) > 3)}: {message}"
            for message, names in causes.items()
        ]

    @property
    def warnings(self) -> list[str]:
        return self.notes + self.failures

    @property
    def complete(self) -> bool:
        return len(self.measured) == len(self.plan.points)

    def to_json(self) -> dict[str, Any]:
        def point(index: int, label: dict[str, Any]) -> dict[str, Any]:
            status = "finished" if index in self.measured else "failed" if index in self.errors else "pending"
            return {"point": label, "status": status, "error": self.errors.get(index), **self.times_of(index)}

        return {
            "format": FORMAT,
            "version": self.plan.version,
            "workload": self.plan.workload,
            "machine": self.plan.machine,
            "seed": self.plan.points[0].seed,
            "complete": self.complete,
            "finished": len(self.measured),
            "failed": len(self.errors),
            "resumed": self.resumed,
            "out": str(self.out) if self.out else None,
            "points": [point(index, label) for index, label in enumerate(self.plan.labels)],
            "table": self.table.to_dict("records"),
            "warnings": self.warnings,
        }


class SweepInterrupted(KeyboardInterrupt):
    """Ctrl-C, with the points that were finished."""

    def __init__(self, result: SweepResult) -> None:
        super().__init__(f"stopped with {len(result.measured)} of {len(result.plan.points)} points finished")
        self.result = result


class FailedPoints(UserWarning):
    """A sweep's table lacks some points."""


class _Tally:
    """Keeps each point as it comes. For the time remaining, a point's work is taken to grow with its cores."""

    def __init__(self, plan: Plan, checkpoint: Checkpoint | None, progress: Progress) -> None:
        self.points, self.checkpoint, self.progress = plan.points, checkpoint, progress
        self.measured: dict[int, Rows] = {}
        self.failed: dict[int, Failure] = {}
        for index, point in enumerate(plan.points):
            if checkpoint and (rows := checkpoint.load(point.key)):
                self.measured[index] = rows
        self.resumed = len(self.measured)
        # The small ones first: they show mistakes and the pace soonest.
        by_size = sorted(enumerate(plan.points), key=lambda pair: pair[1].cores)
        self.pending = {index: point for index, point in by_size if index not in self.measured}
        self._work, self._done = sum(point.cores for point in self.pending.values()), 0
        self._reason, self._since, self._next = "", 0.0, 0.0
        count = len(self.pending)
        self._stage = f"simulating {count:,}{' more' * bool(self.resumed)} point{'s' * (count != 1)}"

    def waiting(self, reason: str) -> None:
        """Nothing is new while one waits, so the reason is repeated ever more rarely."""
        now = time.monotonic()
        if reason != self._reason:
            self._reason, self._since, self._next = reason, now, now
        if now >= self._next:
            self._next = now + max(3 * (now - self._since), 3)
            self.progress(reason, 0.0)

    def running(self, shares: dict[int, float]) -> None:
        # A message-driven program reports on each window, and can't say how many are to come.
        begun = sum(share * self.points[at].cores for at, share in shares.items() if self.points[at].is_mpi)
        self.progress(self._stage, min((self._done + begun) / self._work, 1.0))

    def finished(self, index: int, outcome: Rows | Failure) -> None:
        if isinstance(outcome, Failure):
            self.failed[index] = outcome
        else:
            if self.checkpoint:
                self.checkpoint.keep(self.points[index].key, outcome)
            self.measured[index] = outcome
        self._done += self.points[index].cores
        self.running({})


def sweep(
    workload: str | Path | Workload,
    *,
    machine: str | Path | Machine,
    cores: int | str | Iterable[int],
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
    """Simulate `workload` at every combination of `cores` and of the values in `settings`.

    A setting has one value or a list of them. With `out`, the table is written there as CSV, and points are kept as
    they finish, so that the same call resumes. Points run on the Dask cluster at the address `scheduler`, or else in
    `workers` processes (by default one for each core; 0 means this process) that share `memory`. Failed points are
    left out with a warning. Ctrl-C raises `SweepInterrupted`.
    """
    budget = _check_resources(workers, memory, scheduler)
    plan = plan_sweep(workload, machine, cores, settings or {}, progress, steps=steps, seed=seed, shortcuts=shortcuts)
    checkpoint = None if out is None else Checkpoint(Path(out), [point.key for point in plan.points], overwrite)
    tally = _Tally(plan, checkpoint, progress)

    def result(written: bool) -> SweepResult:
        notes, kept_in = list(plan.notes), None
        if checkpoint and (others := checkpoint.others()):
            notes.append(
                f"{checkpoint.folder} holds {others} point(s) of other inputs or versions, which were not used"
            )
        if checkpoint and 0 < len(tally.measured) < len(plan.points):
            kept_in = checkpoint.folder
        errors = {index: failure.message for index, failure in tally.failed.items()}
        table = checkpoint.out if checkpoint and written else None
        return SweepResult(plan, tally.measured, errors, tally.resumed, table, kept_in, notes)

    try:
        if tally.pending and scheduler:
            run_on_cluster(tally.pending, tally, scheduler, plan.version)
        elif workers == 0:
            run_here(tally.pending, tally)
        elif tally.pending:
            run_locally(tally.pending, tally, workers, budget)
        if not tally.measured and all(failure.bad_input for failure in tally.failed.values()):
            raise InputError(tally.failed[min(tally.failed)].message)
        if checkpoint and tally.measured:
            checkpoint.write(table_text(result(written=False).table))
            if not tally.failed:
                checkpoint.clear()
    except KeyboardInterrupt:
        raise SweepInterrupted(result(written=False)) from None
    finally:
        if checkpoint:
            checkpoint.close()
    finished = result(written=bool(tally.measured))
    for failure in finished.failures:
        warnings.warn(failure, FailedPoints, stacklevel=2)
    return finished


def _check_resources(workers: int | None, memory: float | str | None, scheduler: str | None) -> float | None:
    """The memory in bytes."""
    if scheduler is not None and not (isinstance(scheduler, str) and scheduler.strip()):
        raise InputError("--scheduler takes an address, such as tcp://node1:8786 or a cluster's scheduler_address")
    if scheduler and (workers is not None or memory is not None):
        raise InputError("--workers and --memory are for this machine; with --scheduler, set them on the cluster")
    if workers is not None and not (isinstance(workers, int) and workers >= 0):
        raise InputError(f"--workers {workers}: give a count of processes, or 0 for this one")
    try:
        budget = None if memory is None else parse_quantity("size", memory)
    except InputError as error:
        raise InputError(f"--memory: {error}") from None
    if budget is not None and not LEAST_MEMORY <= budget < 1e18:
        raise InputError(f"--memory {memory}: give at least 100 MB, with its unit, such as 8GB")
    return budget
