"""`guiderail inspect`: what a saved machine holds. No model is needed."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterator

import click

from guiderail.cli.constraint import Refusal
from guiderail.cli.drawing import draw, labels
from guiderail.cli.drawing.labels import clipped
from guiderail.compile.compiler import Compiler
from guiderail.compile.lowering import lower_spec
from guiderail.compile.machine import Machine, compiled_of
from guiderail.compile.saving.spec_json import OPTIONS, encode_spec
from guiderail.compile.saving.storage import Contents, read
from guiderail.compile.saving.version import build_version
from guiderail.compile.spec import Spec
from guiderail.errors import ArtifactError, GuiderailError
from guiderail.fsm.automaton.program import NODE_WIDTH, Program
from guiderail.fsm.lexicon import Lexicon
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.limits import Limits

_LONGEST_OUTPUT = 400  # bytes shown
_MOST_TOKENS = 1 << 24  # far above any model's; the stand-in vocabulary takes memory for each
# The machine may have been compiled under wider limits than the default ones.
_LIMITS = Limits(product_terms=10_000_000, schema_steps=15_000_000, assertion_steps=10_000_000)
_PLAIN_FIRST = sorted(
    range(256), key=lambda byte: (not bytes([byte]).islower(), not bytes([byte]).isalnum(), byte < 32)
)


@click.command()
@click.option("--dot", is_flag=True, help="Print only the drawing, to pipe into Graphviz: | dot -Tsvg")
@click.argument("file", type=click.Path(dir_okay=False))
def inspect(file: str, dot: bool) -> None:
    """Show a saved machine's sizes, limits and shortest output, and a drawing of it in Graphviz's DOT."""
    try:
        contents = read(file)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they were shown when the machine was compiled
            vocabulary = _stand_in(contents)
            machine = Compiler(vocabulary, limits=_LIMITS).compile(*contents.spec)
            program = Program(Lexicon(vocabulary, _LIMITS))
            first = lower_spec(contents.spec, program)
    except OSError as error:
        raise Refusal(f"{file}: {error.strerror}") from None
    except ArtifactError as error:
        raise Refusal(str(error)) from None
    except GuiderailError as error:
        raise Refusal(f"{file}: its spec cannot be compiled: {error}") from None

    text = draw(program, first)
    if not dot:
        facts = [("file", f"{os.path.getsize(file):,} bytes"), *_facts(contents, machine, program)]
        text = "".join(f"{name:17}{fact}\n" for name, fact in facts) + "\n" + text
    click.echo(text.encode(errors="backslashreplace"), nl=False)  # DOT is UTF-8, whatever the console's codec


def _stand_in(contents: Contents) -> Vocabulary:
    """The saved vocabulary's ids, blank unless the spec names them, and then a token for each byte."""
    saved = contents.vocabulary
    if saved.size > _MOST_TOKENS:
        raise Refusal(f"the machine's vocabulary has {saved.size:,} tokens, more than {_MOST_TOKENS:,}")
    named = {token: text.encode(errors="replace") for text, token in contents.build.named_tokens}
    tokens = [*map(named.get, range(saved.size)), *(bytes([byte]) for byte in range(256))]
    return Vocabulary(tokens, saved.eos_token_ids, dict(saved.special_tokens))


def _facts(contents: Contents, machine: Machine, program: Program) -> Iterator[tuple[str, str]]:
    spec, vocabulary, build, _, tables = contents
    digest = clipped(vocabulary.sha256[:16])
    yield "vocabulary", f"{vocabulary.size:,} tokens, EOS {list(vocabulary.eos_token_ids)}, sha256 {digest}"
    yield from ((name, clipped(fact, 160)) for name, fact in _spec_facts(spec))
    yield "program", f"{len(program.code) // NODE_WIDTH:,} nodes"
    yield "on a GPU", "resident" if build.streamed is None else f"streamed: {clipped(build.streamed, 200)}"
    if tables:
        sizes = [
            f"{len(tables[name]):,} {name}"
            for name in ("states", "edges")
            if name in tables and tables[name].ndim
        ]
        sizes.append(f"{sum(table.nbytes for table in tables.values()):,} bytes")
        is_current = build.version == build_version()
        yield (
            "tables",
            ", ".join(sizes) + ("" if is_current else "; from another release, so they will be rebuilt"),
        )
    yield "shortest output", _shortest_output(machine)
    yield "least max_tokens", f"{build.least_max_tokens:,}, counting EOS"


def _spec_facts(spec: Spec) -> Iterator[tuple[str, str]]:
    encoded = encode_spec(spec)
    if (constraint := encoded["constraint"]) is None:
        yield "constraint", "none"
    else:
        kind, source = constraint["kind"], constraint["source"]
        shown = source if isinstance(source, str) else json.dumps(source, ensure_ascii=False)
        yield "constraint", f"{kind} {shown if kind in ('regex', 'choice') else ' '.join(shown.split())}"
        defaults = type(spec.guided)
        changed = [
            f"{name}={constraint[name]!r}" for name in OPTIONS if constraint[name] != getattr(defaults, name)
        ]
        if changed:
            yield "options", ", ".join(changed)
    yield from (("processor", repr(processor)) for processor in spec.processors)
    if spec.stop_token_ids:
        yield "stop ids", str(list(spec.stop_token_ids))


def _shortest_output(machine: Machine) -> str:
    """Follow the planned ending."""
    automaton, vocabulary = compiled_of(machine).automaton, machine.vocabulary
    state = automaton.start
    first_byte = vocabulary.size - 256
    candidates = [*(first_byte + byte for byte in _PLAIN_FIRST), *range(first_byte)]
    text = b""
    while (cost := automaton.tokens_to_finish(state)) and len(text) < _LONGEST_OUTPUT:
        steps = ((token, automaton.advance(state, token)) for token in candidates)
        token, state = next(step for step in steps if step[1] and automaton.tokens_to_finish(step[1]) < cost)
        text += vocabulary.tokens[token] or labels.token(vocabulary, token).encode()
    shown = clipped(text.decode(errors="ignore"), len(text) + 1)
    return f"{shown}…" if cost else shown or "(empty)"
