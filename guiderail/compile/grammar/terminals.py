"""Character classes and Lark's patterns, as lexemes and terminals."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from guiderail.compile.grammar.backtracking import Backtracking, nodes_of
from guiderail.compile.grammar.readings import Language
from guiderail.compile.grammar.rules import LONG_REPEAT, Lexeme, Terminal
from guiderail.compile.memo import per_lexicon
from guiderail.compile.regex import char_term, regex_term
from guiderail.compile.regex.dialects import PYTHON
from guiderail.compile.regex.parser import parse
from guiderail.compile.regex.syntax import Chars, Choice, Look, Node, Repeat, Sequence
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import NOTHING, Lexicon, Term

_WIDE = 26  # a class with this many characters may start thousands of tokens
_FAR = 10**12  # any longer span counts as this long, so that nested counts cannot overflow a float
_LARGE_COUNT = re.compile(r"(?<![\\xu])\{(?:(0?,)|\d+,)?[1-9]\d\d+,?\}")


def character_class(ranges: list[tuple[int, int]], negated: bool, lexicon: Lexicon) -> Lexeme:
    return Lexeme(char_term(ranges, lexicon, negated=negated), negated or _is_wide(ranges))


def check_pattern(pattern: str, flags: str) -> None:
    """Refuse a malformed pattern on its own, before it is joined to others whose brackets might mend it."""
    parse(pattern, PYTHON, flags)


def width(pattern: str) -> tuple[float, float]:
    """The fewest and the most characters of a match."""
    return _span(parse(pattern, PYTHON).tree, with_looks=False)


def term_terminal(term: Term) -> Terminal:
    return Terminal(Lexeme(term, 1, True), Language.of(term))


@per_lexicon
def pattern_terminal(lexicon: Lexicon, pattern: str, backtracks: bool) -> Terminal:
    """Every text that the pattern matches whole, except that a lazy repeat ends at its first chance.

    With `backtracks`, only the texts at whose end `re.match` would stop.
    """
    caution, outline = "", None
    try:
        tree = parse(pattern, PYTHON).tree
        nodes = nodes_of(tree)
        weight = sum(isinstance(node, Chars) and _is_wide(node.members) for node in nodes)
        repeats = [node for node in nodes if isinstance(node, Repeat) and node.least != node.most]
        sees_outside = tree.asserts and _looks_outside(tree, 0, 0)
        if sees_outside or any(node.lazy for node in repeats):
            machine = Backtracking(tree, lexicon, cuts_all=backtracks)
            language, after = machine.at_start(), machine.after_characters() if sees_outside else ()
        else:
            has_order = backtracks and (len(repeats) > 1 or any(isinstance(node, Choice) for node in nodes))
            term, caution = (
                _first_matches(tree, pattern, lexicon) if has_order else (regex_term(pattern, lexicon), "")
            )
            language, after = Language.of(term), ()
    except ConstraintError as error:  # its column is in a pattern that the user never wrote
        raise ConstraintError(error.cause) from None
    if sees_outside and _span(tree)[0] == 0:
        raise ConstraintError(
            "a terminal that may be empty cannot have an anchor or a lookaround at its edge"
        )
    term = lexicon.union(language.term, *(later.term for _, later in after))
    if (loosened := _loosened(pattern)) != pattern and not tree.asserts:
        outline = regex_term(loosened, lexicon)
    lexeme = Lexeme(term, weight, _span(tree)[1] > LONG_REPEAT)
    return Terminal(lexeme, language, after, sees_outside, outline, caution=caution)


def _loosened(pattern: str) -> str:
    """The pattern with no bound in place of each count of 100 or more."""
    return _LARGE_COUNT.sub(lambda count: "{0,}" if count[1] else "{1,}", pattern)


def _first_matches(tree: Node, pattern: str, lexicon: Lexicon) -> tuple[Term, str]:
    """Usually the pattern's plain term, whose masks are shared; and a caution if it had to be assumed."""
    term, loosened = regex_term(pattern, lexicon), _loosened(pattern)
    try:
        if loosened != pattern:  # large counts are expanded only if the order of trying matters without them
            plain, ordered = (pattern_terminal(lexicon, loosened, it).lexeme for it in (False, True))
            if plain == ordered:
                return term, ""
        first = Backtracking(tree, lexicon, cuts_all=True).at_start().term
        return term if lexicon.subtract(term, first) == NOTHING else first, ""
    except ConstraintError as error:
        return term, f"it is taken to match all that it can, where Lark may stop sooner, since {error.cause}"


def _is_wide(ranges: Iterable[tuple[int, int]]) -> bool:
    return sum(high - low + 1 for low, high in ranges) >= _WIDE


def _span(node: Node, *, with_looks: bool = True) -> tuple[float, float]:
    """The fewest characters that a match takes, and the most that it takes or looks at."""
    if isinstance(node, Look):
        return 0, _span(node.item)[1] if with_looks else 0
    if isinstance(node, Repeat):
        least, most = _span(node.item, with_looks=with_looks)
        is_endless = node.most is None or most > _FAR
        return min(least * node.least, _FAR), math.inf if is_endless else most * (node.most or 0)
    if isinstance(node, Sequence | Choice):
        leasts, mosts = zip(
            *([_span(item, with_looks=with_looks) for item in node.items] or [(0, 0)]), strict=True
        )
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
