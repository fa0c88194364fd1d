"""What the machine remembers, against `jsonschema`: unique items, and keys in any order."""

import itertools
import json
import random

import pytest

from guiderail import DEAD, Compiler, GuidedDecodingParams, Vocabulary
from guiderail.compile.machine import compiled_of
from tests.schemas import (
    EOS,
    accepts,
    allowed,
    can_begin,
    check,
    check_walks,
    compile_schema,
    oracle,
    vocabulary,
)

INTEGER, STRING, BOOLEAN = {"type": "integer"}, {"type": "string"}, {"type": "boolean"}
TEXTS = ["", "a", "b", "ab", "a b", "é", "🦊", '"', "\\", "\n", "a/", '","']


def array(items, **keywords):
    return {"type": "array", "items": items, **keywords}


def record(properties, **keywords):
    return {"type": "object", "properties": properties, **keywords}


def some(chance, values, most=2):
    return chance.choices(values, k=chance.randint(0, most))


def members(chance, keys, values):
    return {key: chance.choice(values) for key in chance.sample(keys, chance.randint(0, len(keys)))}


# Items of which every distinct set is allowed, and what makes a random one.
ITEMS = {
    "strings": (STRING, lambda c: c.choice(TEXTS)),
    "short strings": (STRING | {"maxLength": 1}, lambda c: c.choice(TEXTS[:3] + TEXTS[5:10])),
    "pattern": (STRING | {"pattern": "^[ab]{1,2}$"}, lambda c: c.choice(["a", "b", "aa", "ab", "ba", "bb"])),
    "numbers": ({"type": "number"}, lambda c: c.choice([0, 1, 12, 1.5, 1.25, -1])),
    "scalars": ({"type": ["string", "integer", "null"]}, lambda c: c.choice([*TEXTS, 1, 12, None, "1"])),
    "short pattern or null": (
        {"type": ["string", "null"], "pattern": "^a", "maxLength": 2},
        lambda c: c.choice(["a", "ab", "aé", "a🦊", "a/", "a b", None]),
    ),
    "listed": (
        {"enum": [1, "a", None, [1], [], {"b": [2]}]},
        lambda c: c.choice([1, "a", None, [1], [], {"b": [2]}]),
    ),
    "tuples": (
        array(False, prefixItems=[INTEGER, STRING], minItems=2),
        lambda c: [c.choice([1, 12]), c.choice(TEXTS)],
    ),
    "finite tuples": (array(BOOLEAN, minItems=2, maxItems=2), lambda c: c.choices([True, False], k=2)),
    "lists": (array(STRING), lambda c: some(c, TEXTS[:6])),
    "lists of lists": (array(array(INTEGER)), lambda c: some(c, [[], [1], [1, 1], [11]])),
    "lists of anything": ({"type": "array"}, lambda c: some(c, [1, "1", [], [True], None])),
    "records": (
        record({"a": STRING, "b": array(INTEGER), "c": BOOLEAN}, additionalProperties=False),
        lambda c: {
            k: v
            for k, v in [("a", c.choice(TEXTS[:3])), ("b", some(c, [1])), ("c", True)]
            if c.random() < 0.6
        },
    ),
    "maps": (
        {"type": "object", "additionalProperties": INTEGER},
        lambda c: members(c, ["", "a", "é"], [1, 12]),
    ),
    "maps of anything": ({"type": "object"}, lambda c: members(c, ["x", "y"], ["é", '"', [1], True, 1])),
    "maps of one": (
        {"type": "object", "additionalProperties": BOOLEAN, "minProperties": 1, "maxProperties": 1},
        lambda c: {c.choice(["a", "b", "xy"]): c.random() < 0.5},
    ),
}


def spelled(value, chance, has_escapes=True):
    """JSON text with random whitespace and escapes."""

    def gap():
        return chance.choice(["", "", " ", "\n "])

    def inner(part):
        return gap() + spelled(part, chance, has_escapes) + gap()

    if isinstance(value, list):
        return "[" + ",".join(map(inner, value)) + "]"
    if isinstance(value, dict):
        return (
            "{"
            + ",".join(f"{gap()}{json.dumps(k, ensure_ascii=False)}:{inner(v)}" for k, v in value.items())
            + "}"
        )
    if not (isinstance(value, str) and has_escapes):
        return json.dumps(value)

    def character(char):
        units = char.encode("utf-16-be").hex(" ", 2).split()
        escaped = "".join("\\u" + chance.choice([unit, unit.upper()]) for unit in units)
        return chance.choice([json.dumps(char, ensure_ascii=False)[1:-1]] * 2 + [escaped])

    return '"' + "".join(map(character, value)) + '"'


