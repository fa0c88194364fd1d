"""How kernels are compiled, cached and called.

A kernel has the one signature that its annotations give. It never recurses: deep input must not
overflow the C stack.

Left to itself, numba optimises and assembles every function together with all that it calls, which for
a deep call graph takes minutes. So a kernel is only translated to LLVM here, and an *entry*, which is a
kernel that Python calls, links what it needs and is optimised and cached as one program.

That takes numba's private linker and cache classes, so pyproject.toml admits only the releases of numba
that have been tested.
"""

from __future__ import annotations

import hashlib
import pickle
import re
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import config, types
from numba.core import caching, codegen, compiler, imputils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typing import templates

from guiderail.fsm.native.layout import numba_type

F = TypeVar("F", bound=Callable[..., Any])

_IMPORT = re.compile(r"^(?:from|import) ([\w.]+)(?: import ([\w, ]+|\([^)]*\)))?", re.MULTILINE)
_DAMAGE = EOFError, pickle.UnpicklingError
_OPTIONS = {"nopython": True, "_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}


class _Fragment(codegen.JITCodeLibrary):
    """One function's LLVM code, with neither machine code nor its callees."""

    def finalize(self) -> None:
        self._finalized = True

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _Whole(codegen.JITCodeLibrary):
    """An entry's code, into which each fragment that it reaches is linked once."""

    def finalize(self) -> None:
        found = dict.fromkeys(self._linking_libraries)
        pending = list(found)
        while pending:
            library = pending.pop()
            for callee in library._linking_libraries if isinstance(library, _Fragment) else ():
                if callee not in found:
                    found[callee] = None
                    pending.append(callee)
        self._linking_libraries: list[Any] = []
        exported = {function.name for function in self.get_defined_functions()}
        for library in found:
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        for function in self.get_defined_functions():
            if function.name not in exported:
                function.linkage = "internal"
        super().finalize()


class _EntryCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Whole(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


@cache
def _translate(function: Any, signature: Any, is_inlined: bool) -> Any:
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(
        flags, _OPTIONS | {"no_cpython_wrapper": True, "forceinline": is_inlined}
    )
    flags.no_compile = True
    # No kernel counts references, but numba needs its runtime to return an array.
    flags.nrt = isinstance(signature.return_type, types.Array)
    library = _Fragment(cpu_target.target_context.codegen(), function.__name__)
    contexts = cpu_target.typing_context, cpu_target.target_context
    return compiler.compile_extra(
        *contexts, function, signature.args, signature.return_type, flags, {}, library
    )


def call(
    context: Any, builder: Any, function: Any, signature: Any, args: Any, is_inlined: bool = True
) -> Any:
    """Generate a call of a Python function, as a kernel with this signature."""
    result = _translate(function, signature, is_inlined)
    context.add_linking_libs([result.library])
    return context.call_internal(builder, result.fndesc, signature, args)


@cache
def _source_stamp(module: str) -> bytes:
    """A digest of a module and all it imports from its package: an entry's code includes its callees'."""
    source = Path(sys.modules[module].__file__ or "").read_text("utf-8")
    digest = hashlib.sha256(source.encode())
    for origin, names in _IMPORT.findall(source):
        if origin.startswith(module.partition(".")[0] + "."):
            for name in re.findall(r"(\w+)(?: as \w+)?", names) or [""]:
                digest.update(_import_stamp(origin, name))
    return digest.digest()


def _import_stamp(origin: str, name: str) -> bytes:
    """What `from origin import name` can put into a kernel.

    An integer brings only its value, so that editing one constant of limits.py compiles again only the
    kernels that depend on it. Anything else brings the source of a module.
    """
    if type(value := getattr(sys.modules.get(origin), name, None)) is int:
        return b"%d," % value
    return _source_stamp(f"{origin}.{name}" if f"{origin}.{name}" in sys.modules else origin)


class _Index(caching.IndexDataCacheFile):
    def _load_index(self) -> Any:
        """numba unpickles an index before it checks the stamp, and a stale one may name a lost struct."""
        with suppress(ImportError, AttributeError, *_DAMAGE):
            return super()._load_index()
        return {}

    def load(self, key: Any) -> Any:
        """A file that was cut short, as by a full disk or a power cut, counts as missing."""
        with suppress(*_DAMAGE):
            return super().load(key)


class _Cache(caching.FunctionCache):
    """numba's cache, in its usual folder, but invalidated by `_source_stamp` instead of a file's date."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        name = f"{function.__module__}.{function.__name__}.{sys.implementation.cache_tag}"
        name += ".checked" if config.BOUNDSCHECK else ""
        self._cache_file = _Index(self._cache_path, name, _source_stamp(function.__module__))

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # a full disk costs the next process time, nothing more
            super().save_overload(signature, result)


class _Kernel:
    def __init__(self, function: Any, *, is_inlined: bool = False, releases_gil: bool = False) -> None:
        update_wrapper(self, function)  # type: ignore[arg-type]
        self.function, self.is_inlined, self.releases_gil = function, is_inlined, releases_gil
        with suppress(OSError):  # stamp now: an upgrade may replace the files before this process compiles
            _source_stamp(function.__module__)

    @cached_property
    def signature(self) -> Any:
        hints = typing.get_type_hints(self.function, include_extras=True)
        return numba_type(hints.pop("return"))(*map(numba_type, hints.values()))

    @cached_property
    def _numba_type_(self) -> Any:
        """What numba asks for when it meets this kernel in another."""

        @imputils.lower_builtin(self, types.VarArg(types.Any))
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return call(context, builder, self.function, self.signature, args, self.is_inlined)

        cpu_target.target_context.refresh()
        return types.Function(
            templates.make_concrete_template(self.function.__name__, self, [self.signature])
        )

    @cached_property
    def dispatcher(self) -> Any:
        options = _OPTIONS | {"nogil": self.releases_gil}
        dispatcher = CPUDispatcher(self.function, targetoptions=options, pipeline_class=_EntryCompiler)
        with suppress(RuntimeError, OSError):  # no folder is writable: compile in every process
            dispatcher._cache = _Cache(self.function)
        with global_compiler_lock:
            dispatcher.compile(self.signature)
        dispatcher.disable_compile()
        return dispatcher


def kernel(function: F) -> F:
    """Mark a function as a kernel. Other kernels call it directly, and Python calls `entry(function)`."""
    return cast(F, _Kernel(function))


def inline(function: F) -> F:
    """A small kernel on a hot path."""
    return cast(F, _Kernel(function, is_inlined=True))


def without_gil(function: F) -> F:
    """A long kernel, during which other threads run. No other thread may use the structs that it is given."""
    return cast(F, _Kernel(function, releases_gil=True))


def checked_entry(kernel: F) -> F:
    """A kernel for Python to call, with an address for each struct. Arguments' types are checked."""
    return cast(F, cast(_Kernel, kernel).dispatcher)


def _entry(kernel: F) -> F:
    """The same without the check, which is half the cost of a call."""
    return cast(F, cast(_Kernel, kernel).dispatcher.get_overload(cast(_Kernel, kernel).signature))


entry = _entry if typing.TYPE_CHECKING else cache(_entry)
