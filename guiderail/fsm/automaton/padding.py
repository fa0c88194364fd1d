"""Optional whitespace gives way to a token limit before content does.

*Padding* is whitespace that a piece of punctuation does not usually have, such as an indent. The blank after
a colon or a comma is not padding. Banning that as well would overrule nearly every model near its limit, and
would leave ` null` where ` ` and `12` were wanted.

Nobody knows yet how long the values to come will be. So a token that ends in padding is *charged* some tokens
for each of them, and is allowed only if that many would still be spare. The charge is no part of the state's
cost: the tokens that follow are free to use them. After the last value there is no charge, so the line break
before a closing brace is banned only when it does not fit.

Values are counted along the planned path as far as the rule's end, which keeps costs additive over a stack,
as summaries and tables need. An automaton with sets has neither, and keeps the members that it owes on the
stack. So there the stack's cost is charged too.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena, Thread
from guiderail.fsm.automaton.costs import INFINITE_COST, plus
from guiderail.fsm.automaton.finishing import node_cost, stack_cost, thread_cost
from guiderail.fsm.automaton.program import (
    OP_CALL,
    OP_FAIL,
    OP_FORK,
    OP_LEXEME,
    OP_REPEAT,
    OP_RETURN,
    OP_TEXT,
)
from guiderail.fsm.automaton.roles import BEFORE_VALUE, PROTECTED, is_padded_head, may_be_padded, role_in
from guiderail.fsm.lexicon.derivatives import shortest_byte
from guiderail.fsm.lexicon.terms import is_nullable
from guiderail.fsm.native import inline, kernel
from guiderail.limits import MOST_PADDING_CHARGE, PADDING_CHARGE, PADDING_CHARGE_FOR_WORD

_NO_PADDING = 255  # in `NodeInfo.padding_charge`
_A, _Z = b"az"


@kernel
def _value_charge(arena: Arena, node: int) -> int:
    """For the value that starts at a node. A careful plan has room for a protected one already."""
    code, terms = arena.code[node], arena.shared.terms
    if code.operation == OP_CALL:  # a rule's members cost about as much as they would be charged
        return max(node_cost(arena, code.rule), PADDING_CHARGE)
    if code.operation == OP_TEXT:
        is_word = True
    elif code.operation == OP_LEXEME and role_in(arena, code.head) == PROTECTED:
        is_word = not is_nullable(terms, code.head) and _A <= shortest_byte(terms, code.head) <= _Z
    else:
        return PADDING_CHARGE
    return 0 if arena.is_careful else PADDING_CHARGE_FOR_WORD if is_word else PADDING_CHARGE


@kernel
def _count_charge(arena: Arena, node: int) -> int:
    charge, is_at_value = 0, False
    while charge < MOST_PADDING_CHARGE and arena.code[node].operation not in (OP_FAIL, OP_RETURN):
        code = arena.code[node]
        if code.operation != OP_FORK:
            if is_at_value or code.operation in (OP_CALL, OP_REPEAT):
                charge = plus(charge, _value_charge(arena, node))
            is_at_value = code.operation == OP_LEXEME and role_in(arena, code.head) >= BEFORE_VALUE
        node = arena.info[node].best
    return min(charge + PADDING_CHARGE * is_at_value, MOST_PADDING_CHARGE)


@kernel
def padding_charge(arena: Arena, thread: Thread) -> int:
    """What a token that ends in the padding of a thread's node is charged; 0 if that has none."""
    code, info = arena.code[thread.node], arena.info[thread.node]
    if info.padding_charge == 0:
        has_padding = code.operation == OP_LEXEME and may_be_padded(arena, code.head)
        info.padding_charge = 1 + _count_charge(arena, thread.node) if has_padding else _NO_PADDING
    if info.padding_charge == _NO_PADDING:
        return 0
    owed = stack_cost(arena, thread.stack) if arena.has_sets else 0
    return min(plus(info.padding_charge - 1, owed), MOST_PADDING_CHARGE)


@inline
def is_padded(arena: Arena, thread: Thread) -> bool:
    """Whether the thread's last byte was padding."""
    code = arena.code[thread.node]
    return code.operation == OP_LEXEME and is_padded_head(arena, code.head, thread.head)


@kernel
def charged_cost(arena: Arena, thread: Thread) -> int:
    """What must fit the budget for a token to end with this thread."""
    return plus(thread_cost(arena, thread), padding_charge(arena, thread) if is_padded(arena, thread) else 0)


@kernel
def current_charged_cost(arena: Arena) -> int:
    """The least charged cost of the current threads whose padding is charged for, or 0 if there are none.

    The others are left out, since those of the value that follows a gap are live all through it.
    """
    cost = INFINITE_COST
    for i in range(len(arena.current)):
        if is_padded(arena, arena.current[i]) and padding_charge(arena, arena.current[i]) > 0:
            cost = min(cost, charged_cost(arena, arena.current[i]))
    return 0 if cost == INFINITE_COST else cost
