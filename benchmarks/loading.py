"""What a saved machine spares a CPU: loading and a first text, against compiling and that text.

    python -m benchmarks.loading [CASES] [--sample N] [--slowest 0.05] [--rounds 3] [--check]

Every case is first compiled and its first valid text replayed, to find the slowest: once by the time of
compiling, and once by that of compiling and the text. Those are saved, by a process that sees no text. Then
one process compiles them and another loads them, each with one warm compiler that has seen none of them.

Times are processor time on Llama 3's vocabulary, and the least of `--rounds` runs. A case is left out if it
is refused or its first text does not pass. `--check` also compares the two machines' masks along all texts.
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


def replay(machine, tokens, mask):
    """Fill `mask` before each token and after the last, and say whether the text passed."""
    fill, advance, state = machine.fill_bitmask, machine.advance, machine.start
    for token in tokens:
        fill(state, mask)
        state = advance(state, token)
    fill(state, mask)
    return machine.is_accepting(state)


def masks_along(machine, tokens):
    state, mask = machine.start, new_mask()
    for token in tokens:
        machine.fill_bitmask(state, mask)
        yield mask
        state = machine.advance(state, token)
    machine.fill_bitmask(state, mask)
    yield mask


def new_mask():
    return np.zeros((llama3_vocabulary().size + 31) // 32, np.int32)


def warm_compiler():
    compiler, tokens = Compiler(llama3_vocabulary()), llama3_encoding().encode_ordinary(WARM_UP["accept"][0])
    replay(compile_case(compiler, WARM_UP), tokens, new_mask())
    return compiler


def warm_process(folder):
    """Pay what a process pays once: its kernels, and the digests of the vocabulary and of the source."""
    compiler, file = warm_compiler(), folder / "warm-up.machine"
    compile_case(compiler, WARM_UP).save(file)
    Machine.load(file, compiler.vocabulary)


def time_cases(cases, files=None):
    """Per case, the seconds to get its machine and to replay its first text twice; NaN if it is left out."""
    compiler, mask, seconds = warm_compiler(), new_mask(), np.full((len(cases), 3), np.nan)
    for index, case in enumerate(cases):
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
            has_passed = replay(machine, tokens, mask)
        if has_passed:
            seconds[index] = np.diff([*times, thread_time()])
    return seconds


def save_cases(cases, files):
    """The seconds that each new file took."""
    compiler, seconds = Compiler(llama3_vocabulary()), []
    for case, file in zip(tqdm(cases, leave=False, disable=None), files, strict=True):
        if not file.exists():
            machine, began = compile_case(compiler, case), thread_time()
            machine.save(file)
            seconds.append(thread_time() - began)
    return seconds


def count_differences(cases, files):
    """The masks compared, and the ids of the cases where some differ."""
    ours, theirs, masks, differing = warm_compiler(), warm_compiler(), 0, []
    for case, file in zip(cases, files, strict=True):
        loaded, compiled = Machine.load(file, theirs.vocabulary), compile_case(ours, case)
        for tokens in map(llama3_encoding().encode_ordinary, case["accept"] + case["reject"]):
            same = list(map(np.array_equal, masks_along(loaded, tokens), masks_along(compiled, tokens)))
            masks += len(same)
            differing += [] if all(same) else [case["id"]]
    return masks, differing


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def least_seconds(rounds, cases, *sources):
    """`time_cases` for each source of machines. They take turns, so that a busy minute slows them alike."""
    runs = [[in_new_process(time_cases, cases, files) for files in sources] for _ in range(rounds)]
    return np.min(runs, axis=0)


def report(title, cases, files, compiled, loaded):
    before, after = compiled[:, :2].sum(1), loaded[:, :2].sum(1)
    print(f"\n{f'{len(cases):,} {title}':44}{'mean':>10}{'p10':>10}{'median':>10}{'p90':>10}")
    rows = [
        ("compile, ms", compiled[:, 0] * 1e3),
        ("  its first text, ms", compiled[:, 1] * 1e3),
        ("load, ms", loaded[:, 0] * 1e3),
        ("  its first text, ms", loaded[:, 1] * 1e3),
        ("that text again, ms", loaded[:, 2] * 1e3),
        ("file, MB", [file.stat().st_size / 1e6 for file in files]),
        ("times cheaper", before / after),
    ]
    for label, values in rows:
        figures = np.mean(values), *np.percentile(values, [10, 50, 90])
        print(f"  {label:42}" + "".join(f"{figure:10,.2f}" for figure in figures))
    share = np.mean(before >= 5 * after)
    print(f"all together {before.sum() / after.sum():.1f} times cheaper; {share:.0%} at least 5 times")
    if len(cases) <= MOST_LISTED:
        for case, times, ratio in zip(
            cases, np.c_[compiled[:, :2], loaded[:, :2]], before / after, strict=True
        ):
            print(
                "  {:20}{:8.1f} +{:6.1f} ms against{:6.1f} +{:6.1f} ms{:8.1f}x".format(
                    case["id"], *times * 1e3, ratio
                )
            )


def slowest_groups(cases, share, rounds):
    """Lists of cases, by their titles."""
    (seconds,) = least_seconds(rounds, cases, None)
    taken = np.flatnonzero(~np.isnan(seconds[:, 0]))
    print(f"{len(taken):,} of {len(cases):,} cases with a valid text pass their first")
    if (count := max(round(share * len(taken)), 1)) >= len(taken):
        return {"cases": [cases[index] for index in taken]}
    costs = {"slowest to compile": seconds[:, 0], "slowest with their first text": seconds[:, :2].sum(1)}
    return {
        title: [cases[index] for index in sorted(taken[np.argsort(-cost[taken])][:count])]
        for title, cost in costs.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="?", help="a MaskBench checkout or a .jsonl file; default: our own")
    parser.add_argument("--sample", type=int, help="only this many cases")
    parser.add_argument("--slowest", type=float, default=0.05, help="the share of the cases to keep")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--folder", type=Path, help="keep the files here, and use any that are there already")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    every_case = [case for case in load_cases(args.cases, args.sample) if case["accept"]]
    with tempfile.TemporaryDirectory() as temporary:
        warm_process(folder := args.folder or Path(temporary))
        for title, cases in slowest_groups(every_case, args.slowest, args.rounds).items():
            files = [folder / f"{case['id'].replace('/', '-')}.machine" for case in cases]
            saves = in_new_process(save_cases, cases, files)
            report(title, cases, files, *least_seconds(args.rounds, cases, None, files))
            if saves:
                print(f"a save takes {np.median(saves):.1f} s at the median, and {max(saves):.1f} s at most")
            if args.check:
                masks, differing = in_new_process(count_differences, cases, files)
                print(f"{masks:,} masks compared; they differ in {len(differing)} texts", *differing)


if __name__ == "__main__":
    main()
