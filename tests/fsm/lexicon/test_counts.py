"""Nested and overlapping counts, against a matcher that follows every reading."""

import random
import re
from functools import cache

import pytest
import torch

from guiderail import Compiler, GuidedDecodingParams, Runtime, Vocabulary
from guiderail.compile.machine import compiled_of
from guiderail.compile.regex import regex_term
from guiderail.fsm.lexicon import NOTHING, Lexicon, slice_patterns
from guiderail.fsm.lexicon.counts import longest_rest
from guiderail.fsm.native import entry
from tests.oracle import allowed_tokens, state_after

# Tokens on both sides of the length at which reaches are split.
TEXTS = ["a", "b", " ", "é", "ab", "a ", " a", "b a", "éa", "a" * 5, "a" * 20, "a" * 21, "a" * 40]
TEXTS += ["a " * 8, "a " * 9, "a " * 15, "ab" * 11, " " * 23, "é" * 12, "a" * 25 + " b"]
VOCABULARY = Vocabulary([*(text.encode() for text in TEXTS), b"\xc3", b"\xa9", None], [len(TEXTS) + 2])
EOS = len(TEXTS) + 2


def generated(chance, depth):
    """A sequence of factors, each (characters or a sequence, least, most)."""
    factors = []
    for _ in range(chance.randint(1, 3)):
        is_group = depth > 0 and chance.random() < 0.6
        body = generated(chance, depth - 1) if is_group else chance.choice(["a", "abé", "abé ", " ", "b "])
        least = chance.choice([0, 0, 1, 1, 2, 1 if depth else 24])
        factors.append(
            (body, least, chance.choice([None, *(max(least + more, 1) for more in (0, 1, 3, 12, 22, 45))]))
        )
    return tuple(factors)


def pattern_of(factors):
    return "".join(
        (f"[{body}]" if isinstance(body, str) else f"({pattern_of(body)})") + f"{{{least},{most or ''}}}"
        for body, least, most in factors
    )


def follow(factors, text):
    """Whether the text is a match, and whether it is the start of one."""

    @cache
    def ends(factors, start):
        """Where a match from `start` can end. One past the text stands for any later place."""
        places = {start}
        for body, least, most in factors:
            reached, count = set(places) if least == 0 else set(), 0
            while places and count != most:
                count += 1
                places = {end for place in places for end in once(body, place)}
                if count >= least:
                    places -= reached
                    reached |= places
            places = reached
        return places

    def once(body, place):
        if not isinstance(body, str):
            return ends(body, place)
        return {len(text) + 1} if place >= len(text) else {place + 1} if text[place] in body else ()

    found = ends(factors, 0)
    return len(text) in found, max(found, default=-1) >= len(text)


@pytest.mark.parametrize("seed", range(60))
def test_masks_are_those_of_every_reading(seed):
    chance = random.Random(seed)
    factors = generated(chance, seed % 3)
    machine, text = Compiler(VOCABULARY).compile(GuidedDecodingParams(regex=pattern_of(factors))), ""
    state = machine.start
    while len(text) < 70:
        expected = {token for token, more in enumerate(TEXTS) if follow(factors, text + more)[1]}
        assert allowed_tokens(machine, state) - {EOS - 2, EOS} == expected, (pattern_of(factors), text)
        assert machine.is_accepting(state) == follow(factors, text)[0]
        if not expected:
            break
        token = chance.choice(sorted(expected)[: chance.choice([9, 9, 99])])
        state, text = machine.advance(state, token), text + TEXTS[token]


@pytest.mark.parametrize("seed", range(40))
def test_counts_finish_within_a_budget(seed):
    chance, runtime = random.Random(seed), Runtime(VOCABULARY)
    factors = generated(chance, seed % 2) if seed % 5 else (("abé ", 0, None), (" ", 1, 1), ("abé ", 30, 30))
    machine = Compiler(VOCABULARY).compile(GuidedDecodingParams(regex=pattern_of(factors)))
    for spare in (0, 3, 12):
        budget, tokens = compiled_of(machine).least_max_tokens + spare, []
        slot = runtime.add(machine, max_tokens=budget)
        while EOS not in tokens:
            logits = torch.tensor([[chance.random() for _ in range(EOS)] + [-1.0]])
            runtime.apply(logits, [slot])
            tokens.append(int(logits.argmax()))
            runtime.advance([slot], tokens[-1:])
        assert len(tokens) <= budget
        assert follow(factors, VOCABULARY.decode(tokens).decode())[0]


