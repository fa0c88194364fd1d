"""Structs and growing vectors for kernels.

A numba array argument costs a reference count and seven machine words, and cannot grow. Here a kernel
gets one pointer to a struct with named fields, as in C, and its vectors grow by `realloc`.

Two rules keep that safe. Kernels hold the GIL, so no vector moves under another thread's feet. And a
pointer into a vector (a struct element, or a view) is not used after anything that may grow it.

With NUMBA_BOUNDSCHECK=1 every index into a vector is checked.
"""

from __future__ import annotations

import operator
import typing
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from struct import pack
from typing import Annotated, Any, NamedTuple, Protocol, TypeVar

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, imputils
from numba.core.typeconv.rules import default_type_manager
from numba.core.typing import templates
from numba.extending import NativeValue, intrinsic, models, overload, overload_method, register_model, unbox
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

T = TypeVar("T")

# Stored widths. Every integer is widened to 64 bits when read, so arithmetic has one type.
UInt8 = Annotated[int, types.uint8]
Int16 = Annotated[int, types.int16]
Int32 = Annotated[int, types.int32]
Ref = Annotated[T, "pointer"]  # a field that points to a struct, rather than holding it

Ints = Annotated[NDArray[np.int32], types.int32[::1]]
Longs = Annotated[NDArray[np.int64], types.int64[::1]]


class Struct:
    """Annotate fields in a subclass; kernels pass it by pointer. All zero bytes is a valid value."""


class Vec(Protocol[T]):
    """A growing array of integers, of structs (read by pointer) or of NamedTuples (read by value)."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int) -> T: ...
    def __setitem__(self, index: int, value: T) -> None: ...
    def append(self, value: T) -> None: ...
    def pop(self) -> T: ...

    def add(self) -> T:
        """Append a zeroed struct and return it."""

    def resize(self, length: int) -> None:
        """Shrink, or grow with zeros."""

    def load(self, data: bytes) -> None:
        """Append elements from their raw bytes."""

    def cells(self, start: int, stop: int) -> Ints:
        """View these elements' memory as 32-bit integers."""


def packed(values: Sequence[int]) -> bytes:
    """32-bit integers as `Vec.load` takes them; quicker to make than an array."""
    return pack(f"{len(values)}i", *values)


class _VecHeader(Struct):
    data: int
    length: int
    capacity: int  # in bytes


class _Field(NamedTuple):
    offset: int
    hint: Any


class Pointer(types.Type):
    """The numba type of a struct or, with an `element`, of a vector."""

    def __init__(self, struct: type, element: Any = None) -> None:
        self.struct, self.element = struct, element
        super().__init__(struct.__name__ if element is None else f"Vec[{_name(element)}]")

    @property
    def key(self) -> Any:
        return self.struct, self.name


# ---- layout


def _plain(hint: Any) -> tuple[Any, Any]:
    """Split an annotation into its type and its note."""
    return typing.get_args(hint)[:2] if typing.get_origin(hint) is Annotated else (hint, None)  # type: ignore[return-value]


def _name(hint: Any) -> str:
    base, note = _plain(hint)
    return str(note or base.__name__)


@cache
def numba_type(hint: Any) -> Any:
    """The type that a value with this annotation has inside a kernel."""
    base, note = _plain(hint)
    simple = {int: types.int64, bool: types.boolean, float: types.float64, type(None): types.none}
    if base in simple:
        return simple[base]
    if base is bytes:
        return types.Bytes(types.uint8, 1, "C", readonly=True)
    if isinstance(note, types.Type):
        return note
    if typing.get_origin(base) is tuple:
        return types.Tuple([numba_type(item) for item in typing.get_args(base)])
    if typing.get_origin(base) is Vec:
        return Pointer(_VecHeader, typing.get_args(base)[0])
    if issubclass(base, tuple):
        return types.NamedUniTuple(types.int64, len(base._fields), base)  # type: ignore[attr-defined]
    pointer = Pointer(base)
    default_type_manager.set_unsafe_convert(types.int64, pointer)  # Python passes addresses
    return pointer


def _embedded(hint: Any) -> type | None:
    """The struct that a field or element with this annotation holds in place, if it does."""
    kind = numba_type(hint)
    return kind.struct if isinstance(kind, Pointer) and _plain(hint)[1] is None else None


