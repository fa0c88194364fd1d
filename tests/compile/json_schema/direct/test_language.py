"""The kernels against the algebra alone, which must give the same language and the same messages."""

import json
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from guiderail import Compiler, ConstraintError, GuidedDecodingParams, Limits
from guiderail.compile.json_schema import lower_schema
from guiderail.compile.json_schema.emit.direct import DirectWriter
from guiderail.errors import collecting_warnings
from guiderail.fsm.automaton import Automaton
from guiderail.fsm.automaton.arena import DEAD
from guiderail.fsm.automaton.program import RETURN, Program
from guiderail.fsm.lexicon import Lexicon
from tests.compile.json_schema.test_generated import (
    COUNTS,
    KEY_LISTS,
    KEYS,
    TEXTS,
    TYPES,
    one_keyword,
    schemas,
)
from tests.schemas import accepts, compile_schema, oracle, vocabulary, walks

DRAFT_4, DRAFT_7 = "http://json-schema.org/draft-04/schema#", "http://json-schema.org/draft-07/schema#"
DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
OPTIONS = [{}, {"key_order": "any"}, {"disable_additional_properties": True}, {"lenient": True}]
WITH_KERNELS, ALGEBRA_ALONE = Compiler(vocabulary()), Compiler(vocabulary())


def outcome(compile, schema, **options):
    """The machine or None, and the error or the warnings."""
    with collecting_warnings() as warned:
        try:
            return compile(GuidedDecodingParams(json=schema, **options)), sorted(warned)
        except ConstraintError as error:
            return None, str(error)


def without_kernels(params):
    with patch.object(DirectWriter, "write", return_value=None):
        return ALGEBRA_ALONE.compile(params)


@contextmanager
def without_the_algebra():
    with patch("guiderail.compile.json_schema.Emitter", side_effect=AssertionError("it needed the algebra")):
        yield


def assert_same(schema, texts=TEXTS, **options):
    direct, said = outcome(WITH_KERNELS.compile, schema, **options)
    staged, expected = outcome(without_kernels, schema, **options)
    assert (direct is None) == (staged is None)
    if direct is not None:
        texts = [*texts, *walks(direct, 3), *walks(staged, 3)]
        assert [text for text in texts if accepts(direct, text) != accepts(staged, text)] == []
    return said, expected


def containers(children):
    names = st.sampled_from([*KEYS, "", 'é"\n\x01'])
    types = TYPES | st.lists(TYPES, min_size=1, max_size=3)
    counts = COUNTS | st.integers(4, 7)
    objects = st.fixed_dictionaries(
        {"properties": st.dictionaries(names, children, max_size=3)},
        optional={"type": st.just("object") | types, "required": KEY_LISTS, "additionalProperties": children},
    )
    arrays = st.fixed_dictionaries(
        {"type": st.just("array") | types},
        optional={"items": children, "minItems": counts, "maxItems": counts, "nullable": st.booleans()},
    )
    branches = st.lists(children, min_size=1, max_size=3)
    return st.one_of(objects, objects, arrays, one_keyword(anyOf=branches, oneOf=branches, allOf=branches))


LISTED = st.lists(st.sampled_from(["a", "", '"', "é\t", "😀", 0, -3, True, None]), max_size=10)
LEAVES = st.one_of(
    schemas(0, unique=False),
    one_keyword(**{"not": one_keyword(type=TYPES)}),
    one_keyword(type=TYPES),
    st.fixed_dictionaries({"enum": LISTED}, optional={"type": TYPES}),
    st.just({"$ref": "#/definitions/shared"}),
)
PLAIN = st.recursive(LEAVES, containers, max_leaves=5)


