"""The benchmark's languages, with a real vocabulary."""

import pytest

from benchmarks.engines import Guiderail
from benchmarks.grammars import COLUMNS, languages_in, measure, own_language, replay
from benchmarks.texts import PIECES, text_of


@pytest.fixture(scope="module")
def engine():
    return Guiderail()


@pytest.mark.parametrize("language", PIECES)
def test_a_text_passes_every_mask_unless_it_is_cut_short(engine, llama3_encoding, language):
    _, kind, spec, _ = own_language(language, 0)
    machine = engine.compile(kind, spec)
    text = text_of(language, 0, lambda text: len(text) > 1500)
    tokens = llama3_encoding.encode_ordinary(text)
    assert len(replay(engine, machine, tokens)) == len(tokens) + 1
    unclosed = text[: text.rindex("{" if language in ("json", "tools") else "(") + 1]
    with pytest.raises(ValueError, match="it bans"):
        replay(engine, machine, llama3_encoding.encode_ordinary(unclosed))


def test_a_folder_of_grammars_is_measured_on_its_texts(engine, tmp_path):
    (tmp_path / "lines.gbnf").write_text('root ::= ([a-z]+ "\\r\\n")+')
    with pytest.raises(ValueError, match=r"lines\.gbnf has no texts"):
        languages_in(tmp_path)
    (tmp_path / "lines").mkdir()
    (tmp_path / "lines/a.txt").write_bytes(b"one\r\ntwo\r\n")
    (language,) = languages_in(tmp_path)
    row = dict(zip(COLUMNS[2:], measure(engine, language, 60), strict=True))
    assert (row["steps"], row["further texts"]) == ("5", "-")
    (tmp_path / "lines/b.txt").write_bytes(b"one")
    with pytest.raises(ValueError, match=r"b\.txt: it bans the end after 'one'"):
        measure(engine, *languages_in(tmp_path), 60)