def check_masks(machine, text):
    """At each byte, the mask has just the tokens that can be advanced over, and is not empty."""
    state = machine.start
    for byte in text.encode():
        steps = [token for token in range(EOS + 1) if machine.advance(state, token) is not DEAD]
        assert allowed(machine, state) == steps != [], text
        if (state := machine.advance(state, byte)) is DEAD:
            return


@pytest.mark.parametrize("name", ITEMS)
def test_items_are_allowed_exactly_when_they_differ(name):
    items, make = ITEMS[name]
    schema, chance = array(items, uniqueItems=True), random.Random(name)
    machine, is_valid = compile_schema(schema), oracle(schema)
    texts = [
        spelled([make(chance) for _ in range(chance.randint(1, 5))], chance, name != "listed")
        for _ in range(150)
    ]
    assert [text for text in texts if accepts(machine, text) != is_valid(text)] == []
    assert 10 < sum(map(is_valid, texts)) < 145
    for text in texts[:5]:
        check_masks(machine, text)


@pytest.mark.parametrize("name", ITEMS)
@pytest.mark.parametrize("bounds", [{}, {"minItems": 3, "maxItems": 4}])
def test_unique_items_finish_within_any_budget(name, bounds):
    check_walks(array(ITEMS[name][0], uniqueItems=True, **bounds), count=12)


def test_tuples_run_out_without_a_dead_end():
    schema, pairs = (
        array(ITEMS["finite tuples"][0], uniqueItems=True),
        [[True, True], [True, False], [False, True]],
    )
    machine = check(schema, [[*pairs, [False, False]]])
    assert not can_begin(machine, json.dumps(pairs[:2])[:-1] + ", [t")
    assert not can_begin(machine, json.dumps([*pairs, [False, False]])[:-1] + ",")


def test_a_repeated_key_cannot_hide_that_two_maps_are_equal():
    check(
        array(ITEMS["maps"][0], uniqueItems=True),
        reject=['[{"a": 1}, {"a": 2, "a": 1}]', r'[{"a": 1}, {"\u0061": 1}]'],
    )


def test_two_orders_of_one_object_are_not_taken_for_two_objects():
    pair = [
        record(dict.fromkeys(keys, INTEGER), required=[keys[0]], additionalProperties=False)
        for keys in ("ab", "ba")
    ]
    schema = array({"anyOf": [array(one) for one in pair]}, uniqueItems=True)
    check(schema, [[[{"a": 1, "b": 2}]]], [[[{"a": 1, "b": 2}], [{"b": 2, "a": 1}]]])


def test_the_items_after_a_prefix_differ_from_it_and_from_each_other():
    schema = array(
        {"type": ["string", "integer"]}, prefixItems=[STRING, INTEGER], uniqueItems=True, maxItems=5
    )
    machine, is_valid = compile_schema(schema), oracle(schema)
    for rest in itertools.chain.from_iterable(
        itertools.product(["é", 1, "b", 2, 3], repeat=n) for n in range(5)
    ):
        text = json.dumps(["é", 1, *rest])
        assert accepts(machine, text) == is_valid(text), text
    check_walks(schema)


@pytest.mark.parametrize("items", [STRING, STRING | {"pattern": "^[ab]$"}])
def test_strings_after_a_prefix_of_other_types_finish_within_the_least_budget(items):
    check_walks(array(items, prefixItems=[INTEGER, {"type": "object"}], uniqueItems=True, minItems=4))


@pytest.mark.parametrize(
    "items",
    [
        STRING,
        {"type": ["string", "null"], "pattern": "^[ab]+$", "maxLength": 4},
        {"enum": list(range(20))},
        {"enum": list(range(19))},  # enough only with an item of the prefix that is not among them
    ],
)
def test_many_items_after_a_prefix_finish_within_any_budget(items):
    prefix = [{"type": ["string", "integer"]}]
    check_walks(array(items, prefixItems=prefix, uniqueItems=True, minItems=20), count=6)


