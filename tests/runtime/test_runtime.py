import json
import math
import re
from functools import partial

import pytest
import torch

from guiderail import (
    CiteFromPromptLogitsProcessor,
    Compiler,
    ConstraintError,
    GuidedDecodingParams,
    MaxTimeLogitsProcessor,
    Runtime,
    Vocabulary,
)
from guiderail.compile.machine import compiled_of
from tests.oracle import allowed_tokens, state_after
from tests.runtime.backends import BACKENDS, allowed, finite, make_runtime, shaped

LONGER = [b'{"', b'":', b'":"', b'"}', b'","', b"name", b"tags", b"ab", b'"]}', b'":["', b"aaaa"]
EOS = 256
VOCABULARY = Vocabulary([*(bytes([byte]) for byte in range(256)), None, *LONGER, None], [EOS])
SIZE = VOCABULARY.size
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 5},
        "friend": {"$ref": "#"},
        "tags": {"type": "array", "items": {"type": "string"}, "minItems": 2, "uniqueItems": True},
    },
    "required": ["name", "tags"],
}
DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]


@pytest.fixture(scope="module")
def compiler():
    return Compiler(VOCABULARY)


@pytest.fixture(params=BACKENDS)
def runtime(request):
    return make_runtime(request.param, VOCABULARY)


def regex(compiler, pattern):
    return compiler.compile(GuidedDecodingParams(regex=pattern))


