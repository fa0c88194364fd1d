"""Whether a text stops at the end of a sentence, judged from its last few bytes alone."""

from __future__ import annotations

import re

_CLOSERS = r"""["'”’»)\]」』*_]*"""
_END = re.compile(rf"(?:\n|[.!?…。！？।؟]{_CLOSERS})[ \t]*\Z")
# A full stop that more often goes on: after a title or the like, an initial, or a number that is no year.
_NO_END = re.compile(
    r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|Sr|Jr|St|Mt|vs|Fig|cf|approx|e\.g|i\.e)"
    r"|(?:^|[\s.(])[A-HJ-Z]|\s[ei]|(?<!\d)(?!(?:1\d|20)\d\d\.)\d+)\.\Z"
)


def ends_sentence(tail: bytes) -> bool:
    text = tail[-32:].decode(errors="replace")
    return _END.search(text) is not None and _NO_END.search(text.rstrip(" \t")) is None
