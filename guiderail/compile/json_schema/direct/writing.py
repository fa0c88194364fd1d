"""The kernels that Python calls, and the loop that works off their tasks.

The loop stops when it needs something that only Python can work out: which draft a `$schema` names, or the
terms for some keywords of strings and numbers. Python adds the answer to the settings, and the loop goes on
from the same task. So the nodes are the same whether or not the settings knew the answer already.
"""

from __future__ import annotations

from guiderail.compile.json_schema.direct.document import (
    DRAFT_URIS,
    SCALAR_KEYWORDS,
    UNDECLARED,
    UNSUPPORTED,
    Document,
    Scalars,
    Settings,
    Unwritten,
)
from guiderail.compile.json_schema.direct.forms import (
    ANYTHING,
    NEEDS_ALGEBRA,
    NUMBERS,
    OF_SCALARS,
    STRINGS,
    TYPED,
    form_of,
)
from guiderail.compile.json_schema.direct.keywords import (
    ID,
    MIN_LENGTH,
    SCHEMA,
    keyword_named,
    keyword_of,
    resource_of,
    subschema,
    target_of,
)
from guiderail.compile.json_schema.direct.nodes import NodeRecord, define
from guiderail.compile.json_schema.direct.tape import (
    KEY,
    NEW_TABLE,
    OBJECT,
    ROOT,
    STRING,
    look_up,
    parse,
    table_number,
)
from guiderail.compile.json_schema.direct.values import child, write_value
from guiderail.fsm.automaton.program import FAIL
from guiderail.fsm.native import Int32, UInt8, Vec, kernel
from guiderail.fsm.native.tables import MISSING, Pair, find, insert, put

# What `write` returns in place of a node.
LEFT_ALONE = -1  # this subschema is the algebra's, but its children may not be
GIVEN_UP = -2  # the whole document is
WANTS_DRAFT = -3
WANTS_SCALARS = -4

# What it takes in place of the number of an object.
WHOLE_DOCUMENT = -1
RESUME = -2

_DOLLAR = ord("$")
_ANSWER = -1  # in place of a length, in the key under which a question has its answer


@kernel
def open_settings(
    settings: Settings, terms: bytes, drafts: bytes, text: bytes, names: bytes, most: int
) -> None:
    """`names` has three integers for each name in `text`: its table, its end and its value."""
    settings.terms.load(terms)
    settings.drafts.load(drafts)
    settings.most_product_terms = most
    settings.text.load(text)
    settings.given.load(names)
    start = 0
    for i in range(0, len(settings.given), 3):
        table, end, value = settings.given.cells(i, i + 3)
        look_up(settings.names, table_number(table), settings.text, start, end, value)
        start = end


@kernel
def _extended(document: Document, question: int, tag: int, value: int) -> int:
    """A *question* is a number for a sequence of tagged scalars, the same in every document."""
    names, found = document.settings.names, document.tape.values[value]
    question = put(names, question, _ANSWER - 1 - tag, found.kind, 0, names.count)
    return look_up(names, question, document.tape.text, found.start, found.end, NEW_TABLE)


@kernel
def _ask(document: Document, question: int, value: int) -> int:
    document.question, document.asked_about = question, value
    return find(document.settings.names, question, _ANSWER, 0, 0)


@kernel
def _find_draft(document: Document) -> int:
    """The draft, if every `$schema` in the document names the root's; or else GIVEN_UP or WANTS_DRAFT."""
    values, drafts, has_own = document.tape.values, 0, False
    for key in range(ROOT, len(values)):
        is_candidate = values[key].kind == KEY and document.tape.text[values[key].start] == _DOLLAR
        if is_candidate and keyword_named(document, key) == SCHEMA:
            has_own |= values[key].parent == ROOT
            if values[key + 1].kind == STRING:
                draft = _ask(document, _extended(document, table_number(DRAFT_URIS), 0, key + 1), key + 1)
                if draft in (MISSING, UNSUPPORTED):
                    return WANTS_DRAFT if draft == MISSING else GIVEN_UP
                drafts |= 1 << draft
            elif values[key].parent == ROOT:
                return GIVEN_UP
    drafts |= 0 if has_own else 1 << UNDECLARED
    for draft in range(len(document.settings.drafts)):
        if drafts == 1 << draft:
            return draft
    return GIVEN_UP


