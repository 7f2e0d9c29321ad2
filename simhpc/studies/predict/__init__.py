"""Predict large runs from a few measured small ones, by anchoring the simulator on them.

See docs/reference/own-runs.md.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ConfigDict, TypeAdapter, with_config
from pydantic_core import to_jsonable_python

from simhpc.case import check_one_size, lower_keys
from simhpc.case.measured import MeasuredRun, Timings, compare_runs, time_runs
from simhpc.case.measured.files import RunFiles, check_one_quantity, read_run_files, reading_settings
from simhpc.case.measured.series import series_names
from simhpc.case.workload import AnyWorkload, Workload, load_workload
from simhpc.errors import InputError
from simhpc.guard import guarding_inputs
from simhpc.machine.description import Machine
from simhpc.modeling import fit_models
from simhpc.pics.points import plain
from simhpc.runtime.job import Progress, no_progress
from simhpc.studies.by_region import fitted_json, profiles_json
from simhpc.studies.calibrate.workload import REGIONS, to_fit
from simhpc.studies.efficiency import EFFICIENCY, as_efficiency
from simhpc.studies.predict.anchoring import anchor, row_of
from simhpc.studies.predict.costs import recommended, with_costs
from simhpc.studies.predict.regions import as_fitted, fit_series, region_shares
from simhpc.studies.predict.result import PredictResult
from simhpc.studies.predict.targets import Series, continued
from simhpc.studies.predict.tuning import space_of, tuned_rows
from simhpc.studies.steer.space import starting_settings

MOST_RUNS = 1000  # of one workload on one machine; the fit is cubic in them
FEWEST_FOR_FIT = 3  # core counts
PREDICTED = ["series", "cores", "value", "low", "high", "simulated", "fit", "nodes", "core_seconds"]
MEASURED = ["series", "cores", "measured", "simulated", "calibrated", "nodes"]
_INTERNAL = ["workload", "machine", "spreads", "work_share", "timestep", "node_cores"]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class _Question:
    """What is asked of the measured runs. A result's record holds it."""

    unit: str  # "cores" or "nodes"
    sizes: list[int]
    settings: dict[str, Any] = field(default_factory=dict)
    tune: bool = False
    fixed: list[str] = field(default_factory=list)
    efficiency: float = EFFICIENCY
    fit: list[str] = field(default_factory=list)


@guarding_inputs()
def predict(
    table: RunFiles,
    *,
    cores: int | Sequence[int] | None = None,
    nodes: int | Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    tune: bool = False,
    fix: Mapping[str, Any] | None = None,
    efficiency: float | str = EFFICIENCY,
    jobs: int | None = None,
    workload: AnyWorkload | None = None,
    machine: str | Path | Machine | None = None,
    allow_python: bool = False,
    measured_with: Mapping[str, Any] | None = None,
    fit: str | Sequence[str] | None = None,
    match: Mapping[str, str] | None = None,
    progress: Progress = no_progress,
) -> PredictResult:
    """Anchor the simulator on the measured runs in `table`, and predict each series on `cores` or on full `nodes`.

    Each prediction has a 90% interval, and the fastest size with at least this parallel `efficiency` is recommended.
    `table` is a table, a profile, a log of NAMD or NPB, or a list. `settings` change the predicted runs only, as to a
    larger class. With `tune`, each size also gets its best control points, apart from those in `fix`. That takes
    `jobs` processes, by default one for each core. `workload` and `machine` replace the table's, and `measured_with`
    its settings. `fit` names what is fitted first: settings of the workload, and "regions", which is the default for
    profiles. `match` gives the workload's names for some of their regions.
    """
    check_one_size(cores, nodes)
    unit, sizes = ("cores", cores) if nodes is None else ("nodes", nodes)
    counts = list(dict.fromkeys(np.atleast_1d(np.asarray(sizes)).tolist()))
    if not counts or not all(isinstance(size, int | float) and size >= 1 and size % 1 == 0 for size in counts):
        raise InputError(f"--{unit}: give at least one count, and only whole numbers from 1")
    if fix and not tune:
        raise InputError("--fix keeps a control point from being tuned; add --tune, or use --set")
    if jobs is not None and jobs < 1:
        raise InputError(f"--jobs {jobs}: give 1 or more")
    given, fixed = starting_settings(settings, fix)
    least_efficiency = as_efficiency(efficiency)
    read = read_run_files(
        table,
        workload=workload and _completed(workload, given),
        machine=machine,
        settings=reading_settings(given) | lower_keys(measured_with),
        allow_python=allow_python,
        match=match,
        changing=[key for key in given if key not in fixed],
    )
    check_one_quantity(read)
    fitted = to_fit(fit, [REGIONS] if any(run.profile for run in read.runs) else [])
    question = _Question(unit, list(map(int, counts)), given, bool(tune), list(fixed), least_efficiency, fitted)
    return _answer(read.runs, question, read.warnings, jobs, progress)


def predict_again(inputs: Mapping[str, Any], progress: Progress = no_progress) -> PredictResult:
    runs = [MeasuredRun.from_json(run) for run in inputs["runs"]]
    return _answer(runs, TypeAdapter(_Question).validate_python(inputs["question"]), [], None, progress)


def fitted_time(known: pd.DataFrame, cores: int) -> float:
    """What `fit` predicts from the same runs, without a simulation; NaN if they are too few."""
    if known.cores.nunique() < FEWEST_FOR_FIT:
        return np.nan
    table = pd.DataFrame({"ranks": known.cores, "value": known.measured, "callpath": "run", "metric": "time"})
    return float(fit_models(table, parameters=["ranks"]).predict([[cores]]).value[0, 0])


