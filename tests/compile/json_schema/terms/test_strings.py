"""Bodies of JSON strings, with `json` and the ECMA-262 engine `regress` as oracles."""

import json
import re
import sys

import pytest
import regress
from hypothesis import example, given, settings
from hypothesis import strategies as st

from guiderail.compile.json_schema.terms.strings import (
    any_string,
    both,
    matching,
    of_length,
    spelling,
    without,
)
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import NOTHING
from tests.compile.regex.patterns import body, byte_lexicon, patterns, texts_over

SHORT_TEXTS = texts_over('aB🦊"\n', 3) + texts_over("aB", 5)[15:]
CHARACTERS = [
    chr(code)
    for code in (*range(0x400), *range(0x2000, 0x2130), *range(0x400, 0x110000, 1021), 0xFEFF, 0x10FFFF)
    if not 0xD800 <= code < 0xE000
] + list("\u1680\u3000😀😁🦊")
needs_flag_groups = pytest.mark.skipif(sys.version_info < (3, 11), reason="regress there lacks (?i:...)")


@pytest.fixture(scope="module")
def lexicon():
    return byte_lexicon()


def assert_agrees(lexicon, pattern, texts):
    term, oracle = matching(lexicon, pattern), regress.Regex(pattern, "u")
    for text in texts:
        found = oracle.find(text) is not None
        assert lexicon.matches(term, body(text)) == found, text
        assert lexicon.matches(term, body(text, escaped=True)) == found, text


@needs_flag_groups
@settings(max_examples=300)
@given(
    patterns(
        atoms=["a", "b", "B", "🦊", '"', ".", r"\n", r"\w", r"\W", r"\s", "[^a]", "[^]"],
        anchors=["", "^", "^", "$", "$", r"\b", r"\B"],
        groups=["(?=", "(?!", "(?<=", "(?<!", "(?i:", "(?m:", "(?s:"],
        group_quantifiers=[""],  # regress misjudges some nested repeats, and runs out of memory on others
    )
)
@example("^a$|^B$")
@example("(^|B)a+($|B)")
@example("(?<=^a+)B")
def test_generated_patterns_agree_with_regress(lexicon, pattern):
    assert_agrees(lexicon, pattern, SHORT_TEXTS)


@settings(max_examples=200)
@given(patterns(atoms=["a", "B", ".", r"\W"], anchors=["", "^", "$", r"\b", "(?<!a)"], groups=["(?=", "(?!"]))
def test_nested_repeats_are_searched_as_re_searches_them(lexicon, pattern):
    term = matching(lexicon, pattern)
    for text in texts_over("aB ", 4):
        assert lexicon.matches(term, body(text)) == bool(re.search(pattern, text)), text


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"\d", r"\w", r"\s", r"[^\S\n]", ".", "[]", r"\cJ|\0|[\b]|\/", r"\u{1F98A}", r"\ud83e\udd8a"),
        *(r"[\ud83d\ude00-\ud83d\ude01]", r"\p{Zs}", r"\p{Script=Hiragana}"),
        *(pytest.param(pattern, marks=needs_flag_groups) for pattern in ("(?i:[h-k])", r"(?i:\W)")),
    ],
)
def test_classes_hold_what_regress_puts_in_them(lexicon, pattern):
    assert_agrees(lexicon, pattern, CHARACTERS)


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"^a\-\_\!$", "{a}", "^[[a]*]$", r"^[\w-_]$", r"\Aa\Z", "(?P<x>a)!", "(?i)^A$", "^a{,2}$"),
        *("^[]a]$", r"^\_[\s\S]$", r"^\_\s$", r"^\_[^\s]$", r"^(?!\_\s)", r"^(?!.*\!)"),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_syntax_beyond_unicode_mode_is_read_as_validators_read_it(lexicon, pattern):
    term = matching(lexicon, pattern)
    oracle = re.compile(pattern.replace(r"\w-_", r"\w\-_"), re.ASCII)
    for text in texts_over("a-_!{}] ", 4):
        assert lexicon.matches(term, body(text)) == bool(oracle.search(text)), text


def test_a_class_in_dispute_holds_what_both_readings_do(lexicon):
    for pattern in (r"^\_\s$", r"^\_\S$", r"^\_[^\s]$", r"^(?!\_\s)", r"^(?!\_\S)"):
        assert not lexicon.matches(matching(lexicon, pattern), body("_\xa0"))
    assert lexicon.matches(matching(lexicon, r"^\_[\s\S]$"), body("_\xa0"))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"(a)\1", "column 4: backreferences"),
        (r"(?<x>a)\k<x>", "column 8: backreferences"),
        ("a(", "column 2"),
    ],
)
def test_refusals_name_the_column(lexicon, pattern, message):
    with pytest.raises(ConstraintError, match=message):
        matching(lexicon, pattern)


