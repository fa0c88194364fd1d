"""Large schemas work, and hostile ones work or are refused. None may raise anything else."""

import json
import warnings

import pytest

from guiderail import Compiler, ConstraintError, GuidedDecodingParams, Limits
from tests.schemas import accepts, check, compile_schema, vocabulary

INTEGER = {"type": "integer"}


@pytest.mark.parametrize(
    ("opening", "closing"),
    [('{"items":', "}"), ('{"not":', "}"), ('{"allOf":[', "]}"), ('{"properties":{"a":', "}}")],
)
def test_fifty_thousand_levels_are_refused(opening, closing):
    with pytest.raises(ConstraintError, match="nested too deeply"):
        compile_schema(opening * 50_000 + "{}" + closing * 50_000)


def test_three_hundred_levels_work():
    schema = '{"type":"object","required":["a"],"properties":{"a":' * 300 + '{"const":1}' + "}}" * 300
    check(schema, ['{"a":' * 300 + "1" + "}" * 300], ['{"a":' * 299 + "1" + "}" * 299])


def test_depth_through_references_is_unlimited():
    levels = {
        f"d{index}": {"type": "array", "items": {"$ref": f"#/$defs/d{index + 1}"}} for index in range(5000)
    }
    schema = {"$defs": levels | {"d5000": INTEGER}, "$ref": "#/$defs/d0"}
    check(schema, ["[" * 5000 + "1" + "]" * 5000], ["[" * 4999 + "1" + "]" * 4999])


def test_shared_definitions_are_not_copied():
    levels = {f"d{index}": {"prefixItems": [{"$ref": f"#/$defs/d{index + 1}"}] * 2} for index in range(60)}
    check(
        {"$defs": levels | {"d60": INTEGER}, "$ref": "#/$defs/d0"},
        ["[" * 60 + "1" + "]" * 60],
        ["[" * 60 + "null" + "]" * 60],
    )


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"$ref": "#/$defs/a"}}, "items": {"$ref": "#/$defs/a"}},
        {"anyOf": [{"not": {"$ref": "#"}}, INTEGER]},
    ],
)
def test_reference_loops_are_refused(schema):
    with pytest.raises(ConstraintError, match="references lead back here"):
        compile_schema(schema)


def test_forty_stacked_one_ofs_are_refused():
    pairs = [{"oneOf": [{"required": [f"a{index}"]}, {"required": [f"b{index}"]}]} for index in range(40)]
    with pytest.raises(ConstraintError, match=r"#/allOf: .*(alternatives|too many ways)"):
        compile_schema({"allOf": pairs})


def test_forty_nested_one_ofs_work():
    schema = {"const": 40}
    for index in reversed(range(40)):
        schema = {"oneOf": [{"type": "integer", "minimum": index, "maximum": index}, schema]}
    check(schema, [0, 17, 40], [41, -1])


def test_five_thousand_optional_properties():
    schema = {"properties": {f"k{index}": INTEGER for index in range(5000)}}
    check(schema, [{"k7": 1, "k4999": 1, "k5000": "x"}], [{"k4999": "x"}])
    check(schema, [{"k4999": 1, "k7": 1}], [{"k4999": "x"}], key_order="any")
    check(schema | {"maxProperties": 10**6}, [{"k7": 1, "k4999": 1, "k5000": "x"}], [{"k4999": "x"}])


def test_huge_counts_cost_nothing():
    check({"type": "string", "maxLength": 10**9}, ['"abc"'], [1])
    check({"type": "array", "maxItems": 10**30}, [[1, 2]], [1])
    check(
        {"type": ["string", "array", "null"], "minLength": 10**6, "minItems": 10**6}, [None], ['"abc"', [1]]
    )


def test_a_thousand_tagged_branches():
    branches = [{"properties": {"tag": {"const": index}, f"k{index}": INTEGER}} for index in range(1000)]
    schema = {"type": "object", "required": ["tag"], "allOf": [{"oneOf": branches}]}
    with pytest.warns(UserWarning, match="each keeps its own order"):
        check(schema, [{"tag": 999, "k999": 1, "k0": "x"}], [{"tag": 999, "k999": "x"}, {"tag": 1000}])


