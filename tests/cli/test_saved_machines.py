"""`compile`, `inspect` and `generate --machine`, and a loaded machine on each host."""

import json
import re

import jsonschema
import pytest
from click.testing import CliRunner

import guiderail as g
from guiderail import GuidedDecodingParams as Guided
from guiderail.cli import main
from guiderail.compile.machine import compiled_of
from guiderail.compile.saving import storage
from guiderail.integrations.transformers import LogitsProcessor
from tests.compile.saving import machines
from tests.engine.models import tiny_model

SCHEMA = {
    "properties": {"a": {"enum": [1, 2]}},
    "type": "object",
    "required": ["a"],
    "additionalProperties": False,
}


def run(*args):
    return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


@pytest.fixture(scope="module")
def model(smollm_tokenizer, tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny")
    tiny_model().save_pretrained(path)
    smollm_tokenizer.save_pretrained(path)
    return path


@pytest.fixture(scope="module")
def vocabulary(model):
    return g.Vocabulary.from_pretrained(model)


@pytest.fixture
def compile_here(tmp_path, monkeypatch):
    """Runs `compile` in an empty folder, for a model that has the tiny vocabulary."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(g.Vocabulary, "from_pretrained", lambda _: machines.VOCABULARY)
    return lambda *args: run("compile", "--model", "tiny", *args)


def facts(path):
    result = run("inspect", path)
    assert result.exit_code == 0
    return {line[:17].strip(): line[17:] for line in result.stdout.partition("\n\n")[0].splitlines()}


def test_compile_then_generate(model, vocabulary, tmp_path):
    schema, path = tmp_path / "schema.json", tmp_path / "a.machine"
    schema.write_text(json.dumps(SCHEMA))
    assert run("compile", "--model", model, "--json", schema, "-o", path).exit_code == 0
    g.Compiler(vocabulary).compile(Guided(json=schema.read_text())).save(tmp_path / "b.machine")
    assert path.read_bytes() == (tmp_path / "b.machine").read_bytes()
    result = run("generate", "--model", model, "--machine", path, "--max-tokens", 12, "Hello")
    jsonschema.validate(json.loads(result.stdout), SCHEMA)


def test_generate_refuses_a_machine_that_does_not_fit(model, tmp_path):
    machines.compiled("tree").save(tmp_path / "other")
    for args, message in [
        (["--machine", tmp_path / "other"], "another vocabulary"),
        (["--machine", tmp_path / "absent"], "absent: No such file"),
        (["--machine", tmp_path / "other", "--key-order", "any"], "leave out --key-order"),
        ([], "--structural-tag, --machine"),
    ]:
        result = run("generate", "--model", model, *args, "Hello")
        assert result.exit_code == 2
        assert message in result.stderr


def test_a_loaded_machine_on_the_engine(model, vocabulary, tmp_path):
    stop, guided = vocabulary.tokens.index(b"!"), Guided(regex="[a-c]{3,6}")
    g.Compiler(vocabulary).compile(guided, stop_token_ids=[stop]).save(tmp_path / "file")
    machine, llm = g.Machine.load(tmp_path / "file", vocabulary), g.LLM(model, device="cpu")
    options = {
        "seed": 1,
        "logits_processors": [g.ForceLastPhraseLogitsProcessor("cab", None)],
        "logit_bias": {stop: 50},
    }
    loaded, direct = (
        llm.generate("Hello", params, use_tqdm=False)[0].outputs[0]
        for params in (
            g.SamplingParams(guided_decoding=machine, **options),
            g.SamplingParams(guided_decoding=guided, stop_token_ids=[stop], **options),
        )
    )
    assert loaded == direct
    assert loaded.stop_reason == stop
    assert "cab" in loaded.text
    (beams,) = llm.beam_search("Hello", g.BeamSearchParams(2, 8, guided_decoding=machine))
    assert [bool(re.search("[a-c]{3,6}$", beam.text)) for beam in beams.sequences] == [True, True]


def test_a_loaded_machine_in_transformers(vocabulary, smollm_tokenizer, tmp_path):
    stop = vocabulary.tokens.index(b"!")
    g.Compiler(vocabulary).compile(Guided(regex="[a-c]{3,6}"), stop_token_ids=[stop]).save(tmp_path / "file")
    processor = LogitsProcessor(smollm_tokenizer, g.Machine.load(tmp_path / "file", vocabulary))
    options = {
        **smollm_tokenizer("Hello", return_tensors="pt"),
        "logits_processor": [processor],
        "max_new_tokens": 9,
    }
    output = tiny_model().generate(**options, eos_token_id=[*vocabulary.eos_token_ids, stop])
    assert re.fullmatch(b"Hello[a-c]{3,6}", vocabulary.decode(output[0, :-1].tolist()))
    with pytest.raises(ValueError, match=rf"stops at ids \[{stop}\]; add them"):
        tiny_model().generate(**options)


def test_compile_takes_many_specs(compile_here, tmp_path):
    (tmp_path / "a.schema.json").write_text(json.dumps(SCHEMA))
    (tmp_path / "b.yaml").write_text("type: boolean")
    (tmp_path / "c.gbnf").write_text('root ::= "c"+')
    flags = "--json a.schema.json b.yaml --grammar c.gbnf --regex x --regex y"
    flags += " --key-order any --choice p q -o out/all"
    assert compile_here(*flags.split()).exit_code == 0
    texts = {"a.schema": '{"a":1}', "b": "true", "c": "cc", "regex-1": "x", "regex-2": "y", "choice": "q"}
    assert {path.stem for path in (tmp_path / "out/all").iterdir()} == set(texts)
    for name, own in texts.items():
        machine = g.Machine.load(f"out/all/{name}.machine", machines.VOCABULARY)
        assert [text for text in texts.values() if machines.allows(machine, text)] == [own]
        assert compiled_of(machine).spec.guided.key_order == "any"


def test_the_last_choice_is_a_choice(compile_here):
    assert compile_here("-o", "file", "--choice", "p", "q", "r").exit_code == 0
    assert storage.read("file").spec.guided.choice == ("p", "q", "r")


def test_a_broken_spec_stops_no_other(compile_here, tmp_path):
    (tmp_path / "broken.json").write_text('{\n"type": }')
    (tmp_path / "wrong.json").write_text('{\n\n"type": "text"}')
    (tmp_path / "good.json").write_text("{}")
    result = compile_here(
        "--json", "broken.json", "absent.json", "wrong.json", "good.json", "--regex", "(", "-o", "out"
    )
    assert result.exit_code == 2
    for part in ("broken.json:2", "absent.json: No such", "wrong.json:3", "regex-1: ", "4 of 5 specs failed"):
        assert part in result.stderr
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["good.machine"]


def test_compile_warns_of_what_leniency_skipped(compile_here, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"type": "string", "pattern": r"(a)\1"}))
    result = compile_here("--json", "a.json", "--lenient", "-o", "a.machine")
    assert result.exit_code == 0
    assert re.match("Warning: a.json: .*/pattern", result.stderr, re.DOTALL)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--json a.json A.yaml -o out", "a.json and A.yaml would both be saved as"),
        ("--json a.json -o ./a.json", "is a spec, which saving would overwrite"),
        ("--regex a --regex b -o a.json", "is a file, but 2 machines need a folder"),
        ("--regex a -o a.json/x", "cannot write a.json/x"),
        ("-o out", "give at least one of --json"),
    ],
)
def test_compile_refuses_and_loses_nothing(compile_here, tmp_path, flags, message):
    (tmp_path / "a.json").write_text("{}")
    result = compile_here(*flags.split())
    assert result.exit_code == 2
    assert message in result.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.json": "{}"}


def test_compile_refuses_a_folder_with_no_tokenizer(tmp_path):
    result = run("compile", "--model", tmp_path, "--json-object", "-o", tmp_path / "file")
    assert result.exit_code == 2
    assert "cannot load the tokenizer" in result.stderr


@pytest.mark.parametrize("name", machines.SPECS)
def test_inspect_shows_an_output_and_a_budget_that_hold(name, tmp_path):
    machine, path = machines.compiled(name), tmp_path / "file"
    machine.save(path)
    shown = facts(path)
    assert shown["file"] == f"{path.stat().st_size:,} bytes"
    assert machines.allows(
        machine, shown["shortest output"].replace("(empty)", "").replace("‹token <think>›", "<think>")
    )
    least = int(shown["least max_tokens"].partition(",")[0])
    g.Runtime(machines.VOCABULARY).add(machine, max_tokens=least)
    with pytest.raises(g.ConstraintError):
        g.Runtime(machines.VOCABULARY).add(machine, max_tokens=least - 1)


def test_inspect_cuts_a_long_output_short(tmp_path):
    g.Compiler(machines.VOCABULARY).compile(Guided(regex="\x1b{1000}")).save(tmp_path / "file")
    assert facts(tmp_path / "file")["shortest output"] == r"\x1b" * 400 + "…"


def test_inspect_needs_no_model_for_a_grammar_that_names_tokens(tmp_path):
    vocabulary = g.Vocabulary([*machines.TOKENS, b"<plain>"], [machines.EOS], machines.NAMES)
    g.Compiler(vocabulary).compile(Guided(grammar='root ::= <think> "a" <plain> <[97]>')).save(
        tmp_path / "file"
    )
    assert facts(tmp_path / "file")["shortest output"] == "‹token <think>›a<plain>‹token 97›"


def test_inspect_refuses_what_is_no_machine(tmp_path):
    (tmp_path / "a.json").write_text("{}")
    for name, message in [
        ("a.json", "not a saved machine"),
        ("absent", "No such file"),
        (".", "is a directory"),
    ]:
        result = run("inspect", tmp_path / name)
        assert result.exit_code == 2
        assert message in result.stderr


def test_inspect_tells_resident_from_streamed(tmp_path):
    path = tmp_path / "file"
    machines.compiled("processors").save(path)
    assert facts(path)["on a GPU"] == "streamed: TriggerPhraseLogitsProcessor runs on the host"
    machines.compiled("tree").save(path)
    assert facts(path)["on a GPU"] == "resident"
    assert re.fullmatch(r"[\d,]+ states, [\d,]+ edges, [\d,]+ bytes", facts(path)["tables"])
    machines.rewrite(path, lambda manifest, _: manifest["build"].update(version="another"))
    assert facts(path)["tables"].endswith("will be rebuilt")
    assert run("inspect", "--dot", path).stdout == run("inspect", path).stdout.partition("\n\n")[2]


def test_a_tokenizer_with_code_of_its_own_is_read_only_if_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    (tmp_path / "modules/transformers_modules").mkdir(parents=True)
    (tmp_path / "own.py").write_text(
        "import transformers\nclass ByT5Tokenizer(transformers.ByT5Tokenizer): ...\n"
    )
    settings = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.ByT5Tokenizer", None]}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    command = "compile", "--model", tmp_path, "--regex", "a+", "-o", tmp_path / "a.machine"
    assert "cannot load the tokenizer" in run(*command).stderr
    assert run(*command, "--trust-remote-code", "--revision", "main").exit_code == 0
    vocabulary = g.Vocabulary.from_pretrained(tmp_path, trust_remote_code=True)
    assert g.Machine.load(tmp_path / "a.machine", vocabulary).vocabulary.size == 384
