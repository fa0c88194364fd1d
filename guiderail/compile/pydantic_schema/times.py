"""Dates, times and durations that pydantic can read and that lie within their bounds.

All arithmetic is in microseconds, which is what pydantic keeps, and both ends of a range are included.
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta, timezone
from typing import Any

from pydantic import TypeAdapter

from guiderail.compile.notations import DATE, HOUR_MINUTE, OFFSET
from guiderail.compile.pydantic_schema.ranges import NOTHING, either, integers, starts_from

Schema = dict[str, Any]

_TICK = timedelta(microseconds=1)
_SECOND, _MINUTE, _HOUR, _DAY = 10**6, 60 * 10**6, 3600 * 10**6, 86400 * 10**6
_LAST_MOMENT = (datetime.max - datetime.min) // _TICK
_LONGEST = 999_999 * _DAY  # pydantic overflows on some numbers of more than six digits
_KINDS = {"date": date, "time": time, "datetime": datetime, "timedelta": timedelta}
_FORMATS = {"date": "date", "time": "time", "datetime": "date-time"}
_BOUNDS = ("ge", "gt", "le", "lt")


def moment_schema(schema: Mapping[str, Any]) -> Schema:
    """For a date, a time or a datetime.

    pydantic compares instants if both the value and the bound have an offset, and else what their clocks
    show. So under a bound with an offset, each offset has a range of its own. The ranges of UTC and of the
    bounds' offsets are exact, and all other offsets share what is a day or more within the bounds.
    """
    kind, zone = schema["type"], schema.get("tz_constraint")
    bounds = _bounds(schema) + _now_bound(schema)
    result: Schema = {"type": "string", "format": _FORMATS[kind]}
    if kind == "date":
        return result | ({"pattern": f"^{_between(kind, bounds, None)}"} if bounds else {})
    decimals = 6 if schema.get("microseconds_precision") == "error" else 18
    if not bounds and zone in (None, "aware") and decimals > 6:
        return result | {"pattern": r"^[^:]*:\d\d:[0-5]"}  # no leap second

    offsets = {bound.utcoffset() // _TICK for _, bound in bounds if bound.utcoffset() is not None}
    if zone == "naive":
        del result["format"]
        forms = [(_between(kind, bounds, None), "")]
    elif isinstance(zone, int):
        forms = [(_between(kind, bounds, zone * _SECOND), _offset(zone * _SECOND))]
    else:
        forms = [(_between(kind, bounds, 0, margin=_DAY), OFFSET)]
        forms += [(_between(kind, bounds, at), _offset(at)) for at in sorted(offsets | {0}) if offsets]
    clock = rf"{HOUR_MINUTE}:[0-5]\d(\.\d{{1,{decimals}}})?"
    if "format" in result:  # which then sees to the calendar, at less cost than a lookahead does
        text = rf"[\d-]*[Tt]{clock}" if kind == "datetime" else clock
    else:
        text = f"{DATE}T{clock}" if kind == "datetime" else clock
    return result | {"pattern": f"^{either(start + text + end for start, end in forms)}$"}


def duration_schema(schema: Mapping[str, Any]) -> Schema:
    """Under bounds, each unit after the first stays below the one before it: `PT90M`, but not `PT1H90M`."""
    bounds = _bounds(schema)
    if not bounds:
        return {"type": "string", "format": "duration", "pattern": r"^\D+(\d{1,6}\D+)*$"}
    low, high = _range([(name, bound // _TICK) for name, bound in bounds], -_LONGEST, _LONGEST)
    sides = f"P{_durations(max(low, 0), high)}|-P{_durations(max(-high, 1), -low)}"
    well_formed = r"(?=-?P(\d+[YMWD]|(\d+D)?T([\d.]+[HMS])+)$)"
    return {"type": "string", "pattern": f"^{well_formed}(?:{sides})$"}


def _bounds(schema: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """A bound may be given as a string or a number."""
    given = [name for name in _BOUNDS if schema.get(name) is not None]
    return [(name, TypeAdapter(_KINDS[schema["type"]]).validate_python(schema[name])) for name in given]


def _now_bound(schema: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """The past or the future, from a whole minute, so that a constraint made twice is compiled once."""
    if schema.get("now_op") is None:
        return []
    offset = schema.get("now_utc_offset")
    now = datetime.now().astimezone(None if offset is None else timezone(timedelta(seconds=offset)))
    name, now = "lt" if schema["now_op"] == "past" else "gt", now.replace(second=0, microsecond=0)
    if schema["type"] == "date":
        return [(name, now.date())]
    return [(name, now if name == "lt" else now + timedelta(minutes=2))]


def _range(bounds: list[tuple[str, int]], low: int, high: int) -> tuple[int, int]:
    lows = [bound + (name == "gt") for name, bound in bounds if name in ("ge", "gt")]
    highs = [bound - (name == "lt") for name, bound in bounds if name in ("le", "lt")]
    return max([low, *lows]), min([high, *highs])


def _between(kind: str, bounds: list[tuple[str, Any]], offset: int | None, margin: int = 0) -> str:
    """Lookaheads for the values within bounds, as a clock at `offset` shows them. ISO texts sort by time."""
    counts = []
    for name, bound in bounds:
        if kind == "date":
            counts.append((name, bound.toordinal() - 1))
            continue
        moment = datetime.combine(date.min, bound) if kind == "time" else bound
        count = (moment.replace(tzinfo=None) - datetime.min) // _TICK
        if offset is not None and bound.utcoffset() is not None:
            count += offset - bound.utcoffset() // _TICK + (margin if name in ("ge", "gt") else -margin)
        counts.append((name, count))
    last = {"date": _LAST_MOMENT // _DAY, "time": _DAY - 1, "datetime": _LAST_MOMENT}[kind]
    low, high = _range(counts, 0, last)
    if low > high:
        return NOTHING
    after = f"(?={starts_from(_text(kind, low))})" if low else ""
    return after + (f"(?!{starts_from(_text(kind, high + 1))})" if high < last else "")


def _text(kind: str, count: int) -> str:
    if kind == "date":
        return date.fromordinal(count + 1).isoformat()
    moment = datetime.min + count * _TICK
    text = (moment.time() if kind == "time" else moment).isoformat(timespec="seconds")
    return text + _decimals(moment.microsecond)


def _decimals(microseconds: int) -> str:
    return f".{microseconds:06}".rstrip("0").rstrip(".")


def _offset(offset: int) -> str:
    if offset % _MINUTE:
        return NOTHING
    hours, minutes = divmod(abs(offset) // _MINUTE, 60)
    return f"[{'-' if offset < 0 else '+'}]{hours:02}:{minutes:02}" if offset else "(?:[Zz]|[+-]00:00)"


def _durations(low: int, high: int) -> str:
    """What follows the `P`. pydantic's years have 365 days, and its months 30."""
    alone = [("Y", 365 * _DAY), ("M", 30 * _DAY), ("W", 7 * _DAY)]
    forms = [f"{integers(-(-low // size), high // size)}{letter}" for letter, size in alone]
    units = [("D", _DAY), ("H", _HOUR), ("M", _MINUTE), ("S", _SECOND)]
    for first, (_, size) in enumerate(units):
        forms.append("T" * bool(first) + _in_units(low, min(high, 10**6 * size - 1), units[first:]))
    return either(forms) if low <= high else NOTHING


