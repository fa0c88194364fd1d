"""`LLM` without constraints, against transformers."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import StringIO

import pytest
import torch
from tqdm import tqdm

from guiderail.engine import LLM, LogitsProcessor, SamplingParams
from tests.engine.models import EOS, greedy, logprobs_after, scripted, tiny_model, total_logprob

PROMPTS = [
    "Hi",
    "Once upon a time there was a very small model",
    "1, 2, 3,",
    "word " * 70,
    "Ça va ? 你好",
    "The end",
    "Why is the sky blue?",
]
GREEDY = SamplingParams(temperature=0, max_tokens=6)


def token_ids(results):
    return [output.token_ids for result in results for output in result.outputs]


def test_greedy_equals_transformers_while_rows_leave_and_join(llm, reference):
    limits = [9, 2, 14, 5, 1, 11, 7]
    results = llm.generate(PROMPTS, [SamplingParams(temperature=0, max_tokens=limit) for limit in limits])
    assert [result.prompt for result in results] == PROMPTS
    assert len({result.request_id for result in results}) == len(PROMPTS)
    for result, limit in zip(results, limits, strict=True):
        (output,) = result.outputs
        assert result.finished
        assert result.prompt_token_ids == llm.get_tokenizer().encode(result.prompt)
        assert output.token_ids == greedy(reference, result.prompt_token_ids, limit)
        assert output.text == llm.tokenizer.decode(output.token_ids, skip_special_tokens=True)
        assert (output.finish_reason, output.stop_reason, output.logprobs) == ("length", None, None)
        expected = total_logprob(reference, result.prompt_token_ids, output.token_ids)
        assert output.cumulative_logprob == pytest.approx(expected, abs=1e-2)


def test_chat_equals_transformers_on_a_real_model(smollm):
    chats = [
        [{"role": "user", "content": question}]
        for question in ("What is the capital of France?", "Please tell me a long story about a fox.")
    ]
    results = smollm.chat(chats, SamplingParams(temperature=0, max_tokens=12))
    for chat, result in zip(chats, results, strict=True):
        prompt_ids = smollm.tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        assert result.prompt_token_ids == prompt_ids
        assert result.outputs[0].token_ids == greedy(smollm._engine.worker.model.network, prompt_ids, 12)
    assert results[0].outputs[0].text == "The capital of France is Paris."
    assert [result.outputs[0].finish_reason for result in results] == ["stop", "length"]


def test_chat_reads_text_parts_and_template_options(llm):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    chat = [{"role": "user", "content": parts}, {"role": "assistant", "content": "So"}]
    (result,) = llm.chat(chat, GREEDY, continue_final_message=True)
    assert result.prompt.endswith("user\na\nb<|im_end|>\n<|im_start|>assistant\nSo")
    (result,) = llm.chat(chat, GREEDY, chat_template="{{ tone }}", chat_template_kwargs={"tone": "dry"})
    assert result.prompt == "dry"
    with pytest.raises(ValueError, match="'image_url' is not supported"):
        llm.chat([{"role": "user", "content": [{"type": "image_url"}]}])


def test_every_form_of_prompt_gives_the_same_output(llm, reference):
    text = PROMPTS[1]
    ids = llm.tokenizer.encode(text)
    embeds = reference.get_input_embeddings()(torch.tensor(ids))
    forms = [text, {"prompt": text}, {"prompt_token_ids": ids}, {"prompt_embeds": embeds}, "A shorter one"]
    results = llm.generate(forms, GREEDY)[:4]
    results += llm.generate(prompt_token_ids=ids, sampling_params=GREEDY)
    results += llm.generate(["replaced"], GREEDY, prompt_token_ids=torch.tensor([ids]))
    assert token_ids(results) == [greedy(reference, ids, 6)] * 6
    assert llm.generate([]) == []


def test_the_batch_is_bounded_and_the_model_reads_each_token_once(llm):
    shapes = []
    hook = llm._engine.worker.model.embedding.register_forward_hook(
        lambda _, ids, __: shapes.append(ids[0].shape)
    )
    try:
        limits = [2, 4, 4, 4, 2]
        llm.generate(["a b c"] * 5, [SamplingParams(temperature=0, max_tokens=limit) for limit in limits])
        llm.generate("a b c", SamplingParams(n=3, max_tokens=2))
    finally:
        hook.remove()
    assert shapes == [(4, 3), (4, 1), (1, 3), (4, 1), (3, 1), (1, 3), (3, 1)]


def test_a_lower_priority_starts_first(llm):
    priorities = [5, 0, 9, 1, -3, 1]
    results = llm.generate(list("abcdef"), GREEDY, priority=priorities)
    assert [result.prompt for result in results] == list("abcdef")
    results.sort(key=lambda result: result.metrics.first_scheduled_time)
    assert {result.prompt for result in results[:4]} == set("ebdf")
    assert results[4].metrics.first_scheduled_time >= results[0].metrics.finished_time


def test_metrics(llm):
    metrics = llm.generate("Hi", SamplingParams(n=2, max_tokens=5, seed=0))[0].metrics
    assert metrics.arrival_time <= metrics.first_scheduled_time <= metrics.first_token_time
    assert metrics.first_token_time <= metrics.finished_time
    assert metrics.time_in_queue >= 0
    assert (metrics.generated_tokens, metrics.model_calls, metrics.forced_tokens) == (10, 10, 0)


def test_a_seed_fixes_the_outputs_whatever_the_batch(llm):
    seeded = SamplingParams(n=3, seed=7, top_p=0.9, max_tokens=8)
    (alone,) = llm.generate(PROMPTS[2], seeded)
    assert [output.index for output in alone.outputs] == [0, 1, 2]
    assert len({output.text for output in alone.outputs}) == 3
    others = SamplingParams(temperature=1.5, max_tokens=5)
    crowded = llm.generate(PROMPTS[:4], [others, others, seeded, others])
    assert token_ids([crowded[2]]) == token_ids([alone])
    assert token_ids(llm.generate(PROMPTS[2], others)) != token_ids(llm.generate(PROMPTS[2], others))


def test_host_options(folder):
    options = {"seed": 3, "max_model_len": 12, "enforce_eager": True, "gpu_memory_utilization": 0.5}
    first, second = (LLM(str(folder), dtype="half", tensor_parallel_size=1, **options) for _ in range(2))
    assert first._engine.worker.model.network.dtype == torch.float16
    results = first.generate(["a b c", "a b c"], SamplingParams(max_tokens=None))
    assert token_ids(results) == token_ids(second.generate(["a b c", "a b c"]))
    assert [len(ids) for ids in token_ids(results)] == [9, 9]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"engine": "sglang"}, ValueError, "engine must be"),
        ({"engine": "other"}, ValueError, "'other'"),
        ({"quantization": "awq"}, TypeError, "quantization='awq'"),
        ({"tensor_parallel_size": 2}, TypeError, "tensor_parallel_size=2"),
        ({"dtype": "int3"}, ValueError, "'int3'"),
        ({"max_model_len": 999}, ValueError, "context is 256"),
    ],
)
def test_an_unsupported_host_option_is_refused(folder, options, error, message):
    with pytest.raises(error, match=message):
        LLM(folder, **options)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("", {}, "the prompt is empty"),
        ("word " * 300, {}, "no room in a context of 256"),
        (7, {}, "a prompt is text or a dict"),
        ({"prompt_token_ids": [49152]}, {}, "run from 0 to 49151"),
        ({"prompt": "a", "multi_modal_data": {}}, {}, "'multi_modal_data' is not supported"),
        ({"prompt_embeds": torch.zeros(3, 5)}, {}, r"shape \[tokens, 16\]"),
        ({"prompt_embeds": torch.zeros(3, 16)}, {"prompt_logprobs": 1}, "prompt_logprobs needs"),
        ("a", {"logit_bias": {10**6: 1}}, "logit_bias holds 1000000"),
        ("a", {"stop_token_ids": [10**6]}, "stop_token_ids holds 1000000"),
        ("a", {"logits_processors": [lambda logits: logits]}, "<lambda> must take"),
        ("a", {"logits_processors": ["cite"]}, "not callable"),
    ],
    ids=range(11),
)
def test_a_bad_request_is_named_before_any_runs(llm, prompt, options, message):
    first = SamplingParams(logits_processors=[lambda _, __: pytest.fail("the first request ran")])
    with pytest.raises((TypeError, ValueError), match=f"prompt 1: .*({message})"):
        llm.generate(["fine", prompt], [first, SamplingParams(**options)])


def test_lists_must_match_the_prompts_and_changed_params_are_checked_again(llm):
    with pytest.raises(ValueError, match="2 prompts, but priority has 3"):
        llm.generate(["a", "b"], priority=[1, 2, 3])
    params = SamplingParams()
    params.top_p = 7
    with pytest.raises(ValueError, match="top_p"):
        llm.generate("a", params)


def test_logprobs_are_the_models_own(llm, reference):
    params = SamplingParams(n=2, seed=1, temperature=3, max_tokens=4, logprobs=2, prompt_logprobs=1)
    params.logit_bias = {5: 4.0}
    result = llm.generate([PROMPTS[1], PROMPTS[2]], params)[1]
    prompt = result.prompt_token_ids
    assert result.prompt_logprobs[0] is None
    for output in result.outputs:
        tokens = prompt[1:] + output.token_ids
        tables = result.prompt_logprobs[1:] + output.logprobs
        counts = [1] * (len(prompt) - 1) + [2] * 4
        rows = logprobs_after(reference, prompt[:1], tokens)
        for token, table, count, row in zip(tokens, tables, counts, rows, strict=True):
            assert set(table) == {token, *row.topk(count).indices.tolist()}
            for other, entry in table.items():
                assert entry.logprob == pytest.approx(float(row[other]), abs=1e-3)
                assert entry.rank == pytest.approx(int((row >= row[other]).sum()), rel=0.01)
                assert entry.decoded_token == llm.tokenizer.decode([other])


def test_repetition_penalty_equals_transformers(llm, reference, complete):
    prompt = llm.tokenizer.encode("Once upon a time")
    output = complete(repetition_penalty=0.1)
    assert output.token_ids == greedy(reference, prompt, 16, repetition_penalty=0.1) != complete().token_ids


@pytest.mark.parametrize(
    ("options", "text", "stop_reason"),
    [
        ({}, "one two, three é four", None),
        ({"stop": "o, th"}, "one tw", "o, th"),
        ({"stop": ["ree", "thr", "never"]}, "one two, ", "thr"),
        ({"stop": "é"}, "one two, three ", "é"),
        ({"stop": "o", "min_tokens": 2}, "one two, three é f", "o"),
        ({"stop_token_ids": [28]}, "one two", 28),
    ],
)
def test_stopping(llm, complete, options, text, stop_reason):
    output = complete(logits_processors=[scripted(llm.tokenizer, "one two, three é four")], **options)
    assert (output.text, output.finish_reason, output.stop_reason) == (text, "stop", stop_reason)


def test_eos_is_held_back_ignored_or_shown(complete):
    eager = {EOS: 1000}
    assert complete(logit_bias=eager).token_ids == [EOS]
    assert complete(logit_bias=eager, min_tokens=3).token_ids == [*complete(max_tokens=3).token_ids, EOS]
    output = complete(logit_bias=eager, ignore_eos=True, max_tokens=2)
    assert (output.token_ids, output.text, output.finish_reason) == ([EOS, EOS], "", "length")
    output = complete(logit_bias=eager, ignore_eos=True, max_tokens=2, skip_special_tokens=False)
    assert output.text == "<|im_end|>" * 2


def test_every_eos_of_the_generation_config_ends_an_output(smollm_tokenizer, tmp_path):
    """The model's logits are also wider than its tokenizer, and its cache cannot be shifted."""
    model = tiny_model(
        "lfm2", vocab_size=49200, eos_token_id=[0, EOS], layer_types=["conv", "full_attention"]
    )
    model.save_pretrained(tmp_path)
    smollm_tokenizer.save_pretrained(tmp_path)
    hybrid = LLM(tmp_path, max_num_seqs=2)
    assert token_ids(hybrid.generate("a", SamplingParams(logit_bias={0: 1000}))) == [[0]]
    limits = [2, 5, 4]
    results = hybrid.generate(PROMPTS[:3], [SamplingParams(temperature=0, max_tokens=n) for n in limits])
    assert token_ids(results) == [
        greedy(model, result.prompt_token_ids, limit) for result, limit in zip(results, limits, strict=True)
    ]


