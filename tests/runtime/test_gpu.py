"""What only the Triton runtime has: its pool, device slots, bounded stack and compiled kernels."""

import functools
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
    ForceLastPhraseLogitsProcessor,
    GenLengthLogitsProcessor,
    GuidedDecodingParams,
    GuiderailError,
    MaxTimeLogitsProcessor,
    Runtime,
    Vocabulary,
)
from guiderail.runtime import backends
from tests.oracle import allowed_tokens, state_after
from tests.runtime.backends import allowed, finite, make_runtime, needs_gpu, shaped

pytest.importorskip("triton")
pytestmark = pytest.mark.triton

PACKAGE = "guiderail.runtime.backends.triton"
EOS = 256
VOCABULARY = Vocabulary([*(bytes([byte]) for byte in range(256)), None, b"((", b"x))", b'{"', b'":'], [EOS])
SIZE = VOCABULARY.size


@pytest.fixture(scope="module")
def compiler():
    return Compiler(VOCABULARY)


@pytest.fixture
def limit(monkeypatch):
    return lambda name, value: monkeypatch.setattr(f"{PACKAGE}.{name}", value)


def regex(compiler, pattern):
    return compiler.compile(GuidedDecodingParams(regex=pattern))


def on_device(runtime, values):
    return torch.tensor(values, device=runtime.device)


