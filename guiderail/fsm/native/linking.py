"""Turns the LLVM code of kernels into machine code.

Left to itself, numba optimises and assembles every function together with all that it calls, which for a
deep call graph takes many minutes. Here a function is only translated, to a *fragment*. A *unit* is one
kernel with copies of the fragments that it reaches, optimised as one program. It calls other units by their
symbols, as one C file calls another.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import binding as llvm
from numba.core import codegen

SYMBOL_PREFIX = "kernel."


class Fragment(codegen.JITCodeLibrary):
    """One function's LLVM code, with neither machine code nor its callees."""

    def finalize(self) -> None:
        self._finalized = True

    def _optimize_functions(self, module: Any) -> None:
        """Most of what numba writes only moves values about. Drop that once, and not in every copy."""
        module.data_layout = self._codegen._data_layout
        builder = self._codegen._pass_builder()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, builder)

    def _get_module_for_linking(self) -> Any:
        return self._final_module


class Unit(codegen.JITCodeLibrary):
    """`load` is called with the symbol of each unit that this one calls, and must put it in the process."""

    def __init__(self, generator: Any, name: str, load: Callable[[str], None]) -> None:
        super().__init__(generator, name)
        self.enable_object_caching()
        self._load = load
        self.callees: list[str] = []

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        module = self._final_module
        exported = {function.name for function in self.get_defined_functions()}
        for library in self._reached():
            module.link_in(library._get_module_for_linking(), preserve=True)
        for function in self.get_defined_functions():
            if function.name not in exported:
                function.linkage = "internal"
        passes, builder = self._codegen._module_pass_manager()
        passes.run(module, builder)
        module.verify()
        declared = (function.name for function in module.functions if function.is_declaration)
        self.callees = [name for name in declared if name.startswith(SYMBOL_PREFIX)]
        for symbol in self.callees:
            self._load(symbol)
        self._finalize_final_module()

    def _reached(self) -> list[Any]:
        """Each library once. Those that numba compiled in its own way already hold their callees."""
        found = dict.fromkeys(self._linking_libraries)
        pending = list(found)
        while pending:
            library = pending.pop()
            for callee in library._linking_libraries if isinstance(library, Fragment) else ():
                if callee not in found:
                    found[callee] = None
                    pending.append(callee)
        return list(found)
