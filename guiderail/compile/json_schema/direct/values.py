"""Writes values: the nodes that emit/ would write for the same subschemas, in the same order of choices.

Kernels cannot recurse. So `child` writes only what has no children of its own. For anything else it returns
a forward node and leaves a task, which writing.py takes up later. As in emit/values.py, such a subschema is
written in line the first time, and is then a rule.
"""

from __future__ import annotations

from guiderail.compile.json_schema.direct.document import Document, Member, Unwritten
from guiderail.compile.json_schema.direct.forms import (
    ANYTHING,
    ARRAYS,
    BOOLEANS,
    INTEGERS,
    LISTED,
    NULLS,
    NUMBERS,
    OBJECTS,
    OF_SCALARS,
    STRINGS,
    TYPED,
    UNION,
    branches_of,
    count_of,
    form_of,
    listed_values,
)
from guiderail.compile.json_schema.direct.keywords import (
    ADDITIONAL_PROPERTIES,
    FORMAT,
    ITEMS,
    MAX_ITEMS,
    MIN_ITEMS,
    PATTERN,
    PROPERTIES,
    REQUIRED,
    keyword_of,
    subschema,
    target_of,
)
from guiderail.compile.json_schema.direct.nodes import (
    add,
    add_text,
    call,
    define,
    fork,
    forward,
    lexeme,
    mark,
    text,
)
from guiderail.compile.json_schema.direct.tape import ABSENT, FALSE, STRING, TRUE
from guiderail.fsm.automaton.program import (
    FAIL,
    NO_WORDS,
    OP_AGAIN,
    OP_LEXEME,
    OP_MEMBER,
    OP_MEMBERS,
    OP_REPEAT,
    REPEATABLE,
    RETURN,
)
from guiderail.fsm.automaton.roles import PROTECTED, REQUIRED_KEY
from guiderail.fsm.lexicon.terms import UNBOUNDED
from guiderail.fsm.native import kernel
from guiderail.fsm.native.tables import MISSING, Pair

FEW_VALUES = 8  # an enum this short is cheaper to write again than to call
FEW_ITEMS = 4  # counts up to here are written out, and larger ones kept on the stack

_QUOTE, _CLOSE_ARRAY = b'"]'


@kernel
def _any_value(document: Document) -> int:
    """The rule for any JSON."""
    if document.any_value == FAIL:
        nodes, terms = document.nodes, document.settings.terms[0]
        value, after_member, after_item = forward(nodes), forward(nodes), forward(nodes)
        member = lexeme(
            nodes, terms.string_body, lexeme(nodes, terms.colon, call(nodes, value, after_member))
        )
        more, close = lexeme(nodes, terms.next_string, member), lexeme(nodes, terms.close_object, RETURN)
        define(nodes, after_member, fork(nodes, more, close))
        item = call(nodes, value, after_item)
        more, close = lexeme(nodes, terms.comma, item), lexeme(nodes, terms.close_array, RETURN)
        define(nodes, after_item, fork(nodes, more, close))
        objects = fork(
            nodes, lexeme(nodes, terms.first_key, member), lexeme(nodes, terms.empty_object, RETURN)
        )
        arrays = lexeme(nodes, terms.open_array, fork(nodes, item, mark(nodes, _CLOSE_ARRAY, RETURN)))
        define(nodes, value, fork(nodes, lexeme(nodes, terms.scalar, RETURN), fork(nodes, objects, arrays)))
        document.any_value = value
    return document.any_value


@kernel
def _listed(document: Document, value: int, then: int) -> int:
    nodes, tape, types = document.nodes, document.tape, subschema(document, value).types
    node = bodies = closing = FAIL
    first, end = listed_values(document, value)
    for item in range(first, end):
        kind = tape.values[item].kind
        if types >> kind & 1 and kind == STRING:
            closing = closing or mark(nodes, _QUOTE, then)
            bodies = fork(nodes, bodies, text(nodes, tape, item, closing))
        elif types >> kind & 1:
            node = fork(nodes, node, text(nodes, tape, item, then))
    return fork(nodes, node, bodies and mark(nodes, _QUOTE, bodies))


@kernel
def _plain_scalars(document: Document, types: int, then: int) -> int:
    nodes, terms, node = document.nodes, document.settings.terms[0], FAIL
    numbers = terms.integer if types & NUMBERS == INTEGERS else terms.number
    for bits, term in (
        (STRINGS, terms.string),
        (NUMBERS, numbers),
        (BOOLEANS, terms.boolean),
        (NULLS, terms.null),
    ):
        if types & bits:
            node = fork(nodes, node, lexeme(nodes, term, then))
    return node


