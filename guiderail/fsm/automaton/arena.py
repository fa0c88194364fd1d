"""The memory of one machine: its program, and the states and masks found so far.

A state is a set of *threads*, as in Thompson's NFA simulation. A thread is a node of the program, what is
left to match of that node, and a *stack*.

Stacks form a graph. All the calls made at one point of the text are the *edges* of one *frame*, as in an
Earley set, and a stack is a frame together with the rule that will return to it. At the start of
`sum = sum "+" "1" | "1"`, called from the top, the frame has two edges:

    when `sum` returns, go on at the end of the text, on the stack BOTTOM
    when `sum` returns, go on at "+", on the stack (this frame, `sum`)

So a rule called from several places at once is matched once, and left recursion is an edge within a frame.
Frames and states are interned. A text that comes back to a situation that the machine has seen finds its
mask ready, however long it has grown.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.fsm.automaton.excluded import Words
from guiderail.fsm.lexicon.reach import Shared
from guiderail.fsm.native import Alias, Int16, Int32, Ref, Struct, UInt8, Vec, inline
from guiderail.fsm.native.tables import Interner, Map, Pair, Worklist

# States with fixed numbers. One comparison, `state <= DEAD`, finds both that need attention.
PENDING = -1  # no state: a lazy node must be expanded first, and the call repeated
DEAD = 0
FINISHED = 1  # after EOS
START = 2

# The stack of the outermost rule. A frame has no number until all its edges are known, so within it the
# negative number -rule stands for the stack (this frame, rule).
BOTTOM = 0

NO_CAPTURE = 0  # the empty text
UNKNOWN_CAPTURE = -1  # a mask is computed for all tokens at once, and each would capture another text


class Instruction(Struct):
    """A node as `Program` writes it. Each of its three operands has a name for every use."""

    operation: Int32
    then: Int32

    head: Int32  # what a thread starts with (see `Thread.head`)
    other: Alias  # a fork's second branch
    rule: Alias  # of a call or a repeat
    extra_cost: Alias  # of a lazy node, beyond that of its outline

    most_units: Int32  # of a lexeme or a capture
    most_tokens: Alias  # of a token-limited lexeme
    most: Alias  # of a repeat

    word_list: Int32  # of a lexeme or a capture, as written: a place in `Arena.word_lists`
    excluded: Alias  # the same words once loaded: a set in `Arena.words`
    least: Alias  # of a repeat


class NodeInfo(Struct):
    """What is worked out about a node when it is loaded (see loading.py)."""

    length: Int32  # bytes in a short text of the node by itself, the rule that it calls aside
    distance: Int32  # bytes in a short text from here to the rule's end, or INFINITE_COST
    best: Int32  # of a fork: the branch that this text takes
    needs_capture: UInt8  # whether a lazy node ahead may need the captured text
    # Scratch.
    is_queued: UInt8
    last_user: Int32  # in `Arena.users`; 0 for none
    last_seen: Int32  # in `Arena.seen` (see `closure.latest_seen`)


class Thread(NamedTuple):
    """One way to go on. A token-limited lexeme never holds a capture, so the two share `register`."""

    node: int
    head: int  # what is left of the node: a lexeme's term, a place in the texts, or a token's id
    units_left: int  # that the lexeme may still take
    excluded: int  # the set of excluded words that the lexeme's text could still become
    register: int  # read as `capture_of` or `token_count_of`; tables/counting.py has `_is_in_run`
    stack: int


class Item(NamedTuple):
    """A thread that has yet to enter its node."""

    node: int
    capture: int
    repeats: int  # at a repeat: how many texts of its rule have been matched
    stack: int


class Edge(NamedTuple):
    """When `rule` returns, go on with the item that the other fields make."""

    rule: int
    node: int
    repeats: int
    stack: int


class State(Struct):
    """`mask`, `cost`, `worst` and `first_byte` are MISSING until they are computed."""

    first_thread: Int32
    threads_end: Int32
    mask: Int32  # in `Arena.masks`
    cost: Int32  # tokens in the planned ending
    worst: Int32  # no allowed token leads to a state that costs more
    first_byte: Int16  # the only byte that it takes, or ANY_BYTE or NO_BYTE
    is_accepting: UInt8


class Mask(NamedTuple):
    """Usually a shared row and a few dozen integers, rather than 16 KB."""

    row: int  # a token set that is a row, or NO_TOKENS
    start: int  # from here in `Arena.entries`: tokens to allow, and ~set for each token set to allow
    forbidden: int  # from here: tokens to take out again
    end: int


class Position(Struct):
    """A point on the planned path to a rule's end (see finishing.py)."""

    node: Int32
    byte: Int32  # the next one; MISSING at a boundary, which no planned token spans
    next: Int32  # the position after that byte
    unplanned_bytes: Alias  # at a boundary: the length of a lexeme that is too long to plan
    cost: Int32  # tokens to the rule's end, or MISSING
    token: Int32  # the first of them, or MISSING


