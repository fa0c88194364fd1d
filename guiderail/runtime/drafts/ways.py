"""The ways on from the current threads, and how likely each is.

A way is a byte or a token that the constraint itself spells out: the next of a key, of a listed value or of
punctuation. A lexeme's head is *free* instead if it takes a class of bytes, or a digit among others, since
what the model writes there is the user's data. All of that is the one symbol OTHER. Once free text has begun,
not even OTHER is counted, so neither its bytes nor its length leave a trace.

A way's chance rests on three things, each of which gives way to the next as counts come in:

    the prior of its *kind*            a declared key is usually the next one in the schema
    the habits in this *situation*     which kind is taken where the same kinds compete, in any constraint
    the habits at this *place*         which symbol is taken at the same nodes of the same program
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena, Thread, can_finish, choices_of, threads_of
from guiderail.fsm.automaton.closure import edges_of, is_lexeme
from guiderail.fsm.automaton.members import is_member, may_come
from guiderail.fsm.automaton.program import END_OF_TEXT, NO_WORDS, OP_LEXEME, OP_TEXT, OP_TOKEN
from guiderail.fsm.automaton.roles import AFTER_KEY, SCALAR, may_be_padded, role_in
from guiderail.fsm.automaton.stepping import state_after, step_thread
from guiderail.fsm.lexicon.derivatives import known_step, need_derivatives, range_end, shortest_byte
from guiderail.fsm.lexicon.terms import NOTHING, Terms, is_nullable
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING
from guiderail.runtime.drafts.habits import count, count_of, mixed, row_of
from guiderail.runtime.drafts.learner import BY_ID, OTHER, Learner, Notes

# Kinds, beside bytes. Where threads of several kinds share a symbol, the highest counts.
_FREE, _FREE_WITHIN, _END = 256, 257, 258  # of OTHER; the second where a word is under way
_WORD, _LAST_WORD, _FIRST_WORD = 259, 260, 261  # by the order in which their nodes were written
_KEY, _NEXT_KEY = 262, 263
_TO_OTHER_KEYS, _TO_MANY_KEYS, _TO_KEYS = 264, 265, 266  # commas, by the declared keys that may follow
_TOKEN = 267
NEEDED_BLANK = 268  # with which a gap must go on

_MANY_KEYS = 10
_SITUATION_MEMORY, _PLACE_MEMORY = 512, 32
_SKIPS = 3
_TAB, _LINE_FEED, _RETURN, _SPACE, _QUOTE, _COMMA, _ZERO, _NINE = b'\t\n\r ",09'
_OPEN_ARRAY, _CLOSE_ARRAY, _OPEN_OBJECT, _CLOSE_OBJECT, _BACKSLASH, _LOWER_A, _LOWER_Z = b"[]{}\\az"


@inline
def is_whitespace(byte: int) -> bool:
    return byte in (_SPACE, _LINE_FEED, _TAB, _RETURN)


@inline
def is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _NINE


@inline
def is_word_byte(byte: int) -> bool:
    return is_digit(byte) or _LOWER_A <= byte | 32 <= _LOWER_Z or byte > 127


@inline
def is_in_free_text(learner: Learner, notes: Notes) -> bool:
    return notes.is_free != 0 and learner.free_thread != MISSING


@inline
def way_of(learner: Learner, symbol: int) -> int:
    """An index into `learner.ways`, or MISSING."""
    if symbol < OTHER:
        index = learner.way_of_byte[symbol]
        return index if index < len(learner.ways) and learner.ways[index].symbol == symbol else MISSING
    for index in range(len(learner.ways)):
        if learner.ways[index].symbol == symbol:
            return index
    return MISSING


@kernel
def _add_way(learner: Learner, symbol: int, kind: int, is_mark: bool) -> None:
    index = way_of(learner, symbol)
    if index == MISSING:
        index = len(learner.ways)
        learner.ways.add().symbol = symbol
        if symbol < OTHER:
            learner.way_of_byte[symbol] = index
    way = learner.ways[index]
    way.threads += 1
    way.is_mark |= is_mark
    way.kind = max(way.kind, kind)


@kernel
def _is_in_class(terms: Terms, head: int, byte: int) -> bool:
    """Whether another byte leads to the same rest as this one, which is the first of its range."""
    after, other = known_step(terms, head, byte), 0
    while other < 256 and (other == byte or known_step(terms, head, other) != after):
        other = range_end(terms, head, other) + 1
    return other < 256 or range_end(terms, head, byte) > byte


@kernel
def _is_free(arena: Arena, thread: Thread) -> bool:
    """Whether it takes a class of bytes, or a digit among others. Whitespace is no class here, and nor are
    a few marks that do not repeat, such as the sign of a time zone."""
    terms, head, byte, taken, has_digit = arena.shared.terms, thread.head, 0, 0, False
    need_derivatives(terms, head)
    while byte < 256:
        after, last = known_step(terms, head, byte), range_end(terms, head, byte)
        is_taken = after != NOTHING and (
            thread.units_left > 1 or step_thread(arena, thread, byte).head != NOTHING
        )
        if is_taken and not (is_whitespace(byte) and is_whitespace(last) and last - byte < 2):
            is_lone_mark = last == byte and after != head and not is_word_byte(byte)
            if last > byte or (not is_lone_mark and _is_in_class(terms, head, byte)):
                return True
            taken, has_digit = taken + 1, has_digit or is_digit(byte)
        byte = last + 1
    return has_digit and taken > 1


@kernel
def _closes_free_text(arena: Arena, thread: Thread, byte: int) -> bool:
    """Whether this is the quote after an undeclared key or a string's body, which is no way of its own."""
    for i in range(
        len(arena.current) if byte == _QUOTE and thread.head == arena.code[thread.node].head else 0
    ):
        code = arena.code[arena.current[i].node]
        if code.then == thread.node and is_lexeme(code.operation) and _is_free(arena, arena.current[i]):
            return True
    return False


