"""A hash of a user's functions and of all that they use, which a restart of the notebook leaves as it is.

A saved trial is used only while this is unchanged, so in doubt it changes.
"""

import dis
import hashlib
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from pydantic import BaseModel

from simhpc.case.script_files import is_users_code

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_PLAIN = (int, float, str, bytes, tuple, list, dict, FunctionType)


def fingerprint(value: Any) -> str:
    try:
        return _digest(value, {})
    except Exception:  # whatever an object's own pickling raises
        return os.urandom(32).hex()


def _digest(value: Any, known: dict[int, tuple[Any, str]]) -> str:
    buffer = BytesIO()
    _Describer(buffer, known).dump(value)
    return hashlib.sha256(buffer.getbuffer()).hexdigest()


class _Describer(pickle.Pickler):
    """Pickles values as usual, but code by what it does, and not by its name or its place in a file."""

    def __init__(self, buffer: BytesIO, known: dict[int, tuple[Any, str]]) -> None:
        super().__init__(buffer, protocol=4)
        self._known = known  # by id, with the object itself, which keeps that id taken

    def persistent_id(self, value: Any) -> bytes | None:
        if isinstance(value, str):  # pickle would show which equal strings are one object
            return value.encode(errors="surrogatepass")
        if id(value) not in self._known:
            if (description := self._description(value)) is None:
                return None
            self._known[id(value)] = value, f"recursion {len(self._known)}"
            self._known[id(value)] = value, _digest(description, self._known)
        return f"<{self._known[id(value)][1]}>".encode()

    def _description(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):  # whose order differs between processes
            return "set", sorted(_digest(member, self._known) for member in value)
        if isinstance(value, CodeType):
            arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            return value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, arguments
        if isinstance(value, FunctionType):
            return _function(value)
        if isinstance(value, ModuleType):
            return value.__name__, _public(vars(value)) if _is_own(value) else None
        if isinstance(value, type):
            return _class(value)
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, MappingProxyType):
            return dict(value)
        if callable(value) and hasattr(value, "__wrapped__"):  # as by functools.cache, staticmethod or Numba
            return type(value).__name__, value.__wrapped__
        return None


def _function(function: FunctionType) -> Any:
    cells = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            cells.append(cell.cell_contents)
    file = function.__code__.co_filename
    if not (file.startswith("<") or is_users_code(file)):  # a library's, though it may wrap one of the user's
        return function.__module__, function.__qualname__, [cell for cell in cells if isinstance(cell, _PLAIN)]
    used = sorted(set(_global_names(function.__code__)) & function.__globals__.keys())
    variables = [(name, function.__globals__[name]) for name in used]
    return function.__code__, function.__defaults__, function.__kwdefaults__, vars(function), cells, variables


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in _GLOBAL_LOADS)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _class(kind: type) -> Any:
    module = sys.modules.get(kind.__module__)
    if module and not _is_own(module):
        return kind.__module__, kind.__qualname__
    members = _public(vars(kind))
    fields = repr(kind.model_fields) if issubclass(kind, BaseModel) else None
    return kind.__qualname__, kind.__bases__, members, fields


def _public(names: Any) -> list[tuple[str, Any]]:
    """Without what Python and libraries keep there for themselves."""
    own = ((name, value) for name, value in names.items() if name != "_abc_impl")
    return [(name, value) for name, value in own if not name.startswith("__") or isinstance(value, FunctionType)]


def _is_own(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None)
    return module.__name__ == "__main__" or bool(file and is_users_code(file))
