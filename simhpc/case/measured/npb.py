"""The output of the NAS Parallel Benchmarks as measured runs. See docs/reference/own-runs.md."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from simhpc.case import make_case
from simhpc.case.measured import MeasuredRun, MeasuredRuns, errors_at
from simhpc.case.workload import Workload, load_workload, shipped_workloads
from simhpc.errors import InputError
from simhpc.formats.npb import read_npb
from simhpc.machine.description import Machine


def read_npb_runs(
    paths: Sequence[Path], workload: str | Path | Workload | None, machine: Machine, settings: Mapping[str, Any]
) -> MeasuredRuns:
    """`workload` replaces the shipped model of the benchmark."""
    load = cache(lambda benchmark: load_workload(workload or f"npb-{benchmark}"))
    shipped, runs, warnings = shipped_workloads(), [], []
    for path in paths:
        printed, left_out = read_npb(path)
        warnings += left_out
        for run in printed:
            where = f"{path}, line {run.line}"
            if run.threads or not run.ranks or len(run.problem) > 1 or f"npb-{run.benchmark}" not in shipped:
                raise InputError(
                    f"{where}: simhpc simulates only the MPI versions of NPB's eight benchmarks, in their own classes; "
                    "`simhpc fit` takes this run"
                )
            with errors_at(where):
                case = make_case(load(run.benchmark), machine, run.ranks, {"class": run.problem, **settings})
            runs.append(MeasuredRun(case, "time_s", run.seconds, where, path.name))
    if not runs:
        raise InputError(warnings[0].removeprefix("left out "))
    return MeasuredRuns(runs, warnings)
