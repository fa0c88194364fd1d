"""The front end: whatever can be refused is refused here, where an error is one HTTP 400."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from vllm.exceptions import VLLMValidationError
from vllm.platforms import current_platform
from vllm.sampling_params import StructuredOutputsParams
from vllm.utils import length_from_prompt_token_ids_or_embeds

from guiderail.compile.compiled import Compiled
from guiderail.compile.machine import compiled_of
from guiderail.compile.params import KINDS, GuidedDecodingParams, source_of
from guiderail.compile.processors import MaxTimeLogitsProcessor, TriggerPhraseLogitsProcessor
from guiderail.compile.spec import Spec
from guiderail.errors import ConstraintError, GuiderailError
from guiderail.integrations.vllm.host import TICKET, Host, Ticket, why_unfit
from guiderail.integrations.vllm.options import Options, read_options
from guiderail.integrations.vllm.settings import ARGUMENT, prefers_logits

_MOST_CHARACTERS = 2 << 20  # of a schema, pattern, grammar or tag, or of all the choices
# vLLM's sampler has room for this many tokens of a request, and learns of more by raising inside a step.
_MOST_HELD_TOKENS = 128
_MOST_LISTED_TOKENS = 1024


def admit(original: Callable[..., Any], inputs: Any, *arguments: Any, **options: Any) -> Any:
    """vLLM goes first: it makes the request its own copy of the parameters, and resolves their limits."""
    request = original(inputs, *arguments, **options)
    params = request.sampling_params
    if params is None:
        return request
    extra = params.extra_args or {}
    try:
        for key in extra:
            if isinstance(key, str) and key.startswith(ARGUMENT) and key != ARGUMENT:
                raise ConstraintError(
                    f"vllm_xargs has {key[:80]!r}; put the options as JSON under {ARGUMENT!r}"
                )
        if ARGUMENT in extra or params.structured_outputs is not None:
            _issue_ticket(inputs, request, read_options(extra.get(ARGUMENT, {})))
        _fit_sampler(params, inputs.vllm_config)
    except GuiderailError as error:
        raise VLLMValidationError(f"guiderail: {error}") from error
    return request


def refuse_old_fields(original: Callable[[Any], Any], request: Any) -> Any:
    """vLLM has dropped these fields, and would answer without their constraint."""
    constraint = original(request)
    for kind in KINDS if constraint is None else ():
        if request.model_extra.get(f"guided_{kind}") is not None:
            raise VLLMValidationError(
                f"guiderail: vLLM no longer reads guided_{kind}; send it as structured_outputs.{kind}"
            )
    return constraint


def admit_beam_search(original: Callable[..., Any], request: Any, *arguments: Any, **options: Any) -> Any:
    """vLLM's server would search without the constraint, and say nothing."""
    if request.extract_structured_outputs() is not None or ARGUMENT in (request.vllm_xargs or ()):
        refuse_beam_search()
    return original(request, *arguments, **options)


def refuse_beam_search(*arguments: Any) -> NoReturn:
    raise VLLMValidationError(
        "guiderail: vLLM's beam search takes no constraint or processor; "
        "use guiderail.LLM(model, engine='vllm').beam_search"
    )


def _issue_ticket(inputs: Any, request: Any, options: Options) -> None:
    params, config = request.sampling_params, inputs.vllm_config
    guided = options.guided_decoding or _constraint(params.structured_outputs, options, config)
    params.extra_args = {key: value for key, value in (params.extra_args or {}).items() if key != ARGUMENT}
    if guided is None and options.machine is None and not options.processors:
        return
    if guided is not None and options.machine is not None:
        raise ConstraintError("give a machine's name or a constraint, not both")
    host: Host | None = inputs.guiderail_host
    if host is None:
        raise ConstraintError(f"constraints and processors cannot be used: {why_unfit(config)}")

    stops = sorted(set(params.stop_token_ids or ()) - set(host.vocabulary.eos_token_ids))
    spec = Spec(guided, options.processors, tuple(stops))
    compiled = compiled_of(host.compile(spec, options.machine))
    takes_logits = bool(compiled.hooks) or options.takes_logits or prefers_logits()
    _check_company(request, compiled, takes_logits, config)
    max_tokens = _budget(request, config) if options.finish_within_max_tokens else None
    compiled.check_budget(max_tokens)

    ticket = Ticket(spec, options.machine, max_tokens if compiled.has_guarantee else None, takes_logits)
    params.extra_args[TICKET] = ticket.encode()
    params.structured_outputs = None
    if not takes_logits:  # it only tells the scheduler to ask for bitmasks; the ticket has the constraint
        params.structured_outputs = StructuredOutputsParams(json_object=True)
        params.structured_outputs._backend = ARGUMENT
    _end_with(compiled, params, inputs)


