"""LULESH on Quartz: fitted by region to Caliper's profiles on up to 64 ranks, and predicted on 125 to 343."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from simhpc.case.measured import MeasuredRun
from simhpc.case.measured.files import read_run_files
from simhpc.machine.description import Machine
from simhpc.studies.predict import fitted_time, predict
from simhpc.validation.bench import Bench
from simhpc.validation.study import Row, Study

QUARTZ = Path(__file__).parent / "machines" / "quartz.toml"
MOST_KNOWN_RANKS = 64
ALLREDUCE = "MPI_Allreduce"


def _measured(folder: Path, machine: Machine) -> pd.DataFrame:
    """A row for each profile."""
    runs = read_run_files(folder, workload="lulesh", machine=machine).runs
    return pd.DataFrame(map(_facts, runs))


def _facts(run: MeasuredRun) -> dict[str, Any]:
    assert run.profile
    settings, job = run.case.resolved(), run.case.allocation
    waiting = sum(region.exclusive_s or 0 for region in run.profile.regions if region.path[-1] == ALLREDUCE)
    return {
        "file": run.where,
        "size": settings["problem_size"],
        "ranks": run.case.cores,
        "layout": (job.ranks_per_node, job.threads_per_rank, job.uses_spare_cores),
        "seconds": run.seconds,
        "share": waiting / run.seconds,
    }


def predicted(files: Sequence[str], machine: Machine, ranks: int, layout: Mapping[str, Any]) -> list[dict[str, Any]]:
    """What `simhpc predict` says for each problem size."""
    result = predict(files, cores=ranks, settings=layout, workload="lulesh", machine=machine)
    return result.to_json()["predictions"]


def _targets(bench: Bench) -> pd.DataFrame:
    """A row for each size and rank count that is predicted, with the medians of its five runs."""
    machine = bench.machine(QUARTZ)
    (runs,) = bench.compute([partial(_measured, bench.data("lulesh-quartz-caliper/cali"), machine)])
    files = sorted(runs.file[runs.ranks <= MOST_KNOWN_RANKS])
    medians = runs.groupby(["ranks", "size"])[["seconds", "share"]].median()
    layouts = runs[runs.ranks > MOST_KNOWN_RANKS].groupby("ranks").layout.first()
    keys = "ranks_per_node", "threads_per_rank", "spare_cores"
    calls = [
        partial(predicted, files, machine, ranks, dict(zip(keys, own, strict=True))) for ranks, own in layouts.items()
    ]
    rows = []
    for ranks, predictions in zip(layouts.index, bench.compute(calls), strict=True):
        for size in sorted(set(runs["size"])):
            (found,) = (each for each in predictions if f"problem_size={size} " in each["series"])
            known = runs[(runs["size"] == size) & (runs.ranks <= MOST_KNOWN_RANKS)]
            largest = medians.loc[MOST_KNOWN_RANKS, size]
            rows.append(
                {"label": f"size {size} on {ranks}", "group": f"{ranks} ranks", **medians.loc[ranks, size]}
                | {key: found[key] for key in ("value", "low", "high", "simulated")}
                | {
                    "predicted_share": sum(each["share"] for each in found["regions"] if each["name"] == ALLREDUCE),
                    "known_share": largest.share,
                    "by_fit": fitted_time(known.rename(columns={"ranks": "cores", "seconds": "measured"}), ranks),
                    # A cycle takes as long as on 64 ranks, and the cycles grow with the edge of the mesh.
                    "by_hand": largest.seconds * (ranks / MOST_KNOWN_RANKS) ** (1 / 3),
                }
            )
    return pd.DataFrame(rows)


def _rows(columns: Sequence[str], bench: Bench) -> Iterator[Row]:
    return map(Row._make, _targets(bench)[["label", "group", *columns]].to_numpy())


def _aside(bench: Bench) -> pd.DataFrame:
    targets = _targets(bench)
    inside = f"{targets.seconds.between(targets.low, targets.high).sum()} of {len(targets)}"
    methods = {
        "`predict`": "value",
        "`run` with the fitted costs": "simulated",
        "`fit`": "by_fit",
        "the time on 64 ranks, times the growth of the mesh's edge": "by_hand",
    }
    rows = []
    for method, column in methods.items():
        errors = 100 * (targets[column] / targets.seconds - 1).abs()
        rows.append((method, errors.median(), errors.max(), inside if column == "value" else ""))
    return pd.DataFrame(rows, columns=["method", "median error (%)", "largest (%)", "inside the 90% interval"])


_study = partial(
    Study, role="seen", prediction="anchored", source="Caliper's profiles in github.com/LLNL/thicket-tutorial"
)

STUDIES = [
    _study(
        name="lulesh-time",
        description="`simhpc predict` for LULESH's run times on 125 to 343 ranks of Quartz, in five sizes, from its "
        "profiles on at most 64.",
        unit="s",
        baseline="`simhpc fit` on the same runs",
        tolerance_pct=10,
        max_tolerance_pct=10,
        rows=partial(_rows, ["seconds", "value", "by_fit"]),
        aside=_aside,
    ),
    _study(
        name="lulesh-allreduce",
        description="The share of MPI_Allreduce in the same predictions.",
        unit="share of the run",
        baseline="the share on 64 ranks",
        tolerance_pct=33,
        max_tolerance_pct=33,
        rows=partial(_rows, ["share", "predicted_share", "known_share"]),
    ),
]
