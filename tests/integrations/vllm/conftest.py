"""These tests run the official vLLM wheel on a CPU. Start them with `make test-vllm`."""

import os

import pytest

from guiderail import LLM
from tests.integrations.vllm.programs import SMOLLM


def pytest_configure():
    if os.environ.get("VLLM_HOST_IP") != "127.0.0.1":
        raise pytest.UsageError("source cpu/env.sh first, or run `make test-vllm`")


@pytest.fixture(scope="session")
def embedded():
    """The oracle: the same model and machines with no scheduler, no paging and no drafts."""
    return LLM(SMOLLM, dtype="float32", max_model_len=256)
