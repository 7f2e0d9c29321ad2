"""`simhpc calibrate`: a machine file from benchmark output, or from runs and profiles of applications.

See docs/reference/calibration.md.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import Field

from simhpc.case import lower_keys
from simhpc.case.logged import logged_node
from simhpc.case.measured import Compared, compare_runs
from simhpc.case.measured.files import read_run_files, reading_settings
from simhpc.case.region_costs import merged
from simhpc.case.workload import AnyWorkload, load_workload
from simhpc.checking import Description, checked, keys_of
from simhpc.errors import InputError
from simhpc.files import write_atomic
from simhpc.formats.benchmarks.table import Launch
from simhpc.formats.namd.log import read_log
from simhpc.formats.recognition import format_of
from simhpc.guard import guarding_inputs
from simhpc.machine.description import PREFIX, Machine, load_machine
from simhpc.machine.provenance import calibration_table
from simhpc.results.outputs import check_outputs
from simhpc.runtime.job import Progress, no_progress
from simhpc.studies.by_region import fitted_json, profiles_json
from simhpc.studies.calibrate import fields
from simhpc.studies.calibrate.applications import fit_applications
from simhpc.studies.calibrate.commands import MEASUREMENTS, Launcher, missing_commands, script
from simhpc.studies.calibrate.fitter import Fitter, Runs, fit_constants
from simhpc.studies.calibrate.inputs import Inputs
from simhpc.studies.calibrate.jobs import pairs_by_distance
from simhpc.studies.calibrate.loops import BenchmarkLoop, Series
from simhpc.studies.calibrate.machine_file import machine_file, workload_tables
from simhpc.studies.calibrate.measurements import Measurements
from simhpc.studies.calibrate.node import described_node
from simhpc.studies.calibrate.result import CalibratedConstant, Calibration, listed
from simhpc.studies.calibrate.workload import MACHINE, REGIONS, to_fit
from simhpc.text import setting

__all__ = ["BenchmarkLoop", "Series", "calibrate", "fit_constants"]

PathLike = str | Path


class _Options(Description):
    nodes: int | None = Field(ge=1, le=1 << 22)
    ranks_per_node: int | None = Field(ge=1, le=1 << 20)
    launcher: Launcher


@guarding_inputs()
def calibrate(
    inputs: PathLike | Sequence[PathLike] = (),
    *,
    machine: PathLike | Machine,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    within_node: PathLike | Sequence[PathLike] = (),
    nodes: int | None = None,
    ranks_per_node: int | None = None,
    workload: AnyWorkload | None = None,
    allow_python: bool = False,
    fit: str | Sequence[str] | None = None,
    match: Mapping[str, str] | None = None,
    overwrite: bool = False,
    commands: bool = False,
    launcher: str = "srun",
    progress: Progress = no_progress,
) -> Calibration:
    """Fit the constants of `machine` that the inputs determine, and write the file `out`, which extends it.

    `settings` are `machine.` fields that are known: they go into the file, and are not fitted. `within_node` are
    further inputs, whose ranks shared a node. `nodes` and `ranks_per_node` place the jobs that don't say.
    `workload`, `allow_python`, `match` and any other `settings` are for runs and profiles, as in `validate`. `fit`
    names what those set: "machine", "regions" and settings of the workload. By default it is the first two.
    With `commands`, nothing is fitted or written, and the result's `commands` take every measurement that the inputs
    lack, with this `launcher`.
    """
    options = checked(_Options, {"nodes": nodes, "ranks_per_node": ranks_per_node, "launcher": launcher}, "options")
    paths, local = _paths(inputs), _paths(within_node)
    if not (paths or local or commands):
        raise InputError(
            "give the output of OSU, the Intel MPI Benchmarks, STREAM, HPC Challenge or lscpu, or a table of runs; "
            "--commands prints what to run"
        )
    base, read = load_machine(machine), Inputs.read(paths, local)
    reading = reading_settings(settings)
    if read.tables:
        of_machine = keys_of(Machine)
        reading |= {k: v for k, v in lower_keys(settings).items() if not k.startswith(PREFIX) and k not in of_machine}
    elif fit or match:
        raise InputError(f"--{'fit' if fit else 'match'} is for runs and profiles of an application; name those")
    given = _machine_fields({key: value for key, value in lower_keys(settings).items() if key not in reading})
    stated = _stated(base, read, given)
    known = base.changed({constant.key: constant.value for constant in stated} | given)
    measured = read.measurements(known, Launch(options.nodes, ranks_per_node=options.ranks_per_node))
    notes = measured.notes
    if any(constant.key == fields.CLOCK for constant in stated):
        notes.append(
            f"lscpu gives the nominal clock. If turbo is on, --set {PREFIX}{fields.CLOCK} to that of a busy node."
        )
    runs = Runs(listed([path.name for path in read.tables]), [])
    if read.tables:
        found, warnings = read_run_files(
            read.tables,
            workload=load_workload(workload) if callable(workload) else workload,
            machine=known,
            settings=reading,
            allow_python=allow_python,
            keep_node=True,
            match=match,
        )
        runs = runs._replace(runs=found)
        notes += [f"{runs.source}: every run is taken to be on the machine that is calibrated.", *warnings]
    if not (measured.series or measured.streams or measured.dgemm or runs.runs or read.lscpu or commands):
        raise InputError(f"nothing to calibrate on. {' '.join(notes)} Give the output of osu_latency or STREAM")

    names = to_fit(fit, [MACHINE, REGIONS] if any(run.profile for run in runs.runs) else [MACHINE], of_machine=True)
    fitter = Fitter(known, [*given, *(constant.key for constant in stated)], progress)
    missing = missing_commands(known.node, bool(read.lscpu), measured.streams, measured.series)
    if commands:
        measured, runs = Measurements(known), runs._replace(runs=[])
    else:
        check_outputs([out], overwrite, inputs=read.files)
    fitter.dgemm(measured.dgemm, given)
    fitter.streams(measured.streams)
    fitter.benchmarks(measured.series)
    fitted = fit_applications(fitter, runs, names, progress)
    notes += [note for each in fitted.fits.values() for note in each.notes]
    stated = [constant for constant in stated if constant.key not in {each.key for each in fitter.calibrated}]

    programs = tuple(
        dict.fromkeys(run.case.workload.program for run in runs.runs if runs.source not in fitter.unmatched)
    )
    facts = calibration_table([constant.key for constant in fitter.calibrated], tuple(fitter.derived), programs)
    values = {key: value for key, value in fitter.machine.values().items() if key in facts.fitted + facts.derived}
    final = known.calibrated(values | ({"name": Path(out).stem, "description": ""} if out else {}), facts)
    fits = {name: each for name, each in fitted.fits.items() if each.fitted}
    inherited = final.provenance.workloads
    final = final.with_workloads({name: merged(inherited.get(name, {}), each.values) for name, each in fits.items()})
    compared = compare_runs(Runs("", fitted.runs).on(final), progress)
    cold = compare_runs(runs.runs, progress, fitter.timings) if any(run.profile for run in runs.runs) else []
    refused = bool(fitter.unmatched) and not (fitter.matched or stated)
    written = None if out is None or refused or commands else Path(out)

    undetermined = {
        key: name for key, name in _settable(known, bool(runs.runs)) if key not in fitter.fixed | set(fitter.derived)
    }
    missing = [command for command in missing if commands or command.measurement in undetermined.values()]
    wanted = {"runs", "far", *(command.measurement for command in missing)}
    folder = next(name for name in (f"bench{n if n > 1 else ''}" for n in count(1)) if not Path(name).exists())
    again = {"--machine": machine.name if isinstance(machine, Machine) else machine, "--out": out or "mine.toml"}
    again |= {"--nodes": nodes, "--ranks-per-node": ranks_per_node, "--workload": workload}  # type: ignore[dict-item]
    again |= {"--fit": ",".join(names) or "none"} if fit else {}
    flags = {"--allow-python": allow_python, "--overwrite": bool(written or overwrite)}
    following = _command_line([*paths, Path(folder)], local, again, {"--set": settings, "--match": match}, flags)
    result = Calibration(
        machine=final,
        calibrated=(*stated, *fitter.calibrated),
        derived=fitter.derived,
        undetermined=tuple(undetermined),
        determined_by={key: MEASUREMENTS[name] for key, name in undetermined.items() if name in wanted},
        unphysical=fitter.unphysical,
        unmatched=tuple(fitter.unmatched),
        refused=refused,
        commands=script(missing, options.launcher, folder, read.lscpu[1].cpus if read.lscpu else (), following)
        if missing
        else "",
        residuals=_residuals(final, measured, compared, progress),
        notes=(*notes, *_notes(fitter, measured, base)),
        text=machine_file(machine, out, final, given, stated, fitter.calibrated, fitter.derived, facts)
        + workload_tables(final, fits, runs.source, inherited=isinstance(machine, Machine)),
        out=written,
        fitted=fitted_json(fits),
        profiles=profiles_json(compared, cold if fits or fitter.calibrated else ()),
    )
    if written:
        write_atomic(written, result.text, overwrite=overwrite)
    return result


def _stated(base: Machine, read: Inputs, given: Mapping[str, Any]) -> list[CalibratedConstant]:
    """The fields that lscpu states, or else NAMD's logs, and that the user has not."""
    if not read.lscpu:
        logs = [read_log(path) for path in read.tables if format_of(path, "calibrate") == "namd-log"]
        node, old = logged_node(logs, base)[0], base.values()
        return [
            CalibratedConstant(key, value, old.get(key), None, listed([log.path.name for log in logs]), "read")
            for key, value in node.items()
            if key not in given
        ]
    (source, lscpu), old = read.lscpu, base.values()
    values = {key: value for key, value in described_node(base.node, lscpu, source).items() if key not in given}
    try:
        base.changed(values)
    except InputError as error:
        raise InputError(f"{source} describes no possible node: {str(error).removeprefix('--set: ')}") from None
    return [CalibratedConstant(key, value, old.get(key), None, source, "read") for key, value in values.items()]


