"""What a run measured."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simhpc.case import Case
from simhpc.case.basis import basis
from simhpc.case.placement import layout
from simhpc.errors import InputError
from simhpc.files import write_atomic
from simhpc.formats.pics import Analysis, write_pics
from simhpc.formats.projections import write_summaries
from simhpc.formats.tables.write import table_text
from simhpc.frames import frame
from simhpc.guard import guarding_inputs
from simhpc.pics import Diagnosis
from simhpc.results import folders
from simhpc.results.outputs import check_outputs
from simhpc.results.what_if import Row
from simhpc.runtime.profile import DELAYS, FUNCTION_COLUMNS, WAIT_STATES, Profile
from simhpc.studies.result import StoredResult
from simhpc.studies.run.explanation import explanation_of
from simhpc.studies.run.losses import Loss, losses_of
from simhpc.studies.run.observe import observations_of, time_shares
from simhpc.studies.run.projections import SUMMARY_NAME, SummaryFiles, summaries, summary_paths
from simhpc.studies.run.timeline import timeline_text
from simhpc.studies.run.usage import Resource, Usage
from simhpc.text import pairs

if TYPE_CHECKING:
    from pandas import DataFrame

TABLE, WHAT_IF_TABLE = "functions.csv", "what_if.csv"
WHAT_IF_COLUMNS = ["resource", "change", "field", "speedup", "error", "effect", "time_s", "step_ms", "settings"]


def _by_path(rows: list[dict[str, Any]], columns: list[str]) -> "DataFrame":
    return frame((row | {"path": tuple(row["path"])} for row in rows), ["path", *columns])


@dataclass(frozen=True)
class RunResult(StoredResult):
    kind = "run"

    case: Case
    profile: Profile
    usage: Usage
    diagnosis: Diagnosis
    simulated_messages: int
    engine_wall_s: float
    inputs: dict[str, Any]
    traced: Sequence[int]  # the PEs of the timeline
    sample: Sequence[int]  # the PEs whose utilisation over time the page shows
    has_seconds: bool  # these two are as in `Job`
    has_balancer: bool
    what_if_rows: list[Row] | None = None
    what_if_notes: Sequence[str] = ()  # on the resources that have no row

    def __repr__(self) -> str:
        return f"<RunResult: {self.case.title}, {self.step_ms:.4g} ms a step>"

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
    def measured(self) -> dict[str, Any] | None:
        """What the workload's NAMD log measured. On as many PEs, `error` is the share by which `step_ms` exceeds it."""
        if not (logged := self.inputs.get("measured")):
            return None
        return {**logged, "error": self.step_ms / logged["step_ms"] - 1 if logged["cores"] == self.case.cores else None}

    @property
    def shortcut_error(self) -> dict[str, float]:
        """The most that the shortcuts are estimated to put `time_s` and `total_s` off, as shares of those."""
        errors = self.profile.error_s / self.time_s, self.profile.total_error_s / self.total_s
        return {"time_s": float(errors[0]), "total_s": float(errors[1])}

    @property
    def settings(self) -> dict[str, Any]:
        return self.case.resolved()

    @property
    def function_rows(self) -> list[Row]:
        return sorted(map(dict, self.profile.function_rows), key=lambda row: -row["exclusive_s"])

    @property
    def functions(self) -> "DataFrame":
        """One row for each function, summed over PEs, the most expensive first."""
        return frame(self.function_rows, FUNCTION_COLUMNS)

    @property
    def call_tree(self) -> "DataFrame":
        """One row for each call path, summed over PEs. Those that it calls follow it, the most expensive first."""
        return self.profile.call_tree

    @cached_property
    def explanation(self) -> dict[str, Any]:
        """The keys of the JSON that explain the run."""
        explanation = explanation_of(self.profile)
        if "waiting" in explanation:
            losses = losses_of(self.profile, explanation, self.usage, self.case.machine)
            explanation["losses"] = [loss._asdict() for loss in losses]
        return explanation

    def _explained(self, key: str) -> Any:
        if key in self.explanation:
            return self.explanation[key]
        if self.explanation:
            raise InputError(f"only an MPI program or a trace has {key}; see this run's critical_path and diagnosis")
        raise InputError(f"this run was not explained, and so has no {key}; run it again without explain=False")

    @property
    def waiting(self) -> dict[str, float]:
        """The share of the ranks' time in each wait state. They add up to `idle`."""
        return dict(self._explained("waiting"))

    @property
    def efficiency(self) -> dict[str, float]:
        """POP's `parallel` efficiency, and its factors `load_balance`, `serialization` and `transfer`."""
        return dict(self._explained("efficiency"))

    @property
    def wait_states(self) -> "DataFrame":
        """`waiting` by call path, the largest `share` first."""
        return _by_path(self._explained("wait_states"), ["share", *WAIT_STATES])

    @property
    def delays(self) -> "DataFrame":
        """The waiting for late ranks, by the region that made them late and why."""
        return _by_path(self._explained("delays")["regions"], ["share", *DELAYS])

    @property
    def critical_path(self) -> "DataFrame":
        """Its seconds by call path and `part`, the longest first."""
        return _by_path(self._explained("critical_path")["parts"], ["part", "seconds"])

    @property
    def losses(self) -> list[Loss]:
        """The diagnosis of an MPI program, the largest loss first."""
        return [Loss(**loss) for loss in self._explained("losses")]

    @property
    def what_if(self) -> "DataFrame":
        """One row for each resource that was made twice as good, the largest speed-up first."""
        if self.what_if_rows is None:
            raise InputError("this run tried no changes; run it again with what_if=True")
        return frame(self.what_if_rows, WHAT_IF_COLUMNS)

    @property
    def utilization(self) -> float:
        return time_shares(self.profile)["utilization"]

    @property
    def idle(self) -> float:
        return time_shares(self.profile)["idle"]

    @property
    def overhead(self) -> float:
        return time_shares(self.profile)["overhead"]

    @property
    def busiest_resource(self) -> Resource | None:
        """The link, adapter or socket that is in use for the largest share of the time."""
        return next(iter(self.usage.resources), None)

    @property
    def core_seconds(self) -> float:
        """The cost of `time_s`, on every core that has a thread of the job."""
        return self.time_s * self.case.allocation.occupied_cores

    @cached_property
    def observations(self) -> dict[str, Any]:
        """Utilisation over time and across PEs, the load on the links, and the traffic matrix."""
        return observations_of(self.profile, self.case.allocation, list(self.sample))

    def to_json(self) -> dict[str, Any]:
        profile = self.profile
        what_if = {"what_if": self.what_if_rows, "what_if_notes": list(self.what_if_notes)}
        return {
            "workload": self.case.workload.name,
            "machine": self.case.machine.name,
            **layout(self.case.allocation),
            "time_s": self.time_s,
            "step_ms": self.step_ms,
            **({"measured": self.measured} if self.measured else {}),
            "total_s": self.total_s,
            "core_seconds": self.core_seconds,
            **time_shares(profile),
            **self.usage.to_json(),
            "steps": profile.steps,
            "simulated_steps": profile.simulated_steps,
            "simulated_messages": self.simulated_messages,
            "engine_wall_s": self.engine_wall_s,
            "shortcuts": list(profile.shortcuts),
            "shortcut_error": self.shortcut_error,
            **basis(self.case),
            "settings": self.settings,
            **profile.details,
            **({} if self.what_if_rows is None else what_if),
            **self.explanation,
            "diagnosis": self.diagnosis.to_json(),
            "functions": self.function_rows,
            "call_tree": [row | {"path": list(row["path"])} for row in profile.call_rows],
        }

    def record(self) -> folders.ResultRecord:
        return folders.ResultRecord(self.kind, self.inputs, self.to_json(), self.observations)

    def files(self) -> dict[str, str]:
        files = {TABLE: table_text(self.functions)}
        if self.what_if_rows is not None:
            settings = [pairs(row["settings"]) for row in self.what_if_rows]
            files[WHAT_IF_TABLE] = table_text(self.what_if.assign(settings=settings))
        return files

    def write_timeline(self, path: str | Path, *, overwrite: bool = False) -> None:
        """The tasks of the traced PEs, and the messages between them, for Perfetto."""
        if not self.traced:
            raise InputError('no PE was traced; run again with some, such as traced="0-15"')
        text = timeline_text(self.case.title, self.profile, self.case.allocation, self.traced)
        with guarding_inputs(self.input_files):
            write_atomic(path, text, overwrite=overwrite)

    def write_pics(self, path: str | Path, *, overwrite: bool = False) -> None:
        """The timed steps as one analysis of PICS."""
        with guarding_inputs(self.input_files):
            write_pics(path, [Analysis(1, [self.diagnosis], self.total_s, self.profile.steps)], overwrite=overwrite)

    def write_projections(self, folder: str | Path, *, overwrite: bool = False) -> SummaryFiles:
        """The timed steps of a sample of PEs as Charm++'s summary traces."""
        check_outputs(summary_paths(Path(folder)), overwrite, inputs=self.input_files)
        written = summaries(self.profile, self.case.machine.name)
        write_summaries(folder, written.files, overwrite=overwrite)
        if overwrite:
            for path in Path(folder).glob(f"{SUMMARY_NAME}.*.sum"):
                if path.name not in written.files and path.name.split(".")[1].isdecimal():
                    path.unlink()  # of an earlier run on more PEs
        return written
