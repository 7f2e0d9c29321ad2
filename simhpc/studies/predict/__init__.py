"""Predict a large run from a few measured small ones, with the simulator as the guide.

See docs/reference/own-runs.md.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simhpc.case import make_case
from simhpc.case.measured import MeasuredRun, Timing, time_runs
from simhpc.case.measured.table import read_runs
from simhpc.case.workload import Workload
from simhpc.errors import InputError
from simhpc.machine.description import Machine
from simhpc.modeling import fit_models
from simhpc.runtime.job import Progress, no_progress
from simhpc.studies.predict.model import Point, guide

MOST_RUNS = 1000  # of one workload on one machine; the fit is cubic in them
FEWEST_FOR_FIT = 3  # core counts
FAR_OFF = 0.25  # a calibrated run's error that deserves a warning


@dataclass(frozen=True)
class PredictResult:
    quantity: str  # what the table measured: "time_s", "step_s" or "total_s"
    predictions: pd.DataFrame  # series, cores, value, low, high, simulated (before calibrating) and fit, in seconds
    factors: pd.DataFrame  # workload, machine, runs, work and rest
    runs: pd.DataFrame  # series, cores, measured, simulated and calibrated
    warnings: list[str]

    def __repr__(self) -> str:
        return self.predictions.to_string(index=False)

    def to_json(self) -> dict[str, Any]:
        tables = {"predictions": self.predictions, "factors": self.factors, "runs": self.runs}
        records = {key: one.astype(object).where(one.notna(), None).to_dict("records") for key, one in tables.items()}
        return {"quantity": self.quantity, **records, "warnings": self.warnings}


def predict(
    table: str | Path,
    *,
    cores: int | Sequence[int],
    settings: Mapping[str, Any] | None = None,
    workload: str | Path | Workload | None = None,
    machine: str | Path | Machine | None = None,
    allow_python: bool = False,
    progress: Progress = no_progress,
) -> PredictResult:
    """Calibrate on the measured runs in `table`, and predict each of its series on `cores`, with a 90% interval.

    `settings` change the predicted runs only, as to a larger class. `workload` and `machine` replace the table's.
    """
    counts = list(dict.fromkeys(np.atleast_1d(cores).tolist()))
    if not counts:
        raise InputError("--cores: give at least one count")
    runs, warnings = read_runs(table, workload=workload, machine=machine, allow_python=allow_python)
    wanted = [
        _target(run, count, settings or {}) for run in {run.series: run for run in runs}.values() for count in counts
    ]
    targets = list({run.label: run for run in wanted}.values())
    groups = {
        key: [at for at, run in enumerate(runs) if _group(run) == key] for key in dict.fromkeys(map(_group, runs))
    }
    if max(map(len, groups.values())) > MOST_RUNS:
        raise InputError(f"{table} has more than {MOST_RUNS:,} runs of one workload on one machine; keep fewer")
    timings = time_runs([*runs, *targets], progress)
    points = [_point(run, timing) for run, timing in zip([*runs, *targets], timings, strict=True)]

    predictions, factors, rows = [], [], []
    for key, places in groups.items():
        known, measured = [points[at] for at in places], [runs[at].seconds for at in places]
        asked = [point for point, run in zip(points[len(runs) :], targets, strict=True) if _group(run) == key]
        found = guide(known, measured, asked)
        factors.append((*key, len(known), *found.factors))
        rows += [
            (*one[:2], time, one.simulated, fitted)
            for one, time, fitted in zip(known, measured, found.fitted, strict=True)
        ]
        for point, *bounds in zip(asked, found.value, found.low, found.high, strict=True):
            own = [(one.cores, time) for one, time in zip(known, measured, strict=True) if one.series == point.series]
            predictions.append((*point[:2], *bounds, point.simulated, fitted_time(own, point.cores)))
        if (error := float(np.median(np.abs(found.fitted / measured - 1)))) > FAR_OFF:
            warnings.append(
                f"calibrated, {key[0]} on {key[1]} still misses its runs by a median of {error:.0%}; "
                "check their settings and placement, and the machine"
            )
    return PredictResult(
        runs[0].quantity,
        pd.DataFrame(predictions, columns=["series", "cores", "value", "low", "high", "simulated", "fit"]),
        pd.DataFrame(factors, columns=["workload", "machine", "runs", "work", "rest"]),
        pd.DataFrame(rows, columns=["series", "cores", "measured", "simulated", "calibrated"]),
        warnings,
    )


def fitted_time(runs: Sequence[tuple[int, float]], cores: int) -> float:
    """What `fit` predicts from the same cores and times, without a simulation; NaN if they are too few."""
    table = pd.DataFrame(runs, columns=["ranks", "value"]).assign(callpath="run", metric="time")
    if table["ranks"].nunique() < FEWEST_FOR_FIT:
        return np.nan
    return float(fit_models(table, parameters=["ranks"]).predict([[cores]]).value[0, 0])


def _target(run: MeasuredRun, cores: int, settings: Mapping[str, Any]) -> MeasuredRun:
    case = run.case
    changed = {**case.overrides, **{key.strip().lower(): value for key, value in settings.items()}}
    target = make_case(case.workload, machine=case.base_machine, cores=cores, settings=changed, steps=case.steps)
    return replace(run, case=target, where="")


def _group(run: MeasuredRun) -> tuple[str, str]:
    return run.case.workload.name, run.case.base_machine.name


def _point(run: MeasuredRun, timing: Timing) -> Point:
    if timing.seconds <= 0:
        raise InputError(f"{run.label} takes no simulated time, so there is nothing to calibrate")
    return Point(run.series, run.case.cores, *timing)
