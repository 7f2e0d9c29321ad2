"""The time in each MPI call of NPB on TSUBAME3, as TAU measured it and as it is simulated."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from simhpc.case.measured import MeasuredRun, compare_runs
from simhpc.case.measured.matching import RegionComparison, in_mpi
from simhpc.formats.measurements.function_names import bare_name, is_start_up
from simhpc.formats.measurements.profiled_runs import read_profiled_runs
from simhpc.formats.measurements.regions import RegionProfile
from simhpc.validation.bench import Bench, RunRequest
from simhpc.validation.npb_runs import MOST_CALIBRATED, SHORTEST_PROFILE_S, SOURCE, TAU_WITHIN, Cell
from simhpc.validation.study import Row, Study

LEAST_SHARE = 0.02  # of a measured run, from which a call is a point
WITH_JOB_LOGS = "bt", "sp"


def _profiles(folder: Path) -> dict[Cell, RegionProfile]:
    """The folder has only those whose ranks and class agree with their names."""
    runs = read_profiled_runs([folder], [])
    return {Cell(run.stated["benchmark"], run.stated["class"], int(run.stated["ranks"])): run.profile for run in runs}


def _measured(profile: RegionProfile) -> dict[str, float]:
    return {bare_name(name): seconds or 0.0 for (name,), seconds, *_ in profile.regions if not is_start_up(name)}


def compared(run: RunRequest, profile: RegionProfile) -> RegionComparison | None:
    """As `simhpc validate` compares a user's profile."""
    return compare_runs([MeasuredRun(run.case(), "total_s", profile.total_s or 0, profile=profile)])[0].regions


def _calls(chosen: Callable[[Cell], bool], base_ranks: int, bench: Bench) -> Iterator[Row]:
    """The baseline is a call's time in the smallest run with at least `base_ranks`."""
    (profiles,) = bench.compute([partial(_profiles, bench.data("npb-tsubame3-tau/pprof"))])
    seconds = {cell: _measured(profile) for cell, profile in profiles.items()}
    cells = [cell for cell in sorted(profiles) if cell.npb_class in "ABC" and cell.ranks > 1 and chosen(cell)]
    cells = [cell for cell in cells if sum(seconds[cell].values()) >= SHORTEST_PROFILE_S]
    calls = (partial(compared, cell.profiled(**bench.changes), profiles[cell]) for cell in cells)
    for cell, comparison in zip(cells, bench.compute(calls), strict=True):
        assert comparison
        base = min(other for other in profiles if other[:2] == cell[:2] and other.ranks >= base_ranks)
        for name, row in sorted(comparison.rows.items()):
            if in_mpi(name) and row.measured.seconds >= LEAST_SHARE * comparison.measured_s:
                # The simulation charges all of TAU's cost to the caller, and TAU a part of it to the call.
                simulated = row.simulated.seconds + TAU_WITHIN * (row.simulated.calls or 0)
                baseline = seconds[base].get(name) if cell.ranks > base.ranks else None
                yield Row(f"{cell.label}: {name}", name, row.measured.seconds, simulated, baseline)


def _by_kernel(rows: Callable[[Bench], Iterator[Row]], bench: Bench) -> pd.DataFrame:
    table = pd.DataFrame(rows(bench), columns=Row._fields)
    ratios = (table.simulated / table.measured).groupby([table.label.str[:2].rename("kernel"), table.group])
    summary = ratios.agg(["count", "min", "median", "max"]).reset_index()
    return summary.set_axis(["kernel", "call", "runs", "least simulated / measured", "median", "most"], axis="columns")


def _study(chosen: Callable[[Cell], bool], base_ranks: int, **fields: Any) -> Study:
    rows = partial(_calls, chosen, base_ranks)
    return Study(
        source=SOURCE,
        unit="s",
        baseline=f"a call takes as long as on {base_ranks} ranks",
        tolerance_pct=33,
        rows=rows,
        aside=partial(_by_kernel, rows),
        **fields,
    )


STUDIES = [
    _study(
        lambda cell: cell.calibrated,
        4,
        name="npb-mpi-small",
        role="calibration",
        description="A rank's time in each MPI call of NPB on TSUBAME3, classes A to C on 2 to 16 ranks. Their sums "
        "set the noise and the cost of cold messages.",
    ),
    _study(
        lambda cell: not cell.calibrated and cell.kernel in WITH_JOB_LOGS,
        MOST_CALIBRATED,
        name="npb-mpi-nodes",
        role="seen",
        description="A rank's time in each MPI call of BT and SP on 25 to 256 ranks, which had whole nodes.",
    ),
    _study(
        lambda cell: not cell.calibrated and cell.kernel not in WITH_JOB_LOGS,
        MOST_CALIBRATED,
        name="npb-mpi-slots",
        role="seen",
        description="A rank's time in each MPI call of the other six kernels on 32 to 256 ranks. They are taken to "
        "have run in slots of 4 cores, on nodes whose other jobs are not simulated.",
    ),
]
