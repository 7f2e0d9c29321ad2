"""Fitting the workloads before they are anchored, and dividing each predicted time among the regions."""

import math
from collections import defaultdict
from collections.abc import Sequence

from simhpc.case.measured import Compared, MeasuredRun, Timing, Timings
from simhpc.case.measured.series import LAYOUT
from simhpc.runtime.job import Progress
from simhpc.studies.by_region import Json
from simhpc.studies.calibrate.workload import REGIONS, WorkloadFit, fit_workloads

UNSIMULATED = "(not in the workload)"


def problem_of(run: MeasuredRun) -> str:
    return run.described(leave_out=LAYOUT)


def fit_problems(
    runs: Sequence[MeasuredRun], names: Sequence[str], progress: Progress, known: Timings
) -> dict[str, WorkloadFit]:
    """A workload's settings are fitted to all its runs. Each problem then gets costs of its own, as sizes differ."""
    problems = defaultdict(list)
    for run in runs:
        problems[problem_of(run)].append(run)
    only_costs = list(names) == [REGIONS] and any(run.profile for run in runs)
    shared = fit_workloads(runs, [] if only_costs else names, progress, known)
    fits = {}
    for problem, own in problems.items():
        start = shared[own[0].group]
        fit = WorkloadFit(own, progress, known, dict(start.fitted), start.notes)
        fits[problem] = fit.fit([REGIONS] if REGIONS in names and any(run.profile for run in own) else [])
    return fits


def region_shares(target: MeasuredRun, timing: Timing, measured: Sequence[Compared]) -> list[Json] | None:
    """The regions' shares of a predicted time. What the workload lacks keeps its share of the nearest profile."""
    profiled = [each for each in measured if each.regions]
    nearest = min(profiled, key=lambda each: abs(math.log(each.run.case.cores / target.case.cores)), default=None)
    if not (nearest and nearest.regions):
        return None
    seconds: dict[str, float] = defaultdict(float)
    for path, own, *_ in timing.tree:
        seconds[path[-1]] += own or 0.0
    lacking = sum(row.measured.seconds for row in nearest.regions.rows.values() if not row.simulated.seconds)
    lacking = min(lacking, max(nearest.run.seconds - nearest.timing.seconds, 0)) / nearest.run.seconds
    shares = {name: (1 - lacking) * own / sum(seconds.values()) for name, own in seconds.items()}
    shares[UNSIMULATED] = lacking
    return [{"name": name, "share": shares[name]} for name in sorted(shares, key=lambda n: -shares[n]) if shares[name]]
