"""Damaged, foreign, newer and mismatched files raise ArtifactError, and nothing else."""

import json
import pickle
import random
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from guiderail import ArtifactError, Compiler, GuidedDecodingParams, Limits, Machine, Vocabulary
from guiderail.compile.saving import container
from tests.compile.saving.machines import (
    EOS,
    NAMES,
    SPECS,
    STOP,
    THINK,
    TOKENS,
    VOCABULARY,
    compiled,
    rewrite,
)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "saved.machine"
    compiled("choice").save(path)
    return path


def refusal(path, vocabulary=VOCABULARY):
    with pytest.raises(ArtifactError) as caught:
        Machine.load(path, vocabulary)
    assert str(caught.value).startswith(f"{path}: ")
    return str(caught.value)


def test_a_flipped_bit_is_noticed_in_every_byte(path):
    data, rng = path.read_bytes(), random.Random(0)
    for place in range(len(data)):
        path.write_bytes(data[:place] + bytes([data[place] ^ 1 << rng.randrange(8)]) + data[place + 1 :])
        refusal(path)


def test_a_flipped_bit_is_noticed_in_the_first_format(path):
    data, rng = (Path(__file__).parents[2] / "data/saved/choice.1.machine").read_bytes(), random.Random(0)
    for place in range(0, len(data), 3):
        path.write_bytes(data[:place] + bytes([data[place] ^ 1 << rng.randrange(8)]) + data[place + 1 :])
        refusal(path)


@pytest.mark.parametrize(
    "entry",
    [
        {"dtype": "F16"},
        {"dtype": []},
        {"shape": [2**70]},
        {"shape": [-1, -4]},
        {"shape": "a"},
        {"data_offsets": [-4, 0]},
        {"data_offsets": [0.5, 4.5]},
        {"data_offsets": None},
    ],
    ids=str,
)
def test_a_malformed_header_under_a_good_checksum(path, entry):
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    entries = json.loads(data[8:end])
    entries["snapshot/first"] |= entry
    text = json.dumps(entries).encode()
    header, rest = len(text).to_bytes(8, "little") + text, data[end + 4 :]
    checksum = zlib.crc32(
        header + rest[: entries["snapshot/texts"]["data_offsets"][1] - 4]
    )  # the head's last array
    path.write_bytes(header + checksum.to_bytes(4, "little") + rest)
    assert "its arrays cannot be read" in refusal(path)


def test_a_file_cut_short_or_added_to(path):
    data = path.read_bytes()
    for length in range(0, len(data), 7):
        path.write_bytes(data[:length])
        assert "cut short" in refusal(path) or length < 64
    path.write_bytes(data + b"\n")
    assert "checksum" in refusal(path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b'{"type": "object"}', "not a saved machine"),
        (pickle.dumps({"tables": [1, 2]}), "not a saved machine"),
        (b"\xff" * 100, "not a saved machine"),
        ((100_000).to_bytes(8, "little") + b"[" * 100_000, "not a saved machine"),
        (safetensors.numpy.save({"weight": np.ones(3)}), "other tensors"),
        (safetensors.numpy.save({"weight": np.ones(3)}, {"format": "pt"}), "other tensors"),
        (safetensors.numpy.save({}, {"format": "guiderail-machine/1"}), "no checksum"),
        (container.pack({}), "no manifest"),
        (container.pack({"manifest": np.full(100_000, ord("["), np.uint8)}), "damaged: manifest"),
    ],
    ids=range(10),
)
def test_a_foreign_file(path, data, message):
    path.write_bytes(data)
    assert message in refusal(path)


def test_a_newer_format(path):
    path.write_bytes(path.read_bytes().replace(b"guiderail-machine/2", b"guiderail-machine/3"))
    assert "format 3, which is newer than this release's 2; upgrade" in refusal(path)


@pytest.mark.parametrize(
    ("vocabulary", "message"),
    [
        (Vocabulary([*TOKENS, None], [EOS], NAMES), "274 tokens, padding included, and this one has 275"),
        (Vocabulary(TOKENS, [EOS, STOP], NAMES), "EOS ids are [271], and this one's [271, 273]"),
        (Vocabulary([TOKENS[1], TOKENS[0], *TOKENS[2:]], [EOS], NAMES), "other texts"),
        (Vocabulary([b"\0\1", None, *TOKENS[2:]], [EOS], NAMES), "other texts"),  # the same bytes, joined
        (Vocabulary(TOKENS, [EOS], {**NAMES, "<think>": STOP}), f"'<think>' at id {THINK}"),
    ],
)
def test_another_vocabulary(path, vocabulary, message):
    assert message in refusal(path, vocabulary)


def test_an_equal_vocabulary_is_no_other(path):
    first, second = Vocabulary(TOKENS, [EOS, STOP], NAMES), Vocabulary(TOKENS, [STOP, EOS], NAMES)
    Compiler(first).compile(*SPECS["tree"]).save(path)
    assert Machine.load(path, second).vocabulary is second


def test_loading_keeps_to_the_limits_that_it_is_given(path):
    schema = {"type": "string", "pattern": "^a.*b$", "minLength": 9}
    Compiler(VOCABULARY).compile(GuidedDecodingParams(json=schema)).save(path)
    with pytest.raises(ArtifactError, match="product_terms"):
        Machine.load(path, VOCABULARY, limits=Limits(product_terms=3))


def test_something_that_is_no_vocabulary(path):
    with pytest.raises(TypeError, match="takes a Vocabulary, not str"):
        Machine.load(path, "gpt2")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda spec: spec.update(forbid=["x"]), "spec: 'forbid' is no known field"),
        (lambda spec: spec.pop("processors"), "spec: processors is missing"),
        (lambda spec: spec.update(stop_token_ids=[9999]), "has id 9999, outside the vocabulary"),
        (lambda spec: spec["constraint"].update(kind="xml"), "constraint: expected a kind among json"),
        (lambda spec: spec["constraint"].update(lenient="no"), "lenient: expected true or false, not 'no'"),
        (lambda spec: spec["constraint"].update(kind="regex", source="("), "its spec cannot be compiled"),
        (lambda spec: spec["processors"][0].update(choices=[]), "choices must be a list of strings"),
    ],
)
def test_a_malformed_spec_under_a_good_checksum(path, change, message):
    rewrite(path, lambda manifest, _: (change(manifest["spec"]), manifest["build"].update(version="another")))
    assert message in refusal(path)


def places(value):
    """Every (container, key) within a JSON value."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


ODD_VALUES = [None, True, -1, 0, 3, 2**31, 10**400, 0.5, float("nan"), "", "inf", "\ud800", "{", [], [[]], {}]


@pytest.mark.parametrize("name", SPECS)
def test_fuzzed_manifests_load_or_are_refused(path, name):
    rng, refused = random.Random(name), 0
    compiled(name).save(path)
    data = path.read_bytes()

    def mutate(manifest, _):
        holder, key = rng.choice(list(places(manifest)))
        if rng.random() < 0.2:
            del holder[key]
        else:
            holder[key] = rng.choice(ODD_VALUES)

    for _ in range(120):
        path.write_bytes(data)
        rewrite(path, mutate)
        refused += 1
        with suppress(ArtifactError):
            machine = Machine.load(path, VOCABULARY)
            mask = np.zeros((VOCABULARY.size + 31) // 32, np.int32)
            machine.fill_bitmask(machine.start, mask)
            assert mask.any()
            refused -= 1
    assert refused > 60
