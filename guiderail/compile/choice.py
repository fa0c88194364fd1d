"""A list of strings, of which the output is one."""

from __future__ import annotations

from collections.abc import Iterable

from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.program import Node, Program


def lower_choice(choices: Iterable[str], program: Program, then: Node) -> Node:
    return program.any_of(program.text(utf8("choice", text), then) for text in dict.fromkeys(choices))


def utf8(name: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        column = error.start + 1
        where = f"{name} {text!r}, column {column}"
        raise ConstraintError("a lone surrogate is not text", where=where, line=1, column=column) from None
