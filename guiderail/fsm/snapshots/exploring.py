"""Walking, ahead of time, for the reaches that a text is likely to need.

A program has far more states than a text will visit, but its lexemes have few heads, and those recur from
node to node. So the search is over heads and not states. It starts at every lexeme and takes the likeliest
heads first, until they or its work run out. Each walk is noted in `Shared.walks`.

A head's *chance* is a guess at how often a load will need its reach. It falls with the head's distance into
its lexeme. It is low for strings and punctuation, whose reaches the host nearly always has already.
"""

from __future__ import annotations

import heapq
import string
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guiderail.fsm.automaton import roles
from guiderail.fsm.automaton.arena import BOTTOM, Arena, Item, can_finish
from guiderail.fsm.automaton.automaton import Automaton
from guiderail.fsm.automaton.bounds import allowance, begin_work, end_work
from guiderail.fsm.automaton.captures import NO_CAPTURE
from guiderail.fsm.automaton.closure import enter
from guiderail.fsm.automaton.endings import units_after
from guiderail.fsm.automaton.first_bytes import follower_of
from guiderail.fsm.automaton.program import (
    END_OF_TEXT,
    LEXEMES,
    NODE_WIDTH,
    OP_CALL,
    OP_CAPTURE,
    OP_FORK,
    OP_ITEM,
    OP_ITEMS,
    OP_LEXEME,
    OP_MEMBERS,
    OP_REPEAT,
    OP_TERMINAL,
    OP_TEXT,
    Node,
    Program,
)
from guiderail.fsm.lexicon.derivatives import step
from guiderail.fsm.lexicon.reach import scoped_reach
from guiderail.fsm.lexicon.slices import ANY_BYTE
from guiderail.fsm.lexicon.terms import EMPTY, UNBOUNDED, least_units
from guiderail.fsm.lexicon.work import work_done
from guiderail.fsm.native import Ints, Owner, entry, kernel
from guiderail.fsm.native.tables import MISSING
from guiderail.fsm.snapshots.terms import Intake, open_scope
from guiderail.fsm.vocabulary.trie import NO_NODE, ROOT, child
from guiderail.limits import MOST_EXPLORED_HEADS, MOST_EXPLORING_WORK

_SPACE = ord(" ")
_TOKENS_PER_HEAD = 8  # a walk of a small vocabulary is cheap, so fewer heads are worth a visit
# How far a byte leads, in characters. Tokens seldom end within an escape or a character, or in a long gap.
_PLAIN, _BLANK, _LEAD, _RARE = 1, 4, 16, 200
_DISTANCES = np.array(
    [_BLANK if byte in b" \n" else _PLAIN if 32 < byte < 127 and byte != 92 else _RARE for byte in range(256)]
)
_NEAREST_FIRST = np.argsort(_DISTANCES, kind="stable")


class _Odds(NamedTuple):
    at_start: float
    halving_distance: int

    def at(self, distance: int) -> float:
        return self.at_start / (1 + distance / self.halving_distance)


_OWN, _COMMON, _LEAST_CHANCE = _Odds(0.5, 16), _Odds(0.1, 2), 0.005


class _Head(NamedTuple):
    head: int
    units_left: int
    follower: int
    lead: int = MISSING  # a byte with which the tokens start before they get to the head


