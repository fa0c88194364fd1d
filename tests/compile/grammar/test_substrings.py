import random
from itertools import product

import pytest

from guiderail.compile.grammar.substrings import split_words, substring_term
from guiderail.fsm.lexicon import Lexicon
from tests.compile.marked import compiler


@pytest.fixture(scope="module")
def lexicon():
    return Lexicon(compiler().vocabulary)


@pytest.mark.parametrize("seed", range(30))
def test_exactly_the_runs_of_chunks(lexicon, seed):
    rng = random.Random(seed)
    pieces = rng.choice([["a", "b"], ["a", "b", "é"], ["a", "ab", "ba", "", "éa", "b"]])
    chunks = rng.choices(pieces, k=rng.randrange(12))
    runs = {"".join(chunks[start:end]) for end in range(len(chunks) + 1) for start in range(end + 1)}
    short = {"".join(letters) for length in range(6) for letters in product("abé", repeat=length)}
    term = substring_term(lexicon, chunks)
    assert {text for text in runs | short if lexicon.matches(term, text.encode())} == runs


def test_characters_are_units(lexicon):
    term = substring_term(lexicon, ["<", "é🦊a"])
    assert lexicon.least_units(lexicon.derive(term, b"<\xc3")) == 2


def test_no_run_crosses_a_lone_surrogate(lexicon):
    term = substring_term(lexicon, "ab\ud800c")
    assert [text for text in (b"ab", b"c", b"bc") if lexicon.matches(term, text)] == [b"ab", b"c"]


def test_a_long_text(lexicon):
    text = "".join(random.Random(0).choices("abcde ", k=20_000))
    term = substring_term(lexicon, text)
    assert lexicon.matches(term, text[1:].encode())
    assert not lexicon.matches(term, (text[500:600] + text[601:700]).encode())


def test_split_words():
    assert split_words("") == []
    assert split_words("né_2, ½?!\n 中文\x1f") == ["né_2", ",", " ", "½", "?!", "\n ", "中文", "\x1f"]
