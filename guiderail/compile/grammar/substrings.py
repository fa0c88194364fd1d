"""Every run of consecutive chunks of a text, which is how a grammar asks for a verbatim quote.

A union of the suffixes would start with one reading for each chunk of the text. The *suffix automaton*
(Blumer et al., 1985) is deterministic instead, has under two states and three edges for each chunk, and is
built in linear time. Its paths from the start spell exactly the runs, so every state accepts.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from itertools import accumulate, pairwise

from guiderail.compile.memo import per_lexicon
from guiderail.fsm.lexicon import NOTHING, Lexicon, Term

_WORD, _SPACE = r"\p{Alphabetic}\p{N}_", r"\p{White_Space}"
_RUN = rf"[{_WORD}]+|{_SPACE}+|[^{_WORD}{_SPACE}]+"


def split_words(text: str) -> list[str]:
    """The runs of word characters, of whitespace and of all else, as llguidance's `substring_words` cuts."""
    import regex

    return list(regex.findall(_RUN, text))


def substring_term(lexicon: Lexicon, chunks: Sequence[str]) -> Term:
    """Every `"".join(chunks[n:m])`, the empty text included. No text holds a chunk with a lone surrogate."""
    # One string and the chunks' lengths make a far smaller key than the chunks would.
    lengths = [len(chunk) for chunk in chunks if chunk]
    return _substrings(lexicon, "".join(chunks), array("I", lengths).tobytes())


@per_lexicon
def _substrings(lexicon: Lexicon, text: str, lengths: bytes) -> Term:
    chunks = [text[start:end] for start, end in pairwise(accumulate(array("I", lengths), initial=0))]
    labels = {chunk: _spelled(lexicon, chunk) for chunk in dict.fromkeys(chunks)}
    return lexicon.accepting_automaton(_suffix_automaton([labels[chunk] for chunk in chunks]))


def _spelled(lexicon: Lexicon, chunk: str) -> Term:
    """A chunk's bytes, with the first of each character marked as a unit."""
    try:
        data = chunk.encode()
    except UnicodeEncodeError:
        return NOTHING
    return lexicon.concat(*[lexicon.byte_set(1 << byte, unit=byte & 0xC0 != 0x80) for byte in data])


def _suffix_automaton(symbols: list[Term]) -> list[dict[Term, int]]:
    """The edges of each state. A state stands for the runs that end at the same places in the text."""
    edges: list[dict[Term, int]] = [{}]
    longest = [0]  # the length of each state's longest run
    links = [-1]  # the state of the longest suffix of that run which also ends elsewhere
    whole = 0  # the state of all the text so far
    for symbol in symbols:
        state, whole = whole, len(edges)
        edges.append({})
        longest.append(longest[state] + 1)
        links.append(0)
        while state >= 0 and symbol not in edges[state]:
            edges[state][symbol] = whole
            state = links[state]
        if state < 0:
            continue
        target = links[whole] = edges[state][symbol]
        if longest[target] > longest[state] + 1:  # only the shorter of its runs end here, so they split off
            shorter = len(edges)
            edges.append(edges[target].copy())
            longest.append(longest[state] + 1)
            links.append(links[target])
            links[target] = links[whole] = shorter
            while state >= 0 and edges[state][symbol] == target:
                edges[state][symbol] = shorter
                state = links[state]
    return edges
