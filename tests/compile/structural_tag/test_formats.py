import json

import pytest

from guiderail import ConstraintError, GuidedDecodingParams
from tests.compile.marked import (
    CALL,
    END_THINK,
    END_TOOL_CALL,
    EOS,
    PAD,
    THINK,
    TOKENS,
    TOOL_CALL,
    accepts,
    allowed,
    check,
    compile_format,
    compiler,
    outputs,
    state_after,
)


def format(type, **fields):
    return {"type": type, **fields}


def const(value):
    return format("const_string", value=value)


def token(name):
    return format("token", token=name)


def tag(begin, content, end):
    return format("tag", begin=begin, content=content, end=end)


def schema(schema, **fields):
    return format("json_schema", json_schema=schema, **fields)


def triggered(**fields):
    return format("triggered_tags", **{"triggers": ["<f"], "tags": TAGS} | fields)


def separated(**fields):
    return format("tags_with_separator", tags=TAGS, separator=",", **fields)


TEXT = format("any_text")
TAGS = [tag("<f>", const("1"), "</>"), tag("<fg>", schema({"type": "boolean"}), ["</>", "."])]
PAIR = {"properties": {"a": {"const": 1}, "b": {"const": 2}}, "required": ["a", "b"], "type": "object"}
CASES = [
    (const("é東"), ["é東"], ["é"]),
    (const(""), [""], ["a"]),
    (format("regex", pattern=r"\d+"), ["12"], ["", "a", "٣"]),
    (format("grammar", grammar='root ::= "(" root? ")"'), ["(())"], ["(()"]),
    (format("grammar", grammar='start: "a"+', syntax="lark"), ["aa"], [""]),
    (schema(PAIR), ['{"a": 1, "b": 2}'], ['{"b": 2, "a": 1}']),
    (schema(PAIR, any_order=True), ['{"b": 2, "a": 1}'], ['{"b": 2}']),
    (schema(PAIR, max_whitespace_cnt=1), ['{ "a": 1,"b":2}'], ['{"a":  1, "b": 2}']),
    (format("any_text", excludes=["ab", "é"]), ["", "ba", "a b", "è"], ["xaby", "é"]),
    (format("any_text", max_chars=2), ["", "é🦊"], ["abc"]),
    (format("sequence", elements=[const("a"), TEXT, const("z")]), ["az", "azz"], ["a"]),
    (format("or", elements=[const("ab"), const("a"), const("ac"), TAGS[0]]), ["a", "ac", "<f>1</>"], [""]),
    (format("optional", content=const("a")), ["", "a"], ["aa"]),
    (format("plus", content=const("a")), ["a", "aaa"], [""]),
    (format("star", content=format("optional", content=const("a"))), ["", "aa"], ["b"]),
    (format("repeat", min=2, max=3, content=const("a")), ["aa", "aaa"], ["a", "aaaa"]),
    (format("repeat", min=1, max=-1, content=TAGS[1]), ["<fg>true.<fg>false."], [""]),
    (tag("[", TEXT, "]]"), ["[a]b]]"], ["[a]]b]]", "[a"]),
    (tag("[", tag("(", TEXT, ")"), "]"), ["[(])]"], ["[())]"]),
    (tag("[", triggered(), "]"), ["[a<f>1</>b]"], ["[a]]"]),
    (triggered(), ["", "a<", "a<<f>1</>b<fg>true.c"], ["<f", "<fx", "<f>2</>", "<f>1"]),
    (triggered(at_least_one=True), ["<f>1</>x<f>1</>"], ["", "x<f>1</>"]),
    (triggered(stop_after_first=True), ["x", "x<f>1</>"], ["<f>1</>x"]),
    (triggered(at_least_one=True, stop_after_first=True), ["<f>1</>"], ["", "x<f>1</>", "<f>1</>x"]),
    (triggered(excludes=["no", "x<f"]), ["y<f>1</>"], ["a no", "x<f>1</>"]),
    (triggered(triggers=["<f", "@"]), ["a"], ["@"]),
    (triggered(triggers=["aa"], tags=[tag("aab", const("1"), ".")]), ["a aab1."], ["aaab1."]),
    (separated(), ["", "<f>1</>,<fg>true."], ["x", "<f>1</>,", "<f>1</><f>1</>"]),
    (separated(at_least_one=True), ["<f>1</>"], [""]),
    (separated(stop_after_first=True), ["", "<f>1</>"], ["<f>1</>,<f>1</>"]),
    (format("dispatch", rules=[["@", const("1")]]), ["a@1b@1", "a"], ["a@2"]),
    (format("dispatch", rules=[["@", const("1")]], loop=False), ["a@1"], ["a@1b"]),
]


