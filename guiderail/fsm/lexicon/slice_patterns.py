"""The patterns by which the vocabulary is sliced (see slices.py)."""

from __future__ import annotations

import string
from typing import Protocol

from guiderail.fsm.lexicon.terms import NOTHING

Term = int

# The UTF-8 of common letters beyond ASCII, all of which `\w` takes. Leaving one out costs only time.
_FOREIGN_LETTERS = (
    *("c3 80-96", "c3 98-b6", "c3 b8-bf", "c4-ca 80-bf", "e1 b8-bb 80-bf"),  # Latin
    *("ce 91-a1", "ce a3-bf", "cf 80-8e", "d0-d1 80-bf"),  # Greek and Cyrillic
    *("d8 a1-bf", "d9 81-8a", "d9 b1-bf", "da 80-bf", "db 80-93", "e0 b8 81-b0"),  # Arabic and Thai
    *("e3 81 81-bf", "e3 82 80-96", "e3 82 a1-bf", "e3 83 80-ba", "e3 83 bc"),  # kana
    *("e4 b8-bf 80-bf", "e5-e8 80-bf 80-bf", "e9 80-be 80-bf"),  # Han
    *("ea b0-bf 80-bf", "eb-ec 80-bf 80-bf", "ed 80-9d 80-bf"),  # Hangul
)


class _Terms(Protocol):
    def byte_set(self, members: int) -> Term: ...
    def concat(self, *parts: Term) -> Term: ...
    def union(self, *members: Term) -> Term: ...
    def subtract(self, first: Term, second: Term) -> Term: ...


def _spans(form: str) -> list[tuple[int, int]]:
    return [(int(span[:2], 16), int(span[-2:], 16) + 1) for span in form.split()]


def slice_table(lexicon: _Terms) -> list[int]:
    """The fields of each `slices.Slice`, narrowest first.

    The patterns follow how tokenizers form words (a space or a mark, and then letters) and the classes that
    regexes commonly tell apart. None has a quote, a backslash or an ASCII control, which JSON escapes.
    """

    def among(members: bytes | range) -> Term:
        return lexicon.byte_set(sum(1 << byte for byte in set(members)))

    def includes(wide: Term, narrow: Term) -> bool:
        return lexicon.subtract(narrow, wide) == NOTHING

    lower, upper = among(string.ascii_lowercase.encode()), among(string.ascii_uppercase.encode())
    letter, digit, space = lexicon.union(lower, upper), among(string.digits.encode()), among(b" ")
    visible = among(bytes(byte for byte in range(0x21, 0x7F) if byte not in b'"\\'))
    tail = among(range(0x80, 0xC0))
    # Unicode's spaces and line ends lie under the lead bytes C2, E1, E2, E3 and EF.
    never_space = lexicon.union(
        visible,
        lexicon.concat(among(range(0xC3, 0xE0)), tail),
        lexicon.concat(among(b"\xe0"), among(range(0xA0, 0xC0)), tail),
        lexicon.concat(among(b"\xe1"), among(range(0xB8, 0xBC)), tail),
        lexicon.concat(among(b"\xe3"), among(range(0x81, 0xC0)), tail),
        lexicon.concat(among(range(0xE4, 0xED)), tail, tail),
        lexicon.concat(among(b"\xed"), among(range(0x80, 0xA0)), tail),
    )
    forms = (lexicon.concat(*(among(range(*span)) for span in _spans(form))) for form in _FOREIGN_LETTERS)
    any_letter = lexicon.union(letter, *forms)
    spaced = lexicon.union(never_space, space)
    anything = lexicon.union(
        spaced, lexicon.concat(among(b"\xc2"), tail), lexicon.concat(among(b"\xe1\xe2\xe3\xef"), tail, tail)
    )
    patterns = [
        *((character, character) for character in (lower, upper, letter, digit)),
        (space, lower),
        *((among(bytes([mark])), letter) for mark in b" _.-/"),
        *(
            (lead, character)
            for character in (visible, any_letter, never_space)
            for lead in (character, space)
        ),
        (spaced, spaced),
        (anything, anything),
    ]
    patterns = [pattern for pattern in patterns if NOTHING not in pattern]
    fields: list[int] = []
    for index, pattern in enumerate(patterns):
        wider = [i for i in range(index + 1, len(patterns)) if all(map(includes, patterns[i], pattern))]
        fields += (*pattern, sum(1 << i for i in wider), 0, 0)
    return fields
