"""Where Numba and Matplotlib keep their caches if simhpc is read-only and its user has no home folder."""

import atexit
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from simhpc.errors import InputError


def user_folder(kind: str, program: str) -> Path:
    """Where a program keeps a user's "cache" or "config"."""
    return Path(os.environ.get(f"XDG_{kind.upper()}_HOME") or os.path.expanduser(f"~/.{kind}"), program)


def is_writable(folder: str | Path) -> bool:
    """Whether a folder can be written in, or made. "~" stays relative for a user whom the system doesn't list."""
    path = Path(folder)
    if not path.is_absolute():
        return False
    nearest = next(place for place in (path, *path.parents) if os.path.exists(place))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


@cache
def scratch_folder() -> str | None:
    """A folder for this user alone, as Numba runs the code that it finds there. None if nothing can be written."""
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"simhpc-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return str(folder)
    with suppress(OSError):  # someone else has taken the name
        temporary = tempfile.mkdtemp(prefix="simhpc-")
        atexit.register(shutil.rmtree, temporary, ignore_errors=True)
        return temporary
    return None


def give_matplotlib_a_folder() -> None:
    """Call it before Matplotlib is imported, which without one complains, and looks for the fonts at every start."""
    usual = [user_folder(kind, "matplotlib") for kind in ("cache", "config")]
    if "MPLCONFIGDIR" not in os.environ and not all(map(is_writable, usual)):
        if not (folder := scratch_folder()):
            raise InputError("plots need a folder that can be written; name one in TMPDIR")
        os.environ["MPLCONFIGDIR"] = os.path.join(folder, "matplotlib")
