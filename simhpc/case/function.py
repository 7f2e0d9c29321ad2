"""A workload that is a Python function, as in a notebook. The names around it take the place of a file's."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from simhpc.case.application import OPTIONAL_NAMES
from simhpc.case.fingerprint import fingerprint
from simhpc.case.script import OwnCode
from simhpc.case.script_files import ScriptFiles, runs_users_code
from simhpc.errors import InputError
from simhpc.text import function_name

_STYLES = {"mpi": "mpi", "comm": "mpi", "charm": "charm", "runtime": "charm", "rt": "charm"}


class OwnFunction(OwnCode):
    def __init__(self, name: str, parts: Mapping[str, Any], home: Path) -> None:
        self.name, self._parts = name, parts
        self.files = ScriptFiles(home / name)
        self.sha256 = fingerprint(parts)

    @classmethod
    def of(cls, function: Callable[..., object]) -> "OwnFunction":
        inner = function
        while isinstance(inner, partial):
            inner = inner.func
        inner = inspect.unwrap(inner)
        name = function_name(inner).strip("<>")
        parts = _optional_parts(getattr(function, "__dict__", {})) or _optional_parts(getattr(inner, "__globals__", {}))
        return cls(name, parts | {_style(function, name): function}, Path.cwd())

    def __reduce__(self) -> tuple[Any, ...]:
        from simhpc.case.portable import packed  # only work in other processes pays for cloudpickle

        return _received, (self.name, packed(self._parts, self.name), self.files.home)

    def run(self) -> ModuleType:
        module = ModuleType(f"simhpc_workload_{self.name}")
        vars(module).update(self._parts)
        return module

    def place(self, frame: FrameType) -> str | None:
        return f"in {frame.f_code.co_name}" if runs_users_code(frame) else None


def _optional_parts(names: Mapping[str, Any]) -> dict[str, Any]:
    return {name: names[name] for name in OPTIONAL_NAMES if name in names}


def _style(function: Callable[..., object], name: str) -> str:
    """By the function's name, or else by that of its first argument."""
    try:
        first = next(iter(inspect.signature(function).parameters), "")
    except ValueError:  # some compiled functions have no signature
        first = ""
    if style := (name if name in _STYLES.values() else _STYLES.get(first)):
        return style
    raise InputError(
        f"{name} is no workload: write {name}(comm, settings) for an MPI program, "
        f"or {name}(runtime, settings) for a message-driven one"
    )


def _received(name: str, pickled: bytes, home: Path) -> OwnFunction:
    from simhpc.case.portable import unpacked

    return OwnFunction(name, unpacked(pickled, name), home)
