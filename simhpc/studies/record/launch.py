"""Running the user's command with the wrapper preloaded."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import IO

from simhpc.errors import InputError
from simhpc.studies.record.wrapper import FOLDER_VARIABLE

# A rank that waits lets others have its core, so that many can share a laptop. The user's own values come first.
YIELDING = {"OMPI_MCA_mpi_yield_when_idle": "1"}
PATIENCE_S = 1.5


def launch(command: list[str], library: Path, folder: Path, stdout: IO | int | None) -> int:
    """Returns the exit status, as a shell gives it."""
    # Another tool's wrapper stays in front, and its calls of PMPI reach ours.
    preloaded = " ".join(filter(None, [os.environ.get("LD_PRELOAD"), str(library)]))
    environment = YIELDING | os.environ | {"LD_PRELOAD": preloaded, FOLDER_VARIABLE: str(folder)}
    try:
        process = subprocess.Popen(command, env=environment, stdout=stdout, close_fds=False)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    try:
        status = process.wait()
    finally:
        _end(process)
    return status if status >= 0 else 128 - status


def _end(process: subprocess.Popen) -> None:
    """After an interrupt, the launcher must end its ranks. Killing it would leave them spinning."""
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(PATIENCE_S)


def processor_name() -> str:
    with suppress(OSError):
        if model := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return model[1]
    return platform.machine()
