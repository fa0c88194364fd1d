"""Regular terms over bytes and what is known of them, shared by all the machines of one compiler."""

from __future__ import annotations

import heapq
import string
from collections.abc import Container, Sequence
from itertools import chain
from typing import cast

import numpy as np

from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import derivatives, products, shared, terms
from guiderail.fsm.lexicon.accepting import STATES_PER_CALL, declare_states, define_states
from guiderail.fsm.lexicon.memo import Memo, charge
from guiderail.fsm.lexicon.slice_patterns import slice_table
from guiderail.fsm.lexicon.terms import EMPTY, NOTHING, UNBOUNDED
from guiderail.fsm.native import Owner, entry, packed
from guiderail.fsm.native.owner import FIRST_FIELD
from guiderail.fsm.vocabulary.vocabulary import Vocabulary
from guiderail.limits import Limits

__all__ = ["EMPTY", "NOTHING", "Lexicon", "Term"]

Term = int

_DEFAULT_LIMITS = Limits()
_BYTE_TERM_BYTES = 200  # of an entry in `_byte_terms`
# Where any of several bytes would do, a planned ending writes the first of these that is a token by itself.
_PREFERRED = f"{string.ascii_lowercase}{string.digits}{string.ascii_uppercase}{string.punctuation} ".encode()


class Lexicon(Owner[shared.Shared]):
    """Terms are interned: building the same one twice gives the same integer, and its cached masks.

    NOTHING matches no text, and every empty language is that very term. Bytes that no token holds are
    left out of all terms, so that no plan relies on a text that the model cannot write.

    Building the vocabulary's tries takes 0.1 s. They are copied instead from the `predecessor`, an earlier
    lexicon of the same vocabulary, unless that was lost.
    """

    def __init__(
        self, vocabulary: Vocabulary, limits: Limits = _DEFAULT_LIMITS, predecessor: Lexicon | None = None
    ) -> None:
        super().__init__(shared.Shared, FIRST_FIELD)
        self.is_lost = self.watch_loss()
        self.vocabulary, self.limits = vocabulary, _DEFAULT_LIMITS  # until the slices are made
        self.memo = Memo()
        self._terms = cast(terms.Terms, self.data)  # the struct's first field
        self._byte_terms: dict[tuple[int, bool], Term] = {}
        self._concat = entry(terms.concat)
        self._union = entry(terms.union)
        self._weight_of = entry(terms.weight_of)
        if predecessor is None or predecessor.is_lost.value:
            self._build_index()
        else:
            self._copy_index(predecessor)
        self.limits, self.memo = limits, Memo()

    def _build_index(self) -> None:
        texts = [text or b"" for text in self.vocabulary.tokens]
        text = b"".join(texts)
        written = np.flatnonzero(np.bincount(np.frombuffer(text, np.uint8), minlength=256)).tolist()
        self.alphabet: int = sum(1 << byte for byte in written)
        lone = {text[0] for text in texts if len(text) == 1}
        self.spells_every_byte: bool = len(lone) == len(written)  # each that occurs is a token by itself
        order = sorted(dict.fromkeys(_PREFERRED + bytes(range(256))), key=lambda byte: byte not in lone)
        self._preference: bytes = bytes(order)
        entry(terms.start_terms)(self._terms, self._preference)
        offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
        slices = packed(slice_table(self))
        entry(shared.start_shared)(self.data, text, offsets.tobytes(), slices, self.literal(b" "))

    def _copy_index(self, other: Lexicon) -> None:
        self.alphabet, self.spells_every_byte = other.alphabet, other.spells_every_byte
        self._preference = other._preference
        entry(terms.start_terms)(self._terms, self._preference)
        entry(shared.start_like)(self.data, other.data, packed(slice_table(self)), self.literal(b" "))

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.memo.nbytes + _BYTE_TERM_BYTES * len(self._byte_terms)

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

    def character(self, spellings: Term) -> Term:
        """The same language, marked as a class of single characters, which makes terms with it cheaper."""
        return entry(derivatives.character)(self._terms, spellings)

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

    def accepting_automaton(self, edges: Sequence[dict[Term, int]]) -> Term:
        """The same for a large automaton whose states all accept. `edges[i]` maps labels to targets."""
        starts = np.cumsum([0, *map(len, edges)], dtype=np.int32)
        labels = np.fromiter(chain.from_iterable(edges), np.int32)
        targets = np.fromiter(chain.from_iterable(map(dict.values, edges)), np.int32)
        states = np.empty(len(edges), np.int32)
        for first in range(0, len(edges), STATES_PER_CALL):
            entry(declare_states)(self._terms, states, starts, first)
        for first in range(0, len(edges), STATES_PER_CALL):
            entry(define_states)(self._terms, states, starts, labels, targets, first)
        return int(states[0])

    def is_nullable(self, term: Term) -> bool:
        return self._weight_of(self._terms, term) == 0

    def matches(self, term: Term, data: bytes) -> bool:
        return self.is_nullable(self.derive(term, data))

    def derive(self, term: Term, data: bytes) -> Term:
        """What may follow `data` in the term's texts."""
        return entry(derivatives.step_text)(self._terms, term, data)

    def derivatives(self, term: Term) -> list[Term]:
        """What may follow each of the 256 bytes."""
        out = np.empty(256, np.int32)
        entry(derivatives.step_each_byte)(self._terms, term, out)
        return out.tolist()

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
        return self.memo.get((kind, first, second, within), self._explore, kind, first, second, within)

    def _explore(self, *product: int) -> Term:
        search = Owner(products.Exploration, cast(int, self.data))
        most, term = self.limits.product_terms, products.UNFINISHED
        kind, first, second, within = product
        while term == products.UNFINISHED:  # between the calls, other threads get their turn
            term, size = entry(products.explore)(self._terms, search.data, kind, first, second, within, most)
        if term == products.TOO_LARGE:
            raise ConstraintError(f"its automaton needs more than {most:,} terms (Limits.product_terms)")
        charge({product: size})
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
