"""The likeliest text from a slot's state, and how much of it is likely.

A guess goes on a little past its likely part, and ends with a sample if free text comes next. That is for the
tokenizer, whose last likely token depends on what follows it: `": ` is `":` and ` ` before a number, and `":`
and the start of ` true` before a word.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import DEAD, FINISHED, PENDING, Arena, Thread
from guiderail.fsm.automaton.bounds import allowance, begin_work, end_work, is_spoilt
from guiderail.fsm.automaton.closure import is_lexeme
from guiderail.fsm.automaton.queries import next_state
from guiderail.fsm.automaton.stepping import (
    ACCEPTING,
    add_threads,
    feed_byte,
    feed_token,
    step_thread,
    take_current,
    unfold_current,
)
from guiderail.fsm.lexicon.derivatives import shortest_byte
from guiderail.fsm.lexicon.terms import NOTHING, is_nullable
from guiderail.fsm.native import Ints, inline, kernel
from guiderail.fsm.native.tables import MISSING
from guiderail.fsm.vocabulary.token_sets import NO_TOKENS
from guiderail.fsm.vocabulary.trie import NO_NODE, ROOT, child
from guiderail.limits import MOST_DRAFT_THREADS
from guiderail.runtime.drafts.layout import (
    BREAK,
    SPACE,
    chance_of_indent,
    class_of,
    has_begun,
    indent_before,
    likeliest_shape,
)
from guiderail.runtime.drafts.learner import BY_ID, OTHER, Learner, Notes
from guiderail.runtime.drafts.learning import catch_up, copy_notes, note_symbol, read_token
from guiderail.runtime.drafts.repeats import likeliest_repeat, list_recent
from guiderail.runtime.drafts.ways import find_ways, is_digit, is_in_free_text, weigh_ways
from guiderail.runtime.slots import Table, take

NO_REPEATS, REPEATS = 0, 1
REPEAT_FIRST = 2  # the ways after the drafts so far have been tried, and gave no further token

_LOOKAHEAD = 8  # symbols past the likely ones
_BYTES_PER_TOKEN = 12  # that a guess allows for
_AFTER_WHOLE_NUMBER, _AFTER_DIGITS = 0.95, 0.5  # the second where a point may come
_LINE_FEED, _BLANK, _POINT, _ZERO, _ONE, _FIVE, _LETTER = b"\n .015q"


@inline
def _takes(arena: Arena, thread: Thread, byte: int) -> bool:
    return step_thread(arena, thread, byte).head != NOTHING


@kernel
def _ends_digits(arena: Arena, token: int) -> bool:
    """Whether the token is digits which the tokenizer would have joined to any further one."""
    forest, node = arena.shared.forest, ROOT
    for position in range(forest.offsets[token], forest.offsets[token + 1]):
        node = child(forest, node, forest.text[position])
        if node == NO_NODE or not is_digit(forest.text[position]):
            return False
    for digit in range(_ZERO, _ZERO + 10):
        if child(forest, node, digit) == NO_NODE:
            return False
    return node != ROOT


@kernel
def _chance_of_leaving(learner: Learner, arena: Arena, token: int) -> float:
    """That free text ends after this token. Only a number shows it, and only in some vocabularies."""
    thread = arena.current[learner.free_thread]
    if _takes(arena, thread, _LETTER) or not _ends_digits(arena, token):
        return 0.0
    has_fraction = _takes(arena, thread, _POINT) and _takes(arena, step_thread(arena, thread, _POINT), _FIVE)
    return _AFTER_DIGITS if has_fraction else _AFTER_WHOLE_NUMBER


@kernel
def _sample(learner: Learner, arena: Arena) -> int:
    """A byte that free text may start with, or MISSING. The letter is one that few marks merge with."""
    if learner.free_thread == MISSING:
        return MISSING
    thread = arena.current[learner.free_thread]
    if not is_lexeme(arena.code[thread.node].operation):
        return MISSING
    for byte in (_LETTER, _ONE):
        if _takes(arena, thread, byte):
            return byte
    terms = arena.shared.terms
    return MISSING if is_nullable(terms, thread.head) else shortest_byte(terms, thread.head)


@kernel
def _likeliest_way(learner: Learner, notes: Notes) -> int:
    """After `weigh_ways`. A gap that has begun is evidence: a line break comes before `}` and not `,`."""
    ways, best, total = learner.ways, 0, 0.0
    for i in range(len(ways)):
        if len(ways) > 1 and has_begun(notes):
            ways[i].chance *= likeliest_shape(learner, notes, class_of(ways[i].symbol, ways[i].is_mark != 0))[
                2
            ]
        total += ways[i].chance
        best = i if ways[i].chance > ways[best].chance else best
    ways[best].chance /= total
    return best


@kernel
def _next_symbol(learner: Learner, notes: Notes, heading: int) -> tuple[int, int, float]:
    """A symbol, the way's symbol that it leads to, and their chance.

    The first two differ within a gap. `heading` is the second of them from the call before, if that was so.
    """
    is_chosen, index, chance = heading != MISSING, 0, 1.0
    while is_chosen and index < len(learner.ways) and learner.ways[index].symbol != heading:
        index += 1
    if not is_chosen or index == len(learner.ways):
        weigh_ways(learner, notes)
        index = _likeliest_way(learner, notes)
        is_chosen, chance = False, learner.ways[index].chance
    symbol = learner.ways[index].symbol
    mark = class_of(symbol, learner.ways[index].is_mark != 0)
    shape, chance_of_shape, _ = likeliest_shape(learner, notes, mark)
    if not is_chosen:
        chance *= chance_of_shape * (chance_of_indent(learner, notes, mark) if shape == BREAK else 1.0)
    if shape in (SPACE, BREAK) and not has_begun(notes):
        return _LINE_FEED if shape == BREAK else _BLANK, symbol, chance
    blank, blanks = indent_before(learner, notes, mark)
    return blank if shape == BREAK and notes.blanks < blanks and learner.may_pad else symbol, symbol, chance


@kernel
def _follow_ways(learner: Learner, arena: Arena, state: int, last: int, text: Ints) -> tuple[int, int]:
    """Lower `learner.chance` to that of the likely symbols."""
    learner.trial.resize(2)
    copy_notes(learner.trial, 1, learner.trial, 0)
    notes, heading, chance, length, likely = learner.trial[1], MISSING, learner.chance, 0, 0
    outcome = ACCEPTING if arena.states[state].is_accepting else DEAD
    arena.current.clear()
    add_threads(arena, state)
    while length < min(len(text), likely + _LOOKAHEAD):
        if not unfold_current(arena):
            return PENDING, 0
        if len(arena.current) > MOST_DRAFT_THREADS:
            break
        find_ways(learner, arena, notes, outcome == ACCEPTING)
        if len(learner.ways) == 0:
            break
        if is_in_free_text(learner, notes) and length == 0:
            chance *= _chance_of_leaving(learner, arena, last)
        symbol, goal, own_chance = _next_symbol(learner, notes, heading)
        heading, chance = MISSING if symbol == goal else goal, chance * own_chance
        if length == 0 and chance < learner.least_chance:
            break
        if symbol == OTHER:
            text[length] = _sample(learner, arena)
            return length + (text[length] != MISSING), likely
        note_symbol(learner, notes, symbol, False)
        if symbol >= BY_ID:
            outcome = feed_token(arena, take_current(arena, outcome == ACCEPTING), symbol - BY_ID)
        else:
            outcome = feed_byte(arena, symbol)
        if outcome <= DEAD:
            return PENDING if outcome == PENDING else length, likely
        text[length] = symbol
        length += 1
        if chance >= learner.least_chance:
            likely, learner.chance = length, chance
    return length, min(likely, len(text) - _LOOKAHEAD)


@kernel
def _follow_within_bound(
    learner: Learner, arena: Arena, state: int, last: int, text: Ints
) -> tuple[int, int]:
    begin_work(arena, allowance(arena))
    has_raised = False
    try:
        length, likely = _follow_ways(learner, arena, state, last, text)
    except Exception:
        length, likely, has_raised = 0, 0, True
    end_work(arena, has_raised)
    return length, likely


@kernel
def _suppose(learner: Learner, arena: Arena, state: int, token: int) -> int:
    """The state after a token that is only drafted, which the trial's notes follow."""
    after = next_state(arena, state, token)
    if after > FINISHED:
        read_token(learner, arena, learner.trial[0], state, token, after, False)
    return after


