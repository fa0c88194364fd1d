"""A stand-in for TensorRT-LLM's PyTorch executor, which needs a GPU.

It has the names that the adapters read, and does as the executor's source does in these respects. An error in
`_validate_request` fails one request. Logits processors see the prompt and the output, once for each chunk
of a prompt. A guided decoder keeps a matcher per slot, and under one-model speculation its failures are lost.
"""

import itertools
import math
import sys
from contextlib import suppress
from types import ModuleType, SimpleNamespace

import torch

from tests.engine.models import EOS

_MODULES = ("", ".llmapi", "._torch.pyexecutor.guided_decoder", "._torch.pyexecutor.py_executor")
_ids = itertools.count(1000)


class Request:
    def __init__(self, prompt, processor=None, guide=None, beam_width=1, output=()):
        self.py_request_id, self.py_orig_prompt_len = next(_ids), len(prompt)
        self.py_logits_post_processors = processor and [processor]
        self.guided_decoding_params = guide
        self.sampling_config = SimpleNamespace(beam_width=beam_width)
        self.tokens = [*prompt, *output]


class _Executor:
    def __init__(
        self,
        next_logits,
        disable_overlap_scheduler=True,
        speculation=None,
        policy="GUARANTEED_NO_EVICT",
        has_beam_histories=False,
        pp_size=1,
        guided_config=None,
        width=None,
    ):
        self.next_logits, self.disable_overlap_scheduler = next_logits, disable_overlap_scheduler
        self.dist = SimpleNamespace(pp_size=pp_size)
        self.drafter = object() if speculation == "two models" else None
        self.model_engine = SimpleNamespace(spec_config=speculation)
        if has_beam_histories:
            self.model_engine._runner = SimpleNamespace(start_beam_histories_callable=print)
        self.llm_args = SimpleNamespace(
            guided_decoding_backend=guided_config and "xgrammar",
            scheduler_config=SimpleNamespace(capacity_scheduler_policy=SimpleNamespace(name=policy)),
        )
        self.factory = guided_config and sys.modules["tensorrt_llm"].XGrammarMatcherFactory(
            guided_config, width
        )
        is_outside = guided_config and speculation != "one model"
        self.guided_decoder = SimpleNamespace(grammar_matcher_factory=self.factory) if is_outside else None
        self.matchers = {}

    def run(self, requests, max_tokens=20, prefill_chunks=1):
        """Each request's greedy output, or the message with which it was refused."""
        errors = {}
        for request in requests:
            try:
                self._validate_request(request)
            except Exception as error:
                errors[request] = str(error)
        for step in range(max_tokens):
            for slot, request in enumerate(requests):
                if request not in errors and (step == 0 or request.tokens[-1] != EOS):
                    for _ in range(1 if step else prefill_chunks):
                        logits = self.next_logits([request.tokens])
                        for processor in request.py_logits_post_processors or ():
                            processor(request.py_request_id, logits, [list(request.tokens)], None, None)
                    if request.guided_decoding_params is not None:
                        with suppress(*([] if self.guided_decoder else [Exception])):
                            self._guide(slot, request, step == 0, logits)
                    request.tokens.append(int(logits.argmax()))
        return [errors.get(request) or request.tokens[request.py_orig_prompt_len :] for request in requests]

    def _guide(self, slot, request, is_new, logits):
        if is_new:
            self.matchers[slot] = self.factory.create(request.guided_decoding_params)
        elif not self.matchers[slot].accept_token(request.tokens[-1]):
            raise ValueError("the matcher rejected a token")
        bitmask = torch.zeros(1, logits.shape[-1] // 32, dtype=torch.int32)
        self.matchers[slot].fill_next_token_bitmask(bitmask, 0)
        logits.masked_fill_((bitmask[0, :, None] >> torch.arange(32) & 1).flatten() == 0, -math.inf)


def install(monkeypatch):
    """Return one module that stands for all those of TensorRT-LLM that the adapters and the manual import."""

    class PyExecutor(_Executor):  # a class of this test's own, since the adapters wrap its method
        def _validate_request(self, request):
            pass

    module = ModuleType("tensorrt_llm")
    module.__version__, module.PyExecutor = "9.9", PyExecutor
    module.XGrammarMatcherFactory = module.CapturableGuidedDecoder = object
    monkeypatch.setattr("guiderail.integrations.trtllm.admission._checks", {})
    for name in _MODULES:
        monkeypatch.setitem(sys.modules, f"tensorrt_llm{name}", module)
    return module
