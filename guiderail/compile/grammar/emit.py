"""Writes simplified rules into a program."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from guiderail.compile.grammar.rules import (
    Choice,
    Embedded,
    Expression,
    Lexeme,
    Literal,
    Place,
    Ref,
    Repeat,
    Separated,
    Sequence,
    Tokens,
    alternatives,
    choice,
    references,
)
from guiderail.fsm.automaton.program import RETURN, Node, Program

_REST = " without its lexeme"  # no rule's own name has a space


def emit(bodies: dict[str, Expression], start: str, program: Program, then: Node) -> Node:
    emitter = _Emitter(bodies, start, program)
    node = emitter.rule(start, then)
    while emitter.pending:
        forward, body, after = emitter.pending.pop()
        program.define(forward, emitter.write(body, after))
    return node


class _Emitter:
    """Writes each expression exactly once, so a rule with one use can stand in its place with no call."""

    def __init__(self, bodies: dict[str, Expression], start: str, program: Program) -> None:
        self._bodies = dict(bodies)
        self._program = program
        self._uses = Counter([start, *(ref.name for body in bodies.values() for ref in references(body))])
        self._called: dict[str, Node] = {}
        self._looped: set[str] = set()  # rules whose one use is the whole body of a loop
        for name, body in bodies.items():
            self._split_off_lexeme(name, self._with_runs(name, body))
        self.pending: list[tuple[Node, Expression, Node]] = []  # rules wait here, so chains may be long

    def rule(self, name: str, then: Node) -> Node:
        if self._uses[name] == 1:
            return self._later(name, then)
        if name not in self._called:
            self._called[name] = self._later(name, RETURN)
        return self._program.call(self._called[name], then)

    def write(self, expression: Expression, then: Node) -> Node:
        program = self._program
        match expression:
            case Literal(data):
                return program.text(data, then)
            case Lexeme(term):
                return program.lexeme(term, then)
            case Tokens(ranges):
                return program.any_of([program.tokens(first, last, then) for first, last in ranges])
            case Embedded(lower):
                return lower(program, then)
            case Ref(name):
                return self.rule(name, then)
            case Sequence(items):
                for item in reversed(items):
                    then = self.write(item, then)
                return then
            case Choice(items):
                return program.any_of([self.write(item, then) for item in items])
            case Repeat(item, 0, 1):
                return program.fork(self.write(item, then), then)
            case Repeat(item, 0 | 1 as least, None):
                first = program.forward()
                again = program.fork(first, then)
                program.define(first, self.write(self._as_run(item), again))
                return first if least else again
            case Repeat(item, least, most):
                return program.repeat(self.write(item, RETURN), least, most, then)
            case Separated():
                item, separator = self._flattened(expression)
                first = program.forward()
                program.define(first, self.write(item, program.fork(self.write(separator, first), then)))
                return first
        raise AssertionError(f"only lexing/ writes {expression}")

    # A loop that takes one character a turn leaves its lexeme after every character, so no token's mask is
    # shared. Where a lexeme `x` can directly follow itself, `x+` in its place gives the same language, and
    # whole tokens then stay inside it: `([a-z] | "(" a ")")*` becomes `([a-z]+ | "(" a ")")*`.

    def _as_run(self, item: Expression) -> Expression:
        """What a loop over `item` may take in one turn."""
        match item:
            case Lexeme(term, weight) if weight:  # a narrow class allows few tokens, so it gains nothing
                return replace(item, term=self._program.lexicon.repeat(term, 1, None))
            case Choice(items):
                return choice(map(self._as_run, items))
            case Ref(name) if self._uses[name] == 1:
                self._looped.add(name)
            case Ref(name) if name + _REST in self._bodies:
                return self._as_run(self._bodies[name])
        return item

    def _with_runs(self, name: str, body: Expression) -> Expression:
        """The same for a rule that loops by calling itself last."""
        match body:
            case Choice(items):
                return choice(self._with_runs(name, item) for item in items)
            case Repeat(item, 0, 1):
                return Repeat(self._with_runs(name, item), 0, 1)
            case Sequence((item, Ref() as last)) if last.name == name:
                return Sequence((self._as_run(item), last))
        return body

    def _split_off_lexeme(self, name: str, body: Expression) -> None:
        """Split a shared rule `a ::= x | y z` into `a ::= x | rest` and `rest ::= y z`.

        A loop over `a` can then be written as `(x+ | rest)*`, without a second copy of `y z`.
        """
        branches = alternatives(body)
        if self._uses[name] > 1 and len(branches) > 1 and isinstance(branches[0], Lexeme):
            self._bodies[name + _REST] = choice(branches[1:])
            body = Choice((branches[0], Ref(name + _REST, Place(0, 0))))
        self._bodies[name] = body

    def _flattened(self, outer: Separated) -> tuple[Expression, Expression]:
        """A list of lists is one list with either separator, so levels of precedence cost nothing."""
        item, separators = outer.item, [outer.separator]
        while True:
            if isinstance(item, Ref) and self._uses[item.name] == 1:
                item = self._bodies[item.name]
            elif isinstance(item, Separated):
                separators.append(item.separator)
                item = item.item
            else:
                break
        lexicon = self._program.lexicon
        terms = [part.term for part in separators if isinstance(part, Lexeme)]
        terms += (lexicon.literal(part.data) for part in separators if isinstance(part, Literal))
        others = [part for part in separators if not isinstance(part, Literal | Lexeme)]
        return item, choice([Lexeme(lexicon.union(*terms), 0), *others] if terms else others)

    def _later(self, name: str, then: Node) -> Node:
        forward = self._program.forward()
        body = self._bodies[name]
        self.pending.append((forward, self._as_run(body) if name in self._looped else body, then))
        return forward
