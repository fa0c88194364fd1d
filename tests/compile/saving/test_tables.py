"""Tables in a file are used if this code built them, rebuilt if not, and checked before either."""

import random
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

from guiderail import ArtifactError, Compiler, Machine, Vocabulary
from guiderail.compile import tabulation
from guiderail.compile.saving import storage
from tests.compile.saving.machines import EOS, NAMES, STOP, TOKENS, compiled, rewrite
from tests.fsm.tables.walker import known_tables, tables_of


@pytest.fixture
def vocabulary():
    """A copy, for which nothing has been loaded yet."""
    return Vocabulary(TOKENS, [EOS], NAMES)


@pytest.fixture
def path(tmp_path):
    compiled("tree").save(tmp_path / "file")
    return tmp_path / "file"


def contents(tables):
    return {name: array.tolist() for name, array in tables.arrays().items()}


def test_stored_tables_are_not_built_again(path, vocabulary, monkeypatch):
    built = contents(tables_of(compiled("tree")))
    monkeypatch.setattr(tabulation, "build_tables", lambda *_: pytest.fail("the tables were built again"))
    loaded = Machine.load(path, vocabulary)
    assert contents(tables_of(loaded)) == built
    host = Compiler(Vocabulary(TOKENS, [EOS], NAMES))
    assert tables_of(host.compile(loaded, stop_token_ids=[EOS])) is tables_of(loaded)


def test_tables_do_not_follow_a_machine_that_changes(path, vocabulary):
    loaded = Machine.load(path, vocabulary)
    assert known_tables(Compiler(vocabulary).compile(loaded, stop_token_ids=[STOP])) is None
    assert known_tables(Compiler(Vocabulary([*TOKENS, None], [EOS], NAMES)).compile(loaded)) is None


def test_a_streamed_machine_has_the_reason_in_place_of_tables(path, vocabulary):
    compiled("unique").save(path)
    assert storage.read(path).tables == {}
    assert "uniqueItems" in known_tables(Machine.load(path, vocabulary))


def test_tables_of_another_release_are_rebuilt_from_the_spec(path, vocabulary):
    def age(manifest, arrays):
        manifest["build"]["version"] = "another"
        arrays.clear()
        arrays["tables/states"] = np.full((3, 2, 2), -7, np.int64)

    rewrite(path, age)
    loaded = Machine.load(path, vocabulary)
    assert known_tables(loaded) is None
    assert contents(tables_of(loaded)) == contents(tables_of(compiled("tree")))


@pytest.fixture
def large_tables(monkeypatch):
    monkeypatch.setattr(storage, "MOST_EAGER_TABLE_BYTES", 0)


def test_large_tables_are_read_when_they_are_asked_for(path, vocabulary, large_tables, monkeypatch):
    built = contents(tables_of(compiled("tree")))
    monkeypatch.setattr(tabulation, "build_tables", lambda *_: pytest.fail("the tables were built again"))
    monkeypatch.chdir(path.parent)
    loaded = Machine.load(path.name, vocabulary)
    assert known_tables(loaded) is None
    monkeypatch.chdir(path.anchor)
    assert contents(tables_of(Compiler(Vocabulary(TOKENS, [EOS], NAMES)).compile(loaded))) == built


@pytest.mark.parametrize("change", [Path.unlink, lambda path: compiled("regex").save(path)])
def test_large_tables_are_built_if_their_file_has_gone(path, vocabulary, large_tables, change):
    loaded = Machine.load(path, vocabulary)
    change(path)
    assert contents(tables_of(loaded)) == contents(tables_of(compiled("tree")))


@pytest.mark.parametrize("has_good_checksum", [False, True])
def test_large_tables_are_checked_before_use(path, vocabulary, large_tables, has_good_checksum):
    if has_good_checksum:
        rewrite(path, lambda _, arrays: arrays["tables/edges"].fill(2**30))
    else:
        path.write_bytes(path.read_bytes()[:-1] + b"\x7f")
    loaded = Machine.load(path, vocabulary)
    with pytest.raises(ArtifactError, match="file: the file is damaged"):
        tables_of(loaded)


@pytest.mark.parametrize("source", ["unicodedata", "regex", "lark"])
def test_tables_from_other_character_classes_are_not_used(path, vocabulary, source, monkeypatch):
    installed = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "another" if name == source else installed(name))
    if source == "unicodedata":
        monkeypatch.setattr("unicodedata.unidata_version", "another")
    monkeypatch.setattr(storage, "build_version", storage.build_version.__wrapped__)
    assert known_tables(Machine.load(path, vocabulary)) is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays: arrays.pop("tables/edges"), "edges"),
        (lambda arrays: arrays["tables/edges"].fill(2**30), "edges.target must be"),
        (lambda arrays: arrays["tables/tokens"].fill(len(TOKENS)), "tokens must be"),
        (lambda arrays: arrays["tables/end_tokens"].fill(STOP), "end_tokens are not those of the spec"),
        (lambda arrays: arrays.update({"tables/rows": np.zeros((2, 3), np.int32)}), "rows must be"),
    ],
)
def test_bad_tables_under_a_good_checksum(path, vocabulary, change, message):
    rewrite(path, lambda _, arrays: change(arrays))
    with pytest.raises(ArtifactError, match=f"damaged: tables: .*{message}"):
        Machine.load(path, vocabulary)


def test_fuzzed_tables_load_or_are_refused(path, vocabulary):
    rng, data, refused = random.Random(0), path.read_bytes(), 0

    def mutate(_, arrays):
        name = rng.choice(sorted(name for name in arrays if name.startswith("tables/")))
        array = arrays[name]
        if rng.random() < 0.5:
            arrays[name] = rng.choice([array[:0], array[:-1], array.T, array[None], array.astype(np.float32)])
        elif array.size:
            array.flat[rng.randrange(array.size)] = np.int64(
                rng.choice([-(2**31), -2, 255, 2**31 - 1])
            ).astype(array.dtype)

    for _ in range(200):
        path.write_bytes(data)
        rewrite(path, mutate)
        refused += 1
        with suppress(ArtifactError):
            Machine.load(path, vocabulary)
            refused -= 1
    assert refused > 100
