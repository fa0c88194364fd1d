"""Every kind of runtime must do to the logits exactly what the CPU's does."""

import math
import random

import pytest
import torch

import guiderail
from guiderail import Compiler, GuidedDecodingParams, Machine, Runtime, Vocabulary
from guiderail.runtime.backends import open_backend
from tests.runtime.backends import RESIDENT, STREAMED, allowed, finite, make_runtime, shaped

LONGER = [
    *(b'{"', b'":', b'":"', b'"}', b'","', b'"]}', b'":["', b'":[[', b"]]", b"]],", b"}}", b'},{"'),
    *(b"name", b"tags", b'name"', b'name":', b"ab", b"aaaa", b'aa"', b"true", b"  ", b" }"),
    *(b"1}", b"1,2", b"(((", b"x))", b")+", "é".encode()),
]  # fmt: skip
EOS = 256
TOKENS = [*(bytes([byte]) for byte in range(256)), None, *LONGER, None]
VOCABULARY = Vocabulary(TOKENS, [EOS])
SIZE = VOCABULARY.size
PROMPT = [*range(40, 140), EOS + 1]

OPEN_OBJECT = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 1, "maxLength": 5},
        "tags": {"type": "array", "items": {"enum": ["ab", 1]}, "maxItems": 6},
    },
    "required": ["name"],
}
CONSTRAINTS = {
    "open object": GuidedDecodingParams(json=OPEN_OBJECT),
    "any object": GuidedDecodingParams(json_object=True),
    "regex": GuidedDecodingParams(regex=r"(ab|é)+\d{2,3}"),
    "left recursion": GuidedDecodingParams(
        grammar='root ::= root "+" term | term\nterm ::= "x" | "(" root ")"'
    ),
    "unique items": GuidedDecodingParams(
        json={"type": "array", "items": {"type": "string"}, "uniqueItems": True}
    ),
}
PROCESSORS = [
    [guiderail.CiteFromPromptLogitsProcessor(None, 0.5, conditional_boost_factor=1.0)],
    [
        guiderail.GenLengthLogitsProcessor(None, 10.0, p=1),
        guiderail.ForceLastPhraseLogitsProcessor("ab", None),
    ],
    [guiderail.PreventHallucinationLogitsProcessor(None, minp=0.05, tolerate=0, phrase="name")],
    [guiderail.TriggerPhraseLogitsProcessor(None, "tags", "aaaa", trigger_count=2)],
    [guiderail.MultipleChoiceLogitsProcessor(None, ["ab", "true"])],
    [guiderail.MaxTimeLogitsProcessor(None, 0)],
]


@pytest.fixture(scope="module")
def compiler():
    return Compiler(VOCABULARY)


@pytest.fixture(params=["torch", STREAMED, RESIDENT, pytest.param("reloaded", marks=pytest.mark.triton)])
def backend(request):
    return request.param


def run_beside_the_cpu(backend, requests, steps, dtype, folder):
    """Step both runtimes with a model that likes long tokens. `requests` are (machine, options of `add`)."""
    vocabulary = Vocabulary(TOKENS, [EOS])  # a new one, so that nothing known of the old is used

    def reloaded(machine):
        machine.save(folder / "machine")
        return Machine.load(folder / "machine", vocabulary)

    expected = Runtime(VOCABULARY)
    runtime = make_runtime("resident" if backend == "reloaded" else backend, vocabulary)
    theirs = [machine and expected.add(machine, PROMPT, **options) for machine, options in requests]
    ours = [
        machine and runtime.add(reloaded(machine) if backend == "reloaded" else machine, PROMPT, **options)
        for machine, options in requests
    ]
    noise = torch.Generator().manual_seed(random.Random(backend).getrandbits(32))
    for _ in range(steps):
        logits = torch.randn(len(requests), SIZE, generator=noise)
        logits[:, EOS + 1 :] += 2
        logits = ((logits * 8).round() / 8).to(dtype)  # so that boosts are exact in every format
        wanted = shaped(expected, logits, theirs)
        torch.testing.assert_close(shaped(runtime, logits, ours), wanted, rtol=0, atol=0)
        tokens = wanted.argmax(1)
        expected.advance(theirs, tokens)
        runtime.advance(ours, tokens.to(runtime.device))
    for our, their in zip(ours, theirs, strict=True):
        for question in (Runtime.is_accepting, Runtime.was_cut_short, Runtime.forced_tokens):
            assert our is None or question(runtime, our) == question(expected, their)
    return runtime, ours


