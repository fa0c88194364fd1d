"""Whether a text stops at the end of a sentence."""

from __future__ import annotations

from functools import cache

from guiderail.compile.processors.watchers import Watcher, term_watcher
from guiderail.compile.regex import regex_term
from guiderail.fsm.lexicon import Lexicon, Term
from guiderail.fsm.vocabulary import Vocabulary

_END = r"""(?:\n|[.!?…。！？।؟]["'”’»)\]」』*_]*)[ \t]*"""
_TITLE = r"Mr|Mrs|Ms|Dr|Prof|Sr|Jr|St|Mt|vs|Fig|cf|approx|e\.g|i\.e"
_INITIAL = r"[A-HJ-Z]"
_YEAR = r"(?:1\d|20)\d\d"


@cache
def sentence_watcher() -> Watcher:
    """A full stop more often goes on after a title or the like, an initial, or a number that is no year."""
    lexicon = Lexicon(Vocabulary([*(bytes([byte]) for byte in range(256)), None], [256]))
    anything = lexicon.any_bytes()

    def term(pattern: str) -> Term:
        return regex_term(pattern, lexicon)

    def ending_in(pattern: str) -> Term:
        return lexicon.concat(anything, term(pattern))

    def not_after(pattern: str, then: Term) -> Term:
        return lexicon.concat(lexicon.subtract(anything, ending_in(pattern)), then)

    goes_on = lexicon.union(
        not_after(r"\w", term(_TITLE)),
        term(_INITIAL),
        ending_in(rf"[\s.(]{_INITIAL}|\s[ei]"),
        not_after(r"\d", lexicon.subtract(term(r"\d+"), term(_YEAR))),
    )
    return term_watcher(
        lexicon, lexicon.subtract(ending_in(_END), lexicon.concat(goes_on, term(r"\.[ \t]*")))
    )


def ends_sentence(text: bytes) -> bool:
    watcher = sentence_watcher()
    return watcher.after(0, text) >= watcher.first_match