@pytest.mark.parametrize(
    "schema",
    [
        array(STRING, prefixItems=[STRING]),
        array(STRING, contains={"const": "item 0"}),
        array({"type": ["string", "null"], "pattern": "^item", "maxLength": 30}),
    ],
)
def test_a_long_array_of_scalars_is_left_to_the_kernels(schema):
    machine = compile_schema(schema | {"uniqueItems": True, "minItems": 60})
    items, automaton = [f"item {i}" for i in range(60)], compiled_of(machine).automaton
    assert accepts(machine, json.dumps(items))
    assert not accepts(machine, json.dumps(items[:-1]))
    assert not accepts(machine, json.dumps([*items, items[0]]))
    assert automaton.nbytes < 1 << 20


def grown_by(schema, values):
    """The bytes of a new machine's tables after these items, with a mask at every step."""
    machine = Compiler(vocabulary()).compile(GuidedDecodingParams(json=schema | {"uniqueItems": True}))
    state = machine.start
    for byte in json.dumps(values).encode():
        assert byte in allowed(machine, state)
        state = machine.advance(state, byte)
    assert machine.is_accepting(state)
    return compiled_of(machine).automaton.nbytes


def words(count):
    return [f"w{i * 7919 % 10007}" for i in range(count)]


# The first key has no signature, since 1.5 may be spelled 1.50.
MEASURED = record({"xs": array({"type": "number"}), "id": INTEGER, "name": STRING})
LONG_ARRAYS = {
    "anything after a prefix": lambda n: (array({}, prefixItems=[STRING]), words(n)),
    "many after a prefix": lambda n: (array({}, prefixItems=[STRING], minItems=n), words(n)),
    "a ranking after a prefix": lambda n: (
        array({"enum": words(n)}, prefixItems=[STRING] * 2, minItems=n + 1),
        ["x", *words(n)],
    ),
    "an enum with contains": lambda n: (array({"enum": words(n)}, prefixItems=[{}], contains={}), words(n)),
    "an enum with arrays": lambda n: (array({"enum": [*words(n), [{"a": 1}], [1]]}), words(n)),
    "a pattern and a constant": lambda n: (
        array({"anyOf": [STRING | {"pattern": "^w", "maxLength": 9}, {"const": ""}]}),
        words(n),
    ),
    "objects": lambda n: (array(MEASURED), [{"name": word} for word in words(n)]),
    "objects that end early": lambda n: (array(MEASURED, minItems=n), [{"id": i} for i in range(n)]),
}


@pytest.mark.parametrize("name", LONG_ARRAYS)
def test_the_memory_for_long_arrays_grows_linearly(name):
    assert grown_by(*LONG_ARRAYS[name](400)) < 8 * 2 * grown_by(*LONG_ARRAYS[name](50))


def test_each_text_of_a_prefix_shares_the_costs_of_the_items_that_are_owed():
    machine = compile_schema(array({}, prefixItems=[STRING], uniqueItems=True, minItems=900))
    assert can_begin(machine, '["a", "b')
    before = compiled_of(machine).automaton.nbytes
    assert all(can_begin(machine, f'["{word}", "b') for word in words(50))
    assert compiled_of(machine).automaton.nbytes < 2 * before


@pytest.mark.parametrize("least", [0, 5, 7, 8])
def test_a_prefix_leaves_enough_values_for_the_items_after_it(least):
    later = [*"abcde", [1]]
    schema = array({"enum": later}, prefixItems=[{}, {"enum": [*"abcdex"]}], uniqueItems=True, minItems=least)
    machine, is_valid = compile_schema(schema), oracle(schema)
    for prefix in itertools.product(["a", "e", "x", "y", [1], 1], "abx"):
        for rest in (later, [value for value in later if value not in prefix], later[2:]):
            text = json.dumps([*prefix, *rest])
            assert accepts(machine, text) == is_valid(text), text
    check_walks(schema, count=12)


def test_objects_differ_wherever_their_compared_keys_end():
    schema, chance = array(MEASURED, uniqueItems=True), random.Random(0)
    machine, is_valid = compile_schema(schema), oracle(schema)
    choices = [{}, {"id": 0}, {"id": 1}], [{}, {"name": ""}, {"name": "é"}]
    objects = [first | second for first, second in itertools.product(*choices)]
    texts = [spelled(chance.choices(objects, k=chance.randint(1, 5)), chance, False) for _ in range(200)]
    assert [text for text in texts if accepts(machine, text) != is_valid(text)] == []
    check_walks(schema | {"minItems": 3})


