"""`LLM(engine="vllm")` and plain `vllm.LLM` in this process, with n-gram drafts and a small KV cache."""

import dataclasses
import gc
import json
import re

import jsonschema
import pytest
import vllm
from vllm.exceptions import VLLMValidationError
from vllm.platforms import current_platform
from vllm.sampling_params import BeamSearchParams as VllmBeamSearchParams
from vllm.sampling_params import StructuredOutputsParams

from guiderail import (
    LLM,
    BeamSearchParams,
    CiteFromPromptLogitsProcessor,
    Compiler,
    ConstraintError,
    ForceLastPhraseLogitsProcessor,
    GuidedDecodingParams,
    GuiderailError,
    MaxTimeLogitsProcessor,
    MultipleChoiceLogitsProcessor,
    PreventHallucinationLogitsProcessor,
    Runtime,
    SamplingParams,
    TriggerPhraseLogitsProcessor,
    Vocabulary,
)
from guiderail.compile.machine import compiled_of
from guiderail.integrations.vllm import backend, processor
from guiderail.runtime.bitmasks import Bitmasks
from tests.integrations.snippets import snippets_with
from tests.integrations.vllm.programs import COUNTING, ESSAY, PERSON, SMOLLM, SUMS, stepwise

NO_THREES = "( [124],){4}"  # the drafts, which follow the prompt, are right only some of the time


@pytest.fixture(scope="module")
def llm():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
        patch.setenv("GUIDERAIL_VLLM", "0")  # `LLM` switches the plugin on by itself
        yield LLM(
            SMOLLM,
            engine="vllm",
            dtype="float32",
            enforce_eager=True,
            compilation_config={"custom_ops": ["none"]},
            speculative_config={
                "method": "ngram",
                "num_speculative_tokens": 3,
                "prompt_lookup_min": 2,
                "prompt_lookup_max": 4,
            },
            max_model_len=128,
            max_num_seqs=8,
            max_num_batched_tokens=48,
            block_size=32,
            num_gpu_blocks_override=9,
            enable_prefix_caching=False,
        )


def counts(llm):
    metrics = {metric.name: getattr(metric, "value", 0) for metric in llm._engine._llm.get_metrics()}
    names = ("num_preemptions", "spec_decode_num_accepted_tokens", "spec_decode_num_draft_tokens")
    return [metrics[f"vllm:{name}"] for name in names]


def greedy(*processors, max_tokens=14, guided_decoding=None, **guide):
    guided = GuidedDecodingParams(**guide) if guide else guided_decoding
    return SamplingParams(
        temperature=0, max_tokens=max_tokens, guided_decoding=guided, logits_processors=processors
    )


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert type(result) is type(wanted)
        assert (result.prompt, result.prompt_token_ids) == (wanted.prompt, wanted.prompt_token_ids)
        for output, other in zip(result.outputs, wanted.outputs, strict=True):
            assert output.cumulative_logprob == pytest.approx(other.cumulative_logprob, abs=1e-2)
            blank = {"cumulative_logprob": 0, "logprobs": None}
            assert dataclasses.replace(output, **blank) == dataclasses.replace(other, **blank), output.text


