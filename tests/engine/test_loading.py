"""The ways to give `LLM` a model, and what a script for TensorRT-LLM asks of it."""

import copy
import gc
import pickle
import weakref

import peft
import pytest
import torch
import transformers

from guiderail import LLM, GuidedDecodingParams, GuiderailError, LoRARequest, RequestOutput, SamplingParams
from tests.engine.models import greedy, tiny_model

GREEDY = SamplingParams(temperature=0, max_tokens=6)
PROMPTS = ["Hi", "Once upon a time"]


def assert_runs_like(llm, model):
    for result in llm.generate(PROMPTS, GREEDY, use_tqdm=False):
        assert result.outputs[0].token_ids == greedy(model, result.prompt_token_ids, 6)


def test_a_loaded_model_is_used_as_it_is(smollm_tokenizer):
    model = tiny_model(attention_dropout=0.5).double().train()
    llm = LLM(model, tokenizer=smollm_tokenizer)
    assert (llm.tokenizer, model.dtype, model.training) == (smollm_tokenizer, torch.float64, False)
    assert_runs_like(llm, model)
    with pytest.raises(ValueError, match="would put layers into the model that you loaded"):
        llm.generate("Hi", lora_request=LoRARequest("a", 1, "folder"))
    model(torch.tensor([[5, 6]])).logits.sum().backward()
    assert model.lm_head.weight.grad.any()


def test_a_loaded_model_knows_its_tokenizer(folder, reference):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64)
    assert_runs_like(LLM(model, dtype="float32"), reference)
    assert model.dtype == torch.float32


def test_a_peft_model_keeps_its_adapter(smollm_tokenizer, reference):
    config = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False, lora_alpha=100)
    model = peft.get_peft_model(tiny_model(), config)
    assert_runs_like(LLM(model, tokenizer=smollm_tokenizer), model.base_model)
    assert greedy(model.base_model, [100], 6) != greedy(reference, [100], 6)


def test_loading_options_go_to_transformers(folder, reference, smollm_tokenizer, tmp_path):
    on_disk = dict.fromkeys(["model.embed_tokens", "model.layers.1"], "disk")
    device_map = on_disk | dict.fromkeys(
        ["model.layers.0", "model.norm", "model.rotary_emb", "lm_head"], "cpu"
    )
    llm = LLM(
        folder,
        tokenizer=smollm_tokenizer,
        device_map=device_map,
        offload_folder=tmp_path,
        attn_implementation="eager",
        local_files_only=True,
    )
    network = llm._engine.worker.model.network
    assert (network.hf_device_map, network.config._attn_implementation) == (device_map, "eager")
    assert_runs_like(llm, reference)
    expected = LLM(reference, tokenizer=smollm_tokenizer).choose("Hi", ["no way", "yes"]).probabilities
    assert llm.choose("Hi", ["no way", "yes"]).probabilities == pytest.approx(expected, rel=1e-2)
    assert LLM(folder, torch_dtype=torch.float64)._engine.worker.model.network.dtype == torch.float64


@pytest.mark.parametrize("architecture", ["t5", "bart"])
def test_an_encoder_decoder_is_sent_to_the_adapter(tmp_path, architecture):
    config = transformers.AutoConfig.for_model(architecture, vocab_size=8, d_model=16)
    config.save_pretrained(tmp_path)
    with torch.device("meta"):
        loaded = transformers.AutoModelForSeq2SeqLM.from_config(config)
    for model in (tmp_path, loaded):
        with pytest.raises(ValueError, match=r"encoder-decoder.*integrations\.transformers\.LogitsProcessor"):
            LLM(model)


def test_mistakes_are_named(folder, reference):
    for model, options, message in [
        (reference, {}, "no name by which to find its tokenizer"),
        (reference, {"tokenizer": 3}, "tokenizer must be a name, a folder or a transformers tokenizer"),
        (reference, {"device_map": "auto"}, "device_map is an option for loading a model"),
        (reference.model, {}, "LlamaModel does not write text"),
        (None, {}, "model must be a name, a folder or a transformers model, not NoneType"),
        (folder, {"device": "cpu", "device_map": "cpu"}, "give device or device_map, not both"),
        (folder, {"max_seq_len": 8, "max_model_len": 8}, "max_model_len or its alias max_seq_len"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            LLM(model, **options)


def test_a_missing_gpu_is_refused_with_the_cause(folder, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="device='cuda' cannot be used: this torch"):
        LLM(folder, device="cuda")


def test_a_lone_prompt_gives_a_list_that_answers_for_its_item(llm):
    ids = llm.tokenizer.encode("Hi there")
    for prompt in ("Hi there", ids, {"prompt_token_ids": ids}):
        results = llm.generate(prompt, GREEDY, use_tqdm=False)
        (result,) = results
        assert isinstance(results, list)
        assert type(result) is RequestOutput
        assert (results.outputs, results.prompt_token_ids) == (result.outputs, ids)
        for twin in (copy.deepcopy(results), pickle.loads(pickle.dumps(results))):
            assert (twin, twin.outputs) == ([result], result.outputs)
    assert llm.chat([{"role": "user", "content": "Hi"}], GREEDY, use_tqdm=False).finished
    assert type(llm.generate(["Hi there"], GREEDY, use_tqdm=False)) is list


def test_a_script_for_tensorrt_llm(folder):
    options = {"guided_decoding_backend": "xgrammar", "disable_overlap_scheduler": True, "backend": "pytorch"}
    with LLM(model=str(folder), max_batch_size=2, max_seq_len=9, **options) as llm:
        params = SamplingParams(guided_decoding=GuidedDecodingParams(regex="[0-9]+"), ignore_eos=True)
        output = llm.generate("Hi", sampling_params=params)
        assert (output.prompt, len(output.outputs[0].token_ids)) == ("Hi", 8)
        network = weakref.ref(llm._engine.worker.model.network)
    gc.collect()
    assert network() is None
    with pytest.raises(GuiderailError, match="has been shut down"):
        llm.generate("Hi")