@pytest.mark.parametrize(("format", "accept", "reject"), CASES)
def test_formats(format, accept, reject):
    check(compile_format(format), accept, reject)


@pytest.mark.parametrize("format", [case[0] for case in CASES])
def test_every_format_finishes_within_a_budget(format):
    machine = compile_format(format)
    assert all(accepts(machine, text) for text in outputs(machine, 6))


def test_the_older_form():
    structures = [
        {"begin": "<f=a>", "schema": PAIR, "end": "</f>"},
        {"begin": "<f=b>", "schema": {}, "end": ""},
    ]
    for extra in ({}, {"type": "structural_tag"}):
        spec = json.dumps({"structures": structures, "triggers": ["<f="]} | extra)
        machine = compiler().compile(GuidedDecodingParams(structural_tag=spec))
        check(machine, ['x <f=a>{"a":1,"b":2}</f> y <f=b>[]', "<f"], ["<f=a>{}</f>", "<f=c>"])


def test_options_and_exact_numbers_reach_the_schema():
    check(compile_format(schema(PAIR), key_order="any"), ['{"b": 2, "a": 1}'])
    number = "0.1000000000000000000001"
    spec = json.dumps({"format": schema({"enum": [0]})}).replace("0", number)
    check(compiler().compile(GuidedDecodingParams(structural_tag=spec)), [number], ["0.1"])


def test_a_special_token_matches_its_name_in_a_marker():
    machine = compile_format(tag("a<think>\n", TEXT, "\n</think>"))
    check(
        machine,
        accept=[("a", THINK, "\nhm\n", END_THINK), "a<think>\nhm\n</think>"],
        reject=[("a", THINK, "\n", PAD, "\n", END_THINK), ("a", THINK, "\nhm", END_THINK)],
    )


@pytest.mark.parametrize("trigger", ["<|call|>", "<|ca", "<|call|>f"])
def test_a_special_token_is_a_trigger(trigger):
    machine = compile_format(triggered(triggers=[trigger], tags=[tag("<|call|>f", const("1"), ".")]))
    check(machine, [("hi ", CALL, "f1. bye"), "hi <|call|>f1."], [("hi ", CALL, "f2."), "hi <|call|>f2."])
    assert allowed(machine, state_after(machine, "hi", CALL)) == [ord("f")]


def test_an_added_token_matches_as_its_text():
    call = tag("<tool_call>\n", const("1"), "</tool_call>")
    machine = compile_format(triggered(triggers=["<tool_call>"], tags=[call]))
    assert {TOOL_CALL, END_TOOL_CALL} <= set(allowed(machine, machine.start))
    check(machine, [("a", TOOL_CALL, "\n1", END_TOOL_CALL)], [("a", TOOL_CALL, "b")])


def test_formats_that_name_tokens():
    thought = tag(token("<think>"), format("any_tokens", exclude_tokens=["<tool_call>"]), token(END_THINK))
    call = tag(token("<tool_call>"), const("1"), token("</tool_call>"))
    calls = format(
        "token_triggered_tags", trigger_tokens=["<tool_call>"], tags=[call], exclude_tokens=[THINK]
    )
    check(
        compile_format(format("sequence", elements=[thought, calls])),
        accept=[(THINK, "a", END_THINK, "b", TOOL_CALL, "1", END_TOOL_CALL, "c")],
        reject=[
            (THINK, TOOL_CALL, END_THINK),
            (THINK, END_THINK, TOOL_CALL, "2"),
            (THINK, END_THINK, "<tool_call>1</tool_call>"),
            (THINK, END_THINK, "<think>"),
        ],
    )
    check(
        compile_format(format("token_dispatch", rules=[[CALL, const("1")]])), [("a", CALL, "1b")], [(CALL,)]
    )


