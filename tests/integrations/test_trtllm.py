"""The adapters under TensorRT-LLM's calling contract, which `trtllm_double` plays around a model."""

import copy
import enum
import gc
import json
import math
import pickle
import random
import re
from contextlib import contextmanager
from functools import lru_cache, partial
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest
import torch

from guiderail import (
    CiteFromPromptLogitsProcessor,
    Compiler,
    ConstraintError,
    ForceLastPhraseLogitsProcessor,
    GuidedDecodingParams,
    GuiderailError,
    Runtime,
    Vocabulary,
    VocabularyError,
)
from guiderail.integrations.trtllm import (
    GrammarMatcherFactory,
    LogitsProcessor,
    beams,
    install_guided_decoder,
)
from guiderail.integrations.trtllm import processor as processor_module
from tests.engine.models import EOS, PERSON, SMOLLM_WIDTH, tiny_model
from tests.integrations import trtllm_double
from tests.integrations.snippets import snippets_with
from tests.integrations.trtllm_double import Request
from tests.runtime.backends import HAS_GPU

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


@pytest.fixture
def host(monkeypatch):
    return trtllm_double.install(monkeypatch)


@pytest.fixture
def executor(host, model):
    return partial(host.PyExecutor, partial(next_logits, model))


def sent(processor):
    return pickle.loads(pickle.dumps(processor))


def call(processor, req_id, *beams):
    """The tokens that each beam is allowed."""
    logits = torch.zeros(len(beams), 1, PADDED)
    processor(req_id, logits, list(beams), None, None)
    return [set(row.isfinite().nonzero().flatten().tolist()) for row in logits[:, 0]]


def test_a_real_model_writes_the_schema_within_its_budget(host, real_model, tokenizer):
    processor = LogitsProcessor(tokenizer, GuidedDecodingParams(json=PERSON), max_tokens=20)
    assert len(pickle.dumps(processor)) < 2000
    request = Request(tokenizer.encode("Ada, as JSON: "), sent(processor))
    (output,) = host.PyExecutor(partial(next_logits, real_model)).run([request])
    assert output[-1] == EOS
    jsonschema.validate(json.loads(tokenizer.decode(output[:-1])), PERSON)


def test_requests_that_share_a_processor_keep_their_own_prompt_and_phrase(executor, tokenizer):
    processors = [
        CiteFromPromptLogitsProcessor(tokenizer, 100, boost_eos=False),
        ForceLastPhraseLogitsProcessor(" The end.", tokenizer),
    ]
    processor = LogitsProcessor(tokenizer, processors=processors, max_tokens=8)
    requests = [Request(tokenizer.encode(text), processor) for text in (" cat", " dog dog")]
    texts = tokenizer.batch_decode(executor().run(requests, prefill_chunks=3), skip_special_tokens=True)
    assert re.fullmatch(r"( cat)+ The end\.", texts[0])
    assert re.fullmatch(r"( dog)+ The end\.", texts[1])


@pytest.mark.parametrize(
    ("settings", "beam_width", "message"),
    [
        ({"disable_overlap_scheduler": False}, 1, "disable_overlap_scheduler=True"),
        ({"speculation": "one model"}, 1, "use the guided decoder"),
        ({"speculation": "two models"}, 1, "use the guided decoder"),
        ({"policy": "MAX_UTILIZATION"}, 1, "GUARANTEED_NO_EVICT"),
        ({}, 2, "each beam's own tokens"),
    ],
)
def test_a_request_that_would_slip_past_the_processor_fails_alone(
    executor, tokenizer, settings, beam_width, message
):
    processor = LogitsProcessor(tokenizer, CODE)
    refused, free = executor(**settings).run(
        [Request([5], sent(processor), beam_width=beam_width), Request([5])], 1
    )
    assert re.match(f"guiderail: .*{message}", refused)
    assert len(free) == 1
    hidden = Request([5], lambda *arguments: processor(*arguments), beam_width=beam_width)
    with pytest.raises(GuiderailError, match=message):
        executor(**settings).run([hidden])


def test_a_first_token_from_another_server_is_part_of_the_output(executor, tokenizer):
    one, dash = tokenizer.convert_tokens_to_ids(["1", "-"])
    (output,) = executor().run([Request([5], LogitsProcessor(tokenizer, CODE), output=[one])])
    assert re.fullmatch("1[0-9]{2}-[0-9]{3}", tokenizer.decode(output[:-1]))
    with pytest.raises(GuiderailError, match="does not allow"):
        executor().run([Request([5], LogitsProcessor(tokenizer, CODE), output=[dash])])


