"""Whatever a hostile model writes under a pydantic class, pydantic takes."""

from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest
import torch

from guiderail import Compiler, GuidedDecodingParams, Runtime, Vocabulary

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
        dict[int, bool],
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
