"""Bitmasks under a budget, against the runtime's masks on logits."""

import random

import numpy as np
import pytest
import torch

from guiderail import Compiler, GuidedDecodingParams, Runtime, Vocabulary
from guiderail.runtime.matcher import Matcher

TOKENS = [None, *(bytes([byte]) for byte in range(256)), b"ab", b'"]', b'","']
VOCABULARY = Vocabulary(TOKENS, eos_token_ids=[0])
A, B = TOKENS.index(b"a"), TOKENS.index(b"b")


@pytest.fixture(scope="module")
def compiler():
    return Compiler(VOCABULARY)


def allowed(matcher):
    row = np.empty((len(TOKENS) + 31) // 32, np.int32)
    matcher.fill(row)
    return np.unpackbits(row.view(np.uint8), bitorder="little").nonzero()[0].tolist()


@pytest.mark.parametrize("max_tokens", [None, 6, 12])
@pytest.mark.parametrize(
    "guide",
    [{"regex": "(ab){2,}c"}, {"json": {"type": "array", "items": {"enum": ["a", "ab"]}, "minItems": 1}}],
)
def test_masks_are_the_runtimes(compiler, guide, max_tokens):
    machine, rng = compiler.compile(GuidedDecodingParams(**guide)), random.Random(0)
    for _ in range(20):
        matcher, runtime, was_narrowed = Matcher(machine, max_tokens), Runtime(VOCABULARY), False
        slots = [runtime.add(machine, max_tokens=max_tokens), runtime.add(machine)]
        while not matcher.has_ended:
            logits = torch.zeros(2, len(TOKENS))
            runtime.apply(logits, slots)
            tight, whole = (row.isfinite().nonzero().flatten().tolist() for row in logits)
            assert allowed(matcher) == tight
            was_narrowed |= tight != whole
            token = rng.choice(tight)
            assert matcher.accept([token]) == 1
            runtime.advance(slots, [token, token])
        assert matcher.was_narrowed() == was_narrowed
        assert len(matcher) <= (max_tokens or len(matcher))


def test_tokens_are_taken_up_to_the_first_bad_one_and_can_be_taken_back(compiler):
    matcher = Matcher(compiler.compile(GuidedDecodingParams(regex="ab")))
    assert matcher.accept([A, A, B]) == 1
    assert matcher.accept([-1]) == matcher.accept([len(TOKENS)]) == 0
    assert matcher.accept([B, 0]) == 2
    assert matcher.has_ended
    matcher.rollback(2)
    assert (matcher.has_ended, allowed(matcher)) == (False, [B])
    with pytest.raises(ValueError, match="cannot roll back 2"):
        matcher.rollback(2)
    with pytest.raises(ValueError, match="a row of 3 words"):
        matcher.fill(np.empty(3, np.int32))
