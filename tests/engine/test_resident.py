"""A real model through the Triton kernels, on resident slots: on a GPU, or else in Triton's interpreter."""

import json

import pytest

from guiderail import (
    CiteFromPromptLogitsProcessor,
    ForceLastPhraseLogitsProcessor,
    GenLengthLogitsProcessor,
    GuidedDecodingParams,
    Runtime,
    SamplingParams,
)
from tests.engine.models import PERSON

pytestmark = pytest.mark.triton


def test_smollm_writes_the_same_on_resident_slots_as_with_the_plain_backend(smollm, monkeypatch):
    pytest.importorskip("triton")
    tokenizer, worker = smollm.tokenizer, smollm._engine.worker
    processors = [
        CiteFromPromptLogitsProcessor(tokenizer, 1.0, conditional_boost_factor=1.0),
        GenLengthLogitsProcessor(tokenizer, 12.0, complete_sentences=True),
        ForceLastPhraseLogitsProcessor(" Sources: the prompt.", tokenizer),
    ]
    questions = [
        "Describe Ada Lovelace, who lived to be 36, as JSON.",
        "Owls hunt mice at night. When do owls hunt?",
    ]
    chats = [[{"role": "user", "content": question}] for question in questions]
    params = [
        SamplingParams(temperature=0, max_tokens=64, guided_decoding=GuidedDecodingParams(json=PERSON)),
        SamplingParams(temperature=0, max_tokens=64, logits_processors=processors),
    ]

    def generate(backend):
        runtime, were_resident = Runtime(worker.runtime.vocabulary, worker.model.device, backend=backend), []
        remove = runtime.remove
        monkeypatch.setattr(
            runtime, "remove", lambda slot: (were_resident.append(runtime.is_resident(slot)), remove(slot))
        )
        monkeypatch.setattr(worker, "runtime", runtime)
        results = smollm.chat(chats, params, use_tqdm=False)
        return [(result.outputs[0], result.metrics.forced_tokens) for result in results], were_resident

    expected, _ = generate("numba" if worker.model.device.type == "cpu" else "torch")
    outputs, were_resident = generate("triton")
    assert were_resident == [True, True]
    assert outputs == expected
    (person, _), (answer, forced_tokens) = outputs
    assert json.loads(person.text).keys() == PERSON["properties"].keys()
    assert " Sources: the prompt." in answer.text
    assert answer.finish_reason == "stop"  # so the guard wrote the phrase, and not the budget
    assert forced_tokens > 0
