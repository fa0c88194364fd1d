"""Structs and growing vectors for kernels: how they are declared, and laid out in memory.

A numba array argument costs a reference count and seven machine words, and cannot grow. Here a kernel
gets one pointer to a struct with named fields, as in C, and its vectors grow by `realloc`.

Growing may move a vector, and two rules keep that safe. Kernels hold the GIL, so no other thread is reading
the vector when it moves. And a pointer into a vector (a struct element, or a view) is not used after
anything that may grow it.

No vector grows past 2 GB, so every index into one, and every count of its 32-bit cells, fits in 31 bits.

With NUMBA_BOUNDSCHECK=1 every index into a vector is checked.
"""

from __future__ import annotations

import typing
from collections.abc import Iterator, Sequence
from functools import cache
from struct import pack
from typing import Annotated, Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numba import types
from numba.core.typeconv.rules import default_type_manager
from numpy.typing import NDArray

T = TypeVar("T")

# Stored widths. Every integer is widened to 64 bits when read, so arithmetic has one type.
UInt8 = Annotated[int, types.uint8]
Int16 = Annotated[int, types.int16]
Int32 = Annotated[int, types.int32]
Ref = Annotated[T, "pointer"]  # a field that points to a struct, rather than holding it
Alias = Annotated[int, "alias"]  # another name for the field before it, like a member of a C union

Ints = Annotated[NDArray[np.int32], types.int32[::1]]
Longs = Annotated[NDArray[np.int64], types.int64[::1]]

_BUILT_IN = {int: types.int64, bool: types.boolean, float: types.float64, type(None): types.none}
_BUILT_IN |= {bytes: types.Bytes(types.uint8, 1, "C", readonly=True), range: types.range_state64_type}


class Struct:
    """Annotate fields in a subclass; kernels pass it by pointer. All zero bytes is a valid value."""


class Vec(Protocol[T]):
    """A growing array of integers, of structs (read by pointer) or of NamedTuples (read by value)."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int) -> T: ...
    def __setitem__(self, index: int, value: T) -> None: ...
    def append(self, value: T) -> None: ...
    def pop(self) -> T: ...
    def clear(self) -> None: ...

    def extend(self, other: Vec[T], start: int, stop: int) -> None:
        """Append `other[start:stop]`."""

    def intern(self, interner: Struct, tag: int) -> tuple[int, bool]:
        """Number the elements appended since the last call, and say if they are new (see tables.py)."""

    def add(self) -> T:
        """Append a zeroed struct and return it."""

    def resize(self, length: int) -> None:
        """Shrink, or grow with zeros."""

    def load(self, data: bytes) -> None:
        """Append elements from their raw bytes."""

    def copy(self, other: Vec[T], length: int) -> None:
        """Become a copy of the first elements of another vector."""

    def cells(self, start: int, stop: int) -> Ints:
        """View these elements' memory as 32-bit integers."""


def packed(values: Sequence[int]) -> bytes:
    """32-bit integers as `Vec.load` takes them; quicker to make than an array."""
    return pack(f"{len(values)}i", *values)


class VecHeader(Struct):
    data: int
    length: int
    capacity: int  # in bytes
    loss_flag: int  # the address of a word to set if the vector cannot grow, or 0 (see owner.py)


PREFIX = 16  # bytes before a struct that Python holds: the address of its loss flag, and a zero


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
        return self.struct, self.element


def split_note(hint: Any) -> tuple[Any, Any]:
    """Split `Annotated[base, note]` into its two parts. Any other annotation has the note None."""
    return typing.get_args(hint)[:2] if typing.get_origin(hint) is Annotated else (hint, None)


def _name(hint: Any) -> str:
    base, note = split_note(hint)
    return str(note or base.__name__)


@cache
def numba_type(hint: Any) -> Any:
    """The type that a value with this annotation has inside a kernel."""
    base, note = split_note(hint)
    if base in _BUILT_IN:
        return _BUILT_IN[base]
    if isinstance(note, types.Type):
        return note
    if typing.get_origin(base) is tuple:
        return types.Tuple([numba_type(item) for item in typing.get_args(base)])
    if typing.get_origin(base) is Vec:
        return Pointer(VecHeader, typing.get_args(base)[0])
    if issubclass(base, tuple):
        return types.NamedUniTuple(types.int64, len(base._fields), base)
    pointer = Pointer(base)
    default_type_manager.set_unsafe_convert(types.int64, pointer)  # Python passes addresses
    return pointer


def embedded(hint: Any) -> type | None:
    """The struct that a field or element with this annotation holds in place, if it does."""
    kind = numba_type(hint)
    return kind.struct if isinstance(kind, Pointer) and split_note(hint)[1] is None else None


def size_of(hint: Any) -> int:
    """Bytes that a field or element takes. A NamedTuple's fields are stored in 32 bits."""
    base, note = split_note(hint)
    if struct := embedded(hint):
        return layout(struct)[1]
    if isinstance(note, types.Integer):
        return int(note.bitwidth) // 8
    return 4 * len(base._fields) if issubclass(base, tuple) else 8


@cache
def layout(struct: type) -> tuple[dict[str, _Field], int]:
    """A struct's fields by name, and its size. Fields are aligned as in C."""
    fields, end, widest = {}, 0, 1
    for name, hint in typing.get_type_hints(struct, include_extras=True).items():
        if hint != Alias:
            size = size_of(hint)
            alignment = min(size & -size, 8)
            widest = max(widest, alignment)
            field = _Field(end + -end % alignment, hint)
            end = field.offset + size
        fields[name] = field
    return fields, end + -end % widest


def vectors_of(struct: type) -> Iterator[tuple[int, int]]:
    """For each vector that a struct owns, the offset of its header and the size of an element."""
    for offset, hint in layout(struct)[0].values():
        if (inner := embedded(hint)) is VecHeader:
            yield offset, size_of(numba_type(hint).element)
        elif inner:
            yield from ((offset + more, size) for more, size in vectors_of(inner))
