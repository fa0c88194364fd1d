"""llguidance's `%llguidance`, `%regex` and `%json`, and its tokens."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from guiderail.compile import fields
from guiderail.compile.free_text import token_by_name
from guiderail.compile.grammar.lark.definitions import blamed
from guiderail.compile.grammar.lark.syntax import Syntax, place_of
from guiderail.compile.grammar.rules import Embedded, Expression, Tokens
from guiderail.compile.grammar.substrings import split_words, substring_term
from guiderail.compile.grammar.tokens import among, none_of, one_of
from guiderail.compile.json_schema import lower_schema
from guiderail.compile.params import GuidedDecodingParams
from guiderail.compile.regex.charsets import difference, from_ranges
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.program import Node, Program
from guiderail.fsm.lexicon import Lexicon, Term
from guiderail.limits import MOST_GRAMMAR_DIGITS

_OPTIONS = dict.fromkeys(
    ("no_forcing", "allow_initial_skip", "ignore_once", "allow_invalid_utf8"), fields.flag
)
_SUBSTRINGS = {
    "substring_chars": lambda value: list(fields.text(value)),
    "substring_words": lambda value: split_words(fields.text(value)),
    "substring_chunks": fields.list_of(fields.text),
}
_LAYOUT = {
    **dict.fromkeys(("item_separator", "key_separator"), fields.text),
    **dict.fromkeys(("whitespace_flexible", "lenient", "coerce_one_of"), fields.flag),
    "whitespace_pattern": fields.optional(fields.text),
}
_IDS = re.compile(f"([0-9]{{1,{MOST_GRAMMAR_DIGITS}}})(?:-([0-9]{{1,{MOST_GRAMMAR_DIGITS}}}))?")


def _record(value: Any, readers: Mapping[str, fields.Reader]) -> dict[str, Any]:
    try:
        return fields.record(value, readers, partial=True)
    except ValueError as error:
        raise ConstraintError(str(error)) from None


def options_of(tokens: Iterable[Syntax]) -> dict[str, bool]:
    """What all of a grammar's `%llguidance` say together."""
    options = {}
    for token in tokens:
        with blamed(place_of(token), "%llguidance"):
            options.update(_record(fields.from_json(token), _OPTIONS))
            if options.get("allow_invalid_utf8"):
                raise ConstraintError("allow_invalid_utf8 is not supported")
    return options


def substrings(token: Syntax, lexicon: Lexicon) -> Term:
    with blamed(place_of(token), "%regex"):
        given = list(_record(fields.from_json(token), _SUBSTRINGS).values())
        if len(given) != 1:
            raise ConstraintError(f"give exactly one of {', '.join(_SUBSTRINGS)}")
        if fields.has_surrogate("".join(given[0])):
            raise ConstraintError("the text holds half of a surrogate pair")
        return substring_term(lexicon, given[0])


def inline_json(token: Syntax, options: GuidedDecodingParams) -> Embedded:
    with blamed(place_of(token), "%json"):
        schema = fields.from_json(token, is_schema=True)
        if isinstance(schema, dict) and "x-guidance" in schema:
            options = _with_layout(options, _record(schema["x-guidance"], _LAYOUT))

    def lower(program: Program, then: Node) -> Node:
        with blamed(place_of(token), "%json"):
            return lower_schema(str(token), program, then, options)

    return Embedded(lower)


def _with_layout(options: GuidedDecodingParams, given: dict[str, Any]) -> GuidedDecodingParams:
    """The options with a schema's `x-guidance`. `oneOf` is always enforced, so it needs no coercing."""
    options = replace(options, lenient=given.get("lenient", options.lenient), backend=None)
    separators = given.get("item_separator", ","), given.get("key_separator", ":")
    gap = given.get("whitespace_pattern")
    if gap is None and given.get("whitespace_flexible", True):
        if [mark.strip() for mark in separators] == [",", ":"]:
            return options
    elif separators == (",", ":"):
        gap = "" if gap is None else f"(?:{gap})?"
        return replace(options, whitespace_pattern=gap, disable_any_whitespace=False)
    elif separators == (", ", ": ") and gap is None:
        return replace(options, whitespace_pattern=None, disable_any_whitespace=True)
    raise ConstraintError(f"x-guidance: the separators {separators} are not supported with this whitespace")


def tokens_of(token: Syntax, lexicon: Lexicon) -> Expression:
    """`<name>`, `<[*]>`, or ids such as `<[5,10-20]>`, perhaps after a `^`."""
    place, vocabulary = place_of(token), lexicon.vocabulary
    with blamed(place, token):
        if not (token.startswith("<[") and token.endswith("]>")):
            return one_of([token_by_name(str(token), vocabulary)], place, lexicon)
        if token == "<[*]>":
            return none_of([], lexicon)
        ranges = []
        for part in filter(None, token[2:-2].removeprefix("^").split(",")):
            found = _IDS.fullmatch(part)
            if found is None or int(found[1]) > int(found[2] or found[1]):
                raise ConstraintError(f"{part!r} is not an id, nor two in order such as 10-20")
            ranges.append((int(found[1]), token_by_name(int(found[2] or found[1]), vocabulary)))
        if not ranges:
            raise ConstraintError("it lists no id")
        ids = from_ranges(ranges)
        return (
            Tokens(difference(none_of([], lexicon).ranges, ids))
            if token[2] == "^"
            else among(ids, place, lexicon)
        )
