"""Processors under grammars and tags, steering a model that would never stop by itself."""

import time

import pytest
import torch

from guiderail import (
    ConstraintError,
    ForceLastPhraseLogitsProcessor,
    GenLengthLogitsProcessor,
    GuidedDecodingParams,
    MaxTimeLogitsProcessor,
    MultipleChoiceLogitsProcessor,
    Runtime,
    TriggerPhraseLogitsProcessor,
    call_tools,
    think_then,
)
from tests.compile.marked import EOS, NAMES, THINK, TOKENS, compiler

VOCABULARY = compiler().vocabulary
NESTED = GuidedDecodingParams(grammar='root ::= "(" root ")" | [a-z ]+')
WORDS = GuidedDecodingParams(grammar='start: (WORD | group)* WORD\ngroup: /<+/ start ">"\nWORD: /[a-z ]+/')
TOOLS = call_tools([{"name": "f"}], required=False)
THOUGHT = think_then(GuidedDecodingParams(choice=["yes"]))


def write(guided, processors, script=(), max_tokens=200, after_script=lambda: None):
    """Greedy output of a model that wants the script's tokens, and then `a` for ever."""
    runtime, tokens = Runtime(VOCABULARY), []
    slot = runtime.add(compiler().compile(guided, processors), max_tokens=max_tokens)
    while EOS not in tokens:
        if len(tokens) == len(script):
            after_script()
        logits = torch.zeros(1, len(TOKENS))
        logits[0, 256:] = 1  # longer tokens, marker tokens and EOS are its second wish
        logits[0, script[len(tokens)] if len(tokens) < len(script) else ord("a")] = 10
        runtime.apply(logits, [slot])
        tokens.append(int(logits.argmax()))
        runtime.advance([slot], tokens[-1:])
    assert len(tokens) <= max_tokens
    return b"".join(TOKENS[token] or NAMES[token] for token in tokens[:-1]).decode()


@pytest.mark.parametrize("guided", [WORDS, TOOLS, think_then(max_tokens=4)])
def test_a_last_phrase_is_whole_within_the_budget(guided):
    assert write(guided, [ForceLastPhraseLogitsProcessor("the end", VOCABULARY)], max_tokens=30).endswith(
        "the end"
    )


def test_a_last_phrase_with_no_place_is_refused():
    with pytest.raises(ConstraintError, match="no place for 'the end'"):
        compiler().compile(THOUGHT, [ForceLastPhraseLogitsProcessor("the end", VOCABULARY)])


def test_multiple_choice_keeps_what_the_grammar_allows():
    assert write(NESTED, [MultipleChoiceLogitsProcessor(VOCABULARY, ["(a", "((b))"])]) == "((b))"


@pytest.mark.parametrize(
    ("guided", "script", "ending"),
    [
        (NESTED, b"(((x", ")))"),
        (TOOLS, b"<tool_call>\n", "}\n</tool_call>"),
        (THOUGHT, [THINK], "</think>yes"),
    ],
)
def test_running_out_of_time_closes_what_is_open(monkeypatch, guided, script, ending):
    def an_hour_passes():
        later = time.monotonic() + 3600
        monkeypatch.setattr(time, "monotonic", lambda: later)

    text = write(guided, [MaxTimeLogitsProcessor(VOCABULARY, 3000)], script, after_script=an_hour_passes)
    assert "aaa" not in text
    assert text.endswith(ending)


def test_a_length_boost_ends_free_text():
    assert 0 < len(write(TOOLS, [GenLengthLogitsProcessor(VOCABULARY, 10.0)])) < 15


def test_a_trigger_phrase_goes_into_a_thought():
    processor = TriggerPhraseLogitsProcessor(VOCABULARY, " wait", trigger_token_phrase="</think>")
    script = [THINK, ord("x"), VOCABULARY.special_tokens["</think>"]]
    text = write(THOUGHT, [processor], script, max_tokens=20)
    assert text.startswith("<think>x wait")
    assert text.endswith("</think>yes")
