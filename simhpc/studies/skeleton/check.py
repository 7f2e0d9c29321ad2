"""Compares a skeleton with a recording that it was not built from."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from simhpc.case import make_case
from simhpc.case.application import script_application
from simhpc.case.script import Script
from simhpc.case.workload import Workload
from simhpc.errors import InputError
from simhpc.formats.recording import NONE, Recording
from simhpc.inference import FILE, Skeleton
from simhpc.inference.arrays import sums
from simhpc.inference.events import doing, events_of
from simhpc.machine.description import Machine
from simhpc.program.mpi_record import Collective, Compute, MpiProgram, Send, walk
from simhpc.runtime.job import Progress
from simhpc.runtime.profile import Profile
from simhpc.studies.skeleton.result import (
    COLLECTIVE_BYTES,
    COLLECTIVES,
    COMPUTE,
    MESSAGE_BYTES,
    MESSAGES,
    TIME,
    Check,
    Comparison,
)

ByRank = dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class Replay:
    profile: Profile | None
    failure: str = ""


def replayed(folder: Path, machine: Machine, progress: Progress) -> Replay:
    try:
        case = make_case(folder, machine)
        return Replay(case.simulate(case.job(progress)))
    except InputError as error:
        return Replay(None, str(error))


def check(trial: Skeleton, recording: Recording, replay: Replay, machine: Machine, progress: Progress) -> Check:
    recorded, rows, failure = _recorded(recording), [], ""
    try:
        predicted = _predicted(trial.program(recording.ranks, recording.size))
        rows = [_compared(name, own, predicted[name]) for name, own in recorded.items()]
        if replay.profile:
            seconds = _simulated(trial, recording, machine, progress)
            rows.append(_compared(TIME, np.array([replay.profile.total_s]), np.array([seconds])))
    except InputError as error:
        failure = str(error)
    built_from = sorted(run.ranks for run in trial.structure.runs)
    return Check(recording.ranks, built_from, machine.name, rows, failure, replay.failure)


def _compared(name: str, recorded: NDArray[np.float64], predicted: NDArray[np.float64]) -> Comparison:
    scale = len(recorded) if name == COMPUTE else 1
    return Comparison(
        name, float(recorded.sum() / scale), float(predicted.sum() / scale), bool((recorded == predicted).all())
    )


def _recorded(recording: Recording) -> ByRank:
    (run,), actions = events_of([recording])
    is_collective = doing(actions, ["collective"])[run["action"]]
    is_message = run["dest"] != NONE
    amounts = {
        MESSAGES: is_message,
        MESSAGE_BYTES: is_message * run["nbytes"],
        COLLECTIVES: is_collective,
        COLLECTIVE_BYTES: is_collective * run["nbytes"],
        COMPUTE: run["seconds"],
    }
    return {name: sums(run["rank"], own, run.ranks) for name, own in amounts.items()}


def _predicted(program: MpiProgram) -> ByRank:
    totals: ByRank = defaultdict(lambda: np.zeros(program.size))
    for operation, _, times in walk(program.main):
        match operation:
            case Send(_, ranks, _, nbytes):
                totals[MESSAGES][ranks] += times
                totals[MESSAGE_BYTES][ranks] += nbytes * float(times)
            case Collective(call, members, block) if not call.startswith("MPI_Comm"):
                totals[COLLECTIVES][members.ravel()] += times
                totals[COLLECTIVE_BYTES][members.ravel()] += (operation.sent if np.ndim(block) else block) * float(
                    times
                )
            case Compute(ranks, _, seconds, repeats):
                totals[COMPUTE][ranks] += seconds * repeats * float(times)
    return totals


def _simulated(trial: Skeleton, recording: Recording, machine: Machine, progress: Progress) -> float:
    workload = Workload(FILE, script_application(Script(Path(FILE), trial.text)))
    wanted = {"any_ranks": True, "size": recording.size and int(recording.size)}
    settings = {key: wanted[key] for key in workload.keys if key in wanted}
    case = make_case(workload, machine, recording.ranks, settings | {"machine.mpi.noise": 0})  # a replay has none
    return case.simulate(case.job(progress)).total_s