@kernel
def child(document: Document, value: int, then: int) -> int:
    """A value of a subschema, now or by a task."""
    nodes, value = document.nodes, target_of(document, value)
    kind = document.tape.values[value].kind
    if kind == FALSE or then == FAIL:
        return FAIL
    form = ANYTHING if kind == TRUE else form_of(document, value)
    if form == ANYTHING:
        return call(nodes, _any_value(document), then)
    found, is_large = subschema(document, value), form == UNION
    if form == LISTED:
        first, end = listed_values(document, value)
        is_large = end - first > FEW_VALUES
        if not is_large:
            return _listed(document, value, then)
    elif form == TYPED:
        is_large = found.types & (ARRAYS | OBJECTS) != 0
        if not (is_large or found.given & OF_SCALARS):
            return _plain_scalars(document, found.types, then)
    is_first, found.is_written = not found.is_written, 1
    if not is_large or (is_first and then != RETURN):  # what is written before RETURN is a rule already
        node = forward(nodes)
        document.tasks.append(Unwritten(node, value, then))
        return node
    if found.rule == FAIL:
        found.rule = forward(nodes)
        document.tasks.append(Unwritten(found.rule, value, RETURN))
    return call(nodes, found.rule, then)


@kernel
def _array(document: Document, value: int, then: int) -> int:
    nodes, terms, item = document.nodes, document.settings.terms[0], keyword_of(document, value, ITEMS)
    least, most = count_of(document, value, MIN_ITEMS, 0), count_of(document, value, MAX_ITEMS, UNBOUNDED)
    node = FAIL
    if most >= max(least, 1):
        bound, close = least if most == UNBOUNDED else most, lexeme(nodes, terms.close_array, then)
        written = max(bound, 1) if bound <= FEW_ITEMS else 1
        if most == written:
            node = child(document, item, close)
        elif most == UNBOUNDED and least <= written:
            loop = forward(nodes)
            node = child(document, item, fork(nodes, close, lexeme(nodes, terms.comma, loop)))
            define(nodes, loop, node)
        else:
            more = lexeme(nodes, terms.comma, child(document, item, RETURN))
            most_more = most if most == UNBOUNDED else most - 1
            node = child(
                document, item, more and add(nodes, OP_REPEAT, close, more, most_more, max(least - 1, 0))
            )
        for count in range(written - 1, 0, -1):
            after = fork(nodes, close if count >= least else FAIL, lexeme(nodes, terms.comma, node))
            node = child(document, item, after)
    return lexeme(
        nodes, terms.open_array, fork(nodes, node, FAIL if least else mark(nodes, _CLOSE_ARRAY, then))
    )


@kernel
def _list_members(document: Document, value: int) -> bool:
    """List the declared keys, and then those that are only required. Say whether any is required."""
    values, members = document.tape.values, document.members
    properties, required = keyword_of(document, value, PROPERTIES), keyword_of(document, value, REQUIRED)
    members.clear()
    key = properties + 1
    while key < values[properties].after:
        members.append(Member(key, key + 1, values[key + 1].is_required))
        key = values[key + 1].after
    for key in range(required + 1, values[required].after):
        if values[key].is_required:
            members.append(Member(key, keyword_of(document, value, ADDITIONAL_PROPERTIES), 1))
    return values[required].parts > 0


@kernel
def _named_member(document: Document, member: Member, then: int) -> int:
    nodes = document.nodes
    rest = lexeme(nodes, document.settings.terms[0].colon, child(document, member.value, then))
    return text(nodes, document.tape, member.key, rest)


@kernel
def _extra_member(document: Document, value: int, then: int) -> int:
    """A member whose key is none of `document.members`."""
    nodes, terms, members, words = document.nodes, document.settings.terms[0], document.members, NO_WORDS
    rest = lexeme(nodes, terms.colon, child(document, value, then))
    if len(members) > 0:
        words = nodes.first_list + len(nodes.lists)
        for cell in (len(members), NO_WORDS, 0):
            nodes.lists.append(cell)
        for i in range(len(members)):
            nodes.lists.append(add_text(nodes, document.tape, members[i].key, False))
    return rest and add(nodes, OP_LEXEME, rest, terms.string_body, UNBOUNDED, words)