def advance(runtime, slot, tokens):
    runtime.advance([slot] * len(tokens), list(tokens))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "view", [lambda x: x[:3, :SIZE], lambda x: x[::2, 1 : SIZE + 1], lambda x: x[:3, ::2]]
)
def test_each_row_gets_its_own_mask_and_nothing_else_changes(compiler, runtime, dtype, view):
    machines = [regex(compiler, "[^a-f]+|ab"), None, compiler.compile(GuidedDecodingParams(json=PERSON))]
    memory = torch.randn(6, 2 * SIZE).to(runtime.device, dtype)
    expected = memory.clone()
    for row, machine in zip(view(expected), machines, strict=True):
        if machine:
            row[sorted(set(range(SIZE)) - allowed_tokens(machine, machine.start))] = -math.inf
    runtime.apply(view(memory), [machine and runtime.add(machine) for machine in machines])
    assert torch.equal(memory, expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("weight", [1.5, -0.3, 3e-7, 1e5, -1e300])
def test_a_boost_rounds_as_torch_does_and_stays_finite(compiler, runtime, dtype, weight):
    machine = compiler.compile(None, [CiteFromPromptLogitsProcessor(None, weight, boost_eos=False)])
    logits = (torch.randn(1, SIZE) * torch.logspace(-8, 3, SIZE)).to(dtype)
    logits[0, 7] = -math.inf
    most = torch.finfo(dtype).max
    expected = logits.clone()
    expected[0, :200] = (logits[0, :200].double() + weight).clamp(-most, most).to(dtype)
    expected[0, 7] = -math.inf
    logits = shaped(runtime, logits, [runtime.add(machine, range(200))])
    assert finite(logits[0]) == set(range(SIZE)) - {7}
    if abs(weight) < 1e38:
        torch.testing.assert_close(logits, expected, rtol=torch.finfo(dtype).eps + 1e-7, atol=1e-7)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("incoming", [-math.inf, math.nan])
def test_a_row_is_never_left_empty(compiler, runtime, dtype, incoming):
    logits = torch.ones(1, SIZE, dtype=dtype)
    logits[0, list(b"xy")] = incoming
    logits = shaped(runtime, logits, [runtime.add(regex(compiler, "x|y"))])
    assert finite(logits[0]) == set(b"xy")
    assert not logits.isnan().any()


@pytest.mark.parametrize("key_order", ["schema", "any"])
@pytest.mark.parametrize("spare", range(41))
def test_a_hostile_model_always_finishes_valid_within_the_budget(compiler, spare, key_order):
    jsonschema = pytest.importorskip("jsonschema")
    machine, runtime = (
        compiler.compile(GuidedDecodingParams(json=PERSON, key_order=key_order)),
        Runtime(VOCABULARY),
    )
    with pytest.raises(ConstraintError, match="max_tokens=1 is too small") as refusal:
        runtime.add(machine, max_tokens=1)
    budget = int(re.search(r"(\d+) would do", str(refusal.value))[1]) + spare
    slot, tokens, noise = runtime.add(machine, max_tokens=budget), [], torch.Generator().manual_seed(spare)
    while EOS not in tokens:
        logits = torch.randn(1, SIZE, generator=noise)
        logits[0, EOS + 1 :] += 1
        runtime.apply(logits, [slot])
        tokens.append(int(logits.argmax()))
        runtime.advance([slot], tokens[-1:])
    assert len(tokens) <= budget
    jsonschema.validate(json.loads(VOCABULARY.decode(tokens)), PERSON)


def test_the_plan_uses_tokens_that_span_punctuation(compiler, runtime):
    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    with pytest.raises(ConstraintError, match="5 would do"):  # {"  name  ":"  "}  EOS
        runtime.add(compiler.compile(GuidedDecodingParams(json=schema)), max_tokens=4)


def test_a_huge_minimum_is_refused_without_being_walked(compiler, runtime):
    with pytest.raises(ConstraintError, match=r"\d{9} would do"):
        runtime.add(regex(compiler, "a{500000000}"), max_tokens=100)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_budget_changes_nothing_until_it_must(compiler, runtime, dtype):
    machine = regex(compiler, "b*!")
    slot, logits = runtime.add(machine, max_tokens=5), -torch.arange(SIZE, 0, -1)[None].to(dtype) / 8
    for count in range(3):
        assert allowed(runtime, slot) == allowed_tokens(machine, state_after(machine, b"b" * count))
        shaped(runtime, logits, [slot])
        advance(runtime, slot, b"b")
    assert allowed(runtime, slot) == {ord("!")}
    shaped(runtime, logits, [slot])
    assert not runtime.was_cut_short(slot)
    advance(runtime, slot, b"!")
    assert runtime.was_cut_short(slot)
    assert allowed(runtime, slot) == {EOS}
    runtime.rollback(slot, 1)
    logits[0, ord("!")] = 1  # this time the model wanted to end anyway
    shaped(runtime, logits, [slot])
    advance(runtime, slot, b"!")
    assert not runtime.was_cut_short(slot)


def test_min_tokens_holds_eos_back_unless_nothing_else_is_left(compiler, runtime):
    slot = runtime.add(regex(compiler, "b{1,2}"), min_tokens=5)
    advance(runtime, slot, b"b")
    assert allowed(runtime, slot) == {ord("b")}
    advance(runtime, slot, b"b")
    assert allowed(runtime, slot) == {EOS}


def test_an_eos_that_only_the_budget_lets_through_keeps_its_logit_and_counts_as_a_cut(compiler, runtime):
    slot, logits = runtime.add(regex(compiler, "b*"), max_tokens=1, min_tokens=1), torch.zeros(1, SIZE)
    logits[0, EOS] = 3
    row = shaped(runtime, logits, [slot])[0]
    assert (finite(row), row[EOS]) == ({EOS}, 3)
    advance(runtime, slot, [EOS])
    assert runtime.was_cut_short(slot)


@pytest.mark.parametrize("is_accepted", [False, True])
def test_a_cut_in_a_draft_row_counts_only_if_the_draft_is_taken(compiler, runtime, is_accepted):
    slot, logits = runtime.add(regex(compiler, "[bc]*!"), max_tokens=3), torch.zeros(2, SIZE)
    logits[:, ord("b")] = 1
    assert finite(shaped(runtime, logits, [slot], draft_tokens=[b"b"])[1]) == {ord("!")}
    advance(runtime, slot, b"b!" if is_accepted else b"c!")
    assert runtime.was_cut_short(slot) == is_accepted


def test_backends_are_checked_by_name():
    assert Runtime(VOCABULARY).backend == "numba"
    for options, message in [
        ({"backend": "cuda"}, "backend must be 'auto', 'numba', 'torch' or 'triton', not 'cuda'"),
        ({"backend": "numba", "device": "meta"}, "runs on a CPU, not on meta"),
        ({"resident": "later"}, "resident must be True, False or 'background', not 'later'"),
    ]:
        with pytest.raises(ValueError, match=message):
            Runtime(VOCABULARY, **options)


@pytest.mark.parametrize("device", ["cuda", "cuda:1", torch.device("cuda")], ids=repr)
@pytest.mark.parametrize(("is_built", "cause"), [(True, "finds no CUDA device"), (False, "without CUDA")])
def test_a_missing_gpu_is_refused_with_the_cause(monkeypatch, device, is_built, cause):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_built)
    with pytest.raises(ValueError, match=f"device='{device}' cannot be used: .*{cause}"):
        Runtime(VOCABULARY, device=device)


