"""How a step grows with the vocabulary.

    python -m benchmarks.vocabulary_size [CASES] [--sample 1000]

The vocabularies are the first 50,000, 100,000 and 200,000 merges of Llama 4's.
"""

import argparse
import base64
import warnings
from time import perf_counter_ns as now

import numpy as np
import tiktoken

import guiderail
from benchmarks.cases import load_cases
from tests.vocabularies import LLAMA3_SPLIT, package_file


def step_times(tokens, cases):
    ranks = {token: rank for rank, token in enumerate(tokens)}
    encoding = tiktoken.Encoding("cut", pat_str=LLAMA3_SPLIT, mergeable_ranks=ranks, special_tokens={})
    compiler = guiderail.Compiler(guiderail.Vocabulary([*tokens, None], [len(tokens)]))
    mask, times = np.empty(len(tokens) // 32 + 1, np.int32), []
    for case in cases:
        params = guiderail.GuidedDecodingParams(**{case["kind"]: case["spec"]}, **case.get("options", {}))
        try:
            machine = compiler.compile(params)
        except guiderail.ConstraintError:
            continue
        for text in case["accept"] + case["reject"]:
            state = machine.start
            for token in encoding.encode_ordinary(text):
                began = now()
                machine.fill_bitmask(state, mask)
                state = machine.advance(state, token)
                times.append(now() - began)
                if state is guiderail.DEAD:
                    break
    return np.array(times) / 1e3


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="?", help="a MaskBench checkout or a .jsonl file; default: our own")
    parser.add_argument("--sample", type=int, default=1000)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    lines = package_file("llama_models", "llama4/tokenizer.model").read_text().splitlines()
    tokens, cases = [base64.b64decode(line.split()[0]) for line in lines], load_cases(args.cases, args.sample)
    for size in (50_000, 100_000, 200_000):
        times = step_times(tokens[:size], cases)
        print(f"{size:,} tokens: step mean {times.mean():.1f} us, median {np.median(times):.1f} us")


if __name__ == "__main__":
    main()