@kernel
def guess(
    learner: Learner,
    table: Table,
    index: int,
    drafts: bytes,
    most: int,
    repeats: int,
    chance: float,
    least_chance: float,
    repeated: Ints,
    text: Ints,
) -> tuple[int, int, int, float]:
    """Write tokens that the sequence repeats, until some symbols are likely instead, and then those.

    Only REPEAT_FIRST may have `drafts` to go on from, whose `chance` is below 1. Return the number of
    symbols, or PENDING; how many are likely; the number of tokens; and the chance of all that is likely.
    """
    learner.chance, learner.least_chance = chance, least_chance
    catch_up(learner, table, index)
    record, given, recent = table.records[index], learner.given, learner.recent
    arena, state, count, is_listed = record.arena, record.state, 0, False
    if state <= FINISHED or is_spoilt(arena) or arena.passed_tokens != NO_TOKENS:
        return 0, 0, 0, 0.0
    take(given, drafts)
    learner.trial.resize(1)
    copy_notes(learner.trial, 0, learner.notes, record.last_step)
    last, supposed = table.steps[record.last_step].token if record.length > 0 else 0, 0
    while len(given) < most:
        if count > 0 or repeats != REPEAT_FIRST:
            room = text[: _BYTES_PER_TOKEN * (most - len(given)) + 2 * _LOOKAHEAD]
            length, likely = _follow_within_bound(learner, arena, state, last, room)
            if length == PENDING or likely > 0 or repeats == NO_REPEATS:
                return length, likely, count, learner.chance
        if not is_listed:
            list_recent(table, record, recent)
            recent.extend(given, 0, len(given))
            is_listed = True
        last, chance = likeliest_repeat(recent)
        learner.chance *= chance
        if last == MISSING or learner.chance < learner.least_chance:
            break
        given.append(last)
        recent.append(last)
        while supposed < len(given) and state > FINISHED:
            state, supposed = _suppose(learner, arena, state, given[supposed]), supposed + 1
        if state <= FINISHED:
            return PENDING if state == PENDING else 0, 0, count, 0.0
        repeated[count] = last
        count += 1
    return 0, 0, count, 0.0
