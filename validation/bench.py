"""What studies work with: measured tables, and simulations that are shared between them."""

import io
import pickle
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from importlib.resources import files
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pandas as pd

from simhpc.case import make_case
from simhpc.machine.description import PREFIX, Machine, load_machine
from simhpc.runtime.job import Progress, no_progress
from simhpc.validation.study import Skipped

Task = TypeVar("Task")
Answer = TypeVar("Answer")

TABLES = Path(str(files("simhpc.validation"))) / "tables"


def table(name: str) -> pd.DataFrame:
    """A measured table of this package. Its `#` lines give the source."""
    return pd.read_csv(TABLES / name, comment="#")


class RunRequest(NamedTuple):
    workload: str
    machine: str | Path | Machine
    cores: int
    settings: Mapping[str, Any] = {}
    steps: int | None = None


class Simulated(NamedTuple):
    time_s: float
    step_s: float
    total_s: float
    work_share: float
    functions: pd.DataFrame  # as in `run`
    details: dict[str, Any]


def simulate(run: RunRequest) -> Simulated:
    case = make_case(run.workload, machine=run.machine, cores=run.cores, settings=run.settings, steps=run.steps)
    profile = case.simulate(case.job())
    return Simulated(
        profile.time_s, profile.step_s, profile.total_s, profile.work_share, profile.functions, dict(profile.details)
    )


@dataclass
class Bench:
    data_folder: Path | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)  # "machine.PATH" fields, for every machine
    jobs: int = 1
    progress: Progress = no_progress
    stage: str = "validating"
    _known: dict[bytes, Any] = field(default_factory=dict)
    _pool: ProcessPoolExecutor | None = None

    def data(self, name: str) -> Path:
        """A file or folder among other people's files, without which the study is skipped."""
        if self.data_folder is None or not (self.data_folder / name).exists():
            raise Skipped(f"{name} is missing; name the folder that holds it with --data")
        return self.data_folder / name

    def machine(self, machine: str | Path | Machine) -> Machine:
        """A machine with the user's changes, for a study that doesn't go through `simulate`."""
        return load_machine(machine).changed({key.removeprefix(PREFIX): value for key, value in self.changes.items()})

    def simulate(self, runs: Iterable[RunRequest]) -> list[Simulated]:
        """Give all of a study's runs at once, so that the processes have work."""
        changed = [run._replace(settings=dict(sorted({**run.settings, **self.changes}.items()))) for run in runs]
        return self.map(simulate, changed)

    def map(self, function: Callable[[Task], Answer], tasks: Iterable[Task]) -> list[Answer]:
        """A module's function of each task, computed once however many studies ask."""
        keyed = [(_key(function, task), task) for task in tasks]
        new = {key: task for key, task in keyed if key not in self._known}
        if self.jobs > 1 and len(new) > 1:
            self._pool = self._pool or ProcessPoolExecutor(self.jobs, get_context("spawn"))
            answers: Iterable[Answer] = self._pool.map(function, new.values())
        else:
            answers = map(function, new.values())
        self.progress(self.stage, 0)
        for done, (key, answer) in enumerate(zip(new, answers, strict=True), start=1):
            self._known[key] = answer
            self.progress(self.stage, done / len(new))
        return [self._known[key] for key, _ in keyed]

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def _key(*parts: Any) -> bytes:
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream)
    pickler.fast = True  # no memo, so that equal values give equal bytes
    pickler.dump(parts)
    return stream.getvalue()
