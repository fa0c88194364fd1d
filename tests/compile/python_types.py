"""Makes random Python types, and writes the outputs of a model that likes the edges of each."""

import collections
import dataclasses
import enum
import ipaddress
import pathlib
import re
import uuid
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, Union

import numpy as np
import pydantic
import torch
from pydantic import ConfigDict, Field, StringConstraints
from typing_extensions import TypedDict

from guiderail import Compiler, GuidedDecodingParams, Runtime, Vocabulary
from guiderail.compile.machine import compiled_of

# Characters on which regex engines and `strip` disagree, and pieces of numbers and times that overflow.
_ODD = [
    *"éßſK٣²_\x85\xa0\u2003\u200d\u2028\ufeff\u0301漢😀",
    r"\n",
    r"\r",
    r"\u001c",
    r"\u0000",
    r"\ud83d\ude00",
]
_ODD += [
    "9" * 9,
    "0" * 9,
    "e308",
    "e-324",
    "23:59",
    ":60",
    ":59",
    "9999-12-31",
    "0001-01-01",
    "-02-29",
    "xn--",
]
TOKENS = [bytes([byte]) for byte in range(256)] + [text.encode() for text in _ODD]
EOS = len(TOKENS)
_TASTES = [list(b"9"), list(b"0"), list(b"09.-"), list(b'",]}'), list(b"[{,"), list(range(256, EOS)), []]


@cache
def _compiler():
    return Compiler(Vocabulary([*TOKENS, None], [EOS]))


def machine_for(type):
    return _compiler().compile(GuidedDecodingParams.from_type(type, disable_any_whitespace=True))


def outputs(machine, count, seed=0):
    """Each comes from a model with tastes of its own, which are strong enough to write 0.999... in full."""
    runtime, rng = Runtime(machine.vocabulary), np.random.default_rng(seed)
    tastes = np.zeros((count, EOS + 1), np.float32)
    for index, row in enumerate(tastes):
        row[_TASTES[index % len(_TASTES)]] = rng.choice([4, 12])
    budgets = compiled_of(machine).least_max_tokens + rng.choice([3, 30, 80], count)
    slots, texts = [runtime.add(machine, max_tokens=budget) for budget in budgets], [b""] * count
    while any(slot is not None for slot in slots):
        logits = torch.from_numpy(tastes + rng.gumbel(size=tastes.shape).astype(np.float32))
        runtime.apply(logits, slots)
        tokens = logits.argmax(1).tolist()
        runtime.advance(slots, tokens)
        slots = [None if token == EOS else slot for slot, token in zip(slots, tokens, strict=True)]
        for row, slot in enumerate(slots):
            texts[row] += b"" if slot is None else TOKENS[tokens[row]]
    return [text.decode() for text in texts]


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 10


class Tree(pydantic.BaseModel):
    size: pydantic.FiniteFloat
    children: list["Tree"] = []


NAMED = [
    *(bool, None, int, float, str, bytes, complex, Decimal, Fraction, Any, Colour, Level, Tree),
    *(date, time, datetime, timedelta, uuid.UUID, pathlib.Path),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Interface, ipaddress.IPv6Interface),
    Literal["a", 1, None, True],
    *(ipaddress.IPv4Network, ipaddress.IPv6Network),
    Literal[1.5, "1.5"],
    *(
        getattr(pydantic, name)
        for name in """
        FiniteFloat PositiveFloat NegativeFloat PositiveInt StrictInt StrictFloat StrictBytes AwareDatetime
        NaiveDatetime PastDate FutureDate PastDatetime UUID1 UUID4 UUID7 AnyUrl HttpUrl FileUrl
        AnyWebsocketUrl PostgresDsn RedisDsn MongoDsn IPvAnyAddress IPvAnyInterface Base64Bytes Base64UrlBytes
        SecretStr SecretBytes JsonValue Base64Str Base64UrlStr ByteSize IPvAnyNetwork
        """.split()  # noqa: SIM905
    ),
]

_ZONES = [None, timezone.utc, timezone(timedelta(hours=5, minutes=30)), timezone(timedelta(hours=-8))]
_CLASSES = r"\w \W \d \D \s \S . [^\w] [^\d] [^\s] [\W\d] [^\W\d] [^a] [a-k] (?i:k) (?i:[^s]) é".split()  # noqa: SIM905


def _bounds(rng, values):
    """Limits with at least one of `values`, which are sorted, strictly between them."""
    first = rng.randrange(len(values) - 2)
    low = {rng.choice(["ge", "gt"]): values[first]}
    high = {rng.choice(["le", "lt"]): rng.choice(values[first + 2 :])}
    return rng.choice([low, high, low | high])


def _lengths(rng):
    least = rng.randrange(4)
    limits = [{"min_length": least}, {"max_length": least + rng.randrange(6)}]
    return rng.choice([*limits, limits[0] | limits[1]])


def _limited(rng, type, limits):
    """pydantic applies a limit by other means once a type is a union."""
    return Annotated[rng.choice([type, type, type | None]), Field(**limits)]


def _integer(rng):
    limits = _bounds(rng, [-(2**63), -100, -6, 0, 6, 300, 6 * 10**18])
    return _limited(rng, int, limits | rng.choice([{}, {"multiple_of": rng.choice([2, 3])}]))