def run_python(*arguments, **variables):
    environment = {
        name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"
    } | variables
    options = {"cwd": Path(__file__).parents[2], "env": environment, "capture_output": True, "text": True}
    result = subprocess.run([sys.executable, *arguments], **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_each_kernel_is_compiled_once_at_start_up_and_for_sm_80_and_sm_90():
    reports = list(map(json.loads, run_python("-m", "tests.runtime.cubins").splitlines()))
    names = ["advance", "mask_rows", "plan_bitmasks", "plan_resident", "plan_streamed", "read_cuts"]
    assert sorted((one["kernel"], one["capability"]) for one in reports if one["cubin"]) == [
        (name, capability) for name in names for capability in (80, 90)
    ]
    assert all(one["is_at_start"] and one["globals"] == 0 for one in reports)
    assert all(one["wide_stores"] for one in reports if one["kernel"] == "mask_rows")


def test_if_triton_cannot_run_there_is_one_warning_and_torch_masks(compiler, monkeypatch):
    def fail(device):
        raise RuntimeError("Failed to find C compiler")

    device = make_runtime("streamed", VOCABULARY).device
    monkeypatch.setattr(f"{PACKAGE}.opening.compile_kernels", fail)
    monkeypatch.setattr(backends, "_try_triton", functools.cache(backends._try_triton.__wrapped__))
    with pytest.warns(RuntimeWarning, match="Failed to find C compiler.*plain torch") as caught:
        runtimes = [
            Runtime(VOCABULARY, device, backend="triton", resident=way) for way in (True, "background")
        ]
    assert len(caught) == 1
    for runtime in runtimes:
        slot = runtime.add(regex(compiler, "x"))
        assert (runtime.backend, runtime.is_resident(slot), allowed(runtime, slot)) == ("torch", False, {120})


def test_runtimes_share_one_pool_and_keep_their_slots_apart(compiler):
    first, second = (make_runtime("resident", VOCABULARY) for _ in range(2))
    slots = (
        first.add(regex(compiler, "x")),
        second.add(regex(compiler, "y")),
        second.add(regex(compiler, "x")),
    )
    assert slots[0] == slots[1]
    assert (allowed(first, slots[0]), allowed(second, slots[1])) == ({120}, {121})
    assert first._shaper._masker is second._shaper._masker
    assert first._residents.device_slots[slots[0]].machine is second._residents.device_slots[slots[2]].machine


def test_a_resident_step_is_three_launches_whatever_its_rows_need(compiler, monkeypatch):
    runtime, launches = make_runtime("resident", VOCABULARY), []
    processors = [CiteFromPromptLogitsProcessor(None), ForceLastPhraseLogitsProcessor("x", None)]
    numbers = [
        runtime.add(compiler.compile(None, processors), b"abc"),
        runtime.add(regex(compiler, "a*"), (), 1),
    ]
    slots = on_device(runtime, numbers)
    for module in ("directory", "pool"):
        monkeypatch.setattr(
            f"{PACKAGE}.{module}.launch", lambda kernel, *_, **__: launches.append(kernel.__name__)
        )
    runtime.apply(torch.zeros(2, SIZE, device=runtime.device), slots)
    runtime.advance(slots, slots)
    assert launches == ["plan_resident", "mask_rows", "advance"]


@pytest.mark.parametrize("backend", ["streamed", "resident"])
def test_a_batch_may_take_several_launches(compiler, limit, backend):
    limit("pool.ROWS_PER_LAUNCH", 2)
    runtime = make_runtime(backend, VOCABULARY)
    slots = [
        runtime.add(regex(compiler, f"{letter}*"), max_tokens=1 + i % 2) for i, letter in enumerate("abcde")
    ]
    logits = shaped(runtime, -torch.arange(5 * SIZE).view(5, SIZE).float(), slots)
    assert list(map(finite, logits)) == [{EOS}, {98, EOS}, {EOS}, {100, EOS}, {EOS}]
    runtime.advance(slots, logits.argmax(1))
    assert list(map(runtime.was_cut_short, slots)) == [True, False, True, False, True]


@pytest.mark.parametrize("cells", [10, 170, 1 << 20])
def test_a_pile_of_any_size_gives_the_same_logits(limit, cells):
    limit("streamed.PILE_CELLS", cells)
    runtimes = Runtime(VOCABULARY), make_runtime("streamed", Vocabulary(VOCABULARY.tokens, [EOS]))
    for turn in range(6):
        compiler = Compiler(VOCABULARY)  # its rows lie where those of the last did, and differ
        guided = GuidedDecodingParams(regex=f"[^{'abcdef'[turn]}]*")
        machine, prompt = compiler.compile(guided, [CiteFromPromptLogitsProcessor(None)]), range(turn, 90)
        expected, result = (shaped(one, torch.zeros(1, SIZE), [one.add(machine, prompt)]) for one in runtimes)
        assert torch.equal(result, expected)


def test_a_row_is_sent_once(monkeypatch):
    vocabulary = Vocabulary([*VOCABULARY.tokens, *(b"%d" % n for n in range(10, 3000))], [EOS])
    runtime, sent = make_runtime("streamed", vocabulary), []
    queue = runtime._shaper._masker._queue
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
    slots, host = on_device(runtime, [slot, 0, -1, 0, gone, 0, 10**12, 0])[::2], runtime._sequences[slot]
    runtime.advance(slots, on_device(runtime, [120, 10**9, 120, -5]))
    logits = shaped(runtime, torch.zeros(4, SIZE), slots)
    assert list(map(finite, logits)) == [{121}, set(range(SIZE)), {EOS}, {EOS}]
    assert host.slot.progress().length == 0
    assert runtime.forced_tokens(slot) == [121]
    runtime.advance(slots[:1], on_device(runtime, [SIZE]))
    assert (allowed(runtime, slot), runtime.is_accepting(slot)) == ({EOS}, False)


def test_what_needs_the_host_is_refused_during_capture(compiler, limit):
    runtime = make_runtime("resident", VOCABULARY)
    slots = [
        runtime.add(regex(compiler, "x")),
        runtime.add(compiler.compile(None, [MaxTimeLogitsProcessor(None, 9)])),
    ]
    limit("queue.Queue.is_capturing", True)
    for slot in slots:
        with pytest.raises(GuiderailError, match="CUDA graph"):
            shaped(runtime, torch.zeros(1, SIZE), [slot])
    with pytest.raises(GuiderailError, match="CUDA graph"):  # every replay would vacate the entry again
        runtime.remove(slots[0])
    assert runtime.is_resident(slots[0])


def test_a_removed_slots_memory_waits_for_the_stream_that_last_used_it(compiler, monkeypatch):
    runtime, recorded = make_runtime("resident", VOCABULARY), []
    slot = runtime.add(regex(compiler, "x"))
    queue, held = runtime._residents._queue, runtime._residents.device_slots[slot]
    monkeypatch.setattr(queue, "_stream", queue._stream or "the current stream")
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda one, stream: recorded.append((id(one), stream)))
    runtime.remove(slot)
    assert recorded == [(id(array), queue._stream) for array in (held.cells, held.machine, held.steering)]


