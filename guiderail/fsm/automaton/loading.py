"""Taking in a program's nodes, and finding how far each is from its rule's end.

A node's *distance* is the length of a short text from it to the end of its rule. It has two uses. A node
whose distance is infinite can never finish and is never entered, so a program has no dead ends. And the
nearer branch of each fork is the one that a planned ending takes.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena, choices_of
from guiderail.fsm.automaton.costs import INFINITE_COST, SHUNNED_COST, plus, times
from guiderail.fsm.automaton.endings import shortest_ending
from guiderail.fsm.automaton.excluded import (
    BETWEEN_STRINGS,
    IN_STRING,
    JSON_TEXT,
    PLAIN_TEXT,
    add_word,
    begin_set,
    end_set,
)
from guiderail.fsm.automaton.members import members_distance
from guiderail.fsm.automaton.program import (
    END_OF_TEXT,
    NO_WORDS,
    OP_CALL,
    OP_CAPTURE,
    OP_FORK,
    OP_ITEM,
    OP_ITEMS,
    OP_LAZY,
    OP_LEXEME,
    OP_MEMBERS,
    OP_REPEAT,
    OP_RETURN,
    OP_TERMINAL,
    OP_TEXT,
    OP_TOKEN,
    OP_TOKEN_LIMITED,
    WORDS_HEADER,
)
from guiderail.fsm.automaton.unique import nearest_kind, owed_item_bytes
from guiderail.fsm.lexicon.terms import UNBOUNDED
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, Pair, find, put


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
def first_usable_token(arena: Arena, node: int) -> int:
    """The first token of a node's range that does not end the output, or MISSING."""
    for token in range(arena.code[node].head, arena.code[node].last_token + 1):
        if not is_end_token(arena, token):
            return token
    return MISSING


@kernel
def _word_set(arena: Arena, place: int) -> int:
    """The words at a place in `arena.lists`, as a set. Earlier words that they add to are made sets first."""
    lists, words, unmade = arena.lists, arena.words, arena.words.ancestors
    found = find(arena.word_sets, place, 0, 0, 0)
    while found == MISSING:
        unmade.append(place)
        place = lists[place + 1]
        found = NO_WORDS if place == NO_WORDS else find(arena.word_sets, place, 0, 0, 0)
    while len(unmade) > 0:
        place, start = unmade.pop(), begin_set(words, found)
        source, progress = (JSON_TEXT, BETWEEN_STRINGS) if lists[place + 2] else (PLAIN_TEXT, IN_STRING)
        for i in range(place + WORDS_HEADER, place + WORDS_HEADER + lists[place]):
            add_word(words, start, source, lists[i], progress)
        found = put(arena.word_sets, place, 0, 0, 0, end_set(words, start))
    return found


@kernel
def _prepare(arena: Arena, node: int) -> int:
    """Intern the node's excluded words, note which features it uses, and return its `NodeInfo.length`."""
    code = arena.code[node]
    if code.operation == OP_TEXT:
        return _text_length(arena, code.head)
    if code.operation in (OP_LEXEME, OP_CAPTURE):
        if code.word_list != NO_WORDS:
            code.excluded = _word_set(arena, code.word_list)
        return shortest_ending(arena, code.head, code.most_units, code.excluded)[0]
    if code.operation == OP_TOKEN_LIMITED:
        arena.has_token_limits = 1
        return shortest_ending(arena, code.head, UNBOUNDED, NO_WORDS)[0]
    if code.operation == OP_TERMINAL:
        return plus(shortest_ending(arena, code.head, UNBOUNDED, NO_WORDS)[0], SHUNNED_COST * code.is_shunned)
    if code.operation == OP_LAZY:
        arena.has_lazy_nodes = 1
        return code.extra_cost
    if code.operation == OP_TOKEN:
        arena.has_token_nodes = 1
        are_tokens = code.head >= 0 and code.last_token < len(arena.shared.forest.characters)
        return 1 if are_tokens and first_usable_token(arena, node) != MISSING else INFINITE_COST
    arena.has_sets |= code.operation in (OP_MEMBERS, OP_ITEMS)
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
    elif operation == OP_ITEMS:
        separators = times(code.least - 1, info[code.then].distance)
        best, length = nearest_kind(arena, node), plus(separators, owed_item_bytes(arena, node, 1))
    distance = 0 if operation == OP_RETURN else plus(length, info[best].distance)
    if operation == OP_MEMBERS:
        distance, best = members_distance(arena, node)
    if operation == OP_ITEM:
        needs_capture = 1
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


@inline
def _link(arena: Arena, node: int, successor: int, first_new: int) -> None:
    if successor >= first_new:
        arena.users.append(Pair(node, arena.info[successor].last_user))
        arena.info[successor].last_user = len(arena.users) - 1


@kernel
def load_care(arena: Arena, care: bytes) -> None:
    """Make the automaton careful. This comes before each `load`, with a `Care` for each of its nodes."""
    arena.is_careful = 1
    arena.care.load(care)


@kernel
def load(arena: Arena, code: bytes, texts: bytes, lists: bytes) -> None:
    """Append new nodes, which may lead to the old ones but not the other way round.

    Each new node is relaxed in order, and again whenever a node that it leads to has changed. A node is
    written after those that follow it, so only loops and recursion take more than one pass.
    """
    first, info, users, queue = len(arena.code), arena.info, arena.users, arena.queue
    arena.code.load(code)
    arena.words.texts.load(texts)
    arena.lists.load(lists)
    info.resize(len(arena.code))
    users.append(Pair(0, 0))  # so that 0 ends a list
    for node in range(first, len(arena.code)):
        info[node].length, info[node].distance = _prepare(arena, node), INFINITE_COST
        _enqueue(arena, node)
        new = arena.code[node]
        _link(arena, node, new.then, first)
        if new.operation in (OP_FORK, OP_CALL, OP_REPEAT):
            _link(arena, node, new.other, first)  # or its `rule`
        elif new.operation in (OP_MEMBERS, OP_ITEMS):
            for i in choices_of(arena, node):
                _link(arena, node, arena.lists[i], first)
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
