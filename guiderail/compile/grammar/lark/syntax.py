"""The syntax of Lark, with llguidance's additions. The lark package parses it, and `json` its JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from lark import Lark, Token, UnexpectedToken
from lark.lexer import Lexer

from guiderail.compile.grammar.rules import Place

Syntax = Any  # a lark Tree, or a lark Token: a string that knows its line and column

_RULES = r"""
start: _statements
_statements: (rule | term | ignore | import | declare | override | extend | options | _NL)*

rule: _MODIFIERS? RULE attributes parameters _priority? ":" expansions _NL
attributes: ("[" attribute ("," attribute)* "]")?
attribute: RULE ("=" (NUMBER | FLOAT | value))?
parameters: ("{" RULE ("," RULE)* "}")?
term: TERMINAL _priority? ":" expansions _NL
_priority: "." NUMBER
override: _OVERRIDE (rule | term)
extend: _EXTEND (rule | term)
ignore: _IGNORE expansions _NL
declare: _DECLARE _name+ _NL
import: _IMPORT (library | relative) ("(" names ")" | "->" _name)? _NL
library: _name ("." _name)*
relative: ("." _name)+
names: _name ("," _name)*
_name: RULE | TERMINAL
options: OPTIONS

expansions: _alias ("|" _alias)*
_alias: _branch | alias
alias: _branch "->" RULE
_branch: expansion | both
both: expansion (AND expansion)+
expansion: _item*
_item: _atom | repeat
repeat: _atom (OP | COUNT | TILDE NUMBER (".." NUMBER)?)
_atom: "(" expansions ")" | maybe | value | complement
maybe: "[" expansions "]"
complement: NOT _atom
value: terminal | nonterminal | literal | range | template_usage | tokens | json | regex | nested
terminal: TERMINAL
nonterminal: RULE
literal: STRING | REGEXP
range: STRING ".." STRING
template_usage: nonterminal "{" value ("," value)* "}"
tokens: TOKENS
json: JSON
regex: REGEX
nested: NESTED _statements "}"

