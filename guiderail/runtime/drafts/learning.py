"""Reading the tokens that a slot has committed: into notes, and into the habits.

Nothing is done at a step. The tokens are read from the slot's history when drafts are next asked for, or
before the slot goes. So tokens that a host accepts and soon rolls back are never learned. Each step of a
history keeps the notes after it, in 56 bytes, so a fork or a rollback never reads a token again.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import DEAD, FINISHED, Arena, threads_of
from guiderail.fsm.automaton.bounds import allowance, begin_work, end_work, is_spoilt
from guiderail.fsm.automaton.loading import is_end_token
from guiderail.fsm.automaton.program import END_OF_TEXT, OP_TEXT
from guiderail.fsm.automaton.stepping import ACCEPTING, add_threads, feed_byte, unfold_current
from guiderail.fsm.native import Vec, copy_bytes, inline, kernel, zero_bytes
from guiderail.fsm.native.tables import MISSING, Pair
from guiderail.limits import MOST_DRAFT_THREADS
from guiderail.runtime.drafts.habits import mixed
from guiderail.runtime.drafts.layout import class_of, note_blank, note_mark
from guiderail.runtime.drafts.learner import BY_ID, OTHER, Learner, Notes
from guiderail.runtime.drafts.ways import (
    NEEDED_BLANK,
    count_way,
    find_ways,
    is_in_free_text,
    is_whitespace,
    note_way,
    way_of,
)
from guiderail.runtime.slots import NO_STEP, Table, take

_SAMPLED_NODES, _SAMPLED_BYTES = 128, 16


@kernel
def _hash_program(arena: Arena, start: int) -> int:
    """Of a sample of the nodes before the first state's, which lazy nodes leave as they are.

    So habits outlast an automaton that starts afresh, and hold for a machine in every mode of finishing.
    """
    end = 0
    for i in threads_of(arena, start):
        end = max(end, arena.threads[i].node + 1)
    digest = mixed(0, end)
    for node in range(end - 1, 0, -1 - end // _SAMPLED_NODES):
        code = arena.code[node]
        digest = mixed(mixed(digest, code.then), code.head)
        for place in range(code.head, code.head + _SAMPLED_BYTES * (code.operation == OP_TEXT)):
            if arena.words.texts[place] == END_OF_TEXT:
                break
            digest = mixed(digest, arena.words.texts[place])
    return digest


@kernel
def note_symbol(learner: Learner, notes: Notes, symbol: int, learns: bool) -> None:
    """Take the next symbol of a text, after `find_ways`. One that is no way counts as OTHER."""
    index, has_room = way_of(learner, symbol), learner.may_pad != 0 or learner.may_break != 0
    notes.is_optional |= has_room
    if is_whitespace(symbol) and (has_room if index == MISSING else learner.ways[index].kind == NEEDED_BLANK):
        note_blank(notes, symbol)
        return
    is_own = index != MISSING
    learns = learns and (is_own or not is_in_free_text(learner, notes))  # whose spaces are no layout
    index = index if is_own else way_of(learner, OTHER)
    if index != MISSING:
        if learns:
            count_way(learner, index)
        note_way(learner, notes, index)
    note_mark(learner, notes, class_of(symbol, is_own and learner.ways[index].is_mark != 0), learns)
    notes.is_free = not is_own


@inline
def _is_readable(arena: Arena) -> bool:
    return unfold_current(arena) and len(arena.current) <= MOST_DRAFT_THREADS


@kernel
def _read(
    learner: Learner, arena: Arena, notes: Notes, state: int, token: int, after: int, learns: bool
) -> None:
    forest = arena.shared.forest
    arena.current.clear()
    add_threads(arena, state)
    if not _is_readable(arena):
        return
    find_ways(learner, arena, notes, arena.states[state].is_accepting != 0)
    if is_end_token(arena, token) or way_of(learner, BY_ID + token) != MISSING:
        note_symbol(learner, notes, BY_ID + token, learns)
        return
    if after == state and len(learner.ways) == 0 and notes.is_free:  # in the middle of a string
        return
    end = forest.offsets[token + 1]
    for position in range(forest.offsets[token], end):
        note_symbol(learner, notes, forest.text[position], learns)
        outcome = feed_byte(arena, forest.text[position]) if position + 1 < end else DEAD
        if outcome <= DEAD or not _is_readable(arena):
            return
        find_ways(learner, arena, notes, outcome == ACCEPTING)


@kernel
def read_token(
    learner: Learner, arena: Arena, notes: Notes, state: int, token: int, after: int, learns: bool
) -> None:
    """`after` is the state that it leads to. What passes the bound on a step is left unread."""
    begin_work(arena, allowance(arena))
    has_raised = False
    try:
        _read(learner, arena, notes, state, token, after, learns)
    except Exception:
        has_raised = True
    end_work(arena, has_raised)


@inline
def copy_notes(target: Vec[Notes], at: int, source: Vec[Notes], index: int) -> None:
    cells = source.cells(index, index + 1)
    copy_bytes(target.cells(at, at + 1).ctypes.data, cells.ctypes.data, 4 * len(cells))


@kernel
def catch_up(learner: Learner, table: Table, index: int) -> None:
    """Give the slot's last step its notes. Each step is read once, however many forks share it."""
    record, steps, notes, unread = table.records[index], table.steps, learner.notes, learner.unread
    learner.way_of_byte.resize(256)
    notes.resize(max(len(steps), NO_STEP + 1))
    unread.clear()
    arena, step, state = record.arena, record.last_step, record.state
    while step != NO_STEP and not steps[step].is_noted:
        unread.append(Pair(step, state))
        step, state = steps[step].previous, steps[step].state
    if step == NO_STEP:
        cells = notes.cells(NO_STEP, NO_STEP + 1)
        zero_bytes(cells.ctypes.data, 4 * len(cells))
        notes[NO_STEP].machine = _hash_program(arena, state)
    while len(unread) > 0:
        step, after = unread.pop()
        taken = steps[step]
        copy_notes(notes, step, notes, taken.previous)
        if taken.state > FINISHED and after != DEAD and not is_spoilt(arena):
            read_token(learner, arena, notes[step], taken.state, taken.token, after, True)
        taken.is_noted = 1


@kernel
def learn(learner: Learner, table: Table, indices: bytes) -> None:
    take(learner.given, indices)
    for i in range(len(learner.given)):
        if table.records[learner.given[i]].last_step != NO_STEP:
            catch_up(learner, table, learner.given[i])
