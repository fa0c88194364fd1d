"""Tells the kernels the names of keywords and types, and the terms of one spelling of JSON."""

from __future__ import annotations

from itertools import accumulate, chain

from guiderail.compile.json_schema import drafts
from guiderail.compile.json_schema.direct import forms, keywords
from guiderail.compile.json_schema.direct.document import FIRST_DRAFT, TYPE_NAMES, JsonTerms, Settings
from guiderail.compile.json_schema.direct.writing import open_settings
from guiderail.compile.json_schema.terms.punctuation import CommonTerms
from guiderail.fsm.native import Owner, entry, packed

_TYPES = {
    "null": forms.NULLS,
    "boolean": forms.BOOLEANS,
    "string": forms.STRINGS,
    "integer": forms.INTEGERS,
    "number": forms.NUMBERS,
    "array": forms.ARRAYS,
    "object": forms.OBJECTS,
}
SCALAR_KEYWORDS = {
    "minLength": keywords.MIN_LENGTH,
    "maxLength": keywords.MAX_LENGTH,
    "pattern": keywords.PATTERN,
    "format": keywords.FORMAT,
    "minimum": keywords.MINIMUM,
    "maximum": keywords.MAXIMUM,
    "exclusiveMinimum": keywords.EXCLUSIVE_MINIMUM,
    "exclusiveMaximum": keywords.EXCLUSIVE_MAXIMUM,
    "multipleOf": keywords.MULTIPLE_OF,
}
# Any keyword of a draft that is not here is an OTHER_APPLICATOR, so a new one is never skipped.
_KEYWORDS = {
    "type": keywords.TYPE,
    "nullable": keywords.NULLABLE,
    "enum": keywords.ENUM,
    "const": keywords.CONST,
    "$ref": keywords.REF,
    "allOf": keywords.ALL_OF,
    "anyOf": keywords.ANY_OF,
    "oneOf": keywords.ONE_OF,
    "properties": keywords.PROPERTIES,
    "required": keywords.REQUIRED,
    "additionalProperties": keywords.ADDITIONAL_PROPERTIES,
    "items": keywords.ITEMS,
    "minItems": keywords.MIN_ITEMS,
    "maxItems": keywords.MAX_ITEMS,
    "uniqueItems": keywords.UNIQUE_ITEMS,
    **SCALAR_KEYWORDS,
    **dict.fromkeys(("patternProperties", "propertyNames"), keywords.OTHER_OF_OBJECTS),
    **dict.fromkeys(("minProperties", "maxProperties"), keywords.OTHER_OF_OBJECTS),
    **dict.fromkeys(("prefixItems", "contains"), keywords.OTHER_OF_ARRAYS),
}


def new_settings(terms: CommonTerms, most_product_terms: int) -> Owner[Settings]:
    names = [(TYPE_NAMES, name, types) for name, types in _TYPES.items()]
    for table, draft in enumerate(drafts.DRAFTS, FIRST_DRAFT):
        names += ((table, name, keyword) for name, keyword in _keywords_of(draft).items())
    tables, texts, values = zip(*names, strict=True)
    settings = Owner(Settings)
    entry(open_settings)(
        settings.data,
        packed([terms.types.get(name) or getattr(terms, name) for name in JsonTerms._fields]),
        bytes(draft.ref_hides_siblings for draft in drafts.DRAFTS),
        "".join(texts).encode(),
        packed([*chain.from_iterable(zip(tables, accumulate(map(len, texts)), values, strict=True))]),
        most_product_terms,
    )
    return settings


def type_names(types: int) -> list[str]:
    return [name for name, bits in _TYPES.items() if types & bits == bits]


def _keywords_of(draft: drafts.Draft) -> dict[str, int]:
    """`additionalItems` is left out: it counts only beside a list of `items`, which is the algebra's."""
    known = {name: _KEYWORDS.get(name, keywords.OTHER_APPLICATOR) for name in sorted(draft.keywords)}
    del known["additionalItems"]
    ids = {"$id": keywords.ID, "id": keywords.SECOND_ID}
    return (
        known
        | {"$schema": keywords.SCHEMA}
        | (ids if draft is drafts.UNDECLARED else {draft.id_keyword: keywords.ID})
    )
