"""Moving counts out of the threads and into the sequence's one counter.

Two things are counted: the room of a limited lexeme, and a *run* such as `[ \\t]{0,128}`, which would
otherwise take a state per column wherever a gap may be. Either way the threads go on as if unbounded, so
their masks hold too much, and the device walks the tokens that are long enough to pass the limit.

The counter can serve only if all the threads that take a byte count alike. Those that do not, keep their
counts and make more states; but once a count has left the threads there is no way back.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena, Thread
from guiderail.fsm.automaton.program import NO_WORDS, OP_TEXT
from guiderail.fsm.lexicon.derivatives import step
from guiderail.fsm.lexicon.terms import (
    BYTES,
    CONCAT,
    EMPTY,
    NOTHING,
    REPEAT,
    UNBOUNDED,
    Terms,
    concat,
    has_bit,
    least_units,
    repeat,
)
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.tables.draft import SHARED_COUNTER, Draft
from guiderail.fsm.tables.tables import KEEP_ROOM, Action

_SHORTEST_RUN = 32  # a shorter one is cheap to write out, which spares the device those walks
_IN_RUN = 1  # in the register of a thread whose run is being counted


@inline
def _is_limited(arena: Arena, thread: Thread) -> bool:
    return arena.code[thread.node].operation != OP_TEXT and arena.code[thread.node].second != UNBOUNDED


@inline
def _split(terms: Terms, head: int) -> tuple[int, int]:
    found = terms.all[head]
    return (found.left, found.right) if found.kind == CONCAT else (head, EMPTY)


@kernel
def _run_left(draft: Draft, arena: Arena, thread: Thread, byte: int) -> int:
    """How many bytes are left of the run that takes this one: KEEP_ROOM if it is being counted, 0 if none."""
    terms = arena.shared.terms
    if (
        arena.code[thread.node].operation == OP_TEXT
        or _is_limited(arena, thread)
        or thread.barred != NO_WORDS
    ):
        return 0
    loop, rest = _split(terms, thread.head)
    if terms.all[loop].kind != REPEAT or terms.all[loop].right != 0:
        return 0
    body, most = terms.all[terms.all[loop].left], terms.all[loop].most
    if body.kind != BYTES or not has_bit(terms.byte_sets, body.left, byte):
        return 0
    is_ambiguous = step(terms, rest, byte) != NOTHING
    if thread.register == _IN_RUN:
        if is_ambiguous:
            draft.fault = SHARED_COUNTER
        return KEEP_ROOM
    return most if _SHORTEST_RUN <= most < UNBOUNDED and not is_ambiguous else 0


@kernel
def _take_run(draft: Draft, arena: Arena, byte: int) -> int:
    """What to set the counter to if the current threads are all in one run, or else 0."""
    current, terms = arena.current, arena.shared.terms
    left = _run_left(draft, arena, current[0], byte)
    for i in range(1, len(current)):
        other = _run_left(draft, arena, current[i], byte)
        if other != left:
            if KEEP_ROOM in (left, other):
                draft.fault = SHARED_COUNTER
            left = 0
    for i in range(len(current)):
        node, head, room, barred, _, stack = current[i]
        if left > 0:
            loop, rest = _split(terms, head)
            head = concat(terms, repeat(terms, terms.all[loop].left, 0, UNBOUNDED), rest)
        current[i] = Thread(node, head, room, barred, _IN_RUN if left != 0 else 0, stack)
    return left


@kernel
def take_count(draft: Draft, arena: Arena, byte: int, push: int) -> Action:
    """Take the count from the current threads if the counter can keep it, and say what the edge then does."""
    current, terms = arena.current, arena.shared.terms
    left = _take_run(draft, arena, byte) if draft.counts_runs else 0
    if left != 0:
        return Action(push, left, 1, 0)
    first, are_alike, is_counting = current[0], True, False
    for i in range(len(current)):
        thread, is_limited = current[i], _is_limited(arena, current[i])
        are_alike &= is_limited and thread.head == first.head and thread.room == first.room
        are_alike &= thread.barred == NO_WORDS
        is_counting |= is_limited and thread.room == UNBOUNDED
    if not are_alike:
        if is_counting:
            draft.fault = SHARED_COUNTER
        return Action(push, UNBOUNDED, 0, 0)
    for i in range(len(current)):
        node, head, _, barred, register, stack = current[i]
        current[i] = Thread(node, head, UNBOUNDED, barred, register, stack)
    needs = least_units(terms, step(terms, first.head, byte))
    return Action(push, KEEP_ROOM if is_counting else first.room, terms.all[first.head].begins_unit, needs)
