"""Turns a tree with assertions into an automaton over characters, exactly, however they are nested.

The states are partial derivatives (Antimirov) that carry what is still to be proved:

- A *thread* is what remains to be matched, as a list of nodes.
- An *attempt* is a thread and the *conditions* under which it got there.
- A condition is a lookaround that has been passed but not decided: a set of attempts at its body, which
  read on beside the thread until one succeeds or all have failed.
- A lookbehind cannot start when it is reached, so a state's *history* holds the attempts at its body
  that began at every earlier place. Those that end here make its condition.

Only conditions and histories are determinised. Once a thread has neither and no assertion ahead, the
rest of it becomes an ordinary term, as does a beginning that no assertion can see. So a long counted
repeat costs nothing unless an assertion spans it.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, partial
from typing import NamedTuple

from guiderail.compile.regex.charsets import CharSet, from_ranges, partition
from guiderail.compile.regex.encodings import Encoding
from guiderail.compile.regex.plain import plain_term
from guiderail.compile.regex.syntax import Chars, Choice, Look, Node, Repeat, Sequence
from guiderail.fsm.lexicon import Term

_STEPS_PER_STATE = 20


class TooComplex(Exception):
    """The automaton takes more steps to build than the limits allow."""


class _Thread:
    """A linked list of nodes, interned. `_DONE` is the empty one."""

    __slots__ = ("asserts", "behinds", "head", "tail")

    def __init__(self, head: Node, tail: _Thread | None, behinds: frozenset[Node]) -> None:
        self.head = head
        self.tail: _Thread = tail or self
        self.asserts: bool = tail is not None and (head.asserts or tail.asserts)
        self.behinds = behinds  # the bodies of the lookbehinds that it may yet reach


class _Condition(NamedTuple):
    negated: bool
    attempts: frozenset[_Attempt]


_Conditions = frozenset[_Condition]
_Attempt = tuple[_Thread, _Conditions]
_History = frozenset[tuple[Node, frozenset[_Attempt]]]
_State = tuple[_Thread, _Conditions, _History]

_DONE = _Thread(Sequence(()), None, frozenset())
_ALWAYS: _Conditions = frozenset()
_SUCCESS: _Attempt = (_DONE, _ALWAYS)
_END_OF_TEXT = 0  # a symbol that no set holds


def lookaround_term(tree: Node, encoding: Encoding, steps: int) -> Term:
    """Raises `TooComplex` if it takes more than so many steps."""
    return _Builder(tree, encoding, steps).build()


class _Builder:
    """Explores the states, and keeps what all steps share."""

    def __init__(self, tree: Node, encoding: Encoding, steps: int) -> None:
        self.tree = tree
        self.encoding = encoding
        self.steps_left = steps
        self.set_bits: dict[Node, int] = {}  # a bit for each set; a *symbol* has those of one character
        self._sets: dict[CharSet, int] = {}
        self._behinds: dict[Node, frozenset[Node]] = {}
        self._threads: dict[tuple[Node, _Thread], _Thread] = {}
        self._repeats: dict[tuple[Node, int, int | None], Node] = {}
        self._step = cache(partial(_Step, self))
        self._label, self._plain = cache(self._make_label), cache(self._make_plain)
        self._survey(tree)
        self._classes = dict(partition(list(self._sets)))
        self._classes.pop(_END_OF_TEXT, None)  # characters that nothing matches

    def build(self) -> Term:
        lexicon = self.encoding.lexicon
        whole = self.push(self.tree, _DONE)
        first = self._first_needed(whole)
        start: _State = (first, _ALWAYS, frozenset())
        finished: _State = (_DONE, _ALWAYS, frozenset())
        states = [start, finished]
        numbers = {finished: 1, start: 0}
        edges, accepting = [], set()
        for number, (thread, conditions, history) in enumerate(states):  # which grows meanwhile
            if self._step(_END_OF_TEXT, history).read([(thread, conditions)])[1]:
                accepting.add(number)
            symbols_to: dict[_State, list[int]] = {}
            for symbol in self._classes:
                step = self._step(symbol, history)
                for attempt in step.read([(thread, conditions)])[0]:
                    symbols_to.setdefault(self._state(attempt, step), []).append(symbol)
            row = []
            for target, symbols in symbols_to.items():
                label = self._label(tuple(symbols))
                if not (target[0].asserts or target[1]):
                    label, target = lexicon.concat(label, self._plain(target[0], _DONE)), finished
                if target not in numbers:
                    self.spend(_STEPS_PER_STATE)
                    numbers[target] = len(states)
                    states.append(target)
                row.append((label, numbers[target]))
            edges.append(row)
        return lexicon.concat(self._plain(whole, first), lexicon.automaton(edges, accepting))

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise TooComplex

    def push(self, node: Node, tail: _Thread) -> _Thread:
        """The thread that matches `node`, then `tail`."""
        thread = self._threads.get((node, tail))
        if thread is None:
            if isinstance(node, Sequence):
                thread = tail
                for item in reversed(node.items):
                    thread = self.push(item, thread)
            else:
                behinds = self._behinds[node]
                thread = _Thread(node, tail, tail.behinds | behinds if behinds else tail.behinds)
            self._threads[node, tail] = thread
        return thread

    def after_one(self, repeat: Repeat, least: int, tail: _Thread) -> _Thread:
        """What follows one round of `repeat`, of which `least` more are due."""
        most = None if repeat.most is None else repeat.most - 1
        if most == 0:
            return tail
        rest = self._repeats.get((repeat.item, least, most))
        if rest is None:
            rest = self._repeats[repeat.item, least, most] = Repeat(repeat.item, least, most)
            self._behinds[rest] = self._behinds[repeat]
        return self.push(rest, tail)

    def _survey(self, node: Node) -> frozenset[Node]:
        """Number the sets under `node`, and find the bodies of its lookbehinds."""
        behinds: set[Node] = set()
        if isinstance(node, Chars):
            self.set_bits[node] = self._sets.setdefault(node.members, 1 << len(self._sets))
        elif isinstance(node, Sequence | Choice):
            behinds.update(*map(self._survey, node.items))
        elif isinstance(node, Repeat | Look):
            behinds |= self._survey(node.item)
            if isinstance(node, Look) and node.behind:
                behinds.add(node.item)
            elif isinstance(node, Repeat):
                self._repeats.setdefault((node.item, node.least, node.most), node)
        found = self._behinds[node] = frozenset(behinds)
        return found

    def _first_needed(self, thread: _Thread) -> _Thread:
        """The part of `thread` that its assertions can see. What comes before needs no automaton."""
        needed = thread
        if all(isinstance(body, Chars) for body in thread.behinds):  # they see one character back at most
            while thread is not _DONE and not thread.head.asserts:
                head = thread.head
                if isinstance(head.item if isinstance(head, Repeat) and head.least else head, Chars):
                    needed = thread
                thread = thread.tail
        return needed if thread.behinds else thread

    def _state(self, attempt: _Attempt, step: _Step) -> _State:
        """The state of an attempt after `step`, with only the history that it can still ask about."""
        if not self._behinds[self.tree]:
            return (*attempt, frozenset())
        bodies: set[Node] = set()
        pending = [attempt]
        for thread, conditions in pending:
            bodies |= thread.behinds
            for condition in conditions:
                pending += condition.attempts
        self.spend(len(pending) + len(bodies))
        return (*attempt, frozenset((body, going) for body in bodies if (going := step.behind(body)[0])))

    def _make_label(self, symbols: tuple[int, ...]) -> Term:
        members = from_ranges(span for symbol in symbols for span in self._classes[symbol])
        self.spend(len(members))
        return self.encoding.char(members)

    def _make_plain(self, thread: _Thread, stop: _Thread) -> Term:
        """The term for the nodes before `stop`, which hold no assertion."""
        nodes = []
        while thread is not stop:
            nodes.append(thread.head)
            thread = thread.tail
        self.spend(len(nodes))
        return plain_term(Sequence(nodes), self.encoding)


_Reading = tuple[frozenset[_Attempt], frozenset[_Conditions]]


class _Step:
    """Reading one symbol after one history. All conditions that it returns have read the symbol too."""

    def __init__(self, builder: _Builder, symbol: int, history: _History) -> None:
        self._builder = builder
        self._symbol = symbol
        self._history = dict(history)
        self._threads: dict[_Thread, tuple[list[_Attempt], set[_Conditions]]] = {}
        self._conditions: dict[_Condition, _Conditions | None] = {}
        self._behinds: dict[Node, _Reading] = {}
        self._passes: dict[Node, set[_Conditions]] = {}

    def read(self, attempts: Iterable[_Attempt]) -> _Reading:
        """The attempts that go on past the symbol, and the conditions on which one ends before it."""
        going: list[_Attempt] = []
        ending: list[_Conditions] = []
        for thread, conditions in attempts:
            moves, ends = self._thread(thread)
            self._builder.spend(2 + len(moves) + len(conditions))
            if (moves or ends) and (held := self._advanced(conditions)) is not None:
                going += [(rest, held | more) for rest, more in moves] if held else moves
                ending += [held | more for more in ends]
        return frozenset(going), frozenset(ending)

    def behind(self, body: Node) -> _Reading:
        """The reading of a lookbehind's body from here and from every earlier place."""
        reading = self._behinds.get(body)
        if reading is None:
            fresh = (self._builder.push(body, _DONE), _ALWAYS)
            reading = self._behinds[body] = self.read((fresh, *self._history.get(body, ())))
        return reading

    def _thread(self, thread: _Thread) -> tuple[list[_Attempt], set[_Conditions]]:
        known = self._threads.get(thread)
        if known is None:
            known = self._threads[thread] = self._walk(thread, _DONE)
        return known

    def _walk(self, thread: _Thread, stop: _Thread) -> tuple[list[_Attempt], set[_Conditions]]:
        """The ways to read the symbol in the nodes before `stop`, and to pass them all without reading."""
        moves: list[_Attempt] = []
        ways = {_ALWAYS}
        while ways and thread is not stop:
            found = self._moves(thread.head, thread.tail)
            self._builder.spend(len(ways) * (1 + len(found)))
            moves += [(rest, way | more) for way in ways for rest, more in found]
            ways = self._both(ways, self._ways_past(thread.head))
            thread = thread.tail
        return moves, ways

    def _moves(self, node: Node, tail: _Thread) -> list[_Attempt]:
        """The ways to read the symbol inside `node`."""
        builder = self._builder
        if isinstance(node, Chars):
            return [(tail, _ALWAYS)] if builder.set_bits[node] & self._symbol else []
        if isinstance(node, Sequence):
            return self._walk(builder.push(node, tail), tail)[0]
        moves: list[_Attempt] = []
        if isinstance(node, Choice):
            builder.spend(len(node.items))
            for item in node.items:
                moves += self._moves(item, tail)
        elif isinstance(node, Repeat) and node.most != 0:
            moves = self._moves(node.item, builder.after_one(node, max(node.least - 1, 0), tail))
            if node.least > 1 and (ways := self._ways_past(node.item)):
                # The item can match the empty text here, so all the rounds that are due can be done now.
                found = self._moves(node.item, builder.after_one(node, 0, tail))
                moves += [(rest, way | more) for way in ways for rest, more in found]
        return moves

    def _ways_past(self, node: Node) -> set[_Conditions]:
        """The conditions on which `node` matches no text here."""
        ways = self._passes.get(node)
        if ways is not None:
            return ways
        ways = set()
        if isinstance(node, Sequence):
            ways = {_ALWAYS}
            for item in node.items:
                if not (ways := self._both(ways, self._ways_past(item))):
                    break
        elif isinstance(node, Choice):
            ways.update(*map(self._ways_past, node.items))
        elif isinstance(node, Repeat):
            ways = self._ways_past(node.item) if node.least else {_ALWAYS}
        elif isinstance(node, Look):
            if node.behind:
                way = _as_condition(node.negated, frozenset(), self.behind(node.item)[1])
            else:
                way = _as_condition(
                    node.negated, *self.read([(self._builder.push(node.item, _DONE), _ALWAYS)])
                )
            if way is not None:
                ways = {way}
        ways = self._passes[node] = {_ALWAYS} if _ALWAYS in ways else ways
        return ways

    def _both(self, first: set[_Conditions], second: set[_Conditions]) -> set[_Conditions]:
        self._builder.spend(len(first) * len(second))
        return {one | other for one in first for other in second}

    def _advanced(self, conditions: _Conditions) -> _Conditions | None:
        """What is left of `conditions` after the symbol; None if one fails."""
        left = _ALWAYS
        for condition in conditions:
            if condition not in self._conditions:
                self._conditions[condition] = _as_condition(condition.negated, *self.read(condition.attempts))
            if (outcome := self._conditions[condition]) is None:
                return None
            left |= outcome
        return left


def _as_condition(
    negated: bool, going: frozenset[_Attempt], ending: frozenset[_Conditions]
) -> _Conditions | None:
    """The condition that one of these attempts succeeds, or that none does; None if that is false."""
    attempts = going.union([(_DONE, conditions) for conditions in ending])
    if _SUCCESS in attempts:
        return None if negated else _ALWAYS
    if not attempts:
        return _ALWAYS if negated else None
    return frozenset((_Condition(negated, attempts),))
