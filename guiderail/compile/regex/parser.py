"""Reads a pattern into a syntax tree."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import NamedTuple

from guiderail.compile.regex.classes import ClassScanner
from guiderail.compile.regex.dialects import DISPUTED, Dialect
from guiderail.compile.regex.scanner import NotUnicodeMode
from guiderail.compile.regex.syntax import (
    END,
    QUANTIFIERS,
    START,
    Chars,
    Choice,
    Look,
    Node,
    Repeat,
    Sequence,
)
from guiderail.errors import ConstraintError
from guiderail.limits import MOST_REGEX_COUNT, MOST_REGEX_NESTING

_ASCII_CHARS = {chr(code): Chars(((code, code),)) for code in range(128)}
_PLAIN_RUN = re.compile(r"[^\\.^$*+?()\[\]{}|\x80-\U0010ffff]+")
_COUNTS = re.compile(r"([0-9]+)\}|([0-9]*),([0-9]*)\}")
_LOOKAROUND = re.compile("(<?)([=!])")
_GROUP_NAME = re.compile(r"(P?)<(?!\d)[\w$]+>")
_FLAGS = re.compile("([a-zA-Z]*)(?:-([a-zA-Z]+))?([:)])")
_REST_OF_COMMENT = re.compile(r"(?:[^\\)]|\\.)*\)", re.DOTALL)
_REST_OF_LINE = re.compile(".*")
_REFUSED_GROUPS = {
    "P=": "backreferences are not supported",
    "(": "conditional groups are not supported",
    ">": "atomic groups are not supported",
}


class Parsed(NamedTuple):
    tree: Node
    first_assertion: int  # its index in the pattern, to blame if assertions prove too costly


def parse(pattern: str, dialect: Dialect, flags: str = "") -> Parsed:
    try:
        return _Parser(pattern, dialect, flags).parse()
    except NotUnicodeMode:
        return _Parser(pattern, DISPUTED, flags).parse()


def first_rust_class(pattern: str) -> int | None:
    """Where a JSON Schema pattern has a class in Rust's syntax, which validators read otherwise."""
    parser = _Parser(pattern, DISPUTED, "")
    with suppress(ConstraintError):  # only Unicode mode takes `[]` before another class
        parser.parse()
    return parser.rust_class


