"""What a steering tried and found."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from simhpc.case import Case
from simhpc.case.workload import Workload
from simhpc.errors import InputError
from simhpc.formats.tables.cells import table_text
from simhpc.pics import ControlPoint, Diagnosis
from simhpc.results import folders
from simhpc.studies.steer.space import Measured, Points

TABLE = "history.csv"


@dataclass(frozen=True)
class Tried:
    """One configuration, what it measured, and what PICS did next."""

    case: Case
    points: Points
    measured: Measured
    diagnosis: Diagnosis
    total_s: float  # simulated, with the set-up or reconfiguration before it and the decision after it
    restarted: bool  # else the running program took the new values in flight
    resumed: bool  # read from a saved state
    move: str = ""
    reason: str = ""

    @property
    def step_ms(self) -> float:
        return self.measured.step_s * 1e3

    @property
    def shares(self) -> dict[str, float]:
        return self.measured.shares

    def to_json(self) -> dict[str, Any]:
        return {
            "settings": self.case.resolved(),
            "points": self.points,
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
class Refused:
    """A configuration that could not run, and what PICS did next."""

    points: Points
    why: str
    move: str
    reason: str


@dataclass(frozen=True)
class SteerResult:
    case: Case  # as it started
    points: tuple[ControlPoint, ...]  # those that were free
    outcomes: tuple[Tried | Refused, ...]  # in order; "trial 3" in a move is the third of these
    best: Tried
    converged: bool
    interrupted: bool
    decision_s: float  # simulated time to collect the summaries once and broadcast a decision
    inputs: dict[str, Any]

    def __repr__(self) -> str:
        return f"<SteerResult: {self.title}, {self.best.points} at {self.best.step_ms:.4g} ms a step>"

    @property
    def title(self) -> str:
        return f"{self.case.workload.name} on {self.case.machine.name}, {self.case.cores:,} cores"

    @property
    def trials(self) -> list[Tried]:
        return [one for one in self.outcomes if isinstance(one, Tried)]

    @property
    def saved(self) -> float:
        """The share of the first measured step time that the best configuration saves."""
        return 1 - self.best.step_ms / self.trials[0].step_ms

    @property
    def total_s(self) -> float:
        """The simulated time of all the trials, with their set-up, balancing and tuning."""
        return sum(one.total_s for one in self.trials)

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
            "refused": [
                {"trial": number, **vars(one)}
                for number, one in enumerate(self.outcomes, start=1)
                if isinstance(one, Refused)
            ],
            "best": {"settings": self.best.case.resolved(), "points": self.best.points, "step_ms": self.best.step_ms},
            "saved": self.saved,
            "converged": self.converged,
            "total_s": self.total_s,
            "decision_s": self.decision_s,
            "shortcuts": list(dict.fromkeys(note for one in self.trials for note in one.measured.shortcuts)),
        }

    def record(self) -> folders.Record:
        return folders.Record("steer", self.inputs, self.to_json())

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Keep the result for `report` and `rerun`, with the history as CSV."""
        folders.save(folder, self.record(), {TABLE: table_text(self.history)}, overwrite=overwrite)

    def write_config(self, path: str | Path, *, overwrite: bool = False) -> list[str]:
        """Write a copy of the steered NAMD configuration with the best settings. Returns notes for the user."""
        from simhpc.apps.namd.inputs import write_config

        settings: Any = self.best.case.settings
        return write_config(namd_source(self.case.workload), path, settings, self.case.cores, overwrite=overwrite)

    def _repr_html_(self) -> str:
        from simhpc.report import fragment

        return fragment(self.record())


def namd_source(workload: Workload) -> Path:
    """The user's NAMD file that a workload was read from."""
    if workload.app.__name__ != "simhpc.apps.namd" or not workload.path or workload.path.suffix.lower() == ".toml":
        raise InputError(
            f"--write-config copies a NAMD configuration, and {workload.name} is none; steer your own file"
        )
    return workload.path
