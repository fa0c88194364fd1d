"""What classes, anchors and flags mean in each dialect. The parser knows how they are written."""

from __future__ import annotations

import re

from guiderail.compile.regex import syntax, unicode
from guiderail.compile.regex.charsets import (
    EVERYTHING,
    CharSet,
    clip,
    complement,
    from_ranges,
    from_text,
    intersection,
)
from guiderail.compile.regex.syntax import Look, Node, Sequence

_NEWLINE = from_text("\n")
_ASCII = {
    "d": from_ranges([(0x30, 0x39)]),
    "s": from_text(" \t\n\v\f\r"),
    "w": from_ranges([(0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)]),
}
_ECMA_LINE_BREAKS = from_text("\n\r\u2028\u2029")
_ECMA_SPACE = from_ranges(
    (*_ASCII["s"], *_ECMA_LINE_BREAKS, (0x2000, 0x200A), *from_text("\xa0\u1680\u202f\u205f\u3000\ufeff"))
)
_TURKISH_I = from_text("İı")
_EMPTY_TEXT_IS_INSIDE_A_WORD = re.match(r"\B", "") is not None  # from Python 3.14


class Python:
    """Python's `re`. `flags` is a string of the letters in force."""

    ecma = False
    line_breaks = _NEWLINE

    def char_class(self, listed: CharSet, shorthands: str, negated: bool, flags: str) -> CharSet:
        """The members of `[...]`, which lists characters and the letters of shorthands such as `\\d`."""
        members = self.ignoring_case(listed, flags) if "i" in flags else listed
        for letter in shorthands:
            named = self.shorthand(letter.lower(), flags)
            if letter.isupper():
                named = complement(named)
            members = from_ranges(members + named) if members else named
        return complement(members) if negated else members

    def dot(self, flags: str) -> CharSet:
        return EVERYTHING if "s" in flags else complement(self.line_breaks)

    def shorthand(self, letter: str, flags: str) -> CharSet:
        return _ASCII[letter] if "a" in flags else unicode.shorthand(letter)

    def ignoring_case(self, chars: CharSet, flags: str) -> CharSet:
        if "a" not in flags:
            return unicode.ignoring_case(chars)
        letters = clip(chars, 0x41, 0x5A) + clip(chars, 0x61, 0x7A)
        return from_ranges((*chars, *((low ^ 0x20, high ^ 0x20) for low, high in letters)))

    def caret(self, flags: str) -> Node:
        return syntax.line_edge(self.line_breaks, start=True) if "m" in flags else syntax.START

    def dollar(self, flags: str) -> Node:
        if "m" in flags:
            return syntax.line_edge(self.line_breaks, start=False)
        return syntax.END if self.ecma else syntax.END_OF_LAST_LINE

    def word_edge(self, negated: bool, flags: str) -> Node:
        edge = syntax.word_edge(self.shorthand("w", flags), negated=negated)
        if negated and not (self.ecma or _EMPTY_TEXT_IS_INSIDE_A_WORD):
            return Sequence((Look(Sequence((syntax.START, syntax.END)), negated=True), edge))
        return edge


class Ecma(Python):
    """ECMA-262 in Unicode mode."""

    ecma = True
    line_breaks = _ECMA_LINE_BREAKS

    def shorthand(self, letter: str, flags: str) -> CharSet:
        if letter == "w" and "i" in flags:
            return self.ignoring_case(_ASCII["w"], flags)
        return _ECMA_SPACE if letter == "s" else _ASCII[letter]

    def ignoring_case(self, chars: CharSet, flags: str) -> CharSet:
        others = complement(_TURKISH_I)  # `re` takes these for cases of "i"; ECMA-262 does not
        folded = unicode.ignoring_case(intersection(chars, others))
        return from_ranges(chars + intersection(folded, others))


class Disputed(Ecma):
    """A JSON Schema pattern that Unicode mode rejects.

    Validators fall back on ECMA-262's legacy syntax or on their own language's engine, whose classes
    differ. A class here holds what both ECMA-262 and `re.ASCII` put in it, so that both accept the text.
    Inside a negative lookaround, marked by the flag "!", that takes what either puts in it.
    """

    def char_class(self, listed: CharSet, shorthands: str, negated: bool, flags: str) -> CharSet:
        ecma = ECMA.char_class(listed, shorthands, negated, flags)
        python = PYTHON.char_class(listed, shorthands, negated, flags + "a")
        if ecma == python:
            return ecma
        return from_ranges(ecma + python) if "!" in flags else intersection(ecma, python)

    def dot(self, flags: str) -> CharSet:
        return (PYTHON if "!" in flags else ECMA).dot(flags)

    def dollar(self, flags: str) -> Node:
        return PYTHON.dollar(flags) if "!" in flags or "m" in flags else syntax.END

    def caret(self, flags: str) -> Node:
        return PYTHON.caret(flags)

    def word_edge(self, negated: bool, flags: str) -> Node:
        if "!" in flags:
            return syntax.word_edge(_ASCII["w"], negated=negated)
        return PYTHON.word_edge(negated, flags + "a")


Dialect = Python
PYTHON = Python()
ECMA = Ecma()
DISPUTED = Disputed()
