"""What `Runtime.overruled` says of each step, against what the slots have on record at the end."""

import pytest
import torch

from guiderail import Compiler, GuidedDecodingParams, MaxTimeLogitsProcessor, Vocabulary
from tests.runtime.backends import BACKENDS, make_runtime, shaped

VOCABULARY = Vocabulary([None, b"b", b"!"], [0])
B = 1
TWICE = GuidedDecodingParams(regex="(b*!){2}")


@pytest.fixture(scope="module")
def compiler():
    return Compiler(VOCABULARY)


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_steps_verdicts_are_what_the_slots_record(compiler, backend):
    runtime, machine = make_runtime(backend, VOCABULARY), compiler.compile(TWICE)
    timed = compiler.compile(TWICE, [MaxTimeLogitsProcessor(None, 0)])
    slots = [runtime.add(machine, max_tokens=4), None, runtime.add(machine, max_tokens=4), runtime.add(timed)]
    logits = torch.tensor([[0.0, 2, 1], [0, 2, 1], [0, 1, 2], [0, 2, 1]])
    first = {}
    for step in range(2):
        tokens = shaped(runtime, logits, slots).argmax(1).tolist()
        for position, depth, cause in runtime.overruled(slots):
            first.setdefault(position, (step + depth, cause))
        runtime.advance(slots, tokens)
    assert first == {0: (1, "budget"), 3: (0, "clock")}
    assert [runtime.steered_at(slot) for slot in slots if slot is not None] == [1, None, 0]


@pytest.mark.parametrize("backend", BACKENDS[:3])
def test_a_verdict_names_the_draft_that_it_follows(compiler, backend):
    runtime = make_runtime(backend, VOCABULARY)
    slot = runtime.add(compiler.compile(TWICE), max_tokens=5)
    shaped(runtime, torch.tensor([[0.0, 2, 1]] * 3), [slot], draft_tokens=[[B, B]])
    assert list(runtime.overruled([slot])) == [(0, 2, "budget")]
