"""Masks that are made of summaries, against stepping every token."""

import random
from itertools import product

import pytest
import torch

from guiderail import DEAD, Compiler, GuidedDecodingParams, Limits, Runtime, Vocabulary
from tests.oracle import allowed_tokens

LETTERS = "a(),-+ "
TEXTS = ["".join(letters).encode() for length in (1, 2, 3, 4) for letters in product(LETTERS, repeat=length)]
EOS = len(TEXTS)
GRAMMARS = [
    'root ::= e\ne ::= t ("+" t)* \nt ::= "-" t | "(" e ")" | "a"+ | t "(" (e ("," " "? e){0,2})? ")"',
    'root ::= x x\nx ::= "(" x{2,3} ")" | y | x "," y\ny ::= "-"* "a" " "* | "+" x',
    'start: e\ne: e ("+" | "-") t | t\nt: N | "(" e ")" | "-" t | "--" N | t "(" [e ("," e)*] ")"\n'
    'N: /a+/\n%ignore " "',
]


def machine_of(grammar, limits=Limits()):  # noqa: B008
    compiler = Compiler(Vocabulary([*TEXTS, None], eos_token_ids=[EOS]), limits=limits)
    return compiler.compile(GuidedDecodingParams(grammar=grammar))


@pytest.mark.parametrize("grammar", GRAMMARS, ids=range(len(GRAMMARS)))
def test_a_mask_has_the_tokens_that_can_be_stepped(grammar):
    machine, rng = machine_of(grammar), random.Random(0)
    state = machine.start
    for _ in range(12):
        stepped = [token for token in range(EOS + 1) if machine.advance(state, token) is not DEAD]
        assert sorted(allowed_tokens(machine, state)) == stepped
        state = machine.advance(state, rng.choice([token for token in stepped if token != EOS]))


@pytest.mark.parametrize("grammar", GRAMMARS, ids=range(len(GRAMMARS)))
def test_every_token_under_a_budget_leaves_room_to_finish(grammar):
    machine, rng = machine_of(grammar), random.Random(0)
    runtime, automaton = Runtime(machine.vocabulary), machine._compiled.automaton
    for left in (5, 8, 12):
        slot, state, token = runtime.add(machine, max_tokens=left), automaton.start, None
        while token != EOS:
            logits = torch.zeros(1, EOS + 1)
            runtime.apply(logits, [slot])
            allowed, left = logits[0].eq(0).nonzero()[:, 0].tolist(), left - 1
            costs = [automaton.tokens_to_finish(automaton.advance(state, it)) for it in allowed if it != EOS]
            assert left >= 0
            assert all(cost < left for cost in costs)
            token = rng.choice(allowed)
            runtime.advance([slot], [token])
            state = automaton.advance(state, token)


def test_deep_nesting_adds_no_work_to_a_step():
    """Following every token from the real stack takes several times this limit."""
    machine = machine_of(GRAMMARS[2], Limits(step_work=60_000))
    state = machine.start
    for _ in range(40):
        assert TEXTS.index(b"(-a)") in allowed_tokens(machine, state)
        state = machine.advance(state, TEXTS.index(b"a(-("))
