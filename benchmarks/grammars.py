"""Step times on grammars and tool calls, beside llguidance and XGrammar, with Llama 3's vocabulary.

    python -m benchmarks.grammars [--texts 5] [--engines guiderail llguidance] [--languages sql json]
    python -m benchmarks.grammars FOLDER

FOLDER holds grammars such as `java.lark` or `chess.gbnf`, and beside each a folder such as `java/` with texts
that it accepts, one to a file. Without it, the project's own languages get generated texts of 2,200 tokens.
Those include the tag that XGrammar builds for each model, such as `qwen_3_coder`, with a hundred tools.

A step is one mask and one advance, in CPU time. Each engine compiles a language once and then replays its
texts in the order of their names, so the first text also pays for all that is computed lazily.
"""

import argparse
import gc
import math
from pathlib import Path
from time import thread_time_ns
from typing import NamedTuple

import numpy as np

import guiderail
from benchmarks.engines import Guiderail, LLGuidance, XGrammar
from benchmarks.texts import PIECES, Writer, text_of, tools
from guiderail.compile.structural_tag.calls import MODELS
from tests.compile.calls import LEADS, natural
from tests.vocabularies import LLAMA3_EOS, llama3_encoding

TOKENS_PER_TEXT = 2200
COLUMNS = [
    "language",
    "engine",
    "steps",
    "compile, ms",
    "step, µs",
    "p99",
    "worst",
    "first text",
    "further texts",
]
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


class Language(NamedTuple):
    name: str
    kind: str  # a field of GuidedDecodingParams
    spec: str
    texts: dict[str, list[int]]  # the tokens of each, by its name


def own_language(name, count):
    if name in MODELS:
        return model_format(name, count)
    encode = llama3_encoding().encode_ordinary
    texts = {
        f"text {seed}": encode(text_of(name, seed, lambda text: len(encode(text)) >= TOKENS_PER_TEXT))
        for seed in range(count)
    }
    if name == "tools":
        spec = guiderail.call_tools(tools(), required=False).structural_tag
        return Language(name, "structural_tag", spec, texts)
    (file,) = (Path(__file__).parent / "languages").glob(f"{name}.*")
    return Language(name, "grammar", file.read_text(encoding="utf-8"), texts)


def model_format(model, count):
    """Each text is a sentence, where the format has room for one, and then forty calls."""
    import xgrammar

    tag = xgrammar.get_model_structural_tag(model, tools=tools(), tool_choice="auto", reasoning=False)
    texts = {}
    for seed in range(count):
        writer = Writer(seed)
        names, arguments = zip(*(writer.name_and_arguments() for _ in range(40)), strict=True)
        sentence = "" if model in ("harmony", "minimax") else writer.phrase() + "."
        text = sentence + LEADS.get(model, "") + natural(model, *arguments, names=names)
        texts[f"text {seed}"] = llama3_encoding().encode_ordinary(text)
    return Language(model, "structural_tag", tag.model_dump_json(), texts)


def languages_in(folder):
    languages = []
    for grammar in sorted([*folder.glob("*.lark"), *folder.glob("*.gbnf")]):
        files = sorted(filter(Path.is_file, grammar.with_suffix("").glob("*")))
        if not files:
            raise ValueError(f"{grammar} has no texts: put them in the folder {grammar.with_suffix('')}")
        texts = {file.name: llama3_encoding().encode_ordinary(_read(file)) for file in files}
        languages.append(Language(grammar.stem, "grammar", _read(grammar), texts))
    if not languages:
        raise ValueError(f"there is no .lark or .gbnf file in {folder}")
    return languages


def _read(file):
    """The text with its line ends as they are."""
    try:
        return file.read_bytes().decode()
    except UnicodeDecodeError as error:
        raise ValueError(f"{file}: {error}") from None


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
            banned = "the end after" if token == LLAMA3_EOS else "the last token of"
            raise ValueError(f"it bans {banned} {llama3_encoding().decode(tokens[: index + 1][-12:])!r}")
        if start > deadline:
            break
    return np.array(times) / 1000


def measure(engine, language, seconds):
    """The cells of one row."""
    gc.collect()  # or some row pays for a pass over all the texts, and over other engines' garbage
    start = thread_time_ns()
    compiled = engine.compile(language.kind, language.spec)
    compile_ms = (thread_time_ns() - start) / 1e6
    deadline = thread_time_ns() + seconds * 1e9
    runs = []
    for name, tokens in language.texts.items():
        try:
            runs.append(replay(engine, compiled, tokens, deadline))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        if thread_time_ns() > deadline:
            break
    steps = np.concatenate(runs)
    figures = [compile_ms, steps.mean(), np.percentile(steps, 99), steps.max(), runs[0].mean()]
    further = f"{np.concatenate(runs[1:]).mean():,.1f}" if runs[1:] else "-"
    return [f"{len(steps):,}", *(f"{figure:,.1f}" for figure in figures), further]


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


def chosen_languages(options):
    found = {language.name: language for language in languages_in(options.folder)} if options.folder else {}
    names = list(found or PIECES | MODELS)
    for name in set(options.languages or ()).difference(names):
        raise ValueError(f"there is no language {name!r}, only {', '.join(names)}")
    return [found.get(name) or own_language(name, options.texts) for name in options.languages or names]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, help="your grammars, each with a folder of texts")
    parser.add_argument("--texts", type=int, default=5, help="how many to generate, without a folder")
    parser.add_argument(
        "--seconds", type=float, default=20, help="cut one engine's replay of a language here"
    )
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--languages", nargs="+", help="only those of these names")
    options = parser.parse_args()
    try:
        languages = chosen_languages(options)
    except ValueError as error:
        parser.error(str(error))

    for name in options.engines:  # so that no measurement pays for an import or for loading a kernel
        engine = ENGINES[name]()
        warm_up = engine.compile("grammar", 'start: "[" start? "]" | /[0-9]+/')
        replay(engine, warm_up, llama3_encoding().encode("[1]"))
    print(f"| {' | '.join(COLUMNS)} |")
    print("| --- " * len(COLUMNS) + "|")
    for language in languages:
        for name in options.engines:
            if name == "xgrammar-json" and (options.folder or language.name != "json"):
                continue
            if name == "llguidance" and not options.folder and language.name in MODELS:
                continue  # it has no styles of arguments
            try:
                cells = " | ".join(measure(ENGINES[name](), language, options.seconds))
            except (ValueError, RuntimeError) as error:
                cells = f"failed: {str(error)[:200]!r}"
            print(f"| {language.name} | {name} | {cells} |", flush=True)
    if "guiderail" in options.engines and not options.folder:
        measure_ambiguity(Guiderail())


if __name__ == "__main__":
    main()
