import dataclasses
import pickle

import pydantic
import pytest

from guiderail import ConstraintError, GuidedDecodingParams


class Person(pydantic.BaseModel):
    name: str


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "exactly one of .* got none"),
        ({"json_object": False}, "got none"),
        ({"regex": "a", "choice": ["a"]}, "got regex, choice"),
        ({"choice": "yes"}, "choice must be a list of strings, not str"),
        ({"choice": ["a", 1]}, r"choice\[1\] must be a string"),
        ({"choice": []}, "choice is empty"),
        ({"regex": 5}, "regex must be a string or an interegular.FSM"),
        ({"regex": b"a"}, "not bytes"),
        ({"json": [1]}, "json must be a dict"),
        ({"json": {"enum": {1}}}, "json is not JSON: it holds .*, a set"),
        ({"json": True, "key_order": "sorted"}, "key_order must be"),
        ({"json": True, "backend": "mine"}, "unknown backend 'mine'"),
        ({"json": True, "whitespace_pattern": " ", "disable_any_whitespace": True}, "not both"),
    ],
)
def test_a_malformed_request_is_refused(fields, message):
    with pytest.raises(ConstraintError, match=message):
        GuidedDecodingParams(**fields)


def test_a_vllm_backend_is_accepted_with_a_warning():
    with pytest.warns(UserWarning, match="backend='xgrammar' has no effect"):
        assert GuidedDecodingParams(regex="a", backend="xgrammar") == GuidedDecodingParams(regex="a")


def test_it_is_an_immutable_value():
    schema = {"type": "string"}
    params = GuidedDecodingParams(json=schema)
    schema["type"] = "integer"
    assert {params, pickle.loads(pickle.dumps(params))} == {GuidedDecodingParams(json={"type": "string"})}
    assert GuidedDecodingParams(json=Person) == GuidedDecodingParams(json=Person.model_json_schema())
    assert GuidedDecodingParams(json=False) != GuidedDecodingParams(json=True)
    with pytest.raises(dataclasses.FrozenInstanceError):
        params.lenient = True