class Rechecks(NamedTuple):
    """The tokens that one thread's excluded words may affect (see rechecks.py)."""

    start: int  # in `Arena.recheck_tokens`
    end: int
    length: int  # no token that follows a word leaves more bytes than this to the lexeme's end


class Arena(Struct):
    shared: Ref[Shared]
    # The program.
    code: Vec[Instruction]
    info: Vec[NodeInfo]
    words: Words
    word_lists: Vec[Int32]
    end_tokens: Vec[Int32]
    passed_tokens: int  # a set of special tokens that change no state
    has_lazy_nodes: int
    has_token_limits: int
    has_token_nodes: int
    checks_spelling: int  # some byte has no token of its own, so a token is allowed only if a plan follows it
    expansions: Map  # (lazy node, capture) -> node
    next_check: int  # the number of states at which `advance` next returns HAS_GROWN
    wanted_node: int  # the expansion for which PENDING was last returned
    wanted_capture: int
    # States.
    states: Vec[State]
    threads: Vec[Thread]
    state_interner: Interner
    edges: Vec[Edge]
    frame_interner: Interner
    stacks: Vec[Pair]  # (frame, rule)
    stack_ids: Map
    captures: Vec[Pair]  # (the capture before, one more byte)
    capture_ids: Map
    entered: Map  # item -> state
    advanced: Map  # (state, token) -> state, for states with many threads
    # Masks.
    masks: Vec[Mask]
    entries: Vec[Int32]
    tight_masks: Map  # (state, budget) -> mask
    rechecks: Vec[Rechecks]
    recheck_ids: Map
    recheck_tokens: Vec[Int32]
    # Planned endings.
    positions: Vec[Position]
    position_ids: Map
    edge_costs: Vec[Int32]  # beside `edges`: tokens from the return to the end of the text
    costed_frames: int
    # Scratch for loading.
    users: Vec[Pair]  # a linked list per node: (a node that leads to it, the previous entry)
    queue: Vec[Int32]
    # Scratch for stepping.
    current: Vec[Thread]  # the threads in the middle of a token
    items: Vec[Item]  # for `close` to follow
    followed: Vec[Item]  # by `close` so far, beside `seen`
    by_id: Vec[Item]  # what follows the token nodes that take the token being fed
    seen: Vec[Pair]  # a linked list per node: (that node, the previous entry)
    # Scratch for the mask being computed.
    visits: Worklist  # (state, trie node)
    row: int
    added_sets: Map
    to_recheck: Vec[Int32]
    worst: int  # the highest cost that has been compared with the budget
    trail: Vec[Thread]  # the walk along excluded words
    trail_subtries: Vec[Int32]  # beside `trail`
    # Scratch for planning.
    unplanned: Vec[Int32]  # a stack of positions


@inline
def threads_of(arena: Arena, state: int) -> range:
    """Indices into `arena.threads`."""
    return range(arena.states[state].first_thread, arena.states[state].threads_end)


@inline
def capture_of(thread: Thread) -> int:
    """The text that a thread has captured, or carries to a lazy node, as an index into `Arena.captures`."""
    return thread.register


@inline
def token_count_of(thread: Thread) -> tuple[int, int]:
    """Of a token-limited lexeme: the tokens that have ended in it, and 1 if it has a byte of the next."""
    return thread.register >> 1, thread.register & 1