def _float(rng):
    if rng.random() < 0.3:
        step = rng.choice([0.1, 0.25, 0.01, 3, 0.3, 1e-5])
        return _limited(rng, float, {"multiple_of": step} | rng.choice([{}, _bounds(rng, [-10, 0, 9, 1e12])]))
    limits = _bounds(rng, [-1e300, -1, -0.1, 0, 1e-300, 0.1, 0.3, 1, 2**53, 1e22, 1e308])
    return _limited(rng, float, limits | rng.choice([{}, {"allow_inf_nan": False}]))


def _decimal(rng):
    places = rng.choice([0, 2, 7])
    digits = [{"max_digits": places + rng.choice([1, 3, 20])}, {"decimal_places": places}]
    limits = rng.choice([{}, *digits, digits[0] | digits[1], {"multiple_of": Decimal("0.05")}])
    bounds = _bounds(
        rng, [Decimal(text) for text in ("-5.5", "-1", "0", "1", "2.00000000000000000001", "1e20")]
    )
    return _limited(rng, Decimal, limits | rng.choice([{}, bounds]))


def _string(rng):
    options = {"strip_whitespace": rng.random() < 0.3, "to_lower": rng.random() < 0.1}
    if rng.random() < 0.3:
        return Annotated[str, StringConstraints(**options, **_lengths(rng))]
    middle = "".join(
        rng.choice(_CLASSES) + rng.choice(["", "+", "?", "{2}"]) for _ in range(rng.randint(1, 3))
    )
    pattern = rng.choice(["^a{}z$", "a{}z", r"^a{}\b-$|^b$", r"^a{}\B.?z$|^b$"]).format(middle)
    if not options["strip_whitespace"] and rng.random() < 0.5:
        pattern = f"^{middle}$"
    return Annotated[str, StringConstraints(**options, pattern=rng.choice([pattern, re.compile(pattern)]))]


def _bytes(rng):
    return _limited(rng, rng.choice([bytes, bytes, pydantic.SecretBytes]), _lengths(rng))


def _url(rng):
    return _limited(rng, rng.choice([pydantic.AnyUrl, pydantic.HttpUrl]), {"max_length": rng.randint(12, 25)})


def _moment(rng):
    start = datetime(rng.choice([2, 1999, 2024]), 12, 31, 9, 59, 59, rng.choice([0, 250000, 999999]))
    start = start.replace(tzinfo=rng.choice(_ZONES))
    type = rng.choice([date, time, datetime, datetime, pydantic.AwareDatetime, pydantic.NaiveDatetime])
    if type is time:
        values = [(start + timedelta(seconds=gap)).timetz() for gap in (0, 1e-6, 1, 61, 7200)]
    elif type is date:
        values = [start.date() + timedelta(days) for days in (0, 1, 2, 60, 400)]
    else:
        values = [start + timedelta(seconds=gap) for gap in (0, 1e-6, 1, 61, 10**5, 10**8)]
    return Annotated[type, Field(**_bounds(rng, values))]


def _duration(rng):
    seconds = [-(10**6), -1.5, 0, 1e-6, 0.25, 59, 3600, 90000.5, 10**9]
    return _limited(rng, timedelta, _bounds(rng, [timedelta(seconds=count) for count in seconds]))


LIMITED = [_integer, _float, _decimal, _string, _bytes, _url, _moment, _duration]
_KEYS = [
    str,
    int,
    float,
    bool,
    date,
    uuid.UUID,
    Colour,
    Level,
    Literal["a", "b"],
    pydantic.conint(gt=-3, le=120),
]
_ITEMS = [int, str, date, Any, tuple[int, bool], Colour]
_CONFIGS = [
    ConfigDict(),
    ConfigDict(strict=True),
    ConfigDict(extra="allow"),
    ConfigDict(extra="forbid"),
    ConfigDict(allow_inf_nan=False),
    ConfigDict(val_json_bytes="base64"),
    ConfigDict(val_json_bytes="hex"),
    ConfigDict(regex_engine="python-re"),
    ConfigDict(alias_generator=str.upper),
]


def random_type(rng, depth=2):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(NAMED) if rng.random() < 0.4 else rng.choice(LIMITED)(rng)
    first, second = random_type(rng, depth - 1), random_type(rng, depth - 1)
    name, fields = f"Type{rng.randrange(10**9)}", {"a": first, "b": second}
    makers = [
        lambda: Annotated[list[first], Field(**_lengths(rng))],
        lambda: collections.deque[first],
        lambda: tuple[first, second],
        lambda: Annotated[set[rng.choice(_ITEMS)], Field(min_length=rng.randrange(2))],
        lambda: Annotated[dict[rng.choice(_KEYS), first], Field(min_length=rng.randrange(2))],
        lambda: Union[first, second],  # noqa: UP007
        lambda: pydantic.RootModel[first],
        lambda: pydantic.create_model(
            name, __config__=rng.choice(_CONFIGS), a=(first, ...), b=(second, None)
        ),
        lambda: pydantic.create_model(name, __config__=rng.choice(_CONFIGS), a=(first, Field(alias="a/b"))),
        lambda: dataclasses.make_dataclass(name, fields.items()),
        lambda: TypedDict(name, fields, total=rng.random() < 0.5),
        lambda: NamedTuple(name, fields.items()),
    ]
    return rng.choice(makers)()