class Watched(list):
    """Counts the tokens that are read from it."""

    reads = 0

    def __getitem__(self, where):
        found = super().__getitem__(where)
        Watched.reads += len(found) if isinstance(where, slice) else 1
        return found

    def __iter__(self):
        Watched.reads += len(self)
        return super().__iter__()


@pytest.mark.parametrize("width", [1, 4])
def test_beams_get_their_own_masks_from_a_bounded_number_of_tokens(executor, tokenizer, width):
    """Beams pick their parents at random, but the first keeps apart from the rest for ever."""
    guide = GuidedDecodingParams(grammar='root ::= ("(" root ")" | "[" root "]")*')
    machine = Compiler(Vocabulary.from_pretrained(SMOLLM)).compile(guide)
    request = Request([5], processor := LogitsProcessor(tokenizer, guide), beam_width=width)
    executor(has_beam_histories=True)._validate_request(request)
    brackets, chance, reads = tokenizer.convert_tokens_to_ids(list("([])")), random.Random(0), []
    rows, bits = [([5], machine.start)], np.empty(SMOLLM_WIDTH // 32, np.int32)

    def allowed(state):
        machine.fill_bitmask(state, bits)
        return set(np.unpackbits(bits.view(np.uint8), bitorder="little").nonzero()[0].tolist())

    for _ in range(150):
        Watched.reads = 0
        masks = call(processor, request.py_request_id, *(Watched(row) for row, _ in rows))
        reads.append(Watched.reads)
        assert masks == [allowed(state) for _, state in rows]
        parents = [0, *(chance.randrange(len(rows) > 1, len(rows)) for _ in range(width - 1))]
        tokens = [chance.choice([token for token in brackets if token in masks[i]]) for i in parents]
        rows = [
            ([*rows[i][0], token], machine.advance(rows[i][1], token))
            for i, token in zip(parents, tokens, strict=True)
        ]
    assert max(reads) <= 3 * width**2 + width**3


def test_beams_that_have_ended_or_had_no_token_left_allow_only_eos(executor, tokenizer):
    request = Request(
        [5], processor := LogitsProcessor(tokenizer, GuidedDecodingParams(regex="1(2a)?")), beam_width=3
    )
    executor(has_beam_histories=True)._validate_request(request)
    one, two, a = tokenizer.convert_tokens_to_ids(list("12a"))
    step = partial(call, processor, request.py_request_id)
    assert step([5]) == [{one}]
    assert step([5, one], [5, a], [5, two]) == [{two, EOS}, {EOS}, {EOS}]
    assert step([5, one, EOS], [5, one, two], [5, a, EOS]) == [{EOS}, {a}, {EOS}]
    assert step([5, one, two, a], [5, one, EOS, -1], [5, one, EOS]) == [{EOS}] * 3


def test_the_histories_of_slots_are_never_taken_for_those_of_beams(tokenizer):
    processor = LogitsProcessor(tokenizer, GuidedDecodingParams(regex="1ax|2by"))
    one, two, a, b = tokenizer.convert_tokens_to_ids(list("12ab"))
    call(processor, 0, [5])
    call(processor, 0, [5, one], [5, two])
    with pytest.raises(GuiderailError, match="does not allow"):
        call(processor, 0, [5, one, b], [5, two, b])  # both beams go on from the second
    with pytest.raises(GuiderailError, match="none of the last"):
        call(processor, 0, [5, a, a], [5, two, b])
    with pytest.raises(GuiderailError, match="each beam's own tokens"):  # the TensorRT backend gives a stream
        processor(1, torch.zeros(2, 1, PADDED), [[5], [5]], 77, None)


@pytest.mark.triton
def test_256_unpickled_processors_share_one_pool_which_is_emptied_when_they_go(host, monkeypatch):
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    from guiderail.runtime.backends.triton import opening

    small = Tokenizer(models.BPE({"a": 0, "b": 1, "</s>": 2}, []))
    small.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=small, eos_token="</s>")
    pickled = pickle.dumps(LogitsProcessor(tokenizer, GuidedDecodingParams(regex="ab")))
    device, runtimes, pools = torch.device("cuda", 0) if HAS_GPU else torch.device("cpu"), [], []

    def open_runtime(vocabulary, device, resident):
        runtimes.append(Runtime(vocabulary, device, resident=True, backend="triton"))
        return runtimes[-1]

    monkeypatch.setattr(beams, "Runtime", open_runtime)
    monkeypatch.setattr(opening.StreamedMasker, "__init__", counting(opening.StreamedMasker.__init__, pools))
    monkeypatch.setattr(processor_module, "shared_runtime", lru_cache(beams.SharedRuntime))
    executor = host.PyExecutor(lambda rows: torch.zeros(1, 1, 3, device=device))
    requests = [Request([1], pickle.loads(pickled)) for _ in range(256)]
    assert executor.run(requests[:2], 2) == [[0, 1]] * 2
    monkeypatch.setattr(runtimes[0], "apply", lambda logits, slots: None)  # the interpreter is slow
    executor.run(requests[2:-1], 1)
    unadmitted = pickle.loads(pickled)  # as in the TensorRT backend
    unadmitted(0, torch.zeros(1, 1, 3, device=device), [[1]], None, None)

    assert (len(runtimes), len(pools)) == (1, 1)
    (runtime,) = runtimes
    assert len(runtime._residents.device_slots) == 256
    gc.disable()  # no cycle may hold them
    try:
        del requests[:100]
        assert len(runtime._residents.device_slots) == 156
        del requests, unadmitted
        assert not runtime._residents.device_slots
        assert not runtime._sequences
    finally:
        gc.enable()


