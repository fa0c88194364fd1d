import json
import re
import warnings

import pytest
from jsonschema import Draft202012Validator

from guiderail import ConstraintError, GuidedDecodingParams
from tests.compile.calls import accepts, compiler, text_of, walks
from tests.compile.structural_tag.readers import FLAT, MINIMAX, NESTED, QUOTE, STYLES, read, written

WALKS = 8
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
CLOSERS = {
    "qwen_xml": "</parameter>",
    "minimax_xml": "</parameter>",
    "glm_xml": "</arg_value>",
    "deepseek_xml": "</｜DSML｜parameter>",
    "deepseek_v4_1_xml": "</｜DSML｜ parameter>",
    "kimi_k3_xml": "<|close|>",
    "cohere_xml": "</cofl:value>",
    "minimax_m3_xml": MINIMAX,
    "gemma": QUOTE,
}


def arguments(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def array(items, **keywords):
    return {"type": "array", "items": items, **keywords}


def compile_style(style, schema, options=(), **fields):
    format = {"type": "json_schema", "json_schema": schema, "style": style, **fields}
    tag = {"type": "structural_tag", "format": format}
    return compiler().compile(GuidedDecodingParams(structural_tag=tag, **dict(options)))


CODE = "if a < b && c > d:\n\tprint(\"C:\\\\new\", 'é東')\n"
OPTIONAL = {"type": "object", "properties": {"a": INTEGER, "b": STRING, "c": {"type": "boolean"}}}
# A schema for one value, with values that are valid and values that are not.
VALUES = [
    (STRING, ["", "a b", CODE, "\n", "<b>1</b>"], []),
    ({"type": "string", "maxLength": 3}, ["", "é東\n", '\\"\\'], ["abcd"]),
    ({"type": "string", "minLength": 2}, ["\n\n", "a\n", CODE], ["", "a", "\n"]),
    (
        {"type": "string", "pattern": r'^[A-Z]:\\[^"]*$', "maxLength": 6},
        ["C:\\a\nb"],
        ["C:a", "C:\\abcd", 'C:\\"'],
    ),
    ({"type": "string", "pattern": r"^(?=.*\d)(?!.*aa)\w+$"}, ["a1a"], ["aa1", "a"]),
    ({"type": "string", "format": "date"}, ["2024-02-29"], ["2023-02-29", " 2024-02-29"]),
    ({"type": "string", "not": {"enum": ["a\\b", "c"]}}, ["a", "a\\bc", "\\u0063"], ["a\\b", "c"]),
    ({"enum": ["red", 'say "hi"', "\nx", ""]}, ["red", 'say "hi"', "\nx", ""], ["x", "re", " red"]),
    ({"type": "integer", "minimum": 3, "multipleOf": 3}, [3, 300], [0, 4, 3.5]),
    ({"type": "number"}, [0, -1.5, 1e-7, 2.5e300], [True]),
    ({"type": ["string", "null"], "minLength": 5}, [None, "hello"], ["abc"]),
    (
        {"anyOf": [{"type": "string", "maxLength": 2}, {"type": "integer", "minimum": 50}]},
        ["ab", 500],
        [3, "abc"],
    ),
    ({"anyOf": [{"enum": ["all"]}, array(INTEGER)]}, ["all", [1, 2]], ["some", [1.5]]),
    ({"enum": [1, True, None, "x"]}, [1, True, None, "x"], [2, False]),
    (array(STRING, minItems=1, maxItems=2), [[CODE], ["a", ""]], [[], ["a", "b", "c"]]),
    (array(INTEGER, minItems=7, maxItems=9), [[1] * 7], [[1] * 6, [1] * 10]),
    (array(INTEGER, contains={"minimum": 5}), [[1, 5]], [[1, 2]]),
    (
        array({"type": "string", "maxLength": 2}, uniqueItems=True, minItems=2),
        [["a", "ab"]],
        [["a", "a"], ["a"]],
    ),
    (array({"enum": ["a", "b c"]}, uniqueItems=True), [[], ["b c", "a"]], [["a", "b c", "a"]]),
    (array({"type": "integer", "minimum": 0, "maximum": 3}, uniqueItems=True), [[3, 0]], [[1, 2, 1]]),
    (array(arguments(x=array(array(INTEGER)))), [[{"x": [[], [1]]}, {"x": []}]], [[{"y": []}]]),
    (OPTIONAL | {"dependentRequired": {"a": ["c"]}}, [{}, {"a": 1, "c": True}], [{"a": 1}]),
    ({"type": "object", "additionalProperties": INTEGER}, [{}, {"x-y z": 1, "b": 2}], [{"a": True}]),
    ({"type": "object", "additionalProperties": INTEGER, "minProperties": 2}, [{"a": 1, "b": 2}], [{"a": 1}]),
    ({"type": "object", "enum": [{"a": "x"}, {}]}, [{"a": "x"}, {}], [{"a": "y"}]),
]
# Whole schemas.
ROOTS = [
    (OPTIONAL, [{}, {"b": "x"}, {"a": 1, "b": "", "c": False}], [{"a": "x"}]),
    (OPTIONAL | {"minProperties": 1, "maxProperties": 2}, [{"c": True}], [{}, {"a": 1, "b": "", "c": False}]),
    ({"type": "object", "additionalProperties": True}, [{}, {"any_1": "x", "b": "y"}], []),
    (
        {"type": "object", "patternProperties": {"^x-": STRING}, "additionalProperties": False},
        [{"x-a": ""}],
        [{"a": ""}],
    ),
    (arguments(**{"a&b c": INTEGER, "é": STRING}), [{"a&b c": 1, "é": ""}], [{"é": ""}]),
    (OPTIONAL | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, [{"a": 1}], [{}, {"a": 1, "b": ""}]),
]
CASES = ROOTS + [
    (arguments(v=schema, n=INTEGER), *([{"v": value, "n": 1} for value in values] for values in examples))
    for schema, *examples in VALUES
]


@pytest.mark.parametrize("style", STYLES)
def test_what_a_chat_template_writes_is_accepted_if_it_is_valid(style):
    for schema, valid, invalid in CASES:
        machine = compile_style(style, schema)
        assert list(
            map(
                Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).is_valid,
                valid + invalid,
            )
        ) == [True] * len(valid) + [False] * len(invalid)
        for spelled in (False, True):
            accepted = [
                value for value in valid + invalid if accepts(machine, written(style, value), spelled=spelled)
            ]
            assert accepted == valid, schema


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("any_order", [False, True])
def test_random_outputs_are_read_back_as_valid_arguments(style, any_order):
    for schema, _, _ in ROOTS + CASES[-4:] if any_order else CASES:
        machine, validator = compile_style(style, schema, any_order=any_order), Draft202012Validator(schema)
        for tokens in walks(machine, WALKS):
            text = text_of(machine.vocabulary, tokens)
            value = read(style, text, schema)
            assert validator.is_valid(value), (text, value, schema)
            assert CLOSERS[style] not in json.dumps(value, ensure_ascii=False, allow_nan=False)


