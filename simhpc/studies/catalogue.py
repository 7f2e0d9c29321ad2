"""What `simhpc list` shows: the shipped machines and workloads, and what can be set in each."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simhpc.case import lower_keys
from simhpc.case.placement import PlacementSettings
from simhpc.case.workload import FORMAT, load_workload, shipped_workloads
from simhpc.checking import flatten, keys_of, read_toml
from simhpc.errors import check_known, unknown
from simhpc.machine.collectives import Collectives, library_table
from simhpc.machine.description import PREFIX, Machine, load_machine, shipped_machines
from simhpc.machine.rules import ALGORITHMS
from simhpc.pics import ControlPoint
from simhpc.text import setting
from simhpc.units import readable

LISTED_VALUES = 8


def catalogue() -> dict[str, Any]:
    return {
        "machines": [_headline(load_machine(name)) for name in shipped_machines()],
        "workloads": [
            {"name": name, "description": read_toml(path, FORMAT).get("description", "")}
            for name, path in shipped_workloads().items()
        ],
    }


def describe(name: str, cores: int, settings: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """A machine or a workload, by name or path. A workload's control points are those on `cores` PEs."""
    machines, workloads = shipped_machines(), shipped_workloads()
    if name.lower() not in machines | workloads and not os.path.exists(name) and not Path(name).suffix:
        raise unknown("machine or workload", name, machines | workloads)
    if name.lower() in machines or (Path(name).suffix.lower() == ".toml" and not _is_workload(Path(name))):
        changes = {key.removeprefix(PREFIX): value for key, value in lower_keys(settings).items()}
        return _machine(load_machine(name).changed(changes))
    return _workload(name, cores, lower_keys(settings))


def _is_workload(path: Path) -> bool:
    table = read_toml(path, FORMAT)
    return "app" in table or "settings" in table or str(table.get("extends")).lower() in shipped_workloads()


def _headline(machine: Machine) -> dict[str, Any]:
    nodes, cores = machine.network.nodes, machine.network.nodes * machine.node.cores
    return {"name": machine.name, "nodes": nodes, "cores": cores, "description": machine.description}


def _rows(model: Any, values: dict[str, Any]) -> list[dict[str, Any]]:
    about, texts = {key: field.description for key, field in keys_of(model).items()}, readable(model, values)
    return [
        {"name": key, "value": value, "text": texts[key], "description": about.get(key) or ""}
        for key, value in values.items()
    ]


def _machine(machine: Machine) -> dict[str, Any]:
    values = {key: value for key, value in machine.values().items() if key not in ("name", "description")}
    known = machine.provenance
    return {
        "kind": "machine",
        **_headline(machine),
        "calibration": {
            "machine": known.calibrated or None,
            "applications": list(known.applications),
            "altered": known.altered,
        },
        "values": [row | {"origin": known.origin(row["name"])} for row in _rows(Machine, values)],
        "collectives": _collectives(machine.mpi.collectives),
    }


def _collectives(table: Collectives) -> dict[str, list[dict[str, str]]]:
    """The rules of each collective in their order, each with where it comes from."""
    found = {}
    for name in ALGORITHMS:
        library = library_table(table.library_of(name))["title"]
        origins = ("this machine", table.own_rules(name)), (library, table.library_rules(name))
        found[name] = [{"rule": str(rule), "origin": origin} for origin, rules in origins for rule in rules]
    return found


def _workload(name: str, cores: int, given: Mapping[str, Any]) -> dict[str, Any]:
    workload = load_workload(name, given)
    placement = workload.placement(given).model_dump()
    check_known("setting", given, workload.keys, name)
    app, settings = workload.app, workload.settings(given)
    with app.blame():
        points = list(app.control_points(app.resolve(settings, cores), cores)) if app.control_points else []
    rows = _rows(app.settings_model, flatten(settings.model_dump(mode="json", by_alias=True)))
    rows += _rows(
        PlacementSettings,
        {key: "auto" if placement[key] is None else placement[key] for key in workload.placement_keys},
    )
    return {
        "kind": "workload",
        "name": workload.name,
        "description": workload.description,
        "settings": rows,
        "cores": cores,
        "control_points": [_point(point) for point in points if point.name not in workload.optional_points],
        "calibrated_on": workload.calibrated_on or None,
        "notes": list(workload.notes),
    }


def _point(point: ControlPoint) -> dict[str, Any]:
    grid = [setting(value) for value in point.grid]
    shown = grid if len(grid) <= LISTED_VALUES else [*grid[:3], "...", *grid[-2:]]
    return {
        "name": point.name,
        "start": point.start,
        "values": list(point.grid),
        "text": ", ".join(shown),
        "effect": point.effect,
        "strategy": point.strategy,
    }
