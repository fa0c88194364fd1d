"""llguidance's attributes of a rule, as in `notes[lazy, max_tokens=30]: /.*END/`."""

from __future__ import annotations

from dataclasses import replace

from guiderail.compile.grammar.lark.definitions import Definition, blamed
from guiderail.compile.grammar.lark.patterns import Patterns
from guiderail.compile.grammar.lark.syntax import Syntax, first_token
from guiderail.compile.grammar.readings import (
    Language,
    Lookahead,
    Reading,
    followed_by,
    starting_with,
    without,
)
from guiderail.compile.grammar.rules import Expression, Terminal, choice
from guiderail.compile.grammar.terminals import term_terminal
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Lexicon, Term

# Each with what it takes after "=". Captures change no text, so they are only checked.
_ATTRIBUTES = {
    "lazy": "nothing",
    "max_tokens": "a whole number",
    "stop": "a terminal",
    "suffix": "a terminal",
    "capture": "a string, or nothing",
    "stop_capture": "a string",
}
_LAZY = {"lazy", "stop", "suffix"}


def attributes_of(rule: Definition) -> dict[str, Syntax]:
    """Those that bear on the text, with their values."""
    given = {}
    for attribute in rule.attributes:
        name, *values = attribute.children
        if name not in _ATTRIBUTES:
            hint = (
                ": a mask cannot set it" if name == "temperature" else f"; there are {', '.join(_ATTRIBUTES)}"
            )
            raise rule.place_of(name).error(f"the attribute {str(name)!r} is not supported{hint}")
        value = values[0] if values else None
        if not any(kind in _ATTRIBUTES[name] for kind in _kinds_of(value)):
            raise rule.place_of(name).error(f"{name} takes {_ATTRIBUTES[name]}")
        if "capture" not in name and not (name in _LAZY and values and first_token(value) == '""'):
            given[str(name)] = value
    if given.keys() >= {"stop", "suffix"}:
        raise rule.place.error("a rule takes stop or suffix, not both")
    return given


def is_lazy(rule: Definition) -> bool:
    return not _LAZY.isdisjoint(attributes_of(rule))


def _kinds_of(value: Syntax) -> list[str]:
    if value is None:
        return ["nothing"]
    if isinstance(value, str):
        return ["a whole number"] * (value.isdigit() and len(value) < 10)
    return ["a terminal", "a string"] if first_token(value).type == "STRING" else ["a terminal"]


def attributed(rule: Definition, patterns: Patterns, lexicon: Lexicon) -> Expression:
    """A rule with attributes that bear on its text. Its body is read as a terminal."""
    given = attributes_of(rule)
    try:
        body = patterns.named(rule)
    except ConstraintError as error:
        cause = f"{error.cause}; with {' and '.join(given)}, the rule {rule.name!r} is a terminal"
        raise ConstraintError(cause, where=error.where, line=error.line, column=error.column) from None
    most_tokens = int(given["max_tokens"]) if "max_tokens" in given else None
    if not is_lazy(rule):
        return replace(body, most_tokens=most_tokens)
    marker = given.get("stop") or given.get("suffix")
    end = patterns.terminal(marker, rule) if marker else None
    with blamed(rule.place, rule.name):
        if body.sees_outside or (end and end.sees_outside):
            raise ConstraintError("a lookaround cannot see past a lazy terminal")
        ways = _lazy_ways(lexicon, body.lexeme.term, end.lexeme.term if end else None, "stop" in given)
    return choice(replace(way, most_tokens=most_tokens) for way in ways)


def _lazy_ways(lexicon: Lexicon, body: Term, end: Term | None, is_stop: bool) -> list[Terminal]:
    """The texts that end at the first match.

    llguidance would take a `stop` back out of the output, which a mask cannot. So the stop stays. If the
    rules go on with that same text, the one copy serves both.
    """
    whole = body if end is None else lexicon.concat(body, end)
    longer = starting_with(lexicon, lexicon.concat(whole, lexicon.byte_set(lexicon.alphabet)))
    first = replace(term_terminal(without(lexicon, whole, longer)), is_lazy=True)
    if end is None or not is_stop or lexicon.is_nullable(end):
        return [first]
    kept = Reading(first.lexeme.term, Lookahead(banned=end))
    before = Reading(without(lexicon, body, starting_with(lexicon, whole)), followed_by(lexicon, end))
    return [
        replace(first, language=Language(kept.term, (kept,))),
        replace(
            term_terminal(before.term),
            language=Language(before.term, (before,)),
            is_lazy=True,
            is_greedy=False,
        ),
    ]
