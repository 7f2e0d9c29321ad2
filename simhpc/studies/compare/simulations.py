"""The simulations that a comparison needs: from the cache, or from the workers."""

import pickle
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from simhpc.errors import InputError
from simhpc.guard import note_inputs
from simhpc.results.checkpoint import Checkpoint
from simhpc.results.documents import digest
from simhpc.results.outputs import check_outputs
from simhpc.runtime.job import Progress
from simhpc.studies.objective import Objective
from simhpc.studies.steer.space import Points, TrialMeasurement, measure_trial
from simhpc.studies.sweep.point import simulate_pickled
from simhpc.studies.workers import Failure, Task, local_cores, warm_up
from simhpc.studies.workers.pool import Pool

_MEASUREMENT = TypeAdapter(TrialMeasurement)


class Simulations:
    """It is the observer of its pool, whose workers start when they are first needed."""

    def __init__(self, cache: str | Path | None, workers: int | None, memory: float | None, progress: Progress) -> None:
        if cache is not None:
            check_outputs([], overwrite=False, updated=[Path(cache, "trial.json")])
        self.stage = ""
        self._cache, self._workers, self._memory, self._progress = cache, workers, memory, progress
        self._pool: Pool | None = None
        self._keepers: list[Callable[[Any], None]] = []  # by task: what takes its outcome
        self._finished = 0

    def provide(self, objective: Objective, wanted: Iterable[Points]) -> None:
        """See to it that the objective knows these configurations."""
        space, tasks = objective.control_space, dict[int, Task]()
        self._keepers, self._finished = [], 0
        for values in {tuple(values.values()): values for values in wanted}.values():
            if objective.knows(values):
                continue
            try:
                case = space.at(values)
                checkpoint = self._checkpoint(
                    digest(case.identity().digest(), space.watches_links), case.workload.app.home
                )
            except InputError as error:
                objective.learn(values, str(error))
                continue
            if checkpoint and checkpoint.values:
                objective.learn(values, checkpoint.values[-1])
                continue
            measure = partial(measure_trial, watch_links=space.watches_links)
            pickled = pickle.dumps(replace(case))  # the copy leaves out what the case has cached
            tasks[len(tasks)] = partial(simulate_pickled, pickled, measure, needs_total=False)
            self._keepers.append(partial(_keep, objective, values, checkpoint))
        if self._workers == 0:
            for index, task in tasks.items():
                self.finished(index, task(lambda stage, done: None, lambda size: None))
        elif tasks:
            warm = partial(warm_up, bool(space.case.workload.app.mpi))
            self._pool = self._pool or Pool(self._workers or local_cores(), warm, self._memory)
            self._pool.run(tasks, self)

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def _checkpoint(self, key: str, home: Path) -> Checkpoint[TrialMeasurement] | None:
        if self._cache is None:
            return None
        checkpoint = Checkpoint(Path(self._cache, f"trial-{key}.json"), "trial", _MEASUREMENT, key, home)
        with suppress(InputError):  # a damaged one is simulated again
            checkpoint.load()
        return checkpoint

    def waiting(self, reason: str) -> None:
        self._progress(reason, 0.0)

    def running(self, shares: dict[int, float]) -> None:
        self._progress(f"{self.stage}: simulating", self._finished / len(self._keepers))

    def finished(self, index: int, outcome: Any) -> None:
        self._keepers[index](outcome)
        self._finished += 1
        self.running({})


def _keep(
    objective: Objective,
    values: Points,
    checkpoint: Checkpoint[TrialMeasurement] | None,
    outcome: tuple[TrialMeasurement, dict[str, str]] | Failure,
) -> None:
    if isinstance(outcome, Failure):
        if not outcome.bad_input:  # taking a crash for a slow configuration would falsify the comparison
            raise InputError(f"{objective.title} could not be simulated with {values}: {outcome.message}")
        objective.learn(values, outcome.message)
        return
    measured, files = outcome
    note_inputs(objective.control_space.case.workload.app.home / name for name in files)  # a worker has read them
    if checkpoint:
        checkpoint.add(measured, files)
    objective.learn(values, measured)
