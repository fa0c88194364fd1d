"""The adapter under TensorRT-LLM's calling contract, played here by a loop around a transformers model."""

import copy
import enum
import json
import math
import pickle
import re
import sys
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import jsonschema
import pytest
import torch

from guiderail import (
    CiteFromPromptLogitsProcessor,
    Compiler,
    ConstraintError,
    ForceLastPhraseLogitsProcessor,
    GuidedDecodingParams,
    GuiderailError,
    Vocabulary,
)
from guiderail.integrations import trtllm
from guiderail.integrations.trtllm import GrammarMatcherFactory, LogitsProcessor, install_guided_decoder
from tests.engine.models import EOS, PERSON, SMOLLM_WIDTH, tiny_model
from tests.integrations.snippets import snippets_with

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
CODE = GuidedDecodingParams(regex="[0-9]{3}-[0-9]{3}")
PADDED = SMOLLM_WIDTH + 64
GuideType = enum.Enum("GuideType", "JSON JSON_SCHEMA REGEX EBNF_GRAMMAR STRUCTURAL_TAG")


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@pytest.fixture(scope="module")
def real_model():
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)


@pytest.fixture
def tokenizer(smollm_tokenizer):
    return smollm_tokenizer


@torch.no_grad()
def next_logits(model, beams):
    """[beams, 1, vocabulary], with padding that would win if it were left alone."""
    logits = model(torch.tensor(beams), logits_to_keep=1).logits
    return torch.nn.functional.pad(logits, (0, PADDED - SMOLLM_WIDTH), value=1000)


class Executor:
    """Steps all its requests in turn. The names are those by which the adapter knows TensorRT-LLM's."""

    def __init__(self, model, disable_overlap_scheduler=True):
        self.model, self.disable_overlap_scheduler = model, disable_overlap_scheduler

    def _executor_loop(self, processor, prompts, max_tokens=20, prefill_chunks=1):
        rows = [list(prompt) for prompt in prompts]
        for step in range(max_tokens):
            for req_id, row in enumerate(rows):
                if row[-1] != EOS:
                    for _ in range(1 if step else prefill_chunks):
                        logits = next_logits(self.model, [row])
                        assert processor(req_id, logits, [list(row)], None, None) is None
                    row.append(int(logits.argmax()))
        return [row[len(prompt) :] for row, prompt in zip(rows, prompts, strict=True)]


def call(processor, req_id, *beams):
    """The tokens that each beam is allowed."""
    logits = torch.zeros(len(beams), 1, PADDED)
    processor(req_id, logits, list(beams), None, None)
    return [set(row.isfinite().nonzero().flatten().tolist()) for row in logits[:, 0]]


def test_a_real_model_writes_the_schema_within_its_budget(real_model, tokenizer):
    processor = LogitsProcessor(tokenizer, GuidedDecodingParams(json=PERSON), max_tokens=20)
    pickled = pickle.dumps(processor)
    assert len(pickled) < 2000
    (output,) = Executor(real_model)._executor_loop(
        pickle.loads(pickled), [tokenizer.encode("Ada, as JSON: ")]
    )
    assert output[-1] == EOS
    jsonschema.validate(json.loads(tokenizer.decode(output[:-1])), PERSON)


def test_requests_that_share_a_processor_keep_their_own_prompt_and_phrase(model, tokenizer):
    processors = [
        CiteFromPromptLogitsProcessor(tokenizer, 100, boost_eos=False),
        ForceLastPhraseLogitsProcessor(" The end.", tokenizer),
    ]
    processor = LogitsProcessor(tokenizer, processors=processors, max_tokens=8)
    prompts = [tokenizer.encode(text) for text in (" cat", " dog dog")]
    outputs = Executor(model)._executor_loop(processor, prompts, prefill_chunks=3)
    texts = tokenizer.batch_decode(outputs, skip_special_tokens=True)
    assert re.fullmatch(r"( cat)+ The end\.", texts[0])
    assert re.fullmatch(r"( dog)+ The end\.", texts[1])


def test_state_follows_beams_that_trade_places(tokenizer):
    processor = LogitsProcessor(tokenizer, GuidedDecodingParams(regex="1a|2b"))
    one, two, a, b = tokenizer.convert_tokens_to_ids(list("12ab"))
    assert call(processor, 0, [a]) == [{one, two}]  # the prompt is no part of the text
    assert call(processor, 0, [a, one], [a, two], [a, one]) == [{a}, {b}, {a}]
    assert call(processor, 0, [a, two, b], [a, one, a]) == [{EOS}, {EOS}]


