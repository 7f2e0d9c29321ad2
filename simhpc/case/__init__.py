"""A case is everything that determines a run: workload, machine, cores, settings and seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field
from pydantic_core import to_jsonable_python

from simhpc.case.workload import COMMON_KEYS, Workload, load_workload
from simhpc.checking import Description, checked, keys_of
from simhpc.engine import ENGINES
from simhpc.errors import InputError, unknown
from simhpc.machine.allocation import Allocation, allocate
from simhpc.machine.description import PREFIX, Machine, load_machine
from simhpc.pics.points import plain
from simhpc.runtime.charm import Steering, run_charm
from simhpc.runtime.job import Job, Progress, no_progress
from simhpc.runtime.mpi import run_mpi
from simhpc.runtime.profile import Profile

MAX_STEPS = 10**9


class _Numbers(Description):
    cores: int
    ranks_per_node: int | None = None
    steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    seed: int = Field(ge=0, lt=2**63)


@dataclass(frozen=True)
class Case:
    workload: Workload
    base_machine: Machine  # before the `machine.` settings
    cores: int
    overrides: Mapping[str, Any]
    steps: int | None = None
    seed: int = 0
    engine: str = "fast"
    shortcuts: bool = True

    def changed(self, overrides: Mapping[str, Any]) -> "Case":
        return replace(self, overrides={**self.overrides, **overrides})

    @cached_property
    def machine(self) -> Machine:
        changes = {key.removeprefix(PREFIX): value for key, value in self.overrides.items() if key.startswith(PREFIX)}
        return self.base_machine.changed(changes)

    @cached_property
    def allocation(self) -> Allocation:
        given = {**self.workload.values, **self.overrides}.get("ranks_per_node", "auto")
        own = {"cores": self.cores, "seed": self.seed, "ranks_per_node": None if given == "auto" else given}
        return allocate(self.machine, self.cores, checked(_Numbers, own, "--set").ranks_per_node)

    @cached_property
    def settings(self) -> BaseModel:
        """The app's own settings, resolved."""
        keys = [*keys_of(self.workload.model), *COMMON_KEYS]
        values = {key: value for key, value in self.workload.values.items() if key not in COMMON_KEYS}
        own = {key: value for key, value in self.overrides.items() if not key.startswith(PREFIX)}
        for key in own:
            if key not in keys:
                if key in keys_of(Machine):
                    raise InputError(f"unknown setting {key!r}; did you mean {PREFIX}{key}?")
                raise unknown("setting", key, keys, self.workload.name)
        own = {key: value for key, value in own.items() if key not in COMMON_KEYS}
        return replace(self.workload, values=values).settings(own, self.allocation.pes)

    def resolved(self) -> dict[str, Any]:
        """Settings that reproduce this case when passed back through `--set`."""
        fields = self.machine.values()
        machine = {key: fields[key.removeprefix(PREFIX)] for key in self.overrides if key.startswith(PREFIX)}
        own = self.settings.model_dump(mode="json", by_alias=True)
        machine = {
            key: "x".join(map(str, value)) if isinstance(value, list) else value for key, value in machine.items()
        }
        return own | {"ranks_per_node": self.allocation.ranks_per_node} | machine

    def inputs(self) -> dict[str, Any]:
        """The record of this case in a result folder. It needs no file again, other than a user's own program."""
        path = self.workload.path
        return {
            "workload": self.workload.name,
            "app": self.workload.app.__name__,
            "sha256": sha256(path.read_bytes()).hexdigest() if path and path.is_file() else None,
            "notes": list(self.workload.notes),
            # Steering starts from what was given, in which more is still automatic than in `settings`.
            "values": to_jsonable_python(dict(self.workload.values), fallback=plain),
            "overrides": to_jsonable_python(dict(self.overrides), fallback=plain),
            "machine": self.machine.values(),
            "cores": self.cores,
            "settings": self.resolved(),
            "steps": self.steps,
            "seed": self.seed,
            "engine": self.engine,
            "shortcuts": self.shortcuts,
        }

    def job(self, progress: Progress = no_progress, traced: Sequence[int] = ()) -> Job:
        return Job(self.allocation, self.seed, self.steps, self.engine, self.shortcuts, traced, progress)

    def simulate(self, job: Job, steering: Steering | None = None) -> Profile:
        """`steering` can change the settings of a message-driven program while it runs."""
        app, settings = self.workload.app, self.settings
        with self.workload.blame():
            if hasattr(app, "mpi"):
                profile = run_mpi(job, app.mpi, settings)
            elif hasattr(app, "charm"):
                profile = run_charm(job, app.charm, settings, steering)
            else:
                profile = app.replay(job, settings)
        if not profile.time_s:
            raise InputError(f"{self.workload.name} takes no time: its timed part has no work and no message")
        return profile


def make_case(
    workload: str | Path | Workload,
    *,
    machine: str | Path | Machine,
    cores: int,
    settings: Mapping[str, Any] | None = None,
    steps: int | None = None,
    seed: int = 0,
    engine: str = "fast",
    shortcuts: bool = True,
) -> Case:
    """A case whose every part has been checked, so that bad input is refused before any long work."""
    numbers = checked(_Numbers, {"cores": cores, "steps": steps, "seed": seed}, "options", prefix="--")
    if engine not in ENGINES:
        raise unknown("engine", engine, ENGINES)
    overrides = {key.strip().lower(): value for key, value in (settings or {}).items()}
    found = load_workload(workload, overrides)
    case = Case(found, load_machine(machine), numbers.cores, overrides, numbers.steps, numbers.seed, engine, shortcuts)
    case.resolved()
    return case
