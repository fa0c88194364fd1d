"""Settings and fixtures for the whole suite. What is slow to load is loaded once, on first use."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from guiderail.fsm.native import notice
from tests import vocabularies

# Without a GPU the Triton kernels run in Triton's interpreter, which must be chosen before it is imported.
if not os.path.exists("/dev/nvidiactl"):
    os.environ.setdefault("TRITON_INTERPRET", "1")

# Whichever test first needs a kernel compiles it, and that test may be one that reads stderr.
notice.withhold()

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

if find_spec("hypothesis"):  # tests/runtime does without it, to run on a GPU machine that lacks it
    from hypothesis import HealthCheck, settings

    # The first example may wait for a kernel to compile, so nothing here is timed.
    untimed = {"deadline": None, "database": None, "suppress_health_check": [HealthCheck.too_slow]}
    settings.register_profile("quick", max_examples=100, derandomize=True, **untimed)
    settings.register_profile("thorough", max_examples=5_000, derandomize=False, **untimed)
    settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


# `make quick` leaves out the tests with one of these markers. Most get theirs from a fixture or their folder.
# A test that loads a model by name must be marked by hand, and fails in `make quick` until it is.
MARKERS = {
    "model": "runs a model, or needs a tokenizer from the hub",
    "triton": "runs or compiles Triton kernels",
    "host": "runs inside a host",
}
MODEL_FIXTURES = {"smollm", "smollm_tokenizer"}
FOLDER_MARKERS = {"engine": "model", "integrations": "host"}


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def pytest_itemcollected(item):
    if MODEL_FIXTURES.intersection(item.fixturenames):  # also those that its fixtures use
        item.add_marker("model")
    for folder, marker in FOLDER_MARKERS.items():
        if item.path.is_relative_to(Path(__file__).with_name(folder)):
            item.add_marker(marker)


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
