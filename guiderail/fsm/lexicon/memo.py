"""What a lexicon remembers in Python: its products, and whatever front ends have built from its terms.

A result that is remembered costs nothing the second time. A limit on work would then refuse a constraint in
a new compiler and accept it in an old one. So each result keeps a `Ledger` of the products that went into
it, which is charged again whenever the result is used.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_ENTRY_BYTES = 300  # of an entry beside its key: the result, its name in drawings, and their dicts' cells


class Ledger:
    """Distinct products with their sizes. Within `with`, it gets all that this thread uses."""

    __slots__ = ("_outer", "sizes", "total")

    def __init__(self) -> None:
        self.sizes: dict[Hashable, int] = {}
        self.total = 0

    def __enter__(self) -> Ledger:
        self._outer = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._outer)
        charge(self.sizes)


_current: ContextVar[Ledger | None] = ContextVar("ledger", default=None)


def charge(sizes: dict[Hashable, int]) -> None:
    if sizes and (ledger := _current.get()) is not None:
        ledger.total += sum(size for product, size in sizes.items() if product not in ledger.sizes)
        ledger.sizes.update(sizes)


class Memo:
    __slots__ = ("_entries", "nbytes")

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[Any, dict[Hashable, int] | None]] = {}
        self.nbytes = 0  # an estimate

    def get(self, key: Hashable, make: Callable[..., T], /, *arguments: Any, **options: Any) -> T:
        """The result under this key, which is `make(*arguments, **options)` the first time."""
        result: T
        if (entry := self._entries.get(key)) is not None:
            result, sizes = entry
            if sizes:
                charge(sizes)
            return result
        with Ledger() as ledger:
            result = make(*arguments, **options)
        self._entries[key] = result, ledger.sizes or None
        self.nbytes += _ENTRY_BYTES + 50 * len(ledger.sizes) + 2 * _size_of(key)  # a name may copy the key
        return result

    def cached(self, make: Callable[..., T]) -> Callable[..., T]:
        """A quicker way to remember the results of a function that makes no products."""

        @cache
        def counted(*arguments: Hashable) -> T:
            self.nbytes += _ENTRY_BYTES + _size_of(arguments)
            return make(*arguments)

        return counted


def _size_of(key: object) -> int:
    if isinstance(key, tuple | frozenset):
        return sys.getsizeof(key) + sum(map(_size_of, key))
    return sys.getsizeof(key) if isinstance(key, str | bytes | int) else 0
