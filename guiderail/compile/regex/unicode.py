"""Unicode classes and case folding.

No table is shipped. Each class is found on first use by running an engine that knows it over one
string of all code points, which takes milliseconds and always agrees with that engine.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from functools import cache, lru_cache

import numpy as np

from guiderail.compile.regex.charsets import LAST_CODE_POINT, CharSet, from_ranges

_END_OF_SCRIPTS = 0x40000  # later planes hold no letter, digit or space
_END_OF_CASES = 0x20000
_PROPERTY_NAME = re.compile(r"[\w &.-]+(=[\w &.-]+)?", re.ASCII)


def _code_points(stop: int) -> str:
    return np.arange(stop, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


@cache
def shorthand(letter: str) -> CharSet:
    r"""`\d`, `\s` or `\w` as `re` has it."""
    runs = re.finditer(rf"\{letter}+", _code_points(_END_OF_SCRIPTS))
    return tuple((run.start(), run.end() - 1) for run in runs)


@lru_cache(maxsize=256)
def named_property(name: str) -> CharSet | None:
    r"""`\p{name}`: a category, script or binary property. None if there is no such name."""
    import regex

    if not _PROPERTY_NAME.fullmatch(name):
        return None
    try:
        runs = regex.finditer(rf"\p{{{name}}}+", _code_points(LAST_CODE_POINT + 1))
    except (regex.error, OverflowError):  # it reads a name such as "inf" as a number
        return None
    return tuple((run.start(), run.end() - 1) for run in runs)


@cache
def _cases() -> tuple[list[int], dict[int, list[int]]]:
    """The cased code points in order, and for each all those that `re` takes for the same letter."""
    text = _code_points(_END_OF_CASES)
    letters: dict[str, list[int]] = {}
    for start in range(0, len(text), 128):
        block = text[start : start + 128]
        if block.lower() != block or block.upper() != block:
            for char in block:
                letters.setdefault(char.lower()[0].upper(), []).append(ord(char))
    variants = {code: codes for codes in letters.values() if len(codes) > 1 for code in codes}
    return sorted(variants), variants


@lru_cache(maxsize=1024)
def ignoring_case(chars: CharSet) -> CharSet:
    """`chars` and their other cases."""
    cased, variants = _cases()
    ranges = list(chars)
    for low, high in chars:
        for code in cased[bisect_left(cased, low) : bisect_right(cased, high)]:
            ranges += [(variant, variant) for variant in variants[code]]
    return from_ranges(ranges)
