"""Every tool parser that vLLM registers: what it asks for compiles, and it reads back what we then allow."""

import json
from functools import cache
from typing import Literal

import pydantic
import pytest
import xgrammar
import xgrammar.testing
from jsonschema import Draft202012Validator
from vllm.exceptions import VLLMValidationError
from vllm.tool_parsers import ToolParserManager

from guiderail import call_tools
from guiderail.compile.structural_tag.calls import MODELS
from guiderail.integrations.vllm import tool_types
from tests.compile.calls import natural, text_of, walks
from tests.integrations.vllm.tool_parsers import Exchange

PARSERS = ToolParserManager.list_registered()
WALKS = 8


def arguments(required, **properties):
    closed = {"type": "object", "additionalProperties": False}
    return closed | {"properties": properties, "required": required.split()}


SCHEMAS = {
    "f_2": arguments(
        "query limit",
        query={"type": "string", "minLength": 1, "maxLength": 30},
        limit={"type": "integer", "minimum": 1, "maximum": 50},
        tags={"type": "array", "items": {"type": "string"}},
        exact={"type": "boolean"},
    ),
    "write": arguments(
        "text mode",
        text={"type": "string"},
        mode={"type": "string", "enum": ["append", "1"]},
        at={"anyOf": [{"type": "number"}, {"type": "null"}]},
        meta=arguments("id", id={"type": "string", "pattern": "^[a-z]{2}$"}),
    ),
}
LAX, STRICT = (
    [
        {"type": "function", "function": {"name": name, "parameters": schema, "strict": is_strict}}
        for name, schema in SCHEMAS.items()
    ]
    for is_strict in (False, True)
)
REQUESTS = {
    "auto": {"tools": LAX, "tool_choice": "auto"},
    "required": {"tools": LAX, "tool_choice": "required"},
    "auto, strict": {"tools": STRICT, "tool_choice": "auto"},
    "required, strict": {"tools": STRICT, "tool_choice": "required"},
    "named": {"tools": STRICT, "tool_choice": {"type": "function", "function": {"name": "write"}}},
    "single": {"tools": STRICT, "tool_choice": "required", "parallel_tool_calls": False},
}
QUERY = {"query": "a > b & é", "limit": 12, "tags": ["x y", "z"], "exact": True}

# Parsers whose own constraint asks less than the request did. No backend is told more than that constraint.
LEAVE_ARGUMENTS_OPEN = {"hy_v4", "kimi_k3", "cohere_command3", "cohere_command4"}
# Cohere's does not ask for a call. The others allow stray text, after which their parsers give up.
MAY_HAVE_NO_CALL = {"cohere_command3", "cohere_command4", "hy_v4", "llama3_json", "llama4_json"}
# The parser that reads each of `call_tools`' styles. None reads Cohere's XML.
READERS = {
    "llama": "llama3_json",
    "qwen_3": "hermes",
    "exaone": "hermes",
    "kimi": "kimi_k2",
    "deepseek_r1": "deepseek_v3",
    "deepseek_v3_1": "deepseek_v31",
    "harmony": "openai",
    "qwen_3_coder": "qwen3_coder",
    "qwen_3_5": "qwen3_xml",
    "mimo": "mimo",
    "glm_4_7": "glm47",
    "minimax": "minimax_m2",
    "minimax_m3": "minimax_m3",
    "deepseek_v3_2": "deepseek_v32",
    "deepseek_v4": "deepseek_v4",
    "deepseek_v4_1": "deepseek_v41",
    "kimi_k3": "kimi_k3",
    "gemma_4": "gemma4",
}


@cache
def outputs(machine):
    """Many parsers ask for the same constraint, and the compiler then returns the same machine."""
    return list(walks(machine, WALKS))


def check_arguments(calls):
    for name, text in calls:
        Draft202012Validator(SCHEMAS[name]).validate(json.loads(text))


def accepts(machine, tokens):
    state = machine.start
    for token in tokens:
        state = machine.advance(state, token)
    return machine.is_accepting(state)


@pytest.mark.parametrize("parser", PARSERS)
def test_random_outputs_are_read_back_as_valid_calls(parser):
    for kind, fields in REQUESTS.items():
        if parser == "hf" and kind != "auto":  # vLLM refuses these itself, with any backend
            with pytest.raises(VLLMValidationError, match="cannot guarantee"):
                Exchange(parser, **fields)
            continue
        exchange = Exchange(parser, **fields)
        if (params := exchange.params()) is None:
            continue
        machine = exchange.compiler.compile(params)
        for tokens in outputs(machine):
            calls, text = exchange.read(tokens), text_of(machine.vocabulary, tokens)
            if parser not in MAY_HAVE_NO_CALL:
                assert calls or fields["tool_choice"] == "auto", (kind, text)
                assert kind not in ("named", "single") or len(calls) == 1, (kind, text)
                assert kind != "named" or calls[0][0] == "write", text
            if fields["tools"] is STRICT and parser not in LEAVE_ARGUMENTS_OPEN:
                check_arguments(calls)


