"""Keeping the heads of counted repeats small and few.

A text can be split among the turns of `(x{1,80}y?){1,50}` in many ways, and its head is a union with a
member for each. With `L` for the group, "xxx" leaves

    x{0,77} y? L{0,49}    x{0,78} y? L{0,48}    x{0,79} y? L{0,48}    x{0,79} y? L{0,47}

A member is a list of *factors*. These four have one *skeleton*: their factors differ only in their counts.
The third allows as many of each as the second and the fourth, so it includes them, and they are dropped.
Two that differ in one factor are joined if its counts touch, as `x{3,5}` and `x{6,8}` do. That leaves about
one member for each level of counts.

In `.* .{200}` no member includes another, since each space starts an exact count. Such a union is *crowded*.
There are exponentially many, made of few distinct members, so an automaton follows each member by itself.
"""

from __future__ import annotations

from guiderail.fsm.lexicon.terms import (
    BYTES,
    CHARACTER,
    CONCAT,
    CONSTANT,
    EMPTY,
    NOTHING,
    REPEAT,
    SATURATED,
    UNBOUNDED,
    UNION,
    Terms,
    add_member,
    concat,
    largest_count,
    least_bytes,
    operands,
    repeat,
    take_union,
)
from guiderail.fsm.native import inline, kernel
from guiderail.fsm.native.tables import Pair, sort_unique

_MOST_FACTORS = 16  # that are looked at, from the front of a member; the rest are compared as one
_MOST_RIVALS = 8  # members with its skeleton that a member is compared with
_CROWD = 4  # members with one skeleton that make a union crowded
_SMALL_COUNT = 12  # up to here, the unions of even a crowd are few enough to be states
_MOST_PARTS = 400  # that `longest_rest` looks at
_LOW_HALF = 2**32 - 1


@kernel
def _skeleton(terms: Terms, term: int) -> int:
    """A 31-bit hash of a member that leaves out its counts."""
    digest = 0
    for _ in range(_MOST_FACTORS):
        if term == EMPTY:
            break
        factor, term = operands(terms, term, CONCAT)
        digest = digest * 1_000_003 + (terms.all[factor].body if terms.all[factor].kind == REPEAT else factor)
    return (digest * 1_000_003 + term) & 0x7FFFFFFF


@kernel
def includes(terms: Terms, wide: int, narrow: int, with_same_plan: bool) -> bool:
    """Whether each factor of `wide` is that of `narrow`, or the same repeat with a wider range of counts.

    `with_same_plan` also asks for equal lower bounds, so that both have the same shortest text.
    """
    while wide != narrow:
        first, wide = operands(terms, wide, CONCAT)
        second, narrow = operands(terms, narrow, CONCAT)
        if first != second:
            ours, theirs = terms.all[first], terms.all[second]
            if ours.kind != REPEAT or theirs.kind != REPEAT or ours.body != theirs.body:
                return False
            if ours.most < theirs.most or ours.least > theirs.least:
                return False
            if with_same_plan and ours.least != theirs.least:
                return False
    return True


@kernel
def _joined(terms: Terms, first: int, second: int) -> int:
    """One member with the texts of both, or NOTHING."""
    if includes(terms, first, second, False):
        return first
    if includes(terms, second, first, False):
        return second
    factors, joined = terms.factors, NOTHING
    while len(factors) < _MOST_FACTORS:
        (ours, first), (theirs, second) = operands(terms, first, CONCAT), operands(terms, second, CONCAT)
        if ours != theirs:
            one, other = terms.all[ours], terms.all[theirs]
            is_one_repeat = one.kind == REPEAT and other.kind == REPEAT and one.body == other.body
            if (
                first == second
                and is_one_repeat
                and max(one.least, other.least) <= min(one.most, other.most) + 1
            ):
                both = repeat(terms, one.body, min(one.least, other.least), max(one.most, other.most))
                joined = concat(terms, both, first)
            break
        factors.append(ours)
    while len(factors) > 0:
        joined = concat(terms, factors.pop(), joined)
    return joined


@kernel
def _join_members(terms: Terms) -> int:
    """Join those of `terms.members` that can be. Return the most that are left with one skeleton."""
    members, keyed, crowd = terms.members, terms.keyed, 0
    keyed.clear()
    for i in range(len(members)):
        keyed.append(_skeleton(terms, members[i]) << 32 | members[i])
    sort_unique(keyed, 0)
    members.clear()
    group = 0  # where the members that were kept with this skeleton start
    for i in range(len(keyed)):
        if i > 0 and keyed[i] >> 32 != keyed[i - 1] >> 32:
            crowd, group = max(crowd, len(members) - group), len(members)
        member, rival = keyed[i] & _LOW_HALF, len(members) - 1
        while rival >= max(group, len(members) - _MOST_RIVALS):
            joined = _joined(terms, members[rival], member)
            if joined != NOTHING:
                members[rival] = members[len(members) - 1]
                members.pop()
                member, rival = joined, len(members)
            rival -= 1
        members.append(member)
    terms.lookups += len(keyed)
    return max(crowd, len(members) - group)


