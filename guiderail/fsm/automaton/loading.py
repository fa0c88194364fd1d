"""Taking in a program's nodes, and finding how far each is from its rule's end.

A node's *distance* is the length of a short text from it to the end of its rule. It has two uses. A node
whose distance is infinite can never finish and is never entered, so a program has no dead ends. And the
nearer branch of each fork is the one that a planned ending takes.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena
from guiderail.fsm.automaton.costs import INFINITE_COST, plus, times
from guiderail.fsm.automaton.excluded import add_word, begin_set, end_set, shortest_ending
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
from guiderail.fsm.lexicon.terms import UNBOUNDED
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import Pair


@kernel
def _text_length(arena: Arena, start: int) -> int:
    """INFINITE_COST if the text has a byte that no token has."""
    texts, end = arena.words.texts, start
    while texts[end] != END_OF_TEXT:
        if not arena.shared.alphabet[texts[end]]:
            return INFINITE_COST
        end += 1
    return end - start


@inline
def is_end_token(arena: Arena, token: int) -> bool:
    for i in range(len(arena.end_tokens)):  # noqa: SIM110 (numba has no generator expressions)
        if arena.end_tokens[i] == token:
            return True
    return False


@kernel
def _prepare(arena: Arena, node: int) -> int:
    """Intern the node's excluded words, note which features it uses, and return its `NodeInfo.length`."""
    code, words, terms = arena.code[node], arena.words, arena.shared.terms
    if code.operation == OP_TEXT:
        return _text_length(arena, code.head)
    if code.operation in (OP_LEXEME, OP_CAPTURE):
        if code.word_list != NO_WORDS:
            start, first = begin_set(words), code.word_list + 1
            for i in range(first, first + arena.word_lists[code.word_list]):
                add_word(words, start, arena.word_lists[i], 0)
            code.excluded = end_set(words)
        return shortest_ending(words, terms, code.head, code.most_units, code.excluded)[0]
    if code.operation == OP_TOKEN_LIMITED:
        arena.has_token_limits = 1
        return shortest_ending(words, terms, code.head, UNBOUNDED, NO_WORDS)[0]
    if code.operation == OP_LAZY:
        arena.has_lazy_nodes = 1
        return code.extra_cost
    if code.operation == OP_TOKEN:
        arena.has_token_nodes = 1
        is_token = 0 <= code.head < len(arena.shared.forest.characters)
        return 1 if is_token and not is_end_token(arena, code.head) else INFINITE_COST
    return 0


@kernel
def _relax(arena: Arena, node: int) -> bool:
    """Update what is known of a node from its successors, and say whether it changed."""
    code, info, found = arena.code[node], arena.info, arena.info[node]
    operation, best, length = code.operation, code.then, found.length
    needs_capture = info[best].needs_capture if operation in (OP_TEXT, OP_LEXEME, OP_CAPTURE, OP_FORK) else 0
    if operation == OP_FORK:
        needs_capture |= info[code.other].needs_capture
        if info[code.other].distance < info[best].distance:
            best = code.other
    elif operation in (OP_CALL, OP_REPEAT):
        length = times(1 if operation == OP_CALL else code.least, info[code.rule].distance)
    distance = 0 if operation == OP_RETURN else plus(length, info[best].distance)
    if operation == OP_LAZY:  # its language never holds the empty text
        needs_capture, distance = 1, max(distance, 1)
    has_changed = needs_capture != found.needs_capture
    found.needs_capture = needs_capture
    if distance < found.distance:  # only a strict gain moves `best`, so the best branches form no loop
        found.distance, found.best, has_changed = distance, best, True
    return has_changed


@inline
def _enqueue(arena: Arena, node: int) -> None:
    if not arena.info[node].is_queued:
        arena.info[node].is_queued = 1
        arena.queue.append(node)


@kernel
def load(arena: Arena, code: bytes, texts: bytes, word_lists: bytes) -> None:
    """Append new nodes, which may lead to the old ones but not the other way round.

    Each new node is relaxed in order, and again whenever a node that it leads to has changed. A node is
    written after those that follow it, so only loops and recursion take more than one pass.
    """
    first, info, users, queue = len(arena.code), arena.info, arena.users, arena.queue
    arena.code.load(code)
    arena.words.texts.load(texts)
    arena.word_lists.load(word_lists)
    info.resize(len(arena.code))
    users.append(Pair(0, 0))  # so that 0 ends a list
    for node in range(first, len(arena.code)):
        info[node].length, info[node].distance = _prepare(arena, node), INFINITE_COST
        _enqueue(arena, node)
        new = arena.code[node]
        second = new.other if new.operation in (OP_FORK, OP_CALL, OP_REPEAT) else new.then  # or its `rule`
        for successor in (new.then, second):
            if successor >= first:
                users.append(Pair(node, info[successor].last_user))
                info[successor].last_user = len(users) - 1
    done = 0
    while done < len(queue):
        node = queue[done]
        done += 1
        info[node].is_queued = 0
        link = info[node].last_user if _relax(arena, node) else 0
        while link != 0:
            user, link = users[link]
            _enqueue(arena, user)
    queue.clear()
    users.clear()
