"""The memory of one machine: its program, and the states and masks found so far.

A state is a set of *threads*, as in Thompson's NFA simulation. A thread is a place in the program, what
is left of the lexeme there, and a *stack*. Stacks form a graph: all the calls made at one point of the
text are the edges of one *frame*, as in an Earley set, and a stack is a frame and the rule that will
return to it. A rule called from several places at once is thus matched once, and left recursion is an
edge within a frame. Frames and states are interned, so a text that comes back to a situation that the
machine has seen finds its mask ready, however long it has grown.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.fsm.automaton.words import Words
from guiderail.fsm.lexicon.reach import Shared
from guiderail.fsm.lexicon.terms import Pair
from guiderail.fsm.native import Int16, Int32, Ref, Struct, UInt8, Vec
from guiderail.fsm.native.tables import Map, Runs

# States with fixed numbers. One comparison, `state <= DEAD`, finds both that need attention.
PENDING = -1  # no state: a lazy node must be expanded first, and the call repeated
DEAD = 0
FINISHED = 1  # after EOS
START = 2

BOTTOM = 0  # the stack of the outermost rule. In a frame being made, -rule stands for (that frame, rule).
UNKNOWN_CAPTURE = -1  # while a mask is computed, for all tokens at once


class Instruction(NamedTuple):
    """A node as `Program` writes it."""

    operation: int
    then: int
    first: int
    second: int
    third: int


class Note(Struct):
    """What is worked out about a node when it is loaded."""

    distance: Int32  # bytes in a short text from here to the rule's end, or NEVER
    best: Int32  # of a fork: the branch that this text takes
    last_seen: Int32  # scratch: its latest entry in `seen`, if that entry is about this node
    carries: UInt8  # whether a captured text may be needed by a lazy node ahead
    is_queued: UInt8  # scratch


class Thread(NamedTuple):
    node: int
    head: int  # a term, or a place in the texts
    room: int  # units that the lexeme may still take
    barred: int  # a set of words
    register: int  # a captured text, or the tokens that a token-limited lexeme has taken
    stack: int


class Item(NamedTuple):
    """A thread that has yet to enter its node."""

    node: int
    register: int  # a captured text, or a repeat's count
    stack: int


class Edge(NamedTuple):
    """When `rule` returns, go on with the item that the other fields make."""

    rule: int
    node: int
    register: int
    stack: int


class State(Struct):
    first_thread: Int32
    threads_end: Int32
    mask: Int32  # in `masks`, or MISSING
    cost: Int32  # tokens in the planned ending, or MISSING
    worst: Int32  # no allowed token leads to a state that costs more; or MISSING
    first_byte: Int16  # the only one that it takes, ANY_BYTE or NO_BYTE; or MISSING
    is_accepting: UInt8


class Mask(NamedTuple):
    """Usually a shared row and a few dozen integers, rather than 16 KB."""

    row: int  # a token set that is a row, or NO_TOKENS
    start: int  # from here in `entries`: tokens to allow, and the complements of sets to merge
    forbidden: int  # from here, tokens to take out again
    end: int


class Position(Struct):
    """A point on the planned way to a rule's end (see finishing.py)."""

    node: Int32
    byte: Int32  # the next one, or MISSING where no token of the plan may span
    next: Int32  # the position after it; or the length of a lexeme too long to walk
    cost: Int32  # tokens to the rule's end, or MISSING
    token: Int32  # the first of them, or MISSING


class Arena(Struct):
    shared: Ref[Shared]
    # The program.
    code: Vec[Instruction]
    notes: Vec[Note]
    words: Words
    word_lists: Vec[Int32]
    end_tokens: Vec[Int32]
    passed_tokens: int  # a set of special tokens that change no state
    has_lazy_nodes: int
    has_token_limits: int
    has_token_nodes: int
    checks_spelling: int  # some byte has no token of its own, so a token is allowed only if a plan follows it
    expansions: Map  # (lazy node, captured text) -> node
    next_check: int  # the number of states at which `advance` next returns HAS_GROWN
    wanted_node: int  # why PENDING was last returned
    wanted_capture: int
    # States.
    states: Vec[State]
    threads: Vec[Thread]
    state_runs: Runs
    edges: Vec[Edge]
    frame_runs: Runs
    stacks: Vec[Pair]  # (frame, rule)
    stack_ids: Map
    captures: Vec[Pair]  # (the text before, a byte); the first is the empty text
    capture_ids: Map
    entered: Map  # item -> state
    advanced: Map  # (state, token) -> state, for states with many threads
    # Masks.
    masks: Vec[Mask]
    entries: Vec[Int32]
    tight_masks: Map  # (state, budget)
    doubts: Vec[Int32]
    doubt_lists: Map
    # Planned endings.
    positions: Vec[Position]
    position_ids: Map
    edge_costs: Vec[Int32]
    costed_frames: int
    # Scratch.
    current: Vec[Thread]
    items: Vec[Item]
    by_id: Vec[Item]
    seen: Vec[Item]
    seen_before: Vec[Int32]
    visits: Vec[Pair]  # (state, trie node)
    visited: Map
    trail: Vec[Thread]
    suspects: Vec[Int32]
    unplanned: Vec[Int32]
    last_user: Vec[Int32]
    users: Vec[Pair]  # (a node that leads to this one, the previous such entry)
    worst: int
    row: int
