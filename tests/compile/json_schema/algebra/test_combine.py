"""Keywords that combine subschemas."""

import pytest

from guiderail import ConstraintError
from tests.schemas import can_begin, check, check_walks, compile_schema

INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def test_all_of_applies_additional_properties_of_each_part_alone():
    schema = {
        "allOf": [
            {"properties": {"a": {}}, "additionalProperties": INTEGER},
            {"properties": {"b": {"minimum": 2}}},
        ]
    }
    check(schema, [{"a": "x", "b": 2, "c": 0}], [{"b": "x"}, {"b": 1}, {"c": "x"}])


def test_one_of_overlapping_numbers():
    check({"oneOf": [{"multipleOf": 2}, {"multipleOf": 3}]}, [2, 9], [6, 5, 0, "6.0", '"x"'])


def test_one_of_counts_a_constant_that_two_branches_list():
    check(
        {"oneOf": [{"const": 1}, {"enum": [1.0, 2]}, {"const": "a"}, STRING]},
        [2, '"b"'],
        [1, '"a"', r'"\u0061"'],
    )


def test_one_of_open_objects():
    schema = {"oneOf": [record(a=INTEGER), record(b=STRING)]}
    check(schema, [{"a": 1}, {"b": "x"}, {"a": 1, "b": 2}, {"a": "x", "b": "x"}], [{"a": 1, "b": "x"}, {}])
    check_walks(schema)


def test_one_of_closed_objects_that_share_keys():
    branches = [
        {"properties": dict.fromkeys(keys, INTEGER), "additionalProperties": False} for keys in ("ab", "bc")
    ]
    check({"oneOf": branches}, [{"a": 1, "b": 1}, {"b": 1, "c": 1}], [{}, {"b": 1}, {"a": 1, "c": 1}])


def test_one_of_arrays_excludes_the_empty_one():
    schema = {"type": "array", "oneOf": [{"items": INTEGER}, {"items": {"minimum": 0}}]}
    check(schema, [[1, -1], [1, 0.5]], [[], [1, 2], [-1, 0.5]])


def test_many_open_branches_keep_their_plain_instances():
    branches = [record(**{f"k{i}": INTEGER}) for i in range(12)]
    for index, branch in enumerate(branches):
        branch["properties"] |= {f"k{index}_{j}": STRING for j in range(4)}
    accept = [{f"k{i}": 1, f"k{i}_2": "x"} for i in range(12)]
    with pytest.warns(UserWarning, match="^#: it has too many") as caught:
        check({"oneOf": branches}, accept, [{"k0": 1, "k11": 1}])
    assert "some valid objects may be ruled out" in str(caught[0].message)


def test_a_narrowed_format_is_not_widened_by_negation():
    check({"not": {"type": "string", "format": "regex"}}, [None], ['"a"', r'"(?<n>a)\\k<n>"'])
    check(
        {"oneOf": [{"type": "string", "format": "regex"}, STRING, INTEGER]}, [1], ['"a"', r'"(?<n>a)\\k<n>"']
    )


def test_one_of_takes_a_format_as_an_assertion():
    both, only_uuid = (f'"{digit}23e4567-e89b-12d3-a456-426614174000"' for digit in "12")
    check({"oneOf": [{"format": "uuid"}, {"pattern": "^[1x]"}]}, ['"x"', only_uuid], [both, '"y"'])


def test_not_of_listed_containers():
    schema = {"not": {"enum": [[1], {"a": [None]}]}}
    check(schema, [[], [2], [1, 1], {"a": []}, {"a": [None], "b": 1}], [[1], "[1.0]", {"a": [None]}])


def test_not_through_recursion():
    all_even = {"type": ["array", "integer"], "multipleOf": 2, "items": {"$ref": "#/$defs/even"}}
    schema = {"$defs": {"even": all_even}, "type": "array", "not": {"$ref": "#/$defs/even"}}
    check(schema, [[1], [2, [4, [5]]]], [[], [2, [4, [6]]]])
    check_walks(schema)


def test_if_then_else():
    schema = record(kind={"enum": ["n", "s"]}, value={}) | {
        "if": {"properties": {"kind": {"const": "n"}}},
        "then": {"properties": {"value": INTEGER}},
        "else": {"properties": {"value": STRING}},
    }
    accept = [{"kind": "n", "value": 1}, {"kind": "s", "value": "x"}]
    check(schema, accept, [{"kind": "n", "value": "x"}, {"kind": "s", "value": 1}])


def test_dependent_schemas():
    schema = {"properties": {"a": {}, "b": {}}, "dependentSchemas": {"a": record(b=INTEGER)}}
    check(schema, [{"b": "x"}, {"a": 1, "b": 1}, 3], [{"a": 1}, {"a": 1, "b": "x"}])


def test_an_enum_is_filtered_by_the_schema_that_it_recurs_into():
    check({"enum": [1, [1], [2], [[1]]], "items": {"$ref": "#"}}, [1, [1], [[1]]], [[2], []])


def test_a_branch_that_cannot_finish_is_never_begun():
    machine = check(
        {
            "properties": {"a": record(x={"type": "integer", "minimum": 0.1, "maximum": 0.9})},
            "additionalProperties": False,
        },
        [{}],
    )
    assert not can_begin(machine, '{"')


def test_unevaluated_properties_follow_the_branches_that_hold():
    schema = {"anyOf": [record(a=INTEGER), record(b=INTEGER)], "unevaluatedProperties": False}
    check(schema, [{"a": 1}, {"b": 1}, {"a": 1, "b": 1}], [{"a": 1, "b": "x"}, {"a": 1, "c": 1}])
    check({"not": schema}, [{"a": 1, "b": "x"}, {"a": 1, "c": 1}], [{"a": 1}, {"a": 1, "b": 1}])


def test_unevaluated_items_pass_over_what_contains_matched():
    schema = {"allOf": [{"prefixItems": [{}]}], "contains": STRING, "unevaluatedItems": INTEGER}
    check(schema, [[None, "x", 1]], [[None, "x", None], [None, 1]])


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (False, "#: the schema is unsatisfiable: it is false"),
        ({"allOf": [STRING, INTEGER]}, "#: the schema is unsatisfiable: no value meets allOf"),
        ({"oneOf": [STRING, STRING]}, "no value meets oneOf"),
        (
            record(a=record(b=STRING | {"minLength": 3, "maxLength": 2})),
            "#/properties/a/properties/b: the schema is",
        ),
        (
            {"type": "object", "required": ["a"], "additionalProperties": False},
            "'a' is required but not allowed",
        ),
        (
            {"type": "array", "minItems": 1, "items": INTEGER | {"minimum": 2, "maximum": 1}},
            "#/items: the schema is",
        ),
        (
            {"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3},
            "unsatisfiable",
        ),
        (record(next={"$ref": "#"}), "unsatisfiable"),
    ],
)
def test_unsatisfiable_schemas_are_refused_as_such(schema, message):
    with pytest.raises(ConstraintError) as caught:
        compile_schema(schema)
    assert message in str(caught.value)
