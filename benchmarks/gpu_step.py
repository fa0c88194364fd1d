"""Check and time everything that runs on a GPU. It needs no network, no model and no test package.

    python -m benchmarks.gpu_step [--batches 1 64 512] [--steps 16] [--dtype bfloat16]
    python -m benchmarks.gpu_step --interpret

Rows follow a text of a made-up schema, sit at EOS, run into their budget, or have processors. Each way of
stepping must give the logits that the CPU runtime gives, and the first two must never wait for the device.
Each is then timed from an idle device until it is idle again:

    graph      a resident step, replayed as a CUDA graph
    resident   the same step, launched from Python
    streamed   tokens read back, states advanced on the host, a few integers sent
    usual      tokens read back, a bitmask per row filled on the host, copied and applied. It uses
               guiderail's own masks and kernel, so the way of working is all that differs. It has no boosts
    fill       writing every logit once: the floor

Last, `LLM.generate` runs on a small model with random weights, with and without constraints.
With --interpret the same checks run, small, in Triton's interpreter on a CPU, where times mean nothing.
"""

import argparse
import os
from contextlib import nullcontext
from statistics import median
from time import perf_counter

import torch

from benchmarks.gpu.workloads import KINDS, large_vocabulary, made_up_vocabulary, make_workload
from guiderail import Compiler, Runtime


def measure(work, dtype, device):
    """The seconds of each step, for each way."""
    from benchmarks.gpu import ways

    rows, size = len(work.machines), work.machines[0].vocabulary.size
    noise = (torch.randn(rows, size, generator=torch.Generator().manual_seed(0)) * 8).round() / 8
    source = noise.to(dtype)  # in eighths, so that boosts are exact in every format
    fresh, logits = source.to(device), source.to(device, copy=True)
    tokens = torch.zeros(rows, dtype=torch.int64, device=device)
    wait = torch.cuda.synchronize if logits.is_cuda else lambda: None

    def set_logits(target, original, wishes):
        target.copy_(original).scatter_(1, wishes.to(target.device)[:, None], 16.0)

    reference, slots = work.start("cpu")
    checked = [ways.graph, ways.resident, ways.streamed, *[ways.usual] * (not any(work.prompts))]
    steps, script, expected = [way(work, logits, tokens) for way in checked], [], torch.empty_like(source)
    for number, wishes in enumerate(work.wishes):
        set_logits(expected, source, wishes)
        reference.apply(expected, slots)
        sent = expected.to(device)
        script.append(tokens.copy_(sent.argmax(1)).clone())
        reference.advance(slots, tokens.tolist())
        for way, step in zip(checked, steps, strict=True):
            set_logits(logits, fresh, wishes)
            with ways.without_waiting(device) if way in checked[:2] else nullcontext():
                step()
            if not torch.equal(logits, sent):
                raise SystemExit(f"{way.__name__} differs from the CPU in step {number} at batch {rows}")

    seconds = {}
    for way in (*checked[:3], ways.usual, ways.fill) if logits.is_cuda else ():
        step, seconds[way.__name__] = way(work, logits, tokens), []
        for wishes, chosen in zip(work.wishes, script, strict=True):
            set_logits(logits, fresh, wishes)
            tokens.copy_(chosen)
            wait()
            began = perf_counter()
            step()
            wait()
            seconds[way.__name__].append(perf_counter() - began)
    return seconds


def report(title, seconds):
    print(f"{title}: equal to the CPU, captured, no wait", flush=True)
    medians = {way: median(times) for way, times in seconds.items()}
    if medians:
        print(f"{'':12}{'median us':>12}{'worst us':>12}{'/ fill':>10}{'usual /':>10}")
    for way, middle in medians.items():
        ratios = f"{middle / medians['fill']:9.2f}x{medians['usual'] / middle:9.2f}x"
        print(f"  {way:10}{1e6 * middle:12,.1f}{1e6 * max(seconds[way]):12,.1f}{ratios}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--batches", type=int, nargs="+")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--dtype", default="bfloat16", choices=["float32", "float16", "bfloat16"])
    parser.add_argument("--interpret", action="store_true", help="check only, without a GPU")
    args, started = parser.parse_args(), perf_counter()
    if args.interpret:
        os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported
        device, card, name, vocabulary = (
            torch.device("cpu"),
            "Triton's interpreter",
            "a vocabulary",
            made_up_vocabulary(500),
        )
        batches, steps, generation = args.batches or [2], args.steps or 4, (1, 2, 600, 16, 1)
    elif torch.cuda.is_available():
        device, card = torch.device("cuda", torch.cuda.current_device()), torch.cuda.get_device_name()
        name, vocabulary = large_vocabulary()
        batches, steps, generation = args.batches or [1, 64, 512], args.steps or 16, (32, 64, 32_000, 512, 4)
    else:
        raise SystemExit("this benchmark needs a CUDA GPU, and torch finds none; --interpret needs none")
    print(f"{card}, {name} of {vocabulary.size:,} tokens, {args.dtype}", flush=True)
    compiler = Compiler(vocabulary)
    if Runtime(vocabulary, device, backend="triton").backend != "triton":
        raise SystemExit("Triton cannot run here")
    print(f"start-up, with every kernel compiled: {perf_counter() - started:.1f} s", flush=True)
    for batch in batches:
        for kind in KINDS:
            work = make_workload(kind, compiler, batch, steps)
            report(f"batch {batch}, {kind}", measure(work, getattr(torch, args.dtype), device))

    from benchmarks.gpu.generation import measure_generation

    results = measure_generation(device, *generation)
    print(f"LLM.generate, batch {generation[0]}: outputs are valid")
    for way, (seconds, tokens, calls) in results.items() if device.type == "cuda" else ():
        print(f"  {way:10}{tokens / seconds:12,.0f} tokens/s{1e3 * seconds / calls:10.2f} ms a model call")
    print(f"all checks passed in {perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