@pytest.mark.parametrize("style", STYLES)
def test_no_string_or_key_holds_a_closing_marker(style):
    marked = f"a{CLOSERS[style]}"
    for schema in (STRING, STRING | {"maxLength": 90}, STRING | {"pattern": "a"}, {}):
        for wrap, of in (lambda x: x, lambda x: x), (lambda x: [x], array):
            machine = compile_style(style, arguments(v=of(schema)))
            assert accepts(machine, written(style, {"v": wrap("a</")}))
            if style != "gemma" or of is not array:
                assert not accepts(machine, written(style, {"v": wrap(marked)}), spelled=True)


@pytest.mark.parametrize("style", STYLES)
def test_any_order(style):
    schema = arguments(a=INTEGER, b=arguments(c=STRING, d=STRING))
    text = written(style, {"b": {"d": "", "c": ""}, "a": 1})
    assert not accepts(compile_style(style, schema), text)
    assert accepts(compile_style(style, schema, any_order=True), text)
    assert not accepts(compile_style(style, schema, any_order=True), written(style, {"a": 1}))


@pytest.mark.parametrize("style", STYLES)
def test_a_schema_may_refer_to_itself(style):
    schema = {"type": "object", "properties": {"next": {"$ref": "#"}, "n": INTEGER}, "required": ["n"]}
    value = {"n": 0}
    for depth in range(20):
        value = {"next": value, "n": depth}
    assert accepts(compile_style(style, schema), written(style, value))
    assert not accepts(compile_style(style, schema), written(style, {"next": {"next": {}, "n": 1}, "n": 1}))


