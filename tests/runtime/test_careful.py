"""Careful finishing never changes a value but by ending it or leaving it out; and padding gives way first."""

import copy
import json
import random

import numpy as np
import pytest
import torch

from guiderail import Compiler, GuidedDecodingParams, Machine, Runtime, Vocabulary, call_tools, think_then
from guiderail.compile.machine import compiled_of
from guiderail.fsm.tables.tables import Tables
from guiderail.runtime.slots import SlotTable
from tests.fsm.tables.walker import compare_with_the_cpu, tables_of
from tests.oracle import bits_set
from tests.runtime.backends import RESIDENT, STREAMED, allowed, make_runtime, shaped
from tests.runtime.scripted import Free, Optional, Script, is_true, play

LONGER = [
    *(b'{"', b'":', b' "', b'",', b'"}', b'"]', b"},", b"],", b'"},', b"}]", b',"', b'":"', b"  ", b"    "),
    *(b"{\n", b",\n", b'",\n', b"\n  ", b"note", b"amount", b"currency", b"true", b"null", b"00", b" the"),
    *(b">\n", b"</", b"tool_call", b"think"),
]  # fmt: skip
SMALL = Vocabulary([*(bytes([byte]) for byte in range(256)), None, *LONGER], [256])
TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
STORY = Free("paid to the Acme Corporation of Leeds for the anvils that it sent in the spring of last year")


def record(optional=(), **properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [k for k in properties if k not in optional],
    }


CURRENCY = {"enum": ["USD", "EUR", "GBP", "Swiss francs"]}
PAYMENT = record(note=TEXT, amount=INTEGER, currency=CURRENCY)
PAID = {"note": STORY, "amount": 125000, "currency": "GBP"}


@pytest.fixture(scope="module")
def compiler():
    return Compiler(SMALL)


def at_every_budget(machine, script, careful=True, least=1, step=1):
    """The outcomes up to the first budget that the script does not need all of."""
    runtime = Runtime(machine.vocabulary)
    needed = len(play(runtime, machine, script, 1000).tokens)
    return [play(runtime, machine, script, most, careful) for most in range(least, needed + 1, step)]


def completed(outcomes):
    return [outcome.text for outcome in outcomes if outcome.is_complete]


@pytest.mark.parametrize("key_order", ["schema", "any"])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("is_small", [False, True])
def test_a_long_string_leaves_room_for_a_true_number_and_enum(compiler, llama3, is_small, indent, key_order):
    params = GuidedDecodingParams(json=PAYMENT, key_order=key_order)
    machine = (compiler if is_small else Compiler(llama3)).compile(params)
    wanted = PAID if is_small else PAID | {"note": Free(STORY * 3)}
    outcomes = at_every_budget(machine, Script([wanted], indent=indent))
    values = list(map(json.loads, completed(outcomes)))
    assert all(is_true(value, wanted) for value in values)
    assert len(values) > 0.7 * len(outcomes)
    assert sorted(outcome.is_complete for outcome in outcomes) == [it.is_complete for it in outcomes]
    assert len({value["note"] for value in values}) > 30


def test_the_default_mode_does_change_those_values(compiler):
    machine = compiler.compile(GuidedDecodingParams(json=PAYMENT))
    outcome = play(Runtime(SMALL), machine, Script([PAID]), 60, careful=False)
    assert not is_true(json.loads(outcome.text), PAID)


@pytest.mark.parametrize("careful", [False, True])
def test_a_generous_limit_steers_nothing(compiler, careful):
    script = Script([PAID], indent=4)
    outcome = play(Runtime(SMALL), compiler.compile(GuidedDecodingParams(json=PAYMENT)), script, 150, careful)
    assert (outcome.text, outcome.steered_at) == (script.text.decode(), None)


