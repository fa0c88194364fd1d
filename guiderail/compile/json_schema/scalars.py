"""Terms for the rules of strings and numbers, and samples of the values that they admit."""

from __future__ import annotations

import json
from collections.abc import Container, Iterator
from contextlib import suppress
from decimal import Decimal

from guiderail.compile.json_schema import strings
from guiderail.compile.json_schema.document import Json, Refusal
from guiderail.compile.json_schema.numbers import number_term
from guiderail.compile.json_schema.shapes import NumberRule, StringRule
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import NOTHING, Lexicon, Term

_LONGEST_SAMPLE = 10_000


def string_body(lexicon: Lexicon, rule: StringRule) -> Term:
    """A term for `rule` without `most` and `excluded`, which are left to `Program.limited`."""
    if rule.term is None:
        return strings.of_length(lexicon, rule.least, None) if rule.least else strings.any_string(lexicon)
    if rule.least and rule.term != NOTHING and lexicon.least_units(rule.term) < rule.least:
        return strings.both(lexicon, rule.term, strings.of_length(lexicon, rule.least, None))
    return rule.term


def bounded_body(lexicon: Lexicon, rule: StringRule) -> Term:
    """A term for `rule` without `excluded`."""
    if rule.most is None:
        return string_body(lexicon, rule)
    lengths = strings.of_length(lexicon, rule.least, rule.most)
    return lengths if rule.term is None else strings.both(lexicon, rule.term, lengths)


def number_body(lexicon: Lexicon, rule: NumberRule) -> Term:
    return number_term(lexicon, rule.numbers, point_zero=not rule.integer)


class Samples:
    """Distinct values of a rule, short ones first, found as they are asked for. Asking never raises."""

    def __init__(self, source: Iterator[Json]) -> None:
        self._source = source
        self._found: list[Json] = []

    def avoiding(self, taken: Container[Json]) -> Iterator[Json]:
        yield from (value for value in self._found if value not in taken)
        with suppress(ConstraintError):  # past the lexicon's limits, there are taken to be no more
            for value in self._source:
                self._found.append(value)
                if value not in taken:
                    yield value


def string_samples(lexicon: Lexicon, rule: StringRule) -> Samples:
    if max(rule.least, lexicon.least_units(rule.term) if rule.term else 0) > _LONGEST_SAMPLE:
        raise Refusal(f"keys and unique items must be able to end within {_LONGEST_SAMPLE:,} characters")
    texts = (
        _free_strings(rule.least) if rule.term is None else _strings_of(lexicon, string_body(lexicon, rule))
    )

    def admitted() -> Iterator[str]:
        for text in texts:
            if rule.most is not None and len(text) > rule.most:
                return
            if text not in rule.excluded:
                yield text

    return Samples(admitted())


def number_samples(lexicon: Lexicon, term: Term) -> Samples:
    """`term` has one spelling for each number."""

    def numbers(rest: Term) -> Iterator[Decimal]:
        while rest != NOTHING:
            digits = lexicon.shortest(rest)
            yield Decimal(digits.decode())
            rest = lexicon.subtract(rest, lexicon.literal(digits))

    return Samples(numbers(term))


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