@kernel
def take_pruned_union(terms: Terms) -> int:
    """The union of all `terms.members`, with those joined that can be."""
    count = 0
    for i in range(len(terms.members) if len(terms.members) > 1 else 0):
        count = max(count, largest_count(terms, terms.members[i]))
    if count == 0:
        return take_union(terms, 0)
    crowd = _join_members(terms)
    term = take_union(terms, 0)
    if terms.all[term].kind == UNION and crowd >= _CROWD and count > _SMALL_COUNT:
        terms.all[term].is_crowded = 1
    return term


@inline
def is_crowded(terms: Terms, term: int) -> bool:
    return terms.all[term].kind == UNION and terms.all[term].is_crowded != 0


@kernel
def has_large_count(terms: Terms, union: int) -> bool:
    while union != NOTHING:
        member, union = operands(terms, union, UNION)
        if largest_count(terms, member) > _SMALL_COUNT:
            return True
    return False


@kernel
def roomiest_member(terms: Terms, union: int) -> int:
    """The member that starts with the most repeats of a class or of a set of bytes; a class wins a tie."""
    best, room = NOTHING, -1
    while union != NOTHING:
        member, union = operands(terms, union, UNION)
        first = terms.all[operands(terms, member, CONCAT)[0]]
        kind = terms.all[first.body].kind if first.kind == REPEAT else CONSTANT
        rank = 2 * first.most + (kind == CHARACTER) if kind in (BYTES, CHARACTER) else 0
        if rank > room:
            best, room = member, rank
    return best


@kernel
def longest_rest(terms: Terms, term: int) -> int:
    """A bound on the bytes of the shortest text that is left of a term after any whole, unescaped characters.

    That text is the shortest after some one set of bytes or class in the term, so this takes the greatest of
    those. It is UNBOUNDED if the term is large, or holds a product or an explicit automaton.
    """
    pending, longest = terms.pending, 0
    pending.append(Pair(term, 0))  # (a part, the bytes of the shortest text after it)
    for _ in range(_MOST_PARTS):
        if len(pending) == 0:
            return longest
        part, after = pending.pop()
        found, longest = terms.all[part], max(longest, after)
        if found.kind in (CONCAT, UNION):
            between = least_bytes(terms, found.right) if found.kind == CONCAT else 0
            pending.append(Pair(found.left, min(after + between, SATURATED)))
            pending.append(Pair(found.right, after))
        elif found.kind == REPEAT:
            further = max(found.least - 1, 0) * least_bytes(terms, found.body)
            pending.append(Pair(found.body, min(after + further, SATURATED)))
        elif found.kind not in (BYTES, CHARACTER, CONSTANT):
            break
    pending.clear()
    return UNBOUNDED


@kernel
def clamp(terms: Terms, term: int, horizon: int, lowers_least: bool) -> int:
    """The term with its factors' upper bounds lowered to `horizon`, as far as their lower bounds let them.

    With a horizon of 20, both `a{0,500}b` and `a{0,499}b` become `a{0,20}b`. The result has no text that the
    term lacks. No text of up to 20 bytes tells the two apart, or leaves them with different shortest texts.

    With `lowers_least`, `a{500}b` also becomes `a{21}b`. Those texts still tell the two apart only by what
    they leave, whose shortest text is shorter by as much as the term's own, unless the term is a union.
    """
    factors = terms.factors
    while term != NOTHING:
        member, term = operands(terms, term, UNION)
        while len(factors) < _MOST_FACTORS and largest_count(terms, member) > horizon:
            factor, member = operands(terms, member, CONCAT)
            kind, body = terms.all[factor].kind, terms.all[factor].body
            least, most = terms.all[factor].least, terms.all[factor].most
            if kind == REPEAT:
                least = min(least, horizon + 1) if lowers_least else least
                factor = repeat(
                    terms, body, least, most if most == UNBOUNDED else min(most, max(least, horizon))
                )
            factors.append(factor)
        while len(factors) > 0:
            member = concat(terms, factors.pop(), member)
        add_member(terms, member)
    return take_pruned_union(terms)


@kernel
def with_group_bound(terms: Terms, term: int, above: int, bound: int) -> int:
    """The term with another upper bound for each factor that repeats a group more than `above` times."""
    factors = terms.factors
    while term != NOTHING:
        member, term = operands(terms, term, UNION)
        while len(factors) < _MOST_FACTORS and largest_count(terms, member) > above:
            factor, member = operands(terms, member, CONCAT)
            found = terms.all[factor]
            if (
                found.kind == REPEAT
                and above < found.most < UNBOUNDED
                and terms.all[found.body].kind not in (BYTES, CHARACTER)
            ):
                factor = repeat(terms, found.body, found.least, max(found.least, bound))
            factors.append(factor)
        while len(factors) > 0:
            member = concat(terms, factors.pop(), member)
        add_member(terms, member)
    return take_pruned_union(terms)
