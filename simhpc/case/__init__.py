"""A case is everything that determines a run: workload, machine, cores or nodes, settings and seed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field
from pydantic_core import to_jsonable_python

from simhpc.case.application import TRACE, is_shipped, shipped_application
from simhpc.case.identity import Identity
from simhpc.case.logged import logged_node, logged_placement
from simhpc.case.placement import PlacementSettings, with_settings
from simhpc.case.region_costs import parse_costs
from simhpc.case.workload import AnyWorkload, Workload, load_workload
from simhpc.checking import Description, checked, keys_of
from simhpc.engine import ENGINES
from simhpc.errors import InputError, check_known, unknown
from simhpc.machine.allocation import MAX_PES, Allocation
from simhpc.machine.description import PREFIX, Machine, load_machine
from simhpc.machine.mapping import read_map
from simhpc.pics.points import plain
from simhpc.program.mpi import record
from simhpc.program.mpi_record import MpiProgram
from simhpc.results.namd import KEYWORDS
from simhpc.runtime.job import Job, Progress, no_progress
from simhpc.runtime.profile import Profile
from simhpc.text import count, job_size

if TYPE_CHECKING:
    from simhpc.runtime.charm import Steering

MAX_STEPS = 10**9
_BY_KEYWORD = {keyword.lower(): name for name, keyword in KEYWORDS.items()}


class _CaseOptions(Description):
    cores: int | None = None
    nodes: int | None = Field(default=None, ge=1, le=MAX_PES)
    steps: int | None = Field(default=None, ge=1, le=MAX_STEPS)
    seed: int = Field(default=0, ge=0, lt=2**63)


@dataclass(frozen=True)
class Case:
    workload: Workload
    base_machine: Machine  # before the `machine.` settings
    size: int  # in PEs, or `in_nodes`
    overrides: Mapping[str, Any]  # what `--set` gave
    steps: int | None = None
    seed: int = 0
    engine: str = "fast"
    shortcuts: bool = True
    in_nodes: bool = False
    map_text: str | None = None  # the numbers of the file that `mapping` names

    def __repr__(self) -> str:
        return f"<Case: {self.title}>"

    def changed(self, overrides: Mapping[str, Any]) -> "Case":
        case = replace(self, overrides={**self.overrides, **overrides})
        return case.with_map_read() if "mapping" in overrides else case

    def with_map_read(self) -> "Case":
        """A map file that a workload file names is found from that file's folder."""
        name, path = self.placement.map_file, self.workload.path
        folder = path.parent if path and "mapping" not in self.overrides else Path()
        return replace(self, map_text=read_map(folder / name) if name else None)

    @cached_property
    def cores(self) -> int:
        """The PEs or ranks."""
        return self.placement.filling(self.machine, self.size) if self.in_nodes else self.size

    @property
    def title(self) -> str:
        size = job_size(self.cores, self.placement.threads_per_rank, self.placement.ppn)
        return f"{self.workload.name} on {self.machine.name}, {size}"

    @cached_property
    def machine(self) -> Machine:
        changes = {key.removeprefix(PREFIX): value for key, value in self.overrides.items() if key.startswith(PREFIX)}
        return self.base_machine.changed(changes)

    @cached_property
    def placement(self) -> PlacementSettings:
        return self.workload.placement(self.overrides)

    @cached_property
    def allocation(self) -> Allocation:
        allocation = self.placement.allocate(self.machine, self.cores, self.seed, self.map_text)
        if self.in_nodes and allocation.nodes != self.size:
            nodes = count(allocation.nodes, "node")
            raise InputError(f"{self.placement.mapping} uses {nodes}, not {self.size:,}; give its ranks as --cores")
        return allocation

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
        with self._naming_the_ranks(), workload.app.blame():
            return workload.app.resolve(given, pes)

    @contextmanager
    def _naming_the_ranks(self) -> Iterator[None]:
        """A program refuses a count of ranks, which a user who gave nodes has not seen."""
        try:
            yield
        except InputError as error:
            if not (self.in_nodes and re.search(rf"\b({self.cores}|{self.cores:,})\b", str(error))):
                raise
            each = self.allocation.ranks_per_node
            raise InputError(f"{error} (--nodes {self.size} has {each} a node; ranks_per_node changes that)") from None

    def resolved(self) -> dict[str, Any]:
        """Settings that reproduce this case when passed back through `--set`."""
        fields = self.machine.values()
        resolved = self.settings.model_dump(mode="json", by_alias=True)
        resolved |= self.placement.model_dump(exclude_defaults=True)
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
            nodes=self.size if self.in_nodes else None,
            map_text=self.map_text or None,
            provenance=self.machine.provenance,
            calibrated_on=workload.calibrated_on,
        )

    def job(self, progress: Progress = no_progress, traced: Sequence[int] = (), *, needs_total: bool = True) -> Job:
        options = self.seed, self.steps, self.engine, self.shortcuts, traced, progress, needs_total
        changes = self.placement.seconds_scale, self.placement.perfect_balance, parse_costs(self.placement.region_costs)
        return Job(self.allocation, *options, *changes)

    def mpi_program(self) -> MpiProgram:
        """What the ranks of an MPI workload do, recorded without simulating it."""
        app = self.workload.app
        if not app.mpi:
            raise InputError(f"{self.workload.name} is not an MPI program, such as halo3d")
        with app.blame():
            return record(app.mpi, self.settings, self.cores, self.steps, self.shortcuts, self.allocation.threads)

    def simulate(self, job: Job, steering: "Steering | None" = None) -> Profile:
        """`steering` can change the settings of a message-driven program while it runs."""
        app, settings = self.workload.app, self.settings
        with self._naming_the_ranks(), app.blame():
            if app.mpi:  # A run imports only its own runtime.
                from simhpc.runtime.mpi import run_mpi

                profile = run_mpi(job, app.mpi, settings)
            elif app.charm:
                from simhpc.runtime.charm import run_charm

                profile = run_charm(job, app.charm, settings, steering)
            else:
                assert app.replay
                profile = app.replay(job, settings)
        if not profile.time_s:
            raise InputError(f"{self.workload.name} takes no time: its timed part has no work and no message")
        if "region_costs" in self.workload.placement_keys:
            named = parse_costs(self.overrides.get("region_costs", ""))
            check_known("region with work of its own", named, job.working_regions, "region_costs")
        return profile


