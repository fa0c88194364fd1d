"""`guiderail choose`: the likeliest of some texts, by a model on the embedded engine."""

from __future__ import annotations

import json
import sys
from typing import Any

import click

from guiderail.cli.constraint import ListingCommand, Refusal
from guiderail.cli.model import as_chats, load_model, model_parameters, print_line
from guiderail.cli.spec_files import read_lines


@click.command(cls=ListingCommand)
@click.option("--choice", metavar="A B ...", multiple=True, help="The options.")
@click.option("--choice-file", metavar="FILE", help="More options, one on each line.")
@click.option("--jsonl", is_flag=True, help="Print a JSON line per prompt: prompt, text, probabilities.")
@model_parameters
def choose(
    choice: tuple[str, ...],
    choice_file: str | None,
    jsonl: bool,
    prompts: tuple[str, ...],
    raw: bool,
    **loading: Any,
) -> None:
    """Print the option that the model finds likeliest, as a whole, after each PROMPT."""
    try:
        options = [*choice, *(read_lines(choice_file) if choice_file else ())]
        if not options:
            raise click.UsageError("give the options with --choice or --choice-file")
        llm = load_model(**loading)
        results = llm.choose(as_chats(llm, prompts, raw) or prompts, options, use_tqdm=sys.stderr.isatty())
    except ValueError as error:  # such as a prompt longer than the model's context
        raise Refusal(str(error)) from None

    for prompt, result in zip(prompts, results, strict=True):
        record = {"prompt": prompt, "text": result.text, "probabilities": result.probabilities}
        print_line(json.dumps(record) if jsonl else result.text)
