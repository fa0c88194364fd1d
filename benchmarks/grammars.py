"""Step times on grammars and tool calls, beside llguidance and XGrammar, with Llama 3's vocabulary.

    python -m benchmarks.grammars [--texts 5] [--engines guiderail llguidance] [--languages sql json]

A step is one mask and one advance. Each engine compiles a language once and then replays different
texts of 2,200 tokens, so the first text also pays for all that is computed lazily.
"""

import argparse
import json
import math
from functools import partial
from pathlib import Path
from time import perf_counter_ns

import numpy as np

import guiderail
from benchmarks.texts import PIECES, text_of, tools
from tests.vocabularies import LLAMA3_EOS, llama3_encoding, llama3_vocabulary

TOKENS_PER_TEXT = 2200
# The compiler sees that the first is only a list. The second hides that from it.
AMBIGUOUS = ['e ::= e "+" e | "1"', 'e ::= f "+" e | "1"  f ::= e']


class Engine:
    """`compile` takes a grammar or a structural tag. `start` returns (fill the mask, advance by a token)."""

    def __init__(self):
        self.batch = np.zeros((1, (llama3_encoding().n_vocab + 31) // 32), np.int32)
        self.mask = self.batch[0]


class Guiderail(Engine):
    def __init__(self):
        super().__init__()
        self.compiler = guiderail.Compiler(llama3_vocabulary())

    def compile(self, kind, spec):
        return self.compiler.compile(guiderail.GuidedDecodingParams(**{kind: spec}))

    def start(self, machine):
        state, mask = machine.start, self.mask

        def advance(token):
            nonlocal state
            state = machine.advance(state, token)

        return lambda: machine.fill_bitmask(state, mask), advance


class LLGuidance(Engine):
    def __init__(self):
        import llguidance.tiktoken

        super().__init__()
        self.library = llguidance
        self.tokenizer = llguidance.tiktoken.lltokenizer_from_encoding(
            llama3_encoding(), eos_token=LLAMA3_EOS
        )

    def compile(self, kind, spec):
        if kind == "grammar":
            grammar = self.library.grammar_from("gbnf" if "::=" in spec else "lark", spec)
        else:
            format = json.loads(spec)["format"]
            (trigger,) = format["triggers"]
            tags = [
                self.library.StructTag(
                    trigger=trigger, begin=tag["begin"], grammar=tag["content"]["json_schema"], end=tag["end"]
                )
                for tag in format["tags"]
            ]
            grammar = self.library.StructTag.to_grammar(tags, assume_special=False)
        matcher = self.library.LLMatcher(self.tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        return matcher

    def start(self, compiled):
        matcher = compiled.deep_copy()
        fill = partial(matcher.unsafe_compute_mask_ptr, self.mask.ctypes.data, self.mask.nbytes)
        return fill, matcher.consume_token


class XGrammar(Engine):
    def __init__(self):
        import torch
        import xgrammar

        super().__init__()
        self.library, self.tensor = xgrammar, torch.from_numpy(self.batch)
        tokens = [token or b"" for token in llama3_vocabulary().tokens]
        info = xgrammar.TokenizerInfo(tokens, stop_token_ids=[LLAMA3_EOS])
        self.compiler = xgrammar.GrammarCompiler(info, max_threads=1)

    def compile(self, kind, spec):
        if kind == "structural_tag":
            return self.compiler.compile_structural_tag(spec)
        return (self.compiler.compile_grammar if "::=" in spec else self.compiler.compile_lark)(spec)

    def start(self, compiled):
        matcher = self.library.GrammarMatcher(compiled)
        return partial(matcher.fill_next_token_bitmask, self.tensor), matcher.accept_token


class XGrammarJSON(XGrammar):
    """XGrammar is far faster on the JSON grammar that it ships than on one that a user writes."""

    def compile(self, kind, spec):
        return self.compiler.compile_builtin_json_grammar()


ENGINES = {"guiderail": Guiderail, "llguidance": LLGuidance, "xgrammar": XGrammar, "xgrammar-json": XGrammarJSON}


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
        start = perf_counter_ns()
        fill()
        advance(token)
        times.append(perf_counter_ns() - start)
        if not engine.mask[token >> 5] >> (token & 31) & 1:
            raise ValueError(
                f"it bans the last token of {llama3_encoding().decode(tokens[: index + 1][-12:])!r}"
            )
        if start > deadline:
            break
    return np.array(times) / 1000


def measure(engine, language, texts, seconds):
    """The cells of one row."""
    kind, spec = spec_of(language)
    start = perf_counter_ns()
    compiled = engine.compile(kind, spec)
    compile_ms = (perf_counter_ns() - start) / 1e6
    deadline = perf_counter_ns() + seconds * 1e9
    runs = [replay(engine, compiled, tokens, deadline) for tokens in texts if perf_counter_ns() < deadline]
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
