"""A machine restored from its snapshot has the masks of a compiled one, and shares its host's lexicon."""

import warnings
from functools import cache

import numpy as np
import pytest
import torch

import guiderail as g
from benchmarks.generated import Generator
from guiderail import Compiler, ConstraintError, Limits, Machine, Vocabulary
from guiderail import GuidedDecodingParams as Guided
from guiderail.compile import lowering, origin
from guiderail.compile.machine import compiled_of, machine_of
from guiderail.compile.saving import storage
from guiderail.fsm.lexicon.shared import Walk
from guiderail.fsm.native import entry
from guiderail.fsm.snapshots import reaches
from tests.compile.saving.machines import SPECS, STOP, VOCABULARY, behaviour, compiled
from tests.vocabularies import llama3_vocabulary

PRODUCT = {"type": "string", "pattern": "^[a-z ]*(cat|dog)[a-z ]*$", "minLength": 9, "not": {"pattern": "x"}}
RECORD = {
    "type": "object",
    "properties": {"pet": PRODUCT, "mail": {"type": "string", "format": "email"}, "n": {"multipleOf": 7}},
    "required": ["pet", "mail"],
}
LAZY = {
    "type": "array",
    "items": {
        "type": "object",
        "additionalProperties": {"type": "string", "pattern": "^a*$", "minLength": 1},
    },
    "minItems": 2,
    "uniqueItems": True,
}
LARK = 'start: NAME "=" (NAME | TEXT) ("." NAME)* ";"\nNAME: /[a-z_]+/\nTEXT: /".*?"/\n%ignore " "'


@cache
def vocabulary():
    """Large enough that walks are worth storing, and small enough that a save is quick."""
    tokens = llama3_vocabulary().tokens[:20_000]
    return Vocabulary([*tokens, None, None], [len(tokens)])


@cache
def saver():
    return Compiler(vocabulary(), limits=Limits(table_work=0))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.machine"


def saved(guided, path):
    saver().compile(guided).save(path)
    assert storage.read(path).snapshot
    return path


def forbid_lowering(monkeypatch):
    for module in (lowering, origin):
        monkeypatch.setattr(module, "lower_spec", lambda *_: pytest.fail("the spec was lowered"))


def lexicon_of(machine):
    return compiled_of(machine).automaton.lexicon


def history(machine, spares=(0, 3, 12, 40), **options):
    """The masks and the drafts along seeded walks, from the least budget on."""
    runtime, noise, seen = g.Runtime(machine.vocabulary), torch.Generator().manual_seed(0), []
    # Most tokens are words. A push toward the first ones, which are single marks, gets a walk out of strings.
    push = 3.0 * (torch.arange(machine.vocabulary.size) < 64)
    for spare in spares:
        budget = compiled_of(machine).least_max_tokens + spare
        slot = runtime.add(machine, max_tokens=budget, **options)
        for _ in range(min(budget, 60)):
            logits = torch.randn(1, machine.vocabulary.size, generator=noise) + push
            drafts = runtime.draft_tokens(slot)
            runtime.apply(logits, [slot])
            seen.append((budget, logits.isfinite().numpy().tobytes(), drafts))
            if (token := int(logits.argmax())) in machine.vocabulary.eos_token_ids:
                break
            runtime.advance([slot], [token])
    return seen


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(6))
def test_generated_constraints_have_the_same_masks_and_drafts(path, seed):
    generator, theirs, compared = Generator(seed), Compiler(vocabulary()), 0
    host = Compiler(vocabulary())
    while compared < 4:
        guided = Guided(**generator.constraint())
        try:
            original = theirs.compile(guided)
        except ConstraintError:
            continue
        loaded = Machine.load(saved(guided, path), vocabulary())
        assert lexicon_of(loaded) is lexicon_of(host.compile())
        assert history(loaded) == history(original), guided
        compared += 1


@pytest.mark.parametrize("careful", [False, True])
@pytest.mark.parametrize(
    "guided",
    [Guided(json=RECORD), Guided(json=RECORD, key_order="any"), Guided(json=LAZY), Guided(grammar=LARK)],
    ids=["record", "members", "lazy", "lark"],
)
def test_costly_constraints_have_the_same_masks_in_a_host_that_has_seen_nothing(path, guided, careful):
    expected, host = history(Compiler(vocabulary()).compile(guided), careful=careful), Compiler(vocabulary())
    loaded = host.compile(Machine.load(saved(guided, path), vocabulary()))
    assert history(loaded, careful=careful) == expected


def test_a_length_limit_on_a_string_without_its_quote_can_be_saved(path):
    guided = Guided(json={"type": "object", "propertyNames": {"maxLength": 1}})
    loaded = Machine.load(saved(guided, path), vocabulary())
    assert history(loaded) == history(saver().compile(guided))


def walked(machine):
    """The work of the walks that loaded machines have made in this one's lexicon."""
    walks, *_ = entry(reaches._vectors)(lexicon_of(machine).data)
    return int(np.frombuffer(walks, [(field, np.int32) for field in Walk._fields])["work"].sum())


@pytest.mark.parametrize(
    "guided", [Guided(json=PRODUCT), Guided(regex=r"\w{3,12}( \w+)*")], ids=["json", "regex"]
)
def test_a_first_text_is_spared_most_of_its_walks(path, guided, monkeypatch):
    def work():
        host = Compiler(vocabulary())
        loaded = host.compile(Machine.load(saved(guided, path), vocabulary()))
        history(loaded, spares=[1000])
        return walked(loaded)

    with_reaches = work()
    monkeypatch.setattr(reaches, "MOST_STORED_REACH_BYTES", 0)
    assert 3 * with_reaches < work()


