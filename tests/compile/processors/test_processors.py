"""The processors on hand-made logits. Tests that need a real model or host are under integrations/."""

import dataclasses
import json
import math
import pickle
import random
import re
import time

import pytest
import torch

import guiderail
from guiderail import CiteFromPromptLogitsProcessor as Cite
from guiderail import Compiler, ConstraintError, GuidedDecodingParams, Runtime, Vocabulary
from guiderail import ForceLastPhraseLogitsProcessor as LastPhrase
from guiderail import GenLengthLogitsProcessor as GenLength
from guiderail import MaxTimeLogitsProcessor as MaxTime
from guiderail import MultipleChoiceLogitsProcessor as MultipleChoice
from guiderail import PreventHallucinationLogitsProcessor as PreventHallucination
from guiderail import TriggerPhraseLogitsProcessor as Trigger
from guiderail.compile.processors.sentences import ends_sentence
from guiderail.compile.processors.watchers import prefix_watcher
from tests.oracle import allowed_tokens, state_after

EOS, SECOND_EOS, PAD, THINK, PARIS, SPACED_PARIS = range(256, 262)
VOCABULARY = Vocabulary(
    [*(bytes([byte]) for byte in range(256)), None, None, None, None, b"Paris", b" Paris"],
    [EOS, SECOND_EOS],
    {"<pad>": PAD, "</think>": THINK},
)
COMPILER = Compiler(VOCABULARY)
OBJECT = GuidedDecodingParams(
    json={"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
)


class Sequence:
    def __init__(self, *processors, guided=None, prompt=(), **limits):
        self.runtime = Runtime(VOCABULARY)
        self.slot = self.runtime.add(COMPILER.compile(guided, processors), prompt, **limits)

    def scores(self, **given):
        return self.shaped(logits_for(given))

    def shaped(self, logits):
        self.runtime.apply(logits, [self.slot])
        return logits[0]

    def feed(self, tokens):
        for token in tokens:
            self.runtime.advance([self.slot], [token])
        return self

    def write(self, wishes, otherwise=EOS, most=60):
        """Greedy output of a model that wants these tokens, each until it gets it, and then another."""
        wishes, tokens = list(wishes), []
        while len(tokens) < most and not {EOS, SECOND_EOS} & set(tokens):
            tokens.append(int(self.shaped(logits_for({wishes[0] if wishes else otherwise: 20})).argmax()))
            self.feed(tokens[-1:])
            wishes = wishes[1:] if wishes[:1] == tokens[-1:] else wishes
        return VOCABULARY.decode(tokens).decode() + "$" * (tokens[-1] in (EOS, SECOND_EOS))


def logits_for(given):
    logits = torch.zeros(1, VOCABULARY.size)
    for token, logit in given.items():
        logits[0, ord(token) if isinstance(token, str) else token] = logit
    return logits


def nonzero(row):
    return {token: round(float(row[token]), 4) for token in row.nonzero()[:, 0].tolist()}


def finite(row):
    return set(row.isfinite().nonzero()[:, 0].tolist())


@pytest.fixture
def clock(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def test_gen_length_boosts_every_eos_by_the_formula():
    assert nonzero(Sequence(GenLength(None, 2.0, p=3)).feed(b"abcde").scores()) == {
        EOS: 0.25,
        SECOND_EOS: 0.25,
    }


def test_gen_length_waits_for_a_sentence_end_and_stops_at_its_target():
    sequence = Sequence(GenLength(None, 100.0, complete_sentences=True, boost_token_str="</think>"))
    assert nonzero(sequence.feed(b"Dr.").scores()) == {}
    assert nonzero(sequence.feed(b" No!").scores()) == {THINK: 49}
    assert nonzero(sequence.feed([THINK, *b"a."]).scores()) == {}


def test_gen_length_follows_a_target_of_several_tokens():
    assert (
        Sequence(GenLength(None, 100.0, boost_token_str="<end>")).write(b"", ord("x"), 13) == "xxxxx<end>xxx"
    )


@pytest.mark.parametrize(
    "text", ["Yes.", "Go!", "Why?", 'He said "no."', "好。", "a\n\n", "In 1999.", "So do I.", "Ok. "]
)
def test_sentence_ends(text):
    assert ends_sentence(text.encode())


@pytest.mark.parametrize("text", ["Ask Dr.", "3.", "pi is 3.", "John F.", "such as e.g.", "a,", "word", ""])
def test_not_sentence_ends(text):
    assert not ends_sentence(text.encode())


def test_the_sentence_watcher_agrees_with_re():
    end = re.compile(r"""(?:\n|[.!。]["')]*)[ \t]*\Z""")
    goes_on = re.compile(
        r"(?:\b(?:Mr|vs|e\.g)|(?:^|[\s.(])[A-HJ-Z]|\s[ei]|(?<!\d)(?!(?:1\d|20)\d\d\.)\d+)\.\Z"
    )
    words = 'Mr e.g vs é 1 20 99 ٣ . . . ! ) " 。 A I e i ( x \n \t \u2003'.split(" ")  # noqa: SIM905
    pieces, rng = [*map(str.encode, words), b" ", b"\xc3", b"\xa9"], random.Random(0)
    for _ in range(5000):
        data = b"".join(rng.choices(pieces, k=rng.randint(0, 6))) + rng.choice([b"", b"."])
        text = data.decode(errors="replace")
        assert ends_sentence(data) == bool(end.search(text) and not goes_on.search(text.rstrip(" \t"))), data


def test_a_prefix_watcher_knows_the_longest_start_of_its_text_that_was_just_written():
    rng = random.Random(0)
    for _ in range(300):
        text, written = (bytes(rng.choices(b"aab", k=rng.randint(0, most))) for most in (6, 12))
        longest = max(length for length in range(len(text) + 1) if written.endswith(text[:length]))
        assert prefix_watcher(text)[0].after(0, written) == longest


def test_cite_boosts_each_text_token_once_and_no_padding():
    prompt = [PAD, EOS, *b"aab", THINK]
    assert nonzero(Sequence(Cite(None, 2.0, boost_eos=False), prompt=prompt).scores()) == {97: 2, 98: 2}
    assert set(nonzero(Sequence(Cite(None), prompt=prompt).scores())) == {97, 98, EOS, SECOND_EOS}


def test_cite_boosts_what_follows_the_last_token():
    sequence = Sequence(Cite(None, 0.0, conditional_boost_factor=3.0), prompt=b"abacabda")
    assert nonzero(sequence.scores()) == {}
    assert nonzero(sequence.feed(b"a").scores()) == {98: 3, 99: 3}


@pytest.mark.parametrize("end", [EOS, SECOND_EOS])
def test_the_last_phrase_comes_when_the_model_wants_to_end(end):
    assert Sequence(LastPhrase(" Bye", None)).write(b"hi", end) == "hi Bye$"


def test_the_last_phrase_is_whole_at_every_budget():
    for budget in range(5, 12):
        text = Sequence(LastPhrase(" Bye", None), max_tokens=budget).write(b"", ord("x"))
        assert text == "x" * (budget - 5) + " Bye$"
    with pytest.raises(ConstraintError, match="5 would do"):
        Sequence(LastPhrase(" Bye", None), max_tokens=4)


def test_a_runner_up_eos_cannot_escape_and_tokens_alone_show_the_guarantee():
    assert EOS not in finite(Sequence(LastPhrase("Bye", None)).scores(x=2))
    machine = COMPILER.compile(None, [LastPhrase("Bye", None)], stop_token_ids=[PARIS])
    assert not {EOS, PARIS} & allowed_tokens(machine, state_after(machine, b"By"))
    assert {EOS, PARIS, THINK} <= allowed_tokens(machine, state_after(machine, b"BByex"))


def test_forcing_leaks_nothing_and_survives_a_ban():
    row = Sequence(LastPhrase("Bye", None)).shaped(logits_for({EOS: 5, "B": -math.inf}))
    assert finite(row) == {ord("B")}
    assert not row.softmax(0).isnan().any()


def test_a_guard_is_committed_by_advance_alone():
    sequence = Sequence(LastPhrase("Bye", None))
    runtime = sequence.runtime
    assert finite(sequence.shaped(logits_for({EOS: 5}))) == {ord("B")}
    assert len(finite(sequence.scores(x=5))) > 1
    sequence.shaped(logits_for({EOS: 5}))
    twin = runtime.fork(sequence.slot)
    runtime.advance([twin, sequence.slot], b"BB")
    assert runtime.forced_tokens(twin) == runtime.forced_tokens(sequence.slot) == list(b"ye")
    runtime.rollback(sequence.slot, 1)
    assert len(finite(sequence.scores(x=5))) > 1


def test_a_guard_carries_into_draft_rows():
    sequence, logits = (
        Sequence(LastPhrase("Bye", None)),
        torch.cat([logits_for({EOS: 5}), *[logits_for({"x": 5})] * 2]),
    )
    sequence.runtime.apply(logits, [sequence.slot], draft_tokens=[list(b"By")])
    assert list(map(finite, logits)) == [{byte} for byte in b"Bye"]
    assert finite(sequence.feed(b"By").scores(x=5)) == {ord("e")}


def test_the_last_phrase_beside_a_constraint():
    assert (
        Sequence(LastPhrase(" bye", None), guided=GuidedDecodingParams(regex="[a-z ]*")).write(b"hi")
        == "hi bye$"
    )
    choices = GuidedDecodingParams(choice=["hi", "ho bye"])
    assert Sequence(LastPhrase(" bye", None), guided=choices).write(b"") == "ho bye$"
    assert Sequence(LastPhrase("1", None), LastPhrase("2", None)).write(b"x") == "x12$"
    for guided in (OBJECT, GuidedDecodingParams(regex="[0-9]*")):
        with pytest.raises(ConstraintError, match="no place for ' bye'"):
            COMPILER.compile(guided, [LastPhrase(" bye", None)])


@pytest.mark.parametrize(
    ("wish", "text"), [("1111", "1$"), ("10", "10$"), ("very good", "very good$"), ("New", "New York$")]
)
def test_multiple_choice_writes_one_whole_choice_and_ends(wish, text):
    sequence = Sequence(MultipleChoice(None, ["1", "10", "very good", "New York"]))
    assert sequence.write(wish.encode()[:1] if wish == "1111" else wish.encode()) == text
    assert finite(Sequence(MultipleChoice(None)).feed(b"1").scores()) == {EOS, SECOND_EOS}


def test_multiple_choice_beside_a_constraint():
    assert finite(Sequence(MultipleChoice(None), guided=GuidedDecodingParams(regex="[2-9]")).scores()) == set(
        b"234"
    )
    with pytest.raises(ConstraintError, match="allow none of"):
        COMPILER.compile(OBJECT, [MultipleChoice(None)])


@pytest.mark.parametrize("shift", [0, -50, 50])
def test_first_words_pick_the_same_winner_under_any_shift(shift):
    sequence = Sequence(MultipleChoice(None, boost_first_words=1.0), prompt=b"Pick:\n1.x\n2.y\n")
    assert sequence.shaped(logits_for({"1": 1, "3": 1.5, "y": 6}) + shift).argmax() == ord("2")


@pytest.mark.parametrize("trigger", [[PARIS], [SPACED_PARIS], list(b"Paris")])
def test_a_trigger_is_text_however_it_is_split(trigger):
    sequence = Sequence(Trigger(None, "!", "Paris", trigger_after=True))
    assert sequence.write(trigger * 2).replace(" ", "") == "Paris!Paris$"


def test_a_trigger_follows_the_sample_and_not_the_argmax():
    sequence = Sequence(Trigger(None, "!", "Paris", trigger_after=True))
    sequence.shaped(logits_for({PARIS: 9}))
    assert len(finite(sequence.feed(b"x").scores())) > 1
    assert finite(sequence.feed([PARIS]).scores()) == {ord("!")}


def test_a_phrase_replaces_its_trigger_which_cannot_slip_by():
    sequence = Sequence(Trigger(None, "Wait.", "</think>", trigger_count=2))
    assert THINK not in finite(sequence.scores(x=1))
    assert sequence.write([ord("a"), THINK, ord("b")]) == "aWait.Wait.b$"


def test_a_time_trigger_of_zero_fires_at_once_and_the_clock_restarts(clock):
    assert Sequence(Trigger(None, "Hi", trigger_time=0)).write(b"x") == "Hix$"
    sequence = Sequence(Trigger(None, "!", trigger_time=5, trigger_count=2))
    for seconds, text in [(4, "xx"), (1, "!x"), (4, "xx"), (1, "!x"), (9, "xx")]:
        clock[0] += seconds
        assert sequence.write(b"", ord("x"), 2) == text


def test_another_processors_phrase_leaves_a_triggers_clock_running(clock):
    sequence = Sequence(Trigger(None, "ab", trigger_time=4), Trigger(None, "cd", trigger_time=5))
    for seconds, text in [(4, "abx"), (1, "cdx")]:
        clock[0] += seconds
        assert sequence.write(b"", ord("x"), 3) == text


def test_the_constraint_wins_over_a_phrase():
    digits = GuidedDecodingParams(regex=r"\d{3}")
    assert Sequence(Trigger(None, "no", "1", trigger_after=True), guided=digits).write(b"123") == "123$"
    assert Sequence(Trigger(None, "9", "1", trigger_after=True), guided=digits).write(b"12") == "192$"


def test_hallucination_counts_unsure_steps_in_a_row():
    sequence, text = Sequence(PreventHallucination(None, phrase="??")), ""
    for logit in (1, 20, 1, 20, 1, 1, 20, 1, 1, 1):
        text += chr(sequence.scores(x=logit).argmax())
        sequence.feed(text[-1].encode())
    assert text == "xxxxx??xx?"


def test_max_time_closes_a_constraint_by_the_shortest_way(clock):
    sequence = Sequence(MaxTime(None, 2.0), guided=OBJECT)
    start = sequence.write(b'{"a":"', ord("x"), 9)
    clock[0] += 2
    assert json.loads(start + sequence.write(b"", ord("x")).removesuffix("$")) == {"a": "xxx"}
    assert not sequence.runtime.was_cut_short(sequence.slot)


def test_max_time_starts_with_each_sequence_and_writes_its_target_once(clock):
    processor = MaxTime(None, 2.0, complete_sentences=True, boost_token_str="[t]")
    clock[0] += 10
    sequence = Sequence(processor)
    assert sequence.write(b"a.b", most=3) == "a.b"
    clock[0] += 2
    assert sequence.write(b"c.d.e") == "c.[t]d.e$"


def test_max_time_keeps_the_last_phrase_and_min_tokens():
    assert Sequence(MaxTime(None, 0), LastPhrase("Bye", None), min_tokens=2).write(b"", ord("x")) == "xxBye$"


def test_soft_processors_leave_the_last_token_to_the_model():
    assert Sequence(Cite(None), max_tokens=3).write(b"", ord("x"), 3) == "xxx"


def test_one_object_serves_sequences_that_never_mix():
    runtime, machine = (
        Runtime(VOCABULARY),
        COMPILER.compile(None, [LastPhrase("Bye", None), Cite(None, 9, False)]),
    )
    slots, texts = [runtime.add(machine, b"p"), runtime.add(machine, b"q")], []
    for step in range(4):
        logits = torch.cat([logits_for({EOS: 20 * (step == 0)}), logits_for({EOS: 20 * (step == 1)})])
        runtime.apply(logits, slots)
        runtime.advance(slots, logits.argmax(1))
        texts.append(logits.argmax(1).tolist())
    assert [bytes(text) for text in zip(*texts, strict=True)] == [b"Byep", b"qBye"]


def test_calling_a_description_says_how_to_wrap_it():
    with pytest.raises(TypeError, match=r"wrap it in guiderail\.integrations\.transformers"):
        Cite(None)(torch.zeros(1, 1), torch.zeros(1, 9))


def test_descriptions_are_small_immutable_values(smollm_tokenizer):
    processor = LastPhrase("References:", smollm_tokenizer, batch_size=1)
    assert pickle.loads(pickle.dumps(processor)) == processor
    assert len(pickle.dumps(processor)) < 500
    with pytest.raises(dataclasses.FrozenInstanceError):
        processor.phrase = ""
    assert Sequence(processor).write(b"") == "References:$"  # its tokens mean something else here


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LastPhrase("", None), "phrase must be a string that is not empty"),
        (lambda: Trigger(None, "x"), "give trigger_token_phrase or trigger_time"),
        (lambda: Trigger(None, "x", trigger_time=-1), "trigger_time must be a finite number of at least 0"),
        (lambda: GenLength(None, math.nan), "boost_factor must be a finite number"),
        (lambda: PreventHallucination(None, minp=2), "minp must be a finite number from 0 to 1"),
        (lambda: MultipleChoice(None, "ABC"), "choices must be a list"),
        (lambda: COMPILER.compile(None, [print]), "not one of guiderail's processors"),
    ],
)
def test_bad_arguments_are_refused_before_generation(make, message):
    with pytest.raises(guiderail.ConstraintError, match=message):
        make()
