"""Number terms, with `Fraction` as the oracle."""

import json
import random
import re
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guiderail.compile.json_schema.terms.numbers import Numbers, number_term
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import NOTHING
from tests.compile.regex.patterns import byte_lexicon, random_text

JSON_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?")
ALPHABET = [bytes([byte]) for byte in b"0000123456789999.-+eE"]
INTEGER = frozenset({1})
MANY_FACTORS = frozenset({2, Fraction("6.5"), 5, 7, 11, 37})

values = st.builds(
    lambda digits, places: Fraction(digits, 10**places),
    st.one_of(st.integers(-12, 12), st.integers(-1100, 1100), st.integers(-(10**7), 10**7)),
    st.sampled_from([0, 0, 1, 2, 6]),
)
factors = st.sampled_from([1, 1, 2, 3, 15, 100, 20, *map(Fraction, ["0.5", "0.01", "1.5", "0.25", "1e-6"])])
sets = st.builds(
    Numbers,
    st.none() | values,
    st.none() | values,
    st.booleans(),
    st.booleans(),
    st.just(frozenset()) | st.frozensets(factors, max_size=1) | st.just(frozenset({1, 6, Fraction(5, 2)})),
    st.just(frozenset()) | st.frozensets(st.sampled_from([1, 2, 30, Fraction(1, 2)]), max_size=2),
    st.just(frozenset()) | st.frozensets(values, max_size=2),
)


@pytest.fixture(scope="module")
def lexicon():
    return byte_lexicon()


def plain(value):
    return f"{(Decimal(value.numerator) / value.denominator).normalize():f}"


