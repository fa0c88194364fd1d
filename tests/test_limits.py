"""Very large constraints work, and hostile ones are refused with a ConstraintError. Nothing here is timed."""

import json
import random

import pytest

from guiderail import DEAD, Compiler, ConstraintError, GuidedDecodingParams, Limits, Vocabulary
from tests.oracle import allowed_tokens, state_after

VOCABULARY = Vocabulary([*(bytes([byte]) for byte in range(256)), None], [256])
DEEP = 50_000


@pytest.fixture(scope="module")
def compiler():
    return Compiler(VOCABULARY)


def accepts(machine, text):
    return machine.is_accepting(state_after(machine, text.encode()))


def test_a_hundred_thousand_choices(compiler):
    machine = compiler.compile(GuidedDecodingParams(choice=[f"item {i}" for i in range(100_000)]))
    assert allowed_tokens(machine, state_after(machine, b"item 9999")) == {*b"0123456789", 256}
    assert state_after(machine, b"item 100000") is DEAD


def test_an_exponential_regex(compiler):
    machine = compiler.compile(GuidedDecodingParams(regex="[ab]*a[ab]{40}"))
    text = "".join(random.Random(0).choices("ab", k=2000))
    assert accepts(machine, text + "a" + "b" * 40)
    assert not accepts(machine, text + "b" + "a" * 40)


def test_deep_text_costs_no_stack(compiler):
    machine = compiler.compile(GuidedDecodingParams(json=True))
    state = state_after(machine, b"[" * DEEP)
    assert state[0].tokens_to_finish(state[1]) == DEEP
    assert accepts(machine, "[" * DEEP + "]" * DEEP)


def nested_dict():
    schema = True
    for _ in range(DEEP):
        schema = {"items": schema}
    return schema


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"json": nested_dict()},
        lambda: {"json": '{"items":' * DEEP + "true" + "}" * DEEP},
        lambda: {"regex": "(" * DEEP + "a" + ")" * DEEP},
        lambda: {"grammar": "root ::= " + "(" * DEEP + '"a"' + ")" * DEEP},
        lambda: {"grammar": "start: " + "(" * DEEP + '"a"' + ")" * DEEP},
        lambda: {"structural_tag": '{"format":' * DEEP + "true" + "}" * DEEP},
    ],
)
def test_endless_nesting_is_refused(compiler, make):
    with pytest.raises(ConstraintError, match=r"nest|deep"):
        compiler.compile(GuidedDecodingParams(**make()))


@pytest.mark.parametrize(
    ("limit", "constraint"),
    [
        ("product_terms", {"json": {"type": "string", "format": "uri", "pattern": "a.b"}}),
        ("assertion_steps", {"regex": r"(?=.*a)(?=.*b)\w{8,20}"}),
        ("schema_steps", {"json": {"oneOf": [{"required": [key]} for key in "abcdefg"]}}),
    ],
)
def test_a_refusal_names_the_limit_that_a_caller_can_raise(compiler, limit, constraint):
    assert compiler.compile(GuidedDecodingParams(**constraint)).start is not DEAD
    with pytest.raises(ConstraintError, match=f"Limits.{limit}"):
        Compiler(VOCABULARY, limits=Limits(**{limit: 50})).compile(GuidedDecodingParams(**constraint))


def test_the_cache_of_machines_is_bounded():
    compiler = Compiler(VOCABULARY, limits=Limits(cached_machines=2))
    first, second, third = (GuidedDecodingParams(json=json.dumps({"const": i})) for i in range(3))
    kept, dropped = compiler.compile(first), compiler.compile(second)
    assert compiler.compile(first) is kept
    compiler.compile(third)
    assert compiler.compile(first) is kept
    assert compiler.compile(second) is not dropped


def test_a_limit_must_be_a_count():
    with pytest.raises(ValueError, match=r"Limits\.shared_bytes must be a whole number"):
        Limits(shared_bytes=-1)
