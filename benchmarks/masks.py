"""Who is right, and how fast: replay cases token by token through each engine.

    python -m benchmarks.masks [CASES] [--sample N] [--engines ...] [--chart FILE.svg]

Engines take turns, on one thread, each in its own process with one long-lived compiler, as in a
server. Every case is new to that compiler. Each peer is timed against guiderail on the cases that both
pass:

    first mask   compile, start a sequence and fill the first mask
    step         fill one mask and advance by one token
    cold step    the same in the first accepted text alone, where no state has been seen before
    request      first mask plus all the steps of that text: what a new constraint costs
"""

import argparse
import multiprocessing
import os
import warnings
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from time import perf_counter_ns as now

import numpy as np

from benchmarks.cases import load_cases
from benchmarks.chart import draw
from benchmarks.engines import ENGINES
from tests.vocabularies import llama3_encoding, llama3_vocabulary

VERDICTS = ("pass", "refused", "false reject", "false accept", "crash", "timeout")
TURN = 250  # cases: a second or so, which is long enough for an engine to warm the CPU's caches again
WARM_UP = {
    "kind": "json",
    "spec": {"type": "object", "properties": {"warm": {"type": "string", "pattern": "^u+p$"}}},
    "accept": ['{"warm": "up"}'],
    "reject": ["1"],
}


@dataclass
class Result:
    verdict: str
    first_mask: float = np.nan  # all times are in microseconds
    steps: np.ndarray = field(default_factory=lambda: np.empty(0))
    cold: int = 0  # how many of the steps belong to the first accepted text


def replay(engine, compiled, tokens, steps):
    fill, advance = engine.start(compiled)
    for token in tokens:
        began = now()
        fill()
        filled = now()
        if not engine.allows(token):
            return False
        resumed = now()
        advance(token)
        steps.append(now() - resumed + filled - began)
    fill()
    return engine.may_end()


def judge(engine, case):
    texts = [
        (llama3_encoding().encode_ordinary(t), key == "accept")
        for key in ("accept", "reject")
        for t in case[key]
    ]
    began = now()
    try:
        compiled = engine.compile(case["kind"], case["spec"], **case.get("options", {}))
    except Exception:
        return Result("refused")
    try:
        engine.start(compiled)[0]()
        result, steps = Result("pass", (now() - began) / 1e3), []
        for index, (tokens, is_valid) in enumerate(texts):
            if replay(engine, compiled, tokens, steps) != is_valid:
                if not is_valid:
                    return Result("false accept")
                result.verdict = "false reject"
            if index == 0 and is_valid:
                result.cold = len(steps)
    except Exception:
        return Result("crash")
    result.steps = np.array(steps) / 1e3
    return result


def work(name, cases, first, pipe):
    os.environ.update(RAYON_NUM_THREADS="1", OMP_NUM_THREADS="1")
    warnings.simplefilter("ignore")
    if name != "guiderail":
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    engine = ENGINES[name]()
    judge(engine, WARM_UP)
    pipe.send(None)
    for index in range(first, len(cases)):
        if index % TURN == 0:
            pipe.recv()
        pipe.send(judge(engine, cases[index]))


def results_of(name, cases, timeout):
    """Yield one result per case. The worker rests between turns, and is replaced if it hangs or dies."""
    worker = None
    for index in range(len(cases)):
        if worker is None:
            ours, theirs = multiprocessing.Pipe()
            worker = multiprocessing.get_context("fork").Process(
                target=work, args=(name, cases, index, theirs), daemon=True
            )
            worker.start()
            theirs.close()
            ours.recv()
        if index % TURN == 0:
            ours.send(None)
        try:
            result = ours.recv() if ours.poll(timeout) else "timeout"
        except EOFError:
            result = "crash"
        if isinstance(result, str):
            worker.kill()
            worker.join()
            worker, result = None, Result(result)
        yield result


def run(names, cases, timeout):
    """Each engine's results. They take turns, since a shared machine's speed drifts from minute to minute."""
    sources, results = (
        {name: results_of(name, cases, timeout) for name in names},
        {name: [] for name in names},
    )
    for _ in range(0, len(cases), TURN):
        for name in names:
            results[name] += islice(sources[name], TURN)
    return results


def times(results):
    steps = np.concatenate([result.steps for result in results])
    cold = [result for result in results if result.cold]
    return {
        "step, mean": steps.mean(),
        "step, p99": np.percentile(steps, 99),
        "step, p99.9": np.percentile(steps, 99.9),
        "cold step, mean": np.concatenate([result.steps[: result.cold] for result in cold]).mean(),
        "first mask, median": np.median([result.first_mask for result in results]),
        "request, mean": np.mean([result.first_mask + result.steps[: result.cold].sum() for result in cold]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="?", help="a MaskBench checkout or a .jsonl file; default: our own")
    parser.add_argument("--sample", type=int, help="only this many cases")
    parser.add_argument("--engines", nargs="+", default=list(ENGINES), choices=ENGINES)
    parser.add_argument("--timeout", type=float, default=20, help="seconds per case")
    parser.add_argument("--chart", type=Path, help="draw the result to this SVG file")
    args = parser.parse_args()
    cases = load_cases(args.cases, args.sample)
    llama3_vocabulary()
    runs = run(dict.fromkeys(["guiderail", *args.engines]), cases, args.timeout)
    ours, ratios = runs["guiderail"], {}
    for name, results in runs.items():
        counts = Counter(result.verdict for result in results)
        print(f"{name}: " + ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS))
        both = [
            pair for pair in zip(ours, results, strict=True) if pair[0].verdict == pair[1].verdict == "pass"
        ]
        if name == "guiderail" or not any(mine.cold for mine, _ in both):
            continue
        mine, theirs = (times(side) for side in zip(*both, strict=True))
        ratios[name] = {label: theirs[label] / mine[label] for label in mine}
        print(f"  {f'on {len(both)} cases':20}{'guiderail us':>14}{'its us':>14}{'ratio':>9}")
        for label, ratio in ratios[name].items():
            print(f"  {label:20}{mine[label]:14,.1f}{theirs[label]:14,.1f}{ratio:8.1f}x", flush=True)
    if args.chart:
        args.chart.parent.mkdir(parents=True, exist_ok=True)
        args.chart.write_text(
            draw(ratios, f"Times as long as guiderail takes, on {len(cases):,} cases"), "utf-8"
        )


if __name__ == "__main__":
    main()
