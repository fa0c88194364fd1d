"""The slot table as a bitmask host uses it, against the runtime's masks on logits and against `Machine`."""

import copy
import random

import numpy as np
import pytest
import torch

from guiderail import Compiler, GuidedDecodingParams, Runtime, Vocabulary
from guiderail.compile.machine import compiled_of
from guiderail.runtime.slots import SlotTable
from tests.oracle import allowed_tokens, bits_set, state_after

TOKENS = [None, *(bytes([byte]) for byte in range(256)), b"ab", b'"]', b'","']
VOCABULARY = Vocabulary(TOKENS, eos_token_ids=[0])
A, B = TOKENS.index(b"a"), TOKENS.index(b"b")


@pytest.fixture(scope="module")
def compiler():
    return Compiler(VOCABULARY)


def start(machine, max_tokens=None, table=None):
    compiled = compiled_of(machine)
    return (table or SlotTable()).add(compiled.automaton, compiled.check_budget(max_tokens))


def allowed(own):
    row = np.empty((len(TOKENS) + 31) // 32, np.int32)
    own.fill_bitmask(row)
    return np.unpackbits(row.view(np.uint8), bitorder="little").nonzero()[0].tolist()


@pytest.mark.parametrize("max_tokens", [None, 6, 12])
@pytest.mark.parametrize(
    "guide",
    [{"regex": "(ab){2,}c"}, {"json": {"type": "array", "items": {"enum": ["a", "ab"]}, "minItems": 1}}],
)
def test_masks_are_the_runtimes(compiler, guide, max_tokens):
    machine, rng = compiler.compile(GuidedDecodingParams(**guide)), random.Random(0)
    for _ in range(20):
        own, runtime = start(machine, max_tokens), Runtime(VOCABULARY)
        slots = [runtime.add(machine, max_tokens=max_tokens)]
        while not own.has_ended():
            logits = torch.zeros(1, len(TOKENS))
            runtime.apply(logits, slots)
            tight = logits[0].isfinite().nonzero().flatten().tolist()
            assert allowed(own) == tight
            token = rng.choice(tight)
            assert own.accept([token]) == 1
            runtime.advance(slots, [token])
        assert max_tokens is None or own.progress().length <= max_tokens


def test_tokens_are_taken_up_to_the_first_bad_one_and_can_be_taken_back(compiler):
    own = start(compiler.compile(GuidedDecodingParams(regex="ab")))
    assert own.accept([A, A, B]) == 1
    assert own.accept([-1]) == own.accept([2**40]) == own.accept([len(TOKENS)]) == 0
    assert own.accept([B, 0]) == 2
    assert own.has_ended()
    own.rollback(2)
    assert (own.has_ended(), allowed(own)) == (False, [B])
    with pytest.raises(ValueError, match="cannot roll back 2"):
        own.rollback(2)
    with pytest.raises(ValueError, match="a row of 3 words"):
        own.fill_bitmask(np.empty(3, np.int32))


def test_forks_rollbacks_and_drops_keep_every_history_and_reuse_their_memory(compiler):
    """Unique items expand lazy nodes, which makes the kernels stop and resume in the middle of a batch."""
    schema = {"type": "array", "items": {"type": "string", "pattern": "^[ab]{1,3}$"}, "uniqueItems": True}
    machine, table, rng = compiler.compile(GuidedDecodingParams(json=schema)), SlotTable(), random.Random(0)
    live, sizes = [(start(machine, table=table), [])], []
    for _ in range(1500):
        own, tokens = rng.choice(live)
        masks = [allowed_tokens(machine, state_after(machine, past)) for _, past in live]
        match rng.choice("ffrda"):
            case "f" if len(live) < 6:
                live.append((own.fork(), [*tokens]))
            case "r":
                own.rollback(count := rng.randint(0, min(len(tokens), 12)))
                del tokens[len(tokens) - count :]
            case "d" if len(live) > 1:
                live.remove((own, tokens))
            case _:
                chosen = [rng.choice(sorted(mask)) for mask in masks]
                assert table.advance([own.index for own, _ in live], chosen)
                for (_, past), token in zip(live, chosen, strict=True):
                    past.append(token)
        rows = np.empty((len(live), (len(TOKENS) + 31) // 32), np.int32)
        table.fill_bitmasks([own.index for own, _ in live], rows.reshape(-1))
        for (own, past), row in zip(live, rows, strict=True):
            assert own.tokens().tolist() == past
            assert bits_set(row) == allowed_tokens(machine, state_after(machine, past))
        sizes.append(sum(len(past) for _, past in live))
    assert table.nbytes < 2000 + 32 * max(sizes)


def test_sequences_refuse_to_be_copied(compiler):
    with pytest.raises(TypeError, match="fork its slots"):
        copy.deepcopy(Runtime(VOCABULARY))