def test_programs_match_the_embedded_engine_through_drafts_and_preemption(llm, embedded):
    all_params = [
        greedy(),
        greedy(regex=NO_THREES),
        greedy(json=ESSAY),
        greedy(CiteFromPromptLogitsProcessor(None, 3), json=PERSON),
        greedy(TriggerPhraseLogitsProcessor(None, " and so on", ",", trigger_count=2)),
        greedy(ForceLastPhraseLogitsProcessor(" Bye.", None)),
        greedy(PreventHallucinationLogitsProcessor(None, minp=0.999, tolerate=4, phrase=" Hm.")),
        greedy(MultipleChoiceLogitsProcessor(None, ["four", "five"])),
        greedy(MaxTimeLogitsProcessor(None, 0), grammar=SUMS),
    ]
    prompts, before = [COUNTING] * len(all_params), counts(llm)
    results = llm.generate(prompts, all_params, use_tqdm=False)
    preemptions, accepted, drafted = (now - then for now, then in zip(counts(llm), before, strict=True))

    assert_same(results, embedded.generate(prompts, list(map(stepwise, all_params)), use_tqdm=False))
    assert preemptions > 0
    assert 0 < accepted < drafted
    metrics = [result.metrics for result in results]
    assert 0 < sum(each.accepted_draft_tokens for each in metrics) <= accepted
    assert sum(each.draft_tokens for each in metrics) == drafted
    assert all(each.model_calls == each.generated_tokens - each.accepted_draft_tokens for each in metrics)
    times = results[0].metrics
    assert times.arrival_time < times.first_token_time < times.finished_time


@pytest.mark.parametrize(
    ("options", "config"),
    [
        ({}, None),
        ({"max_draft_tokens": 0}, None),
        ({"max_draft_tokens": 8}, {"method": "guiderail", "num_speculative_tokens": 8}),
    ],
)
def test_max_draft_tokens_chooses_the_speculative_method(llm, monkeypatch, options, config):
    given = {}
    monkeypatch.setattr(vllm, "LLM", lambda _, **options: given.update(options) or llm._engine._llm)
    LLM(SMOLLM, engine="vllm", **options)
    assert given.get("speculative_config") == config
    with pytest.raises(TypeError, match="max_draft_tokens or vLLM's speculative_config, not both"):
        LLM(SMOLLM, engine="vllm", max_draft_tokens=0, speculative_config={"method": "ngram"})


def test_options_mean_what_they_do_on_the_embedded_engine(llm, embedded):
    machine = Compiler(Vocabulary.from_pretrained(SMOLLM)).compile(
        GuidedDecodingParams(regex=" [5-9]"), (), [28]
    )
    all_params = [
        dataclasses.replace(greedy(max_tokens=6), stop=[", 2"], n=2, logprobs=2, prompt_logprobs=1),
        dataclasses.replace(greedy(regex="( [1-9],){2,}", max_tokens=12), stop=[" "]),
        dataclasses.replace(greedy(regex="[a-c]{1,2}"), ignore_eos=True),
        greedy(guided_decoding=machine),
    ]
    prompts = [COUNTING] * len(all_params)
    results = llm.generate(prompts, all_params, use_tqdm=False)
    expected = embedded.generate(prompts, list(map(stepwise, all_params)), use_tqdm=False)
    assert_same(results, expected)
    for ours, theirs in [
        (results[0].outputs[0].logprobs, expected[0].outputs[0].logprobs),
        (results[0].prompt_logprobs[1:], expected[0].prompt_logprobs[1:]),
    ]:
        assert [set(row) for row in ours] == [set(row) for row in theirs]


@pytest.mark.parametrize("guided", [None, GuidedDecodingParams(choice=[" Paris", " Rome", " Lyon"])])
def test_beam_search_matches_the_embedded_engine(llm, embedded, guided):
    params = BeamSearchParams(beam_width=2, max_tokens=3, guided_decoding=guided)
    (ours,), (theirs,) = (
        engine.beam_search("The capital of France is", params) for engine in (llm, embedded)
    )
    assert [beam.token_ids for beam in ours.sequences] == [beam.token_ids for beam in theirs.sequences]
    assert [beam.score for beam in ours.sequences] == pytest.approx(
        [beam.score for beam in theirs.sequences], abs=1e-2
    )


def test_choose_matches_the_embedded_engine(llm, embedded):
    prompts, options = (
        ["The capital of France is", [{"role": "user", "content": "Hi"}]],
        ["Paris", "Paris Nord"],
    )
    for ours, theirs in zip(llm.choose(prompts, options), embedded.choose(prompts, options), strict=True):
        assert ours.probabilities == pytest.approx(theirs.probabilities, rel=1e-2, abs=0)


