"""The benchmark's languages, with a real vocabulary."""

import pytest

from benchmarks.engines import Guiderail
from benchmarks.grammars import replay, spec_of
from benchmarks.texts import PIECES, text_of


@pytest.fixture(scope="module")
def engine():
    return Guiderail()


@pytest.mark.parametrize("language", PIECES)
def test_a_text_passes_every_mask_unless_it_is_cut_short(engine, llama3_encoding, language):
    machine = engine.compile(*spec_of(language))
    text = text_of(language, 0, lambda text: len(text) > 1500)
    tokens = llama3_encoding.encode_ordinary(text)
    assert len(replay(engine, machine, tokens)) == len(tokens) + 1
    unclosed = text[: text.rindex("{" if language in ("json", "tools") else "(") + 1]
    with pytest.raises(ValueError, match="it bans"):
        replay(engine, machine, llama3_encoding.encode_ordinary(unclosed))
