"""The plugin against vLLM's real classes, with no engine running."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from vllm.v1.engine import FinishReason
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.structured_output.request import StructuredOutputRequest

from guiderail import ArtifactError, ConstraintError, GuidedDecodingParams, GuiderailError, Vocabulary
from guiderail.compile.machine import compiled_of
from guiderail.compile.spec import Spec
from guiderail.integrations import vllm as plugin
from guiderail.integrations.serving.options import read_options
from guiderail.integrations.vllm.grammar import Grammar
from guiderail.integrations.vllm.host import REASONING, Host, Order, Ticket
from guiderail.integrations.vllm.masking import Masker
from guiderail.runtime.bitmasks import Bitmasks
from guiderail.runtime.slots import SlotTable

VOCABULARY = Vocabulary([None, b"a", b"b", b"</think>", b"hm"], eos_token_ids=[0])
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


class Request(SimpleNamespace):
    @property
    def num_output_tokens(self):
        return len(self.output_token_ids)


@pytest.mark.parametrize("is_implied", [False, True])
def test_bitmasks_start_where_vllm_says_and_reasoning_counts_against_the_budget(is_implied):
    end = 1 if is_implied else 3  # an "a" ends the reasoning by beginning the answer, and a "b" cannot

    def find_reasoning_end(tokens):
        return SimpleNamespace(offset=[*tokens, end].index(end), implicit=is_implied and end in tokens)

    manager = object.__new__(StructuredOutputManager)
    manager.enable_in_reasoning, manager.reasoner_cls = False, object
    reasoner = SimpleNamespace(find_reasoning_end=find_reasoning_end, implicit_reasoning_end_token_ids={1, 2})
    spec, table = Spec(GuidedDecodingParams(regex="a+b"), (), ()), SlotTable()
    slot = table.add(compiled_of(Host(VOCABULARY, None).compile(spec, None)).automaton)
    structured = StructuredOutputRequest(None, reasoning_ended=False, reasoner=reasoner)
    request = Request(request_id="id", output_token_ids=[4] * 3, structured_output_request=structured)
    request.sampling_params = SimpleNamespace(extra_args={REASONING: ({}, True)})
    bitmasks = Bitmasks(table, np.empty((4, 1), np.int32))
    grammar = Grammar(slot, Ticket(Order(spec), 7, False), request, bitmasks)
    request.guiderail_grammar = structured.grammar = grammar
    masker = Masker(manager, bitmasks, 4)

    def allowed(*drafts):
        rows = manager.grammar_bitmask({"id": request}, ["id"], {"id": list(drafts)} if drafts else {})
        return (rows[: 1 + len(drafts), 0] & 0b11111).tolist()

    assert allowed() == [0b11011]
    assert allowed(4, -1) == [0b11011] * 3
    assert allowed(end, 1, -1) == [0b11011, 0b00110 if is_implied else 0b00010, 0b00100, 0b00001]
    (tight,) = masker.tight_rows
    assert (tight.depth, tight.unlimited.tolist()) == (2, [0b110])
    grammar.hear(2, "budget")

    request.output_token_ids += [end, 1]
    assert manager.accept_tokens(request, [end, 1])
    assert allowed() == [0b00100]
    assert not manager.accept_tokens(request, [2, 2])
    assert manager.accept_tokens(request, [2, 0])
    assert grammar.finish_reason(FinishReason.STOP) == FinishReason.LENGTH
    assert grammar.steering.at == 5


def test_ray_is_told_to_forward_the_switches(monkeypatch):
    from vllm.ray.ray_env import get_env_vars_to_copy

    monkeypatch.setenv("GUIDERAIL_VLLM", "1")
    monkeypatch.setenv("OTHER_SWITCH", "1")
    monkeypatch.setenv("VLLM_RAY_EXTRA_ENV_VAR_PREFIXES_TO_COPY", "OTHER_")
    plugin.register()
    assert get_env_vars_to_copy() >= {"GUIDERAIL_VLLM", "OTHER_SWITCH"}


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