def explore(automaton: Automaton, program: Program, first: Node) -> list[float]:
    """Return the chance of each walk's head. The automaton must be new, and is of no use afterwards."""
    arena, intake, none = automaton.data, Owner(Intake), np.empty(0, np.int32)
    entry(open_scope)(arena, intake.data, none, none, none)
    begun, order, leads = entry(_work)(arena), count(), _leads(program)
    starts: dict[_Head, None] = {}
    for start in _starts(automaton, program, first):
        starts[start] = None
        if entry(_work)(arena) - begun > MOST_EXPLORING_WORK // 2:
            break
    queue = sorted(
        (-(odds := _odds(automaton, start)).at(0), next(order), start, odds, 0) for start in starts
    )
    seen, after, chances = set[_Head](), np.empty(256, np.int32), list[float]()
    most_heads = min(MOST_EXPLORED_HEADS, automaton.lexicon.vocabulary.size // _TOKENS_PER_HEAD)
    while queue and len(seen) < most_heads and entry(_work)(arena) - begun < MOST_EXPLORING_WORK:
        _, _, visited, odds, distance = heapq.heappop(queue)
        if visited in seen:
            continue
        seen.add(visited)
        units_left, walks = entry(_visit)(arena, *visited, after)
        chances += [odds.at(distance)] * (walks - len(chances))
        if units_left == MISSING or visited.lead != MISSING:
            continue
        ways = [(_Head(head, units_left, visited.follower), far) for head, far in _successors(after)]
        if distance == 0:
            ways += ((visited._replace(lead=lead), far) for lead, far in leads.items())
        for following, further in ways:
            if following not in seen and (chance := odds.at(distance + further)) >= _LEAST_CHANCE:
                heapq.heappush(queue, (-chance, next(order), following, odds, distance + further))
    return chances


def _odds(automaton: Automaton, start: _Head) -> _Odds:
    """The terms that recur between constraints have roles. A length limit is a machine's own."""
    is_common = entry(roles.role_of)(automaton.lexicon.data, start.head) != roles.PROTECTED
    return _COMMON if is_common and start.units_left == UNBOUNDED else _OWN


def _successors(after: NDArray[np.int32]) -> Iterator[tuple[int, int]]:
    """Each of a head's derivatives that takes more text, and how far it is."""
    heads, places = np.unique(after[_NEAREST_FIRST], return_index=True)
    pairs = zip(heads.tolist(), _DISTANCES[_NEAREST_FIRST[places]].tolist(), strict=True)
    return (pair for pair in pairs if pair[0] > EMPTY)


def _leads(program: Program) -> dict[int, int]:
    """The bytes that a token may have before a lexeme's start, as in ` x` or `.x`, and how far each leads.

    A gap takes a space. Any other is a whole text or terminal, after which only some lexemes can come.
    """
    leads, terminals = {}, set()
    for place in range(0, len(program.code), NODE_WIDTH):
        operation, _, operand = program.code[place : place + 3]
        if operation == OP_TEXT and program.texts[operand + 1] == END_OF_TEXT:
            leads[program.texts[operand]] = _LEAD
        elif operation == OP_TERMINAL:
            terminals.add(operand)
    for mark in string.punctuation.encode():
        if any(program.lexicon.derive(term, bytes([mark])) == EMPTY for term in sorted(terminals)):
            leads[mark] = _LEAD
    return {byte: far for byte, far in leads.items() if chr(byte) in string.punctuation} | {_SPACE: _PLAIN}


def _starts(automaton: Automaton, program: Program, first: Node) -> Iterator[_Head]:
    """The head, units and follower with which each lexeme starts, for those that a text can get to."""
    for node, is_called in _nodes(automaton, program, first):
        operation, _, term, most_units, _ = program.code[node * NODE_WIDTH : (node + 1) * NODE_WIDTH]
        if operation in LEXEMES and term > EMPTY:
            follower = entry(_follower)(automaton.data, node, is_called)
            yield _Head(term, most_units if operation in (OP_LEXEME, OP_CAPTURE) else UNBOUNDED, follower)


def _nodes(automaton: Automaton, program: Program, first: Node) -> Iterator[tuple[Node, bool]]:
    """Breadth first, each with whether it lies within a call. A node may come once in each way."""
    found, lists = [(first, False)], program.lists
    seen = set(found)
    for node, is_called in found:
        if not entry(_can_finish)(automaton.data, node):
            continue
        yield node, is_called
        operation, then, operand = program.code[node * NODE_WIDTH : node * NODE_WIDTH + 3]
        ways = [(then, is_called or operation in (OP_MEMBERS, OP_ITEMS))]
        if operation in (OP_FORK, OP_CALL, OP_REPEAT):
            ways.append((operand, is_called or operation != OP_FORK))
        elif operation in (OP_MEMBERS, OP_ITEMS):
            ways += ((choice, True) for choice in lists[operand + 1 : operand + 1 + lists[operand]])
        for way in ways:
            if way not in seen:
                seen.add(way)
                found.append(way)


@kernel
def _work(arena: Arena) -> int:
    return work_done(arena.shared.work, arena.shared.terms)


@kernel
def _can_finish(arena: Arena, node: int) -> bool:
    return can_finish(arena, node)


@kernel
def _follower(arena: Arena, node: int, is_called: bool) -> int:
    """What matching.py will most likely find. After a return it depends on the caller, so it is any byte."""
    then = arena.code[node].then
    if arena.code[then].operation == OP_ITEM:
        return ANY_BYTE
    following = enter(arena, Item(then, NO_CAPTURE, 0, BOTTOM))
    return follower_of(arena, node, following, is_called and arena.states[following].is_accepting != 0)


@kernel
def _walk_for(arena: Arena, visited: _Head, after: Ints) -> int:
    shared, terms, (head, units_left, follower, lead) = arena.shared, arena.shared.terms, visited
    subtrie = ROOT if lead == MISSING else child(shared.forest, ROOT, lead)
    if subtrie != NO_NODE:
        scoped_reach(shared, arena.scope, head, subtrie, units_left, follower)
    for byte in range(256):
        following = step(terms, head, byte)
        fits = least_units(terms, following) <= units_after(terms, head, units_left)
        after[byte] = following if fits else EMPTY
    return max(units_after(terms, head, units_left), 0)  # a head with none left would give MISSING


@kernel
def _visit(
    arena: Arena, head: int, units_left: int, follower: int, lead: int, after: Ints
) -> tuple[int, int]:
    """Find a head's reach, and write its 256 derivatives.

    Return the units left after a byte, or MISSING if this took more work than a step may; and the number of
    walks so far.
    """
    begin_work(arena, allowance(arena))
    try:
        left = _walk_for(arena, _Head(head, units_left, follower, lead), after)
    except Exception:
        left = MISSING
    end_work(arena, left == MISSING)
    return left, len(arena.shared.walks)
