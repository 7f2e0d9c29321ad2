"""A case is everything that determines a run: workload, machine, cores, settings and seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field
from pydantic_core import to_jsonable_python

from simhpc.case.application import TRACE, is_shipped, shipped_application
from simhpc.case.identity import Identity
from simhpc.case.workload import Workload, load_workload
from simhpc.checking import Description, checked, keys_of
from simhpc.engine import ENGINES
from simhpc.errors import InputError, check_known, unknown
from simhpc.machine.allocation import Allocation, allocate
from simhpc.machine.description import PREFIX, Machine, load_machine
from simhpc.pics.points import plain
from simhpc.program.mpi import record
from simhpc.program.mpi_record import MpiProgram
from simhpc.runtime.charm import Steering, run_charm
from simhpc.runtime.job import Job, Progress, no_progress
from simhpc.runtime.mpi import run_mpi
from simhpc.runtime.profile import Profile

MAX_STEPS = 10**9


class _CaseOptions(Description):
    cores: int
    ranks_per_node: int | None = None
    steps: int | None = Field(default=None, ge=1, le=MAX_STEPS)
    seed: int = Field(default=0, ge=0, lt=2**63)


@dataclass(frozen=True)
class Case:
    workload: Workload
    base_machine: Machine  # before the `machine.` settings
    cores: int
    overrides: Mapping[str, Any]  # what `--set` gave
    steps: int | None = None
    seed: int = 0
    engine: str = "fast"
    shortcuts: bool = True

    def changed(self, overrides: Mapping[str, Any]) -> "Case":
        return replace(self, overrides={**self.overrides, **overrides})

    @property
    def title(self) -> str:
        return f"{self.workload.name} on {self.machine.name}, {self.cores:,} cores"

    @cached_property
    def machine(self) -> Machine:
        changes = {key.removeprefix(PREFIX): value for key, value in self.overrides.items() if key.startswith(PREFIX)}
        return self.base_machine.changed(changes)

    @cached_property
    def allocation(self) -> Allocation:
        given = {**self.workload.values, **self.overrides}.get("ranks_per_node", "auto")
        options = {"cores": self.cores, "ranks_per_node": None if given == "auto" else given}
        return allocate(self.machine, self.cores, checked(_CaseOptions, options, "--set").ranks_per_node)

    @cached_property
    def settings(self) -> BaseModel:
        """The application's own settings, with the automatic ones resolved."""
        workload, valid = self.workload, self.workload.keys
        for key in self.overrides:
            if key not in valid and not key.startswith(PREFIX):
                if key in keys_of(Machine):
                    raise InputError(f"unknown setting {key!r}; did you mean {PREFIX}{key}?")
                raise unknown("setting", key, valid, workload.name)
        pes, given = self.allocation.pes, workload.settings(self.overrides)
        with workload.app.blame():
            return workload.app.resolve(given, pes)

    def resolved(self) -> dict[str, Any]:
        """Settings that reproduce this case when passed back through `--set`."""
        fields = self.machine.values()
        resolved = self.settings.model_dump(mode="json", by_alias=True)
        resolved["ranks_per_node"] = self.allocation.ranks_per_node
        for key in self.overrides:
            if key.startswith(PREFIX):
                value = fields[key.removeprefix(PREFIX)]
                resolved[key] = "x".join(map(str, value)) if isinstance(value, list) else value
        return resolved

    def identity(self) -> Identity:
        workload = self.workload
        return Identity(
            workload=workload.name,
            app=workload.app.name,
            sha256=workload.sha256,
            imports=workload.app.imports,
            notes=list(workload.notes),
            values=to_jsonable_python(dict(workload.values), fallback=plain),
            overrides=to_jsonable_python(dict(self.overrides), fallback=plain),
            machine=self.machine.values(),
            cores=self.cores,
            settings=self.resolved(),
            steps=self.steps,
            seed=self.seed,
            engine=self.engine,
            shortcuts=self.shortcuts,
            provenance=self.machine.provenance,
            calibrated_on=workload.calibrated_on,
        )

    def job(self, progress: Progress = no_progress, traced: Sequence[int] = ()) -> Job:
        return Job(self.allocation, self.seed, self.steps, self.engine, self.shortcuts, traced, progress)

    def mpi_program(self) -> MpiProgram:
        """What the ranks of an MPI workload do, recorded without simulating it."""
        app = self.workload.app
        if not app.mpi:
            raise InputError(f"{self.workload.name} is not an MPI program, such as halo3d")
        with app.blame():
            return record(app.mpi, self.settings, self.cores, self.steps, self.shortcuts)

    def simulate(self, job: Job, steering: Steering | None = None) -> Profile:
        """`steering` can change the settings of a message-driven program while it runs."""
        app, settings = self.workload.app, self.settings
        with app.blame():
            if app.mpi:
                profile = run_mpi(job, app.mpi, settings)
            elif app.charm:
                profile = run_charm(job, app.charm, settings, steering)
            else:
                assert app.replay
                profile = app.replay(job, settings)
        if not profile.time_s:
            raise InputError(f"{self.workload.name} takes no time: its timed part has no work and no message")
        return profile


def lower_keys(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """Settings are named in any letter case."""
    return {key.strip().lower(): value for key, value in (settings or {}).items()}


def make_case(
    workload: str | Path | Workload,
    machine: str | Path | Machine,
    cores: int,
    settings: Mapping[str, Any] | None = None,
    steps: int | None = None,
    seed: int = 0,
    shortcuts: bool = True,
    engine: str = "fast",
) -> Case:
    """A case whose every part has been checked, so that bad input is refused before any long work."""
    options = checked(_CaseOptions, {"cores": cores, "steps": steps, "seed": seed}, "options", prefix="--")
    check_known("engine", [engine], ENGINES)
    overrides = lower_keys(settings)
    found = load_workload(workload, overrides)
    case = Case(found, load_machine(machine), options.cores, overrides, options.steps, options.seed, engine, shortcuts)
    case.resolved()
    return case


def restore_case(stored: Identity, where: str, own: str | Path | Workload | None = None) -> Case:
    """The case that was stored in the file `where`. A record never runs code, so a user's program comes as `own`."""
    if own and is_shipped(stored.app) and stored.app != TRACE:  # of a trace it holds only the path, which may change
        raise InputError(f"{where} holds all of {stored.workload} that a rerun needs; leave out --workload")
    if own:
        workload = replace(load_workload(own), name=stored.workload)
    elif is_shipped(stored.app):
        workload = Workload(stored.workload, shipped_application(stored.app), stored.values, notes=tuple(stored.notes))
    else:
        raise InputError(
            f"{where} is a result of your own program {stored.workload}, and a record never runs code; "
            "pass that file again with --workload FILE"
        )
    options = stored.model_dump(include={"cores", "steps", "seed", "engine", "shortcuts"})
    workload = replace(workload, calibrated_on=stored.calibrated_on)
    machine = Machine.restored(stored.machine, stored.provenance, where)
    case = make_case(workload, machine=machine, settings=stored.overrides, **options)
    # Should a default have changed since, the value that it had then is given.
    now = case.resolved()
    return case.changed({key: value for key, value in stored.settings.items() if now.get(key, value) != value})
