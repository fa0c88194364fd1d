"""POSIX classes, set operations and braced escapes, with the `regex` package and `re` as oracles."""

import random
import re
import warnings

import pytest
import regex

from guiderail import Compiler, GuidedDecodingParams
from guiderail.compile.regex import regex_term
from guiderail.errors import ConstraintError
from tests import schemas
from tests.compile.regex.patterns import byte_lexicon, texts_over

NAMES = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit".split()  # noqa: SIM905
ASCII = [chr(code) for code in range(128)]


@pytest.fixture(scope="module")
def lexicon():
    return byte_lexicon()


def matched(lexicon, pattern, texts):
    term = regex_term(pattern, lexicon)
    return [text for text in texts if lexicon.matches(term, text.encode())]


@pytest.mark.parametrize("name", NAMES)
def test_posix_classes_are_ascii(lexicon, name):
    texts = [*ASCII, *"éЯ٢\xa0\x85"]
    members = [char for char in ASCII if regex.fullmatch(f"[[:{name}:]]".encode(), char.encode())]
    assert matched(lexicon, f"[[:{name}:]]", texts) == members
    for negated in (f"[[:^{name}:]]", f"[^[:{name}:]]"):
        assert matched(lexicon, negated, texts) == [char for char in texts if char not in members]


def random_class(rng, depth):
    """A class in Rust's syntax, and the same with brackets that settle the `regex` package's precedence."""

    def operand():
        if depth and rng.random() < 0.4:
            return random_class(rng, depth - 1)
        members = ["a-f", "d-k", "x", "A-Z", "0-7", r"\d", r"\w", "[:alpha:]", "[:^xdigit:]", r"\]", "_"]
        text = f"[{rng.choice(['', '^'])}{''.join(rng.sample(members, rng.randint(1, 3)))}]"
        return text, text

    ours, theirs = operand()
    for _ in range(rng.randint(1, 3)):
        operation, (right, their_right) = rng.choice(["&&", "--", "~~"]), operand()
        ours, theirs = ours + operation + right, f"[{theirs}{operation}{their_right}]"
    caret = rng.choice(["", "^"])
    return f"[{caret}{ours}]", f"[{caret}{theirs}]"


def test_set_operations_agree_with_the_regex_package(lexicon):
    rng = random.Random(0)
    for _ in range(150):
        ours, theirs = random_class(rng, 1)
        oracle = regex.compile(theirs, regex.V1 | regex.ASCII)
        assert matched(lexicon, ours, ASCII) == list(filter(oracle.fullmatch, ASCII)), ours


@pytest.mark.parametrize(
    ("pattern", "same"),
    [
        ("[a-z&&[^aeiou]]", "[b-df-hj-np-tv-z]"),
        ("[a-z--aeiou]", "[b-df-hj-np-tv-z]"),
        ("[a-y&&xyz]", "[xy]"),
        ("[0-9--4]", "[0-35-9]"),
        ("[a-g~~b-h]", "[ah]"),
        (r"[\w--_]", r"[^\W_]"),
        ("[a--b]", "a"),
        ("[a-c&&[x]]", r"[^\s\S]"),
        ("[^a-z&&b]", "[^b]"),
        ("[a-z--b-y&&a-c]", "a"),
        ("[a-d[m-p]]", "[a-dm-p]"),
        ("[[a-c][0-9]]+", "[a-c0-9]+"),
        ("[-[:digit:]+-]", r"[0-9+\-]"),
        ("[][:digit:]]", r"[0-9\]]"),
        ("[[:digit:]*?]", "[0-9*?]"),
        ("[[:digit:]-a]", r"[0-9\-a]"),
        ("[^[]+[[:digit:]]", r"[^\[]+[0-9]"),
        ("(?i)[[:lower:]]", "[a-zA-Z]"),
        ("(?i)[[:^lower:]]", "[^a-zA-Z]"),
        ("(?i)[a-c--B]", "[acAC]"),
        ("(?x)[ a-c && [^ b] ]", "[ac]"),
        (r"\x{41}{2}|[\u{61}-\U{00063}]", "AA|[a-c]"),
    ],
)
def test_what_is_meant_in_rusts_way(lexicon, pattern, same):
    texts = ASCII + texts_over("aA0[]", 2)
    assert matched(lexicon, pattern, texts) == [text for text in texts if re.fullmatch(same, text)]


