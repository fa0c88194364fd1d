"""Reads Lark grammars, and llguidance's dialect of them.

`syntax` parses the text, `definitions` resolves names and imports, and `patterns` builds the terminals. Here
the rules that the start rule reaches become expressions.

The two dialects differ in a few details of what they share. A grammar is read as llguidance would if it has
anything that Lark lacks, such as `%llguidance {}`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from typing import Any

from guiderail.compile.grammar.analysis import check
from guiderail.compile.grammar.lark.attributes import attributed, attributes_of, is_lazy
from guiderail.compile.grammar.lark.definitions import Definition, check_names, load
from guiderail.compile.grammar.lark.directives import inline_json, options_of, tokens_of
from guiderail.compile.grammar.lark.patterns import Patterns, counts
from guiderail.compile.grammar.lark.syntax import Syntax, first_token, is_llguidance, parse
from guiderail.compile.grammar.rules import (
    Embedded,
    Expression,
    Grammar,
    Lexeme,
    Lexing,
    Literal,
    Place,
    Ref,
    Repeat,
    Rule,
    Terminal,
    choice,
    mapped,
    references,
    sequence,
)
from guiderail.compile.grammar.tokens import END, with_endings
from guiderail.compile.params import GuidedDecodingParams
from guiderail.fsm.automaton.program import RETURN, Node, Program
from guiderail.fsm.lexicon import NOTHING, Lexicon
from guiderail.limits import MOST_TEMPLATE_INSTANCES

__all__ = ["read_lark"]

_START = "start"

Lower = Callable[[Grammar, Program, Node], Node]


@dataclass(frozen=True)
class _Template:
    """A template handed to another as an argument."""

    definition: Definition


_Arguments = dict[str, Expression | _Template]


def read_lark(text: str, lexicon: Lexicon, options: GuidedDecodingParams, lower: Lower) -> Grammar:
    """`lower` is for the grammars that are nested in this one."""
    return _Builder(parse(text), lexicon, options, lower).build()


class _Builder:
    def __init__(
        self,
        statements: list[Syntax],
        lexicon: Lexicon,
        options: GuidedDecodingParams,
        lower: Lower,
        nested_at: Place | None = None,
    ) -> None:
        self._statements, self._lexicon, self._options, self._lower = statements, lexicon, options, lower
        self._file = Definition("%ignore", nested_at or Place(1, 1), False, load(statements))
        for statement in statements:
            check_names(statement, self._file)
        self._is_nested = nested_at is not None
        self._is_llguidance = self._is_nested or any(map(is_llguidance, statements))
        self._ignored = [syntax for syntax in self._operands("ignore") if first_token(syntax) is not None]
        self._is_greedy = bool([rule for rule in self._file.scope.values() if is_lazy(rule)] or self._ignored)
        self._needs_lexer = self._is_greedy
        self._patterns = Patterns(lexicon, is_llguidance=self._is_llguidance, is_greedy=self._is_greedy)
        self._instances: dict[tuple[Any, ...], str] = {}
        self._pending: list[tuple[str, Definition, _Arguments]] = []

    def build(self) -> Grammar:
        with self._patterns.products:
            return self._build()

    def _build(self) -> Grammar:
        scope = self._file.scope
        own_rules = (str(name) for name in self._operands("rule") if not scope[name].parameters)
        start = _START if _START in scope else next(own_rules, None)
        if start is None:
            raise self._file.place.error(f"there is no rule named {_START!r}, nor a GBNF rule `root ::= ...`")
        options, rules = options_of(self._operands("options")), {}
        ignored = tuple(self._patterns.terminal(syntax, self._file) for syntax in self._ignored)
        start = self._instance(scope[start], (), scope[start].place).name
        while self._pending:
            name, definition, arguments = self._pending.pop()
            rules[name] = Rule(self._body(definition, arguments), definition.place)
        if any(ref.name == END for rule in rules.values() for ref in references(rule.body)):
            rules[END] = Rule(Lexeme(NOTHING, 0), self._file.place)
        ends_output = self._options.grammar is not None and not self._is_nested
        lexing = Lexing(
            self._is_greedy,
            ignored,
            reserves_keywords=self._is_greedy and not self._is_llguidance,
            ignores_at_start=options.get("allow_initial_skip", not self._is_llguidance),
            ignores_at_end=not self._is_llguidance,
            ignores_once=options.get("ignore_once", False),
            ends_output=ends_output,
        )
        grammar = Grammar(rules, start, lexing)
        if END in rules:
            check(grammar)
            grammar = with_endings(grammar, self._lexicon, ends_output)
        if self._needs_lexer:
            return grammar
        plain = {name: Rule(mapped(body, _plain), place) for name, (body, place) in grammar.rules.items()}
        return Grammar(plain, grammar.start)

    def _operands(self, kind: str) -> list[Syntax]:
        return [statement.children[0] for statement in self._statements if statement.data == kind]

    def _body(self, rule: Definition, arguments: _Arguments) -> Expression:
        if attributes_of(rule):
            return mapped(attributed(rule, self._patterns, self._lexicon), self._noted)
        return choice(self._expression(body, writer, arguments) for body, writer in rule.bodies())

    def _noted(self, expression: Expression) -> Expression:
        self._needs_lexer |= isinstance(expression, Terminal) and expression.sees_outside
        return expression

    def _instance(self, rule: Definition, values: tuple[Expression | _Template, ...], place: Place) -> Ref:
        if len(values) != len(rule.parameters):
            raise place.error(f"{rule.name!r} takes {len(rule.parameters)} arguments, not {len(values)}")
        if (rule, values) not in self._instances:
            if values and len(self._instances) > MOST_TEMPLATE_INSTANCES:
                raise place.error(
                    f"the template {rule.name!r} expands into over {MOST_TEMPLATE_INSTANCES:,} rules"
                )
            name = f"{rule.name}{{{len(self._instances)}}}" if values else rule.name
            self._instances[rule, values] = name
            self._pending.append((name, rule, dict(zip(rule.parameters, values, strict=True))))
        return Ref(self._instances[rule, values], place)

    def _expression(self, syntax: Syntax, writer: Definition, arguments: _Arguments) -> Expression:
        kind, children = syntax.data, syntax.children
        if kind == "value":
            value = self._value(children[0], writer, arguments)
            if isinstance(value, _Template):
                return self._instance(value.definition, (), writer.place_of(first_token(syntax)))
            return value
        if kind in ("both", "complement"):
            return self._patterns.terminal(syntax, writer)
        if kind in ("expansions", "expansion"):
            items = [self._expression(child, writer, arguments) for child in children]
            return choice(items) if kind == "expansions" else sequence(items)
        inner = self._expression(children[0], writer, arguments)
        return inner if kind == "alias" else Repeat(inner, *counts(syntax, writer))

    def _value(self, syntax: Syntax, writer: Definition, arguments: _Arguments) -> Expression | _Template:
        kind, token = syntax.data, first_token(syntax)
        place = writer.place_of(token)
        if kind == "nonterminal":
            if token in arguments:
                return arguments[token]
            rule = writer.find(token)
            return _Template(rule) if rule.parameters else self._instance(rule, (), place)
        if kind == "template_usage":
            template = self._value(syntax.children[0], writer, arguments)
            if not isinstance(template, _Template):
                raise place.error(f"{str(token)!r} is not a template")
            values = tuple(self._value(value.children[0], writer, arguments) for value in syntax.children[1:])
            return self._instance(template.definition, values, place)
        if kind == "json":
            return inline_json(token, self._options)
        if kind == "nested":
            self._patterns.check_products(place)
            grammar = _Builder(syntax.children[1:], self._lexicon, self._options, self._lower, place).build()
            return _embedded(partial(self._lower, grammar))
        if kind == "tokens":
            return tokens_of(token, self._lexicon)
        return self._noted(self._patterns.terminal(syntax, writer))


def _embedded(lower: Callable[[Program, Node], Node]) -> Embedded:
    """A nested grammar, written in place the first time, and then once more as a rule that the others call.

    A lexer may need it before several nodes. A copy for each would multiply with every level of nesting.
    """
    rule, uses = cache(lambda program: lower(program, RETURN)), count()
    return Embedded(
        lambda program, then: program.call(rule(program), then) if next(uses) else lower(program, then)
    )


def _plain(expression: Expression) -> Expression:
    """In a grammar that needs no lexer, a terminal is just its texts."""
    match expression:
        case Terminal(lexeme, most_tokens=int(most_tokens)):
            return Embedded(lambda program, then: program.token_limited(lexeme.term, then, most_tokens))
        case Terminal(lexeme, text=text):
            return lexeme if text is None else Literal(text)
    return expression
