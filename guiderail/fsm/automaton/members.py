"""Members in any order: which of them have come, and what the rest will cost.

The loop has two nodes. OP_MEMBERS calls each member that has not come yet. When one returns, OP_AGAIN ends
the rule if all the required ones have come, and calls the separator if any may still come. The set of those
that have come is the `history` of the edge that leads back, so it lives on the stack and nests as calls do.

All the members share one edge, which names the OP_AGAIN node as its rule. Each member's thread has its own
OP_MEMBER node as the rule of its stack, and that tells the edge which bit to add.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena, can_finish, choices_of
from guiderail.fsm.automaton.costs import plus, times
from guiderail.fsm.automaton.program import FAIL, OP_MEMBER, REPEATABLE
from guiderail.fsm.lexicon.terms import has_bit, set_bit
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import intern_cells

NO_MEMBERS = 0  # any other set is a place in `Arena.member_sets`


@inline
def is_member(arena: Arena, rule: int) -> bool:
    return rule < len(arena.code) and arena.code[rule].operation == OP_MEMBER


@inline
def may_come(arena: Arena, member: int, seen: int) -> bool:
    number = arena.code[member].number
    has_come = number != REPEATABLE and seen != NO_MEMBERS and has_bit(arena.member_sets, seen, number)
    return not has_come and can_finish(arena, member)


@kernel
def with_member(arena: Arena, member: int, seen: int) -> int:
    code, cells = arena.code[member], arena.member_sets
    if code.number == REPEATABLE:
        return seen
    start, width = len(cells), (arena.lists[arena.code[code.group].choices] + 31) // 32
    cells.resize(start + width)
    for i in range(width if seen != NO_MEMBERS else 0):
        cells[start + i] = cells[seen + i]
    set_bit(cells, start, code.number)
    return intern_cells(arena.member_set_interner, cells)


@kernel
def members_left(arena: Arena, group: int, seen: int) -> tuple[bool, bool]:
    """Whether any member must still come, and whether any may. The required ones are listed first."""
    for i in choices_of(arena, group):
        if may_come(arena, arena.lists[i], seen):
            return arena.code[arena.lists[i]].is_required != 0, True
    return False, False


@kernel
def members_distance(arena: Arena, group: int) -> tuple[int, int]:
    """The distance of an OP_MEMBERS node, and its nearest member, which is planned if none is required."""
    required, total, nearest = 0, 0, FAIL
    for i in choices_of(arena, group):
        member = arena.lists[i]
        if arena.code[member].is_required:
            required, total = required + 1, plus(total, arena.info[member].distance)
        if arena.info[member].distance < arena.info[nearest].distance:
            nearest = member
    if required == 0:
        return arena.info[nearest].distance, nearest
    return plus(total, times(required - 1, arena.info[arena.code[group].then].distance)), nearest
