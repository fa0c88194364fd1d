"""The `guiderail` command. Each subcommand has a module; `constraint` holds the flags that they share."""

import click

from guiderail import __version__
from guiderail.cli.check import check
from guiderail.cli.choose import choose
from guiderail.cli.compile import compile_specs
from guiderail.cli.generate import generate
from guiderail.cli.inspect import inspect
from guiderail.cli.serve import serve
from guiderail.cli.warm import warm


@click.group(commands=[check, choose, compile_specs, generate, inspect, serve, warm])
@click.version_option(__version__)
def main() -> None:
    """Fast, exact constrained decoding for language models."""
