"""Reads GBNF, the grammar syntax of llama.cpp and XGrammar.

A rule runs up to the next `name ::=`, so line breaks may fall anywhere.
"""

from __future__ import annotations

import re
from bisect import bisect_right

from guiderail.compile.free_text import free_text, token_by_name, token_text
from guiderail.compile.grammar.rules import (
    NOTHING,
    Expression,
    Grammar,
    Lexeme,
    Literal,
    Place,
    Ref,
    Repeat,
    Rule,
    Tokens,
    choice,
    sequence,
)
from guiderail.compile.grammar.terminals import character_class
from guiderail.compile.regex.syntax import QUANTIFIERS
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Lexicon
from guiderail.limits import MOST_GRAMMAR_DIGITS

_START = "root"
_GAP = re.compile(r"(?:\s+|#[^\r\n]*)*")
_NUMBER = f"[0-9]{{1,{MOST_GRAMMAR_DIGITS}}}"
_SYMBOL = re.compile(
    rf"""(?P<head>[\w-]+)(?=\s*::=)
      | (?P<name>[\w-]+)
      | (?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
      | (?P<set>\[(?:[^\]\\]|\\.)*\])
      | (?P<token>!?<[^>\n]*>)
      | (?P<count>[*+?]|\{{\s*(?P<least>{_NUMBER}|)\s*(?P<comma>,?)\s*(?P<most>{_NUMBER}|)\s*\}})
      | (?P<mark>::=|\(=|[()|.])
      | (?P<end>\Z)""",
    re.VERBOSE | re.DOTALL,
)
_CHARACTER = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)|.", re.DOTALL)
_ESCAPES = dict(zip("abefnrtv0", "\a\b\x1b\f\n\r\t\v\0", strict=True))
_UNCLOSED = {'"': "this string", "'": "this string", "[": "this class", "<": "this token name"}


def read_gbnf(text: str, lexicon: Lexicon) -> Grammar:
    return _Reader(text, lexicon).read()