def test_each_calling_convention(llm):
    prompt, calls = llm.tokenizer.encode("a b"), []

    def two(token_ids, logits):
        calls.append(token_ids)
        return logits.index_fill(0, torch.tensor(100), 1e3)

    def three(prompt_token_ids, token_ids, logits, unused=None):
        calls.append((prompt_token_ids, token_ids))
        return logits

    class Five(LogitsProcessor):
        def __call__(self, req_id, logits, token_ids, stream_ptr, client_id):
            calls.append((req_id, token_ids, logits.shape))
            if len(token_ids[0]) > len(prompt):
                logits[..., 200] = torch.inf

    (result,) = llm.generate("a b", SamplingParams(max_tokens=2, logits_processor=[two, three, Five()]))
    assert result.outputs[0].token_ids == [100, 200]
    req_id, shape = int(result.request_id), (1, 1, 49152)
    assert calls[:3] == [[], (prompt, []), (req_id, [prompt], shape)]
    assert calls[3:] == [[100], (prompt, [100]), (req_id, [[*prompt, 100]], shape)]


def test_a_callable_with_clone_is_not_shared(llm):
    class Counter:
        token = 100

        def clone(self):
            return Counter()

        def __call__(self, token_ids, logits):
            self.token += 1
            logits[self.token] = torch.inf

    results = llm.generate(["a", "b"], SamplingParams(n=2, max_tokens=2, logits_processors=Counter()))
    assert token_ids(results) == [[101, 102]] * 4


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _, logits: logits * torch.nan, "produced NaN"),
        (lambda _, logits: logits[:5], "must return a tensor of 49152 logits"),
        (lambda _, logits: logits - torch.inf, "no token to choose"),
    ],
)
def test_a_callable_that_breaks_the_logits_is_reported(complete, function, message):
    with pytest.raises(ValueError, match=message):
        complete(logits_processors=[function])


def test_progress(llm, capsys):
    file = StringIO()
    llm.generate(["a", "b", "c"], SamplingParams(n=2, max_tokens=2), use_tqdm=partial(tqdm, file=file))
    assert "3/3" in file.getvalue()
    llm.generate("a", GREEDY, use_tqdm=False)
    assert capsys.readouterr().err == ""


def test_threads_take_turns(llm):
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda prompt: llm.generate(prompt, GREEDY)[0], PROMPTS[:3])
    assert token_ids(results) == token_ids(llm.generate(PROMPTS[:3], GREEDY))
