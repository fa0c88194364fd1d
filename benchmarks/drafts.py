"""How many model calls drafts save: replay texts as a model that verifies drafts would write them.

    python -m benchmarks.drafts [CASES] [--sample N] [--most 8] [--least-chance P] [--fresh]

At each call the model takes the drafts that match its text, and adds one token of its own; the last is EOS.
Each row has one runtime, as in a server, to which every schema is new. With --fresh, each schema has a new
runtime too. "Second" is a schema's second valid text, where it has one. The tokenizer is Llama 3's.
"""

import argparse
import json
import random
import time
import warnings
from dataclasses import dataclass

from benchmarks.cases import load_cases
from guiderail import DEAD, Compiler, ConstraintError, GuidedDecodingParams, Runtime, Vocabulary, call_tools
from tests.vocabularies import llama3_encoding, llama3_vocabulary

LAYOUTS = {"compact": {"separators": (",", ":")}, "spaced": {}, "indented": {"indent": 2}}
TOOLS_PER_REQUEST = 4


@dataclass
class Tally:
    texts: int = 0
    tokens: int = 0
    calls: int = 0
    drafted: int = 0
    accepted: int = 0
    nanoseconds: int = 0

    def cells(self):
        if not self.texts:
            return ["", ""]
        return [f"{self.tokens / self.calls:.2f}", f"{self.accepted / max(self.drafted, 1):.0%}"]


def replay(runtime, machine, tokens, tally, draft):
    slot, place = runtime.add(machine), 0
    while place < len(tokens):
        began = time.thread_time_ns()
        drafts = draft(runtime, slot)
        tally.nanoseconds += time.thread_time_ns() - began
        accepted = 0
        while accepted < len(drafts) and drafts[accepted] == tokens[place + accepted]:
            accepted += 1
        runtime.advance([slot] * (accepted + 1), tokens[place : place + accepted + 1])
        place += accepted + 1
        tally.calls += 1
        tally.drafted += len(drafts)
        tally.accepted += accepted
    runtime.remove(slot)
    tally.texts += 1
    tally.tokens += len(tokens)


def is_allowed(machine, tokens):
    state = machine.start
    for token in tokens:
        state = machine.advance(state, token)
    return state is not DEAD


def json_requests(cases, layouts):
    """For each case, a constraint and its texts. Each text has one of the layouts, at random."""
    rng = random.Random(0)
    for case in cases:
        values = map(json.loads, case["accept"])
        texts = [json.dumps(value, ensure_ascii=False, **LAYOUTS[rng.choice(layouts)]) for value in values]
        yield GuidedDecodingParams(json=case["spec"]), texts


def _json_call(name, arguments):
    return (
        f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"
    )


def _xml_call(name, arguments):
    texts = {
        key: it if isinstance(it, str) else json.dumps(it, ensure_ascii=False)
        for key, it in arguments.items()
    }
    members = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in texts.items())
    return f"<tool_call>\n<function={name}>\n{members}</function>\n</tool_call>"


def tool_requests(cases, style, write):
    """Each schema of an object is the parameters of one tool, beside others that take a string."""
    rng = random.Random(0)
    names = [
        "get_weather",
        "search_documents",
        "create_record",
        "send_message",
        "update_settings",
        "run_query",
    ]
    other = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    for case in cases:
        if isinstance(case["spec"], dict) and case["spec"].get("type") == "object":
            chosen = rng.sample(names, TOOLS_PER_REQUEST)
            called = rng.choice(chosen)
            tools = [
                {"name": name, "parameters": case["spec"] if name == called else other} for name in chosen
            ]
            yield call_tools(tools, style=style), [write(called, json.loads(text)) for text in case["accept"]]


def measure(compiler, requests, draft, fresh):
    """The tallies of first and of second texts. Those that the constraint does not allow are left out."""
    vocabulary, tallies = compiler.vocabulary, (Tally(), Tally())
    runtime = Runtime(vocabulary)
    for params, texts in requests:
        try:
            machine = compiler.compile(params)
        except ConstraintError:
            continue
        runtime = Runtime(vocabulary) if fresh else runtime
        encoded = ([*llama3_encoding().encode_ordinary(text), *vocabulary.eos_token_ids] for text in texts)
        for tally, tokens in zip(tallies, (it for it in encoded if is_allowed(machine, it)), strict=False):
            replay(runtime, machine, tokens, tally, draft)
    return tallies


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="?")
    parser.add_argument("--sample", type=int)
    parser.add_argument("--most", type=int, default=8)
    parser.add_argument("--least-chance", type=float)
    parser.add_argument("--fresh", action="store_true")
    parser.add_argument("--no-encoder", action="store_true", help="hide the tokenizer's own `encode`")
    parser.add_argument("--only", default="", help="the rows whose names hold this")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    plain = llama3_vocabulary()
    encode = None if options.no_encoder else llama3_encoding().encode_ordinary
    compiler = Compiler(Vocabulary(plain.tokens, plain.eos_token_ids, encode=encode))
    cases = [
        case
        for case in load_cases(options.cases, options.sample)
        if case["kind"] == "json" and case["accept"]
    ]
    chance = {} if options.least_chance is None else {"least_chance": options.least_chance}

    def drafts(runtime, slot):
        return runtime.draft_tokens(slot, options.most, **chance)

    def without_repeats(runtime, slot):
        return runtime.draft_tokens(slot, options.most, repeats=False, **chance)

    def forced(runtime, slot):
        return runtime.forced_tokens(slot)[: options.most]

    rows = [(name.capitalize(), json_requests(cases, [name]), drafts) for name in LAYOUTS]
    rows += [
        ("The three mixed", json_requests(cases, list(LAYOUTS)), drafts),
        ("Tool calls in JSON", tool_requests(cases, "json", _json_call), drafts),
        ("Tool calls in XML", tool_requests(cases, "qwen_3_coder", _xml_call), drafts),
        ("Spaced, with `repeats=False`", json_requests(cases, ["spaced"]), without_repeats),
        ("Spaced, with `forced_tokens` as drafts", json_requests(cases, ["spaced"]), forced),
    ]
    print(
        "| Texts | Number | First: tokens a call | Accepted | Second: tokens a call | Accepted | µs a call |"
    )
    print("| --- " * 7 + "|")
    for name, requests, draft in rows:
        if options.only in name:
            first, second = measure(compiler, requests, draft, options.fresh)
            micros = (first.nanoseconds + second.nanoseconds) / max(first.calls + second.calls, 1) / 1000
            cells = [
                name,
                f"{first.texts:,}, {second.texts:,}",
                *first.cells(),
                *second.cells(),
                f"{micros:.1f}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
