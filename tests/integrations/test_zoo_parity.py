"""Where logits-processor-zoo works, greedy output on a real model is the same, on both hosts."""

import pytest
from logits_processor_zoo import transformers as zoo

import guiderail
from guiderail.integrations.transformers import LogitsProcessor
from tests.engine.models import EOS, greedy

CAPITAL = "What is the capital of France?"
DIARY = "Write a diary entry in very short sentences."
STORY = "Tell me a story about a fox."
REVIEW = "Review: soft, colourful and expensive, but worth it.\nWhat does the buyer think of the price?"
PHONE = """I get many calls during the day. What matters most when I buy a new phone?
1. Camera
2. Screen resolution
3. Operating system
4. Battery
Answer:"""
NEEDS_BATCH_SIZE = ("ForceLastPhrase", "TriggerPhrase", "PreventHallucination")
LIMIT = 16

CASES = [
    ("GenLength", STORY, {"boost_factor": 20.0}),
    ("GenLength", CAPITAL, {"boost_factor": -20.0, "p": 1}),
    ("GenLength", STORY, {"boost_factor": 30.0, "boost_token_str": "!"}),
    ("CiteFromPrompt", REVIEW, {"boost_factor": 3.0, "conditional_boost_factor": 2.0}),
    ("ForceLastPhrase", CAPITAL, {"phrase": "\n\nReferences:"}),
    ("MultipleChoice", PHONE, {"choices": ["2", "3", "4"]}),
    ("MultipleChoice", PHONE, {"boost_first_words": 2.0}),
    ("TriggerPhrase", CAPITAL, {"phrase": " a city called", "trigger_token_phrase": " Paris"}),
    (
        "TriggerPhrase",
        CAPITAL,
        {"phrase": ", of course,", "trigger_token_phrase": " is", "trigger_after": True},
    ),
    ("PreventHallucination", STORY, {"minp": 0.4, "tolerate": 0}),
    ("MaxTime", STORY, {"max_time": 1e-9, "boost_token_str": "!"}),
    ("MaxTime", DIARY, {"max_time": 1e-9, "complete_sentences": True}),
]
IDS = [name for name, _, _ in CASES]


def prompt_for(tokenizer, question):
    chat = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": question}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]


def build(package, tokenizer, name, options):
    batch_size = {"batch_size": 1} if name in NEEDS_BATCH_SIZE else {}
    return getattr(package, name + "LogitsProcessor")(tokenizer=tokenizer, **options, **batch_size)


@pytest.fixture(scope="module")
def engine_outputs(smollm):
    """Every case on the embedded engine, in one batch."""
    tokenizer = smollm.tokenizer
    prompts = [prompt_for(tokenizer, question) for _, question, _ in CASES]
    params = [
        guiderail.SamplingParams(
            temperature=0,
            max_tokens=LIMIT,
            finish_within_max_tokens=False,
            logits_processors=[build(guiderail, tokenizer, name, options)],
        )
        for name, _, options in CASES
    ]
    results = smollm.generate(prompt_token_ids=prompts, sampling_params=params)
    return [result.outputs[0].token_ids for result in results]


@pytest.mark.parametrize("case", range(len(CASES)), ids=IDS)
def test_greedy_output_equals_the_zoos(smollm, engine_outputs, case):
    (name, question, options), tokenizer = CASES[case], smollm.tokenizer
    theirs = build(zoo, tokenizer, name, options)
    ours = LogitsProcessor(tokenizer, processors=[build(guiderail, tokenizer, name, options)])
    plain_picks, our_picks = [], []

    def side_by_side(input_ids, scores):
        plain_picks.append(int(scores.argmax()))
        our_picks.append(int(ours(input_ids, scores).argmax()))
        return theirs(input_ids, scores.clone())

    is_choice = name == "MultipleChoice"  # the zoo's repeats its answer for ever
    model, prompt = smollm._engine.worker.model.network, prompt_for(tokenizer, question)
    expected = greedy(model, prompt, 1 if is_choice else LIMIT, logits_processor=[side_by_side])
    assert plain_picks != expected, "the case must show the processor at work"
    assert our_picks == expected
    assert engine_outputs[case] == expected + [EOS] * is_choice
