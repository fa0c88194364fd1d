"""Resident processors, and slots that move to the device under way, against the CPU runtime."""

import math
import random
import threading

import pytest
import torch

from guiderail import CiteFromPromptLogitsProcessor as Cite
from guiderail import Compiler, GuidedDecodingParams, Machine, Runtime, Vocabulary
from guiderail import ForceLastPhraseLogitsProcessor as LastPhrase
from guiderail import GenLengthLogitsProcessor as GenLength
from guiderail import MultipleChoiceLogitsProcessor as MultipleChoice
from guiderail.compile import tabulation
from guiderail.compile.machine import compiled_of
from tests.runtime.backends import allowed, finite, make_runtime, shaped

pytestmark = pytest.mark.triton

EOS, SECOND_EOS, THINK = 256, 257, 258
LONGER = [b"ab", b"Bye", b" B", b"ye.", b"a.", b"<e", b"nd>", b'{"', b'":"', b'"}', b"10", b"Dr"]
TOKENS = [*(bytes([byte]) for byte in range(256)), None, None, None, *LONGER]
VOCABULARY = Vocabulary(TOKENS, [EOS, SECOND_EOS], {"</think>": THINK})
SIZE = VOCABULARY.size
LIKED = [*b"ab.<e> B1", EOS, SECOND_EOS, THINK, *range(THINK + 1, SIZE)]
PROMPT = [*b"ab a.\n1.x\n2.y\n10.z\n", THINK, *range(THINK + 1, SIZE)]
OBJECT = {"type": "object", "properties": {"a": {"type": "string", "maxLength": 6}}, "required": ["a"]}

SOFT = [Cite(None, 0.5, conditional_boost_factor=1.25), GenLength(None, 2.5, p=1, complete_sentences=True)]
SPECS = {
    "cite": (None, [Cite(None, -0.75, boost_eos=False, conditional_boost_factor=2.0)]),
    "length": (None, [GenLength(None, 25.0)]),
    "length to a text": (
        None,
        [GenLength(None, 5.0, p=1, complete_sentences=True, boost_token_str="<end><e")],
    ),
    "length to a token": (None, [GenLength(None, 1.0, p=0, boost_token_str="</think>")]),
    "phrase": (None, [LastPhrase(" Bye.!", None)]),
    "choice": (None, [Cite(None), MultipleChoice(None, ["1", "2", "10", "x"], boost_first_words=1.5)]),
    "all soft, two phrases": (None, [*SOFT, LastPhrase("aba!", None), LastPhrase(" Bye", None)]),
    "beside a regex": (
        GuidedDecodingParams(regex=r"(ab|\.){2}[a-z B.]*"),
        [*SOFT, LastPhrase("Bye.z", None)],
    ),
    "beside a schema": (GuidedDecodingParams(json=OBJECT), SOFT),
    "choice and phrase": (None, [MultipleChoice(None, ["ab", "a. Bye", "Bye"]), LastPhrase("ye", None)]),
}


@pytest.fixture
def gate(monkeypatch):
    """Holds every background build until it is set."""
    gate, build = threading.Event(), tabulation.build_tables
    monkeypatch.setattr(tabulation, "build_tables", lambda *given: gate.wait() and build(*given))
    yield gate
    gate.set()


def finish_builds(gate):
    gate.set()
    if thread := tabulation._builder._thread:
        thread.join()


