"""`LLM.generate` with and without a constraint, on a small model with random weights that is made here."""

import json
import random
import tempfile
from time import perf_counter

import tokenizers
import torch
import transformers

from benchmarks.forms import forms
from benchmarks.gpu.workloads import made_up_vocabulary
from guiderail import LLM, GuidedDecodingParams, Runtime, SamplingParams
from guiderail.compile.machine import compiled_of
from guiderail.compile.tabulation import tables_of


def save_model(folder, vocabulary_size, width, layers):
    words = [text.decode() for text in made_up_vocabulary(vocabulary_size).tokens[256:] if text]
    trained = tokenizers.ByteLevelBPETokenizer()
    texts = [*words, *(case["accept"][0] for case in forms(64))]
    trained.train_from_iterator(texts, vocabulary_size, 1, show_progress=False, special_tokens=["<eos>"])
    backend = tokenizers.Tokenizer.from_str(trained.to_str())
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>").save_pretrained(folder)
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": layers}
    config = transformers.LlamaConfig(
        vocab_size=backend.get_vocab_size(), num_attention_heads=4, eos_token_id=0, bos_token_id=None, **sizes
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)


def measure_generation(device, batch, spare_tokens, *model_sizes):
    """For each way: seconds, tokens written and model calls per output. Outputs are checked, and greedy."""
    with tempfile.TemporaryDirectory() as folder:
        save_model(folder, *model_sizes)
        llm = LLM(folder, device=device, max_num_seqs=batch, dtype="float32")
    frontend, worker, cases = llm._engine.frontend, llm._engine.worker, forms(batch)
    guides = [GuidedDecodingParams(json=case["spec"]) for case in cases]
    records = [compiled_of(frontend.compiler.compile(guide)) for guide in guides]
    for compiled in records:  # so that no build runs beside the timing
        tables_of(compiled)
    most = max(compiled.least_max_tokens for compiled in records) + spare_tokens
    prompts = [f"form {random.Random(row).random()}" for row in range(batch)]
    free = SamplingParams(temperature=0, max_tokens=most, ignore_eos=True)
    guided = [SamplingParams(temperature=0, max_tokens=most, guided_decoding=guide) for guide in guides]

    results = {}
    for way, params, resident in (
        ("free", free, False),
        ("resident", guided, "background"),
        ("streamed", guided, False),
    ):
        worker.runtime = Runtime(frontend.vocabulary, device, resident=resident, backend="triton")
        for _ in range(2 if device.type == "cuda" else 1):  # the first warms the model's own kernels
            began = perf_counter()
            outputs = llm.generate(prompts, params, use_tqdm=False)
            seconds = perf_counter() - began
        for case, output in zip(cases, outputs if params is guided else (), strict=False):
            if not json.loads(output.outputs[0].text).keys() >= set(case["spec"]["required"]):
                raise SystemExit(f"{way} generation wrote {output.outputs[0].text!r}, which lacks a key")
        tokens = sum(output.metrics.generated_tokens for output in outputs)
        results[way] = seconds, tokens, max(output.metrics.model_calls for output in outputs)
    return results