@kernel
def _chain(document: Document, others: int, close: int) -> int:
    """At least one member: some of the named ones in their order, and then any that match `others`."""
    nodes, next_key, later = document.nodes, document.settings.terms[0].next_string, FAIL
    if others != MISSING:
        loop = forward(nodes)
        later = _extra_member(document, others, fork(nodes, close, lexeme(nodes, next_key, loop)))
        define(nodes, loop, later)
    for i in range(len(document.members) - 1, -1, -1):
        member = document.members[i]
        node = _named_member(document, member, fork(nodes, close, lexeme(nodes, next_key, later)))
        if not member.is_required:
            later = fork(nodes, node, later)
        elif node == FAIL:
            return FAIL
        else:
            nodes.roles.append(Pair(node, REQUIRED_KEY))
            later, close = node, FAIL
    return later


@kernel
def _in_any_order(document: Document, others: int, close: int) -> int:
    """The same in any order, as `Program.members` writes it: the required members are numbered first."""
    nodes, members = document.nodes, document.members
    other = FAIL if others == MISSING else _extra_member(document, others, RETURN)
    for i in range(len(members)):  # each member's rule takes the place of its value
        members[i] = Member(
            members[i].key, _named_member(document, members[i], RETURN), members[i].is_required
        )
    separator = lexeme(nodes, document.settings.terms[0].next_string, RETURN)
    group, number = separator + 2, 0
    add(
        nodes,
        OP_MEMBERS,
        add(nodes, OP_AGAIN, separator, group, 0, 0),
        nodes.first_list + len(nodes.lists),
        0,
        0,
    )
    nodes.lists.append(len(members) + 1)
    for is_required in (1, 0):
        for i in range(len(members)):
            if members[i].is_required == is_required:
                if is_required and members[i].value == FAIL:
                    return FAIL
                nodes.lists.append(add(nodes, OP_MEMBER, members[i].value, group, number, is_required))
                number += 1
    nodes.lists.append(add(nodes, OP_MEMBER, other, group, REPEATABLE, 0))
    return call(nodes, group, close)


@kernel
def _object(document: Document, value: int, then: int) -> int:
    nodes, terms, has_required = document.nodes, document.settings.terms[0], _list_members(document, value)
    others = keyword_of(document, value, ADDITIONAL_PROPERTIES)
    is_closed = (
        document.closes_objects and others == ABSENT and keyword_of(document, value, PROPERTIES) != ABSENT
    )
    if is_closed or document.tape.values[target_of(document, others)].kind == FALSE:
        others = MISSING
    close = lexeme(nodes, terms.close_object, then)
    if document.any_order and len(document.members) + (others != MISSING) > 1:
        node = lexeme(nodes, terms.first_key, _in_any_order(document, others, close))
    else:
        node = lexeme(nodes, terms.first_key, _chain(document, others, close))
    return node if has_required else fork(nodes, node, lexeme(nodes, terms.empty_object, then))


@kernel
def _typed(document: Document, value: int, scalars: int, then: int) -> int:
    nodes, settings, types = document.nodes, document.settings, subschema(document, value).types
    node = _object(document, value, then) if types & OBJECTS else FAIL
    if types & ARRAYS:
        node = fork(nodes, node, _array(document, value, then))
    if scalars != MISSING:
        types &= ~(STRINGS | NUMBERS)
        for i in range(settings.scalars[scalars].start, settings.scalars[scalars].end):
            term, most_units = settings.lexemes[i]
            scalar = add(nodes, OP_LEXEME, then, term, most_units, NO_WORDS)
            if subschema(document, value).given & (1 << PATTERN | 1 << FORMAT):
                nodes.roles.append(Pair(scalar, PROTECTED))  # see `finishing.protect`
            node = fork(nodes, node, scalar)
    return fork(nodes, node, _plain_scalars(document, types, then))


@kernel
def write_value(document: Document, value: int, scalars: int, then: int) -> int:
    """The subschema of a task. `scalars` has its strings and numbers, or is MISSING if they are plain."""
    form, values = form_of(document, value), document.tape.values
    if form == LISTED:
        return _listed(document, value, then)
    if form == TYPED:
        return _typed(document, value, scalars, then)
    node, branches = FAIL, branches_of(document, value)
    branch = branches + 1
    while branch < values[branches].after:
        node, branch = fork(document.nodes, node, child(document, branch, then)), values[branch].after
    return node