@pytest.mark.parametrize("pattern", ["", ".*", "^", "$", "a*", "^.*", "(a|b?)"])
def test_a_pattern_that_always_matches_is_any_string(lexicon, pattern):
    assert matching(lexicon, pattern) == any_string(lexicon)


@pytest.mark.parametrize("pattern", ["^ab", "^a[a-z]+"])
def test_an_open_end_is_any_string(lexicon, pattern):
    assert lexicon.derive(matching(lexicon, pattern), b"ab") == any_string(lexicon)


@settings(max_examples=500)
@given(
    st.lists(
        st.sampled_from(
            [*'a"\\/nux\t\x7fé🦊', "\\u", "00e9", "00E9", "\\ud83e", "\\uDD8A", "\\ud7ff", "\\u0000"]
        ),
        max_size=5,
    ).map("".join)
)
def test_bodies_are_what_json_reads_without_lone_surrogates(lexicon, source):
    try:
        text = json.loads(f'"{source}"')
        text.encode()
    except ValueError:
        assert not lexicon.matches(any_string(lexicon), source.encode())
        return
    assert lexicon.matches(any_string(lexicon), source.encode())
    assert lexicon.matches(spelling(lexicon, text), source.encode())
    assert not lexicon.matches(spelling(lexicon, text + "a"), source.encode())
    assert lexicon.matches(of_length(lexicon, 2, 3), source.encode()) == (2 <= len(text) <= 3)
    assert lexicon.least_units(spelling(lexicon, text)) == len(text)


def test_set_operations_see_through_spellings(lexicon):
    rest = lexicon.subtract(matching(lexicon, "^[aé]$"), spelling(lexicon, "é"))
    assert lexicon.subtract(rest, spelling(lexicon, "a")) == NOTHING
    assert lexicon.matches(rest, b"\\u0061")


@pytest.mark.parametrize("run", ["a{3}", "[aB]{2,3}", "[^a]{2,}", r"[\s\S]{3}", r"[^\s\S]{2}", "B*a{2}"])
@pytest.mark.parametrize("rest", ["", "$", "a", "B+$", "(?<!Baa)", "(?!a)", "a{2}", "|^B"])
def test_a_leading_run_is_searched_as_re_searches_it(lexicon, run, rest):
    term = matching(lexicon, run + rest)
    for text in texts_over("aBé", 5):
        assert lexicon.matches(term, body(text, escaped=True)) == bool(re.search(run + rest, text)), text


@pytest.mark.parametrize("first", ["a", "[aB]+", "[^a]", "é"])
@pytest.mark.parametrize("run", ["[aB]{2,3}", "B{3}", "[^a]{2,}a", "[aB]*é", "[aB]{2,}$", "[aB]{2}é"])
def test_a_run_after_one_character_is_searched_as_re_searches_it(lexicon, first, run):
    term = matching(lexicon, first + run)
    for text in texts_over("aBé", 6):
        assert lexicon.matches(term, body(text)) == bool(re.search(first + run, text)), text


def test_only_the_first_start_in_a_run_is_counted_from(lexicon):
    term = matching(lexicon, "[a-z]+[^.]{50,52}")
    assert lexicon.derive(term, b"a1b2c3d4") == lexicon.derive(term, b"a1234567")


def test_a_search_for_a_run_forgets_it_at_the_match(lexicon):
    assert lexicon.derive(matching(lexicon, "[0-9]{100}"), b"12-" + b"7" * 100) == any_string(lexicon)


SEARCHES = patterns(atoms=["a", "B", "🦊", ".", "[^a]"], anchors=["", "", "^", "$", r"\b"], groups=["(?!"])


@settings(max_examples=100)
@given(SEARCHES, SEARCHES, SEARCHES)
def test_combined_searches_agree_with_re(lexicon, first, second, third):
    searches = [matching(lexicon, pattern) for pattern in (first, second, third)]
    term = without(lexicon, both(lexicon, *searches[:2]), searches[2])
    for text in texts_over("aB🦊", 4):
        found = [bool(re.search(pattern, text, re.ASCII)) for pattern in (first, second, third)]
        assert lexicon.matches(term, body(text, escaped=True)) == (found == [True, True, False]), text


def test_a_search_that_has_matched_drops_out_of_a_product(lexicon):
    word, other = matching(lexicon, "mouse"), matching(lexicon, "a.{2}z")
    assert lexicon.derive(both(lexicon, word, other), b"mouse") == lexicon.derive(other, b"mouse")
    assert lexicon.derive(without(lexicon, word, other), b"abcz") == NOTHING


def test_impossible_strings_are_nothing(lexicon):
    assert spelling(lexicon, "a\ud800") == NOTHING
    assert of_length(lexicon, 3, 2) == NOTHING