def _notes(fitter: Fitter, measured: Measurements, base: Machine) -> Iterator[str]:
    for source, why in fitter.unmatched.items():
        yield f"{source}: sets nothing, as {why}. Check where and how it ran, and on which cluster."
    for key, how in fitter.unphysical.items():
        yield f"{key} is left as it was, as no real machine has what these data suggest: {how}."
    key, ports = fields.ports_key(fitter.machine), fields.ports_of(fitter.machine)
    if ports > 1 and key not in fitter.fixed and any(not each.loop.local for each in measured.series):
        yield (
            f"A node keeps the {ports} adapters of {base.name}. If yours has one, add osu_mbw_mr's output, "
            f"or --set {PREFIX}{key}=1."
        )


def _settable(machine: Machine, has_runs: bool) -> Iterator[tuple[str, str]]:
    """Every field of this machine that the inputs could set, with the measurement that shows it."""
    values, distances = fields.priors_of(machine), pairs_by_distance(machine.node)
    for part, key in ("numa", "slice_latency"), ("socket", "numa_latency"), ("node", "socket_latency"):
        if part not in distances:
            del values[f"shared_memory.{key}"]
    settable: dict[str, fields.Number | fields.Choice] = {**fields.NUMBERS, **fields.CHOICES}
    for key, field in settable.items():
        if key in values and (has_runs or field.measurement != "runs"):
            yield key, field.measurement
            if key.endswith("send_overhead"):
                yield key.replace("send_", "receive_"), field.measurement


