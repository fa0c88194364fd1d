"""The plugin against vLLM's real classes, with no engine running."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from vllm.v1.engine import FinishReason

from guiderail import ArtifactError, ConstraintError, GuidedDecodingParams, GuiderailError, Vocabulary
from guiderail.compile.machine import compiled_of
from guiderail.compile.spec import Spec
from guiderail.integrations import vllm as plugin
from guiderail.integrations.serving.options import read_options
from guiderail.integrations.vllm.grammar import Grammar, Unlimited
from guiderail.integrations.vllm.host import Host, Order, Ticket
from guiderail.runtime.slots import SlotTable

VOCABULARY = Vocabulary([None, b"a", b"b"], eos_token_ids=[0])
UNTOUCHED = """
import sys, vllm
from vllm.plugins import load_general_plugins
from vllm.v1.worker.gpu.sample.logits_processor.loader import _load_v2_logitsprocs

load_general_plugins()
(idle,) = _load_v2_logitsprocs(())
assert "guiderail.integrations.serving.seams" not in sys.modules
assert not idle(None, None).add_request(0, vllm.SamplingParams())
idle.validate_params(vllm.SamplingParams(extra_args={"other": 1}))
idle.validate_params(vllm.SamplingParams(extra_args={"guiderail": "{}"}))
"""


def test_installing_alone_patches_nothing():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GUIDERAIL")}
    result = subprocess.run(
        [sys.executable, "-c", UNTOUCHED], env=environment, capture_output=True, text=True
    )
    assert "ValueError: the request asks for guiderail, but vLLM was started without" in result.stderr


@pytest.mark.parametrize("replacement", [None, lambda self, another_name: None], ids=["gone", "changed"])
def test_a_seam_that_has_moved_stops_start_up_and_names_the_versions(monkeypatch, replacement):
    from vllm import plugins
    from vllm.v1.engine.input_processor import InputProcessor

    monkeypatch.setenv("GUIDERAIL_VLLM", "1")
    monkeypatch.setattr(plugins, "plugins_loaded", False)
    monkeypatch.setattr(InputProcessor, "process_inputs", replacement)
    if replacement is None:
        monkeypatch.delattr(InputProcessor, "process_inputs")
    with pytest.raises(
        GuiderailError, match=r"guiderail \S+ cannot plug into vLLM 0\.35\.0: .*process_inputs"
    ):
        plugins.load_general_plugins()


@pytest.mark.parametrize(
    ("name", "value"), [("VLLM_PLUGINS", "other"), ("VLLM_USE_RUST_FRONTEND", "1"), ("GUIDERAIL_VLLM", "yes")]
)
def test_a_setup_that_would_pass_the_plugin_by_is_refused(monkeypatch, name, value):
    monkeypatch.setenv("GUIDERAIL_VLLM", "1")
    monkeypatch.setenv(name, value)
    with pytest.raises(GuiderailError, match=name):
        plugin.LogitsProcessor  # noqa: B018


def test_reasoning_tokens_count_against_the_budget():
    spec, output = Spec(GuidedDecodingParams(regex="a+b"), (), ()), [1, 1, 1]  # three tokens of reasoning
    machine = Host(VOCABULARY, None).compile(spec, None)
    slot = SlotTable().add(compiled_of(machine).automaton)
    request, unlimited = SimpleNamespace(request_id="id", output_token_ids=output), Unlimited(VOCABULARY.size)
    grammar = Grammar(slot, Ticket(Order(spec), 7, False), request, 3, unlimited)
    bitmask = torch.zeros(6, 1, dtype=torch.int32)

    grammar.fill_bitmask(bitmask, 4)  # a draft in row 3 has ended the reasoning
    assert grammar.accept_tokens("id", [1])
    grammar.fill_bitmask(bitmask, 5)
    assert bitmask[4:, 0].tolist() == [0b010, 0b100]
    assert unlimited.by_row[5].tolist() == [0b110]
    grammar.hear(2, "budget")

    assert not grammar.accept_tokens("id", [2, 2])
    assert grammar.accept_tokens("id", [2, 0])
    output += [1, 1, 2, 0]
    assert grammar.finish_reason(FinishReason.STOP) == FinishReason.LENGTH
    assert grammar.steering.at == 5


def test_a_damaged_machine_stops_start_up(tmp_path):
    (tmp_path / "person.machine").write_text("nonsense")
    with pytest.raises(ArtifactError, match="person"):
        Host(VOCABULARY, str(tmp_path))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("[]", "expected an object"),
        (7, "expected an object"),
        ('{"takes_logits": true}', "'takes_logits' is no known field"),
        ('{"processors": [{"kind": "Other"}]}', "a kind among GenLength"),
        ('{"processors": [{"kind": "MaxTime", "max_time": "soon"}]}', "max_time: expected a number"),
        ('{"processors": [{"kind": "GenLength", "boost_factor": NaN}]}', "must be a finite number"),
        ({"processors": [{"kind": "CiteFromPrompt"}] * 9}, "more than 8 processors"),
        ("[" * 60000, "nested too deeply"),
    ],
    ids=range(8),
)
def test_bad_options_are_named(given, message):
    with pytest.raises(ConstraintError, match=message):
        read_options(given)
