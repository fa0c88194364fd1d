"""guiderail as a speculative method: its configuration, and which drafts the scheduler makes room for.

vLLM takes the same number of drafts for every request, and feeds the model whatever it has scheduled. So
the workers' `Speculator` fills each row up with EOS, which is a token that the model can read, and is never
worth drafting: the row after the last draft yields it anyway.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import takewhile
from typing import Any

from vllm.v1.worker.gpu.spec_decode.speculator_config import SpeculatorConfig

from guiderail.integrations.vllm import register, settings


class Config(SpeculatorConfig):  # type: ignore[misc]
    speculator_class = "guiderail.integrations.vllm.speculator.Speculator"

    @classmethod
    def configure(cls, spec: Any) -> None:
        """There is nothing to draft from unless guiderail takes the constraints, so this switches it on."""
        settings.switch_on()
        register()
        if spec.num_speculative_tokens is None:
            spec.num_speculative_tokens = settings.DEFAULT_DRAFTS
        super().configure(spec)


def is_drafting(vllm_config: Any) -> bool:
    return getattr(vllm_config.speculative_config, "custom_method", None) == settings.ARGUMENT


def trim_drafts(original: Callable[..., Any], manager: Any, request: Any, spec_tokens: list[int]) -> Any:
    """Without async scheduling the drafts are known before a step is planned, so no filler need be run."""
    if not is_drafting(manager.vllm_config):
        return original(manager, request, spec_tokens)
    filler = manager.guiderail.preparer.host.vocabulary.eos_token_ids[0]
    return list(takewhile(lambda token: token >= 0 and token != filler, spec_tokens))


def reserve_drafts(original: Callable[..., None], scheduler: Any, scheduler_output: Any) -> None:
    """With it, room is made before they are known. None is, for a request that is sure to have none."""
    original(scheduler, scheduler_output)
    for request_id in scheduler_output.num_scheduled_tokens if is_drafting(scheduler.vllm_config) else ():
        request = scheduler.requests[request_id]
        grammar = getattr(request, "guiderail_grammar", None)
        if grammar is None or not grammar.may_have_drafts():
            request.spec_token_ids = []
