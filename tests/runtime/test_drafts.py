"""Drafts are allowed, are split as the tokenizer would, hold no free text, and change no sequence."""

import ctypes
import json
import random
import string
import struct

import pytest
import torch

import guiderail
from benchmarks.drafts import LAYOUTS, Tally, replay
from guiderail import Compiler, GuidedDecodingParams, Limits, Runtime, Vocabulary, call_tools, think_then
from guiderail.compile.machine import compiled_of
from guiderail.fsm.native.layout import layout as layout_of
from guiderail.limits import MOST_HABITS
from guiderail.runtime.drafts import Drafter
from guiderail.runtime.drafts.learner import Learner
from guiderail.runtime.slots import SlotTable
from tests.runtime.backends import BACKENDS, finite, make_runtime, shaped
from tests.runtime.test_backends import CONSTRAINTS, PROCESSORS, PROMPT, VOCABULARY
from tests.runtime.test_careful import CURRENCY, INTEGER, PAYMENT, TEXT, random_record, record
from tests.vocabularies import llama3_encoding

EOS = VOCABULARY.eos_token_ids[0]
ORDER = record(
    ["gift_message", "coupon"],
    customer=record(full_name=TEXT, is_member={"type": "boolean"}),
    gift_message=TEXT,
    items={"type": "array", "items": record(description=TEXT, quantity=INTEGER)},
    coupon={"type": ["string", "null"]},
    currency=CURRENCY,
)


def order(name="Ada Lovelace", thing="anvil", quantity=1200):
    items = [{"description": thing, "quantity": quantity}] * 2
    customer = {"full_name": name, "is_member": False}
    return {"customer": customer, "items": items, "coupon": None, "currency": "Swiss francs"}


@pytest.fixture(scope="module")
def small():
    return Compiler(VOCABULARY)


@pytest.fixture(scope="module")
def large(llama3):
    """Without the tokenizer's `encode`."""
    return Compiler(llama3)


def encoded(text):
    return llama3_encoding().encode(text, allowed_special="all")


def replayed(runtime, machine, text, tokens=None):
    tally, tokens = Tally(), [*(tokens or encoded(text)), *runtime.vocabulary.eos_token_ids[:1]]
    replay(runtime, machine, tokens, tally, Runtime.draft_tokens)
    return tally


def drafted(runtime, machine, prefix, **options):
    """The texts of the drafts after a prefix."""
    slot, tokens = runtime.add(machine), encoded(prefix)
    runtime.advance([slot] * len(tokens), tokens)
    drafts = runtime.draft_tokens(slot, **options)
    runtime.remove(slot)
    return [llama3_encoding().decode([token]) for token in drafts]


def taught(runtime, machine, *texts):
    """Commit texts without ever asking for drafts."""
    for tokens in map(encoded, texts):
        slot = runtime.add(machine)
        runtime.advance([slot] * len(tokens), tokens)
        runtime.remove(slot)
    return runtime


def wander(runtime, slot, rng, steps):
    """Check each draft against the masks, then take a few of them and a random token. Count the drafts."""
    count = 0
    for _ in range(steps):
        most = rng.randrange(10)
        drafts = runtime.draft_tokens(slot, most, least_chance=rng.choice([0, 0, 0.4]))
        rows = shaped(runtime, torch.zeros(1 + len(drafts), VOCABULARY.size), [slot], draft_tokens=[drafts])
        assert len(drafts) <= most
        assert EOS not in drafts
        assert all(token in finite(row) for token, row in zip(drafts, rows, strict=False))
        kept = rng.randint(0, len(drafts))
        token = rng.choice(sorted(finite(rows[kept])))
        runtime.advance([slot] * (kept + 1), [*drafts[:kept], token])
        count += len(drafts)
        if token == EOS:
            break
    return count


