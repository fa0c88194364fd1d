"""Reads Lark grammars.

The lark package parses the text. Names, imports and templates are resolved here, because lark's own
loader opens any file that a grammar names, forgets line numbers, and multiplies optional parts out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import resources
from typing import Any

from lark import GrammarError, Tree, UnexpectedInput
from lark.load_grammar import _get_parser, eval_escaping

from guiderail.compile.grammar.analysis import undefined
from guiderail.compile.grammar.rules import (
    Expression,
    Grammar,
    Lexeme,
    Literal,
    Place,
    Ref,
    Repeat,
    Rule,
    choice,
    sequence,
)
from guiderail.compile.grammar.terminals import check_pattern, terminal
from guiderail.compile.regex.syntax import QUANTIFIERS
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import EMPTY, Lexicon
from guiderail.limits import LONGEST_TERMINAL, MOST_GRAMMAR_DIGITS, MOST_TEMPLATE_INSTANCES

Syntax = Any  # a lark Tree, or a lark Token: a string that knows its line and column

_START = "start"
_WHOLE = "%start"  # the start rule, then what is ignored; no rule can have this name
_BUNDLED = ("common", "lark", "python", "unicode")
_GLOBAL_FLAGS = re.compile(r"\(\?([aimsux]+)\)")


@dataclass(eq=False)
class _Definition:
    name: str  # unique over all files
    place: Place  # in the user's text: for an imported definition, where its file is imported
    is_imported: bool
    scope: dict[str, _Definition] = field(repr=False)  # of the file that wrote it
    parameters: list[str]
    bodies: list[tuple[Syntax, _Definition]]  # each with the statement that wrote it; %extend adds one

    def place_of(self, token: Syntax) -> Place:
        return self.place if self.is_imported else Place(token.line, token.column)

    def find(self, name: Syntax) -> _Definition:
        if name not in self.scope:
            raise self.place_of(name).error(undefined(str(name), self.scope))
        return self.scope[name]


@dataclass(frozen=True)
class _Template:
    """A template handed to another as an argument."""

    definition: _Definition


Arguments = dict[str, Expression | _Template]


def read_lark(text: str, lexicon: Lexicon) -> Grammar:
    statements = _parse(text)
    scope = _load(statements)
    whole = _Definition(_WHOLE, Place(1, 1), False, scope, [], [])
    ignored = [statement.children[0] for statement in statements if statement.data == "ignore"]
    for statement in statements:
        _check_names(statement, whole)
    own_rules = (str(statement.children[1]) for statement in statements if statement.data == "rule")
    start = (
        _START if _START in scope else next((name for name in own_rules if not scope[name].parameters), None)
    )
    if start is None:
        raise whole.place.error(f"there is no rule named {_START!r}, nor a GBNF rule `root ::= ...`")
    return _Builder(lexicon, ignored, whole).build(scope[start])


def _parse(text: str) -> list[Syntax]:
    try:
        return list(_get_parser().parse(text + "\n", "start").children)
    except UnexpectedInput as error:
        rest = text[error.pos_in_stream :].partition("\n")[0].strip()
        found = repr(rest[:20]) if rest else "end of line"
        raise Place(error.line, error.column).error(f"not valid Lark: unexpected {found}") from None


@cache
def _parse_bundled(name: str) -> list[Syntax]:
    return _parse((resources.files("lark") / "grammars" / f"{name}.lark").read_text(encoding="utf-8"))


def _first_token(syntax: Syntax) -> Syntax:
    return next(syntax.scan_values(lambda _: True), None)


def _load(statements: list[Syntax], file: str = "", at: Place | None = None) -> dict[str, _Definition]:
    """The definitions of one file by name. A bundled `file` is loaded for an import `at` some place."""
    scope: dict[str, _Definition] = {}
    files: dict[str, dict[str, _Definition]] = {}

    def place_of(token: Syntax) -> Place:
        return at or Place(token.line, token.column)

    def add(name: Syntax, definition: _Definition) -> None:
        if scope.setdefault(str(name), definition) is not definition:
            raise place_of(name).error(f"{str(name)!r} is already defined on line {scope[name].place.line}")

    def define(name: Syntax, parameters: list[str], body: Syntax | None) -> _Definition:
        unique = f"{file}.{name}" if file else str(name)
        definition = _Definition(unique, place_of(name), bool(file), scope, parameters, [])
        definition.bodies = [] if body is None else [(body, definition)]
        return definition

    for statement in statements:
        if statement.data == "import":
            source, names = _imported_names(statement, place_of(_first_token(statement)))
            if source not in files:
                files[source] = _load(_parse_bundled(source), source, place_of(names[0][0]))
            for name, alias in names:
                if name not in files[source]:
                    raise place_of(name).error(f"in {source}, {undefined(str(name), files[source])}")
                add(alias, files[source][name])

    for statement in statements:
        if statement.data == "declare":
            for symbol in statement.children:
                add(symbol.children[0], define(symbol.children[0], [], None))
        elif statement.data in ("rule", "term"):
            name, parameters, body = _unpack(statement)
            add(name, define(name, parameters, body))
        elif statement.data in ("override", "extend"):
            name, parameters, body = _unpack(statement.children[0])
            change = define(name, parameters, body)
            changed = change.find(name)
            if statement.data == "override":
                changed.parameters, changed.bodies, changed.place = parameters, change.bodies, change.place
            elif parameters != changed.parameters:
                raise change.place.error(f"%extend must keep the parameters of {str(name)!r}")
            else:
                changed.bodies += change.bodies
    return scope


def _imported_names(statement: Syntax, place: Place) -> tuple[str, list[tuple[Syntax, Syntax]]]:
    """The bundled grammar that an import names, and each (name there, name here)."""
    path, *rest = statement.children
    if rest and isinstance(rest[0], Tree):
        source, names = path.children, [(name, name) for name in rest[0].children]
    else:
        *source, name = path.children
        names = [(name, rest[0] if rest else name)]
    if path.data != "import_lib" or ".".join(source) not in _BUNDLED:
        raise place.error(f"%import reads only names from Lark's bundled grammars: {', '.join(_BUNDLED)}")
    return ".".join(source), names


def _unpack(statement: Syntax) -> tuple[Syntax, list[str], Syntax]:
    """Name, parameters and body. Modifiers and priorities only affect the parse tree."""
    if statement.data == "term":
        return statement.children[0], [], statement.children[-1]
    _, name, parameters, _, body = statement.children
    return name, list(map(str, parameters.children)), body


def _check_names(statement: Syntax, file: _Definition) -> None:
    """Refuse an undefined name even in a rule that nothing uses, as Lark does."""
    if statement.data in ("override", "extend"):
        statement = statement.children[0]
    parameters = _unpack(statement)[1] if statement.data == "rule" else []
    for tree in statement.iter_subtrees_topdown():
        if tree.data == "value" and tree.children[0].data not in ("literal", "range"):
            name = _first_token(tree)
            if name not in parameters:
                file.find(name)


class _Builder:
    """Turns the rules that the start rule reaches into expressions, and terminals into lexemes."""

    def __init__(self, lexicon: Lexicon, ignored: list[Syntax], file: _Definition) -> None:
        self._lexicon = lexicon
        self._instances: dict[tuple[Any, ...], str] = {}
        self._pending: list[tuple[str, _Definition, Arguments]] = []
        self._patterns: dict[_Definition, str | None] = {}  # None while it is being built
        terms = []
        for syntax in ignored:
            if (token := _first_token(syntax)) is not None:
                pattern = self._pattern(syntax, file)
                with _blamed(file.place_of(token), "%ignore"):
                    terms.append(terminal(lexicon, pattern).term)
        self._ignored = lexicon.repeat(lexicon.union(*terms), 0, None)

    def build(self, start: _Definition) -> Grammar:
        whole: Expression = self._instance(start, (), start.place)
        if self._ignored != EMPTY:
            whole = sequence([whole, Lexeme(self._ignored, 0)])
        rules = {_WHOLE: Rule(whole, start.place)}
        while self._pending:
            name, definition, arguments = self._pending.pop()
            bodies = [self._expression(body, writer, arguments) for body, writer in _bodies(definition)]
            rules[name] = Rule(choice(bodies), definition.place)
        return Grammar(rules, _WHOLE)

    def _instance(self, rule: _Definition, values: tuple[Expression | _Template, ...], place: Place) -> Ref:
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

    def _expression(self, syntax: Syntax, writer: _Definition, arguments: Arguments) -> Expression:
        kind, children = syntax.data, syntax.children
        if kind == "value":
            value = self._value(children[0], writer, arguments)
            if isinstance(value, _Template):
                return self._instance(value.definition, (), writer.place_of(_first_token(syntax)))
            return value
        if kind in ("expansions", "expansion"):
            items = [self._expression(child, writer, arguments) for child in children]
            return choice(items) if kind == "expansions" else sequence(items)
        inner = self._expression(children[0], writer, arguments)
        return inner if kind == "alias" else Repeat(inner, *_counts(syntax, writer))

    def _value(self, syntax: Syntax, writer: _Definition, arguments: Arguments) -> Expression | _Template:
        token = _first_token(syntax)
        place = writer.place_of(token)
        if syntax.data == "nonterminal":
            if token in arguments:
                return arguments[token]
            rule = writer.find(token)
            return _Template(rule) if rule.parameters else self._instance(rule, (), place)
        if syntax.data == "template_usage":
            template = self._value(syntax.children[0], writer, arguments)
            if not isinstance(template, _Template):
                raise place.error(f"{str(token)!r} is not a template")
            values = tuple(self._value(value.children[0], writer, arguments) for value in syntax.children[1:])
            return self._instance(template.definition, values, place)

        if token.type == "STRING" and syntax.data == "literal" and token.endswith('"'):
            data = _unquote(token, writer).encode()
            if self._ignored == EMPTY:
                return Literal(data)
            lexeme = Lexeme(self._lexicon.literal(data), 0)
        else:
            if syntax.data == "terminal":
                place = writer.find(token).place
            pattern = self._pattern(syntax, writer)
            with _blamed(place, token):
                lexeme = terminal(self._lexicon, pattern)
        return replace(lexeme, term=self._lexicon.concat(self._ignored, lexeme.term))

    def _pattern(self, syntax: Syntax, writer: _Definition) -> str:
        """Part of a terminal as one regular expression, since a lazy repeat depends on what follows it."""
        kind, children = syntax.data, syntax.children
        if kind == "literal":
            flags = re.split('["/]', children[0])[-1]
            text = _unquote(children[0], writer)
            if children[0].type == "STRING":
                return f"(?{flags}:{re.escape(text)})"
            with _blamed(writer.place_of(children[0]), children[0]):
                check_pattern(text, flags)
            if opening := _GLOBAL_FLAGS.match(text):
                flags, text = flags + opening[1], text[opening.end() :]
            return f"(?{flags}:{text}\n)" if "x" in flags else f"(?{flags}:{text})"
        if kind == "range":
            ends = [_unquote(end, writer) for end in children]
            if any(len(end) != 1 for end in ends) or not all(end.endswith('"') for end in children):
                raise writer.place_of(children[0]).error("each end of a range is one character, with no flag")
            return f"[{re.escape(ends[0])}-{re.escape(ends[1])}]"
        if kind == "terminal":
            return self._named_pattern(writer.find(children[0]))
        if kind in ("nonterminal", "template_usage", "alias"):
            name = _first_token(children[-1] if kind == "alias" else syntax)
            raise writer.place_of(name).error(f"a terminal cannot hold the rule or alias {str(name)!r}")
        if kind in ("expr", "maybe"):
            least, most = _counts(syntax, writer)
            return f"(?:{self._pattern(children[0], writer)}){{{least},{'' if most is None else most}}}"
        patterns = [self._pattern(child, writer) for child in children]
        if sum(map(len, patterns)) > LONGEST_TERMINAL:
            raise writer.place.error(f"written out, this terminal has over {LONGEST_TERMINAL:,} characters")
        return (
            f"(?:{'|'.join(patterns)})" if kind == "expansions" and len(patterns) > 1 else "".join(patterns)
        )

    def _named_pattern(self, definition: _Definition) -> str:
        if definition not in self._patterns:
            self._patterns[definition] = None
            patterns = [self._pattern(body, writer) for body, writer in _bodies(definition)]
            self._patterns[definition] = patterns[0] if len(patterns) == 1 else f"(?:{'|'.join(patterns)})"
        pattern = self._patterns[definition]
        if pattern is None:
            raise definition.place.error(f"the terminal {definition.name!r} holds itself; only rules may")
        return pattern


@contextmanager
def _blamed(place: Place, name: str) -> Iterator[None]:
    try:
        yield
    except ConstraintError as error:
        raise place.error(f"in {name}: {error}") from None


def _bodies(definition: _Definition) -> list[tuple[Syntax, _Definition]]:
    if not definition.bodies:
        raise definition.place.error(f"{definition.name!r} comes from %declare, so it has no text to match")
    return definition.bodies


def _counts(syntax: Syntax, writer: _Definition) -> tuple[int, int | None]:
    if syntax.data == "maybe":
        return 0, 1
    _, operator, *numbers = syntax.children
    if not numbers:
        return QUANTIFIERS[operator]
    if max(map(len, numbers)) > MOST_GRAMMAR_DIGITS or not 0 <= int(numbers[0]) <= int(numbers[-1]):
        raise writer.place_of(operator).error(f"~{'..'.join(numbers)} is not ~n or ~n..m with n at most m")
    return int(numbers[0]), int(numbers[-1])


def _unquote(token: Syntax, writer: _Definition) -> str:
    """The text of a string, or the pattern of a regular expression."""
    try:
        text: str = eval_escaping(token[1 : token.rindex(token[0])])
        text.encode()
    except (GrammarError, ValueError):
        raise writer.place_of(token).error(f"{token} has a malformed escape or a line break") from None
    return text.replace("\\\\", "\\") if token.type == "STRING" else text
