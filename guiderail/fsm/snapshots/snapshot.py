"""The arrays of a snapshot. Their layout may change with any release, since only its writer reads them.

A term's id means nothing in another lexicon. So a snapshot numbers its terms, from 2 on after NOTHING and
EMPTY, and has a record for each. A record starts with the term's kind:

    BYTES           whether it begins a unit, and the cells of its set
    CONCAT          left, right
    UNION           a count, and that many members
    REPEAT          body, least, most
    CHARACTER       body
    NAMED           the units and the bytes of its shortest text, and its body
    INTERSECTION    the same two, whether it begins a unit, the cells of its partition, a count, and that
                    many derivatives

Operands come before the terms that use them. Only a body of NAMED and a derivative may come later.

The first five kinds are rebuilt by their constructors. So they become the lexicon's own terms, with all that
it knows of them, and a file cannot misstate one. The last two carry facts that were costly to find. They
become *private* terms, which are not interned, so no other constraint can come upon them. That is also why a
product of either kind is stored as a state of a DFA, without its operands.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from guiderail.fsm.automaton.program import (
    END_OF_TEXT,
    NODE_WIDTH,
    OP_LAZY,
)

# A word that ends within an escape is read up to 12 bytes further, so the texts end with more than that.
MARGIN_BYTES = 16
TEXT_MARGIN = bytes([END_OF_TEXT]) * MARGIN_BYTES

# A mark is (term, HAS_ROLE, role), or else an unpadded head of the term: (term, AT_START, 0) for the term
# itself, and (term, an earlier mark's index, byte) for the derivative of that mark's head.
MARK_WIDTH = 3
HAS_ROLE, AT_START = -2, -1

KEY_WIDTH = 5  # head, trie node, units left, follower, and the place of the reach in `cells`


class Snapshot(NamedTuple):
    """All are flat, and all but `texts` are int32. Terms are named by their numbers."""

    first: NDArray[np.int32]  # the one node at which a text starts
    code: NDArray[np.int32]  # these three are those of the `Program`
    texts: NDArray[np.uint8]
    lists: NDArray[np.int32]
    terms: NDArray[np.int32]
    marks: NDArray[np.int32]  # see automaton/roles.py
    keys: NDArray[np.int32]
    cells: NDArray[np.int32]  # see lexicon/recall.py

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Snapshot:
        """Checks names, types and shapes. The contents are checked as they are restored."""
        if odd := arrays.keys() ^ set(cls._fields):
            raise ValueError(f"it lacks, or should not have: {', '.join(sorted(odd))}")
        for name, array in arrays.items():
            is_typed = array.dtype == (_BYTE if name == "texts" else _CELL) and array.flags.aligned
            if not is_typed or array.ndim != 1 or len(array) % _WIDTHS.get(name, 1):
                raise ValueError(f"{name} cannot be {array.dtype}{list(array.shape)}")
        if len(arrays["first"]) != 1:
            raise ValueError("it must have one first node")
        return cls(**arrays)

    def lazy_nodes(self) -> list[int]:
        return [int(node) for node in np.flatnonzero(self.code[::NODE_WIDTH] == OP_LAZY)]


_BYTE, _CELL = np.dtype(np.uint8), np.dtype(np.int32)
_WIDTHS = {"code": NODE_WIDTH, "marks": MARK_WIDTH, "keys": KEY_WIDTH}
