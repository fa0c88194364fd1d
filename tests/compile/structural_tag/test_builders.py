import functools
import json
import pickle

import jsonschema
import pydantic
import pytest

from guiderail import ConstraintError, GuidedDecodingParams, call_tools, think_then
from tests.compile.marked import END_THINK, END_TOOL_CALL, THINK, TOOL_CALL, check, compiler, outputs

CITY = {"properties": {"city": {"type": "string"}}, "required": ["city"], "additionalProperties": False}


class Sum(pydantic.BaseModel):
    terms: list[int]


TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Now.", "parameters": CITY}},
    {"type": "function", "name": "weather_map"},
    {"name": 'add "up"', "parameters": Sum},
]


def call(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


WEATHER, MAP, ADD = (
    call("weather", {"city": "Oslo"}),
    call("weather_map", {}),
    call('add "up"', {"terms": [1]}),
)
WRONG = [call("weather", {}), call("weather", 1), call("weather_map", {"a": 1}), call("other", {})]


@pytest.mark.parametrize(
    ("options", "accept", "reject"),
    [
        ({}, [WEATHER, f"{MAP}\n{ADD}", (TOOL_CALL, MAP[11:-12], END_TOOL_CALL)], ["", f"So {MAP}", *WRONG]),
        ({"parallel": False}, [ADD], [f"{MAP}\n{ADD}"]),
        ({"required": False}, ["", "No.", f"So {MAP} and {ADD}."], ["<tool_call>no", *WRONG]),
        (
            {"required": False, "begin": "", "end": "", "arguments_key": "parameters"},
            ['a {b} {"name": "weather_map", "parameters": {}}'],
            ['{"name": "x"}', '{"name":"x"}'],
        ),
        ({"disable_any_whitespace": True}, [WEATHER], [WEATHER.replace('"city"', ' "city"')]),
    ],
)
def test_call_tools(options, accept, reject):
    check(compiler().compile(call_tools(TOOLS, **options)), accept, reject)


def weather(city: str, days: int = 1):
    raise AssertionError("a tool is never called")


class McpTool(pydantic.BaseModel):
    name: str
    inputSchema: dict
    outputSchema: dict | None = None


@pytest.mark.parametrize(
    "tool",
    [
        weather,
        pydantic.create_model("weather", city=(str, ...)),
        {"name": "weather", "description": "Now.", "input_schema": CITY},
        {"type": "custom", "name": "weather", "input_schema": CITY},
        {"name": "weather", "inputSchema": CITY, "outputSchema": {"type": "array"}},
        McpTool(name="weather", inputSchema=CITY),
    ],
)
def test_each_form_of_tool(tool):
    extra = call("weather", {"city": "Oslo", "other": 1})
    check(compiler().compile(call_tools([tool])), [WEATHER], [*WRONG, extra, call("weather", {"city": 1})])


def test_a_string_cannot_hold_the_markers_of_a_call():
    cities = ["</tool_call>", "a<tool_call>"]
    machine = compiler().compile(call_tools(TOOLS))
    check(
        machine,
        [call("weather", {"city": "</b> tool_call>"})],
        [call("weather", {"city": city}) for city in cities],
    )


def test_a_tight_budget_gives_a_whole_valid_call():
    schemas = {"weather": CITY, "weather_map": {"const": {}}, 'add "up"': Sum.model_json_schema()}
    for text in outputs(compiler().compile(call_tools(TOOLS, parallel=False)), 20, spare=(0, 10, 40)):
        made = json.loads(text.removeprefix("<tool_call>").removesuffix("</tool_call>"))
        jsonschema.validate(made["arguments"], schemas[made["name"]])


@pytest.mark.parametrize(
    ("answer", "good", "bad"),
    [
        (GuidedDecodingParams(json=CITY), '{"city": "Oslo"}', "{}"),
        (GuidedDecodingParams(json=CITY, whitespace_pattern=""), '{"city":"Oslo"}', '{"city": "Oslo"}'),
        (GuidedDecodingParams(json_object=True), '{"a": []}', "[]"),
        (GuidedDecodingParams(regex=r"(?i)a\w"), "Aé", "x"),
        (GuidedDecodingParams(regex=r"(?a)\w"), "e", "é"),
        (GuidedDecodingParams(choice=["yes", "no"]), "no", "n"),
        (GuidedDecodingParams(grammar='start: "a"+'), "aa", "b"),
        (call_tools(TOOLS), WEATHER, WRONG[0]),
        (
            GuidedDecodingParams(
                structural_tag={"structures": [{"begin": "@", "schema": CITY, "end": ""}], "triggers": ["@"]}
            ),
            'a @{"city": ""}',
            "@{}",
        ),
        (None, "anything", None),
    ],
)
def test_think_then(answer, good, bad):
    params = pickle.loads(pickle.dumps(think_then(answer, max_tokens=3)))
    check(
        compiler().compile(params),
        accept=[(THINK, "abc", END_THINK, "\n\n", good), f"<think></think>{good}"],
        reject=[good, (THINK, "abcd", END_THINK, good), *([(THINK, END_THINK, bad)] if bad else [])],
    )


def test_a_thought_leaves_room_for_the_answer():
    machine = compiler().compile(think_then(GuidedDecodingParams(choice=["yes"]), begin=""))
    assert {text.partition("</think>")[2].strip() for text in outputs(machine, 12)} == {"yes"}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: call_tools([]), "tools: must not be empty"),
        (lambda: call_tools([TOOLS[0], TOOLS[0]]), "tools/1: another tool is already named 'weather'"),
        (lambda: call_tools([{"type": "web_search"}]), "tools/0/type: only function tools"),
        (lambda: call_tools([{"function": {}}]), "tools/0/function: the field 'name' is missing"),
        (lambda: call_tools([{"name": "a", "schema": CITY}]), "under 'parameters'"),
        (lambda: call_tools([{"name": "a", "inputSchema": CITY, "parameters": {}}]), "under both"),
        (lambda: call_tools([{"type": "custom", "name": "a"}]), "tools/0/type: only function tools"),
        (lambda: call_tools(TOOLS, style="qwen"), "the style 'qwen' is not known; those that are: json, "),
        (lambda: call_tools(TOOLS, style="gemma", begin=""), "has its own begin"),
        (lambda: call_tools(TOOLS, style="gemma"), "tools/2: the style 'gemma' cannot write the name"),
        (lambda: call_tools([functools.partial(weather, "Oslo")]), "tools/0: .* has no __name__"),
        (lambda: call_tools([{"name": "a", "parameters": 3}]), "tools/0/parameters: "),
        (lambda: call_tools([print]), "tools/0: "),
        (lambda: call_tools([list[int]]), "tools/0: .* has no named arguments"),
        (lambda: call_tools(["weather"]), "tools/0: must be an object"),
        (lambda: think_then(CITY), "answer must be a GuidedDecodingParams"),
        (lambda: think_then(max_tokens=-1), "max_tokens: must not be negative"),
        (lambda: think_then(end=""), "end must not be empty"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ConstraintError, match=message):
        build()


@pytest.mark.parametrize("style", ["json", "qwen_xml", "kimi", "harmony", "deepseek_v4"])
@pytest.mark.parametrize("wrap", [lambda params: params, think_then])
def test_a_fault_in_a_schema_names_its_tool(wrap, style):
    tools = [*TOOLS[:2], {"name": "find", "parameters": {"properties": {"a": {"type": "text"}}}}]
    with pytest.raises(ConstraintError, match=r'^tool "find": #/properties/a/type: must be'):
        compiler().compile(wrap(call_tools(tools, style=style)))


def test_parameters_that_are_bare_properties_are_warned_of():
    with pytest.warns(UserWarning, match=r"tools/0/parameters: .*go under 'properties'"):
        call_tools([{"name": "a", "parameters": CITY["properties"]}])
