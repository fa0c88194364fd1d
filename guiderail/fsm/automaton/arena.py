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

from guiderail.fsm.automaton.costs import INFINITE_COST
from guiderail.fsm.automaton.excluded import Words
from guiderail.fsm.lexicon.shared import Shared
from guiderail.fsm.native import Alias, Int16, Int32, Ref, Struct, UInt8, Vec, inline
from guiderail.fsm.native.tables import Interner, Map, Pair, Worklist

# States with fixed numbers. One comparison, `state <= DEAD`, finds all that need attention.
PENDING = -1  # no state: a lazy node must be expanded first, and the call repeated
FAILED = -4  # no state or mask: the step passed `Limits.step_work`, or the tables are spoilt (see bounds.py)
DEAD = 0
FINISHED = 1  # after EOS
START = 2

# The stack of the outermost rule. A frame has no number until all its edges are known, so within it the
# negative number -rule stands for the stack (this frame, rule).
BOTTOM = 0


class Instruction(Struct):
    """A node as `Program` writes it. Each of its three operands has a name for every use."""

    operation: Int32
    then: Int32

    head: Int32  # what a thread starts with (see `Thread.head`)
    other: Alias  # a fork's second branch
    rule: Alias  # of a call or a repeat
    extra_cost: Alias  # of a lazy node, beyond that of its outline
    choices: Alias  # of members or unique items: a place in `Arena.lists`
    group: Alias  # of a member or an OP_AGAIN: the node of the members or unique items
    tag: Alias  # of an item

    most_units: Int32  # of a lexeme or a capture
    most_tokens: Alias  # of a token-limited lexeme
    most: Alias  # of a repeat or unique items
    number: Alias  # of a member
    is_string_body: Alias  # of an item
    last_token: Alias  # of a range of tokens
    is_shunned: Alias  # of a terminal

    word_list: Int32  # of a lexeme or a capture, as written: a place in `Arena.lists`
    excluded: Alias  # the same words once loaded: a set in `Arena.words`
    least: Alias  # of a repeat or unique items
    is_required: Alias  # of a member
    is_greedy: Alias  # of a terminal


class NodeInfo(Struct):
    """What is worked out about a node when it is loaded (see loading.py)."""

    length: Int32  # bytes in a short text of the node by itself, the rule that it calls aside
    distance: Int32  # bytes in a short text from here to the rule's end, or INFINITE_COST
    best: Int32  # of a fork, members or unique items: the choice that this text takes
    needs_capture: UInt8  # whether a lazy node or an item ahead may need the captured text
    padding_charge: UInt8  # plus one; 0 until it is needed (see padding.py)
    # Scratch.
    is_queued: UInt8
    last_user: Int32  # in `Arena.users`; 0 for none
    last_seen: Int32  # in `Arena.seen` (see `closure.latest_seen`)


class Care(NamedTuple):
    """What a careful automaton knows of a node (see compile/care.py)."""

    role: int
    reserve: int  # tokens that a planned ending adds when it leaves this node


class Thread(NamedTuple):
    """One way to go on. A token-limited lexeme never holds a capture, so the two share `register`."""

    node: int
    head: int  # what is left of the node: a lexeme's term, a place in the texts, or the first token's id
    units_left: int  # that the lexeme may still take
    excluded: int  # the set of excluded words that the lexeme's text could still become
    register: int  # read as `capture_of` or `token_count_of`; tables/counting.py has `_is_in_run`
    stack: int


class Item(NamedTuple):
    """A thread that has yet to enter its node."""

    node: int
    capture: int
    history: int  # of a loop: a repeat's count, a set of members, or a `Memory` of unique items; else 0
    stack: int


class Edge(NamedTuple):
    """When `rule` returns, go on with the item that the other fields make."""

    rule: int
    node: int
    history: int
    stack: int


