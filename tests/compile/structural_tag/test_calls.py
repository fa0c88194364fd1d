"""`call_tools` in each model's format, and the tags that XGrammar builds for the same models."""

import re

import pytest
import xgrammar
import xgrammar.testing

from guiderail import (
    Compiler,
    GenLengthLogitsProcessor,
    GuidedDecodingParams,
    Runtime,
    Vocabulary,
    call_tools,
)
from guiderail.compile.structural_tag.calls import MODELS
from tests.compile.calls import IDS, LEADS, TEXTS, accepts, compiler, natural, text_of, walks
from tests.compile.structural_tag.readers import STYLES
from tests.runtime.scripted import Free, Script, play

PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "array", "items": {"enum": [1, 2]}}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": PARAMETERS}} for name in ("f", "f_2")]
BYTES = Vocabulary([*TEXTS[:256], None], [256])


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


def test_harmonys_markers_cannot_be_spelled_out_since_its_parser_reads_ids():
    special = IDS | {"<|return|>": len(TEXTS) + len(IDS)}
    vocabulary = Vocabulary(TEXTS + [None] * len(special), [IDS["<|eos|>"]], special)
    machine = Compiler(vocabulary).compile(call_tools(TOOLS, style="harmony"))
    assert accepts(machine, natural("harmony", {"city": ""}))
    assert not accepts(machine, natural("harmony", {"city": ""}), spelled=True)


def test_a_call_without_qwens_opener_is_enforced_too():
    machine = compiler().compile(call_tools(TOOLS, style="qwen_3_coder", required=False))
    good, bad = (natural("qwen_3_coder", it).removeprefix("<tool_call>") for it in ({"city": ""}, {}))
    assert accepts(machine, "So:" + good)
    assert not accepts(machine, "So:" + bad)
    assert not accepts(compiler().compile(call_tools(TOOLS, style="qwen_3_coder")), good.lstrip())


@pytest.mark.parametrize("model", [model for model in MODELS if model.startswith("deepseek")])
def test_a_call_cannot_begin_outside_deepseeks_section(model):
    machine = compiler().compile(call_tools(TOOLS, style=model, required=False))
    assert not accepts(machine, natural(model, {}).removeprefix(MODELS[model].section[0]), spelled=True)


@pytest.mark.parametrize("style", ["json", *STYLES])
def test_careful_finishing_ends_the_string_and_keeps_the_other_values(style):
    model = next(model for model, calls in MODELS.items() if calls.style == style)
    properties = {"note": {"type": "string"}, "sum": {"type": "integer"}, "unit": {"enum": ["EUR", "pounds"]}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    machine = Compiler(BYTES).compile(call_tools([{"name": "f_2", "parameters": schema}], style=model))
    story = "paid to the Acme Corporation of Leeds for the anvils that it sent last spring, " * 2
    text = natural(model, {"note": "NOTE", "sum": 125000, "unit": "pounds"})
    parts = {"NOTE": Free(story), "125000": [125000], " ": Free(" "), "\n": Free("\n")}
    script = Script(*(parts.get(part, part.encode()) for part in re.split("(NOTE|125000| |\n)", text)))
    runtime = Runtime(BYTES)
    budgets = range(len(script.text) - len(story) + 2, len(script.text), 16)
    outcomes = [play(runtime, machine, script, most) for most in budgets]
    whole = [outcome.text for outcome in outcomes if outcome.is_complete]
    assert all("125000" in text and "pounds" in text for text in whole)
    assert len(set(whole)) > 0.7 * len(outcomes)


@pytest.mark.parametrize("style", STYLES)
def test_a_processor_works_beside_a_style(style):
    params = call_tools(TOOLS, style=style, parallel=False)
    machine = compiler().compile(params, [GenLengthLogitsProcessor(None, boost_factor=0.0)])
    for tokens in walks(machine, 2):
        assert accepts(compiler().compile(params), text_of(machine.vocabulary, tokens))
