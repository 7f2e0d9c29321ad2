"""How simhpc uses Numba. Every kernel also runs as plain Python, under NUMBA_DISABLE_JIT=1."""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, event
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.extending import intrinsic, overload

from simhpc.caches import is_writable, scratch_folder, user_folder
from simhpc.memory import COMPILER, check_room_for

Function = TypeVar("Function", bound=Callable[..., Any])
# Keeps a variable to one integer type, whatever the width of the array that it was read from.
as_int64 = cast(Callable[[Any], int], np.int64)

# Numba drops a cached kernel when its own file changes, but not when a file of the kernels that it calls does.
# A checksum of those files is therefore part of every kernel's name.
_PATTERNS = (
    *("compiled.py", "engine/*.py", "machine/routes.py", "machine/topologies/*.py", "program/sorting.py"),
    *("runtime/causes/chains.py", "runtime/mpi/replay/matching.py", "formats/traces/characters.py"),
)
_CALLED_FILES = [path for pattern in _PATTERNS for path in sorted(Path(__file__).parent.glob(pattern))]
_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in _CALLED_FILES))
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def _can_cache() -> bool:
    """Numba tries NUMBA_CACHE_DIR, the package's folder and the user's cache folder. Failing those, it gets another."""
    config: Any = numba.config
    chosen = config.CACHE_DIR and os.path.abspath(config.CACHE_DIR)
    if any(map(is_writable, (chosen, Path(__file__).with_name("__pycache__"), user_folder("cache", "numba")))):
        return True
    config.CACHE_DIR = scratch_folder() or ""
    return bool(config.CACHE_DIR)


class _KernelCache(FunctionCache):
    """Numba's own cache first imports the whole compiler and SciPy's BLAS, which takes longer than a small run.

    Compiled code needs at most Numba's runtime. If there is none to load, compiling imports the rest.
    """

    class _impl_class(CompileResultCacheImpl):
        def reduce(self, cres: Any) -> Any:
            """Loading a function's environment imports its module, and is needed only for its constants."""
            *parts, environments = super().reduce(cres)
            return *parts, tuple(environment for environment in environments if environment.consts)

    def __init__(self, function: Callable[..., Any], makes_arrays: bool) -> None:
        super().__init__(function)
        self._makes_arrays = makes_arrays

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if self._makes_arrays:
            rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


class _InlinedLibrary(JITCodeLibrary):
    """Numba optimises each function with all that it calls, and makes machine code of it, at every level of calls.

    For a function that is only ever inlined that is wasted, and would be half of the time that compiling takes.
    """

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in (self._shared_module, "linkonce_odr"), (self._final_module, "available_externally"):
            for function in module.functions:
                if not function.is_declaration and function.linkage.name in ("external", "linkonce_odr"):
                    function.linkage = linkage


class _InlinedCompiler(Compiler):
    def __init__(self, typing_context: Any, target_context: Any, library: Any, *others: Any) -> None:
        super().__init__(typing_context, target_context, _InlinedLibrary(target_context.codegen(), "inlined"), *others)


def _cached(function: Function, makes_arrays: bool) -> Function:
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    compiled = cast(Any, numba.njit)(nogil=True, _nrt=makes_arrays, **_OPTIONS)(function)
    if compiled is not function and _can_cache():
        compiled._cache = _KernelCache(function, makes_arrays)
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
    options: Any = _OPTIONS | {"_nrt": False, "forceinline": True, "pipeline_class": _InlinedCompiler}
    overload(called, options, strict=False)(lambda *args, **kwargs: body)
    return called


def highest_bit(value: Any) -> int:
    """The position of the highest one bit of a positive int64."""
    return int(value).bit_length() - 1


def lowest_bit(value: Any) -> int:
    return highest_bit(int(value) & -int(value))


def prefetch(array: Any, index: Any) -> None:
    """Ask the processor to fetch `array.flat[index]` into its cache. An index out of range does no harm."""


@intrinsic
def _llvm_prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        offset = context.cast(builder, arguments[1], index, numba.int64)
        address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # to read, into every level, as data

    return numba.void(array, index), generate


# Compiled, each of the three is one instruction.
_leading, _trailing, _fetch = cast(Any, (leading_zeros, trailing_zeros, _llvm_prefetch))
overload(highest_bit, inline="always")(lambda value: lambda value: 63 - _leading(value))
overload(lowest_bit, inline="always")(lambda value: lambda value: _trailing(value))
overload(prefetch, inline="always")(lambda array, index: lambda array, index: _fetch(array, index))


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
