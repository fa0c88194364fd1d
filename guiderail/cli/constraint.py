"""The flags that state a constraint, which every subcommand takes."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import click

from guiderail.cli.spec_files import SpecFile, read_document, read_grammar
from guiderail.compile.compiler import Compiler
from guiderail.compile.machine import Machine
from guiderail.compile.params import KINDS, GuidedDecodingParams
from guiderail.errors import ConstraintError, GuiderailError

FILE_READERS: dict[str, Callable[[str], SpecFile]] = {
    "json": read_document,
    "grammar": read_grammar,
    "structural_tag": read_document,
}
_OPTIONS = (
    click.Option(["--json"], metavar="FILE", multiple=True, help="A JSON Schema, in JSON or YAML."),
    click.Option(["--regex"], metavar="PATTERN", multiple=True, help="A pattern for the whole text."),
    click.Option(["--choice"], metavar="A B ...", multiple=True, help="The only texts allowed."),
    click.Option(["--grammar"], metavar="FILE", multiple=True, help="A GBNF or Lark grammar."),
    click.Option(["--json-object"], is_flag=True, help="Any JSON object."),
    click.Option(
        ["--structural-tag"], metavar="FILE", multiple=True, help="Free text with constrained spans."
    ),
    click.Option(["--whitespace-pattern"], metavar="PATTERN", help="The gaps between JSON tokens."),
    click.Option(["--disable-any-whitespace"], is_flag=True, help="Allow one JSON layout only."),
    click.Option(["--disable-additional-properties"], is_flag=True, help="Close objects by default."),
    click.Option(["--key-order"], type=click.Choice(["schema", "any"]), default="schema", show_default=True),
    click.Option(["--lenient"], is_flag=True, help="Skip keywords that cannot be enforced, with a warning."),
)


class Refusal(click.ClickException):
    """Bad input. Exit code 1 is left for a text that the constraint does not allow."""

    exit_code = 2


@dataclass(frozen=True)
class Constraint:
    params: GuidedDecodingParams
    file: SpecFile | None

    def compile(self, compiler: Compiler) -> Machine:
        try:
            return compiler.compile(self.params)
        except ConstraintError as error:
            raise self.explain(error) from None

    def explain(self, error: ConstraintError) -> Refusal:
        return Refusal(self.file.locate(error) if self.file else str(error))


class ListingCommand(click.Command):
    """A command with options that take a list of words."""

    listing_flags: tuple[str, ...] = ("--choice",)  # each takes all the words that follow it

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, self._spread_choices(ctx, args))

    def _spread_choices(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Rewrite `--choice A B` as `--choice=A --choice=B`, since click has no variadic options.

        The list ends at the next option or `--`. If no argument stands elsewhere, its last word is one.
        """
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        names = [name for option in options for name in (*option.opts, *option.secondary_opts)]
        with_value = {name for option in options if not option.is_flag for name in option.opts}
        spread: list[str] = []
        last_choice = None
        listing = None
        has_argument = not any(isinstance(param, click.Argument) for param in self.params)  # none is wanted
        words = iter(args)
        for word in words:
            if word == "--":
                rest = list(words)
                spread += (word, *rest)
                has_argument |= bool(rest)
            elif word.startswith("--") or word in with_value:
                if word[2:3].isalpha() and (name := word.partition("=")[0]) not in names:
                    # `check` would take a misspelt flag for its text, as it does a negative number.
                    raise click.NoSuchOption(name, possibilities=get_close_matches(name, names), ctx=ctx)
                listing = word if word in self.listing_flags else None
                spread.append(word)
                if word in with_value and (value := next(words, None)) is not None:
                    spread.append(value)
            elif listing:
                last_choice = len(spread)
                spread += (listing, word)
            else:
                spread.append(word)
                has_argument = True
        if last_choice is not None and not has_argument:
            del spread[last_choice]
        return spread


class ConstrainedCommand(ListingCommand):
    """A command whose callback gets the constraint flags as one argument, `constraint`.

    If the command has an option `--machine` and it is given, it takes their place, and `constraint` is None.
    """

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.params = [*_OPTIONS, *self.params]

    def invoke(self, ctx: click.Context) -> Any:
        flags = {str(option.name): ctx.params.pop(str(option.name)) for option in _OPTIONS}
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
                self.read_flags(ctx, flags)
                return super().invoke(ctx)
        except GuiderailError as error:
            raise Refusal(str(error)) from None

    def read_flags(self, ctx: click.Context, flags: dict[str, Any]) -> None:
        if ctx.params.get("machine") is None:
            ctx.params["constraint"] = _read_constraint(flags, takes_machine="machine" in ctx.params)
            return
        for name in flags:
            if ctx.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT:
                raise click.UsageError(
                    f"--machine holds the whole constraint; leave out {flag_name(name)}", ctx
                )
        ctx.params["constraint"] = None


def _read_constraint(flags: dict[str, Any], *, takes_machine: bool) -> Constraint:
    given = {kind: value for kind in KINDS if (value := flags.pop(kind))}
    if len(given) != 1:
        names = ", ".join(map(flag_name, KINDS)) + ", --machine" * takes_machine
        raise click.UsageError(f"give exactly one of {names}", click.get_current_context())
    ((kind, value),) = given.items()
    if kind not in ("choice", "json_object"):
        if len(value) > 1:
            raise click.UsageError(f"give {flag_name(kind)} only once", click.get_current_context())
        (value,) = value
    return make_constraint(kind, value, flags)


def make_constraint(kind: str, value: Any, options: dict[str, Any]) -> Constraint:
    file = FILE_READERS[kind](value) if kind in FILE_READERS else None
    fields: dict[str, Any] = {**options, kind: file.text if file else value}
    return Constraint(GuidedDecodingParams(**fields), file)


def flag_name(kind: str) -> str:
    return "--" + kind.replace("_", "-")
