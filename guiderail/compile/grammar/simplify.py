"""Rewrites a grammar, without changing its language, so that as little as possible needs the stack.

The masks of a lexeme are computed once and shared, while each step from one lexeme to the next is
worked out anew for each stack. So whatever is regular becomes a lexeme: character-level rules above
all, and with them recursion that is only a loop.
"""

from __future__ import annotations

from collections import defaultdict

from guiderail.compile.grammar.analysis import components
from guiderail.compile.grammar.loops import with_lists, without_left_recursion
from guiderail.compile.grammar.rules import (
    LONG_REPEAT,
    Choice,
    Expression,
    Grammar,
    Lexeme,
    Literal,
    Ref,
    Repeat,
    Separated,
    Sequence,
    alternatives,
    choice,
    references,
    sequence,
    steps,
)
from guiderail.fsm.lexicon import EMPTY, NOTHING, Lexicon, Term

# The masks of a term depend on all that follows within it, so after joining two lexemes the first one's masks
# are no longer shared. Past this weight they stay apart: a string is then walked once, however many fields of
# a record hold one.
_MOST_WEIGHT = 4
_LONGEST_LITERAL = 256  # longer ones become terms: rules that each double a literal would fill memory
_ORDINARY = b"a", b"A", b"0", b" "

Regular = Literal | Lexeme
Edges = dict[str | None, list[Lexeme]]  # what leads to each rule of a group, or (None) out of it


def simplify(grammar: Grammar, lexicon: Lexicon) -> dict[str, Expression]:
    """The bodies of the rules that the start rule reaches. A regular one replaces its references."""
    bodies = {name: without_left_recursion(name, rule.body) for name, rule in grammar.rules.items()}
    groups = list(components(bodies, grammar.start))
    entries = {grammar.start}  # the rules that are used from outside their group
    for group in groups:
        entries |= {ref.name for name in group for ref in references(bodies[name])}.difference(group)
    folder = _Folder(lexicon)
    simplified = {}
    for group in groups:
        folded = {name: folder.fold(bodies[name]) for name in group}
        folded = folder.close_loops(folded, entries) or folded
        folder.regular.update((name, body) for name, body in folded.items() if isinstance(body, Regular))
        simplified.update(folded)
    return simplified


