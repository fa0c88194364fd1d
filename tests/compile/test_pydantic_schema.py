"""Whatever a hostile model writes under a Python type, pydantic takes."""

import json
import random
import re
import threading
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest
import torch

from guiderail import Compiler, ConstraintError, GuidedDecodingParams, Runtime, Vocabulary
from tests.compile.python_types import LIMITED, NAMED, machine_for, outputs, random_type
from tests.schemas import accepts, compile_schema

VOCABULARY = Vocabulary([*(bytes([byte]) for byte in range(256)), None], [256])


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    barks: bool


@pytest.mark.parametrize(
    "field",
    [
        Annotated[Cat | Dog, pydantic.Field(discriminator="kind")],
        Decimal,
        pydantic.condecimal(gt=0, max_digits=5, decimal_places=2),
        pydantic.condecimal(max_digits=3),
        pydantic.UUID4,
        pydantic.condate(ge=date(2030, 1, 1)),
        dict[int, bool],
        dict[float, bool],
        dict[bool, bool],
        dict[pydantic.constr(pattern="^x[a-c]$"), bool],
    ],
)
def test_walks_validate(field):
    model = pydantic.create_model("Model", value=(field, ...))
    machine = Compiler(VOCABULARY).compile(GuidedDecodingParams(json=model, disable_any_whitespace=True))
    runtime, noise = Runtime(VOCABULARY), torch.Generator().manual_seed(0)
    for _ in range(20):
        slot, tokens = runtime.add(machine, max_tokens=80), []
        while 256 not in tokens:
            logits = torch.randn(1, VOCABULARY.size, generator=noise)
            runtime.apply(logits, [slot])
            tokens.append(int(logits.argmax()))
            runtime.advance([slot], tokens[-1:])
        assert isinstance(model.model_validate_json(VOCABULARY.decode(tokens)), model)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("low", "high"), [("ge", "lt"), ("gt", "le")])
def test_date_bounds_are_exact(low, high):
    field = pydantic.condate(**{low: date(1999, 12, 9), high: date(2000, 2, 29)})
    model = pydantic.create_model("Model", value=(field, ...))
    machine = Compiler(VOCABULARY).compile(GuidedDecodingParams(json=model))
    for days in range(800):
        text = json.dumps({"value": str(date(1999, 1, 1) + timedelta(days))})
        if accepts(machine, text):
            model.model_validate_json(text)
        else:
            with pytest.raises(pydantic.ValidationError):
                model.model_validate_json(text)


@pytest.mark.filterwarnings("ignore:(?s).*still in the future")
class TestGeneratedTypes:
    def check(self, type, count):
        adapter, texts = pydantic.TypeAdapter(type), outputs(machine_for(type), count)
        assert len(texts) == count
        assert [text for text in texts if not is_valid(adapter, text)] == [], type

    @pytest.mark.parametrize("type", NAMED, ids=lambda type: getattr(type, "__name__", None))
    def test_a_named_type(self, type):
        self.check(type, 28)

    @pytest.mark.parametrize("make", LIMITED, ids=lambda make: make.__name__.strip("_"))
    def test_a_type_with_limits(self, make):
        for seed in range(12):
            self.check(make(random.Random(seed)), 14)

    @pytest.mark.parametrize("seed", range(60))
    def test_a_nested_type(self, seed):
        self.check(random_type(random.Random(seed)), 14)


def is_valid(adapter, text):
    try:
        adapter.validate_json(text)
    except pydantic.ValidationError:
        return False
    return True


def limited(type, **limits):
    return Annotated[type, pydantic.Field(**limits)]