def _command_line(
    paths: Sequence[Path],
    local: Sequence[Path],
    options: Mapping[str, Any],
    repeated: Mapping[str, Mapping[str, Any] | None],
    flags: Mapping[str, bool],
) -> list[str]:
    words = ["simhpc", "calibrate", *(f"./{path}" if str(path).startswith("-") else str(path) for path in paths)]
    pairs = [*(("--within-node", path) for path in local), *options.items()]
    for option, given in repeated.items():
        pairs += [(option, f"{key}={setting(value)}") for key, value in (given or {}).items()]
    words += [str(word) for pair in pairs if pair[1] is not None for word in pair]
    return words + [flag for flag, is_set in flags.items() if is_set]


def _residuals(machine: Machine, measured: Measurements, runs: Sequence[Compared], progress: Progress) -> pd.DataFrame:
    """The errors of the simulator itself, on the machine as it is written."""
    rows: list[tuple[str, str, int | None, str, float, float]] = []
    seconds = cache(lambda loop, size: loop.seconds(machine, size))
    for done, series in enumerate(measured.series):
        progress("checking", done / len(measured.series))
        for size, time in zip(series.sizes, series.seconds, strict=True):
            rows.append((series.source, f"{size} B", size, "s", time, seconds(series.loop, size)))
    for stream in measured.streams:
        for kernel, rate in stream.rates.items():
            simulated = stream.simulated(machine.node, kernel)
            rows.append((stream.source, f"{kernel}, {stream.threads} threads", None, "B/s", rate, simulated))
    for run, timing, _ in runs:
        label = run.label.replace(f" on {machine.name},", ",")
        rows.append((run.source, label, None, "s", run.seconds, timing.seconds))
    table = pd.DataFrame(rows, columns=["source", "point", "bytes", "unit", "measured", "simulated"])
    return table.astype({"bytes": "Int64"}).assign(error_pct=100 * (table.simulated / table.measured - 1))


def _paths(given: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | Path) else [Path(path) for path in given]


def _machine_fields(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    given = lower_keys(settings)
    for key in given:
        if not key.startswith(PREFIX):
            advice = "give --ranks-per-node" if key == "ranks_per_node" else f"write {PREFIX}{key}"
            raise InputError(f"--set {key}: calibrate takes only fields of the machine; {advice}")
    return {key.removeprefix(PREFIX): value for key, value in given.items()}
