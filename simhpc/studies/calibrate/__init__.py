"""`simhpc calibrate`: a machine file from benchmark output, or from application runs.

See docs/reference/calibration.md.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from simhpc.case import lower_keys
from simhpc.case.measured import MeasuredRun, time_runs
from simhpc.case.measured.files import read_run_files, reading_settings
from simhpc.checking import Description, checked
from simhpc.errors import InputError
from simhpc.files import write_atomic
from simhpc.guard import guarding_inputs
from simhpc.machine.description import PREFIX, Machine, load_machine
from simhpc.machine.provenance import calibration_table
from simhpc.results.outputs import check_outputs
from simhpc.runtime.job import Progress, no_progress
from simhpc.studies.calibrate import fields
from simhpc.studies.calibrate.fields import PORTS, RAILS, changed_unchecked, free_constants
from simhpc.studies.calibrate.inputs import Inputs, Series, StreamRun, listed
from simhpc.studies.calibrate.linearised import fit_by_simulation
from simhpc.studies.calibrate.machine_file import machine_file
from simhpc.studies.calibrate.messages import LIMITS, fit_messages
from simhpc.studies.calibrate.result import CalibratedConstant, Calibration
from simhpc.studies.calibrate.solver import Array, Estimate, Problem, Values

FITTED_SIZES = 7  # of each collective, spread over its range

PathLike = str | Path
TableRun = tuple[str, MeasuredRun]  # with the name of its table


class _Placement(Description):
    nodes: int | None = Field(ge=1, le=1 << 22)
    ranks_per_node: int | None = Field(ge=1, le=1 << 20)


@guarding_inputs()
def calibrate(
    inputs: PathLike | Sequence[PathLike],
    *,
    machine: PathLike | Machine,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    within_node: PathLike | Sequence[PathLike] = (),
    nodes: int | None = None,
    ranks_per_node: int | None = None,
    workload: PathLike | None = None,
    allow_python: bool = False,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> Calibration:
    """Fit the constants of `machine` that the inputs determine, and write the file `out`, which extends it.

    `settings` are `machine.` fields that are known: they go into the file, and are not fitted. `within_node` are
    further inputs, whose ranks shared a node. `nodes` and `ranks_per_node` place the runs that don't say.
    `workload` and `allow_python` are for a table of runs, as in `validate`.
    """
    placement = checked(_Placement, {"nodes": nodes, "ranks_per_node": ranks_per_node}, "options")
    paths, local = _paths(inputs), _paths(within_node)
    if not paths + local:
        raise InputError("give the output of OSU, the Intel MPI Benchmarks or STREAM, or a table of runs")
    reading = reading_settings(settings)
    given = _machine_fields({key: value for key, value in lower_keys(settings).items() if key not in reading})
    base = load_machine(machine)
    read = Inputs(base.changed(given), placement.nodes, placement.ranks_per_node)
    read.read(paths, local)
    runs: list[TableRun] = []
    notes = read.notes
    if read.tables:
        measured, warnings = read_run_files(
            read.tables, workload=workload, machine=read.machine, settings=reading, allow_python=allow_python
        )
        runs = [(run.source, run) for run in measured]
        names = listed([path.name for path in read.tables])
        notes += [f"{names}: every run is taken to be on the machine that is calibrated.", *warnings]
    check_outputs([out], overwrite, inputs=read.files)

    fitter = _Fitter(read.machine, set(given), progress)
    fitter.streams(read.streams)
    fitter.messages(read.point_to_point(local=False))
    fitter.messages(read.point_to_point(local=True))
    fitter.collectives([series for series in read.series if not series.loop.has_closed_form])
    fitter.applications(runs)

    tree = fitter.machine.network.fat_tree
    if tree and tree.ports > 1 and PORTS not in fitter.fixed and read.point_to_point(local=False):
        notes.append(
            f"A node keeps the {tree.ports} adapters of {base.name}. If yours has one, add osu_mbw_mr's output, "
            f"or --set {PREFIX}{PORTS}=1 --set {PREFIX}{RAILS}=1."
        )
    programs = tuple(dict.fromkeys(run.case.workload.program for _, run in runs))
    facts = calibration_table([constant.key for constant in fitter.calibrated], tuple(fitter.derived), programs)
    values = {key: value for key, value in fitter.machine.values().items() if key in facts.fitted + facts.derived}
    final = read.machine.calibrated(values | ({"name": Path(out).stem, "description": ""} if out else {}), facts)
    result = Calibration(
        machine=final,
        calibrated=tuple(fitter.calibrated),
        derived=fitter.derived,
        undetermined=tuple(
            key for key in _settable(read.machine, bool(runs)) if key not in fitter.fixed and key not in fitter.derived
        ),
        residuals=_residuals(final, read, runs, progress),
        notes=tuple(notes),
        text=machine_file(machine, out, final, given, fitter.calibrated, fitter.derived, facts),
        out=None if out is None else Path(out),
    )
    if out is not None:
        write_atomic(out, result.text, overwrite=overwrite)
    return result


class _Fitter:
    """Fits each kind of input in turn. A field that one kind has set is fixed for the next."""

    def __init__(self, machine: Machine, fixed: set[str], progress: Progress) -> None:
        self.machine, self.fixed, self.progress = machine, fixed, progress
        self.calibrated: list[CalibratedConstant] = []
        self.derived: dict[str, list[str]] = {}  # the keys that have followed fitted ones, with those leaders

    def streams(self, runs: list[StreamRun]) -> None:
        if not runs:
            return
        sockets = self.machine.node.sockets
        points = [(run, kernel, rate) for run in runs for kernel, rate in run.rates.items()]

        def predict(values: Values) -> Array:
            node = changed_unchecked(self.machine, values).node
            return np.array([1 / run.simulated(node, kernel) for run, kernel, _ in points])

        # Start where each of the two sets the pace of some run, or it would have no slope to follow.
        bandwidth, lines = free_constants(self.machine, fields.STREAM)
        free, start = [lines], {lines.key: 0.3}
        # One thread doesn't fill a socket.
        if socket_rates := [rate / sockets for run, _, rate in points if run.threads > sockets]:
            free.insert(0, bandwidth)
            start[bandwidth.key] = bandwidth.scaled(max(socket_rates))
        problem = Problem(predict, np.array([1 / rate for *_, rate in points]))
        self.progress("fitting STREAM", 0)
        fit = problem.solve([constant for constant in free if constant.key not in self.fixed], start, most_steps=20)
        self._accept(problem.estimates(problem.pruned(fit)), [run.source for run in runs], fields.UNSEEN_BY_STREAM)

    def messages(self, benchmarks: list[Series]) -> None:
        if benchmarks:
            self.progress("fitting messages", 0)
            loops, sizes, seconds = zip(*(point for series in benchmarks for point in series.points), strict=True)
            estimates = fit_messages(self.machine, loops, sizes, np.array(seconds), self.fixed)
            self._accept(estimates, [series.source for series in benchmarks], fields.UNSEEN_BY_MESSAGES)

    def collectives(self, benchmarks: list[Series]) -> None:
        points = []
        for series in benchmarks:
            chosen = np.unique(np.linspace(0, len(series.sizes) - 1, FITTED_SIZES).round().astype(int))
            points += [(series.loop, series.sizes[index], series.seconds[index]) for index in chosen]
        self._by_simulation(
            fields.COLLECTIVES,
            lambda machine: [loop.seconds(machine, size) for loop, size, _ in points],
            [seconds for *_, seconds in points],
            [series.source for series in benchmarks],
        )

    def applications(self, runs: list[TableRun]) -> None:
        measured = [run.seconds for _, run in runs]
        self._by_simulation(fields.APPLICATIONS, partial(_timed, runs), measured, [source for source, _ in runs])

    def _by_simulation(
        self, keys: list[str], simulate: Callable[[Machine], list[float]], measured: list[float], sources: list[str]
    ) -> None:
        passes = 0

        def predict(values: Values) -> Array:
            nonlocal passes
            passes += 1
            self.progress(f"simulating {listed(sources, 2)}", passes / (passes + 2 * len(keys)))
            return np.maximum(simulate(self.machine.changed(values, follow=False)), 1e-12)

        if measured:
            free = free_constants(self.machine, keys, self.fixed)
            self._accept(fit_by_simulation(predict, np.array(measured), free), sources)

    def _accept(self, estimates: dict[str, Estimate], sources: list[str], unseen: tuple[str, ...] = ()) -> None:
        """The fit held all other fields still, so only those that are `unseen` by its inputs follow the fitted ones."""
        old = self.machine.values()
        new = []
        for key, (estimate, uncertainty, remark) in estimates.items():
            value = old.get(key) if estimate is None else _rounded(key, estimate)
            if value is not None:
                new.append(CalibratedConstant(key, value, old.get(key), uncertainty, listed(sources), remark))
        values = {constant.key: constant.value for constant in new}
        followed = self.machine.changed(values)
        if followed.network.injection_bandwidth > old[fields.INJECTION] and unseen:
            unseen += (fields.INJECTION,)  # it was not the limit, or the fit would have raised it
        moved = {
            key: value for key, value in followed.values().items() if key.startswith(unseen) and value != old.get(key)
        }
        derived = {key: followed.provenance.follows[key] for key in moved if key not in values}
        self.machine = self.machine.changed(moved | values, follow=False)
        self.derived = {key: leaders for key, leaders in self.derived.items() if key not in values} | derived
        self.calibrated += new
        self.fixed |= set(estimates)


def _rounded(key: str, value: Any) -> Any:
    """A value to four digits, and a time also to a tenth of a nanosecond."""
    if isinstance(value, int):
        return value
    if key.endswith(("latency", "overhead")):
        value = round(value, 10)
    return float(f"{value:.4g}")


def _settable(machine: Machine, has_runs: bool) -> list[str]:
    """Every field that benchmarks can set, and those that application runs can."""

    def expanded(keys: list[str]) -> list[str]:
        return [key for constant in free_constants(machine, keys) for key in constant.keys]

    keys = [*expanded(fields.BETWEEN_NODES + fields.WITHIN_NODE), fields.INJECTION, *LIMITS]
    if machine.network.fat_tree:
        keys.append(PORTS)
    keys += expanded(fields.STREAM + fields.APPLICATIONS if has_runs else fields.STREAM)
    return list(dict.fromkeys(keys))


def _residuals(machine: Machine, read: Inputs, runs: list[TableRun], progress: Progress) -> pd.DataFrame:
    """The errors of the simulator itself, on the machine as it is written."""
    rows: list[tuple[str, str, int | None, str, float, float]] = []
    seconds = cache(lambda loop, size: loop.seconds(machine, size))
    for done, series in enumerate(read.series):
        progress("checking", done / len(read.series))
        for loop, size, measured in series.points:
            rows.append((series.source, f"{size} B", size, "s", measured, seconds(loop, size)))
    for stream in read.streams:
        for kernel, rate in stream.rates.items():
            simulated = stream.simulated(machine.node, kernel)
            rows.append((stream.source, f"{kernel}, {stream.threads} threads", None, "B/s", rate, simulated))
    for (source, run), simulated in zip(runs, _timed(runs, machine), strict=True):
        rows.append((source, run.label.replace(f" on {read.machine.name},", ","), None, "s", run.seconds, simulated))
    table = pd.DataFrame(rows, columns=["source", "point", "bytes", "unit", "measured", "simulated"])
    return table.astype({"bytes": "Int64"}).assign(error_pct=100 * (table.simulated / table.measured - 1))


def _timed(runs: list[TableRun], machine: Machine) -> list[float]:
    moved = [replace(run, case=replace(run.case, base_machine=machine)) for _, run in runs]
    return [timing.seconds for timing in time_runs(moved)]


def _paths(given: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | Path) else [Path(path) for path in given]


def _machine_fields(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    given = lower_keys(settings)
    for key in given:
        if not key.startswith(PREFIX):
            advice = "give --ranks-per-node" if key == "ranks_per_node" else f"write {PREFIX}{key}"
            raise InputError(f"--set {key}: calibrate takes only fields of the machine; {advice}")
    return {key.removeprefix(PREFIX): value for key, value in given.items()}