%declare _NL _MODIFIERS _OVERRIDE _EXTEND _IGNORE _DECLARE _IMPORT OPTIONS JSON REGEX NESTED TOKENS
%declare RULE TERMINAL STRING REGEXP NUMBER FLOAT OP COUNT TILDE NOT AND
"""
_MARKS = {"->": "ARROW", "..": "RANGE", ".": "DOT", ":": "COLON", ",": "COMMA", "=": "EQUAL", "|": "VBAR"}
_MARKS |= {"(": "LPAR", ")": "RPAR", "[": "LSQB", "]": "RSQB", "{": "LBRACE", "}": "RBRACE"}
_NAMED_MARKS = "".join(f'{name}: "{mark}"\n' for mark, name in _MARKS.items())

_SYMBOL = re.compile(
    r"""(?P<skipped>\s*(?://|\#)[^\n]*|[ \t]+|\\[ ]*\r?\n|\r?\n\s*(?=\|))
      | (?P<_NL>\r?\n\s*)
      | (?P<STRING>"(?:[^"\\\n]|\\.)*"i?)
      | (?P<REGEXP>/(?:[^/\\]|\\[\s\S])+/[imslux]*)
      | (?P<RULE>_?[a-z](?:[_a-z0-9]|-(?!>))*)
      | (?P<TERMINAL>_?[A-Z](?:[_A-Z0-9]|-(?!>))*)
      | (?P<FLOAT>[+-]?[0-9]+\.[0-9]+)
      | (?P<NUMBER>[+-]?[0-9]+)
      | (?P<_MODIFIERS>(?:!\??|\?!?)(?=[_a-z]))
      | (?P<OP>[+*?])
      | (?P<COUNT>\{[ \t]*[-0-9,][-0-9, \t]*\})
      | (?P<TILDE>~(?=\s*[+-]?[0-9]))
      | (?P<NOT>~)
      | (?P<AND>&)
      | (?P<TOKENS><[^<>\s]+>)
      | (?P<NESTED>%lark\s*\{)
      | (?P<with_json>%(?:json|regex|llguidance)\b\s*)
      | (?P<directive>%(?:override|extend|ignore|declare|import))
      | (?P<refused>::|%if\b|@[\w-]+)
      | (?P<mark>->|\.\.|[.:,=|()\[\]{}])""",
    re.VERBOSE,
)
_WITH_JSON = {"%json": "JSON", "%regex": "REGEX", "%llguidance": "OPTIONS"}
_ONLY_LLGUIDANCE = {*_WITH_JSON.values(), "NESTED", "TOKENS", "COUNT", "NOT", "AND"}

# Habits from other notations. Each pattern matches the line, with a line break where reading stopped.
_HINTS = {
    r".*\n['“‘]": 'a string is written in plain double quotes, as in "a"',
    r'.*\n"(?:[^"\\]|\\.)*$': "this string is never closed",
    r"\s*[\w-]+\s*:?\n=": "a rule starts with `name:`, or in GBNF with `name ::=`",
    r".*\[\n(?:\^|[0-9]-[0-9])": "[ ] marks an optional part; a class stands between slashes, as in /[0-9]/",
    r"[\s?!]*\w+\n[A-Za-z]": "a rule's name is all lower case, and a terminal's all upper case",
    r'\s*\n["(]': "a rule goes on to the next line only if that starts with |",
}


def parse(text: str) -> list[Syntax]:
    """The statements of a grammar."""
    try:
        return list(_parser().parse(text + "\n").children)
    except UnexpectedToken as error:
        raise _unexpected(text, error.token.start_pos, place_of(error.token)) from None


def place_of(token: Syntax) -> Place:
    return Place(token.line, token.column)


def first_token(syntax: Syntax) -> Syntax:
    return next(syntax.scan_values(lambda _: True), None)


def is_llguidance(statement: Syntax) -> bool:
    """Whether Lark itself could not read the statement."""
    return any(
        tree.data == "attribute" or any(map(_is_addition, tree.children))
        for tree in statement.iter_subtrees()
    )


def _is_addition(part: Syntax) -> bool:
    is_token = isinstance(part, Token)
    return is_token and (part.type in _ONLY_LLGUIDANCE or (part.type in ("RULE", "TERMINAL") and "-" in part))


@cache
def _parser() -> Lark:
    return Lark(_RULES + _NAMED_MARKS, parser="lalr", lexer=_Symbols, maybe_placeholders=False)


def _unexpected(text: str, position: int, place: Place) -> Exception:
    before, rest = text[:position].rpartition("\n")[2], text[position:].partition("\n")[0].strip()
    hints = (f"; {hint}" for pattern, hint in _HINTS.items() if re.match(pattern, f"{before}\n{rest}"))
    found = repr(rest[:20]) if rest else "end of line"
    return place.error(f"not valid Lark: unexpected {found}{next(hints, '')}")


class _Symbols(Lexer):
    """A token of a directive with JSON holds the text of that JSON."""

    def __init__(self, _: object) -> None:
        pass

    def lex(self, text: str) -> Iterator[Token]:  # type: ignore[override]
        position, line, line_start = 0, 1, 0
        braces: list[str] = []  # the kinds of those that are open
        while position < len(text):
            place, found = Place(line, position - line_start + 1), _SYMBOL.match(text, position)
            if found is None:
                raise _unexpected(text, position, place)
            kind, value, end = found.lastgroup or "", found[0], found.end()
            if kind == "refused":
                what = "references to other grammars" if value[0] == "@" else "parametric rules"
                raise place.error(f"{what} ({value}) are not supported")
            if kind == "with_json":
                kind, start, end = _WITH_JSON[value.strip()], end, _json_end(text, end)
                value = text[start:end]
            elif kind in ("mark", "directive"):
                kind = _MARKS.get(value) or f"_{value[1:].upper()}"
            if kind in ("LBRACE", "NESTED"):
                braces.append(kind)
            elif kind == "RBRACE" and braces and braces.pop() == "NESTED":
                yield Token("_NL", "", position, *place)
            if kind != "skipped":
                yield Token(kind, value, position, *place)
            if breaks := text.count("\n", position, end):
                line, line_start = line + breaks, text.rindex("\n", position, end) + 1
            position = end


def _json_end(text: str, start: int) -> int:
    try:
        return json.JSONDecoder(parse_int=str).raw_decode(text, start)[1]
    except json.JSONDecodeError as error:
        raise Place(error.lineno, error.colno).error(f"not valid JSON: {error.msg}") from None
