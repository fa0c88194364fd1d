"""The likeliest text from a slot's state, and how much of it is likely.

A guess goes on a little past its likely part, and ends with a sample if free text comes next. That is for the
tokenizer, whose last likely token depends on what follows it: `": ` is `":` and ` ` before a number, and `":`
and the start of ` true` before a word.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import DEAD, FINISHED, PENDING, Arena, Thread
from guiderail.fsm.automaton.bounds import allowance, begin_work, end_work, is_spoilt
from guiderail.fsm.automaton.closure import is_lexeme
from guiderail.fsm.automaton.loading import is_end_token
from guiderail.fsm.automaton.queries import next_state
from guiderail.fsm.automaton.roles import SCALAR, role_of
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
from guiderail.fsm.lexicon.terms import NOTHING, has_bit, is_nullable
from guiderail.fsm.native import Ints, inline, kernel
from guiderail.fsm.native.tables import MISSING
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
from guiderail.runtime.drafts.learning import catch_up, copy_notes, note_symbol
from guiderail.runtime.drafts.ways import find_ways, is_digit, is_in_free_text, weigh_ways
from guiderail.runtime.jobs import NOT_FORCED, find_masks, write_bits
from guiderail.runtime.slots import Table, take

_LOOKAHEAD = 8  # symbols past the likely ones
_BYTES_PER_TOKEN = 12  # that a guess allows for
_AFTER_WHOLE_NUMBER, _AFTER_DIGITS = 0.95, 0.5  # the second where a point may come
_LINE_FEED, _BLANK, _QUOTE, _POINT, _ZERO, _ONE, _FIVE, _LETTER = b'\n ".015x'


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
def _sample(arena: Arena, thread: Thread) -> int:
    """A byte that free text may well start with, or MISSING."""
    if not is_lexeme(arena.code[thread.node].operation):
        return MISSING
    if role_of(arena.shared, thread.head) == SCALAR:
        return _QUOTE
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
def _guess(
    learner: Learner, arena: Arena, state: int, last: int, least: float, text: Ints
) -> tuple[int, int]:
    notes, heading, chance, length, likely = learner.trial[0], MISSING, 1.0, 0, 0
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
            chance = _chance_of_leaving(learner, arena, last)
        symbol, goal, own_chance = _next_symbol(learner, notes, heading)
        heading, chance = MISSING if symbol == goal else goal, chance * own_chance
        if length == 0 and chance < least:
            break
        if symbol == OTHER:
            text[length] = (
                MISSING
                if learner.free_thread == MISSING
                else _sample(arena, arena.current[learner.free_thread])
            )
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
        likely = length if chance >= least else likely
    return length, min(likely, len(text) - _LOOKAHEAD)


@kernel
def guess(learner: Learner, table: Table, index: int, most: int, least: float, text: Ints) -> tuple[int, int]:
    """Write symbols enough for `most` tokens. Return their number, or PENDING, and how many are likely."""
    catch_up(learner, table, index)
    record = table.records[index]
    arena, last = record.arena, table.steps[record.last_step].token if record.length > 0 else 0
    if record.state <= FINISHED or is_spoilt(arena):
        return 0, 0
    learner.trial.resize(1)
    copy_notes(learner.trial, 0, learner.notes, index)
    begin_work(arena, allowance(arena))
    has_raised = False
    try:
        length, likely = _guess(
            learner, arena, record.state, last, least, text[: _BYTES_PER_TOKEN * most + 2 * _LOOKAHEAD]
        )
    except Exception:
        length, likely, has_raised = 0, 0, True
    end_work(arena, has_raised)
    return length, likely


@kernel
def count_allowed(learner: Learner, table: Table, index: int, tokens: bytes, max_tokens: int) -> int:
    """How many of these tokens the slot's masks allow in turn, short of an end token; or PENDING.

    `max_tokens` may be below the slot's own. The model's own token must still fit after the last.
    """
    record = table.records[index]
    arena, state, max_tokens = record.arena, record.state, min(max_tokens, record.max_tokens)
    take(learner.given, tokens)
    table.batch.jobs.clear()
    job = table.batch.jobs.add()
    job.arena, job.max_tokens, job.min_tokens, job.forced = arena, max_tokens, 0, NOT_FORCED
    for i in range(len(learner.given)):
        token, job.state, job.length = learner.given[i], state, record.length + i
        if job.length + 1 >= max_tokens or is_end_token(arena, token):
            return i
        if not find_masks(job):
            return PENDING
        if job.hit_limit or job.tight_mask != job.whole_mask:
            learner.bits.resize(arena.shared.sets.width)
            write_bits(job, job.tight_mask, learner.bits.cells(0, len(learner.bits)))
            if not has_bit(learner.bits, 0, token):
                return i
        state = next_state(arena, state, token)
        if state <= DEAD:
            return PENDING if state == PENDING else i
    return len(learner.given)