def _completed(workload: AnyWorkload, settings: Mapping[str, Any]) -> str | Path | Workload:
    """What a NAMD file leaves open, such as its atoms, holds for the measured runs too."""
    if callable(workload):
        return load_workload(workload)
    if not settings or isinstance(workload, Workload) or Path(workload).suffix.lower() in ("", ".py", ".toml"):
        return workload
    try:
        return load_workload(workload, reading_settings(settings))
    except InputError:
        return load_workload(workload, settings)


def _answer(
    runs: Sequence[MeasuredRun], question: _Question, warnings: list[str], jobs: int | None, progress: Progress
) -> PredictResult:
    if max(Counter(run.group for run in runs).values()) > MOST_RUNS:
        raise InputError(f"there are more than {MOST_RUNS:,} runs of one workload on one machine; keep fewer")
    unit, names, members = question.unit, series_names(runs), defaultdict(list)
    for name, run in zip(names, runs, strict=True):
        members[name].append(run)
    wanted = (continued(name, own, unit, question.sizes, question.settings) for name, own in members.items())
    series = _distinct(wanted, members)
    for target in (target for one in series for target in one.targets.values() if question.tune):
        space_of(target, question.fixed)  # which refuses what can't be tuned, before the long work

    simulated: Timings = {}
    cold = compare_runs(runs, progress, simulated)
    fits = fit_series(members, question.fit, progress, simulated)
    warnings += dict.fromkeys(note for fit in fits.values() for note in fit.notes)
    fitted = [as_fitted(run, name, fits[name], {}) for name, run in zip(names, runs, strict=True)]
    compared = compare_runs(fitted, progress, simulated)
    targets, shares = [], []
    for one in series:
        own = [as_fitted(each, one.measured, fits[one.measured], question.settings) for each in one.targets.values()]
        measured = [each for name, each in zip(names, compared, strict=True) if name == one.measured]
        timed = list(zip(own, time_runs(own, progress, simulated), strict=True))
        targets += [(one.name, *pair) for pair in timed]
        shares += [region_shares(*pair, measured) for pair in timed]
    named = [(name, each.run, each.timing) for name, each in zip(names, compared, strict=True)]
    rows = pd.DataFrame([row_of(*each) for each in (*named, *targets)])
    known = rows[: len(runs)].assign(measured=[each.run.seconds for each in compared])
    asked = rows[len(runs) :].assign(regions=shares) if any(shares) else rows[len(runs) :]
    known, asked, factors = anchor(known.assign(source=[run.source for run in runs]), asked, warnings)
    asked["fit"] = [fitted_time(known[known.series == row.series], row.cores) for row in asked.itertuples()]
    to_tune = [(name, target) for name, target, _ in targets]
    tuned = tuned_rows(to_tune, question.fixed, known, asked, jobs, progress) if question.tune else []
    known["simulated"] = pd.Series([each.timing.seconds for each in cold])

    references = {one.name: min(one.targets) for one in series}
    asked, best = (with_costs(table, unit, references) for table in (asked, pd.DataFrame(tuned)))
    summaries = [_summary(one, best if question.tune else asked, question) for one in series]
    stored = {"runs": [run.to_json() for run in runs], "question": to_jsonable_python(vars(question), fallback=plain)}
    return PredictResult(
        quantity=runs[0].quantity,
        predictions=_shown(asked[asked[unit].isin(question.sizes)], PREDICTED),
        tuned=_shown(best[best[unit].isin(question.sizes)], ["series", "nodes", "cores"]) if question.tune else best,
        factors=factors,
        runs=_shown(with_costs(known.assign(value=known.measured), unit).drop(columns="value"), MEASURED),
        series=summaries,
        efficiency=question.efficiency,
        in_nodes=unit == "nodes",
        warnings=warnings,
        inputs=stored,
        profiles=profiles_json(compared, cold if any(fit.fitted for fit in fits.values()) else ()),
        fitted=fitted_json(fits),
    )


def _distinct(wanted: Iterable[Series], members: Mapping[str, Sequence[MeasuredRun]]) -> list[Series]:
    """Settings can make several series the same. That with the largest measured run then stands for them."""
    series: dict[str, Series] = {}
    for one in wanted:
        rivals = one, series.get(one.name, one)
        series[one.name] = max(rivals, key=lambda each: max(run.case.cores for run in members[each.measured]))
    return list(series.values())


def _summary(series: Series, table: pd.DataFrame, question: _Question) -> dict[str, Any]:
    own = table[(table.series == series.name) & table[question.unit].isin(question.sizes)]
    own = own.drop_duplicates(question.unit)  # the other builds
    case = next(iter(series.targets.values())).case
    return {
        "name": series.name,
        "measured": series.measured,
        "same_problem": series.same_problem,
        "timestep": own.timestep.iloc[0] if own.timestep.notna().all() else None,
        "node_cores": case.machine.node.cores,
        "reference": min(series.targets),
        "recommended": recommended(own, question.unit, question.efficiency),
        "assumptions": series.assumptions,
    }


def _shown(table: pd.DataFrame, first: list[str]) -> pd.DataFrame:
    others = [column for column in table.columns if column not in (*first, *_INTERNAL)]
    return table[first + others].astype({"ppn": "Int64"}).reset_index(drop=True)