def test_qwens_newlines_are_layout_and_do_not_count():
    machine = compile_style("qwen_xml", arguments(v={"type": "string", "minLength": 2, "maxLength": 2}))
    values = ["ab", "\nab", "ab\n", "\nab\n", "\na\n\n", "\na", "a\n", "\na\n", "\n\nab\n"]
    assert [value for value in values if accepts(machine, f"<parameter=v>{value}</parameter>")] == values[:5]


def test_mimos_parser_keeps_newlines_so_it_has_none():
    content = {"type": "json_schema", "json_schema": arguments(v={"enum": ["a"]}), "style": "qwen_xml"}
    format = {"type": "tag", "begin": "<tool_call><function=f>", "content": content, "end": "</function>"}
    machine = compiler().compile(GuidedDecodingParams(structural_tag={"format": format}))
    assert accepts(machine, "<tool_call><function=f><parameter=v>a</parameter></function>")
    assert not accepts(machine, "<tool_call><function=f><parameter=v>\na\n</parameter></function>")


def test_whitespace_may_stand_round_parameters_and_json_values():
    schema, text = (
        arguments(a=INTEGER, b=INTEGER),
        "<arg_key>{}</arg_key>{gap}<arg_value>{gap}1{gap}</arg_value>",
    )
    spaced, by_line = (
        gap.join(["", text.format("a", gap=gap), text.format("b", gap=gap), ""]) for gap in (" \r\n\t", "\n")
    )
    assert accepts(compile_style("glm_xml", schema), spaced)
    compact = compile_style("glm_xml", schema, {"disable_any_whitespace": True})
    assert accepts(compact, by_line)
    assert not accepts(compact, spaced)


@pytest.mark.parametrize("style", FLAT)
def test_undeclared_keys_are_identifiers(style):
    machine = compile_style(style, True)
    assert accepts(machine, written(style, {"_a1": "x", "b": [1, {"c": None}]}))
    assert not any(accepts(machine, written(style, {key: "x"})) for key in ("1a", "a b", ""))
    closed = compile_style(style, OPTIONAL, {"disable_additional_properties": True})
    assert accepts(closed, written(style, {"a": 1}))
    assert not accepts(closed, written(style, {"d": "x"}))


def test_a_label_must_be_that_of_the_value():
    schema = arguments(v={"anyOf": [{"enum": ["x"]}, INTEGER]})
    for style, swap in (
        ("deepseek_xml", ('"false"', '"true"')),
        ("kimi_k3_xml", ("number", "string")),
        ("cohere_xml", ("json", "raw")),
    ):
        machine = compile_style(style, schema)
        assert not accepts(machine, written(style, {"v": 1}).replace(*swap))
        assert not accepts(machine, written(style, {"v": "x"}).replace(*swap[::-1]))


def test_a_schema_without_objects_is_one_bare_value():
    machine = compile_style("qwen_xml", STRING | {"maxLength": 3})
    assert accepts(machine, 'a"b')
    assert not accepts(machine, "abcd")


def test_the_older_name_of_qwens_style():
    format = {"type": "qwen_xml_parameter", "json_schema": arguments(n=INTEGER)}
    machine = compiler().compile(GuidedDecodingParams(structural_tag={"format": format}))
    assert accepts(machine, "<parameter=n>1</parameter>")
    assert not accepts(machine, '{"n": 1}')


