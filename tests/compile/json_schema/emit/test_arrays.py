"""Items: their counts, `contains`, and uniqueness."""

import itertools

import pytest

from guiderail import ConstraintError
from tests.schemas import accepts, can_begin, check, check_walks, compile_schema

INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def unique(items, **keywords):
    return {"type": "array", "items": items, "uniqueItems": True, **keywords}


@pytest.mark.parametrize("prefix", [0, 2])
@pytest.mark.parametrize(("least", "most"), [(0, 0), (0, 1), (1, None), (3, 4), (2, 9), (8, None), (8, 8)])
def test_item_counts(prefix, least, most):
    schema = {"prefixItems": [{"const": 1}] * prefix, "items": INTEGER, "minItems": least}
    machine = compile_schema(schema | ({} if most is None else {"maxItems": most}))
    lengths = [length for length in range(12) if accepts(machine, str([1] * length))]
    assert lengths == list(range(least, 12 if most is None else most + 1))


def test_contains_counts():
    schema = {"type": "array", "contains": STRING, "minContains": 2, "maxContains": 3, "maxItems": 4}
    machine = check(schema, [["a", 1, "b"], ["a", "b", "c", 1]], [["a", 1], ["a", "b", "c", "d"]])
    assert not can_begin(machine, "[1, 2, 3")
    check_walks(schema)


def test_large_contains_counts():
    schema = {"contains": {"const": 1}, "minContains": 300, "maxContains": 1000}
    check(schema, [[0, 1] * 300, [1] * 1000 + [0]], [[1, 0] * 299, [1] * 1001])
    check({"contains": {"const": 1}, "maxItems": 10**6}, [[0, 1] + [0] * 500], [[0] * 5])


@pytest.mark.parametrize("count", [3, 6])
def test_unique_listed_values_run_out_without_a_dead_end(count):
    values = ["a", 1, None, [1], {"b": 2}, True][:count]
    machine = check(
        unique({"enum": values}), map(list, itertools.permutations(values, 3)), [[1, "a", 1], "[1, 1.0]"]
    )
    assert not can_begin(machine, '["a", 1, null,' if count == 3 else '["a", 1, null, [1], {"b": 2}, true,')
    check_walks(unique({"enum": values}, minItems=count))


def test_unique_strings_are_compared_decoded():
    reject = [["a", "b", "a"], ["", ""], r'["a", "\u0061"]', r'["\ud83e\udd8a", "🦊"]', r'["\/", "/"]']
    check(unique(STRING), [["b", "a", "", "ab", "A"]], reject)
    check_walks(unique(STRING, minItems=4))


def test_unique_numbers_are_compared_by_value():
    check(unique(INTEGER), [[1, 12, 0, -1, 121]], [[12, 1, 12], "[0, -0]"])
    check(unique({"type": "number"}), [[1, 1.5, 0.25]], ["[1, 1.0]", "[10, 1e1]", "[1.5, 1.50]"])


@pytest.mark.parametrize(
    ("items", "values"),
    [
        (INTEGER | {"minimum": 9, "maximum": 11}, [9, 10, 11]),
        (STRING | {"pattern": "^a*$", "maxLength": 2}, ["", "a", "aa"]),
    ],
)
def test_unique_free_values_run_out_without_a_dead_end(items, values):
    machine = check(unique(items), map(list, itertools.permutations(values)))
    assert not can_begin(machine, str(values).replace("'", '"')[:-1] + ",")
    check_walks(unique(items))
    check_walks(unique(items, minItems=3))
    with pytest.raises(ConstraintError, match="unsatisfiable"):
        compile_schema(unique(items, minItems=4))


def test_unique_items_of_a_tuple():
    schema = {
        "type": "array",
        "prefixItems": [{"enum": [1, 2]}, {"const": 1}],
        "uniqueItems": True,
        "minItems": 2,
    }
    machine = check(schema, [[2, 1, "x", 3]], [[2, 1, 2]])
    assert not can_begin(machine, "[1")


def test_unique_items_with_contains():
    check(unique(INTEGER, contains={"const": 7}), [[1, 7, 2]], [[1, 2], [7, 1, 7], [1, 1, 7]])


def test_listed_arrays_are_judged_for_uniqueness_either_way():
    listed = {"enum": [[{}, {}], [{}, {"a": 1}]]}
    check(listed | {"uniqueItems": True}, [[{}, {"a": 1}]], [[{}, {}]])
    check(listed | {"not": {"uniqueItems": True}}, [[{}, {}]], [[{}, {"a": 1}]])


POINT = {
    "type": "object",
    "properties": {"x": INTEGER, "y": INTEGER, "tags": {"type": "array"}},
    "required": ["x"],
}


def test_unique_objects_differ_in_a_declared_scalar():
    points = [
        {"x": 1, "y": 2},
        {"x": 1, "y": 3, "tags": []},
        {"x": 2, "y": 2, "z": 0},
        {"x": 1},
        {"x": 2, "tags": []},
    ]
    reject = [[*points, point] for point in points]
    machine = check(unique(POINT), map(list, itertools.permutations(points, 3)), reject)
    assert not can_begin(machine, '[{"x": 1}, {"x": 1, "t')
    check_walks(unique(POINT, minItems=3))


def test_unique_objects_run_out_without_a_dead_end():
    members = {
        "kind": {"enum": ["a", "b"]},
        "parts": {"type": "array"},
        "n": INTEGER | {"minimum": 0, "maximum": 1},
    }
    for required in ([], ["parts"], list(members)):
        item = {"type": "object", "properties": members, "required": required, "additionalProperties": False}
        check_walks(unique(item))
        check_walks(unique(item, minItems=2))


def test_items_that_cannot_be_compared_are_never_passed_over_in_silence():
    counted = {"type": "array", "contains": INTEGER}
    with pytest.warns(UserWarning, match="#/uniqueItems: these items cannot be compared"):
        check(unique(counted), [[[1]]], [[[1], [1]]])
    with pytest.raises(ConstraintError, match="#/uniqueItems: these items cannot be compared"):
        compile_schema(unique(counted, minItems=2))


def test_negated_uniqueness_is_refused():
    with pytest.raises(ConstraintError, match="#/not/uniqueItems: it is negated"):
        compile_schema({"not": {"uniqueItems": True}})
