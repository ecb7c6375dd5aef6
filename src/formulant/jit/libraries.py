"""Compile a routine to LLVM IR only, which the kernels that call it optimize and assemble.

Numba does all that for every function, and again for each caller with its callees linked in, which
takes more than twice as long for call graphs as deep as these.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

# These passes look for comprehensions, closures and array expressions, which no routine has.
_SKIPPED_PASSES = (InlineClosureLikes, NopythonRewrites)


class RoutineCompiler(Compiler):
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in _SKIPPED_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, func: Any) -> Any:
        self.state.library = _RoutineLibrary(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


class _RoutineLibrary(JITCodeLibrary):
    """Has no machine code, so no function or environment has an address."""

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, environment: None)

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
