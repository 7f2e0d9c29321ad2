"""Record a real MPI program, for `run` and `skeleton`. See docs/reference/recording.md."""

import math
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from simhpc.errors import InputError
from simhpc.formats.recording.folder import DESCRIPTION, TABLES, write_recording
from simhpc.guard import guarding_inputs
from simhpc.results.outputs import check_outputs
from simhpc.studies.record.collect import collect
from simhpc.studies.record.launch import launch, processor_name
from simhpc.studies.record.result import RecordResult, summarize
from simhpc.studies.record.wrapper import built_wrapper, compiler_for


class NothingRecorded(InputError):
    """The command ran, and ended with the exit `status`, but left no whole recording."""

    def __init__(self, reason: str, status: int) -> None:
        super().__init__(f"nothing was recorded: {reason}")
        self.status = status


@guarding_inputs()
def record(
    command: str | Sequence[str | Path | int],
    *,
    out: str | Path,
    size: float | None = None,
    mpicc: str | Path | None = None,
    overwrite: bool = False,
    stdout: IO | int | None = None,
) -> RecordResult:
    """Run a `command` such as "mpirun -n 8 ./app", and keep its MPI calls in the folder `out`.

    `size` labels the recording with the size of its problem. `stdout` takes the program's output, as in `subprocess`.
    """
    words = _words(command)
    if size is not None and not 0 < size < math.inf:
        raise InputError(f"--size {size:g}: the size of a problem must be a number above 0")
    if sys.platform != "linux":
        raise InputError("recording works only on Linux; `run` and `skeleton` take a recording on any system")
    if os.environ.get("OMPI_COMM_WORLD_SIZE", os.environ.get("PMI_SIZE", "1")) != "1":
        raise InputError("simhpc starts the launcher itself, as in `simhpc record --out DIR -- mpirun -n 8 ./app`")
    if not (launcher := shutil.which(words[0])):
        raise InputError(f"there is no program {words[0]} that can be run")
    out = Path(out)
    check_outputs([out / DESCRIPTION, out / TABLES], overwrite)
    compiler = compiler_for(launcher, None if mpicc is None else str(mpicc))
    library, functions = built_wrapper(compiler)
    with _workspace(out) as folder:
        status = launch(words, library, folder, stdout)
        try:
            recording = collect(folder, functions, status, compiler)
            shutil.rmtree(folder)  # its room may be needed
            recording = replace(recording, size=size, command=tuple(words), processor=processor_name())
            write_recording(recording, out)
        except InputError as error:
            raise NothingRecorded(str(error), status) from None
    return summarize(recording, out, status)


def _words(command: str | Sequence[str | Path | int]) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else [str(word) for word in command]
    except ValueError as error:
        raise InputError(f"cannot split the command into words: {error}") from None
    if not words:
        raise InputError("name the command to record, as in `simhpc record --out DIR -- mpirun -n 8 ./app`")
    return words


@contextmanager
def _workspace(out: Path) -> Iterator[Path]:
    """A folder for the ranks' own files. If `out` was made for it, and stays empty, that goes too."""
    existed = os.path.lexists(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        workspace = TemporaryDirectory(prefix=".ranks", dir=out, ignore_cleanup_errors=True)
    except OSError as error:
        raise InputError(f"cannot write in {out}: {error.strerror}") from None
    try:
        with workspace as folder:
            yield Path(folder).absolute()
    finally:
        if not existed:
            with suppress(OSError):
                out.rmdir()
