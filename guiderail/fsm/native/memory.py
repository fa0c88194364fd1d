"""Raw memory for kernels, and the methods of vectors."""

from __future__ import annotations

import mmap
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, get_type_hints

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, imputils
from numba.core.typing import templates
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from guiderail.fsm.native.jit import call, cold
from guiderail.fsm.native.layout import (
    Ints,
    Pointer,
    T,
    Vec,
    VecHeader,
    numba_type,
    size_of,
)

_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_ADDRESS = types.int64
realloc = types.ExternalFunction("realloc", _ADDRESS(_ADDRESS, types.int64))
free = types.ExternalFunction("free", types.void(_ADDRESS))
madvise = types.ExternalFunction("madvise", types.int32(_ADDRESS, types.int64, types.int32))

# glibc may take a block of up to 32 MB from its heap, where outgrown vectors leave holes that stay resident.
# A larger one is mapped: it costs only the pages in use, grows without a copy, and goes back when freed.
_LARGE, _ALWAYS_MAPPED = 2 << 20, 33 << 20
_MOST_BYTES = 2**31 - 1
# A step reads a few scattered cells of large tables, and with small pages each read also misses the TLB. So
# those tables ask Linux for huge pages, as numpy's large arrays do.
_HAS_HUGE_PAGES, _MADV_HUGEPAGE, _PAGE = sys.platform == "linux", 14, mmap.PAGESIZE

NO_FLAG = 0  # in place of the address of a loss flag (see owner.py)

_METHODS: dict[str, Callable[..., Any]] = {}


@intrinsic
def view(context: Any, address: Any, length: Any, dtype: Any) -> Any:
    """Memory as an array that owns nothing."""
    kind = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        size = _WORD(kind.dtype.bitwidth // 8)
        data = builder.inttoptr(args[0], array.data.type)
        populate_array(array, data, shape=[args[1]], strides=[size], itemsize=size, meminfo=None)
        return array._getvalue()

    return kind(_ADDRESS, types.int64, dtype), generate


@intrinsic
def zero_bytes(context: Any, address: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(args[0], _BYTE.as_pointer()), args[1], 0)

    return types.void(_ADDRESS, types.int64), generate


@intrinsic
def copy_bytes(context: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (builder.inttoptr(address, _BYTE.as_pointer()) for address in args[:2])
        cgutils.raw_memmove(builder, target, source, args[2], 1)

    return types.void(_ADDRESS, _ADDRESS, types.int64), generate


@intrinsic
def _address_of(context: Any, data: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(data)(context, builder, args[0]).data, _WORD)

    return _ADDRESS(data), generate


@intrinsic
def element_size(context: Any, vector: Any) -> Any:
    return types.int64(vector), lambda *_: _WORD(size_of(vector.element))


@intrinsic
def _header(context: Any, vector: Any) -> Any:
    return numba_type(VecHeader)(vector), lambda context, builder, signature, args: args[0]


@cold
def _grow(header: VecHeader, size: int) -> None:
    """Raise the capacity to `size` bytes or more, and double it if that is within `_MOST_BYTES`."""
    capacity = min(max(size, 2 * header.capacity, 256), _MOST_BYTES)
    if capacity > _LARGE:
        capacity = max(capacity, _ALWAYS_MAPPED)
    data = realloc(header.data, capacity) if size <= capacity else 0
    if data == 0:
        if header.loss_flag != NO_FLAG:
            view(header.loss_flag, 1, np.int64)[0] = 1
        raise MemoryError("a table could not grow: memory ran out, or it would pass 2 GB")
    if _HAS_HUGE_PAGES and capacity > _LARGE:
        madvise(data - data % _PAGE, capacity + data % _PAGE, _MADV_HUGEPAGE)
    header.data, header.capacity = data, capacity


def vector_method(function: Callable[..., Any]) -> None:
    """Make `_name` the method `name` of every vector. In its annotations, T is the vector's element."""
    _METHODS[function.__name__.lstrip("_")] = function

    @imputils.lower_builtin(function, Pointer, types.VarArg(types.Any))
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call(context, builder, function, signature.as_function(), args)


@vector_method
def _append(vector: Any, value: T) -> None:
    length = vector.length
    if (length + 1) * element_size(vector) > vector.capacity:
        _grow(_header(vector), (length + 1) * element_size(vector))
    vector.length = length + 1
    vector[length] = value


@vector_method
def _extend(vector: Any, other: Vec[T], start: int, stop: int) -> None:
    for i in range(start, stop):
        vector.append(other[i])


@vector_method
def _pop(vector: Any) -> T:  # type: ignore[type-var]
    value: T = vector[vector.length - 1]
    vector.length -= 1
    return value


@vector_method
def _resize(vector: Any, length: int) -> None:
    size = element_size(vector)
    if length > vector.length:
        if length * size > vector.capacity:
            _grow(_header(vector), length * size)
        zero_bytes(vector.data + vector.length * size, (length - vector.length) * size)
    vector.length = length


@vector_method
def _clear(vector: Any) -> None:
    vector.length = 0


@vector_method
def _add(vector: Any) -> T:  # type: ignore[type-var]
    vector.resize(vector.length + 1)
    return vector[vector.length - 1]  # type: ignore[no-any-return]


@vector_method
def _load(vector: Any, data: bytes) -> None:
    start = vector.length
    vector.resize(start + len(data) // element_size(vector))
    copy_bytes(vector.data + start * element_size(vector), _address_of(data), len(data))


@vector_method
def _copy(vector: Any, other: Vec[T], length: int) -> None:
    if length * element_size(vector) > vector.capacity:
        _grow(_header(vector), length * element_size(vector))
    copy_bytes(vector.data, _header(other).data, length * element_size(vector))
    vector.length = length


@vector_method
def _cells(vector: Any, start: int, stop: int) -> Ints:
    size = element_size(vector)
    return view(vector.data + start * size, (stop - start) * size // 4, np.int32)  # type: ignore[no-any-return]


@templates.infer_getattr
class _Methods(templates.AttributeTemplate):
    key = Pointer

    def generic_resolve(self, kind: Pointer, name: str) -> Any:
        return _bound_method(kind, name) if kind.element is not None and name in _METHODS else None


@cache
def _bound_method(kind: Pointer, name: str) -> Any:
    _, *hints = get_type_hints(_METHODS[name], include_extras=True).values()
    generic: dict[Any, Any] = {T: numba_type(kind.element), Vec[T]: kind}  # type: ignore[valid-type]
    *arguments, result = (generic.get(hint) or numba_type(hint) for hint in hints)
    signature = templates.signature(result, *arguments, recvr=kind)
    return types.BoundFunction(templates.make_concrete_template(name, _METHODS[name], [signature]), kind)
