"""Pickles of vocabularies outlive the release that made them.

Release 0.1.0 made those in pickles/, from a BPE of six tokens, a SentencePiece model of eight, and ByT5.
"""

import io
import pickle
from pathlib import Path

import pytest

from guiderail import Vocabulary

PICKLES = Path(__file__).with_name("pickles")
ENCODERS = {
    "pipeline": "encode_with_pipeline",
    "sentencepiece": "encode_with_sentencepiece",
    "bytes": "no_tokens",
}


def load_old(family):
    return pickle.loads((PICKLES / f"{family}-0.1.0.pickle").read_bytes())


@pytest.mark.parametrize("family", ENCODERS)
def test_an_old_pickle_loads_with_its_encoder(family):
    vocabulary = load_old(family)
    assert type(vocabulary) is Vocabulary
    expected = [b"a", b"b", b"c"] if family == "bytes" else [b"a", b"bc"]
    assert [vocabulary.tokens[token] for token in vocabulary.encode("abc")] == expected


@pytest.mark.parametrize("family", ENCODERS)
def test_a_new_pickle_names_only_the_paths_that_are_kept(family):
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    vocabulary = load_old(family)
    again = Recorder(io.BytesIO(pickle.dumps(vocabulary))).load()
    assert (again.tokens, again.encode("abc")) == (vocabulary.tokens, vocabulary.encode("abc"))
    assert {name for name in named if name.startswith("guiderail")} == {
        "guiderail.Vocabulary",
        "guiderail.fsm.vocabulary.encoders.ExactEncoder",
        f"guiderail.fsm.vocabulary.encoders.{ENCODERS[family]}",
    }
