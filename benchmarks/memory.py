"""Memory of a long-lived process: a stream of distinct schemas, and one hot machine.

    python -m benchmarks.memory [CASES] [--schemas 30000] [--tokens 1000000]

Reads the resident size from /proc, so it needs Linux.
"""

import argparse
import itertools
import json
import multiprocessing
import random
import re
import resource
import warnings
from pathlib import Path

import numpy as np

import guiderail
from benchmarks.cases import load_cases
from tests.vocabularies import llama3_encoding, llama3_vocabulary

HOT = {
    "an exponential regex": {"regex": "[ab]*a[ab]{40}"},
    "a string of up to 10^9 characters": {"json": {"type": "string", "maxLength": 10**9}},
    "json_object": {"json_object": True},
    "unique strings": {"json": {"type": "array", "items": {"type": "string"}, "uniqueItems": True}},
}


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def replay(machine, text, mask):
    state, tokens = machine.start, llama3_encoding().encode_ordinary(text)
    for token in tokens:
        machine.fill_bitmask(state, mask)
        state = machine.advance(state, token)
    return len(tokens)


def stream_schemas(cases, count, mask):
    """Each round through the cases renames their keys and lengthens their limits, so no schema recurs."""
    compiler, sizes = guiderail.Compiler(llama3_vocabulary()), []
    for index, case in enumerate(itertools.islice(itertools.cycle(cases), count)):
        round_ = index // len(cases)

        def vary(text, round_=round_):
            text = re.sub(r'"(name|id|value|url)"', rf'"\g<1>{round_}"', text)
            return re.sub(r'("maxLength": )(\d+)', lambda found: f"{found[1]}{int(found[2]) + round_}", text)

        try:
            schema = vary(json.dumps(case["spec"])) + " " * round_
            machine = compiler.compile(guiderail.GuidedDecodingParams(json=schema))
            replay(machine, vary("".join(case["accept"][:1])), mask)
        except guiderail.ConstraintError:
            pass
        sizes.append(resident_megabytes())
    early, later = sizes[count // 3], np.array(sizes[count // 3 :])
    print(
        f"{count:,} schemas: {early:.0f} MB after a third, "
        f"then at most {later.max() - early:+.0f} MB and {later[-1] - early:+.0f} MB at the end"
    )


def random_text(name, chance):
    words = [chance.choice(llama3_vocabulary().tokens[300:20_000]).decode(errors="ignore") for _ in range(40)]
    if name == "an exponential regex":
        return "".join(chance.choices("ab", k=400))
    if name == "json_object":
        value = 1
        for word in words:
            value = chance.choice([{word: value}, [value, word]])
        return json.dumps({"k": value})
    return json.dumps(
        list(set(words)) if name == "unique strings" else "".join(words * chance.randint(1, 50))
    )


def keep_hot(name, count, mask):
    machine = guiderail.Compiler(llama3_vocabulary()).compile(guiderail.GuidedDecodingParams(**HOT[name]))
    chance, served = random.Random(0), 0
    before = most = resident_megabytes()
    while served < count:
        served += replay(machine, random_text(name, chance), mask)
        most = max(most, resident_megabytes())
    print(f"{served:,} tokens of {name}: at most {most - before:+.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="?", help="a MaskBench checkout or a .jsonl file; default: our own")
    parser.add_argument("--schemas", type=int, default=30_000)
    parser.add_argument("--tokens", type=int, default=1_000_000)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [case for case in load_cases(args.cases) if case["kind"] == "json"]
    mask = np.empty((llama3_vocabulary().size + 31) // 32, np.int32)
    jobs = [(keep_hot, name, args.tokens) for name in HOT if args.tokens]
    for job, *arguments in jobs + [(stream_schemas, cases, args.schemas)] * bool(args.schemas):
        # Each in its own process, lest it reuse what the last one freed.
        process = multiprocessing.get_context("fork").Process(target=job, args=(*arguments, mask))
        process.start()
        process.join()


if __name__ == "__main__":
    main()
