"""The guard on the files that a command writes. It runs before the work, so that none is wasted."""

import os
from collections.abc import Iterable
from pathlib import Path

from simhpc.errors import InputError
from simhpc.files import check_new
from simhpc.guard import guarding_inputs, note_outputs

Paths = Iterable[str | Path | None]  # None stands for an option that was not given


def check_outputs(outputs: Paths, overwrite: bool, *, inputs: Paths = (), updated: Paths = ()) -> None:
    """Refuse outputs that exist already, can't be written, or collide with each other or with an input.

    An input is any file that the running command reads, before or after this call, and any of `inputs`. It is never
    replaced, even with `overwrite`. Outputs that are `updated`, like a checkpoint, may exist.
    """
    new = [Path(path) for path in outputs if path]
    written = [*new, *(Path(path) for path in updated if path)]
    with guarding_inputs(filter(None, inputs)):
        note_outputs(written)
    for path in new:
        check_new(path, overwrite)
    for path in written:
        _check_writable(path)
    _check_distinct(written)


def _check_writable(path: Path) -> None:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder; name a file")
    nearest = next(parent for parent in path.parents if os.path.lexists(parent))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file; name a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write in {nearest}; name another folder")


def _check_distinct(paths: list[Path]) -> None:
    resolved = [Path(os.path.realpath(path)) for path in paths]
    taken = {parent for path in resolved for parent in path.parents}
    for given, path in zip(paths, resolved, strict=True):
        if path in taken:
            raise InputError(f"{given} is named for two outputs; give each its own name")
        taken.add(path)
