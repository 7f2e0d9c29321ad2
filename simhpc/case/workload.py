"""Finding a workload: a shipped name, a workload file, a NAMD file, a trace, or the user's Python file or function."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.resources import files
from pathlib import Path, PurePath
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from simhpc.case.application import NAMD, TRACE, Application, script_application, shipped_application
from simhpc.case.function import OwnFunction
from simhpc.case.placement import OTHER_KIND, PlacementSettings
from simhpc.case.region_costs import merged
from simhpc.case.script import Script
from simhpc.checking import Description, checked, keys_of, read_toml
from simhpc.errors import InputError, check_known, unknown
from simhpc.files import file_sha256, read_text
from simhpc.formats.recognition import recognize
from simhpc.guard import guarding_inputs, inputs_so_far, note_inputs
from simhpc.machine.description import PREFIX, Machine

if TYPE_CHECKING:
    from simhpc.formats.namd.input import NamdInput

FORMAT = 2
APPS = "simhpc.apps."
SCRIPT_LIMIT_MB = 16
PLACEMENT_KEYS = tuple(PlacementSettings.model_fields)


@dataclass(frozen=True)
class Workload:
    """An application, and the values that a preset or a file gives its settings."""

    name: str
    app: Application
    values: Mapping[str, Any] = field(default_factory=dict)
    description: str = ""
    path: Path | None = None  # of the user's own file
    notes: tuple[str, ...] = ()  # what was assumed in reading it
    input_files: frozenset[str] = field(default_factory=inputs_so_far, compare=False)  # by the time it was read
    optional_points: tuple[str, ...] = ()  # control points that the file can't express, and that move only on request
    calibrated_on: str = ""  # the machine on whose runs its values were fitted
    log: "NamdInput | None" = field(default=None, compare=False)  # the NAMD log that it was read from

    @property
    def program(self) -> str:
        """How a machine file names it among the applications that it was calibrated on."""
        shipped = self.app.name.startswith(APPS)
        return self.app.name.removeprefix(APPS) if shipped else self.short_name

    @property
    def placement_keys(self) -> list[str]:
        """The settings that place this kind of program. One of its own by the same name goes first."""
        own = set(keys_of(self.app.settings_model)) - {"ranks_per_node"}
        other_kind = ("threads_per_rank", "spare_cores") if self.app.charm else ("ppn",)
        return [key for key in PLACEMENT_KEYS if key not in own and key not in other_kind]

    @property
    def keys(self) -> list[str]:
        """The settings that `--set` takes, apart from the machine's fields."""
        return [*keys_of(self.app.settings_model), *self.placement_keys]

    @cached_property
    def sha256(self) -> str | None:
        if isinstance(self.app.script, OwnFunction):
            return self.app.script.sha256
        return file_sha256(self.path) if self.path and self.path.is_file() else None

    @property
    def short_name(self) -> str:
        return PurePath(self.name).name

    def fitted_on(self, machine: Machine) -> "Workload":
        """With the values that `calibrate` has written for it into the machine's file."""
        if not (fitted := machine.provenance.workloads.get(self.short_name)):
            return self
        check_known("setting", fitted, self.keys, f"the machine {machine.name}, [workloads.{self.short_name}]")
        note = f"{machine.name} has fitted values for its {', '.join(fitted)}"
        return replace(self, values=merged(self.values, fitted), notes=tuple(dict.fromkeys([*self.notes, note])))

    def placement(self, overrides: Mapping[str, Any]) -> PlacementSettings:
        given, keys = merged(self.values, overrides), self.keys
        for key, reason in OTHER_KIND.items():
            if key in given and key not in keys:
                raise InputError(reason.format(self.name))
        return PlacementSettings.of({key: given[key] for key in self.placement_keys if key in given})

    def settings(self, overrides: Mapping[str, Any]) -> BaseModel:
        """The application's checked settings. Those that are automatic are still unresolved."""
        values, overrides = (for_application(given, self.placement_keys) for given in (self.values, overrides))
        with self.app.blame():
            if self.app.configure:
                return self.app.configure(values, overrides)
            return checked(self.app.settings_model, values | overrides, self.name)


