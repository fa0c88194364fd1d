"""What reaches the chat template from each call, and the errors for arguments in the wrong place."""

import json
from functools import partial
from typing import Any

import pytest
from pydantic import BaseModel, HttpUrl

from guiderail import LLM, BeamSearchParams, GuidedDecodingParams, SamplingParams

CHAT = [{"role": "user", "content": "Hi"}]
GREEDY = SamplingParams(temperature=0, max_tokens=3)
PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}


class Page(BaseModel):
    """Open a page."""

    url: HttpUrl
    links: list["Page"] = []


class McpTool(BaseModel):
    name: str
    description: str | None = None
    inputSchema: dict[str, Any]


def visit(page: Page, /, times: int = 1):
    """Visit a page."""


def undocumented(count: int): ...


def add(first: int):
    """Add one.

    Args:
        first: A number.
    """


def described(llm, tools):
    """What a template that writes out its tools is given, one call for each since the context is short."""
    chat = partial(llm.chat, CHAT, GREEDY, chat_template="{{ tools | tojson }}", use_tqdm=False)
    return [json.loads(chat(tools=[tool])[0].prompt)[0] for tool in tools]


def test_every_form_of_tool_reaches_the_template_in_openais_form(llm):
    anthropic = {"name": "read", "description": "Read a file.", "input_schema": PATH}
    tools = [visit, undocumented, Page, anthropic, McpTool(name="list", inputSchema=PATH)]
    functions = [tool["function"] for tool in described(llm, tools)]
    assert [(f["name"], f["description"], list(f["parameters"]["properties"])) for f in functions] == [
        ("visit", "Visit a page.", ["page", "times"]),
        ("undocumented", "", ["count"]),
        ("Page", "Open a page.", ["url", "links"]),
        ("read", "Read a file.", ["path"]),
        ("list", "", ["path"]),
    ]
    assert "pattern" not in json.dumps(functions)


def test_tools_that_transformers_takes_are_described_as_it_does(llm):
    tools = [add, {"type": "function", "function": {"name": "f"}}, {"name": "g", "parameter_definitions": {}}]
    template = {"chat_template": "{{ tools | tojson }}", "tokenize": False}
    assert described(llm, tools) == json.loads(llm.tokenizer.apply_chat_template(CHAT, tools, **template))


def test_every_call_gives_its_options_to_the_template(llm):
    options = {"chat_template": "{{ tone }}{% for t in tools or [] %} {{ t.function.name }}{% endfor %}"}
    options["tone"] = "Be dry"
    streamed = llm.stream(CHAT, GREEDY, tools=[visit], chat_template_kwargs=options)
    assert "".join(streamed) == llm.generate("Be dry visit", GREEDY)[0].outputs[0].text
    assert llm.choose(CHAT, ["a", "b"], chat_template_kwargs=options) == llm.choose("Be dry", ["a", "b"])
    beams = BeamSearchParams(beam_width=2, max_tokens=2)
    assert llm.beam_search([CHAT], beams, chat_template_kwargs=options) == llm.beam_search("Be dry", beams)
    with pytest.raises(ValueError, match="enable_thinking would have no effect"):
        llm.choose("Hi", ["a"], chat_template_kwargs={"enable_thinking": False})


def test_an_argument_in_the_wrong_place_is_told_where_to_go(llm, tmp_path):
    with pytest.raises(ValueError, match=r"give a list of messages to LLM\.chat"):
        llm.generate(CHAT)
    with pytest.raises(TypeError, match=r"give it to LLM\.chat"):
        llm.generate([CHAT])
    with pytest.raises(TypeError, match=r"write SamplingParams\(guided_decoding="):
        llm.chat(CHAT, GuidedDecodingParams(regex="a"))
    with pytest.raises(TypeError, match=r"not the class Page; write GuidedDecodingParams\.from_type"):
        SamplingParams(guided_decoding=Page)
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        LLM(tmp_path / "missing")
