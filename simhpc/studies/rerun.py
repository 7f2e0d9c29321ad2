"""Compute a stored result again from its record, and compare. A record is data: it can name only shipped code."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pydantic import BaseModel

from simhpc import __version__
from simhpc.case import make_case
from simhpc.case.workload import SHIPPED_APP, Workload, load_workload, shipped_app
from simhpc.checking import Description, checked
from simhpc.errors import InputError
from simhpc.machine.description import Machine
from simhpc.pics import parse_tree
from simhpc.results import folders
from simhpc.runtime.job import Progress, no_progress

NOT_COMPARED = ("wall_s", "warnings")  # endings of keys: the wall clock, and what a reader said of its files
ROUNDING = 1e-9  # relative; another processor may add floats in another order
ABSENT = "(absent)"


class Difference(NamedTuple):
    path: str
    stored: Any
    now: Any


@dataclass(frozen=True)
class RerunResult:
    stored: folders.Record
    result: Any  # what `run`, `steer`, `fit` or `validate` returned
    compared: int
    differences: list[Difference]
    warnings: list[str]

    @property
    def same(self) -> bool:
        return not self.differences

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.stored.kind,
            "same": self.same,
            "compared": self.compared,
            "differences": [one._asdict() for one in self.differences],
            "warnings": self.warnings,
            "result": self.result.to_json(),
        }


class _Steering(Description):
    """The options of `steer` that a record may give. None of them names a file."""

    fix: dict[str, Any] | None = None
    budget: int | None = None
    strategy: str | dict[str, str] | None = None
    group_size: int | None = None
    collection: str = "full"
    restarts: tuple[int, ...] = ()


class _Case(BaseModel):
    workload: str
    app: str
    sha256: str | None
    notes: tuple[str, ...]
    values: dict[str, Any]
    overrides: dict[str, Any]
    machine: dict[str, Any]
    cores: int
    settings: dict[str, Any]
    steps: int | None
    seed: int
    engine: str
    shortcuts: bool
    trees: list[str]
    options: _Steering = _Steering()


def rerun(
    folder: str | Path, *, workload: str | Path | Workload | None = None, progress: Progress = no_progress
) -> RerunResult:
    """Compute the result in `folder` again. A user's own program is not stored, so pass it as `workload`."""
    stored, path = folders.load(folder), folders.record_path(folder)
    warnings = [f"the result is from simhpc {stored.version}, and this is {__version__}"] * (
        stored.version != __version__
    )
    if stored.kind in ("run", "steer"):
        result = _simulate(stored, path, workload, progress, warnings)
    elif workload:
        raise InputError(f"{path} is from {stored.kind}, which takes no workload; leave out --workload")
    else:
        with folders.reading(path):
            result = _fit(stored.inputs) if stored.kind == "fit" else _validate(stored.inputs, progress)
    with folders.reading(path):
        pairs = list(_leaves(stored.result, json.loads(json.dumps(result.to_json())), ""))
        if not pairs:
            raise ValueError
    return RerunResult(
        stored, result, len(pairs), [pair for pair in pairs if not _agree(pair.stored, pair.now)], warnings
    )


def _simulate(
    stored: folders.Record, path: Path, given: str | Path | Workload | None, progress: Progress, warnings: list[str]
) -> Any:
    with folders.reading(path):
        inputs = _Case.model_validate(stored.inputs)
        machine = checked(Machine, inputs.machine, str(path))
        trees = [parse_tree(text, f"{path}, tree {at}") for at, text in enumerate(inputs.trees, start=1)]
    workload = None
    # A record holds only the path of a trace, which may have moved.
    if SHIPPED_APP.fullmatch(inputs.app) and not (given and inputs.app == "simhpc.apps.replay"):
        workload = Workload(inputs.workload, shipped_app(inputs.app, path), inputs.values, notes=inputs.notes)
    if workload and given:
        raise InputError(f"{path} holds all of {inputs.workload} that a rerun needs; leave out --workload")
    if not workload:
        if not given:
            raise InputError(
                f"{path} is a result of your own program {inputs.workload}, and a record never runs code; "
                "pass that file again with --workload FILE"
            )
        own = load_workload(given)
        workload = Workload(inputs.workload, own.app, own.values, own.description, own.path, own.notes)

    shared: dict[str, Any] = {"machine": machine, **inputs.model_dump(include={"cores", "steps", "seed", "shortcuts"})}
    case = make_case(workload, settings=inputs.overrides, **shared)
    if given and case.inputs()["sha256"] != inputs.sha256:
        warnings.append(f"{workload.path or workload.name} is not the file that made this result: its hash differs")
    # Should a default have changed since, the value that it had then is given.
    now = json.loads(json.dumps(case.resolved()))
    pinned = {key: value for key, value in inputs.settings.items() if key in now and now[key] != value}
    shared |= {"settings": inputs.overrides | pinned, "trees": trees, "progress": progress}
    if stored.kind == "run":
        from simhpc.studies.run import run

        return run(workload, engine=inputs.engine, **shared)
    from simhpc.studies.steer import steer

    return steer(workload, **shared, **inputs.options.model_dump())


def _fit(inputs: dict[str, Any]) -> Any:
    from simhpc.studies.fit import fit

    # The table was kept as it was read and selected.
    spent = {"source", "metric", "where", "parameters"}
    options = {key: inputs[key] for key in signature(fit).parameters if key in inputs and key not in spent}
    return fit(pd.DataFrame(dict(inputs["measurements"])), **options)


def _validate(inputs: dict[str, Any], progress: Progress) -> Any:
    return import_module("simhpc.studies.validate").validate_again(inputs, progress)


def _agree(stored: Any, now: Any) -> bool:
    floats = isinstance(stored, float) and isinstance(now, float)
    return math.isclose(stored, now, rel_tol=ROUNDING) if floats else bool(stored == now)


def _leaves(stored: Any, now: Any, path: str) -> Iterator[Difference]:
    """Each stored value beside the new one. Keys that a later release has added are passed over."""
    if isinstance(stored, dict) and isinstance(now, dict):
        for key, value in stored.items():
            if not key.endswith(NOT_COMPARED):
                yield from _leaves(value, now.get(key, ABSENT), f"{path}.{key}" if path else key)
    elif isinstance(stored, list) and isinstance(now, list):
        if len(stored) != len(now):
            yield Difference(f"length of {path}", len(stored), len(now))
        for at, (old, new) in enumerate(zip(stored, now, strict=False)):
            yield from _leaves(old, new, f"{path}[{at}]")
    else:
        yield Difference(path, stored, now)
