"""Regular terms over bytes and what is known of them, shared by all the machines of one compiler."""

from __future__ import annotations

import heapq
import string
from collections.abc import Container, Sequence
from typing import Any, cast

import numpy as np

from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import derivatives, products, reach, terms
from guiderail.fsm.lexicon.terms import EMPTY, NOTHING, UNBOUNDED
from guiderail.fsm.native import Owner, entry, packed
from guiderail.fsm.vocabulary.vocabulary import Vocabulary
from guiderail.limits import Limits

__all__ = ["EMPTY", "NOTHING", "Lexicon", "Term"]

Term = int

_DEFAULT_LIMITS = Limits()
# Where any of several bytes would do, a planned ending writes the first of these that is a token by itself.
_PREFERRED = f"{string.ascii_lowercase}{string.digits}{string.ascii_uppercase}{string.punctuation} ".encode()


class Lexicon(Owner[reach.Shared]):
    """Terms are interned: building the same one twice gives the same integer, and its cached masks.

    NOTHING matches no text, and every empty language is that very term. Bytes that no token holds are
    left out of all terms, so that no plan relies on a text that the model cannot write.
    """

    def __init__(self, vocabulary: Vocabulary, limits: Limits = _DEFAULT_LIMITS) -> None:
        super().__init__(reach.Shared)
        self.vocabulary, self.limits = vocabulary, limits
        self.memo: dict[Any, Any] = {}  # front ends' caches of terms, which live as long as the terms do
        self._terms = cast(terms.Terms, self.data)  # the struct's first field
        self._byte_terms: dict[tuple[int, bool], Term] = {}
        self._concat = entry(terms.concat)
        self._union = entry(terms.union)
        self._weight_of = entry(terms.weight_of)

        texts = [text or b"" for text in vocabulary.tokens]
        text = b"".join(texts)
        written = np.flatnonzero(np.bincount(np.frombuffer(text, np.uint8), minlength=256)).tolist()
        self.alphabet = sum(1 << byte for byte in written)
        lone = {text[0] for text in texts if len(text) == 1}
        self.spells_every_byte = len(lone) == len(written)  # each byte that occurs is also a token by itself
        order = sorted(dict.fromkeys(_PREFERRED + bytes(range(256))), key=lambda byte: byte not in lone)
        entry(terms.start_terms)(self._terms, bytes(order))
        offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
        entry(reach.start_shared)(self.data, text, offsets.tobytes(), packed(_slice_table(self)))

    def held(self) -> Lexicon:
        """A reference that keeps the lexicon alive, even when asked through a weak proxy."""
        return self

    def byte_set(self, members: int, *, unit: bool = False) -> Term:
        """One byte b with bit b of `members` set.

        With `unit`, the byte begins a unit (a character) that `Program.limited` counts. In a term that is
        counted, every byte that can come next at a given point must agree on `unit`: mark the first byte
        of every character, and the quotes as well.
        """
        term = self._byte_terms.get((members, unit))
        if term is None:
            bits = np.frombuffer((members & self.alphabet).to_bytes(32, "little"), "<u4").astype(np.uint32)
            term = entry(terms.byte_set)(self._terms, bits.tobytes(), unit) if bits.any() else NOTHING
            self._byte_terms[members, unit] = term
        return term

    def any_bytes(self) -> Term:
        return self.repeat(self.byte_set(self.alphabet), 0, None)

    def literal(self, data: bytes) -> Term:
        return self.concat(*[self.byte_set(1 << byte) for byte in data])

    def concat(self, *parts: Term) -> Term:
        result, concat, data = EMPTY, self._concat, self._terms
        for part in reversed(parts):
            result = concat(data, part, result)
        return result

    def union(self, *members: Term) -> Term:
        return members[0] if len(members) == 1 else self._union(self._terms, packed(members))

    def repeat(self, term: Term, least: int, most: int | None) -> Term:
        """Takes constant time and space, whatever the counts."""
        if most is not None and most < least:
            return NOTHING
        most = UNBOUNDED if most is None else min(most, UNBOUNDED)
        return entry(terms.repeat)(self._terms, term, min(least, UNBOUNDED), most)

    def intersect(self, first: Term, second: Term, *, within: Term = NOTHING) -> Term:
        """Explores the whole product at once, and raises ConstraintError if it is too large.

        `within` changes no result, and only saves states. It must be `c*`, where no character of `c` is a
        prefix of another, and must include both terms. An operand that has become `within` then restricts
        nothing and is dropped, as happens to the search `c*abc*` once it has found "ab".
        """
        return self._product(terms.INTERSECTION, first, second, within)

    def subtract(self, first: Term, second: Term, *, within: Term = NOTHING) -> Term:
        """The difference, made as `intersect` makes the intersection."""
        return self._product(terms.DIFFERENCE, first, second, within)

    def automaton(self, edges: Sequence[Sequence[tuple[Term, int]]], accepting: Container[int]) -> Term:
        """An explicit NFA that starts in state 0. `edges[i]` holds (label, target); no label is nullable."""
        weights = self._weights_to_accept(edges, accepting)
        declare, define = entry(terms.declare), entry(terms.define)
        states = {
            state: declare(self._terms, weight) if edges[state] else EMPTY
            for state, weight in weights.items()
        }
        for state, term in states.items():
            if term == EMPTY:
                continue
            ways = [
                self._concat(self._terms, label, states[to]) for label, to in edges[state] if to in states
            ]
            define(self._terms, term, self.union(*ways))
        return states.get(0, NOTHING)

    def is_nullable(self, term: Term) -> bool:
        return self._weight_of(self._terms, term) == 0

    def matches(self, term: Term, data: bytes) -> bool:
        return self.is_nullable(self.derive(term, data))

    def derive(self, term: Term, data: bytes) -> Term:
        """What may follow `data` in the term's texts."""
        return entry(derivatives.step_text)(self._terms, term, data)

    def least_units(self, term: Term) -> int:
        return self._weight_of(self._terms, term) // terms.UNIT

    def shortest(self, term: Term) -> bytes:
        """A text with the fewest units, and of those the fewest bytes."""
        if term == NOTHING:
            raise ValueError("the term has no text")
        text = bytearray()
        while not self.is_nullable(term):
            text.append(entry(derivatives.shortest_byte)(self._terms, term))
            term = self.derive(term, bytes(text[-1:]))
        return bytes(text)

    def _product(self, kind: int, first: Term, second: Term, within: Term) -> Term:
        search, most, term = Owner(products.Exploration), self.limits.product_terms, products.UNFINISHED
        while term == products.UNFINISHED:  # between the calls, other threads get their turn
            term = entry(products.explore)(self._terms, search.data, kind, first, second, within, most)
        if term == products.TOO_LARGE:
            raise ConstraintError(f"its automaton needs more than {most:,} terms (Limits.product_terms)")
        return term

    def _weights_to_accept(
        self, edges: Sequence[Sequence[tuple[Term, int]]], accepting: Container[int]
    ) -> dict[int, int]:
        """Dijkstra's search backwards, which leaves out the states that cannot accept."""
        sources: list[list[tuple[int, int]]] = [[] for _ in edges]
        for state, outgoing in enumerate(edges):
            for label, target in outgoing:
                if label != NOTHING:
                    sources[target].append((self._weight_of(self._terms, label), state))
        weights: dict[int, int] = {}
        queue = [(0, state) for state in range(len(edges)) if state in accepting]
        while queue:
            weight, state = heapq.heappop(queue)
            if state not in weights:
                weights[state] = weight
                for step, source in sources[state]:
                    if source not in weights:
                        heapq.heappush(queue, (weight + step, source))
        return weights


