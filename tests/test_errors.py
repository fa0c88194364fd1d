"""Every front end says where a constraint is at fault, in attributes as well as in the message."""

import pickle

import pytest

from guiderail import Compiler, ConstraintError, GuidedDecodingParams, call_tools
from tests.schemas import vocabulary

UNCLOSED = "this ( is never closed"


def tag(**format):
    return {"structural_tag": {"type": "structural_tag", "format": format}}


def refusal(params):
    with pytest.raises(ConstraintError) as caught:
        Compiler(vocabulary()).compile(params)
    return caught.value


def parts(error):
    return type(error), str(error), error.pointer, error.line, error.column, error.cause


@pytest.mark.parametrize(
    ("constraint", "lead", "place", "cause"),
    [
        (
            {"json": {"properties": {"a/b": {"format": 3}}}},
            "#/properties/a~1b/format",
            ("#/properties/a~1b/format", None, None),
            "must be a string, not 3",
        ),
        ({"json": False}, "#", ("#", None, None), "the schema is unsatisfiable: it is false"),
        ({"json": '{\n "a": }'}, "line 2, column 7", (None, 2, 7), "the schema is not JSON: Expecting value"),
        ({"json": {"pattern": "ab("}}, "#/pattern: regex, column 3", ("#/pattern", 1, 3), UNCLOSED),
        (
            {"json": {}, "whitespace_pattern": " ("},
            "whitespace_pattern: regex, column 2",
            (None, 1, 2),
            UNCLOSED,
        ),
        ({"regex": "a\nb("}, "regex, line 2, column 2", (None, 2, 2), UNCLOSED),
        (
            {"choice": ["a\ud800"]},
            r"choice 'a\ud800', column 2",
            (None, 1, 2),
            "a lone surrogate is not text",
        ),
        ({"grammar": "\nroot ::= x"}, "grammar, line 2, column 10", (None, 2, 10), "'x' is not defined"),
        (
            {"grammar": "start: /(/"},
            "grammar, line 1, column 8",
            (None, 1, 8),
            f"in /(/: regex, column 1: {UNCLOSED}",
        ),
        (tag(type="regex"), "#/format", ("#/format", None, None), "the field 'pattern' is missing"),
        (
            tag(type="json_schema", json_schema={"pattern": "("}),
            "#/format/json_schema/pattern: regex, column 1",
            ("#/format/json_schema/pattern", 1, 1),
            UNCLOSED,
        ),
        (
            tag(type="grammar", grammar="root ::= x"),
            "#/format/grammar: grammar, line 1, column 10",
            ("#/format/grammar", 1, 10),
            "'x' is not defined",
        ),
    ],
)
def test_an_error_carries_its_place_also_through_a_pickle(constraint, lead, place, cause):
    error = refusal(GuidedDecodingParams(**constraint))
    assert parts(error) == (ConstraintError, f"{lead}: {cause}", *place, cause)
    assert parts(pickle.loads(pickle.dumps(error))) == parts(error)


def test_a_tools_error_points_into_its_own_schema():
    error = refusal(call_tools([{"name": "f", "parameters": {"required": 1}}]))
    assert (error.pointer, error.cause) == ("#/required", "must be a list of strings, not 1")
    assert str(error) == f'tool "f": #/required: {error.cause}'


def test_an_error_without_a_place_is_all_cause():
    assert parts(ConstraintError("why")) == (ConstraintError, "why", None, None, None, "why")
