"""What a token limit may change in an output, and the record of where it did."""

import numpy as np
import pytest
import torch

from guiderail import Compiler, GuidedDecodingParams, MaxTimeLogitsProcessor, Vocabulary
from guiderail.compile.machine import compiled_of
from guiderail.runtime.backends.torch import overruled
from guiderail.runtime.slots import SlotTable
from tests.runtime.backends import BACKENDS, make_runtime, shaped

EOS = 256
VOCABULARY = Vocabulary([*(bytes([byte]) for byte in range(256)), None], [EOS])


@pytest.fixture(scope="module")
def compiler():
    return Compiler(VOCABULARY)


def liking(text):
    logits = torch.zeros(1, VOCABULARY.size)
    logits[0, list(text)] = 1
    return logits


def write(runtime, slot, logits, count):
    for _ in range(count):
        runtime.advance([slot], shaped(runtime, logits, [slot]).argmax(1).tolist())


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_first_overruled_token_is_recorded_through_forks_and_rollbacks(compiler, backend):
    runtime = make_runtime(backend, VOCABULARY)
    slot = runtime.add(compiler.compile(GuidedDecodingParams(regex="(b*!){2}")), max_tokens=5)
    write(runtime, slot, liking(b"b"), 2)
    assert runtime.steered_at(slot) is None
    write(runtime, slot, liking(b"b"), 2)
    fork = runtime.fork(slot)
    runtime.rollback(slot, 1)
    assert runtime.steered_at(slot) == 2
    runtime.rollback(slot, 1)
    write(runtime, slot, liking(b"!"), 2)
    assert (runtime.steered_at(slot), runtime.steered_at(fork)) == (None, 2)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("target", "liked", "expected"), [(None, b"b", 0), (None, b"!", None), ("!", b"b", 0)]
)
def test_a_clock_steers_but_does_not_cut_short(compiler, backend, target, liked, expected):
    runtime, clock = (
        make_runtime(backend, VOCABULARY),
        MaxTimeLogitsProcessor(None, 0, boost_token_str=target),
    )
    slot = runtime.add(compiler.compile(GuidedDecodingParams(regex="b*!"), [clock]), max_tokens=50)
    write(runtime, slot, liking(liked), 1)
    assert runtime.is_accepting(slot)
    assert (runtime.steered_at(slot), runtime.was_cut_short(slot)) == (expected, False)


def test_a_bitmask_host_finds_the_same_token(compiler):
    slot = SlotTable().add(compiled_of(compiler.compile(GuidedDecodingParams(regex="(b*!){2}"))).automaton, 5)
    limited, unlimited = np.zeros((2, 1, (VOCABULARY.size + 31) // 32), np.int32)
    for length, token in enumerate(b"bb!!"):
        is_tight = slot.fill_bitmask(limited[0], unlimited[0])
        assert is_tight == (length >= 2) == unlimited.any()
        if is_tight and overruled(liking(b"b"), limited, unlimited):
            assert not overruled(liking(b"b!"), limited, unlimited)
            slot.note_steered(length)
        slot.accept([token])
    slot.rollback(1)
    assert slot.steered_at == slot.fork().steered_at == 2
    slot.rollback(1)
    assert slot.steered_at is None
