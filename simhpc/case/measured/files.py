"""The files in which a user has measured runs: tables, logs and profiles, told apart by their content."""

import os
from collections.abc import Collection, Mapping, Sequence
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

from simhpc.case import lower_keys
from simhpc.case.measured import MeasuredRuns
from simhpc.case.measured.npb import read_npb_runs
from simhpc.case.measured.profiles import read_profiles
from simhpc.case.measured.table import MOST_RUNS, read_runs
from simhpc.case.workload import Workload
from simhpc.errors import InputError
from simhpc.formats.measurements.profiled_runs import holds_profiles
from simhpc.formats.recognition import format_of, recognize
from simhpc.machine.description import Machine, load_machine

LOGS = ("namd-log", "npb")  # the formats in which a program reports its own run

RunFiles = str | Path | Sequence[str | Path]


def run_paths(files: RunFiles) -> list[Path]:
    """Each file once, however often it is named. A folder stands for the logs in it, if it has any."""
    given = [files] if isinstance(files, str | os.PathLike) else files
    paths = [file for path in map(Path, given) for file in (_logs_in(path) if os.path.isdir(path) else [path])]
    return list({os.path.realpath(path): path for path in paths}.values())


def _logs_in(folder: Path) -> list[Path]:
    files = sorted(islice(folder.glob("[!.]*"), MOST_RUNS + 1))
    logs = [] if len(files) > MOST_RUNS else [file for file in files if format_of(file, "predict") in LOGS]
    if not logs and holds_profiles(folder):
        return [folder]
    if len(files) > MOST_RUNS:
        raise InputError(f"{folder} has more than {MOST_RUNS:,} files; name those of the runs")
    if not logs:
        recognize(folder, "predict")
        raise InputError(f"{folder} holds no profiles, NAMD logs or output of NPB; name a table of runs itself")
    return logs


def reading_settings(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """Those that let a NAMD file be read, even in a command whose settings don't change the measured runs."""
    return {key: value for key, value in lower_keys(settings).items() if key == "without"}


def read_run_files(
    files: RunFiles,
    *,
    workload: str | Path | Workload | None = None,
    machine: str | Path | Machine | None = None,
    settings: Mapping[str, Any] | None = None,
    allow_python: bool = False,
    keep_node: bool = False,
    match: Mapping[str, str] | None = None,
    changing: Collection[str] = (),
) -> MeasuredRuns:
    """Logs are simulated on the size of node that they state, or with `keep_node` on the machine's own.

    `match` gives the workload's names for some of the profiles' regions. They must state the settings in `changing`.
    """
    paths = run_paths(files)
    if not paths:
        raise InputError("give a table of measured runs, profiles, NAMD logs or the output of NPB")
    formats = {path: recognize(path, "predict") for path in paths}
    profiles = [path for path in paths if holds_profiles(path)]
    if match and not profiles:
        raise InputError("--match pairs the regions of profiles with the workload's, and no input is a profile")
    paths = list(filterfalse(set(profiles).__contains__, paths))
    logs, outputs = ([path for path in paths if formats[path] == name] for name in LOGS)
    if (logs or outputs) and not machine:
        raise InputError(f"{(logs or outputs)[0]} does not say which machine it ran on; pass the nearest as --machine")
    parts = [
        read_runs(path, workload=workload, machine=machine, settings=settings, allow_python=allow_python)
        for path in paths
        if formats[path] not in LOGS
    ]
    if profiles:
        given = lower_keys(settings)
        parts.append(read_profiles(profiles, workload, machine, given, allow_python, match or {}, changing))
    if outputs and machine:
        parts.append(read_npb_runs(outputs, None if parts else workload, load_machine(machine), lower_keys(settings)))
    if logs and machine:
        from simhpc.case.measured.logs import read_logs  # NAMD's model takes time to import

        if workload and not parts:
            raise InputError(f"{logs[0]} describes its own workload; leave out --workload")
        parts.append(read_logs(logs, load_machine(machine), lower_keys(settings), keep_node))
    return MeasuredRuns(
        [run for part in parts for run in part.runs], [line for part in parts for line in part.warnings]
    )


def check_one_quantity(read: MeasuredRuns) -> None:
    for run in read.runs:
        if run.quantity != read.runs[0].quantity:
            raise InputError(
                f"{read.runs[0].where} measures {read.runs[0].quantity}, and {run.where} {run.quantity}; "
                "give them in separate commands"
            )
