import contextlib
import gc
import pickle
import random
import re
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from guiderail import DEAD, Compiler, ConstraintError, GuidedDecodingParams, Limits, Vocabulary
from tests.oracle import allowed_tokens, state_after
from tests.vocabularies import llama3_vocabulary

TOKENS = [
    *(bytes([byte]) for byte in range(256)),
    None,
    None,
    None,
    b"yes",
    b"ye",
    b"es",
    b"s!",
    b"ab",
    b"ba",
]
EOS, SECOND_EOS, SPECIAL, YES, YE, ES = range(256, 262)
VOCABULARY = Vocabulary(TOKENS, [EOS, SECOND_EOS], {"<s>": SPECIAL})


@pytest.fixture(scope="module")
def compiler():
    return Compiler(VOCABULARY)


@pytest.fixture
def yes_or_no(compiler):
    return compiler.compile(GuidedDecodingParams(choice=["yes", "no"]))


def test_every_tokenization_and_every_eos_is_allowed(yes_or_no):
    assert allowed_tokens(yes_or_no, yes_or_no.start) == {ord("y"), ord("n"), YES, YE}
    for tokens in ([YES], [YE, ord("s")], [ord("y"), ES], b"yes"):
        state = state_after(yes_or_no, tokens)
        assert allowed_tokens(yes_or_no, state) == {EOS, SECOND_EOS}
        assert yes_or_no.is_accepting(yes_or_no.advance(state, SECOND_EOS))


def test_states_are_values_and_dead_allows_nothing(yes_or_no):
    assert {state_after(yes_or_no, [YE]), state_after(yes_or_no, b"ye")} == {state_after(yes_or_no, [YE])}
    for token in (ord("x"), EOS, SPECIAL):
        assert yes_or_no.advance(yes_or_no.start, token) is DEAD
    assert allowed_tokens(yes_or_no, DEAD) == set()
    assert yes_or_no.advance(DEAD, YES) is DEAD
    assert not yes_or_no.is_accepting(DEAD)
    assert yes_or_no.forced_tokens(DEAD) == []
    assert pickle.loads(pickle.dumps(DEAD)) is DEAD


def test_the_empty_text_can_be_the_only_one(compiler):
    machine = compiler.compile(GuidedDecodingParams(choice=[""]))
    assert allowed_tokens(machine, machine.start) == {EOS, SECOND_EOS}


def test_a_stop_token_is_an_end_and_never_text(compiler):
    machine = compiler.compile(GuidedDecodingParams(regex="(yes)+"), stop_token_ids=[YES])
    assert allowed_tokens(machine, machine.start) == {ord("y"), YE}
    assert allowed_tokens(machine, state_after(machine, b"yes")) == {ord("y"), YE, YES, EOS, SECOND_EOS}
    with pytest.raises(ConstraintError, match=r"unsatisfiable.* stop tokens \[10\]"):
        compiler.compile(GuidedDecodingParams(regex="a\nb"), stop_token_ids=[ord("\n")])


def test_without_a_constraint_everything_is_allowed(compiler):
    machine = compiler.compile()
    assert allowed_tokens(machine, state_after(machine, [0xFF, SPECIAL, YES])) == set(range(len(TOKENS)))


def test_callers_mistakes_are_named(compiler, yes_or_no):
    other = compiler.compile(GuidedDecodingParams(regex="a"))
    for token in (-1, len(TOKENS), 2**70, 2**32 + YES):
        with pytest.raises(ValueError, match="outside the vocabulary"):
            yes_or_no.advance(yes_or_no.start, token)
    with pytest.raises(TypeError):
        yes_or_no.advance(yes_or_no.start, 1.5)
    for state in (other.start, 2, None, (1, 2)):
        with pytest.raises(ValueError, match="not a state of this machine"):
            yes_or_no.advance(state, YES)
        with pytest.raises(ValueError, match="not a state of this machine"):
            allowed_tokens(yes_or_no, state)
    for out in (np.zeros(8, np.int32), np.zeros(9, np.int64), np.zeros((1, 9), np.int32), [0] * 9):
        with pytest.raises(ValueError, match=r"out must be a numpy int32\[9\]"):
            yes_or_no.fill_bitmask(yes_or_no.start, out)
    with pytest.raises(ValueError, match="read-only"):
        yes_or_no.fill_bitmask(yes_or_no.start, np.frombuffer(bytes(36), np.int32))


def test_a_strided_buffer_is_filled_in_place(yes_or_no):
    both = np.zeros((9, 2), np.int32)
    yes_or_no.fill_bitmask(yes_or_no.start, both[:, 1])
    assert both[8].tolist() == [0, 1 << YES - 256 | 1 << YE - 256]


@pytest.mark.parametrize(
    ("pattern", "written", "forced"),
    [
        ("yes", b"", [YES]),
        ("yes[.?]", b"", [YES]),
        ("yes[.!]", b"", []),
        ("nyes!?", b"", [ord("n")]),
        ("y?", b"", []),
    ],
)
def test_forced_tokens_stop_short_of_a_possible_merge(compiler, pattern, written, forced):
    machine = compiler.compile(GuidedDecodingParams(regex=pattern))
    assert machine.forced_tokens(state_after(machine, written)) == forced


def test_forced_tokens_are_the_tokenizers_own(smollm_tokenizer):
    text = "The unbelievably long-winded answer is Zürich"
    machine = Compiler(Vocabulary.from_tokenizer(smollm_tokenizer)).compile(
        GuidedDecodingParams(choice=[text])
    )
    assert machine.forced_tokens(machine.start) == smollm_tokenizer.encode(text)


