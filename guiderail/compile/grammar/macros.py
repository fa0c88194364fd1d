"""What XGrammar's macros mean, given their arguments."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

from guiderail.compile.free_text import token_by_name
from guiderail.compile.grammar.dispatch import free_texts
from guiderail.compile.grammar.macro_regex import regex_lexeme
from guiderail.compile.grammar.rules import (
    Expression,
    Lexeme,
    Literal,
    Place,
    Ref,
    Repeat,
    Separated,
    choice,
    sequence,
)
from guiderail.compile.grammar.substrings import substring_term
from guiderail.compile.grammar.tokens import none_of, one_of
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import Lexicon, Term

T = TypeVar("T")
Value = str | int | bool | Ref | tuple["Value", ...]

_KINDS = {str: "a string", int: "a whole number", bool: "true or false", Ref: "a rule", tuple: "a tuple"}


class Call(NamedTuple):
    """A macro with its arguments, or the attributes of a rule."""

    name: str
    place: Place
    values: list[Value]
    options: dict[str, Value]

    def option(self, name: str, default: T) -> T:
        """A named argument, which has the type of its default."""
        return expect(self.options.get(name, default), type(default), name)


def expect(value: object, kind: type[T], role: str) -> T:
    if type(value) is not kind:
        raise ConstraintError(f"{role} must be {_KINDS[kind]}, not {_KINDS[type(value)]}")
    return value


def expand(call: Call, lexicon: Lexicon) -> Expression:
    meaning, options = MACROS[call.name]
    try:
        for name in sorted(call.options.keys() - options):
            hint = f"; it has {' and '.join(options)}" if options else ""
            raise ConstraintError(f"there is no argument named {name!r}{hint}")
        return meaning(call, lexicon)
    except ConstraintError as error:
        raise call.place.error(f"{call.name}: {error}") from None


def _regex(call: Call, lexicon: Lexicon) -> Expression:
    if len(call.values) != 1:
        raise ConstraintError(f"it takes one pattern, not {len(call.values)}")
    pattern = expect(call.values[0], str, "the pattern")
    flags = set(call.option("flags", "s"))  # without this argument, `.` takes a line break too
    for flag in sorted(flags.difference("isu")):
        raise ConstraintError(f"the flag {flag!r} is not one of i, s and u")
    return regex_lexeme(lexicon, pattern, "".join(sorted(flags - {"u"})), call.option("json_string", False))


def _substring(call: Call, lexicon: Lexicon) -> Expression:
    chunks = [expect(value, str, "a chunk") for value in call.values]
    # With no weight it is joined to what follows. Alone, it could end after every byte of every token.
    return Lexeme(substring_term(lexicon, chunks), 0, True)


def _token(call: Call, lexicon: Lexicon) -> Expression:
    return one_of(_listed_tokens(call, lexicon), call.place, lexicon)


def _exclude_token(call: Call, lexicon: Lexicon) -> Expression:
    return none_of(_listed_tokens(call, lexicon), lexicon)


def _tag_dispatch(call: Call, lexicon: Lexicon) -> Expression:
    pairs = [(_word(tag, "a tag"), rule) for tag, rule in _pairs(call)]
    excluded = frozenset(_word(word, "an excluded word") for word in _excludes(call))
    for tag, _ in pairs:
        if tag.startswith(tuple(excluded)):
            raise ConstraintError(f"the tag {tag!r} starts with an excluded word")
    texts = free_texts(lexicon, frozenset(tag for tag, _ in pairs), excluded)
    spans: dict[Term, list[Expression]] = defaultdict(list)
    for tag, rule in pairs:
        spellings: list[Expression] = [Literal(tag.encode())]
        if (special := lexicon.vocabulary.special_tokens.get(tag)) is not None:
            spellings.append(one_of([special], call.place, lexicon))
        spans[texts.before[tag]].append(sequence([choice(spellings), rule]))

    last, loops = Lexeme(texts.last, 1, True), call.option("loop_after_dispatch", True)
    if not spans:
        return last
    if list(spans) == [texts.last]:
        span = choice(spans[texts.last])
        return Separated(last, span) if loops else sequence([last, Repeat(span, 0, 1)])
    turn = choice(sequence([Lexeme(text, 1, True), choice(group)]) for text, group in spans.items())
    return sequence([Repeat(turn, 0, None), last]) if loops else choice([turn, last])


def _token_tag_dispatch(call: Call, lexicon: Lexicon) -> Expression:
    pairs = [(_token_id(tag, lexicon), rule) for tag, rule in _pairs(call)]
    tags, excluded = {tag for tag, _ in pairs}, {_token_id(token, lexicon) for token in _excludes(call)}
    if tags & excluded:
        raise ConstraintError(f"token {min(tags & excluded)} is both a tag and excluded")
    other = none_of(tags | excluded, lexicon)
    span = choice(sequence([one_of([tag], call.place, lexicon), rule]) for tag, rule in pairs)
    if call.option("loop_after_dispatch", True) or not pairs:
        return Repeat(choice([other, span]), 0, None)
    return sequence([Repeat(other, 0, None), Repeat(span, 0, 1)])


def _pairs(call: Call) -> list[tuple[Value, Ref]]:
    for value in call.values:
        if not (isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Ref)):
            raise ConstraintError("each argument without a name must be a pair, (tag, rule)")
    return cast(list[tuple[Value, Ref]], call.values)


def _excludes(call: Call) -> tuple[Value, ...]:
    return call.option("excludes", ())


def _word(value: Value, role: str) -> str:
    if not (word := expect(value, str, role)):
        raise ConstraintError(f"{role} must not be empty")
    return word


def _listed_tokens(call: Call, lexicon: Lexicon) -> list[int]:
    if not call.values:
        raise ConstraintError("it takes at least one token id")
    return [_token_id(value, lexicon) for value in call.values]


def _token_id(value: Value, lexicon: Lexicon) -> int:
    return token_by_name(expect(value, int, "a token id"), lexicon.vocabulary)


# Each macro's meaning, and its named arguments.
MACROS: dict[str, tuple[Callable[[Call, Lexicon], Expression], tuple[str, ...]]] = {
    "ExcludeToken": (_exclude_token, ()),
    "Regex": (_regex, ("flags", "json_string")),
    "Substring": (_substring, ()),
    "TagDispatch": (_tag_dispatch, ("excludes", "loop_after_dispatch")),
    "Token": (_token, ()),
    "TokenTagDispatch": (_token_tag_dispatch, ("excludes", "loop_after_dispatch")),
}
