"""Fitting a workload to measured runs: the costs of its regions, and settings that the user names.

See docs/reference/profiles.md.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from simhpc.case import setting_name
from simhpc.case.measured import Compared, MeasuredRun, Timings, compare_runs
from simhpc.case.measured.matching import RegionRow
from simhpc.case.region_costs import HIGHEST, LOWEST, costs_text, merged, parse_costs
from simhpc.checking import keys_of
from simhpc.errors import InputError, check_known
from simhpc.machine.description import PREFIX
from simhpc.runtime.job import Progress, no_progress
from simhpc.studies.calibrate.solver import Array, Constant, Problem, Values, log_constant

REGIONS, MACHINE, NOTHING = "regions", "machine", "none"  # what `--fit` takes besides settings
NOISE = 0.05  # of a region's time; an error beyond it counts by its size, not by its square
NOTABLE = 0.01  # the share of a run from which a region has a say in a setting
SETTLED = 0.005  # the change of a value at which fitting ends
MOST_PASSES = 4
MOST_STEPS = 12  # of the search for settings, each of which simulates all runs once for each setting
STEP = 0.1  # relative, for slopes
FARTHEST = 1e4  # the factor by which a setting may move
UNDETERMINED = 1 / 3  # a relative standard error


class FittedValue(NamedTuple):
    name: str
    kind: str  # "setting" or "region"
    was: float
    value: float
    uncertainty: float  # a relative standard error


def to_fit(fit: str | Sequence[str] | None, default: Sequence[str], *, of_machine: bool = False) -> list[str]:
    """The names in `--fit`, which may be repeated or have commas."""
    given = [fit] if isinstance(fit, str) else default if fit is None else fit
    names = list(dict.fromkeys(setting_name(name) for text in given for name in text.split(",") if name.strip()))
    for name in names:
        if name.startswith(PREFIX) or (name == MACHINE and not of_machine):
            raise InputError(f"--fit {name}: `simhpc calibrate --fit machine` chooses and fits a machine's constants")
    if NOTHING in names and len(names) > 1:
        raise InputError(f"--fit {NOTHING} leaves nothing else to fit; give one or the other")
    return [name for name in names if name != NOTHING]


def with_values(run: MeasuredRun, values: Mapping[str, Any]) -> MeasuredRun:
    """The run with fitted values in place of its own."""
    if not values:
        return run
    case, own = run.case, {key: value for key, value in values.items() if key != "region_costs"}
    if "region_costs" in values:
        # They go with the workload, where it is no mistake to name a region that this run doesn't enter.
        costs = merged({"region_costs": case.placement.region_costs}, values)["region_costs"]
        workload = replace(case.workload, values={**case.workload.values, "region_costs": costs_text(costs)})
        overrides = {key: value for key, value in case.overrides.items() if key != "region_costs"}
        case = replace(case, workload=workload, overrides=overrides)
    return replace(run, case=case.changed(own))


@dataclass
class WorkloadFit:
    """Of runs that share one workload."""

    runs: Sequence[MeasuredRun]
    progress: Progress = no_progress
    known: Timings = field(default_factory=dict)
    fitted: dict[tuple[str, str], FittedValue] = field(default_factory=dict)  # by kind and name
    notes: list[str] = field(default_factory=list)

    @property
    def values(self) -> Values:
        """As `--set` takes them."""
        values: Values = {each.name: each.value for each in self.fitted.values() if each.kind == "setting"}
        costs = {each.name: each.value for each in self.fitted.values() if each.kind == "region"}
        return values | ({"region_costs": costs_text(costs)} if costs else {})

    @property
    def title(self) -> str:
        case = self.runs[0].case
        return f"{case.workload.short_name} on {case.base_machine.name}"

    def compared(self, trying: Values | None = None) -> list[Compared]:
        values = merged(self.values, trying or {})
        return compare_runs([with_values(run, values) for run in self.runs], self._report, self.known)

    def _report(self, stage: str, done: float) -> None:
        self.progress("fitting", len(self.known) / (len(self.known) + 2 * len(self.runs)))

    def fit(self, names: Iterable[str]) -> "WorkloadFit":
        names = list(names)
        if (with_costs := REGIONS in names) and not any(run.profile for run in self.runs):
            raise InputError(f"--fit {REGIONS} needs profiles, and {self.runs[0].source} has only the time of each run")
        constants = [self._constant(name) for name in names if name != REGIONS]
        if with_costs:
            self._fit_costs()
        if constants:
            self._fit_settings(constants, with_costs)
            if with_costs:
                self._fit_costs()
        return self

    # The costs of regions

    def _fit_costs(self) -> None:
        """A region's time is linear in its cost. A further pass is needed only where it holds waiting too."""
        for _ in range(MOST_PASSES):
            costs, before = self._best_costs(self.compared()), self.fitted
            if all(key in before and abs(each.value / before[key].value - 1) < SETTLED for key, each in costs.items()):
                break
            self.fitted = before | costs

    def _best_costs(self, compared: Sequence[Compared]) -> dict[tuple[str, str], FittedValue]:
        """The regions that count in one row share a factor. One that counts in several goes with the largest."""
        rows: dict[str, list[RegionRow]] = defaultdict(list)
        work: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))  # by region and row
        for name, row in (pair for each in compared if each.regions for pair in each.regions.rows.items()):
            # Where most of the time is waiting, more work would only stand in for a slower network.
            if sum(row.work.values()) > row.simulated.seconds / 2 and row.measured.seconds:
                rows[name].append(row)
                for region, seconds in row.work.items():
                    work[region][name] += seconds
        owners = {region: max(by_row, key=by_row.__getitem__) for region, by_row in work.items()}
        before, now = (parse_costs(run.case.placement.region_costs) for run in (self.runs[0], compared[0].run))
        costs = {}
        for name in dict.fromkeys(owners.values()):
            regions = [region for region, owner in owners.items() if owner == name]
            factor, uncertainty = _factor(rows[name], regions)
            for region in regions:
                value = _rounded(np.clip(now.get(region, 1.0) * factor, LOWEST, HIGHEST))
                costs["region", region] = FittedValue(region, "region", before.get(region, 1.0), value, uncertainty)
        return costs

    # Settings

    def _constant(self, name: str) -> Constant:
        workload, resolved = self.runs[0].case.workload, [run.case.resolved() for run in self.runs]
        values = [{"seconds_scale": 1.0, **each} for each in resolved]
        numeric = [key for key, value in values[0].items() if type(value) in (int, float) and key in workload.keys]
        numeric = [key for key in numeric if key == "seconds_scale" or key not in workload.placement_keys]
        check_known("number to fit", [name], [*numeric, REGIONS], f"--fit, for {workload.name}")
        if len(starts := {each[name] for each in values}) > 1:
            raise InputError(f"--fit {name}: the runs differ in that setting, so no one value can be fitted")
        if not (start := starts.pop()) > 0:
            raise InputError(f"--fit {name}: it is {start:g}, and a fit starts from a guess above 0; set one")
        low, high = max(start / FARTHEST, 1 if isinstance(start, int) else 0), start * FARTHEST
        for limit in getattr(keys_of(workload.app.settings_model).get(name), "metadata", ()):
            low = max(low, getattr(limit, "ge", 0), getattr(limit, "gt", 0) * 1.001)
            high = min(high, getattr(limit, "le", np.inf), getattr(limit, "lt", np.inf) / 1.001)
        as_given = round if isinstance(start, int) else float
        return log_constant(name, start, bounds=(low, high), expand=lambda value: {name: as_given(value)})

    def _fit_settings(self, constants: list[Constant], with_costs: bool) -> None:
        """`with_costs`, each trial gets the costs that suit it. A setting that does no more than a cost then shows."""
        first = self.compared()
        notable = [_notable(each) for each in first]

        def times(compared: Sequence[Compared], side: str) -> Array:
            seconds = [each.run.seconds if side == "measured" else each.timing.seconds for each in compared]
            for each, names in zip(compared, notable, strict=True):
                rows = each.regions.rows if each.regions else {}
                seconds += [getattr(rows.get(name, RegionRow()), side).seconds for name in names]
            return np.array(seconds)

        def predict(values: Values) -> Array:
            compared = self.compared(values)
            if with_costs and (costs := self._best_costs(compared)):
                factors = {each.name: each.value for each in costs.values()}
                compared = self.compared(values | {"region_costs": factors})
            return times(compared, "simulated")

        # A whole number must move by at least one for its slope to show.
        whole = [1.5 / each.prior for each in constants if isinstance(each.prior, int)]
        problem = Problem(predict, times(first, "measured"), NOISE, outlier=NOISE, step=max([STEP, *whole]))
        fit = replace(problem, tolerance=1e-3).solve(constants, most_steps=MOST_STEPS)
        uncertainties = {each: problem.uncertainty(fit, each) for each in constants}
        if uncertainties[worst := max(reversed(constants), key=uncertainties.__getitem__)] > UNDETERMINED:
            others = [each for each in constants if each is not worst]
            beside = " beside what else is fitted" if others or with_costs else ""
            self.notes.append(f"the runs don't determine {worst.key}{beside}, so it is left at {worst.prior:g}")
            return self._fit_settings(others, with_costs) if others else None
        for each, uncertainty in uncertainties.items():
            value = _rounded(fit.values[each.key])
            self.fitted["setting", each.key] = FittedValue(each.key, "setting", each.prior, value, uncertainty)
        return None


