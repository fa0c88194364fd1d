import copy
import dataclasses
import json
import pickle
from typing import Literal

import pydantic
import pytest

from guiderail import CompletionOutput, GuidedDecodingParams, GuiderailError
from guiderail.engine.outputs import under_machine
from tests.schemas import _compiler


class Person(pydantic.BaseModel):
    name: str


def output(text, guided, finish_reason="stop", steered_at=None):
    plain = CompletionOutput(0, text, [], 0.0, None, finish_reason, None, None, steered_at)
    return under_machine(plain, _compiler().compile(guided))


@pytest.mark.parametrize(
    ("guided", "text", "value"),
    [
        (GuidedDecodingParams(json=Person), '{"name": "Ada"}', Person(name="Ada")),
        (GuidedDecodingParams(json=Person.model_json_schema()), '{"name": "Ada"}', {"name": "Ada"}),
        (GuidedDecodingParams(json_object=True), '{"a": [1.5]}', {"a": [1.5]}),
        (GuidedDecodingParams.from_type(list[Person]), '[{"name": "Ada"}]', [Person(name="Ada")]),
        (GuidedDecodingParams.from_type(pydantic.TypeAdapter(tuple[int, ...])), "[1]", (1,)),
        (GuidedDecodingParams.from_type(list[int]), "[1]", [1]),
        (GuidedDecodingParams.from_type(Literal["a"] | None), "null", None),
    ],
)
def test_parsed_is_the_value_of_the_type(guided, text, value):
    for params in (guided, pickle.loads(pickle.dumps(guided)), dataclasses.replace(guided, lenient=True)):
        first = output(text, params)
        for each in (first, pickle.loads(pickle.dumps(first)), dataclasses.replace(first, index=1)):
            assert each.parsed == value
            assert type(each.parsed) is type(value)


def test_a_function_gives_its_arguments_and_is_not_called():
    def pay(to: Person, /, amount: int = 3, *rest, **notes: bool):
        raise AssertionError

    guided = GuidedDecodingParams.from_type(pay)
    assert (list(guided.json["properties"]), guided.json["required"]) == (["to", "amount"], ["to"])
    parsed = output('{"to": {"name": "Ada"}, "late": true}', guided).parsed
    assert parsed == {"to": Person(name="Ada"), "amount": 3, "late": True}


def test_an_output_that_met_the_limit_names_its_fields_and_is_not_parsed():
    steered = output('{"name": "Ad"}', GuidedDecodingParams.from_type(Person), "length", 12)
    assert steered.steered_fields == ["/name", ""]
    with pytest.raises(GuiderailError, match="may be false at /name; raise max_tokens"):
        _ = steered.parsed


def test_the_error_names_only_the_innermost_fields():
    steered = output('{"a": [{"b": 1}], "c": []}', GuidedDecodingParams(json_object=True), "length", 12)
    with pytest.raises(GuiderailError, match="may be false at /a/0/b, /c; raise"):
        _ = steered.parsed


def test_only_json_is_parsed():
    steered = output("[1]", GuidedDecodingParams(regex=".*"), steered_at=0)
    assert steered.steered_fields == []
    with pytest.raises(GuiderailError, match="only an output under a JSON constraint"):
        _ = steered.parsed


def test_a_local_type_stops_nothing_from_being_copied_or_pickled():
    class Local(pydantic.BaseModel):
        name: str

    guided = GuidedDecodingParams.from_type(Local)
    assert pickle.loads(pickle.dumps(guided)) in {guided}
    for params in (guided, GuidedDecodingParams(json=Local)):
        first = output('{"name": "Ada"}', params)
        assert first.parsed == copy.deepcopy(first).parsed == Local(name="Ada")
        assert json.loads(json.dumps(dataclasses.asdict(first)))["text"] == first.text
        loaded = pickle.loads(pickle.dumps(first))
        assert loaded == first
        with pytest.raises(GuiderailError, match="Local could not be pickled"):
            _ = loaded.parsed