def test_a_loaded_machine_uses_its_hosts_reaches_and_leaves_its_own_walks_to_others(path, monkeypatch):
    monkeypatch.setattr(reaches, "MOST_STORED_REACH_BYTES", 0)
    first, second = (
        {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]} for key in ("ab", "ac")
    )
    host = Compiler(vocabulary())
    history(host.compile(Guided(json=first)))
    loaded = Machine.load(saved(Guided(json=first), path), vocabulary())
    history(loaded)
    assert walked(loaded) == 0

    host = Compiler(vocabulary())
    history(loaded := Machine.load(path, vocabulary()))
    alone = walked(loaded)
    history(Machine.load(saved(Guided(json=second), path), vocabulary()))
    assert walked(loaded) - alone < alone / 2


@pytest.mark.parametrize("name", sorted(set(SPECS) - {"free", "choice"}))
def test_no_host_lowers_a_loaded_machine(path, name, monkeypatch):
    compiled(name).save(path)
    longer = g.GenLengthLogitsProcessor(None, 0.5)
    expected = behaviour(Compiler(VOCABULARY).compile(compiled(name), [longer], [STOP]))
    forbid_lowering(monkeypatch)
    own, equal = (
        Vocabulary(VOCABULARY.tokens, VOCABULARY.eos_token_ids, VOCABULARY.special_tokens) for _ in "ab"
    )
    loaded = Machine.load(path, own)
    for host in (Compiler(own), Compiler(equal)):
        assert host.compile(loaded) is host.compile(loaded)
        assert lexicon_of(host.compile(loaded)) is host._cache.lexicon
        assert behaviour(host.compile(loaded, [longer], [STOP])) == expected


def test_a_state_outlives_the_move_to_a_host(path):
    compiled("regex").save(path)
    own = Vocabulary(VOCABULARY.tokens, VOCABULARY.eos_token_ids, VOCABULARY.special_tokens)
    loaded = Machine.load(path, own)
    state = loaded.advance(loaded.start, ord("a"))
    assert Compiler(own).compile(loaded) is loaded
    assert loaded.is_accepting(loaded.advance(loaded.advance(state, ord("b")), ord("1")))


def test_limits_that_the_loader_chose_are_kept(path):
    compiled("regex").save(path)
    limits, host = Limits(step_work=9_000_000), Compiler(VOCABULARY)
    assert lexicon_of(host.compile(Machine.load(path, VOCABULARY, limits=limits))).limits == limits


def test_a_later_load_has_nothing_of_the_host_that_took_an_earlier_one(path):
    compiled("regex").save(path)
    own = Vocabulary(VOCABULARY.tokens, VOCABULARY.eos_token_ids, VOCABULARY.special_tokens)
    first = Machine.load(path, own)
    Compiler(own, limits=Limits(step_work=1)).compile(first)
    second = Machine.load(path, own)
    assert lexicon_of(second).limits == Limits()
    host = Compiler(own)
    assert lexicon_of(host.compile(second)) is host._cache.lexicon


def test_a_machine_that_a_host_has_extended_stays_with_that_host(path):
    compiled("tree").save(path)
    host = Compiler(VOCABULARY)
    extended = host.compile(Machine.load(path, VOCABULARY), stop_token_ids=[STOP])
    Compiler(VOCABULARY, limits=Limits(step_work=1)).compile(extended)
    assert lexicon_of(extended) is host._cache.lexicon


def test_a_machine_that_is_renewed_is_restored_again(path, monkeypatch):
    expected = history(saver().compile(Guided(json=RECORD)))
    saved(Guided(json=RECORD), path)
    forbid_lowering(monkeypatch)
    loaded = Machine.load(path, vocabulary(), limits=Limits(machine_bytes=0, shared_bytes=0))
    first = lexicon_of(loaded)
    assert history(loaded) == expected
    assert lexicon_of(loaded) is not first


def test_lazy_nodes_are_lowered_once_and_only_when_reached(path, monkeypatch):
    saved(Guided(json=LAZY), path)
    lowered, lower = [], origin.lower_spec
    monkeypatch.setattr(origin, "lower_spec", lambda *given: lowered.append(1) or lower(*given))
    host = Compiler(vocabulary())
    loaded = host.compile(Machine.load(path, vocabulary()))
    assert lowered == []
    history(loaded)
    assert lowered == [1]

    host = Compiler(vocabulary())
    history(host.compile(machine_of(storage.load(path, vocabulary(), Limits(), may_stall=False))))
    assert lowered == [1]


def test_loading_warns_as_compiling_does(path):
    guided = Guided(json={"type": "string", "pattern": r"(a)\1"}, lenient=True)
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        machine = Compiler(VOCABULARY).compile(guided)
        expected = [str(warning.message) for warning in given]
        machine.save(path)
        given.clear()
        Machine.load(path, VOCABULARY)
    assert [str(warning.message) for warning in given] == expected != []


def test_the_bytes_do_not_depend_on_the_reaches_that_the_compiler_has(path):
    guided, used = Guided(json=RECORD), Compiler(vocabulary(), limits=Limits(table_work=0))
    data = saved(guided, path).read_bytes()
    assert len(storage.read(path).snapshot["keys"])
    for other in (Guided(grammar=LARK), Guided(json=PRODUCT), guided):
        history(used.compile(other))
    used.compile(guided).save(path)
    assert path.read_bytes() == data
