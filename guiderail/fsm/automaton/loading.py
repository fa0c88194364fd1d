"""Taking in a program's nodes, and finding how far each is from its rule's end."""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena, Instruction
from guiderail.fsm.automaton.program import (
    END_OF_TEXT,
    NO_WORDS,
    OP_CALL,
    OP_CAPTURE,
    OP_FORK,
    OP_LAZY,
    OP_LEXEME,
    OP_REPEAT,
    OP_RETURN,
    OP_TEXT,
    OP_TOKEN,
    OP_TOKEN_LIMITED,
)
from guiderail.fsm.automaton.words import NEVER, add_word, begin_set, end_set, way_past
from guiderail.fsm.lexicon.terms import LONGEST, UNBOUNDED, Pair
from guiderail.fsm.native import Int32, Vec, inline, kernel


@inline
def plus(first: int, second: int) -> int:
    """The sum of two distances or costs."""
    return NEVER if max(first, second) == NEVER else min(first + second, LONGEST)


@inline
def times(count: int, cost: int) -> int:
    return 0 if count <= 0 else NEVER if cost == NEVER else min(count * cost, LONGEST)


@kernel
def _text_length(arena: Arena, start: int) -> int:
    """NEVER if the text has a byte that no token has."""
    texts, end = arena.words.texts, start
    while texts[end] != END_OF_TEXT:
        if not arena.shared.alphabet[texts[end]]:
            return NEVER
        end += 1
    return end - start


@kernel
def _prepare(arena: Arena, node: int) -> int:
    """Intern the node's barred words, and return the length of what it matches by itself."""
    operation, then, first, second, third = arena.code[node]
    if operation == OP_TEXT:
        return _text_length(arena, first)
    if operation in (OP_LEXEME, OP_CAPTURE):
        if third != NO_WORDS:
            start = begin_set(arena.words)
            for i in range(third + 1, third + 1 + arena.word_lists[third]):
                add_word(arena.words, start, arena.word_lists[i], 0)
            third = end_set(arena.words)
            arena.code[node] = Instruction(operation, then, first, second, third)
        return way_past(arena.words, arena.shared.terms, first, second, third)[0]
    if operation == OP_TOKEN_LIMITED:
        arena.has_token_limits = 1
        return way_past(arena.words, arena.shared.terms, first, UNBOUNDED, NO_WORDS)[0]
    if operation == OP_LAZY:
        arena.has_lazy_nodes = 1
        return first
    if operation == OP_TOKEN:
        arena.has_token_nodes = 1
        return (
            NEVER if is_end_token(arena, first) or not 0 <= first < len(arena.shared.forest.characters) else 1
        )
    return 0


@inline
def is_end_token(arena: Arena, token: int) -> bool:
    for i in range(len(arena.end_tokens)):  # noqa: SIM110 (numba has no generator expressions)
        if arena.end_tokens[i] == token:
            return True
    return False


@kernel
def _relax(arena: Arena, node: int, own: int) -> bool:
    """Improve a node's note from its successors', and say whether it changed."""
    operation, then, first, _, least = arena.code[node]
    notes, best = arena.notes, then
    carries = notes[then].carries if operation in (OP_TEXT, OP_LEXEME, OP_CAPTURE, OP_FORK) else 0
    if operation == OP_FORK:
        carries |= notes[first].carries
        if notes[first].distance < notes[then].distance:
            best = first
    elif operation == OP_CALL:
        own = notes[first].distance
    elif operation == OP_REPEAT:
        own = times(least, notes[first].distance)
    distance = 0 if operation == OP_RETURN else plus(own, notes[best].distance)
    if operation == OP_LAZY:
        carries, distance = 1, max(distance, 1)
    note = notes[node]
    has_changed = carries != note.carries
    note.carries = carries
    if distance < note.distance:  # only a strict gain moves `best`, so the best branches form no loop
        note.distance, note.best, has_changed = distance, best, True
    return has_changed


@kernel
def _settle_notes(arena: Arena, first: int, lengths: Vec[Int32]) -> None:
    """Relax the new nodes in order, and then again those that lead to a node that has changed since.

    A node is written after those that follow it, so only loops and recursion need a second look.
    """
    last_user, users, queue = arena.last_user, arena.users, arena.unplanned
    last_user.clear()
    last_user.resize(len(lengths))
    users.clear()
    users.append(Pair(0, 0))  # so that 0 ends a list
    for node in range(first, len(arena.code)):
        operation, then, other, _, _ = arena.code[node]
        queue.append(node)
        for successor in (then, other if operation in (OP_FORK, OP_CALL, OP_REPEAT) else then):
            if successor >= first:
                users.append(Pair(node, last_user[successor - first]))
                last_user[successor - first] = len(users) - 1
        arena.notes[node].is_queued = 1
    done = 0
    while done < len(queue):
        node = queue[done]
        done += 1
        arena.notes[node].is_queued = 0
        link = last_user[node - first] if _relax(arena, node, lengths[node - first]) else 0
        while link != 0:
            user, link = users[link]
            if not arena.notes[user].is_queued:
                arena.notes[user].is_queued = 1
                queue.append(user)
    queue.clear()
    users.clear()


@kernel
def load(arena: Arena, code: bytes, texts: bytes, word_lists: bytes) -> None:
    """Append new nodes, which may lead to the old ones but not the other way round."""
    first = len(arena.code)
    arena.code.load(code)
    arena.words.texts.load(texts)
    arena.word_lists.load(word_lists)
    arena.notes.resize(len(arena.code))
    lengths = arena.suspects
    lengths.clear()
    for node in range(first, len(arena.code)):
        arena.notes[node].distance = NEVER
        lengths.append(_prepare(arena, node))
    _settle_notes(arena, first, lengths)
