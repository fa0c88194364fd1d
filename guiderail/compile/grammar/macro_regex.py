"""The pattern of XGrammar's `Regex` macro."""

from __future__ import annotations

from guiderail.compile.grammar.rules import Lexeme
from guiderail.compile.grammar.terminals import tree_lexeme
from guiderail.compile.memo import per_lexicon
from guiderail.compile.regex.charsets import CharSet, difference, from_ranges
from guiderail.compile.regex.dialects import ECMA, PYTHON, Dialect
from guiderail.compile.regex.encodings import Encoding, plain_encoding
from guiderail.compile.regex.parser import parse
from guiderail.compile.regex.terms import pattern_term
from guiderail.fsm.lexicon import Lexicon, Term

_ESCAPED_IN_JSON = from_ranges([(0, 0x1F), (ord('"'), ord('"')), (ord("\\"), ord("\\"))])


class _XGrammar(Dialect):
    """ECMA-262's classes, but only "\\n" breaks a line, and only ASCII letters have another case."""

    ecma = True

    def shorthand(self, letter: str, flags: str) -> CharSet:
        return ECMA.shorthand(letter, "")

    def ignoring_case(self, chars: CharSet, flags: str) -> CharSet:
        return PYTHON.ignoring_case(chars, "a")


class _Unescaped(Encoding):
    """Only the characters that a JSON string can hold without an escape."""

    def _spell(self, members: CharSet) -> Term:
        return super()._spell(difference(members, _ESCAPED_IN_JSON))


_DIALECT = _XGrammar()
_unescaped = per_lexicon(_Unescaped)


def regex_lexeme(lexicon: Lexicon, pattern: str, flags: str, in_json_string: bool) -> Lexeme:
    encoding = _unescaped(lexicon) if in_json_string else plain_encoding(lexicon)
    term = pattern_term(lexicon, pattern, encoding, _DIALECT, flags=flags)
    return tree_lexeme(parse(pattern, _DIALECT, flags).tree, term)
