"""Huge and hostile constraints: how long each takes to work or be refused, and whether others wait for it.

    python -m benchmarks.limits

Each is compiled to its first mask in a process of its own, under a 10 GB cap, on Llama 3's vocabulary.
Another thread steps a small machine all the while, and its longest pause is given. Then come the mean steps
of the slowest kinds of constraint, over one new text. Needs Linux.
"""

import json
import multiprocessing
import random
import resource
import threading
import time

import numpy as np

import guiderail
from benchmarks.memory import replay, resident_megabytes
from tests.vocabularies import llama3_vocabulary

MEMORY_CAP = 10 << 30
DEEP = 50_000


def choices(count):
    return {"choice": [f"item {index * 7919 % 1_000_003}" for index in range(count)]}


def optional_properties(count):
    return {
        "json": json.dumps({"properties": {f"key{index}": {"type": "integer"} for index in range(count)}})
    }


def rules(count):
    lines = [f'r{index} ::= "w{index}" | "(" r{index + 1} ")" root' for index in range(count)]
    return {"grammar": "\n".join(["root ::= r0", *lines, f'r{count} ::= "."'])}


def one_ofs(count):
    pairs = [{"oneOf": [{"required": [f"a{index}"]}, {"required": [f"b{index}"]}]} for index in range(count)]
    return {"json": {"allOf": pairs}}


CONSTRAINTS = {
    "50,000 nested schemas": lambda: {"json": '{"items":' * DEEP + "true" + "}" * DEEP},
    "50,000 parentheses, regex": lambda: {"regex": "(" * DEEP + "a" + ")" * DEEP},
    "50,000 parentheses, GBNF": lambda: {"grammar": "root ::= " + "(" * DEEP + '"a"' + ")" * DEEP},
    "50,000 parentheses, Lark": lambda: {"grammar": "start: " + "(" * DEEP + '"a"' + ")" * DEEP},
    "40 stacked oneOfs": lambda: one_ofs(40),
    "a $ref loop": lambda: {"json": {"$ref": "#"}},
    "maxLength of 10^9": lambda: {"json": {"type": "string", "maxLength": 10**9}},
    "[ab]*a[ab]{40}": lambda: {"regex": "[ab]*a[ab]{40}"},
    "the same, twice, intersected": lambda: {
        "json": {"type": "string", "allOf": [{"pattern": f"^[ab]*{c}[ab]{{40}}$"} for c in "ab"]}
    },
    "10,000 choices": lambda: choices(10_000),
    "100,000 choices": lambda: choices(100_000),
    "500 optional properties": lambda: optional_properties(500),
    "5,000 optional properties": lambda: optional_properties(5_000),
    "500 rules": lambda: rules(500),
    "5,000 rules": lambda: rules(5_000),
}


class Bystander(threading.Thread):
    """Steps once a millisecond, as a server's loop would."""

    def __init__(self, compiler, mask):
        super().__init__()
        self.machine, self.mask = compiler.compile(guiderail.GuidedDecodingParams(json_object=True)), mask
        self.longest_pause, self.is_done = 0.0, threading.Event()

    def run(self):
        last = time.perf_counter()
        while not self.is_done.wait(0.001):
            self.machine.fill_bitmask(self.machine.start, self.mask)
            before, last = last, time.perf_counter()
            self.longest_pause = max(self.longest_pause, last - before)


def measure(name, compiler):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    constraint, masks = CONSTRAINTS[name](), np.empty((2, (compiler.vocabulary.size + 31) // 32), np.int32)
    bystander = Bystander(compiler, masks[0])
    bystander.start()
    before, began = resident_megabytes(), time.perf_counter()
    try:
        machine = compiler.compile(guiderail.GuidedDecodingParams(**constraint))
        machine.fill_bitmask(machine.start, masks[1])
        outcome = "works"
    except guiderail.ConstraintError:
        outcome = "refused"
    finally:
        seconds = time.perf_counter() - began
        bystander.is_done.set()
        bystander.join()
    growth = max(0, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6 - before)
    print(f"{name:32}{outcome:9}{seconds * 1e3:9,.0f}{growth:10.0f}{bystander.longest_pause * 1e3:11.0f}")


def slow_cases(chance):
    words = ["the", "roof", "of", "our", "library", "will", "be", "mended", "before", "this", "winter"]
    prose = " ".join(" ".join(chance.choices(words, k=12)).capitalize() + "." for _ in range(5))
    yield "3 to 10 sentences", {"regex": r"([A-Z].{10,200}\. ?){3,10}"}, prose
    yield "a space 200 from the end", {"regex": ".* .{200}"}, f"A {prose[:200]}"
    yield "counts within counts", {"regex": r"(.{50,350}|\w+\w{1,3}){1,21}"}, prose
    maps = {"items": {"type": "object", "additionalProperties": {"type": "integer"}}, "uniqueItems": True}
    yield "100 unique maps", {"json": maps}, json.dumps([{chance.choice(words): n} for n in range(100)])


def time_slow_cases(compiler):
    mask = np.empty((compiler.vocabulary.size + 31) // 32, np.int32)
    for name, constraint, text in slow_cases(random.Random(0)):
        machine = compiler.compile(guiderail.GuidedDecodingParams(**constraint))
        began = time.perf_counter()
        steps = replay(machine, text, mask)
        print(f"{name:32}{(time.perf_counter() - began) / steps * 1e3:.2f} ms a step")


def main():
    compiler = guiderail.Compiler(llama3_vocabulary())
    print(f"{'':41}{'ms':>9}{'peak MB':>10}{'pause, ms':>11}", flush=True)
    for name in CONSTRAINTS:
        process = multiprocessing.get_context("fork").Process(target=measure, args=(name, compiler))
        process.start()
        process.join()
        if process.exitcode:
            print(f"{name:32}died with exit code {process.exitcode}", flush=True)
    time_slow_cases(compiler)


if __name__ == "__main__":
    main()
