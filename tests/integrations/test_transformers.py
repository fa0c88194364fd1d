"""The adapter under each of transformers' ways to decode, on a random model that wants nothing valid."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
import torch
import transformers

from guiderail import (
    CiteFromPromptLogitsProcessor,
    ConstraintError,
    ForceLastPhraseLogitsProcessor,
    GenLengthLogitsProcessor,
    GuidedDecodingParams,
    MaxTimeLogitsProcessor,
    MultipleChoiceLogitsProcessor,
    PreventHallucinationLogitsProcessor,
    TriggerPhraseLogitsProcessor,
)
from guiderail.integrations import transformers as adapter
from guiderail.integrations.transformers import LogitsProcessor
from guiderail.runtime import Runtime
from tests.engine.models import EOS, PERSON, SMOLLM_WIDTH, greedy, tiny_model

PROMPTS = ["Hi", "1 2 3 1 2 3 1 2 3 and so on, 1 2"]
CODE = GuidedDecodingParams(regex="[0-9]{3}-[0-9]{3}")
PHRASE = " no, no, no, that is all."


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@pytest.fixture
def tokenizer(smollm_tokenizer):
    return smollm_tokenizer


@pytest.fixture
def generate(model, tokenizer):
    """The texts that follow the prompts, which are padded on the left with EOS."""

    def run(processor, prompts=PROMPTS, model=model, **options):
        inputs = tokenizer(prompts, return_tensors="pt", padding=True, padding_side="left")
        torch.manual_seed(0)
        output = model.generate(**inputs, logits_processor=[processor], **{"max_new_tokens": 40} | options)
        return tokenizer.batch_decode(output[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)

    return run


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "temperature": 3.0, "num_return_sequences": 2},
        {"num_beams": 3, "num_return_sequences": 3},
        {"num_beams": 2, "do_sample": True},
        {"do_sample": True, "min_new_tokens": 39, "no_repeat_ngram_size": 1},
    ],
    ids=["greedy", "sampling", "beams", "beam sampling", "banned tokens"],
)
def test_every_row_is_valid_within_the_limit(tokenizer, generate, options):
    processor = LogitsProcessor(tokenizer, GuidedDecodingParams(json=PERSON), max_tokens=32)
    for text in generate(processor, **options):
        jsonschema.validate(json.loads(text), PERSON)


@pytest.mark.parametrize("draft", ["lookup", "same model", "other model"])
def test_speculation_changes_nothing(model, tokenizer, generate, draft):
    options = {
        "lookup": {"prompt_lookup_num_tokens": 4},
        "same model": {"assistant_model": tiny_model()},
        "other model": {"assistant_model": tiny_model(seed=1)},
    }[draft]
    if "assistant_model" in options:
        options["assistant_model"].generation_config.update(
            num_assistant_tokens=4, assistant_confidence_threshold=0.0
        )
    last_phrase = [GenLengthLogitsProcessor(tokenizer, 20), ForceLastPhraseLogitsProcessor(PHRASE, tokenizer)]
    for processor in (
        LogitsProcessor(tokenizer, GuidedDecodingParams(regex="([123] ){6}[a-z]+!"), max_tokens=20),
        LogitsProcessor(tokenizer, processors=last_phrase, max_tokens=30),
        LogitsProcessor(
            tokenizer, processors=PreventHallucinationLogitsProcessor(tokenizer, 0.02, 2, " 1 2")
        ),
    ):
        assert generate(processor, PROMPTS[1:], **options) == generate(processor, PROMPTS[1:])


def test_an_assistant_with_another_tokenizer_drafts_freely(tokenizer, generate):
    other = transformers.ByT5Tokenizer()
    assistant = tiny_model(vocab_size=len(other))
    assistant.generation_config.update(num_assistant_tokens=2, assistant_confidence_threshold=0.0)
    options = {"assistant_model": assistant, "tokenizer": tokenizer, "assistant_tokenizer": other}
    processor = LogitsProcessor(tokenizer, CODE)
    assert generate(processor, PROMPTS[1:], **options) == generate(processor, PROMPTS[1:])


def test_each_call_starts_afresh_even_if_its_prompt_looks_like_a_next_step(model, tokenizer):
    shared, prompt = LogitsProcessor(tokenizer, CODE), tokenizer.encode("Call")
    first = greedy(model, prompt, 3, logits_processor=[shared])
    for next_prompt in (prompt + first, prompt, prompt + first[:1], [100, 200]):
        tokens = greedy(model, next_prompt, 3, logits_processor=[shared])
        assert tokens == greedy(model, next_prompt, 3, logits_processor=[LogitsProcessor(tokenizer, CODE)])
        assert re.fullmatch("[0-9]{3}", tokenizer.decode(tokens))


def test_continuing_from_an_output_restarts_the_clock(model, tokenizer):
    def wait_after_a_token(input_ids, scores):
        time.sleep(0.6 if input_ids.shape[1] == 2 else 0)
        return scores

    processor = LogitsProcessor(tokenizer, processors=[MaxTimeLogitsProcessor(tokenizer, 0.5)])
    first = greedy(model, [100], 9, logits_processor=[wait_after_a_token, processor])
    assert first[1:] == [EOS]
    assert greedy(model, [100, *first], 9, logits_processor=[processor])[0] != EOS


def test_threads_share_one_processor(tokenizer, generate):
    processor = LogitsProcessor(tokenizer, CODE)
    with ThreadPoolExecutor(2) as pool:
        texts = list(pool.map(lambda prompt: generate(processor, [prompt])[0], PROMPTS))
    assert texts == generate(processor)


def test_the_models_own_eos_ids_and_a_wider_head(tokenizer):
    model = tiny_model(vocab_size=SMOLLM_WIDTH + 48, eos_token_id=[0, EOS])
    eager = {"sequence_bias": [[[0], 100.0], [[SMOLLM_WIDTH + 1], 200.0]]}
    processor = LogitsProcessor(tokenizer, processors=[ForceLastPhraseLogitsProcessor(PHRASE, tokenizer)])
    assert greedy(model, [100], 30, logits_processor=[processor], **eager) == [*tokenizer.encode(PHRASE), 0]


def test_a_lower_max_new_tokens_is_the_budget(tokenizer, generate):
    processor = LogitsProcessor(tokenizer, GuidedDecodingParams(regex="[a-z ]+!"), max_tokens=100)
    assert all(text.endswith("!") for text in generate(processor, max_new_tokens=5))


@pytest.mark.parametrize("limit", [{"max_length": 6}, {}], ids=["max_length", "default length"])
def test_any_lower_limit_of_generate_is_the_budget(tokenizer, generate, limit):
    processor = LogitsProcessor(tokenizer, GuidedDecodingParams(regex="[a-z ]+!"), max_tokens=100)
    assert generate(processor, ["Hi"], max_new_tokens=None, **limit)[0].endswith("!")


def test_a_finished_row_may_be_padded_with_an_id_that_the_tokenizer_lacks(tokenizer, generate):
    model = tiny_model(vocab_size=SMOLLM_WIDTH + 48)
    choices = ["1", "2345678"]
    processor = LogitsProcessor(tokenizer, GuidedDecodingParams(choice=choices))
    options = {"do_sample": True, "temperature": 100.0, "num_return_sequences": 8}
    assert set(generate(processor, model=model, pad_token_id=SMOLLM_WIDTH + 1, **options)) == set(choices)


def test_mistakes_are_refused_at_once(tokenizer):
    with pytest.raises(ConstraintError, match="max_tokens"):
        LogitsProcessor(tokenizer, CODE, max_tokens=3)
    with pytest.raises(ConstraintError):
        LogitsProcessor(tokenizer, GuidedDecodingParams(regex="a("))
    for wrong in (CODE, "a/model"):
        with pytest.raises(TypeError, match="must be a loaded tokenizer"):
            LogitsProcessor(wrong, tokenizer)


def test_too_little_room_is_blamed_on_generate(tokenizer, generate):
    with pytest.raises(ConstraintError, match="raise its max_new_tokens"):
        generate(LogitsProcessor(tokenizer, CODE, max_tokens=30), max_new_tokens=3)


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}])
def test_a_step_advances_each_row_once_and_old_slots_are_freed(tokenizer, generate, monkeypatch, options):
    class Counting(Runtime):
        advances, live = [], set()

        def fork(self, slot):
            self.live.add(child := super().fork(slot))
            return child

        def remove(self, slot):
            self.live.discard(slot)
            super().remove(slot)

        def advance(self, slots, token_ids):
            self.advances.append(len(slots))
            super().advance(slots, token_ids)

    monkeypatch.setattr(adapter, "Runtime", Counting)
    monkeypatch.setattr(adapter, "_REWIND", 4)
    generate(LogitsProcessor(tokenizer, GuidedDecodingParams(regex="[0-9]{50}")), **options)
    rows = len(PROMPTS) * options.get("num_beams", 1)
    assert Counting.advances == [rows] * 39
    assert len(Counting.live) <= rows * 5


def test_a_decode_loop_of_the_users_own(tokenizer, monkeypatch):
    monkeypatch.setattr(adapter, "_REWIND", 2)
    processor = LogitsProcessor(tokenizer, GuidedDecodingParams(regex="1234567|2468"))

    def allowed(*texts):
        scores = torch.zeros(len(texts), SMOLLM_WIDTH, dtype=torch.bfloat16)
        masked = processor(torch.tensor([tokenizer.encode(text) for text in texts]), scores)
        assert not scores.any()
        return [tokenizer.decode(row.isfinite().nonzero()[:, 0]) for row in masked]

    assert allowed("x", "x") == ["12", "12"]
    assert allowed("x1", "x2") == ["2", "4"]
    assert allowed("x24", "x12", "x24") == ["6", "3", "6"]  # rows trade places and multiply
    assert [allowed("x" + "1234567"[:size]) for size in range(3, 7)] == [["4"], ["5"], ["6"], ["7"]]
    assert allowed("x12345") == ["6"]  # back a little
    assert allowed("x2") == ["4"]  # back past the slots that are kept
    assert allowed("y2") == ["12"]  # another prompt
    assert allowed("y21") == ["2"]
    processor.reset()
    assert allowed("y212") == ["12"]


# Where logits-processor-zoo goes wrong inside `generate`.


@pytest.mark.parametrize(
    "options",
    [{}, {"num_beams": 3, "num_return_sequences": 3}, {"do_sample": True, "no_repeat_ngram_size": 2}],
    ids=["greedy", "beams", "repeats banned"],
)
def test_the_last_phrase_is_whole_at_the_limit(tokenizer, generate, options):
    phrase = ForceLastPhraseLogitsProcessor(PHRASE, tokenizer, batch_size=1)
    for text in generate(LogitsProcessor(tokenizer, processors=[phrase], max_tokens=16), **options):
        assert text.count(PHRASE) == 1


def test_length_and_time_count_across_beams(model, tokenizer):
    for processor in (GenLengthLogitsProcessor(tokenizer, 100), MaxTimeLogitsProcessor(tokenizer, 0.01)):
        adapted = LogitsProcessor(tokenizer, processors=[processor])
        options = {"num_beams": 3, "early_stopping": True, "logits_processor": [adapted]}
        assert len(greedy(model, [100, 200], 100, **options)) < 50


def test_time_up_overrules_min_new_tokens(tokenizer, generate):
    processor = LogitsProcessor(tokenizer, processors=[MaxTimeLogitsProcessor(tokenizer, 0)])
    assert generate(processor, do_sample=True, min_new_tokens=10) == ["", ""]


def test_time_up_closes_a_constraint(tokenizer, generate):
    processor = LogitsProcessor(
        tokenizer, GuidedDecodingParams(json=PERSON), [MaxTimeLogitsProcessor(tokenizer, 0)]
    )
    for text in generate(processor, do_sample=True, max_new_tokens=100):
        jsonschema.validate(json.loads(text), PERSON)
        assert len(tokenizer.encode(text)) < 20


def test_a_trigger_follows_the_sample_and_forcing_does_not_leak(tokenizer, generate):
    trigger = TriggerPhraseLogitsProcessor(tokenizer, " is seven", "7", trigger_after=True)
    (seven,), (eight,) = tokenizer.encode("7"), tokenizer.encode("8")
    texts = generate(
        LogitsProcessor(tokenizer, processors=[trigger]),
        ["Hi"],
        do_sample=True,
        temperature=3.0,
        num_return_sequences=16,
        max_new_tokens=3,
        sequence_bias=[[[seven], 100.0], [[eight], 100.0]],
    )
    assert {text[0] for text in texts} == {"7", "8"}
    for text in texts:
        assert text == "7 is seven" if text[0] == "7" else not text.startswith("8 is")


def test_a_multiple_choice_is_answered_once(tokenizer, generate):
    processor = LogitsProcessor(
        tokenizer, processors=[MultipleChoiceLogitsProcessor(tokenizer, ["10", "New York"])]
    )
    assert set(generate(processor, do_sample=True, num_return_sequences=4)) <= {"10", "New York"}


def test_padding_and_template_are_not_cited(model, tokenizer):
    inputs = tokenizer(["<|im_start|>Hi", PROMPTS[1]], return_tensors="pt", padding=True, padding_side="left")
    cite = CiteFromPromptLogitsProcessor(tokenizer, 2.0, boost_eos=False)
    options = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}
    processor = LogitsProcessor(tokenizer, processors=[cite])
    output = model.generate(**inputs, logits_processor=[processor], max_new_tokens=3, **options)
    for scores, logits in zip(output.scores, output.logits, strict=True):
        assert (scores[0] != logits[0]).nonzero()[:, 0].tolist() == tokenizer.encode("Hi")