class State(Struct):
    """`mask`, `cost`, `worst` and `first_byte` are MISSING until they are computed."""

    first_thread: Int32
    threads_end: Int32
    mask: Int32  # in `Arena.masks`
    cost: Int32  # tokens in the planned ending
    worst: Int32  # no allowed token leads to a state that costs more
    spent: Int32  # the work of the calls that have paused while computing a mask
    last_token: Int32  # the last that it took, or MISSING; most states see only one
    last_successor: Int32
    first_byte: Int16  # the only byte that it takes, or ANY_BYTE or NO_BYTE
    is_accepting: UInt8


class Mask(NamedTuple):
    """Usually a shared row and a few dozen integers, rather than 16 KB."""

    row: int  # a token set that is a row, or NO_TOKENS
    start: int  # from here in `Arena.entries`: tokens to allow, and ~set for each token set to allow
    forbidden: int  # from here: tokens to take out again
    end: int
    is_narrowed: int  # whether it lacks tokens because it passed `Limits.step_work`


class Memory(NamedTuple):
    """The unique items so far (see unique.py)."""

    again: int  # their OP_AGAIN node
    seen: int  # their signatures, as a set of excluded words
    count: int  # type: ignore[assignment]


class Samples(Struct):
    """The shortest signatures of one kind of item, which are found one by one."""

    seen: Int32
    count: Int32
    is_exhausted: Int32


class Probe(NamedTuple):
    """A step of the search in endings.py."""

    head: int
    units_left: int
    excluded: int
    next_index: int
    best: int
    best_byte: int


class Trail(NamedTuple):
    """A step of the walk in rechecks.py."""

    head: int
    units_left: int
    excluded: int
    subtrie: int
    next_child: int
    first_token: int
    length: int


class Position(Struct):
    """A point on the planned path to a rule's end (see finishing.py)."""

    node: Int32
    byte: Int16  # the next one; MISSING at a boundary, which no planned token spans
    is_shunned: UInt8  # whether it is at the start of a shunned terminal
    next: Int32  # the position after that byte
    unplanned_bytes: Alias  # at a boundary: the length of a lexeme that is too long to plan, and its reserve
    cost: Int32  # tokens to the rule's end, or MISSING
    token: Int32  # the first of them, or MISSING


class Rechecks(NamedTuple):
    """The tokens that one thread's excluded words may affect (see rechecks.py)."""

    start: int  # in `Arena.recheck_tokens`
    end: int
    length: int  # no token that follows a word leaves more bytes than this to the lexeme's end


class Task(NamedTuple):
    """An item that is still to be matched against a subtrie (see summaries.py)."""

    node: int
    history: int
    subtrie: int
    stack: int


class Summary(NamedTuple):
    """What a node does with a subtrie before its rule returns."""

    row: int  # a token set that is a row, or NO_TOKENS
    start: int  # from here in `Arena.summary_cells`: further tokens
    first_return: int  # from here: the subtries at which the rule may return
    end: int
    worst: int  # as `Arena.worst`, up to the rule's end
    lacks_exits: int


class Search(NamedTuple):
    """A summary, or at the bottom a mask, that is being made. Its own part of each scratch vector is last."""

    number: int
    budget: int
    first_task: int  # the task before this one waits for the summary
    first_entry: int
    first_return: int
    outer_worst: int
    outer_lacks_exits: int


