"""Fitting the workloads before they are anchored, and dividing each predicted time among the regions."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from simhpc.case.measured import Compared, MeasuredRun, Timing, Timings
from simhpc.case.region_costs import merged
from simhpc.runtime.job import Progress
from simhpc.studies.by_region import Json
from simhpc.studies.calibrate.workload import REGIONS, WorkloadFit, fit_workloads, with_values

UNSIMULATED = "(not in the workload)"


def fit_series(
    members: Mapping[str, Sequence[MeasuredRun]], names: Sequence[str], progress: Progress, known: Timings
) -> dict[str, WorkloadFit]:
    """A workload's settings are fitted to all its runs. Each series then gets costs of its own, as caches differ."""
    runs = [run for own in members.values() for run in own]
    only_costs = list(names) == [REGIONS] and any(run.profile for run in runs)
    shared = fit_workloads(runs, [] if only_costs else names, progress, known)
    fits = {}
    for series, own in members.items():
        start = shared[own[0].group]
        fit = WorkloadFit(own, progress, known, dict(start.fitted), start.notes)
        fits[series] = fit.fit([REGIONS] if REGIONS in names and any(run.profile for run in own) else [])
    return fits


def as_fitted(run: MeasuredRun, series: str, fit: WorkloadFit, settings: Mapping[str, object]) -> MeasuredRun:
    """A run of this measured series with the fitted values, where the user's `settings` don't replace them."""
    values = {key: value for key, value in merged(fit.values, settings).items() if key in fit.values}
    fitted_apart = series.removesuffix(f" on {run.case.base_machine.name}") if "region_costs" in values else ""
    return replace(with_values(run, values), fitted_apart=fitted_apart)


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
