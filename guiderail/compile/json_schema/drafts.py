"""Which keywords each draft of JSON Schema has. Any other key of a schema is an annotation."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

from guiderail.compile.json_schema.document import Raw, SchemaError


@dataclass(frozen=True, slots=True)
class Draft:
    keywords: frozenset[str]
    id_keyword: str = "$id"
    ref_hides_siblings: bool = False
    contains_evaluates: bool = False  # whether `unevaluatedItems` passes over what `contains` matched


_IN_4 = frozenset(
    {"$ref", "type", "enum", "allOf", "anyOf", "oneOf", "not", "dependencies"}
    | {"minLength", "maxLength", "pattern", "format"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"items", "additionalItems", "minItems", "maxItems", "uniqueItems"}
    | {"properties", "patternProperties", "additionalProperties", "required"}
    | {"minProperties", "maxProperties"}
)
_IN_6 = _IN_4 | {"const", "contains", "propertyNames"}
_IN_7 = _IN_6 | {"if"}  # `then` and `else` are read with it
_IN_2019 = (
    (_IN_7 - {"dependencies"})
    | {"dependentRequired", "dependentSchemas", "minContains", "maxContains"}
    | {"unevaluatedItems", "unevaluatedProperties", "$recursiveRef"}
)
_IN_2020 = (_IN_2019 - {"$recursiveRef"}) | {"prefixItems", "$dynamicRef"}

# Without `$schema`, every spelling is understood.
UNDECLARED = Draft(_IN_4 | _IN_2019 | _IN_2020 | {"nullable"}, "id", contains_evaluates=True)

_DRAFTS = {
    "04": Draft(_IN_4, "id", ref_hides_siblings=True),
    "05": Draft(_IN_4, "id", ref_hides_siblings=True),
    "06": Draft(_IN_6, ref_hides_siblings=True),
    "07": Draft(_IN_7, ref_hides_siblings=True),
    "2019-09": Draft(_IN_2019),
    "2020-12": Draft(_IN_2020, contains_evaluates=True),
}
DRAFTS = (UNDECLARED, *_DRAFTS.values())


def draft_of(raw: Raw, outer: Draft) -> Draft:
    """The draft that `raw` declares. A meta-schema of someone's own leaves `outer` in force."""
    uri = raw.get("$schema")
    version = _version(uri) if isinstance(uri, str) else None
    if version is None:
        return outer
    if version not in _DRAFTS:
        raise SchemaError(f"draft {version} is not supported; drafts 4 to 2020-12 are", raw, "$schema")
    return _DRAFTS[version]


@lru_cache(maxsize=32)
def _version(uri: str) -> str | None:
    match = re.match(r"https?://json-schema\.org/draft[-/](\d[\d-]*)/", uri)
    return match[1].zfill(2) if match else None
