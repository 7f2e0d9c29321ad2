"""The guard on a command's inputs: a file that it has read is never replaced by it.

Every reader notes the files that it opens, so it doesn't matter how the command came upon them.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from simhpc.errors import InputError


@dataclass
class _Command:
    inputs: set[str] = field(default_factory=set)
    outputs: dict[tuple[int, int], str | Path] = field(default_factory=dict)  # those that exist, by `_inode`


_RUNNING: ContextVar[_Command | None] = ContextVar("command", default=None)


@contextmanager
def guarding_inputs(read_before: Iterable[str | Path] = ()) -> Iterator[None]:
    """Run a command, or a part of the one that is running. As a decorator, it makes a function a command."""
    token = _RUNNING.set(_RUNNING.get() or _Command())
    try:
        note_inputs(read_before)
        yield
    finally:
        _RUNNING.reset(token)


@contextmanager
def apart() -> Iterator[None]:
    """What is read here is no input: it is the command's own earlier output, or is only looked at for its format."""
    token = _RUNNING.set(None)
    try:
        yield
    finally:
        _RUNNING.reset(token)


def inputs_so_far() -> frozenset[str]:
    command = _RUNNING.get()
    return frozenset(command.inputs if command else ())


def note_inputs(paths: Iterable[str | Path]) -> None:
    if command := _RUNNING.get():
        new = {os.path.realpath(path) for path in paths} - command.inputs
        command.inputs |= new
        _refuse_shared(command, new)


def note_outputs(paths: Iterable[str | Path]) -> None:
    """Refuse these outputs now if they are inputs, or else as soon as they turn out to be."""
    if (command := _RUNNING.get()) and (existing := {inode: path for path in paths if (inode := _inode(path))}):
        command.outputs |= existing
        _refuse_shared(command, command.inputs)


def _refuse_shared(command: _Command, inputs: Iterable[str]) -> None:
    for source in inputs if command.outputs else ():
        if (inode := _inode(source)) and (output := command.outputs.get(inode)) and _inode(output) == inode:
            raise InputError(f"{output} is an input of this command, and inputs are never changed; choose another name")


def _inode(path: str | Path) -> tuple[int, int] | None:
    """What all the names of one file share, be they symbolic or hard links."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
