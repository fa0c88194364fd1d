"""Character classes and Lark terminals as lexemes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from guiderail.compile.grammar.rules import LONG_REPEAT, Lexeme
from guiderail.compile.memo import per_lexicon
from guiderail.compile.regex import char_term, regex_term
from guiderail.compile.regex.charsets import CharSet, from_ranges, partition
from guiderail.compile.regex.dialects import PYTHON
from guiderail.compile.regex.parser import parse
from guiderail.compile.regex.syntax import Chars, Choice, Look, Node, Repeat, Sequence
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Lexicon, Term
from guiderail.limits import MOST_LAZY_REPEAT_STATES

_WIDE = 26  # a class with this many characters may start thousands of tokens
_FAR = 10**12  # any longer span counts as this long, so that nested counts cannot overflow a float


def character_class(ranges: list[tuple[int, int]], negated: bool, lexicon: Lexicon) -> Lexeme:
    return Lexeme(char_term(ranges, lexicon, negated=negated), negated or _is_wide(ranges))


def check_pattern(pattern: str, flags: str) -> None:
    """Refuse a malformed pattern on its own, before it is joined to others whose brackets might mend it."""
    parse(pattern, PYTHON, flags)


@per_lexicon
def terminal(lexicon: Lexicon, pattern: str) -> Lexeme:
    """Every text that the pattern matches whole, except that a lazy repeat ends at its first chance.

    So `".*?"` is one quoted string, as in Lark, and not everything between the first quote and the last.
    """
    try:
        tree = parse(pattern, PYTHON).tree
        nodes = _nodes(tree)
        if tree.asserts and _looks_outside(tree, 0, 0):
            raise ConstraintError(
                "an anchor, \\b or lookaround that can see past the terminal is not supported"
            )
        is_lazy = any(isinstance(node, Repeat) and node.lazy for node in nodes)
        term = _first_matches(tree, nodes, lexicon) if is_lazy else regex_term(pattern, lexicon)
    except ConstraintError as error:  # its column is in a pattern that the user never wrote
        raise ConstraintError(error.cause) from None
    weight = sum(isinstance(node, Chars) and _is_wide(node.members) for node in nodes)
    return Lexeme(term, weight, _span(tree)[1] > LONG_REPEAT)


def _is_wide(ranges: Iterable[tuple[int, int]]) -> bool:
    return sum(high - low + 1 for low, high in ranges) >= _WIDE


def _nodes(tree: Node) -> list[Node]:
    found = [tree]
    for node in found:
        if isinstance(node, Sequence | Choice):
            found += node.items
        elif isinstance(node, Repeat | Look):
            found.append(node.item)
    return found


def _span(node: Node) -> tuple[float, float]:
    """The fewest characters that a match takes, and the most that it takes or looks at."""
    if isinstance(node, Look):
        return 0, _span(node.item)[1]
    if isinstance(node, Repeat):
        least, most = _span(node.item)
        is_endless = node.most is None or most > _FAR
        return min(least * node.least, _FAR), math.inf if is_endless else most * (node.most or 0)
    if isinstance(node, Sequence | Choice):
        leasts, mosts = zip(*(list(map(_span, node.items)) or [(0, 0)]), strict=True)
        return (sum(leasts), sum(mosts)) if isinstance(node, Sequence) else (min(leasts), max(mosts))
    return 1, 1


def _looks_outside(node: Node, before: float, after: float) -> bool:
    """Whether an assertion can see further than the characters that are sure to lie before and after it."""
    if not node.asserts:
        return False
    if isinstance(node, Look):
        if node.item.asserts:  # an inner one may look the other way
            return _span(node)[1] > min(before, after)
        return _span(node)[1] > (before if node.behind else after)
    if isinstance(node, Repeat):
        return _looks_outside(node.item, before, after)
    if isinstance(node, Choice):
        return any(_looks_outside(item, before, after) for item in node.items)
    assert isinstance(node, Sequence)
    after += _span(node)[0]
    for item in node.items:
        least = _span(item)[0]
        after -= least
        if _looks_outside(item, before, after):
            return True
        before += least
    return False


class _Thread(NamedTuple):
    rest: tuple[tuple[Node, int], ...]  # what is still to match, each with the times it has been repeated
    is_lazy: bool  # whether it has passed a lazy repeat


def _first_matches(tree: Node, nodes: list[Node], lexicon: Lexicon) -> Term:
    """Determinise threads in the order that backtracking tries them (Pike's machine).

    Once one has matched, the later ones that came through a lazy repeat would never be tried.
    """
    looks = [node for node in nodes if isinstance(node, Look)]
    if not all(isinstance(look.item, Chars) for look in looks):
        raise ConstraintError("beside a lazy repeat, a lookaround must be of one character")
    sets = list(dict.fromkeys(node.members for node in nodes if isinstance(node, Chars)))
    bits = {node: 1 << sets.index(node.members) for node in nodes if isinstance(node, Chars)}
    looked_behind = sum({bits[look.item] for look in looks if look.behind and isinstance(look.item, Chars)})
    classes = partition(sets)

    # A character is known by the bits of the sets that hold it; a state remembers the last one.
    states: list[tuple[tuple[_Thread, ...], int]] = [((_Thread(((tree, 0),), False),), 0)]
    numbers = {states[0]: 0}
    edges: list[list[tuple[Term, int]]] = []
    accepting = set()
    for threads, previous in states:
        if _advance(threads, previous, 0, bits)[1]:
            accepting.add(len(edges))
        labels: dict[int, CharSet] = {}
        for character, members in classes:
            state = (_advance(threads, previous, character, bits)[0], character & looked_behind)
            if state[0]:
                target = numbers.setdefault(state, len(states))
                states += [state] * (target == len(states))
                labels[target] = labels.get(target, ()) + members
        edges.append([(char_term(from_ranges(label), lexicon), target) for target, label in labels.items()])
        if len(states) > MOST_LAZY_REPEAT_STATES:
            raise ConstraintError(f"with its lazy repeat, it needs over {MOST_LAZY_REPEAT_STATES:,} states")
    return lexicon.automaton(edges, accepting)


def _advance(
    threads: tuple[_Thread, ...], previous: int, character: int, bits: dict[Chars, int]
) -> tuple[tuple[_Thread, ...], bool]:
    """The threads after a character, in order, and whether one had matched before it."""
    advanced, seen, matched = [], set(), False
    pending = list(reversed(threads))
    while pending:
        thread = pending.pop()
        if thread in seen or (matched and thread.is_lazy):
            continue
        seen.add(thread)
        if not thread.rest:
            matched = True
            continue
        (node, count), rest, is_lazy = thread.rest[0], thread.rest[1:], thread.is_lazy
        ways = []
        if isinstance(node, Chars) and character & bits[node]:
            advanced.append(_Thread(rest, is_lazy))
        elif isinstance(node, Look) and isinstance(node.item, Chars):
            holds = bool((previous if node.behind else character) & bits[node.item]) != node.negated
            ways = [rest] * holds
        elif isinstance(node, Sequence):
            ways = [(*((item, 0) for item in node.items), *rest)]
        elif isinstance(node, Choice):
            ways = [((item, 0), *rest) for item in node.items]
        elif isinstance(node, Repeat):
            counted = min(count + 1, node.least) if node.most is None else count + 1
            again = [((node.item, 0), (node, counted), *rest)] * (count != node.most)
            leave = [rest] * (count >= node.least)
            ways = leave + again if node.lazy else again + leave
            is_lazy |= node.lazy
        pending += (_Thread(way, is_lazy) for way in reversed(ways))
        if len(seen) > MOST_LAZY_REPEAT_STATES:
            raise ConstraintError(f"with its lazy repeat, it needs over {MOST_LAZY_REPEAT_STATES:,} states")
    return tuple(dict.fromkeys(advanced)), matched
