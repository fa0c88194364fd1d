"""`guiderail generate`: constrained text from a model on the embedded engine."""

from __future__ import annotations

import json
import sys
from typing import Any

import click

from guiderail.cli.check import compile_for_bytes
from guiderail.cli.compile import load_machine
from guiderail.cli.constraint import ConstrainedCommand, Constraint, Refusal
from guiderail.errors import ConstraintError


@click.command(cls=ConstrainedCommand)
@click.option("--machine", metavar="FILE", help="A saved machine, in place of the flags above.")
@click.option("--model", required=True, help="A model's name on the Hugging Face Hub, or its folder.")
@click.option("--max-tokens", type=click.IntRange(min=1), default=512, show_default=True)
@click.option("--temperature", type=click.FloatRange(min=0), default=0.0, show_default=True)
@click.option("--top-p", type=click.FloatRange(0, 1, min_open=True), default=1.0, show_default=True)
@click.option("--seed", type=int, help="Makes sampling repeatable.")
@click.option("--raw", is_flag=True, help="Continue the prompt itself, with no chat template.")
@click.option("--jsonl", is_flag=True, help="Print a JSON line per prompt: prompt, text, finish_reason.")
@click.option("--device", help="cpu, cuda, ...  [default: a GPU if there is one]")
@click.option("--dtype", default="auto", show_default=True)
@click.option("--trust-remote-code", is_flag=True, help="Run Python code that comes with the model.")
@click.argument("prompts", metavar="PROMPT...", nargs=-1, required=True)
def generate(
    constraint: Constraint | None,
    machine: str | None,
    model: str,
    prompts: tuple[str, ...],
    raw: bool,
    jsonl: bool,
    device: str | None,
    dtype: str,
    trust_remote_code: bool,
    **sampling: Any,
) -> None:
    """Print an output that meets the constraint for each PROMPT."""
    # Finds a broken spec before the model loads. A tag may name tokens that only the model has.
    if constraint and constraint.params.structural_tag is None:
        compile_for_bytes(constraint)
    guided = constraint.params if constraint else load_machine(str(machine), model)

    from transformers.utils import logging

    from guiderail import LLM, SamplingParams

    show_progress = sys.stderr.isatty()
    if not show_progress:
        logging.disable_progress_bar()
    try:
        llm = LLM(model, device=device, dtype=dtype, trust_remote_code=trust_remote_code)
    except Exception as error:  # transformers, torch and the hub client each raise their own
        raise Refusal(f"cannot load the model {model!r}: {error}") from None

    try:
        params = SamplingParams(guided_decoding=guided, **sampling)
        if raw or not llm.get_tokenizer().chat_template:
            results = llm.generate(list(prompts), params, use_tqdm=show_progress)
        else:
            chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
            results = llm.chat(chats, params, use_tqdm=show_progress)
    except ConstraintError as error:
        raise (constraint.explain(error) if constraint else Refusal(str(error))) from None
    except ValueError as error:  # such as a prompt longer than the model's context
        raise Refusal(str(error)) from None

    for prompt, result in zip(prompts, results, strict=True):
        output = result.outputs[0]
        record = {"prompt": prompt, "text": output.text, "finish_reason": output.finish_reason}
        # As bytes, since click strips escape sequences from text, and a console's codec may lack a letter.
        click.echo((json.dumps(record) if jsonl else output.text).encode())
