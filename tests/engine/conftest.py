import pytest

from guiderail.engine import LLM, SamplingParams
from tests.engine.models import tiny_model


@pytest.fixture(scope="session")
def reference():
    """The model of `llm`, as transformers runs it."""
    return tiny_model()


@pytest.fixture(scope="session")
def folder(reference, smollm_tokenizer, tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny")
    reference.save_pretrained(path)
    smollm_tokenizer.save_pretrained(path)
    return path


@pytest.fixture(scope="session")
def llm(folder):
    """A tiny random Llama with SmolLM2's tokenizer, and a batch small enough to overflow."""
    return LLM(folder, device="cpu", max_num_seqs=4, max_num_batched_tokens=64)


@pytest.fixture
def complete(llm):
    """The first output for one prompt, greedy unless a temperature is given."""

    def run(prompt="Once upon a time", **options):
        params = SamplingParams(**{"temperature": 0} | options)
        return llm.generate(prompt, params, use_tqdm=False)[0].outputs[0]

    return run
