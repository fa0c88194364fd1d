"""The memory of the kernels: what they keep for one document, and what all documents share."""

from __future__ import annotations

from typing import NamedTuple

from guiderail.compile.json_schema.direct.nodes import Nodes
from guiderail.compile.json_schema.direct.tape import Tape
from guiderail.fsm.native import Int32, Ref, Struct, UInt8, Vec
from guiderail.fsm.native.tables import Map, Pair

# The tables of `Settings.names`. Each draft has one of its keywords, from FIRST_DRAFT on.
TYPE_NAMES, DRAFT_URIS, SCALAR_KEYWORDS, FIRST_DRAFT = range(4)

UNDECLARED = 0  # the draft of a document without `$schema`
UNSUPPORTED = (
    2**30
)  # in place of a draft or of an index into `Settings.scalars`: it is the algebra's business


class JsonTerms(NamedTuple):
    """See `CommonTerms`."""

    first_key: int
    colon: int
    next_string: int
    close_object: int
    empty_object: int
    open_array: int
    comma: int
    close_array: int
    string_body: int
    scalar: int
    string: int
    number: int
    integer: int
    boolean: int
    null: int


class Scalars(NamedTuple):
    """The strings and numbers that some keywords allow."""

    start: int  # in `Settings.lexemes`
    end: int
    product_terms: int  # that went into them, as `Limits.product_terms` counts


class Settings(Struct):
    """For one lexicon and one spelling of JSON. Python adds to the tables when a kernel asks."""

    terms: Vec[JsonTerms]  # one
    most_product_terms: int
    drafts: Vec[UInt8]  # for each: whether `$ref` hides the keywords beside it
    names: Map
    scalars: Vec[Scalars]
    lexemes: Vec[Pair]  # (a term, its most units)
    # Scratch for `open_settings`.
    text: Vec[UInt8]
    given: Vec[Int32]


class Subschema(Struct):
    """An object of the document, read as a schema. Its keywords' values are in `Document.keywords`."""

    given: Int32  # a bit for each keyword that constrains
    target: Int32  # the value that it stands for, once references are followed; MISSING until then
    form: Int32  # of a target (see forms.py); 0 until it is known
    types: Int32  # a bit for each that it may have
    rule: Int32  # FAIL until it has been needed twice
    is_written: Int32


class Unwritten(NamedTuple):
    """A forward node that must come to stand for a value of a subschema, followed by `then`."""

    forward: int
    value: int
    then: int


class Member(NamedTuple):
    key: int
    value: int
    is_required: int


class Document(Struct):
    settings: Ref[Settings]
    any_order: int
    closes_objects: int
    tape: Tape
    draft: int  # MISSING until it is known
    subschemas: Vec[Subschema]
    keywords: Vec[Int32]
    names: Map  # a table of its members for each indexed object; and the `Scalars` that have been counted
    product_terms: int
    any_value: int  # the rule for any JSON, or FAIL
    # The call of `write` that is under way.
    nodes: Nodes
    first: int
    tasks: Vec[Unwritten]
    holes: Vec[Unwritten]  # with the number of an object in place of its value
    question: int  # the last that was put to the settings (see writing.py)
    asked_about: int  # the value that it was about
    # Scratch.
    members: Vec[Member]
