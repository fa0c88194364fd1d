"""Every place where guiderail enters vLLM, but for the workers' ones in `processor` and `reporting`."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib import metadata
from typing import Any

from guiderail.errors import GuiderailError
from guiderail.integrations.serving.seams import expect, find, skip, wrap
from guiderail.integrations.vllm import settings
from guiderail.integrations.vllm.settings import ARGUMENT, SWITCH

_INPUTS = "vllm.v1.engine.input_processor:InputProcessor"
_MANAGER = "vllm.v1.structured_output:StructuredOutputManager"
_SCHEDULER = "vllm.v1.core.sched.scheduler:Scheduler"
_ASYNC_SCHEDULER = "vllm.v1.core.sched.async_scheduler:AsyncScheduler"
_OUTPUTS = "vllm.v1.engine.output_processor"
_DETOKENIZER = "vllm.v1.engine.detokenizer:BaseIncrementalDetokenizer"
_NEEDED = (
    "vllm.exceptions:VLLMValidationError",
    "vllm.platforms.interface:Platform.uses_standalone_cpu_model_runner",
    "vllm.reasoning:ReasoningParser.find_reasoning_end",
    "vllm.sampling_params:SamplingParams._stop_token_ids_set",
    "vllm.sampling_params:StructuredOutputsParams._backend",
    "vllm.tokenizers:cached_tokenizer_from_config",
    "vllm.v1.core.sched.output:GrammarOutput",
    "vllm.v1.engine:FinishReason",
    "vllm.v1.outputs:ModelRunnerOutput",
    "vllm.v1.request:RequestStatus.WAITING_FOR_STRUCTURED_OUTPUT_GRAMMAR",
    "vllm.v1.structured_output.backend_types:StructuredOutputGrammar",
    "vllm.v1.structured_output.request:StructuredOutputRequest",
    "vllm.v1.structured_output.utils:strip_speculative_padding",
    "vllm.v1.token_buffer:TokenBuffer",
    "vllm.v1.worker.gpu.sample.logits_processor:LogitsContext",
    "vllm.v1.worker.gpu.spec_decode.speculator_config:register_speculative_method",
)


def install() -> None:
    check_allowed()
    settings.forward_to_ray()
    for path in _NEEDED:
        find(path)
    from guiderail.integrations.vllm import admission, backend, outputs, speculation

    wrap(f"{_INPUTS}.__init__", "self vllm_config", _start_front_end)
    wrap(f"{_INPUTS}.process_inputs", "self request_id prompt params", admission.admit)
    wrap("vllm.sampling_params:SamplingParams._validate_structured_outputs", "self", skip)
    wrap(f"{_MANAGER}.__init__", "self vllm_config", backend.start_engine_core)
    expect(f"{_MANAGER}.grammar_bitmask", "self requests structured_output_request_ids")  # see `masking`
    expect(f"{_MANAGER}.accept_tokens", "self request new_token_ids")
    expect(f"{_MANAGER}._get_constraint_bounds", "self request spec_tokens spec_tokens_committed")
    expect(f"{_MANAGER}._masked_reasoning_ends", "self request")
    wrap(f"{_MANAGER}.grammar_init", "self request", skip)
    wrap("vllm.v1.engine.core:EngineCore.preprocess_add_request", "self request", backend.attach_grammar)
    wrap(f"{_SCHEDULER}._handle_blocked_waiting_request", "self request", backend.stop_waiting)
    wrap(f"{_SCHEDULER}.get_grammar_bitmask", "self scheduler_output", backend.send_bitmasks)
    wrap(
        f"{_SCHEDULER}.update_from_output", "self scheduler_output model_runner_output", backend.take_reports
    )
    wrap(f"{_MANAGER}.trim_spec_tokens", "self request spec_tokens", speculation.trim_drafts)
    wrap(f"{_ASYNC_SCHEDULER}._update_after_schedule", "self scheduler_output", speculation.reserve_drafts)
    wrap("vllm.v1.request:Request.get_finished_reason", "self", backend.finish_reason)
    wrap(f"{_DETOKENIZER}.__init__", "self request", outputs.start_text)
    wrap(f"{_DETOKENIZER}.update", "self new_token_ids stop_terminated", outputs.add_text)
    wrap(f"{_OUTPUTS}:OutputProcessor.process_outputs", "self engine_core_outputs", outputs.keep_headers)
    wrap(
        f"{_OUTPUTS}:RequestState._new_completion_output",
        "self token_ids finish_reason stop_reason",
        outputs.complete,
    )
    find("vllm.outputs:CompletionOutput").guiderail_steered_at = None


def check_allowed() -> None:
    """Refuse the setups in which vLLM would pass a part of the plugin by."""
    if ARGUMENT not in os.environ.get("VLLM_PLUGINS", ARGUMENT).split(","):
        raise GuiderailError(f"{SWITCH} is set, but VLLM_PLUGINS leaves {ARGUMENT} out")
    if os.environ.get("VLLM_USE_RUST_FRONTEND", "0") != "0":
        raise GuiderailError(
            "guiderail admits requests in vLLM's Python front end; unset VLLM_USE_RUST_FRONTEND"
        )
    for group in ("vllm.general_plugins", "vllm.logits_processors"):
        if not metadata.entry_points(group=group, name=ARGUMENT):
            raise GuiderailError(f"vLLM cannot find guiderail's entry point in {group}; install it with pip")


def _start_front_end(original: Callable[..., None], inputs: Any, *arguments: Any, **options: Any) -> None:
    """These modules are slow to import, and only a front end has a use for them."""
    from guiderail.integrations.vllm import admission, host, tool_types

    original(inputs, *arguments, **options)
    wrap(
        "vllm.v1.engine.async_llm:AsyncLLM.add_request",
        "self request_id prompt params",
        admission.compile_first,
    )
    wrap("vllm.entrypoints.generate.base.protocol:validate_structural_tag_payload", "payload", skip)
    for request in (
        "chat_completion.protocol:ChatCompletionRequest",
        "completion.protocol:CompletionRequest",
    ):
        path = f"vllm.entrypoints.openai.{request}"
        wrap(f"{path}.extract_structured_outputs", "self", admission.refuse_unread_fields)
        wrap(f"{path}.to_beam_search_params", "self", admission.admit_beam_search)
    offline = "vllm.entrypoints.generate.beam_search.offline:BeamSearchOfflineMixin"
    wrap(f"{offline}._init_beam_search_structured_output", "self", admission.refuse_beam_search)
    tool_types.install()
    inputs.guiderail_host = own = host.host_for(inputs.vllm_config)
    inputs.guiderail = own and admission.FrontEnd(own, inputs.vllm_config)
    host.log.info("%s", admission.describe(own, inputs.vllm_config))