def _factor(rows: Sequence[RegionRow], regions: Sequence[str]) -> tuple[float, float]:
    """The factor on the work of these regions that suits one row of all runs, and its relative standard error."""
    work = np.array([sum(row.work.get(region, 0) for region in regions) for row in rows])
    measured, simulated = np.array([(row.measured.seconds, row.simulated.seconds) for row in rows]).T
    factor = log_constant("factor", float(np.median(measured / simulated)), bounds=(LOWEST, HIGHEST))
    problem = Problem(lambda values: simulated + (values["factor"] - 1) * work, measured, NOISE, outlier=NOISE)
    fit = problem.solve([factor])
    uncertainty = problem.uncertainty(fit, factor)
    # The calls of MPI within a row may take longer than all of it was measured to.
    return (fit.values["factor"], uncertainty) if uncertainty < 1 else (1.0, 1.0)


def _notable(compared: Compared) -> list[str]:
    rows = compared.regions.rows if compared.regions else {}
    least = NOTABLE * compared.run.seconds
    return [name for name, row in rows.items() if row.measured.seconds >= least and row.simulated.seconds]


def _rounded(value: float) -> float:
    return value if isinstance(value, int) else float(f"{value:.4g}")


def fit_workloads(
    runs: Sequence[MeasuredRun], names: Sequence[str], progress: Progress, known: Timings
) -> dict[tuple[str, str], WorkloadFit]:
    """A fit for each workload and machine. A setting is fitted for those workloads that have it."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.group].append(run)
    somewhere = {key for run in runs for key in (*run.case.workload.keys, *([REGIONS] if run.profile else []))}
    fits = {}
    for group, own in groups.items():
        here = {*own[0].case.workload.keys, *([REGIONS] if any(run.profile for run in own) else [])}
        fits[group] = WorkloadFit(own, progress, known).fit(
            name for name in names if name in here or name not in somewhere
        )
    return fits
