"""Finding a workload: a shipped name, a workload file, a NAMD file, a trace, or the user's Python."""

import os
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel, create_model

from simhpc.checking import Description, checked, read_toml
from simhpc.errors import InputError, unknown
from simhpc.files import read_text

FORMAT = 1
SHIPPED_APP = re.compile(r"simhpc\.apps(\.[a-z][a-z0-9_]*)+")
ENTRY_POINTS = ("mpi", "charm")
COMMON_KEYS = ("ranks_per_node",)


@dataclass(frozen=True)
class Workload:
    """An application, which is a module, and the values that its preset or file gives."""

    name: str
    app: ModuleType
    values: Mapping[str, Any] = field(default_factory=dict)
    description: str = ""
    path: Path | None = None  # of the user's own file
    notes: tuple[str, ...] = ()  # what was assumed in reading it

    @property
    def model(self) -> type[BaseModel]:
        """The app's `Settings` class, or one made from its `SETTINGS` table of defaults."""
        if hasattr(self.app, "Settings"):
            return self.app.Settings
        fields: Any = {key: (type(value), value) for key, value in getattr(self.app, "SETTINGS", {}).items()}
        return create_model("Settings", __base__=Description, **fields)

    def settings(self, overrides: Mapping[str, Any], pes: int) -> BaseModel:
        """Checked settings, with whatever is automatic resolved for this many PEs."""
        with self.blame():
            if hasattr(self.app, "configure"):
                settings = self.app.configure(self.values, overrides)
            else:
                settings = checked(self.model, {**self.values, **overrides}, self.name)
            return self.app.resolve(settings, pes) if hasattr(self.app, "resolve") else settings

    @contextmanager
    def blame(self) -> Iterator[None]:
        """Run the app's code. If it is the user's own, their mistakes get their line, and their prints go to stderr."""
        if self.path is None or self.path.suffix.lower() != ".py":
            yield
            return
        try:
            with redirect_stdout(sys.stderr):
                yield
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if frame.filename == str(self.path.resolve())]
            text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            if isinstance(error, SyntaxError) and not own:
                raise InputError(f"{self.path}, line {error.lineno}: {error.msg}") from error
            if not own:
                raise
            raise InputError(f"{self.path}, line {own[-1].lineno}: {text}\n    {own[-1].line}") from error


def shipped_workloads() -> dict[str, Path]:
    folder = Path(str(files("simhpc.workloads")))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_workload(workload: str | Path | Workload, overrides: Mapping[str, Any] | None = None) -> Workload:
    """`overrides` supply what a NAMD file leaves open."""
    if isinstance(workload, Workload):
        return workload
    shipped, path = shipped_workloads(), Path(workload)
    if isinstance(workload, str) and workload.lower() in shipped:
        return _preset(shipped[workload.lower()], own=False)
    if not os.path.exists(path) and not path.suffix:
        raise unknown("workload", str(workload), shipped)
    if path.suffix.lower() == ".toml":
        return _preset(path, own=True)
    if path.suffix.lower() == ".py":
        return _python(path)
    return _trace(path) or _namd(path, overrides or {})


class _Preset(Description):
    app: str = ""
    extends: str = ""
    description: str = ""


def _preset(path: Path, own: bool) -> Workload:
    table = read_toml(path, FORMAT)
    values = table.pop("settings", {})
    preset = checked(_Preset, table, str(path))
    if not isinstance(values, dict) or bool(preset.app) == bool(preset.extends):
        raise InputError(f'{path}: give either app = "NAME" or extends = "NAME", and then a [settings] table')
    # Only shipped code is ever named: a data file must not be able to run a program.
    shipped = shipped_workloads()
    if preset.extends:
        if preset.extends.lower() not in shipped:
            raise unknown("workload", preset.extends, shipped, str(path))
        base = _preset(shipped[preset.extends.lower()], own=False)
        app, inherited = base.app, base.values
    else:
        apps = sorted({read_toml(one, FORMAT).get("app", "") for one in shipped.values()} - {""})
        if preset.app.lower() not in apps:
            raise unknown("app", preset.app, apps, str(path))
        app, inherited = import_module(f"simhpc.apps.{preset.app.lower()}"), {}
    return Workload(
        str(path) if own else path.stem, app, {**inherited, **values}, preset.description, path if own else None
    )


def _python(path: Path) -> Workload:
    source = read_text(path, limit_mb=16)
    app = ModuleType(f"simhpc_workload_{path.stem}")
    app.__file__ = str(path.resolve())
    workload = Workload(str(path), app, path=path)
    sys.modules[app.__name__] = app  # dataclasses and pydantic look a class's module up
    with workload.blame():
        exec(compile(source, app.__file__, "exec"), app.__dict__)
    if sum(callable(getattr(app, name, None)) for name in ENTRY_POINTS) != 1:
        raise InputError(f"{path} must define one function: mpi(comm, settings) or charm(runtime, settings)")
    if not isinstance(getattr(app, "SETTINGS", {}), dict):
        raise InputError(f'{path}: SETTINGS must be a dict of defaults, such as {{"n": 100}}')
    for name in getattr(app, "SETTINGS", ()) or getattr(getattr(app, "Settings", None), "model_fields", ()):
        if not (isinstance(name, str) and name.isidentifier() and name[0].isalpha() and name == name.lower()):
            raise InputError(f"{path}: name the setting {name!r} with lower-case letters, digits and _")
    return workload


def _trace(path: Path) -> Workload | None:
    from simhpc.formats.traces import trace_format

    if not trace_format(path):
        return None
    from simhpc.apps import replay

    values, notes = replay.load(path)
    return Workload(str(path), replay, values, path=path, notes=notes)


def _namd(path: Path, overrides: Mapping[str, Any]) -> Workload:
    from simhpc.apps import namd
    from simhpc.apps.namd.inputs import load_namd

    own = {key: value for key, value in overrides.items() if key not in COMMON_KEYS and not key.startswith("machine.")}
    loaded = load_namd(path, own)
    return Workload(str(path), namd, loaded.settings.model_dump(), path=path, notes=tuple(loaded.notes))


def shipped_app(name: str, path: str | Path) -> ModuleType:
    try:
        app = import_module(name)
    except ModuleNotFoundError:
        app = ModuleType(name)
    if not any(callable(getattr(app, entry, None)) for entry in (*ENTRY_POINTS, "replay")):
        raise InputError(f"{path} names the application {name}, which this simhpc doesn't have; upgrade it")
    return app
