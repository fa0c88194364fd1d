"""The backend under SGLang's own code for masks and draft trees. Its speculators do not run on this CPU."""

import json
import math
from types import SimpleNamespace

import pytest
import torch
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarObject
from sglang.srt.entrypoints.openai.protocol import Tool
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.sampling.grammar_mask import build_grammar_mask, build_verify_grammar_mask

from guiderail import Vocabulary
from guiderail.fsm.automaton.masks import NO_BUDGET
from guiderail.integrations.sglang import backend as backend_module
from guiderail.integrations.sglang.backend import Backend, Source, Variant
from guiderail.integrations.sglang.grammar import Matcher, Request
from guiderail.runtime.bitmasks import Bitmasks

EOS, END_OF_THOUGHT = 256, 257
VOCABULARY = Vocabulary([*(bytes([byte]) for byte in range(256)), None, None], [EOS])
A, B, C = b"abc"
ANYTHING = set(range(VOCABULARY.size))


@pytest.fixture(scope="module")
def backend():
    return Backend(VOCABULARY, {})


def start(backend, regex, max_tokens=NO_BUDGET, thinks=None):
    grammar = matcher = backend.dispatch_regex(regex).copy()
    if thinks is not None:
        grammar = ReasonerGrammarObject(matcher, [END_OF_THOUGHT])
        grammar.maybe_init_reasoning(thinks)
    return Request(grammar, matcher, max_tokens, {})


def left_by(mask, favourites=None):
    logits = torch.zeros(len(mask.vocab_mask), VOCABULARY.size)
    for row, token in (favourites or {}).items():
        logits[row, token] = 1
    mask.apply(logits)
    return [set((row > -math.inf).nonzero().flatten().tolist()) for row in logits]


def step(*grammars):
    return left_by(build_grammar_mask(list(grammars), vocab_size=VOCABULARY.size, device="cpu"))


def verify(grammars, tokens, parents, favourites=None):
    """One tree for each grammar. Node 0 stands for the last committed token."""
    nodes = range(len(tokens))
    children = [next((j for j in nodes if parents[j] == i), -1) for i in nodes]
    siblings = [next((j for j in nodes if j > i and parents[j] == parents[i]), -1) for i in nodes]
    tree = SimpleNamespace(
        resolve=lambda: [torch.tensor([part] * len(grammars)) for part in (children, siblings, tokens)]
    )
    mask = build_verify_grammar_mask(grammars=grammars, tree=tree, vocab_size=VOCABULARY.size, device="cpu")
    return left_by(mask, favourites)


def test_a_batch_is_filled_in_one_call(backend, monkeypatch):
    calls, fill = [], Bitmasks.fill
    monkeypatch.setattr(Bitmasks, "fill", lambda self, runs: calls.append(runs) or fill(self, runs))
    grammars = [
        start(backend, "a", thinks=True),
        None,
        start(backend, "b"),
        start(backend, "c", thinks=False),
    ]
    assert step(*grammars) == [ANYTHING, ANYTHING, {B}, {C}]
    assert len(calls) == 1


def test_drafts_get_their_masks_and_are_rolled_back(backend):
    request = start(backend, "a(b|cc)")
    rows = verify([None, request], [0, A, B, C, EOS, A, B], [-1, 0, 1, 1, 2, 3, 0])
    assert rows[7:11] == [{A}, {B, C}, {EOS}, {C}]
    assert rows[:7] + rows[11:] == [ANYTHING] * 10  # no token is taken from the rows of banned drafts
    assert not request.is_terminated()
    assert step(request) == [{A}]


def test_a_draft_may_end_the_reasoning_and_reasoning_uses_up_the_budget(backend):
    request = start(backend, "a+", max_tokens=5, thinks=True)
    rows = verify([request], [0, END_OF_THOUGHT, A, C, C, END_OF_THOUGHT, A], [-1, 0, 1, 0, 3, 4, 5])
    assert rows == [ANYTHING, {A}, {A, EOS}, ANYTHING, ANYTHING, {A}, {EOS}]
    assert step(request) == [ANYTHING]