KINDS = CONSTRAINTS | {
    "choice": GuidedDecodingParams(choice=["name", "named", "tags é"]),
    "any order": GuidedDecodingParams(json=ORDER, key_order="any"),
    "no whitespace": GuidedDecodingParams(json=ORDER, disable_any_whitespace=True),
    "odd whitespace": GuidedDecodingParams(json=PAYMENT, whitespace_pattern=r"\r\n\t?"),
    "lazy nodes": GuidedDecodingParams(
        json=ORDER | {"dependentRequired": {"coupon": ["x"]}, "minProperties": 5}
    ),
    "lark": GuidedDecodingParams(grammar='start: ("select" NAME "from" NAME)+\nNAME: /[a-z]+/\n%ignore " "'),
    "tools": call_tools([{"name": "pay", "parameters": PAYMENT}, {"name": "ping"}]),
    "xml tools": call_tools([{"name": "pay", "parameters": PAYMENT}], style="qwen_3_coder"),
    "thought": think_then(GuidedDecodingParams(json=PAYMENT)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_drafts_are_allowed_in_order_under_any_budget(small, kind):
    machine, runtime, rng, count = small.compile(KINDS[kind]), Runtime(VOCABULARY), random.Random(0), 0
    least = compiled_of(machine).least_max_tokens
    for spare in (None, 0, 1, 3, 8, 30):
        for careful in (False, True):
            slot = runtime.add(machine, max_tokens=None if spare is None else least + spare, careful=careful)
            count += wander(runtime, slot, rng, 30)
            runtime.remove(slot)
    assert count > 0


@pytest.mark.parametrize("seed", range(20))
def test_drafts_are_allowed_in_any_record(small, seed):
    rng, runtime = random.Random(seed), Runtime(VOCABULARY)
    params = GuidedDecodingParams(json=random_record(rng)[0], key_order=rng.choice(["schema", "any"]))
    machine = small.compile(params)
    budgets = [compiled_of(machine).least_max_tokens + spare for spare in (2, 10, 100)]
    assert sum(wander(runtime, runtime.add(machine, max_tokens=most), rng, 30) for most in budgets) > 0


@pytest.mark.parametrize(
    "processors",
    [
        *PROCESSORS[:2],
        *PROCESSORS[4:],
        [guiderail.TriggerPhraseLogitsProcessor(None, "tags", "name", trigger_after=True)],
        [guiderail.MaxTimeLogitsProcessor(None, 0, boost_token_str="name")],
    ],
)
def test_drafts_are_allowed_beside_processors(small, processors):
    is_choice = isinstance(processors[0], guiderail.MultipleChoiceLogitsProcessor)
    params = None if is_choice else GuidedDecodingParams(regex="(name|tags)(name|tags|ab)*ab!*")
    machine, runtime, rng = small.compile(params, processors), Runtime(VOCABULARY), random.Random(0)
    assert sum(wander(runtime, runtime.add(machine, PROMPT, most), rng, 12) for most in range(6, 16)) > 0


def test_a_phrase_is_drafted_from_its_trigger_on(large, llama3):
    trigger = guiderail.TriggerPhraseLogitsProcessor(None, " be that as it may", ":", trigger_after=True)
    machine = large.compile(GuidedDecodingParams(regex="The answer is:[a-z ]*"), [trigger])
    assert "".join(drafted(Runtime(llama3), machine, "The", most=20)) == " answer is: be that as it may"


def test_a_narrowed_mask_bounds_the_drafts_too():
    compiler = Compiler(VOCABULARY, limits=Limits(step_work=1))
    machine = compiler.compile(GuidedDecodingParams(regex=r"(name(\w{1,9} ?){1,9}tags,)+"))
    runtime, rng = Runtime(VOCABULARY), random.Random(0)
    slot = runtime.add(machine)
    runtime.draft_tokens(slot)
    assert not runtime.hit_limit(slot)
    wander(runtime, slot, rng, 20)
    assert runtime.hit_limit(slot)


@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_every_backend_gives_the_same_drafts(small, backend):
    machine, found = small.compile(GuidedDecodingParams(json=PAYMENT)), []
    for runtime in Runtime(VOCABULARY), make_runtime(backend, VOCABULARY):
        slot = runtime.add(machine, max_tokens=60)
        runtime.advance([slot] * 12, torch.tensor(list(b'{"note":"a",'), device=runtime.device))
        found.append(runtime.draft_tokens(slot, 20))
    assert found[0] == found[1]
    assert VOCABULARY.decode(found[0]) == b'"amount":'


def test_asking_for_drafts_changes_no_sequence(small):
    trigger = guiderail.TriggerPhraseLogitsProcessor(None, "tags", "a", trigger_after=True, trigger_count=2)
    machines = [small.compile(KINDS["open object"], [trigger]), small.compile(KINDS["lazy nodes"])]
    asked, plain = runtimes = Runtime(VOCABULARY), Runtime(VOCABULARY)
    slots, same = ([runtime.add(it, max_tokens=150) for it in machines] for runtime in runtimes)
    generator = torch.Generator().manual_seed(0)
    for _ in range(150):
        logits = torch.randn(2, VOCABULARY.size, generator=generator)
        expected = shaped(plain, logits, same)
        assert torch.equal(shaped(asked, logits, slots), expected)
        for slot in slots:
            assert asked.draft_tokens(slot) == asked.draft_tokens(slot)
        for runtime in runtimes:
            runtime.advance(slots, expected.argmax(1))
    assert list(map(asked.steered_at, slots)) == list(map(plain.steered_at, same))


@pytest.mark.parametrize(
    ("constraint", "prefix", "expected"),
    [
        ({"json": ORDER}, "", '{"|customer|":| {"|full|_name|":| "'),
        ({"json": ORDER}, '{"customer":{"full_name":"A","', 'is|_member|":'),
        ({"json": ORDER}, '{\n    "customer":', ' {\n|       | "|full|_name|":| "'),
        ({"json": ORDER}, '{\n\t"customer":', ' {\n|\t|\t|"|full|_name|":| "'),
        ({"json": ORDER, "key_order": "any"}, '{"customer": {"full_name": "A",', ' "|is|_member|":'),
        ({"json": PAYMENT}, '{"note": "a",', ' "|amount|":| '),
        ({"json": PAYMENT}, '{"note": "a", "amount": 12', ',| "|currency|":| "'),
        ({"json": PAYMENT}, '{"note": "a", "amount": 125', ""),
        ({"json": PAYMENT}, '{"note": "a', ""),
        ({"json": PAYMENT}, '{"note": "a", "amount": 1, "currency": "Sw', 'iss| franc|s|"}'),
        ({"json": {"format": "date", "type": "string"}}, '"2024', "-"),
        ({"json": {"maxLength": 2, "type": "string"}}, '"GB', '"'),
        ({"json": {"additionalProperties": TEXT}}, '{"', ""),
        ({"regex": r"Name: [a-z]+, aged \d+"}, "Name: ada,", " aged| "),
        ({"choice": ["not known", "not at all", "yes"]}, "not at", " all"),
        ({"choice": list(string.ascii_lowercase)}, "", ""),
        ({"grammar": 'root ::= "SELECT " [a-z]+ " FROM users"'}, "SELECT id FROM", " users"),
    ],
)
def test_a_new_runtime_drafts_what_is_likely_as_the_tokenizer_splits_it(large, constraint, prefix, expected):
    machine = large.compile(GuidedDecodingParams(**constraint))
    found = drafted(Runtime(large.vocabulary), machine, prefix, least_chance=0.6)
    assert "|".join(found) == expected


def test_a_special_token_is_drafted_by_its_id(large):
    params = call_tools([{"name": "pay", "parameters": PAYMENT}], begin="<|python_tag|>", end="")
    found = drafted(Runtime(large.vocabulary), large.compile(params), "")
    assert found == ["<|python_tag|>", '{"', "name", '":', ' "', "pay", '",', ' "']


def test_rare_words_are_split_by_merges_and_not_by_longest_matches(large):
    words = ["numeroConteiner", "permiteMovimentacao", "x-amz-SdkVersion2", "größe_in_東京", "a  b\n\n  c"]
    for word in words:
        machine = large.compile(GuidedDecodingParams(choice=[word]))
        runtime = Runtime(large.vocabulary)
        assert runtime.draft_tokens(runtime.add(machine), 20) == encoded(word)


def test_the_tokenizers_own_encoder_splits_drafts():
    vocabulary = Vocabulary(
        [b"a", b"b", b"ab", b"abab", None], [4], encode=lambda text: [2] * (len(text) // 2)
    )
    runtime = Runtime(vocabulary)
    slot = runtime.add(Compiler(vocabulary).compile(GuidedDecodingParams(regex="abab")))
    assert runtime.draft_tokens(slot) == [2, 2]


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), {"indent": 4}, {"indent": "\t"}, {"indent": 0}])
@pytest.mark.parametrize("key_order", ["schema", "any"])
def test_layout_and_choices_are_learned_from_one_text(large, layout, key_order):
    machine, runtime = (
        large.compile(GuidedDecodingParams(json=ORDER, key_order=key_order)),
        Runtime(large.vocabulary),
    )
    first = replayed(runtime, machine, json.dumps(order(), **layout))
    second = replayed(runtime, machine, json.dumps(order("Bob", "saw", 7), **layout))
    assert first.tokens > 2 * first.calls
    assert second.tokens > 3 * second.calls
    assert second.accepted > 0.9 * second.drafted


