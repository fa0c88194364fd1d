"""Moving counts out of the threads and into the sequence's one counter.

A string with a `maxLength` of 500 would take 500 copies of each of its states. Instead, the edge for its
first byte sets the counter to 500, and its threads go on with no limit. Each edge that begins a character
then takes one from the counter, and is closed if too few units would be left to end the string.

The same is done for a *run*, a long bounded repeat of single bytes such as `[ \\t]{0,128}`. Written out, it
would take 128 states at every place where whitespace may go. Its threads go on with `[ \\t]*`.

Threads without their limit allow too many tokens. So near a limit, the device walks the tokens that are long
enough to pass it.

There is one counter, so it is used only if all the threads that take a byte count alike. Otherwise they keep
their counts, at the price of more states. A count cannot be moved back into a thread, though. If a thread
whose count is in the counter meets one that counts differently, the build fails with SHARED_COUNTER.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena, Thread
from guiderail.fsm.automaton.program import NO_WORDS, OP_CAPTURE, OP_LEXEME, OP_TEXT
from guiderail.fsm.lexicon.derivatives import step
from guiderail.fsm.lexicon.terms import (
    BYTES,
    CONCAT,
    NOTHING,
    REPEAT,
    UNBOUNDED,
    concat,
    has_bit,
    least_units,
    operands,
    repeat,
)
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.tables.tables import KEEP_COUNTER, Action
from guiderail.fsm.tables.workspace import SHARED_COUNTER, Workspace

_SHORTEST_RUN = 32  # a shorter one is cheap to write out as states, which spares the device those walks
_IN_RUN = 1  # a thread's register, which is free here: a machine with tables has no lazy nodes


@inline
def _is_in_run(thread: Thread) -> bool:
    """Whether the thread is in a run whose count is in the counter."""
    return thread.register == _IN_RUN


@inline
def _is_limited(arena: Arena, thread: Thread) -> bool:
    """Whether the thread's lexeme has a length limit, be it still in the thread or in the counter."""
    code = arena.code[thread.node]
    return code.operation in (OP_LEXEME, OP_CAPTURE) and code.most_units != UNBOUNDED


@kernel
def _run_left(space: Workspace, arena: Arena, thread: Thread, byte: int) -> int:
    """The bound of the run in which a thread takes this byte: KEEP_COUNTER if it is counted, 0 if no run."""
    terms, is_text = arena.shared.terms, arena.code[thread.node].operation == OP_TEXT
    if is_text or _is_limited(arena, thread) or thread.excluded != NO_WORDS:
        return 0
    loop, rest = operands(terms, thread.head, CONCAT)
    if terms.all[loop].kind != REPEAT or terms.all[loop].least != 0:
        return 0
    body, most = terms.all[terms.all[loop].body], terms.all[loop].most
    if body.kind != BYTES or not has_bit(terms.byte_sets, body.byte_set, byte):
        return 0
    is_ambiguous = step(terms, rest, byte) != NOTHING  # what follows the run could take the byte too
    if _is_in_run(thread):
        if is_ambiguous:
            space.fault = SHARED_COUNTER
        return KEEP_COUNTER
    return most if _SHORTEST_RUN <= most < UNBOUNDED and not is_ambiguous else 0


@kernel
def _take_run(space: Workspace, arena: Arena, byte: int) -> int:
    """If the current threads all have the same `_run_left`, lift their bound and return it; else 0."""
    current, terms = arena.current, arena.shared.terms
    left = _run_left(space, arena, current[0], byte)
    for i in range(1, len(current)):
        other = _run_left(space, arena, current[i], byte)
        if other != left:
            if KEEP_COUNTER in (left, other):
                space.fault = SHARED_COUNTER
            left = 0
    for i in range(len(current)):
        node, head, units_left, excluded, _, stack = current[i]
        if left > 0:
            loop, rest = operands(terms, head, CONCAT)
            head = concat(terms, repeat(terms, terms.all[loop].body, 0, UNBOUNDED), rest)
        current[i] = Thread(node, head, units_left, excluded, _IN_RUN if left != 0 else 0, stack)
    return left


@kernel
def take_count(space: Workspace, arena: Arena, byte: int, push: int) -> Action:
    """Take the count from the current threads if the counter can keep it, and say what the edge then does."""
    current, terms = arena.current, arena.shared.terms
    left = _take_run(space, arena, byte) if space.counts_runs else 0
    if left != 0:
        return Action(push, left, 1, 0)
    first, are_alike, is_counting = current[0], True, False
    for i in range(len(current)):
        thread, is_limited = current[i], _is_limited(arena, current[i])
        are_alike &= is_limited and thread.head == first.head and thread.units_left == first.units_left
        are_alike &= thread.excluded == NO_WORDS
        is_counting |= is_limited and thread.units_left == UNBOUNDED
    if not are_alike:
        if is_counting:
            space.fault = SHARED_COUNTER
        return Action(push, UNBOUNDED, 0, 0)
    for i in range(len(current)):
        node, head, _, excluded, register, stack = current[i]
        current[i] = Thread(node, head, UNBOUNDED, excluded, register, stack)
    needs = least_units(terms, step(terms, first.head, byte))
    return Action(
        push, KEEP_COUNTER if is_counting else first.units_left, terms.all[first.head].begins_unit, needs
    )
