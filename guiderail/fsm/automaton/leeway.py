"""The *leeway* of a state: the budget that it gets however few tokens are left.

Usually that is one less than its cost, which leaves only the tokens that hurry to the end. A careful
automaton hurries like that in free text and punctuation. Where a protected value may start or go on, it has
no budget at all, so the value is the model's own even if the output is then cut off.

Keys are protected too, or a budget would turn `"comment"` into an undeclared `"comm"`. An optional key is
left out in two ways instead: the comma before it is banned, or a required key that may come is preferred.

Two kinds of protected state need a budget all the same, and are *bounded*:

- The value may end here. Tokenizers join what follows to it, as in `"},`, so a list could else never end.
- The model has begun to pad the gap before the value.

Their leeway is the *ceiling*: the highest cost that a token inside the value can leave, or any one byte of
punctuation. After `[{"n": 12` that may ban `},`, and never `5`, `}` or `,`. A model that wants the value to
end thus keeps its own way to end it, and is not driven to add a digit. The price is that the limit cannot end
a list of bare numbers.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena, Thread
from guiderail.fsm.automaton.closure import is_lexeme, is_opaque
from guiderail.fsm.automaton.costs import INFINITE_COST, plus
from guiderail.fsm.automaton.finishing import cost_beyond, state_cost, thread_cost
from guiderail.fsm.automaton.first_bytes import first_byte
from guiderail.fsm.automaton.matching import NO_BUDGET
from guiderail.fsm.automaton.padding import is_padded
from guiderail.fsm.automaton.program import END_OF_TEXT, NO_WORDS, OP_TEXT
from guiderail.fsm.automaton.roles import (
    FREE_TEXT,
    LAST_PROTECTED,
    MARKER,
    PUNCTUATION,
    REQUIRED_KEY,
    SCALAR,
    UNORDERED_KEY,
    role_of,
)
from guiderail.fsm.automaton.stepping import add_threads, state_after, step_thread, unfold_current
from guiderail.fsm.lexicon.derivatives import step
from guiderail.fsm.lexicon.reach import reach
from guiderail.fsm.lexicon.terms import NOTHING, UNBOUNDED, is_nullable, least_units
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, find, put
from guiderail.fsm.vocabulary.trie import ROOT

# A state's *traits* are the union of its threads'. Free text has none, so it does not give way while it may
# still be a protected value of a union. The last overrides the others, for the optional keys that are live
# beside a required one.
IS_PROTECTED, IS_BOUNDED, GIVES_WAY = 1, 2, 4

_QUOTE, _BRACE, _BRACKET = b'"{['


@kernel
def _may_close(arena: Arena, thread: Thread) -> bool:
    """Whether the last piece of a value may end here, or lacks only its quote."""
    terms, texts = arena.shared.terms, arena.words.texts
    if arena.code[thread.node].operation == OP_TEXT:
        return texts[thread.head] == _QUOTE and texts[thread.head + 1] == END_OF_TEXT
    if thread.excluded != NO_WORDS:  # such words can raise its cost past the ceiling
        return False
    return is_nullable(terms, thread.head) or is_nullable(terms, step(terms, thread.head, _QUOTE))


@kernel
def _thread_traits(arena: Arena, thread: Thread) -> int:
    role, shared = arena.care[thread.node].role, arena.shared
    if role >= PUNCTUATION:
        return IS_BOUNDED if is_padded(arena, thread) else 0
    if role == FREE_TEXT:
        has_begun = thread.head != arena.code[thread.node].head or is_nullable(shared.terms, thread.head)
        # If it needs more than its quotes, the plan would fill that with junk.
        return IS_PROTECTED if least_units(shared.terms, thread.head) > (1 if has_begun else 2) else 0
    if role == MARKER or (role == SCALAR and role_of(shared, thread.head) == FREE_TEXT):
        return 0
    if role == UNORDERED_KEY:
        return GIVES_WAY
    is_closing = role in (LAST_PROTECTED, SCALAR) and _may_close(arena, thread)
    return IS_PROTECTED | (IS_BOUNDED if is_closing else 0)


@kernel
def _thread_ceiling(arena: Arena, thread: Thread) -> int:
    """What is left of a value is costed at a token a byte, as `matching._add_what_fits` does at first."""
    operation, shared, texts, most = arena.code[thread.node].operation, arena.shared, arena.words.texts, 0
    if arena.care[thread.node].role >= PUNCTUATION:
        for byte in range(256):
            after = step_thread(arena, thread, byte)
            most = most if after.head == NOTHING else max(most, thread_cost(arena, after))
        return most
    if operation == OP_TEXT:
        while texts[thread.head + most + 1] != END_OF_TEXT:
            most += 1
    elif is_lexeme(operation):
        index = reach(shared, thread.head, ROOT, UNBOUNDED, first_byte(arena, state_after(arena, thread)))
        while index != MISSING:
            most, index = max(most, shared.reaches[index].length), shared.reaches[index].other_part
    return plus(most, cost_beyond(arena, thread))


@kernel
def _type_opened_by(arena: Arena, thread: Thread) -> int:
    """One of three bits if the thread is about to open a free string, an object or an array; else 0."""
    code, role = arena.code[thread.node], arena.care[thread.node].role
    if not is_lexeme(code.operation) or thread.head != code.head:
        return 0
    if role == FREE_TEXT:
        return 1
    if role >= PUNCTUATION and step(arena.shared.terms, thread.head, _BRACE) != NOTHING:
        return 2
    return 4 if role >= PUNCTUATION and step(arena.shared.terms, thread.head, _BRACKET) != NOTHING else 0


@kernel
def current_traits(arena: Arena) -> int:
    """Several required keys or types at once are the branches of a union, which only the model chooses."""
    traits = required_keys = types = 0
    for i in range(len(arena.current)):
        thread = arena.current[i]
        if not is_opaque(arena.code[thread.node].operation):
            traits |= _thread_traits(arena, thread)
            required_keys += arena.care[thread.node].role == REQUIRED_KEY
            types |= _type_opened_by(arena, thread)
    traits |= IS_PROTECTED if types & (types - 1) != 0 else 0
    return traits | (GIVES_WAY if required_keys == 1 else 0)


@kernel
def current_ceiling(arena: Arena) -> int:
    ceiling = 0
    for i in range(len(arena.current)):
        if not is_opaque(arena.code[arena.current[i].node].operation):
            ceiling = max(ceiling, _thread_ceiling(arena, arena.current[i]))
    return ceiling


@kernel
def _unfolded_cost(arena: Arena) -> int:
    """The cost of the current threads. An outline keeps room for fewer values than its expansion may have."""
    cost = INFINITE_COST
    for i in range(len(arena.current)):
        if not is_opaque(arena.code[arena.current[i].node].operation):
            cost = min(cost, thread_cost(arena, arena.current[i]))
    return 0 if cost == INFINITE_COST else cost


@kernel
def _careful_leeway(arena: Arena, state: int) -> int:
    """NO_BUDGET stands in while an expansion is pending: the mask waits for it too, and all is repeated."""
    known = find(arena.leeways, state, 0, 0, 0)
    if known != MISSING:
        return known - 1
    arena.current.clear()
    add_threads(arena, state)
    if not unfold_current(arena):
        return NO_BUDGET
    traits = current_traits(arena)
    leeway = -1 if arena.states[state].is_accepting else _unfolded_cost(arena) - 1
    if traits == IS_PROTECTED:
        return NO_BUDGET
    if traits == IS_PROTECTED | IS_BOUNDED:
        leeway = max(leeway, current_ceiling(arena))
    return put(arena.leeways, state, 0, 0, 0, leeway + 1) - 1


@inline
def leeway_of(arena: Arena, state: int) -> int:
    return _careful_leeway(arena, state) if arena.is_careful else state_cost(arena, state) - 1
