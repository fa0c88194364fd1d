"""The fidelity benchmark's judge, and its check that a constraint leaves valid answers alone."""

import json
from collections import Counter

from benchmarks.fidelity import records, scoring
from benchmarks.fidelity.reports import Bench

TRUTH = {"payee": "Acme", "purpose": "a new roof", "amount": 125000, "currency": "GBP"}
CASE = records.Case(records.Payment, TRUTH, "")


def written(**changes):
    return json.dumps(TRUTH | changes)


def test_each_text_states_its_record():
    for case in records.cases(30, seed=1):
        assert all(str(value) in case.text for value in case.truth.values())
        assert scoring.is_valid(case, json.dumps(case.truth))


def test_no_example_gives_its_question_away():
    for question in records.QUESTIONS:
        for (*examples, last), _ in records.chats_for(question, with_examples=True):
            assert not any(last["content"].startswith(turn["content"]) for turn in examples)


def test_fields_and_junk_are_counted_as_far_as_the_text_goes():
    text = written(payee="acme.", amount=1250, note="", date="")
    assert scoring.judge(CASE, text) == Counter(whole=1, right=3, junk=2, with_junk=1)
    assert scoring.judge(CASE, text[:-8]) == Counter(right=3, junk=1, with_junk=1)
    assert scoring.judge(CASE, "Sure!") == Counter()
    assert not scoring.is_valid(CASE, text)


def test_a_limit_is_blamed_only_for_what_was_right_without_it():
    unlimited, text = written(payee="Bob"), written(payee="B", purpose="a", amount=1250, currency="USD")
    found = scoring.judge_under_limit(CASE, unlimited, text, ["/amount", "/currency"])
    assert found == Counter(whole=1, texts=1, false=2, unflagged=1)
    assert scoring.judge_under_limit(CASE, unlimited, text[:-1], []) == Counter(cut_off=1)


def test_a_constraint_leaves_a_valid_answer_alone(smollm):
    (case,) = records.cases(1, seed=0)
    bench = Bench(smollm, [case])
    assert scoring.is_valid(case, bench.answers("none")[0].text)
    assert bench.report_changes()
