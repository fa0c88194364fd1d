"""Checking a snapshot's nodes, since the automaton's kernels trust whatever a `Program` writes.

Every index must be in range. Beyond that, members and unique items are each written as a small, fixed
arrangement of nodes, whose *inner* nodes read their own kind of history off the stack. So each arrangement
must be as `Program` makes it, and no other node may lead into the middle of one.
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Instruction
from guiderail.fsm.automaton.program import (
    END_OF_TEXT,
    FAIL,
    LEXEMES,
    NO_WORDS,
    OP_AGAIN,
    OP_CALL,
    OP_CAPTURE,
    OP_FAIL,
    OP_FORK,
    OP_ITEM,
    OP_ITEMS,
    OP_LAZY,
    OP_LEXEME,
    OP_MEMBER,
    OP_MEMBERS,
    OP_REPEAT,
    OP_RETURN,
    OP_TERMINAL,
    OP_TEXT,
    OP_TOKEN,
    OP_TOKEN_LIMITED,
    REPEATABLE,
    RETURN,
    WORDS_HEADER,
)
from guiderail.fsm.lexicon.terms import SATURATED, UNBOUNDED, Terms, is_nullable
from guiderail.fsm.native import Ints, Struct, UInt8, Vec, inline, kernel
from guiderail.fsm.snapshots.snapshot import MARGIN_BYTES
from guiderail.fsm.snapshots.terms import Intake, is_term


class Listing(Struct):
    """A program that is being checked."""

    code: Vec[Instruction]
    is_inner: Vec[UInt8]  # per node
    is_word_list: Vec[UInt8]  # per place in the lists: whether it has passed as one


@kernel
def _find_inner_nodes(listing: Listing) -> bool:
    """False if some node is followed by one that does not exist."""
    code, is_inner = listing.code, listing.is_inner
    is_inner.resize(len(code))
    has_items = False
    for node in range(len(code)):
        if not 0 <= code[node].then < len(code):
            return False
        is_inner[node] = code[node].operation in (OP_MEMBER, OP_AGAIN, OP_ITEM)
        has_items |= code[node].operation == OP_ITEM
    for node in range(len(code) if has_items else 0):
        if code[node].operation in (OP_TEXT, OP_CAPTURE) and _item_after(listing, node) != FAIL:
            is_inner[node] = 1
    return True


@kernel
def _item_after(listing: Listing, node: int) -> int:
    """The OP_ITEM that follows at once, or after one text that follows a capture; else FAIL."""
    code, after = listing.code, listing.code[node].then
    if code[node].operation == OP_CAPTURE and code[after].operation == OP_TEXT:
        after = code[after].then
    return after if code[after].operation == OP_ITEM else FAIL


@inline
def _may_enter(listing: Listing, node: int) -> bool:
    return 0 <= node < len(listing.code) and listing.is_inner[node] == 0


@inline
def _is_list(lists: Ints, place: int, header: int) -> bool:
    return 0 < place < len(lists) and 0 < lists[place] <= len(lists) - place - header


@kernel
def _are_words(listing: Listing, place: int, lists: Ints, text_count: int) -> bool:
    while place != NO_WORDS:
        if not _is_list(lists, place, WORDS_HEADER) or lists[place + 1] >= place:
            return False
        if listing.is_word_list[place]:
            break
        for start in lists[place + WORDS_HEADER : place + WORDS_HEADER + lists[place]]:
            if not 0 <= start < text_count:
                return False
        listing.is_word_list[place], place = 1, lists[place + 1]
    return True


@kernel
def _is_signature(listing: Listing, terms: Terms, node: int) -> bool:
    """Only a tag stands for an empty one. Any other must take a byte before its OP_ITEM reads the stack."""
    code, item = listing.code[node], _item_after(listing, node)
    if code.operation != OP_CAPTURE or item == FAIL:
        return False
    has_tag, is_bare = listing.code[item].tag != 0, item == code.then
    return is_bare if has_tag else not (is_bare and is_nullable(terms, code.head))


@kernel
def _is_group(listing: Listing, terms: Terms, group: int, lists: Ints) -> bool:
    """Of an OP_MEMBERS or an OP_ITEMS node."""
    code, found = listing.code, listing.code[group]
    again, place = code[found.then], found.choices
    if again.operation != OP_AGAIN or again.group != group or not _is_list(lists, place, 1):
        return False
    for index in range(lists[place]):
        node = lists[place + 1 + index]
        if not 0 <= node < len(code):
            return False
        member = code[node]
        is_numbered = member.number == index or (member.number == REPEATABLE and not member.is_required)
        is_member = member.operation == OP_MEMBER and member.group == group and is_numbered
        if not (is_member if found.operation == OP_MEMBERS else _is_signature(listing, terms, node)):
            return False
    return found.operation == OP_MEMBERS or (found.most > 0 and 0 <= found.least <= found.most)


@kernel
def _has_sound_operands(listing: Listing, node: int, texts: bytes, lists: Ints, text_count: int) -> bool:
    """All but a term, and the node that follows."""
    code = listing.code[node]
    operation = code.operation
    if operation == OP_TEXT:
        return 0 <= code.head < text_count and texts[code.head] != END_OF_TEXT
    if operation in (OP_LEXEME, OP_CAPTURE):
        return code.most_units >= 0 and _are_words(listing, code.word_list, lists, text_count)
    if operation in (OP_FORK, OP_CALL):
        return _may_enter(listing, code.other)
    if operation == OP_REPEAT:
        return _may_enter(listing, code.rule) and 0 <= code.least <= code.most
    if operation == OP_TERMINAL:
        return 0 <= code.is_shunned <= 1
    if operation == OP_TOKEN_LIMITED:
        return 0 < code.most_tokens <= UNBOUNDED // 2
    if operation == OP_LAZY:
        return 0 <= code.extra_cost <= SATURATED
    if operation == OP_MEMBER:
        return 0 <= code.is_required <= 1
    if operation == OP_ITEM:
        return 0 <= code.tag < END_OF_TEXT
    return operation in (
        OP_MEMBERS,
        OP_ITEMS,
        OP_AGAIN,
        OP_TOKEN,
    )  # see `_is_group`, and loading.py for tokens


@kernel
def check_nodes(
    listing: Listing, terms: Terms, intake: Intake, first: int, stored: bytes, texts: bytes, lists: Ints
) -> bool:
    """Fill `listing.code` with the stored nodes, but with the lexicon's terms. False if one is malformed."""
    code, text_count = listing.code, len(texts) - MARGIN_BYTES
    code.load(stored)
    listing.is_word_list.resize(len(lists))
    if len(code) <= RETURN or not _find_inner_nodes(listing) or not _may_enter(listing, first):
        return False
    if (code[FAIL].operation, code[FAIL].then, code[RETURN].operation, code[RETURN].then) != (
        OP_FAIL,
        FAIL,
        OP_RETURN,
        FAIL,
    ):
        return False
    for node in range(RETURN + 1, len(code)):
        found = code[node]
        operation = found.operation
        leads_within = operation in (OP_MEMBERS, OP_ITEMS) or (
            operation in (OP_TEXT, OP_CAPTURE) and listing.is_inner[node] != 0
        )
        if not (leads_within or _may_enter(listing, found.then)):
            return False
        if not _has_sound_operands(listing, node, texts, lists, text_count):
            return False
        if operation in LEXEMES:
            if not is_term(intake, found.head):
                return False
            found.head = intake.taken[found.head].term
    for node in range(len(code)):
        if code[node].operation in (OP_MEMBERS, OP_ITEMS) and not _is_group(listing, terms, node, lists):
            return False
    return True


@kernel
def checked_code(listing: Listing) -> Vec[Instruction]:
    return listing.code
