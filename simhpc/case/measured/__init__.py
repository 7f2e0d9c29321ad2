"""A measured run: a case with the time that it took on a real machine, and the time that the simulator gives it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from simhpc.case import Case, restore_case
from simhpc.case.application import is_shipped
from simhpc.case.identity import Identity
from simhpc.case.measured.matching import RegionComparison, compare_regions, in_mpi
from simhpc.errors import InputError
from simhpc.formats.measurements.regions import RegionProfile, RegionTime
from simhpc.results.namd import KEYWORDS
from simhpc.runtime.job import Progress, no_progress
from simhpc.text import count

QUANTITIES = ("time_s", "step_s", "total_s")  # the fields of a profile that can be measured


@dataclass(frozen=True)
class MeasuredRun:
    case: Case
    quantity: str
    seconds: float
    where: str = ""  # file and line
    source: str = ""  # the file's name
    build: str = ""  # as a log states it
    profile: RegionProfile | None = None  # its time by region
    fitted_apart: str = ""  # its series, if that has costs of its own

    @property
    def series(self) -> str:
        """All that tells this run from others, but for its cores."""
        return self.described()

    def described(self, leave_out: Collection[str] = ()) -> str:
        case = self.case
        shown = [(key, value) for key, value in sorted(case.overrides.items()) if key not in leave_out]
        parts = [Path(case.workload.name).name, *(f"{KEYWORDS.get(key, key)}={value}" for key, value in shown)]
        if case.steps:
            parts.append(f"steps={case.steps}")
        return f"{' '.join(parts)} on {case.base_machine.name}"

    @property
    def group(self) -> tuple[str, str]:
        """The runs of one workload on one machine share what is fitted."""
        return self.fitted_apart or self.case.workload.name, self.case.base_machine.name

    @property
    def multicore(self) -> bool:
        """Whether it is of the build that can't leave its node. One process of an SMP build is simulated alike."""
        return self.case.allocation.multicore and self.build != "SMP"

    @property
    def label(self) -> str:
        return f"{self.series}, {count(self.case.cores, 'core')}"

    def to_json(self) -> dict[str, Any]:
        measured = {"quantity": self.quantity, "seconds": self.seconds, "source": self.source, "build": self.build}
        profile = {"profile": self.profile.model_dump(mode="json")} if self.profile else {}
        return self.case.identity().model_dump() | measured | profile

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "MeasuredRun":
        identity = Identity.model_validate(stored)
        if not is_shipped(identity.app):
            raise InputError(
                f"{identity.workload} is your own program, and a record never runs code; give the table again"
            )
        if stored["quantity"] not in QUANTITIES:
            raise ValueError(stored["quantity"])
        origin: dict[str, Any] = {key: str(stored.get(key, "")) for key in ("source", "build")}
        if "profile" in stored:
            origin["profile"] = RegionProfile.model_validate(stored["profile"])
        return cls(restore_case(identity, "the record"), stored["quantity"], stored["seconds"], **origin)


class MeasuredRuns(NamedTuple):
    runs: list[MeasuredRun]
    warnings: list[str]


class Timing(NamedTuple):
    seconds: float
    work_share: float  # of the busiest core's time; the rest is messages and waiting
    tree: Sequence[RegionTime] = ()  # exclusive times by call path, as means over the ranks


Timings = dict[tuple[str, str], Timing]  # by a case's digest and the quantity


def time_runs(
    runs: Sequence[MeasuredRun], progress: Progress = no_progress, known: Timings | None = None
) -> list[Timing]:
    """The simulated time of each run. Repeats of a run are simulated once, and those `known` from before not at all."""

    def report(finished: int, stage: str, done: float) -> None:
        progress("simulating", (finished + done) / len(runs))

    keys = [(run.case.identity().digest(), run.quantity) for run in runs]
    timings = {} if known is None else known
    for index, (key, run) in enumerate(zip(keys, runs, strict=True)):
        if key not in timings:
            with errors_at(run.where):
                profile = run.case.simulate(run.case.job(partial(report, index), needs_total=run.quantity == "total_s"))
            paths, cores = profile.call_tree[["path", "exclusive_s", "calls"]].to_numpy(), run.case.cores
            tree = [RegionTime(path, seconds / cores, None, calls / cores) for path, seconds, calls in paths]
            timings[key] = Timing(float(getattr(profile, run.quantity)), profile.work_share, tree)
    return [timings[key] for key in keys]


class Compared(NamedTuple):
    """A run and its simulation. If it has a profile, the seconds of both cover only what that does."""

    run: MeasuredRun
    timing: Timing
    regions: RegionComparison | None = None


def compare_runs(
    runs: Sequence[MeasuredRun], progress: Progress = no_progress, known: Timings | None = None
) -> list[Compared]:
    return [_compared(run, timing) for run, timing in zip(runs, time_runs(runs, progress, known), strict=True)]


def _compared(run: MeasuredRun, timing: Timing) -> Compared:
    if not run.profile:
        return Compared(run, timing)
    regions = compare_regions(run.profile, list(timing.tree))
    if run.profile.total_s is None and not (regions.measured_s and regions.simulated_s):
        theirs, ours = (
            ", ".join(list(dict.fromkeys(path[-1][:60] for path, *_ in side if not in_mpi(path[-1])))[:8])
            for side in (run.profile.regions, timing.tree)
        )
        raise InputError(
            f"{run.where or run.source}: no region with any time has the name of one of {run.case.workload.name}. "
            f"It has {theirs}, and the workload {ours}; pair them with --match MEASURED=SIMULATED"
        )
    if run.profile.total_s is None:
        work_s = sum(sum(row.work.values()) for row in regions.rows.values())
        timing = timing._replace(seconds=regions.simulated_s, work_share=min(work_s / regions.simulated_s, 1))
    elif not regions.measured_s:
        raise InputError(f"{run.where or run.source}: all its time is in starting and ending MPI")
    return Compared(replace(run, seconds=regions.measured_s), timing, regions)


@contextmanager
def errors_at(where: str) -> Iterator[None]:
    """Name the file and line of the run in any error about its input."""
    try:
        yield
    except InputError as error:
        if not where:
            raise
        raise InputError(
            f"{where}: {str(error).replace('--cores ', 'cores = ').replace('--nodes ', 'nodes = ')}"
        ) from None
