"""`guiderail serve`: vLLM's OpenAI-compatible server, with guiderail switched on."""

from __future__ import annotations

import json
import os
import re
import sys
from importlib.util import find_spec

import click

from guiderail.cli.constraint import Refusal
from guiderail.errors import GuiderailError
from guiderail.integrations.serving import defaults
from guiderail.integrations.vllm import settings


@click.command(context_settings={"ignore_unknown_options": True})
@click.option(
    "--guiderail-logits",
    "logits",
    is_flag=True,
    help="Send every guided request through the logits processor, not only those with processors.",
)
@click.option(
    "--guiderail-machines",
    "machines",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="A folder of machines from `guiderail compile`, which requests may name.",
)
@click.option(
    "--guiderail-finish",
    "finish",
    type=click.Choice(list(defaults.FINISHES)),
    help="What max_tokens may do to an output, unless its request says otherwise: steer it to a valid end "
    "(always, the default), do so without changing a number or a listed value (careful), "
    "or cut it off (never).",
)
@click.option(
    "--guiderail-closed-objects",
    "closes_objects",
    is_flag=True,
    help="Allow no undeclared keys where a schema is silent about them, as vLLM's own backend does.",
)
@click.option(
    "--guiderail-drafts",
    "drafts",
    is_flag=True,
    help="Have the model verify the keys, punctuation and layout that a constraint predicts. "
    f"Short for --speculative-config '{json.dumps(settings.speculative_config())}'.",
)
@click.argument(
    "arguments", metavar="MODEL [VLLM'S ARGUMENTS]...", nargs=-1, required=True, type=click.UNPROCESSED
)
def serve(
    logits: bool,
    machines: str | None,
    finish: str | None,
    closes_objects: bool,
    drafts: bool,
    arguments: tuple[str, ...],
) -> None:
    """Run `vllm serve` with guiderail behind response_format, structured_outputs and tool calls."""
    if find_spec("vllm") is None:
        raise Refusal("vLLM is not installed; install guiderail with its `vllm` extra")
    try:
        settings.switch_on(logits=logits)
    except GuiderailError as error:
        raise Refusal(str(error)) from None
    if machines is not None:
        os.environ[settings.MACHINES] = machines
    if finish is not None:
        os.environ[defaults.FINISH] = finish
    if closes_objects:
        os.environ[defaults.CLOSED_OBJECTS] = "1"
    if drafts:
        # vLLM also reads underscores for dashes, and one field in the form `-sc.field`.
        if any(re.match("(--speculative[-_]config|-sc)([.=]|$)", argument) for argument in arguments):
            raise Refusal(
                "vLLM takes one speculative method: give --guiderail-drafts or --speculative-config"
            )
        arguments += ("--speculative-config", json.dumps(settings.speculative_config()))
    # vLLM takes this process over, and with it the signals and the exit status.
    os.execv(sys.executable, [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", *arguments])
