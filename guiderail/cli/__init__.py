"""The `guiderail` command. Each subcommand has a module; `constraint` holds the flags that they share."""

import click

from guiderail.cli.check import check
from guiderail.cli.generate import generate


@click.group(commands=[check, generate])
@click.version_option(package_name="guiderail")
def main() -> None:
    """Fast, exact constrained decoding for language models."""
