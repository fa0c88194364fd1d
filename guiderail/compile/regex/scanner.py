"""Reads the parts of a pattern that stand for one character: literals and escapes."""

from __future__ import annotations

import re
import unicodedata
from typing import NoReturn

from guiderail.compile.regex import unicode
from guiderail.compile.regex.charsets import LAST_CODE_POINT, CharSet, complement
from guiderail.compile.regex.dialects import ECMA, Dialect
from guiderail.errors import ConstraintError

_CONTROLS = {"f": 0x0C, "n": 0x0A, "r": 0x0D, "t": 0x09, "v": 0x0B, "b": 0x08}
_SYNTAX_CHARACTERS = frozenset("^$\\.*+?()[]{}|/")
_SHORTHANDS = frozenset("dDsSwW")
_HEX_DIGITS = {
    "x": re.compile("[0-9a-fA-F]{2}"),
    "u": re.compile("[0-9a-fA-F]{4}"),
    "U": re.compile("[0-9a-fA-F]{8}"),
}
_BRACED_HEX = re.compile(r"\{([0-9a-fA-F]+)\}")
_LOW_SURROGATE = re.compile(r"\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_BRACED_NAME = re.compile(r"\{([^}]*)\}")
_PROPERTY = re.compile(r"\{(\^?)([^}]*)\}|([A-Z])")
_LETTER = re.compile("[a-zA-Z]")
_OCTAL = re.compile("0[0-7]{0,2}|[0-7]{3}")
_OCTAL_IN_CLASS = re.compile("[0-7]{1,3}")

Member = int | str | CharSet  # a code point, the letter of a shorthand, or a property's members


class NotUnicodeMode(Exception):
    """The pattern has syntax that ECMA-262's Unicode mode rejects, and is to be read again as disputed."""


def error_at(pattern: str, index: int, cause: str) -> ConstraintError:
    column = index - pattern.rfind("\n", 0, index)
    line = pattern.count("\n", 0, index) + 1
    place = f"line {line}, column {column}" if "\n" in pattern else f"column {column}"
    return ConstraintError(cause, where=f"regex, {place}", line=line, column=column)


class Scanner:
    def __init__(self, pattern: str, dialect: Dialect, flags: str) -> None:
        self.pattern = pattern
        self.dialect = dialect
        self.flags = flags
        self.at = 0

    def fail(self, index: int, cause: str) -> NoReturn:
        raise error_at(self.pattern, index, cause)

    def beyond_unicode_mode(self) -> None:
        if self.dialect is ECMA:
            raise NotUnicodeMode

    def take(self, text: str) -> bool:
        found = self.pattern.startswith(text, self.at)
        if found:
            self.at += len(text)
        return found

    def read(self, form: re.Pattern[str]) -> re.Match[str] | None:
        found = form.match(self.pattern, self.at)
        if found:
            self.at = found.end()
        return found

    def members_of(self, member: Member) -> CharSet:
        """What a member matches outside brackets."""
        if isinstance(member, str):
            return self.dialect.char_class((), member, False, self.flags)
        listed = ((member, member),) if isinstance(member, int) else member
        return self.dialect.char_class(listed, "", False, self.flags)

    def class_member(self, class_start: int) -> Member:
        char = self.pattern[self.at : self.at + 1]
        if not char:
            self.fail(class_start, "this [ is never closed")
        self.at += 1
        return self.escape(in_class=True) if char == "\\" else ord(char)

    def escape(self, *, in_class: bool) -> Member:
        """The escape whose backslash was just read, which is no anchor."""
        start = self.at - 1
        char = self.pattern[self.at : self.at + 1]
        if not char:
            self.fail(start, "the pattern ends in a backslash")
        if "0" <= char <= "9":
            return self._octal(start, in_class)
        self.at += 1
        if char in _SYNTAX_CHARACTERS or (char == "-" and in_class):
            return ord(char)
        if char in _SHORTHANDS:
            return char
        if char in _CONTROLS:
            return _CONTROLS[char]
        if char in _HEX_DIGITS:
            return self._hexadecimal(start, char)
        if char in "pP":
            return self._property(start, negated=char == "P")
        if char == "c" and self.dialect.ecma and (letter := self.read(_LETTER)):
            return ord(letter[0]) % 32
        if char in "kg" and not in_class:
            self.fail(start, "backreferences are not supported")
        self.beyond_unicode_mode()
        if char == "N":
            return self._named(start)
        if char == "a":
            return 0x07
        if _LETTER.match(char):
            self.fail(start, f"unknown escape \\{char}")
        return ord(char)

    def _octal(self, start: int, in_class: bool) -> int:
        digits = self.read(_OCTAL_IN_CLASS if in_class else _OCTAL)
        if not digits:
            self.fail(start, "bad octal escape" if in_class else "backreferences are not supported")
        if digits[0] != "0":
            self.beyond_unicode_mode()
        if int(digits[0], 8) > 0o377:
            self.fail(start, "an octal escape cannot exceed \\377")
        return int(digits[0], 8)

    def _hexadecimal(self, start: int, letter: str) -> int:
        if letter == "U":
            self.beyond_unicode_mode()
        if digits := self.read(_BRACED_HEX):
            if letter == "x":
                self.beyond_unicode_mode()
            code = int(digits[1], 16)
        elif digits := self.read(_HEX_DIGITS[letter]):
            code = int(digits[0], 16)
            if self.dialect.ecma and 0xD800 <= code < 0xDC00 and (low := self.read(_LOW_SURROGATE)):
                code = 0x10000 + ((code - 0xD800) << 10) + int(low[1], 16) - 0xDC00
        else:
            self.fail(start, f"incomplete escape \\{letter}")
        if code > LAST_CODE_POINT:
            self.fail(start, "this escape is beyond the last code point, U+10FFFF")
        return code

    def _property(self, start: int, *, negated: bool) -> CharSet:
        found = self.read(_PROPERTY)
        if not found:
            self.fail(start, "a property is written \\p{Name}")
        name = found[3] or found[2]
        members = unicode.named_property(name)
        if members is None:
            self.fail(start, f"unknown Unicode property {name!r}")
        return complement(members) if negated != bool(found[1]) else members

    def _named(self, start: int) -> int:
        found = self.read(_BRACED_NAME)
        if not found:
            self.fail(start, "a named character is written \\N{NAME}")
        try:
            return ord(unicodedata.lookup(found[1]))
        except (KeyError, TypeError, UnicodeError):  # TypeError: the name of a sequence
            self.fail(start, f"unknown character name {found[1]!r}")
