"""The user's own files that a Python workload uses: the modules that it imports, and the data that it opens.

They are observed as the workload runs, so it doesn't matter where or how it imports them.
"""

import os
import sys
import sysconfig
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from glob import escape, glob
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from importlib.util import source_from_cache
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from simhpc.files import current_sha256
from simhpc.guard import note_inputs

_SYSTEM = (sysconfig.get_path("stdlib"), "/proc", "/sys", "/etc")
_SIMHPC = f"{Path(__file__).parents[1]}{os.sep}"
_IMPORTS = threading.RLock()  # `sys.modules` and `sys.path` belong to the process, so its threads take turns
_LIBRARIES: set[str] = set()  # names of modules that are not the user's, as there are thousands to pass over
_RUNNING: ContextVar["ScriptFiles | None"] = ContextVar("script", default=None)


class ScriptFiles:
    """A workload gets its own copies of the user's modules, fresh from their files, and its own `sys.path`.

    So a process that runs it again after an edit, or runs another workload with modules of the same names, is right.
    """

    def __init__(self, script: Path) -> None:
        self.home = script.parent
        self._script = str(script)
        self._sha256: dict[str, str] = {}  # of each file, as it was when it was first read
        self._written: set[str] = set()
        self._modules: dict[str, ModuleType] = {}
        self._search_path = [*sys.path, str(self.home)]
        _watch_open_calls()

    @property
    def read(self) -> dict[str, str]:
        """The SHA-256 of each file. Those below `home` are named from there, so that the folder can be moved."""
        files = {path: sha256 for path, sha256 in self._sha256.items() if path not in self._written}
        return {path.removeprefix(f"{self.home}{os.sep}"): sha256 for path, sha256 in files.items()}

    @contextmanager
    def observed(self) -> Iterator[None]:
        if _RUNNING.get() is self:
            yield
            return
        with _IMPORTS, self._own_imports():
            yield
        note_inputs(self.home / name for name in self.read)

    @contextmanager
    def _own_imports(self) -> Iterator[None]:
        token, callers_path, callers_modules = _RUNNING.set(self), sys.path[:], _take_own_modules()
        sys.path[:] = self._search_path
        sys.modules.update(self._modules)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._modules, self._search_path = _take_own_modules(), sys.path[:]
            sys.modules.update(callers_modules)
            sys.path[:] = callers_path
            _RUNNING.reset(token)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Find a module as Python would, and note it if it is the user's."""
        finders = [finder for finder in sys.meta_path if not isinstance(finder, ScriptFiles)]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec and spec.origin and spec.has_location and _is_own_module(name, spec.origin):
            self.note(spec.origin)
            if type(spec.loader) is SourceFileLoader:
                spec.loader = _SourceOnlyLoader(name, spec.origin)
        return spec

    def note(self, file: str, written: bool = False) -> None:
        """What the workload writes itself, such as a log or a cache, is no input."""
        path = os.path.abspath(file)
        if written:
            self._written.add(path)
        elif path != self._script and path not in self._sha256 and (sha256 := current_sha256(path)):
            self._sha256[path] = sha256


class _SourceOnlyLoader(SourceFileLoader):
    """Python's cached bytecode misses an edit that keeps the file's size and falls in the same second."""

    def get_code(self, name: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _take_own_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in _own_module_names()}


def own_modules() -> list[ModuleType]:
    return [module for name in _own_module_names() if (module := sys.modules[name]).__name__ == name]


def _own_module_names() -> list[str]:
    """The user's modules in `sys.modules`, but for packages with compiled parts, which load only once."""
    own, compiled = [], set()
    for name in set(sys.modules) - _LIBRARIES:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if isinstance(spec, ModuleSpec) and _is_own_module(name, _location(spec)):
            own.append(name)
            if isinstance(spec.loader, ExtensionFileLoader):
                compiled.add(name.partition(".")[0])
        else:
            _LIBRARIES.add(name)
    return [name for name in own if name.partition(".")[0] not in compiled]


def _location(spec: ModuleSpec) -> str:
    """A module's file, or the folder of a package without `__init__.py`."""
    if spec.origin:
        return spec.origin if spec.has_location else ""
    return next(iter(getattr(spec.submodule_search_locations, "_path", ())), "")


def _is_own_module(name: str, location: str) -> bool:
    return bool(location) and name.partition(".")[0] not in ("simhpc", "__main__") and _is_own(location)


def is_users_code(file: str) -> bool:
    """Whether a source file is neither a library's nor simhpc's."""
    return _is_own(file) and not file.startswith(_SIMHPC)


def runs_users_code(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    if file.startswith("<"):  # typed at a prompt, or generated by a library
        return frame.f_globals.get("__name__") == "__main__"
    return is_users_code(file)


def _is_own(file: str) -> bool:
    return not _is_installed(os.path.dirname(os.path.abspath(file)))


@cache
def _is_installed(folder: str) -> bool:
    """Whether a folder lies in Python's library, or in one that packages were installed into."""
    if folder in _SYSTEM or os.path.basename(folder) in ("site-packages", "dist-packages"):
        return True
    if folder in sys.path and glob(f"{escape(folder)}/*.dist-info"):  # as `pip install --target` leaves it
        return True
    parent = os.path.dirname(folder)
    return parent != folder and _is_installed(parent)


@cache
def _watch_open_calls() -> None:
    """Python can't remove such a hook, so there is one for all workloads."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (files := _RUNNING.get()) and not isinstance(arguments[0], int):
            file = os.fsdecode(arguments[0])
            if file.endswith(".pyc"):  # of a module that is loaded by its path
                with suppress(ValueError):
                    file = source_from_cache(file)
            if _is_own(file) and _called_by_user(sys._getframe().f_back):
                files.note(file, written=bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))

    sys.addaudithook(hook)


def _called_by_user(frame: FrameType | None) -> bool:
    """Whether the innermost caller, apart from libraries, is the user's code and not simhpc's."""
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] != "simhpc":
        if runs_users_code(frame):
            return True
        frame = frame.f_back
    return False
