"""Tokens in a grammar, among them those that end the output.

An end-of-sequence token is never part of a machine's text: it is allowed where the text is complete. So
`root ::= "a" <eos>` must become `root ::= "a"`. A rule may be used both at the grammar's end and elsewhere,
so each rule that can end in such a token gets a twin, which derives the texts that lead up to the token.
In the original rules, the token matches nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from guiderail.compile.grammar.analysis import components
from guiderail.compile.grammar.rules import (
    EMPTY_TEXT,
    NOTHING,
    Choice,
    Expression,
    Grammar,
    Lexeme,
    Literal,
    Place,
    Ref,
    Repeat,
    Rule,
    Separated,
    Sequence,
    Terminal,
    Tokens,
    choice,
    sequence,
)
from guiderail.compile.memo import per_lexicon
from guiderail.compile.regex.charsets import CharSet, difference, from_ranges
from guiderail.errors import warn
from guiderail.fsm.lexicon import Lexicon

# No rule's own name has a space.
END = "end of sequence"  # the rule that stands for such a token, so that each use has a place
_TWIN = " up to its end"
_START = "start of the output"


def one_of(tokens: Collection[int], place: Place, lexicon: Lexicon) -> Expression:
    others = set(tokens).difference(lexicon.vocabulary.eos_token_ids)
    branches: list[Expression] = [Tokens(_ranges(others))] if others else []
    return choice([*branches, Ref(END, place)] if len(others) < len(set(tokens)) else branches)


def among(ranges: CharSet, place: Place, lexicon: Lexicon) -> Expression:
    """Only a token that is named by itself ends the output, and not one that a range happens to hold."""
    alone = [first for first, last in ranges if first == last]
    wide = tuple((first, last) for first, last in ranges if first != last)
    return choice([one_of(alone, place, lexicon), *[Tokens(wide)] * bool(wide)])


def none_of(tokens: Iterable[int], lexicon: Lexicon) -> Tokens:
    """Any one other token, special or not, that does not end the output."""
    return Tokens(difference(_written(lexicon), _ranges(tokens)))


def _ranges(tokens: Iterable[int]) -> CharSet:
    return from_ranges((token, token) for token in tokens)


@per_lexicon
def _written(lexicon: Lexicon) -> CharSet:
    """The ids that have a text or a name. The others only pad the model's logits."""
    vocabulary = lexicon.vocabulary
    blank = {token for token, text in enumerate(vocabulary.tokens) if not text}
    blank.difference_update(vocabulary.special_tokens.values())
    return difference(((0, len(vocabulary.tokens) - 1),), _ranges(blank))


def with_endings(grammar: Grammar, lexicon: Lexicon, ends_output: bool) -> Grammar:
    """The grammar with the texts that lead up to a last `END`. Warns of each `END` that cannot be last."""
    endings = _Endings(grammar, lexicon)
    for place in sorted(endings.misplaced(ends_output)):
        cause = "more text must follow" if ends_output else "the grammar is only a part of the constraint"
        problem = place.error(f"this token ends the output, so its branch is left out where {cause}")
        warn(str(problem))
    if not ends_output or grammar.start not in endings.twins:
        return grammar
    rules = {name + _TWIN: Rule(body, grammar.rules[name].place) for name, body in endings.twins.items()}
    place = grammar.rules[grammar.start].place
    rules[_START] = Rule(Choice((Ref(grammar.start, place), Ref(grammar.start + _TWIN, place))), place)
    return grammar._replace(rules=grammar.rules | rules, start=_START)


class _Endings:
    def __init__(self, grammar: Grammar, lexicon: Lexicon) -> None:
        self._bodies = {name: rule.body for name, rule in grammar.rules.items()}
        self._start = grammar.start
        self._lexicon = lexicon
        self._nullable: set[str] = set()
        self.twins: dict[str, Expression] = {END: EMPTY_TEXT}
        for group in components(self._bodies, grammar.start):
            known = None
            while known != (known := len(self._nullable) + len(self.twins)):
                for name in group:
                    if self._is_nullable(self._bodies[name]):
                        self._nullable.add(name)
                    if (twin := self._up_to_end(self._bodies[name])) != NOTHING:
                        self.twins[name] = twin

    def misplaced(self, ends_output: bool) -> set[Place]:
        places = set()
        seen = {(self._start, ends_output)}
        pending = list(seen)
        while pending:
            name, is_last = pending.pop()
            for ref, is_ref_last in self._uses(self._bodies[name], is_last):
                if ref.name == END and not is_ref_last:
                    places.add(ref.place)
                if (ref.name, is_ref_last) not in seen:
                    seen.add((ref.name, is_ref_last))
                    pending.append((ref.name, is_ref_last))
        return places

    def _uses(self, expression: Expression, is_last: bool) -> Iterator[tuple[Ref, bool]]:
        """Each use of a rule, and whether the output may end right after it."""
        match expression:
            case Ref():
                yield expression, is_last
            case Choice(items):
                for item in items:
                    yield from self._uses(item, is_last)
            case Sequence(items):
                for item in reversed(items):
                    yield from self._uses(item, is_last)
                    is_last = is_last and self._is_nullable(item)
            case Repeat(item, least):
                yield from self._uses(item, is_last and (least < 2 or self._is_nullable(item)))
            case Separated():
                yield from self._uses(_as_repeat(expression), is_last)

    def _up_to_end(self, expression: Expression) -> Expression:
        """The texts that `END` and then nothing more can follow within the expression."""
        match expression:
            case Ref(name, place) if name in self.twins:
                return Ref(name + _TWIN, place)
            case Choice(items):
                return choice(map(self._up_to_end, items))
            case Sequence((item,)):
                return self._up_to_end(item)
            case Sequence(items) if items:  # by halves, since a branch for each item would be quadratic
                first, second = Sequence(items[: len(items) // 2]), Sequence(items[len(items) // 2 :])
                early = self._up_to_end(first) if self._is_nullable(second) else NOTHING
                late = self._up_to_end(second)
                return early if late == NOTHING else choice([sequence([first, late]), early])
            case Repeat(item, least, most) if most != 0 and (last := self._up_to_end(item)) != NOTHING:
                return sequence([Repeat(item, max(least - 1, 0), most and most - 1), last])
            case Separated():
                return self._up_to_end(_as_repeat(expression))
        return NOTHING

    def _is_nullable(self, expression: Expression) -> bool:
        match expression:
            case Literal(data):
                return not data
            case Lexeme(term) | Terminal(Lexeme(term)):
                return self._lexicon.is_nullable(term)
            case Ref(name):
                return name in self._nullable
            case Choice(items):
                return any(map(self._is_nullable, items))
            case Sequence(items):
                return all(map(self._is_nullable, items))
            case Repeat(item, least):
                return least == 0 or self._is_nullable(item)
            case Separated(item):
                return self._is_nullable(item)
        return False


def _as_repeat(separated: Separated) -> Expression:
    return sequence([separated.item, Repeat(sequence([separated.separator, separated.item]), 0, None)])
