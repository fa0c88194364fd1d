"""How kernels are declared, compiled and called.

A kernel has the one signature that its annotations give. It never recurses: deep input must not
overflow the C stack. `translation` says which parts of Python it may use.

An *entry* is a kernel that Python calls. Each entry and each large kernel is compiled and cached once, as
a unit (see `linking`). A small kernel is copied into every unit that calls it, where LLVM may inline it.

That takes numba's private compiler and linker classes, so pyproject.toml admits only the releases of numba
that have been tested.
"""

from __future__ import annotations

import dis
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property, update_wrapper
from types import CodeType, ModuleType
from typing import Any, TypeVar, cast

from numba import types
from numba.core import caching, compiler, funcdesc, imputils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typing import templates

from guiderail.fsm.native.cache import CacheFile, source_stamp
from guiderail.fsm.native.layout import numba_type
from guiderail.fsm.native.linking import SYMBOL_PREFIX, Fragment, Unit
from guiderail.fsm.native.notice import announce
from guiderail.fsm.native.translation import OPTIONS, Pipeline, translate

F = TypeVar("F", bound=Callable[..., Any])

# A kernel of more instructions than this is a unit. It is about 25 lines, beyond which LLVM seldom inlines
# a function, and beside which a call costs little.
_MOST_COPIED = 400

_by_symbol: dict[str, Kernel] = {}


class Kernel:
    def __init__(
        self, function: Any, *, is_inlined: bool = False, is_cold: bool = False, releases_gil: bool = False
    ) -> None:
        if function.__qualname__ != function.__name__:
            raise TypeError(f"{function.__qualname__} is not at the top of its module, so it has no symbol")
        update_wrapper(self, function)  # type: ignore[arg-type]
        self.function, self.releases_gil = function, releases_gil
        self.is_inlined, self.is_cold = is_inlined, is_cold
        self.symbol = f"{SYMBOL_PREFIX}{function.__module__}.{function.__name__}"
        _by_symbol[self.symbol] = self
        with suppress(OSError):  # stamp now: an upgrade may replace the files before this process compiles
            source_stamp(function.__module__)

    @cached_property
    def signature(self) -> Any:
        hints = typing.get_type_hints(self.function, include_extras=True)
        return numba_type(hints.pop("return"))(*map(numba_type, hints.values()))

    @cached_property
    def size(self) -> int:
        """Instructions of bytecode, with those of each callee that is copied in."""
        code = self.function.__code__
        copied = (callee for callee in kernels_named(code, self.function.__globals__) if not callee.is_unit)
        return sum(1 for _ in dis.get_instructions(code)) + sum(callee.size for callee in copied)

    @property
    def is_unit(self) -> bool:
        return self.is_cold or (not self.is_inlined and self.size > _MOST_COPIED)

    @cached_property
    def _numba_type_(self) -> Any:
        """What numba asks for when it meets this kernel in another."""

        @imputils.lower_builtin(self, types.VarArg(types.Any))
        def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
            signature = self.signature
            if not self.is_unit:
                return call(context, builder, self.function, signature, args, self.is_inlined)
            declared = funcdesc.ExternalFunctionDescriptor(self.symbol, signature.return_type, signature.args)
            context.declare_function(builder.module, declared).attributes.add("nounwind")
            return context.call_internal(builder, declared, signature, args)

        cpu_target.target_context.refresh()
        return types.Function(
            templates.make_concrete_template(self.function.__name__, self, [self.signature])
        )

    @cached_property
    def dispatcher(self) -> Any:
        options = OPTIONS | {"nogil": self.releases_gil}
        dispatcher = CPUDispatcher(self.function, targetoptions=options, pipeline_class=_EntryPipeline)
        with global_compiler_lock:
            dispatcher._cache = _EntryCache(self.function)
            dispatcher.compile(self.signature)
        dispatcher.disable_compile()
        return dispatcher


def kernels_named(code: CodeType, names: dict[str, Any]) -> Iterator[Kernel]:
    """The kernels that some code mentions, as `name` or `module.name`, given the global names."""
    value = None
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            value = names.get(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType):
            value = vars(value).get(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            value = None
        if isinstance(value, Kernel):
            yield value
            value = None


def call(
    context: Any, builder: Any, function: Any, signature: Any, args: Any, is_inlined: bool = True
) -> Any:
    """Generate a call of a copy of a Python function, as a kernel with this signature."""
    fragment, description = _fragment(function, signature, is_inlined)
    context.add_linking_libs([fragment])
    return context.call_internal(builder, description, signature, args)


@cache
def _fragment(function: Any, signature: Any, is_inlined: bool) -> tuple[Fragment, Any]:
    fragment = Fragment(cpu_target.target_context.codegen(), function.__name__)
    return fragment, translate(function, signature, fragment, is_inlined)


@cache
def load_unit(symbol: str) -> Any:
    """Put a large kernel's machine code in this process, from the cache or else by compiling it."""
    kernel, generator = _by_symbol[symbol], cpu_target.target_context.codegen()
    file = CacheFile(kernel.function.__module__, kernel.function.__name__)
    if (code := _read(file)) is not None:
        return generator.unserialize_library(code)
    unit = Unit(generator, symbol, load_unit)
    description = translate(kernel.function, kernel.signature, unit)
    unit.get_function(description.mangled_name).name = symbol  # numba's name differs between processes
    unit.finalize()
    file.write((unit.callees, unit.serialize_using_object_code()))
    return unit


def _read(file: CacheFile) -> Any:
    """A unit's cached code, with its callees loaded. If there is none, the caller is about to compile it."""
    if (found := file.read()) is None:
        announce(file.folders.writable)
        return None
    callees, code = found
    for symbol in callees:
        load_unit(symbol)
    return code


class _EntryPipeline(Pipeline):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = Unit(self.state.targetctx.codegen(), function.__name__, load_unit)
        return super().compile_extra(function)


class _EntryCache(caching.NullCache):
    """What a dispatcher asks before it compiles, and tells afterwards."""

    def __init__(self, function: Any) -> None:
        self._file = CacheFile(function.__module__, f"{function.__name__}.entry")

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        code = _read(self._file)
        return code and compiler.CompileResult._rebuild(context, *code)

    def save_overload(self, signature: Any, result: Any) -> None:
        self._file.write((result.library.callees, result._reduce()))


def kernel(function: F) -> F:
    """Mark a function as a kernel. Other kernels call it directly, and Python calls `entry(function)`."""
    return cast(F, Kernel(function))


def inline(function: F) -> F:
    """A small kernel on a hot path."""
    return cast(F, Kernel(function, is_inlined=True))


def cold(function: F) -> F:
    """A small kernel that is called from many places but seldom runs, and so is not worth copying."""
    return cast(F, Kernel(function, is_cold=True))


def without_gil(function: F) -> F:
    """A long kernel, during which other threads run. No other thread may use the structs that it is given."""
    return cast(F, Kernel(function, releases_gil=True))


def _checked_entry(kernel: F) -> F:
    """A kernel for Python to call, with an address for each struct. Arguments' types are checked."""
    return cast(F, cast(Kernel, kernel).dispatcher)


def _entry(kernel: F) -> F:
    """The same without the check, which is half the cost of a call."""
    return cast(F, cast(Kernel, kernel).dispatcher.get_overload(cast(Kernel, kernel).signature))


checked_entry = _checked_entry if typing.TYPE_CHECKING else cache(_checked_entry)
entry = _entry if typing.TYPE_CHECKING else cache(_entry)
