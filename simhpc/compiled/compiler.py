"""The parts of Numba that simhpc replaces, so that kernels compile, load and run sooner."""

from collections.abc import Callable
from typing import Any

from numba.core import ir, types
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.runtime import rtsys
from numba.core.typed_passes import NopythonRewrites


class KernelCache(FunctionCache):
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


@register_pass(mutates_CFG=False, analysis_only=False)
class _UnsignedIndices(FunctionPass):
    """Numba checks at each access to an array whether the index is negative, which is a tenth of a kernel's time."""

    _name = "simhpc_unsigned_indices"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        def unsigned(index: Any) -> Any:
            if isinstance(index, types.UniTuple):
                return types.UniTuple(unsigned(index.dtype), len(index))
            return types.uint64 if isinstance(index, types.Integer) else index

        for access, signature in list(state.calltypes.items()):
            is_by_variable = isinstance(access, ir.SetItem) or getattr(access, "op", "") == "getitem"
            if is_by_variable and signature and isinstance(signature.args[0], types.Array):
                array, index, *value = signature.args
                del state.calltypes[access]
                state.calltypes[access] = signature.replace(args=(array, unsigned(index), *value))
        return True


class KernelCompiler(Compiler):
    def define_pipelines(self) -> Any:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_UnsignedIndices, NopythonRewrites)
        passes.finalize()
        return [passes]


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


class InlinedCompiler(KernelCompiler):
    def __init__(self, typing_context: Any, target_context: Any, library: Any, *others: Any) -> None:
        super().__init__(typing_context, target_context, _InlinedLibrary(target_context.codegen(), "inlined"), *others)