def _in_units(low: int, high: int, units: list[tuple[str, int]]) -> str:
    """The first unit has its least count, its greatest, or one between, after which the rest is free."""
    if low > high:
        return NOTHING
    (letter, size), *smaller = units
    (first, above), (last, below) = divmod(low, size), divmod(high, size)
    if first == last:
        pieces = [(first, last, above, below)]
    else:
        pieces = [(first + (above > 0), last - (below < size - 1), 0, size - 1)]
        pieces += [(first, first, above, size - 1)] * (above > 0) + [(last, last, 0, below)] * (
            below < size - 1
        )
    forms = []
    for least, most, rest_low, rest_high in pieces:
        count = integers(least, most)
        if smaller:
            optional = "?" if least == 0 <= most else ""
            gap = "(?:T|$)" if letter == "D" else ""
            forms.append(f"(?:{count}{letter}){optional}{gap}{_in_units(rest_low, rest_high, smaller)}")
        else:
            after = f"(?={starts_from(_decimals(rest_low))})" if rest_low else ""
            before = f"(?!{starts_from(_decimals(rest_high + 1))})" if rest_high < size - 1 else ""
            optional = "?" if least == rest_low == 0 <= most else ""
            forms.append(rf"(?:{count}{after}{before}(?:\.\d{{1,6}})?S){optional}")
    return either(forms)
