"""Where everything lies in device memory. The host and the kernels both take it from here.

Memory is in *cells* of 32 bits. Each record has an instance in capitals that holds the offsets of its
fields, so a kernel reads `tl.load(memory + at.HEADER.length)`. A *place* is an offset into the same array.

Kernels name these as attributes of the module, and not as globals of their own, since Triton compares each
such global with its first value at every launch, for about 4 µs each.
"""

import zlib
from typing import Any, NamedTuple, TypeVar

from guiderail.fsm.automaton import leeway
from guiderail.fsm.tables import tables
from guiderail.limits import MOST_RESIDENT_LABELS, MOST_RESIDENT_WATCHERS

R = TypeVar("R", bound=tuple[Any, ...])


def _offsets(record: type[R]) -> tuple[R, int]:
    """The offsets of a record's fields, and its width."""
    width = len(record._fields)  # type: ignore[attr-defined]
    return record(*range(width)), width


# How much a program takes on at a time.
TILE = 4096  # tokens of a row, for one program of `mask_rows`
TILE_WORDS = TILE // 32
CHUNK = 1024  # logits, where they are read one by one
WORDS = 4096  # of a bitmask
LANES = 256  # tokens of a list or a walk
LISTS, LIST_LANES = 16, 64  # of a state's lists, side by side
WATCHERS, LABELS = MOST_RESIDENT_WATCHERS, MOST_RESIDENT_LABELS

FLOAT32, FLOAT16, BFLOAT16, FLOAT64 = range(4)  # the forms of logits
BANNED = float("-inf")
NEVER = 2**31 - 1  # as a limit: none


class Machine(NamedTuple):
    """The start of a machine's array: the place of each of its `Tables`, in their order, and four facts."""

    states: int
    splits: int
    edges: int
    actions: int
    returns: int
    parts: int
    list_starts: int
    tokens: int
    rows: int
    end_tokens: int
    end_count: int
    most_needs: int  # of any action
    most_height: int  # of any state
    passes_special: int  # whether a token without text is allowed, and changes nothing


class Entry(NamedTuple):
    """A resident slot in its runtime's directory, at `slot % capacity`. These fields have 64 bits."""

    slot: int
    memory: int  # the address of its `Slot`; the next two are addresses too
    machine: int
    steering: int


class Slot(NamedTuple):
    """All that changes as a resident sequence goes on. Its watchers' states, stack and log follow."""

    max_tokens: int
    min_tokens: int
    most_depth: int  # cells of the stack
    log_size: int  # the log is a ring of the tokens taken, each with its decision above DECISION_SHIFT
    length: int = 0
    token: int = -1  # the last
    phrase: int = 0  # the place in the steering of the next forced token
    phrase_end: int = 0  # equal to `phrase` unless one is under way
    decision: int = 0  # of the last `apply`: CUT, or a guard's number plus one, times FIRED
    matched: int = 0  # a bit for each watcher that matches
    state: int = tables.START
    units_left: int = NEVER
    depth: int = 0
    total: int = 0  # the cost of the returns on the stack


CUT, FIRED, DECISION_SHIFT = 1, 2, 26


class Steering(NamedTuple):
    """A sequence's `Tabled` hooks. The array starts with WATCHERS addresses of 64 bits, and then this."""

    boosts: int = 0
    boosts_end: int = 0
    first_words: int = 0  # 0 for none
    guards: int = 0
    guard_count: int = 0
    guard_watchers: int = 0  # a bit for each guard's watcher
    has_watchers: int = 0


class Boost(NamedTuple):
    """As `tabled.Boost`, but that `when` and `unless` are sets of bits. A float64 takes two cells."""

    weight: int
    weight_high: int
    power: int
    power_high: int
    tokens: int
    size: int  # in tokens
    keys: int = 0  # 0 for none
    keyed_by: int = -1
    when: int = 0
    unless: int = 0


class FirstWords(NamedTuple):
    weight: int
    weight_high: int
    labels: int  # after them, a row of as many words for each round; -1 where a label has no more
    size: int  # in labels
    rounds: int


class Guard(NamedTuple):
    watcher: int  # as a bit
    tokens: int
    size: int  # in tokens
    bounds: (
        int  # where each token's bytes start, counted in bytes from the start of the array; then their end
    )


class Watcher(NamedTuple):
    """The start of a watcher's array. The column of each of the 256 bytes follows, and then the table."""

    first_match: int
    token: int
    width: int


class Header(NamedTuple):
    """A job in a streamed message. Its places are in the pile (see `messages`)."""

    row: int
    whole: int  # a `Mask`
    tight: int
    ends: int  # the end tokens, which the job's `Boost`s follow
    boosts: int
    boosts_end: int
    may_end: int
    holds_end: int
    has_guard: int


class Mask(NamedTuple):
    """Two lists of tokens. Between this record and the first are the complements of its rows' places."""

    allowed: int
    forbidden: int
    end: int


class Note(NamedTuple):
    """What a plan kernel tells `mask_rows` of a row. Unless it is surveyed, only the first two count."""

    row: int  # of the logits; negative for none
    is_surveyed: int
    is_tight: int  # whether the second bitmask is in use: it has the tokens that the budget bans
    may_end: int
    holds_end: int
    end_count: int
    budget: int
    free_length: int  # a token of up to this many bytes meets no limit of budget, length or depth
    tiles_done: int


class Links(NamedTuple):
    """Addresses, of 64 bits, that follow a note."""

    ends: int
    entry: int  # of a resident slot, or else 0
    outcome: int  # of a streamed job, or else 0


class Findings(NamedTuple):
    """What the survey of one tile finds, as float32. End tokens are left out."""

    best: int  # allowed logit
    mass: int  # the sum of exp(logit - best)
    allowed: int  # how many tokens are
    best_cut: int  # logit in the second bitmask


STATE, STATE_WIDTH = _offsets(tables.State)
EDGE, EDGE_WIDTH = _offsets(tables.Transition)
ACTION, ACTION_WIDTH = _offsets(tables.Action)
RETURN, RETURN_WIDTH = _offsets(tables.Return)
MACHINE, MACHINE_WIDTH = _offsets(Machine)
ENTRY, ENTRY_WIDTH = _offsets(Entry)
SLOT, WATCHER_STATES = _offsets(Slot)
STACK = WATCHER_STATES + WATCHERS
STEERING = Steering(*(2 * WATCHERS + offset for offset in _offsets(Steering)[0]))
BOOST, BOOST_WIDTH = _offsets(Boost)
FIRST_WORDS, _ = _offsets(FirstWords)
GUARD, GUARD_WIDTH = _offsets(Guard)
WATCHER, COLUMNS = _offsets(Watcher)
HEADER, HEADER_WIDTH = _offsets(Header)
MASK, MASK_WIDTH = _offsets(Mask)
NOTE, _ = _offsets(Note)
LINK, _ = _offsets(Links)
FINDINGS, FINDINGS_WIDTH = _offsets(Findings)
OUTCOME_WIDTH = 4  # as `DeviceOutcomes` has them
FINISHED = tables.FINISHED
IS_PROTECTED, IS_BOUNDED = leeway.IS_PROTECTED, leeway.IS_BOUNDED

# A row's scratch is two bitmasks, padded to whole tiles; then the note, its links, and each tile's findings.
LINKS, NOTE_CELLS = 16, 32
TILE_CELLS = 2 * TILE_WORDS + FINDINGS_WIDTH

# Triton's cache does not see a module's attributes, so every kernel takes this as a constant argument.
DIGEST = zlib.crc32(repr([item for item in globals().items() if item[0].isupper()]).encode()) >> 1
