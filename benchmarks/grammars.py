"""Step times on grammars and tool calls, beside llguidance and XGrammar, with Llama 3's vocabulary.

    python -m benchmarks.grammars [--texts 5] [--engines guiderail llguidance] [--languages sql json]

A step is one mask and one advance, in CPU time. Each engine compiles a language once and then replays
different texts of 2,200 tokens, so the first text also pays for all that is computed lazily.
"""

import argparse
import math
from pathlib import Path
from time import thread_time_ns

import numpy as np

import guiderail
from benchmarks.engines import Guiderail, LLGuidance, XGrammar
from benchmarks.texts import PIECES, text_of, tools
from tests.vocabularies import LLAMA3_EOS, llama3_encoding

TOKENS_PER_TEXT = 2200
# The compiler sees that the first is only a list. The second hides that from it.
AMBIGUOUS = ['e ::= e "+" e | "1"', 'e ::= f "+" e | "1"  f ::= e']


class XGrammarJSON(XGrammar):
    """XGrammar is far faster on the JSON grammar that it ships than on one that a user writes."""

    def compile(self, kind, spec):
        return self.compiler.compile_builtin_json_grammar()


ENGINES = {
    "guiderail": Guiderail,
    "llguidance": LLGuidance,
    "xgrammar": XGrammar,
    "xgrammar-json": XGrammarJSON,
}


def spec_of(language):
    if language == "tools":
        return "structural_tag", guiderail.call_tools(tools(), required=False).structural_tag
    (file,) = (Path(__file__).parent / "languages").glob(f"{language}.*")
    return "grammar", file.read_text(encoding="utf-8")


def tokens_of(language, seed):
    encode = llama3_encoding().encode_ordinary
    return encode(text_of(language, seed, lambda text: len(encode(text)) >= TOKENS_PER_TEXT))


def replay(engine, compiled, tokens, deadline=math.inf):
    """The microseconds of each step. Every token, and then EOS, must be in its mask."""
    fill, advance = engine.start(compiled)
    times = []
    for index, token in enumerate([*tokens, LLAMA3_EOS]):
        start = thread_time_ns()
        fill()
        advance(token)
        times.append(thread_time_ns() - start)
        if not engine.allows(token):
            raise ValueError(
                f"it bans the last token of {llama3_encoding().decode(tokens[: index + 1][-12:])!r}"
            )
        if start > deadline:
            break
    return np.array(times) / 1000


def measure(engine, language, texts, seconds):
    """The cells of one row."""
    kind, spec = spec_of(language)
    start = thread_time_ns()
    compiled = engine.compile(kind, spec)
    compile_ms = (thread_time_ns() - start) / 1e6
    deadline = thread_time_ns() + seconds * 1e9
    runs = [replay(engine, compiled, tokens, deadline) for tokens in texts if thread_time_ns() < deadline]
    steps = np.concatenate(runs)
    figures = [compile_ms, steps.mean(), np.percentile(steps, 99), runs[0].mean()]
    cells = [f"{len(steps):,}", *(f"{figure:,.1f}" for figure in figures)]
    for at in (200, 2000):
        near = [run[at - 100 : at + 100] for run in runs[1:] or runs if len(run) >= at + 100]
        cells.append(f"{np.mean(near):,.1f}" if near else "-")
    return cells


def measure_ambiguity(engine):
    """A step's cost as the text doubles. It would square each time if the cost were exponential."""
    lengths = (100, 200, 400, 800)
    print(f"\n| guiderail's step, µs | {' | '.join(f'at {length} tokens' for length in lengths)} |")
    print("| --- " * (1 + len(lengths)) + "|")
    for rules in AMBIGUOUS:
        machine = engine.compile("grammar", f"root ::= e\n{rules}")
        times = replay(engine, machine, llama3_encoding().encode("1" + "+1" * 400))
        cells = [
            f"{np.median(times[length - 20 : length].reshape(-1, 2).mean(1)):,.1f}" for length in lengths
        ]
        label = rules.replace("|", "\\|")
        print(f"| `{label}` | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--texts", type=int, default=5)
    parser.add_argument(
        "--seconds", type=float, default=20, help="cut one engine's replay of a language here"
    )
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--languages", nargs="+", choices=PIECES, default=list(PIECES))
    options = parser.parse_args()

    for name in options.engines:  # so that no measurement pays for an import or for loading a kernel
        engine = ENGINES[name]()
        warm_up = engine.compile("grammar", 'start: "[" start? "]" | /[0-9]+/')
        replay(engine, warm_up, llama3_encoding().encode("[1]"))
    print(
        "| language | engine | steps | compile, ms | step, µs | p99 | first text | at 200 tokens | at 2,000 |"
    )
    print("| --- " * 9 + "|")
    for language in options.languages:
        texts = [tokens_of(language, seed) for seed in range(options.texts)]
        for name in options.engines:
            if name == "xgrammar-json" and language != "json":
                continue
            try:
                cells = " | ".join(measure(ENGINES[name](), language, texts, options.seconds))
            except (ValueError, RuntimeError) as error:
                cells = f"failed: {str(error)[:200]!r}"
            print(f"| {language} | {name} | {cells} |", flush=True)
    if "guiderail" in options.engines:
        measure_ambiguity(Guiderail())


if __name__ == "__main__":
    main()