# What a verb takes: a shipped name, a file, or a function such as mpi(comm, settings).
AnyWorkload = str | Path | Workload | Callable[..., object]


def for_application(settings: Mapping[str, Any], placing: Collection[str] = PLACEMENT_KEYS) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in placing and not key.startswith(PREFIX)}


def shipped_workloads() -> dict[str, Path]:
    folder = Path(str(files("simhpc.workloads")))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


@guarding_inputs()
def load_workload(workload: AnyWorkload, overrides: Mapping[str, Any] | None = None) -> Workload:
    """`overrides` supply what a NAMD file leaves open."""
    if isinstance(workload, Workload):
        note_inputs(workload.input_files)
        return workload
    if callable(workload):
        function = OwnFunction.of(workload)
        app = script_application(function)
        return Workload(function.name, app, notes=_noted(app.caveats))
    if not isinstance(workload, str | os.PathLike):
        cure = "pass its function mpi or charm" if isinstance(workload, ModuleType) else "give one without calling it"
        raise InputError(f"a workload is a name, a file or a function, not {workload!r:.60}; {cure}")
    shipped, path = shipped_workloads(), Path(workload)
    if isinstance(workload, str) and workload.lower() in shipped:
        return _preset(shipped[workload.lower()], own=False)
    if not os.path.exists(path) and not path.suffix:
        raise unknown("workload", str(workload), shipped)
    recognize(path, "run")
    if path.suffix.lower() == ".toml":
        return _preset(path, own=True)
    if path.suffix.lower() == ".py":
        app = script_application(Script(path, read_text(path, SCRIPT_LIMIT_MB)))
        return Workload(str(path), app, path=path, notes=_noted(app.caveats))
    return _other_tools_file(path, overrides or {})


def _noted(caveats: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"note: {own}" for own in caveats)


class _Preset(Description):
    app: str = ""
    extends: str = ""
    description: str = ""
    calibrated_on: str = ""


def _preset(path: Path, own: bool) -> Workload:
    table = read_toml(path, FORMAT)
    values = table.pop("settings", {})
    preset = checked(_Preset, table, str(path))
    if not isinstance(values, dict) or bool(preset.app) == bool(preset.extends):
        raise InputError(f'{path}: give either app = "NAME" or extends = "NAME", and then a [settings] table')
    shipped, calibrated_on = shipped_workloads(), preset.calibrated_on
    if preset.extends:
        check_known("workload", [preset.extends.lower()], shipped, str(path))
        base = _preset(shipped[preset.extends.lower()], own=False)
        app, values, calibrated_on = base.app, merged(base.values, values), calibrated_on or base.calibrated_on
    else:
        if own:
            apps = sorted({read_toml(file, FORMAT).get("app", "") for file in shipped.values()} - {""})
            check_known("app", [preset.app.lower()], apps, str(path))
        app = shipped_application(APPS + preset.app.lower())
    name = str(path) if own else path.stem
    return Workload(name, app, values, preset.description, path if own else None, calibrated_on=calibrated_on)


def _other_tools_file(path: Path, overrides: Mapping[str, Any]) -> Workload:
    """A trace, or else a NAMD configuration or log. Their readers are imported only here, as that takes time."""
    from simhpc.formats.traces import trace_format

    if trace_format(path):
        from simhpc.case.trace import load_trace

        values, notes = load_trace(path)
        return Workload(str(path), shipped_application(TRACE), values, path=path, notes=notes)

    from simhpc.apps.namd.inputs import COMPRESSION, complete
    from simhpc.formats.namd import read_namd

    found = read_namd(path)
    namd = complete(found, for_application(overrides))
    values, notes = namd.settings.model_dump(), tuple(namd.notes)
    app = replace(shipped_application(NAMD), in_flight=frozenset())  # A real NAMD reads its keywords only as it starts.
    log = found if found.pes else None
    return Workload(str(path), app, values, path=path, notes=notes, optional_points=COMPRESSION, log=log)
