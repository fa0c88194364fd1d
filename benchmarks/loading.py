"""What a saved machine spares a CPU: loading and a first text, against compiling and that text.

    python -m benchmarks.loading [CASES] [--sample N] [--slowest 0.05] [--by total|compile] [--fresh]

Every case is first compiled and its first accepted text replayed, to find the slowest. Those are saved. Then
one process compiles them and another loads them, each with one warm compiler that has seen none of them. With
`--fresh`, every case gets a new warm compiler instead. Times are processor time on Llama 3's vocabulary, and
the least of `--rounds` runs. `--check` also compares the two machines' masks along all of each case's texts.
"""

import argparse
import gc
import multiprocessing
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import thread_time

import numpy as np
from tqdm import tqdm

from benchmarks.cases import load_cases
from benchmarks.masks import WARM_UP
from guiderail import Compiler, ConstraintError, GuidedDecodingParams, Machine
from tests.vocabularies import llama3_encoding, llama3_vocabulary

MOST_LISTED = 10  # so few cases are also shown one by one


def compile_case(compiler, case):
    return compiler.compile(GuidedDecodingParams(**{case["kind"]: case["spec"]}, **case.get("options", {})))


def masks_along(machine, tokens, mask):
    """Fill `mask` before each token and after the last, or until a token is not allowed."""
    state = machine.start
    for token in tokens:
        machine.fill_bitmask(state, mask)
        yield mask
        if not mask[token >> 5] >> (token & 31) & 1:
            return
        state = machine.advance(state, token)
    machine.fill_bitmask(state, mask)
    yield mask


def new_mask():
    return np.zeros((llama3_vocabulary().size + 31) // 32, np.int32)


def warm_compiler():
    compiler, tokens = Compiler(llama3_vocabulary()), llama3_encoding().encode_ordinary(WARM_UP["accept"][0])
    list(masks_along(compile_case(compiler, WARM_UP), tokens, new_mask()))
    return compiler


def time_cases(cases, files=None, is_fresh=False):
    """Per case, the seconds to get its machine and to replay its first text twice; NaN if it is refused."""
    compiler, mask, seconds = warm_compiler(), new_mask(), np.full((len(cases), 3), np.nan)
    for index, case in enumerate(cases):
        compiler = warm_compiler() if is_fresh else compiler
        tokens = llama3_encoding().encode_ordinary(case["accept"][0])
        gc.collect()
        gc.freeze()  # or a collection of all the cases would be charged to one of them
        times = [thread_time()]
        try:
            machine = (
                Machine.load(files[index], compiler.vocabulary) if files else compile_case(compiler, case)
            )
        except ConstraintError:
            continue
        for _ in range(2):
            times.append(thread_time())
            for _ in masks_along(machine, tokens, mask):
                pass
        seconds[index] = np.diff([*times, thread_time()])
    return seconds


def save_cases(cases, files):
    compiler = Compiler(llama3_vocabulary())
    for case, file in zip(tqdm(cases, leave=False, disable=None), files, strict=True):
        if not file.exists():
            compile_case(compiler, case).save(file)


def count_differences(cases, files):
    """The masks compared, and the ids of the cases where some differ."""
    ours, theirs, masks, differing = warm_compiler(), warm_compiler(), 0, []
    for case, file in zip(cases, files, strict=True):
        loaded, compiled = Machine.load(file, theirs.vocabulary), compile_case(ours, case)
        for tokens in map(llama3_encoding().encode_ordinary, case["accept"] + case["reject"]):
            pairs = zip(
                *(masks_along(machine, tokens, new_mask()) for machine in (loaded, compiled)), strict=False
            )
            same = [np.array_equal(*pair) for pair in pairs]
            masks += len(same)
            differing += [] if all(same) else [case["id"]]
    return masks, differing


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def report(cases, files, compiled, loaded):
    ratios = compiled[:, :2].sum(1) / loaded[:, :2].sum(1)
    print(f"{f'{len(cases):,} cases':32}{'mean':>10}{'p10':>10}{'median':>10}{'p90':>10}")
    rows = [
        ("compile, ms", compiled[:, 0] * 1e3),
        ("  its first text, ms", compiled[:, 1] * 1e3),
        ("load, ms", loaded[:, 0] * 1e3),
        ("  its first text, ms", loaded[:, 1] * 1e3),
        ("that text again, ms", loaded[:, 2] * 1e3),
        ("file, MB", [file.stat().st_size / 1e6 for file in files]),
        ("times cheaper", ratios),
    ]
    for label, values in rows:
        figures = np.mean(values), *np.percentile(values, [10, 50, 90])
        print(f"  {label:30}" + "".join(f"{figure:10,.2f}" for figure in figures))
    total = compiled[:, :2].sum() / loaded[:, :2].sum()
    print(f"all together {total:.1f} times cheaper; {np.mean(ratios >= 5):.0%} of the cases at least 5 times")
    if len(cases) <= MOST_LISTED:
        for case, before, after in zip(cases, compiled[:, :2].sum(1), loaded[:, :2].sum(1), strict=True):
            print(f"  {case['id']:30}{before * 1e3:10,.1f} ms{after * 1e3:10,.1f} ms{before / after:8.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="?", help="a MaskBench checkout or a .jsonl file; default: our own")
    parser.add_argument("--sample", type=int, help="only this many cases")
    parser.add_argument("--slowest", type=float, default=0.05, help="the share of the cases to keep")
    parser.add_argument("--by", choices=("total", "compile"), default="total", help="what makes a case slow")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--fresh", action="store_true")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--folder", type=Path, help="keep the files here, and use any that are there already")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    warm_compiler()

    def least(*arguments):
        return np.min([in_new_process(time_cases, *arguments) for _ in range(args.rounds)], axis=0)

    cases = [case for case in load_cases(args.cases, args.sample) if case["accept"]]
    seconds = in_new_process(time_cases, cases)[:, : 2 if args.by == "total" else 1].sum(1)
    taken = np.flatnonzero(~np.isnan(seconds))
    slowest = taken[np.argsort(-seconds[taken])][: max(round(args.slowest * len(taken)), 1)]
    cases = [cases[index] for index in sorted(slowest)]
    with tempfile.TemporaryDirectory() as folder:
        files = [(args.folder or Path(folder)) / f"{case['id'].replace('/', '-')}.machine" for case in cases]
        in_new_process(save_cases, cases, files)
        report(cases, files, least(cases, None, args.fresh), least(cases, files, args.fresh))
        if args.check:
            masks, differing = in_new_process(count_differences, cases, files)
            print(f"{masks:,} masks compared; they differ in {len(differing)} texts", *differing)


if __name__ == "__main__":
    main()
