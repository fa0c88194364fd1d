"""Captured texts, as a tree in which each text is the one before and one more byte.

A mask tries many tokens after one text, so a text must be extended without being copied. To be read from its
start it has *jumps*, Myers's skew-binary pointers: any earlier text is reached in logarithmic time.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.fsm.automaton.program import END_OF_TEXT
from guiderail.fsm.native import Struct, Vec, kernel
from guiderail.fsm.native.tables import Map, put

NO_CAPTURE = 0  # the empty text
UNKNOWN_CAPTURE = -1  # a mask is computed for all tokens at once, and each would capture another text


class Capture(NamedTuple):
    previous: int
    byte: int
    length: int
    jump: int


class Captures(Struct):
    all: Vec[Capture]
    ids: Map


@kernel
def extended(captures: Captures, previous: int, byte: int) -> int:
    """The capture that has one more byte."""
    texts = captures.all
    capture = put(captures.ids, previous, byte, 0, 0, len(texts))
    if capture == len(texts):
        last = texts[previous]
        near = texts[last.jump]
        are_equal_jumps = last.length - near.length == near.length - texts[near.jump].length
        texts.append(Capture(previous, byte, last.length + 1, near.jump if are_equal_jumps else previous))
    return capture


@kernel
def captured_byte(captures: Captures, capture: int, place: int) -> int:
    """END_OF_TEXT past the end."""
    texts = captures.all
    text = texts[capture]
    if place >= text.length:
        return END_OF_TEXT
    while text.length > place + 1:
        text = texts[text.jump if texts[text.jump].length > place else text.previous]
    return text.byte
