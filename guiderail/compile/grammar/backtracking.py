"""Where Python's `re` ends a match, which is where Lark's lexer ends a terminal.

Threads are determinised in the order in which backtracking tries them (Pike's machine). Once one has matched,
those after it would never be tried, so they are *cut*. That makes `".*?"` one quoted string, and `a|ab`
just "a".

A lookaround of one character is decided on the spot. A longer lookahead becomes a *duty* of its thread: a
list of threads of its own, which runs beside it. The duties that are open where the match ends, and the
lookaheads met there, make up the `Lookahead` of that reading.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from guiderail.compile.grammar.readings import FREE, Language, Lookahead, Reading, lookahead_of
from guiderail.compile.regex import char_term
from guiderail.compile.regex.charsets import CharSet, from_ranges, partition
from guiderail.compile.regex.syntax import Chars, Choice, Look, Node, Repeat, Sequence
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Lexicon, Term
from guiderail.limits import MOST_BACKTRACKING_STATES

# A character is known by the bits of the pattern's sets that hold it.
_NO_CHARACTER = 0  # before the start of the output and after its end
# In the steps of `Limits.assertion_steps`: moving a thread or a duty on, and copying a thread's nodes.
_STEPS_PER_MOVE, _NODES_PER_STEP = 3, 8


class _Match(Enum):
    NOT_YET = auto()
    EARLIER = auto()
    HERE = auto()  # at the point that is being tried as the terminal's end


class _Thread(NamedTuple):
    # The nodes that are still to match, each with a repeat's count of turns. In an optional turn that
    # has read nothing yet, the count is stored negative, as ~count: `re` ends a repeat after an empty turn.
    rest: tuple[tuple[Node, int], ...]
    may_be_cut: bool
    duties: frozenset[_Duty] = frozenset()
    match: _Match = _Match.NOT_YET

    def has_surely_matched(self) -> bool:
        return self.match != _Match.NOT_YET and not self.duties


class _Duty(NamedTuple):
    threads: tuple[_Thread, ...]
    negated: bool


_Threads = tuple[_Thread, ...]
_State = tuple[_Threads, int]  # with the bits of the last character that a lookbehind may ask for
_FAILED: _State = ((), _NO_CHARACTER)


def nodes_of(tree: Node) -> list[Node]:
    found = [tree]
    for node in found:
        if isinstance(node, Sequence | Choice):
            found += node.items
        elif isinstance(node, Repeat | Look):
            found.append(node.item)
    return found


class Backtracking:
    """Without `cuts_all`, only a thread that has passed a lazy repeat is ever cut."""

    def __init__(self, tree: Node, lexicon: Lexicon, *, cuts_all: bool) -> None:
        nodes = nodes_of(tree)
        behind = [node.item for node in nodes if isinstance(node, Look) and node.behind]
        if not all(isinstance(item, Chars) for item in behind):
            raise ConstraintError(
                "beside a lazy repeat, or a lookaround at an edge, a lookbehind must be of one character"
            )
        sets = {node.members: None for node in nodes if isinstance(node, Chars)}
        bits = {members: 1 << index for index, members in enumerate(sets)}
        self._bits: dict[Node, int] = {node: bits[node.members] for node in nodes if isinstance(node, Chars)}
        self._remembered = sum({self._bits[item] for item in behind})
        self._classes = partition(list(sets))
        self._first: _Threads = (_Thread(((tree, 0),), cuts_all),)
        self._lexicon, self._asserts = lexicon, tree.asserts
        self._lookaheads: dict[tuple[object, ...], Lookahead] = {}
        self._steps_left = lexicon.limits.assertion_steps

    def at_start(self) -> Language:
        return self._language(_NO_CHARACTER)

    def after_characters(self) -> tuple[tuple[CharSet, Language], ...]:
        """The language after each class of characters; nothing if no lookbehind sees the one before."""
        classes: dict[int, CharSet] = {}
        for character, members in self._classes:
            previous = character & self._remembered
            classes[previous] = classes.get(previous, ()) + members
        first_steps = {
            tuple(self._advance(self._first, previous, character) for character, _ in self._classes)
            for previous in (_NO_CHARACTER, *classes)
        }
        if len(first_steps) == 1:
            return ()
        return tuple(
            (from_ranges(members), self._language(previous)) for previous, members in classes.items()
        )

    def _language(self, previous: int) -> Language:
        states: list[_State] = [(self._first, previous)]
        numbers, edges = {states[0]: 0}, []
        accepting: dict[Lookahead, set[int]] = {}
        for number, state in enumerate(states):
            if (lookahead := self._lookahead(state)) is not None:
                accepting.setdefault(lookahead, set()).add(number)
            targets = []
            for threads, previous in self._successors(state, _Match.EARLIER):
                threads = tuple(thread for thread in threads if not thread.has_surely_matched())
                is_alive = any(thread.match == _Match.NOT_YET for thread in threads)
                targets.append((threads, previous) if is_alive else None)
            edges.append(self._edges(targets, states, numbers))
        automaton = self._lexicon.automaton
        readings = tuple(Reading(automaton(edges, ends), lookahead) for lookahead, ends in accepting.items())
        if len(readings) == 1:
            return Language(readings[0].term, readings)
        return Language(automaton(edges, set().union(*accepting.values())), readings)

    def _lookahead(self, state: _State) -> Lookahead | None:
        """What must follow for the match to end in this state; None if it cannot."""
        may_end = _ends_here(self._advance(*state, _NO_CHARACTER, _Match.HERE))
        if not self._asserts:
            return FREE if may_end else None
        first = tuple(map(_undecided, self._successors(state, _Match.HERE)))
        if not may_end and all(target == _FAILED for target in first):
            return None
        if (may_end, first) not in self._lookaheads:
            states, numbers = [state, _FAILED], {_FAILED: 1}
            edges, ends = [self._edges(list(first), states, numbers), []], {0} if may_end else set()
            while len(edges) < len(states):
                later = states[len(edges)]
                if _ends_here(self._advance(*later, _NO_CHARACTER)):
                    ends.add(len(edges))
                targets = list(map(_undecided, self._successors(later, _Match.EARLIER)))
                edges.append(self._edges(targets, states, numbers))
            self._lookaheads[may_end, first] = lookahead_of(self._lexicon, edges, 1, ends)
        return self._lookaheads[may_end, first]

    def _successors(self, state: _State, match: _Match) -> Iterator[_State]:
        for character, _ in self._classes:
            yield self._advance(*state, character, match), character & self._remembered

    def _edges(
        self, targets: list[_State | None], states: list[_State], numbers: dict[_State, int]
    ) -> list[tuple[Term, int]]:
        """From a target for each class of characters. New states are appended and numbered."""
        labels: dict[int, CharSet] = {}
        for (_, members), target in zip(self._classes, targets, strict=True):
            if target is not None:
                number = numbers.setdefault(target, len(states))
                states += [target] * (number == len(states))
                labels[number] = labels.get(number, ()) + members
        if len(states) > MOST_BACKTRACKING_STATES:
            raise _too_costly(f"{MOST_BACKTRACKING_STATES:,} states")
        return [(char_term(label, self._lexicon), number) for number, label in labels.items()]

    def _advance(
        self, threads: _Threads, previous: int, character: int, match: _Match = _Match.EARLIER
    ) -> _Threads:
        """The threads after a character, in order. Those that match just before it get `match`."""
        advanced, seen, is_cutting = [], set(), False
        pending = list(reversed(threads))
        while pending:
            thread = pending.pop()
            self._spend(_STEPS_PER_MOVE * (1 + len(thread.duties)) + len(thread.rest) // _NODES_PER_STEP)
            if thread in seen or (is_cutting and thread.may_be_cut):
                continue
            seen.add(thread)
            if thread.rest and not isinstance(thread.rest[0][0], Chars):
                pending += reversed(self._ways_on(thread, previous, character))
            elif not thread.rest or character & self._bits[thread.rest[0][0]]:
                duties = self._advance_duties(thread.duties, previous, character)
                if duties is not None:
                    marked = match if not thread.rest and thread.match == _Match.NOT_YET else thread.match
                    rest = tuple((node, max(count, ~count)) for node, count in thread.rest[1:])
                    advanced.append(_Thread(rest, thread.may_be_cut, duties, marked))
                    is_cutting |= advanced[-1].has_surely_matched()
        return tuple(dict.fromkeys(advanced))

    def _spend(self, steps: int) -> None:
        """Few states can still be costly: each may hold thousands of threads, and each thread many duties."""
        self._steps_left -= steps
        if self._steps_left < 0:
            raise _too_costly(f"{self._lexicon.limits.assertion_steps:,} steps (Limits.assertion_steps)")

    def _advance_duties(
        self, duties: frozenset[_Duty], previous: int, character: int
    ) -> frozenset[_Duty] | None:
        """Those that are still open after a character, or None if one has failed."""
        still_open = []
        for threads, negated in duties:
            threads = self._advance(threads, previous, character)
            has_matched = any(thread.has_surely_matched() for thread in threads)
            if threads and not has_matched:
                still_open.append(_Duty(threads, negated))
            elif has_matched == negated:
                return None
        return frozenset(still_open)

    def _ways_on(self, thread: _Thread, previous: int, character: int) -> list[_Thread]:
        """What a thread becomes without reading, the preferred first."""
        (node, count), rest, may_be_cut, duties = thread.rest[0], thread.rest[1:], *thread[1:3]
        if isinstance(node, Look) and isinstance(node.item, Chars):
            holds = bool((previous if node.behind else character) & self._bits[node.item]) != node.negated
            ways = [rest] * holds
        elif isinstance(node, Look):
            ways, duties = [rest], duties | {_Duty((_Thread(((node.item, 0),), False),), node.negated)}
        elif isinstance(node, Sequence):
            ways = [(*((item, 0) for item in node.items), *rest)]
        elif isinstance(node, Choice):
            ways = [((item, 0), *rest) for item in node.items]
        else:
            assert isinstance(node, Repeat)
            counted = min(count + 1, node.least) if node.most is None else count + 1
            counted = ~counted if count >= node.least else counted
            again = [((node.item, 0), (node, counted), *rest)] * (count >= 0 and count != node.most)
            leave = [rest] * (count < 0 or count >= node.least)
            ways = leave + again if node.lazy else again + leave
            may_be_cut |= node.lazy
        return [_Thread(way, may_be_cut, duties) for way in ways]


def _ends_here(threads: _Threads) -> bool:
    return any(thread.match == _Match.HERE for thread in threads)


def _undecided(state: _State) -> _State | None:
    """The threads that can still decide whether the match ended at the point being tried.

    Those are the ones that matched there, and those that matched at another point but have duties open. The
    result is None once the match is sure to end there, and _FAILED once it cannot.
    """
    threads = tuple(t for t in state[0] if t.match == _Match.HERE or (t.match == _Match.EARLIER and t.duties))
    if not _ends_here(threads):
        return _FAILED
    return None if threads[0].has_surely_matched() else (threads, state[1])


def _too_costly(what: str) -> ConstraintError:
    return ConstraintError(f"finding where its match ends needs over {what}")