def test_fork_and_rollback(compiler, runtime):
    slot = runtime.add(regex(compiler, "x(yz|w)"))
    advance(runtime, slot, b"x")
    twin = runtime.fork(slot)
    advance(runtime, slot, b"y")
    advance(runtime, twin, b"q")
    assert (allowed(runtime, slot), allowed(runtime, twin)) == ({ord("z")}, {EOS})
    assert not runtime.is_accepting(twin)
    runtime.rollback(twin, 1)
    runtime.rollback(slot, 2)
    assert (allowed(runtime, slot), allowed(runtime, twin)) == ({ord("x")}, set(b"yw"))


def test_draft_rows_follow_the_drafts_and_commit_nothing(compiler, runtime):
    machine = regex(compiler, "xyz")
    slots, logits = [runtime.add(machine), None, runtime.add(machine)], torch.zeros(8, SIZE)
    logits = shaped(runtime, logits, slots, draft_tokens=[list(b"xy"), [5], list(b"qy")])
    everything = set(range(SIZE))
    assert list(map(finite, logits)) == [{120}, {121}, {122}, everything, everything, {120}, {EOS}, {EOS}]
    assert allowed(runtime, slots[0]) == {120}


def test_forced_tokens_respect_the_budget(compiler, runtime):
    machine = regex(compiler, "name[xy]")
    assert VOCABULARY.decode(runtime.forced_tokens(runtime.add(machine, max_tokens=3))) == b"name"


def test_callers_mistakes_are_named_and_change_nothing(compiler, runtime):
    slot, gone = runtime.add(regex(compiler, "xy")), runtime.add(regex(compiler, "xy"))
    runtime.remove(gone)
    zeros = partial(torch.zeros, device=runtime.device)
    for call, message in [
        (lambda: runtime.apply(zeros(2, SIZE), [slot]), r"logits must be \[1, 269\]"),
        (lambda: runtime.apply(zeros(1, SIZE - 1), [slot]), r"logits must be \[1, 269\]"),
        (lambda: runtime.apply(zeros(1, SIZE, dtype=torch.int32), [slot]), "tensor of floats"),
        (lambda: runtime.apply(zeros(1, SIZE), [gone]), f"no slot {gone}"),
        (lambda: runtime.apply(zeros(2, SIZE), [slot], draft_tokens=[[SIZE]]), "draft_tokens has 269"),
        (lambda: runtime.advance([slot, slot], [120, -1]), "token_ids has -1"),
        (lambda: runtime.advance([slot, gone], [120, 120]), "no slot"),
        (lambda: runtime.advance([slot], [120, 121]), "2 token_ids for 1 slots"),
        (lambda: runtime.rollback(slot, 1), "cannot roll back 1"),
        (lambda: runtime.add(Compiler(Vocabulary([b"a", None], [1])).compile()), "another vocabulary"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    runtime.advance(torch.tensor([slot]), torch.tensor([120]))
    assert allowed(runtime, slot) == {121}


@pytest.mark.parametrize(
    "processors", [[], [CiteFromPromptLogitsProcessor(None)], [MaxTimeLogitsProcessor(None, 0)]]
)
def test_a_sequence_whose_tables_are_lost_fails_alone_and_raises_nothing(compiler, processors):
    doomed = Compiler(VOCABULARY).compile(GuidedDecodingParams(regex="a+bc"), processors)
    runtime = Runtime(VOCABULARY)
    slots = [runtime.add(machine, max_tokens=9) for machine in (doomed, regex(compiler, "ab"))]
    runtime.advance([runtime.fork(slots[0])], b"a")  # so that this step is cached
    compiled_of(doomed).automaton.lexicon.is_lost.value = 1
    runtime.advance(slots, b"aa")
    logits = torch.zeros(2, SIZE)
    runtime.apply(logits, slots)
    assert logits.isfinite().nonzero().tolist() == [[0, EOS], [1, ord("b")]]
    assert [runtime.hit_limit(slot) for slot in slots] == [True, False]
    assert (runtime.is_accepting(slots[0]), runtime.forced_tokens(slots[0])) == (False, [])
