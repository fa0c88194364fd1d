"""Settings and fixtures for the whole suite. What is slow to load is loaded once, on first use."""

import os

import pytest
from hypothesis import HealthCheck, settings

from tests import vocabularies

# Without a GPU the Triton kernels run in Triton's interpreter, which must be chosen before it is imported.
if not os.path.exists("/dev/nvidiactl"):
    os.environ.setdefault("TRITON_INTERPRET", "1")

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The first example may wait for a kernel to compile, so nothing here is timed.
settings.register_profile(
    "quick",
    max_examples=100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=5_000, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(scope="session")
def llama3():
    """The Llama 3 `Vocabulary`."""
    return vocabularies.llama3_vocabulary()


@pytest.fixture(scope="session")
def llama3_encoding():
    """The `tiktoken.Encoding` of `llama3`."""
    return vocabularies.llama3_encoding()


@pytest.fixture(scope="session")
def smollm_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOLLM)


@pytest.fixture(scope="session")
def smollm():
    """SmolLM2 on the embedded engine."""
    from guiderail import LLM

    return LLM(SMOLLM, dtype="float32")
