"""One point of a sweep in a form that another process or host can simulate, and what comes back."""

import pickle
import threading
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from simhpc.case import Case
from simhpc.case.placement import layout
from simhpc.errors import InputError
from simhpc.formats.sweep import IDLE, RUN
from simhpc.memory import out_of_memory
from simhpc.results.namd import timestep_of
from simhpc.runtime.job import BYTES_PER_EDGE, BYTES_PER_TASK, Job, Progress
from simhpc.runtime.profile import Profile
from simhpc.studies.run.observe import time_parts
from simhpc.studies.workers import Failure

# A user's code may seed NumPy or keep state of its own, so the threads of a Dask worker take turns with it.
_USERS_CODE = threading.Lock()

Rows = list[tuple[str, str, float]]  # call path, metric, value
Measured = TypeVar("Measured")


class MeasuredPoint(NamedTuple):
    rows: Rows
    files: dict[str, str]  # that the workload read, as in `Application.files`


@dataclass(frozen=True)
class SweepPoint:
    pickled_case: bytes  # unpickling runs a user's file afresh, and its mistakes are this point's failure
    digest: str  # of the case's identity
    cores: int
    home: Path  # from which the files that the workload reads are named
    is_mpi: bool
    runs_users_code: bool
    layout: dict[str, Any]  # its nodes, processes and threads
    timestep: float | None  # NAMD's, in femtoseconds

    @classmethod
    def of(cls, case: Case) -> "SweepPoint":
        app, pickled = case.workload.app, pickle.dumps(replace(case))  # the copy leaves out what the case has cached
        digest, kind = case.identity().digest(), (bool(app.mpi), bool(app.script))
        placed, timestep = layout(case.allocation), timestep_of(case.resolved())
        return cls(pickled, digest, case.cores, app.home, *kind, placed, timestep)

    def simulate(self, progress: Progress, claim: Callable[[float], None] | None = None) -> MeasuredPoint | Failure:
        with _USERS_CODE if self.runs_users_code else nullcontext():
            outcome = simulate_pickled(self.pickled_case, _rows, progress, claim)
        return outcome if isinstance(outcome, Failure) else MeasuredPoint(*outcome)


def simulate_pickled(
    pickled_case: bytes,
    measure: Callable[[Case, Profile], Measured],
    progress: Progress,
    claim: Callable[[float], None] | None = None,
    needs_total: bool = True,
) -> tuple[Measured, dict[str, str]] | Failure:
    """What `measure` makes of a case's run, and the files that the workload read."""
    job = None
    try:
        case = pickle.loads(pickled_case)
        job = _ClaimingJob(**vars(case.job(progress, needs_total=needs_total)), claim=claim)
        return measure(case, case.simulate(job)), case.workload.app.files
    except InputError as error:
        return Failure(str(error), bad_input=True, out_of_memory=bool(job and job.refused))
    except MemoryError:
        return Failure(f"it {out_of_memory()}", bad_input=True, out_of_memory=True)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Failure(f"{type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})")


@dataclass
class _ClaimingJob(Job):
    """A job that says how much memory it is about to take."""

    claim: Callable[[float], None] | None = None
    refused: bool = False  # for lack of memory

    def check_fits(self, tasks: float, edges: float, *args: Any, **options: Any) -> None:
        try:
            super().check_fits(tasks, edges, *args, **options)
        except InputError:
            self.refused = True
            raise
        if self.claim:
            self.claim(tasks * BYTES_PER_TASK[self.engine] + edges * BYTES_PER_EDGE[self.engine])


def _rows(case: Case, profile: Profile) -> Rows:
    def rounded(value: float) -> float:
        """The last bits of a sum depend on the host's vector units and threads."""
        return float(f"{value:.12g}")

    whole = {"run_time": profile.time_s, "step_time": profile.step_s, "total_time": profile.total_s}
    # A part is a difference of sums, so its last digits go by the whole.
    whole |= {f"{part}_time": round(share, 9) * profile.time_s for part, share in time_parts(profile).items()}
    whole["shortcut_error"] = round(profile.error_s / profile.time_s, 6)
    rows = [(RUN, metric, rounded(value)) for metric, value in whole.items()]
    for function in profile.function_rows:
        name = str(function["name"])
        rows.append((name, "time", rounded(function["exclusive_s"] / case.cores)))
        rows += [(name, count, function[count] / case.cores) for count in ("calls", "bytes_sent")]
        for level in case.machine.node.caches:
            rows.append((name, f"{level}_misses", rounded(function[f"{level}_misses"] / case.cores)))
    outside = profile.total_s - sum(function["exclusive_s"] for function in profile.function_rows) / case.cores
    return [*rows, (IDLE, "time", rounded(outside) if outside > 1e-6 * profile.total_s else 0.0)]