def test_a_machine_that_has_grown_starts_afresh_and_old_states_live_on():
    compiler = Compiler(VOCABULARY, limits=Limits(machine_bytes=10_000, shared_bytes=1_000_000))
    pattern, chance = "[ab]*a[ab]{40}", random.Random(0)
    machine = compiler.compile(GuidedDecodingParams(regex=pattern))
    kept = state_after(machine, b"a" * 40)
    for _ in range(100):
        text = "".join(chance.choices("ab", k=100))
        assert machine.is_accepting(state_after(machine, text.encode())) == bool(re.fullmatch(pattern, text))
    assert machine.is_accepting(machine.advance(kept, ord("b")))
    assert machine.start[0] is not kept[0]


def test_shared_tables_that_start_afresh_give_the_masks_of_a_new_compiler():
    vocabulary, chance = llama3_vocabulary(), random.Random(0)
    renewing, steady = Compiler(vocabulary, limits=Limits(shared_bytes=0)), Compiler(vocabulary)
    lexicons = set()
    for constraint in (
        {"json": {"items": {"type": "string", "maxLength": 30}, "type": "array", "minItems": 9}},
        {"regex": r"( [a-z]{1,12}){9}.{40}"},
        {"regex": r"[\w ]{90}\. [0-9]+"},
    ):
        machines = [compiler.compile(GuidedDecodingParams(**constraint)) for compiler in (renewing, steady)]
        states = [machine.start for machine in machines]
        lexicons.add(states[0][0].lexicon)
        for _ in range(9):
            ours, expected = map(allowed_tokens, machines, states)
            assert ours == expected
            token = chance.choice(sorted(expected))
            states = [machine.advance(state, token) for machine, state in zip(machines, states, strict=True)]
    assert len(lexicons) == 3


@pytest.mark.parametrize(
    "constraint",
    [
        {"json": {"oneOf": [{"pattern": "^a", "maxLength": 3}, {"multipleOf": 7, "items": {"$ref": "#"}}]}},
        {"json": {"type": "array", "items": {"type": "string"}, "uniqueItems": True}},
        {"json": {"properties": {"a": {"format": "date"}, "b": {}}}, "key_order": "any"},
        {"regex": "(?!ab)[ab]+"},
        {"grammar": 'root ::= "a" root "b" | [ab]+'},
        {"grammar": 'start: "a" start "b" | /[ab]+/'},
        {"structural_tag": {"structures": [{"begin": "<a>", "schema": {}, "end": "b"}], "triggers": ["<a"]}},
    ],
)
def test_full_shared_tables_are_freed_without_the_garbage_collector(constraint):
    bytewise = Vocabulary([*(bytes([byte]) for byte in range(256)), None], [256])
    compiler = Compiler(bytewise, limits=Limits(shared_bytes=0))
    gc.disable()
    try:
        lexicon = weakref.ref(compiler.compile(GuidedDecodingParams(**constraint)).start[0].lexicon)
        compiler.compile(GuidedDecodingParams(regex="b"))
        assert lexicon() is None
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:these keywords")
@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize(
    "schema", [{"pattern": r"(a)\1"}, {"allOf": [{"pattern": "a[ab]{40}$"}, {"pattern": "b[ab]{40}$"}]}]
)
def test_a_refusal_does_not_keep_full_shared_tables(schema, lenient):
    bytewise = Vocabulary([*(bytes([byte]) for byte in range(256)), None], [256])
    compiler = Compiler(bytewise, limits=Limits(shared_bytes=0, product_terms=5000))
    lexicon = weakref.ref(compiler._cache.lexicon)
    gc.disable()
    try:
        with contextlib.suppress(ConstraintError):
            compiler.compile(GuidedDecodingParams(json=schema, lenient=lenient))
        assert lexicon() is not None
        compiler.compile(GuidedDecodingParams(regex="b"))
        assert lexicon() is None
    finally:
        gc.enable()


def test_asking_for_forced_tokens_does_not_keep_a_machine_from_starting_afresh():
    compiler = Compiler(VOCABULARY, limits=Limits(machine_bytes=10_000))
    machine, chance = compiler.compile(GuidedDecodingParams(regex="n[ab]*a[ab]{40}")), random.Random(0)
    first = machine.start
    for _ in range(20):
        state_after(machine, machine.forced_tokens(machine.start) + chance.choices(b"ab", k=100))
    assert machine.start != first


def test_threads_compile_and_step_at_once(compiler):
    keys = [f"k{i}" for i in range(8)]
    schema = {"properties": dict.fromkeys(keys, True), "required": keys, "type": "object"}

    def work(seed):
        shared = compiler.compile(GuidedDecodingParams(json=schema, key_order="any"))
        own = compiler.compile(GuidedDecodingParams(regex=f"[a-z]{{{seed}}}"))
        text = "{" + ",".join(f'"{key}":1' for key in random.Random(seed).sample(keys, 8)) + "}"
        return (
            shared.is_accepting(state_after(shared, text.encode()))
            and state_after(shared, text[:-8].encode() + b"}") is DEAD
            and own.is_accepting(state_after(own, b"a" * seed))
        )

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(work, range(200)))
    finally:
        sys.setswitchinterval(interval)


def test_the_import_loads_neither_torch_nor_transformers():
    code = "import sys, guiderail; print({'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
