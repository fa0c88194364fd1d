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
from collections.abc import Callable, Hashable
from functools import cache, partial

from guiderail.compile.grammar.lexing.analysis import END, Analysis, Context, Entry, Way
from guiderail.compile.grammar.lexing.budget import Budget, too_many
from guiderail.compile.grammar.lexing.endings import lengthening_bytes
from guiderail.compile.grammar.lexing.graph import Point
from guiderail.compile.grammar.lexing.lexer import Boundary, gap_term
from guiderail.compile.grammar.rules import Embedded, Grammar, Lexing, Ref, Terminal, Tokens, Use
from guiderail.fsm.automaton.program import FAIL, NODE_WIDTH, RETURN, Node, Program
from guiderail.fsm.lexicon import Term
from guiderail.limits import MOST_LEXED_NODES

_MOST_FLATTENED = 64  # points whose steps one node lists; it links to those of any further ones

_Returns = frozenset[Boundary]  # none in the outermost rule, which goes on with the caller's node
_Narrow = dict[Node, list[tuple[Term, bytes | None]]]  # terminals that take few tokens, by what follows them


def emit_lexed(grammar: Grammar, lexing: Lexing, program: Program, then: Node) -> Node:
    budget = Budget()
    with budget.products:
        analysis = Analysis(grammar, lexing, program.lexicon, budget)
        return _Emitter(analysis, program, then).write(lexing.ignores_at_start)


