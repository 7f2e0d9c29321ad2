"""Tables of simulated runs, and the times that the measured ones among them give to the others."""

from collections.abc import Hashable
from typing import Any

import pandas as pd

from simhpc.case.application import NAMD
from simhpc.case.launch import launch
from simhpc.case.measured import MeasuredRun, Timing
from simhpc.case.placement import layout
from simhpc.errors import InputError
from simhpc.results.namd import timestep_of
from simhpc.studies.predict.model import NAMD_SPREADS, SPREADS, extrapolate

FAR_OFF = 0.25  # a calibrated run's error that deserves a warning


def row_of(series: str, run: MeasuredRun, timing: Timing) -> dict[str, Any]:
    if timing.seconds <= 0:
        raise InputError(f"{run.label} takes no simulated time, so there is nothing to calibrate")
    case, (workload, machine) = run.case, run.group
    return {
        "workload": workload,
        "machine": machine,
        "series": series,
        "spreads": NAMD_SPREADS if case.workload.app.name == NAMD else SPREADS,
        "simulated": timing.seconds,
        "work_share": timing.work_share,
        "timestep": timestep_of(case.resolved()) if run.quantity == "step_s" else None,
        "node_cores": case.machine.node.cores,
        **layout(case.allocation),
        **(launch(case.allocation) if case.workload.app.charm else {}),
    }


def anchor(
    known: pd.DataFrame, asked: pd.DataFrame, warnings: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Both tables with the times that anchoring gives them, and its factors."""
    calibrated, predictions, factors = [], [], []
    for (workload, machine), runs in known.groupby(["workload", "machine"], sort=False):
        targets = in_group(asked, workload, machine)
        result = extrapolate(runs, targets, runs.spreads.iloc[0])
        predictions.append(targets.assign(value=result.value, low=result.low, high=result.high))
        factors += [(workload, machine, len(runs), *result.factors)] if len(targets) else []
        calibrated.append(runs.assign(calibrated=result.fitted))
        if (error := (result.fitted / runs.measured - 1).abs().median()) > FAR_OFF:
            warnings.append(
                f"calibrated, {workload} on {machine} still misses its runs by a median of {error:.0%}; "
                "check their settings and placement, and the machine"
            )
    factor_table = pd.DataFrame(factors, columns=["workload", "machine", "runs", "work", "rest"])
    return pd.concat(calibrated), pd.concat(predictions), factor_table


def in_group(table: pd.DataFrame, workload: Hashable, machine: Hashable) -> pd.DataFrame:
    return table[(table.workload == workload) & (table.machine == machine)]
