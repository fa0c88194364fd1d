"""Reads GBNF, the grammar syntax of llama.cpp and XGrammar.

A rule runs up to the next `name ::=`, so line breaks may fall anywhere.

XGrammar's `(= ...)` after a rule is a promise about the text that follows the rule. XGrammar uses it to
compute masks ahead of time, and its parser never checks it. So it is read here, and changes nothing.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from contextlib import suppress
from functools import cached_property

from guiderail.compile.free_text import free_text, token_by_name, token_text
from guiderail.compile.grammar.analysis import check, undefined
from guiderail.compile.grammar.attributes import with_attributes
from guiderail.compile.grammar.macros import MACROS, Call, Value, expand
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
    references,
    sequence,
)
from guiderail.compile.grammar.terminals import character_class
from guiderail.compile.grammar.tokens import END, none_of, one_of, with_endings
from guiderail.compile.regex.syntax import QUANTIFIERS
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import NOTHING as NO_TEXT
from guiderail.fsm.lexicon import Lexicon
from guiderail.limits import MOST_GRAMMAR_DIGITS

_START = "root"
_GAP = re.compile(r"(?:\s+|#[^\r\n]*)*")
_NUMBER = f"[0-9]{{1,{MOST_GRAMMAR_DIGITS}}}"
_SYMBOL = re.compile(
    rf"""(?P<head>[\w-][\w.-]*)(?=(?:\[[ \t]*[a-z_]+[^]\n]*\])?\s*::=)
      | (?P<name>[\w-][\w.-]*)
      | (?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
      | (?P<set>\[(?:[^\]\\]|\\.)*\])
      | (?P<token>!?<[^>\n]*>)
      | (?P<count>[*+?]|\{{\s*(?P<least>{_NUMBER}|)\s*(?P<comma>,?)\s*(?P<most>{_NUMBER}|-1|)\s*\}})
      | (?P<mark>::=|\(=|[()|.,=])
      | (?P<end>\Z)""",
    re.VERBOSE | re.DOTALL,
)
_OPTION = re.compile(r"([\w-]+)\s*=")
_PLAIN_ARGUMENT = re.compile(r'\s*"([^"\\\ud800-\udfff]*)"\s*,')
_ATTRIBUTE = re.compile(r'\s*(\w+)\s*(?:=\s*("[^"]*"|[\w.+-]+)\s*)?([],])')
_CHARACTER = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)|.", re.DOTALL)
_ESCAPES = dict(zip("abefnrtv0", "\a\b\x1b\f\n\r\t\v\0", strict=True))
_TRUTH = {"true": True, "false": False}
_MISPLACED_LOOKAHEAD = "a lookahead `(= ...)` can stand only at the end of a rule"
_UNCLOSED = {'"': "this string", "'": "this string", "[": "this class", "<": "this token name"}


def read_gbnf(text: str, lexicon: Lexicon, *, ends_output: bool) -> Grammar:
    """`ends_output` says that nothing follows the grammar, so that it may end in an end-of-sequence token."""
    reader = _Reader(text, lexicon)
    grammar = reader.read()
    if END in grammar.rules or reader.attributes:
        check(grammar)
        grammar = with_attributes(grammar, reader.attributes, lexicon)
    return with_endings(grammar, lexicon, ends_output) if END in grammar.rules else grammar


class _Reader:
    def __init__(self, text: str, lexicon: Lexicon) -> None:
        self._text = text
        self._lexicon = lexicon
        self._line_starts = [0, *(match.end() for match in re.finditer(r"\r\n?|\n", text))]
        self._negated: dict[Expression, int] = {}  # each `!<token>` so far, with its token
        self._mentions: dict[str, bool] = {}  # whether the text may define a rule of this name
        self._may_name_tokens = False
        self.attributes: dict[str, Call] = {}
        self._next = self._scan(0)

    def read(self) -> Grammar:
        rules: dict[str, Rule] = {}
        lookaheads = []
        while self._next.lastgroup != "end":
            head = self._next
            place = self._place(head.start())
            if head.lastgroup != "head":
                cause = "this bracket closes nothing" if head[0] == ")" else "a rule starts with `name ::=`"
                raise place.error(f"unexpected {head[0]!r}: {cause}")
            if head[0] in rules:
                raise place.error(f"{head[0]!r} is already defined on line {rules[head[0]].place.line}")
            self._next = self._scan(self._read_attributes(head))
            if self._take()[0] != "::=":
                raise place.error("a rule starts with `name ::=`")
            rules[head[0]] = Rule(self._alternatives(), place)
            if self._next[0] == "(=":
                lookaheads.append(self._lookahead())
        if _START not in rules:
            raise Place(1, 1).error(f"there is no rule named {_START!r} to start from")
        for ref in references(sequence(lookaheads)):
            if ref.name not in rules and ref.name != END:
                raise ref.place.error(undefined(ref.name, rules))
        uses = (ref for rule in rules.values() for ref in references(rule.body))
        if self._may_name_tokens and any(ref.name == END for ref in uses):
            rules[END] = Rule(Lexeme(NO_TEXT, 0), rules[_START].place)
        return Grammar(rules, _START)

    def _read_attributes(self, head: re.Match[str]) -> int:
        """Note any `[name, name=value]` right after a rule's name, and return where it ends."""
        if not self._text.startswith("[", head.end()):
            return head.end()
        call = self.attributes[head[0]] = Call(head[0], self._place(head.end()), [], {})
        position = head.end() + 1
        while found := _ATTRIBUTE.match(self._text, position):
            name, value, mark = found.groups()
            if name in call.options:
                raise self._place(found.start(1)).error(f"{name} is given twice")
            is_number = value is not None and re.fullmatch(_NUMBER, value)
            call.options[name] = int(value) if is_number else _TRUTH.get(value or "true", value)
            position = found.end()
            if mark == "]":
                return position
        raise self._place(position).error("an attribute is written `name` or `name=value`")

    def _lookahead(self) -> Expression:
        place = self._place(self._take().start())
        inner = self._group(place)
        if self._next.lastgroup not in ("head", "end"):
            raise place.error(_MISPLACED_LOOKAHEAD)
        return inner

    def _group(self, place: Place) -> Expression:
        inner = self._alternatives()
        closing = self._take()
        if closing[0] == "(=":
            raise self._place(closing.start()).error(_MISPLACED_LOOKAHEAD)
        if closing[0] != ")":
            raise place.error("this bracket is never closed")
        return inner

    def _alternatives(self) -> Expression:
        branches = [self._sequence()]
        while self._next[0] == "|":
            self._take()
            branches.append(self._sequence())
        return choice(branches)

    def _sequence(self) -> Expression:
        items = []
        while self._next.lastgroup not in ("head", "end") and self._next[0] not in ("|", ")", "(="):
            item = self._atom(self._take())
            while self._next.lastgroup == "count":
                item = self._repeat(item, *self._counts(self._take()))
            items.append(item)
        return sequence(items)

    def _repeat(self, item: Expression, least: int, most: int | None) -> Expression:
        """A repeated `!<token>` is also any text without the token's spelling, however that is tokenized.

        So one token may hold both the end of that text and the start of the string after it.
        """
        repeat = Repeat(item, least, most)
        if isinstance(item, Tokens) and item in self._negated and least < 2 and most is None:
            with suppress(ConstraintError):  # the token is part of a character
                words = token_text(self._negated[item], self._lexicon.vocabulary)
                return choice(
                    [Lexeme(free_text(self._lexicon, words, may_be_empty=not least), 1, True), repeat]
                )
        return repeat

    def _atom(self, symbol: re.Match[str]) -> Expression:
        kind, text, place = symbol.lastgroup, symbol[0], self._place(symbol.start())
        if kind == "name" and text in MACROS and self._next[0] == "(" and not self._is_rule(text):
            return self._macro(text, place)
        if kind == "name":
            return Ref(text, place)
        if kind == "string":
            return Literal(self._string(symbol).encode())
        if kind == "set":
            return self._set(symbol)
        if kind == "token":
            return self._token(text, place)
        if text == ".":
            return character_class([], True, self._lexicon)
        if text == "(":
            return self._group(place)
        raise place.error(f"{text!r} has nothing to repeat" if kind == "count" else f"unexpected {text!r}")

    def _macro(self, name: str, place: Place) -> Expression:
        self._may_name_tokens = True
        options: dict[str, Value] = {}
        values = self._values(self._take(), options)
        return expand(Call(name, place, values, options), self._lexicon)

    def _values(self, bracket: re.Match[str], options: dict[str, Value] | None) -> list[Value]:
        """The arguments of a macro or, without `options` to fill in, the items of a tuple."""
        values: list[Value] = []
        while True:
            position = self._next.start()
            while plain := _PLAIN_ARGUMENT.match(self._text, position):  # a Substring may have 100,000
                values.append(plain[1])
                position = plain.end()
            self._next = self._scan(position)
            if options is not None and (option := _OPTION.match(self._text, self._next.start())):
                self._next = self._scan(option.end())
                options[option[1]] = self._value()
            elif self._next[0] != ")":
                values.append(self._value())
            mark = self._take()
            if mark[0] == ")":
                return values
            if mark.lastgroup in ("head", "end"):
                raise self._place(bracket.start()).error("this bracket is never closed")
            if mark[0] != ",":
                raise self._place(mark.start()).error(
                    f"unexpected {mark[0]!r}: arguments are separated by commas"
                )

    def _value(self) -> Value:
        symbol = self._take()
        if symbol.lastgroup == "string":
            return self._string(symbol, "; in a macro's string, write each backslash twice")
        text, place = symbol[0], self._place(symbol.start())
        if text == "(":
            return tuple(self._values(symbol, None))
        if symbol.lastgroup != "name":
            raise place.error("an argument is a string, a whole number, true, false, a rule or a tuple")
        if text in _TRUTH:
            return _TRUTH[text]
        return int(text) if re.fullmatch(f"-?{_NUMBER}", text) else Ref(text, place)

    def _counts(self, symbol: re.Match[str]) -> tuple[int, int | None]:
        if symbol[0] in QUANTIFIERS:
            return QUANTIFIERS[symbol[0]]
        least, comma, most = symbol["least"], symbol["comma"], symbol["most"]
        if comma and most == "-1":  # as XGrammar prints it
            most = ""
        if not comma and least and not most:
            return int(least), int(least)
        if not comma or (most and int(most) < int(least or 0)):
            cause = "is not {n}, {n,}, {,m} or {n,m} with n at most m"
            raise self._place(symbol.start()).error(f"{symbol[0]} {cause}")
        return int(least or 0), int(most) if most else None

    def _string(self, symbol: re.Match[str], hint: str = "") -> str:
        text = symbol[0][1:-1]
        if "\\" in text:
            text = "".join(self._character(written, hint) for written in self._characters(symbol))
        try:  # by way of UTF-16, which joins a pair of escaped surrogates
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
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

    def _character(self, written: re.Match[str], hint: str = "") -> str:
        text = written[0]
        if len(text) > 2 and int(text[2:], 16) <= 0x10FFFF:
            return chr(int(text[2:], 16))
        if len(text) == 1 or not text[1].isalnum():
            return text[-1]
        if text[1] in _ESCAPES:
            return _ESCAPES[text[1]]
        if not hint and text[1] in "dDsSwWp":
            hint = "; GBNF has no shorthand classes, so write one out, as in [0-9]"
        raise self._place(written.start()).error(f"{text} is not a valid escape{hint}")

    def _token(self, text: str, place: Place) -> Expression:
        """`<name>` or `<[id]>`. With `!`, any one token but that."""
        name = text.removeprefix("!")
        by_id = re.fullmatch(rf"<\[({_NUMBER})\]>", name)
        try:
            token = token_by_name(int(by_id[1]) if by_id else name, self._lexicon.vocabulary)
        except ConstraintError as error:
            raise place.error(str(error)) from None
        if name == text:
            self._may_name_tokens = True
            return one_of([token], place, self._lexicon)
        others = none_of([token], self._lexicon)
        self._negated[others] = token
        return others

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
        if symbol.lastgroup == "name" and "." in symbol[0] and symbol[0] not in self._defined:
            # XGrammar allows dots in a name. For llama.cpp, `a.b` is a rule, any character and a rule.
            return _SYMBOL.match(self._text, position, self._text.index(".", position)) or symbol
        return symbol

    def _is_rule(self, name: str) -> bool:
        """Whether a macro's name is a rule here. Searching for it spares most grammars a second reading."""
        if name not in self._mentions:
            self._mentions[name] = bool(re.search(rf"{re.escape(name)}(?:\[|\s*::=)", self._text))
        return self._mentions[name] and name in self._defined

    @cached_property
    def _defined(self) -> set[str]:
        """The names of all rules, those further down included."""
        names, position = set(), 0
        while (gap := _GAP.match(self._text, position)) and (symbol := _SYMBOL.match(self._text, gap.end())):
            if symbol.lastgroup == "end":
                break
            if symbol.lastgroup == "head":
                names.add(symbol[0])
            position = symbol.end()
        return names

    def _place(self, position: int) -> Place:
        line = bisect_right(self._line_starts, position)
        return Place(line, position - self._line_starts[line - 1] + 1)
