"""Reads bracketed classes, in Python's syntax and in that of Rust's regex crate.

Rust adds POSIX classes, nested classes and the set operations `&&`, `--` and `~~`. Python reads most such
texts too, as something else: `[[:alpha:]]` is one of `[:alph` and then a `]`. And ordinary Python classes
such as `[+--/]` or `[^[\\]]` mean something else in Rust. So a class is read in Python's way, unless Rust's
reading shows a *sign* that it was meant:

- A POSIX class.
- An operation with a nested class right beside it, as in `[\\w--[0-9]]`.
- An operation on sets that overlap, as in `[a-z--aeiou]`. On others it would be pointless, so the two `&` of
  `[|&&!]` are members.
- A nested class that holds a range and ends the class around it, as in `[a-d[m-p]]`.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from guiderail.compile.regex.charsets import (
    CharSet,
    complement,
    difference,
    from_ranges,
    intersection,
    symmetric_difference,
)
from guiderail.compile.regex.dialects import ECMA, PYTHON
from guiderail.compile.regex.scanner import Scanner
from guiderail.errors import ConstraintError
from guiderail.limits import MOST_REGEX_NESTING

_OPERATIONS: dict[str, Callable[[CharSet, CharSet], CharSet]] = {
    "&&": intersection,
    "--": difference,
    "~~": symmetric_difference,
}
_POSIX_RANGES = {  # the first and the last character of each range
    "alnum": "09AZaz",
    "alpha": "AZaz",
    "ascii": "\0\x7f",
    "blank": "\t\t  ",
    "cntrl": "\0\x1f\x7f\x7f",
    "digit": "09",
    "graph": "!~",
    "lower": "az",
    "print": " ~",
    "punct": "!/:@[`{~",
    "space": "\t\r  ",
    "upper": "AZ",
    "word": "09AZ__az",
    "xdigit": "09AFaf",
}
_POSIX = re.compile(r"\[:(\^?)([A-Za-z]{2,}):\]")
_RUST_SYNTAX = re.compile(r"\[|&&|--|~~")
_HYPHENS = re.compile("-+")
_SPACES_AND_COMMENTS = re.compile(r"(?:\s|#.*)+")
_AFTER_AN_ATOM = frozenset("*+?{|)")


class ClassScanner(Scanner):
    rust_class: int | None = None  # in ECMA-262: where the first class starts that was meant in Rust's way

    def bracketed(self) -> CharSet:
        """The class whose `[` was just read."""
        start = self.at - 1
        try:
            members = self._flat_class(start)
        except ConstraintError:
            if self.dialect.ecma or (meant := self._as_in_rust(start, None)) is None:
                raise
            self.at = meant[1]
            return meant[0]
        if not _RUST_SYNTAX.search(self.pattern, start + 1, self.at):
            return members
        if not self.dialect.ecma:
            members, self.at = self._as_in_rust(start, self.at) or (members, self.at)
        elif self.rust_class is None and self._as_in_rust(start, self.at):
            self.rust_class = start
        return members

    def _as_in_rust(self, start: int, flat_end: int | None) -> tuple[CharSet, int] | None:
        """The members and the end of Rust's reading, if it is meant. `flat_end` is None if Python's fails."""
        rust = _RustClass(self.pattern, PYTHON, self.flags)
        rust.at, reach = start + 1, flat_end or len(self.pattern)
        try:
            members = rust.nested(1)
        except ConstraintError:
            if rust.first_posix is None or rust.first_posix >= reach:
                return None
            if not self.dialect.ecma:
                raise
            return (), reach
        if flat_end is None:
            is_meant = rust.has_sign or rust.has_operation
        elif rust.first_posix is not None and rust.first_posix < flat_end:
            is_meant = True
        else:  # in `[[(]+--[a-z]]`, Rust's reading runs on through what is plainly the rest of the pattern
            runs_on = rust.at > flat_end and self.pattern[flat_end] in _AFTER_AN_ATOM
            is_meant = rust.has_sign and not runs_on
        return (members, rust.at) if is_meant and not rust.lacks_operand else None

    def _flat_class(self, start: int) -> CharSet:
        """The reading of Python and ECMA-262, in which classes do not nest."""
        pattern = self.pattern
        negated = self.take("^")
        ranges: list[tuple[int, int]] = []
        shorthands = ""
        # Python takes a "]" that comes first for a member; ECMA-262 for the end of an empty class.
        may_be_empty = self.dialect is ECMA or (self.dialect.ecma and pattern.find("]", self.at + 1) < 0)
        first = -1 if may_be_empty else self.at
        while pattern[self.at : self.at + 1] != "]" or self.at == first:
            place = self.at
            members = [self.class_member(start)]
            if pattern[self.at : self.at + 1] == "-" and pattern[self.at + 1 : self.at + 2] != "]":
                self.at += 1
                low, high = members[0], self.class_member(start)
                if isinstance(low, int) and isinstance(high, int) and low <= high:
                    ranges.append((low, high))
                    continue
                if not self.dialect.ecma or (isinstance(low, int) and isinstance(high, int)):
                    self.fail(place, f"bad character range {pattern[place : self.at]}")
                self.beyond_unicode_mode()
                members += (ord("-"), high)
            for member in members:
                if isinstance(member, int):
                    ranges.append((member, member))
                elif not isinstance(member, str):
                    ranges += member
                elif member not in shorthands:
                    shorthands += member
        self.at += 1
        return self.dialect.char_class(from_ranges(ranges), shorthands, negated, self.flags)


class _RustClass(Scanner):
    """One trial of Rust's reading, which notes the signs that it meets."""

    has_sign = False
    has_operation = False
    lacks_operand = False  # as `[a&&]` does
    first_posix: int | None = None
    _ranges = 0  # read so far
    _after_class = False  # whether the last member was a nested or POSIX class
    _after_low = False  # whether it was a character that can start a range up to "-"

    def nested(self, depth: int) -> CharSet:
        """The class whose `[` was just read. Operations apply from left to right, and `^` applies last."""
        start = self.at - 1
        if depth > MOST_REGEX_NESTING:
            self.fail(start, f"classes are nested more than {MOST_REGEX_NESTING} deep")
        self._skip()
        negated = self.take("^")
        self._skip()
        leading = self.read(_HYPHENS) or self.take("]")
        members = self._union(
            start, depth, [self.members_of(ord(self.pattern[self.at - 1]))] if leading else []
        )
        while not self.take("]"):
            place, operation = self.at, _OPERATIONS[self.pattern[self.at : self.at + 2]]
            self.at += 2
            self._skip()
            is_beside_class = self._after_class or self.pattern.startswith("[", self.at)
            ends_range = operation is difference and self._after_low  # in Python, as in `[\w+--.]`
            other = self._union(start, depth, [])
            if members is None or other is None:
                if self.first_posix is not None:
                    self.fail(place, f"{self.pattern[place : place + 2]} needs a set on each side")
                self.lacks_operand = True
            members, other = members or (), other or ()
            self.has_operation = True
            self.has_sign |= is_beside_class or (not ends_range and bool(intersection(members, other)))
            members = operation(members, other)
        return complement(members or ()) if negated else members or ()

    def _union(self, start: int, depth: int, parts: list[CharSet]) -> CharSet | None:
        """The members up to the next operation or `]`, after these `parts`. None if nothing is written."""
        pattern = self.pattern
        self._after_class = self._after_low = False
        self._skip()
        while not pattern.startswith(("]", *_OPERATIONS), self.at):
            if pattern.startswith("[", self.at):
                parts.append(self._posix() or self._inner(depth))
                self._after_class, self._after_low = True, False
            else:
                parts.append(self._range(start))
                self._after_class = False
            self._skip()
        return from_ranges(span for part in parts for span in part) if parts else None

    def _posix(self) -> CharSet | None:
        start = self.at
        found = self.read(_POSIX)
        if not found:
            return None
        self.has_sign = True
        if self.first_posix is None:
            self.first_posix = start
        if found[2] not in _POSIX_RANGES:
            self.fail(start, f"unknown POSIX class {found[0]}")
        ends = list(map(ord, _POSIX_RANGES[found[2]]))
        members = self.members_of(from_ranges(zip(ends[::2], ends[1::2], strict=True)))
        return complement(members) if found[1] else members

    def _inner(self, depth: int) -> CharSet:
        ranges = self._ranges
        self.at += 1
        members = self.nested(depth + 1)
        self.has_sign |= self._ranges > ranges and self.pattern.startswith("]", self.at)
        return members

    def _range(self, start: int) -> CharSet:
        """A range, or one member."""
        pattern, place = self.pattern, self.at
        low = self.class_member(start)
        self._skip()
        if not pattern.startswith("-", self.at) or pattern.startswith(("-]", "--"), self.at):
            self._after_low = isinstance(low, int) and low <= ord("-")
            return self.members_of(low)
        self.at += 1
        self._skip()
        high = self.class_member(start)
        if not (isinstance(low, int) and isinstance(high, int) and low <= high):
            self.fail(place, f"bad character range {pattern[place : self.at]}")
        self._ranges += 1
        self._after_low = False
        return self.members_of(((low, high),))

    def _skip(self) -> None:
        if "x" in self.flags:
            self.read(_SPACES_AND_COMMENTS)
