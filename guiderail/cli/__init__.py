"""The `guiderail` command. Each subcommand has a module; `constraint` holds the flags that they share."""

import click

from guiderail.cli.check import check
from guiderail.cli.choose import choose
from guiderail.cli.compile import compile_specs
from guiderail.cli.generate import generate
from guiderail.cli.inspect import inspect
from guiderail.cli.serve import serve


@click.group(commands=[check, choose, compile_specs, generate, inspect, serve])
@click.version_option(package_name="guiderail")
def main() -> None:
    """Fast, exact constrained decoding for language models."""