def test_layout_is_carried_to_a_new_schema_and_each_text_keeps_its_own(large):
    runtime, payment = Runtime(large.vocabulary), large.compile(GuidedDecodingParams(json=PAYMENT))
    taught(runtime, large.compile(GuidedDecodingParams(json=ORDER)), *[json.dumps(order(), indent=4)] * 3)
    assert "".join(drafted(runtime, payment, "")) == '{\n    "note": "'
    assert "".join(drafted(runtime, payment, '{"note":"a","amount":12')) == ',"currency":"Swiss francs"}'


def test_the_line_breaks_of_an_xml_call_are_learned(large):
    machine = large.compile(call_tools([{"name": "pay", "parameters": PAYMENT}], style="qwen_3_coder"))
    values = {"note": "for the anvils", "amount": 12, "currency": "GBP"}
    members = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    text = f"<tool_call>\n<function=pay>\n{members}</function>\n</tool_call>"
    runtime = taught(Runtime(large.vocabulary), machine, text, text)
    drafts = drafted(runtime, machine, text.partition("12")[0] + "34", most=30, repeats=False)
    assert "".join(drafts).startswith("\n</parameter>\n<parameter=currency>\nGBP\n</parameter>\n")


def test_a_grammars_whitespace_is_layout_too(large):
    grammar = r"""
        root ::= "{" ws "\"size\"" ws ":" ws [0-9]+ ws "," ws "\"colour\"" ws ":" ws ("true" | "false") ws "}"
        ws ::= [ \t\n]*
    """
    machine, runtime = large.compile(GuidedDecodingParams(grammar=grammar)), Runtime(large.vocabulary)
    taught(runtime, machine, *[json.dumps({"size": 1, "colour": False}, indent=2)] * 2)
    assert "".join(drafted(runtime, machine, '{\n  "size": 25,\n', most=12)) == '  "colour": false\n}'


