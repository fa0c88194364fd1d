"""A step that is too long, an interrupt, a lack of memory, a copy and a fork: none gives a wrong answer."""

import contextlib
import copy
import json
import linecache
import os
import random
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest
import torch

from guiderail import DEAD, Compiler, ConstraintError, GuidedDecodingParams, GuiderailError, Limits, Runtime
from guiderail.compile.machine import compiled_of
from guiderail.engine.text import Speller
from guiderail.fsm.automaton import automaton
from guiderail.runtime.slots import SlotTable
from tests.oracle import allowed_tokens, state_after
from tests.schemas import EOS, accepts, allowed, vocabulary

MAPS = {
    "type": "array",
    "items": {"type": "object", "additionalProperties": {"type": "integer"}},
    "uniqueItems": True,
}
AMBIGUOUS = 'root ::= a\na ::= a b | "x" | "(" a ")"\nb ::= a a | "x"'
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it limits memory, or forks")


def test_a_mask_that_passes_the_limit_is_narrowed_with_a_warning(llama3):
    params = GuidedDecodingParams(regex="[^q]{3}q[a-p ]*")
    whole, narrow = (
        Compiler(llama3, limits=limits).compile(params) for limits in (None, Limits(step_work=3000))
    )
    with pytest.warns(UserWarning, match="Limits.step_work"):
        found = allowed_tokens(narrow, narrow.start)
    assert (
        {llama3.tokens.index(b"a"), llama3.tokens.index(b"\n")} < found < allowed_tokens(whole, whole.start)
    )


def test_a_narrowed_sequence_still_finishes_in_time_and_says_so(llama3, caplog):
    compiler, runtime = Compiler(llama3, limits=Limits(step_work=3000)), Runtime(llama3)
    machines = [compiler.compile(GuidedDecodingParams(regex=regex)) for regex in ("[^q]{30,}q", "ab")]
    slots, tokens = [runtime.add(machine, max_tokens=12) for machine in machines], []
    for step in range(12):
        logits = torch.rand(2, llama3.size, generator=torch.Generator().manual_seed(step))
        runtime.apply(logits, slots)
        tokens.append(logits.argmax(1).tolist())
        runtime.advance(slots, tokens[-1])
    text = llama3.decode([first for first, _ in tokens]).decode()
    assert (text.index("q"), tokens[-1][0] in llama3.eos_token_ids) == (len(text) - 1, True)
    assert len(text) > 30
    assert [(runtime.hit_limit(slot), runtime.is_accepting(slot)) for slot in slots] == [
        (True, True),
        (False, True),
    ]
    assert caplog.text.count("Limits.step_work") == 1


def test_a_token_that_passes_the_limit_fails_only_its_own_sequence(caplog):
    machine = ambiguous_machine()
    with pytest.raises(ConstraintError, match=r"Limits\.step_work"):
        state_after(machine, b"x" * 500)
    runtime = Runtime(vocabulary())
    long, short = runtime.add(machine), runtime.add(machine)
    runtime.advance([long] * 500 + [short] * 2, b"x" * 500 + b"(x")
    logits = torch.zeros(2, EOS + 1)
    runtime.apply(logits, [long, short])
    assert [bytes(row[:256].isfinite().nonzero()[:, 0].tolist()) for row in logits] == [b"", b"()x"]
    assert (runtime.hit_limit(long), runtime.is_accepting(long), runtime.hit_limit(short)) == (
        True,
        False,
        False,
    )
    assert "Limits.step_work" in caplog.text


def narrowed_after_a(llama3):
    """A machine whose second mask is narrowed if the first token is "a", and the ids of "a" and "b"."""
    compiler = Compiler(llama3, limits=Limits(step_work=3000))
    machine = compiler.compile(GuidedDecodingParams(regex="a[^q]{30,}q|bb"))
    return machine, llama3.tokens.index(b"a"), llama3.tokens.index(b"b")


