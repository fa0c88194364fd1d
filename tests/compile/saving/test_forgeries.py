"""A snapshot that was changed under a good checksum cannot crash the process, nor change another's masks."""

import random
from contextlib import suppress

import numpy as np
import pytest

from guiderail import ArtifactError, Compiler, GuiderailError, Machine
from guiderail import GuidedDecodingParams as Guided
from guiderail.compile.machine import compiled_of
from guiderail.fsm.automaton.program import NODE_WIDTH, OP_CALL, OP_ITEM, OP_TEXT, RETURN
from guiderail.fsm.lexicon.terms import BYTES, CONCAT, INTERSECTION, NAMED
from guiderail.fsm.snapshots.snapshot import HAS_ROLE
from tests.compile.saving.machines import SPECS, VOCABULARY, allows, compiled, rewrite
from tests.compile.saving.test_snapshots import LARK, LAZY, RECORD, history, saved, vocabulary

pytestmark = pytest.mark.filterwarnings("ignore:this mask passed")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.machine"


def wander(machine, rng, steps=12):
    """Masks, forced tokens and costs, until the machine has no token to offer."""
    mask, state = np.zeros((machine.vocabulary.size + 31) // 32, np.int32), machine.start
    for _ in range(steps):
        machine.fill_bitmask(state, mask)
        tokens = np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))
        if not len(tokens):
            return
        assert tokens[-1] < machine.vocabulary.size
        machine.forced_tokens(state)
        state[0].tokens_to_finish(state[1])
        state = machine.advance(state, int(rng.choice(tokens[:100] if rng.random() < 0.8 else tokens)))


