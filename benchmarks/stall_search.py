"""A seeded search for slow steps, crashes and invalid outputs, over generated constraints with long texts.

    python -m benchmarks.stall_search --minutes 20
    NUMBA_BOUNDSCHECK=1 python -m benchmarks.stall_search --minutes 5 --first-seed 100000

A seed fixes a constraint and the choices of a made-up model, which writes prose where it can and puts off
ending. Each seed runs in a process of its own, on Llama 3's vocabulary and under a token budget. A step is
`apply` plus `advance`, in CPU time. Findings are printed as they come; `--seed` runs one again. Needs Linux.
"""

import argparse
import gc
import json
import logging
import multiprocessing
import random
import re
import resource
import signal
import time
import warnings
from collections import Counter
from decimal import Decimal

import jsonschema
import torch

import guiderail
from benchmarks.generated import Generator
from benchmarks.texts import WORDS
from tests.vocabularies import LLAMA3_EOS, llama3_encoding, llama3_vocabulary

MEMORY_CAP = 10 << 30
SECONDS_PER_CASE = 30
SLOW_MEAN_MS, SLOW_STEP_MS, MUCH_MB = 2, 50, 100


class Model:
    """Logits that favour common tokens, the next token of some prose, and going on."""

    def __init__(self):
        tokens, generator = llama3_vocabulary().tokens, torch.Generator().manual_seed(0)
        closing = torch.tensor([not token or b"]" in token or b"}" in token for token in tokens])
        blank = torch.tensor([not token or token.isspace() for token in tokens])
        quotes = torch.tensor([bool(token) and b'"' in token for token in tokens])
        prior = -torch.log1p(torch.arange(len(tokens)) / 300) - 3 * closing - 2 * blank + 2 * quotes
        noise = torch.empty(256, len(tokens)).exponential_(generator=generator)
        self.rows = prior - noise.log()

    def write(self, runtime, slot, chance):
        """Yield each token with the milliseconds that its step took."""
        sentences = [" ".join(chance.choices(WORDS, k=chance.randint(3, 20))) for _ in range(200)]
        text = "".join(sentence.capitalize() + chance.choice([". ", ".\n", ", "]) for sentence in sentences)
        for wanted in llama3_encoding().encode_ordinary(text):
            logits = self.rows[chance.randrange(len(self.rows))][None].clone()
            logits[0, wanted] += 100 * (chance.random() < 0.8)
            began = time.thread_time()
            runtime.apply(logits, [slot])
            spent, token = time.thread_time() - began, int(logits.argmax())
            began = time.thread_time()
            runtime.advance([slot], [token])
            yield token, 1e3 * (spent + time.thread_time() - began)
            if token == LLAMA3_EOS:
                return


def is_valid(constraint, text):
    """By an independent parser, where there is one that does not take for ever."""
    if "json" in constraint and "pattern" not in json.dumps(constraint):
        value = json.loads(text, parse_float=Decimal)
        return jsonschema.Draft202012Validator(constraint["json"]).is_valid(value)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        verdict = "regex" not in constraint or bool(re.fullmatch(constraint["regex"], text))
        signal.setitimer(signal.ITIMER_REAL, 0)
        return verdict
    except KeyboardInterrupt:
        return True


def run(seed, compiler, model):
    """What is wrong with this seed's case, or "fine" or "refused"; and its figures."""
    chance, runtime = random.Random(seed), guiderail.Runtime(compiler.vocabulary)
    constraint, max_tokens = Generator(seed).constraint(), chance.choice([60, 300, 1500])
    try:
        slot = runtime.add(
            compiler.compile(guiderail.GuidedDecodingParams(**constraint)), max_tokens=max_tokens
        )
    except guiderail.ConstraintError:
        return "refused", ""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    tokens, steps = zip(*model.write(runtime, slot, chance), strict=True)
    growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10
    mean, text = sum(steps) / len(steps), compiler.vocabulary.decode(tokens).decode(errors="replace")
    figures = f"{len(steps)} steps, mean {mean:.2f} ms, worst {max(steps):.0f} ms, {growth} MB"
    if runtime.hit_limit(slot):
        return "limited" if runtime.is_accepting(slot) else "failed", figures
    if len(tokens) > max_tokens or not runtime.is_accepting(slot) or not is_valid(constraint, text):
        return "invalid", f"{figures}: {text[-200:]!r}"
    is_slow = max(steps) > SLOW_STEP_MS or (mean > SLOW_MEAN_MS and sum(steps) > 2 * SLOW_STEP_MS)
    return "slow" if is_slow else "large" if growth > MUCH_MB else "fine", figures


def run_apart(seed, compiler, model):
    def work():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        theirs.send(run(seed, compiler, model))

    ours, theirs = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(SECONDS_PER_CASE) else ("timeout", "")
    except EOFError:
        return "crash", ""
    finally:
        process.kill()
        process.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seed", type=int, nargs="+", help="run only these")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)
    compiler, model = guiderail.Compiler(llama3_vocabulary()), Model()
    guiderail.Runtime(compiler.vocabulary)
    compiler.compile(guiderail.GuidedDecodingParams(regex=r"\w\s\d"))
    llama3_encoding()
    gc.freeze()
    verdicts, end = Counter(), time.monotonic() + 60 * args.minutes
    for seed in args.seed or range(args.first_seed, 2**31):
        verdict, figures = run_apart(seed, compiler, model)
        verdicts[verdict] += 1
        if args.seed or verdict not in ("fine", "refused"):
            print(
                f"seed {seed}: {verdict}, {figures}\n    {json.dumps(Generator(seed).constraint())[:500]}",
                flush=True,
            )
        if not args.seed and time.monotonic() > end:
            break
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))


if __name__ == "__main__":
    main()
