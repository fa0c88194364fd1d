"""What front ends remember for as long as a lexicon lives: their terms, and what each term stands for."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from guiderail.fsm.lexicon import Lexicon, Term

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Maker = Callable[Concatenate[Lexicon, _Arguments], _Result]


def per_lexicon(make: _Maker[_Arguments, _Result]) -> _Maker[_Arguments, _Result]:
    """Cache a function in its first argument. `functools.cache` would keep every lexicon alive for ever."""

    @wraps(make, updated=())
    def cached(lexicon: Lexicon, /, *args: _Arguments.args, **options: _Arguments.kwargs) -> Any:
        key = (make, args, *options.items()) if options else (make, args)
        return lexicon.memo.get(key, make, lexicon, *args, **options)

    return cached


class Pattern(str):
    """A name that is the source of a regex."""


class TermNames(NamedTuple):
    """What terms mean, for drawings. Each is entered by the code that makes it."""

    plain: dict[Term, object]  # terms of plain text, each described by the `str` of its entry
    json: dict[Term, object]  # the same for JSON values, and for strings without their quotes
    punctuation: dict[Term, str]  # without its whitespace
    quoted: dict[Term, Term]  # the body of each whole JSON string


@per_lexicon
def term_names(lexicon: Lexicon) -> TermNames:
    return TermNames({}, {}, {}, {})