def size_of(hint: Any) -> int:
    """Bytes that a field or element takes. A NamedTuple's fields are stored in 32 bits."""
    base, note = _plain(hint)
    if struct := _embedded(hint):
        return _layout(struct)[1]
    if isinstance(note, types.Integer):
        return int(note.bitwidth) // 8
    return 4 * len(base._fields) if issubclass(base, tuple) else 8  # type: ignore[attr-defined]


@cache
def _layout(struct: type) -> tuple[dict[str, _Field], int]:
    fields, end, widest = {}, 0, 1
    for name, hint in typing.get_type_hints(struct, include_extras=True).items():
        size = size_of(hint)
        alignment = min(size & -size, 8)
        widest = max(widest, alignment)
        end += -end % alignment
        fields[name] = _Field(end, hint)
        end += size
    return fields, end + -end % widest


def vector_offsets(struct: type) -> Iterator[int]:
    """Where the header of every vector that a struct owns lies in it."""
    for offset, hint in _layout(struct)[0].values():
        if (inner := _embedded(hint)) is _VecHeader:
            yield offset
        elif inner:
            yield from (offset + more for more in vector_offsets(inner))


# ---- reading and writing, as LLVM code

_BYTE, _CELL, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _at(builder: Any, base: Any, offset: Any, stored: Any = _BYTE) -> Any:
    offset = _WORD(offset) if isinstance(offset, int) else offset
    return builder.bitcast(builder.gep(base, [offset]), stored.as_pointer())


def _read(context: Any, builder: Any, place: Any, hint: Any) -> Any:
    kind = numba_type(hint)
    if _embedded(hint):
        return place
    if isinstance(kind, Pointer):
        return builder.load(_at(builder, place, 0, _BYTE.as_pointer()))
    if isinstance(kind, types.NamedUniTuple):
        cells = (builder.load(_at(builder, place, 4 * i, _CELL)) for i in range(len(kind)))
        return context.make_tuple(builder, kind, [builder.sext(cell, _WORD) for cell in cells])
    stored = _plain(hint)[1] or kind
    value = builder.load(_at(builder, place, 0, context.get_value_type(stored)))
    return context.cast(builder, value, stored, kind)


def _write(context: Any, builder: Any, place: Any, hint: Any, value: Any, given: Any) -> None:
    kind = numba_type(hint)
    value = context.cast(builder, value, given, kind)
    if isinstance(kind, types.NamedUniTuple):
        for i, cell in enumerate(cgutils.unpack_tuple(builder, value)):
            builder.store(builder.trunc(cell, _CELL), _at(builder, place, 4 * i, _CELL))
        return
    if isinstance(_plain(hint)[1], types.Integer):
        value = context.cast(builder, value, kind, _plain(hint)[1])
    builder.store(value, _at(builder, place, 0, value.type))


def _element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vector, index = args[0], context.cast(builder, args[1], signature.args[1], types.int64)
    if config.BOUNDSCHECK:
        length = builder.load(_at(builder, vector, 8, _WORD))
        with builder.if_then(builder.icmp_unsigned(">=", index, length), likely=False):
            message = f"index out of bounds in {signature.args[0]}"
            context.call_conv.return_user_exc(builder, IndexError, (message,))
    data = builder.load(_at(builder, vector, 0, _BYTE.as_pointer()))
    return _at(builder, data, builder.mul(index, _WORD(size_of(signature.args[0].element))))


# ---- teaching numba


@register_model(Pointer)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Pointer) -> None:
        super().__init__(manager, kind, _BYTE.as_pointer())


@unbox(Pointer)
def _unbox_address(kind: Pointer, address: Any, context: Any) -> Any:
    return NativeValue(context.pyapi.long_as_voidptr(address))


@imputils.lower_cast(types.Integer, Pointer)
def _cast_address(context: Any, builder: Any, given: Any, kind: Pointer, address: Any) -> Any:
    return builder.inttoptr(address, _BYTE.as_pointer())


@templates.infer_getattr
class _Fields(templates.AttributeTemplate):
    key = Pointer

    def generic_resolve(self, kind: Pointer, name: str) -> Any:
        field = _layout(kind.struct)[0].get(name)
        return field and numba_type(field.hint)


@imputils.lower_getattr_generic(Pointer)
def _get_field(context: Any, builder: Any, kind: Pointer, base: Any, name: str) -> Any:
    offset, hint = _layout(kind.struct)[0][name]
    return _read(context, builder, _at(builder, base, offset), hint)