def near(numbers):
    marks = [0, 7, 300, numbers.minimum or 0, numbers.maximum or 0, *numbers.excluded]
    steps = [1, Fraction(1, 10), Fraction(1, 10**7), *numbers.multiples]
    return {(mark // step + offset) * step for mark in marks for step in steps for offset in range(-3, 4)}


@settings(max_examples=300)
@given(sets, st.booleans(), st.booleans())
def test_a_term_holds_its_numbers_and_no_others(lexicon, numbers, canonical, point_zero):
    term = number_term(lexicon, numbers, canonical=canonical, point_zero=point_zero)
    for value in near(numbers):
        assert lexicon.matches(term, plain(value).encode()) == numbers.admits(value), plain(value)
    rng = random.Random(0)
    for _ in range(0 if term == NOTHING else 20):
        text = random_text(lexicon, term, rng, ALPHABET).decode()
        assert JSON_NUMBER.fullmatch(text)
        assert numbers.admits(Fraction(text)), text
        assert not (canonical and re.search(r"[eE]|\.\d*0$|^-0$", text))


@settings(max_examples=300)
@given(st.lists(st.floats(-1e300, 1e300, allow_subnormal=False), min_size=3, max_size=3), st.booleans())
def test_doubles_pass_as_json_dumps_writes_them(lexicon, floats, exclusive):
    low, high, value = (Fraction(repr(number)) for number in floats)
    for numbers in (Numbers(low, high, exclusive), Numbers(low), Numbers(None, high, False, exclusive)):
        term = number_term(lexicon, numbers)
        for number in (low, high, value):
            assert lexicon.matches(term, json.dumps(float(number)).encode()) == numbers.admits(number)


@given(sets, sets)
def test_meet_is_intersection(first, second):
    both = first.meet(second)
    for value in near(first) | near(second):
        assert both.admits(value) == (first.admits(value) and second.admits(value))


@pytest.mark.parametrize(
    ("numbers", "accepted", "rejected"),
    [
        (
            Numbers(),
            "0 -0 -0.0 6.02e+23 12E3 0.5e-07 0.30000000000000004",
            f"01 1. .5 +1 1e 1e999 1.{'0' * 50}",
        ),
        (Numbers(multiples=INTEGER), f"0 -3 {2**128}", f"1.0 1e2 1.5 {10**50}"),
        (Numbers(0, 90), "59.3293235 1e-07 5e-324 90.000 9e1", "90.0000001 -1e-07 9.1e1 -0"),
        (Numbers(1), "1.7976931348623157e+308", "9e308"),
        (Numbers(0, 1, True, True), "0.5 0.001 0.999", "0 0.0 1 1.0 -0.1 0e0 1e0"),
        (Numbers(10**300, multiples=INTEGER), f"{10**300} {10**301}", f"{10**300 - 1}"),
        (Numbers(Fraction("1e-300"), Fraction("2e-300")), f"1.5e-300 0.{'0' * 299}15", "0 3e-300"),
        (Numbers(0, 5, multiples=frozenset({Fraction("0.5")})), "3.5 3.50 5 5.0", "3.25 5.5"),
        (Numbers(multiples=frozenset({5})), "10.0 -15", "10.5 12"),
        (Numbers(multiples=frozenset({86400, 1})), "0 1728000000 -86400", "864 86401 8640"),
        (Numbers(multiples=frozenset({Fraction("1e-8")})), "12391239123 1.5e-07 1e-08", "1.5e-08 1e-09"),
        (Numbers(multiples=frozenset({Fraction("0.123456789"), 1})), "0 246913578", "1 1e308"),
        (Numbers(non_multiples=INTEGER), "0.5 1.01 1e-07", "1 1.0 0 1e1 1.5e1"),
        (Numbers(non_multiples=frozenset({99_991})), "1 -999 99991.5", "0 99991 99991.0 9.9991e4"),
        (Numbers(non_multiples=MANY_FACTORS), "1 0.5 -1003 123456.25", "0 6.5 6.50 19.5 37.0 2e0 1.3e1"),
        (Numbers(multiples=INTEGER, non_multiples=MANY_FACTORS), "1 -3 1003", "0 13 37 1.5"),
        (Numbers(10**6 + 3, 10**6 + 3, non_multiples=MANY_FACTORS), "1000003", "1000003.5"),
        (Numbers(non_multiples=MANY_FACTORS | {Fraction("0.1")}), "0.15", "1 0.1 0.10"),
        (Numbers(multiples=frozenset({Fraction(1, 3)})), "1 2", "0.3 0.333333333333333333333333"),
    ],
)
def test_spellings(lexicon, numbers, accepted, rejected):
    term = number_term(lexicon, numbers)
    assert [text for text in accepted.split() if not lexicon.matches(term, text.encode())] == []
    assert [text for text in rejected.split() if lexicon.matches(term, text.encode())] == []


def test_point_zero_allows_one_zero(lexicon):
    term = number_term(lexicon, Numbers(1, 500, multiples=INTEGER), point_zero=True)
    assert [lexicon.matches(term, text) for text in (b"7", b"7.0", b"7.00", b"7.1")] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    "numbers",
    [
        Numbers(2, 1),
        Numbers(1, 1, exclusive_maximum=True),
        Numbers(1, 2, True, True, INTEGER),
        Numbers(1, 2, multiples=INTEGER, excluded=frozenset({1, 2})),
        Numbers(multiples=frozenset({4}), non_multiples=frozenset({2})),
        Numbers(1, 99_990, multiples=frozenset({99_991})),
    ],
)
def test_an_empty_set_is_nothing(lexicon, numbers):
    assert number_term(lexicon, numbers) == NOTHING


@pytest.mark.parametrize(
    "numbers",
    [
        Numbers(1, 1 + Fraction(1, 10**60), True, True),
        Numbers(0, Fraction(1, 10**400), True, True),
        Numbers(10**45 - 1, exclusive_minimum=True, multiples=frozenset({7})),
        Numbers(1, multiples=frozenset({10**60})),
        Numbers(1, multiples=frozenset({10**60 + 1}), non_multiples=frozenset({2})),
        Numbers(0, 1, non_multiples=frozenset({Fraction(1, 10**30)})),
    ],
)
@pytest.mark.parametrize("canonical", [False, True])
def test_bounded_runs_never_empty_a_set(lexicon, numbers, canonical):
    text = lexicon.shortest(number_term(lexicon, numbers, canonical=canonical))
    assert numbers.admits(Fraction(text.decode()))


@pytest.mark.parametrize(
    ("numbers", "message"),
    [
        (Numbers(10**5000), "more than 1000 digits"),
        (Numbers(multiples=frozenset({Fraction(1, 10**5000)})), "more than 1000 digits"),
    ],
)
def test_refusals(lexicon, numbers, message):
    with pytest.raises(ConstraintError, match=message):
        number_term(lexicon, numbers)
