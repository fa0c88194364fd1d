"""`LLM.choose`, against scoring each spelling of each option alone."""

import math
import pickle

import pytest
import torch

from guiderail import LLM, Choice
from guiderail.engine.backends.embedded import scoring
from tests.engine.models import tiny_model, total_logprob

PROMPTS = ["Hi", "Once upon a time there was", "1, 2, 3,"]
OPTIONS = [
    "yes",
    "no way",
    "New York",
    "New York City",
    "New York City Hall",
    "1",
    "10",
    "cat",
    "category",
    "你好",
]


def naive(model, tokenizer, prompt, options):
    """The probabilities as the manual defines them, for options that share no spelling."""
    spellings = {
        tuple(tokenizer.encode(space + first + option[1:])): option
        for option in options
        for first in (option[0].lower(), option[0].upper())
        for space in ("", " ")
    }
    own, weights = {}, dict.fromkeys(options, 0.0)
    for tokens in sorted(spellings, key=len, reverse=True):
        longer = sum(weight for other, weight in own.items() if other[: len(tokens)] == tokens)
        own[tokens] = math.exp(total_logprob(model, tokenizer.encode(prompt), list(tokens))) - longer
        weights[spellings[tokens]] += own[tokens]
    return {option: weight / sum(weights.values()) for option, weight in weights.items()}


def assert_naive(llm, model, prompts, options):
    for prompt, choice in zip(prompts, llm.choose(prompts, options, use_tqdm=False), strict=True):
        expected = naive(model, llm.tokenizer, prompt, options)
        assert choice.probabilities == pytest.approx(expected, rel=5e-3, abs=0)
        assert list(choice.probabilities) == options
        assert choice.text == max(expected, key=expected.get)


@pytest.mark.parametrize("positions", [256, 3])
def test_probabilities_are_those_of_whole_options(llm, reference, monkeypatch, positions):
    monkeypatch.setattr(scoring, "_POSITIONS", positions)
    assert_naive(llm, reference, PROMPTS, OPTIONS)


@pytest.mark.parametrize(
    ("architecture", "settings", "takes_trees"),
    [
        ("gpt2", {}, True),
        ("mistral", {"sliding_window": 64}, True),
        ("mistral", {"sliding_window": 4}, False),
        ("bloom", {}, False),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, False),
    ],
)
def test_other_architectures(smollm_tokenizer, architecture, settings, takes_trees):
    model = tiny_model(architecture, **settings)
    llm = LLM(model, tokenizer=smollm_tokenizer, max_num_seqs=16)
    assert llm._engine.worker.model.takes_trees(12) == takes_trees
    assert_naive(llm, model, PROMPTS[:2], ["no way", "New York City"])


def test_a_longer_option_takes_its_share_from_a_shorter_one(smollm):
    prompt, options = "The Statue of Liberty stands in the harbour of New", ["York", "York City", "Jersey"]
    assert_naive(smollm, smollm._engine.worker.model.network, [prompt], options)
    both = smollm.choose(prompt, options).probabilities
    alone = smollm.choose(prompt, ["York", "Jersey"]).probabilities
    assert both["York City"] > 0.1
    assert both["York"] + both["York City"] == pytest.approx(alone["York"], abs=1e-4)


def test_a_spelling_of_two_options_counts_once(llm, reference):
    def weight(*texts):
        encode = llm.tokenizer.encode
        return sum(math.exp(total_logprob(reference, encode("Hi"), encode(text))) for text in texts)

    expected = {"a": weight("a", " a"), "A": weight("A", " A"), " b": weight("b", " b", "B", " B")}
    total = sum(expected.values())
    probabilities = llm.choose("Hi", ["a", "A", " b", "a"]).probabilities
    assert probabilities == pytest.approx({text: p / total for text, p in expected.items()}, rel=1e-3, abs=0)


def test_a_thousand_options_take_one_reading_of_the_prompt_and_few_calls(llm, reference):
    shapes, prompt = [], "word " * 30
    hook = llm._engine.worker.model.embedding.register_forward_hook(
        lambda _, ids, __: shapes.append(tuple(ids[0].shape))
    )
    try:
        (choice,) = llm.choose(prompt, [f"{number:03}" for number in range(1000)])
    finally:
        hook.remove()
    # The tree has " ", and ten digits and a hundred pairs with and without it.
    assert shapes == [(1, len(llm.tokenizer.encode(prompt))), (1, 221)]
    assert math.fsum(choice.probabilities.values()) == pytest.approx(1)
    expected = naive(reference, llm.tokenizer, prompt, ["007", "999"])
    ratio = choice.probabilities["007"] / choice.probabilities["999"]
    assert ratio == pytest.approx(expected["007"] / expected["999"], rel=5e-3)


def test_every_form_of_prompt(llm, reference):
    chat = [{"role": "user", "content": "Well?"}]
    ids = llm.tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    embeds = reference.get_input_embeddings()(torch.tensor(ids))
    alone = llm.choose(chat, ["yes", "no way"])
    assert alone == [Choice(alone.text, alone.probabilities)] == pickle.loads(pickle.dumps(alone))
    forms = [chat, ids, {"prompt_token_ids": ids}, {"prompt_embeds": embeds}]
    for choice in llm.choose(forms, iter(["yes", "no way"])):
        assert choice.probabilities == pytest.approx(alone.probabilities, rel=1e-3, abs=0)
    assert llm.choose([], ["yes"]) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("yes", "a list of strings, not str"),
        ([], "options is empty"),
        (["a", 1], r"options\[1\] must be a string"),
        (["a", ""], r"options\[1\] is empty"),
        (["\ud800"], "a lone surrogate"),
        (["1" * 255], "prompt 0 leaves 255 tokens of a context of 256, and the longest option takes 256"),
    ],
    ids=range(6),
)
def test_bad_options_are_named(llm, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        llm.choose("Hi", options)