def test_tokens_that_the_host_was_given_are_not_read_back(compiler, limit):
    runtime = make_runtime("resident", VOCABULARY)
    slot = runtime.add(
        compiler.compile(GuidedDecodingParams(regex="abc"), [CiteFromPromptLogitsProcessor(None)])
    )
    limit("device_slots.DeviceSlot.read", lambda held: pytest.fail("the host waited for the device"))
    runtime.advance([slot], b"a")
    twin = runtime.fork(slot)
    runtime.advance([twin, twin], b"bc")
    assert (runtime.forced_tokens(slot), runtime.is_accepting(twin)) == (list(b"bc"), True)


def test_slots_beyond_the_capacity_are_streamed_and_entries_are_reused(compiler, limit):
    limit("directory.CAPACITY", 2)
    runtime = make_runtime("resident", VOCABULARY)
    slots = [runtime.add(regex(compiler, letter)) for letter in "abc"]
    assert list(map(runtime.is_resident, slots)) == [True, True, False]
    runtime.remove(slots.pop(0))
    slots.append(runtime.add(regex(compiler, "d")))
    assert list(map(runtime.is_resident, slots)) == [True, False, True]
    logits = shaped(runtime, torch.zeros(3, SIZE), on_device(runtime, slots))
    assert list(map(finite, logits)) == [{98}, {99}, {100}]


def test_a_machine_that_left_the_cache_serves_its_slots(compiler, limit):
    limit("pool.MOST_IDLE_BYTES", 0)
    runtime = make_runtime("resident", VOCABULARY)
    slots = [runtime.add(regex(compiler, letter)) for letter in "abc"]
    assert list(map(finite, shaped(runtime, torch.zeros(3, SIZE), slots))) == [{97}, {98}, {99}]


def test_the_log_is_read_before_it_wraps_round_or_else_is_an_error(compiler, limit):
    limit("device_slots.SHORTEST_LOG", 4)
    limit("residents._STEPS_PER_READ", 3)
    runtime = make_runtime("resident", VOCABULARY)
    slot = runtime.add(regex(compiler, "abcdefg+"))
    runtime.advance([slot] * 7, list(b"abcdefg"))
    assert runtime.is_accepting(slot)
    limit("residents._STEPS_PER_READ", 100)  # as when a graph is replayed
    runtime.advance([slot] * 5, list(b"ggggg"))
    with pytest.raises(GuiderailError, match="only 4 are on record"):
        runtime.rollback(slot, 1)
    limit("residents._STEPS_PER_READ", 3)
    other = runtime.add(regex(compiler, "abcdefg+"))
    runtime.advance([other] * 7, list(b"abcdefg"))
    assert runtime.is_accepting(other)


@pytest.mark.parametrize("max_tokens", [None, 14])
def test_a_model_that_only_nests_is_turned_back_at_the_bound(compiler, limit, max_tokens):
    """Leaving `root` takes a call of its own, for which there must still be a cell."""
    limit("device_slots.MOST_RESIDENT_DEPTH", 4)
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
    soft = [CiteFromPromptLogitsProcessor(None), GenLengthLogitsProcessor(None, 1.0, complete_sentences=True)]
    machine = compiler.compile(GuidedDecodingParams(json_object=True), soft)
    slots, logits = on_device(runtime, [-1] * 8), torch.empty(8, SIZE, device=runtime.device)
    tokens = torch.zeros_like(slots)

    def step():
        runtime.apply(logits.normal_(), slots)
        runtime.advance(slots, torch.argmax(logits, 1, out=tokens))
        return tokens

    def fill():
        numbers = [runtime.add(machine, b'{}"', max_tokens=30) for _ in slots]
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


def test_the_gpu_benchmark_runs_and_these_tests_collect_without_the_test_packages(tmp_path):
    """A machine that is lent for its GPU may have torch, Triton, numba and transformers, and little else."""
    missing = "lark jsonschema pydantic llama_models tiktoken hypothesis llguidance xgrammar interegular"
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({missing.split()}))"
    )
    output = run_python("-m", "benchmarks.gpu_step", "--interpret", PYTHONPATH=str(tmp_path))
    assert output.count("equal to the CPU, captured, no wait") == 4
    assert "all checks passed" in output
    options = "-m", "pytest", "--collect-only", "-q", "tests/runtime"
    assert "test_promotion.py" in run_python(
        *options, PYTHONPATH=str(tmp_path), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"
    )
