"""How simhpc uses Numba. Every kernel also runs as plain Python, under NUMBA_DISABLE_JIT=1.

In a kernel, only an index that is a constant may count from the end of an array.
"""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import overload

from simhpc.caches import is_writable, scratch_folder, user_folder
from simhpc.compiled.compiler import InlinedCompiler, KernelCache, KernelCompiler
from simhpc.memory import COMPILER, check_room_for

Function = TypeVar("Function", bound=Callable[..., Any])
# Keeps a variable to one integer type, whatever the width of the array that it was read from.
as_int64 = cast(Callable[[Any], int], np.int64)

# Numba drops a cached kernel when its own file changes, but not when a file of the kernels that it calls does.
# A checksum of those files is therefore part of every kernel's name.
_PATTERNS = (
    *("compiled/*.py", "engine/*.py", "machine/routes.py", "machine/topologies/*.py", "program/sorting.py"),
    *("runtime/causes/chains.py", "runtime/mpi/replay/matching.py", "formats/traces/characters.py"),
)
_PACKAGE = Path(__file__).parents[1]
_CALLED_FILES = [path for pattern in _PATTERNS for path in sorted(_PACKAGE.glob(pattern))]
_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in _CALLED_FILES))
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def _can_cache() -> bool:
    """Numba tries NUMBA_CACHE_DIR, the package's folder and the user's cache folder. Failing those, it gets another."""
    config: Any = numba.config
    chosen = config.CACHE_DIR and os.path.abspath(config.CACHE_DIR)
    if any(map(is_writable, (chosen, _PACKAGE / "__pycache__", user_folder("cache", "numba")))):
        return True
    config.CACHE_DIR = scratch_folder() or ""
    return bool(config.CACHE_DIR)


def _cached(function: Function, makes_arrays: bool) -> Function:
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    compiled = cast(Any, numba.njit)(nogil=True, _nrt=makes_arrays, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    if compiled is not function and _can_cache():
        compiled._cache = KernelCache(function, makes_arrays)
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """A compiled function that Python calls. It is cached on disk, and leaves other threads free to run."""
    return _cached(function, makes_arrays=True)


def hot_kernel(function: Function) -> Function:
    """A kernel that makes no arrays, and so goes without Numba's atomic reference counts."""
    return _cached(function, makes_arrays=False)


def inline_kernel(function: Function) -> Function:
    """A hot kernel that other kernels call too. It is inlined, as a call would copy every array of its named tuples."""
    compiled = hot_kernel(function)

    @wraps(function)
    def from_python(*arguments: Any, **keywords: Any) -> Any:
        return compiled(*arguments, **keywords)

    return cast(Function, _inlined(from_python, function))


def jit_inline(function: Function) -> Function:
    """An inlined function that only kernels call. From Python it runs uncompiled, so no wrapper is compiled."""
    return _inlined(function, function)


def _inlined(called: Function, body: Callable[..., Any]) -> Function:
    options: Any = _OPTIONS | {"_nrt": False, "forceinline": True, "pipeline_class": InlinedCompiler}
    overload(called, options, strict=False)(lambda *args, **kwargs: body)
    return called


def records(dtype: np.dtype, count: int) -> Any:
    """Zeroed records whose fields are attributes, the first at the start of a cache line."""
    raw = np.zeros(count * dtype.itemsize + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + count * dtype.itemsize].view(dtype).view(np.recarray)


def record_type(**fields: type) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


def cache_line_type(**fields: type) -> np.dtype:
    """A record that is padded to a whole cache line, so that none lies across two."""
    return np.dtype({"names": list(fields), "formats": list(fields.values()), "itemsize": 64}, align=True)


@contextmanager
def when_compiling(announce: Callable[[], None]) -> Iterator[None]:
    """Call `announce` once, if any kernel has to be compiled in this block and memory allows it."""

    class Listener(event.Listener):
        announced = False

        def on_start(self, _: event.Event) -> None:
            if not self.announced:
                check_room_for(COMPILER, "compiling the simulator, which happens once,")
                self.announced = True
                announce()

        def on_end(self, _: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
