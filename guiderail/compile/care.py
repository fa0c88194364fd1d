"""Preparing a program for careful finishing: the role of each node, and the room to keep for what follows it.

A planned ending writes every value as its shortest text, such as `0`, and takes the shortest of any
alternatives. The model will want more. So a careful automaton adds a *reserve* to the cost of three kinds of
node, and free text and lists then end while the model's own values still fit:

    the colon or comma before a value    for the longest value that is likely
    the comma before optional keys       for the costliest of those members
    a thought                            for the longest choice or call that may follow it

A reserve is a guess, and is given back once its node is left. See fsm/automaton/leeway.py for what roles do.

Both are read off the program, from the marks of finishing.py. So front ends write the same nodes in every
mode, and an automaton that is not careful pays nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from guiderail.compile.free_text import free_text
from guiderail.fsm.automaton import roles, tokenize
from guiderail.fsm.automaton.program import (
    END_OF_TEXT,
    NODE_WIDTH,
    OP_CALL,
    OP_CAPTURE,
    OP_FORK,
    OP_LAZY,
    OP_LEXEME,
    OP_MEMBER,
    OP_TERMINAL,
    OP_TEXT,
    OP_TOKEN,
    OP_TOKEN_LIMITED,
    RETURN,
    Node,
    Program,
)
from guiderail.fsm.lexicon import NOTHING
from guiderail.fsm.native import entry
from guiderail.limits import (
    MOST_RESERVE,
    RESERVE_FOR_NUMBER,
    RESERVE_FOR_SCHEMAS,
    RESERVE_FOR_TEXT,
    RESERVE_FOR_WORD,
)

_LEXEMES = OP_LEXEME, OP_CAPTURE, OP_TOKEN_LIMITED, OP_TERMINAL
_PIECES_OF_A_VALUE = 3  # a quote, a body and a quote
_KEYS_AHEAD = 16  # of those that may follow a comma; reading all would be quadratic
_PIECES_AFTER_TEXT = 24  # as far as the ways from a thought are followed


def care_for(program: Program, first: Node) -> list[int]:
    """The fields of an `arena.Care` for each node from `first` on. Earlier nodes keep theirs."""
    free_text(program.lexicon, ())  # marks any text, so that such a regex is free whatever came before it
    reader, nodes = _Reader(program), range(first, len(program.code) // NODE_WIDTH)
    for node in nodes:
        reader.find_key(node)
    reserves = [min(reader.reserve(node), MOST_RESERVE) for node in nodes]  # this finds the last pieces
    for node in nodes:
        reader.find_markers(node)
    return [field for pair in zip(map(reader.role, nodes), reserves, strict=True) for field in pair]


class _Fields(NamedTuple):
    operation: int
    then: Node
    operand: int
    second: int
    third: int


class _Span(NamedTuple):
    """The ways from a node on, as far as a schema's punctuation, free text or the end of a rule."""

    least: int = 0  # bytes of fixed text
    most: int = 0  # the same, with a reserve for each lexeme
    schemas: frozenset[Node] = frozenset()  # where those start that are met


