"""The bytes that a state may take next. Each answer errs only by allowing too much."""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena, threads_of
from guiderail.fsm.automaton.closure import is_lexeme, is_opaque
from guiderail.fsm.automaton.program import OP_TERMINAL, OP_TEXT, OP_TOKEN
from guiderail.fsm.lexicon.derivatives import range_end, step
from guiderail.fsm.lexicon.slices import ANY_BYTE, NO_BYTE, OTHER_BYTE
from guiderail.fsm.lexicon.terms import BYTE_SET_CELLS, NOTHING, Terms, has_bit, set_bit
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, find, intern_cells, put
from guiderail.fsm.vocabulary.trie import children


@kernel
def first_bytes(arena: Arena, state: int) -> int:
    """A place in `arena.byte_sets`."""
    place, cells, terms = find(arena.first_byte_sets, state, 0, 0, 0), arena.byte_sets, arena.shared.terms
    if place != MISSING:
        return place
    start = len(cells)
    cells.resize(start + BYTE_SET_CELLS)
    for i in threads_of(arena, state):
        operation, head, byte = arena.code[arena.threads[i].node].operation, arena.threads[i].head, 0
        if operation == OP_TEXT:
            set_bit(cells, start, arena.words.texts[head])
        while byte < 256 and (is_lexeme(operation) or is_opaque(operation)):
            is_taken = is_opaque(operation) or step(terms, head, byte) != NOTHING
            end = 256 if is_opaque(operation) else range_end(terms, head, byte) + 1
            for taken in range(byte, end if is_taken else byte):
                set_bit(cells, start, taken)
            byte = end
    return put(arena.first_byte_sets, state, 0, 0, 0, intern_cells(arena.byte_set_interner, cells))


@kernel
def may_enter(arena: Arena, state: int, subtrie: int) -> bool:
    """Whether the state may take the next byte of some token below a trie node."""
    forest, place = arena.shared.forest, first_bytes(arena, state)
    for below in children(forest, subtrie):  # noqa: SIM110 (numba has no generator expressions)
        if has_bit(arena.byte_sets, place, forest.labels[below]):
            return True
    return False


@kernel
def _only_byte_of(terms: Terms, head: int) -> int:
    only, byte = NO_BYTE, 0
    while byte < 256 and only != ANY_BYTE:
        is_taken, end = step(terms, head, byte) != NOTHING, range_end(terms, head, byte)
        if is_taken:
            only = byte if only == NO_BYTE and byte == end else ANY_BYTE
        byte = end + 1
    return only


@kernel
def first_byte(arena: Arena, state: int) -> int:
    """The byte that all of a state's texts start with, NO_BYTE if it takes no byte, or else ANY_BYTE."""
    found, terms = arena.states[state], arena.shared.terms
    if found.first_byte == MISSING:
        only = NO_BYTE
        for i in threads_of(arena, state):
            operation, head = arena.code[arena.threads[i].node].operation, arena.threads[i].head
            if is_opaque(operation) or only == ANY_BYTE:
                only = ANY_BYTE
                break
            if operation != OP_TOKEN:
                byte = arena.words.texts[head] if operation == OP_TEXT else _only_byte_of(terms, head)
                only = byte if only in (NO_BYTE, byte) else only if byte == NO_BYTE else ANY_BYTE
        found.first_byte = only
    return found.first_byte


@inline
def follower_of(arena: Arena, node: int, following: int, may_return: bool) -> int:
    """The byte after a node's lexeme, given the state that follows it. After a return, any byte may come."""
    code = arena.code[node]
    follower = ANY_BYTE if may_return else first_byte(arena, following)
    is_greedy = code.operation == OP_TERMINAL and code.is_greedy != 0
    return OTHER_BYTE if follower == ANY_BYTE and is_greedy else follower
