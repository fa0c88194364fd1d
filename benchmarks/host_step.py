"""The host's time in a step of a large batch, without the pass over the logits, beside another release.

    mkdir -p build/0.1.0 && git archive 5a33933 guiderail | tar -x -C build/0.1.0
    python -m benchmarks.host_step [CASES] --beside build/0.1.0 [--batch 512] [--steps 32]

That is what a GPU waits for between two model calls when its slots are streamed. Each row follows its
case's first valid text under a budget, on Llama 3's vocabulary. The releases take turns, each in a process
of its own. "First" is a text's first run, which makes its states and masks. "Again" is the median of
five more.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from time import thread_time

ROOT = Path(__file__).parent.parent


def find_texts(path, batch, steps):
    from benchmarks.cases import load_cases
    from benchmarks.forms import forms
    from guiderail import DEAD, Compiler, ConstraintError, GuidedDecodingParams
    from tests.vocabularies import llama3_encoding, llama3_vocabulary

    compiler, found = Compiler(llama3_vocabulary()), []
    for case in load_cases(path) if path else forms(64):
        tokens = llama3_encoding().encode_ordinary(case["accept"][0])[:steps] if case["accept"] else []
        if len(tokens) < steps or case["kind"] != "json":
            continue
        try:
            machine = compiler.compile(GuidedDecodingParams(json=case["spec"]))
        except ConstraintError:
            continue
        state = machine.start
        for token in tokens:
            state = machine.advance(state, token)
        found += [(case["spec"], tokens)] * (state is not DEAD)
        if len(found) == batch:
            break
    return [found[row % len(found)] for row in range(batch)]


def time_steps(rows):
    """Microseconds a row in each of six runs, for the release that this process has imported."""
    import torch

    import guiderail
    from tests.vocabularies import llama3_vocabulary

    vocabulary = llama3_vocabulary()
    compiler, runtime = guiderail.Compiler(vocabulary), guiderail.Runtime(vocabulary)
    masker = runtime._shaper._masker if hasattr(runtime, "_shaper") else runtime._masker
    masker._apply = lambda *arguments: arguments[-1].fill(0) or 0  # the kernel that writes the logits
    machines = [compiler.compile(guiderail.GuidedDecodingParams(json=spec)) for spec, _ in rows]
    logits, runs = torch.empty(len(rows), vocabulary.size, dtype=torch.bfloat16), []
    script = [list(tokens) for tokens in zip(*(tokens for _, tokens in rows), strict=True)]
    for _ in range(6):
        slots = [runtime.add(machine, max_tokens=100_000) for machine in machines]
        began = thread_time()
        for tokens in script:
            runtime.apply(logits, slots)
            runtime.advance(slots, tokens)
        runs.append(1e6 * (thread_time() - began) / len(script) / len(rows))
        for slot in slots:
            runtime.remove(slot)
    return runs


def run_in(folder, rows):
    command = [sys.executable, "-W", "ignore", "-m", "benchmarks.host_step", "--child"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}  # after the working folder, which has the package
    done = subprocess.run(
        command,
        cwd=folder,
        env=environment,
        input=json.dumps(rows),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="?", help="a MaskBench checkout or a .jsonl file; default: made up")
    parser.add_argument("--beside", type=Path, help="a folder that holds only another release's package")
    parser.add_argument("--batch", type=int, default=512)
    parser.add_argument("--steps", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(time_steps(json.load(sys.stdin))))
        return
    rows, folders = find_texts(args.cases, args.batch, args.steps), [ROOT, *filter(None, [args.beside])]
    rounds = [[run_in(folder, rows) for folder in folders] for _ in range(args.rounds)]
    print(
        f"{f'us a row, {args.batch} rows':24}{'this':>8}" + f"{'beside':>8}{'ratio':>8}" * bool(args.beside)
    )
    for name, pick in (("first", lambda runs: runs[0]), ("again", lambda runs: median(runs[1:]))):
        ours, *theirs = (median(map(pick, runs)) for runs in zip(*rounds, strict=True))
        print(f"  {name:22}{ours:8.2f}" + "".join(f"{other:8.2f}{other / ours:7.1f}x" for other in theirs))


if __name__ == "__main__":
    main()
