"""What runs of applications set: the workloads' own values, the machine's constants, or both in turn."""

from collections.abc import Sequence
from typing import NamedTuple

from simhpc.case.measured import MeasuredRun, compare_runs
from simhpc.runtime.job import Progress
from simhpc.studies.calibrate.fitter import Fitter, Runs
from simhpc.studies.calibrate.workload import MACHINE, REGIONS, WorkloadFit, fit_workloads, with_values


class FittedRuns(NamedTuple):
    runs: list[MeasuredRun]  # with the fitted values
    fits: dict[str, WorkloadFit]  # by the workload's name in a machine file


def fit_applications(fitter: Fitter, runs: Runs, names: Sequence[str], progress: Progress) -> FittedRuns:
    """`names` are those of `--fit`."""

    def fit_workloads_now() -> FittedRuns:
        fits = fit_workloads(runs.on(fitter.machine), [n for n in names if n != MACHINE], progress, fitter.timings)
        fitted = [with_values(run, fits[run.group].values) for run in runs.runs]
        return FittedRuns(fitted, {fit.runs[0].case.workload.short_name: fit for fit in fits.values()})

    found = fit_workloads_now()
    if MACHINE in names:
        # The costs of regions would make up for any speed of the node, so their runs say nothing of it.
        by_region = [bool(run.profile) and REGIONS in names for run in runs.runs]
        whole = Runs(runs.source, [run for run, costed in zip(found.runs, by_region, strict=True) if not costed])
        if any(run.profile for run in whole.runs):
            compared = compare_runs(whole.on(fitter.machine), progress, fitter.timings)
            whole = whole._replace(runs=[each.run for each in compared])
        before = fitter.machine
        fitter.applications(whole)
        fitter.time_in_mpi(
            Runs(runs.source, [run for run, costed in zip(found.runs, by_region, strict=True) if costed])
        )
        if fitter.machine != before:
            found = fit_workloads_now()
    fitter.matched += any(fit.fitted for fit in found.fits.values())
    return found