@pytest.mark.parametrize("keywords", [{}, {"prefixItems": [{"enum": ["\ud800", *"abcd"]}]}])
def test_a_listed_lone_surrogate_comes_only_once(keywords):
    machine = compile_schema(array({"enum": ["\ud800", *"abcd"]}, uniqueItems=True, **keywords))
    assert accepts(machine, r'["\ud800","a"]')
    assert accepts(machine, r'["a","\ud800"]')
    assert not accepts(machine, r'["\ud800","\ud800"]')


def test_nested_arrays_each_remember_their_own_items():
    node = record({"id": INTEGER, "kids": {"$ref": "#"}}, required=["id"])
    tree = [{"id": 1, "kids": [{"id": 1}, {"id": 2, "kids": [{"id": 2}]}]}, {"id": 2}]
    check(
        array(node, uniqueItems=True),
        [tree],
        [[*tree, {"id": 2}], [{"id": 1, "kids": [{"id": 3}, {"id": 3}]}]],
    )
    check_walks(array(node, uniqueItems=True))


@pytest.mark.parametrize("keywords", [{"uniqueItems": True}, {"uniqueItems": True, "minItems": 100}])
def test_the_memory_for_unique_items_grows_linearly(keywords):
    def grown(count):
        machine = Compiler(vocabulary()).compile(GuidedDecodingParams(json=array(STRING, **keywords)))
        state, automaton = machine.start, compiled_of(machine).automaton
        for byte in json.dumps([f"item {i * 7919 % 10007} of many" for i in range(count)]).encode():
            assert byte in allowed(machine, state)
            state = machine.advance(state, byte)
        return automaton.nbytes

    assert grown(800) < 8 * 1.5 * grown(100)


def test_words_may_lie_beyond_128_megabytes_of_text():
    """A word's place in the program's texts needs more than 27 bits here."""
    from guiderail.fsm.automaton import Automaton
    from guiderail.fsm.automaton.program import RETURN, Program
    from guiderail.fsm.lexicon import Lexicon

    program = Program(Lexicon(Vocabulary([b"a", b"b", None], [2])))
    program.texts += b"\xff" * (2**27 + 1)
    automaton = Automaton(
        program, program.limited(program.lexicon.any_bytes(), RETURN, excluded=[b"ab"]), [2]
    )
    after_a = automaton.advance(automaton.start, 0)
    assert [automaton.is_accepting(automaton.advance(after_a, token)) for token in (0, 1)] == [True, False]


OBJECTS = [
    record({"a": INTEGER, "ab": STRING, "b": array(INTEGER)}, required=["ab", "b"]),
    record({"a": INTEGER, "ab": STRING, "b": False}, additionalProperties=False),
    record({"a": {"$ref": "#"}, "b": INTEGER}, required=["b"], patternProperties={"^x": STRING}),
    {
        "anyOf": [
            record({"a": INTEGER, "b": STRING}, required=["a"]),
            record({"b": INTEGER, "a": STRING}, required=["b"]),
        ]
    },
]


@pytest.mark.parametrize("schema", OBJECTS)
def test_keys_come_in_any_order_and_required_ones_all_come(schema):
    machine, is_valid, chance = compile_schema(schema, key_order="any"), oracle(schema), random.Random(0)
    values = [1, "a", [1], {"b": 1}, {"b": 1, "a": {"b": 2}}, {"a": {}}]
    fitting = {"a": [1, 1, *values], "ab": ["a"] * 9 + values, "b": [[1], 1] * 3 + values, "x": ["a", 1]}
    texts = [
        spelled(
            {key: chance.choice(fitting[key]) for key in chance.sample(list(fitting), chance.randint(0, 4))},
            chance,
        )
        for _ in range(400)
    ]
    assert [text for text in texts if accepts(machine, text) != is_valid(text)] == []
    assert 15 < sum(map(is_valid, texts)) < 385
    for text in list(filter(is_valid, texts))[:5]:
        check_masks(machine, text)
    check_walks(schema, key_order="any")


def test_many_keys_each_come_once():
    keys = [f"k{i}" for i in range(70)]
    schema = record(dict.fromkeys(keys, INTEGER), required=keys[::2], additionalProperties=False)
    text = json.dumps(dict.fromkeys(random.Random(0).sample(keys, 70), 1))
    machine = check(
        schema, [text], [text[:-1] + ', "k69": 1}', text.replace('"k64"', '"k63"')], key_order="any"
    )
    assert not can_begin(machine, text[:-1] + ",")
    check_walks(schema, count=6, key_order="any")