class Twins:
    """The same sequences in the CPU runtime and in another, which must agree in everything."""

    def __init__(self, runtime, seed):
        self.cpu, self.runtime, self.rng = Runtime(VOCABULARY), runtime, random.Random(seed)
        self.theirs, self.ours, self.lengths = [], [], []

    def add(self, machine, **options):
        self.theirs.append(self.cpu.add(machine, PROMPT, **options))
        self.ours.append(self.runtime.add(machine, PROMPT, **options))
        self.lengths.append(0)

    def apply(self):
        """Return the tokens that a model would take. In eighths, so that sums are exact."""
        logits = torch.tensor([[self.rng.randint(-16, 0) / 8 for _ in TOKENS] for _ in self.ours])
        for row in logits:
            row[self.rng.sample(LIKED, 3)] += torch.tensor([6.0, 5.0, -math.inf])
            row[EOS] += 9 * (self.rng.random() < 0.15)
        wanted = shaped(self.cpu, logits, self.theirs)
        torch.testing.assert_close(shaped(self.runtime, logits, self.ours), wanted, rtol=0, atol=0)
        return wanted.argmax(1)

    def advance(self, tokens):
        self.cpu.advance(self.theirs, tokens)
        self.runtime.advance(self.ours, self.rng.choice([tokens.to(self.runtime.device), tokens.tolist()]))
        self.lengths = [length + 1 for length in self.lengths]

    def fork_over(self, parent, other):
        """Replace one sequence by a fork of another."""
        for runtime, slots in ((self.cpu, self.theirs), (self.runtime, self.ours)):
            replaced, slots[other] = slots[other], runtime.fork(slots[parent])
            runtime.remove(replaced)
        self.lengths[other] = self.lengths[parent]

    def rollback(self, row, count):
        self.cpu.rollback(self.theirs[row], count)
        self.runtime.rollback(self.ours[row], count)
        self.lengths[row] -= count

    def ask(self, row):
        for question in (Runtime.forced_tokens, Runtime.is_accepting, Runtime.was_cut_short):
            assert question(self.runtime, self.ours[row]) == question(self.cpu, self.theirs[row])

    def wander(self, steps):
        rng, rows = self.rng, range(len(self.ours))
        for _ in range(steps):
            tokens = self.apply()
            if rng.random() < 0.3:  # between `apply` and `advance`, as beam search does
                parent, other = rng.choice(rows), rng.choice(rows)
                self.fork_over(parent, other)
                tokens[other] = tokens[parent]
            if rng.random() < 0.05:  # a host that overrules the mask
                tokens[rng.choice(rows)] = ord("b")
            self.advance(tokens)
            for row in rows:
                if rng.random() < (0.7 if tokens[row] in (EOS, SECOND_EOS) else 0.1):
                    self.rollback(row, rng.randint(1, min(3, self.lengths[row])))
            if rng.random() < 0.3:
                self.ask(rng.choice(rows))


@pytest.mark.parametrize("name", SPECS)
def test_processors_agree_before_and_after_promotion_through_forks_and_rollbacks(name, gate):
    machine, twins = (
        Compiler(VOCABULARY).compile(*SPECS[name]),
        Twins(make_runtime("background", VOCABULARY), name),
    )
    twins.add(machine)
    twins.add(machine, max_tokens=compiled_of(machine).least_max_tokens + 3, min_tokens=2)
    twins.wander(3)
    assert not any(map(twins.runtime.is_resident, twins.ours))
    finish_builds(gate)
    twins.wander(7)
    twins.add(machine, max_tokens=compiled_of(machine).least_max_tokens + 1)
    twins.wander(4)
    assert all(map(twins.runtime.is_resident, twins.ours))
    for row in range(3):
        twins.ask(row)


def wanting(token):
    logits = torch.zeros(1, SIZE)
    logits[0, token] = 5
    return logits


@pytest.mark.parametrize("written", [b"", b"x"])
def test_promotion_carries_a_phrase_that_is_decided_or_under_way(gate, written):
    runtime = make_runtime("background", VOCABULARY)
    slot = runtime.add(Compiler(VOCABULARY).compile(None, [LastPhrase("xyz", None)]))
    assert finite(shaped(runtime, wanting(EOS), [slot])[0]) == set(b"x")
    runtime.advance([slot] * len(written), written)
    finish_builds(gate)
    assert runtime.is_resident(slot)
    runtime.advance([slot], b"xy"[len(written) :][:1])
    assert allowed(runtime, slot) == {b"yz"[len(written)]}
    assert runtime.forced_tokens(slot) == list(b"yz"[len(written) :])