@pytest.mark.parametrize(
    "constraint",
    [
        {"regex": "([ab ]{1,80}é?){1,50}"},
        {"regex": "([ab]+ ?){20,200}"},
        {"regex": "(([ab]{1,20} ?){1,20}é? ?){1,20}"},
        {"regex": "[ab ]* [ab ]{200}"},
        {"grammar": 'root ::= line{1,5}\nline ::= [^\\n]{1,80} "\\n"?'},
    ],
)
def test_the_tables_stay_small_however_the_text_can_be_split(constraint):
    machine = Compiler(VOCABULARY).compile(GuidedDecodingParams(**constraint))
    state, automaton = machine.start, compiled_of(machine).automaton
    before = automaton.nbytes + automaton.lexicon.nbytes
    for token in random.Random(0).choices([0, 1, 4, 5], k=150):
        assert token in allowed_tokens(machine, state)
        state = machine.advance(state, token)
    assert automaton.nbytes + automaton.lexicon.nbytes - before < 4 << 20


@pytest.mark.parametrize(
    "pattern", [".{0,9} (é{7}|b)", "(a.{2,9} ?){3,5}", ".{3}b|.*aé{6}", "(ab|é{3}){4}.*"]
)
def test_no_text_leaves_more_to_write_than_the_longest_rest(pattern):
    lexicon, chance = Lexicon(VOCABULARY), random.Random(0)
    term = regex_term(pattern, lexicon)
    texts = ("".join(chance.choices("ab é", k=chance.randint(1, 8))).encode() for _ in range(2000))
    rests = {lexicon.derive(term, text) for text in texts} - {NOTHING}
    assert max(len(lexicon.shortest(rest)) for rest in rests) <= entry(longest_rest)(lexicon.data, term) < 30


@pytest.mark.parametrize("pattern", [r".{0,30}[.,;].{6}(€{9}|x)", r"([A-Z].{10,40}\. ?){2,3}", ".* .{150}"])
@pytest.mark.parametrize("spare", [0, 4, 25])
def test_shared_reaches_keep_to_a_budget_on_a_real_vocabulary(llama3, pattern, spare):
    machine, runtime = Compiler(llama3).compile(GuidedDecodingParams(regex=pattern)), Runtime(llama3)
    budget, tokens, chance = compiled_of(machine).least_max_tokens + spare, [], torch.manual_seed(spare)
    slot = runtime.add(machine, max_tokens=budget)
    while not tokens or tokens[-1] not in llama3.eos_token_ids:
        logits = torch.rand(1, llama3.size, generator=chance)
        logits[0, :256] += 1  # single bytes, which use up the budget soonest
        runtime.apply(logits, [slot])
        tokens.append(int(logits.argmax()))
        runtime.advance([slot], tokens[-1:])
    assert len(tokens) <= budget
    assert re.fullmatch(pattern, llama3.decode(tokens).decode())


def test_a_lexeme_that_can_end_anywhere_in_a_token_is_masked_exactly(llama3, llama3_encoding):
    grammar = 'root ::= item{1,3}\nitem ::= [a-z ]{1,4} | "(" root ")"'
    machine = Compiler(llama3).compile(GuidedDecodingParams(grammar=grammar))
    for text in ("", "the", "the cat"):
        fits = re.compile(rb"[a-z ]{1,%d}" % (12 - len(text))).fullmatch
        mask = allowed_tokens(machine, state_after(machine, llama3_encoding.encode_ordinary(text)))
        plain = [token for token, data in enumerate(llama3.tokens) if data and b"(" not in data]
        assert [token for token in plain if (token in mask) != bool(fits(llama3.tokens[token]))] == []


def test_the_slice_of_letters_holds_only_word_characters():
    for form in slice_patterns._FOREIGN_LETTERS:
        texts = [b""]
        for span in slice_patterns._spans(form):
            texts = [text + bytes([byte]) for text in texts for byte in range(*span)]
        assert re.fullmatch(r"\w+", b"".join(texts).decode()), form
