import peft
import pytest
import torch

from guiderail.engine import LLM, BeamSearchParams, LoRARequest, SamplingParams
from tests.engine.models import greedy, tiny_model

GREEDY = SamplingParams(temperature=0, max_tokens=6)


def random_adapter(path, seed, base=None, **settings):
    """Saves an adapter, and returns the model with it merged into the weights."""
    base = base or tiny_model()
    torch.manual_seed(seed)
    settings = {"target_modules": ["q_proj", "v_proj"], **settings}
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, init_lora_weights=False, **settings))
    model.save_pretrained(path, save_embedding_layers=False)
    return model.merge_and_unload()


def test_adapters_share_a_batch_with_the_plain_model(folder, reference, tmp_path):
    llm = LLM(folder, enable_lora=True, max_num_seqs=3)
    first = random_adapter(tmp_path / "first", 1)
    second = random_adapter(tmp_path / "second", 2, target_modules=["k_proj", "down_proj"])
    one, two = LoRARequest("first", 1, str(tmp_path / "first")), LoRARequest("second", 2, tmp_path / "second")
    prompt = llm.tokenizer.encode("Once upon a time")
    expected = {
        key: greedy(model, prompt, 6) for key, model in [(one, first), (two, second), (None, reference)]
    }
    assert len({tuple(ids) for ids in expected.values()}) == 3

    loras = [one, None, two, one, None]
    results = llm.generate(prompt_token_ids=[prompt] * 5, sampling_params=GREEDY, lora_request=loras)
    for result, lora in zip(results, loras, strict=True):
        assert result.outputs[0].token_ids == expected[lora]
        assert result.lora_request == result.outputs[0].lora_request == lora
    assert llm.generate("Once upon a time", GREEDY)[0].outputs[0].token_ids == expected[None]
    (beams,) = llm.beam_search("Once upon a time", BeamSearchParams(2, 5), lora_request=two)
    assert beams.sequences[0].token_ids == greedy(second, prompt, 5, num_beams=2)


def test_an_adapter_that_cannot_be_loaded_leaves_the_model_as_it_was(folder, tmp_path):
    llm = LLM(folder)
    good = random_adapter(tmp_path / "good", 1)
    random_adapter(tmp_path / "dora", 1, use_dora=True)
    random_adapter(tmp_path / "foreign", 1, base=tiny_model(hidden_size=8))
    (tmp_path / "empty").mkdir()
    (plain,) = llm.generate("Hi", GREEDY)
    for _ in ("before an adapter is loaded", "and after"):
        for name in ("empty", "dora", "foreign"):
            with pytest.raises(ValueError, match=f"cannot load the adapter '{name}'"):
                llm.generate("Hi", GREEDY, lora_request=LoRARequest(name, 1, tmp_path / name))
            assert llm.generate("Hi", GREEDY)[0].outputs[0].text == plain.outputs[0].text
        (result,) = llm.generate("Hi", GREEDY, lora_request=LoRARequest("good", 2, tmp_path / "good"))
        assert result.outputs[0].token_ids == greedy(good, result.prompt_token_ids, 6)