def counting(method, calls):
    def counted(self, *arguments):
        calls.append(arguments)
        return method(self, *arguments)

    return counted


def test_a_request_that_goes_in_the_middle_of_a_step_is_removed_after_it(tokenizer):
    processor = LogitsProcessor(tokenizer, CODE)
    call(processor, 0, [5])
    with beams.shared_runtime(processor._machine.vocabulary, torch.device("cpu")).turn() as runtime:
        before = len(runtime._sequences)
        del processor
        assert len(runtime._sequences) == before
    assert len(runtime._sequences) < before


def test_a_request_keeps_its_runtime_while_other_vocabularies_come_and_go(tokenizer):
    digits, letters = (LogitsProcessor(tokenizer, GuidedDecodingParams(regex=r)) for r in ("1{9}", "z{9}"))
    (one,) = tokenizer.encode("1")
    assert call(digits, 0, [5]) == [{one}]
    for _ in range(5):
        beams.shared_runtime(Vocabulary([b"a", None], [1]), torch.device("cpu"))
    call(letters, 0, [5])
    assert call(digits, 0, [5, one]) == [{one}]


@pytest.mark.parametrize("is_special", [True, False])
def test_a_tokenizer_may_be_longer_than_the_logits(tokenizer, is_special):
    longer = copy.deepcopy(tokenizer)
    longer.add_tokens(["<image>"], special_tokens=is_special)
    processor = sent(LogitsProcessor(longer, GuidedDecodingParams(choice=["<image>"])))
    assert (len(pickle.dumps(processor)) < 2000) == is_special  # the model's name will do
    processor(0, logits := torch.zeros(1, 1, SMOLLM_WIDTH), [[5]], None, None)
    assert set(logits.flatten().isfinite().nonzero().flatten().tolist()) == set(tokenizer.encode("<"))
    with pytest.raises(VocabularyError, match="the logits have 1 columns"):
        processor(1, torch.zeros(1, 1, 1), [[5]], None, None)


def test_state_follows_beams_that_trade_places(tokenizer):
    processor = LogitsProcessor(tokenizer, GuidedDecodingParams(regex="1a|2b"))
    one, two, a, b = tokenizer.convert_tokens_to_ids(list("12ab"))
    assert call(processor, 0, [a]) == [{one, two}]  # the prompt is no part of the text
    assert call(processor, 0, [a, one], [a, two], [a, one]) == [{a}, {b}, {a}]
    assert call(processor, 0, [a, two, b], [a, one, a]) == [{EOS}, {EOS}]


def test_stale_tokens_are_refused_where_no_executor_has_spoken(tokenizer):
    processor = LogitsProcessor(tokenizer, CODE)
    call(processor, 0, [5])
    with pytest.raises(GuiderailError, match="disable_overlap_scheduler=True"):
        call(processor, 0, [5])


def test_a_token_that_slipped_past_the_processor_is_reported(tokenizer):
    processor, (one, dash) = LogitsProcessor(tokenizer, CODE), tokenizer.convert_tokens_to_ids(["1", "-"])
    for req_id in (0, 1):
        call(processor, req_id, [5])
    assert call(processor, 0, [5, one, one, one]) == [{dash}]
    with pytest.raises(GuiderailError, match="without calling the logits processor"):
        call(processor, 1, [5, one, dash])


