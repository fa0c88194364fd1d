"""Runs every example on the real model, and checks what it prints."""

import json
import re
import runpy
from pathlib import Path

import jsonschema
import pytest

import guiderail

EXAMPLES = Path(__file__).parents[1] / "examples"
PATTERNS = {
    "custom_processor": r"[^eE]{10,}",
    "guided_beam_search": r"-\S+ July 20, 1969(\n-\S+ \w+ \d+, 19\d\d){2}",
    "length_control": r"(?s).{40,400}[.!?]",
    "multiple_choice": r"4",
    "per_prompt_sampling": r".* ended in 1945\n.* sky is blue(\nMy favourite food is[^.\n]+){2}",
    "three_processors": r"(?s).*bamboo.*\n\nReferences:.*",
    "transformers_generate": r"The IP address of localhost is \d+\.\d+\.\d+\.\d+",
}


@pytest.fixture
def run(smollm, monkeypatch, capsys):
    def already_loaded(name):
        assert name == smollm.tokenizer.name_or_path
        return smollm

    def run(name):
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out.strip()

    monkeypatch.setattr(guiderail, "LLM", already_loaded)
    return run


@pytest.mark.parametrize("name", PATTERNS)
def test_example(run, name):
    assert re.fullmatch(PATTERNS[name], run(name))


def test_person(run):
    schema = json.loads((EXAMPLES / "person.schema.json").read_text(encoding="utf-8"))
    jsonschema.validate(json.loads(run("person")), schema)


def test_sql_query(run):
    query, rows = run("sql_query").splitlines()
    assert re.fullmatch(r"SELECT .+ FROM cities WHERE .*(?i:'Japan').*;", query)
    assert "Osaka" in rows


def test_tool_call(run):
    call = re.fullmatch(r"(?s)<think>.*</think>\s*<tool_call>\n(.*)\n</tool_call>", run("tool_call"))[1]
    assert json.loads(call) == {"name": "get_weather", "arguments": {"city": "Paris"}}