def test_choices_are_learned_from_slots_that_are_still_there_but_not_from_what_was_rolled_back(large):
    machine = large.compile(GuidedDecodingParams(regex="(positive|negative|neutral) review"))
    runtime = Runtime(large.vocabulary)
    slots = [runtime.add(machine) for _ in range(5)]
    for slot, word in zip(slots, ["neutral", "positive", "positive", "positive"], strict=False):
        runtime.advance([slot], encoded(word))
    for slot in slots[1:4]:
        runtime.rollback(slot, 1)
    assert runtime.draft_tokens(slots[4]) == encoded("neutral review")
    assert runtime.draft_tokens(runtime.fork(slots[0])) == encoded(" review")


def test_a_habit_gives_way_to_a_new_one_and_belongs_to_its_runtime(large):
    machine = large.compile(GuidedDecodingParams(choice=["red", "green", "blue", "pink"]))
    runtime = taught(Runtime(large.vocabulary), machine, *["green"] * 200, *["pink"] * 30)
    assert drafted(runtime, machine, "") == ["pink"]
    assert drafted(Runtime(large.vocabulary), machine, "", least_chance=0.6) == []


def test_forks_and_rollbacks_keep_their_own_layout(large):
    machine, runtime = large.compile(GuidedDecodingParams(json=ORDER)), Runtime(large.vocabulary)
    slot, tokens = runtime.add(machine), encoded('{\n   "customer": {\n      "full_name": "A",\n')
    seen = []
    for token in tokens:
        runtime.advance([slot], [token])
        seen.append(runtime.draft_tokens(slot, 2))
    twin = runtime.fork(slot)
    runtime.rollback(slot, len(tokens) - 6)
    assert runtime.draft_tokens(slot, 2) == seen[5] == runtime.draft_tokens(twin, 2) == tokens[6:8]


