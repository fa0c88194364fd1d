"""The little that kernels need beyond numba: structs, growing vectors, hash tables and a cache."""

import guiderail.fsm.native.access  # noqa: F401 (it registers itself with numba)
from guiderail.fsm.native.jit import checked_entry, entry, inline, kernel, without_gil
from guiderail.fsm.native.layout import Alias, Int16, Int32, Ints, Ref, Struct, UInt8, Vec, packed
from guiderail.fsm.native.memory import copy_bytes, view, zero_bytes
from guiderail.fsm.native.owner import Owner

__all__ = [
    "Alias",
    "Int16",
    "Int32",
    "Ints",
    "Owner",
    "Ref",
    "Struct",
    "UInt8",
    "Vec",
    "checked_entry",
    "copy_bytes",
    "entry",
    "inline",
    "kernel",
    "packed",
    "view",
    "without_gil",
    "zero_bytes",
]
