"""Writes the product of a grammar's graph and its boundaries into a program.

A node stands for a point of the graph, the texts that each next terminal may take there, and the boundaries
with which the point's rule may return. So most points need one node, whatever came before.

A call needs to know the boundary that its rule returns with only if that changes what follows. In Java's
`type NAME`, a type that ends in a letter must be followed by a space and one that ends in `]` need not. Then
there are two calls, each of a copy of the rule that returns with just those boundaries.

Ignored text comes right after a terminal or a call, in the rule that has the next terminal or calls for it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache, partial
from typing import NamedTuple

from guiderail.compile.grammar.lexing.contexts import with_contexts
from guiderail.compile.grammar.lexing.endings import first_bytes
from guiderail.compile.grammar.lexing.graph import Graph, Point, Symbols, members, spread, union
from guiderail.compile.grammar.lexing.lexer import Boundary, Lexer, Taken, gap_term
from guiderail.compile.grammar.loops import with_lists, without_left_recursion
from guiderail.compile.grammar.rules import (
    Embedded,
    Expression,
    Grammar,
    Literal,
    Ref,
    Repeat,
    Sequence,
    Terminal,
    Tokens,
    Use,
    mapped,
    sequence,
)
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.program import FAIL, NODE_WIDTH, RETURN, Node, Program
from guiderail.fsm.lexicon import EMPTY, NOTHING, Term
from guiderail.limits import MOST_BOUNDARIES, MOST_LEXED_NODES

_WHOLE = "the whole text"  # no rule's own name has a space
_END = Literal(b"")  # the symbol after the start rule
_WORD_BYTES = sum(1 << byte for byte in range(256) if chr(byte).isalnum() or byte == ord("_"))
_MOST_FLATTENED = 64  # points whose steps one node lists; it links to those of any further ones


class _Context(NamedTuple):
    """What is known after a terminal or a call, whichever text it took."""

    lasts: Symbols  # the uses that may have come last
    expected: Symbols
    may_end_in_word: bool


class _Entry(NamedTuple):
    """How a point is reached."""

    boundary: Boundary
    expected: Symbols
    shuns_words: bool  # whether a plan should put a separator before a word
    may_return: bool  # false in a rule that has read nothing yet, and after ignored text


class _Way(NamedTuple):
    """How one symbol is written at an entry. For any but a terminal, `taken` has no parts."""

    taken: Taken
    is_shunned: bool = False


_Returns = frozenset[Boundary] | None  # None in the outermost rule, which goes on with the caller's node


def emit_lexed(grammar: Grammar, program: Program, then: Node) -> Node:
    return _Emitter(grammar, program, then).write()


class _Emitter:
    def __init__(self, grammar: Grammar, program: Program, then: Node) -> None:
        assert grammar.lexing is not None
        self._program, self._then, self._lexing = program, then, grammar.lexing
        self._numbers: dict[Expression, int] = {}
        bodies = {name: rule.body for name, rule in grammar.rules.items()}
        bodies[_WHOLE] = Sequence((Ref(grammar.start), _END))
        bodies = {name: mapped(body, self._numbered) for name, body in bodies.items()}
        bodies = with_contexts(bodies, _WHOLE, _symbols_of)
        bodies = {name: mapped(without_left_recursion(name, body), _listed) for name, body in bodies.items()}
        self._graph = graph = Graph(bodies, _WHOLE, inlines=True)
        self._symbols = list(self._numbers)
        self._lexer = Lexer(self._symbols, grammar.lexing, program.lexicon)
        self._firsts = graph.firsts(_symbols_of)
        ends = {end for _, end in graph.rules.values()}
        self._may_end = spread([point in ends for point in range(len(graph.steps))], graph.passes())

        labels = (label for steps in graph.steps for label, _ in steps if isinstance(label, Use))
        self._uses = {use: number for number, use in enumerate(dict.fromkeys(labels))}
        self._own_contexts = [
            _Context(1 << i, use.expected, self._ends_in_word(use)) for use, i in self._uses.items()
        ]
        lasts = graph.lasts(lambda label: 1 << self._uses[label] if isinstance(label, Use) else 0)
        self._rule_contexts = {name: self._context(lasts[end]) for name, (_, end) in graph.rules.items()}
        self._start = _Context(0, self._firsts[0], False)

        self._way, self._effect = cache(self._find_way), cache(self._find_effect)
        self._made: dict[Hashable, Node] = {}
        self._groups: dict[tuple[str, Point, _Returns], list[tuple[frozenset[Boundary], Node]]] = {}
        self._pending: list[tuple[Node, Callable[[], Node]]] = []
        self._left_by = self._find_boundaries()

    def write(self) -> Node:
        program, most = self._program, len(self._program.code) + NODE_WIDTH * MOST_LEXED_NODES
        first = self._after(0, None, self._start, Boundary(), self._lexing.ignores_at_start)
        while self._pending:
            forward, make = self._pending.pop()
            program.define(forward, make())
            if len(program.code) > most:
                raise _too_many(f"{MOST_LEXED_NODES:,} nodes")
        return first

    # Analysis.

    def _numbered(self, part: Expression) -> Expression:
        if not isinstance(part, Terminal | Tokens | Embedded | Literal):
            return part
        use = Use(part, self._numbers.setdefault(part, len(self._numbers)))
        is_nullable = isinstance(part, Terminal) and self._program.lexicon.is_nullable(part.lexeme.term)
        return Repeat(use, 0, 1) if is_nullable else use

    def _ends_in_word(self, use: Use) -> bool:
        """Judged by one of its texts, since this only guides planned endings."""
        lexicon, symbol = self._program.lexicon, use.symbol
        if not isinstance(symbol, Terminal) or symbol.lexeme.term == NOTHING or not self._lexer.separators:
            return False
        text = lexicon.shortest(symbol.outline or symbol.lexeme.term)
        return not text or bool(_WORD_BYTES >> text[-1] & 1)

    def _context(self, lasts: Symbols) -> _Context:
        contexts = [self._own_contexts[number] for number in members(lasts)]
        return _Context(
            lasts, union(it.expected for it in contexts), any(it.may_end_in_word for it in contexts)
        )

    def _find_boundaries(self) -> list[dict[Boundary, None]]:
        """For each symbol, the boundaries that it can leave."""
        symbol_of = [use.number for use in self._uses]
        left_by: list[dict[Boundary, None]] = [{} for _ in self._symbols]
        next_sets: list[set[Symbols]] = [set() for _ in self._symbols]  # what is expected after each
        for context in (*self._own_contexts, *self._rule_contexts.values()):
            for use in members(context.lasts):
                next_sets[symbol_of[use]].add(context.expected)
        pending, seen, distinct = [(Boundary(), self._start.expected)], set(), set()
        while pending:
            first, expected = pending.pop()
            for boundary in (first, *self._lexer.gap(first).boundaries):
                if (boundary, expected) in seen:
                    continue
                seen.add((boundary, expected))
                distinct.add(boundary)
                for number in members(expected):
                    for after in self._boundaries_after(number, boundary, expected):
                        if after not in left_by[number]:
                            left_by[number][after] = None
                            pending += ((after, symbols) for symbols in next_sets[number])
            if len(distinct) > MOST_BOUNDARIES:
                raise _too_many(f"{MOST_BOUNDARIES:,} kinds of ending")
        return left_by

    def _boundaries_after(self, number: int, boundary: Boundary, expected: Symbols) -> Iterable[Boundary]:
        symbol = self._symbols[number]
        if isinstance(symbol, Terminal):
            return (after for _, after in self._lexer.take(number, boundary, expected).parts)
        if isinstance(symbol, Tokens) and symbol.end_output(self._program.lexicon.vocabulary):
            return [Boundary(is_closed=True)]
        return [self._lexer.after_opaque]

    def _find_way(self, number: int, entry: _Entry) -> _Way | None:
        symbol, lexicon = self._symbols[number], self._program.lexicon
        if not isinstance(symbol, Terminal):
            is_allowed = self._lexer.may_stop(entry.boundary) and (
                symbol == _END or not entry.boundary.is_closed
            )
            return _Way(Taken(EMPTY, ())) if is_allowed else None
        taken = self._lexer.take(number, entry.boundary, entry.expected)
        if not taken.parts:
            return None
        return _Way(taken, entry.shuns_words and bool(first_bytes(lexicon, taken.whole) & _WORD_BYTES))

    def _find_effect(self, symbols: Symbols, entry: _Entry) -> int:
        """A number for how each of these symbols is written at an entry; 0 if none can be."""
        ways = tuple(self._way(number, entry) for number in members(symbols))
        return self._made.setdefault(("effect", ways), len(self._made) + 1) if any(ways) else 0

    # Nodes.

    def _once(self, make: Callable[..., Node], *arguments: Hashable) -> Node:
        if (make, arguments) not in self._made:
            self._made[make, arguments] = make(*arguments)
        return self._made[make, arguments]

    def _after(
        self, point: Point, returns: _Returns, context: _Context, boundary: Boundary, may_ignore: bool = True
    ) -> Node:
        """The node that follows a terminal or a call: the point itself, or ignored text and then the point."""
        program, gap = self._program, self._lexer.gap(boundary)
        nodes = [self._at(point, returns, _Entry(boundary, context.expected, context.may_end_in_word, True))]
        ends: dict[Node, list[int]] = defaultdict(list)
        for state, later in enumerate(gap.boundaries if may_ignore else (), 1):
            ends[self._at(point, returns, _Entry(later, context.expected, False, False))].append(state)
        for node, states in ends.items():
            if node != FAIL:
                term = gap_term(program.lexicon, gap.edges, frozenset(states))
                nodes.append(self._once(program.lexeme, term, node))
        return self._once(program.any_of, tuple(nodes))

    def _at(self, point: Point, returns: _Returns, entry: _Entry) -> Node:
        graph = self._graph
        while not graph.steps[point] and len(graph.skips[point]) == 1 and graph.skips[point][0] != point:
            point = graph.skips[point][0]
        effect = self._effect(self._firsts[point], entry)
        does_return = bool(
            entry.may_return and self._may_end[point] and returns and entry.boundary in returns
        )
        if not effect:
            return RETURN if does_return else FAIL
        key = point, returns, effect, does_return
        if key not in self._made:
            self._made[key] = self._program.forward()
            self._pending.append(
                (self._made[key], partial(self._write_point, point, returns, entry, does_return))
            )
        return self._made[key]

    def _write_point(self, point: Point, returns: _Returns, entry: _Entry, does_return: bool) -> Node:
        graph, program = self._graph, self._program
        entry = entry._replace(may_return=False)
        nodes = [RETURN] * does_return
        narrow: dict[Node, list[tuple[Term, bytes | None]]] = defaultdict(
            list
        )  # to be joined into one lexeme
        points = [point]
        for index, here in enumerate(points):
            if index >= _MOST_FLATTENED:
                nodes.append(self._at(here, returns, entry))
                continue
            onward = list(graph.skips[here])
            for label, target in graph.steps[here]:
                if isinstance(label, Ref):
                    nodes += self._calls(label.name, target, returns, entry)
                    onward += [target] * (label.name in graph.nullable)
                elif isinstance(label, Use) and (way := self._way(label.number, entry)):
                    nodes += self._leaf(label, way, target, returns, narrow)
            points += (later for later in dict.fromkeys(onward) if later not in points)
        for then, ((_, text), *others) in narrow.items():
            if text is not None and not others:
                nodes.append(self._once(program.text, text, then))
            else:
                term = program.lexicon.union(*(term for term, _ in narrow[then]))
                nodes.append(self._once(program.lexeme, term, then))
        return program.any_of(dict.fromkeys(nodes))

    def _calls(self, name: str, target: Point, returns: _Returns, entry: _Entry) -> list[Node]:
        start, context = self._graph.rules[name][0], self._rule_contexts[name]
        if not self._effect(self._firsts[start], entry):
            return []
        if (name, target, returns) not in self._groups:
            groups: dict[Node, list[Boundary]] = defaultdict(list)
            uses = list(self._uses)
            for boundary in {
                b: None for use in members(context.lasts) for b in self._left_by[uses[use].number]
            }:
                groups[self._after(target, returns, context, boundary)].append(boundary)
            self._groups[name, target, returns] = [
                (frozenset(it), then) for then, it in groups.items() if then
            ]
        return [
            self._once(self._program.call, self._at(start, boundaries, entry), then)
            for boundaries, then in self._groups[name, target, returns]
        ]

    def _leaf(
        self,
        use: Use,
        way: _Way,
        target: Point,
        returns: _Returns,
        narrow: dict[Node, list[tuple[Term, bytes | None]]],
    ) -> list[Node]:
        """The nodes of a symbol. A terminal that takes few tokens is added to `narrow` instead."""
        program, symbol = self._program, use.symbol
        after = partial(self._after, target, returns, self._own_contexts[self._uses[use]])
        if isinstance(symbol, Literal):
            return [self._then]
        if not isinstance(symbol, Terminal):
            (boundary,) = self._boundaries_after(use.number, Boundary(), 0)
            then = after(boundary)
            if then == FAIL or boundary.is_closed:
                return [then]
            if isinstance(symbol, Tokens):
                return [self._once(program.tokens, first, last, then) for first, last in symbol.ranges]
            assert isinstance(symbol, Embedded)
            return [self._once(symbol.lower, program, then)]
        parts: dict[Node, list[Term]] = defaultdict(list)
        for term, boundary in way.taken.parts:
            parts[after(boundary)].append(term)
        nodes = []
        for then, terms in parts.items():
            term = way.taken.whole if len(parts) == 1 else program.lexicon.union(*terms)
            if then == FAIL:
                continue
            if symbol.most_tokens is not None:
                nodes.append(self._once(program.token_limited, term, then, symbol.most_tokens))
            elif way.is_shunned or symbol.lexeme.weight:
                nodes.append(self._once(program.shunned if way.is_shunned else program.lexeme, term, then))
            else:
                narrow[then].append((term, symbol.text))
        return nodes


def _symbols_of(label: Expression) -> Symbols:
    return 1 << label.number if isinstance(label, Use) else 0


def _listed(part: Expression) -> Expression:
    return sequence(with_lists(part.items)) if isinstance(part, Sequence) else part


def _too_many(what: str) -> ConstraintError:
    return ConstraintError(f"telling where its terminals end takes over {what}", where="grammar")