@inline
def _is_before_colon(arena: Arena, node: int) -> bool:
    after = arena.code[arena.code[node].then]
    return after.operation == OP_LEXEME and role_in(arena, after.head) == AFTER_KEY


@kernel
def _last_member(arena: Arena, frame: int, group: int) -> int:
    """Of the members in any order that have come, the rule of the one that is declared last; or 0."""
    last = 0
    for i in edges_of(arena, frame):
        for j in choices_of(arena, group) if arena.edges[i].rule == arena.code[group].then else range(0):
            member = arena.lists[j]
            if can_finish(arena, member) and not may_come(arena, member, arena.edges[i].history):
                last = max(last, arena.code[member].then)
    return last


@kernel
def _rank_of_key(learner: Learner, arena: Arena, thread: Thread) -> int:
    """Highest for the key that is declared next, and 0 for one that was passed over.

    A chain of keys is written from the last to the first, and members in any order the other way round.
    """
    frame, rule = arena.stacks[thread.stack]
    if not is_member(arena, rule) or arena.code[rule].then != thread.node:
        return thread.node
    if frame != learner.frame:
        learner.frame, learner.last_member = frame, _last_member(arena, frame, arena.code[rule].group)
    return len(arena.code) - thread.node if thread.node > learner.last_member else 0


@kernel
def _kind_of_comma(learner: Learner, arena: Arena, comma: Thread) -> int:
    keys, has_declared = 0, False
    for i in threads_of(arena, state_after(arena, comma)):
        thread = arena.threads[i]
        operation = arena.code[thread.node].operation
        if keys < _MANY_KEYS and _is_before_colon(arena, thread.node):
            keys += operation == OP_TEXT and _rank_of_key(learner, arena, thread) > 0
            has_declared |= operation == OP_TEXT or thread.excluded != NO_WORDS
    if keys > 0:
        return _TO_KEYS if keys < _MANY_KEYS else _TO_MANY_KEYS
    return _TO_OTHER_KEYS if has_declared else _COMMA