def test_state_is_bounded_and_forgetting_is_never_silent(tokenizer, monkeypatch):
    monkeypatch.setattr(processor_module, "_MOST_REQUESTS", 2)
    monkeypatch.setattr(processor_module, "_MOST_PROMPT_LENGTHS", 4)
    processor = LogitsProcessor(tokenizer, GuidedDecodingParams(regex="1a"))
    one, a = tokenizer.convert_tokens_to_ids(["1", "a"])
    for req_id in range(6):
        call(processor, req_id, [5])
    assert len(processor._requests) == 2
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


def guide_of(kind, guide):
    return SimpleNamespace(guide_type=GuideType[kind], guide=guide)


@pytest.mark.parametrize("speculation", [None, "one model"])
def test_a_refused_guide_fails_its_own_request(executor, tokenizer, speculation):
    """Under one-model speculation it would otherwise run free, or under the last matcher of its slot."""
    install_guided_decoder()
    guided = executor(speculation=speculation, guided_config=guided_config(tokenizer), width=PADDED)
    good, bad = guide_of("REGEX", "[0-9]{2}"), guide_of("REGEX", r"(a)\1")
    for guides in ([bad, good], [good, bad]):
        outputs = guided.run([Request([5], guide=guide) for guide in guides])
        assert re.match("guiderail: .*backreference", outputs[guides.index(bad)])
        assert re.fullmatch("[0-9]{2}", tokenizer.decode(outputs[guides.index(good)][:-1]))


@pytest.mark.parametrize(
    ("settings", "beam_width", "message"),
    [
        ({"guided_config": None}, 1, "without guided_decoding_backend"),
        ({}, 2, "none for each beam"),
        ({"policy": "MAX_UTILIZATION"}, 1, "GUARANTEED_NO_EVICT"),
        ({"speculation": "one model", "pp_size": 2}, 1, "in a pipeline"),
    ],
)
def test_a_guide_that_would_not_be_kept_is_refused(host, executor, settings, beam_width, message):
    install_guided_decoder()
    host.XGrammarMatcherFactory = lambda *arguments: None  # refused before any factory is asked
    request = Request([5], guide=guide_of("JSON", None), beam_width=beam_width)
    assert message in executor(**{"guided_config": object()} | settings).run([request])[0]


def test_an_llm_that_chose_llguidance_is_left_alone(host, executor):
    install_guided_decoder()
    other = executor(policy="MAX_UTILIZATION")
    other.llm_args.guided_decoding_backend = "llguidance"
    request = Request([5], guide=guide_of("REGEX", "a"))
    assert other._validate_request(request) is None
    other.llm_args.guided_decoding_backend = "xgrammar"
    with pytest.raises(GuiderailError, match="GUARANTEED_NO_EVICT"):
        other._validate_request(request)


def test_installing_replaces_the_stock_factory_or_names_what_has_moved(host):
    install_guided_decoder()
    assert host.XGrammarMatcherFactory is GrammarMatcherFactory
    del host.PyExecutor._validate_request
    with pytest.raises(GuiderailError, match=r"cannot plug into TensorRT-LLM.*_validate_request.*1\.2\.1"):
        install_guided_decoder()
    del host.XGrammarMatcherFactory
    with pytest.raises(GuiderailError, match=r"TensorRT-LLM 9\.9 has no XGrammarMatcherFactory"):
        install_guided_decoder()


def test_the_manuals_snippets_run(host, executor, tokenizer):
    def load(name, disable_overlap_scheduler=False, guided_decoding_backend=None):
        config = guided_decoding_backend and guided_config(tokenizer)
        own = executor(
            disable_overlap_scheduler=disable_overlap_scheduler, guided_config=config, width=PADDED
        )

        def generate(texts, params):
            guide = config and guide_of("REGEX", params.guided_decoding.regex)
            processor = None if config else sent(params.logits_processor)
            return own.run([Request(tokenizer.encode(text), processor, guide) for text in texts])

        return SimpleNamespace(tokenizer=tokenizer, generate=generate)

    host.LLM, host.SamplingParams, host.GuidedDecodingParams = load, SimpleNamespace, SimpleNamespace
    for snippet in snippets_with("(from|import) tensorrt_llm"):
        exec(snippet, names := {"__name__": "__main__"})
        assert re.fullmatch("[0-9]{4}", tokenizer.decode(names["results"][0][:-1]))
    assert host.XGrammarMatcherFactory is GrammarMatcherFactory