def test_an_end_marker_that_is_the_eos_token_ends_the_output():
    message = tag("[", const("1"), "<|eos|>")
    machine = compile_format(format("tags_with_separator", tags=[message], separator=",", at_least_one=True))
    assert EOS in allowed(machine, state_after(machine, "[1"))
    machine = compile_format(format("sequence", elements=[message, const("more")]))
    assert EOS not in allowed(machine, state_after(machine, "[1"))


def test_max_tokens_counts_tokens_not_bytes():
    machine = compile_format(tag("", format("any_text", max_tokens=2), "</think>"))
    aab = TOKENS.index(b"aab")
    check(machine, [(aab, aab, END_THINK), (END_THINK,), "ab</think>"], [("abc", END_THINK)])
    assert allowed(machine, state_after(machine, aab, aab)) == [ord("<"), TOKENS.index(b"</"), END_THINK]


@pytest.mark.parametrize(
    ("format", "message"),
    [
        (format("xml"), "#/format/type: the format 'xml' is not supported"),
        (format("exclude_token", exclude_tokens=[-1]), "#/format/exclude_tokens/0: there is no token -1"),
        (schema({}, excludes=[""]), "#/format/excludes/0: must not be empty"),
        (tag("a", schema({"items": {"type": "text"}}), "b"), "#/format/content/json_schema/items/type: "),
        (format("regex", pattern="(a"), "#/format/pattern: .*column 1"),
        (format("grammar", grammar="root ::= x"), "#/format/grammar: grammar, line 1, column 10"),
        (triggered(at_least_once=True), "#/format: the field 'at_least_once' is not supported"),
        (triggered(at_least_one="yes"), '#/format/at_least_one: must be true or false, not "yes"'),
        (triggered(triggers=["<fg"]), "#/format/tags/0/begin: '<f>' starts with none of the triggers"),
        (triggered(triggers=[""]), "#/format/triggers/0: must not be empty"),
        (triggered(tags=[const("a")]), "#/format/tags/0: "),
        (format("tag", begin="a", end="b"), "#/format: the field 'content' is missing"),
        (format("sequence", elements=["a"]), "#/format/elements/0: must be an object"),
        (format("or", elements=[]), "#/format/elements: must not be empty"),
        (format("repeat", min=2, max=1, content=TEXT), "min is 2 and max is 1"),
        (format("any_text", max_tokens=-1), "#/format/max_tokens: must not be negative"),
        (token("<nope>"), "#/format/token: '<nope>' is not one token"),
        (const("\ud800"), "#/format/value: holds half of a surrogate pair"),
        ({"value": "a"}, "#/format: the field 'type' is missing"),
    ],
)
def test_refusals(format, message):
    with pytest.raises(ConstraintError, match=message):
        compile_format(format)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"format": }', "line 2, column 11: not valid JSON"),
        ("[]", "#: must be an object"),
        (json.dumps(const("a")), '#/type: must be "structural_tag"'),
        ('{"format":' + '{"type":"star","content":' * 50_000, "nested too deeply"),
    ],
    ids=["json", "list", "bare", "deep"],
)
def test_refusals_of_the_whole(text, message):
    with pytest.raises(ConstraintError, match=message):
        compiler().compile(GuidedDecodingParams(structural_tag=text))


def test_exclude_token_is_any_one_token_but_those_and_the_end_of_its_tag():
    one = format("exclude_token", exclude_tokens=["a", THINK])
    machine = compile_format(tag("[", one, token("</think>")))
    others = set(range(len(TOKENS))) - {ord("a"), THINK, END_THINK, EOS}
    assert set(allowed(machine, state_after(machine, "["))) == others
    assert allowed(machine, state_after(machine, "[", PAD)) == [END_THINK]


def test_a_pattern_that_ends_in_a_special_tokens_name_takes_that_token():
    check(
        compile_format(format("regex", pattern=r"[^<]*<\|call\|>")),
        accept=[("a", CALL), "a<|call|>"],
        reject=["a", (CALL, CALL)],
    )
    check(compile_format(format("regex", pattern=r"a|b<\|call\|>")), ["a", "b<|call|>"], [("a", CALL)])
