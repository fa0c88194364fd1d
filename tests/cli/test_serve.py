"""What `guiderail serve` hands to vLLM. The server itself is tested by `make test-vllm`."""

import json
import os
import sys

import pytest
from click.testing import CliRunner

from guiderail.cli import main

MODULE = sys.modules["guiderail.cli.serve"]


@pytest.fixture
def started(monkeypatch):
    commands = []
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "execv", lambda program, command: commands.append(command))
    monkeypatch.setattr(MODULE, "find_spec", lambda name: object())
    return commands


def test_vllms_arguments_pass_through_in_order(started):
    arguments = ["model", "-tp", "2", "--port=9", "-cc", '{"a": [1]}', "--no-enable-prefix-caching"]
    assert CliRunner().invoke(main, ["serve", *arguments]).exit_code == 0
    assert started == [[sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", *arguments]]
    assert os.environ["GUIDERAIL_VLLM"] == "1"


def test_our_own_options_become_the_switches(started, tmp_path):
    os.environ["VLLM_PLUGINS"] = "other"
    ours = ["--guiderail-logits", "--guiderail-closed-objects", "--guiderail-finish", "careful"]
    CliRunner().invoke(main, ["serve", "model", *ours, "--guiderail-machines", str(tmp_path)])
    assert started[0][-2:] == ["serve", "model"]
    expected = {
        "GUIDERAIL_VLLM": "logits",
        "GUIDERAIL_MACHINES": str(tmp_path.resolve()),
        "GUIDERAIL_FINISH": "careful",
        "GUIDERAIL_CLOSED_OBJECTS": "1",
        "VLLM_PLUGINS": "other,guiderail",
    }
    assert os.environ.items() >= expected.items()


def test_drafts_are_a_speculative_config(started):
    CliRunner().invoke(main, ["serve", "model", "--guiderail-drafts"])
    *_, name, value = started.pop()
    assert (name, json.loads(value)["method"]) == ("--speculative-config", "guiderail")
    for other in ("--speculative-config={}", "-sc.method", "--speculative_config"):
        result = CliRunner().invoke(main, ["serve", "model", "--guiderail-drafts", other])
        assert (result.exit_code, started) == (2, [])
        assert "one speculative method" in result.output


def test_a_missing_vllm_is_named(started, monkeypatch):
    monkeypatch.setattr(MODULE, "find_spec", lambda name: None)
    result = CliRunner().invoke(main, ["serve", "model"])
    assert (result.exit_code, started) == (2, [])
    assert "vLLM is not installed" in result.output