def test_healed_streams_interleave_with_other_calls(llm, embedded):
    prompt = "The link is http:"
    all_params = [
        dataclasses.replace(greedy(max_tokens=6), heal_prompt=True, stop=[":", ".c"]),
        dataclasses.replace(greedy(regex=r"\S+", max_tokens=6), heal_prompt=True),
    ]
    first, second = (llm.stream(prompt, params) for params in all_params)
    texts = [next(first), next(second)]
    assert texts == ["//", "//"]
    next(llm.stream(prompt, greedy(max_tokens=100)))  # and dropped
    results = llm.generate([prompt] * 2, all_params, use_tqdm=False)
    assert_same(results, embedded.generate([prompt] * 2, list(map(stepwise, all_params)), use_tqdm=False))
    for text, stream, result in zip(texts, (first, second), results, strict=True):
        assert text + "".join(stream) == stream.output.text == result.outputs[0].text
        assert stream.output.steered_at == result.outputs[0].steered_at
    assert not llm._engine._streams


def test_chat_samples_several_outputs(llm):
    params = SamplingParams(
        n=3, seed=0, temperature=2, guided_decoding=GuidedDecodingParams(regex="[0-9]{4}")
    )
    (result,) = llm.chat([{"role": "user", "content": "A year?"}], params, use_tqdm=False)
    assert all(re.fullmatch("[0-9]{4}", output.text) for output in result.outputs)
    assert len({output.text for output in result.outputs}) > 1


def test_the_manuals_script_runs(llm, monkeypatch):
    monkeypatch.setattr("guiderail.LLM", lambda model, engine: {(SMOLLM, "vllm"): llm}[model, engine])
    (snippet,) = snippets_with('(from|import) vllm|[^#\n]*engine="vllm"')
    exec(snippet, names := {})
    assert re.fullmatch(" [0-9]{4}", names["result"].outputs[0].text)


def test_refusals_are_guiderails_own(llm, monkeypatch):
    with pytest.raises(ConstraintError, match="prompt 1: max_tokens=2 is too small"):
        llm.generate(["a", "b"], [greedy(), greedy(json=PERSON, max_tokens=2)])
    with pytest.raises(TypeError, match="watch is not one of guiderail's"):
        llm.generate("a", stepwise(greedy()))
    monkeypatch.setattr(llm._engine._llm.llm_engine.vllm_config.parallel_config, "world_size", 2)
    with pytest.raises(ConstraintError, match="MaxTimeLogitsProcessor reads a clock"):
        llm.generate("a", greedy(MaxTimeLogitsProcessor(None, 1)), use_tqdm=False)
    monkeypatch.setattr(type(current_platform), "uses_standalone_cpu_model_runner", lambda *given: True)
    with pytest.raises(ConstraintError, match="without Triton vLLM runs none"):
        llm.generate("a", greedy(regex="a"), use_tqdm=False)


def plain(max_tokens=14, extra=None, **guide):
    guided = StructuredOutputsParams(**guide) if guide else None
    return vllm.SamplingParams(
        temperature=0, max_tokens=max_tokens, structured_outputs=guided, extra_args=extra
    )


def test_plain_vllm_takes_bitmasks_through_drafts_and_preemption(llm, embedded):
    cases = [{"regex": NO_THREES}] * 4 + [
        {"json": ESSAY},
        {"regex": "( [1-9],)+", "max_tokens": 11},
    ]
    prompts, before = [COUNTING] * len(cases), counts(llm)
    all_params = [plain(**case) for case in cases]
    results = llm._engine._llm.generate(prompts, all_params, use_tqdm=False)
    preemptions, accepted, _ = (now - then for now, then in zip(counts(llm), before, strict=True))

    expected = embedded.generate(prompts, [stepwise(greedy(**case)) for case in cases], use_tqdm=False)
    for (output,), (wanted,) in (
        (ours.outputs, theirs.outputs) for ours, theirs in zip(results, expected, strict=True)
    ):
        assert (list(output.token_ids), output.finish_reason) == (wanted.token_ids, wanted.finish_reason)
    jsonschema.validate(json.loads(results[4].outputs[0].text), ESSAY)
    assert preemptions > 0
    assert accepted > 0
    assert (all_params[0].structured_outputs.regex, all_params[0].extra_args) == (NO_THREES, None)


