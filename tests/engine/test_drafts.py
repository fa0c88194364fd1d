"""Drafts save model calls and change nothing else. The reference is the same engine with drafts off."""

import dataclasses
import random
from typing import Literal

import pydantic
import pytest
import torch

from guiderail import (
    LLM,
    CiteFromPromptLogitsProcessor,
    ForceLastPhraseLogitsProcessor,
    GenLengthLogitsProcessor,
    GuidedDecodingParams,
    PreventHallucinationLogitsProcessor,
    SamplingParams,
    TriggerPhraseLogitsProcessor,
)
from guiderail.engine.backends.embedded.lookahead import Guesses, best_width
from tests.engine.models import PERSON, SMOLLM_WIDTH, tiny_model

CPU = torch.device("cpu")
JSON = GuidedDecodingParams(json=PERSON)
WORDS = GuidedDecodingParams(regex=r"([a-z]{1,6}(, and then|\.) ){2,}")
OPTIONS = [
    {"guided_decoding": JSON, "temperature": 0, "logprobs": 2, "prompt_logprobs": 1},
    {"guided_decoding": JSON, "n": 3, "top_p": 0.9, "logprobs": 0},
    {"guided_decoding": JSON, "finish_within_max_tokens": "careful"},
    {"guided_decoding": JSON, "finish_within_max_tokens": False, "max_tokens": 7},
    {"guided_decoding": JSON, "heal_prompt": True},
    {"guided_decoding": WORDS, "repetition_penalty": 1.5, "frequency_penalty": 1, "presence_penalty": 1},
    {"guided_decoding": WORDS, "stop": list("abcdefghijklmnopqrstuvwxyz"), "min_tokens": 9},
    {
        "guided_decoding": GuidedDecodingParams(regex="[0-9]{3,}"),
        "stop_token_ids": [28],
        "logit_bias": {28: 99},
    },
    {"guided_decoding": JSON, "logits_processors": CiteFromPromptLogitsProcessor(None, 3)},
    {"logits_processors": [GenLengthLogitsProcessor(None, 9), ForceLastPhraseLogitsProcessor(" Bye.", None)]},
    {"logits_processors": TriggerPhraseLogitsProcessor(None, " and so on", "e", trigger_after=True)},
    {"logits_processors": PreventHallucinationLogitsProcessor(None, minp=0.9, tolerate=3, phrase=" Hm, no.")},
    {},
]
PARAMS = [SamplingParams(**{"seed": seed, "max_tokens": 28} | each) for seed, each in enumerate(OPTIONS)]
PROMPTS = ["Once" + " upon a time" * (index % 3) + " there" for index in range(len(PARAMS))]


class Foresight:
    """Stands in for `Runtime.draft_tokens`. It knows the outputs, and a share of its tokens are noise."""

    def __init__(self, llm, monkeypatch, outputs, noise):
        runtime, self._written = llm._engine.worker.runtime, {}
        self._outputs, self._noise, self._rng = outputs, noise, random.Random(0)
        self._advance = runtime.advance
        monkeypatch.setattr(runtime, "advance", self.advance)
        monkeypatch.setattr(runtime, "draft_tokens", self.draft_tokens)

    def advance(self, slots, tokens):
        for slot, token in zip(slots, tokens, strict=True):
            self._written.setdefault(slot, []).append(token)
        self._advance(slots, tokens)

    def draft_tokens(self, slot, most):
        written, rng = self._written.get(slot, []), self._rng
        whole = next(out.token_ids for out in self._outputs if out.token_ids[: len(written)] == written)
        ahead = whole[len(written) :][: rng.randint(0, most) if self._noise else most]
        return [rng.randrange(SMOLLM_WIDTH) if rng.random() < self._noise else token for token in ahead]


def run(llm, prompts, params, max_drafts=8):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(llm._engine.worker, "max_drafts", max_drafts)
        return llm.generate(prompts, params, use_tqdm=False)


def outputs_of(results):
    return [output for result in results for output in result.outputs]


def total(results, name):
    return sum(getattr(result.metrics, name) for result in results)


def assert_same_tables(tables, expected):
    for table, other in zip(tables or (), expected or (), strict=True):
        values, others = ({token: item.logprob for token, item in (t or {}).items()} for t in (table, other))
        assert values == pytest.approx(others, abs=1e-3)


def assert_same(results, expected):
    blank = {"cumulative_logprob": 0, "logprobs": None}
    for output, other in zip(outputs_of(results), outputs_of(expected), strict=True):
        assert dataclasses.replace(output, **blank) == dataclasses.replace(other, **blank)
        assert output.cumulative_logprob == pytest.approx(other.cumulative_logprob, abs=1e-2)
        assert_same_tables(output.logprobs, other.logprobs)
    for result, other in zip(results, expected, strict=True):
        assert_same_tables(result.prompt_logprobs, other.prompt_logprobs)
    assert total(results, "forced_tokens") == total(expected, "forced_tokens")


@pytest.fixture(scope="module")
def plain(llm):
    results = run(llm, PROMPTS, PARAMS, max_drafts=0)
    outputs = outputs_of(results)
    assert total(results, "draft_tokens") == 0
    assert any(output.steered_at is not None for output in outputs)
    assert {type(output.stop_reason) for output in outputs} >= {str, int}
    return results


