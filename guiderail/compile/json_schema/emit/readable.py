"""Leaves out of a schema the values that would not survive the parser of a tool call.

A parser looks for its markers before it reads any value, so a string that held one would end there. And it
reads numbers as doubles, so one beyond their range would come out as `Infinity`, which is no JSON.
"""

from __future__ import annotations

import copy
import re
from dataclasses import replace

from guiderail.compile.finishing import mark_free_text, mark_like, mark_scalar
from guiderail.compile.json_schema.algebra.shapes import NumberSet, Shape, StringSet
from guiderail.compile.json_schema.document import Json
from guiderail.compile.json_schema.emit.scalars import string_body
from guiderail.compile.json_schema.resolve import TYPE_SCHEMAS
from guiderail.compile.json_schema.terms import strings
from guiderail.compile.json_schema.terms.numbers import MOST_DOUBLE, Numbers, number_term
from guiderail.compile.json_schema.terms.punctuation import CommonTerms, quoted
from guiderail.compile.memo import per_lexicon, term_names
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Lexicon, Term

_DOUBLES = Numbers(-MOST_DOUBLE, MOST_DOUBLE)


class Readable:
    def __init__(self, lexicon: Lexicon, markers: tuple[str, ...], words: frozenset[str]) -> None:
        """The `markers` are those of a `Style`, and the `words` are further ones, as plain text."""
        self._lexicon = lexicon
        spaced = [r"\s*".join(map(re.escape, marker.split("~"))) for marker in markers]
        self._pattern = "|".join([*spaced, *map(re.escape, sorted(words))])
        self.find_marker = re.compile(self._pattern).search
        self._first_characters = "".join(marker[0] for marker in (*markers, *words))
        self._unmarked = strings.without(lexicon, strings.any_string(lexicon), self._marked())

    def shape(self, shape: Shape) -> Shape:
        if not (shape.values or shape.strings or shape.numbers):
            return shape
        values = {key: value for key, value in shape.values.items() if not self._is_marked(value)}
        alts, numbers = tuple(map(self.string, shape.strings)), tuple(map(_as_doubles, shape.numbers))
        return Shape(values, alts, numbers, shape.arrays, shape.objects, shape.narrowed)

    def string(self, alt: StringSet) -> StringSet:
        body = string_body(self._lexicon, alt)
        term = self._lexicon.memo.get((self, body), self._without_markers, body)
        return alt if term == body else replace(alt, term=term)

    def terms(self, terms: CommonTerms) -> CommonTerms:
        return self._lexicon.memo.get((self, terms), self._narrowed, terms)

    def may_be_marked(self, texts: bytes) -> bool:
        """Whether a marker may be among a program's texts. An escape could hide one."""
        return b"\\" in texts or self.find_marker(texts.decode(errors="replace")) is not None

    def _is_marked(self, value: Json) -> bool:
        if isinstance(value, str):
            return bool(self.find_marker(value))
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return isinstance(parts, list) and any(map(self._is_marked, parts))

    def _marked(self) -> Term:
        return strings.matching_in_python(self._lexicon, f"(?s:.*)(?:{self._pattern})(?s:.*)")

    def _without_markers(self, body: Term) -> Term:
        """Most patterns and formats cannot begin a marker, and stay as they are."""
        lexicon = self._lexicon
        if body == strings.any_string(lexicon):
            term = self._unmarked
        elif (term := strings.without_characters(lexicon, body, self._first_characters)) != body:
            try:
                term = strings.without(lexicon, body, self._marked())
            except ConstraintError:  # Limits.product_terms: then no marker may even begin
                return mark_like(lexicon, term, body)
        if body in (names := term_names(lexicon).json):
            names.setdefault(term, names[body])
        return mark_like(lexicon, term, body)

    def _narrowed(self, common: CommonTerms) -> CommonTerms:
        lexicon, terms = self._lexicon, copy.copy(common)
        terms.string_body = self._without_markers(common.string_body)
        terms.types = types = common.types | {
            "string": mark_free_text(lexicon, quoted(lexicon, terms.string_body)),
            "number": number_term(lexicon, _DOUBLES),
        }
        scalars = (types[name] for name in ("string", "number", "boolean", "null"))
        terms.scalar = mark_scalar(lexicon, lexicon.union(*scalars))
        terms.plain = {TYPE_SCHEMAS[name]: term for name, term in types.items()}
        term_names(lexicon).json[terms.scalar] = term_names(lexicon).json[common.scalar]
        return terms


readable_among = per_lexicon(Readable)


def _as_doubles(alt: NumberSet) -> NumberSet:
    """Multiples need no bound, since they are written without an exponent."""
    return alt if alt.numbers.multiples else NumberSet(alt.numbers.meet(_DOUBLES))
