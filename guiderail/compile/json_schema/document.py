"""The schema as a JSON document: equality and spelling of values, and errors that point into it."""

from __future__ import annotations

import json
from collections.abc import Hashable
from decimal import Decimal
from fractions import Fraction
from typing import Any

from guiderail.compile.fields import Mismatch, expect
from guiderail.errors import ConstraintError
from guiderail.limits import MOST_SCHEMA_EXPONENT

Json = Any  # None, bool, int, Decimal, str, or a list or dict of these
Raw = dict[str, Any]  # a schema object, as parsed

_encode_string = json.encoder.encode_basestring


class SchemaError(ConstraintError):
    """A keyword that is malformed or cannot be enforced.

    The place is kept as the schema object itself. Its pointer is looked for only when the error is
    shown, so that a compilation that succeeds builds none.
    """

    def __init__(self, cause: str, raw: Raw | None = None, keyword: str | None = None, **place: Any) -> None:
        super().__init__(cause, **place)
        self.raw = raw
        self.keyword = keyword

    def can_be_skipped(self) -> bool:
        """Whether one keyword is to blame, which `lenient` can then leave out."""
        return self.raw is not None and self.keyword in self.raw

    def detached(self) -> SchemaError:
        """Drop the traceback, whose frames form a reference cycle that would keep a whole lexicon alive."""
        self.__traceback__ = self.__context__ = None
        return self


def placed(error: ConstraintError, raw: Raw | None, keyword: str | None = None) -> SchemaError:
    """`error`, at the given place unless it already has one."""
    if not isinstance(error, SchemaError):
        return SchemaError(error.cause, raw, keyword, where=error.where, line=error.line, column=error.column)
    if error.raw is None:
        error.raw, error.keyword = raw, error.keyword or keyword
    return error


def malformed(raw: Raw, keyword: str, expected: str) -> SchemaError:
    found = json.dumps(raw[keyword], default=float, ensure_ascii=False)
    found = found if len(found) < 60 else found[:56] + " ..."
    return SchemaError(f"must be {expected}, not {found}", raw, keyword)


def keyword_value(raw: Raw, keyword: str, kind: type) -> Any:
    """The value of a keyword, which must have this type."""
    try:
        return expect(raw[keyword], kind)
    except Mismatch as mismatch:
        raise malformed(raw, keyword, mismatch.wanted) from None


def locate_all(refusals: list[SchemaError], root: Json) -> list[ConstraintError]:
    """Each as a public error with its pointer. One walk of the document finds them all."""
    pointers = _pointers({id(refusal.raw) for refusal in refusals}, root)
    return [
        refusal.moved(pointer=pointers.get(id(refusal.raw), "#") + _step(refusal.keyword))
        for refusal in refusals
    ]


def skip_keywords(refusals: list[SchemaError], root: Json) -> list[str]:
    """Take the refused keywords out of the document, and describe each."""
    skipped = []
    for refusal, error in zip(refusals, locate_all(refusals, root), strict=True):
        if refusal.raw and refusal.keyword is not None and refusal.keyword in refusal.raw:
            del refusal.raw[refusal.keyword]
            skipped.append(str(error))
    return skipped


def _pointers(wanted: set[int], root: Json) -> dict[int, str]:
    """The JSON pointers of objects in the document, by their id()."""
    pointers = {}
    trails: list[tuple[Json, Any]] = [(root, None)]
    while trails:
        value, trail = trails.pop()
        if isinstance(value, dict | list):
            children = value.items() if isinstance(value, dict) else enumerate(value)
            trails += ((child, (trail, step)) for step, child in children if isinstance(child, dict | list))
        if id(value) in wanted:
            steps = []
            while trail:
                trail, step = trail
                steps.append(_step(step))
            pointers[id(value)] = "#" + "".join(reversed(steps))
    return pointers


def _step(name: str | int | None) -> str:
    return "" if name is None else "/" + str(name).replace("~", "~0").replace("/", "~1")


def identity(value: Json) -> Hashable:
    """A key that two values share exactly when they are equal in JSON: 1.0 is 1, and true is not."""
    kind = type(value)
    if kind is bool:
        return ("boolean", value)
    if kind is list:
        return ("array", *map(identity, value))
    if kind is dict:
        return frozenset((key, identity(member)) for key, member in value.items())
    if kind is Decimal:
        exact(value)
    key: Hashable = value
    return key


def exact(number: int | Decimal) -> int | Fraction:
    if isinstance(number, int):
        return number
    if not number.is_finite():
        raise SchemaError(f"{number} is not a JSON number")
    if number and abs(number.adjusted()) > MOST_SCHEMA_EXPONENT:
        raise SchemaError(f"{number:.3e} has an exponent beyond {MOST_SCHEMA_EXPONENT}")
    numerator, denominator = number.as_integer_ratio()
    return numerator if denominator == 1 else Fraction(numerator, denominator)


def spell_body(text: str) -> bytes:
    """A string without its quotes, with only the escapes that it needs."""
    return _encode_string(text)[1:-1].encode("utf-8", "backslashreplace")


def spell_scalar(value: Json) -> bytes:
    """The one plain spelling of a scalar: a number has no exponent and no zeros at the end."""
    if isinstance(value, str):
        return b'"%b"' % spell_body(value)
    if isinstance(value, Decimal):
        digits = str(int(value)) if value == int(value) else format(value, "f").rstrip("0")
        return digits.encode()
    return json.dumps(value).encode()


def as_word(text: str) -> bytes:
    """A string in the form that `Program.limited` takes for `excluded`."""
    return text.encode("utf-8", "surrogatepass")