def test_stale_tokens_are_refused(model, tokenizer):
    with pytest.raises(GuiderailError, match="disable_overlap_scheduler=True"):
        Executor(model, disable_overlap_scheduler=False)._executor_loop(
            LogitsProcessor(tokenizer, CODE), [[5]], 1
        )
    processor = LogitsProcessor(tokenizer, CODE)
    call(processor, 0, [5])
    with pytest.raises(GuiderailError, match="disable_overlap_scheduler=True"):
        call(processor, 0, [5])  # from an executor that the adapter does not know


def test_a_token_that_slipped_past_the_processor_is_reported(tokenizer):
    processor, (one, dash) = LogitsProcessor(tokenizer, CODE), tokenizer.convert_tokens_to_ids(["1", "-"])
    for req_id in (0, 1):
        call(processor, req_id, [5])
    assert call(processor, 0, [5, one, one, one]) == [{dash}]
    with pytest.raises(GuiderailError, match="without calling the logits processor"):
        call(processor, 1, [5, one, dash])


def test_state_is_bounded_and_forgetting_is_never_silent(tokenizer, monkeypatch):
    monkeypatch.setattr(trtllm, "_MOST_REQUESTS", 2)
    monkeypatch.setattr(trtllm, "_MOST_PROMPT_LENGTHS", 4)
    processor = LogitsProcessor(tokenizer, GuidedDecodingParams(regex="1a"))
    one, a = tokenizer.convert_tokens_to_ids(["1", "a"])
    for req_id in range(6):
        call(processor, req_id, [5])
    assert len(processor._runtime._sequences) == 2
    assert call(processor, 2, [5, one]) == [{a}]
    with pytest.raises(GuiderailError, match="forgotten"):
        call(processor, 1, [5, one])


def test_the_work_is_done_on_the_given_stream(tokenizer, monkeypatch):
    logits, seen = torch.zeros(1, 1, PADDED), []

    @contextmanager
    def stream(given):
        seen.append((given, bool(logits.isinf().any())))
        yield
        seen.append((given, bool(logits.isinf().any())))

    monkeypatch.setattr(torch.cuda, "ExternalStream", lambda pointer: ("stream", pointer))
    monkeypatch.setattr(torch.cuda, "stream", stream)
    LogitsProcessor(tokenizer, CODE)(0, logits, [[5]], 77, None)
    assert seen == [(("stream", 77), False), (("stream", 77), True)]


def test_a_changed_tokenizer_travels_whole(tokenizer):
    changed = copy.deepcopy(tokenizer)
    changed.add_tokens(["guiderail"])
    processor = pickle.loads(
        pickle.dumps(LogitsProcessor(changed, GuidedDecodingParams(choice=["guiderail"])))
    )
    assert SMOLLM_WIDTH in call(processor, 0, [5])[0]


def test_a_machine_travels_as_its_spec(tokenizer):
    machine = Compiler(Vocabulary.from_pretrained(SMOLLM)).compile(GuidedDecodingParams(regex="1"))
    pickled = pickle.dumps(LogitsProcessor(SMOLLM, machine))
    assert len(pickled) < 2000
    assert call(pickle.loads(pickled), 0, [5]) == [set(tokenizer.encode("1"))]


def test_a_small_budget_is_refused_before_any_worker_sees_it(tokenizer):
    with pytest.raises(ConstraintError, match="max_tokens=3"):
        LogitsProcessor(tokenizer, CODE, max_tokens=3)


def test_the_way_to_finish_travels_to_the_workers(tokenizer):
    def first_tokens(processor):
        return call(pickle.loads(pickle.dumps(processor)), 0, [5])[0]

    answer = GuidedDecodingParams(choice=["no", "it is not known"])
    hurried = LogitsProcessor(tokenizer, answer, max_tokens=2)
    assert first_tokens(hurried) == set(tokenizer.encode("no"))
    for mode in (False, "careful"):
        processor = LogitsProcessor(tokenizer, answer, max_tokens=1, finish_within_max_tokens=mode)
        assert first_tokens(processor) == first_tokens(LogitsProcessor(tokenizer, answer))
    processor.__setstate__(hurried.__getstate__()[:3])  # as 0.1.0 pickled it
    assert first_tokens(processor) == first_tokens(hurried)
    with pytest.raises(ValueError, match="finish_within_max_tokens"):
        LogitsProcessor(tokenizer, answer, finish_within_max_tokens="always")