class _Parser(ClassScanner):
    first_assertion: int | None = None  # `^` and `$` aside

    def parse(self) -> Parsed:
        tree = self._alternatives(0)
        if self.at < len(self.pattern):
            self.fail(self.at, "this ) closes no group")
        return Parsed(tree, self.first_assertion or 0)

    def _alternatives(self, depth: int) -> Node:
        """Everything up to the `)` that closes this group, or to the end."""
        pattern, size = self.pattern, len(self.pattern)
        branches: list[Node] = []
        items: list[Node] = []
        repeatable = False
        while (start := self.at) < size and (char := pattern[start]) != ")":
            if "i" not in self.flags and "x" not in self.flags and (run := self.read(_PLAIN_RUN)):
                items += map(_ASCII_CHARS.__getitem__, run[0])
                repeatable = True
                continue
            self.at += 1
            if char == "|":
                branches.append(_sequence(items))
                items, repeatable = [], False
            elif counts := QUANTIFIERS.get(char) or (char == "{" and self._counts(start)):
                if not repeatable:
                    self.fail(start, f"nothing for {pattern[start : self.at]} to repeat")
                items[-1] = self._repeat(items[-1], *counts, start)
                repeatable = False
            elif char == "(":
                if group := self._group(start, depth + 1, first=not (depth or branches or items)):
                    items.append(group)
                    repeatable = True
            elif atom := self._atom(char):
                items.append(atom)
                repeatable = not atom.asserts
        return Choice([*branches, _sequence(items)]) if branches else _sequence(items)

    def _atom(self, char: str) -> Node | None:
        """A character, class or anchor. None for the spaces and comments of a verbose pattern."""
        if char == "[":
            return Chars(self.bracketed())
        if char == "\\":
            return self._escaped_anchor() or Chars(self.members_of(self.escape(in_class=False)))
        if char == ".":
            return Chars(self.dialect.dot(self.flags))
        if char == "^":
            return self.dialect.caret(self.flags)
        if char == "$":
            return self.dialect.dollar(self.flags)
        if "x" in self.flags and char in " \t\n\r\v\f#":
            if char == "#":
                self.read(_REST_OF_LINE)
            return None
        if char in "]{}":
            self.beyond_unicode_mode()
        return Chars(self.members_of(ord(char)))

    def _escaped_anchor(self) -> Node | None:
        letter = self.pattern[self.at : self.at + 1]
        if letter in ("b", "B"):
            self._note_assertion(self.at - 1)
            self.at += 1
            return self.dialect.word_edge(letter == "B", self.flags)
        if letter in ("A", "Z", "z"):
            self.beyond_unicode_mode()
            self.at += 1
            return START if letter == "A" else END
        return None

    def _counts(self, start: int) -> tuple[int, int | None] | None:
        """The counts after a `{`; None if it is a plain brace."""
        found = self.read(_COUNTS)
        if not found:
            return None
        least, most = (found[1], found[1]) if found[1] else (found[2], found[3])
        if not least:
            self.beyond_unicode_mode()
        if any(len(count) > 20 or int(count or 0) > MOST_REGEX_COUNT for count in (least, most)):
            self.fail(start, f"a repeat cannot count past {MOST_REGEX_COUNT:,}")
        if most and int(most) < int(least or 0):
            self.fail(start, "the least count of this repeat exceeds the most")
        return int(least or 0), int(most) if most else None

    def _repeat(self, item: Node, least: int, most: int | None, start: int) -> Node:
        if not self.take("+"):
            return Repeat(item, least, most, lazy=self.take("?"))
        self.beyond_unicode_mode()
        if not isinstance(item, Chars):
            self.fail(start, "a possessive repeat is supported only on a single character or class")
        self._note_assertion(start)
        exhausted = Sequence((Repeat(item, least, most), Look(item, negated=True)))
        return exhausted if most is None else Choice((exhausted, Repeat(item, most, most)))

    def _group(self, start: int, depth: int, *, first: bool) -> Node | None:
        """The group whose `(` was just read. None for a comment, or flags for the whole pattern."""
        if depth > MOST_REGEX_NESTING:
            self.fail(start, f"groups are nested more than {MOST_REGEX_NESTING} deep")
        outer_flags, look = self.flags, None
        if not self.take("?") or self.take(":"):
            pass
        elif look := self.read(_LOOKAROUND):
            self._note_assertion(start)
            if look[2] == "!":
                self.flags = self.flags.replace("!", "") if "!" in self.flags else self.flags + "!"
        elif name := self.read(_GROUP_NAME):
            if name[1]:
                self.beyond_unicode_mode()
        elif self.take("#"):
            self.beyond_unicode_mode()
            if not self.read(_REST_OF_COMMENT):
                self.fail(start, "this comment is never closed")
            return None
        elif (flags := self.read(_FLAGS)) and (flags[1] or flags[2]):
            self._set_flags(start, flags[1], flags[2] or "")
            if flags[3] == ")":
                self.beyond_unicode_mode()
                if not first:
                    self.fail(start, "flags for the whole pattern must come first; use (?flags:...)")
                return None
        else:
            causes = (cause for opening, cause in _REFUSED_GROUPS.items() if self.take(opening))
            self.fail(start, next(causes, "unknown kind of group"))
        body = self._alternatives(depth)
        if not self.take(")"):
            self.fail(start, "this ( is never closed")
        self.flags = outer_flags
        return Look(body, behind=bool(look[1]), negated=look[2] == "!") if look else body

    def _set_flags(self, start: int, on: str, off: str) -> None:
        for letter in on + off:
            if letter not in "ims":
                self.beyond_unicode_mode()
            if letter not in "imsxau" or (letter in off and letter in on + "au"):
                self.fail(start, f"bad flag {letter!r}")
        if "u" in on:
            off += "a"
        self.flags = "".join(set(self.flags + on).difference(off))

    def _note_assertion(self, index: int) -> None:
        if self.first_assertion is None:
            self.first_assertion = index


def _sequence(items: list[Node]) -> Node:
    return items[0] if len(items) == 1 else Sequence(items)
