"""`guiderail check`: whether a constraint allows a text, by the machine that generation would use."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, islice
from typing import Any

import click

from guiderail import DEAD, Compiler, Machine, Vocabulary
from guiderail.cli.constraint import ConstrainedCommand, Constraint, Refusal
from guiderail.cli.drawing.labels import printable
from guiderail.cli.spec_files import decode
from guiderail.errors import ConstraintError

_EOS = 256  # every other token is the byte of its id
_MOST_LISTED = 12
_LONGEST_HINT = 24
_EXCERPT = 60


@click.command(cls=ConstrainedCommand, context_settings={"ignore_unknown_options": True})
@click.argument("text")
def check(constraint: Constraint, text: str) -> None:
    """Exit 0 if the constraint allows TEXT; if not, say where it fails and exit 1.

    Give - to read the text from standard input. No model is needed.
    """
    machine = compile_for_bytes(constraint)
    if text == "-":
        whole = decode("standard input", sys.stdin.buffer.read())
        text = whole.removesuffix("\n").removesuffix("\r")  # programs end their output with a newline
        fault = _find_fault(machine, whole) and _find_fault(machine, text)
    else:
        text = os.fsencode(text).decode(errors="surrogateescape")
        fault = _find_fault(machine, text)
    click.echo(fault or "allowed")
    if fault:
        if _passes_in_any_key_order(constraint, text):
            click.echo("Its keys are out of the schema's order; --key-order any allows that.")
        raise click.exceptions.Exit(1)


def compile_for_bytes(constraint: Constraint) -> Machine:
    """Compile for a vocabulary of single bytes, which can spell any text and takes no time to load."""
    vocabulary = Vocabulary([*(bytes([byte]) for byte in range(256)), None], eos_token_ids=[_EOS])
    return constraint.compile(Compiler(vocabulary))


def _passes_in_any_key_order(constraint: Constraint, text: str) -> bool:
    if constraint.params.json is None or constraint.params.key_order == "any":
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they have been shown once
            params = replace(constraint.params, key_order="any")
            machine = compile_for_bytes(replace(constraint, params=params))
        return _find_fault(machine, text) is None
    except (Refusal, ConstraintError):
        return False


def _find_fault(machine: Machine, text: str) -> str | None:
    state = machine.start
    for position, character in enumerate(text):
        after = state
        for byte in character.encode(errors="surrogateescape"):
            after = machine.advance(after, byte)
        if after == DEAD:
            return _report(text, position, repr(character), _expected(machine, state))
        state = after
    if machine.is_accepting(state):
        return None
    return _report(text, len(text), "the end of the text", _expected(machine, state))


def _report(text: str, position: int, found: str, expected: list[str]) -> str:
    start = text.rfind("\n", 0, position) + 1
    line, column = text.count("\n", 0, start) + 1, position - start + 1
    before = printable(text[max(start, position - _EXCERPT) : position])
    after = printable(text[position : position + _EXCERPT // 2].partition("\n")[0])
    listed = " or ".join(filter(None, (", ".join(expected[:-1]), expected[-1])))
    return (
        f"line {line}, column {column}: found {found}, expected {listed}\n"
        f"  {before}{after}\n  {' ' * len(before)}^"
    )


def _expected(machine: Machine, state: Any) -> list[str]:
    """What may come next: whole words where there are few, and ranges of characters otherwise."""
    most = 128 + _MOST_LISTED
    successors = dict(islice(_successors(machine, state), most + 1))
    wide = [character for character in successors if not character.isascii()]
    shown = sorted(successors.keys() - wide if len(wide) > _MOST_LISTED else successors)
    expected = []
    for _, pairs in groupby(enumerate(shown), lambda pair: ord(pair[1]) - pair[0]):
        run = [character for _, character in pairs]
        if len(run) > 3:
            expected.append(f"{run[0]!r} to {run[-1]!r}")
        else:
            expected += (repr(character + _forced(machine, successors[character])) for character in run)
    if len(wide) > _MOST_LISTED:
        expected.append("certain characters beyond ASCII")
    if machine.is_accepting(state):
        expected.append("the end of the text")
    return expected


def _successors(machine: Machine, state: Any, prefix: bytes = b"") -> Iterator[tuple[str, Any]]:
    """Each character that may come next, in order, with the state after it."""
    for byte in range(256):
        if (after := machine.advance(state, byte)) == DEAD:
            continue
        data = prefix + bytes([byte])
        if character := data.decode(errors="ignore"):
            yield character, after
        elif len(data) < 4:
            yield from _successors(machine, after, data)


def _forced(machine: Machine, state: Any) -> str:
    text = ""
    while len(text) < _LONGEST_HINT and not machine.is_accepting(state):
        successors = list(islice(_successors(machine, state), 2))
        if len(successors) != 1:
            break
        character, state = successors[0]
        text += character
    return text
