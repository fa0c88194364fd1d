"""The methods of `Program` that the kernels need. Their nodes are appended to one afterwards."""

from __future__ import annotations

from typing import NamedTuple

from guiderail.compile.json_schema.direct.tape import Tape, escape_letter
from guiderail.fsm.automaton.program import (
    END_OF_TEXT,
    FAIL,
    NO_WORDS,
    OP_CALL,
    OP_FORK,
    OP_LEXEME,
    OP_TEXT,
    RETURN,
)
from guiderail.fsm.lexicon.terms import UNBOUNDED
from guiderail.fsm.native import Int32, Struct, UInt8, Vec, kernel
from guiderail.fsm.native.tables import MISSING, Pair

_QUOTE, _BACKSLASH, _LETTER_U, _ZERO = b'"\\u0'
_HEX_DIGITS = tuple(b"0123456789abcdef")


class NodeRecord(NamedTuple):
    operation: int
    then: int
    first: int
    second: int
    third: int


class Nodes(Struct):
    # The lengths of the program's own three lists, from which these go on counting.
    first_node: int
    first_text: int
    first_list: int
    code: Vec[NodeRecord]
    texts: Vec[UInt8]
    lists: Vec[Int32]
    roles: Vec[Pair]  # (a node, its role)


@kernel
def add(nodes: Nodes, operation: int, then: int, first: int, second: int, third: int) -> int:
    nodes.code.append(NodeRecord(operation, then, first, second, third))
    return nodes.first_node + len(nodes.code) - 1


@kernel
def lexeme(nodes: Nodes, term: int, then: int) -> int:
    return FAIL if then == FAIL else add(nodes, OP_LEXEME, then, term, UNBOUNDED, NO_WORDS)


@kernel
def fork(nodes: Nodes, first: int, second: int) -> int:
    return first + second if first == FAIL or second == FAIL else add(nodes, OP_FORK, first, second, 0, 0)


@kernel
def call(nodes: Nodes, rule: int, then: int) -> int:
    return rule if then == RETURN else add(nodes, OP_CALL, then, rule, 0, 0)


@kernel
def forward(nodes: Nodes) -> int:
    return add(nodes, OP_FORK, FAIL, FAIL, 0, 0)


@kernel
def define(nodes: Nodes, node: int, target: int) -> None:
    nodes.code[node - nodes.first_node] = NodeRecord(OP_FORK, target, FAIL, 0, 0)


@kernel
def mark(nodes: Nodes, byte: int, then: int) -> int:
    """A text of one byte."""
    nodes.texts.append(byte)
    nodes.texts.append(END_OF_TEXT)
    return add(nodes, OP_TEXT, then, nodes.first_text + len(nodes.texts) - 2, 0, 0)


@kernel
def add_text(nodes: Nodes, tape: Tape, value: int, escapes: bool) -> int:
    """Copy a scalar without its quotes, and return its place. With `escapes`, as `spell_body` writes it."""
    texts, start = nodes.texts, len(nodes.texts)
    for at in range(tape.values[value].start, tape.values[value].end):
        byte = tape.text[at]
        if escapes and (byte < 32 or byte in (_QUOTE, _BACKSLASH)):
            texts.append(_BACKSLASH)
            if escape_letter(byte) == MISSING:
                for part in (_LETTER_U, _ZERO, _ZERO, _HEX_DIGITS[byte >> 4]):
                    texts.append(part)
                byte = _HEX_DIGITS[byte & 15]
            else:
                byte = escape_letter(byte)
        texts.append(byte)
    texts.append(END_OF_TEXT)
    return nodes.first_text + start


@kernel
def text(nodes: Nodes, tape: Tape, value: int, then: int) -> int:
    """A key, the body of a string, or another scalar as the document spells it."""
    if then == FAIL or tape.values[value].start == tape.values[value].end:
        return then
    return add(nodes, OP_TEXT, then, add_text(nodes, tape, value, True), 0, 0)
