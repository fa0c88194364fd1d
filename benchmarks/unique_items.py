"""Whether the time and the memory of `uniqueItems` grow in step with the items and the sequences.

    python -m benchmarks.unique_items

Each sequence writes an array of its own two-word strings, on Llama 3's vocabulary. A step is one mask and one
advance, in CPU time. Each row runs in a process of its own, on a new compiler. Needs Linux.
"""

import json
import multiprocessing
import random
import time
from itertools import product, zip_longest

import numpy as np

import guiderail
from benchmarks.memory import HOT, resident_megabytes
from tests.vocabularies import llama3_encoding, llama3_vocabulary


def tokens_of(items, seed):
    chance, tokens = random.Random(seed), llama3_vocabulary().tokens[1000:20_000]
    words = [token.decode() for token in tokens if token.startswith(b" ") and token[1:].isalpha()]
    strings = [word[1:] + chance.choice(words) for word in chance.sample(words, items)]
    return llama3_encoding().encode_ordinary(json.dumps(strings))


def measure(compiler, items, sequences):
    texts = [tokens_of(items, seed) for seed in range(sequences)]
    machine = compiler.compile(guiderail.GuidedDecodingParams(**HOT["unique strings"]))
    states, mask = [machine.start] * sequences, np.empty((compiler.vocabulary.size + 31) // 32, np.int32)
    before, began = resident_megabytes(), time.thread_time()
    for tokens in zip_longest(*texts):
        for index, token in enumerate(tokens):
            if token is not None:
                machine.fill_bitmask(states[index], mask)
                states[index] = machine.advance(states[index], token)
    step, growth = (time.thread_time() - began) / sum(map(len, texts)), resident_megabytes() - before
    assert all(map(machine.is_accepting, states))
    per_item = 1e3 * growth / items / sequences
    print(f"| {items:,} | {sequences} | {step * 1e6:.0f} | {growth:,.0f} | {per_item:.0f} |", flush=True)


def main():
    compiler = guiderail.Compiler(llama3_vocabulary())
    warm_up = compiler.compile(guiderail.GuidedDecodingParams(**HOT["unique strings"]))
    warm_up.fill_bitmask(warm_up.start, np.empty((compiler.vocabulary.size + 31) // 32, np.int32))
    warm_up.advance(warm_up.start, *llama3_encoding().encode("["))
    print("| Items | Sequences | Step, µs | Growth, MB | KB an item |\n" + "| --- " * 5 + "|", flush=True)
    for sequences, items in product((1, 64), (100, 1000)):
        process = multiprocessing.get_context("fork").Process(
            target=measure, args=(compiler, items, sequences)
        )
        process.start()
        process.join()


if __name__ == "__main__":
    main()