def guided_config(tokenizer):
    return SimpleNamespace(tokenizer_str=tokenizer.backend_tokenizer.to_str(), stop_token_ids=[EOS])


def decode_guided(model, factory, kind, guide, prompt):
    matcher = factory.create(SimpleNamespace(guide_type=GuideType[kind], guide=guide))
    bitmask, row = torch.zeros(2, PADDED // 32, dtype=torch.int32), list(prompt)
    while not matcher.is_terminated():
        matcher.fill_next_token_bitmask(bitmask, 1)
        allowed = (bitmask[1, :, None] >> torch.arange(32) & 1).flatten().bool()
        row.append(int(next_logits(model, [row]).masked_fill(~allowed, -math.inf).argmax()))
        assert matcher.accept_token(row[-1])
    assert not bitmask[0].any()
    return row[len(prompt) :]


@pytest.fixture(scope="module")
def factory(smollm_tokenizer):
    return GrammarMatcherFactory(guided_config(smollm_tokenizer), PADDED, max_num_draft_tokens=2)


@pytest.mark.parametrize(
    ("kind", "guide", "pattern"),
    [
        ("JSON_SCHEMA", '{"enum": [true, null]}', "true|null"),
        ("REGEX", "[0-9]{2}", "[0-9]{2}"),
        ("EBNF_GRAMMAR", 'root ::= "yes" | "no"', "yes|no"),
        (
            "STRUCTURAL_TAG",
            '{"type": "structural_tag", "format": {"type": "const_string", "value": "ok"}}',
            "ok",
        ),
    ],
)
def test_the_guided_decoder_drives_a_real_model(factory, real_model, tokenizer, kind, guide, pattern):
    output = decode_guided(real_model, factory, kind, guide, [5])
    assert re.fullmatch(pattern, tokenizer.decode(output[:-1]).strip())


def test_a_matcher_rejects_and_rolls_back_drafts(factory, tokenizer):
    opening, closing, letter, stop = tokenizer.convert_tokens_to_ids(list("{}a;"))
    matcher = factory.create(SimpleNamespace(guide_type=GuideType.JSON, guide=None), [stop])
    assert [matcher.accept_token(token) for token in (opening, letter, stop, closing, stop)] == [
        True,
        False,
        False,
        True,
        True,
    ]
    assert matcher.is_terminated()
    matcher.rollback(2)
    assert not matcher.is_terminated()
    assert matcher.accept_token(closing)


@pytest.fixture
def modules(monkeypatch):
    """Empty stand-ins for TensorRT-LLM's package, its API and its guided decoder."""
    names = ("tensorrt_llm", "tensorrt_llm.llmapi", "tensorrt_llm._torch.pyexecutor.guided_decoder")
    for name in names:
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    return [sys.modules[name] for name in names]


def test_installing_replaces_the_stock_factory_or_names_the_version(modules):
    package, _, decoder = modules
    package.__version__ = "9.9"
    with pytest.raises(GuiderailError, match=r"TensorRT-LLM 9\.9 has no XGrammarMatcherFactory"):
        install_guided_decoder()
    decoder.XGrammarMatcherFactory = object
    install_guided_decoder()
    assert decoder.XGrammarMatcherFactory is GrammarMatcherFactory


def test_the_manuals_snippets_run(modules, model, tokenizer):
    package, api, decoder = modules

    def load(name, disable_overlap_scheduler=False, guided_decoding_backend=None):
        def generate(texts, params):
            prompts = list(map(tokenizer.encode, texts))
            if guided_decoding_backend == "xgrammar":
                factory = decoder.XGrammarMatcherFactory(guided_config(tokenizer), PADDED)
                regex = params.guided_decoding.regex
                return [decode_guided(model, factory, "REGEX", regex, prompt) for prompt in prompts]
            processor = pickle.loads(pickle.dumps(params.logits_processor))
            executor = Executor(model, disable_overlap_scheduler)
            return executor._executor_loop(processor, prompts, params.max_tokens)

        return SimpleNamespace(tokenizer=tokenizer, generate=generate)

    package.LLM, decoder.XGrammarMatcherFactory = load, None
    package.SamplingParams = api.GuidedDecodingParams = SimpleNamespace
    for snippet in snippets_with("(from|import) tensorrt_llm"):
        exec(snippet, names := {"__name__": "__main__"})
        assert re.fullmatch("[0-9]{4}", tokenizer.decode(names["results"][0][:-1]))
    assert decoder.XGrammarMatcherFactory is GrammarMatcherFactory
