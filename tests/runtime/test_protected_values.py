"""Careful finishing leaves a listed or formatted value whole, even one that is spelled as free text is."""

import json

import pytest

from guiderail import Compiler, GuidedDecodingParams, call_tools
from tests.runtime.scripted import Free, Script
from tests.runtime.test_careful import SMALL, TEXT, at_every_budget, completed, record

PHONE, NUMBER = TEXT | {"format": "phone"}, Free("+44 113")  # which the model would end if it had to


@pytest.fixture(scope="module")
def compiler():
    return Compiler(SMALL)


@pytest.mark.parametrize(
    ("schema", "wanted"),
    [
        (PHONE, NUMBER),
        (TEXT | {"pattern": ".*"}, NUMBER),
        ({"allOf": [PHONE, {"maxLength": 20}]}, NUMBER),
        (PHONE | {"not": {"const": "none"}}, NUMBER),
        ({"enum": [["a", "b", "c"], ["a"], []]}, ["a", "b", "c"]),
        ({"enum": [{"a": True, "b": 2}, {"a": True}]}, {"a": True, "b": 2}),
    ],
)
def test_in_json(compiler, schema, wanted):
    machine = compiler.compile(GuidedDecodingParams(json=record(note=TEXT, v=schema)))
    texts = completed(
        at_every_budget(machine, Script([{"note": Free("a note of some length"), "v": wanted}]))
    )
    assert len(texts) > 5
    assert [json.loads(text)["v"] for text in texts] == [wanted] * len(texts)


@pytest.mark.parametrize("schema", [PHONE, PHONE | {"maxLength": 20}])
def test_as_raw_text(compiler, schema):
    tools = [{"name": "f", "parameters": record(v=schema)}]
    machine = compiler.compile(call_tools(tools, style="qwen_3_coder", parallel=False))
    before, after = (
        b"<tool_call>\n<function=f>\n<parameter=v>\n",
        b"\n</parameter>\n</function>\n</tool_call>",
    )
    texts = completed(at_every_budget(machine, Script(before, NUMBER, after), least=50))
    assert texts
    assert all(NUMBER in text for text in texts)
