"""From lists of core counts and settings to checked points, and the columns that name them."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from simhpc.case import make_case
from simhpc.case.workload import Workload, load_workload
from simhpc.checking import flatten
from simhpc.errors import InputError
from simhpc.formats.measurements.table import parse_measurement_table
from simhpc.machine.description import PREFIX, Machine, load_machine
from simhpc.modeling.papers import CLASS_SIZES
from simhpc.runtime.job import Progress
from simhpc.studies.sweep.point import PackedWorkload, Point, code_version
from simhpc.units import UNITS

MAX_POINTS = 10_000
OWN_COLUMNS = ("ranks", "callpath", "metric", "value")

_ITEM = re.compile(r"(?:\[[^\[\]]*\]|\([^()]*\)|[^,])+")  # a comma within brackets belongs to its value
_QUANTITY = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*([^\d\s]*)")


@dataclass(frozen=True)
class Plan:
    workload: str
    machine: str
    version: str
    axes: dict[str, list[Any]]  # each setting's values, as given
    points: list[Point]
    labels: list[dict[str, Any]]  # of each point: `ranks` and the settings, as the table has them
    names: list[str]  # of each point, as the user spelt it
    notes: list[str]


def plan_sweep(
    workload: str | Path | Workload,
    machine: str | Path | Machine,
    cores: int | str | Iterable[int | str],
    settings: Mapping[str, Any],
    progress: Progress,
    **options: Any,
) -> Plan:
    """Every point is checked. They come in the order of the settings' values, with the core count varying fastest."""
    counts, axes = _core_counts(cores), _axes(settings)
    lengths = [*map(len, axes.values()), len(counts)]
    if (total := math.prod(lengths)) > MAX_POINTS:
        raise InputError(f"this sweep has {total:,} points, and the limit is {MAX_POINTS:,}; split it")
    places = list(product(*map(range, lengths)))
    base, version = load_machine(machine), code_version()
    loaded: dict[str, tuple[Workload, PackedWorkload]] = {}
    points: dict[tuple[int, ...], Point] = {}
    resolved, names = {}, {}
    # Each value is tried once before the combinations are, so that a typo fails at once.
    for place in sorted(places, key=np.count_nonzero):
        progress("checking the points", len(points) / total)
        given = {key: values[at] for (key, values), at in zip(axes.items(), place, strict=False)}
        names[place] = ", ".join(
            [f"{counts[place[-1]]} cores", *(f"{key}={value}" for key, value in given.items() if len(axes[key]) > 1)]
        )
        own = repr({key: value for key, value in given.items() if not key.startswith(PREFIX)})
        if own not in loaded:  # settings complete a NAMD file
            found = load_workload(workload, given)
            loaded[own] = found, PackedWorkload.of(found)
        found, packed = loaded[own]
        try:
            case = make_case(found, machine=base, cores=counts[place[-1]], settings=given, **options)
        except InputError as error:
            if np.count_nonzero(place) > 1:
                raise InputError(f"at {names[place]}: {error}") from None
            raise
        points[place], resolved[place] = Point.of(case, packed, version), flatten(case.resolved())

    labels: list[dict[str, Any]] = [{"ranks": counts[place[-1]]} for place in places]
    notes = list(dict.fromkeys(note for one, _ in loaded.values() for note in one.notes))
    for axis, (key, values) in enumerate(axes.items()):
        seen: list[list[Any]] = [[] for _ in values]
        for place in places:
            seen[place[axis]].append(resolved[place].get(key))
        cells = _cells(key, values, seen)
        columns = {_column_name(key): cells}
        if key == "class" and found.app.__name__.startswith("simhpc.apps.npb."):
            if set(cells) <= set(CLASS_SIZES):
                columns["size"] = [int(CLASS_SIZES[cell]) for cell in cells]
            elif set(cells) & set(CLASS_SIZES):
                notes.append("the table has no size column, as only classes A to D have a size")
        for label, place in zip(labels, places, strict=True):
            label |= {name: column[place[axis]] for name, column in columns.items()}
    return Plan(
        found.name, base.name, version, axes, [points[at] for at in places], labels, [names[at] for at in places], notes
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


def _core_counts(cores: Any) -> list[int]:
    counts: list[int] = []
    for value in _listed("--cores ", cores):
        if not re.fullmatch(r"\d{1,12}(\.0)?", str(value).strip()):
            raise InputError(f"--cores {value}: expected whole numbers with commas between them, such as 8,16,32")
        if int(float(value)) in counts:
            raise InputError(f"--cores gives {value} twice; keep one")
        counts.append(int(float(value)))
    return counts


def _axes(settings: Mapping[str, Any]) -> dict[str, list[Any]]:
    axes: dict[str, list[Any]] = {}
    for spelt, given in settings.items():
        key = spelt.strip().lower()
        if key in axes:
            raise InputError(f"--set gives {key} twice; give its values once, with commas between them")
        axes[key] = _listed(f"--set {key}=", given)
        _check_units(key, axes[key])
    return axes


def _check_units(key: str, values: list[Any]) -> None:
    """In `1,2,4us`, the 1 would be a second. Only a message's size is often in plain bytes beside larger units."""
    *earlier, last = (_QUANTITY.fullmatch(value) if isinstance(value, str) else None for value in values)
    kinds = [kind for kind, units in UNITS.items() if last and last[2] in units]
    if last and kinds and (kinds != ["size"] or key.startswith(PREFIX)):
        for bare in (match[1] for match in earlier if match and not match[2] and float(match[1])):
            raise InputError(
                f"--set {key}: {bare} has no unit, and {last[0]} has one; give each its own, as in {bare}{last[2]}, "
                "and write decimals with a point"
            )


def _cells(key: str, given: list[Any], seen: list[list[Any]]) -> list[Any]:
    """Each value as it was resolved, so in SI units, unless it was left to a rule. All are numbers, or all text."""
    cells: list[Any] = []
    for value, found in zip(given, seen, strict=True):
        automatic = str(value).strip().lower() == "auto"
        settled = found[0] is not None and all(one == found[0] for one in found)
        cell: Any = "auto" if automatic else found[0] if settled else value
        if not (automatic or settled) and (match := _QUANTITY.fullmatch(str(value))) and not match[2]:
            cell = float(value)
        cell = str(cell).lower() if isinstance(cell, bool) else cell
        if cell in cells:
            raise InputError(f"--set {key}: {given[cells.index(cell)]} and {value} are the same; keep one")
        cells.append(cell)
    if not all(isinstance(cell, int | float) for cell in cells):
        return [str(cell) for cell in cells]
    return [int(cell) for cell in cells] if all(one % 1 == 0 and abs(one) < 2**53 for one in cells) else cells


def _column_name(key: str) -> str:
    """The key itself, unless `fit` would take a column such as `value`, `repeat` or `id` for something else."""
    if key not in OWN_COLUMNS:
        probe = f"ranks,{key},callpath,metric,value\n1,1,f,time,1\n1,2,f,time,1\n"
        if key == "seed" or key in parse_measurement_table(probe, key).parameters:
            return key
    return f"setting.{key}"
