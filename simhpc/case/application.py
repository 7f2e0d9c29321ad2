"""The protocol between simhpc and a workload's code. See docs/reference/workloads.md."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, create_model

from simhpc.case.script import OwnCode
from simhpc.checking import Description
from simhpc.errors import InputError
from simhpc.program.mpi import Comm
from simhpc.results.documents import digest
from simhpc.runtime.job import Job
from simhpc.runtime.profile import Profile

if TYPE_CHECKING:
    from simhpc.pics import ControlPoint
    from simhpc.pics.protocol import Constraint
    from simhpc.runtime.charm import Runtime

NAMD, TRACE = "simhpc.apps.namd", "simhpc.case.trace"
_SHIPPED = re.compile(rf"simhpc\.apps(\.[a-z][a-z0-9_]*)+|{re.escape(TRACE)}")
_FUNCTIONS = ("mpi", "charm", "configure", "resolve")
_STEERING = ("control_points", "constraints")
OPTIONAL_NAMES = ("SETTINGS", "Settings", "IN_FLIGHT", "CAVEATS", "configure", "resolve", *_STEERING)


@dataclass(frozen=True)
class Application:
    """All that simhpc asks of a workload's code. A module gives these parts by defining their names."""

    name: str  # of the module
    # The program. Exactly one of these is given, and `replay` only by traces.
    mpi: Callable[[Comm, Any], object] | None = None
    charm: Callable[["Runtime", Any], object] | None = None
    replay: Callable[[Job, Any], Profile] | None = None
    # Its settings. `configure` replaces the plain merging of a preset's values with the user's, and `resolve` fills in
    # the automatic ones for a number of cores.
    settings_model: type[BaseModel] = Description
    configure: Callable[[Mapping[str, Any], Mapping[str, Any]], BaseModel] | None = None
    resolve: Callable[[Any, int], BaseModel] = lambda settings, cores: settings
    # What `steer` may move, and which of that a running program can change.
    control_points: Callable[[Any, int], Iterable["ControlPoint"]] | None = None
    constraints: Callable[[Any, int], Iterable["Constraint"]] | None = None
    in_flight: frozenset[str] = frozenset()
    caveats: tuple[str, ...] = ()  # what its results are to be read with
    script: OwnCode | None = None  # where the code is the user's own

    @property
    def home(self) -> Path:
        """The folder from which `files` are named."""
        return self.script.files.home if self.script else Path()

    @property
    def files(self) -> dict[str, str]:
        """The SHA-256 of each of the user's modules and data files that this code has read so far."""
        return self.script.files.read if self.script else {}

    @property
    def imports(self) -> str | None:
        """A digest of `files`, if there are any."""
        return digest(*sorted(self.files.values())) if self.files else None

    def blame(self) -> AbstractContextManager[None]:
        """Call this code within it, so that a user's mistakes are reported with their line."""
        return self.script.blame(is_mpi=bool(self.mpi)) if self.script else nullcontext()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process loads the code anew."""
        if self.script:
            return script_application, (self.script,)
        return shipped_application, (self.name,)


def is_shipped(name: str) -> bool:
    return bool(_SHIPPED.fullmatch(name))


def shipped_application(name: str) -> Application:
    """Data files name only these, so that reading one can never run a stranger's code."""
    try:
        module = import_module(name) if is_shipped(name) else ModuleType(name)
    except ModuleNotFoundError:
        module = ModuleType(name)
    app = _from_module(module, name, replay=module.replay if name == TRACE else None)
    if not (app.mpi or app.charm or app.replay):
        raise InputError(f"this simhpc has no application {name}; upgrade it")
    return app


def script_application(script: OwnCode) -> Application:
    module = script.run()
    app = _from_module(module, script.name, script=script)
    if bool(app.mpi) == bool(app.charm):
        raise InputError(f"{script.name} must define one function: mpi(comm, settings) or charm(runtime, settings)")
    try:
        inspect.signature(app.mpi or module.charm).bind("first", "settings")
    except TypeError:
        arguments = "(comm, settings)" if app.mpi else "(runtime, settings)"
        raise InputError(f"{script.name}: the program must take the two arguments {arguments}") from None
    return app


def _from_module(module: ModuleType, where: str, **more: Any) -> Application:
    defined = vars(module)
    parts = {name: defined[name] for name in _FUNCTIONS if callable(defined.get(name))}
    parts |= {name: defined[name] for name in _STEERING if name in defined}  # `steer` reports one that is no function
    in_flight = defined.get("IN_FLIGHT", ())
    if not isinstance(in_flight, Iterable):
        raise InputError(f'{where}: IN_FLIGHT must be a list of names of settings, such as ["depth"]')
    caveats = defined.get("CAVEATS", ())
    if not isinstance(caveats, list | tuple) or not all(isinstance(own, str) for own in caveats):
        raise InputError(f"{where}: CAVEATS must be a list of sentences")
    return Application(
        module.__name__,
        caveats=tuple(caveats),
        settings_model=_settings_model(defined, where),
        in_flight=frozenset([in_flight] if isinstance(in_flight, str) else in_flight),
        **parts,
        **more,
    )


def _settings_model(defined: Mapping[str, Any], where: str) -> type[BaseModel]:
    """The module's `Settings` class, or one made from its `SETTINGS` table of defaults."""
    model, defaults = defined.get("Settings"), defined.get("SETTINGS", {})
    if not isinstance(defaults, dict):
        raise InputError(f'{where}: SETTINGS must be a dict of defaults, such as {{"n": 100}}')
    if model is not None and not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise InputError(f"{where}: Settings must be a pydantic model, such as a subclass of simhpc.Description")
    for name in model.model_fields if model else defaults:
        if not (isinstance(name, str) and name.isidentifier() and name[0].isalpha() and name == name.lower()):
            raise InputError(f"{where}: name the setting {name!r} with lower-case letters, digits and _")
    fields: Any = {name: (type(value), value) for name, value in defaults.items()}
    return model or create_model("Settings", __base__=Description, **fields)
