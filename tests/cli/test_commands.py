import json
import runpy
from pathlib import Path

import jsonschema
import pytest
from click.testing import CliRunner

import guiderail
from guiderail.cli import main
from tests.conftest import SMOLLM

PERSON = Path(__file__).parents[2] / "examples" / "person.schema.json"
ADA = '{"name": "Ada", "birth_year": 1815, "city": "London", "field": "mathematics"}'


def run(*args, input=None):
    return CliRunner().invoke(main, list(map(str, args)), input=input, catch_exceptions=False)


@pytest.mark.parametrize(
    "args",
    [
        ["--json", PERSON, ADA],
        ["--json-object", '{"a": [1, {}]}'],
        ["--regex", r"-?\d+", "-15"],
        ["--regex", "", ""],
        ["--choice", "yes", "no", "no"],
        ["--choice", "-1", "0", "1", "--", "1"],
        ["no", "--choice", "yes", "no"],
        ["--choice", "a", "--choice", "b", "b"],
    ],
)
def test_check_allows(args):
    result = run("check", *args)
    assert (result.exit_code, result.output) == (0, "allowed\n")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--choice", "yes", "no", "maybe"], "line 1, column 1: found 'm', expected 'no' or 'yes'"),
        (["--choice", "東京", "東北", "東海"], "line 1, column 2: found '海', expected '京' or '北'"),
        (
            ["--regex", r"a\n[0-9]+", "a\n1x"],
            "line 2, column 2: found 'x', expected '0' to '9' or the end of",
        ),
        (["--regex", "abc", "a"], "line 1, column 2: found the end of the text, expected 'bc'"),
        (["--regex", "[é-ӿ]", "e"], "line 1, column 1: found 'e', expected certain characters beyond ASCII"),
        (
            ["--json", PERSON, ADA.replace("mathe", "mothe")],
            "line 1, column 66: found 'o', expected 'athematics\"'",
        ),
    ],
)
def test_check_says_where_and_what_was_expected(args, message):
    result = run("check", *args)
    assert result.exit_code == 1
    assert result.output.startswith(message)


def test_check_takes_a_structural_tag(tmp_path):
    file = tmp_path / "tag.yaml"
    file.write_text("triggers: ['@']\nstructures:\n- begin: '@n'\n  schema: {type: integer}\n  end: .")
    assert [run("check", "--structural-tag", file, text).exit_code for text in ("a @n1. b", "@nx.")] == [0, 1]
    file.write_text(file.read_text().replace("integer", "whole"))
    assert f"{file}:4: #/structures/0/schema/type: " in run("check", "--structural-tag", file, "a").stderr


def test_check_says_when_only_the_order_of_keys_is_wrong():
    backwards = json.dumps(dict(reversed(json.loads(ADA).items())))
    result = run("check", "--json", PERSON, backwards)
    assert result.exit_code == 1
    assert "--key-order any" in result.output
    assert "--key-order" not in run("check", "--json", PERSON, backwards.replace("1815", "true")).output


def test_check_does_not_take_a_misspelt_flag_for_its_text():
    result = run("check", "--regex", ".*", "--lenent")
    assert result.exit_code == 2
    assert "--lenient" in result.stderr
    assert run("check", "--regex", ".*", "--", "--lenent").exit_code == 0


def test_check_points_at_the_fault():
    assert run("check", "--regex", r"a\t+", "a\tb").output.splitlines()[1:] == ["  a\\tb", "     ^"]


@pytest.mark.parametrize(
    ("pattern", "data", "code"),
    [("ab", b"ab\n", 0), ("ab\n", b"ab\n", 0), ("ab", b"ab\n\n", 1), ("é", "é\r\n".encode("utf-16"), 0)],
)
def test_check_reads_standard_input(pattern, data, code):
    assert run("check", "--regex", pattern, "-", input=data).exit_code == code


@pytest.mark.parametrize("command", [["check"], ["generate", "--model", "never-loaded"]])
@pytest.mark.parametrize(
    ("flag", "name", "content", "place"),
    [
        ("--json", "s.json", '{"properties": {\n"a": {\n"type": "text"}}}', ":3: #/properties/a/type: "),
        ("--json", "s.yaml", "type: string\n\npattern: '('", ":3: #/pattern: "),
        ("--json", "s.json", '{\n"type" "string"}', ":2:8: "),
        ("--grammar", "g.gbnf", 'root ::= a\r\na ::= "x" b', ":2:11: 'b' is not defined"),
        ("--grammar", "g.lark", 'start: a\n\na: "(" a', ":3:1: the rule 'a' derives no text"),
        ("--json", "missing.json", None, ": No such file"),
    ],
)
def test_a_broken_spec_gives_file_and_line(tmp_path, command, flag, name, content, place):
    if content:
        (tmp_path / name).write_bytes(content.encode())
    result = run(*command, flag, tmp_path / name, "text")
    assert result.exit_code == 2
    assert result.stderr.startswith(f"Error: {tmp_path / name}{place}")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["text"], "give exactly one of --json"),
        (["--regex", "a", "--json-object", "text"], "give exactly one of --json"),
        (["--regex", "a", "--regex", "b", "text"], "give --regex only once"),
        (["--regex", r"(a)\1", "text"], "column 4"),
        (["--choice", "a"], "Missing argument"),
    ],
)
def test_bad_flags_are_refused(args, message):
    result = run("check", *args)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.model
