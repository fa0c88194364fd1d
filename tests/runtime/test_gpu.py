"""What only the Triton runtime has: its pool, its seats, its bounded stack and its compiled kernels."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from guiderail import (
    CiteFromPromptLogitsProcessor,
    Compiler,
    GuidedDecodingParams,
    GuiderailError,
    Runtime,
    Vocabulary,
)
from tests.oracle import allowed_tokens, state_after
from tests.runtime.backends import allowed, finite, make_runtime, needs_gpu, shaped

pytest.importorskip("triton")

EOS = 256
VOCABULARY = Vocabulary([*(bytes([byte]) for byte in range(256)), None, b"((", b"x))", b'{"', b'":'], [EOS])
SIZE = VOCABULARY.size


@pytest.fixture(scope="module")
def compiler():
    return Compiler(VOCABULARY)


@pytest.fixture
def limit(monkeypatch):
    return lambda name, value: monkeypatch.setattr(f"guiderail.runtime.gpu.{name}", value)


def regex(compiler, pattern):
    return compiler.compile(GuidedDecodingParams(regex=pattern))


def on_device(runtime, values):
    return torch.tensor(values, device=runtime.device)


def test_every_kernel_compiles_for_sm_80_and_sm_90():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command, root = [sys.executable, "-m", "tests.runtime.cubins"], Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    reports = list(map(json.loads, result.stdout.splitlines()))
    names = {"prepare_rows", "mask_rows", "gather", "refine", "settle", "advance"}
    assert {(one["kernel"], one["capability"]) for one in reports if one["cubin"]} == {
        (name, capability) for name in names for capability in (80, 90)
    }
    masks = [one for one in reports if one["kernel"] == "mask_rows"]
    assert {one["logits"] for one in masks if one["has_wide_stores"]} == {"*fp32", "*fp16", "*bf16"}


@pytest.mark.parametrize("cells", [10, 170, 1 << 20])
def test_a_pool_of_any_size_gives_the_same_logits(limit, cells):
    limit("streamed.POOL_CELLS", cells)
    runtimes = Runtime(VOCABULARY), make_runtime("streamed", VOCABULARY)
    for turn in range(6):
        compiler = Compiler(VOCABULARY)  # its rows lie where those of the last did, and differ
        guided = GuidedDecodingParams(regex=f"[^{'abcdef'[turn]}]*")
        machine, prompt = compiler.compile(guided, [CiteFromPromptLogitsProcessor(None)]), range(turn, 90)
        expected, result = (shaped(one, torch.zeros(1, SIZE), [one.add(machine, prompt)]) for one in runtimes)
        assert torch.equal(result, expected)


def test_a_row_is_sent_once(monkeypatch):
    vocabulary = Vocabulary([*VOCABULARY.tokens, *(b"%d" % n for n in range(10, 3000))], [EOS])
    runtime, sent = make_runtime("streamed", vocabulary), []
    queue = runtime._masker._queue
    monkeypatch.setattr(
        queue, "staging", lambda count, stage=queue.staging: sent.append(count) or stage(count)
    )
    compiler = Compiler(vocabulary)
    for pattern in (r"\d+", r"\d+"):
        assert len(allowed(runtime, runtime.add(regex(compiler, pattern)))) >= 3000
    assert sent[1] < 32 < vocabulary.size // 32 <= sent[0] - sent[1]


def test_a_step_on_device_tensors_needs_nothing_of_the_host(compiler):
    runtime, machine = make_runtime("resident", VOCABULARY), regex(compiler, "xy|z")
    slot, gone = runtime.add(machine), runtime.add(machine)
    runtime.remove(gone)
    slots, host = on_device(runtime, [slot, 0, -1, 0, gone, 0, 10**12, 0])[::2], runtime._slots[slot]
    runtime.advance(slots, on_device(runtime, [120, 10**9, 120, -5]))
    logits = shaped(runtime, torch.zeros(4, SIZE), slots)
    assert list(map(finite, logits)) == [{121}, set(range(SIZE)), {EOS}, {EOS}]
    assert host.step.length == 0
    assert runtime.forced_tokens(slot) == [121]
    runtime.advance(slots[:1], on_device(runtime, [SIZE]))
    assert (allowed(runtime, slot), runtime.is_accepting(slot)) == ({EOS}, False)


def test_what_needs_the_host_is_refused_during_capture(compiler, limit):
    runtime = make_runtime("resident", VOCABULARY)
    slots = [runtime.add(regex(compiler, "x")), runtime.add(compiler.compile())]
    limit("queue.Queue.is_capturing", True)
    for slot in slots:
        with pytest.raises(GuiderailError, match="CUDA graph"):
            shaped(runtime, torch.zeros(1, SIZE), [slot])
    with pytest.raises(GuiderailError, match="CUDA graph"):  # every replay would vacate the seat again
        runtime.remove(slots[0])
    assert runtime.is_resident(slots[0])


def test_a_removed_slots_memory_waits_for_the_stream_that_last_used_it(compiler, monkeypatch):
    runtime, recorded = make_runtime("resident", VOCABULARY), []
    slot = runtime.add(regex(compiler, "x"))
    queue, tenant = runtime._residents._queue, runtime._residents._tenants[slot]
    queue._stream = queue._stream or "the current stream"
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda one, stream: recorded.append((id(one), stream)))
    runtime.remove(slot)
    assert recorded == [(id(tenant.machine), queue._stream), (id(tenant.log), queue._stream)]


def test_slots_beyond_the_capacity_are_streamed_and_seats_are_reused(compiler, limit):
    limit("resident.CAPACITY", 2)
    runtime = make_runtime("resident", VOCABULARY)
    slots = [runtime.add(regex(compiler, letter)) for letter in "abc"]
    assert list(map(runtime.is_resident, slots)) == [True, True, False]
    runtime.remove(slots.pop(0))
    slots.append(runtime.add(regex(compiler, "d")))
    assert list(map(runtime.is_resident, slots)) == [True, False, True]
    logits = shaped(runtime, torch.zeros(3, SIZE), on_device(runtime, slots))
    assert list(map(finite, logits)) == [{98}, {99}, {100}]


def test_a_machine_that_left_the_cache_serves_its_slots(compiler, limit):
    limit("resident.MOST_IDLE_BYTES", 0)
    runtime = make_runtime("resident", VOCABULARY)
    slots = [runtime.add(regex(compiler, letter)) for letter in "abc"]
    assert list(map(finite, shaped(runtime, torch.zeros(3, SIZE), slots))) == [{97}, {98}, {99}]


def test_the_log_is_read_before_it_wraps_round_or_else_is_an_error(compiler, limit):
    limit("resident.SHORTEST_LOG", 4)
    limit("resident._STEPS_PER_READ", 3)
    runtime = make_runtime("resident", VOCABULARY)
    slot = runtime.add(regex(compiler, "abcdefg+"))
    runtime.advance([slot] * 7, list(b"abcdefg"))
    assert runtime.is_accepting(slot)
    limit("resident._STEPS_PER_READ", 100)  # as when a graph is replayed
    runtime.advance([slot] * 5, list(b"ggggg"))
    with pytest.raises(GuiderailError, match="only 4 are on record"):
        runtime.rollback(slot, 1)
    limit("resident._STEPS_PER_READ", 3)
    other = runtime.add(regex(compiler, "abcdefg+"))
    runtime.advance([other] * 7, list(b"abcdefg"))
    assert runtime.is_accepting(other)


@pytest.mark.parametrize("max_tokens", [None, 14])
def test_a_model_that_only_nests_is_turned_back_at_the_bound(compiler, limit, max_tokens):
    """Leaving `root` takes a call of its own, for which there must still be a cell."""
    limit("resident.MOST_DEPTH", 4)
    grammar = 'root ::= "(" root ")" | "[" leaf "]"\nleaf ::= "x" | "{" leaf "}"'
    machine = compiler.compile(GuidedDecodingParams(grammar=grammar))
    runtime, tokens = make_runtime("resident", VOCABULARY), []
    slot, liking = runtime.add(machine, max_tokens=max_tokens), torch.zeros(1, SIZE)
    liking[0, [EOS + 1, *b"({"]] = torch.tensor([3.0, 2.0, 1.0])
    while EOS not in tokens:
        logits = shaped(runtime, liking, [slot])[0]
        assert finite(logits) <= allowed_tokens(machine, state_after(machine, tokens))
        tokens.append(int(logits.argmax()))
        runtime.advance([slot], tokens[-1:])
    assert VOCABULARY.decode(tokens) == b"((([x])))"


def generate(runtime, step, slots, steps):
    tokens = []
    for _ in range(steps):
        tokens.append(step().clone())
    assert all(map(runtime.is_accepting, slots))
    return [json.loads(VOCABULARY.decode(row)) for row in torch.stack(tokens, 1).tolist()]


@pytest.fixture
def sampling(compiler):
    """A runtime, its slots, and a warmed-up step of a random model that returns the tokens sampled."""
    runtime = make_runtime("resident", VOCABULARY)
    machine = compiler.compile(GuidedDecodingParams(json_object=True))
    slots, logits = on_device(runtime, [-1] * 8), torch.empty(8, SIZE, device=runtime.device)
    tokens = torch.zeros_like(slots)

    def step():
        runtime.apply(logits.normal_(), slots)
        runtime.advance(slots, torch.argmax(logits, 1, out=tokens))
        return tokens

    def fill():
        numbers = [runtime.add(machine, max_tokens=30) for _ in slots]
        slots.copy_(on_device(runtime, numbers))
        return numbers

    step()
    return runtime, step, fill


@needs_gpu
def test_a_step_can_be_captured_before_its_slots_exist(sampling):
    runtime, step, fill = sampling
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tokens = step()
    for _ in range(2):
        values = generate(runtime, lambda: graph.replay() or tokens, fill(), 30)
        assert all(isinstance(value, dict) for value in values)


@needs_gpu
def test_a_resident_step_neither_waits_nor_allocates(sampling):
    _, step, fill = sampling
    fill()
    allocations = torch.cuda.memory_stats()["allocation.all.allocated"]
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(30):
            step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == allocations


@needs_gpu
@pytest.mark.parametrize("backend", ["streamed", "resident"])
def test_a_step_on_host_lists_does_not_wait(compiler, backend):
    runtime, logits = make_runtime(backend, VOCABULARY), torch.zeros(3, SIZE, device="cuda")
    boosted = compiler.compile(GuidedDecodingParams(regex="a+b"), [CiteFromPromptLogitsProcessor(None)])
    slots = [runtime.add(regex(compiler, "a+b"), max_tokens=4), None, runtime.add(boosted, range(99), 4)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        for token in b"aab":
            runtime.apply(logits.zero_(), slots)
            runtime.advance(slots, [token] * 3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert list(map(finite, logits.cpu())) == [{98}, set(range(SIZE)), {98}]


def test_the_gpu_benchmark_agrees_with_the_cpu(monkeypatch):
    from benchmarks import gpu_step

    device, kernels = make_runtime("resident", VOCABULARY).device, ["numba", *["triton"] * 4]
    ways = gpu_step.fill, gpu_step.resident, gpu_step.streamed, gpu_step.usual
    monkeypatch.setattr("guiderail.runtime.runtime._kernels_for", lambda _: kernels.pop(0))
    medians = gpu_step.measure(gpu_step.made_up_vocabulary(400), 1, 2, torch.bfloat16, device, ways)
    assert list(medians) == ["fill", "resident", "streamed", "usual"]
