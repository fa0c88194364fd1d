"""Whole masks of random small grammars, against the oracle; and the promises about finishing."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from guiderail import DEAD, Runtime
from tests import oracle
from tests.fsm.grammars import grammars, lexicons, machine_of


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


@given(grammars, lexicons)
def test_forced_tokens_start_every_text(grammar, lexicon):
    if machine := machine_of(grammar, lexicon):
        forced = lexicon.vocabulary.decode(machine.forced_tokens(machine.start))[: oracle.DEPTH]
        assert all(text.startswith(forced) for text in oracle.grammar_texts(grammar))
