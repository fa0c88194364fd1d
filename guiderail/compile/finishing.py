"""How a front end says which of its terms give way to a token limit.

Whatever is not marked is protected: under careful finishing the limit bans nothing where it may come. A
term's mark belongs to the lexicon, so it is set once, by the code that makes the term, which is returned.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from guiderail.fsm.automaton import roles
from guiderail.fsm.automaton.program import NODE_WIDTH, Node, Program
from guiderail.fsm.lexicon import Lexicon, Term
from guiderail.fsm.native import entry


def mark_free_text(lexicon: Lexicon, term: Term) -> Term:
    """Text that the limit may end, with or without its quotes."""
    entry(roles.set_role)(lexicon.data, term, roles.FREE_TEXT)
    return term


def mark_like(lexicon: Lexicon, term: Term, source: Term) -> Term:
    """Another spelling of `source`, or a part of it, which is free text if that is."""
    is_free = entry(roles.role_of)(lexicon.data, source) == roles.FREE_TEXT
    return mark_free_text(lexicon, term) if is_free else term


def mark_scalar(lexicon: Lexicon, term: Term) -> Term:
    """Any one JSON scalar, which is free text once it has begun with a quote."""
    entry(roles.set_role)(lexicon.data, term, roles.SCALAR)
    mark_free_text(lexicon, lexicon.derive(term, b'"'))
    return term


def mark_punctuation(
    lexicon: Lexicon, term: Term, *, leads_value: bool = False, ends_key: bool = False, usual: bytes = b""
) -> Term:
    """Markup with its gaps, at which the limit may choose the way that ends soonest.

    With `leads_value`, a value comes next, and room is kept for it. With `ends_key` too, the node before is
    a key.

    Whitespace is padding (see fsm/automaton/padding.py), unless it is part of the term's shortest text or of
    its `usual` one.
    """
    role = roles.AFTER_KEY if ends_key else roles.BEFORE_VALUE if leads_value else roles.PUNCTUATION
    entry(roles.set_role)(lexicon.data, term, role)
    for text in (lexicon.shortest(term), usual):
        for length in range(len(text) + 1):
            entry(roles.set_unpadded)(lexicon.data, term, lexicon.derive(term, text[:length]))
    return term


def markup(program: Program) -> AbstractContextManager[None]:
    """The texts and tokens that are written within this block are punctuation, and no part of a value."""
    return _in_role(program, roles.PUNCTUATION)


def one_value(program: Program) -> AbstractContextManager[None]:
    """All that is written within this block is protected, whatever the marks of its terms."""
    return _in_role(program, roles.PROTECTED)


@contextmanager
def _in_role(program: Program, role: int) -> Iterator[None]:
    first = len(program.code) // NODE_WIDTH
    yield
    program.roles.update(dict.fromkeys(range(first, len(program.code) // NODE_WIDTH), role))


def protect(program: Program, lexeme: Node, when: bool) -> Node:
    """A string with a format that we do not know has the term of free text, but is not free."""
    if when:
        program.roles[lexeme] = roles.PROTECTED
    return lexeme


def mark_required_key(program: Program, key: Node) -> None:
    """The text of a key that the limit may prefer to the optional ones beside it. `members` needs no mark."""
    program.roles[key] = roles.REQUIRED_KEY
