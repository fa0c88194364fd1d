"""Whole matches in UTF-8, with `re` as the oracle."""

import re
import sys
import unicodedata
import warnings

import interegular
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from guiderail.compile.char_automaton import from_interegular
from guiderail.compile.regex import char_term, regex_term
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import NOTHING
from tests.compile.regex.patterns import byte_lexicon, patterns, texts_over

SHORT_TEXTS = texts_over("aBé \n", 3) + texts_over("aB", 5)[15:]
CHARACTERS = [
    chr(code)
    for code in (*range(0x600), *range(0x600, 0x20000, 37), *range(0x20000, 0x110000, 4099), 0x10FFFF)
    if not 0xD800 <= code < 0xE000
] + list("\u2028\u212a\u1e9e\ufb05\ufb06")


@pytest.fixture(scope="module")
def lexicon():
    return byte_lexicon()


def assert_agrees(lexicon, pattern, texts):
    term, oracle = regex_term(pattern, lexicon), re.compile(pattern)
    wrong = [text for text in texts if lexicon.matches(term, text.encode()) != bool(oracle.fullmatch(text))]
    assert not wrong


@settings(max_examples=300)
@given(
    patterns(
        atoms=["a", "b", "B", "é", ".", r"\n", r"\w", r"\W", r"\s", "[^a]", "[a-z ]", r"[\s\S]"],
        anchors=["", "^", "$", r"\A", r"\Z", r"\b", r"\B", "(?<=a)", r"(?<!\w)", r"(?<=\ba)"],
        groups=["(?=", "(?!", "(?i:", "(?m:", "(?s:", "(?a:", "(?x:", "(?-i:"],
    )
)
@example(r"(^|a){3}B")
@example(r"((?!aB).)*")
@example(r"(?=(a(?!B))*$).*")
@example(r".*(?<=a(?=B)).*(?<!(?<=a)B)")
@example(r"a$\n")
def test_generated_patterns_agree_with_re(lexicon, pattern):
    assert_agrees(lexicon, pattern, SHORT_TEXTS)


@settings(max_examples=1000)
@given(st.lists(st.sampled_from([*r"ab1028,-^$.*+?|()[]{}\\:=!<#xi ", "(?", "(?P<n>", "(?x)"]), max_size=7))
def test_syntax_is_accepted_as_re_accepts_it(lexicon, pieces):
    pattern = "".join(pieces)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            re.compile(pattern)
        except re.error:
            try:
                regex_term(pattern, lexicon)
            except ConstraintError as error:
                assert "column" in str(error)  # noqa: PT017
            return
        try:
            assert_agrees(lexicon, pattern, texts_over("ab1,-{}] ", 2))
        except ConstraintError as error:
            assert "supported" in str(error) or "must come first" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"\w", r"\d", r"\s", r"\S", r"[^\W\d]", r"(?a)\w", r"(?a)[^\s]", ".", "(?s).", "[^а-яё一-鿿]"),
        *("(?i)k", "(?i)[^s]", "(?i)[h-j]", "(?i)ß", "(?i)σ", "(?i)[α-ω]", "(?ai)[k-sé]", r"(?i)[\Wǅﬅ]"),
        *(r"[\0-\17\b\a]", r"\101|\x42|\u0143|\U0010ffff|\N{GREEK SMALL LETTER PI}", "[]a-]", "[^]]"),
    ],
)
def test_classes_hold_what_re_puts_in_them(lexicon, pattern):
    assert_agrees(lexicon, pattern, CHARACTERS)


@pytest.mark.parametrize(
    "pattern",
    ["(?x) a b  # c\n | a \\  b + [ ]", "a{,2}b{,}", "a{}", "a{1", "a(?#no)*", "(?P<x>a)(?:b)", "(?mi)^A$"],
)
def test_corners_of_the_syntax(lexicon, pattern):
    assert_agrees(lexicon, pattern, texts_over("ab {}1", 4))


@pytest.mark.skipif(sys.version_info < (3, 11), reason="re has no possessive repeats")
@pytest.mark.parametrize("pattern", ["a*+a", "[aB]++ ?", "a?+a", "a{1,2}+[aB]*", "(a{2}+B?)*"])
def test_possessive_repeats_of_a_class(lexicon, pattern):
    assert_agrees(lexicon, pattern, SHORT_TEXTS)


def test_properties(lexicon):
    upper, others = regex_term(r"\p{Lu}", lexicon), regex_term(r"[^\pL]", lexicon)
    for char in CHARACTERS[:0x250]:
        assert lexicon.matches(upper, char.encode()) == (unicodedata.category(char) == "Lu")
        assert lexicon.matches(others, char.encode()) != char.isalpha()
    scripts = regex_term(r"\p{Greek}\P{Script=Han}", lexicon)
    assert lexicon.matches(scripts, "πa".encode())
    assert not lexicon.matches(scripts, "π山".encode())


