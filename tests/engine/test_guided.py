"""`LLM` under constraints. The random model wants nothing valid, so the masks do all the work."""

import json
import re

import jsonschema
import pytest
import torch

from guiderail import (
    BeamSearchParams,
    ConstraintError,
    ForceLastPhraseLogitsProcessor,
    GuidedDecodingParams,
    MultipleChoiceLogitsProcessor,
    SamplingParams,
)
from tests.engine.models import EOS, PERSON, logprobs_after, scripted

SENTENCE = "The quick brown fox jumps over the lazy dog"
TEMPLATE = rf"{SENTENCE} [a-z]{{3}}, and then it sleeps until [0-9] in the morning"


def regex(pattern):
    return GuidedDecodingParams(regex=pattern)


def test_each_prompt_of_a_batch_has_its_own_constraint_and_sampling(llm, complete):
    options = [
        {"guided_decoding": GuidedDecodingParams(json=PERSON), "temperature": 2, "n": 3},
        {"temperature": 0},
        {"structured_outputs": regex(r"[0-9]{3}-[éü]+"), "top_k": 5},
        {"guided_decoding": GuidedDecodingParams(choice=["yes", "no way"]), "top_p": 0.1},
        {"guided_decoding": GuidedDecodingParams(json_object=True), "min_p": 0.2},
        {"logits_processor": MultipleChoiceLogitsProcessor(llm.tokenizer, ["10", "very good"])},
    ]
    params = [SamplingParams(max_tokens=40, seed=0, **each) for each in options]
    results = llm.generate(["Once upon a time"] * len(params), params)
    people, free, code, choice, anything, answer = ([out.text for out in r.outputs] for r in results)
    for person in people:
        jsonschema.validate(json.loads(person), PERSON)
    assert free == [complete(max_tokens=40).text]
    assert re.fullmatch(r"[0-9]{3}-[éü]+", code[0])
    assert choice[0] in ("yes", "no way")
    assert isinstance(json.loads(anything[0]), dict)
    assert answer[0] in ("10", "very good")
    assert people == [output.text for output in llm.generate("Once upon a time", params[0])[0].outputs]


def test_forced_tokens_save_model_calls_and_keep_their_logprobs(llm, reference):
    guided = SamplingParams(guided_decoding=regex(TEMPLATE), n=2, seed=0, logprobs=1, prompt_logprobs=0)
    free = SamplingParams(seed=0, logprobs=1, prompt_logprobs=0)
    results = llm.generate(["Say it", "Now say another thing", "Go"], [guided, free, guided])
    for result in results:
        assert len(result.prompt_logprobs) == len(result.prompt_token_ids)
        for output in result.outputs:
            rows = logprobs_after(reference, result.prompt_token_ids, output.token_ids)
            expected = [float(row[token]) for row, token in zip(rows, output.token_ids, strict=True)]
            tables = zip(output.logprobs, output.token_ids, strict=True)
            assert [table[token].logprob for table, token in tables] == pytest.approx(expected, abs=1e-2)
            assert output.cumulative_logprob == pytest.approx(sum(expected), abs=5e-2)
    output, metrics = results[0].outputs[0], results[0].metrics
    assert re.fullmatch(TEMPLATE, output.text)
    assert output.token_ids[:9] == llm.tokenizer.encode(SENTENCE)
    assert metrics.forced_tokens >= 2 * 14
    assert metrics.model_calls < metrics.generated_tokens / 2


def test_forced_tokens_may_end_an_output(llm, reference, complete):
    prompt, tokens = llm.tokenizer.encode("Once upon a time"), llm.tokenizer.encode(SENTENCE)
    for limit in (1, 4):
        output = complete(guided_decoding=regex(TEMPLATE), max_tokens=limit, finish_within_max_tokens=False)
        assert (output.token_ids, output.finish_reason) == (tokens[:limit], "length")
        rows = logprobs_after(reference, prompt, tokens[:limit])
        assert output.cumulative_logprob == pytest.approx(
            float(rows[range(limit), tokens[:limit]].sum()), 1e-3
        )


def test_the_limit_shapes_an_output_that_is_still_valid(complete):
    output = complete(guided_decoding=GuidedDecodingParams(json=PERSON), max_tokens=30, logit_bias={100: 50})
    jsonschema.validate(json.loads(output.text), PERSON)
    assert (output.token_ids[-1], output.finish_reason) == (EOS, "length")
    assert len(output.token_ids) <= 30
    assert complete(guided_decoding=GuidedDecodingParams(choice=["yes"])).finish_reason == "stop"


def test_a_constraint_lifts_the_default_limit_only(complete):
    assert len(complete(guided_decoding=regex("[0-9]{40}")).text) == 40
    with pytest.raises(ConstraintError, match="max_tokens"):
        complete(guided_decoding=regex("[0-9]{40}"), max_tokens=16)
    with pytest.raises(ConstraintError, match="the prompt leaves 6 tokens"):
        complete({"prompt_token_ids": [100] * 250}, guided_decoding=regex("[0-9]{40}"))


