"""`call_tools` in each model's format, and the tags that XGrammar builds for the same models."""

import json

import pytest
import xgrammar
import xgrammar.testing

from guiderail import GuidedDecodingParams, call_tools
from guiderail.compile.structural_tag.calls import INDEX, MODELS, NAME
from tests.compile.calls import accepts, compiler, text_of, walks
from tests.compile.structural_tag.readers import STYLES, written

PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "array", "items": {"enum": [1, 2]}}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": PARAMETERS}} for name in ("f", "f_2")]
# Where XGrammar's tag starts a little earlier in the turn than ours.
LEADS = {"minimax": "\n</think>\n\n\n\n\n"} | dict.fromkeys(
    ["deepseek_v3_2", "deepseek_v4", "deepseek_v4_1"], "\n\n"
)


def natural(model, *arguments):
    calls, texts = MODELS[model], []
    for index, value in enumerate(arguments):
        begin = calls.begins[model == "harmony"].replace(NAME, '"f_2"' if calls.has_quoted_name() else "f_2")
        body = json.dumps(value) if calls.style == "json" else written(calls.style, value)
        body = body.replace("\n", "") if model == "mimo" else body
        texts.append(begin.replace(INDEX, str(index)) + body + calls.end)
    before, after = calls.section or ("", "")
    return calls.text_end + before + calls.separator.join(texts) + after + calls.message_end


@pytest.mark.parametrize("model", MODELS)
def test_we_and_xgrammar_agree_on_a_models_calls(model):
    tag = xgrammar.get_model_structural_tag(model, tools=TOOLS, tool_choice="required", reasoning=False)
    theirs = xgrammar.Grammar.from_structural_tag(tag)
    good = natural(model, {"city": "Oslo", "days": [1, 2]}, {"city": "<b>é</b>"})
    bad = natural(model, {"city": "Oslo", "days": [3]})
    ours, from_tag = (
        compiler().compile(params)
        for params in (call_tools(TOOLS, style=model), GuidedDecodingParams(structural_tag=tag))
    )
    for text, is_valid in (good, True), (bad, False):
        led = LEADS.get(model, "") + text
        assert xgrammar.testing._is_grammar_accept_string(theirs, led) == is_valid
        assert accepts(from_tag, led) == accepts(ours, text) == is_valid


@pytest.mark.parametrize("model", MODELS)
def test_required_and_parallel(model):
    one, two = natural(model, {"city": ""}), natural(model, {"city": ""}, {"city": ""})
    calls = MODELS[model]
    no_call = (
        "<|channel|>final<|message|>No.<|end|>"
        if model == "harmony"
        else f"No.{calls.text_end}{calls.message_end}"
    )
    for required, parallel in (True, True), (True, False), (False, True), (False, False):
        machine = compiler().compile(call_tools(TOOLS, style=model, required=required, parallel=parallel))
        assert [accepts(machine, text) for text in (one, two, no_call)] == [True, parallel, not required]
        assert not accepts(machine, natural(model, {}))
        assert not required or all("f" in text_of(machine.vocabulary, tokens) for tokens in walks(machine, 2))


@pytest.mark.parametrize("style", STYLES)
def test_the_name_of_a_style_stands_for_a_model(style):
    model = next(model for model, calls in MODELS.items() if calls.style == style)
    assert call_tools(TOOLS, style=style) == call_tools(TOOLS, style=model)


def test_the_header_of_a_call_to_one_of_harmonys_built_in_tools():
    content = {"type": "any_text", "excludes": ["<|start|>", "<|channel|>"]}
    format = {"type": "tag", "begin": "<|channel|>analysis to=", "content": content, "end": ["<|end|>", ""]}
    machine = compiler().compile(GuidedDecodingParams(structural_tag={"format": format}))
    assert accepts(
        machine, '<|channel|>analysis to=browser.open <|constrain|>json<|message|>{"id": 1}<|end|>'
    )
    assert accepts(machine, "<|channel|>analysis to=python code<|message|>print(1)")
    assert not accepts(machine, "<|channel|>analysis to=python<|channel|>final<|message|>")
    assert not accepts(machine, "<|channel|>analysis to=python<|message|>a<|message|>")
