"""Teaches numba to read and write the fields of structs and the elements of vectors."""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, imputils
from numba.core.typing import templates
from numba.extending import NativeValue, box, models, register_model, unbox

from guiderail.fsm.native.layout import (
    PREFIX,
    Pointer,
    VecHeader,
    embedded,
    layout,
    numba_type,
    size_of,
    split_note,
)

LOST = "memory ran out while this machine's tables were growing, so they were dropped; start the text again"

_BYTE, _CELL, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _at(builder: Any, base: Any, offset: Any, stored: Any = _BYTE) -> Any:
    offset = _WORD(offset) if isinstance(offset, int) else offset
    return builder.bitcast(builder.gep(base, [offset]), stored.as_pointer())


def _tagged(access: Any, tag: str) -> Any:
    """Tell LLVM that a load or a store touches no memory that is accessed under another tag.

    A tag names a field of a type of struct, or the elements of a type of vector. Without tags, any store
    might change a vector's address, which would then be loaded again. Views have no tag, so they may overlap
    anything.
    """
    module = access.module
    kind = module.add_metadata([tag, module.add_metadata(["kernel memory"]), _WORD(0)])
    access.set_metadata("tbaa", module.add_metadata([kind, kind, _WORD(0)]))
    return access


def _field_tag(struct: type, name: str) -> str:
    """By its offset, which a field shares with its aliases."""
    return f"{struct.__name__}+{layout(struct)[0][name].offset}"


def _read(context: Any, builder: Any, place: Any, hint: Any, tag: str) -> Any:
    def load(offset: int, stored: Any) -> Any:
        return _tagged(builder.load(_at(builder, place, offset, stored)), tag)

    kind = numba_type(hint)
    if embedded(hint):
        return place
    if isinstance(kind, Pointer):
        return load(0, _BYTE.as_pointer())
    if isinstance(kind, types.NamedUniTuple):
        cells = (load(4 * i, _CELL) for i in range(len(kind)))
        return context.make_tuple(builder, kind, [builder.sext(cell, _WORD) for cell in cells])
    stored = split_note(hint)[1] or kind
    return context.cast(builder, load(0, context.get_value_type(stored)), stored, kind)


def _write(context: Any, builder: Any, place: Any, hint: Any, tag: str, value: Any, given: Any) -> None:
    kind = numba_type(hint)
    value = context.cast(builder, value, given, kind)
    if isinstance(kind, types.NamedUniTuple):
        for i, cell in enumerate(cgutils.unpack_tuple(builder, value)):
            _tagged(builder.store(builder.trunc(cell, _CELL), _at(builder, place, 4 * i, _CELL)), tag)
        return
    if isinstance(split_note(hint)[1], types.Integer):
        value = context.cast(builder, value, kind, split_note(hint)[1])
    _tagged(builder.store(value, _at(builder, place, 0, value.type)), tag)


def _element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vector, index = args[0], context.cast(builder, args[1], signature.args[1], types.int64)
    if config.BOUNDSCHECK:
        length = builder.load(_at(builder, vector, 8, _WORD))
        with builder.if_then(builder.icmp_unsigned(">=", index, length), likely=False):
            message = f"index out of bounds in {signature.args[0]}"
            context.call_conv.return_user_exc(builder, IndexError, (message,))
    data = _tagged(builder.load(_at(builder, vector, 0, _BYTE.as_pointer())), _field_tag(VecHeader, "data"))
    return _at(builder, data, builder.mul(index, _WORD(size_of(signature.args[0].element))))


@register_model(Pointer)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Pointer) -> None:
        super().__init__(manager, kind, _BYTE.as_pointer())


@unbox(Pointer)
def _unbox_address(kind: Pointer, address: Any, context: Any) -> Any:
    """Python passes only the addresses of whole structs. One that is lost is never given to a kernel."""
    builder, struct = context.builder, context.pyapi.long_as_voidptr(address)
    flag = builder.load(_at(builder, struct, -PREFIX, _WORD.as_pointer()))
    is_lost = builder.icmp_unsigned("!=", builder.load(flag), _WORD(0))
    with builder.if_then(is_lost, likely=False):
        context.pyapi.err_set_string("PyExc_MemoryError", LOST)
    return NativeValue(struct, is_error=is_lost)


@box(Pointer)
def _box_vector(kind: Pointer, vector: Any, context: Any) -> Any:
    """A vector that an entry returns comes to Python as a copy of its bytes."""
    builder = context.builder
    data = builder.load(_at(builder, vector, 0, _BYTE.as_pointer()))
    size = builder.mul(builder.load(_at(builder, vector, 8, _WORD)), _WORD(size_of(kind.element)))
    return context.pyapi.bytes_from_string_and_size(data, size)


@imputils.lower_cast(types.Integer, Pointer)
def _cast_address(context: Any, builder: Any, given: Any, kind: Pointer, address: Any) -> Any:
    return builder.inttoptr(address, _BYTE.as_pointer())


@templates.infer_getattr
class _Fields(templates.AttributeTemplate):
    key = Pointer

    def generic_resolve(self, kind: Pointer, name: str) -> Any:
        field = layout(kind.struct)[0].get(name)
        return field and numba_type(field.hint)


@imputils.lower_getattr_generic(Pointer)
def _get_field(context: Any, builder: Any, kind: Pointer, base: Any, name: str) -> Any:
    offset, hint = layout(kind.struct)[0][name]
    return _read(context, builder, _at(builder, base, offset), hint, _field_tag(kind.struct, name))


@imputils.lower_setattr_generic(Pointer)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    struct = signature.args[0].struct
    offset, hint = layout(struct)[0][name]
    place = _at(builder, args[0], offset)
    _write(context, builder, place, hint, _field_tag(struct, name), args[1], signature.args[1])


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
    place, vector = _element(context, builder, signature, args), signature.args[0]
    return _read(context, builder, place, vector.element, vector.name)


@imputils.lower_builtin(operator.setitem, Pointer, types.Integer, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    place, vector = _element(context, builder, signature, args), signature.args[0]
    _write(context, builder, place, vector.element, vector.name, args[2], signature.args[2])
    return context.get_dummy_value()


@templates.infer_global(len)
class _Length(templates.AbstractTemplate):
    def generic(self, args: Any, keywords: Any) -> Any:
        return templates.signature(types.int64, args[0]) if isinstance(args[0], Pointer) else None


@imputils.lower_builtin(len, Pointer)
def _length(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _get_field(context, builder, signature.args[0], args[0], "length")