class _Reader:
    def __init__(self, text: str, lexicon: Lexicon) -> None:
        self._text = text
        self._lexicon = lexicon
        self._line_starts = [0, *(match.end() for match in re.finditer(r"\r\n?|\n", text))]
        self._next = self._scan(0)

    def read(self) -> Grammar:
        rules: dict[str, Rule] = {}
        while self._next.lastgroup != "end":
            head = self._take()
            place = self._place(head.start())
            if head.lastgroup != "head":
                cause = "this bracket closes nothing" if head[0] == ")" else "a rule starts with `name ::=`"
                raise place.error(f"unexpected {head[0]!r}: {cause}")
            if head[0] in rules:
                raise place.error(f"{head[0]!r} is already defined on line {rules[head[0]].place.line}")
            self._take()
            rules[head[0]] = Rule(self._alternatives(), place)
        if _START not in rules:
            raise Place(1, 1).error(f"there is no rule named {_START!r} to start from")
        return Grammar(rules, _START)

    def _alternatives(self) -> Expression:
        branches = [self._sequence()]
        while self._next[0] == "|":
            self._take()
            branches.append(self._sequence())
        return choice(branches)

    def _sequence(self) -> Expression:
        items = []
        while self._next.lastgroup not in ("head", "end") and self._next[0] not in ("|", ")"):
            item = self._atom(self._take())
            while self._next.lastgroup == "count":
                item = Repeat(item, *self._counts(self._take()))
            items.append(item)
        return sequence(items)

    def _atom(self, symbol: re.Match[str]) -> Expression:
        kind, text, place = symbol.lastgroup, symbol[0], self._place(symbol.start())
        if kind == "name":
            return Ref(text, place)
        if kind == "string":
            return self._string(symbol)
        if kind == "set":
            return self._set(symbol)
        if kind == "token":
            return self._token(text, place)
        if text == ".":
            return character_class([], True, self._lexicon)
        if text == "(":
            inner = self._alternatives()
            if self._take()[0] != ")":
                raise place.error("this bracket is never closed")
            return inner
        if text == "(=":
            raise place.error("lookahead assertions `(= ...)` are not supported")
        raise place.error(f"{text!r} has nothing to repeat" if kind == "count" else f"unexpected {text!r}")

    def _counts(self, symbol: re.Match[str]) -> tuple[int, int | None]:
        if symbol[0] in QUANTIFIERS:
            return QUANTIFIERS[symbol[0]]
        least, comma, most = symbol["least"], symbol["comma"], symbol["most"]
        if not comma and least and not most:
            return int(least), int(least)
        if not comma or (most and int(most) < int(least or 0)):
            cause = "is not {n}, {n,}, {,m} or {n,m} with n at most m"
            raise self._place(symbol.start()).error(f"{symbol[0]} {cause}")
        return int(least or 0), int(most) if most else None

    def _string(self, symbol: re.Match[str]) -> Expression:
        text = symbol[0][1:-1]
        if "\\" in text:
            text = "".join(map(self._character, self._characters(symbol)))
        try:  # by way of UTF-16, which joins a pair of escaped surrogates
            return Literal(text.encode("utf-16", "surrogatepass").decode("utf-16").encode())
        except UnicodeDecodeError:
            raise self._place(symbol.start()).error("this string holds half of a surrogate pair") from None

    def _set(self, symbol: re.Match[str]) -> Expression:
        members = self._characters(symbol)
        negated = bool(members) and members[0][0] == "^"
        ranges, index = [], int(negated)
        while index < len(members):
            last = index + 2 if index + 2 < len(members) and members[index + 1][0] == "-" else index
            low, high = self._character(members[index]), self._character(members[last])
            if high < low:
                raise self._place(members[index].start()).error(f"the range {low!r} to {high!r} is backwards")
            ranges.append((ord(low), ord(high)))
            index = last + 1
        return character_class(ranges, negated, self._lexicon) if ranges or negated else NOTHING

    def _characters(self, symbol: re.Match[str]) -> list[re.Match[str]]:
        return list(_CHARACTER.finditer(self._text, symbol.start() + 1, symbol.end() - 1))

    def _character(self, written: re.Match[str]) -> str:
        text = written[0]
        if len(text) > 2 and int(text[2:], 16) <= 0x10FFFF:
            return chr(int(text[2:], 16))
        if len(text) == 1 or not text[1].isalnum():
            return text[-1]
        if text[1] in _ESCAPES:
            return _ESCAPES[text[1]]
        hint = (
            "; GBNF has no shorthand classes, so write one out, as in [0-9]" if text[1] in "dDsSwWp" else ""
        )
        raise self._place(written.start()).error(f"{text} is not a valid escape{hint}")

    def _token(self, text: str, place: Place) -> Expression:
        """`<name>` or `<[id]>`. With `!`, which must be repeated, text that holds no such token."""
        name = text.removeprefix("!")
        by_id = re.fullmatch(rf"<\[({_NUMBER})\]>", name)
        try:
            token = token_by_name(int(by_id[1]) if by_id else name, self._lexicon.vocabulary)
        except ConstraintError as error:
            raise place.error(str(error)) from None
        if name == text:
            return Tokens(((token, token),))
        if self._next[0] not in ("*", "+"):
            raise place.error(f"{text} is supported only with * or + after it")
        words = token_text(token, self._lexicon.vocabulary)
        return Lexeme(free_text(self._lexicon, words, may_be_empty=self._take()[0] == "*"), 1, True)

    def _take(self) -> re.Match[str]:
        symbol = self._next
        self._next = self._scan(symbol.end())
        return symbol

    def _scan(self, position: int) -> re.Match[str]:
        gap = _GAP.match(self._text, position)
        position = gap.end() if gap else position
        symbol = _SYMBOL.match(self._text, position)
        if symbol is None:
            found = self._text[position]
            cause = f"{_UNCLOSED[found]} is never closed" if found in _UNCLOSED else f"unexpected {found!r}"
            raise self._place(position).error(cause)
        return symbol

    def _place(self, position: int) -> Place:
        line = bisect_right(self._line_starts, position)
        return Place(line, position - self._line_starts[line - 1] + 1)
