"""Simulate a workload once, and diagnose it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simhpc.machine.description import Machine
from simhpc.pics import Diagnosis, Tree, diagnose, load_trees
from simhpc.runtime.job import Progress, no_progress
from simhpc.runtime.profile import Profile
from simhpc.studies.case import Case, make_case
from simhpc.studies.workload import Workload


@dataclass(frozen=True)
class RunResult:
    case: Case
    profile: Profile
    diagnosis: Diagnosis
    simulated_messages: int
    engine_wall_s: float

    @property
    def time_s(self) -> float:
        return self.profile.time_s

    @property
    def total_s(self) -> float:
        return self.profile.total_s

    @property
    def step_ms(self) -> float:
        return self.profile.step_s * 1e3

    @property
    def settings(self) -> dict[str, Any]:
        return self.case.resolved()

    @property
    def functions(self) -> pd.DataFrame:
        """One row for each function, summed over PEs, the most expensive first."""
        return self.profile.functions.sort_values("exclusive_s", ascending=False, kind="stable", ignore_index=True)

    @property
    def utilization(self) -> float:
        return shares(self.profile)["utilization"]

    @property
    def idle(self) -> float:
        return shares(self.profile)["idle"]

    @property
    def overhead(self) -> float:
        return shares(self.profile)["overhead"]

    def to_json(self) -> dict[str, Any]:
        profile = self.profile
        return {
            "workload": self.case.workload.name,
            "machine": self.case.machine.name,
            "cores": self.case.cores,
            "nodes": self.case.allocation.nodes,
            "time_s": self.time_s,
            "step_ms": self.step_ms,
            "total_s": self.total_s,
            **shares(profile),
            "steps": profile.steps,
            "simulated_steps": profile.simulated_steps,
            "simulated_messages": self.simulated_messages,
            "engine_wall_s": self.engine_wall_s,
            "shortcuts": list(profile.shortcuts),
            "settings": self.settings,
            **profile.details,
            "diagnosis": self.diagnosis.to_json(),
            "functions": self.functions.to_dict("records"),
        }


def shares(profile: Profile) -> dict[str, float]:
    """The PEs' time in the measured window, as fractions that add up to 1."""
    window = profile.window
    wall, busy, idle = (float(np.mean(part)) for part in (window.wall, window.busy, window.idle))
    if wall == 0:
        return {"utilization": 0.0, "idle": 1.0, "overhead": 0.0}
    return {"utilization": busy / wall, "idle": idle / wall, "overhead": max(1 - (busy + idle) / wall, 0.0)}


def run(
    workload: str | Path | Workload,
    *,
    machine: str | Path | Machine,
    cores: int,
    settings: Mapping[str, Any] | None = None,
    steps: int | None = None,
    seed: int = 0,
    engine: str = "fast",
    shortcuts: bool = True,
    trees: Sequence[Tree | str | Path] | None = None,
    thresholds: Mapping[str, float | str] | None = None,
    traced: Sequence[int] = (),
    progress: Progress = no_progress,
) -> RunResult:
    """Simulate `workload` on `cores` PEs or ranks of `machine`.

    `settings` are the workload's own, `ranks_per_node`, and machine fields as "machine.PATH". Without `shortcuts`,
    every iteration and message is simulated. `trees` and `thresholds` replace PICS's own. The tasks and messages of
    the `traced` PEs are logged.
    """
    case = make_case(
        workload,
        machine=machine,
        cores=cores,
        settings=settings,
        steps=steps,
        seed=seed,
        engine=engine,
        shortcuts=shortcuts,
    )
    forest = load_trees(trees, thresholds)
    job = case.job(progress, traced)
    profile = case.simulate(job)
    return RunResult(case, profile, diagnose(profile.window, trees=forest), job.simulated_messages, job.engine_wall_s)
