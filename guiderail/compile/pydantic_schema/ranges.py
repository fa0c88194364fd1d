"""Patterns for the texts that lie within bounds, which JSON Schema has keywords for only in a number."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

NOTHING = r"[^\s\S]"


def either(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(patterns) or NOTHING})"


def in_any_case(word: str) -> str:
    return "".join(f"[{letter}{letter.upper()}]" for letter in word)


def integers(low: int, high: int) -> str:
    """The numerals from `low` to `high`, without leading zeros."""
    negative = [f"-{either(_blocks(max(-high, 1), -low))}"] if low < 0 else []
    return either([*negative, *_blocks(max(low, 0), high)])


def _blocks(low: int, high: int) -> Iterator[str]:
    r"""Cut a range into the widest blocks that fit: 17 to 342 is `1[7-9]`, `[2-9]\d`, `[1-2]\d\d`, ..."""
    while low <= high:
        free = 0
        while low and low % 10 ** (free + 1) == 0 and low + 10 ** (free + 1) - 1 <= high:
            free += 1
        head, first = divmod(low // 10**free, 10)
        last = min(first + (high - low + 1) // 10**free - 1, 9)
        yield f"{head or ''}[{first}-{last}]" + r"\d" * free
        low += (last - first + 1) * 10**free


def starts_from(text: str) -> str:
    """How the texts start that sort at or after `text`, among those with digits in the same places.

    A text that stops before the end of a fraction counts as if zeros followed, so `text` must not end in
    such zeros: `.25` is `\\.(?:[3-9]|2(?:[6-9]|5))`.
    """
    pattern = ""
    for char in reversed(text):
        if char.isdigit() and char != "9":
            pattern = f"(?:[{int(char) + 1}-9]|{char}{pattern})"
        else:
            pattern = {".": r"\.", "T": "[Tt]"}.get(char, char) + pattern
    return pattern
