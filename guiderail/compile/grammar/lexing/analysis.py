"""All that is known of a grammar before its nodes are written: its graph, and what each symbol leaves."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from guiderail.compile.grammar.analysis import productive_rules
from guiderail.compile.grammar.lexing.budget import Budget, too_many
from guiderail.compile.grammar.lexing.contexts import with_contexts
from guiderail.compile.grammar.lexing.endings import first_bytes, sample
from guiderail.compile.grammar.lexing.graph import Graph, Point, Symbols, members, spread, union
from guiderail.compile.grammar.lexing.lexer import TOO_MANY_STATES, Boundary, Lexer, Taken
from guiderail.compile.grammar.loops import with_lists, without_left_recursion
from guiderail.compile.grammar.readings import ALL_BYTES
from guiderail.compile.grammar.rules import (
    Choice,
    Embedded,
    Expression,
    Grammar,
    Lexing,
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
from guiderail.fsm.lexicon import EMPTY, NOTHING, Lexicon
from guiderail.limits import MOST_BOUNDARIES

END = Literal(b"")  # the symbol after the start rule
_WHOLE = "the whole text"  # no rule's own name has a space
_WORD_BYTES = sum(1 << byte for byte in range(256) if chr(byte).isalnum() or byte == ord("_"))


class Context(NamedTuple):
    """What is known after a terminal or a call, whichever text it took."""

    lasts: Symbols = 0  # those that may have come last
    expected: Symbols = 0
    may_end_in_word: bool = False


class Entry(NamedTuple):
    """How a point is reached."""

    boundary: Boundary
    expected: Symbols
    shuns_words: bool = False  # whether a plan should put a separator before a word


class Way(NamedTuple):
    """How one symbol is written at an entry. For any but a terminal, `taken` has no parts."""

    taken: Taken
    is_shunned: bool = False


class Analysis:
    def __init__(self, grammar: Grammar, lexing: Lexing, lexicon: Lexicon, budget: Budget) -> None:
        self._lexicon, self._budget, self._ends_output = lexicon, budget, lexing.ends_output
        self._numbers: dict[Expression, int] = {}
        bodies = {name: rule.body for name, rule in grammar.rules.items()}
        bodies[_WHOLE] = Sequence((Ref(grammar.start), END))
        bodies = {name: mapped(body, self._numbered) for name, body in bodies.items()}
        bodies = with_contexts(bodies, _WHOLE, _symbols_of)
        bodies = {name: mapped(without_left_recursion(name, body), _listed) for name, body in bodies.items()}
        self._symbols = list(self._numbers)
        self.graph = graph = Graph(bodies, _WHOLE, inlines=True)
        self.lexer = Lexer(self._symbols, lexing, lexicon, budget)
        # Whether all that can follow a terminal is known to the lexer.
        self.sees_all = lexing.ends_output and not any(isinstance(it, Embedded) for it in self._symbols)

        self._after_gaps = union(  # ignored text may come only where one of these may
            1 << number
            for number, symbol in enumerate(self._symbols)
            if lexing.ignores_at_end or isinstance(symbol, Terminal | Tokens)
        )

        self._firsts = graph.firsts(_symbols_of)
        ends = {end for _, end in graph.rules.values()}
        self.may_end = spread([point in ends for point in range(len(graph.steps))], graph.passes())
        self.start = Context(expected=self._firsts[0])
        self.after = self._find_contexts()
        self._left_by = self._find_boundaries()
        for place in sorted(self.lexer.doubtful):
            place.warn(f"this terminal has {TOO_MANY_STATES}, so it may end before its longest match")
        self.way, self._effect = cache(self._find_way), cache(self._find_effect)
        self._next_bytes = cache(self._find_next_bytes)
        self._effects: dict[tuple[Way | None, ...], int] = {}
        self._report_dead_ends(bodies)

    def effect(self, point: Point, entry: Entry) -> int:
        """A number that entries share if they allow the same texts first at a point; 0 if they allow none."""
        return self._effect(self._firsts[point], entry)

    def may_ignore(self, context: Context) -> bool:
        return bool(context.expected & self._after_gaps)

    def boundaries(self, context: Context) -> list[Boundary]:
        return list(dict.fromkeys(it for number in members(context.lasts) for it in self._left_by[number]))

    def next_bytes(self, point: Point, entry: Entry) -> int:
        """The bytes that may come first at a point, before its rule ends."""
        return self._next_bytes(self._firsts[point], entry)

    def _find_next_bytes(self, symbols: Symbols, entry: Entry) -> int:
        found = 0
        for number in members(symbols):
            symbol, way = self._symbols[number], self.way(number, entry)
            if way and isinstance(symbol, Terminal):
                found |= first_bytes(self._lexicon, way.taken.whole)
            elif way and (isinstance(symbol, Embedded) or (symbol == END and not self._ends_output)):
                return ALL_BYTES
        return found

    def _report_dead_ends(self, bodies: dict[str, Expression]) -> None:
        """Name each terminal that takes what must follow it, as `/.+/` takes the ";" after it.

        A lazy one is left out: a `stop` makes two terminals, of which only one is meant to go on.
        """
        dead = {
            use: use.symbol.place
            for use, context in self.after.items()
            if isinstance(use, Use) and isinstance(use.symbol, Terminal) and not use.symbol.is_lazy
            if self._is_dead_end(context)
        }
        if not dead:
            return
        cause = "this terminal ends at its longest match, and so would take whatever must follow it"
        alive = {
            name: mapped(body, lambda part: Choice(()) if isinstance(part, Use) and part in dead else part)
            for name, body in bodies.items()
        }
        if _WHOLE not in productive_rules(alive):
            raise min(dead.values()).error(f"{cause}; leave those characters out of its pattern")
        for place in sorted(set(dead.values())):
            place.warn(f"{cause}; a branch with it is left out")

    def _is_dead_end(self, context: Context) -> bool:
        boundaries = self.boundaries(context)
        return bool(boundaries) and not any(
            self.way(number, Entry(boundary, context.expected))
            for first in boundaries
            for boundary in (first, *self.lexer.gap(first).boundaries)
            for number in members(context.expected)
        )

    def _numbered(self, part: Expression) -> Expression:
        if not isinstance(part, Terminal | Tokens | Embedded | Literal):
            return part
        use = Use(part, self._numbers.setdefault(part, len(self._numbers)))
        is_nullable = isinstance(part, Terminal) and self._lexicon.is_nullable(part.lexeme.term)
        return Repeat(use, 0, 1) if is_nullable else use

    def _find_contexts(self) -> dict[Expression, Context]:
        """The context after each use of a symbol, and after a call of each rule."""
        labels = (label for steps in self.graph.steps for label, _ in steps if isinstance(label, Use))
        uses = {use: index for index, use in enumerate(dict.fromkeys(labels))}
        own = [Context(1 << use.number, use.expected, self._ends_in_word(use.symbol)) for use in uses]
        found: dict[Expression, Context] = dict(zip(uses, own, strict=True))
        lasts = self.graph.lasts(lambda label: 1 << uses[label] if isinstance(label, Use) else 0)
        for name, (_, end) in self.graph.rules.items():
            symbols, expected, in_word = map(
                union, zip(Context(), *(own[i] for i in members(lasts[end])), strict=True)
            )
            found[Ref(name)] = Context(symbols, expected, bool(in_word))
        return found

    def _ends_in_word(self, symbol: Expression) -> bool:
        """Whether a symbol ends in a letter or digit. One text decides, since this only guides plans."""
        if not isinstance(symbol, Terminal) or symbol.lexeme.term == NOTHING or not self.lexer.separators:
            return False
        text = sample(self._lexicon, symbol.outline or symbol.lexeme.term)
        return not text or bool(_WORD_BYTES >> text[-1] & 1)

    def _find_boundaries(self) -> list[dict[Boundary, None]]:
        """For each symbol, the boundaries that it can leave."""
        left_by: list[dict[Boundary, None]] = [{} for _ in self._symbols]
        expected_after: list[set[Symbols]] = [set() for _ in self._symbols]
        for context in self.after.values():
            for number in members(context.lasts):
                expected_after[number].add(context.expected)
        pending, seen, distinct = [(Boundary(), self.start.expected)], set(), set()
        while pending:
            first, expected = pending.pop()
            for boundary in (first, *self.lexer.gap(first).boundaries):
                if (boundary, expected) in seen:
                    continue
                seen.add((boundary, expected))
                distinct.add(boundary)
                for number in members(expected):
                    for after in self._boundaries_after(number, boundary, expected):
                        if after not in left_by[number]:
                            left_by[number][after] = None
                            pending += ((after, symbols) for symbols in expected_after[number])
            if len(distinct) > MOST_BOUNDARIES:
                raise too_many(f"{MOST_BOUNDARIES:,} kinds of ending")
        return left_by

    def _boundaries_after(self, number: int, boundary: Boundary, expected: Symbols) -> list[Boundary]:
        if isinstance(self._symbols[number], Terminal):
            return [after for _, after in self.lexer.take(number, boundary, expected).parts]
        return [self.lexer.after_opaque]

    def _find_way(self, number: int, entry: Entry) -> Way | None:
        if not isinstance(self._symbols[number], Terminal):
            return Way(Taken(EMPTY, ())) if self.lexer.may_stop(entry.boundary) else None
        taken = self.lexer.take(number, entry.boundary, entry.expected)
        is_shunned = entry.shuns_words and bool(first_bytes(self._lexicon, taken.whole) & _WORD_BYTES)
        return Way(taken, is_shunned) if taken.parts else None

    def _find_effect(self, symbols: Symbols, entry: Entry) -> int:
        self._budget.spend(2 * symbols.bit_count())
        ways = tuple(self.way(number, entry) for number in members(symbols))
        return self._effects.setdefault(ways, len(self._effects) + 1) if any(ways) else 0


def _symbols_of(label: Expression) -> Symbols:
    return 1 << label.number if isinstance(label, Use) else 0


def _listed(part: Expression) -> Expression:
    return sequence(with_lists(part.items)) if isinstance(part, Sequence) else part
