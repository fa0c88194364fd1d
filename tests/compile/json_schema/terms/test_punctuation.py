"""Whitespace, and the plain scalars."""

import json

import pytest

from guiderail import ConstraintError
from tests.schemas import check, compile_schema

VALUE = {"a": [1, {"b": None}, [], {}], "c": "x"}
SCHEMAS = pytest.mark.parametrize("schema", [True, {"const": VALUE}, {"properties": {"a": {"maxItems": 9}}}])


@SCHEMAS
def test_usual_layouts_pass_and_endless_runs_do_not(schema):
    compact = json.dumps(VALUE, separators=(",", ":"))
    layouts = [compact, json.dumps(VALUE, separators=(" , ", " : ")), compact.replace("[]", "[ ]")]
    layouts += [json.dumps(VALUE, indent=indent) for indent in (None, 2, "\t", 40)]
    layouts.append(json.dumps(VALUE, indent=4).replace("\n", "\r\n"))
    runs = [compact.replace(",", "," + run, 1) for run in (" " * 9, "\n" * 3, "\n" + " " * 129, "\n \n")]
    check(schema, layouts, [*runs, " " + compact, compact + "\n"])


@SCHEMAS
def test_disable_any_whitespace(schema):
    others = [json.dumps(VALUE, separators=(",", ":")), json.dumps(VALUE, indent=1)]
    check(schema, [json.dumps(VALUE)], others, disable_any_whitespace=True)


def test_whitespace_pattern_fills_every_gap():
    check(True, ['{ "a" : [ 1 , [ ] ] }'], ['{"a" : 1 }', "[  ]"], whitespace_pattern=" ")
    check(True, ['{"a":[1,2]}'], ['{"a": 1}'], whitespace_pattern="")


def test_whitespace_pattern_admits_only_json_whitespace():
    check(True, ["[" + " \n" * 200 + "]"], ["[\f]", "[\u00a0]"], whitespace_pattern=r"\s*")
    with pytest.raises(ConstraintError, match="whitespace_pattern: '-' matches no run"):
        compile_schema(True, whitespace_pattern="-")


def test_whole_numbers_and_their_points():
    check({"type": "integer"}, [1, -20], ["1.0", "1.5", "01"])
    check({"type": "number", "multipleOf": 5}, [10, "10.0"], [11])
    check({"enum": [2.0, 3]}, [2, "2.0", 3], ["2.5"])
    check({"type": "integer", "enum": [2.0]}, [2], ["2.0"])


def test_true_is_not_one():
    check({"enum": [1, False], "not": {"enum": [True, 0]}}, [1, False], [True, 0])