@given(st.lists(st.tuples(st.integers(0, 0x10FFFF), st.integers(0, 70_000)), max_size=4), st.booleans())
def test_ranges_are_encoded_to_their_very_ends(lexicon, spans, negated):
    ranges = [(low, min(low + size, 0x10FFFF)) for low, size in spans]
    term = char_term(ranges, lexicon, negated=negated)
    near = {end + step for span in ranges for end in span for step in (-64, -1, 0, 1, 64)}
    for code in near | {0, 0x7F, 0x80, 0x7FF, 0x800, 0xD800, 0xDFFF, 0xFFFF, 0x10000}:
        if 0 <= code <= 0x10FFFF:
            member = any(low <= code <= high for low, high in ranges) != negated
            data = chr(code).encode(errors="surrogatepass")
            assert lexicon.matches(term, data) == (member and not 0xD800 <= code < 0xE000)


@pytest.mark.parametrize(
    "data", [b"\xc0\x80", b"\xe0\x80\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\x80"]
)
def test_malformed_utf8_is_never_matched(lexicon, data):
    assert not lexicon.matches(regex_term("(?s).*", lexicon), data)


def test_a_character_is_one_unit(lexicon):
    assert lexicon.least_units(regex_term("aé山🦊", lexicon)) == 4


@pytest.mark.parametrize("pattern", [r"[^\s\S]", r"a\bb", "a^b", "(?=a)b", r"\ud800", "(?!a*)"])
def test_an_empty_language_is_nothing(lexicon, pattern):
    assert regex_term(pattern, lexicon) == NOTHING


def test_outer_anchors_leave_no_trace(lexicon):
    assert regex_term(r"^ab$|\Acd\Z", lexicon) == regex_term("ab|cd", lexicon)


def test_flags_from_outside_the_pattern(lexicon):
    assert regex_term("a.", lexicon, flags=frozenset("is")) == regex_term("(?is)a.", lexicon)
    with pytest.raises(ConstraintError, match="bad flag 'l'"):
        regex_term("a", lexicon, flags="il")


@pytest.mark.parametrize("pattern", ["[^a]B*", "(aB|é)+ ?", "(?i)b{2,3}|ß", "."])
def test_an_interegular_fsm(lexicon, pattern):
    term = regex_term(from_interegular(interegular.parse_pattern(pattern).to_fsm()), lexicon)
    for text in SHORT_TEXTS:
        assert lexicon.matches(term, text.encode()) == bool(re.fullmatch(pattern, text))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"(a)\1", "column 4: backreferences"),
        ("(?P<x>a)(?P=x)", "column 9: backreferences"),
        ("(a)?(?(1)b|c)", "column 5: conditional"),
        ("a(?>b|bc)", "column 2: atomic"),
        ("(ab)*+", "column 5: a possessive"),
        ("ab(c", "column 3: this ( is never closed"),
        ("ab)", "column 3: this ) closes no group"),
        ("a[bc", "column 2: this [ is never closed"),
        ("a[z-a]", "column 3: bad character range z-a"),
        ("a**", "column 3: nothing for * to repeat"),
        ("a{3,2}", "column 2: the least count"),
        ("a{" + "9" * 5000 + "}", "column 2: a repeat cannot count past"),
        (r"a\q", r"column 2: unknown escape \q"),
        (r"\p{Klingon}", "column 1: unknown Unicode property 'Klingon'"),
        (r"\N{NO SUCH}", "column 1: unknown character name"),
        (r"\U00110000", "column 1: this escape is beyond"),
        ("a\\", "column 2: the pattern ends in a backslash"),
        ("a(?i)", "column 2: flags for the whole pattern must come first"),
        ("(?x)a\n b(", "line 2, column 3: this ( is never closed"),
        ("(" * 50_000 + ")" * 50_000, "column 101: groups are nested"),
        ("x(?![ab]*a[ab]{40}$)[ab]*", "column 2: the assertions from here on need too many states"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_refusals_name_the_place(lexicon, pattern, message):
    with pytest.raises(ConstraintError, match=re.escape(message)):
        regex_term(pattern, lexicon)


@pytest.mark.parametrize(
    ("pattern", "accepted", "rejected"),
    [
        ("[ab]*a[ab]{40}", "ba" + "b" * 40, "ab" + "b" * 40),
        (r"\b[ab]*a[ab]{40}\b", "ba" + "b" * 40, "ab" + "b" * 40),
        ("(?!no).{2,1000000000}", "yes", "not"),
        (r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?=.*\W).{8,64}", "passW0rd!", "passWord!"),
        ("(a|b" * 100 + ")*" * 100, "bba", "c"),
        ("(a|b" * 99 + r"\b" + ")?" * 99, "bba", "c"),
        ("|".join(f"w{number}" for number in range(20_000)), "w19999", "w20000"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_large_patterns(lexicon, pattern, accepted, rejected):
    term = regex_term(pattern, lexicon)
    assert lexicon.matches(term, accepted.encode())
    assert not lexicon.matches(term, rejected.encode())
