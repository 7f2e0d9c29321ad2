"""Simulate a workload once, and diagnose it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simhpc.case import Case, make_case
from simhpc.case.workload import Workload
from simhpc.errors import InputError
from simhpc.files import write_atomic
from simhpc.formats.pics import Analysis, write_pics
from simhpc.formats.projections import write_summaries
from simhpc.formats.tables.cells import table_text
from simhpc.machine.description import Machine
from simhpc.pics import Diagnosis, Tree, diagnose, load_trees
from simhpc.results import folders
from simhpc.runtime.job import Progress, no_progress
from simhpc.runtime.profile import Profile
from simhpc.studies.run.files import SUMMARY_NAME, Summaries, parse_pes, summaries, timeline_text
from simhpc.studies.run.observe import SAMPLE, observations_of, spread_pes

TABLE = "functions.csv"


@dataclass(frozen=True)
class RunResult:
    case: Case
    profile: Profile
    diagnosis: Diagnosis
    simulated_messages: int
    engine_wall_s: float
    inputs: dict[str, Any] = field(default_factory=dict)  # as they were when the run began
    traced: Sequence[int] = ()
    sample: Sequence[int] = ()

    def __repr__(self) -> str:
        return f"<RunResult: {self.title}, {self.step_ms:.4g} ms a step>"

    @property
    def title(self) -> str:
        return f"{self.case.workload.name} on {self.case.machine.name}, {self.case.cores:,} cores"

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

    @cached_property
    def observations(self) -> dict[str, Any]:
        """Utilisation over time and across PEs, and the load on the links."""
        return observations_of(self.profile, self.case.allocation, list(self.sample))

    def record(self) -> folders.Record:
        return folders.Record("run", self.inputs, self.to_json(), self.observations)

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Keep the result for `report` and `rerun`, with the functions as CSV."""
        folders.save(folder, self.record(), {TABLE: table_text(self.functions)}, overwrite=overwrite)

    def _repr_html_(self) -> str:
        from simhpc.report import fragment

        return fragment(self.record())

    def write_timeline(self, path: str | Path, *, overwrite: bool = False) -> None:
        """The tasks of the traced PEs, and the messages between them, for Perfetto."""
        if not self.traced:
            raise InputError('no PE was traced; run again with some, such as traced="0-15"')
        write_atomic(
            path, timeline_text(self.title, self.profile, self.case.allocation, self.traced), overwrite=overwrite
        )

    def write_pics(self, path: str | Path, *, overwrite: bool = False) -> None:
        """The timed steps as one analysis of PICS."""
        write_pics(path, [Analysis(1, [self.diagnosis], self.total_s, self.profile.steps)], overwrite=overwrite)

    def write_projections(self, folder: str | Path, *, overwrite: bool = False) -> Summaries:
        """The timed steps of a sample of PEs as Charm++'s summary traces."""
        written = summaries(self.profile, self.case.machine.name)
        write_summaries(folder, written.files, overwrite=overwrite)
        for path in Path(folder).glob(f"{SUMMARY_NAME}.*.sum") if overwrite else ():
            if path.name not in written.files and path.name.split(".")[1].isdecimal():
                path.unlink()  # of an earlier run on more PEs
        return written


def shares(profile: Profile) -> dict[str, float]:
    """The PEs' time in the measured window, as fractions that add up to 1."""
    window = profile.window
    wall, busy, idle = (float(np.asarray(part).mean()) for part in (window.wall, window.busy, window.idle))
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
    traced: str | Sequence[int] = (),
    sample: int = SAMPLE,
    progress: Progress = no_progress,
) -> RunResult:
    """Simulate `workload` on `cores` PEs or ranks of `machine`.

    `settings` are the workload's own, `ranks_per_node`, and machine fields as "machine.PATH". Without `shortcuts`,
    every iteration and message is simulated. `trees` and `thresholds` replace PICS's own. The tasks and messages of
    the `traced` PEs are logged for `write_timeline`, and those of a `sample` of PEs for the report.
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
    inputs = case.inputs() | {"trees": [tree.to_text() for tree in forest]}
    chosen, spread = parse_pes(traced, case.cores), spread_pes(case.cores, max(sample, 0))
    job = case.job(progress, sorted({*chosen, *spread}))
    profile = case.simulate(job)
    diagnosis = diagnose(profile.window, trees=forest)
    return RunResult(case, profile, diagnosis, job.simulated_messages, job.engine_wall_s, inputs, chosen, spread)
