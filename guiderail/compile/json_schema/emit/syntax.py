"""What stands between the keys and values of arrays and objects. This is JSON's; `markup` has the others."""

from __future__ import annotations

from guiderail.compile.json_schema.algebra.shapes import StringSet
from guiderail.compile.json_schema.document import spell_body
from guiderail.compile.json_schema.emit.scalars import string_body
from guiderail.compile.json_schema.terms.punctuation import CommonTerms
from guiderail.fsm.automaton.program import FAIL, Node, Program
from guiderail.fsm.lexicon import Term


class Syntax:
    """Each method writes what it names, followed by `then`."""

    repeats_keys = False  # whether a member ends with its key again
    reserved_keys: tuple[str, ...] = ()  # which only a schema that names them may have

    def __init__(self, program: Program, terms: CommonTerms) -> None:
        self._program = program
        self._terms = terms

    def object(self, members: Node, may_be_empty: bool, then: Node) -> Node:
        """`members` start at the first key and close the object themselves."""
        program, terms = self._program, self._terms
        node = members and program.lexeme(terms.first_key, members)
        return program.fork(node, program.lexeme(terms.empty_object, then)) if may_be_empty else node

    def key(self, key: str, then: Node) -> Node:
        """A named key, and all up to its value."""
        return self._program.text(spell_body(key), self._program.lexeme(self._terms.colon, then))

    def after_key(self, then: Node, *, is_captured: bool = False) -> Node:
        return self._program.lexeme(self._terms.colon, then)

    def after_value(self, key: str, then: Node) -> Node:
        """The end of a member, where that depends on its key."""
        return then

    def next_key(self, then: Node) -> Node:
        return self._program.lexeme(self._terms.next_string, then)

    def close_object(self, then: Node) -> Node:
        return self._program.lexeme(self._terms.close_object, then)

    def array(self, items: Node, may_be_empty: bool, then: Node) -> Node:
        """`items` start at the first value and close the array themselves."""
        program = self._program
        items = program.fork(items, program.text(b"]", then) if may_be_empty else FAIL)
        return items and program.lexeme(self._terms.open_array, items)

    def next_item(self, then: Node) -> Node:
        return self._program.lexeme(self._terms.comma, then)

    def close_array(self, then: Node) -> Node:
        return self._program.lexeme(self._terms.close_array, then)

    def can_write(self, key: str) -> bool:
        return True

    def free_keys(self, keys: StringSet) -> StringSet:
        """Those of a class of keys that can be written."""
        return keys

    def key_term(self, keys: StringSet) -> Term:
        """For the result of `free_keys`, without its greatest length."""
        return string_body(self._program.lexicon, keys)

    def most_bytes_after_value(self, keys: str | StringSet) -> int:
        """A bound on what `after_value` writes for one of these keys."""
        return 0