NOON = datetime(2030, 1, 1, 12, tzinfo=timezone(timedelta(hours=2)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("type", "good", "bad"),
    [
        (pydantic.FiniteFloat, ["1.7e308", "-12.5", "0"], ["9e308", "-1.8e308"]),
        (limited(float, lt=1), ["0.9999999999999999", "-3"], ["0.99999999999999999", "1"]),
        (limited(float, gt=0), ["5e-324", "0.001"], ["1e-324", "0.0"]),
        (limited(float, gt=0.1, le=0.3), ["0.3", "0.11"], ["0.100000000000000001"]),
        (limited(float, multiple_of=0.01), ["1250.75", "99000000000"], ["0.005"]),
        (limited(Decimal, lt=1), ["0.5"], ["0.99999999999999999"]),
        (limited(Decimal, max_digits=3), ["123", "1.23"], ["1234", "12.34"]),
        (time, ['"23:59:59Z"'], ['"23:59:60Z"']),
        (datetime, ['"2016-12-31T23:59:59.5+01:00"'], ['"2016-12-31T23:59:60Z"']),
        (pydantic.NaiveDatetime, ['"2024-02-29T10:00:00"'], ['"2024-02-29T10:00:00Z"']),
        (pydantic.PastDate, ['"1999-12-31"'], ['"2999-01-01"']),
        (
            limited(datetime, gt=NOON),
            ['"2030-01-01T12:00:00.000001+02:00"', '"2030-01-01T10:00:01Z"', '"2030-01-03T00:00:00-08:00"'],
            ['"2030-01-01T12:00:00.0000009+02:00"', '"2030-01-01T10:00:00Z"', '"2030-01-01T13:00:00+09:00"'],
        ),
        (limited(time, le=time(9)), ['"09:00:00.000Z"', '"00:00:00Z"'], ['"09:00:00.001Z"']),
        (limited(timedelta, lt=timedelta(hours=1)), ['"PT59M59.9S"', '"-P3D"'], ['"PT60M"', '"P9M"']),
        (timedelta, ['"P3DT4H"'], ['"P99999999999D"']),
        (limited(bytes, max_length=4), ['"abcd"', '"éé"', '"😀"'], ['"ééé"', '"a😀"']),
        (limited(pydantic.SecretBytes, max_length=2), ['"ab"'], ['"éé"']),
        (limited(str, pattern=r"^\W$"), ['"-"', '"€"'], ['"é"']),
        (limited(str, pattern=r"^\D$"), ['"é"'], ['"٣"']),
        (limited(str, pattern=r"^\S$"), ['"é"'], ['"\x85"']),
        (limited(str, pattern=r"^[^\w]$"), ['"€"'], ['"é"']),
        (limited(str, pattern=r"a\b"), ['"a b"'], ['"aé"']),
        (limited(str, pattern=re.compile("^ab$", re.IGNORECASE)), ['"aB"'], ['"ac"']),
        (pydantic.constr(strip_whitespace=True, min_length=2), ['"a b"'], ['"a "']),
        (pydantic.HttpUrl, ['"https://example.org:8080/a/b?c=d#e"'], ['"ftp://a.b"', '"http://a:99999"']),
        (
            pydantic.IPvAnyNetwork,
            ['"10.128.0.0/9"', '"fe80::/10"', '"::/0"'],
            ['"10.128.0.0/8"', '"fe80::/8"'],
        ),
        (pydantic.Base64Str, ['"SGVsbG8sIHdvcmxkIQ=="'], ['"9999"', '"SGk"']),
        (pydantic.ByteSize, ["12", '"1.5 GiB"'], ['"1 KX"', "-1"]),
        (dict[limited(int, ge=-3, lt=120), bool], ['{"-3": true, "119": true}'], ['{"120": true}']),
        (set, ['[1, "a"]'], ["[[]]"]),
    ],
)
def test_we_and_pydantic_agree_at_the_edges(type, good, bad):
    machine, adapter = machine_for(type), pydantic.TypeAdapter(type)
    assert [text for text in good + bad if is_valid(adapter, text)] == good
    assert [text for text in good + bad if accepts(machine, text)] == good


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"type": "number", "exclusiveMaximum": 1}, "0.99999999999999999"),
        ({"type": "string", "format": "time"}, '"23:59:60Z"'),
        ({"type": "string", "pattern": r"^\W$"}, '"é"'),
    ],
)
def test_a_plain_schema_keeps_its_own_meaning(schema, text):
    assert accepts(compile_schema(schema), text)


@pytest.mark.parametrize(
    ("field", "rule"),
    [
        (Annotated[int, pydantic.AfterValidator(abs)], "the validator abs"),
        (pydantic.FilePath, "the validator PathType.validate_file"),
        (pydantic.Json, "that the string holds JSON"),
        (limited(set[float], min_length=2), "that 2 items still differ"),
        (limited(pydantic.Base64Str, min_length=2), "min_length=2"),
        (limited(int, validation_alias=pydantic.AliasPath("a", 0)), "the alias path"),
        (Literal[b"a"], "that the value is one of"),
        (pydantic.json_schema.SkipJsonSchema[int], "that it is present"),
    ],
)
def test_a_rule_that_no_schema_can_state_is_named_in_a_warning(field, rule):
    with pytest.warns(UserWarning, match=f"Model.value: {rule}") as caught:
        GuidedDecodingParams(json=pydantic.create_model("Model", value=(field, ...)))
    assert [warning.filename for warning in caught] == [__file__]


def takes_an_event(event: threading.Event): ...


def takes_an_unknown(value: "Unknown"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"type": "int"}, "give a JSON Schema as"),
        (["a", "b"], "is a value; give a type"),
        (pydantic.create_model("Empty")(), "is a value; give a type"),
        (takes_an_event, "schema for <class 'threading.Event'>$"),
        (takes_an_unknown, "takes_an_unknown.*'Unknown' is not defined"),
    ],
)
def test_what_is_no_type_of_json_is_refused(given, message):
    with pytest.raises(ConstraintError, match=message):
        GuidedDecodingParams.from_type(given)
