"""Translates a kernel from Python to LLVM, with only those passes of numba that kernels need."""

from __future__ import annotations

from typing import Any

from numba import types
from numba.core import compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target

OPTIONS = {"nopython": True, "_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.IRLegalization,
    typed_passes.AnnotateTypes,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class Pipeline(compiler.CompilerBase):
    """Kernels have no closures, comprehensions, `with` blocks or arithmetic on whole arrays."""

    def define_pipelines(self) -> list[Any]:
        passes = PassManager("kernel")
        for step in _PASSES:
            passes.add_pass(step)
        passes.finalize()
        return [passes]


def translate(function: Any, signature: Any, library: Any, is_inlined: bool = False) -> Any:
    """Add the function's code to the library, and return numba's description of it."""
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(
        flags, OPTIONS | {"no_cpython_wrapper": True, "forceinline": is_inlined}
    )
    flags.no_compile = True
    # No kernel counts references, but numba needs its runtime to return an array.
    flags.nrt = isinstance(signature.return_type, types.Array)
    contexts = cpu_target.typing_context, cpu_target.target_context
    pipeline = Pipeline(*contexts, library, signature.args, signature.return_type, flags, {})
    return pipeline.compile_extra(function).fndesc
