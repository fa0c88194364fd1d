"""What an earlier release pickled still loads, and behaves as the same object made today does."""

import pickle
from dataclasses import replace
from pathlib import Path

import pytest

import guiderail as g
from tests import pickles
from tests.compile.saving.machines import VOCABULARY, behaviour


@pytest.fixture(
    params=sorted((Path(__file__).parent / "data" / "pickles").iterdir()), ids=lambda path: path.name
)
def load(request):
    return lambda name: pickle.loads((request.param / f"{name}.pickle").read_bytes())


def pairs(load, make):
    loaded, fresh = load(make.__name__), make()
    assert loaded
    return [(loaded[name], fresh[name]) for name in loaded]


@pytest.mark.parametrize("make", [pickles.params, pickles.sampling, pickles.processors, pickles.outputs])
def test_values_equal_those_made_today(load, make):
    for loaded, fresh in pairs(load, make):
        assert loaded == fresh
        assert repr(loaded) == repr(fresh)


def test_params_compile_under_their_limits(load):
    loaded, fresh = load("params"), pickles.params()
    compiler = g.Compiler(VOCABULARY, limits=loaded.pop("limits"))
    for name, params in loaded.items():
        expected = g.Compiler(VOCABULARY).compile(fresh[name])
        assert behaviour(compiler.compile(params), 2, 80) == behaviour(expected, 2, 80)


def test_sampling_params_pass_their_checks_again(load):
    for loaded, fresh in pairs(load, pickles.sampling):
        assert replace(loaded) == fresh
        assert type(loaded.max_tokens) is type(fresh.max_tokens)  # which tells whether the user chose it


def test_processors_steer_alike(load):
    for loaded, fresh in pairs(load, pickles.processors):
        first, second = (g.Compiler(VOCABULARY).compile(processors=[one]) for one in (loaded, fresh))
        assert behaviour(first, 2) == behaviour(second, 2)


def test_machines_mask_alike(load):
    for loaded, fresh in pairs(load, pickles.machines):
        assert behaviour(loaded, 2) == behaviour(fresh, 2)


def test_a_vocabulary_keeps_its_tokens(load):
    loaded = load("vocabularies")["plain"]
    for name in ("tokens", "eos_token_ids", "special_tokens"):
        assert getattr(loaded, name) == getattr(VOCABULARY, name)


@pytest.mark.parametrize("name", ["tokenizers", "sentencepiece"])
def test_a_vocabulary_keeps_its_tokenizers_encoder(load, name):
    def forced(vocabulary):
        machine = g.Compiler(vocabulary).compile(g.GuidedDecodingParams(choice=["abc"]))
        return [vocabulary.tokens[token] for token in machine.forced_tokens(machine.start)]

    loaded = load("vocabularies")[name]
    assert forced(loaded) == [b"a", b"bc"]
    assert forced(g.Vocabulary(loaded.tokens, loaded.eos_token_ids)) == [b"ab", b"c"]


def test_an_error_and_the_dead_state_load(load):
    loaded = load("errors")
    assert (str(loaded["constraint"]), loaded["constraint"].pointer) == ("#/type: why", None)
    assert loaded["dead"] is g.DEAD
