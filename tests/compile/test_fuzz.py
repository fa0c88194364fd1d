"""Valid constraints with random edits either compile and run, or raise `ConstraintError`.

Set FUZZ_ROUNDS for a longer run. A round's edits depend on its number alone.
"""

import copy
import json
import os
import random
import re

import pytest

from guiderail import Compiler, ConstraintError, GuidedDecodingParams, Limits, call_tools, think_then
from tests.compile.marked import EOS, TOKENS, allowed, compiler

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "150"))
LIMITS = Limits(product_terms=50_000, schema_steps=50_000, assertion_steps=50_000)
STEPS = 24

REGEXES = [
    r"(?i)[a-f\d]{2,4}(?:-\w+?)*\.(x|y|)$",
    r"^(?=.*a)(?!bb)(?P<n>[^\W_]|\x41|\u00e9|\N{DIGIT ONE}){1,3}\b ?(?<!c)\Z",
    r"(?x) a{,3} # note" "\n" r" (?s:.) [\]\-\\^] \p{Lu}? (?#c) \0 \101",
]
GBNF = [
    'root ::= e ("," e){0,2} # list\ne ::= e "+" e | "(" e ")" | [0-9a-f]+ | \'\\x41\\u00e9\'?',
    'root ::= <think> !</think>* </think> item{2,} <[65]>\nitem ::= [^"\\\\\\n] | . item | ""',
]
LARK = [
    'start: pair{NAME, v}+\npair{k, x}: k "=" x\n?v: INT | "[" [v ("," v)~0..2] "]" -> list\n'
    'NAME.2: ("a".."z" | "_"i)+\n%import common (INT, WS)\n%ignore WS',
    'start: A b* | S\n!b: /x+?y/i | "\\n" b\nA: /(?!b)\\w/ B?\nB: "b"~2\n%extend b: "c"\n%override B: "d"\n'
    "%import common.ESCAPED_STRING -> S\n%declare D\n%ignore /#.*/ // note",
]
SNIPPETS = [
    *"\\()[]{}|*+?^$.,-~!<>:\"'/#%\n 09aZé\0\ud800",
    *("(?", "(?<=", "(?i)", "\\u", "\\U0011ffff", "\\x", "{99999999999}", "::=", "->", "..", "()", '""', "²"),
]

SCHEMAS = [
    {
        "type": "object",
        "properties": {
            "a": {"type": ["string", "null"], "pattern": "^a", "minLength": 1, "maxLength": 3},
            "b": {"type": "array", "items": {"$ref": "#"}, "minItems": 1},
            "c": {"anyOf": [{"enum": ["x", 1.5, [True]]}, {"type": "null"}]},
        },
        "required": ["a"],
        "additionalProperties": False,
    },
    {
        "$id": "https://example.org/a",
        "$defs": {"n": {"$anchor": "n", "type": "number", "exclusiveMinimum": 0, "multipleOf": 0.5}},
        "oneOf": [{"$ref": "#n"}, {"type": "integer", "maximum": 9}, {"type": "string", "format": "date"}],
        "not": {"const": 2},
    },
    {
        "type": "object",
        "if": {"properties": {"a": {"const": 1}}, "dependencies": {"a": ["b"]}},
        "then": {"required": ["b"]},
        "allOf": [{"patternProperties": {"^c": {"type": "boolean"}}, "propertyNames": {"maxLength": 2}}],
        "dependentSchemas": {"b": {"minProperties": 2}},
        "unevaluatedProperties": {"type": "null"},
    },
    {"type": "array", "prefixItems": [{"type": "integer"}], "contains": {"const": 1}, "maxContains": 2},
    {"type": "array", "items": {"type": ["string", "integer"]}, "uniqueItems": True, "minItems": 2},
    {
        "type": "array",
        "items": {"type": "object", "properties": {"a": {"enum": [1, 2]}, "b": {"type": "string"}}},
        "uniqueItems": True,
    },
]
TAG = {"type": "tag", "begin": "<f>", "content": {"type": "any_text", "max_chars": 3}, "end": ["a", "b"]}
FORMATS = [
    {"type": "triggered_tags", "triggers": ["<f"], "tags": [TAG], "excludes": ["x"], "at_least_one": True},
    {"type": "dispatch", "rules": [["@", {"type": "regex", "pattern": "a+"}]], "loop": False},
    {"type": "token_dispatch", "rules": [["<|call|>", {"type": "any_tokens", "exclude_tokens": [97]}]]},
    {
        "type": "or",
        "elements": [
            {"type": "repeat", "min": 1, "max": 2, "content": {"type": "token", "token": 97}},
            {"type": "star", "content": {"type": "const_string", "value": "a<|eos|>"}},
            {"type": "grammar", "grammar": 'root ::= "a"'},
            {"type": "json_schema", "json_schema": {}, "any_order": True, "max_whitespace_cnt": 1},
        ],
    },
]
TAGS = [
    *({"type": "structural_tag", "format": format} for format in FORMATS),
    {"triggers": ["<f"], "structures": [{"begin": "<f>", "schema": {"type": "array"}, "end": "</f>"}]},
    json.loads(think_then(call_tools([{"name": "f"}]), max_tokens=2).structural_tag),
]
ODD_VALUES = [
    *(None, True, False, 0, -1, 1, 3, 2.0, 0.1, 1e-300, 1e300, 2**31, 10**30, float("nan"), float("inf")),
    *("", "a", "#", "#/", "(", "\ud800", "object", "<|eos|>", [], {}, [[]], [{}], [None], ["a", "a"]),
]


