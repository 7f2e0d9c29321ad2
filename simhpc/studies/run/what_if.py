"""`run --what-if`: the run again with each resource twice as good. See docs/reference/sweeps.md."""

import pickle
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from simhpc.case import Case
from simhpc.machine.description import PREFIX, Machine
from simhpc.results.what_if import Row, effect_of
from simhpc.runtime.job import Progress
from simhpc.runtime.profile import Profile
from simhpc.studies.run.changes import Change
from simhpc.studies.sweep.point import simulate_pickled
from simhpc.studies.workers import Failure, local_cores, warm_up
from simhpc.studies.workers.pool import Pool


class Timing(NamedTuple):
    time_s: float
    step_s: float
    error: float  # of the shortcuts, as a share of `time_s`


def _timing(case: Case, profile: Profile) -> Timing:
    return Timing(float(profile.time_s), float(profile.step_s), float(profile.error_s / profile.time_s))


def try_changes(
    case: Case, profile: Profile, changes: Sequence[Change], workers: int | None, progress: Progress
) -> tuple[list[Row], list[str]]:
    """Each change beside the `profile` of the case as it is, the largest speed-up first; and those that failed."""
    pickled = (pickle.dumps(_changed(case, change)) for change in changes)
    tasks = {index: partial(simulate_pickled, each, _timing) for index, each in enumerate(pickled)}
    runs = _Runs(len(tasks), progress)
    if workers == 0:
        for index, task in tasks.items():
            runs.finished(index, task(lambda stage, done: runs.running({})))
    else:
        with closing(Pool(workers or local_cores(), partial(warm_up, not case.workload.app.charm))) as pool:
            pool.run(tasks, runs)

    base, rows, notes = _timing(case, profile), [], []
    for index, change in enumerate(changes):
        if isinstance(outcome := runs.outcomes[index], Failure):
            notes.append(f"The run for {change.resource} failed: {outcome.message}")
        else:
            rows.append(_row(change, base, outcome[0]))
    return sorted(rows, key=lambda row: -row["speedup"]), notes


def _changed(case: Case, change: Change) -> Case:
    machine = Machine.restored(case.machine.values() | change.machine, case.machine.provenance, change.resource)
    overrides = {
        key: value for key, value in {**case.overrides, **change.settings}.items() if not key.startswith(PREFIX)
    }
    return replace(case, base_machine=machine, overrides=overrides)


def _row(change: Change, base: Timing, changed: Timing) -> Row:
    speedup = base.time_s / changed.time_s
    error = speedup * (base.error + changed.error)
    return change.model_dump(exclude={"machine"}) | {
        "speedup": speedup,
        "error": error,
        "effect": effect_of(speedup, error),
        "time_s": changed.time_s,
        "step_ms": changed.step_s * 1e3,
    }


class _Runs:
    """The observer of the pool."""

    def __init__(self, total: int, progress: Progress) -> None:
        self.outcomes: dict[int, Any] = {}
        self._total, self._progress = total, progress

    def waiting(self, reason: str) -> None:
        self._progress(reason, 0.0)

    def running(self, shares: dict[int, float]) -> None:
        self._progress(f"trying {self._total} changes", len(self.outcomes) / self._total)

    def finished(self, index: int, outcome: Any) -> None:
        self.outcomes[index] = outcome
