"""guiderail as the speculative method of `vllm.LLM`, with and without async scheduling, on few KV blocks."""

import gc
import logging
import re
from collections import Counter, defaultdict

import pytest
import vllm
from vllm.config import ReasoningConfig
from vllm.sampling_params import StructuredOutputsParams

from guiderail import CiteFromPromptLogitsProcessor, GuidedDecodingParams, SamplingParams
from guiderail.integrations.vllm.host import log
from guiderail.runtime.drafts import Drafter
from tests.integrations.vllm.programs import COUNTING, SMOLLM, reasoning_tokenizer, stepwise

RECORD = {
    "type": "object",
    "properties": {"last_number_seen": {"enum": [3, 4]}, "counting_goes_on": {"type": "boolean"}},
    "required": ["last_number_seen", "counting_goes_on"],
    "additionalProperties": False,
}
PHRASE = " and that is how we count to (four|five), again and again"
CITE = CiteFromPromptLogitsProcessor(None, 0.5)


class Engine:
    def __init__(self, llm):
        self.llm, scheduler = llm, llm.llm_engine.engine_core.engine_core.scheduler
        self.is_async = scheduler.scheduler_config.async_scheduling
        self._drafts, update = defaultdict(list), scheduler.update_from_output

        def record(scheduled, output):
            for request_id, tokens in zip(output.req_ids, output.sampled_token_ids, strict=False):
                if tokens and request_id in scheduler.requests:
                    self._drafts[request_id.partition("-")[0]].append(
                        len(scheduled.scheduled_spec_decode_tokens.get(request_id, ()))
                    )
            return update(scheduled, output)

        scheduler.update_from_output = record

    def generate(self, all_params, prompt=COUNTING):
        return self.llm.generate([prompt] * len(all_params), all_params, use_tqdm=False)

    def drafts_of(self, result):
        """The room for drafts in each step that gave the request a token."""
        return self._drafts[result.request_id]

    def counts(self):
        return Counter({metric.name: getattr(metric, "value", 0) for metric in self.llm.get_metrics()})


@pytest.fixture(scope="module", params=["sync", "async"])
def engine(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
        patch.setenv("GUIDERAIL_VLLM", "0")  # the method switches the plugin on
        patch.setenv("CPUSHIM_ASYNC_SCHEDULING", str(int(request.param == "async")))
        engine = Engine(
            vllm.LLM(
                SMOLLM,
                tokenizer=reasoning_tokenizer(tmp_path_factory.mktemp("tokenizer")),
                reasoning_parser="deepseek_r1",
                reasoning_config=ReasoningConfig(reasoning_start_str="<think>", reasoning_end_str="</think>"),
                dtype="float32",
                enforce_eager=True,
                compilation_config={"custom_ops": ["none"]},
                speculative_config={"method": "guiderail", "num_speculative_tokens": 4},
                max_model_len=96,
                max_num_seqs=6,
                max_num_batched_tokens=48,
                block_size=32,
                num_gpu_blocks_override=8,
                enable_prefix_caching=False,
                disable_log_stats=False,
            )
        )
        assert engine.is_async == (request.param == "async")
        yield engine
    engine.llm.llm_engine.engine_core.shutdown()
    vars(engine).clear()
    gc.collect()


@pytest.fixture(autouse=True)
def errors(monkeypatch):
    found = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = found.append
    monkeypatch.setattr(log, "handlers", [handler])
    yield found
    assert not found


def ask(*processors, max_tokens=32, in_reasoning=True, sampling=(), **guide):
    options = {"processors": list(processors), "in_reasoning": in_reasoning}
    return vllm.SamplingParams(
        max_tokens=max_tokens,
        structured_outputs=StructuredOutputsParams(**guide) if guide else None,
        extra_args={"guiderail": options},
        **{"temperature": 0} | dict(sampling),
    )


def test_outputs_are_the_embedded_engines_through_preemption_in_fewer_steps(engine, embedded):
    cases = [
        ((), 32, {"json": RECORD}),
        ((CITE,), 32, {"json": RECORD}),
        ((), 32, {"regex": PHRASE}),
        ((), 8, {}),
        ((), 11, {"regex": " and then( [1-9],)+ and so on"}),  # the budget steers it
        ((CITE,), 11, {"regex": " and then( [1-9],)+ and so on"}),
    ]
    before = engine.counts()
    results = engine.generate([ask(*own, max_tokens=most, **guide) for own, most, guide in cases])
    counts = engine.counts() - before

    all_params = [
        SamplingParams(
            temperature=0,
            max_tokens=most,
            guided_decoding=GuidedDecodingParams(**guide) if guide else None,
            logits_processors=own,
        )
        for own, most, guide in cases
    ]
    expected = embedded.generate([COUNTING] * len(cases), list(map(stepwise, all_params)), use_tqdm=False)
    for result, wanted in zip(results, expected, strict=True):
        (output,), (other,) = result.outputs, wanted.outputs
        assert (list(output.token_ids), output.finish_reason) == (other.token_ids, other.finish_reason)
    assert counts["vllm:num_preemptions"] > 0
    for result in results[:3]:
        assert len(result.outputs[0].token_ids) >= 1.5 * len(engine.drafts_of(result))
    assert engine.drafts_of(results[3]) == [0] * 8  # no constraint, and so no room for drafts
    assert engine.is_async or {0, 4} < {count for result in results for count in engine.drafts_of(result)}


def test_each_of_several_samples_gets_drafts_of_its_own(engine):
    regex, sampling = "[0-9][0-9] is where we stop, at [0-9]", {"n": 2, "temperature": 2, "seed": 0}
    before = engine.counts()
    (result,) = engine.generate([ask(regex=regex, sampling=sampling)])
    assert all(re.fullmatch(regex, output.text) for output in result.outputs)
    assert len({output.text for output in result.outputs}) == 2
    assert (engine.counts() - before)["vllm:spec_decode_num_accepted_tokens"] > 4


def test_drafts_start_when_the_reasoning_ends(engine):
    text, sampling = " and that is how we count to four", {"thinking_token_budget": 1}
    all_params = [ask(*own, regex=text, in_reasoning=False, sampling=sampling) for own in [(), (CITE,)]]
    for result in engine.generate(all_params, f"{COUNTING}<think>"):
        (output,), drafts = result.outputs, engine.drafts_of(result)
        assert (output.text.partition("</think>")[2], output.finish_reason) == (text, "stop")
        assert drafts[:2] == [0, 0]
        assert len(drafts) <= len(output.token_ids) - 3


def test_an_error_in_drafting_costs_a_request_only_its_drafts(engine, monkeypatch, errors):
    def explode(*arguments):
        raise RuntimeError("out of order")

    monkeypatch.setattr(Drafter, "draft", explode)
    (result,) = engine.generate([ask(regex=" one two")])
    assert (result.outputs[0].text, result.outputs[0].finish_reason) == (" one two", "stop")
    assert "drafting no more" in errors.pop().getMessage()


def test_finished_requests_leave_nothing_behind(engine):
    engine.generate([ask(max_tokens=1)])  # workers hear of an end with the next step
    executor = engine.llm.llm_engine.engine_core.engine_core.model_executor
    speculator = executor.driver_worker.model_runner.speculator
    assert not speculator._followers
    assert not speculator._table.automata