@pytest.mark.parametrize(
    ("schema", "wanted"),
    [
        (
            record(items={"type": "array", "items": record(name=TEXT, price=INTEGER)}, amount=INTEGER),
            {"items": [{"name": Free("saw"), "price": 1200 + i} for i in range(6)], "amount": 7215},
        ),
        (
            record(tags={"type": "array", "items": CURRENCY}, paid={"type": "boolean"}),
            {"tags": ["GBP", "Swiss francs"] * 4, "paid": False},
        ),
        (
            record(["remark"], remark=TEXT, amount=INTEGER),
            {"remark": Optional(STORY), "amount": 125000},
        ),
        (
            record(["commentary"], note=TEXT, commentary={"type": "string", "format": "date"}),
            {"note": STORY, "commentary": Optional("2024-02-29")},
        ),
        (
            {"type": "object", "additionalProperties": TEXT},
            {f"key number {i}": Optional(Free("some text")) for i in range(4)},
        ),
        (
            record(note=TEXT, id={"type": "string", "pattern": "^[A-Z]{2}[0-9]+$"}, rate={"type": "number"}),
            {"note": STORY, "id": "GB2917", "rate": 0.125},
        ),
        (
            record(names={"type": "array", "items": TEXT, "uniqueItems": True}, amount=INTEGER),
            {"names": [Free(letter * 9) for letter in "abcdefgh"], "amount": 125000},
        ),
    ],
)
def test_lists_end_and_optional_keys_are_left_out_in_time(compiler, schema, wanted):
    outcomes = at_every_budget(compiler.compile(GuidedDecodingParams(json=schema)), Script([wanted]))
    values = list(map(json.loads, completed(outcomes)))
    assert [value for value in values if not is_true(value, wanted)] == []
    assert len(values) > 0.6 * len(outcomes)


def test_the_limit_does_not_choose_the_branch_of_a_union(compiler):
    schema = {"anyOf": [record(id=INTEGER, cash=TEXT), record(id=INTEGER, card_number=TEXT, fee=INTEGER)]}
    wanted = {"id": 7, "card_number": Free("1234"), "fee": 25}
    outcomes = at_every_budget(compiler.compile(GuidedDecodingParams(json=schema)), Script([wanted]))
    assert all(is_true(json.loads(text), wanted) for text in completed(outcomes))
    assert outcomes[-1].is_complete


@pytest.mark.parametrize(
    ("branch", "value"),
    [
        ({"type": "string", "format": "date"}, "2024-02-29"),
        (CURRENCY, "Swiss francs"),
        (record(amount=INTEGER, fee=INTEGER), {"amount": 12500, "fee": 25}),
        ({"type": "array", "items": INTEGER, "minItems": 2}, [12500, 25]),
    ],
)
def test_free_text_does_not_take_the_place_of_another_branch(compiler, branch, value):
    schema = record(x={"anyOf": [TEXT | {"maxLength": 3}, branch]})
    machine = compiler.compile(GuidedDecodingParams(json=schema))
    texts = completed(at_every_budget(machine, Script([{"x": value}])))
    assert texts
    assert [json.loads(text) for text in texts] == [{"x": value}] * len(texts)


@pytest.mark.parametrize(("kind", "text"), [("integer", b"125000"), ("boolean", b"false"), ("null", b"null")])
def test_a_string_without_quotes_ends_early_only_once_it_can_be_nothing_else(compiler, kind, text):
    tool = {"name": "f", "parameters": record(x={"type": ["string", kind]})}
    machine = compiler.compile(call_tools([tool], style="qwen_3_coder", parallel=False))
    before, after = b"<tool_call>\n<function=f>\n<parameter=x>", b"</parameter>\n</function>\n</tool_call>"
    values = completed(at_every_budget(machine, Script(before, text, after), least=30))
    assert set(values) == {(before + text + after).decode()}
    assert len(completed(at_every_budget(machine, Script(before, STORY, after), least=30, step=10))) > 5


def test_text_in_which_a_call_may_begin_is_ended_in_time(compiler):
    outcomes = at_every_budget(compiler.compile(call_tools(TOOLS, required=False)), Script(STORY), step=9)
    assert all(outcome.tokens[-1] in SMALL.eos_token_ids for outcome in outcomes)