class _Folder:
    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self.regular: dict[str, Regular] = {}

    def fold(self, expression: Expression) -> Expression:
        """The expression with its regular parts as lexemes."""
        if isinstance(expression, Ref):
            return self.regular.get(expression.name, expression)
        if isinstance(expression, Sequence):
            return self._join([self.fold(item) for item in with_lists(expression.items)])
        if isinstance(expression, Choice):
            return self._unite([self.fold(item) for item in expression.items])
        if isinstance(expression, Repeat):
            return self._repeat(self.fold(expression.item), expression.least, expression.most)
        if isinstance(expression, Separated):
            item, separator = self.fold(expression.item), self.fold(expression.separator)
            if isinstance(item, Regular) and isinstance(separator, Regular):
                whole = self._join([item, self._repeat(self._concat(separator, item), 0, None)])
                if isinstance(whole, Regular):
                    return whole
            return Separated(item, separator)
        return expression

    def close_loops(self, group: dict[str, Expression], entries: set[str]) -> dict[str, Expression]:
        """The group's entries as lexemes, if its rules are regular but for calling one another last."""
        if not any(ref.name in group for body in group.values() for ref in references(body)):
            return {}
        edges: dict[str | None, Edges] = {None: {}}
        for name, body in group.items():
            edges[name] = defaultdict(list)
            if not self._add_edges(body, Lexeme(EMPTY, 0), edges[name]):
                return {}
        if any(target not in edges for found in edges.values() for target in found):
            return {}
        weight = sum(
            label.weight for found in edges.values() for labels in found.values() for label in labels
        )
        return {name: Lexeme(self._automaton(edges, name), weight, True) for name in group if name in entries}

    def _automaton(self, edges: dict[str | None, Edges], start: str) -> Term:
        lexicon = self._lexicon
        states = {name: state for state, name in enumerate(dict.fromkeys([start, *edges]))}
        outgoing: list[list[tuple[Term, int]]] = [[] for _ in states]
        accepting = set()
        for name, state in states.items():
            # A label may not match the empty text. So a rule takes over the edges of all the rules that it
            # reaches without reading.
            reached = [name]
            for source in reached:
                for target, labels in edges[source].items():
                    label = lexicon.union(*(label.term for label in labels))
                    if lexicon.is_nullable(label):
                        label = lexicon.subtract(label, EMPTY)
                        reached += [target] * (target not in reached)
                    outgoing[state].append((label, states[target]))
            if None in reached:
                accepting.add(state)
        return lexicon.automaton(outgoing, accepting)

    def _add_edges(self, expression: Expression, before: Lexeme, edges: Edges) -> bool:
        """Add the ways through `before` and then `expression`. False if a rule is called other than last."""
        if isinstance(expression, Regular):
            edges[None].append(self._lexeme(self._concat(before, expression)))
            return True
        if isinstance(expression, Ref):
            edges[expression.name].append(before)
            return True
        if isinstance(expression, Choice):
            return all(self._add_edges(item, before, edges) for item in expression.items)
        if isinstance(expression, Repeat) and (expression.least, expression.most) == (0, 1):
            edges[None].append(before)
            return self._add_edges(expression.item, before, edges)
        if isinstance(expression, Sequence):
            for item in expression.items[:-1]:
                if not isinstance(item, Regular):
                    return False
                before = self._lexeme(self._concat(before, item))
            return self._add_edges(expression.items[-1], before, edges)
        return False

    def _join(self, items: list[Expression]) -> Expression:
        joined: list[Expression] = []
        for item in reversed(steps(sequence(items))):  # from the end, so that suffixes keep their masks
            after = joined[-1] if joined else None
            if isinstance(item, Regular) and isinstance(after, Regular) and _may_join(item, after):
                joined[-1] = self._concat(item, after)
            else:
                joined.append(item)
        return sequence(reversed(joined)) if joined else Literal(b"")

    def _unite(self, items: list[Expression]) -> Expression:
        branches = alternatives(choice(items))
        regular = [self._lexeme(item) for item in branches if isinstance(item, Regular)]
        if len(branches) < 2 or not regular:
            return choice(branches)
        union = _made_of(self._lexicon.union(*(item.term for item in regular)), regular)
        return choice([union, *(item for item in branches if not isinstance(item, Regular))])

    def _repeat(self, item: Expression, least: int, most: int | None) -> Expression:
        if not isinstance(item, Regular):
            return Repeat(item, least, most)
        lexeme = self._lexeme(item)
        if lexeme.has_loop and lexeme.weight and (most or least) > _MOST_WEIGHT and not self._runs_on(lexeme):
            return Repeat(item, least, most)  # counted on the stack, so that every count shares its masks
        has_loop = lexeme.has_loop or most is None or most > LONG_REPEAT
        return Lexeme(self._lexicon.repeat(lexeme.term, least, most), lexeme.weight, has_loop)

    def _runs_on(self, lexeme: Lexeme) -> bool:
        """Whether ordinary text can both go on in the lexeme and start the next, as in a line or a word.

        Nearly every token could then end the lexeme somewhere, so a repeat of it is cheaper as one term.
        """
        lexicon = self._lexicon
        if lexicon.least_units(lexeme.term) > _LONGEST_LITERAL:
            return False
        for letter in _ORDINARY:
            if (rest := lexicon.derive(lexeme.term, letter)) == NOTHING:
                continue
            if lexicon.derive(rest, lexicon.shortest(rest) + letter) != NOTHING:
                return True
        return False

    def _concat(self, first: Regular, second: Regular) -> Regular:
        if isinstance(first, Literal) and isinstance(second, Literal):
            data = first.data + second.data
            if len(data) <= _LONGEST_LITERAL:
                return Literal(data)
        parts = [self._lexeme(first), self._lexeme(second)]
        return _made_of(self._lexicon.concat(parts[0].term, parts[1].term), parts)

    def _lexeme(self, item: Regular) -> Lexeme:
        return item if isinstance(item, Lexeme) else Lexeme(self._lexicon.literal(item.data), 0)


def _made_of(term: Term, parts: list[Lexeme]) -> Lexeme:
    return Lexeme(term, sum(part.weight for part in parts), any(part.has_loop for part in parts))


def _weight(item: Regular) -> int:
    return item.weight if isinstance(item, Lexeme) else 0


def _may_join(first: Regular, second: Regular) -> bool:
    return _weight(first) == 0 or _weight(first) + _weight(second) <= _MOST_WEIGHT
