"""Check and time a whole step on a GPU. It needs no network and no model.

    python -m benchmarks.gpu_step [--batches 1 64 512] [--steps 32] [--dtype bfloat16]

Each sequence follows a valid text of a made-up schema, under a budget. Every way of stepping must give the
logits that the CPU runtime gives, and is then timed from an idle device until it is idle again:

    fill       writing every logit once: the floor
    graph      a resident step, replayed as a CUDA graph
    resident   the same step, launched from Python
    streamed   tokens read back, states advanced on the host, a few integers sent
    usual      tokens read back, a bitmask per row filled on the host, copied and applied. It uses
               guiderail's own masks and kernel, so the way of working is all that differs
"""

import argparse
import math
import random
import string
from statistics import median
from time import perf_counter

import torch

from benchmarks.forms import WORDS, forms
from guiderail import Compiler, GuidedDecodingParams, Runtime, Vocabulary
from guiderail.runtime.gpu.rows import launch_mask

MAX_TOKENS = 4096


def large_vocabulary():
    """Llama 3's if the package that ships it is installed, or else a made-up one of the same size."""
    try:
        import llama_models  # noqa: F401

        from tests.vocabularies import llama3_vocabulary

        return "Llama 3's vocabulary", llama3_vocabulary()
    except ImportError:
        return "a made-up vocabulary", made_up_vocabulary(128_256)


def made_up_vocabulary(size):
    choose = random.Random(0)
    texts = dict.fromkeys(bytes([byte]) for byte in range(256))
    texts |= dict.fromkeys((lead + word).encode() for word in WORDS for lead in ("", " ", "_"))
    texts |= dict.fromkeys([b'{"', b'":', b' "', b'",', b'"}', b'"]', b"},", b"],", b" true"])
    while len(texts) < size - 1:
        letters = string.ascii_lowercase if choose.random() < 0.97 else string.punctuation + " \n"
        texts[
            (choose.choice(("", " ")) + "".join(choose.choices(letters, k=choose.randint(2, 9)))).encode()
        ] = None
    return Vocabulary([*texts, None], [size - 1])


def longest_matches(text, ids, steps, end):
    tokens = []
    while text and len(tokens) < steps:
        piece = next(text[:length] for length in range(16, 0, -1) if text[:length] in ids)
        tokens.append(ids[piece])
        text = text[len(piece) :]
    return tokens + [end] * (steps - len(tokens))


def start_runtime(machines, device, **options):
    runtime = Runtime(machines[0].vocabulary, device, **options)
    return runtime, [runtime.add(machine, max_tokens=MAX_TOKENS) for machine in machines]


# Each of these starts the sequences and returns a step, which shapes `logits` and commits `tokens`.
def fill(machines, logits, tokens):
    return lambda: logits.fill_(-math.inf)


def streamed(machines, logits, tokens):
    runtime, slots = start_runtime(machines, logits.device, resident=False)
    return lambda: (runtime.apply(logits, slots), runtime.advance(slots, tokens))


def resident(machines, logits, tokens, is_captured=False):
    runtime, numbers = start_runtime(machines, logits.device)
    assert all(map(runtime.is_resident, numbers))
    slots = torch.full_like(tokens, -1)

    def step():
        runtime.apply(logits, slots)
        runtime.advance(slots, tokens)

    captured = torch.cuda.CUDAGraph() if is_captured else None
    if captured is not None:
        step()  # compiles the kernels
        with torch.cuda.graph(captured):
            step()
    slots.copy_(torch.tensor(numbers))
    return lambda: step() if captured is None else captured.replay()


def graph(machines, logits, tokens):
    return resident(machines, logits, tokens, is_captured=True)


def usual(machines, logits, tokens):
    count, width = len(machines), (logits.shape[1] + 31) // 32
    staged = torch.empty(count, width, dtype=torch.int32, pin_memory=logits.is_cuda)
    bitmasks, states = list(staged.numpy()), [machine.start for machine in machines]
    sent, rows = (
        torch.empty_like(staged, device=logits.device),
        torch.arange(count, device=logits.device).int(),
    )

    def step():
        for machine, state, bitmask in zip(machines, states, bitmasks, strict=True):
            machine.fill_bitmask(state, bitmask)
        sent.copy_(staged, non_blocking=True)
        launch_mask(logits, sent, rows, count)
        states[:] = [m.advance(s, t) for m, s, t in zip(machines, states, tokens.tolist(), strict=True)]

    return step


def measure(vocabulary, batch, steps, dtype, device, ways=(fill, graph, resident, streamed, usual)):
    """The median seconds of a step, for each way."""
    compiler, ids = Compiler(vocabulary), {text: id for id, text in enumerate(vocabulary.tokens) if text}
    cases = forms(min(batch, 64))
    cases = [cases[row % len(cases)] for row in range(batch)]
    machines = [compiler.compile(GuidedDecodingParams(json=case["spec"])) for case in cases]
    texts = [
        longest_matches(case["accept"][0].encode(), ids, steps, vocabulary.eos_token_ids[0]) for case in cases
    ]
    script, source = torch.tensor(texts).T.contiguous(), torch.randn(batch, vocabulary.size).to(dtype)
    fresh, logits, tokens = source.to(device), source.to(device, copy=True), script[0].to(device, copy=True)
    wait = torch.cuda.synchronize if logits.is_cuda else lambda: None

    reference, slots = start_runtime(machines, "cpu")
    checked = [(way, way(machines, logits, tokens)) for way in ways if way is not fill]
    for number, chosen in enumerate(script):
        expected = source.clone()
        reference.apply(expected, slots)
        reference.advance(slots, chosen)
        expected = expected.to(device)
        for way, step in checked:
            logits.copy_(fresh)
            tokens.copy_(chosen)
            step()
            if not torch.equal(logits, expected):
                raise SystemExit(f"{way.__name__} differs from the CPU in step {number} at batch {batch}")

    medians = {}
    for way in ways:
        step, seconds = way(machines, logits, tokens), []
        for chosen in script:
            logits.copy_(fresh)
            tokens.copy_(chosen)
            wait()
            began = perf_counter()
            step()
            wait()
            seconds.append(perf_counter() - began)
        medians[way.__name__] = median(seconds)
    return medians


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 64, 512])
    parser.add_argument("--steps", type=int, default=32)
    parser.add_argument("--dtype", default="bfloat16", choices=["float32", "float16", "bfloat16"])
    args = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a CUDA GPU, and torch finds none")
    name, vocabulary = large_vocabulary()
    print(f"{torch.cuda.get_device_name()}, {name} of {vocabulary.size:,} tokens, {args.dtype}")
    for batch in args.batches:
        medians = measure(vocabulary, batch, args.steps, getattr(torch, args.dtype), "cuda")
        print(f"{f'batch {batch}':12}{'median us':>12}{'/ fill':>10}{'usual /':>10}   (all equal the CPU)")
        for way, seconds in medians.items():
            ratios = f"{seconds / medians['fill']:9.2f}x{medians['usual'] / seconds:9.2f}x"
            print(f"  {way:10}{1e6 * seconds:12,.1f}{ratios}", flush=True)


if __name__ == "__main__":
    main()