def tokens_read(runtime, slot):
    """The tokens that one call for drafts reads. It lists them in `Learner.unread`, which we blank first."""
    fields, _ = layout_of(Learner)
    header = (ctypes.c_int64 * 3).from_address(runtime._drafter.data + fields["unread"].offset)
    address, _, capacity = header  # of a `VecHeader`
    ctypes.memset(address, 0, capacity)
    assert runtime.draft_tokens(slot, repeats=False)
    address, _, capacity = header
    return sum(step != 0 for step, _ in struct.iter_unpack("2i", ctypes.string_at(address, capacity)))


@pytest.mark.parametrize("words", [2, 1000])
def test_drafts_after_a_rollback_cost_no_more_in_a_long_text(small, words):
    machine, runtime = small.compile(GuidedDecodingParams(regex="((name|tags),)*")), Runtime(VOCABULARY)
    slot, tokens = runtime.add(machine), list(b"name," * words + b"n")
    runtime.advance([slot] * len(tokens), tokens)
    runtime.draft_tokens(slot)
    for again in b"t", b"name,t", b"n":
        runtime.rollback(slot, 1)
        runtime.advance([slot] * len(again), again)
        assert tokens_read(runtime, slot) == len(again)


def test_a_loop_that_steps_one_slot_at_a_time_does_not_visit_the_batch_for_each(small, monkeypatch):
    machine, runtime = small.compile(GuidedDecodingParams(regex="(name|tags)*")), Runtime(VOCABULARY)
    slots, visited, learn = [runtime.add(machine) for _ in range(50)], [], Drafter.learn
    monkeypatch.setattr(Drafter, "learn", lambda self, own: visited.extend(own) or learn(self, own))
    for slot in slots:
        runtime.advance([slot, None], b"tt")
        assert VOCABULARY.decode(runtime.draft_tokens(slot)).startswith(b"ags")
    assert len(visited) <= len(slots)


UUID = '"aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa"'
SECRETS = [
    ({"json": ORDER}, [json.dumps(order()), json.dumps(order("", "a, b: [c] {d} and much more", 1))]),
    ({"json_object": True}, ['{"password": "hunter2", "pin": 1234}', '{"a": "", "bcd": -7.5}']),
    ({"json": {"type": "string", "format": "uuid"}}, [UUID, UUID.replace("a", "7")]),
    ({"json": {"type": "integer", "minimum": 0, "maximum": 120}}, ["118", "7"]),
    ({"regex": "DNA: [ACGT]{4,}!"}, ["DNA: GATTACA!", "DNA: CCCC!"]),
    ({"regex": r"PIN (0|1|2)\d\d"}, ["PIN 007", "PIN 255"]),
    ({"grammar": 'start: "name" NAME ";"\nNAME: /[a-z]+/\n%ignore " "'}, ["name ada;", "name lovelace;"]),
]  # fmt: skip


@pytest.mark.parametrize(("constraint", "texts"), SECRETS)
def test_drafts_show_neither_earlier_free_text_nor_its_length(large, constraint, texts):
    machine, found = large.compile(GuidedDecodingParams(**constraint)), []
    for secret in texts:
        runtime = taught(Runtime(large.vocabulary), machine, *[secret] * 20)
        found.append([])
        for tokens in map(encoded, texts):
            slot = runtime.add(machine)
            for token in tokens:
                found[-1] += [
                    runtime.draft_tokens(slot, 30, least_chance=tenths / 10) for tenths in range(10)
                ]
                runtime.advance([slot], [token])
    assert found[0] == found[1]


