"""Bounds that still hold once pydantic has read a number as a double.

It reads any JSON number with a point or an exponent so, even for a `Decimal`. `0.99999999999999999` is
below 1 and is read as 1. But rounding never passes a double, so each bound moves to the nearest double that
is within it, and `lt=1` becomes `"maximum": 0.9999999999999999`.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

Schema = dict[str, Any]
LIMITS = frozenset(("ge", "gt", "le", "lt", "multiple_of", "max_digits", "decimal_places"))
NUMERAL = r"-?\d+(\.\d+)?"

_SIDES = {"ge": 1, "gt": 1, "le": -1, "lt": -1}  # the direction in which the valid numbers lie
_SURE_DIGITS = sys.float_info.dig  # that come back from a double as they went in
# pydantic takes a float for a multiple if it is within 1e-9 of `round(value / step) * step`. The two may be
# neighbouring doubles, and above this those are further apart than that.
_MOST_NEAR_MULTIPLE = 2**23


def float_schema(limits: Mapping[str, Any], *, finite: bool) -> Schema:
    result = _within([(name, limits[name]) for name in _SIDES if name in limits], finite=finite)
    if "multiple_of" not in limits:
        return result
    step = float(limits["multiple_of"])
    stored, meant = Fraction(step), _written(step)
    # Below `exact`, `value / step` is never rounded to the wrong whole number.
    exact = int(2**50 * min(meant, Fraction(1, stored.denominator) if stored == meant else 1))
    if stored == meant:
        return {**result, "multipleOf": step, "allOf": [_magnitude(exact)]}
    forms = [_magnitude(min(_MOST_NEAR_MULTIPLE, exact))]
    if abs(stored / meant - 1) <= Fraction(1, 2**54):  # then the product is rounded to any whole multiple
        forms.append({"type": "integer", **_magnitude(exact)})
    return {**result, "multipleOf": step, "anyOf": forms}


def exact_schema(limits: Mapping[str, Any], text: str) -> Schema:
    """For a `Decimal` or a `Fraction`, which may be a string that matches `text` unless it has limits."""
    bounds = [(name, limits[name]) for name in _SIDES if name in limits]
    if LIMITS.isdisjoint(limits):
        return {"anyOf": [_within([], finite=True), {"type": "string", "pattern": f"^{text}$"}]}
    parts = []
    if "multiple_of" in limits:
        step = _written(limits["multiple_of"])
        places = next((n for n in range(_SURE_DIGITS) if (step * 10**n).denominator == 1), _SURE_DIGITS)
        unit = Fraction(step.numerator, math.gcd(step.denominator, 10**places))  # 1/3 has only whole ones
        parts.append({"multipleOf": float(unit), **_magnitude(10 ** (_SURE_DIGITS - places))})
    digits, decimals = limits.get("max_digits"), limits.get("decimal_places")
    if digits is not None and decimals is None:
        parts.append({"anyOf": [_digits(digits - places, places) for places in range(digits + 1)]})
    elif digits is not None and decimals is not None:
        parts.append(_digits(max(digits - decimals, 0), min(digits, decimals)))
    elif decimals is not None:
        parts.append({"multipleOf": float(f"1e-{decimals}")})
    return _within(bounds, finite=True) | ({"allOf": parts} if parts else {})


def _digits(whole: int, places: int) -> Schema:
    """pydantic counts the one digit of zero as coming before the point."""
    result = _within([("gt", -(10**whole)), ("lt", 10**whole)], finite=True)
    return result | {"multipleOf": float(f"1e-{places}")} | ({} if whole else {"not": {"const": 0}})


def _magnitude(most: int) -> Schema:
    return {"minimum": -most, "maximum": most}


def _within(bounds: list[tuple[str, Any]], *, finite: bool) -> Schema:
    tightest = dict.fromkeys((1, -1), -sys.float_info.max) if finite else {}
    for name, bound in bounds:
        side = _SIDES[name]
        if side * bound == -math.inf:
            if name in ("gt", "lt"):
                tightest.setdefault(side, -sys.float_info.max)
            continue
        nearest = float(side * bound)
        gap = _written(nearest) - _written(side * bound)
        if gap < 0 or (gap == 0 and name in ("gt", "lt")):
            nearest = math.nextafter(nearest, math.inf)
        tightest[side] = max(nearest, tightest.get(side, nearest))
    keywords = {1: "minimum", -1: "maximum"}
    return {"type": "number", **{keywords[side]: side * bound + 0.0 for side, bound in tightest.items()}}


def _written(number: float | Decimal | Fraction) -> Fraction:
    """A double stands for its shortest numeral, both in a schema and when pydantic makes a `Decimal`."""
    return Fraction(str(number))
