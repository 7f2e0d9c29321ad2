"""Let PICS steer a simulated workload to its fastest settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from simhpc.errors import InputError
from simhpc.machine.description import Machine
from simhpc.pics import ControlPoint, Diagnosis, Tree, Tuner, diagnose, load_trees
from simhpc.runtime.job import Progress, no_progress
from simhpc.runtime.profile import Profile
from simhpc.studies.case import Case, make_case
from simhpc.studies.run import shares
from simhpc.studies.workload import Workload


@dataclass(frozen=True)
class Tried:
    """One configuration, what it measured, and what PICS did next."""

    case: Case
    points: dict[str, Any]
    step_ms: float
    shares: dict[str, float]
    diagnosis: Diagnosis
    move: str
    reason: str

    def to_json(self) -> dict[str, Any]:
        return {
            "settings": self.case.resolved(),
            "points": self.points,
            "step_ms": self.step_ms,
            **self.shares,
            "conditions": [found.name for found in self.diagnosis.conditions],
            "solutions": [str(advice) for advice in self.diagnosis.solutions],
            "move": self.move,
            "reason": self.reason,
            "diagnosis": self.diagnosis.to_json(),
        }


@dataclass(frozen=True)
class SteerResult:
    case: Case  # as it started
    trials: tuple[Tried, ...]
    best: Tried
    converged: bool
    total_s: float  # simulated time of all the trials, with their set-up, balancing and tuning
    shortcuts: tuple[str, ...]

    @property
    def saved(self) -> float:
        """The share of the starting step time that the best configuration saves."""
        return 1 - self.best.step_ms / self.trials[0].step_ms if self.trials[0].step_ms else 0.0

    @property
    def history(self) -> pd.DataFrame:
        return pd.DataFrame(
            {**one.points, "step_ms": one.step_ms, **one.shares, "move": one.move, "reason": one.reason}
            for one in self.trials
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "workload": self.case.workload.name,
            "machine": self.case.machine.name,
            "cores": self.case.cores,
            "history": [one.to_json() for one in self.trials],
            "best": {"settings": self.best.case.resolved(), "points": self.best.points, "step_ms": self.best.step_ms},
            "saved": self.saved,
            "converged": self.converged,
            "total_s": self.total_s,
            "shortcuts": list(self.shortcuts),
        }


def control_points(case: Case, fixed: Mapping[str, Any]) -> list[ControlPoint]:
    """The workload's control points that are not pinned, starting from the case's settings."""
    app = case.workload.app
    with case.workload.blame():
        points = list(app.control_points(case.settings, case.cores)) if hasattr(app, "control_points") else []
    if not points:
        raise InputError(f"{case.workload.name} has no control points to steer; `simhpc run` prints its diagnosis")
    return [point for point in points if point.name not in fixed]


@dataclass
class _Steering:
    """Runs what the tuner asks for: in flight if the workload can change those settings so, and else by a restart."""

    start: Case
    tuner: Tuner
    trees: Sequence[Tree]
    progress: Progress
    on_trial: Callable[[Tried], None]
    trials: list[Tried] = field(default_factory=list)
    shortcuts: dict[str, None] = field(default_factory=dict)
    total_s: float = 0.0

    def asked(self) -> Case:
        starts = {point.name: point.start for point in self.tuner.points}
        return self.start.changed({name: value for name, value in self.tuner.ask().items() if value != starts[name]})

    def restart(self) -> None:
        told, case = len(self.trials), self.asked()
        job = case.job(lambda stage, done: self.progress(f"trial {len(self.trials) + 1}: {stage}", done))
        profile = case.simulate(job, self.in_flight)
        if len(self.trials) == told:
            self.tell(profile)
        self.total_s += profile.total_s

    def in_flight(self, profile: Profile) -> Any:
        running = self.tuner.ask()
        self.tell(profile)
        moved = {name for name, value in self.tuner.ask().items() if value != running[name]}
        live = set(getattr(self.start.workload.app, "IN_FLIGHT", ()))
        return self.asked().settings if not self.tuner.done and moved <= live else None

    def tell(self, profile: Profile) -> None:
        case, points, diagnosis = self.asked(), self.tuner.ask(), diagnose(profile.window, trees=self.trees)
        self.tuner.tell(profile.step_s, diagnosis)
        self.trials.append(Tried(case, points, profile.step_s * 1e3, shares(profile), diagnosis, *self.tuner.next_move))
        self.shortcuts |= dict.fromkeys(profile.shortcuts)
        self.on_trial(self.trials[-1])


def steer(
    workload: str | Path | Workload,
    *,
    machine: str | Path | Machine,
    cores: int,
    settings: Mapping[str, Any] | None = None,
    fix: Mapping[str, Any] | None = None,
    steps: int | None = None,
    seed: int = 0,
    shortcuts: bool = True,
    budget: int | None = None,
    trees: Sequence[Tree | str | Path] | None = None,
    thresholds: Mapping[str, float | str] | None = None,
    progress: Progress = no_progress,
    on_trial: Callable[[Tried], None] = lambda tried: None,
) -> SteerResult:
    """Search the workload's control points, from the values in `settings`, keeping those in `fix` as they are.

    `budget` is the most configurations to try. The other arguments are those of `run`.
    """
    given, fixed = ({key.strip().lower(): value for key, value in (one or {}).items()} for one in (settings, fix))
    for key in given.keys() & fixed.keys():
        if str(given[key]) != str(fixed[key]):
            raise InputError(f"{key} is set to {given[key]} but fixed at {fixed[key]}; keep one")
    case = make_case(
        workload, machine=machine, cores=cores, settings=given | fixed, steps=steps, seed=seed, shortcuts=shortcuts
    )
    tuner = Tuner(control_points(case, fixed), budget=budget, noise=0, seed=seed)
    steering = _Steering(case, tuner, load_trees(trees, thresholds), progress, on_trial)
    while not tuner.done:
        steering.restart()
    best = next(one for one in steering.trials if one.points == tuner.best.settings)
    return SteerResult(case, tuple(steering.trials), best, tuner.converged, steering.total_s, tuple(steering.shortcuts))