def test_constraints_under_budgets(compiler, backend, tmp_path):
    requests = [(compiler.compile(constraint), {"max_tokens": 9}) for constraint in CONSTRAINTS.values()]
    runtime, slots = run_beside_the_cpu(backend, requests, 9, torch.float32, tmp_path)
    assert all(map(runtime.is_accepting, slots))
    assert any(map(runtime.was_cut_short, slots))
    can_be_resident = backend in ("resident", "reloaded")
    assert list(map(runtime.is_resident, slots)) == [can_be_resident] * 4 + [False]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_batch_of_everything(compiler, backend, dtype, tmp_path):
    stop = TOKENS.index(b"ab")
    requests = [
        (compiler.compile(CONSTRAINTS["open object"], PROCESSORS[0]), {}),
        (None, {}),
        (compiler.compile(GuidedDecodingParams(regex="[ab]+"), stop_token_ids=[stop]), {"min_tokens": 2}),
        *(
            (compiler.compile(None, some), {"max_tokens": 5})
            for some in PROCESSORS[dtype == torch.float16 :: 2]
        ),
    ]
    run_beside_the_cpu(backend, requests, 5, dtype, tmp_path)


@pytest.mark.parametrize("backend", ["torch", STREAMED, RESIDENT])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_vocabulary_of_many_tiles(backend, dtype):
    """Rows aligned and not, long lists, a tight budget, and a row that is alive only in its last tile."""
    tokens = [*TOKENS, *(f"{number}".encode() for number in range(10, 4400)), b"zz"]
    vocabulary = Vocabulary(tokens, [EOS])
    machine = Compiler(vocabulary).compile(GuidedDecodingParams(regex=r"(\d\d)+|zz"))
    logits = torch.randn(4, len(tokens)).to(dtype)
    logits[1, :-1] = -math.inf
    results = []
    for runtime in (Runtime(vocabulary), make_runtime(backend, vocabulary)):
        slots = [runtime.add(machine, max_tokens=most) for most in (None, None, 2, 9)]
        results.append(shaped(runtime, logits, slots))
    assert torch.equal(*results)
    assert finite(results[1][1]) == {len(tokens) - 1}


@pytest.mark.triton
@pytest.mark.parametrize(
    ("constraint", "text"),
    [
        (GuidedDecodingParams(regex="[ab]{0,40}c"), "a" * 37),
        (CONSTRAINTS["open object"], '{"name":"ab'),
        (CONSTRAINTS["open object"], '{"name":"a","nam'),
        (CONSTRAINTS["any object"], '{"":[[1'),
    ],
)
def test_tokens_that_depend_on_the_counter_or_the_stack(compiler, constraint, text):
    masks = []
    for runtime in (Runtime(VOCABULARY), make_runtime("resident", VOCABULARY)):
        slot = runtime.add(compiler.compile(constraint))
        runtime.advance([slot] * len(text), list(text.encode()))
        masks.append(allowed(runtime, runtime.fork(slot)))
    assert masks[0] == masks[1]


@pytest.mark.parametrize("backend", ["numba", STREAMED, RESIDENT])
def test_rows_that_lie_more_than_2_to_the_31_elements_apart(compiler, backend):
    runtime = make_runtime(backend, VOCABULARY)
    memory = torch.empty(2**31 + 64 + SIZE, dtype=torch.float16, device=runtime.device)  # hardly touched
    logits = memory.as_strided((3, SIZE), (2**30 + 32, 1)).zero_()
    machine = compiler.compile(GuidedDecodingParams(regex="x"))
    runtime.apply(logits, [None, None, runtime.add(machine)])
    assert [finite(row) for row in logits] == [set(range(SIZE)), set(range(SIZE)), {ord("x")}]


@pytest.mark.parametrize("backend", ["numba", "torch", STREAMED])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_hosts_bitmasks_are_applied_and_leave_no_row_all_banned(backend, dtype):
    """The last word has bits past the logits, and the logits have a neighbour that must stay as it is."""
    size, generator = 4099, torch.Generator().manual_seed(0)
    runtime = make_runtime(backend, Vocabulary([b"a"] * (size - 1) + [None], [size - 1]))
    bitmasks = torch.randint(-(2**31), 2**31, (4, (size + 31) // 32), generator=generator).int()
    bitmasks[2:] = -1
    is_allowed = (bitmasks[:, :, None] >> torch.arange(32) & 1).flatten(1)[:, :size].bool()
    wide = torch.randn(4, size + 29, generator=generator).to(dtype)
    wide[1, :size][is_allowed[1]] = wide[3] = -math.inf
    expected = wide.clone()
    expected[1::2, :size] = 0
    expected[:, :size][~is_allowed] = -math.inf

    masker, wide = (
        open_backend(runtime.backend, runtime.vocabulary, runtime.device, False).masker,
        wide.to(runtime.device),
    )
    masker.apply_bitmasks(wide[:, :size], bitmasks.to(runtime.device))
    assert torch.equal(wide.cpu(), expected)
    with pytest.raises(ValueError, match="take bitmasks of"):
        masker.apply_bitmasks(wide[:, :size], bitmasks[:2].to(runtime.device))