class _Emitter:
    """Equal nodes are made once, so two boundaries make no difference exactly if they give one node."""

    def __init__(self, analysis: Analysis, program: Program, then: Node) -> None:
        self._analysis, self._program, self._then = analysis, program, then
        self._made: dict[Hashable, Node] = {}
        self._pending: list[tuple[Node, Callable[[], Node]]] = []  # points wait here, so rules may be long
        self._after, self._after_call = cache(self._write_after), cache(self._group_returns)

    def write(self, may_ignore: bool) -> Node:
        program, most = self._program, len(self._program.code) + NODE_WIDTH * MOST_LEXED_NODES
        first = self._after(0, frozenset(), self._analysis.start, Boundary(), may_ignore)
        while self._pending:
            forward, make = self._pending.pop()
            program.define(forward, make())
            if len(program.code) > most:
                raise too_many(f"{MOST_LEXED_NODES:,} nodes")
        return first

    def _once(self, make: Callable[..., Node], *arguments: Hashable) -> Node:
        if (make, arguments) not in self._made:
            self._made[make, arguments] = make(*arguments)
        return self._made[make, arguments]

    def _write_after(
        self, point: Point, returns: _Returns, context: Context, boundary: Boundary, may_ignore: bool = True
    ) -> Node:
        """What follows a terminal or a call: the point itself, or ignored text and then the point."""
        analysis, program = self._analysis, self._program
        does_return = boundary in returns and bool(analysis.may_end[point])
        entry = Entry(boundary, context.expected, context.may_end_in_word)
        nodes, gap = [self._at(point, returns, entry, does_return)], analysis.lexer.gap(boundary)
        ends: dict[Node, dict[int, Entry]] = defaultdict(dict)
        may_ignore = may_ignore and analysis.may_ignore(context)
        for state, later in enumerate(gap.boundaries if may_ignore else (), 1):
            entry = Entry(later, context.expected)
            ends[self._at(point, returns, entry)][state] = entry
        ends.pop(FAIL, None)
        for then, entries in ends.items():
            term, entry = gap_term(program.lexicon, gap.edges, frozenset(entries)), entries[min(entries)]
            is_greedy = not lengthening_bytes(program.lexicon, term) & analysis.next_bytes(point, entry)
            nodes.append(self._once(program.terminal, term, then, False, is_greedy))
        return self._once(program.any_of, tuple(nodes))

    def _at(self, point: Point, returns: _Returns, entry: Entry, does_return: bool = False) -> Node:
        graph = self._analysis.graph
        while not graph.steps[point] and len(graph.skips[point]) == 1:
            point = graph.skips[point][0]
        if not (effect := self._analysis.effect(point, entry)):
            return RETURN if does_return else FAIL
        key = point, returns, effect, does_return
        if key not in self._made:
            self._made[key] = node = self._program.forward()
            self._pending.append((node, partial(self._write_point, point, returns, entry, does_return)))
        return self._made[key]

    def _write_point(self, point: Point, returns: _Returns, entry: Entry, does_return: bool) -> Node:
        graph, program = self._analysis.graph, self._program
        nodes, points = [RETURN] * does_return, [point]
        narrow: _Narrow = defaultdict(list)
        for index, here in enumerate(points):
            if index >= _MOST_FLATTENED:
                nodes.append(self._at(here, returns, entry))
                continue
            onward = list(graph.skips[here])
            for label, target in graph.steps[here]:
                if isinstance(label, Ref):
                    nodes += self._calls(label, target, returns, entry)
                    onward += [target] * (label.name in graph.nullable)
                elif isinstance(label, Use) and (way := self._analysis.way(label.number, entry)):
                    nodes += self._leaf(label, way, target, returns, narrow)
            points += [later for later in dict.fromkeys(onward) if later not in points]
        for then, terminals in narrow.items():
            terms, texts = zip(*terminals, strict=True)
            if len(texts) == 1 and texts[0] is not None:
                nodes.append(self._once(program.text, texts[0], then))
            else:
                nodes.append(self._once(program.lexeme, program.lexicon.union(*terms), then))
        return program.any_of(dict.fromkeys(nodes))

    def _calls(self, rule: Ref, target: Point, returns: _Returns, entry: Entry) -> list[Node]:
        """For the rule's texts other than the empty one."""
        start, _ = self._analysis.graph.rules[rule.name]
        if not self._analysis.effect(start, entry):
            return []
        return [
            self._once(self._program.call, self._at(start, boundaries, entry), then)
            for then, boundaries in self._after_call(rule, target, returns).items()
        ]

    def _group_returns(self, rule: Ref, target: Point, returns: _Returns) -> dict[Node, _Returns]:
        context, groups = self._analysis.after[rule], defaultdict(list)
        for boundary in self._analysis.boundaries(context):
            groups[self._after(target, returns, context, boundary)].append(boundary)
        return {then: frozenset(boundaries) for then, boundaries in groups.items() if then != FAIL}

    def _leaf(self, use: Use, way: Way, target: Point, returns: _Returns, narrow: _Narrow) -> list[Node]:
        """The nodes of a symbol. A terminal that takes few tokens is added to `narrow` instead."""
        analysis, program, symbol = self._analysis, self._program, use.symbol
        after = partial(self._after, target, returns, analysis.after[use])
        if symbol == END:
            return [self._then]
        if isinstance(symbol, Tokens):
            then = after(analysis.lexer.after_opaque)
            return [self._once(program.tokens, first, last, then) for first, last in symbol.ranges]
        if isinstance(symbol, Embedded):
            then = after(analysis.lexer.after_opaque)
            return [then and self._once(symbol.lower, program, then)]
        assert isinstance(symbol, Terminal)
        parts: dict[Node, list[Term]] = defaultdict(list)
        for term, boundary in way.taken.parts:
            parts[after(boundary)].append(term)
        nodes, is_greedy = [], way.taken.is_greedy and analysis.sees_all
        for then, terms in parts.items():
            term = way.taken.whole if len(parts) == 1 else program.lexicon.union(*terms)
            if then == FAIL:
                continue
            if symbol.most_tokens is not None:
                nodes.append(self._once(program.token_limited, term, then, symbol.most_tokens))
            elif way.is_shunned or symbol.lexeme.weight or symbol.lexeme.has_loop:
                nodes.append(self._once(program.terminal, term, then, way.is_shunned, is_greedy))
            else:
                narrow[then].append((term, symbol.text))
        return nodes
