"""The syntax of a `Style`: its templates, cut into the marks that the writers of containers ask for.

As in JSON, one mark runs from the end of a value to the start of the next key. In Qwen's style they are

    first key    ~<parameter=                next key    </parameter>~<parameter=
    after key    >                           close       </parameter>~

The label of a type counts as the start of its value, since each type has its own.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from guiderail.compile.finishing import mark_punctuation, markup
from guiderail.compile.json_schema.algebra.shapes import StringSet, smaller
from guiderail.compile.json_schema.document import as_word
from guiderail.compile.json_schema.emit.scalars import string_body
from guiderail.compile.json_schema.emit.styles import Style
from guiderail.compile.json_schema.emit.syntax import Syntax
from guiderail.compile.json_schema.terms import strings
from guiderail.compile.json_schema.terms.punctuation import CommonTerms
from guiderail.compile.markers import Markers, split_at_special_tokens
from guiderail.compile.memo import per_lexicon, term_names
from guiderail.fsm.automaton.program import FAIL, Node, Program
from guiderail.fsm.lexicon import EMPTY, Lexicon, Term
from guiderail.limits import LONGEST_REPEATED_KEY

_IDENTIFIER = "[A-Za-z_][A-Za-z0-9_]*"


class _Marks(NamedTuple):
    first_key: str
    after_key: str
    after_label: str
    before_repeated_key: str
    next_key: str
    close_object: str
    first_item: str
    next_item: str
    close_array: str


@cache
def _marks_of(style: Style) -> _Marks:
    before_key, _, rest = style.member.partition("{key}")
    before_value, _, after_value = rest.partition("{value}")
    before_repeated_key, _, closer = after_value.rpartition("{key}")
    after_key, _, after_label = before_value.partition("{type}")
    before_item, _, after_item = (style.item or "").partition("{value}")
    before_item = before_item.partition("{type}")[0]
    return _Marks(
        first_key=style.braces[0] + before_key,
        after_key=after_key,
        after_label=after_label,
        before_repeated_key=before_repeated_key,
        next_key=closer + style.between + before_key,
        close_object=closer + style.braces[1],
        first_item=style.brackets[0] + before_item,
        next_item=after_item + style.between + before_item,
        close_array=after_item + style.brackets[1],
    )


class Markup(Syntax):
    def __init__(self, program: Program, terms: CommonTerms, style: Style) -> None:
        super().__init__(program, terms)
        self._lexicon, self._style, self._marks = program.lexicon, style, _marks_of(style)
        self._gap = _gap_within(program.lexicon, terms.gap, style.blanks)
        self._pieces = _pieces_of(program.lexicon, style, self._gap)
        self.repeats_keys = bool(self._marks.before_repeated_key)
        self.reserved_keys = style.reserved_keys

    def mark(self, mark: str, then: Node) -> Node:
        """A text of the style. The name of a special token in it stands for that token too."""
        program = self._program
        for piece in self._pieces[mark] if then else ():
            if isinstance(piece, str):
                with markup(program):
                    then = Markers(program).text(piece, then)
            else:
                then = program.lexeme(piece, then)
        return then

    def label(self, kind: str, then: Node) -> Node:
        """What comes before a value of this one of `styles.KINDS`."""
        labels = self._style.labels
        return self.mark(labels[kind] + self._marks.after_label, then) if labels else then

    def object(self, members: Node, may_be_empty: bool, then: Node) -> Node:
        empty = self.mark(_joined(self._style.braces), then) if may_be_empty else FAIL
        return self._program.fork(self.mark(self._marks.first_key, members), empty)

    def key(self, key: str, then: Node) -> Node:
        escaped = key.translate(str.maketrans(dict(self._style.entities))) if self._style.entities else key
        return self._program.text(as_word(escaped), self.after_key(then))

    def after_key(self, then: Node, *, is_captured: bool = False) -> Node:
        if is_captured:  # which does not last past a token's node
            term = _term(self._lexicon, self._marks.after_key, self._gap)
            return self._program.lexeme(mark_punctuation(self._lexicon, term, ends_key=True), then)
        return self.mark(self._marks.after_key, then)

    def after_value(self, key: str, then: Node) -> Node:
        if not self.repeats_keys:
            return then
        return self.mark(self._marks.before_repeated_key, self._program.text(as_word(key), then))

    def next_key(self, then: Node) -> Node:
        return self.mark(self._marks.next_key, then)

    def close_object(self, then: Node) -> Node:
        return self.mark(self._marks.close_object, then)

    def array(self, items: Node, may_be_empty: bool, then: Node) -> Node:
        empty = self.mark(_joined(self._style.brackets), then) if may_be_empty else FAIL
        return self._program.fork(self.mark(self._marks.first_item, items), empty)

    def next_item(self, then: Node) -> Node:
        return self.mark(self._marks.next_item, then)

    def close_array(self, then: Node) -> Node:
        return self.mark(self._marks.close_array, then)

    def can_write(self, key: str) -> bool:
        """Parsers strip a key of the whitespace round it."""
        return key != "" and key == key.strip() and set(key).isdisjoint(self._style.key_stops)

    def free_keys(self, keys: StringSet) -> StringSet:
        """None has a character that JSON escapes, so a captured one is read as it is there."""
        lexicon, style = self._lexicon, self._style
        if keys.term is None and style.item is None:
            pattern = _IDENTIFIER
        else:
            stops = r'\x00-\x1f"\\<>&' + re.escape(style.key_stops) + r"\x80-\U0010ffff" * self.repeats_keys
            pattern = rf"[^\s{stops}](?:[^{stops}]*[^\s{stops}])?"
        term = strings.both(lexicon, string_body(lexicon, keys), strings.matching_in_python(lexicon, pattern))
        most = smaller(keys.most, LONGEST_REPEATED_KEY) if self.repeats_keys else keys.most
        return replace(keys, term=term, most=most)

    def key_term(self, keys: StringSet) -> Term:
        return strings.raw(self._lexicon, super().key_term(keys))

    def most_bytes_after_value(self, keys: str | StringSet) -> int:
        longest = len(as_word(keys)) if isinstance(keys, str) else LONGEST_REPEATED_KEY
        return len(self._marks.before_repeated_key.encode()) + longest if self.repeats_keys else 0


def _joined(pair: tuple[str, str]) -> str:
    return "".join(pair).replace("~~", "~")


@per_lexicon
def _gap_within(lexicon: Lexicon, gap: Term, blanks: str) -> Term:
    """A line break is the models' own layout, so it stays when other whitespace is turned off."""
    allowed = lexicon.repeat(lexicon.byte_set(sum(1 << byte for byte in blanks.encode())), 0, None)
    return lexicon.union(lexicon.intersect(gap, allowed), lexicon.literal(b"\n"), EMPTY)


