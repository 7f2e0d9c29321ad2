"""`simhpc calibrate`: a machine file from benchmark output, or from application runs.

See docs/reference/calibration.md.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from simhpc.case.measured import MeasuredRun, time_runs
from simhpc.case.measured.table import read_runs
from simhpc.checking import Description, checked
from simhpc.errors import InputError
from simhpc.files import check_new, write_atomic
from simhpc.machine.description import PREFIX, Machine, load_machine
from simhpc.runtime.job import Progress, no_progress
from simhpc.studies.calibrate.inputs import Inputs, Series, StreamRun, listed
from simhpc.studies.calibrate.messages import PORTS, fit_messages, has_closed_form, message_keys
from simhpc.studies.calibrate.probe import Probe
from simhpc.studies.calibrate.result import Calibrated, Calibration, machine_file
from simhpc.studies.calibrate.runs import application_constants, fit_by_simulation, shared_memory_constants
from simhpc.studies.calibrate.solver import Array, Constant, Found, Problem, Values, rate_constant, unchecked

STREAM_KEYS = ("node.memory.bandwidth", "node.prefetched_lines")
FITTED_SIZES = 7  # of each collective, spread over its range

PathLike = str | Path
Run = tuple[str, MeasuredRun]  # with its table


class _Placement(Description):
    nodes: int | None = Field(ge=1, le=1 << 22)
    ranks_per_node: int | None = Field(ge=1, le=1 << 20)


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
    if out is not None:
        check_new(out, overwrite)
    given = _machine_fields(settings or {})
    base = load_machine(machine)
    read = Inputs(base.changed(given), placement.nodes, placement.ranks_per_node)
    read.read(paths, local)
    if out is not None and Path(out).resolve() in read.files:
        raise InputError(f"--out {out} is one of the inputs; choose another name")
    known = {key: value for key, value in read.machine.values().items() if key in given}
    machine_file(machine, out, known, ())  # what it refuses, it refuses before the long work
    runs: list[Run] = []
    notes = read.notes
    for path in read.tables:
        table = read_runs(path, workload=workload, machine=read.machine, allow_python=allow_python)
        runs += [(path.name, run) for run in table.runs]
        notes += [f"{path.name}: every run is taken to be on the machine that is calibrated.", *table.warnings]

    fitter = _Fitter(read.machine, set(given), progress)
    fitter.streams(read.streams)
    for series in read.point_to_point(local=False), read.point_to_point(local=True):
        fitter.messages(series)
    fitter.collectives([series for series in read.series if not has_closed_form(series.probe)])
    fitter.applications(runs)

    keys = [*message_keys(read.machine), *STREAM_KEYS]
    keys += [key for one in application_constants(read.machine, ()) for key in one.fields(1.0)] * bool(runs)
    tree = fitter.machine.network.fat_tree
    if tree and tree.ports > 1 and PORTS not in fitter.fixed and read.point_to_point(local=False):
        notes.append(
            f"A node keeps the {tree.ports} adapters of {base.name}. If yours has one, add osu_mbw_mr's output, "
            f"or --set {PREFIX}{PORTS}=1 --set {PREFIX}network.fat_tree.rails=1."
        )
    text = machine_file(machine, out, known, fitter.calibrated)
    result = Calibration(
        machine=fitter.machine.changed({"name": Path(out).stem, "description": ""} if out else {}),
        calibrated=tuple(fitter.calibrated),
        undetermined=tuple(key for key in dict.fromkeys(keys) if key not in fitter.fixed),
        residuals=_residuals(fitter.machine, read, runs, progress),
        notes=tuple(notes),
        text=text,
        out=None if out is None else Path(out),
    )
    if out is not None:
        write_atomic(out, text, overwrite=overwrite)
    return result


class _Fitter:
    """Each kind of input in turn. What one has settled, the next leaves alone."""

    def __init__(self, machine: Machine, fixed: set[str], progress: Progress) -> None:
        self.machine, self.fixed, self.progress = machine, fixed, progress
        self.calibrated: list[Calibrated] = []

    def streams(self, runs: list[StreamRun]) -> None:
        if not runs:
            return
        node, lines = self.machine.node, self.machine.node.prefetched_lines
        points = [(run, kernel, rate) for run in runs for kernel, rate in run.rates.items()]

        def predict(values: Values) -> Array:
            node = unchecked(self.machine, values).node
            return np.array([1 / run.simulated(node, kernel) for run, kernel, _ in points])

        constants = [
            rate_constant(STREAM_KEYS[0], node.memory.bandwidth),
            Constant(STREAM_KEYS[1], lines, lines, rate=True, bounds=(lines / 1e3, lines)),
        ]
        # Start where each of the two sets the pace of some run, or it would have no slope to follow.
        start = {STREAM_KEYS[1]: 0.3}
        if crowded := [rate / min(run.threads, node.sockets) for run, _, rate in points if run.threads > node.sockets]:
            start[STREAM_KEYS[0]] = constants[0].scaled(max(crowded))
        else:  # one thread doesn't fill a socket
            del constants[0]
        problem = Problem(predict, np.array([1 / rate for *_, rate in points]))
        self.progress("fitting STREAM", 0)
        fit = problem.solve([one for one in constants if one.key not in self.fixed], start, {}, effort=20)
        self._keep(problem.found(problem.pruned(fit)), [run.source for run in runs])

    def messages(self, series: list[Series]) -> None:
        if series:
            self.progress("fitting messages", 0)
            probes, sizes, seconds = zip(*_points(series), strict=True)
            found = fit_messages(self.machine, probes, sizes, np.array(seconds), self.fixed)
            self._keep(found, [one.source for one in series])

    def collectives(self, series: list[Series]) -> None:
        points = []
        for one in series:
            chosen = np.unique(np.linspace(0, len(one.sizes) - 1, FITTED_SIZES).round().astype(int))
            points += [(one.probe, one.sizes[place], one.seconds[place]) for place in chosen]

        def simulate(machine: Machine) -> list[float]:
            return [probe.seconds(machine, size) for probe, size, _ in points]

        constants = shared_memory_constants(self.machine)
        self._by_simulation(simulate, [point[-1] for point in points], constants, [one.source for one in series])

    def applications(self, runs: list[Run]) -> None:
        constants, measured = application_constants(self.machine, self.fixed), [run.seconds for _, run in runs]
        self._by_simulation(partial(_timed, runs), measured, constants, [source for source, _ in runs])

    def _by_simulation(
        self,
        simulate: Callable[[Machine], list[float]],
        measured: list[float],
        constants: list[Constant],
        sources: list[str],
    ) -> None:
        passes = 0

        def predict(values: Values) -> Array:
            nonlocal passes
            passes += 1
            self.progress(f"simulating {listed(sources, 2)}", passes / (passes + 2 * len(constants)))
            return np.maximum(simulate(self.machine.changed(values)), 1e-12)

        if measured:
            self._keep(fit_by_simulation(predict, np.array(measured), constants, self.fixed), sources)

    def _keep(self, found: dict[str, Found], sources: list[str]) -> None:
        old = self.machine.values()
        values = {key: old.get(key) if one.value is None else _rounded(key, one.value) for key, one in found.items()}
        new = [
            Calibrated(key, values[key], old.get(key), one.uncertainty, listed(sources), one.remark)
            for key, one in found.items()
            if values[key] is not None
        ]
        self.machine = self.machine.changed({one.key: one.value for one in new})
        self.calibrated += new
        self.fixed |= set(found)


def _rounded(key: str, value: Any) -> Any:
    """To four digits, and a time to a tenth of a nanosecond."""
    if isinstance(value, int):
        return value
    return float(f"{round(value, 10) if key.endswith(('latency', 'overhead')) else value:.4g}")


def _residuals(machine: Machine, read: Inputs, runs: list[Run], progress: Progress) -> pd.DataFrame:
    """By the simulator itself, on the machine as it is written."""
    rows: list[tuple[str, str, int | None, str, float, float]] = []
    seconds = cache(lambda probe, size: probe.seconds(machine, size))
    for done, series in enumerate(read.series):
        progress("checking", done / len(read.series))
        for probe, size, measured in _points([series]):
            rows.append((series.source, f"{size} B", size, "s", measured, seconds(probe, size)))
    for stream in read.streams:
        for kernel, rate in stream.rates.items():
            simulated = stream.simulated(machine.node, kernel)
            rows.append((stream.source, f"{kernel}, {stream.threads} threads", None, "B/s", rate, simulated))
    for (source, run), simulated in zip(runs, _timed(runs, machine), strict=True):
        rows.append((source, run.label.replace(f" on {machine.name},", ","), None, "s", run.seconds, simulated))
    table = pd.DataFrame(rows, columns=["source", "point", "bytes", "unit", "measured", "simulated"])
    return table.astype({"bytes": "Int64"}).assign(error_pct=100 * (table.simulated / table.measured - 1))


def _points(series: list[Series]) -> Iterator[tuple[Probe, int, float]]:
    for one in series:
        for size, seconds in zip(one.sizes, one.seconds, strict=True):
            yield one.probe, size, seconds


def _timed(runs: list[Run], machine: Machine) -> list[float]:
    moved = [replace(run, case=replace(run.case, base_machine=machine)) for _, run in runs]
    return [timing.seconds for timing in time_runs(moved)]


def _paths(given: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | Path) else [Path(one) for one in given]


def _machine_fields(settings: Mapping[str, Any]) -> dict[str, Any]:
    fields = {key.strip().lower(): value for key, value in settings.items()}
    for key in fields:
        if not key.startswith(PREFIX):
            cure = "give --ranks-per-node" if key == "ranks_per_node" else f"write {PREFIX}{key}"
            raise InputError(f"--set {key}: calibrate takes only fields of the machine; {cure}")
    return {key.removeprefix(PREFIX): value for key, value in fields.items()}
