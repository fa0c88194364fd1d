"""The adapter under each of transformers' ways to decode, on a random model that wants nothing valid."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import pydantic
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


# Where the limit overruled the model.

PAYMENT = '{"payee": "Café Müller", "amount": 125000, "currency": "GBP"}'


class Payment(pydantic.BaseModel):
    payee: str
    amount: int
    currency: Literal["USD", "GBP"]


def wanting(tokenizer, text, start):
    """Makes the model copy `text` while it can, and then go on with the next token that it is allowed."""
    script = [*tokenizer.encode(text), EOS]

    def prefer(input_ids, scores):
        scores = torch.full_like(scores, -1000)
        for row, written in zip(scores, input_ids[:, start:].tolist(), strict=True):
            place = 0
            for token in written:
                place = script.index(token, place) + 1 if token in script[place:] else place
            for rank, token in reversed(list(enumerate(script[place:]))):
                row[token] = -10.0 * rank
        return scores

    return prefer


def first_overruled(tokenizer, row, guided, budget):
    """Compare the best score with and without the limit, at each step."""
    adapters = LogitsProcessor(tokenizer, guided), LogitsProcessor(tokenizer, guided, max_tokens=budget)
    for length in range(2, row.shape[1]):
        scores = wanting(tokenizer, PAYMENT, 2)(row[:, :length], torch.zeros(1, SMOLLM_WIDTH))
        free, limited = (each(row[:, :length], scores).max() for each in adapters)
        if limited < free:
            return len(tokenizer.decode(row[0, 2:length]))


def pay(model, tokenizer, processor, max_new_tokens, **options):
    prompt = torch.tensor([[100, 200]])
    processors = [wanting(tokenizer, PAYMENT, 2), processor]
    output = model.generate(prompt, logits_processor=processors, max_new_tokens=max_new_tokens, **options)
    return output, tokenizer.decode(getattr(output, "sequences", output)[0, 2:], skip_special_tokens=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_beams": 2, "length_penalty": 0.0, "return_dict_in_generate": True},
        {"prompt_lookup_num_tokens": 3},
        {"assistant_model": tiny_model(seed=1)},
    ],
    ids=["greedy", "beams", "lookup", "assistant"],
)
def test_the_text_is_the_models_own_until_it_was_steered(model, tokenizer, options):
    needed, guided = len(tokenizer.encode(PAYMENT)) + 1, GuidedDecodingParams.from_type(Payment)
    processor = LogitsProcessor(tokenizer, guided, max_tokens=100)
    output, text = pay(model, tokenizer, processor, needed + 2, **options)
    assert (text, processor.steered_at(output), processor.steered_fields(output)) == (PAYMENT, [None], [[]])
    for budget in (needed - 3, needed - 9):
        output, text = pay(model, tokenizer, processor, budget, **options)
        (offset,), (fields,) = processor.steered_at(output), processor.steered_fields(output)
        assert offset == first_overruled(tokenizer, getattr(output, "sequences", output), guided, budget)
        assert text.startswith(PAYMENT[:offset]) or "num_beams" in options
        assert fields[-2:] == ["/currency", ""]


def test_each_row_has_its_own_offset_and_the_last_step_counts(model, tokenizer):
    def likes(input_ids, scores):
        scores[0, EOS] = scores[1, tokenizer.encode("7")[0]] = 1000
        return scores

    processor = LogitsProcessor(tokenizer, GuidedDecodingParams(regex="[0-9]+"), max_tokens=4)
    output = model.generate(
        torch.tensor([[100], [200]]), logits_processor=[likes, processor], max_new_tokens=9
    )
    assert processor.steered_at(output) == [None, 3]
    assert processor.steered_fields(output) == [[], []]
    with pytest.raises(ValueError, match="with its prompts"):
        processor.steered_at(output[:, 1:])
    with pytest.raises(ValueError, match="has not run"):
        LogitsProcessor(tokenizer, CODE).steered_at(output)


def test_a_clock_steers_too(model, tokenizer):
    clock = MaxTimeLogitsProcessor(tokenizer, 0)
    processor = LogitsProcessor(tokenizer, GuidedDecodingParams.from_type(Payment), clock)
    output, text = pay(model, tokenizer, processor, 60)
    (offset,) = processor.steered_at(output)
    assert text.startswith(PAYMENT[:offset])
    assert processor.steered_fields(output) == [["/payee", "/amount", "/currency", ""]]


def test_careful_finishing_changes_only_free_text(model, tokenizer):
    guided, whole = GuidedDecodingParams.from_type(Payment), []
    processor = LogitsProcessor(tokenizer, guided, finish_within_max_tokens="careful")
    for budget in range(2, len(tokenizer.encode(PAYMENT)) + 2, 2):
        output, text = pay(model, tokenizer, processor, budget)
        if output[0, -1] == EOS:
            whole.append(Payment.model_validate_json(text))
            assert text == PAYMENT or processor.steered_at(output) != [None]
    assert {(payment.amount, payment.currency) for payment in whole} == {(125000, "GBP")}
    assert any(payment.payee != "Café Müller" for payment in whole)


def test_finishing_can_be_turned_off(model, tokenizer):
    guided = GuidedDecodingParams.from_type(Payment)
    processor = LogitsProcessor(tokenizer, guided, max_tokens=5, finish_within_max_tokens=False)
    output, text = pay(model, tokenizer, processor, 5)
    assert (text, processor.steered_at(output)) == (tokenizer.decode(tokenizer.encode(PAYMENT)[:5]), [None])
    with pytest.raises(ValueError, match="True, False or 'careful'"):
        LogitsProcessor(tokenizer, guided, finish_within_max_tokens="always")


def test_continuous_batching_is_refused_since_it_would_drop_the_constraint(model, tokenizer, generate):
    processor = LogitsProcessor(tokenizer, CODE)
    with pytest.raises(ValueError, match="without cache_implementation='paged'"):
        generate(processor, cache_implementation="paged")
    with pytest.raises(ValueError, match="continuous batching"):
        model.generate_batch([[100]], logits_processor=[processor])
    assert model.generate_batch([]) == {}


# Encoder-decoder models.


@pytest.fixture(scope="module")
def bart():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = transformers.BartConfig(
        **{f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()},
        vocab_size=SMOLLM_WIDTH,
        d_model=16,
        init_std=0.5,
        pad_token_id=EOS,
        forced_eos_token_id=None,
    )
    torch.manual_seed(0)
    return transformers.BartForConditionalGeneration(config).eval()


@pytest.mark.parametrize("beams", [1, 3])
def test_a_forced_bos_is_part_of_the_prompt(bart, tokenizer, beams):
    inputs = tokenizer(PROMPTS, return_tensors="pt", padding=True) | {"num_beams": beams, "max_new_tokens": 9}
    processor = LogitsProcessor(tokenizer, CODE, max_tokens=9)
    forced = bart.generate(**inputs, logits_processor=[processor], forced_bos_token_id=1)
    assert processor.steered_at(forced) == [None, None]
    given = bart.generate(
        **inputs, logits_processor=[processor], decoder_input_ids=torch.tensor([[EOS, 1]] * 2)
    )
    assert forced.tolist() == given.tolist()


@pytest.mark.parametrize("beams", [1, 3])
def test_each_row_cites_its_own_encoders_input(bart, tokenizer, beams):
    inputs = tokenizer(["Hi", " the cat sat on a mat"], return_tensors="pt", padding=True)
    cite = CiteFromPromptLogitsProcessor(tokenizer, 2.0, boost_eos=False)
    processor, boosted = LogitsProcessor(tokenizer, processors=cite), []

    def watch(input_ids, scores):
        scores[:, 100] += 1000  # so that the rows of both inputs hold the same tokens
        shaped = processor(input_ids, scores)
        boosted.append([set(row.nonzero()[:, 0].tolist()) for row in shaped != scores])
        return shaped

    bart.generate(**inputs, logits_processor=[watch], max_new_tokens=4, num_beams=beams)
    assert boosted == [[set(row) - {EOS} for row in inputs.input_ids.tolist() for _ in range(beams)]] * 4