@kernel
def _add_lexeme(learner: Learner, arena: Arena, thread: Thread) -> None:
    """For a head that is not free. Its whitespace is a gap if it is punctuation's, or of several bytes."""
    terms, head, kinds_of_blank = arena.shared.terms, thread.head, 0
    for blank in (_SPACE, _LINE_FEED, _TAB):
        kinds_of_blank += known_step(terms, head, blank) != NOTHING
    has_gap = kinds_of_blank > 1 or may_be_padded(arena, arena.code[thread.node].head)
    byte, is_optional = 0, is_nullable(terms, head)
    while byte < 256:
        is_way = known_step(terms, head, byte) != NOTHING and not (has_gap and is_whitespace(byte))
        is_way = is_way and not _closes_free_text(arena, thread, byte)
        if is_way and step_thread(arena, thread, byte).head != NOTHING:
            kind = _kind_of_comma(learner, arena, thread) if byte == _COMMA else byte
            if is_whitespace(byte) or not _is_in_class(terms, head, byte):
                _add_way(learner, byte, kind, not is_word_byte(byte))
            else:
                _add_way(learner, OTHER, _FREE, False)
            learner.place += mixed(mixed(0, thread.node), byte if has_gap else head)
            is_optional = True
        byte = range_end(terms, head, byte) + 1
    if has_gap and is_optional:
        learner.may_pad |= (
            known_step(terms, head, _SPACE) != NOTHING or known_step(terms, head, _TAB) != NOTHING
        )
    elif has_gap and is_whitespace(shortest_byte(terms, head)):
        byte = shortest_byte(terms, head)
        _add_way(learner, byte, NEEDED_BLANK, False)
    learner.may_break |= has_gap and is_optional and known_step(terms, head, _LINE_FEED) != NOTHING


@kernel
def _add_texts(learner: Learner, arena: Arena) -> tuple[int, bool]:
    """Return the number of keys among them, and whether any has begun."""
    current, texts = arena.current, arena.words.texts
    next_key, best, first, last, keys, has_begun = MISSING, 0, len(arena.code), 0, 0, False
    for i in range(len(current)):
        node = current[i].node
        if arena.code[node].operation == OP_TEXT and _is_before_colon(arena, node):
            rank, keys = _rank_of_key(learner, arena, current[i]), keys + 1
            next_key, best = (node, rank) if rank > best else (next_key, best)
        elif arena.code[node].operation == OP_TEXT:
            first, last = min(first, node), max(last, node)
    for i in range(len(current)):
        node, head = current[i].node, current[i].head
        if arena.code[node].operation != OP_TEXT or _closes_free_text(arena, current[i], texts[head]):
            continue
        byte, is_start = texts[head], head == arena.code[node].head
        is_mark = not is_word_byte(byte) and (is_start or texts[head + 1] == END_OF_TEXT)
        if keys > 0 and _is_before_colon(arena, node):
            _add_way(learner, byte, _NEXT_KEY if node == next_key else _KEY, False)
        elif is_mark and is_start:
            _add_way(learner, byte, byte, True)
        else:
            kind = _FIRST_WORD if node == first else _LAST_WORD if node == last else _WORD
            _add_way(learner, byte, kind, is_mark)
        learner.place += mixed(mixed(0, node), head)
        has_begun |= not is_start
    return keys, has_begun


