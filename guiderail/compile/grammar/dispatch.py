"""XGrammar's `TagDispatch`: free text in which a tag hands over to a rule.

XGrammar runs the Aho-Corasick automaton of the tags and the excluded words. Its state is the longest end of
the text that starts one of them. A tag dispatches only when it is that whole state, so beside the tag "abc",
the tag "b" does not dispatch in "ab". At a tag the text must go on with the rule or with a longer word. To
agree in such cases too, the same automaton is built here.

The lexeme stops before the tag, not after it. All tags then share one lexeme and its masks, unless they
overlap: the text before a tag may end in any state from which that tag leads to its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from guiderail.compile.finishing import mark_free_text
from guiderail.compile.memo import per_lexicon
from guiderail.compile.regex import char_term
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Lexicon, Term
from guiderail.limits import MOST_DISPATCH_STEPS

_START, _DEAD = 0, -1


class FreeTexts(NamedTuple):
    last: Term  # the text after which the dispatch may end
    before: dict[str, Term]  # the text after which each tag dispatches


@per_lexicon
def free_texts(lexicon: Lexicon, tags: frozenset[str], excluded: frozenset[str]) -> FreeTexts:
    search = _Search(tags, excluded)
    edges = [search.edges(state, lexicon) for state in search.states]
    free = (1 << len(edges)) - 1 - sum(1 << state for state in search.tags.values())
    origins = {tag: search.origins(tag) for tag in sorted(tags)}
    distinct = dict.fromkeys([free, *origins.values()])
    search.spend(len(distinct) * sum(map(len, edges)))
    terms = {
        ends: mark_free_text(
            lexicon, lexicon.automaton(edges, {it for it in search.states if ends >> it & 1})
        )
        for ends in distinct
    }
    return FreeTexts(terms[free], {tag: terms[ends] for tag, ends in origins.items()})


class _Search:
    def __init__(self, tags: frozenset[str], excluded: frozenset[str]) -> None:
        self._children: list[dict[str, int]] = [{}]
        self.tags = {tag: self._insert(tag) for tag in sorted(tags)}
        dead = {self._insert(word) for word in sorted(excluded)}
        self.states = range(len(self._children))

        # Breadth first, so that a state's longest proper suffix has its moves before the state needs them.
        moves: dict[int, dict[str, int]] = {_START: self._children[_START]}
        queue = [(child, _START) for child in moves[_START].values()]
        for state, suffix in queue:
            if suffix in dead:
                dead.add(state)
            moves[state] = moves[suffix] | self._children[state]
            queue += (
                (child, moves[suffix].get(char, _START)) for char, child in self._children[state].items()
            )

        self._at_tags = set(self.tags.values())
        self._moves = [
            self._children[state] if state in self._at_tags else moves[state] for state in self.states
        ]
        self._dead, self._steps = dead, 0
        self._first_steps: dict[str, dict[int, int]] = {}  # the paths after each character that starts a tag

    def step(self, state: int, char: str) -> int:
        target = self._moves[state].get(char, _DEAD if state in self._at_tags else _START)
        return _DEAD if target in self._dead else target

    def edges(self, state: int, lexicon: Lexicon) -> list[tuple[Term, int]]:
        ranges = {char: (ord(char), ord(char)) for char in self._moves[state]}
        edges = [(char_term([ranges[char]], lexicon), self.step(state, char)) for char in ranges]
        if state not in self._at_tags:
            edges.append((char_term(ranges.values(), lexicon, negated=True), _START))
        return [(label, target) for label, target in edges if target != _DEAD]

    def origins(self, tag: str) -> int:
        """The states from which reading the tag dispatches, as bits. Paths that meet go on as one."""
        if tag[0] not in self._first_steps:
            self._first_steps[tag[0]] = self._further(((state, 1 << state) for state in self.states), tag[0])
        paths = self._first_steps[tag[0]]
        for char in tag[1:]:
            paths = self._further(paths.items(), char)
        return paths.get(self.tags[tag], 0)

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MOST_DISPATCH_STEPS:
            raise ConstraintError(
                f"its tags overlap so much that they take over {MOST_DISPATCH_STEPS:,} steps"
            )

    def _further(self, paths: Iterable[tuple[int, int]], char: str) -> dict[int, int]:
        """Each path is the state that it has reached, and its origins."""
        further: dict[int, int] = defaultdict(int)
        for state, origins in paths:
            self.spend(1)
            if (target := self.step(state, char)) != _DEAD:
                further[target] |= origins
        return further

    def _insert(self, word: str) -> int:
        state = _START
        for char in word:
            state = self._children[state].setdefault(char, len(self._children))
            if state == len(self._children):
                self._children.append({})
        return state