def test_a_machine_of_processors_alone_leaves_special_tokens_out(llm, complete):
    machine = llm._engine.frontend.compiler.compile(
        None, [ForceLastPhraseLogitsProcessor("7", llm.tokenizer)]
    )
    output = complete(guided_decoding=machine, logit_bias={1: 1000}, max_tokens=4)
    assert (output.token_ids[:2], output.text) == ([1, 1], "7")
    prefer = [lambda _, logits: logits.index_fill(0, torch.tensor([1]), 1000)]
    (found,) = llm.beam_search(
        "Hi", BeamSearchParams(1, 4, guided_decoding=machine, logits_processors=prefer)
    )
    assert found.sequences[0].text == "7"


def test_a_special_token_that_the_constraint_names_is_in_the_text(llm, complete):
    guided = GuidedDecodingParams(grammar='root ::= "1" <[1]> "2"')
    assert complete(guided_decoding=guided).text == "1<|im_start|>2"
    (output,) = llm.beam_search("Hi", BeamSearchParams(1, 8, guided_decoding=guided))
    assert output.sequences[0].text == "1<|im_start|>2"


def test_a_bad_constraint_names_its_prompt(llm):
    params = [SamplingParams(), SamplingParams(guided_decoding=regex("a("))]
    with pytest.raises(ConstraintError, match="prompt 1: "):
        llm.generate(["a", "b"], params)


@pytest.mark.parametrize(
    ("pattern", "script", "stop", "text", "stop_reason"),
    [
        (r"[a-z]+( [a-z]+)+", "one two three", " ", "one two", " "),
        (r"[a-z ]+", "one three", "ree", "one th", "ree"),
        (r"[a-z ]+\.", "one two.", " ", "one two.", None),
        (r"\{[a-z]+\}", "{one}", "}", "{one}", None),
    ],
)
def test_a_stop_string_counts_only_after_a_valid_text(
    llm, complete, pattern, script, stop, text, stop_reason
):
    wish = scripted(llm.tokenizer, script)
    output = complete(guided_decoding=regex(pattern), stop=stop, logits_processors=[wish])
    assert (output.text, output.finish_reason, output.stop_reason) == (text, "stop", stop_reason)


def test_a_stop_string_does_not_cut_off_a_last_phrase(llm, complete):
    processors = [scripted(llm.tokenizer, "One. Two."), ForceLastPhraseLogitsProcessor(" Bye", llm.tokenizer)]
    assert complete(stop=".", logits_processors=processors).text == "One. Two. Bye"


def test_a_stop_token_is_one_more_eos(llm, complete):
    (comma,) = llm.tokenizer.encode(",")
    output = complete(guided_decoding=regex("[0-9]{3,}"), stop_token_ids=[comma], logit_bias={comma: 1000})
    assert re.fullmatch("[0-9]{3}", output.text)
    assert (output.finish_reason, output.stop_reason) == ("stop", comma)


@pytest.mark.parametrize(
    ("pattern", "options", "length"),
    [
        ("[0-9]+", {}, 1),
        ("[0-9]+", {"min_tokens": 5}, 5),
        ("[0-9]{1,3}", {"min_tokens": 5}, 3),
        ("[0-9]{1,3}", {"ignore_eos": True}, 3),
    ],
)
def test_eos_is_held_back_while_the_constraint_can_go_on(complete, pattern, options, length):
    output = complete(guided_decoding=regex(pattern), logit_bias={EOS: 1000}, **options)
    assert re.fullmatch(f"[0-9]{{{length}}}", output.text)
    assert output.token_ids[-1] == EOS


def test_ignore_eos_fills_the_limit_with_a_valid_text(complete):
    output = complete(
        guided_decoding=regex(r"[0-9]+\."), logit_bias={30: -1000}, ignore_eos=True, max_tokens=8
    )
    assert re.fullmatch(r"[0-9]{6}\.", output.text)
    assert output.finish_reason == "length"


@pytest.mark.parametrize(
    "rewrite",
    [torch.zeros_like, lambda logits: logits - torch.inf, lambda logits: logits + torch.inf],
    ids=["flat", "all banned", "all forced"],
)
def test_a_users_callable_cannot_lift_a_mask(complete, rewrite):
    processors = [lambda _, logits: rewrite(logits)]
    output = complete(guided_decoding=regex("[0-9]{4}"), logits_processors=processors, temperature=1, seed=0)
    assert re.fullmatch("[0-9]{4}", output.text)


def test_the_engine_works_after_a_callable_raises(complete):
    def fail(token_ids, logits):
        if token_ids:
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        complete(guided_decoding=regex("[0-9]{4}"), logits_processors=[fail])
    assert re.fullmatch("[0-9]{4}", complete(guided_decoding=regex("[0-9]{4}")).text)
