"""A user's own table of measured runs. See docs/reference/own-runs.md."""

import math
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from simhpc.case import Case, lower_keys, make_case, setting_name
from simhpc.case.application import NAMD
from simhpc.case.measured import MeasuredRun, MeasuredRuns, errors_at
from simhpc.case.measured.columns import TimeColumn, named_columns, time_columns
from simhpc.case.measured.nodes import on_stated_nodes
from simhpc.case.workload import Workload, load_workload, shipped_workloads
from simhpc.columns import column_key, counted
from simhpc.errors import InputError
from simhpc.formats.tables.cells import Cells
from simhpc.formats.tables.numerals import MISSING
from simhpc.formats.tables.read import read_cells
from simhpc.machine.description import PREFIX, Machine, load_machine, shipped_machines
from simhpc.machine.mapping import is_rule
from simhpc.results.namd import ns_per_day, timestep_of
from simhpc.text import count

LIMIT_MB = 4
MOST_RUNS = 10_000
SHORTEST_S, LONGEST_S = 1e-12, 1e9

COUNTS = "cores", "nodes", "steps"
SAME_TIME = 0.05  # two columns agree within this, which allows for their rounding
NOT_SMP = ("0", "none", "no", "non-smp", "nonsmp", "non smp")  # in a column ppn
_KEY = re.compile(r"(?:^|(?<=[\s,;|]))([A-Za-z_][\w.]{0,99})\s{0,9}=")


def read_runs(
    path: str | Path,
    *,
    workload: str | Path | Workload | None = None,
    machine: str | Path | Machine | None = None,
    settings: Mapping[str, Any] | None = None,
    allow_python: bool = False,
) -> MeasuredRuns:
    """`workload`, `machine` and `settings` replace the table's own. Its files are found from the table's folder."""
    cells = read_cells(path, limit_mb=LIMIT_MB)
    if len(cells) > MOST_RUNS:
        raise InputError(f"{path} has {len(cells):,} runs, and the limit is {MOST_RUNS:,}; split it")
    columns = named_columns(cells)
    if not (columns["cores"] or columns["nodes"]):
        raise InputError(f"{path} has no column 'cores' or 'nodes'; add one")
    for role, option in (("workload", workload), ("machine", machine)):
        if not (columns[role] or option):
            raise InputError(f"{path} has no column {role!r}; add one, or pass --{role}")
    cells = _with_results(cells)
    time, *other_times = times = time_columns(cells)

    def texts(name: str | None) -> list[str]:
        return cells.text(name) if name else [""] * len(cells)

    workloads, machines, listed_settings = (texts(columns[role]) for role in ("workload", "machine", "settings"))
    counts = {role: cells.quantities(name, missing=True)[0] for role in COUNTS if (name := columns[role])}
    # A workload may have a setting that is called nodes.
    taken = {*(column.header for column in times), *columns.values()} - {columns["nodes"]}
    other_columns = {name: _values(cells, name) for name in cells.names if name not in taken}
    given, loader = lower_keys(settings), Loader(Path(path).parent, allow_python)
    runs, stated_nodes, used_columns = [], [], {columns["nodes"]}
    disagreeing: dict[str, str] = {}
    for row in range(len(cells)):
        where = cells.where(row)
        with errors_at(where):
            if not SHORTEST_S <= (time.figures[row] if time.is_speed else time.seconds(row)) <= LONGEST_S:
                raise InputError(
                    f"{time.header} is {time.figures[row]:g}; give what the run measured, or delete the row"
                )
            row_settings = setting_pairs(listed_settings[row])
            found = loader.workload(workload, workloads[row], row_settings | given)
            for name, key in _setting_columns(found, other_columns).items():
                used_columns.add(name)
                if (value := other_columns[name][row]) and not (key == "ppn" and value.lower() in NOT_SMP):
                    _set_once(row_settings, key, value)
            if "mapping" in found.placement_keys and not is_rule(row_settings.get("mapping", "auto")):
                row_settings["mapping"] = str(loader.folder / row_settings["mapping"])
            cores, nodes, steps = (whole_count(role, counts[role][row]) if role in counts else None for role in COUNTS)
            nodes = None if cores and "nodes" in found.keys else nodes
            if not (cores or nodes):
                raise InputError("the run has neither cores nor nodes; give one of them, or delete the row")
            on = loader.machine(machine, machines[row])
            if cores and nodes and _counts_threads(found, row_settings | given, on, cores / nodes):
                cores = None
            case = make_case(found, on, cores, row_settings | given, steps, nodes=None if cores else nodes)
            stated_nodes.append(nodes if cores else None)
            if time.quantity != "step_s" and not case.steps and found.app.name == NAMD:
                cure = f"or give step_ms in place of {time.header}"
                raise InputError(f"the time of a NAMD run needs a column 'steps'; {cure}")
            seconds = _seconds(time, row, case)
            for other in other_times:
                if 0 < other.figures[row] < LONGEST_S and abs(_seconds(other, row, case) / seconds - 1) > SAME_TIME:
                    doubt = f"{other.header!r} disagrees with {time.header!r}, which is used; check the timestep"
                    disagreeing.setdefault(other.header, f"{where}: {doubt}")
        runs.append(MeasuredRun(case, time.quantity, seconds, where, Path(path).name))
    unused = ", ".join(repr(name) for name in other_columns if name not in used_columns)
    warnings = [f"{path}: ignored {unused}, which no workload has as a setting"] if unused else []
    warnings += [*cells.warnings, *disagreeing.values()]
    runs = on_stated_nodes(runs, stated_nodes, warnings)
    warnings += dict.fromkeys(f"{run.case.workload.name}: {note}" for run in runs for note in run.case.workload.notes)
    return MeasuredRuns(runs, warnings)


