"""From lists of workloads, machines, core counts and settings to checked points, and the columns that name them."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from simhpc.case import check_one_size, make_case, setting_name
from simhpc.case.basis import basis
from simhpc.case.workload import AnyWorkload, Workload, load_workload
from simhpc.checking import flatten
from simhpc.errors import InputError
from simhpc.formats.measurements.table import parse_measurement_table
from simhpc.machine.description import PREFIX, Machine, load_machine
from simhpc.modeling.papers import CLASS_SIZES
from simhpc.results.namd import KEYWORDS
from simhpc.runtime.job import Progress
from simhpc.studies.sweep.point import SweepPoint
from simhpc.text import count
from simhpc.units import UNITS

MAX_POINTS = 10_000
OWN_COLUMNS = ("ranks", "callpath", "metric", "value")

_ITEM = re.compile(r"(?:\[[^\[\]]*\]|\([^()]*\)|[^,])+")  # a comma within brackets belongs to its value
_QUANTITY = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*([^\d\s]*)")


AnyMachine = str | Path | Machine


@dataclass(frozen=True)
class SweepPlan:
    workload: str  # the names of all, with commas between them
    machine: str
    seed: int
    axes: dict[str, list[Any]]  # the values as given: of `workload` and `machine` if they vary, and of each setting
    points: list[SweepPoint]
    choices: list[dict[str, Any]]  # of each point: its value on each axis
    labels: list[dict[str, Any]]  # of each point: `ranks` and the settings, as the table has them
    names: list[str]  # of each point, as the user spelt it
    notes: list[str]
    follows: dict[str, list[str]]  # the leaders of each value of the machine that the settings move at some point
    calibration: dict[str, Any]  # of the first point for which nothing was calibrated, if there is one
    in_nodes: bool = False  # whether it was asked for in nodes, rather than in cores

    @property
    def varied(self) -> list[str]:
        return [key for key, values in self.axes.items() if len(values) > 1]


class _Place(NamedTuple):
    """Which value a point has on each axis."""

    workload: int
    machine: int
    settings: tuple[int, ...]
    size: int

    @property
    def departures(self) -> int:
        """On how many axes it has not the first value."""
        return int(np.count_nonzero([self.workload, self.machine, *self.settings, self.size]))


def plan_sweep(
    workload: AnyWorkload | Sequence[AnyWorkload],
    machine: AnyMachine | Sequence[AnyMachine],
    cores: int | str | Iterable[int | str] | None,
    settings: Mapping[str, Any],
    progress: Progress,
    nodes: int | str | Iterable[int | str] | None = None,
    **options: Any,
) -> SweepPlan:
    """Every point is checked. They come in the order of the values, with the job's size varying fastest."""
    check_one_size(cores, nodes)
    unit = "cores" if nodes is None else "nodes"
    counts, axes = _counts(f"--{unit}", cores if nodes is None else nodes), _axes(settings)
    programs, given_machines = _several("workload", workload), _several("machine", machine)
    if (total := math.prod(map(len, [programs, given_machines, *axes.values(), counts]))) > MAX_POINTS:
        raise InputError(f"this sweep has {total:,} points, and the limit is {MAX_POINTS:,}; split it")
    combinations = product(*(range(len(values)) for values in axes.values()))
    indices = product(range(len(programs)), range(len(given_machines)), combinations, range(len(counts)))
    grid = [_Place(*each) for each in indices]
    machines = [load_machine(each) for each in given_machines]
    unchanged = [each.values() for each in machines]
    workloads: dict[tuple[int, str], Workload] = {}

    def given_at(place: _Place) -> dict[str, Any]:
        return {key: values[index] for (key, values), index in zip(axes.items(), place.settings, strict=True)}

    def loaded(number: int, given: dict[str, Any]) -> Workload:
        own = number, repr({key: value for key, value in given.items() if not key.startswith(PREFIX)})
        if own not in workloads:  # settings complete a NAMD file
            workloads[own] = load_workload(programs[number], given)
        return workloads[own]

    titles = {
        "workload": _distinct(programs, [loaded(number, given_at(grid[0])).name for number in range(len(programs))]),
        "machine": _distinct(given_machines, [each.name for each in machines]),
    }
    several = {key: names for key, names in titles.items() if len(names) > 1}
    axis_of = {key: f"setting.{key}" if key in titles else key for key in axes}
    points: dict[_Place, SweepPoint] = {}
    resolved, names, chosen = {}, {}, {}
    follows: dict[str, list[str]] = {}
    calibrations: dict[tuple[int, int], dict[str, Any]] = {}  # by workload and machine
    # Each value is tried once before the combinations are, so that a typo fails at once.
    for place in sorted(grid, key=lambda place: place.departures):
        progress("checking the points", len(points) / total)
        size, given = counts[place.size], given_at(place)
        chosen[place] = {key: values[getattr(place, key)] for key, values in several.items()}
        varied = [f"{KEYWORDS.get(key, key)}={value}" for key, value in given.items() if len(axes[key]) > 1]
        job = f"{size} cores" if nodes is None else count(size, "node")
        names[place] = ", ".join([*chosen[place].values(), job, *varied])
        program, base = loaded(place.workload, given), machines[place.machine]
        try:
            case = make_case(program, machine=base, settings=given, **{unit: size, **options})
        except InputError as error:
            if several or place.departures > 1:
                raise InputError(f"at {names[place]}: {error}") from None
            raise
        points[place], resolved[place] = SweepPoint.of(case), flatten(case.resolved())
        derived, now, before = case.machine.provenance.follows, case.machine.values(), unchanged[place.machine]
        follows |= {key: leaders for key, leaders in derived.items() if now[key] != before.get(key)}
        if not calibrations.get(pair := (place.workload, place.machine), {}).get("note"):
            calibrations[pair] = basis(case)["calibration"]

    labels: list[dict[str, Any]] = [chosen[place] | {"ranks": points[place].cores} for place in grid]
    if nodes is not None:
        labels = [label | {"nodes": counts[place.size]} for label, place in zip(labels, grid, strict=True)]
    notes = list(dict.fromkeys(note for each in workloads.values() for note in each.notes))
    for axis, (key, values) in enumerate(axes.items()):
        resolved_values: list[list[Any]] = [[] for _ in values]
        for place in grid:
            resolved_values[place.settings[axis]].append(resolved[place].get(key))
        cells = _cells(key, values, resolved_values)
        columns = {f"setting.{key}" if key in labels[0] else _column_name(key): cells}
        if key == "class" and all(each.app.name.startswith("simhpc.apps.npb.") for each in workloads.values()):
            if set(cells) <= set(CLASS_SIZES):
                columns["size"] = [int(CLASS_SIZES[cell]) for cell in cells]
            elif set(cells) & set(CLASS_SIZES):
                notes.append("the table has no size column, as only classes A to D have a size")
        for label, place in zip(labels, grid, strict=True):
            label |= {name: column[place.settings[axis]] for name, column in columns.items()}
    return SweepPlan(
        ", ".join(titles["workload"]),
        ", ".join(titles["machine"]),
        case.seed,
        several | {axis_of[key]: values for key, values in axes.items()},
        [points[place] for place in grid],
        [chosen[place] | {axis_of[key]: value for key, value in given_at(place).items()} for place in grid],
        labels,
        [names[place] for place in grid],
        notes,
        follows,
        _calibration(calibrations, titles),
        in_nodes=nodes is not None,
    )