class _Reader:
    """A *piece* is a text or a lexeme."""

    def __init__(self, program: Program) -> None:
        self._program, self._lexicon = program, program.lexicon
        self._term_role = cache(partial(entry(roles.role_of), program.lexicon.data))
        self._roles: dict[Node, int] = {}  # those that no mark gives
        self._pieces: dict[Node, list[Node]] = {}
        self._value_reserves: dict[Node, int] = {}
        self._member_costs: dict[Node, int] = {}
        self._spans: dict[Node, _Span] = {}

    def role(self, node: Node) -> int:
        operation, _, term, _, _ = self._fields(node)
        by_term = self._term_role(term) if operation in _LEXEMES else roles.PROTECTED
        return self._roles.get(node, self._program.roles.get(node, by_term))

    def find_key(self, node: Node) -> None:
        """An undeclared key has the term of free text, but is protected."""
        operation, then, _, _, is_required = self._fields(node)
        if operation in _LEXEMES and self._is_key(node):
            self._roles[node] = roles.PROTECTED
        elif operation == OP_MEMBER and is_required and self._fields(then).operation == OP_TEXT:
            self._roles[then] = roles.UNORDERED_KEY

    def find_markers(self, node: Node) -> None:
        """What may come first after free text without quotes must not protect all of that text."""
        operation, then, term, _, _ = self._fields(node)
        is_free = operation in _LEXEMES and self.role(node) == roles.FREE_TEXT
        if is_free and any(self._lexicon.derive(term, letter) != NOTHING for letter in (b"a", b"z")):
            for piece in self._find_pieces(then, with_tokens=True):
                if piece != RETURN and self.role(piece) <= roles.LAST_PROTECTED:
                    self._roles[piece] = roles.MARKER

    def reserve(self, node: Node) -> int:
        operation, then, *_ = self._fields(node)
        role = self.role(node) if operation in _LEXEMES else roles.PROTECTED
        if role >= roles.BEFORE_VALUE:
            return self._reserve_for_value(then)
        if role == roles.PUNCTUATION:
            return self._reserve_for_keys(then)
        return self._reserve_after_text(then) if role == roles.FREE_TEXT else 0

    # Values.

    def _reserve_for_value(self, start: Node) -> int:
        """Enough for whichever value the model picks. A rule that is called many times is read once."""
        if self._fields(start).operation == OP_CALL:
            start = self._fields(start).operand
        if start not in self._value_reserves:
            pieces = self._read_value(start)
            longest = max(map(self._text, pieces), key=len, default=b"")
            needs = [self._reserve_for_lexeme(piece) for piece in pieces if not self._text(piece)]
            needs.append(RESERVE_FOR_WORD + self._count_tokens(longest) if longest else 0)
            self._value_reserves[start] = max(needs)
        return self._value_reserves[start]

    def _read_value(self, start: Node) -> set[Node]:
        """The pieces of the value at `start`. The last ones get their role, as does an empty list's end."""
        for piece in self._pieces_at(start):
            if self._text(piece) == b"]":
                self._roles[piece] = roles.PUNCTUATION
        pieces: set[Node] = set()
        layer = set(self._value_pieces_at(start))
        for _ in range(_PIECES_OF_A_VALUE):
            pieces |= layer
            following = {piece: self._value_pieces_at(self._fields(piece).then) for piece in layer}
            for piece, later in following.items():
                if not later and self.role(piece) == roles.PROTECTED:
                    self._roles[piece] = roles.LAST_PROTECTED
            layer = set().union(*following.values())
        return pieces

    def _value_pieces_at(self, start: Node) -> list[Node]:
        return [it for it in self._pieces_at(start) if it != RETURN and self.role(it) <= roles.FREE_TEXT]

    def _reserve_for_lexeme(self, node: Node) -> int:
        """A format's shortest text, such as `aaaaaaaa-aaaa-...`, has few tokens, and a true one many."""
        role, term = self.role(node), self._fields(node).operand
        if role == roles.FREE_TEXT:  # of its least units, two may be quotes
            return RESERVE_FOR_TEXT + max(self._lexicon.least_units(term) - 2, 0) // 2
        is_word = any(self._lexicon.derive(term, word) != NOTHING for word in (b"true", b"false", b"null"))
        if is_word and role != roles.SCALAR and self._lexicon.derive(term, b"1") == NOTHING:
            return RESERVE_FOR_WORD
        return RESERVE_FOR_NUMBER + self._lexicon.least_units(term) // 2

    # Keys.

    def _reserve_for_keys(self, start: Node) -> int:
        """What the costliest member takes beyond the cheapest, if all that may come here are optional."""
        keys = [piece for piece in islice(self._find_pieces(start), _KEYS_AHEAD) if self._is_key(piece)]
        if not keys or any(self.role(key) == roles.REQUIRED_KEY for key in keys):
            return 0
        costs = [self._member_cost(key) for key in keys]
        has_undeclared = not all(map(self._text, keys))
        return max(*costs, min(costs) + RESERVE_FOR_TEXT * has_undeclared) - min(costs)

    def _member_cost(self, key: Node) -> int:
        if key not in self._member_costs:
            self._member_costs[key] = self._count_tokens(self._text(key)) + self.reserve(
                self._fields(key).then
            )
        return self._member_costs[key]

    def _is_key(self, piece: Node) -> bool:
        return self.role(piece) < roles.PUNCTUATION and self.role(self._fields(piece).then) == roles.AFTER_KEY

    # Thoughts.

    def _reserve_after_text(self, start: Node) -> int:
        """What the longest way on takes beyond the shortest. Nothing, if the text may end its rule."""
        if RETURN in self._pieces_at(start):
            return 0
        least, most, schemas = self._span(start, _PIECES_AFTER_TEXT)
        return most - least + (RESERVE_FOR_SCHEMAS if len(schemas) > 1 else 0)

    def _span(self, start: Node, depth: int) -> _Span:
        if depth > 0 and start not in self._spans:
            self._spans[start] = _Span()  # for the ways that loop back to it
            ways = [self._span_through(piece, start, depth) for piece in self._pieces_at(start)]
            least, most, schemas = zip(*ways or [_Span()], strict=True)
            self._spans[start] = _Span(min(least), max(most), frozenset().union(*schemas))
        return self._spans.get(start, _Span())

    def _span_through(self, piece: Node, start: Node, depth: int) -> _Span:
        length, role = len(self._text(piece)), self.role(piece)
        if piece == RETURN or role == roles.FREE_TEXT:
            return _Span()
        if role >= roles.PUNCTUATION and not length:
            return _Span(schemas=frozenset({start}))
        least, most, schemas = self._span(self._fields(piece).then, depth - 1)
        return _Span(least + length, most + (length or self._reserve_for_lexeme(piece)), schemas)

    # The program.

    def _fields(self, node: Node) -> _Fields:
        return _Fields._make(self._program.code[node * NODE_WIDTH : (node + 1) * NODE_WIDTH])

    def _text(self, node: Node) -> bytes:
        """Empty, unless the node is a text."""
        (operation, _, start, _, _), texts = self._fields(node), self._program.texts
        return bytes(texts[start : texts.index(END_OF_TEXT, start)]) if operation == OP_TEXT else b""

    def _count_tokens(self, text: bytes) -> int:
        return len(tokenize(self._lexicon, text[:MOST_RESERVE]))

    def _pieces_at(self, start: Node) -> list[Node]:
        if start not in self._pieces:
            self._pieces[start] = list(self._find_pieces(start))
        return self._pieces[start]

    def _find_pieces(self, start: Node, *, with_tokens: bool = False) -> Iterator[Node]:
        """The pieces that may come first from a node on; also RETURN, if a rule may end there."""
        seen, pending = set(), [start]
        while pending:
            if (node := pending.pop()) in seen:
                continue
            seen.add(node)
            operation, then, other, _, _ = self._fields(node)
            if (
                operation == OP_TEXT
                or operation in _LEXEMES
                or node == RETURN
                or (operation == OP_TOKEN and with_tokens)
            ):
                yield node
            elif operation == OP_FORK:
                pending += other, then
            elif operation in (OP_CALL, OP_LAZY, OP_TOKEN):
                pending.append(other if operation == OP_CALL else then)
