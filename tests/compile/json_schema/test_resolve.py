"""References, drafts and the document itself."""

import pytest

from guiderail import ConstraintError
from tests.schemas import check, compile_schema

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"
DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
INTEGER, STRING = {"type": "integer"}, {"type": "string"}


@pytest.mark.parametrize(
    ("name", "step"), [("a/b", "a~1b"), ("~1", "~01"), ("5%", "5%25"), ("é", "%C3%A9"), ("", "")]
)
def test_escaped_pointers(name, step):
    check({"$defs": {name: INTEGER}, "$ref": f"#/$defs/{step}"}, [1], ['"x"'])


def test_pointer_into_a_list():
    check({"prefixItems": [INTEGER, {"$ref": "#/prefixItems/0"}]}, [[1, 2]], [[1, "x"]])


def test_ids_set_the_base_of_references():
    inner = {"$id": "parts/a.json", "$defs": {"x": INTEGER}, "items": {"$ref": "#/$defs/x"}}
    schema = {
        "$id": "https://example.org/root.json",
        "$defs": {"x": STRING, "a": inner, "b": {"$id": "parts/b.json", "$ref": "a.json"}},
        "$ref": "https://example.org/parts/b.json",
    }
    check(schema, [[1]], [["x"]])


def test_ids_used_as_labels_leave_pointers_at_the_root():
    check(
        {"definitions": {"x": INTEGER}, "items": {"id": "item", "items": {"$ref": "#/definitions/x"}}},
        [[[1]]],
        [[["x"]]],
    )


@pytest.mark.parametrize("anchor", [{"$anchor": "N"}, {"$id": "#N"}, {"id": "#N"}, {"$dynamicAnchor": "N"}])
def test_anchors(anchor):
    check({"definitions": {"n": anchor | INTEGER}, "items": {"$ref": "#N"}}, [[1]], [["x"]])


def test_dynamic_reference_goes_to_the_outermost_anchor():
    generic = {"$id": "list", "items": {"$dynamicRef": "#T"}, "$defs": {"t": {"$dynamicAnchor": "T"}}}

    def list_of(name, item):
        return {"$id": name, "$ref": "list", "$defs": {"t": {"$dynamicAnchor": "T"} | item}}

    schema = {"$defs": {"list": generic}, "prefixItems": [list_of("ints", INTEGER), list_of("texts", STRING)]}
    check(schema, [[[1], ["x"]]], [[["x"], ["x"]], [[1], [1]]])


def test_recursive_reference_extends_a_tree():
    tree = {"$id": "tree", "$recursiveAnchor": True, "properties": {"next": {"$recursiveRef": "#"}}}
    schema = {
        "$schema": DRAFT_2019,
        "$recursiveAnchor": True,
        "$defs": {"t": tree},
        "$ref": "tree",
        "maxProperties": 1,
    }
    check(schema, [{"next": {"x": 1}}], [{"next": {"x": 1, "y": 2}}])


def test_unreferenced_definitions_are_not_read():
    check({"$defs": {"bad": {"type": "text", "$ref": "https://example.org/x"}}} | INTEGER, [1], [1.5])


@pytest.mark.parametrize(("draft", "applies"), [(DRAFT_7, False), (DRAFT_2020, True), (None, True)])
def test_keywords_beside_a_reference(draft, applies):
    schema = {"definitions": {"n": INTEGER}, "$ref": "#/definitions/n", "maximum": 5}
    check(
        schema | ({"$schema": draft} if draft else {}),
        [5] if applies else [5, 6],
        [6, 1.5] if applies else [1.5],
    )


def test_old_spellings_without_a_draft():
    check({"minimum": 1, "exclusiveMinimum": True}, [2], [1])
    check({"items": [INTEGER], "additionalItems": STRING}, [[1, "x"]], [[1, 1], ["x"]])
    check(
        {"dependencies": {"a": ["b"], "b": {"maxProperties": 2}}},
        [{"a": 1, "b": 1}],
        [{"a": 1}, {"b": 1, "c": 1, "d": 1}],
    )


def test_a_later_keyword_is_an_annotation_in_an_earlier_draft():
    check({"$schema": DRAFT_7, "prefixItems": [STRING], "items": INTEGER}, [[1]], [["x"]])
    check({"$schema": DRAFT_4, "not": {"contains": STRING, "type": "array"}}, [1], [[1]])


def test_nullable():
    check(STRING | {"nullable": True}, [None, '"x"'], [1])
    check(STRING | {"nullable": True, "enum": ["x"]}, ['"x"'], [None])
    check(STRING | {"nullable": True, "$schema": DRAFT_2020}, ['"x"'], [None])


