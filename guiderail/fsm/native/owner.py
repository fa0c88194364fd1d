"""The Python object that owns a struct.

A server makes and drops an automaton for each new schema, and each has dozens of small vectors. Freeing them
all only to allocate them again takes longer than loading a typical program. So the last struct of each type
that was dropped is kept as a *spare*, with its small vectors, and the next owner empties it and moves in.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from typing import Generic, NoReturn, TypeVar, cast

import numpy as np

from guiderail.fsm.native.jit import entry, inline, kernel
from guiderail.fsm.native.layout import PREFIX, Longs, Struct, size_of, vectors_of
from guiderail.fsm.native.memory import NO_FLAG, free, realloc, view, zero_bytes

S = TypeVar("S", bound=Struct)

FIRST_FIELD = -1  # in place of the address of a loss flag

# A *plan* is the address of 64-bit words that describe a type of struct. These come first, and then two for
# each vector, by rising offset: that of its header, and the size of an element.
_LENGTH, _SIZE, _SPARE, _VECTORS = range(4)
_DATA, _ELEMENTS, _CAPACITY, _LOSS_FLAG, _HEADER_WORDS = range(5)  # of a `VecHeader`
_MOST_KEPT_BYTES = 8192  # of one vector of a spare


class Owner(Generic[S]):
    """Holds a zeroed struct, and frees it and its vectors when it goes.

    A kernel that runs out of memory stops half way, and may leave an index with nothing behind it. So a
    struct can have a *loss flag*, a word that is set at that moment. From then on, calling a kernel on it
    raises MemoryError. The flag is the struct's FIRST_FIELD, or that of another struct which it depends on.
    """

    __slots__ = ("_plan", "data")

    def __init__(self, struct: type[S], loss_flag: int | Struct = NO_FLAG) -> None:
        self._plan = _plan_of(struct)  # type: ignore[arg-type]
        self.data: S = entry(_allocate)(self._plan, loss_flag)  # type: ignore[arg-type, assignment]

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} lives in native memory, and cannot be copied or pickled")

    def watch_loss(self) -> ctypes.c_int64:
        """The loss flag, whose `value` can be read for as long as this object lives."""
        return ctypes.c_int64.from_address(ctypes.c_int64.from_address(cast(int, self.data) - PREFIX).value)

    @property
    def nbytes(self) -> int:
        """The memory that the struct's vectors use."""
        return entry(_footprint)(self._plan, self.data)  # type: ignore[arg-type]

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing() and hasattr(self, "data"):
            entry(_release)(self._plan, self.data)  # type: ignore[arg-type]


_plans: list[Longs] = []  # never freed, even if two threads made the same one at once


@cache
def _plan_of(struct: type) -> int:
    entry(_release)  # compile it now: a finalizer may run where numba cannot start compiling
    vectors = [word for vector in vectors_of(struct) for word in vector]
    plan = np.array([_VECTORS + len(vectors), size_of(struct), 0, *vectors], np.int64)
    _plans.append(plan)
    return plan.ctypes.data


@inline
def _word(address: int, index: int) -> int:
    return view(address + 8 * index, 1, np.int64)[0]  # type: ignore[no-any-return]


@inline
def _set_word(address: int, index: int, value: int) -> None:
    view(address + 8 * index, 1, np.int64)[0] = value


@kernel
def _allocate(plan: int, loss_flag: int) -> int:
    address, size = _word(plan, _SPARE), _word(plan, _SIZE)
    _set_word(plan, _SPARE, 0)
    if address == 0:
        block = realloc(0, PREFIX + size)
        if block == 0:
            raise MemoryError
        zero_bytes(block, PREFIX + size)
        address = block + PREFIX
    loss_flag = address if loss_flag == FIRST_FIELD else loss_flag
    _set_word(address - PREFIX, 0, address - PREFIX + 8 if loss_flag == NO_FLAG else loss_flag)
    done = address
    for i in range(_VECTORS, _word(plan, _LENGTH), 2):
        header = address + _word(plan, i)
        if header > done:
            zero_bytes(done, header - done)
        _set_word(header, _ELEMENTS, 0)
        _set_word(header, _LOSS_FLAG, loss_flag)
        done = header + 8 * _HEADER_WORDS
    zero_bytes(done, address + size - done)
    return address


@kernel
def _footprint(plan: int, address: int) -> int:
    total = 0
    for i in range(_VECTORS, _word(plan, _LENGTH), 2):
        total += _word(address + _word(plan, i), _ELEMENTS) * _word(plan, i + 1)
    return total


@kernel
def _release(plan: int, address: int) -> None:
    is_kept = _word(plan, _SPARE) == 0
    for i in range(_VECTORS, _word(plan, _LENGTH), 2):
        header = address + _word(plan, i)
        if not is_kept or _word(header, _CAPACITY) > _MOST_KEPT_BYTES:
            free(_word(header, _DATA))
            zero_bytes(header, 8 * _HEADER_WORDS)
    if is_kept:
        _set_word(plan, _SPARE, address)
    else:
        free(address - PREFIX)
