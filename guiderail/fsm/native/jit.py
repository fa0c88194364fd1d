"""How kernels are compiled, cached and called.

A kernel has the one signature that its annotations give. It is compiled, or read from the cache, when
first needed. It never recurses: deep input must not overflow the C stack.
"""

from __future__ import annotations

import hashlib
import re
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numba import config, types
from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from guiderail.fsm.native.memory import Longs, Struct, free, numba_type, realloc, size_of, vector_offsets, view, zero_bytes

F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S", bound=Struct)

_IMPORT = re.compile(rb"^from (guiderail[\w.]*) import", re.MULTILINE)


@cache
def _source_stamp(module: str) -> bytes:
    """A digest of a module and of all it imports, since a kernel's code includes its callees'."""
    source = Path(sys.modules[module].__file__ or "").read_bytes()
    imported = (_source_stamp(name.decode()) for name in _IMPORT.findall(source))
    return hashlib.sha256(b"".join((source, *imported))).digest()


class _Cache(caching.FunctionCache):
    """numba's cache, in the first writable folder that it knows, but fresh by content and not by date."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        name = f"{function.__module__}.{function.__name__}.{sys.implementation.cache_tag}"
        name += ".checked" if config.BOUNDSCHECK else ""
        self._cache_file = caching.IndexDataCacheFile(self._cache_path, name, _source_stamp(function.__module__))

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # a full disk costs the next process time, nothing more
            super().save_overload(signature, result)


class _Kernel(CPUDispatcher):
    def prepare(self) -> Any:
        """Compile or load the declared signature, and return its unchecked entry point."""
        with global_compiler_lock:
            if not self.overloads:
                with suppress(RuntimeError, OSError):  # no folder is writable: compile in every process
                    self._cache = _Cache(self.py_func)
                hints = typing.get_type_hints(self.py_func, include_extras=True)
                result = numba_type(hints.pop("return"))
                # Nothing here is counted by reference, but numba needs its runtime to return an array.
                self.targetoptions["_nrt"] = isinstance(result, types.Array)
                self.compile(result(*map(numba_type, hints.values())))
                self.disable_compile()
            return next(iter(self.overloads.values())).entry_point

    def get_call_template(self, args: Any, keywords: Any) -> Any:
        self.prepare()
        return super().get_call_template(args, keywords)

    def _compile_for_args(self, *args: Any, **keywords: Any) -> Any:
        self.prepare()
        return self


def _decorator(**options: bool) -> Callable[[F], F]:
    common = {"nopython": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return lambda function: cast(F, _Kernel(function, targetoptions=common | options))


def kernel(function: F) -> F:
    """A kernel that only other kernels call."""
    return _decorator(no_cpython_wrapper=True)(function)


def inline(function: F) -> F:
    """A small kernel on a hot path."""
    return _decorator(no_cpython_wrapper=True, forceinline=True)(function)


def entry(function: F) -> F:
    """A kernel that Python calls too, with an address for each struct. Argument types are checked."""
    return _decorator()(function)


def unchecked(function: F) -> F:
    """An entry without the check of its arguments' types, which is half the cost of a call."""
    return cast(F, _entry_point(function))


@cache
def _entry_point(function: _Kernel) -> Any:
    return function.prepare()


class Owner(Generic[S]):
    """Holds a zeroed struct, and frees it and its vectors when it goes."""

    __slots__ = ("_vectors", "data")

    def __init__(self, struct: type[S]) -> None:
        size, self._vectors = _measure(struct)
        self.data = cast(S, _allocate(size))

    @property
    def nbytes(self) -> int:
        """The memory that the struct's vectors hold."""
        return _footprint(cast(int, self.data), self._vectors)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing() and hasattr(self, "data"):
            _release(cast(int, self.data), self._vectors)


@cache
def _measure(struct: type) -> tuple[int, Longs]:
    unchecked(_release)  # a finalizer may run anywhere, also where numba cannot start compiling
    return size_of(struct), np.fromiter(vector_offsets(struct), np.int64)


@entry
def _allocate(size: int) -> int:
    address: int = realloc(0, size)
    if address == 0:
        raise MemoryError
    zero_bytes(address, size)
    return address


@entry
def _footprint(address: int, vectors: Longs) -> int:
    total = 0
    for offset in vectors:
        _, _, capacity = view(address + offset, 3, np.int64)
        total += capacity
    return total


@entry
def _release(address: int, vectors: Longs) -> None:
    for offset in vectors:
        data, _, _ = view(address + offset, 3, np.int64)
        free(data)
    free(address)