def test_a_hundred_conditions_on_one_key():
    cases = [
        {"if": {"properties": {"tag": {"const": index}}}, "then": {"properties": {"n": {"maximum": index}}}}
        for index in range(100)
    ]
    check(
        {"required": ["tag"], "allOf": cases},
        [{"tag": 70, "n": 70}, {"tag": 100, "n": 500}],
        [{"tag": 70, "n": 71}],
    )


@pytest.mark.parametrize(
    "schema",
    [
        {"minProperties": 10**9},
        {"uniqueItems": True, "minItems": 10**9},
        {"uniqueItems": True, "items": {"minLength": 10**9}},
        {"allOf": [{"contains": {"const": index}} for index in range(40)]},
        {"dependentRequired": {f"k{index}": [f"k{index + 1}"] for index in range(5000)}},
    ],
    ids=lambda schema: "+".join(schema),
)
def test_too_many_states_are_refused(schema):
    with pytest.raises(ConstraintError, match=r"Limits.schema_steps|must be able to end within"):
        compile_schema(schema)


def test_the_limit_on_steps_is_the_compilers_own():
    params = GuidedDecodingParams(json={"minProperties": 50})
    assert accepts(Compiler(vocabulary()).compile(params), json.dumps(dict.fromkeys(range(50))))
    with pytest.raises(ConstraintError, match=r"Limits.schema_steps"):
        Compiler(vocabulary(), limits=Limits(schema_steps=0)).compile(params)


def test_a_long_one_of_with_titled_constants():
    check(
        {"oneOf": [{"const": f"c{index}", "title": str(index)} for index in range(5000)]},
        ['"c4999"'],
        ['"c5000"'],
    )


def test_a_pattern_that_recurs_in_a_union_is_multiplied_once():
    unions = [{"anyOf": [{"pattern": f"^.{{{place}}}{c}"} for c in "ab" * 8]} for place in range(3)]
    machine = Compiler(vocabulary(), limits=Limits(schema_steps=10_000)).compile(
        GuidedDecodingParams(json={"type": "string", "allOf": unions})
    )
    assert accepts(machine, '"aba"')
    assert not accepts(machine, '"aca"')


def compiled_within(limits, schema):
    """The machine, and the warnings that compiling it gave."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        machine = Compiler(vocabulary(), limits=limits).compile(GuidedDecodingParams(json=schema))
    return machine, [str(warning.message) for warning in caught]


def test_a_limit_on_steps_that_rules_out_valid_objects_warns():
    branches = [{"properties": {f"b{i}": INTEGER}, "required": [f"a{i}"]} for i in range(3)]
    schema = {"properties": {"x": {"type": "object", "oneOf": branches}}}
    text = '{"x": {"b1": "no integer", "a0": 0, "a1": 0}}'
    exact, cautions = compiled_within(Limits(), schema)
    assert (accepts(exact, text), cautions) == (True, [])
    pruned, (caution,) = compiled_within(Limits(schema_steps=3000), schema)
    assert not accepts(pruned, text)
    assert caution.startswith("#/properties/x: it has too many alternatives")
    assert caution.endswith("(Limits.schema_steps)")


def test_a_long_union_of_closed_objects_loses_no_key_order_and_does_not_warn():
    branches = [
        {"properties": {"tag": {"const": i}, f"k{i}": INTEGER}, "additionalProperties": False}
        for i in range(60)
    ]
    machine, cautions = compiled_within(Limits(), {"anyOf": branches})
    assert (accepts(machine, '{"tag": 59, "k59": 1}'), cautions) == (True, [])


def test_a_limit_on_terms_that_ends_the_search_for_unique_items_warns():
    schema = {"type": "array", "items": {"type": "string", "format": "uuid"}, "uniqueItems": True}
    assert compiled_within(Limits(), schema)[1] == []
    schema |= {"minItems": 3, "prefixItems": [{"type": "null"}], "type": ["array", "null"]}
    cautions = compiled_within(Limits(product_terms=50), schema)[1]
    assert "the search for more distinct keys or items was given up" in cautions[0]
