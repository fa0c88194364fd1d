"""The whitespace that a model puts between marks.

A gap has one of four *shapes*. Which one is a habit, whose context is the marks on either side and what the
sequence has done so far: how it began this container, and what it put after its last colon. So one runtime
can serve compact and indented texts at once, and knows a text's layout from its first few gaps.

`Notes.containers` has four bits for each open bracket: the shape of its first gap, and its commas, up to 3.
"""

from __future__ import annotations

from guiderail.fsm.native import inline, kernel
from guiderail.runtime.drafts.habits import count, count_of, mixed, row_of
from guiderail.runtime.drafts.learner import OTHER, Learner, Notes
from guiderail.runtime.drafts.ways import is_word_byte

NONE, SPACE = 0, 1
BREAK = 2  # one line feed, and the indent of this depth
_ODD = 3  # any other, which is never drafted

_START, _VALUE = 0, 1  # classes of symbol, beside marks
_CONTAINER_BITS = (1 << 60) - 1
_MEMORY = 64
_USUAL_INDENT = 1 + 2
_TAB, _LINE_FEED, _RETURN, _BLANK, _QUOTE, _COMMA, _COLON = b'\t\n\r ",:'
_OPEN_ARRAY, _CLOSE_ARRAY, _OPEN_OBJECT, _CLOSE_OBJECT = b"[]{}"


@inline
def class_of(symbol: int, is_mark: bool) -> int:
    """A mark is a class of its own. A quote is laid out like any other start or end of a value."""
    return symbol if is_mark and symbol < OTHER and symbol != _QUOTE and not is_word_byte(symbol) else _VALUE


@inline
def _opens(mark: int) -> bool:
    return mark in (_OPEN_ARRAY, _OPEN_OBJECT)


@inline
def _closes(mark: int) -> bool:
    return mark in (_CLOSE_ARRAY, _CLOSE_OBJECT)


@inline
def _first_shape(notes: Notes) -> int:
    """Of the innermost container that has an item."""
    return notes.containers >> (6 if _opens(notes.last) else 2) & 3


@inline
def _depth_before(notes: Notes, mark: int) -> int:
    """Of a line that starts with this mark."""
    if _opens(notes.last):
        return notes.depth + (0 if _closes(mark) else 1)
    return notes.depth - (1 if _closes(mark) and _first_shape(notes) == BREAK else 0)


@inline
def _indent(learner: Learner, notes: Notes) -> int:
    return notes.indent or learner.indent or _USUAL_INDENT


@inline
def indent_before(learner: Learner, notes: Notes, mark: int) -> tuple[int, int]:
    """The blank that a line is indented with, and how many."""
    indent = _indent(learner, notes)
    return _TAB if indent < 0 else _BLANK, (abs(indent) - 1) * _depth_before(notes, mark)


@inline
def has_begun(notes: Notes) -> bool:
    return notes.breaks + notes.blanks + notes.is_odd > 0


@inline
def _context(notes: Notes, mark: int) -> int:
    is_outermost = _opens(notes.last) and notes.containers >> 4 == 0 and notes.colon == 0
    return mixed(mixed(mixed(1, notes.last), mark), 16 * is_outermost + 4 * notes.colon + _first_shape(notes))


@kernel
def _usual_shape(notes: Notes, mark: int) -> int:
    """As JSON's common printers have it."""
    first = _first_shape(notes)
    if _opens(notes.last):
        return NONE if _closes(mark) or first != BREAK else BREAK
    if _closes(mark):
        return first
    if notes.last == _COMMA and first == BREAK:
        return BREAK
    return SPACE if notes.last in (_COMMA, _COLON) and notes.colon != 1 + NONE else NONE


@kernel
def _can_become(learner: Learner, notes: Notes, mark: int, shape: int) -> bool:
    """Whether the gap so far may end in this shape."""
    if shape == _ODD:
        return learner.may_pad != 0 or learner.may_break != 0 or notes.is_optional != 0
    if notes.is_odd or not has_begun(notes):
        may_start = learner.may_pad if shape == SPACE else learner.may_break if shape == BREAK else 1
        return may_start != 0 and not notes.is_odd
    if shape == BREAK:
        return notes.breaks == 1 and (
            notes.indent == 0 or notes.blanks <= indent_before(learner, notes, mark)[1]
        )
    return shape == SPACE and notes.breaks == 0 and notes.blanks == 1 and not notes.has_tab