@pytest.mark.parametrize(
    ("constraint", "text"),
    [
        ({"regex": r"\d+ (USD|Swiss francs)"}, b"125000 Swiss francs"),
        ({"choice": ["no", "not known", "yes"]}, b"not known"),
        ({"grammar": 'root ::= "(" root ")" | [0-9]+'}, b"(((125000)))"),
        ({"grammar": 'start: INT ("+" INT)*\nINT: /[0-9]+/\n%ignore " "'}, b"125 + 2500"),
        ({"json": {"type": "number"}}, b"125000.5"),
    ],
)
def test_regexes_choices_and_grammars_are_cut_off_and_never_steered(compiler, constraint, text):
    outcomes = at_every_budget(compiler.compile(GuidedDecodingParams(**constraint)), Script(text))
    assert all(text.decode().startswith(it.text) and it.steered_at is None for it in outcomes)
    assert outcomes[-1].text == text.decode()


TOOLS = [
    {"name": "ping"},
    {"name": "pay_an_invoice", "parameters": record(amount=INTEGER, currency=CURRENCY)},
]
CALL = (
    b'<tool_call>\n{"name": "pay_an_invoice", "arguments": ',
    [{"amount": 125000, "currency": "GBP"}],
    b"}\n</tool_call>",
)


@pytest.mark.parametrize(
    ("answer", "parts"),
    [
        (GuidedDecodingParams(choice=["no", "it is not known"]), [b"it is not known"]),
        (GuidedDecodingParams(regex=r"\d+!"), [b"125000!"]),
        (call_tools(TOOLS, required=True), CALL),
    ],
)
def test_a_thought_ends_in_time_for_the_answer(compiler, answer, parts):
    script = Script(b"<think>", Free(STORY * 3), b"</think>", *parts)
    outcomes = at_every_budget(compiler.compile(think_then(answer)), script, step=7)
    answers = [text.partition("</think>")[2].replace(" ", "") for text in completed(outcomes)]
    assert set(answers) == {Script(*parts).text.decode().replace(" ", "")}
    assert len(answers) > 0.65 * len(outcomes)


def test_a_list_of_calls_ends_between_two(compiler):
    script = Script(*CALL, *(b"\n", *CALL) * 3)
    for count in range(1, 4):
        script.skips[count * (len(Script(*CALL).text) + 1) - 1].add(len(script.text))
    outcomes = at_every_budget(compiler.compile(call_tools(TOOLS[1:], required=True)), script, step=5)
    counts = {text.count("125000") for text in completed(outcomes)}
    assert all(text.count("<tool_call>") == text.count("125000") for text in completed(outcomes))
    assert counts >= {1, 2, 3}
    assert len(completed(outcomes)) > 0.7 * len(outcomes)


def random_field(rng, depth):
    """A schema, and a value that the model wants for it."""
    kind = rng.randrange(12 if depth < 2 else 9)
    if kind < 9:
        return [
            (TEXT, Free(STORY[: rng.randrange(40)])),
            ({"type": "string", "minLength": 2, "maxLength": 30}, Free(STORY[:25])),
            ({"type": "integer", "minimum": 1}, rng.randrange(1, 10**7)),
            ({"type": ["number", "null"]}, rng.choice([None, -12.75])),
            ({"type": "boolean"}, rng.random() < 0.5),
            (CURRENCY, rng.choice(CURRENCY["enum"])),
            ({"enum": [1, 10, 100, "x", "xx", *"abcdefg"]}, rng.choice([10, 100, "xx"])),
            ({"type": "string", "format": "date"}, "2024-02-29"),
            ({}, rng.choice([1500, Free("any text"), [True, 250]])),
        ][kind]
    if kind == 9:
        schema, item = random_field(rng, depth + 1)
        return {"type": "array", "items": schema, **rng.choice([{}, {"minItems": 1}, {"maxItems": 9}])}, [
            item
        ] * 3
    return random_record(rng, depth + 1)


