"""Terms for sets of strings and numbers, and samples of the values that they admit."""

from __future__ import annotations

import json
from collections.abc import Container, Iterator
from decimal import Decimal
from itertools import islice, takewhile

from guiderail.compile.finishing import mark_free_text, mark_like
from guiderail.compile.json_schema.algebra.normalise import Normaliser
from guiderail.compile.json_schema.algebra.shapes import NumberSet, StringSet
from guiderail.compile.json_schema.document import Json, SchemaError, spell_body
from guiderail.compile.json_schema.terms import formats, strings
from guiderail.compile.json_schema.terms.numbers import number_term
from guiderail.compile.json_schema.terms.punctuation import Lexeme, quoted
from guiderail.errors import ConstraintError, warn
from guiderail.fsm.lexicon import NOTHING, Lexicon, Term
from guiderail.limits import LONGEST_SAMPLE


def string_body(lexicon: Lexicon, alt: StringSet) -> Term:
    """A term for `alt` without `most` and `excluded`, which are left to `Program.limited`."""
    if alt.term is None:
        return mark_free_text(lexicon, strings.of_length(lexicon, alt.least, None))
    if alt.least and alt.term != NOTHING and lexicon.least_units(alt.term) < alt.least:
        return strings.both(lexicon, alt.term, strings.of_length(lexicon, alt.least, None))
    return alt.term


def bounded_body(lexicon: Lexicon, alt: StringSet) -> Term:
    """A term for `alt` without `excluded`. Of a format with a length bound, it has only the short forms."""
    if alt.format and alt.term is not None and alt.most == formats.LONGEST[alt.format]:
        term = formats.short_forms(lexicon, alt.format)
        if alt.term != formats.format_term(lexicon, alt.format):
            term = strings.both(lexicon, term, alt.term)
        return string_body(lexicon, StringSet(term, alt.least))
    if alt.most is None:
        return string_body(lexicon, alt)
    lengths = strings.of_length(lexicon, alt.least, alt.most)
    if alt.term is None:
        return mark_free_text(lexicon, lengths)
    return mark_like(lexicon, strings.both(lexicon, alt.term, lengths), alt.term)


def is_in(lexicon: Lexicon, value: Json, alt: StringSet, body: Term) -> bool:
    """Whether a value is a string of `alt`, whose `string_body` is `body`."""
    return (
        isinstance(value, str)
        and value not in alt.excluded
        and (alt.most is None or len(value) <= alt.most)
        and lexicon.matches(body, spell_body(value))
    )


def string_lexeme(combiner: Normaliser, alt: StringSet) -> Lexeme:
    """The whole string, with its quotes. `excluded` is ignored."""
    if combiner.no_string(alt):
        return NOTHING, None
    body = string_body(combiner.lexicon, alt)
    term = mark_like(combiner.lexicon, quoted(combiner.lexicon, body), body)
    return term, None if alt.most is None else alt.most + 2


def number_body(lexicon: Lexicon, alt: NumberSet) -> Term:
    return number_term(lexicon, alt.numbers, point_zero=not alt.integer)


class Samples:
    """Distinct values of a set, short ones first, found as they are asked for. Asking never raises."""

    def __init__(self, source: Iterator[Json]) -> None:
        self._source = source
        self._found: list[Json] = []
        self.was_given_up = False

    def at(self, index: int) -> Json:
        """The sample with this index, or None."""
        if index >= len(self._found):
            return next(islice(self._further(), index - len(self._found), None), None)
        return self._found[index]

    def avoiding(self, taken: Container[Json]) -> Iterator[Json]:
        yield from (value for value in self._found if value not in taken)
        yield from (value for value in self._further() if value not in taken)

    def _further(self) -> Iterator[Json]:
        try:
            for value in self._source:
                self._found.append(value)
                yield value
        except ConstraintError as error:  # the lexicon's limit: go on as if there were no more values
            self.was_given_up = True
            warn(f"the search for more distinct keys or items was given up: {error}")


def string_samples(lexicon: Lexicon, alt: StringSet) -> Samples:
    if max(alt.least, lexicon.least_units(alt.term) if alt.term else 0) > LONGEST_SAMPLE:
        raise SchemaError(f"keys and unique items must be able to end within {LONGEST_SAMPLE:,} characters")
    texts = _free_strings(alt.least) if alt.term is None else _strings_of(lexicon, string_body(lexicon, alt))
    short = takewhile(lambda text: alt.most is None or len(text) <= alt.most, texts)
    return Samples(text for text in short if text not in alt.excluded)


def number_samples(lexicon: Lexicon, rest: Term) -> Iterator[Decimal]:
    """The term must have one spelling for each number."""
    while rest != NOTHING:
        digits = lexicon.shortest(rest)
        yield Decimal(digits.decode())
        rest = lexicon.subtract(rest, lexicon.literal(digits))


def decode_body(body: bytes) -> str:
    text: str = json.loads(b'"%b"' % body)
    return text


def _free_strings(least: int) -> Iterator[str]:
    if least == 0:
        yield ""
    stem = "a" * (least - 1)
    for first, last in ("az", "AZ", "09", "\u00c0\ud7ff"):
        yield from (stem + chr(point) for point in range(ord(first), ord(last) + 1))


def _strings_of(lexicon: Lexicon, rest: Term) -> Iterator[str]:
    while rest != NOTHING:
        text = decode_body(lexicon.shortest(rest))
        yield text
        rest = strings.without(lexicon, rest, strings.spelling(lexicon, text))
