"""Generated schemas against `jsonschema`. Keys and values are few, so that subschemas collide."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guiderail import ConstraintError
from tests.schemas import accepts, compile_schema, oracle, walks

KEYS = ["a", "b", "ab"]
SCALARS = [None, True, 0, 1, 2, 1.5, -3, "", "a", "b", "ab", "abc"]
MEMBERS = [0, 1.5, "a", None]
VALUES = [
    *SCALARS,
    *(list(items) for length in range(3) for items in itertools.product(MEMBERS, repeat=length)),
    *([0, 1, 2], [0, 0, "a"], ["a", "b", "ab"], [[]], [[0], 1], [{"a": 0}], [{}, "a"]),
    {},
    *({key: member} for key in [*KEYS, "c"] for member in [*MEMBERS, [], [0], {}, {"a": 0}]),
    *(
        {one: x, other: y}
        for one, other in itertools.permutations([*KEYS, "c"], 2)
        for x in (0, "a")
        for y in (0, "a")
    ),
    *({"a": 0, "b": 0, "ab": 0}, {"c": "a", "b": 1, "a": None}, {"a": {"a": {"b": 0}}}),
]
TEXTS = [json.dumps(value) for value in VALUES]

pytestmark = pytest.mark.filterwarnings("ignore:.*these items cannot be compared")

TYPES = st.sampled_from(["null", "boolean", "integer", "number", "string", "array", "object"])
PATTERNS = st.sampled_from(["a", "^a", "b$", "^.$", "^[ab]$", "^(ab)*$"])
COUNTS = st.integers(0, 3)
KEY_LISTS = st.lists(st.sampled_from(KEYS), max_size=2, unique=True)
LISTED = st.sampled_from([*SCALARS, [], [0], [0, "a"], {}, {"a": 0}, {"a": 0, "b": "a"}])


def one_keyword(**strategies):
    return st.one_of([st.fixed_dictionaries({name: strategy}) for name, strategy in strategies.items()])


def merged(parts):
    return st.lists(parts, min_size=1, max_size=3).map(
        lambda dicts: {k: v for d in dicts for k, v in d.items()}
    )


def schemas(depth, *, unique):
    bounds = st.sampled_from([0, 1, 1.5, 2])
    assertions = one_keyword(
        type=TYPES | st.lists(TYPES, min_size=1, max_size=3, unique=True),
        enum=st.lists(LISTED, min_size=1, max_size=4),
        const=LISTED,
        required=KEY_LISTS,
        pattern=PATTERNS,
        multipleOf=st.sampled_from([0.5, 2, 3]),
        dependentRequired=st.dictionaries(st.sampled_from(KEYS), KEY_LISTS, max_size=2),
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], bounds),
        **dict.fromkeys(
            ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"], COUNTS
        ),
        **({"uniqueItems": st.just(True)} if unique else {}),
    )
    if depth == 0:
        return st.one_of(merged(assertions), one_keyword(type=TYPES), st.booleans())
    inner = schemas(depth - 1, unique=unique)
    child = st.one_of(inner, inner, inner, st.just({"$ref": "#"}))
    several = st.lists(inner, min_size=1, max_size=3)
    children = one_keyword(
        properties=st.dictionaries(st.sampled_from(KEYS), child, min_size=1),
        patternProperties=st.dictionaries(PATTERNS, child, min_size=1, max_size=2),
        prefixItems=st.lists(child, min_size=1, max_size=2),
        propertyNames=inner,
        **dict.fromkeys(["additionalProperties", "items", "contains"], child),
        **dict.fromkeys(["unevaluatedProperties", "unevaluatedItems"], inner),
    )
    applicators = one_keyword(
        dependentSchemas=st.dictionaries(st.sampled_from(KEYS), inner, min_size=1, max_size=2),
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], several),
        **{"not": inner},
    )
    groups = st.fixed_dictionaries(
        {"if": inner}, optional={"then": inner, "else": inner}
    ) | st.fixed_dictionaries({"contains": inner}, optional={"minContains": COUNTS, "maxContains": COUNTS})
    return merged(st.one_of(children, applicators, groups, assertions))


def compiled(schema, **options):
    """None if it is refused, with the cause."""
    try:
        return compile_schema(schema, **options), ""
    except ConstraintError as error:
        return None, error.cause


def mostly_compiling(share, *strategies):
    """Like `given`, for a test that returns its machine, or None if the schema was refused.

    A refused schema passes such a test, so the share that compiled is checked too.
    """

    def decorate(check):
        def test():
            outcomes = []

            @given(st.tuples(*strategies))
            def run(arguments):
                outcomes.append(check(*arguments) is not None)

            run()
            assert sum(outcomes) >= share * len(outcomes)

        return test

    return decorate


def is_too_large(cause):
    return "too many" in cause or "more than" in cause


def key_orders(value):
    """The value, with the keys of each of its objects in every order."""
    if isinstance(value, list):
        return list(map(list, itertools.product(*map(key_orders, value))))
    if not isinstance(value, dict):
        return [value]
    return [
        dict(zip(keys, members, strict=True))
        for keys in itertools.permutations(value)
        for members in itertools.product(*(key_orders(value[key]) for key in keys))
    ]


@mostly_compiling(0.8, schemas(2, unique=False))
def test_any_key_order_accepts_exactly_the_valid_texts(schema):
    machine, cause = compiled(schema, key_order="any")
    is_valid = oracle(schema)
    if not is_too_large(cause):
        assert [text for text in TEXTS if is_valid(text) != bool(machine and accepts(machine, text))] == []
    return machine


@mostly_compiling(0.8, schemas(2, unique=False))
def test_schema_order_accepts_every_valid_value_in_some_order(schema):
    machine, cause = compiled(schema)
    is_valid = oracle(schema)

    def is_accepted(value):
        return machine and any(accepts(machine, json.dumps(ordered)) for ordered in key_orders(value))

    if not is_too_large(cause):
        assert [value for value in VALUES if is_valid(json.dumps(value)) and not is_accepted(value)] == []
    return machine


@mostly_compiling(0.8, schemas(2, unique=True))
def test_schema_order_accepts_only_valid_texts(schema):
    machine, _ = compiled(schema)
    is_valid = oracle(schema)
    assert [text for text in TEXTS if machine and accepts(machine, text) and not is_valid(text)] == []
    return machine


@mostly_compiling(
    0.7, schemas(2, unique=True), st.sampled_from(["object", "array"]), st.sampled_from(["schema", "any"])
)
def test_random_walks_finish_with_valid_texts(schema, kind, key_order):
    schema = {"type": kind, **schema}
    machine, _ = compiled(schema, key_order=key_order)
    is_valid = oracle(schema)
    assert [text for text in (walks(machine, 6) if machine else ()) if not is_valid(text)] == []
    return machine


@given(st.permutations(KEYS), KEY_LISTS, st.sampled_from([True, False, {"type": "integer"}]), COUNTS)
def test_schema_order_is_that_of_properties_and_then_other_keys(declared, required, others, least):
    schema = {
        "properties": {key: {} for key in declared},
        "required": required,
        "additionalProperties": others,
        "minProperties": least,
    }
    machine, is_valid, order = compile_schema(schema), oracle(schema), [*declared, "c"]
    for keys in (keys for size in range(5) for keys in itertools.permutations(order, size)):
        text = json.dumps(dict.fromkeys(keys, 0))
        assert accepts(machine, text) == (is_valid(text) and list(keys) == sorted(keys, key=order.index))


@mostly_compiling(
    0.6,
    st.dictionaries(st.sampled_from(KEYS), schemas(0, unique=False), min_size=1),
    KEY_LISTS,
    st.booleans(),
    COUNTS,
)
def test_walks_over_unique_objects_finish_with_valid_texts(properties, required, is_open, least):
    item = {"type": "object", "properties": properties, "required": required, "additionalProperties": is_open}
    schema = {"type": "array", "items": item, "uniqueItems": True, "minItems": least}
    machine, _ = compiled(schema)
    is_valid = oracle(schema)
    assert [
        text for text in (walks(machine, 6, spare=(0, 60)) if machine else ()) if not is_valid(text)
    ] == []
    return machine