@kernel
def likeliest_shape(learner: Learner, notes: Notes, mark: int) -> tuple[int, float, float]:
    """For the gap before a class of symbol: a shape, its chance, and the chance of the gap so far."""
    if not (learner.may_pad or learner.may_break or notes.is_optional):
        return NONE, 1.0, 1.0
    habits, context, usual = learner.habits, _context(notes, mark), _usual_shape(notes, mark)
    anywhere, here = row_of(habits, context), row_of(habits, mixed(context, notes.machine))
    seen = 0
    for shape in range(_ODD + 1):
        seen += count_of(habits, anywhere, shape)
    best, most, possible, total = NONE, 0.0, 0.0, 0.0
    for shape in range(_ODD + 1):
        weight = (count_of(habits, anywhere, shape) + (0.94 if shape == usual else 0.02)) / (1 + seen)
        weight += count_of(habits, here, shape)
        total += weight
        if _can_become(learner, notes, mark, shape):
            possible += weight
            best, most = (shape, weight) if shape != _ODD and weight > most else (best, most)
    return best, most / possible, possible / total if has_begun(notes) else 1.0


@inline
def chance_of_indent(learner: Learner, notes: Notes, mark: int) -> float:
    is_known = notes.indent != 0 or _depth_before(notes, mark) == 0
    return 1.0 if is_known else 0.95 if learner.is_indent_steady else 0.5


@inline
def note_blank(notes: Notes, byte: int) -> None:
    """Add a byte to the gap."""
    if byte == _LINE_FEED:
        notes.is_odd |= notes.blanks > 0
        notes.breaks, notes.blanks = min(notes.breaks + 1, 2), 0
    else:
        notes.blanks += byte != _RETURN
        notes.is_odd |= byte == _RETURN
        notes.has_tab |= byte == _TAB


@kernel
def _end_gap(learner: Learner, notes: Notes, mark: int, learns: bool) -> int:
    """Return its shape. The first line that is indented shows by how much."""
    depth = _depth_before(notes, mark)
    if notes.indent == 0 and notes.breaks == 1 and depth > 0 and notes.blanks % depth == 0:
        notes.indent = (1 + notes.blanks // depth) * (-1 if notes.has_tab else 1)
        if learns:
            learner.indent, learner.is_indent_steady = notes.indent, learner.indent == notes.indent
    if notes.is_odd or notes.breaks > 1:
        shape = _ODD
    elif notes.breaks == 1:
        shape = BREAK if notes.blanks == indent_before(learner, notes, mark)[1] else _ODD
    else:
        shape = NONE if notes.blanks == 0 else SPACE if notes.blanks == 1 and not notes.has_tab else _ODD
    if learns and notes.is_optional:
        count(learner.habits, _context(notes, mark), shape, _MEMORY)
        count(learner.habits, mixed(_context(notes, mark), notes.machine), shape, _MEMORY)
    notes.breaks = notes.blanks = notes.has_tab = notes.is_odd = notes.is_optional = 0
    return shape


@kernel
def note_mark(learner: Learner, notes: Notes, mark: int, learns: bool) -> None:
    """End the gap, if there was room for one, with a class of symbol."""
    shape = _end_gap(learner, notes, mark, learns) if notes.is_optional or has_begun(notes) else NONE
    if _opens(notes.last) and not _closes(mark):
        notes.containers |= shape << 2
        notes.depth += shape == BREAK
    elif notes.last == _COLON:
        notes.colon = 1 + shape
    if _opens(mark):
        notes.containers = notes.containers << 4 & _CONTAINER_BITS
    elif _closes(mark):
        notes.depth -= notes.containers >> 2 & 3 == BREAK
        notes.containers >>= 4
    elif mark == _COMMA and notes.containers & 3 < 3:
        notes.containers += 1
    notes.last = mark
