"""How many schemas can be resident on a GPU, and what building them ahead of time costs. Needs no GPU.

    python -m benchmarks.ahead_of_time [CASES] [--sample N] [--peer-sample 100] [--peers ...]

A build is from the schema to all its tables, on Llama 3's vocabulary, in processor time on one thread.
The first `--peer-sample` cases are also saved and loaded, and built by the peers that build ahead of time.
"""

import argparse
import multiprocessing
import os
import tempfile
from collections import Counter
from pathlib import Path
from time import process_time

import numpy as np
from tqdm import tqdm

from benchmarks.cases import load_cases
from benchmarks.engines import ENGINES
from benchmarks.masks import WARM_UP
from guiderail import ConstraintError, Machine
from guiderail.compile.machine import compiled_of
from guiderail.compile.tabulation import tables_of
from tests.vocabularies import llama3_vocabulary

PEERS = ("glrmask", "outlines-core")


def build_ours(cases, saved_count, folder):
    """The count of each outcome, and the seconds of each resident case by its index."""
    engine, outcomes, seconds = ENGINES["guiderail"](), Counter(), {}
    tables_of(compiled_of(engine.compile(WARM_UP["kind"], WARM_UP["spec"])))
    for index, case in enumerate(tqdm(cases, leave=False, disable=None)):
        began = process_time()
        try:
            machine = engine.compile(case["kind"], case["spec"], **case.get("options", {}))
        except ConstraintError:
            outcomes["refused"] += 1
            continue
        tables = tables_of(compiled_of(machine))
        outcomes[f"streamed: {tables}" if isinstance(tables, str) else "resident"] += 1
        if not isinstance(tables, str):
            seconds[index] = process_time() - began
            if index < saved_count:
                machine.save(folder / str(index))
    return outcomes, seconds


def load_times(files):
    vocabulary, seconds = llama3_vocabulary(), []
    for file in files:
        began = process_time()
        Machine.load(file, vocabulary)
        seconds.append(process_time() - began)
    return seconds[1:] or seconds  # the first also indexes the vocabulary


def work(name, cases, pipe):
    os.environ.update(RAYON_NUM_THREADS="1")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    engine = ENGINES[name]()
    engine.compile(WARM_UP["kind"], WARM_UP["spec"])
    pipe.send(None)
    for case in cases:
        began = process_time()
        try:
            engine.compile(case["kind"], case["spec"])
            pipe.send(process_time() - began)
        except Exception:
            pipe.send(np.nan)


def build_theirs(name, cases, timeout):
    """Seconds per case: NaN if it was refused or crashed, and infinity if it ran out of time."""
    seconds = []
    while len(seconds) < len(cases):
        ours, theirs = multiprocessing.Pipe(duplex=False)
        context = multiprocessing.get_context("fork")
        worker = context.Process(target=work, args=(name, cases[len(seconds) :], theirs))
        worker.start()
        theirs.close()
        ours.recv()
        try:
            while len(seconds) < len(cases) and ours.poll(timeout):
                seconds.append(ours.recv())
            seconds += [np.inf] * (len(seconds) < len(cases))
        except EOFError:
            seconds.append(np.nan)
        worker.kill()
        worker.join()
    return seconds


def report(label, values, scale):
    median, high = np.percentile(values, [50, 90], method="lower") * scale
    print(f"  {label:32}{median:12,.1f}{high:12,.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="?", help="a MaskBench checkout or a .jsonl file; default: our own")
    parser.add_argument("--sample", type=int, help="only this many cases")
    parser.add_argument("--peer-sample", type=int, default=100)
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--timeout", type=float, default=20, help="seconds per case, for a peer")
    args = parser.parse_args()
    cases = load_cases(args.cases, args.sample)
    with tempfile.TemporaryDirectory() as folder:
        outcomes, ours = build_ours(cases, args.peer_sample, Path(folder))
        for outcome, count in outcomes.most_common():
            print(f"{count:6,} {count / len(cases):6.1%}  {outcome}")
        if not (files := sorted(Path(folder).iterdir())):
            return
        print(f"{'':34}{'median':>12}{'p90':>12}")
        report("build, ms", list(ours.values()), 1e3)
        report(f"file, KB ({len(files)} cases)", [file.stat().st_size for file in files], 1e-3)
        report("load, ms", load_times(files), 1e3)
    for name in args.peers:
        theirs = build_theirs(name, cases[: args.peer_sample], args.timeout)
        both = [index for index, seconds in enumerate(theirs) if index in ours and not np.isnan(seconds)]
        print(f"{len(both)} resident cases that {name} takes ({theirs.count(np.inf)} timed out):")
        if both:
            report("guiderail's build, ms", [ours[index] for index in both], 1e3)
            report(f"{name}'s, ms", [theirs[index] for index in both], 1e3)


if __name__ == "__main__":
    main()