class Arena(Struct):
    shared: Ref[Shared]
    scope: int  # of a saved machine's reaches and roles (see lexicon/recall.py), or NO_SCOPE
    # The program.
    code: Vec[Instruction]
    info: Vec[NodeInfo]
    words: Words
    lists: Vec[Int32]
    word_sets: Map  # a place in `lists` -> its words as a set
    end_tokens: Vec[Int32]
    passed_tokens: int  # a set of special tokens that change no state
    has_lazy_nodes: int
    has_sets: int  # of members or of unique items
    has_token_limits: int
    has_token_nodes: int
    token_ranges: Map  # (first, last) -> a token set
    checks_spelling: int  # some byte has no token of its own, so a token is allowed only if a plan follows it
    expansions: Map  # (lazy node, capture) -> node
    step_work: int
    overruns: int  # masks in a row that have been narrowed
    is_abandoned: int  # an expansion was interrupted, so no other can be trusted
    next_check: int  # the number of states at which `advance` next returns HAS_GROWN
    wanted_node: int  # the expansion for which PENDING was last returned; FAIL if that was only a pause
    wanted_capture: int
    # States.
    states: Vec[State]
    threads: Vec[Thread]
    state_interner: Interner
    edges: Vec[Edge]
    frame_interner: Interner
    stacks: Vec[Pair]  # (frame, rule)
    stack_ids: Map
    member_sets: Vec[Int32]  # a bit for each member that has come
    member_set_interner: Interner
    memories: Vec[Memory]
    memory_ids: Map
    has_split_heads: int  # see `stepping._split_crowded`
    entered: Map  # item -> state
    advanced: Map  # (state, token) -> state, for states with many threads
    tries_tokens: int  # whether some mask has had to (see `searching._try_the_rest`)
    byte_steps: Map  # (state, byte) -> state, for that alone
    # Masks.
    masks: Vec[Mask]
    entries: Vec[Int32]
    tight_masks: Map  # (state, budget) -> mask
    rechecks: Vec[Rechecks]
    recheck_ids: Map
    recheck_tokens: Vec[Int32]
    recheck_contexts: Map
    byte_sets: Vec[Int32]
    byte_set_interner: Interner
    first_byte_sets: Map  # state -> a place in `byte_sets`
    summarises: int  # whether masks are made of summaries
    summaries: Vec[Summary]
    summary_ids: Map  # (node, history, subtrie, budget) -> an index into `summaries`
    summary_cells: Vec[Int32]
    # Planned endings.
    is_careful: int
    care: Vec[Care]  # beside `code`, if it is
    leeways: Map  # state -> its leeway plus one, if it is
    positions: Vec[Position]
    position_ids: Map
    edge_costs: Vec[Int32]  # beside `edges`: tokens from the return to the end of the text
    costed_frames: int
    endings: Vec[Pair]  # (length, first byte)
    ending_ids: Map  # (head, units left, excluded words) -> an index into `endings`
    samples: Vec[Samples]
    sample_ids: Map  # a signature's node -> an index into `samples`
    owed_bytes: Map  # (unique items, count) -> `unique.owed_item_bytes`
    sample_lengths: Map  # (that node, n) -> bytes enough for any of its first n + 1 samples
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
    lacks_exits: int  # whether one of its reaches does
    bits: Vec[Int32]
    worst: int  # the highest cost that has been compared with the budget
    trail: Vec[Trail]
    searches: Vec[Search]
    tasks: Vec[Task]
    returns: Vec[Int32]  # subtries
    search_count: int
    # Scratch for planning.
    probes: Vec[Probe]
    unplanned: Vec[Int32]  # a stack of positions


@inline
def threads_of(arena: Arena, state: int) -> range:
    """Indices into `arena.threads`."""
    return range(arena.states[state].first_thread, arena.states[state].threads_end)


@inline
def choices_of(arena: Arena, group: int) -> range:
    """Indices into `arena.lists`, for a node of members or of unique items."""
    start = arena.code[group].choices
    return range(start + 1, start + 1 + arena.lists[start])


@inline
def can_finish(arena: Arena, node: int) -> bool:
    return arena.info[node].distance != INFINITE_COST


@inline
def reserve_of(arena: Arena, node: int) -> int:
    return arena.care[node].reserve if arena.is_careful else 0


@inline
def capture_of(thread: Thread) -> int:
    """The text that a thread has captured, or carries to a lazy node, as an index into `Words.captures`."""
    return thread.register


@inline
def token_count_of(thread: Thread) -> tuple[int, int]:
    """Of a token-limited lexeme: the tokens that have ended in it, and 1 if it has a byte of the next."""
    return thread.register >> 1, thread.register & 1