def fuzz(path, host, rng, rounds):
    """How many changed files were refused."""
    data, refused = path.read_bytes(), 0

    def mutate(_, arrays):
        names = sorted(arrays) + ["snapshot/code", "snapshot/terms"] * 2
        name = rng.choice([name for name in names if name.startswith("snapshot/") and arrays[name].size])
        array = arrays[name]
        if rng.random() < 0.1:
            arrays[name] = rng.choice([array[:0], array[:-1], array[None], array.astype(np.float32)])
            return
        for place in rng.sample(range(array.size), 1 + array.size // 50 * (name == "snapshot/cells")):
            near = [int(array[place]) + 1, int(array[place]) - 1, int(rng.choice(array)), rng.randrange(20)]
            array[place] = np.int64(rng.choice([*near, *near, -(2**31), -1, 255, 2**31 - 1])).astype(
                array.dtype
            )

    for _ in range(rounds):
        path.write_bytes(data)
        rewrite(path, mutate)
        try:
            machine = Machine.load(path, host.vocabulary)
        except ArtifactError:
            refused += 1
            continue
        # The last two come from a lazy node's expander, if a forged term lets it capture what is not JSON.
        with suppress(GuiderailError, ValueError, KeyError):
            wander(machine, rng)
    return refused


@pytest.mark.parametrize("name", ["tree", "options", "unique", "fsm", "lark", "tag", "processors"])
def test_fuzzed_programs_and_terms(path, name):
    compiled(name).save(path)
    assert 30 < fuzz(path, Compiler(VOCABULARY), random.Random(name), 200) < 200


@pytest.mark.parametrize(
    "guided", [Guided(json=RECORD), Guided(json=LAZY), Guided(grammar=LARK)], ids=["record", "lazy", "lark"]
)
def test_fuzzed_files_leave_the_hosts_own_masks_alone(path, guided):
    expected, host = history(Compiler(vocabulary()).compile(guided)), Compiler(vocabulary())
    assert 10 < fuzz(saved(guided, path), host, random.Random(0), 80) < 80
    assert history(host.compile(guided)) == expected


def test_forged_reaches_and_roles_are_believed_by_their_own_machine_alone(path):
    def forge(_, arrays):
        keys, marks = arrays["snapshot/keys"].reshape(-1, 5), arrays["snapshot/marks"].reshape(-1, 3)
        keys[:, 4] = keys[::-1, 4].copy()
        marks[marks[:, 1] == HAS_ROLE, 2] = 0
        marks[marks[:, 1] >= 0, 2] = ord("\n")

    text = {"type": "string", "pattern": "^[a-m ]{3,30}$"}
    guided = Guided(json={"type": "array", "items": {"anyOf": [text, {"type": "integer"}]}, "minItems": 3})
    expected, host = history(Compiler(vocabulary()).compile(guided)), Compiler(vocabulary())
    rewrite(saved(guided, path), forge)
    forged = Machine.load(path, vocabulary())
    assert compiled_of(forged).automaton.lexicon is host._cache.lexicon
    honest = Compiler(vocabulary()).compile(guided)
    states, masks = [forged.start, honest.start], np.zeros((2, (vocabulary().size + 31) // 32), np.int32)
    differences = 0
    for byte in b'["abc def", 12, "a':
        for index, machine in enumerate((forged, honest)):
            machine.fill_bitmask(states[index], masks[index])
            states[index] = machine.advance(states[index], vocabulary().tokens.index(bytes([byte])))
        differences += not np.array_equal(*masks)
    assert differences
    assert history(host.compile(guided)) == expected


def test_a_forged_program_is_not_served_for_its_spec(path):
    guided, host = Guided(choice=["yes", "nay"]), Compiler(VOCABULARY)
    Compiler(VOCABULARY).compile(Guided(choice=["yes", "no"])).save(path)
    rewrite(path, lambda manifest, _: manifest["spec"]["constraint"].update(source=["yes", "nay"]))
    forged = host.compile(Machine.load(path, VOCABULARY))
    assert compiled_of(forged).spec.guided == guided
    assert allows(forged, "no")
    assert not allows(host.compile(guided), "no")


def test_a_lazy_program_that_is_not_that_of_its_spec_fails_once(path):
    def forge(_, arrays):
        arrays["snapshot/lists"] = np.append(arrays["snapshot/lists"], np.int32(0))

    guided, host = Guided(json=LAZY), Compiler(vocabulary())
    rewrite(saved(guided, path), forge)
    loaded = Machine.load(path, vocabulary())
    with pytest.raises(ArtifactError, match="not that of its spec"):
        history(loaded)
    assert history(loaded) == history(host.compile(guided))


A = [BYTES, 0, 0, 0, 0, 1 << 1, 0, 0, 0, 0]  # "a", which is term 2


@pytest.mark.parametrize(
    "terms",
    [
        [*A, NAMED, 0, 1, 4, CONCAT, 3, 2],  # x = x "a", which would never take a byte
        [*A, NAMED, 0, 1, 4, CONCAT, 2, 3],  # x = "a" x, which would never end
        [*A, INTERSECTION, 0, 1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 3],  # the same as a state
        [*A, CONCAT, 2, 3],
    ],
)
def test_a_term_that_a_kernel_could_follow_for_ever(path, terms):
    Compiler(VOCABULARY).compile(Guided(regex="a+")).save(path)
    rewrite(path, lambda _, arrays: arrays.update({"snapshot/terms": np.array(terms, np.int32)}))
    with pytest.raises(ArtifactError, match="damaged: snapshot: a term is malformed"):
        Machine.load(path, VOCABULARY)


@pytest.mark.parametrize("operation", [OP_TEXT, OP_CALL])
def test_a_way_into_the_middle_of_unique_items(path, operation):
    def forge(_, arrays):
        code = arrays["snapshot/code"]
        item = int(np.flatnonzero(code[::NODE_WIDTH] == OP_ITEM)[0])
        node = [OP_TEXT, item, 0, 0, 0] if operation == OP_TEXT else [OP_CALL, RETURN, item, 0, 0]
        arrays["snapshot/code"] = np.append(code, np.array(node, np.int32))
        arrays["snapshot/first"][0] = len(code) // NODE_WIDTH

    Compiler(VOCABULARY).compile(*SPECS["unique"]).save(path)
    rewrite(path, forge)
    with pytest.raises(ArtifactError, match="damaged: snapshot: a node is malformed"):
        Machine.load(path, VOCABULARY)
