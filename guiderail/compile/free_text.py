"""Free text, and the tokens that end it: what grammars and structural tags both need."""

from __future__ import annotations

from collections.abc import Iterable

from guiderail.compile.finishing import mark_free_text
from guiderail.compile.memo import per_lexicon
from guiderail.compile.regex import char_term
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import EMPTY, Lexicon, Term
from guiderail.fsm.vocabulary import Vocabulary


def free_text(
    lexicon: Lexicon, excluded: Iterable[str], *, before: str = "", may_be_empty: bool = True
) -> Term:
    """UTF-8 text that holds no excluded word.

    `before` is the text that will come next. No word may start here and end there either: with "abc"
    excluded and "cd" to come, the text cannot end in "ab".
    """
    words = frozenset(excluded)
    starts = frozenset(
        word[:cut] for word in words for cut in range(1, len(word)) if before.startswith(word[cut:])
    )
    return _text_without(lexicon, words, starts, may_be_empty)


@per_lexicon
def _text_without(
    lexicon: Lexicon, words: frozenset[str], endings: frozenset[str], may_be_empty: bool
) -> Term:
    def any_of(texts: Iterable[str]) -> Term:
        # Spelled by characters, so that the first byte of each counts as a unit.
        spelled = [[char_term([(ord(char), ord(char))], lexicon) for char in text] for text in sorted(texts)]
        return lexicon.union(*(lexicon.concat(*characters) for characters in spelled))

    anything = lexicon.repeat(char_term([], lexicon, negated=True), 0, None)
    ending = lexicon.union(lexicon.concat(any_of(words), anything), any_of(endings))
    excluded = lexicon.union(lexicon.concat(anything, ending), *[EMPTY] * (not may_be_empty))
    return mark_free_text(lexicon, lexicon.subtract(anything, excluded))


def token_by_name(name: int | str, vocabulary: Vocabulary) -> int:
    """The id of a token given by id, by its name if it is special, or by its text."""
    if isinstance(name, int):
        if not 0 <= name < vocabulary.size:
            raise ConstraintError(f"there is no token {name} in this vocabulary of {vocabulary.size}")
        return name
    if name in vocabulary.special_tokens:
        return vocabulary.special_tokens[name]
    try:
        return vocabulary.tokens.index(name.encode())
    except ValueError:
        raise ConstraintError(f"{name!r} is not one token in this vocabulary") from None


def token_text(token: int, vocabulary: Vocabulary) -> list[str]:
    """The words to exclude so that free text neither holds a token nor spells it out of others."""
    data = vocabulary.tokens[token]
    if data is None:
        return [name for name, special in vocabulary.special_tokens.items() if special == token and name]
    try:
        return [data.decode()]
    except UnicodeDecodeError:
        raise ConstraintError(f"token {token} is part of a character, so text cannot exclude it") from None
