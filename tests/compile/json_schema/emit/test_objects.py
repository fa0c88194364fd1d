"""Keys: their order, their classes, and what is counted of them."""

import itertools
from typing import Literal

import pydantic
import pytest

from guiderail import ConstraintError
from tests.schemas import can_begin, check, check_walks, compile_schema

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
ORDERS = pytest.mark.parametrize("key_order", ["schema", "any"])


def integers(keys, **keywords):
    return {"type": "object", "properties": dict.fromkeys(keys, INTEGER), **keywords}


def ones(keys):
    return dict.fromkeys(keys, 1)


def test_declared_keys_come_in_order_and_then_any_others():
    check(
        integers("abc", required=["b"]),
        map(ones, ["b", "ab", "abc", "bcyx"]),
        map(ones, ["", "ba", "ac", "xb"]),
    )


def test_order_is_that_of_first_mention():
    check({"allOf": [integers("b")], "properties": {"a": {}, "b": {}}}, [ones("ba")], [ones("ab")])
    check({"properties": {"a": {}, "b": {}}, "allOf": [integers("cb")]}, [ones("abc")], [ones("acb")])


def test_a_branch_may_also_keep_its_own_order():
    schema = {"anyOf": [integers("ab", required=["z"]), integers("cba", required=["c"])]}
    check(schema, [ones("abc"), ones("cba"), {"a": 1, "c": 1}], [ones("bac")])


def test_keys_that_need_escapes():
    keys = ['"', "\\", "\n", "é", ""]
    check(integers(keys), [ones(keys)], [r'{"\u00e9": "x"}', r'{"\u0022": "x"}', {"": "x"}])


def test_overlapping_patterns_all_apply():
    schema = {
        "properties": {"ab": {"maximum": 10}},
        "patternProperties": {"^a": {"multipleOf": 2}, "b$": {"multipleOf": 3}},
        "additionalProperties": STRING,
    }
    accept = [{"ab": 6, "a": 2, "b": 3, "axb": 12, "x": "x"}]
    check(schema, accept, [{"ab": 12}, {"ab": 4}, {"axb": 4}, {"x": 1}, r'{"\u0061": "x", "\u0062": 4}'])
    check_walks(schema | {"type": "object"})


def test_property_names():
    check({"propertyNames": {"enum": ["a", "b"]}}, map(ones, ["ab", "ba", ""]), [ones("c")])
    check(integers(["long"], propertyNames={"maxLength": 2}), [ones(["ab"])], [ones(["long"]), ones(["abc"])])
    check({"propertyNames": {"not": {"const": "a"}}}, [ones(["ab"])], [ones("a"), r'{"\u0061": 1}'])


@ORDERS
def test_property_counts(key_order):
    schema = integers("ab", minProperties=2, maxProperties=3)
    reject = [*map(ones, ["", "a", "x", "abxy", "wxyz"]), '{"x": 1, "x": 1}', r'{"x": 1, "\u0078": 1}']
    check(schema, map(ones, ["ab", "ax", "xy", "bxy", "xyz"]), reject, key_order=key_order)
    check_walks(schema, key_order=key_order)


@ORDERS
@pytest.mark.parametrize("names", [{"pattern": "^[abc]$"}, {"enum": ["a", "b", "c"]}])
def test_a_count_that_needs_every_possible_key(names, key_order):
    schema = {"type": "object", "propertyNames": names, "minProperties": 3}
    machine = check(schema, map(ones, itertools.permutations("abc")), [ones("ab")], key_order=key_order)
    assert not can_begin(machine, '{"a": 1, "a')
    check_walks(schema, key_order=key_order)
    with pytest.raises(ConstraintError, match="unsatisfiable"):
        compile_schema(schema | {"minProperties": 4}, key_order=key_order)


@ORDERS
def test_a_key_that_a_negation_depends_on_cannot_be_written_again(key_order):
    schema = {"type": "object", "not": {"additionalProperties": INTEGER}}
    reject = [ones("xy"), '{"x": "s", "x": 1}', '{"x": 1, "x": "s"}']
    check(schema, [{"x": 1, "y": "s", "z": 1}], reject, key_order=key_order)
    check_walks(schema, key_order=key_order)


@ORDERS
def test_many_dependencies_do_not_multiply(key_order):
    keys = [f"k{index}" for index in range(60)]
    schema = integers(keys, dependentRequired={a: [b] for a, b in zip(keys[::2], keys[1::2], strict=True)})
    check(schema, [ones(keys), ones(keys[1:]), {}], [ones(keys[:-1]), ones(keys[:1])], key_order=key_order)


def test_dependencies_are_transitive_and_may_point_back():
    schema = integers("abc", dependentRequired={"c": ["b"], "b": ["a"]}, additionalProperties=False)
    machine = check(schema, map(ones, ["a", "ab", "abc"]))
    assert not can_begin(machine, '{"c')
    assert not can_begin(machine, '{"a": 1, "c')


def test_any_order_takes_every_permutation_and_no_key_twice():
    schema = integers("abcd", required=["b", "d"])
    reject = [ones("abc"), '{"b": 1, "d": 1, "b": 1}', r'{"b": 1, "d": 1, "\u0062": 1}']
    check(schema, map(ones, itertools.permutations("abcdx")), reject, key_order="any")
    check_walks(schema, key_order="any")


def test_any_order_of_hundreds_of_required_keys():
    keys = [f"k{index}" for index in range(200)]
    check(integers(keys, required=keys), [ones(keys[::-1])], [ones(keys[:0:-1])], key_order="any")


def test_any_order_leaves_room_for_required_keys():
    machine = compile_schema(integers("abc", required=["a"], maxProperties=2), key_order="any")
    assert can_begin(machine, '{"b": 1, "a')
    assert not can_begin(machine, '{"b": 1, "c')


def test_disable_additional_properties():
    closed = {"disable_additional_properties": True}
    check({"allOf": [integers("a"), integers("b")]}, [ones("ab")], [ones("abx")], **closed)
    check(integers("a", additionalProperties=True), [ones("ax")], **closed)
    check(integers("a", patternProperties={"^x": {}}), [ones("ax")], [ones("ay")], **closed)
    check({"type": "object"}, [ones("x")], **closed)
    check({"not": integers("a")}, [{"a": "x"}], [ones("ax")], **closed)


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    tricks: set[str] = set()


class Owner(pydantic.BaseModel):
    pet: Cat | Dog = pydantic.Field(discriminator="kind")
    heir: "Owner | None" = None


def test_pydantic_model():
    cat, dog = {"kind": "cat", "lives": 9}, {"kind": "dog", "tricks": ["sit", "beg"]}
    reject = [
        {"pet": cat | {"lives": 10}},
        {"pet": dog | {"tricks": ["sit", "sit"]}},
        {"pet": cat, "heir": {}},
    ]
    check(Owner, [{"pet": cat, "heir": {"pet": dog, "heir": None}}], reject)
