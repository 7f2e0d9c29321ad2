"""What a steering tried and found."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from simhpc.case import Case
from simhpc.case.application import NAMD
from simhpc.case.basis import basis
from simhpc.case.identity import Identity
from simhpc.case.launch import build_of, launch
from simhpc.case.placement import layout
from simhpc.formats.tables.write import table_text
from simhpc.guard import apart, guarding_inputs
from simhpc.pics import ControlPoint, Diagnosis
from simhpc.results import folders, namd
from simhpc.studies.result import StoredResult
from simhpc.studies.steer.namd_file import namd_source
from simhpc.studies.steer.space import Points, TrialMeasurement
from simhpc.studies.steer.stopping import Pace
from simhpc.text import count, duration

TABLE = "history.csv"


def configuration(case: Case, points: Points) -> dict[str, Any]:
    """The JSON keys that say how to run a case whose control points have these values."""
    keys = {"settings": case.resolved(), "points": points, **layout(case.allocation)}
    if case.workload.app.charm:
        keys |= launch(case.allocation)
    if case.workload.app.name == NAMD:
        given = case.workload.settings(case.overrides).model_dump()
        # What the user has set is needed too, unless a control point has replaced it.
        kept = {name: given[name] for name in case.overrides if name in given and namd.POINT_OF.get(name) not in points}
        keys["keywords"] = namd.keywords(kept | points)
    return keys


@dataclass(frozen=True)
class MeasuredTrial:
    """One configuration, what it measured, and what the tuner did next."""

    case: Case
    points: Points
    measured: TrialMeasurement
    diagnosis: Diagnosis
    total_s: float  # simulated, with the set-up or reconfiguration before it and the decision after it
    restarted: bool  # else the running program took the new values in flight
    resumed: bool  # read from a saved state
    pace: Pace = ()
    move: str = ""
    reason: str = ""

    @property
    def step_ms(self) -> float:
        return self.measured.step_s * 1e3

    @property
    def shares(self) -> dict[str, float]:
        return self.measured.shares

    def answer(self) -> dict[str, Any]:
        """Its time, and all that is needed to run it."""
        settings = self.case.resolved()
        timestep = namd.timestep_of(settings)
        speed = {"ns_per_day": namd.ns_per_day(self.measured.step_s, timestep)} if timestep else {}
        return {"step_ms": self.step_ms, **speed, **configuration(self.case, self.points)}

    def to_json(self) -> dict[str, Any]:
        return {
            "settings": self.case.resolved(),
            "points": self.points,
            "cores": self.case.cores,
            "step_ms": self.step_ms,
            **self.shares,
            "total_s": self.total_s,
            "in_flight": not self.restarted,
            "conditions": [found.name for found in self.diagnosis.conditions],
            "solutions": [str(advice) for advice in self.diagnosis.solutions],
            "move": self.move,
            "reason": self.reason,
            "diagnosis": self.diagnosis.to_json(),
        }


@dataclass(frozen=True)
class RefusedTrial:
    """A configuration that could not run, and what the tuner did next."""

    points: Points
    why: str
    move: str = ""
    reason: str = ""


@dataclass(frozen=True)
class StoppedTrial:
    """A configuration that had clearly lost before all its steps were simulated, and what the tuner did next."""

    points: Points
    why: str
    estimated_step_ms: float
    total_s: float
    move: str = ""
    reason: str = ""


AnyTrial = MeasuredTrial | StoppedTrial | RefusedTrial


@dataclass(frozen=True)
class SteerResult(StoredResult):
    kind = "steer"

    case: Case  # as it started
    points: tuple[ControlPoint, ...]  # those that were free
    outcomes: tuple[AnyTrial, ...]  # in order; "trial 3" in a move is the third of these
    best: MeasuredTrial
    chosen: tuple[MeasuredTrial, ...]  # by the search of each build
    tuner: str  # its name
    converged: bool
    untried: tuple[str, ...]  # the points that were not tried both ways from the best
    interrupted: bool
    decision_s: float  # simulated time to collect the summaries once and broadcast a decision
    inputs: dict[str, Any]
    notes: list[str]  # about the start and the saved state

    def __repr__(self) -> str:
        return f"<SteerResult: {self.case.title}, {self.best.points} at {self.best.step_ms:.4g} ms a step>"

    @property
    def trials(self) -> list[MeasuredTrial]:
        return [trial for trial in self.outcomes if isinstance(trial, MeasuredTrial)]

    @property
    def other_builds(self) -> list[MeasuredTrial]:
        """If `ppn` was moved, the best trial of each build of Charm++ but that of `best`, the fastest first."""
        fastest_first = sorted(self.trials, key=lambda trial: trial.step_ms)
        bests: dict[str, MeasuredTrial] = {}
        for trial in (self.best, *self.chosen, *fastest_first):
            bests.setdefault(build_of(trial.case.allocation), trial)
        return [
            trial for trial in fastest_first if trial is not self.best and any(trial is one for one in bests.values())
        ]

    @property
    def saved(self) -> float:
        """The share of the first measured step time that the best configuration saves."""
        return 1 - self.best.step_ms / self.trials[0].step_ms

    @property
    def total_s(self) -> float:
        """The simulated time of all the trials, with their set-up, balancing and tuning."""
        return sum(trial.total_s for trial in self.outcomes if not isinstance(trial, RefusedTrial))

    @property
    def history(self) -> pd.DataFrame:
        return pd.DataFrame(
            {**trial.points, "step_ms": trial.step_ms, **trial.shares, "move": trial.move, "reason": trial.reason}
            for trial in self.trials
        )

    @property
    def ending(self) -> str:
        """How and why the search ended."""
        in_flight = sum(not trial.restarted for trial in self.trials)
        trials = count(len(self.outcomes), "trial") + (f" ({in_flight} in flight)" if in_flight else "")
        after = f"after {trials} and {duration(self.total_s)} of simulated time"
        if self.interrupted:
            return f"Interrupted {after}."
        untried = f" Not tried both ways: {', '.join(self.untried)}." if self.untried else ""
        return f"{'Converged' if self.converged else 'Stopped'} {after}: {self.outcomes[-1].reason}.{untried}"

    def main_conditions(self, trial: MeasuredTrial) -> list[str]:
        """The top conditions of a trial's diagnosis, and those behind advice that a control point can follow."""
        diagnosis, effects = trial.diagnosis, {point.effect for point in self.points}
        behind = {name for advice in diagnosis.solutions if advice.effect in effects for name in advice.because}
        names = {found.name for found in diagnosis.conditions}
        return [found.name for found in diagnosis.conditions if found.name in behind or found.parent not in names]

    def to_json(self) -> dict[str, Any]:
        return {
            "workload": self.case.workload.name,
            "machine": self.case.machine.name,
            **layout(self.case.allocation),
            "history": [trial.to_json() for trial in self.trials],
            "stopped": self._numbered(StoppedTrial),
            "refused": self._numbered(RefusedTrial),
            "best": self.best.answer(),
            "other_builds": [trial.answer() for trial in self.other_builds],
            "saved": self.saved,
            "tuner": self.tuner,
            "converged": self.converged,
            "untried": list(self.untried),
            "total_s": self.total_s,
            "decision_s": self.decision_s,
            **basis(self.case),
            "shortcuts": list(dict.fromkeys(note for trial in self.trials for note in trial.measured.shortcuts)),
        }

    def _numbered(self, kind: type) -> list[dict[str, Any]]:
        numbered = enumerate(self.outcomes, start=1)
        return [{"trial": number, **vars(trial)} for number, trial in numbered if isinstance(trial, kind)]

    def files(self) -> dict[str, str]:
        return {TABLE: table_text(self.history)}

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        super().save(folder, overwrite=overwrite or holds_interrupted_search(folder, self.case))

    def write_config(self, path: str | Path, *, overwrite: bool = False) -> list[str]:
        """Write a copy of the steered NAMD configuration with the best settings. Returns notes for the user."""
        from simhpc.apps.namd.inputs import check_writable, write_config

        settings: Any = self.best.case.settings
        source, pes = namd_source(self.case.workload), self.best.case.cores
        check_writable(source, settings, pes)
        with guarding_inputs(self.input_files):
            return write_config(source, path, settings, pes, overwrite=overwrite)


@apart()
def holds_interrupted_search(folder: str | Path, case: Case) -> bool:
    """Whether a folder holds what Ctrl-C left of a search of this case, which the finished search may replace."""
    try:
        inputs = folders.load(folder).inputs
        return inputs.get("interrupted") is True and Identity.model_validate(inputs).facts() == case.identity().facts()
    except ValueError:
        return False
