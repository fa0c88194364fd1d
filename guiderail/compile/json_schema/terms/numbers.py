"""Sets of numbers, and the terms for their JSON spellings.

All arithmetic is exact. A term never holds a number outside its set, and is `NOTHING` only if the set
holds no number that decimals can spell. It may lack some spellings: digit runs are bounded, so that a
model cannot run on for ever, and exponents are allowed only where their effect is easy to bound.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from itertools import count, islice, takewhile
from typing import NamedTuple

from guiderail import limits
from guiderail.compile.json_schema.terms.digits import digits_of
from guiderail.compile.memo import per_lexicon, term_names
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import EMPTY, NOTHING, Lexicon, Term

Rational = Fraction | int

_FEW_MULTIPLES = 32  # are quicker listed than computed
LEAST_DOUBLE, MOST_DOUBLE = Fraction("5e-324"), int(Fraction("1.7976931348623157e308"))


@dataclass(frozen=True)
class Numbers:
    """The numbers that pass all of these tests. An integer is a multiple of 1."""

    minimum: Rational | None = None
    maximum: Rational | None = None
    exclusive_minimum: bool = False
    exclusive_maximum: bool = False
    multiples: frozenset[Rational] = frozenset()  # positive; a multiple of each
    non_multiples: frozenset[Rational] = frozenset()  # positive; a multiple of none
    excluded: frozenset[Rational] = frozenset()

    def meet(self, other: Numbers) -> Numbers:
        """The numbers in both sets."""
        lows = [(n.minimum, n.exclusive_minimum) for n in (self, other) if n.minimum is not None]
        highs = [(n.maximum, not n.exclusive_maximum) for n in (self, other) if n.maximum is not None]
        minimum, exclusive_minimum = max(lows) if lows else (None, False)
        maximum, inclusive_maximum = min(highs) if highs else (None, True)
        return Numbers(
            minimum,
            maximum,
            exclusive_minimum,
            not inclusive_maximum,
            self.multiples | other.multiples,
            self.non_multiples | other.non_multiples,
            self.excluded | other.excluded,
        )

    def admits(self, value: Rational) -> bool:
        low, high = self.minimum, self.maximum
        return (
            (low is None or (value > low if self.exclusive_minimum else value >= low))
            and (high is None or (value < high if self.exclusive_maximum else value <= high))
            and value not in self.excluded
            and not any(value % factor for factor in self.multiples)
            and all(value % factor for factor in self.non_multiples)
        )

    def is_empty(self) -> bool:
        """True only if that is certain. A range that is wide for its step is not searched."""
        low, high = self.minimum, self.maximum
        if low is not None and high is not None and low >= high:
            return not self.admits(low)
        if not self.multiples:
            return False
        step = _common_multiple(self.multiples)
        if any(step % divisor == 0 for divisor in self.non_multiples):
            return True
        if low is None or high is None or high - low > 4 * step:
            return False
        return not any(self.admits((low // step + index) * step) for index in range(6))

    def __str__(self) -> str:
        low, high = self.minimum, self.maximum
        parts = [f"{'>' if self.exclusive_minimum else '≥'} {_decimal(low)}"] if low is not None else []
        parts += [f"{'<' if self.exclusive_maximum else '≤'} {_decimal(high)}"] if high is not None else []
        parts += [f"multiple of {_decimal(factor)}" for factor in sorted(self.multiples - {1})]
        parts += ["with exceptions"] if self.non_multiples or self.excluded else []
        return f"{'integer' if 1 in self.multiples else 'number'} {', '.join(parts)}".rstrip()


@per_lexicon
def number_term(
    lexicon: Lexicon, numbers: Numbers, *, canonical: bool = False, point_zero: bool = False
) -> Term:
    """The JSON spellings of `numbers`.

    With `canonical`, a value has one spelling: no exponent, no `-0` and no zero ending its decimals.
    With `point_zero`, a set that has 1 among its `multiples` allows `7.0` beside `7`.
    """
    term = _Speller(lexicon, numbers, canonical, point_zero).term()
    term_names(lexicon).json[term] = numbers
    return term


class _Span(NamedTuple):
    """An interval of magnitudes."""

    low: Rational
    low_open: bool
    high: Rational | None
    high_open: bool

    def scaled(self, places: int, cap: int) -> tuple[int, int]:
        """The first and last integer n up to `cap` for which `n / 10**places` lies inside."""
        up, down = (10**places, 1) if places >= 0 else (1, 10**-places)
        first, rest = divmod(self.low.numerator * up, self.low.denominator * down)
        first += bool(rest) or self.low_open
        if self.high is None:
            return first, cap
        last, rest = divmod(self.high.numerator * up, self.high.denominator * down)
        return first, min(last - (self.high_open and not rest), cap)


class _Speller:
    """Spells the magnitudes on each side of zero, and puts a minus sign before the negative ones.

    A set with a `step` holds the multiples of that. The `avoided` factors are those of `non_multiples`.
    """

    def __init__(self, lexicon: Lexicon, numbers: Numbers, canonical: bool, point_zero: bool) -> None:
        self.lexicon = lexicon
        self.digits = digits_of(lexicon)
        self.numbers = numbers
        self.canonical = canonical
        self.step = _common_multiple(numbers.multiples) if numbers.multiples else None
        self.avoided = sorted(map(_decimal_multiple, numbers.non_multiples))
        self.padding = 0  # zeros allowed after the last place that the step needs
        if self.step and not canonical:
            self.padding = int(point_zero) if 1 in numbers.multiples else limits.MOST_PADDING_ZEROS

    def term(self) -> Term:
        if self.step and any(self.step % factor == 0 for factor in self.avoided):
            return NOTHING
        lexicon, upward, downward = self.lexicon, self._spans(1), self._spans(-1)
        positive = self._magnitudes(upward)
        negative = positive if downward == upward else self._magnitudes(downward)
        return lexicon.union(positive, lexicon.concat(self.digits.minus, negative))

    def _spans(self, sign: int) -> list[_Span]:
        """The magnitudes on one side of zero that are within the bounds and not excluded."""
        numbers = self.numbers
        bounds = (numbers.minimum, numbers.exclusive_minimum), (numbers.maximum, numbers.exclusive_maximum)
        (near, low_open), (far, high_open) = bounds[::sign]
        high = None if far is None else sign * far
        low = -1 if near is None else sign * near
        if low < 0:
            low, low_open = 0, False
        if sign < 0 and low == 0 and (self.canonical or high == 0):
            low_open = True  # "-0" is allowed only where a minus sign can lead to something else
        spans = []
        for hole in sorted(sign * value for value in numbers.excluded):
            if low <= hole and (high is None or hole <= high):
                spans.append(_Span(low, low_open, hole, True))
                low, low_open = hole, True
        spans.append(_Span(low, low_open, high, high_open))
        return [
            span
            for span in spans
            if span.high is None
            or span.low < span.high
            or (span.low == span.high and not (span.low_open or span.high_open))
        ]

    def _magnitudes(self, spans: list[_Span]) -> Term:
        if not spans:
            return NOTHING
        lexicon, digits = self.lexicon, self.digits
        if self.step:
            return self._stepped(spans, self.step)
        if spans == [(0, False, None, False)] and not (self.canonical or self.avoided):
            exponent = lexicon.union(EMPTY, digits.exponents(*limits.EXPONENTS))
            return lexicon.concat(
                self._positional(spans[0], limits.MOST_DECIMALS, limits.MOST_WHOLE_DIGITS), exponent
            )
        term = lexicon.union(
            *[self._positional(s, self._places_for(s), limits.MOST_WHOLE_DIGITS) for s in spans]
        )
        term = self._without_avoided(term) if self._can_divide() else self._off_grid(term, spans)
        if self.canonical:
            return self._without_final_zeros(term)
        return lexicon.union(term, *map(self._scientific, spans))

    def _places_for(self, span: _Span) -> int:
        """Enough decimals for `span` to hold a numeral that is no multiple of an avoided factor."""
        places = max([limits.MOST_DECIMALS, *[_places(factor) + 1 for factor in self.avoided]])
        if span.high is None:
            return places
        if span.high == span.low:
            return max(places, _places(span.low))
        width = span.high - span.low
        return max(places, _whole_digits(width.denominator // width.numerator) + 1)

    def _positional(self, span: _Span, places: int, whole_digits: int) -> Term:
        whole_digits = max(whole_digits, _whole_digits(span.low + (self.step or 0)) + 1)
        _check_length(max(whole_digits, places))
        first, last = span.scaled(places, 10 ** (whole_digits + places) - 1)
        return self.digits.decimals(first, last, places, self.padding)

    def _scientific(self, span: _Span) -> Term:
        """Numerals with one digit before the point, which is not zero, and an exponent."""
        if span.low < LEAST_DOUBLE:
            span = _Span(LEAST_DOUBLE, False, span.high, span.high_open)
        high = MOST_DOUBLE if span.high is None else min(span.high, MOST_DOUBLE)
        high_open = span.high_open and high == span.high
        if self.avoided and high >= self.avoided[0]:
            high, high_open = self.avoided[0], True  # nothing below it is a multiple
        if high < span.low:
            return NOTHING
        lexicon, digits = self.lexicon, self.digits
        span = _Span(span.low, span.low_open, high, high_open)
        least, most = _exponent(span.low), _exponent(high)
        one, top = 10**limits.MOST_DECIMALS, 10 ** (limits.MOST_DECIMALS + 1) - 1
        forms = []
        for exponent in {least, most}:  # between them, every mantissa is in range
            first, last = span.scaled(limits.MOST_DECIMALS - exponent, top)
            if first > one or last < top:
                mantissas = digits.decimals(max(first, one), last, limits.MOST_DECIMALS)
                forms.append(lexicon.concat(mantissas, digits.exponents(exponent, exponent)))
                least, most = least + (exponent == least), most - (exponent == most)
        forms.append(
            lexicon.concat(digits.decimals(one, top, limits.MOST_DECIMALS), digits.exponents(least, most))
        )
        return lexicon.union(*forms)

    def _stepped(self, spans: list[_Span], step: Rational) -> Term:
        lexicon = self.lexicon
        factor, places = _factored(step)
        if factor == 1 and places >= 0 and not self.avoided:
            term = lexicon.union(
                *[self._positional(span, places, limits.MOST_WHOLE_DIGITS) for span in spans]
            )
        elif len(values := list(islice(self._values(spans, step), _FEW_MULTIPLES + 1))) <= _FEW_MULTIPLES:
            term = self._listed(values, max(places, 0))
        elif not self._can_divide():
            term = self._listed(
                list(islice(self._values(spans, step), limits.MOST_LISTED_MULTIPLES)), max(places, 0)
            )
        else:
            ranges = [self._positional(span, max(places, 0), limits.MOST_MULTIPLE_DIGITS) for span in spans]
            term = self._without_avoided(
                lexicon.intersect(lexicon.union(*ranges), _multiples(self.lexicon, step))
            )
        if self.canonical:
            return self._without_final_zeros(term) if places > 0 else term
        # Printers give a number below 0.0001 an exponent.
        small = [
            self._small(spans, step, -zeros) for zeros in range(5, min(places, limits.MOST_DECIMALS) + 1)
        ]
        return lexicon.union(term, *small)

    def _small(self, spans: list[_Span], step: Rational, exponent: int) -> Term:
        """The multiples of `step` that are written with this negative exponent."""
        if self.avoided or _factored(step)[0] != 1:
            return NOTHING
        places = _places(step) + exponent
        ranges = [span.scaled(places - exponent, 10 ** (places + 1) - 1) for span in spans]
        mantissas = [self.digits.decimals(max(first, 10**places), last, places) for first, last in ranges]
        return self.lexicon.concat(self.lexicon.union(*mantissas), self.digits.exponents(exponent, exponent))

    def _values(self, spans: list[_Span], step: Rational) -> Iterator[Rational]:
        """The magnitudes in the set, smallest first."""
        for low, low_open, high, high_open in spans:
            first = low // step + (low_open or low % step != 0)
            stop = math.inf if high is None else high // step + (not high_open or high % step != 0)
            for times in takewhile(lambda times: times < stop, count(first)):  # noqa: B023
                if all(times * step % factor for factor in self.avoided):
                    yield times * step

    def _listed(self, values: list[Rational], places: int) -> Term:
        _check_length(max(places, _whole_digits(max(values, default=0))))
        scaled = [int(value * 10**places) for value in values]
        return self.lexicon.union(*[self.digits.decimals(n, n, places, self.padding) for n in scaled])

    def _can_divide(self) -> bool:
        """Whether the remainders by the step and the avoided factors are few enough to be states."""
        factors = [_factored(factor)[0] for factor in (self.step or 1, *self.avoided)]
        return max(factors) <= limits.MOST_REMAINDERS and math.lcm(*factors) <= limits.MOST_JOINT_REMAINDERS

    def _off_grid(self, term: Term, spans: list[_Span]) -> Term:
        """Leave out the multiples of avoided factors that are too large to divide by.

        A numeral with more decimals than any of the factors is a multiple of none, so all those stay. Of
        the other numerals, the valid ones nearest to zero are listed.
        """
        places = max(map(_places, self.avoided))
        grid: Rational = Fraction(1, 10**places)
        listed = [
            self._listed(list(islice(self._values(spans, step), limits.MOST_LISTED_MULTIPLES)), places)
            for step in {1, grid}
            if all(step % factor for factor in self.avoided)
        ]
        return self.lexicon.union(self.lexicon.subtract(term, _multiples(self.lexicon, grid)), *listed)

    def _without_avoided(self, term: Term) -> Term:
        for step in self.avoided:
            term = self.lexicon.subtract(term, _multiples(self.lexicon, step))
        return term

    def _without_final_zeros(self, term: Term) -> Term:
        lexicon, digits = self.lexicon, self.digits
        run = lexicon.repeat(digits.any, 0, None)
        return lexicon.subtract(term, lexicon.concat(run, digits.point, run, digits.zero))


@per_lexicon
def _multiples(lexicon: Lexicon, step: Rational) -> Term:
    factor, places = _factored(step)
    _check_length(abs(places))
    return digits_of(lexicon).multiples(factor, places)


def _decimal(value: Rational) -> str:
    quotient = Decimal(value.numerator) / value.denominator
    return f"{quotient.normalize() if abs(quotient.adjusted()) > 20 else quotient:g}"


def _check_length(digits: int) -> None:
    if digits > limits.MOST_FORCED_DIGITS:
        raise ConstraintError(f"these numbers need more than {limits.MOST_FORCED_DIGITS} digits")


def _common_multiple(factors: frozenset[Rational]) -> Rational:
    if len(factors) == 1:
        return _decimal_multiple(*factors)
    numerator = math.lcm(*[factor.numerator for factor in factors])
    return _decimal_multiple(Fraction(numerator, math.gcd(*[factor.denominator for factor in factors])))


def _decimal_multiple(factor: Rational) -> Rational:
    """The least multiple of `factor` that decimals can spell."""
    if factor.denominator == 1:
        return factor.numerator
    return Fraction(factor.numerator, math.gcd(factor.denominator, 10 ** _places(factor)))


def _places(value: Rational) -> int:
    """How many decimals `value` has, if they end."""
    denominator = value.denominator
    twos, fives = (denominator & -denominator).bit_length() - 1, 0
    while denominator % 5 == 0 and fives <= limits.MOST_FORCED_DIGITS:
        denominator, fives = denominator // 5, fives + 1
    return max(twos, fives)


def _factored(step: Rational) -> tuple[int, int]:
    """The integer that is no multiple of ten, and the places, for which `step == integer / 10**places`."""
    places = _places(step)
    factor = int(step * 10**places)
    while factor % 10 == 0 and places >= -limits.MOST_FORCED_DIGITS:
        factor, places = factor // 10, places - 1
    return factor, places


def _whole_digits(value: Rational) -> int:
    return _exponent(value) + 1 if value >= 1 else 1


def _exponent(value: Rational) -> int:
    """The greatest e for which `10**e <= value`, which is positive."""
    numerator, denominator = value.numerator, value.denominator
    guess = round(math.log10(numerator) - math.log10(denominator))  # right, or one too many
    reached = numerator >= denominator * 10**guess if guess >= 0 else numerator * 10**-guess >= denominator
    return guess if reached else guess - 1