@pytest.mark.parametrize("model", READERS)
def test_call_tools_writes_what_the_models_parser_reads(model):
    exchange = Exchange(READERS[model], tools=LAX, tool_choice="auto")
    for key_order in "schema", "any":
        machine = exchange.compiler.compile(call_tools(LAX, style=model, key_order=key_order))
        for tokens in outputs(machine):
            calls = exchange.read(tokens)
            assert calls, text_of(machine.vocabulary, tokens)
            check_arguments(calls)


@pytest.mark.parametrize("model", READERS)
def test_natural_calls_pass_the_parsers_own_constraint(model):
    exchange = Exchange(READERS[model], **REQUESTS["auto, strict"])
    text = natural(model, QUERY).removesuffix("<|call|>")  # which is an end-of-sequence token
    text = text.replace("<|constrain|>", " <|constrain|>")
    tokens = exchange.tokenizer.encode(text)
    assert [(name, json.loads(text)) for name, text in exchange.read(tokens)] == [("f_2", QUERY)]
    if (params := exchange.params()) is not None:
        theirs = xgrammar.Grammar.from_structural_tag(params.structural_tag)
        assert xgrammar.testing._is_grammar_accept_string(theirs, text)
        assert accepts(exchange.compiler.compile(params), tokens)


def test_every_style_that_vllm_parses_has_its_reader():
    assert READERS.keys() == MODELS.keys() - {"cohere"}


@pytest.mark.parametrize("parser", ["cohere_command3", "cohere_command4"])
def test_coheres_grammar(parser):
    exchange = Exchange(parser, **REQUESTS["required, strict"])
    machine = exchange.compiler.compile(exchange.params())
    for query, is_valid in (QUERY, True), (QUERY | {"limit": 51}, False):
        call = json.dumps({"tool_call_id": "0", "tool_name": "f_2", "parameters": query}, ensure_ascii=False)
        tokens = exchange.tokenizer.encode(f"<|START_ACTION|>[\n    {call}\n]<|END_ACTION|>")
        assert [(name, json.loads(text)) for name, text in exchange.read(tokens)] == [("f_2", query)]
        assert accepts(machine, tokens) == is_valid


@pytest.mark.parametrize(
    ("fields", "good", "bad"),
    [
        ({}, ["Hello,\nwörld"], ["Hi", "[TOOL_CALLS]"]),
        ({}, ["[THINK]", "Hm.", "[/THINK]", "Hello"], ["[THINK]", "Hm."]),
        (
            REQUESTS["auto, strict"],
            ["One moment.", "[TOOL_CALLS]", "f_2", "[ARGS]", json.dumps(QUERY, ensure_ascii=False)],
            ["[TOOL_CALLS]", "f_2", "[ARGS]", "{}"],
        ),
        ({"response_format": {"type": "json_object"}}, ['{"a": [1]}'], ["Hello"]),
    ],
)
def test_mistral_constrains_every_chat_request(fields, good, bad):
    exchange = Exchange("mistral", **fields)
    machine = exchange.compiler.compile(exchange.params())
    special, encode = machine.vocabulary.special_tokens, exchange.tokenizer.encode
    for parts, is_valid in (good, True), (bad, False):
        runs = (
            [special[part]] if part in special else encode(part, add_special_tokens=False) for part in parts
        )
        assert accepts(machine, [token for run in runs for token in run]) == is_valid


@pytest.mark.parametrize("model", ["gemma_4", "minimax_m3", "kimi_k3"])
def test_a_client_can_send_the_constraint_that_a_parser_does_not(model, monkeypatch):
    check = "vllm.entrypoints.generate.base.protocol.validate_structural_tag_payload"
    monkeypatch.setattr(check, lambda *_, **__: None)  # as the plugin does, since that asks XGrammar
    tag = call_tools(LAX, style=model).structural_tag
    exchange = Exchange(READERS[model], **REQUESTS["auto"], structured_outputs={"structural_tag": tag})
    assert exchange.params().structural_tag == tag


class Place(pydantic.BaseModel):
    floor: int
    within: "Place | None" = None


class Point(pydantic.BaseModel):
    floor: int
    x: float


class Move(pydantic.BaseModel):
    version: Literal[2]
    to: Place
    via: list[Place | Point]


@pytest.mark.parametrize("model", READERS)
def test_types_behind_a_reference_or_a_constant_are_read(model):
    tool_types.install()
    tool = {"type": "function", "function": {"name": "f_2", "parameters": Move.model_json_schema()}}
    exchange = Exchange(READERS[model], tools=[tool], tool_choice="auto")
    move = {"version": 2, "to": {"floor": 1, "within": {"floor": 0}}, "via": [{"floor": 3, "x": 0.5}]}
    ((_, text),) = exchange.read(exchange.tokenizer.encode(natural(model, move)))
    assert json.loads(text) == move


@pytest.mark.parametrize("reference", ["#/properties/a", "#/nowhere", "#/required/x", "other.json", "#"])
def test_a_bad_reference_does_not_stop_the_parser(reference):
    tool_types.install()
    schema = {"properties": {"a": {"anyOf": [{"$ref": reference}] * 9}}, "required": ["a"]}
    exchange = Exchange("qwen3_coder", tools=[{"function": {"name": "f_2", "parameters": schema}}])
    assert exchange.read(exchange.tokenizer.encode(natural("qwen_3_coder", {"a": "x"}))) == [
        ("f_2", '{"a": "x"}')
    ]