def test_a_narrowed_draft_counts_only_if_it_is_taken(llama3):
    (machine, a, b), runtime = narrowed_after_a(llama3), Runtime(llama3)
    slots = [runtime.add(machine), runtime.add(machine)]
    runtime.apply(torch.zeros(4, llama3.size), slots, [[a], [a]])
    assert [runtime.hit_limit(slot) for slot in slots] == [False, False]
    runtime.advance(slots, [a, b])
    assert [runtime.hit_limit(slot) for slot in slots] == [True, False]


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_narrowed_mask_that_is_rolled_back_counts_only_if_it_is_reached_again(llama3, is_taken):
    machine, a, b = narrowed_after_a(llama3)
    slot = SlotTable().add(compiled_of(machine).automaton)
    slot.accept([a])
    slot.fill_bitmask(np.empty((llama3.size + 31) // 32, np.int32))
    slot.rollback(0)
    assert slot.hit_limit()
    slot.rollback(1)
    assert not slot.hit_limit()
    slot.accept([a if is_taken else b])
    assert slot.hit_limit() == is_taken


def ambiguous_machine():
    return Compiler(vocabulary(), limits=Limits(step_work=2000)).compile(
        GuidedDecodingParams(grammar=AMBIGUOUS)
    )


def test_a_failed_token_is_forgotten_at_a_rollback():
    slot = SlotTable().add(compiled_of(ambiguous_machine()).automaton)
    count = slot.accept(b"x" * 500)
    assert (count < 500, slot.hit_limit()) == (True, True)
    slot.rollback(count)
    assert not slot.hit_limit()


def test_a_stop_string_after_a_failed_step_is_no_error():
    speller, machine = Speller(vocabulary()), ambiguous_machine()
    assert [speller.accepts_prefix(machine, b"x" * 500, size, True) for size in (2, 499)] == [True, False]


def test_a_long_mask_returns_to_python_on_the_way(llama3, monkeypatch):
    branches = " | ".join(
        f'"(" [^{letter}{letter.upper()}e]* "{letter}" root' for letter in "abcdfghijklmnopqrst"
    )
    machine = Compiler(llama3).compile(
        GuidedDecodingParams(grammar=f'root ::= "." | "[" root "]" | {branches}')
    )
    state, results, fill = machine.advance(machine.start, llama3.tokens.index(b"(")), [], machine._fill
    monkeypatch.setattr(machine, "_fill", lambda *arguments: results.append(fill(*arguments)) or results[-1])
    assert llama3.tokens.index(b" and") in allowed_tokens(machine, state)
    assert len(results) > 1


@pytest.mark.parametrize("start", range(0, 12))
def test_an_interrupt_anywhere_in_a_step_leaves_no_wrong_machine(start):
    compiler, good = Compiler(vocabulary()), '[{"a": 1}, {"a": 2}]'
    for lines in range(start, 1500, 97):
        machine, left = compiler.compile(GuidedDecodingParams(json=MAPS | {"maxItems": 5 + lines})), lines

        def interrupt(frame, event, argument):
            nonlocal left
            left -= "guiderail" in frame.f_code.co_filename and frame.f_code.co_name not in (
                "__del__",
                "__exit__",
            )
            # A signal is not handled as a `with` ends, but a trace function is called there.
            if left == -1 and not linecache.getline(
                frame.f_code.co_filename, frame.f_lineno
            ).strip().startswith("with "):
                left -= 1
                raise KeyboardInterrupt
            return interrupt

        state, traced = machine.advance(machine.start, ord("[")), sys.gettrace()
        sys.settrace(interrupt)
        try:
            with contextlib.suppress(KeyboardInterrupt):
                accepts(machine, good)
        finally:
            sys.settrace(traced)
        with contextlib.suppress(GuiderailError):  # a state from before is right, or says that it is not
            for byte in good[1:].encode():
                state = machine.advance(state, byte)
            assert machine.is_accepting(state)
        assert [accepts(machine, text) for text in (good, '[{"a": 1}, {"a": 1}]', '[{"a" 1}]')] == [
            True,
            False,
            False,
        ]


OUT_OF_MEMORY = """
import json, random, resource, numpy, guiderail
from tests.schemas import accepts, vocabulary
compiler = guiderail.Compiler(vocabulary())
schema = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
params = guiderail.GuidedDecodingParams(json=schema)
machine, mask, chance = compiler.compile(params), numpy.zeros(9, numpy.int32), random.Random(0)
state, limits = machine.advance(machine.start, ord("[")), resource.getrlimit(resource.RLIMIT_AS)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (20 << 20), limits[1]))
try:
    while True:
        for byte in b'"%d",' % chance.getrandbits(60):
            machine.fill_bitmask(state, mask)
            state = machine.advance(state, byte)
except MemoryError:
    resource.setrlimit(resource.RLIMIT_AS, limits)
for again in (lambda: machine.fill_bitmask(state, mask), lambda: machine.advance(state, 34)):
    try:
        again()
    except MemoryError as error:
        print(error)
texts = '["a", "b"]', '["a", "a"]'
print([accepts(one, text) for one in (machine, compiler.compile(params)) for text in texts])
"""


@on_linux
def test_tables_that_ran_out_of_memory_are_never_used_again():
    Compiler(vocabulary())  # so that the kernels are in the cache
    root = os.path.dirname(os.path.dirname(__file__))
    done = subprocess.run([sys.executable, "-c", OUT_OF_MEMORY], cwd=root, capture_output=True, text=True)
    *errors, verdicts = done.stdout.splitlines() or [done.stderr]
    assert verdicts == "[True, False, True, False]"
    assert [error.endswith("start the text again") for error in errors] == [True, True]


def test_a_sequence_whose_tables_are_lost_fails_and_new_ones_go_on():
    compiler, runtime = Compiler(vocabulary()), Runtime(vocabulary())
    machine = compiler.compile(GuidedDecodingParams(regex="ab+"))
    old = runtime.add(machine)
    compiled_of(machine).automaton.lexicon.is_lost.value = 1
    new, logits = runtime.add(machine), torch.zeros(2, EOS + 1)
    runtime.apply(logits, [old, new])
    assert logits.isfinite().nonzero().tolist() == [[0, EOS], [1, ord("a")]]
    assert [runtime.hit_limit(old), runtime.hit_limit(new)] == [True, False]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_works_or_raises(duplicate):
    compiler = Compiler(vocabulary())
    params = GuidedDecodingParams(json=MAPS)
    machine = compiler.compile(params)
    state = state_after(machine, b'[{"a": 1}')
    assert allowed(machine, duplicate(state)) == allowed(machine, state)
    assert duplicate(DEAD) is DEAD
    for twin in (duplicate(machine), duplicate(compiler).compile(duplicate(params))):
        assert accepts(twin, '[{"a": 1}, {}]')
    with pytest.raises(TypeError, match="cannot be copied"):
        duplicate(Runtime(vocabulary()))


@on_linux
def test_a_child_that_is_forked_during_an_expansion_can_step():
    machine, is_inside = Compiler(vocabulary()).compile(GuidedDecodingParams(json=MAPS)), threading.Event()

    def hold():
        with automaton._expanding:
            is_inside.set()
            threading.Event().wait(0.2)

    thread = threading.Thread(target=hold)
    thread.start()
    is_inside.wait()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        child = os.fork()
    if child == 0:
        threading.Timer(30, os._exit, [2]).start()
        os._exit(int(not accepts(machine, '[{"a": 1}, {"b": 1}]')))
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_what_front_ends_remember_counts_toward_shared_bytes():
    compiler = Compiler(vocabulary(), limits=Limits(shared_bytes=1 << 20))
    comments = [random.Random(seed).randbytes(50_000).hex() for seed in range(30)]
    for make in (lambda c: {"regex": f"a(?#{c})"}, lambda c: {"json": {"type": "string", "format": c}}):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            lexicons = [compiler.compile(GuidedDecodingParams(**make(c))).start[0].lexicon for c in comments]
        assert len(set(lexicons)) > 2


@pytest.mark.parametrize("product_terms", [200, 2000, 20_000, 200_000])
def test_a_refusal_does_not_depend_on_what_was_compiled_before(product_terms):
    fields = {
        f"f{i}": {"type": "string", "format": "email", "pattern": f"^{chr(97 + i)}.*x$"} for i in range(12)
    }
    schemas = [
        {"type": "object", "properties": dict(list(fields.items())[:count])} for count in (12, 1, 6, 12, 12)
    ]

    def is_refused(compiler, schema, title):
        try:
            compiler.compile(GuidedDecodingParams(json=json.dumps(schema | {"title": title})))
        except ConstraintError:
            return True
        return False

    limits = Limits(product_terms=product_terms)
    used = Compiler(vocabulary(), limits=limits)
    fresh = [is_refused(Compiler(vocabulary(), limits=limits), schema, "") for schema in schemas]
    assert [is_refused(used, schema, str(i)) for i, schema in enumerate(schemas)] == fresh