@settings(max_examples=150)
@given(
    containers(PLAIN),
    st.fixed_dictionaries(
        {"type": st.just(["object", "null"]), "properties": st.just({}) | one_keyword(a=PLAIN)}
    ),
    st.sampled_from([{}, {"$schema": DRAFT_4}, {"$schema": DRAFT_2020}]),
    st.sampled_from(OPTIONS),
)
@example({"type": "array", "minItems": 5, "maxItems": 6}, {}, {}, {})
def test_generated_schemas_have_the_same_language(schema, shared, draft, options):
    root = {
        **draft,
        "type": ["object", "null"],
        "properties": {"a": schema},
        "definitions": {"shared": shared},
    }
    lists = [json.dumps([0] * length) for length in range(9)]
    assert_same(root, [f'{{"a": {text}}}' for text in (*TEXTS, *lists)], **options)


STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def pointing_within(name, **draft):
    """The reference means a string if `name` begins a resource, and an integer if it does not."""
    inner = {name: "inner.json", "definitions": {"x": STRING}, "items": {"$ref": "#/definitions/x"}}
    return {**draft, "definitions": {"x": INTEGER}, "properties": {"a": inner}}


TRICKY = [
    *(pointing_within(name) for name in ("id", "$id")),
    *(pointing_within(name, **{"$schema": uri}) for name in ("id", "$id") for uri in (DRAFT_4, DRAFT_7)),
    {
        "definitions": {"x": STRING},
        "properties": {"a": {"id": "label", "items": {"$ref": "#/definitions/x"}}},
    },
    {"definitions": {"x": STRING}, "properties": {"a": {"id": "#top", "items": {"$ref": "#/definitions/x"}}}},
    {
        "definitions": {"x": INTEGER},
        "properties": {"a": {"id": "i", "definitions": {"x": STRING}, "not": {"$ref": "#/definitions/x"}}},
    },
    {"$schema": DRAFT_7, "definitions": {"x": STRING}, "$ref": "#/definitions/x", "maxLength": 1},
    {"$schema": DRAFT_2020, "$defs": {"x": STRING}, "$ref": "#/$defs/x", "maxLength": 1},
    {"$schema": DRAFT_4, "properties": {"a": {"const": 0, "nullable": True, "type": "integer"}}},
    {"$schema": DRAFT_7, "properties": {"a": {"$id": "old", "$schema": DRAFT_4, "const": 0}}},
    {"$schema": "http://json-schema.org/draft-03/schema#", "type": "string"},
    {"definitions": {"a/b": STRING, "a~1b": INTEGER}, "$ref": "#/definitions/a~1b"},
    {"definitions": {"a b": STRING, "a%20b": INTEGER}, "$ref": "#/definitions/a%20b"},
    {"anyOf": [STRING, {"type": "array", "items": {"$ref": "#/anyOf/0"}}]},
    {"oneOf": [INTEGER, {"type": "number"}]},
    {"oneOf": [{"const": 1.0}, {"enum": [1, 2]}]},
    {"oneOf": [{"type": "string", "nullable": True}, {"type": "null"}]},
    {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
    {"properties": {"a": {"$ref": "#/properties/a"}}},
    {"properties": {"a": {"$ref": "#/nowhere"}}},
    {"properties": {"a": {"type": "string", "required": True}}},
    {"properties": {"a": {"type": "strnig"}}},
    {"properties": {"a": 1}},
    {"properties": {"a": {"type": "string", "pattern": "("}}},
    {"properties": {"a": {"type": "string", "pattern": "[[:alpha:]]"}}},
    {"type": "array", "minItems": -1},
    {"type": "array", "minItems": 2.0, "maxItems": 10**12},
    {"type": "object", "required": ["a"], "properties": {"a": {"allOf": [STRING, INTEGER]}}},
    {
        "type": "object",
        "required": ["a"],
        "properties": {"a": {"type": "integer", "minimum": 1, "maximum": 0}},
    },
    {"type": "object", "required": ["a"], "additionalProperties": False},
    {"type": "object", "required": ["b", "a", "b"], "additionalProperties": INTEGER},
    {"name": "string"},
    '{"type": "string", "type": "integer", "enum": [-0, 1]}',
    '{"properties": {"a": {"type": "string"}, "b": {}, "a": {"type": "integer"}}}',
    r'{"\u0074ype": "\u006eull"}',
    r'{"enum": ["\ud83d", "a"]}',
    '{"type": "string",}',
]


@pytest.mark.parametrize("schema", TRICKY, ids=str)
def test_tricky_schemas_have_the_same_language_and_messages(schema):
    said, expected = assert_same(schema, [*TEXTS, '{"a": ["a"]}'])
    assert said == expected


def test_a_reference_is_read_within_its_own_resource():
    schema = pointing_within("$id", **{"$schema": DRAFT_7})
    with without_the_algebra():
        machine = compile_schema(schema)
    texts = ['{"a": ["a"]}', '{"a": [0]}']
    assert [accepts(machine, text) for text in texts] == [*map(oracle(schema), texts)] == [True, False]


ORDINARY = {
    "$schema": DRAFT_2020,
    "$defs": {"tree": {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 9}},
    "type": "object",
    "properties": {
        "名前": {"type": "string", "pattern": "^[a-c]+$", "maxLength": 3, "description": 'a "name"'},
        "age": {"anyOf": [{"type": "integer", "minimum": 0}, {"type": "null"}]},
        "kind": {"enum": ["a", "b", 3]},
        "tree": {"allOf": [{"$ref": "#/$defs/tree"}]},
    },
    "required": ["名前", "more"],
}


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_an_ordinary_schema_needs_no_algebra(options):
    with without_the_algebra():
        machine = Compiler(vocabulary()).compile(GuidedDecodingParams(json=ORDINARY, **options))
    assert accepts(machine, '{"名前": "abc", "age": 3, "tree": [[], [[]]], "more": {}}')
    assert all(map(oracle(ORDINARY), walks(machine, 10)))


def test_the_nodes_do_not_depend_on_what_the_lexicon_has_seen():
    lexicon, text = Lexicon(vocabulary()), json.dumps(ORDINARY | {"additionalProperties": {"not": STRING}})
    first, second = Program(lexicon), Program(lexicon)
    for program in (first, second):
        lower_schema(text, program, RETURN, GuidedDecodingParams(json=text))
    assert (first.code, first.texts, first.roles) == (second.code, second.texts, second.roles)


def test_a_definition_that_is_used_many_times_is_written_at_most_twice():
    levels = {
        f"d{n}": {"properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "abc"}} for n in range(50)
    }
    text, program = (
        json.dumps({"$defs": levels | {"d50": STRING}, "$ref": "#/$defs/d0"}),
        Program(Lexicon(vocabulary())),
    )
    with without_the_algebra():
        lower_schema(text, program, RETURN, GuidedDecodingParams(json=text))
    assert program.texts.count(b"c\xff") <= 50 * 2 * 2  # as a key, and as a word that other keys may not be


@pytest.mark.parametrize("word", ["</end>", "a\nb", "é"])
@pytest.mark.parametrize("place", ["key", "value"])
def test_an_excluded_word_is_left_out_of_keys_and_listed_values(word, place):
    schema = (
        {"properties": {word: {}}, "additionalProperties": False} if place == "key" else {"enum": [word, 1]}
    )
    text, program = json.dumps(schema), Program(Lexicon(vocabulary()))
    with collecting_warnings() as warned:
        first = lower_schema(text, program, RETURN, GuidedDecodingParams(json=text), excluded=[word])
    automaton = Automaton(program, first, vocabulary().eos_token_ids)
    state, tokens = automaton.start, vocabulary().tokens
    for byte in json.dumps({word: 1} if place == "key" else word, ensure_ascii=False).encode():
        state = automaton.advance(state, tokens.index(bytes([byte])))
    assert state == DEAD
    assert "cannot be written here" in warned[0]


def test_the_limit_on_products_holds_whether_or_not_they_are_remembered():
    def schema(count):
        strings = (
            {"type": "string", "pattern": f"^(ab|c{{{n}}})*$", "minLength": 30} for n in range(2, 2 + count)
        )
        return GuidedDecodingParams(json={"properties": dict(enumerate(strings))})

    compiler = Compiler(vocabulary(), limits=Limits(product_terms=3000))
    compiler.compile(schema(1))
    for _ in range(2):
        with pytest.raises(ConstraintError, match="product_terms"):
            compiler.compile(schema(40))
