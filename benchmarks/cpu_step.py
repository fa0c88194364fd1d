"""A whole step on one CPU thread: `apply` and `advance` for a batch of different schemas, budgets on.

    python -m benchmarks.cpu_step [CASES] [--batch 64] [--steps 32]

Beside it: filling the logits, which is the floor, and llguidance's masks applied by xgrammar's kernel.
Each sequence follows its case's first valid text, on Llama 3's 128k logits. "New" starts from
a new compiler, so that every mask must be computed; "again" repeats those requests.
"""

import argparse
import math
from time import thread_time

import numpy as np
import torch
import xgrammar

import guiderail
from benchmarks.cases import load_cases
from benchmarks.engines import Guiderail, LLGuidance
from benchmarks.forms import forms
from benchmarks.masks import judge
from tests.vocabularies import llama3_encoding, llama3_vocabulary


def usable(cases, batch, steps):
    """Cases that are long enough and that both engines pass, each with its tokens."""
    engines, found = (Guiderail(), LLGuidance()), []
    for case in cases:
        tokens = llama3_encoding().encode_ordinary(case["accept"][0]) if case["accept"] else []
        if len(tokens) >= steps and all(judge(engine, case).verdict == "pass" for engine in engines):
            found.append((case, tokens[:steps]))
        if len(found) == batch:
            return found
    raise SystemExit(f"only {len(found)} cases have a valid text of {steps} tokens that both engines pass")


def our_step(engine, cases):
    runtime = guiderail.Runtime(llama3_vocabulary())
    slots = [runtime.add(engine.compile(case["kind"], case["spec"]), max_tokens=4096) for case in cases]

    def step(logits, tokens):
        runtime.apply(logits, slots)
        runtime.advance(slots, tokens)

    return step


def their_step(cases):
    engine = LLGuidance()
    matchers = [engine.compile(case["kind"], case["spec"]) for case in cases]
    bitmask = torch.zeros(len(cases), len(engine.mask), dtype=torch.int32)
    addresses = [row.data_ptr() for row in bitmask]

    def step(logits, tokens):
        for matcher, address in zip(matchers, addresses, strict=True):
            matcher.unsafe_compute_mask_ptr(address, engine.mask.nbytes)
        xgrammar.apply_token_bitmask_inplace(logits, bitmask)
        for matcher, token in zip(matchers, tokens, strict=True):
            matcher.consume_token(token)

    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="?", help="a MaskBench checkout or a .jsonl file; default: made up")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--steps", type=int, default=32)
    args = parser.parse_args()
    torch.set_num_threads(1)
    given = load_cases(args.cases) if args.cases else forms(args.batch)
    cases, texts = zip(*usable(given, args.batch, args.steps), strict=True)
    for dtype in (torch.float32, torch.bfloat16):
        engine = Guiderail()
        steps = {
            "fill": lambda logits, _: logits.fill_(-math.inf),
            "guiderail, new": our_step(engine, cases),
            "guiderail, again": our_step(engine, cases),
            "llguidance + xgrammar": their_step(cases),
        }
        source = torch.randn(args.batch, llama3_vocabulary().size).to(dtype)
        logits, seconds = source.clone(), {name: [] for name in steps}
        for tokens in zip(*texts, strict=True):
            for name, step in steps.items():
                logits.copy_(source)
                began = thread_time()
                step(logits, tokens)
                seconds[name].append(thread_time() - began)
        print(f"{dtype!s:24}{'mean ms':>10}{'median ms':>11}{'mean / fill':>13}")
        for name, times in seconds.items():
            ratio = np.mean(times) / np.mean(seconds["fill"])
            print(f"  {name:22}{1e3 * np.mean(times):10.2f}{1e3 * np.median(times):11.2f}{ratio:12.2f}x")


if __name__ == "__main__":
    main()