def lower_keys(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    return {setting_name(key): value for key, value in (settings or {}).items()}


def setting_name(spelt: str) -> str:
    """Settings are named in any letter case, and some of NAMD's by their keywords too."""
    key = spelt.strip().lower()
    return _BY_KEYWORD.get(key, key)


def check_one_size(cores: object, nodes: object) -> None:
    if cores is None and nodes is None:
        raise InputError("give the size of the job, as --cores or as --nodes")
    if cores is not None and nodes is not None:
        raise InputError("give --cores or --nodes, not both; --set ranks_per_node=N says how many ranks a node gets")


def make_case(
    workload: AnyWorkload,
    machine: str | Path | Machine,
    cores: int | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | None = None,
    seed: int = 0,
    shortcuts: bool = True,
    engine: str = "fast",
    *,
    nodes: int | None = None,
    map_text: str | None = None,
) -> Case:
    """A case whose every part has been checked, so that bad input is refused before any long work.

    It has `cores` PEs, or fills `nodes`; with neither, a NAMD log or a trace has its own size. `map_text` stands in for
    the file that `mapping` names.
    """
    overrides = lower_keys(settings)
    found, base = load_workload(workload, overrides), load_machine(machine)
    if found.log and cores is None and nodes is None:
        node, notes = logged_node([found.log], base)
        placing, more = logged_placement(found.log, [found.log], base.changed(node))
        overrides = with_settings({PREFIX + key: value for key, value in node.items()} | placing, overrides)
        cores, found = found.log.pes, replace(found, notes=tuple(dict.fromkeys([*found.notes, *notes, *more])))
    elif found.log and found.log.build == "SMP" and "ppn" not in overrides:
        note = f"the log is of an SMP build, whose processes are simulated with --set ppn={found.log.ppn}"
        found = replace(found, notes=tuple(dict.fromkeys([*found.notes, note])))
    if found.app.name == TRACE and cores is None and nodes is None:
        cores = found.values["source"]["ranks"]
    found = found.fitted_on(base)
    check_one_size(cores, nodes)
    options = checked(
        _CaseOptions, {"cores": cores, "nodes": nodes, "steps": steps, "seed": seed}, "options", prefix="--"
    )
    check_known("engine", [engine], ENGINES)
    size = options.nodes or options.cores or 0
    case = Case(found, base, size, overrides, options.steps, options.seed, engine, shortcuts)
    case = replace(case, in_nodes=nodes is not None, map_text=map_text)
    if map_text is None:
        case = case.with_map_read()
    case.resolved()
    return case


def restore_case(stored: Identity, where: str, own: AnyWorkload | None = None) -> Case:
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
            "pass that file again with --workload FILE, or in Python that function as `workload`"
        )
    options = stored.model_dump(include={"nodes" if stored.nodes else "cores", "steps", "seed", "engine", "shortcuts"})
    workload = replace(workload, calibrated_on=stored.calibrated_on)
    machine = Machine.restored(stored.machine, stored.provenance, where)
    case = make_case(workload, machine=machine, settings=stored.overrides, map_text=stored.map_text or "", **options)
    # Should a default have changed since, the value that it had then is given.
    now = case.resolved()
    differing = {key: value for key, value in stored.settings.items() if now.get(key, value) != value}
    return replace(case, overrides={**case.overrides, **differing})
