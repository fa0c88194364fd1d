"""`guiderail generate`: constrained text from a model on the embedded engine."""

from __future__ import annotations

import json
import re
import sys
from typing import Any

import click

from guiderail.cli.check import compile_for_bytes
from guiderail.cli.compile import load_machine
from guiderail.cli.constraint import ConstrainedCommand, Constraint, Refusal
from guiderail.cli.model import as_chats, load_model, model_parameters, print_line
from guiderail.engine.params import SamplingParams
from guiderail.errors import ConstraintError

_FINISHING: dict[str, Any] = {"always": True, "careful": "careful", "never": False}
_TOKEN_SYNTAX = re.compile("<|Token")  # in every way for a grammar to name a token: <think>, <[7]>, Token(7)


@click.command(cls=ConstrainedCommand)
@click.option("--machine", metavar="FILE", help="A saved machine, in place of the flags above.")
@click.option("--max-tokens", type=click.IntRange(min=1), default=512, show_default=True)
@click.option(
    "--finish",
    "finish_within_max_tokens",
    type=click.Choice(list(_FINISHING)),
    default="always",
    show_default=True,
    callback=lambda _, __, name: _FINISHING[name],
    help="How far to steer the output so that it is complete within --max-tokens.",
)
@click.option("--temperature", type=click.FloatRange(min=0), default=0.0, show_default=True)
@click.option("--top-p", type=click.FloatRange(0, 1, min_open=True), default=1.0, show_default=True)
@click.option("--seed", type=int, help="Makes sampling repeatable.")
@click.option("--jsonl", is_flag=True, help="Print a JSON line per prompt: prompt, text, finish_reason.")
@model_parameters
def generate(
    constraint: Constraint | None,
    machine: str | None,
    model: str,
    prompts: tuple[str, ...],
    raw: bool,
    jsonl: bool,
    device: str | None,
    dtype: str,
    revision: str | None,
    trust_remote_code: bool,
    **sampling: Any,
) -> None:
    """Print an output that meets the constraint for each PROMPT."""
    if constraint and not _may_name_tokens(constraint):
        compile_for_bytes(constraint)  # finds a broken spec before the model loads
    hub: dict[str, Any] = {"revision": revision, "trust_remote_code": trust_remote_code}
    guided = constraint.params if constraint else load_machine(str(machine), model, **hub)

    llm = load_model(model, device=device, dtype=dtype, **hub)
    try:
        params = SamplingParams(guided_decoding=guided, **sampling)
        if chats := as_chats(llm, prompts, raw):
            results = llm.chat(chats, params, use_tqdm=sys.stderr.isatty())
        else:
            results = llm.generate(prompts, params, use_tqdm=sys.stderr.isatty())
    except ConstraintError as error:
        raise (constraint.explain(error) if constraint else Refusal(str(error))) from None
    except ValueError as error:  # such as a prompt longer than the model's context
        raise Refusal(str(error)) from None

    for index, (prompt, result) in enumerate(zip(prompts, results, strict=True)):
        output = result.outputs[0]
        record: dict[str, Any] = {
            "prompt": prompt,
            "text": output.text,
            "finish_reason": output.finish_reason,
        }
        if output.steered_at is not None:
            record |= {"steered_at": output.steered_at, "steered_fields": output.steered_fields}
        print_line(json.dumps(record) if jsonl else output.text)
        if output.finish_reason == "length" and not jsonl:
            fields = ", ".join(filter(None, output.steered_fields))
            click.echo(
                f"Warning: output {index + 1} reached --max-tokens, so it may be incomplete or false"
                + (f" at {fields}" if fields else ""),
                err=True,
            )


def _may_name_tokens(constraint: Constraint) -> bool:
    """Such a constraint can be judged only with the model's own vocabulary."""
    params = constraint.params
    return params.structural_tag is not None or bool(_TOKEN_SYNTAX.search(params.grammar or ""))