def _several(what: str, given: Any) -> list[Any]:
    """Workloads or machines. Commas separate them, except in the name of a file that exists."""
    found: list[Any] = []
    for each in given if isinstance(given, list | tuple) else [given]:
        is_list = isinstance(each, str) and "," in each and not os.path.exists(each)
        found += [name.strip() for name in each.split(",") if name.strip()] if is_list else [each]
    if not found:
        raise InputError(f"give a {what}, or several with commas between them")
    for number, each in enumerate(found):
        if each in found[:number]:
            raise InputError(f"the {what} {getattr(each, 'name', each)} is given twice; keep one")
    return found


def _distinct(given: list[Any], names: list[str]) -> list[str]:
    """Those that share a name are told apart by their files, or else by their places in the list."""
    spelt = [
        name if names.count(name) == 1 else str(each) if isinstance(each, str | Path) else f"{name} {number}"
        for number, (each, name) in enumerate(zip(given, names, strict=True), start=1)
    ]
    return [name if spelt.count(name) == 1 else f"{name} {number}" for number, name in enumerate(spelt, start=1)]


def _calibration(by_pair: dict[tuple[int, int], dict[str, Any]], titles: dict[str, list[str]]) -> dict[str, Any]:
    """That of the first workload and machine for which nothing was calibrated. Its note names the others too."""
    lacking = sorted(pair for pair, calibration in by_pair.items() if calibration["note"])
    first = by_pair[lacking[0] if lacking else (0, 0)]
    others = [f"{PurePath(titles['workload'][one]).name} on {titles['machine'][other]}" for one, other in lacking[1:]]
    return (
        first | {"note": f"{first['note']} Nor was anything calibrated for {', '.join(others)}."} if others else first
    )