def edited_text(text, seeds, rng):
    pieces = re.findall(r"\w+|.", text, re.DOTALL)
    start = rng.randrange(len(pieces) + 1)
    donor = re.findall(r"\w+|.", rng.choice(seeds), re.DOTALL)
    at = rng.randrange(len(donor))
    pieces[start : start + rng.choice([0, 0, 1, 1, 3])] = rng.choice(
        [[], [rng.choice(SNIPPETS)], donor[at : at + rng.randint(1, 5)]]
    )
    return "".join(pieces)


def slots(value):
    """Each (container, key or index) within a JSON value."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def edited_json(document, seeds, rng):
    document = copy.deepcopy(document)
    container, key = rng.choice(list(slots(document)) or [(document, "type")])
    donor, name = rng.choice(list(slots(rng.choice(seeds))))
    value = copy.deepcopy(rng.choice(ODD_VALUES) if rng.random() < 0.4 else donor[name])
    edit = rng.choice(["remove", "replace", "add", "add"])
    if edit == "remove" and container:
        del container[key]
    elif edit == "add" and isinstance(container, dict):
        container[str(name)] = value
    else:
        container[key] = value
    return document


KINDS = {
    "regex": ("regex", REGEXES, edited_text),
    "gbnf": ("grammar", GBNF, edited_text),
    "lark": ("grammar", LARK, edited_text),
    "schema": ("json", SCHEMAS, edited_json),
    "tag": ("structural_tag", TAGS, edited_json),
}


def take_steps(machine, rng):
    state = machine.start
    for _ in range(STEPS):
        tokens = allowed(machine, state)
        assert tokens, "a dead end"
        assert (EOS in tokens) == machine.is_accepting(state)
        likely = [token for token in tokens if token > 255 or TOKENS[token] in b'abc12",:[]{}']
        token = rng.choice(likely if likely and rng.random() < 0.9 else tokens)
        if token == EOS:
            return
        state = machine.advance(state, token)


@pytest.mark.parametrize("kind", KINDS)
def test_the_seeds_are_valid(kind):
    field, seeds, _ = KINDS[kind]
    for seed in seeds:
        take_steps(compiler().compile(GuidedDecodingParams(**{field: seed})), random.Random(0))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_edited_constraints_run_or_are_refused(kind):
    field, seeds, edit = KINDS[kind]
    limited, faults, compiled = Compiler(compiler().vocabulary, limits=LIMITS), [], 0
    for number in range(ROUNDS):
        rng = random.Random(number)
        spec = rng.choice(seeds)
        for _ in range(rng.randint(1, 3)):
            spec = edit(spec, seeds, rng)
        options = rng.choice([{}, {}, {"key_order": "any"}, {"lenient": True}])
        machine = None
        try:
            machine = limited.compile(GuidedDecodingParams(**{field: spec}, **options))
            compiled += 1
            take_steps(machine, rng)
        except Exception as error:
            if machine is not None or not isinstance(error, ConstraintError):
                faults.append(f"round {number}: {error!r} from {spec!a} with {options}")
    assert not faults, "\n".join(faults[:20])
    assert ROUNDS // 20 < compiled < ROUNDS
