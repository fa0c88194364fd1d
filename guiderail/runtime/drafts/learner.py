"""The memory of a drafter."""

from __future__ import annotations

from guiderail.fsm.native import Int32, Struct, Vec
from guiderail.fsm.native.tables import Pair
from guiderail.runtime.drafts.habits import Habits

# A *symbol* is a byte, or one of these.
OTHER = 256  # whatever the constraint leaves free, or the end of the text
BY_ID = 257  # plus the id of a token that the constraint names


class Notes(Struct):
    """What a drafter knows of the text of one sequence. All zeros stand for the empty text."""

    machine: int  # a hash of its program
    containers: int  # four bits for each open bracket, the innermost lowest (see layout.py)
    depth: Int32  # of those whose items are on lines of their own
    last: Int32  # the `class_of` the last symbol, gaps aside
    is_free: Int32  # whether the last symbol was OTHER
    colon: Int32  # the shape of the last gap after a colon, plus one
    indent: Int32  # bytes for each level of depth, plus one; negative for tabs, and 0 until it is seen
    skips: Int32  # how recently optional keys were left out
    # The gap so far.
    breaks: Int32
    blanks: Int32  # since the last line break
    has_tab: Int32
    is_odd: Int32  # whether it has a carriage return, or blanks before a line break
    is_optional: Int32  # whether the constraint left it to the model


class Way(Struct):
    """A symbol that the constraint itself offers next."""

    symbol: Int32
    kind: Int32  # a byte, or one of those in ways.py
    threads: Int32  # that take it
    is_mark: Int32  # whether it is punctuation, and no byte within a word
    chance: float


class Learner(Struct):
    habits: Habits
    notes: Vec[Notes]  # beside the steps of the slot table; NO_STEP has those of the latest empty text
    indent: int  # the latest `Notes.indent` of any sequence
    is_indent_steady: int  # whether the one before was the same
    # The ways from the current threads (see `ways.find_ways`).
    ways: Vec[Way]
    way_of_byte: Vec[Int32]  # an index into `ways`, which is valid only if that way has the byte
    place: int  # a hash of the threads that have them
    situation: int  # a hash of their kinds
    free_thread: int  # one that takes free text, as an index into `Arena.current`; or MISSING
    frame: int  # that `last_member` is for, or MISSING
    last_member: int
    may_pad: int  # whether a gap may go on with a space or a tab
    may_break: int  # or with a line break
    # Scratch.
    trial: Vec[Notes]  # after the drafts so far, and after the symbols that are guessed from there
    chance: float  # that those are right
    least_chance: float
    recent: Vec[Int32]  # the sequence's last tokens, and those drafts
    unread: Vec[Pair]  # (a step, the state after it), the last first
    given: Vec[Int32]
    bits: Vec[Int32]
