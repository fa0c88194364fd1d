"""The flags that name a model and its prompts, for the subcommands that run one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from guiderail.cli.constraint import Refusal

if TYPE_CHECKING:
    from guiderail.engine import LLM

_Command = TypeVar("_Command", bound=Callable[..., Any])
_PARAMETERS = (
    click.option("--model", required=True, help="A model's name on the Hugging Face Hub, or its folder."),
    click.option("--raw", is_flag=True, help="Continue the prompt itself, with no chat template."),
    click.option("--device", help="cpu, cuda, ...  [default: a GPU if there is one]"),
    click.option("--dtype", default="auto", show_default=True),
    click.option("--revision", help="The model's branch, tag or commit."),
    click.option("--trust-remote-code", is_flag=True, help="Run Python code that comes with the model."),
    click.argument("prompts", metavar="PROMPT...", nargs=-1, required=True),
)


def model_parameters(command: _Command) -> _Command:
    for add in reversed(_PARAMETERS):
        command = add(command)
    return command


def load_model(model: str, **options: Any) -> LLM:
    from transformers.utils import logging

    from guiderail import LLM

    if not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        return LLM(model, **options)
    except Exception as error:  # transformers, torch and the hub client each raise their own
        raise Refusal(f"cannot load the model {model!r}: {error}") from None


def as_chats(llm: LLM, prompts: Sequence[str], raw: bool) -> list[list[dict[str, str]]] | None:
    """Each prompt as a user's message, or None if the prompts are to be continued as they are."""
    if raw or not llm.get_tokenizer().chat_template:
        return None
    return [[{"role": "user", "content": prompt}] for prompt in prompts]


def print_line(text: str) -> None:
    """As bytes, since click strips escape sequences from text, and a console's codec may lack a letter."""
    click.echo(text.encode())
