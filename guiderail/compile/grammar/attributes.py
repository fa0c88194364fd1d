"""XGrammar's attributes of a rule, as in `note[max_chars=80] ::= ...`.

A lexeme has counters for characters and tokens, and a rule on the stack has none. So an attribute that
changes the language is enforced by making its rule one lexeme, and is refused where that cannot be done.
"""

from __future__ import annotations

from guiderail.compile.grammar.analysis import components
from guiderail.compile.grammar.macros import Call
from guiderail.compile.grammar.readings import heads_of
from guiderail.compile.grammar.rules import (
    Choice,
    Embedded,
    Expression,
    Grammar,
    Lexeme,
    Literal,
    Ref,
    Repeat,
    Separated,
    Sequence,
    Tokens,
    alternatives,
    parts,
)
from guiderail.compile.grammar.simplify import simplify
from guiderail.compile.grammar.tokens import END
from guiderail.compile.memo import per_lexicon
from guiderail.compile.regex import char_term
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import EMPTY, Lexicon, Term
from guiderail.limits import MOST_TOKEN_LIMITED_STATES

_ENFORCED = ("lazy", "max_chars", "max_tokens")
# These only say which spans XGrammar reports after a match.
_CAPTURES = (
    "capture",
    "capture_hidden_body_rule_id",
    "capture_hidden_marker_rule_id",
    "capture_hidden_stop_bytes",
    "capture_hidden_suffix_bytes",
    "stop_capture",
)


def with_attributes(grammar: Grammar, attributes: dict[str, Call], lexicon: Lexicon) -> Grammar:
    rules = dict(grammar.rules)
    bodies = {name: rule.body for name, rule in rules.items()}
    for group in components(bodies, grammar.start):  # callees first
        for name in filter(attributes.__contains__, group):
            call = attributes[name]
            try:
                reached = {used: rules[used] for part in components(bodies, name) for used in part}
                body = _limited(Grammar(reached, name), call, lexicon)
                if body is not rules[name].body and len(group) > 1:
                    raise ConstraintError("they are not supported on rules that use one another")
            except ConstraintError as error:
                raise call.place.error(f"the attributes of {name!r}: {error}") from None
            rules[name] = rules[name]._replace(body=body)
    return Grammar(rules, grammar.start)


def _limited(grammar: Grammar, call: Call, lexicon: Lexicon) -> Expression:
    """The body of the grammar's start rule, within its attributes."""
    for name in sorted(call.options.keys() - {*_ENFORCED, *_CAPTURES}):
        raise ConstraintError(f"{name} is not supported")
    given = [name for name in _ENFORCED if name in call.options]
    if not given:
        return grammar.rules[grammar.start].body
    most_characters, most_tokens = (
        call.option(name, 0) if name in given else None for name in ("max_chars", "max_tokens")
    )
    bodies = simplify(grammar, lexicon)
    body = bodies[grammar.start]
    if END in bodies:
        raise ConstraintError(f"{given[0]} is not supported on a rule with an end-of-sequence token")
    if given == ["max_tokens"] and (tokens := _looped_tokens(grammar.start, bodies)):
        return Repeat(tokens, 0, most_tokens)
    if (whole := _term(body, lexicon)) is None:
        raise ConstraintError(f"{given[0]} is supported only on a rule with no nesting, token or other limit")

    term, character = whole, char_term([], lexicon, negated=True)
    text = lexicon.repeat(character, 0, None)
    if call.option("lazy", False):
        term = lexicon.subtract(term, lexicon.concat(term, character, text))
    if most_characters is None and most_tokens is None:
        return Lexeme(term, 1, True)
    term = lexicon.intersect(term, text)  # which marks the characters of strings as units too
    if most_tokens is None:
        if most_characters is not None and most_characters < lexicon.least_units(term):
            raise ConstraintError(f"the rule has no text within max_chars={most_characters}")
        return Embedded(lambda program, then: program.limited(term, then, most_units=most_characters))
    if not _may_end_anywhere(lexicon, term):
        raise ConstraintError("max_tokens is supported only on free text, which may end after any character")
    if most_characters is not None:
        term = lexicon.intersect(term, lexicon.repeat(character, 0, most_characters))
    return Embedded(lambda program, then: program.token_limited(term, then, most_tokens))


def _looped_tokens(name: str, bodies: dict[str, Expression]) -> Tokens | None:
    """`t`, if the rule is `t*` or `"" | t rule`, and `t` is one token."""
    match alternatives(bodies[name]):
        case [Repeat(item, 0, None)]:
            pass
        case [Lexeme(term), Sequence((item, Ref(last)))] if term == EMPTY and last == name:
            pass
        case _:
            return None
    while isinstance(item, Ref):  # every rule derives some text, so no chain of names is a circle
        item = bodies[item.name]
    return item if isinstance(item, Tokens) else None


def _term(expression: Expression, lexicon: Lexicon) -> Term | None:
    """The whole of a simplified body, which may have been left in several lexemes for speed."""
    if isinstance(expression, Literal):
        return lexicon.literal(expression.data)
    if isinstance(expression, Lexeme):
        return expression.term
    found = [_term(part, lexicon) for part in parts(expression)]
    terms = [term for term in found if term is not None]
    match expression:
        case _ if None in found:
            return None
        case Sequence():
            return lexicon.concat(*terms)
        case Choice():
            return lexicon.union(*terms)
        case Repeat(_, least, most):
            return lexicon.repeat(terms[0], least, most)
        case Separated():
            return lexicon.concat(terms[0], lexicon.repeat(lexicon.concat(terms[1], terms[0]), 0, None))
    return None


@per_lexicon
def _may_end_anywhere(lexicon: Lexicon, term: Term) -> bool:
    """Whether no start of one of the term's texts needs a further character. False if that is too costly."""
    heads = heads_of(lexicon, term, MOST_TOKEN_LIMITED_STATES)
    return heads is not None and not any(map(lexicon.least_units, heads))