def test_generate_prints_valid_json():
    result = run("generate", "--model", SMOLLM, "--json", PERSON, "Describe Ada Lovelace as JSON.")
    assert result.exit_code == 0
    jsonschema.validate(json.loads(result.stdout), json.loads(PERSON.read_text()))


@pytest.mark.model
def test_generate_answers_each_prompt_in_order():
    prompts = ["The capital of France is", "The capital of Italy is"]
    result = run("generate", "--choice", " Rome", " Paris", "--model", SMOLLM, "--raw", "--jsonl", *prompts)
    assert list(map(json.loads, result.stdout.splitlines())) == [
        {"prompt": prompts[0], "text": " Paris", "finish_reason": "stop"},
        {"prompt": prompts[1], "text": " Rome", "finish_reason": "stop"},
    ]


@pytest.mark.model
@pytest.mark.parametrize(
    ("name", "grammar"),
    [
        ("g.gbnf", 'root ::= "a" <|im_start|> "b"'),
        ("g.gbnf", 'root ::= "a" Token(1000) "b"'),
        ("g.lark", 'start: "a" <[1000]> "b"'),
    ],
)
def test_generate_takes_a_grammar_that_names_a_token(name, grammar, smollm, monkeypatch, tmp_path):
    monkeypatch.setattr("guiderail.LLM", lambda *_, **__: smollm)
    (tmp_path / name).write_text(grammar)
    result = run("generate", "--model", SMOLLM, "--grammar", tmp_path / name, "Hi")
    assert (result.exit_code, result.stdout[0], result.stdout[-2:]) == (0, "a", "b\n")


def test_generate_refuses_a_folder_with_no_model(tmp_path):
    result = run("generate", "--model", tmp_path, "--json-object", "prompt")
    assert result.exit_code == 2
    assert "cannot load the model" in result.stderr


@pytest.mark.parametrize("command", ["generate", "choose"])
def test_hub_flags_reach_the_model(command, monkeypatch):
    def refuse(model, *, revision, trust_remote_code, **_):
        raise OSError(f"asked for {revision}, {trust_remote_code}")

    monkeypatch.setattr("guiderail.LLM", refuse)
    result = run(command, "--model", "m", "--choice", "a", "--revision", "v2", "--trust-remote-code", "Hi")
    assert "asked for v2, True" in result.stderr


def test_the_package_runs_as_a_module(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["-m", "--help"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module("guiderail", run_name="__main__")
    assert capsys.readouterr().out.startswith("Usage: guiderail ")


@pytest.mark.model
def test_generate_says_what_the_limit_did(smollm, monkeypatch):
    monkeypatch.setattr("guiderail.LLM", lambda *_, **__: smollm)
    command = (
        "generate",
        "--model",
        SMOLLM,
        "--raw",
        "--regex",
        " [0-9]+",
        "The Second World War ended in",
    )
    steered = {"text": " 19", "finish_reason": "length", "steered_at": 3, "steered_fields": []}
    assert json.loads(run(*command, "--max-tokens", 4, "--jsonl").stdout) == {
        "prompt": command[-1],
        **steered,
    }
    result = run(*command, "--max-tokens", 4, "--finish", "never")
    assert result.stdout == " 194\n"
    assert "Warning: output 1 reached --max-tokens" in result.stderr


@pytest.mark.model
def test_choose_prints_the_likeliest_option(smollm, monkeypatch, tmp_path):
    monkeypatch.setattr("guiderail.LLM", lambda *_, **__: smollm)
    (tmp_path / "more.txt").write_bytes("Buenos Aires\r\n\r\nSão Paulo\r\n".encode("utf-16"))
    command = (
        "choose",
        "--model",
        SMOLLM,
        "--choice",
        "Rome",
        "Paris",
        "--choice-file",
        tmp_path / "more.txt",
    )
    prompts = ["The capital of France is", "The capital of Argentina is"]
    assert run(*command, "--raw", *prompts).stdout == "Paris\nBuenos Aires\n"
    expected = smollm.choose(
        [{"role": "user", "content": "Italy?"}], ["Rome", "Paris", "Buenos Aires", "São Paulo"]
    )
    assert json.loads(run(*command, "--jsonl", "Italy?").stdout) == {"prompt": "Italy?", **vars(expected[0])}


@pytest.mark.parametrize(
    ("args", "message"),
    [([], "give the options with --choice"), (["--choice-file", "absent"], "No such file")],
)
def test_choose_needs_options(args, message):
    result = run("choose", "--model", "never-loaded", *args, "prompt")
    assert result.exit_code == 2
    assert message in result.stderr


def test_the_version_is_the_one_that_the_package_is_built_with():
    config = pytest.importorskip("setuptools.config.pyprojecttoml")
    built = config.read_configuration(Path(__file__).parents[2] / "pyproject.toml")["project"]["version"]
    assert built == guiderail.__version__
    assert run("--version").output.endswith(f"version {built}\n")
