"""The best settings of a run to predict. It is `steer`'s search, but on anchored times."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from simhpc.case.application import NAMD, is_shipped
from simhpc.case.launch import build_of
from simhpc.case.measured import MeasuredRun, Timing
from simhpc.errors import InputError
from simhpc.pics import Tuner, diagnose
from simhpc.runtime.job import Progress
from simhpc.studies.predict.anchoring import in_group, row_of
from simhpc.studies.predict.model import extrapolate
from simhpc.studies.steer.result import configuration
from simhpc.studies.steer.space import Points, Space, held_points, make_space
from simhpc.studies.workers import local_cores
from simhpc.validation.bench import Bench

WORTHWHILE = 0.02  # a smaller gain is no reason to change a job's settings or its build


class Trial(NamedTuple):
    run: MeasuredRun
    points: Points
    timing: Timing
    seconds: float  # anchored

    @property
    def build(self) -> str:
        return build_of(self.run.case.allocation)


def space_of(target: MeasuredRun, fixed: Collection[str]) -> Space:
    """A plan is to be run, so it leaves alone what NAMD has no keyword for."""
    case = target.case
    held = held_points(case, None)
    if case.workload.app.name == NAMD:
        from simhpc.apps.namd.inputs import COMPRESSION

        held += COMPRESSION
    if case.allocation.thread_too_many and case.in_nodes and "ppn" not in fixed:
        # What that thread costs is not simulated, so the layout would look better than it is.
        case = case.changed({"ppn": case.machine.node.cores - 1, "ranks_per_node": "auto"})
    return make_space(case, [*fixed, *held])


def tuned_rows(
    targets: Sequence[tuple[str, MeasuredRun]],
    fixed: Collection[str],
    known: pd.DataFrame,
    untuned: pd.DataFrame,
    jobs: int | None,
    progress: Progress,
) -> list[dict[str, Any]]:
    """For each target, which comes with its series, a row for the best configuration of each build."""
    apps = [target.case.workload.app for _, target in targets]
    loadable = all(is_shipped(app.name) or app.script for app in apps)  # by another process
    calls = []
    for series, target in targets:
        tables = (in_group(table, *target.group) for table in (known, untuned))
        plain = replace(target, case=replace(target.case))  # without what the case has cached
        calls.append(partial(_rows, series, plain, fixed, *tables))
    with closing(Bench(jobs=(jobs or local_cores()) if loadable else 1, progress=progress, stage="tuning")) as bench:
        return [row for rows in bench.compute(calls) for row in rows]


def _rows(
    series: str, target: MeasuredRun, fixed: Collection[str], known: pd.DataFrame, untuned: pd.DataFrame
) -> list[dict[str, Any]]:
    def anchored(run: MeasuredRun, timing: Timing) -> dict[str, Any]:
        """Beside the untuned runs, and so just as they were."""
        row = row_of(series, run, timing)
        result = extrapolate(known, pd.DataFrame([*untuned[list(row)].to_dict("records"), row]), row["spreads"])
        return row | {"value": result.value[-1], "low": result.low[-1], "high": result.high[-1]}

    bests = _search(target, space_of(target, fixed), lambda run, timing: anchored(run, timing)["value"])
    return [anchored(best.run, best.timing) | configuration(best.run.case, best.points) for best in bests]


def _search(target: MeasuredRun, space: Space, anchored: Callable[[MeasuredRun, Timing], float]) -> list[Trial]:
    """The best configuration of each build, with the one to choose first."""
    trials: list[Trial] = []
    chosen: list[Trial] = []
    for part in space.by_build():
        part = part.starting_from(chosen[-1].points) if chosen else part
        tuner = Tuner(part.problem())
        while not tuner.done:
            points = tuner.ask()
            try:
                case = part.at(points)
                profile = case.simulate(case.job(needs_total=target.quantity == "total_s"))
            except (InputError, MemoryError):
                if not trials:
                    raise
                tuner.tell(math.inf)
                continue
            run, measured = replace(target, case=case), part.measure(case, profile)
            timing = Timing(float(getattr(profile, run.quantity)), profile.work_share)
            trials.append(Trial(run, points, timing, anchored(run, timing)))
            tuner.tell(trials[-1].seconds, diagnose(measured.summary), part.proposals(points, measured))
        chosen += [trial for trial in trials if trial.points == tuner.best.settings]

    start, bests = trials[0], dict[str, Trial]()
    for trial in (*chosen, *sorted(trials, key=lambda trial: trial.seconds)):
        bests.setdefault(trial.build, trial)
    if bests[start.build].seconds > start.seconds * (1 - WORTHWHILE):
        bests[start.build] = start
    return sorted(bests.values(), key=lambda trial: trial.seconds * (1 - WORTHWHILE * (trial.build == start.build)))
