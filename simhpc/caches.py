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
    if "MPLCONFIGDIR" not in os.environ and not os.access(os.path.expanduser("~"), os.W_OK):
        if not (folder := scratch_folder()):
            raise InputError("plots need a folder that can be written; name one in TMPDIR")
        os.environ["MPLCONFIGDIR"] = os.path.join(folder, "matplotlib")
