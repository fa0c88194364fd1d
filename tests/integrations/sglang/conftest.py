"""These tests run the official SGLang wheel on a CPU. Start them with `make test-sglang`."""

import os

import pytest


def pytest_configure():
    if os.environ.get("SGLANG_HOST_IP") != "127.0.0.1":
        raise pytest.UsageError("source cpu/env.sh first, or run `make test-sglang`")