def _constraint(given: Any, options: Options, config: Any) -> GuidedDecodingParams | None:
    if given is None:
        return None
    if given.json_object is False:
        raise ConstraintError("json_object must be true; for no constraint, leave structured_outputs out")
    defaults = config.structured_outputs_config
    guided = GuidedDecodingParams(
        **{kind: getattr(given, kind) for kind in KINDS},
        whitespace_pattern=given.whitespace_pattern,
        disable_any_whitespace=given.disable_any_whitespace
        or (defaults.disable_any_whitespace and given.whitespace_pattern is None),
        disable_additional_properties=given.disable_additional_properties
        or defaults.disable_additional_properties,
        key_order=options.key_order,
        lenient=options.lenient,
    )
    kind, source = source_of(guided)
    texts = [*(source if kind == "choice" else [str(source)]), guided.whitespace_pattern or ""]
    if (size := sum(len(text) + 1 for text in texts)) > _MOST_CHARACTERS:
        raise ConstraintError(f"{kind} has {size} characters; a request may bring {_MOST_CHARACTERS}")
    return guided


def _check_company(request: Any, compiled: Compiled, takes_logits: bool, config: Any) -> None:
    """Refuse the features of vLLM that would overrule the machine, or make ranks disagree."""
    params, parallel = request.sampling_params, config.parallel_config
    if request.resumable or params.trace_decode_token_ids:
        raise ConstraintError("streaming input and trace replay take no constraint or processor")
    if takes_logits and params.thinking_token_budget is not None:
        raise ConstraintError(
            "thinking_token_budget would overrule the logits processor that this request takes"
        )
    if takes_logits and current_platform.uses_standalone_cpu_model_runner():
        raise ConstraintError("this request takes a logits processor, and without Triton vLLM runs none")
    if parallel.world_size > parallel.pipeline_parallel_size:  # several ranks sample each token
        for processor in compiled.spec.processors:
            is_timed = (
                isinstance(processor, TriggerPhraseLogitsProcessor) and processor.trigger_time is not None
            )
            if is_timed or isinstance(processor, MaxTimeLogitsProcessor):
                raise ConstraintError(
                    f"{type(processor).__name__} reads a clock, and under tensor parallelism the ranks' "
                    "clocks would disagree"
                )


def _budget(request: Any, config: Any) -> int | None:
    params = request.sampling_params
    transfer = params.extra_args.get("kv_transfer_params")
    if isinstance(transfer, dict) and transfer.get("do_remote_decode"):
        return None  # a prefill server is asked for one token, and another server writes the output
    prompt_length = length_from_prompt_token_ids_or_embeds(request.prompt_token_ids, request.prompt_embeds)
    return int(min(params.max_tokens, config.model_config.max_model_len - prompt_length))


def _end_with(compiled: Compiled, params: Any, inputs: Any) -> None:
    """Have vLLM stop where the machine does. An ignored EOS is held back until nothing else may follow."""
    params._all_stop_token_ids = set(params.all_stop_token_ids)  # the copy is shallow
    if params.ignore_eos:
        params.ignore_eos, params.min_tokens = False, params.max_tokens
        params.update_from_generation_config({}, inputs.renderer.get_eos_token_id())
    stops = {*compiled.vocabulary.eos_token_ids, *compiled.spec.stop_token_ids} - {params.eos_token_id}
    params.stop_token_ids = sorted(stops)
    params._stop_token_ids_set = frozenset(stops)
    params._all_stop_token_ids |= stops


def _fit_sampler(params: Any, config: Any) -> None:
    """Any request could kill the server by these, whether or not it has a constraint."""
    for name in ("allowed_token_ids", "logit_bias"):
        if len(getattr(params, name) or ()) > _MOST_LISTED_TOKENS:
            raise ConstraintError(f"vLLM takes at most {_MOST_LISTED_TOKENS} tokens in {name}")
    if params.min_tokens and len(params.all_stop_token_ids) > _MOST_HELD_TOKENS:
        raise ConstraintError(
            f"min_tokens and ignore_eos take at most {_MOST_HELD_TOKENS} stop_token_ids, counting EOS"
        )
    # No output reaches the context's length, and the workers keep these in 32 bits.
    params.max_tokens = min(params.max_tokens, config.model_config.max_model_len)
    params.min_tokens = min(params.min_tokens, params.max_tokens)
    if params.seed is not None and not -(2**63) <= params.seed <= 2**63 - params.n:
        params.seed %= 2**62  # output i takes seed + i, in 64 signed bits
