"""A loaded machine is the machine that was saved, and stands wherever a constraint does."""

import copy
import dataclasses
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import guiderail as g
from guiderail import ArtifactError, Compiler, Machine, Vocabulary
from guiderail import GuidedDecodingParams as Guided
from guiderail.compile.machine import compiled_of
from guiderail.compile.params import KINDS
from guiderail.compile.processors import Processor
from guiderail.compile.saving import spec_json, storage
from tests.compile.saving.machines import (
    EOS,
    NAMES,
    SPECS,
    STOP,
    TOKENS,
    VOCABULARY,
    allows,
    behaviour,
    compiled,
)

ROOT = Path(__file__).parents[3]
COMMITTED = [
    "free",
    "options",
    "unique",
    "json_object",
    "regex",
    "fsm",
    "choice",
    "gbnf",
    "lark",
    "tag",
    "processors",
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.machine"


def saved_bytes(machine, path):
    machine.save(path)
    return path.read_bytes()


@pytest.mark.parametrize("name", SPECS)
def test_a_loaded_machine_masks_boosts_and_saves_as_the_original(name, path):
    original = compiled(name)
    data = saved_bytes(original, path)
    loaded = Machine.load(str(path), VOCABULARY)
    assert compiled_of(loaded).spec == compiled_of(original).spec
    assert behaviour(loaded) == behaviour(original)
    assert saved_bytes(loaded, path) == data


@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.parametrize("name", COMMITTED)
def test_files_of_every_format_still_load(name, number):
    original = compiled(name)
    loaded = Machine.load(ROOT / f"tests/data/saved/{name}.{number}.machine", VOCABULARY)
    assert compiled_of(loaded).spec == compiled_of(original).spec
    assert behaviour(loaded) == behaviour(original)


def test_the_format_covers_every_field():
    def public_fields(kind):
        return {field.name for field in dataclasses.fields(kind) if not field.name.startswith("_")}

    assert public_fields(Guided) - {*KINDS, "backend"} == set(spec_json.OPTIONS)
    ours = [kind for kind in Processor.__subclasses__() if kind.__module__.startswith("guiderail")]
    assert {kind.__name__.removesuffix("LogitsProcessor"): public_fields(kind) for kind in ours} == {
        name: set(fields) for name, fields in spec_json.PROCESSOR_KINDS.items()
    }


def test_the_file_is_plain_safetensors(path):
    compiled("tree").save(path)
    with safe_open(path, "np") as file:
        assert file.metadata() == {"format": "guiderail-machine/2"}
        assert b'"kind":"json"' in file.get_tensor("manifest").tobytes()


def test_the_bytes_do_not_depend_on_what_the_compiler_has_seen(path):
    used = Compiler(VOCABULARY)
    for name in reversed(SPECS):
        behaviour(compiled(name, used), walks=2)
    for name in SPECS:
        assert saved_bytes(compiled(name, used), path) == saved_bytes(compiled(name), path), name


def test_the_bytes_do_not_depend_on_the_process(tmp_path, path):
    script = "import sys; from tests.compile.saving.machines import *\n"
    script += "for name in SPECS: compiled(name).save(f'{sys.argv[1]}/{name}')"
    environment = {**os.environ, "PYTHONHASHSEED": "12345"}
    subprocess.run([sys.executable, "-c", script, tmp_path], cwd=ROOT, env=environment, check=True)
    for name in SPECS:
        assert (tmp_path / name).read_bytes() == saved_bytes(compiled(name), path), name


def test_equal_specs_are_saved_alike(path):
    def save(lenient, factor, zero):
        cite = g.CiteFromPromptLogitsProcessor(None, factor, conditional_boost_factor=zero)
        return saved_bytes(Compiler(VOCABULARY).compile(Guided(regex="a", lenient=lenient), [cite]), path)

    assert save(True, 2.0, 0.0) == save(1, 2, -0.0) == save(np.True_, np.float32(2), 0)


def test_a_schema_keeps_its_key_order_and_its_digits(path):
    schema = '{"properties": {"b": {"const": 0.10000000000000000001}, "a": {}}, "required": ["a", "b"]}'
    Compiler(VOCABULARY).compile(Guided(json=schema)).save(path)
    machine = Machine.load(path, VOCABULARY)
    assert allows(machine, '{"b":0.10000000000000000001,"a":1}')
    assert not allows(machine, '{"b":0.1,"a":1}')
    assert not allows(machine, '{"a":1,"b":0.10000000000000000001}')


def test_a_real_vocabulary(llama3, path):
    original = Compiler(llama3).compile(*SPECS["tree"])
    original.save(path)
    assert behaviour(Machine.load(path, llama3), 1, 10) == behaviour(original, 1, 10)


def test_loads_for_one_vocabulary_share_a_compiler(path):
    lexicons = set()
    for name in ("tree", "regex"):
        compiled(name).save(path)
        lexicons.add(compiled_of(Machine.load(path, VOCABULARY)).automaton.lexicon)
    assert len(lexicons) == 1


def test_a_machine_takes_further_processors_and_stop_ids(path):
    compiled("regex").save(path)
    loaded, last = Machine.load(path, VOCABULARY), g.ForceLastPhraseLogitsProcessor("12", None)
    compiler = Compiler(VOCABULARY)
    assert compiler.compile(loaded) is loaded
    direct = Compiler(VOCABULARY).compile(SPECS["regex"][0], [last], [STOP, ord("!"), ord("?")])
    extended = compiler.compile(loaded, [last], [ord("?"), EOS, STOP])
    assert behaviour(extended) == behaviour(direct)
    assert [allows(extended, text) for text in ("ab12", "ab13")] == [True, False]
    assert allows(loaded, "ab13")


def test_a_machine_moves_to_a_host_with_other_padding_and_eos_ids():
    host = Vocabulary([*TOKENS, *[None] * 40], [EOS, ord("~")], NAMES)
    moved = Compiler(host).compile(compiled("processors"))
    assert moved.vocabulary is host
    assert behaviour(moved) == behaviour(Compiler(host).compile(*SPECS["processors"]))


@pytest.mark.parametrize(
    ("tokens", "names", "message"),
    [
        ([TOKENS[1], TOKENS[0], *TOKENS[2:]], NAMES, "token 0 is"),
        ([*TOKENS, b"more"], NAMES, "special or unused, and this one's is b'more'"),
        (TOKENS, {"<eos>": EOS}, "is named '<think>'"),
    ],
)
def test_a_machine_does_not_move_to_another_tokenizer(tokens, names, message):
    with pytest.raises(ArtifactError, match=message):
        Compiler(Vocabulary(tokens, [EOS], names)).compile(compiled("tree"))


@pytest.mark.parametrize("name", ["fsm", "processors"])
def test_a_machine_is_copied_and_pickled_like_a_constraint(name):
    machine = compiled(name)
    assert copy.deepcopy(machine) is machine
    assert behaviour(pickle.loads(pickle.dumps(machine))) == behaviour(machine)


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_failed_save_keeps_the_old_file_and_leaves_nothing(path, monkeypatch, step):
    def fail(*_):
        raise OSError(28, "No space left on device")

    data = saved_bytes(compiled("tree"), path)
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(OSError, match=r"No space left.*saved\.machine"):
        compiled("regex").save(path)
    assert path.read_bytes() == data
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_links_and_permissions(path, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(path)
    path.touch(0o640)
    compiled("tree").save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert storage.read(path).spec.guided == SPECS["tree"][0]


def test_a_pipe_is_written_to_and_not_replaced(path, tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    compiled("tree").save(pipe)
    reader.join(60)
    assert received == [saved_bytes(compiled("tree"), path)]
    assert pipe.is_fifo()


def test_paths_that_cannot_be_used_raise_what_open_would(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/file"):
        compiled("tree").save(tmp_path / "absent" / "file")
    with pytest.raises(IsADirectoryError):
        compiled("tree").save(tmp_path)
    with pytest.raises(FileNotFoundError):
        Machine.load(tmp_path / "absent", VOCABULARY)