def test_a_slot_repeats_its_own_free_text_and_no_other_slots(large):
    machine, runtime = large.compile(GuidedDecodingParams(json_object=True)), Runtime(large.vocabulary)
    item, start = '{"city": "Newcastle upon Tyne", "id": 1}', '{"city": "Newcastle'
    prefix = f'{{"places": [{item}, {item}, {start}'
    assert "".join(drafted(runtime, machine, prefix)).startswith(' upon Tyne", "id":')
    assert drafted(runtime, machine, prefix, repeats=False) == []
    assert drafted(runtime, machine, f'{{"places": [{start}', least_chance=0) == []


def test_after_a_repeated_value_the_schema_says_what_follows(large):
    machine = large.compile(GuidedDecodingParams(json=record(home=TEXT, work=TEXT, school=TEXT, shop=TEXT)))
    place = '"a long way from Newcastle upon Tyne"'
    prefix = f'{{"home": {place}, "work": {place}, "school": "a long way from Newcastle upon'
    assert "".join(drafted(Runtime(large.vocabulary), machine, prefix)).startswith(' Tyne", "shop": "')


def test_what_is_learned_is_bounded(small):
    table, rng, sizes = SlotTable(), random.Random(0), []
    drafter = Drafter(table)
    for _ in range(3 * MOST_HABITS // 2000):
        words = ["".join(rng.choices("ab", k=2)) + "|" + "".join(rng.choices("cd", k=2)) for _ in range(1000)]
        machine = small.compile(GuidedDecodingParams(regex="".join(f"({pair})" for pair in words)))
        slot = table.add(compiled_of(machine).automaton)
        assert slot.accept(list("".join(pair[:2] for pair in words).encode())) == 2000
        drafter.learn([slot])
        sizes.append(drafter.nbytes)
    assert min(sizes[len(sizes) // 2 :]) < 500_000 < max(sizes) < 4_000_000


def test_a_bitmask_host_drafts_from_its_own_table(large):
    automaton, table = compiled_of(large.compile(GuidedDecodingParams(json=PAYMENT))).automaton, SlotTable()
    drafter, slots = Drafter(table), [table.add(automaton), table.add(automaton, 100), table.add(automaton)]
    slots[0].accept(encoded('{"note":"a","amount":5,"currency":"GBP"}'))
    slots[1].accept(encoded('{"note":"b","amount":6'))
    drafter.learn(slots)
    drafts = [drafter.draft(slot, 5) for slot in slots]
    assert drafts == [[], encoded(',"currency":"GBP"}'), encoded('{"note":"')]


def test_no_drafts_follow_the_end_a_wrong_token_or_free_generation(small):
    runtime, machine = Runtime(VOCABULARY), small.compile(GuidedDecodingParams(regex="ab(name)?"))
    ended, wrong, free = runtime.add(machine), runtime.add(machine), runtime.add(small.compile())
    runtime.advance([ended, ended, ended, wrong], [*b"ab", EOS, *b"x"])
    assert [runtime.draft_tokens(slot, least_chance=0) for slot in (ended, wrong, free)] == [[], [], []]


def test_bad_arguments_are_refused(small):
    runtime = Runtime(VOCABULARY)
    slot = runtime.add(small.compile(GuidedDecodingParams(regex="(name){500}")))
    assert runtime.draft_tokens(slot, 0) == []
    assert 100 < len(runtime.draft_tokens(slot, 10**30)) <= 500
    with pytest.raises(ValueError, match="no slot 7"):
        runtime.draft_tokens(7)
    with pytest.raises(ValueError, match="most must be 0 or more"):
        runtime.draft_tokens(slot, -1)
    with pytest.raises(ValueError, match="least_chance must be between 0 and 1"):
        runtime.draft_tokens(slot, least_chance=float("nan"))
    with pytest.raises(TypeError, match="most must be an integer"):
        runtime.draft_tokens(slot, 2.5)
    with pytest.raises(TypeError, match="least_chance a number, not 8 and None"):
        runtime.draft_tokens(slot, least_chance=None)
    with pytest.raises(TypeError, match="least_chance a number"):
        runtime.draft_tokens(slot, least_chance="0.5")