@pytest.mark.parametrize("style", ["json", *STYLES])
def test_excluded_words_are_in_no_key_or_string(style):
    write = json.dumps if style == "json" else lambda value: written(style, value)
    properties = {
        "s": STRING,
        "p": STRING | {"pattern": "^[a-z]+$"},
        "e": {"enum": ["ok", "bad one"]},
        "abad": STRING,
    }
    properties |= {
        "u": array(STRING, uniqueItems=True),
        "m": {"type": "object", "additionalProperties": True},
    }
    with pytest.warns(UserWarning, match="cannot be written") as caught:
        machine = compile_style(style, {"type": "object", "properties": properties}, excludes=["bad", "é"])
    assert {'"bad one"', '"abad"'} == {re.search('".*"', str(warning.message))[0] for warning in caught}
    good = {"s": "ba d", "p": "abcd", "e": "ok", "u": ["b", "ad"], "m": {"k": "v"}}
    assert accepts(machine, write(good))
    bad = [
        {"s": "a bad"},
        {"s": "é"},
        {"p": "xbadx"},
        {"e": "bad one"},
        {"abad": ""},
        {"xbad": ""},
        {"u": ["bad"]},
    ]
    assert not any(
        accepts(machine, write(value)) for value in [*bad, {"m": {"bad": ""}}, {"m": {"k": "bad"}}]
    )


@pytest.mark.parametrize(
    ("style", "schema", "message"),
    [
        ("xml", {}, "#/format/style: the style 'xml' is not supported; those that are: json, qwen_xml"),
        ("qwen_xml", arguments(**{"a>b": STRING}), 'the key "a>b" cannot be written here'),
        (
            "qwen_xml",
            arguments(a={"const": "</parameter>"}),
            '/properties/a: the value "</parameter>" cannot be',
        ),
        ("qwen_xml", arguments(a={"type": "text"}), "#/format/json_schema/properties/a/type: "),
        ("qwen_xml", {"type": "object", "required": "a"}, "#/format/json_schema/required: "),
        *(
            (
                style,
                arguments(a=array(OPTIONAL, uniqueItems=True, minItems=2)),
                "/a/uniqueItems: in this style",
            )
            for style in NESTED
        ),
    ],
)
def test_refusals(style, schema, message):
    with pytest.raises(ConstraintError, match=message):
        compile_style(style, schema)


def test_lenient_skips_what_a_style_cannot_enforce():
    schema = arguments(a=array(INTEGER, uniqueItems=True, prefixItems=[INTEGER]))
    with pytest.warns(UserWarning, match="(?s)not enforced.*/a/uniqueItems"):
        machine = compile_style("gemma", schema, {"lenient": True})
    assert accepts(machine, "{a:[1,1]}")


def test_beside_a_list_a_string_is_left_out_only_if_it_looks_like_json():
    machine = compile_style("qwen_xml", arguments(v={"anyOf": [STRING, array(STRING, maxItems=1)]}))
    texts = ["[draft] Q3 [v2]", '"a" or "b"', "{name} and {place}", "[,]"]
    values = ['"a \\" b"', "[ 1 ]", '["a", "b"]', "[[]]", "[null]", "{ }", '{"a": 1}', "12", "true"]
    assert [text for text in texts + values if accepts(machine, written("qwen_xml", {"v": text}))] == texts


def test_a_listed_string_that_would_be_read_as_a_number_is_left_out_with_a_warning():
    schema = arguments(v={"enum": ["1", "x", 2]})
    with pytest.warns(UserWarning, match='the value "1" cannot be written'):
        assert not accepts(compile_style("qwen_xml", schema), "<parameter=v>1</parameter>")
    with warnings.catch_warnings(action="error"):
        assert accepts(compile_style("kimi_k3_xml", schema), written("kimi_k3_xml", {"v": "1"}))