def random_record(rng, depth=0):
    keys = rng.sample(["note", "amount", "currency", "x", "when", "id", "level"], rng.randint(1, 4))
    fields, optional = (
        {key: random_field(rng, depth) for key in keys},
        [k for k in keys if rng.random() < 0.3],
    )
    schema = record(optional, **{key: schema for key, (schema, _) in fields.items()})
    schema |= rng.choice([{}, {"additionalProperties": False}, {"maxProperties": 5}])
    return schema, {key: Optional(value) if key in optional else value for key, (_, value) in fields.items()}


@pytest.mark.parametrize("seed", range(60))
def test_any_record_is_true_or_cut_off(compiler, seed):
    schemas, rng = pytest.importorskip("tests.schemas"), random.Random(seed)  # which needs jsonschema
    schema, wanted = random_record(rng)
    machine = compiler.compile(GuidedDecodingParams(json=schema, key_order=rng.choice(["schema", "any"])))
    script, is_valid = Script([wanted], indent=rng.choice([None, None, 2])), schemas.oracle(schema)
    for text in completed(at_every_budget(machine, script, step=1 + len(script.text) // 15)):
        assert is_valid(text)
        assert is_true(json.loads(text), wanted), text


@pytest.mark.parametrize("careful", [False, True])
@pytest.mark.parametrize("options", [{}, {"whitespace_pattern": r"\s*"}, {"key_order": "any"}])
def test_padding_gives_way_before_content(compiler, careful, options):
    wanted = PAID | {"note": Free("anvils")}
    machine = compiler.compile(GuidedDecodingParams(json=PAYMENT, **options))
    plain = len(play(Runtime(SMALL), machine, Script([wanted]), 1000).tokens)
    outcomes = at_every_budget(machine, Script([wanted], indent=40), careful, plain + 24 * careful)
    assert [json.loads(outcome.text) for outcome in outcomes] == [wanted] * len(outcomes)
    assert len(outcomes) > 8


@pytest.mark.parametrize("careful", [False, True])
@pytest.mark.parametrize("whitespace", [None, r"(\n   )?", r"\r\n +"])
def test_whitespace_that_has_begun_can_always_be_finished(compiler, careful, whitespace):
    schema = record(note={"type": "array", "items": {}, "uniqueItems": False}, tags=record(amount=INTEGER))
    machine = compiler.compile(GuidedDecodingParams(json=schema, whitespace_pattern=whitespace))
    runtime, rng, blanks = Runtime(SMALL), random.Random(0), set(b" \r\n")
    for max_tokens in range(70, 110, 4):
        slot = runtime.add(machine, max_tokens=max_tokens, careful=careful)
        for _ in range(max_tokens):
            tokens = allowed(runtime, slot)
            runtime.advance([slot], [rng.choice(sorted(tokens & blanks or tokens))])
        assert careful or runtime.is_accepting(slot)


@pytest.mark.parametrize("careful", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_the_tables_of_any_record_give_way_as_the_cpu_does(compiler, seed, careful):
    rng = random.Random(seed)
    schema, wanted = random_record(rng)
    machine = compiler.compile(GuidedDecodingParams(json=schema))
    script, tables = Script([wanted], indent=rng.choice([None, 2])), tables_of(machine, careful)
    assert isinstance(tables, Tables)
    for max_tokens in (tables.shortest + 2, tables.shortest + 15):
        tokens = play(Runtime(SMALL), machine, script, max_tokens, careful).tokens
        for mask, expected, _ in compare_with_the_cpu(machine, tables, max_tokens, seed, tokens, careful):
            assert mask == expected


def test_a_bitmask_host_has_the_runtimes_masks(compiler):
    machine, runtime = compiler.compile(GuidedDecodingParams(json=PAYMENT)), Runtime(SMALL)
    careful, bits = compiled_of(machine).finishing(True), np.empty((SMALL.size + 31) // 32, np.int32)
    for max_tokens in (5, 40, 60):
        ours = SlotTable().add(careful.automaton_to_start(), careful.check_budget(max_tokens))
        theirs = runtime.add(machine, max_tokens=max_tokens, careful=True)
        for token in play(runtime, machine, Script([PAID], indent=2), max_tokens).tokens:
            ours.fill_bitmask(bits)
            assert bits_set(bits) == allowed(runtime, theirs)
            assert ours.accept([token]) == 1
            runtime.advance([theirs], [token])


def test_a_saved_machine_finishes_in_either_mode(compiler, tmp_path):
    machine, vocabulary = compiler.compile(GuidedDecodingParams(json=PAYMENT)), copy.copy(SMALL)
    machine.save(tmp_path / "machine")
    loaded = Machine.load(tmp_path / "machine", vocabulary)
    for careful in (False, True):
        expected = play(Runtime(SMALL), machine, Script([PAID]), 60, careful)
        assert play(Runtime(vocabulary), loaded, Script([PAID]), 60, careful) == expected
        assert tables_of(loaded, careful).states.tolist() == tables_of(machine, careful).states.tolist()


@pytest.mark.parametrize("backend", ["torch", STREAMED, RESIDENT])
def test_every_backend_has_the_cpus_masks(compiler, backend):
    row = record(["paid"], currency=CURRENCY, amount=INTEGER, paid={"type": "boolean"})
    schema = {
        "$defs": {"row": row},
        **record(a={"$ref": "#/$defs/row"}, b={"items": {"$ref": "#/$defs/row"}}),
    }
    item = {"currency": "GBP", "amount": 1200}
    requests = [
        (GuidedDecodingParams(json=PAYMENT), Script([PAID], indent=2), 33),
        (GuidedDecodingParams(json=schema), Script([{"a": item, "b": [item] * 2}], indent=2), 40),
        (GuidedDecodingParams(json_object=True), Script([{"a": [[12], STORY], "b": Optional(1)}]), 18),
    ]
    runtimes = Runtime(SMALL), make_runtime(backend, SMALL)
    slots = [
        [it.add(compiler.compile(params), max_tokens=most, careful=True) for params, _, most in requests]
        for it in runtimes
    ]
    assert all(runtimes[1].is_resident(slot) == (backend == "resident") for slot in slots[1])
    places = [0] * len(requests)
    for _ in range(33):
        rows, ways = zip(
            *(it[1].logits(at, SMALL) for it, at in zip(requests, places, strict=True)), strict=True
        )
        expected, found = (shaped(it, torch.cat(rows), own) for it, own in zip(runtimes, slots, strict=True))
        assert torch.equal(found, expected)
        tokens = expected.argmax(1).tolist()
        places = [way.get(token, (0, at))[1] for way, token, at in zip(ways, tokens, places, strict=True)]
        for runtime, own in zip(runtimes, slots, strict=True):
            runtime.advance(own, tokens)
    expected, found = (list(map(it.steered_at, own)) for it, own in zip(runtimes, slots, strict=True))
    assert found == expected
    assert None not in found


@pytest.mark.parametrize("longest", [1, 3, 30, 200])
@pytest.mark.parametrize("pattern", [None, "[ \n]{0,90}"])
def test_the_usual_blank_is_no_padding_however_short_the_tokens_or_long_the_gaps(longest, pattern):
    longer = [token for token in (b' "', b'": ', b"x" * longest) if 1 < len(token) <= longest]
    vocabulary = Vocabulary([*(bytes([byte]) for byte in range(256)), None, *longer], [256])
    params = GuidedDecodingParams(json=record(a=INTEGER, b=INTEGER), whitespace_pattern=pattern)
    machine, text = Compiler(vocabulary).compile(params), b'{"a": 1, "b": 2}'
    runtime = Runtime(vocabulary)
    slot = runtime.add(machine, max_tokens=len(text) + 1)
    for length, byte in enumerate(text):
        mask = allowed(runtime, slot)
        assert byte in mask
        assert not text[:length].endswith(b" ") or ord(" ") not in mask
        runtime.advance([slot], [byte])
    tables = tables_of(machine)
    for seed in range(4):
        for mask, expected, _ in compare_with_the_cpu(machine, tables, 20, seed, text[: 4 * seed]):
            assert mask == expected