def test_numbers_in_the_text_are_not_rounded():
    check('{"maximum": 0.30000000000000000001}', ["0.30000000000000000001"], ["0.30000000000000000002"])
    check('{"enum": [9007199254740993, 1e2, 0.50]}', [9007199254740993, 100, 0.5], [9007199254740992])


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ('{\n  "type": string}', "line 2, column 11: the schema is not JSON"),
        ("[]", "#: a schema is an object or a boolean, not a list"),
        (
            {"items": {"$ref": "https://example.org/a.json"}},
            "#/items/$ref: 'https://example.org/a.json' is outside",
        ),
        ({"$ref": "#/$defs/gone"}, "#/$ref: '#/$defs/gone' points at no schema"),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, "#/$schema: draft 03 is not supported"),
        ({"properties": {"a/b": {"type": "text"}}}, "#/properties/a~1b/type: must be one or more of null,"),
        ({"properties": {"a": "string"}}, "#/properties/a: a schema is an object or a boolean, not a string"),
        ({"anyOf": [{"required": True}]}, "#/anyOf/0/required: must be a list of strings, not true"),
        ({"not": {"maxLength": -1}}, "#/not/maxLength: must be a whole number"),
        ({"multipleOf": 0}, "#/multipleOf: must be above zero"),
        ({"items": {"pattern": r"(a)\1"}}, "#/items/pattern: "),
        ({"format": ["date"]}, "#/format: must be a string"),
        ('{"maximum": 1e999999999}', "#/maximum: 1.000e+999999999 has an exponent beyond"),
        ('{"enum": [NaN]}', "#/enum: NaN is not a JSON number"),
        ('{"const": 1' + "0" * 5000 + "}", "too many digits"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_errors_name_the_place_and_the_cause(schema, message):
    with pytest.raises(ConstraintError) as caught:
        compile_schema(schema)
    assert message in str(caught.value)


def test_lenient_skips_what_is_refused_and_lists_it():
    properties = {"a": {"type": "string", "pattern": r"(a)\1", "maxLength": 2}, "b": {"$ref": "other.json"}}
    with pytest.warns(UserWarning, match="not enforced") as caught:
        check({"properties": properties}, [{"a": "xy", "b": []}], [{"a": "xyz"}, {"a": 1}], lenient=True)
    assert len(caught) == 1
    assert "#/properties/a/pattern" in str(caught[0].message)
    assert "#/properties/b/$ref" in str(caught[0].message)


def test_lenient_still_refuses_what_nothing_satisfies():
    with pytest.raises(ConstraintError, match="unsatisfiable"):
        compile_schema({"type": "string", "enum": [1]}, lenient=True)


def test_a_typed_resource_has_the_keywords_of_its_own_draft():
    item = {"id": "item", "$schema": DRAFT_7, "type": "string", "const": "b"}
    check({"$schema": DRAFT_4, "type": "array", "items": item}, [["b"]], [["a"]])


def test_malformed_dependencies_of_an_idle_condition_are_refused():
    with pytest.raises(ConstraintError, match="#/if/dependencies: must be an object"):
        compile_schema({"if": {"dependencies": 5}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]})


@pytest.mark.parametrize("kind", [None, ["string", None]])
def test_a_bare_null_as_a_type_is_to_be_quoted(kind):
    with pytest.raises(ConstraintError, match=r'#/type: .*write "null" in quotes'):
        compile_schema({"type": kind})


@pytest.mark.parametrize(
    ("schema", "advice"),
    [
        ({"name": "a", "description": "A.", "schema": INTEGER}, "under 'schema'"),
        ({"name": "a", "parameters": INTEGER}, "under 'parameters'"),
        ({"age": INTEGER, "title": STRING}, "such as 'age', go under 'properties'"),
    ],
)
def test_a_root_without_keywords_is_warned_of(schema, advice):
    with pytest.warns(UserWarning, match=f"allows any JSON; .*{advice}"):
        check(schema, [None])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("schema", [{}, True, {"title": "Any", "x-a": 1}, {"$schema": DRAFT_7}])
def test_any_json_may_be_meant(schema):
    check(schema, [None])


@pytest.mark.parametrize("child", [{}, STRING, INTEGER, {"type": "array"}, {**STRING, "enum": ["x"]}])
def test_required_on_the_property_itself_is_refused_for_every_type(child):
    with pytest.raises(ConstraintError, match="#/properties/a/required: must be a list of strings, not true"):
        compile_schema({"type": "object", "properties": {"a": {**child, "required": True}}})