@per_lexicon
def _pieces_of(lexicon: Lexicon, style: Style, gap: Term) -> dict[str, list[Term | str]]:
    """For each mark, its terms and the names of special tokens between them, from the last to the first.

    Labels are no punctuation, since a token limit must not choose a value's type.
    """
    marks = _marks_of(style)
    labels = [label + marks.after_label for label in style.labels.values()]
    before_values = [marks.after_key, marks.first_item, marks.next_item, style.padding, style.quote]
    others = [marks.first_key, marks.next_key, marks.before_repeated_key, marks.close_object]
    others += [marks.close_array, _joined(style.braces), _joined(style.brackets)]

    def term_of(part: str, mark: str) -> Term:
        term, usual = _term(lexicon, part, gap), part.replace("~", "\n").encode()
        if mark in labels:
            return term
        role = {"leads_value": mark in before_values, "ends_key": mark == marks.after_key}
        return mark_punctuation(lexicon, term, usual=usual, **role)

    pieces = {}
    for mark in *before_values, *others, *labels:
        parts = enumerate(split_at_special_tokens(lexicon, mark))
        pieces[mark] = [part if index % 2 else term_of(part, mark) for index, part in parts if part][::-1]
    return pieces


@per_lexicon
def _term(lexicon: Lexicon, mark: str, gap: Term) -> Term:
    first, *others = (lexicon.literal(text.encode()) for text in mark.split("~"))
    term = lexicon.concat(first, *(lexicon.concat(gap, text) for text in others))
    term_names(lexicon).punctuation.setdefault(term, mark.replace("~", ""))
    return term