@imputils.lower_setattr_generic(Pointer)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    offset, hint = _layout(signature.args[0].struct)[0][name]
    _write(context, builder, _at(builder, args[0], offset), hint, args[1], signature.args[1])


@templates.infer_global(operator.getitem)
class _GetItem(templates.AbstractTemplate):
    def generic(self, args: Any, keywords: Any) -> Any:
        if isinstance(args[0], Pointer):
            return templates.signature(numba_type(args[0].element), args[0], types.int64)
        return None


@templates.infer_global(operator.setitem)
class _SetItem(templates.AbstractTemplate):
    def generic(self, args: Any, keywords: Any) -> Any:
        if isinstance(args[0], Pointer):
            return templates.signature(types.none, args[0], types.int64, numba_type(args[0].element))
        return None


@imputils.lower_builtin(operator.getitem, Pointer, types.Integer)
def _get_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _read(context, builder, _element(context, builder, signature, args), signature.args[0].element)


@imputils.lower_builtin(operator.setitem, Pointer, types.Integer, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    place = _element(context, builder, signature, args)
    _write(context, builder, place, signature.args[0].element, args[2], signature.args[2])
    return context.get_dummy_value()


_ADDRESS = types.int64
realloc = types.ExternalFunction("realloc", _ADDRESS(_ADDRESS, types.int64))
free = types.ExternalFunction("free", types.void(_ADDRESS))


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
def _reserve(context: Any, vector: Any, size: Any) -> Any:
    """Make room for `size` bytes, at least doubling."""

    def grow(header: Any, size: int) -> None:
        size = max(size, 2 * header.capacity, 256)
        data = realloc(header.data, size)
        if data == 0:
            raise MemoryError
        header.data, header.capacity = data, size

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        capacity = builder.load(_at(builder, args[0], 16, _WORD))
        with builder.if_then(builder.icmp_signed(">", args[1], capacity), likely=False):
            context.compile_internal(builder, grow, types.void(Pointer(_VecHeader), types.int64), args)

    return types.void(vector, types.int64), generate


@intrinsic
def _address_of(context: Any, data: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(data)(context, builder, args[0]).data, _WORD)

    return _ADDRESS(data), generate


_Method = Callable[..., Any]
_OPTIONS = {"_nrt": False, "forceinline": True}


def _method(name: str, **options: bool) -> Callable[[_Method], _Method]:
    return overload_method(Pointer, name, strict=False, jit_options=_OPTIONS | options)  # type: ignore[no-any-return]


@overload(len, strict=False, jit_options=_OPTIONS)
def _len(vector: Any) -> _Method | None:
    return (lambda vector: vector.length) if isinstance(vector, Pointer) else None


@_method("append")
def _append(vector: Any, value: Any) -> _Method:
    size = size_of(vector.element)

    def append(vector: Any, value: Any) -> None:
        length = vector.length
        _reserve(vector, (length + 1) * size)
        vector.length = length + 1
        vector[length] = value

    return append


@_method("pop")
def _pop(vector: Any) -> _Method:
    def pop(vector: Any) -> Any:
        value = vector[vector.length - 1]
        vector.length -= 1
        return value

    return pop


@_method("resize")
def _resize(vector: Any, length: Any) -> _Method:
    size = size_of(vector.element)

    def resize(vector: Any, length: int) -> None:
        if length > vector.length:
            _reserve(vector, length * size)
            zero_bytes(vector.data + vector.length * size, (length - vector.length) * size)
        vector.length = length

    return resize


@_method("add")
def _add(vector: Any) -> _Method:
    def add(vector: Any) -> Any:
        vector.resize(vector.length + 1)
        return vector[vector.length - 1]

    return add


@_method("load")
def _load(vector: Any, data: Any) -> _Method:
    size = size_of(vector.element)

    def load(vector: Any, data: bytes) -> None:
        end = vector.length * size
        _reserve(vector, end + len(data))
        copy_bytes(vector.data + end, _address_of(data), len(data))
        vector.length += len(data) // size

    return load


@_method("cells", _nrt=True)  # without its runtime, numba refuses to return an array
def _cells(vector: Any, start: Any, stop: Any) -> _Method:
    size = size_of(vector.element)
    return lambda vector, start, stop: view(vector.data + start * size, (stop - start) * size // 4, np.int32)
