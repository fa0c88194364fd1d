"""Narrowing a program by a regular term, where its texts end."""

from __future__ import annotations

from collections.abc import Sequence

from guiderail.fsm.automaton.program import (
    END_OF_TEXT,
    FAIL,
    NODE_WIDTH,
    OP_FAIL,
    OP_FORK,
    OP_ITEMS,
    OP_LAZY,
    OP_LEXEME,
    OP_MEMBERS,
    OP_RETURN,
    OP_TERMINAL,
    OP_TEXT,
    OP_TOKEN_LIMITED,
    RETURN,
    Node,
    Program,
)
from guiderail.fsm.lexicon.lexicon import Term


def narrow_ending(program: Program, first: Node, wanted: Term) -> Node:
    """A copy of the rule at `first` in which a last piece must also match `wanted`.

    A last piece is a text or lexeme of the rule itself after which the rule may end at once. The rest of
    the rule is as before; a path that has no such piece fails. If `wanted` is "holds an x", the rule
    `"<" [a-z]*` becomes `"<" [a-z]*x[a-z]*`.
    """
    lexicon = program.lexicon

    def fields(node: Node) -> Sequence[int]:
        return program.code[node * NODE_WIDTH : (node + 1) * NODE_WIDTH]

    copies, pending = {FAIL: FAIL, RETURN: FAIL}, [first]
    sources: dict[Node, list[Node]] = {}  # for each node, those that lead to it without taking a byte
    while pending:
        node = pending.pop()
        operation, then, operand, _, _ = fields(node)
        if node in copies or operation in (OP_FAIL, OP_RETURN, OP_LAZY, OP_MEMBERS, OP_ITEMS):
            copies.setdefault(node, FAIL)
            continue
        copies[node] = program.forward()
        following = (then, operand) if operation == OP_FORK else (then,)
        pending += following
        if operation == OP_FORK or (
            operation in (OP_LEXEME, OP_TOKEN_LIMITED) and lexicon.is_nullable(operand)
        ):
            for successor in following:
                sources.setdefault(successor, []).append(node)

    may_end, pending = set(), [RETURN]
    while pending:
        if (node := pending.pop()) not in may_end:
            may_end.add(node)
            pending += sources.get(node, ())

    for node, copy in copies.items():
        if copy == FAIL:
            continue
        operation, then, operand, *rest = fields(node)
        if operation == OP_FORK:
            program.define(copy, program.fork(copies[then], copies[operand]))
            continue
        here = FAIL
        if then in may_end and operation in (OP_LEXEME, OP_TOKEN_LIMITED, OP_TERMINAL):
            here = program.add(operation, then, lexicon.intersect(operand, wanted), *rest)
        elif then in may_end and operation == OP_TEXT:
            text = bytes(program.texts[operand : program.texts.index(END_OF_TEXT, operand)])
            here = node if lexicon.matches(wanted, text) else FAIL
        program.define(copy, program.fork(here, program.add(operation, copies[then], operand, *rest)))
    return copies[first]
