"""Whatever a hostile model writes under a pydantic class, pydantic takes."""

import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest
import torch

from guiderail import Compiler, GuidedDecodingParams, Runtime, Vocabulary
from tests.schemas import accepts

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


@pytest.mark.parametrize(
    ("field", "rule"),
    [
        (pydantic.PastDate, "in the past"),
        (Annotated[datetime, pydantic.Field(gt=datetime(2030, 1, 1))], "gt=2030-01-01"),
        (Annotated[time, pydantic.Field(le=time(9))], "le=09:00"),
        (Annotated[timedelta, pydantic.Field(ge=timedelta(0))], "ge=0:00"),
    ],
)
def test_other_limits_on_time_are_warned_of(field, rule):
    with pytest.warns(UserWarning, match=f"limit is not enforced: {rule}"):
        GuidedDecodingParams(json=pydantic.create_model("Model", value=(field, ...)))