def _listed(option: str, given: Any) -> list[Any]:
    """The values of a list, of text with commas, or of a single value."""
    if isinstance(given, str):
        values = [item.strip() for item in _ITEM.findall(given) if item.strip()]
        if any(re.match(r"0\d\d(?!\d)", value) for value in values[1:]):
            raise InputError(f"{option}{given}: commas separate values, so write numbers without thousands marks")
    else:
        values = list(given) if isinstance(given, Iterable) else [given]
    if not values:
        raise InputError(f"{option.rstrip('= ')} has no value; give one or more, with commas between them")
    return [value.tolist() if isinstance(value, np.generic | np.ndarray) else value for value in values]


def _counts(option: str, given: Any) -> list[int]:
    counts: list[int] = []
    for value in _listed(f"{option} ", given):
        if not re.fullmatch(r"\d{1,12}(\.0)?", str(value).strip()):
            raise InputError(f"{option} {value}: expected whole numbers with commas between them, such as 8,16,32")
        if int(float(value)) in counts:
            raise InputError(f"{option} gives {value} twice; keep one")
        counts.append(int(float(value)))
    return counts


def _axes(settings: Mapping[str, Any]) -> dict[str, list[Any]]:
    axes: dict[str, list[Any]] = {}
    for spelt, given in settings.items():
        key = setting_name(spelt)
        if key in axes:
            raise InputError(f"--set gives {key} twice; give its values once, with commas between them")
        axes[key] = _listed(f"--set {key}=", given)
        _check_units(key, axes[key])
    return axes


def _check_units(key: str, values: list[Any]) -> None:
    """In `1,2,4us`, the 1 would be a second. Only a message's size is often in plain bytes beside larger units."""
    *earlier, last = (_QUANTITY.fullmatch(value) if isinstance(value, str) else None for value in values)
    kinds = [kind for kind, units in UNITS.items() if last and last[2] in units]
    if not (last and kinds) or (kinds == ["size"] and not key.startswith(PREFIX)):
        return
    if bare := next((match[1] for match in earlier if match and not match[2] and float(match[1])), None):
        raise InputError(
            f"--set {key}: {bare} has no unit, and {last[0]} has one; give each its own, as in {bare}{last[2]}, "
            "and write decimals with a point"
        )


def _cells(key: str, given: list[Any], resolved: list[list[Any]]) -> list[Any]:
    """What the table shows for each value of a setting. The cells are all numbers, or all text."""
    cells: list[Any] = []
    for value, at_points in zip(given, resolved, strict=True):
        cell = _cell(value, at_points)
        if cell in cells:
            raise InputError(f"--set {key}: {given[cells.index(cell)]} and {value} are the same; keep one")
        cells.append(cell)
    if not all(isinstance(cell, int | float) for cell in cells):
        return [str(cell) for cell in cells]
    return [int(cell) for cell in cells] if all(cell % 1 == 0 and abs(cell) < 2**53 for cell in cells) else cells


def _cell(given: Any, resolved: list[Any]) -> Any:
    """The value as it was resolved, and so in SI units, if that is the same at all its points."""
    if str(given).strip().lower() == "auto":
        return "auto"
    if resolved[0] not in (None, "auto") and all(value == resolved[0] for value in resolved):
        cell = resolved[0]
    elif (match := _QUANTITY.fullmatch(str(given))) and not match[2]:
        cell = float(given)
    else:
        cell = given
    return str(cell).lower() if isinstance(cell, bool) else cell


def _column_name(key: str) -> str:
    """The key itself, unless `fit` would take a column such as `value`, `repeat` or `id` for something else."""
    if key not in OWN_COLUMNS:
        probe = f"ranks,{key},callpath,metric,value\n1,1,f,time,1\n1,2,f,time,1\n"
        if key == "seed" or key in parse_measurement_table(probe, key).parameters:
            return key
    return f"setting.{key}"
