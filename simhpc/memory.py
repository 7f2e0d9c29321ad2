"""How much memory is left: on this computer, in the cgroups of a container or batch job, and under `ulimit`."""

import ctypes
import math
import os
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from simhpc.errors import InputError
from simhpc.text import size

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
RESERVE = 150e6  # below a limit, for the libraries and kernels that are loaded later

_M_MMAP_THRESHOLD = -3  # of malloc.h
_CGROUP, _ADDRESSES, _DATA = "the memory limit of this container or job", "`ulimit -v`", "`ulimit -d`"


class Footprint(NamedTuple):
    """Bytes, as each kind of limit counts them."""

    resident: float
    addresses: float
    data: float


# What libraries add to a bare Python, measured with one BLAS thread. With less they hang or abort, and raise nothing.
NUMERICS = Footprint(80e6, 250e6, 160e6)  # NumPy, pandas and Matplotlib
SIMULATOR = Footprint(200e6, 580e6, 240e6)  # with Numba and the cached kernels
COMPILER = Footprint(170e6, 220e6, 180e6)  # on top of the simulator


def free_memory() -> int:
    """The bytes that this process can still take."""
    return int(min([shared_free_memory(), *map(_usable, _left_under_ulimit().values())]))


def shared_free_memory() -> float:
    """The bytes that this process and its workers can take together. `ulimit` holds for each of them alone."""
    import psutil  # only commands that estimate their memory pay for it

    return min([psutil.virtual_memory().available, *map(_usable, _left_in_cgroups().values())])


def within_limit() -> str:
    """The end of a sentence about memory, which names the tightest limit if there is one."""
    left = _left_in_cgroups() | _left_under_ulimit()
    binding = [name for name in sorted(left, key=left.__getitem__) if _usable(left[name]) < 1.1 * free_memory() + 1]
    return f" within {binding[0]}" if binding else ""


def out_of_memory() -> str:
    """What to tell of a MemoryError."""
    return f"ran out of memory{within_limit()}; use fewer cores or a smaller input, or allow more memory"


def check_room_for(footprint: Footprint, what: str) -> None:
    needs = dict(zip((_CGROUP, _ADDRESSES, _DATA), footprint, strict=True))
    for limit, left in (_left_in_cgroups() | _left_under_ulimit()).items():
        if left < needs[limit]:
            raise InputError(
                f"{what} needs about {size(needs[limit])} of memory, and {limit} leaves {size(left)}; raise that limit"
            )


def give_back_freed_arrays() -> None:
    """The GNU C library would keep the memory of those of up to 32 MB, which adds a fifth to a large replay's."""
    _tell_allocator("mallopt", _M_MMAP_THRESHOLD, 2 << 20)


def trim_heap() -> None:
    """Give back once what the same library has kept so far."""
    _tell_allocator("malloc_trim", 0)


def _tell_allocator(function: str, *arguments: int) -> None:
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), function):
        getattr(library, function)(*arguments)


def _usable(left: float) -> float:
    return max(left - RESERVE, left / 2)


def _left_under_ulimit() -> dict[str, float]:
    if sys.platform != "linux":  # elsewhere these limits are not enforced
        return {}
    import resource

    left = {}
    for name, kind, column in ((_ADDRESSES, resource.RLIMIT_AS, 0), (_DATA, resource.RLIMIT_DATA, 5)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            pages = int(Path("/proc/self/statm").read_text().split()[column])
            left[name] = max(limit - pages * resource.getpagesize(), 0.0)
    return left


def _left_in_cgroups() -> dict[str, float]:
    left = math.inf
    for folder, limit, usage, prefix in _limited_cgroups(CGROUPS, OWN_CGROUPS):
        counts = dict(map(str.split, _contents(folder / "memory.stat").splitlines()))
        # The kernel gives up cached files before it kills.
        cached = sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
        left = min(left, limit - int(_contents(folder / usage) or 0) + cached)
    return {_CGROUP: max(left, 0.0)} if left < math.inf else {}


@cache
def _limited_cgroups(root: Path, own: Path) -> list[tuple[Path, int, str, str]]:
    """This process's cgroup and those above it: each folder, limit, file of its usage, and prefix of its counts."""
    found = []
    for line in _contents(own).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2
            mount, limit_file, usage_file, prefix = root, "memory.max", "memory.current", ""
        elif "memory" in controllers.split(","):
            mount, limit_file, usage_file = root / "memory", "memory.limit_in_bytes", "memory.usage_in_bytes"
            prefix = "total_"
        else:
            continue
        group = Path(path.lstrip("/"))
        for folder in (mount / part for part in (group, *group.parents)):
            # No limit is "max" in version 2, and nearly 2^63 in version 1.
            if (limit := _contents(folder / limit_file)).isdecimal() and int(limit) < 2**62:
                found.append((folder, int(limit), usage_file, prefix))
    return found


def _contents(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
