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
        raise ConstraintError(
            f"{name} {text!r}, column {error.start + 1}: a lone surrogate is not text"
        ) from None