@kernel
def _scalars_of(document: Document, value: int) -> int:
    """An index into `Settings.scalars`, or UNSUPPORTED; MISSING if Python must be asked."""
    found, names = subschema(document, value), document.settings.names
    question = put(names, table_number(SCALAR_KEYWORDS), 0, found.types & (STRINGS | NUMBERS), 0, names.count)
    for keyword in range(MIN_LENGTH, ID):
        if found.given >> keyword & 1:
            question = _extended(document, question, keyword, keyword_of(document, value, keyword))
    return _ask(document, question, value)


@kernel
def _work_off_tasks(document: Document) -> int:
    settings = document.settings
    while len(document.tasks) > 0:
        node, value, then = document.tasks[len(document.tasks) - 1]
        form, scalars = form_of(document, value), MISSING
        if form == TYPED and subschema(document, value).given & OF_SCALARS:
            scalars = _scalars_of(document, value)
            if scalars == MISSING:
                return WANTS_SCALARS
        document.tasks.pop()
        if form == NEEDS_ALGEBRA or scalars == UNSUPPORTED:
            subschema(document, value).form = NEEDS_ALGEBRA
            document.holes.append(Unwritten(node, document.tape.values[value].number, then))
            continue
        if scalars != MISSING and insert(document.names, MISSING, scalars, 0):
            document.product_terms += settings.scalars[scalars].product_terms
        written = write_value(document, value, scalars, then)
        # The algebra can say why a subschema is empty, and counts a product only once if two use it.
        if written == FAIL or document.product_terms > settings.most_product_terms:
            return GIVEN_UP
        define(document.nodes, node, written)
    return document.first


@kernel
def _start(document: Document, number: int, then: int) -> int:
    value = ROOT if number == WHOLE_DOCUMENT else document.tape.objects[number]
    if target_of(document, value) == value and form_of(document, value) in (NEEDS_ALGEBRA, ANYTHING):
        return LEFT_ALONE
    document.first = child(document, value, then)
    return GIVEN_UP if document.first == FAIL else _work_off_tasks(document)


@kernel
def open_document(
    document: Document, settings: Settings, text: bytes, any_order: int, closes_objects: int
) -> int:
    """Parse a text, or go on after a question. Return the draft, GIVEN_UP or WANTS_DRAFT."""
    if len(document.tape.values) == 0:
        document.settings, document.any_order, document.closes_objects = settings, any_order, closes_objects
        if not parse(document.tape, text) or document.tape.values[ROOT].kind != OBJECT:
            return GIVEN_UP
    draft = _find_draft(document)
    document.draft = max(draft, UNDECLARED)
    return draft


@kernel
def write(
    document: Document, number: int, then: int, first_node: int, first_text: int, first_list: int
) -> int:
    """Write a value of an object's schema, for a program of these lengths, and return its first node."""
    nodes = document.nodes
    if number == RESUME:
        return _work_off_tasks(document)
    nodes.first_node, nodes.first_text, nodes.first_list = first_node, first_text, first_list
    nodes.code.clear()
    nodes.texts.clear()
    nodes.lists.clear()
    nodes.roles.clear()
    document.holes.clear()
    return _start(document, number, then)


@kernel
def written(document: Document) -> tuple[Vec[NodeRecord], Vec[UInt8], Vec[Int32], Vec[Pair], Vec[Unwritten]]:
    nodes = document.nodes
    return nodes.code, nodes.texts, nodes.lists, nodes.roles, document.holes


@kernel
def question_of(document: Document) -> tuple[int, int, int]:
    """Where the JSON text of the URI or the subschema starts and ends, and the subschema's scalar types."""
    value = document.asked_about
    found = document.tape.values[value]
    if found.kind == STRING:
        return found.start - 1, found.source_end, 0
    return found.start, found.end, subschema(document, value).types & (STRINGS | NUMBERS)


@kernel
def answer(document: Document, given: int, lexemes: bytes, product_terms: int) -> None:
    """`given` is a draft or UNSUPPORTED; or MISSING, and the answer is then the other arguments."""
    settings = document.settings
    if given == MISSING:
        given, start = len(settings.scalars), len(settings.lexemes)
        settings.lexemes.load(lexemes)
        settings.scalars.append(Scalars(start, len(settings.lexemes), product_terms))
    put(settings.names, document.question, _ANSWER, 0, 0, given)


@kernel
def outer_resource(document: Document, number: int) -> int:
    """The number of the innermost object with an id that holds this one, or else of the root."""
    values = document.tape.values
    return values[resource_of(document, values[document.tape.objects[number]].parent)].number


ENTRIES = open_settings, open_document, write, written, question_of, answer, outer_resource
