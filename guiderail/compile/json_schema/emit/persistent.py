"""A mapping that is never changed: adding a key makes a new one, which shares most of the old.

Each state of a lazy machine keeps what its sequence has written, and many states follow from one. Copying a
dict for each would take time and memory in the square of the text. This is a trie over the keys' hashes,
with small dicts for leaves, so only one path is copied.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

_V = TypeVar("_V")
_Trie = dict[Hashable, Any] | tuple["_Trie", ...]

_BITS = 3  # of the hash, for each level
_WIDTH = 1 << _BITS  # of a branch, and the most keys in a leaf unless their hashes are equal


class PersistentMap(Generic[_V]):
    __slots__ = ("_root",)

    def __init__(self, root: _Trie | None = None) -> None:
        self._root = root or {}

    def get(self, key: Hashable, default: _V) -> _V:
        node, bits = self._root, hash(key)
        while isinstance(node, tuple):
            node, bits = node[bits % _WIDTH], bits >> _BITS
        value: _V = node.get(key, default)
        return value

    def adding(self, key: Hashable, value: _V) -> PersistentMap[_V]:
        return PersistentMap(_adding(self._root, key, value, 0))


def _adding(node: _Trie, key: Hashable, value: object, shift: int) -> _Trie:
    if isinstance(node, dict):
        if len(node) < _WIDTH or shift >= sys.hash_info.width:
            return node | {key: value}
        leaves: list[dict[Hashable, Any]] = [{} for _ in range(_WIDTH)]
        for other in node:
            leaves[(hash(other) >> shift) % _WIDTH][other] = node[other]
        node = tuple(leaves)
    index = (hash(key) >> shift) % _WIDTH
    return (*node[:index], _adding(node[index], key, value, shift + _BITS), *node[index + 1 :])