@pytest.mark.parametrize("rows", [1, 4])
def test_right_and_wrong_drafts_change_no_output(llm, plain, monkeypatch, rows):
    monkeypatch.setattr(llm._engine.worker, "max_rows", rows)
    Foresight(llm, monkeypatch, outputs_of(plain), noise=0.15)
    results = run(llm, PROMPTS, PARAMS)
    assert_same(results, plain)
    assert 50 < total(results, "accepted_draft_tokens") < total(results, "draft_tokens") - 50
    assert total(results, "model_calls") < 0.8 * total(plain, "model_calls")


def test_the_runtimes_own_drafts_change_no_output(llm, plain):
    results = run(llm, PROMPTS, PARAMS)
    assert_same(results, plain)
    assert total(results, "accepted_draft_tokens") > 0


@pytest.mark.parametrize("most", [1, 2, 8])
def test_each_right_draft_saves_a_call(llm, monkeypatch, most):
    params = SamplingParams(guided_decoding=GuidedDecodingParams(regex="[0-9]{17}"), seed=0)
    expected = run(llm, "Hi", params, max_drafts=0)
    Foresight(llm, monkeypatch, expected.outputs, noise=0)
    metrics = run(llm, "Hi", params, most).metrics
    assert (expected.metrics.model_calls, metrics.model_calls) == (18, 18 // (most + 1))
    assert metrics.draft_tokens == metrics.accepted_draft_tokens == 18 - metrics.model_calls


def test_a_callable_sees_each_step_once_and_no_draft(llm, monkeypatch):
    seen = []
    record = [lambda token_ids, logits: seen.append(token_ids)]
    params = SamplingParams(guided_decoding=JSON, seed=0, max_tokens=28, logits_processors=record)
    (output,) = run(llm, "Hi", params, max_drafts=0).outputs
    Foresight(llm, monkeypatch, [output], noise=0.15)
    assert run(llm, "Hi", params).metrics.accepted_draft_tokens > 0
    assert seen == [output.token_ids[:size] for size in range(len(output.token_ids))] * 2


def test_a_stream_gives_the_same_text_in_fewer_pieces(llm, monkeypatch):
    params = SamplingParams(guided_decoding=GuidedDecodingParams(regex="[0-9]{17}"), seed=0)
    (output,) = run(llm, "Hi", params, max_drafts=0).outputs
    Foresight(llm, monkeypatch, [output], noise=0)
    assert list(llm.stream("Hi", params)) == [output.text[:9], output.text[9:]]


@pytest.mark.parametrize(
    ("architecture", "settings", "takes_drafts"),
    [
        ("gpt2", {"max_position_embeddings": 16}, True),
        ("mistral", {"sliding_window": 4}, True),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, False),
    ],
    ids=["to the end of the context", "sliding window", "a state that cannot go back"],
)
def test_other_architectures(smollm_tokenizer, monkeypatch, architecture, settings, takes_drafts):
    llm = LLM(tiny_model(architecture, **settings), tokenizer=smollm_tokenizer)
    guided = GuidedDecodingParams(regex="[0-9]{30}")
    params = SamplingParams(guided_decoding=guided, seed=0, finish_within_max_tokens=False)
    expected = run(llm, PROMPTS[:2], params, max_drafts=0)
    Foresight(llm, monkeypatch, outputs_of(expected), noise=0.15)
    results = run(llm, PROMPTS[:2], params)
    assert_same(results, expected)
    assert bool(total(results, "draft_tokens")) == takes_drafts


def test_a_real_model_needs_far_fewer_calls_once_it_has_written_a_record(smollm):
    class Pet(pydantic.BaseModel):
        name: str
        species: Literal["cat", "dog"]
        age: int

    params = SamplingParams(temperature=0, max_tokens=48, guided_decoding=GuidedDecodingParams.from_type(Pet))
    run(smollm, "Tom is a cat of 3. As JSON:\n", params)
    results, expected = (run(smollm, "Rex is a dog of 5. As JSON:\n", params, most) for most in (8, 0))
    assert_same(results, expected)
    assert results.metrics.model_calls <= expected.metrics.model_calls / 1.6


def test_the_option_is_checked_and_turns_drafts_off(folder):
    with pytest.raises(ValueError, match="max_draft_tokens must be at least 0, not -1"):
        LLM(folder, max_draft_tokens=-1)
    with pytest.raises(TypeError, match="max_draft_tokens must be an integer, not None"):
        LLM(folder, max_draft_tokens=None)
    results = LLM(folder, max_draft_tokens=0).generate(PROMPTS[:2], PARAMS[0], use_tqdm=False)
    assert total(results, "draft_tokens") == 0


def test_a_call_is_only_as_wide_as_pays_off():
    forced, drafts = [1.0] * 40, [0.8**depth for depth in range(9)]
    assert best_width([forced], CPU) == 40
    assert best_width([drafts], CPU) == 9
    assert best_width([[1.0, 0.7, 0.5, 0.3]], CPU) == 3  # a CPU pays much more for a fourth position
    assert best_width([[1.0]] * 63 + [forced], CPU) == 1
    assert best_width([forced[:10]] * 60 + [[1.0]] * 4, CPU) == 10
    half_draft = [[1.0], drafts] * 32
    assert best_width(half_draft, CPU) == 1
    assert best_width(half_draft, torch.device("cuda")) > 1


def test_drafts_that_keep_failing_are_dropped_until_they_come_true_again():
    guesses, written = Guesses(), []

    def width_after(tokens):
        for token in tokens:
            written.append(token)
            guesses.renew(written, [7] * 8)
        return best_width([[1.0, *guesses.chances()]] * 4, CPU)

    assert width_after([7]) > 4
    assert width_after([0] * 20) == 1
    assert width_after([7] * 40) > 1