@pytest.mark.parametrize(
    "pattern",
    [
        *("[+--]", "[+--/]", "[--/]", "[a-z--/]", r"[\w+--_]", "[a-z--]", "[---]", "[+--[]", "[*--0-9]"),
        *("[a&]", "[a&&]", "[&&a]", "[|&&!]", "[a-z&&_]", "[~~]", "[a~~b]", "[:alpha:]", "[[:]", "[[:]:]"),
        *("[[a]", "[][]", "[[]]", "[[][]]", "[[a]]", "[[][a-z]]", r"\[[^[\]]*]", "[[(]+--[a-z]]", "[[a]" * 3),
    ],
)
def test_ordinary_classes_keep_pythons_meaning(lexicon, pattern):
    texts = ASCII + texts_over("a[]:", 3) + ["(--a]", "[[--b]"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        oracle = re.compile(pattern)
    assert matched(lexicon, pattern, texts) == list(filter(oracle.fullmatch, texts))


def test_braced_escapes_reach_every_code_point(lexicon):
    assert regex_term(r"\x{1F98A}\u{e9}\x{0}", lexicon) == regex_term("🦊é\0", lexicon)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("a[[:letter:]]", "column 3: unknown POSIX class [:letter:]"),
        ("a[[:alpha:]", "column 2: this [ is never closed"),
        ("[[:alpha:]&&]", "column 11: && needs a set on each side"),
        ("[[:alpha:]z-a]", "column 11: bad character range z-a"),
        ("[[:alpha:]" + "[" * 5000, "classes are nested more than 100 deep"),
        (r"\x{110000}", "column 1: this escape is beyond"),
        (r"a\x{}", r"column 2: incomplete escape \x"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_refusals_name_the_place(lexicon, pattern, message):
    with pytest.raises(ConstraintError, match=re.escape(message)):
        regex_term(pattern, lexicon)


def test_a_lark_terminal_has_the_same_syntax():
    grammar = r"start: /[[:upper:]]/ /[a-z--aeiou]+/ /!/"
    machine = Compiler(schemas.vocabulary()).compile(GuidedDecodingParams(grammar=grammar))
    assert schemas.accepts(machine, "Rhythm!")
    assert not schemas.accepts(machine, "Rain!")


@pytest.mark.parametrize("pattern", ["^[[:alpha:]]+$", "^[a-z&&[^aeiou]]$", "^[a-z--aeiou]$", "^[a-d[m-p]]$"])
def test_a_schema_follows_validators_and_warns_each_time(pattern):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        oracle = re.compile(pattern)
    compiler = Compiler(schemas.vocabulary())
    for key in "ab":
        schema = {"properties": {key: {"type": "string", "pattern": pattern}}}
        with pytest.warns(UserWarning, match=f"#/properties/{key}/pattern.*column 2.*POSIX"):
            machine = compiler.compile(GuidedDecodingParams(json=schema))
    for text in texts_over("ab]&-", 2):
        assert schemas.accepts(machine, f'{{"b":"{text}"}}') == bool(oracle.search(text))
    with pytest.warns(UserWarning, match="#/patternProperties.*POSIX"):
        compiler.compile(GuidedDecodingParams(json={"patternProperties": {pattern: {"type": "null"}}}))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("pattern", ["[+--/]", r"\[[^[\]]*]", "a--b&&[c]", r"[\w--]", r"^\x{41}$"])
def test_a_schema_with_ordinary_classes_gives_no_warning(pattern):
    Compiler(schemas.vocabulary()).compile(GuidedDecodingParams(json={"type": "string", "pattern": pattern}))
