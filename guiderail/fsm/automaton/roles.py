"""What a term stands for in a text, which decides how it gives way to a token limit.

Front ends give roles to terms, once for each lexicon (see compile/finishing.py). Every automaton uses them to
find padding (padding.py). A careful one also gives a role to each of its nodes (compile/care.py).
"""

from __future__ import annotations

from guiderail.fsm.automaton.arena import Arena
from guiderail.fsm.lexicon.recall import NO_SCOPE
from guiderail.fsm.lexicon.shared import Shared
from guiderail.fsm.lexicon.terms import NOTHING
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import MISSING, find, put

PROTECTED = 0  # all that has no other role: a number, a listed value, a regex, an optional key
LAST_PROTECTED = 1  # of nodes alone: the protected piece with which a value ends
SCALAR = 2  # any one value, which is protected unless its head has become FREE_TEXT
FREE_TEXT = 3
MARKER = 4  # of nodes alone, as are the next two: what ends bare free text, and is live all through it
REQUIRED_KEY = 5
UNORDERED_KEY = 6  # a required one, in an object whose keys come in any order
PUNCTUATION = 7  # the two after it are punctuation too
BEFORE_VALUE = 8
AFTER_KEY = 9  # and before a value

# `Shared.roles` has two kinds of key. A term with padding also has (term, NOTHING, _UNPADDED). Each key ends
# with a scope, so that the roles in a file hold for that file's automaton alone (see lexicon/recall.py).
_ROLE, _UNPADDED = 0, 1  # (term, NOTHING, _ROLE) -> role, and (term, head, _UNPADDED)


@inline
def set_scoped_role(shared: Shared, scope: int, term: int, role: int) -> None:
    """A term keeps its first role."""
    put(shared.roles, term, NOTHING, _ROLE, scope, role)


@kernel
def set_role(shared: Shared, term: int, role: int) -> None:
    set_scoped_role(shared, NO_SCOPE, term, role)


@kernel
def role_of(shared: Shared, term: int) -> int:
    return max(find(shared.roles, term, NOTHING, _ROLE, NO_SCOPE), PROTECTED)


@inline
def set_scoped_unpadded(shared: Shared, scope: int, term: int, head: int) -> None:
    """Note a head of some punctuation that is reached without padding. All its other heads are padded."""
    put(shared.roles, term, NOTHING, _UNPADDED, scope, 1)
    put(shared.roles, term, head, _UNPADDED, scope, 1)


@kernel
def set_unpadded(shared: Shared, term: int, head: int) -> None:
    set_scoped_unpadded(shared, NO_SCOPE, term, head)


@kernel
def is_unpadded(shared: Shared, term: int, head: int) -> bool:
    return find(shared.roles, term, head, _UNPADDED, NO_SCOPE) != MISSING


@inline
def _find_in(arena: Arena, term: int, head: int, kind: int) -> int:
    found = find(arena.shared.roles, term, head, kind, NO_SCOPE)
    if found == MISSING and arena.scope != NO_SCOPE:
        return find(arena.shared.roles, term, head, kind, arena.scope)
    return found


@inline
def role_in(arena: Arena, term: int) -> int:
    """`role_of`, for an automaton that may be a saved one."""
    return max(_find_in(arena, term, NOTHING, _ROLE), PROTECTED)


@inline
def may_be_padded(arena: Arena, term: int) -> bool:
    return _find_in(arena, term, NOTHING, _UNPADDED) != MISSING


@inline
def is_padded_head(arena: Arena, term: int, head: int) -> bool:
    return may_be_padded(arena, term) and _find_in(arena, term, head, _UNPADDED) == MISSING