@pytest.mark.parametrize(("output", "steered_at"), [([B, EOS], None), ([A, EOS], 1)])
def test_a_budget_has_steered_only_if_the_draft_was_taken(backend, output, steered_at):
    request = start(backend, "a+|b+", max_tokens=2)
    rows = verify([start(backend, "c"), request], [0, A, B], [-1, 0, 0], favourites={4: A, 5: EOS})
    assert rows[3:] == [{A, B}, {EOS}, {EOS}]
    for token in output:
        request.accept_token(token)
    request.commit(output)
    assert (request.is_terminated(), request.steered_at) == (True, steered_at)


def test_an_error_in_a_step_fails_one_request(backend, monkeypatch):
    bad, good, fill = start(backend, "a"), start(backend, "b"), Bitmasks.fill

    def fail_for_one(self, runs):
        if bad.slot.index in runs[::4]:
            raise MemoryError
        return fill(self, runs)

    monkeypatch.setattr(Bitmasks, "fill", fail_for_one)
    assert step(bad, good)[1] == {B}
    good.accept_token(B)
    with pytest.raises(ValueError, match="guiderail: MemoryError"):  # which SGLang turns into HTTP 500
        bad.accept_token(A)
    with pytest.raises(ValueError, match="does not allow token"):
        good.accept_token(B)


def test_variants_of_one_text_are_cached_apart(backend):
    plain, stopping = Source("[ab]"), Source("[ab]")
    stopping.variant = Variant(stop_token_ids=(B,))
    assert len({("regex", "[ab]"), ("regex", plain), ("regex", stopping)}) == 2
    assert step(start(backend, plain), start(backend, stopping)) == [{A, B}, {A}]


@pytest.mark.parametrize(
    ("flags", "most_spaces"),
    [
        ({"whitespace_pattern": " {0,3}"}, 3),
        ({"max_whitespace_cnt": 2}, 2),
        ({"disable_any_whitespace": True}, 0),
    ],
)
def test_the_flags_for_whitespace(flags, most_spaces):
    unset = {"whitespace_pattern": None, "max_whitespace_cnt": None, "disable_any_whitespace": False}
    serving = SimpleNamespace(
        **{f"constrained_json_{name}": value for name, value in (unset | flags).items()}
    )
    matcher = Backend(VOCABULARY, backend_module._whitespace_options(serving)).dispatch_json("$$ANY$$")
    taken = [matcher.copy().try_accept_tokens(list(b"[" + b" " * count + b"1]")) for count in range(5)]
    assert taken == [count <= most_spaces for count in range(5)]


def test_a_tag_of_the_older_form_may_ask_for_a_call(backend):
    tag = {
        "structures": [{"begin": "ab", "schema": None, "end": "c"}],
        "triggers": ["a"],
        "at_least_one": True,
    }
    assert step(backend.dispatch_structural_tag(json.dumps(tag))) == [{A}]


def test_without_the_flag_only_the_list_of_backends_changes():
    from sglang.srt.arg_groups.choices import GRAMMAR_BACKEND_CHOICES
    from sglang.srt.constrained.grammar_manager import GrammarManager
    from sglang.srt.plugins import load_plugins

    from guiderail.integrations.sglang import register

    load_plugins()
    assert GRAMMAR_BACKEND_CHOICES[-1] == "guiderail"
    register()
    assert GRAMMAR_BACKEND_CHOICES.count("guiderail") == 1
    assert not hasattr(GrammarManager.process_req_with_grammar, "guiderail_wrapper")


def test_what_each_tool_parser_asks_for_is_compiled(backend):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools, made = [Tool(function={"name": "get_weather", "strict": True, "parameters": schema})], {}
    for name in FunctionCallParser.ToolCallParserEnum.keys() - {
        "ergo",
        "response_template",
    }:  # need a model's files
        if asked := FunctionCallParser(tools, name).get_structure_constraint("required"):
            kind, constraint = asked
            if kind != "full_assistant_ebnf":
                constraint = json.dumps(
                    constraint if kind == "json_schema" else constraint.model_dump(by_alias=True)
                )
            made[name] = backend._init_value_dispatch((kind.removesuffix("_schema"), constraint), False)
    assert len(made) == 47
    assert {name: own for name, own in made.items() if not isinstance(own, Matcher)} == {}
