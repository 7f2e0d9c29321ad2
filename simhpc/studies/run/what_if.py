"""`run --what-if`: the run again with each resource twice as good. See docs/reference/sweeps.md."""

import pickle
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from simhpc.case import Case
from simhpc.machine.description import PREFIX, Machine
from simhpc.results.what_if import SMALLEST, Row, effect_of
from simhpc.runtime.job import Progress
from simhpc.runtime.profile import Profile
from simhpc.studies.run.changes import Change, Changes
from simhpc.studies.sweep.point import simulate_pickled
from simhpc.studies.workers import Failure, local_cores, warm_up
from simhpc.studies.workers.pool import Pool
from simhpc.text import percent


class Timing(NamedTuple):
    time_s: float
    step_s: float
    error: float  # of the shortcuts, as a share of `time_s`


def _timing(case: Case, profile: Profile) -> Timing:
    return Timing(float(profile.time_s), float(profile.step_s), float(profile.error_s / profile.time_s))


def try_changes(
    case: Case, profile: Profile, changes: Changes, workers: int | None, progress: Progress
) -> tuple[list[Row], list[str]]:
    """Each change beside the `profile` of the case as it is, the largest speed-up first; and notes on those."""
    cases = {change.resource: _changed(case, change) for change in changes.tried}
    reseeded = {f"seed {seed}": replace(case, seed=seed) for seed in changes.other_seeds}
    timings, notes = _simulate(cases | reseeded, workers, progress)
    base, chance = _timing(case, profile), 0.0
    if others := [timings[name].time_s for name in reseeded if name in timings]:
        chance = (max(base.time_s, *others) - min(base.time_s, *others)) / base.time_s
    if chance >= SMALLEST:
        notes.append(
            f"Any change leads the load balancer to other decisions. Runs with {len(others) + 1} seeds differ by "
            f"{percent(chance)}, which is counted as error."
        )
    rows = [_row(each, base, timings[each.resource], chance) for each in changes.tried if each.resource in timings]
    return sorted(rows, key=lambda row: -row["speedup"]), notes


def _simulate(cases: dict[str, Case], workers: int | None, progress: Progress) -> tuple[dict[str, Timing], list[str]]:
    """The timings by name, and a sentence on each run that failed."""
    tasks = dict(enumerate(partial(simulate_pickled, pickle.dumps(case), _timing) for case in cases.values()))
    runs = _Runs(len(tasks), progress)
    if workers == 0:
        for index, task in tasks.items():
            runs.finished(index, task(lambda stage, done: runs.running({})))
    else:
        is_mpi = not any(case.workload.app.charm for case in cases.values())
        with closing(Pool(workers or local_cores(), partial(warm_up, is_mpi))) as pool:
            pool.run(tasks, runs)
    timings, failures = {}, []
    for index, name in enumerate(cases):
        if isinstance(outcome := runs.outcomes[index], Failure):
            failures.append(f"The run for {name} failed: {outcome.message}")
        else:
            timings[name] = outcome[0]
    return timings, failures


def _changed(case: Case, change: Change) -> Case:
    machine = Machine.restored(case.machine.values() | change.machine, case.machine.provenance, change.resource)
    overrides = {
        key: value for key, value in {**case.overrides, **change.settings}.items() if not key.startswith(PREFIX)
    }
    return replace(case, base_machine=machine, overrides=overrides)


def _row(change: Change, base: Timing, changed: Timing, chance: float) -> Row:
    speedup = base.time_s / changed.time_s
    error = speedup * (base.error + changed.error + chance)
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
        self._progress("trying the changes", len(self.outcomes) / self._total)

    def finished(self, index: int, outcome: Any) -> None:
        self.outcomes[index] = outcome