def _slice_table(lexicon: Lexicon) -> list[int]:
    """The fields of each `slices.Slice`, narrowest first.

    The patterns follow how tokenizers form words (a space or a mark, and then letters) and the classes that
    regexes commonly tell apart. None has a quote, a backslash or an ASCII control, which JSON escapes.
    """

    def among(members: bytes | range) -> Term:
        return lexicon.byte_set(sum(1 << byte for byte in set(members)))

    def includes(wide: Term, narrow: Term) -> bool:
        return lexicon.subtract(narrow, wide) == NOTHING

    lower, upper = among(string.ascii_lowercase.encode()), among(string.ascii_uppercase.encode())
    letter, digit, space = lexicon.union(lower, upper), among(string.digits.encode()), among(b" ")
    visible = among(bytes(byte for byte in range(0x21, 0x7F) if byte not in b'"\\'))
    tail = among(range(0x80, 0xC0))
    # Unicode's spaces and line ends lie under the lead bytes C2, E1, E2, E3 and EF.
    never_space = lexicon.union(
        visible,
        lexicon.concat(among(range(0xC3, 0xE0)), tail),
        lexicon.concat(among(b"\xe0"), among(range(0xA0, 0xC0)), tail),
        lexicon.concat(among(range(0xE4, 0xED)), tail, tail),
        lexicon.concat(among(b"\xed"), among(range(0x80, 0xA0)), tail),
    )
    spaced = lexicon.union(never_space, space)
    anything = lexicon.union(
        spaced, lexicon.concat(among(b"\xc2"), tail), lexicon.concat(among(b"\xe1\xe2\xe3\xef"), tail, tail)
    )
    patterns = [
        *((character, character) for character in (lower, upper, letter, digit)),
        (space, lower),
        *((among(bytes([mark])), letter) for mark in b" _.-/"),
        *((lead, character) for character in (visible, never_space) for lead in (character, space)),
        (spaced, spaced),
        (anything, anything),
    ]
    patterns = [pattern for pattern in patterns if NOTHING not in pattern]
    fields: list[int] = []
    for index, pattern in enumerate(patterns):
        wider = [i for i in range(index + 1, len(patterns)) if all(map(includes, patterns[i], pattern))]
        fields += (*pattern, sum(1 << i for i in wider), 0, 0)
    return fields