@kernel
def find_ways(learner: Learner, arena: Arena, notes: Notes, is_accepting: bool) -> None:
    """Set the learner's ways, and the fields after them, from `arena.current` once that is unfolded.

    Neither hash depends on a gap or on free threads, so a choice is the same before its gap and after it.
    """
    ways = learner.ways
    ways.clear()
    learner.place, learner.free_thread, learner.may_pad, learner.may_break = notes.machine, MISSING, 0, 0
    learner.frame = MISSING
    keys, has_begun = _add_texts(learner, arena)
    for i in range(len(arena.current)):
        thread = arena.current[i]
        code = arena.code[thread.node]
        if code.operation == OP_TOKEN and code.head == code.last_token:
            _add_way(learner, BY_ID + code.head, _TOKEN, False)
            learner.place += mixed(0, thread.node)
        elif is_lexeme(code.operation) and not _is_free(arena, thread):
            _add_lexeme(learner, arena, thread)
        elif is_lexeme(code.operation) or code.operation == OP_TOKEN:
            learner.free_thread = i
            if is_lexeme(code.operation) and role_in(arena, thread.head) == SCALAR:
                _add_way(learner, _QUOTE, _QUOTE, True)  # of the other scalars, not even the type is kept
                learner.place += mixed(0, thread.node)
    if learner.free_thread != MISSING and not notes.is_free:
        _add_way(learner, OTHER, _FREE_WITHIN if has_begun else _FREE, False)
    elif learner.free_thread == MISSING and is_accepting:
        _add_way(learner, OTHER, _END, False)
    situation, has_list, has_keys = 0, False, False
    for i in range(len(ways) if len(ways) > 1 else 0):
        kind = ways[i].kind
        situation += 0 if kind in (_WORD, _KEY) else mixed(0, kind)
        has_list, has_keys = has_list or kind == _COMMA, has_keys or _KEY <= kind <= _TO_KEYS
    situation = mixed(situation, 2 * ((keys > 1) + (keys > 3) + (keys >= _MANY_KEYS)) + has_begun)
    learner.situation = mixed(situation, notes.skips if has_keys else 0)
    if has_list:  # whether a list goes on depends on how many items it has
        learner.situation = mixed(learner.situation, notes.containers & 3)
        learner.place = mixed(learner.place, notes.containers & 3)


@inline
def _prior(kind: int, items: int) -> float:
    """Counts that every situation starts with. Models fill in what a schema offers, and in its order."""
    if kind in (_NEXT_KEY, _TO_KEYS, _TOKEN, _QUOTE):
        return 8.0
    if kind in (_TO_MANY_KEYS, _OPEN_ARRAY, _OPEN_OBJECT):
        return 3.0
    if kind in (_FREE_WITHIN, _TO_OTHER_KEYS, _BACKSLASH):
        return 0.1 if kind == _TO_OTHER_KEYS else 0.02
    if kind == _COMMA:
        return 2.0 if items == 0 else 0.7
    return 2.0 if kind in (_END, _FIRST_WORD) else 1.0


@kernel
def weigh_ways(learner: Learner, notes: Notes) -> None:
    """Give each way its chance."""
    ways, habits = learner.ways, learner.habits
    if len(ways) == 1:
        ways[0].chance = 1.0
        return
    words = keys = 0  # the threads of the two kinds that many ways can share
    for i in range(len(ways)):
        words += ways[i].threads * (ways[i].kind == _WORD)
        keys += ways[i].threads * (ways[i].kind == _KEY)
    row, total = row_of(habits, learner.situation), 0.0
    for i in range(len(ways)):
        way = ways[i]
        sharers = words if way.kind == _WORD else keys if way.kind == _KEY else way.threads
        prior = float(words) if way.kind == _WORD else _prior(way.kind, notes.containers & 3)
        way.chance = (prior + count_of(habits, row, way.kind)) * way.threads / sharers
        total += way.chance
    row, seen = row_of(habits, learner.place), 0
    for i in range(len(ways)):
        seen += count_of(habits, row, ways[i].symbol)
    for i in range(len(ways)):
        ways[i].chance = (ways[i].chance / total + count_of(habits, row, ways[i].symbol)) / (1 + seen)


@kernel
def count_way(learner: Learner, index: int) -> None:
    if len(learner.ways) > 1:
        count(learner.habits, learner.situation, learner.ways[index].kind, _SITUATION_MEMORY)
        count(learner.habits, learner.place, learner.ways[index].symbol, _PLACE_MEMORY)


@kernel
def note_way(learner: Learner, notes: Notes, index: int) -> None:
    """Note what a way that was taken says about the keys."""
    way, comma = learner.ways[index], way_of(learner, _COMMA)
    passes_keys = comma != MISSING and learner.ways[comma].kind >= _TO_MANY_KEYS
    if way.kind == _KEY or (way.symbol == _CLOSE_OBJECT and passes_keys):
        notes.skips = _SKIPS
    elif way.kind in (_TO_MANY_KEYS, _TO_KEYS) and len(learner.ways) > 1:
        notes.skips = max(notes.skips - 1, 0)