def test_promotion_carries_a_cut_that_is_not_yet_committed(gate):
    runtime = make_runtime("background", VOCABULARY)
    slot = runtime.add(Compiler(VOCABULARY).compile(GuidedDecodingParams(regex="b*!")), max_tokens=2)
    shaped(runtime, wanting(ord("b")), [slot])
    finish_builds(gate)
    assert runtime.is_resident(slot)
    runtime.advance([slot], b"!")
    assert runtime.was_cut_short(slot)


def test_drafts_take_a_slot_back_to_the_host_with_its_phrase():
    runtime = make_runtime("resident", VOCABULARY)
    slot = runtime.add(Compiler(VOCABULARY).compile(None, [LastPhrase("xyz", None)]))
    runtime.advance([slot], shaped(runtime, wanting(EOS), [slot]).argmax(1).to(runtime.device))
    logits = shaped(runtime, torch.zeros(2, SIZE), [slot], draft_tokens=[b"y"])
    assert (list(map(finite, logits)), runtime.is_resident(slot)) == ([set(b"y"), set(b"z")], False)


def test_a_text_too_deep_for_the_device_stays_on_the_host(gate, monkeypatch):
    for module in ("device_slots", "residents"):
        monkeypatch.setattr(f"guiderail.runtime.backends.triton.{module}.MOST_RESIDENT_DEPTH", 4)
    machine = Compiler(VOCABULARY).compile(GuidedDecodingParams(grammar='root ::= "(" root ")" | "x"'))
    runtime = make_runtime("background", VOCABULARY)
    shallow, deep = runtime.add(machine), runtime.add(machine)
    runtime.advance([shallow] * 2 + [deep] * 9, b"(" * 11)
    finish_builds(gate)
    assert [allowed(runtime, slot) for slot in (shallow, deep)] == [set(b"(x")] * 2
    assert (runtime.is_resident(shallow), runtime.is_resident(deep)) == (True, False)


def test_a_build_that_fails_or_is_no_longer_wanted_harms_no_slot(gate, monkeypatch, caplog):
    runtime, compiler = make_runtime("background", VOCABULARY), Compiler(VOCABULARY)
    machines = [compiler.compile(GuidedDecodingParams(regex=letter)) for letter in "xyz"]
    monkeypatch.setattr(tabulation, "build_tables", lambda *_: gate.wait() and 1 / 0)
    slots = list(map(runtime.add, machines))
    runtime.remove(slots.pop())
    finish_builds(gate)
    assert [(allowed(runtime, slot), runtime.is_resident(slot)) for slot in slots] == [
        ({120}, False),
        ({121}, False),
    ]
    assert "stays streamed" in caplog.text
    assert compiled_of(machines[2]).tables is None


@pytest.mark.parametrize("name", ["all soft, two phrases", "choice"])
def test_a_saved_machine_with_processors_is_resident_without_a_build(name, tmp_path, monkeypatch):
    Compiler(VOCABULARY).compile(*SPECS[name]).save(tmp_path / "machine")
    monkeypatch.setattr(tabulation, "build_tables", lambda *_: pytest.fail("the tables were built again"))
    twins = Twins(make_runtime("background", VOCABULARY), 0)
    twins.add(Machine.load(tmp_path / "machine", Vocabulary(TOKENS, [EOS, SECOND_EOS], {"</think>": THINK})))
    assert twins.runtime.is_resident(twins.ours[0])
    twins.wander(4)


@pytest.mark.parametrize(
    ("processors", "stops", "reason"),
    [
        ([GenLength(None, 1.0, boost_token_str=text) for text in "abcde"], [], "more than 8 texts"),
        ([MultipleChoice(None, boost_first_words=1.0)] * 2, [], "boost_first_words twice"),
        ([LastPhrase("ab", None)], [TOKENS.index(b"ab")], "holds a special token or a stop token"),
    ],
)
def test_processors_that_a_device_cannot_run_say_why(processors, stops, reason):
    assert reason in tabulation.tables_of(compiled_of(Compiler(VOCABULARY).compile(None, processors, stops)))