class Loader:
    """Loads each workload and machine once."""

    def __init__(self, folder: Path, allow_python: bool) -> None:
        self.folder, self.allow_python = folder, allow_python
        self._workloads: dict[Any, Workload] = {}
        self._machines: dict[str, Machine] = {}

    def workload(self, given: str | Path | Workload | None, cell: str, settings: Mapping[str, Any]) -> Workload:
        if isinstance(given, Workload):
            return given
        shipped = shipped_workloads()
        cell = f"npb-{cell}" if f"npb-{cell.lower()}" in shipped else cell
        name = given or self._located("workload", cell, shipped)
        if Path(name).suffix.lower() == ".py" and not (given or self.allow_python):
            raise InputError(f"{cell} is a program, which a table may not run; if you trust it, pass --allow-python")
        key = name, repr(settings)  # they complete a NAMD file
        if key not in self._workloads:
            self._workloads[key] = load_workload(name, settings)
        return self._workloads[key]

    def machine(self, given: str | Path | Machine | None, cell: str) -> Machine:
        key = "" if given else cell
        if key not in self._machines:
            self._machines[key] = load_machine(given or self._located("machine", cell, shipped_machines()))
        return self._machines[key]

    def _located(self, role: str, cell: str, shipped: Mapping[str, Path]) -> str | Path:
        if not cell or not cell.isprintable() or len(cell.encode()) > 255:
            raise InputError(f"the {role} is {cell[:40]!r}; give a name from `simhpc list`, or a file")
        # A bare word that is no file is left as it is, for the message that offers the nearest names.
        is_name = cell.lower() in shipped or not (Path(cell).suffix or (self.folder / cell).exists())
        return cell if is_name else self.folder / cell


def _seconds(column: TimeColumn, row: int, case: Case) -> float:
    if not column.is_speed:
        return column.seconds(row)
    if not (timestep := timestep_of(case.resolved())):
        raise InputError(f"{column.header} is a speed of NAMD, and {case.workload.name} has no timestep; give step_ms")
    return float(ns_per_day(column.ns_per_day(row), timestep))  # The same formula turns each into the other.


def _with_results(cells: Cells) -> Cells:
    """Without the rows whose time is marked as missing, as by a dash."""
    times = time_columns(cells)
    if not times:
        raise InputError(
            f"{cells.source} has no column of measured times; name it time_s, step_ms for the time of a step, or "
            "ns/day. `simhpc fit` takes any metric"
        )
    header, absent = times[0].header, np.isnan(times[0].figures)
    if absent.all():
        raise InputError(f"{cells.source}: column {header!r} holds no times; give what the runs measured")
    if absent.any():
        cells.warn(f"left out {count(absent.sum(), 'row')} without {header!r}, from {cells.places[absent.argmax()]} on")
        return cells.only(np.flatnonzero(~absent).tolist())
    return cells


def _counts_threads(workload: Workload, settings: Mapping[str, Any], machine: Machine, per_node: float) -> bool:
    """Whether the cores of an SMP run are those that it was charged for, with the communication threads."""
    ppn = workload.placement(settings).ppn
    return bool(ppn and per_node == machine.node.cores and per_node % (ppn + 1) == 0 and per_node % ppn)


def _values(cells: Cells, name: str) -> list[str]:
    """As `--set` would have them, whatever the file's decimal mark."""
    if cells.numeric_share[name] == 1:
        return ["" if math.isnan(value) else f"{value:.15g}" for value in cells.numbers(name, missing=True)]
    return ["" if cell.lower() in MISSING else cell for cell in cells.text(name)]


def setting_pairs(text: str) -> dict[str, str]:
    """The KEY=VALUE pairs of a cell of settings."""
    before, *parts = _KEY.split(text.replace("--set ", " "))
    values = [value.strip(" \t\n,;|") for value in parts[1::2]]
    if (before.strip() and text.lower() not in MISSING) or not all(values):
        raise InputError(f"the settings are {text[:60]!r}; write them as KEY=VALUE KEY=VALUE")
    pairs: dict[str, str] = {}
    for key, value in zip(parts[::2], values, strict=True):
        _set_once(pairs, setting_name(key), value)
    return pairs


def _set_once(settings: dict[str, str], key: str, value: str) -> None:
    if settings.setdefault(key, value) != value:
        raise InputError(f"{key} is both {settings[key]} and {value}; keep one")


def _setting_columns(workload: Workload, names: Mapping[str, Any]) -> dict[str, str]:
    """The columns that are settings of this workload, each with its key."""
    keys, found = workload.keys, {}
    for name in names:
        if counted(name) == "nodes" and column_key(name) not in keys:
            continue
        if name.lower().startswith(PREFIX):
            found[name] = name.lower()
        elif (key := setting_name(column_key(name))) in keys:
            found[name] = key
        elif near := get_close_matches(column_key(name)[:100], keys, n=1, cutoff=0.85):
            raise InputError(f"column {name!r} is no setting of {workload.name}; did you mean {near[0]}?")
    return found


def whole_count(name: str, value: float) -> int | None:
    if math.isnan(value):
        return None
    if not 1 <= value < 1e15 or value != int(value):
        raise InputError(f"{name} is {value:g}; give a whole number from 1")
    return int(value)
