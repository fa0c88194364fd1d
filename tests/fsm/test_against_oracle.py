"""Whole masks of random small grammars, against the oracle; and the promises about finishing."""

import itertools
from functools import cache

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from guiderail import DEAD, Machine, Runtime, Vocabulary
from guiderail.fsm.automaton import Automaton
from guiderail.fsm.lexicon import NOTHING, Lexicon
from tests import oracle

LETTERS = b"abc"
LONGER = [bytes(letters) for length in (2, 3) for letters in itertools.product(LETTERS, repeat=length)]

words = st.lists(st.sampled_from(LETTERS), max_size=3).map(bytes)
leaves = st.tuples(st.just("text"), words) | st.tuples(st.just("set"), words.filter(bool))


def compounds(parts):
    counts = st.sampled_from([(0, None), (1, None), (0, 1), (2, 2), (1, 3), (2, None), (0, 2)])
    repeats = st.builds(lambda part, count: ("repeat", part, *count), parts, counts)
    return st.tuples(st.sampled_from(["cat", "cat", "alt"]), parts, parts) | repeats


regulars = st.recursive(leaves, compounds, max_leaves=5)
lexemes = st.tuples(
    st.just("lexeme"), regulars, st.none() | st.integers(0, 4), st.frozensets(words, max_size=4)
)
pieces = leaves | lexemes | st.tuples(st.just("rule"), st.integers(0, 1))
lazies = st.tuples(st.just("lazy"), st.tuples(st.just("cat"), st.just(("set", b"ab")), pieces))
grammars = st.lists(st.recursive(pieces | lazies, compounds, max_leaves=6), min_size=2, max_size=2)


@cache
def lexicon_of(choice):
    """Every letter alone, a share of the longer tokens, a duplicate and a special token."""
    tokens = [b"a", None, b"b", b"c", *LONGER[choice :: choice + 1], b"ab", None]
    return Lexicon(Vocabulary(tokens, eos_token_ids=[1]))


lexicons = st.integers(0, 3).map(lexicon_of)


def machine_of(grammar, lexicon):
    automaton = Automaton(*oracle.build_program(grammar, lexicon), lexicon.vocabulary.eos_token_ids)
    return automaton.start and Machine(automaton, lambda same: same, (), True)


@settings(max_examples=300)
@given(grammars, lexicons)
def test_masks_and_steps_equal_the_oracles(grammar, lexicon):
    texts, vocabulary = oracle.grammar_texts(grammar), lexicon.vocabulary
    machine = machine_of(grammar, lexicon)
    assert bool(machine) == bool(texts)
    pending, done = [(machine.start, b"")] if machine else [], set()
    while pending:
        state, written = pending.pop()
        if (state, written) in done or len(written) + 3 > oracle.DEPTH:
            continue
        done.add((state, written))
        expected = oracle.expected_tokens(texts, written, vocabulary)
        assert oracle.allowed_tokens(machine, state) == expected, written
        assert machine.is_accepting(state) == (written in texts)
        for token, text in enumerate(vocabulary.tokens):
            after = machine.advance(state, token)
            assert (after is not DEAD) == (token in expected), (written, text)
            if text and after is not DEAD:
                pending.append((after, written + text))


@settings(max_examples=300)
@given(grammars, lexicons, st.integers(1, 4), st.randoms(use_true_random=False))
def test_a_budget_allows_only_what_finishes_and_always_something(grammar, lexicon, spare, random):
    if not (machine := machine_of(grammar, lexicon)):
        return
    vocabulary, state = lexicon.vocabulary, machine.start

    def cost(state):
        return state[0].tokens_to_finish(state[1])

    runtime, left = Runtime(vocabulary), cost(state) + spare
    slot = runtime.add(machine, max_tokens=left)
    while True:
        logits = torch.zeros(1, vocabulary.size)
        runtime.apply(logits, [slot])
        allowed, whole = (
            set(logits[0].isfinite().nonzero()[:, 0].tolist()),
            oracle.allowed_tokens(machine, state),
        )
        assert allowed
        assert allowed <= whole
        assert (1 in allowed) == (1 in whole)
        assert all(cost(machine.advance(state, token)) <= left - 2 for token in allowed - {1})
        if (token := random.choice(sorted(allowed))) == 1:
            break
        runtime.advance([slot], [token])
        state, left = machine.advance(state, token), left - 1
    assert left >= 1


@given(regulars, regulars, regulars, st.sampled_from(["and", "not"]), st.sampled_from(["and", "not"]))
def test_products_know_exactly_which_starts_can_finish(first, second, third, inner, outer):
    lexicon, short = lexicon_of(0), ("repeat", ("set", LETTERS), 0, oracle.DEPTH - 2)
    term = oracle.build_term((outer, ("and", (inner, first, second), short), third), lexicon)
    combine = {"and": set.intersection, "not": set.difference}
    texts = combine[inner](oracle.texts_of(first), oracle.texts_of(second)) & oracle.texts_of(short)
    texts = combine[outer](texts, oracle.texts_of(third))
    for start in oracle.texts_of(("repeat", ("set", LETTERS), 0, 4)):
        rest = lexicon.derive(term, start)
        endings = {text[len(start) :] for text in texts if text.startswith(start)}
        assert (rest != NOTHING) == bool(endings)
        if endings:
            assert lexicon.shortest(rest) in endings
            assert len(lexicon.shortest(rest)) == lexicon.least_units(rest) == min(map(len, endings))


@given(grammars, lexicons)
def test_forced_tokens_start_every_text(grammar, lexicon):
    if machine := machine_of(grammar, lexicon):
        forced = lexicon.vocabulary.decode(machine.forced_tokens(machine.start))[: oracle.DEPTH]
        assert all(text.startswith(forced) for text in oracle.grammar_texts(grammar))