@pytest.mark.parametrize(("switch", "slots"), [("1", 0), ("logits", 1)])
def test_the_switch_picks_the_route(llm, monkeypatch, switch, slots):
    monkeypatch.setenv("GUIDERAIL_VLLM", switch)
    (worker,), added = processor._instances, []
    monkeypatch.setattr(
        worker._runtime,
        "add",
        lambda *given, **named: added.append(1) or Runtime.add(worker._runtime, *given, **named),
    )
    assert llm._engine._llm.generate("a", plain(choice=["x"]), use_tqdm=False)[0].outputs[0].text == "x"
    assert len(added) == slots


@pytest.mark.parametrize("options", [{"max_tokens": 2**40, "ignore_eos": True}, {"seed": 2**63 - 1}])
def test_numbers_too_wide_for_the_workers_do_not_reach_them(llm, options):
    params = vllm.SamplingParams(n=2, structured_outputs=StructuredOutputsParams(choice=["x"]), **options)
    (result,) = llm._engine._llm.generate("a", params, use_tqdm=False)
    assert [output.text for output in result.outputs] == ["x", "x"]


def test_vllms_beam_search_does_not_fall_back_on_a_stock_backend(llm):
    params = VllmBeamSearchParams(
        beam_width=2, max_tokens=2, structured_outputs=StructuredOutputsParams(regex="a")
    )
    with pytest.raises(VLLMValidationError, match="beam search takes no constraint"):
        llm._engine._llm.beam_search([{"prompt": "a"}], params)


def test_an_error_in_a_step_fails_its_request_alone(llm, monkeypatch):
    def explode(*arguments):
        raise RuntimeError("out of order")

    cite = CiteFromPromptLogitsProcessor(None, 0.125)
    (hooks,) = compiled_of(
        llm._engine.frontend.compiler.compile(GuidedDecodingParams(regex="ab"), [cite])
    ).hooks
    monkeypatch.setattr(hooks, "before_mask", explode)
    fill = Bitmasks.fill
    doomed = compiled_of(llm._engine.frontend.compiler.compile(GuidedDecodingParams(regex="ab"))).automaton

    def fill_or_explode(bitmasks, runs):
        return explode() if bitmasks._table.automata[runs[0]] is doomed else fill(bitmasks, runs)

    monkeypatch.setattr(Bitmasks, "fill", fill_or_explode)
    all_params = [
        plain(regex="ab", extra={"guiderail": {"processors": [cite]}}),
        plain(regex="ab"),
        plain(regex="cd", extra={"guiderail": {"processors": [cite]}}),
        plain(regex="cd"),
    ]
    outputs = [
        result.outputs[0] for result in llm._engine._llm.generate(["a"] * 4, all_params, use_tqdm=False)
    ]
    assert [output.finish_reason for output in outputs] == ["error", "error", "stop", "stop"]
    assert outputs[2].text == outputs[3].text == "cd"
    with pytest.raises(GuiderailError, match="ended request"):
        llm.generate("a", greedy(cite, regex="ab"), use_tqdm=False)


def test_finished_requests_leave_nothing_behind(llm):
    llm.generate("a", greedy(regex="b"), use_tqdm=False)
    llm.generate("a", greedy(max_tokens=1), use_tqdm=False)  # workers hear of an end with the next step
    (worker,) = processor._instances
    assert not (worker._by_id or worker._by_index or worker._runtime._sequences)  # noqa: PT018
    gc.collect()
    assert not [item for item in gc.get_objects() if type(item) is backend.Grammar]
