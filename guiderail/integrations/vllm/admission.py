"""The front end: whatever can be refused is refused here, where an error is one HTTP 400."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

from vllm.exceptions import VLLMValidationError
from vllm.platforms import current_platform
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.utils import length_from_prompt_token_ids_or_embeds

from guiderail.compile.compiled import Compiled
from guiderail.compile.params import KINDS, GuidedDecodingParams, source_of
from guiderail.compile.processors import MaxTimeLogitsProcessor, TriggerPhraseLogitsProcessor
from guiderail.compile.spec import Spec
from guiderail.errors import ConstraintError, GuiderailError
from guiderail.integrations.serving.defaults import FINISHES, closes_objects, default_finish
from guiderail.integrations.serving.options import UNMISTAKABLE_OPTIONS, Options, read_options
from guiderail.integrations.serving.reasoning import describes_reasoning
from guiderail.integrations.serving.seams import version
from guiderail.integrations.vllm import metrics, settings
from guiderail.integrations.vllm.host import TICKET, Host, Order, Ticket, log, why_unfit
from guiderail.integrations.vllm.preparing import Compilation, Preparer
from guiderail.integrations.vllm.reasoning import end_marker_of, waits_for_reasoning
from guiderail.integrations.vllm.settings import ARGUMENT
from guiderail.integrations.vllm.speculation import is_drafting

_MOST_CHARACTERS = 2 << 20  # of a schema, pattern, grammar or tag, or of all the choices
# vLLM's sampler has room for this many tokens of a request, and learns of more by raising inside a step.
_MOST_HELD_TOKENS = 128
_MOST_LISTED_TOKENS = 1024
_MOST_WARNINGS = 10  # that one constraint may put into the log
_WHERE_OPTIONS_GO = f"put the options as JSON under {ARGUMENT!r} in vllm_xargs"


class FrontEnd:
    """What admission keeps for a model."""

    def __init__(self, host: Host, vllm_config: Any) -> None:
        self.preparer = Preparer(host)
        self.reasoning_end = end_marker_of(vllm_config) if waits_for_reasoning(vllm_config) else None


def describe(host: Host | None, vllm_config: Any) -> str:
    """The line that an operator sees at start-up."""
    if host is None:
        return f"guiderail {version('guiderail')} refuses all constraints: {why_unfit(vllm_config)}"
    defaults = vllm_config.structured_outputs_config
    route = "logits" if settings.prefers_logits() else "bitmasks, or logits with processors"
    is_closed = closes_objects() or defaults.disable_additional_properties
    return (
        f"guiderail {version('guiderail')} is on; route: {route}; finish: {default_finish()}; "
        f"objects: {'closed' if is_closed else 'open'}; "
        f"drafts: {vllm_config.num_speculative_tokens if is_drafting(vllm_config) else 'off'}; "
        f"machines: {', '.join(map(repr, host.machines)) or 'none'}"
    )


async def compile_first(
    original: Callable[..., Any],
    engine: Any,
    request_id: str,
    prompt: Any,
    params: Any,
    *rest: Any,
    **more: Any,
) -> Any:
    """The server calls `admit` on its event loop, so a new constraint is compiled beforehand, off it."""
    inputs = engine.input_processor
    with _refusing():
        asked = _read_request(inputs, params) if isinstance(params, SamplingParams) else None
        if asked is not None and (compiling := inputs.guiderail.preparer.start(asked[0])) is not None:
            await asyncio.shield(asyncio.wrap_future(compiling))
    return await original(engine, request_id, prompt, params, *rest, **more)


def admit(original: Callable[..., Any], inputs: Any, *arguments: Any, **options: Any) -> Any:
    """vLLM goes first: it makes the request its own copy of the parameters, and resolves their limits."""
    request = original(inputs, *arguments, **options)
    if (params := request.sampling_params) is None:
        return request
    with _refusing():
        asked = _read_request(inputs, params)
        if ARGUMENT in (params.extra_args or ()) or asked is not None:
            params.extra_args = {k: v for k, v in (params.extra_args or {}).items() if k != ARGUMENT}
        ticket = asked and _issue_ticket(inputs, request, *asked)
        _fit_sampler(params, inputs.vllm_config)
    if ticket is not None:
        metrics.REQUESTS.labels("logits" if ticket.takes_logits else "bitmasks").inc()
    return request


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except GuiderailError as error:
        raise _refusal(str(error)) from error


def _refusal(message: str) -> Exception:
    metrics.REFUSALS.inc()
    refusal: Exception = VLLMValidationError(f"guiderail: {message}")
    return refusal


def refuse_unread_fields(original: Callable[[Any], Any], request: Any) -> Any:
    """vLLM passes over the fields that it does not know, and would answer without what they ask for."""
    for key in ARGUMENT, *UNMISTAKABLE_OPTIONS:
        if request.model_extra.get(key) is not None:
            raise _refusal(f"vLLM does not read the field {key!r}; {_WHERE_OPTIONS_GO}")
    constraint = original(request)
    for kind in KINDS if constraint is None else ():
        if request.model_extra.get(f"guided_{kind}") is not None:
            raise _refusal(f"vLLM no longer reads guided_{kind}; send it as structured_outputs.{kind}")
    return constraint


def admit_beam_search(original: Callable[..., Any], request: Any, *arguments: Any, **options: Any) -> Any:
    """vLLM's server would search without the constraint, and say nothing."""
    if request.extract_structured_outputs() is not None or ARGUMENT in (request.vllm_xargs or ()):
        refuse_beam_search()
    return original(request, *arguments, **options)


def refuse_beam_search(*arguments: Any) -> NoReturn:
    raise _refusal(
        "vLLM's beam search takes no constraint or processor; "
        "use guiderail.LLM(model, engine='vllm').beam_search"
    )


def _read_request(inputs: Any, params: Any) -> tuple[Order, Options] | None:
    """None if the request asks nothing of guiderail."""
    extra, config = params.extra_args or {}, inputs.vllm_config
    for key in extra:
        is_reserved = isinstance(key, str) and key.startswith(ARGUMENT) and key != ARGUMENT
        if is_reserved or key in UNMISTAKABLE_OPTIONS:
            raise ConstraintError(f"vllm_xargs has {key[:80]!r}; {_WHERE_OPTIONS_GO}")
    if ARGUMENT not in extra and params.structured_outputs is None:
        return None
    options = read_options(extra.get(ARGUMENT, {}))
    if options.finish_within_max_tokens is None:
        options = replace(options, finish_within_max_tokens=FINISHES[default_finish()])
    guided = options.guided_decoding or _constraint(params.structured_outputs, options, config)
    if guided is None and options.machine is None and not options.processors:
        return None
    if guided is not None and options.machine is not None:
        raise ConstraintError("give a machine's name or a constraint, not both")
    if inputs.guiderail_host is None:
        raise ConstraintError(f"constraints and processors cannot be used: {why_unfit(config)}")
    stops = sorted(set(params.stop_token_ids or ()) - set(inputs.guiderail_host.vocabulary.eos_token_ids))
    spec = Spec(guided, options.processors, tuple(stops))
    return Order(spec, options.machine, options.finish_within_max_tokens == "careful"), options


def _issue_ticket(inputs: Any, request: Any, order: Order, options: Options) -> Ticket:
    params, config, front_end = request.sampling_params, inputs.vllm_config, inputs.guiderail
    compiled = front_end.preparer.get(order)
    _report(front_end.preparer.take_compilation(compiled), request.request_id)
    max_tokens = _budget(request, config) if options.finish_within_max_tokens else None
    ticket = Ticket(
        order,
        max_tokens if compiled.has_guarantee else None,
        takes_logits=bool(compiled.hooks) or options.takes_logits or settings.prefers_logits(),
        in_reasoning=options.in_reasoning or describes_reasoning(compiled.spec, front_end.reasoning_end),
    )
    _check_company(request, compiled, ticket, config)
    compiled.check_budget(max_tokens)

    params.extra_args[TICKET] = ticket.encode()
    params.structured_outputs = None
    if not ticket.takes_logits:  # it only has the scheduler ask for bitmasks; the ticket has the constraint
        params.structured_outputs = StructuredOutputsParams(json_object=True)
        params.structured_outputs._backend = ARGUMENT
    _end_with(compiled, params, inputs)
    return ticket


def _report(compilation: Compilation | None, request_id: str) -> None:
    """The other processes compile the same constraint, and keep quiet."""
    if compilation is None:
        metrics.CACHE_HITS.inc()
        return
    metrics.COMPILE_SECONDS.observe(compilation.seconds)
    for warning in list(dict.fromkeys(compilation.warnings))[:_MOST_WARNINGS]:
        # The id and the warning both hold a client's text, which must not pass for a line of the log.
        log.warning("guiderail: request %r: %.1000r", request_id, warning)


def _constraint(given: Any, options: Options, config: Any) -> GuidedDecodingParams | None:
    if given is None:
        return None
    if given.json_object is False:
        raise ConstraintError("json_object must be true; for no constraint, leave structured_outputs out")
    defaults = config.structured_outputs_config
    is_closed = options.disable_additional_properties
    if is_closed is None:
        is_closed = closes_objects() or defaults.disable_additional_properties
    guided = GuidedDecodingParams(
        **{kind: getattr(given, kind) for kind in KINDS},
        whitespace_pattern=given.whitespace_pattern,
        disable_any_whitespace=given.disable_any_whitespace
        or (defaults.disable_any_whitespace and given.whitespace_pattern is None),
        disable_additional_properties=given.disable_additional_properties or is_closed,
        key_order=options.key_order,
        lenient=options.lenient,
    )
    kind, source = source_of(guided)
    texts = [*(source if kind == "choice" else [str(source)]), guided.whitespace_pattern or ""]
    if (size := sum(len(text) + 1 for text in texts)) > _MOST_CHARACTERS:
        raise ConstraintError(f"{kind} has {size} characters; a request may bring {_MOST_CHARACTERS}")
    return guided


def _check_company(request: Any, compiled: Compiled, ticket: Ticket, config: Any) -> None:
    """Refuse the features of vLLM that would overrule the machine, or make ranks disagree."""
    params, parallel = request.sampling_params, config.parallel_config
    if request.resumable or params.trace_decode_token_ids:
        raise ConstraintError("streaming input and trace replay take no constraint or processor")
    covers_reasoning = ticket.in_reasoning or not waits_for_reasoning(config)
    if ticket.takes_logits and covers_reasoning and params.thinking_token_budget is not None:
        raise ConstraintError(
            "thinking_token_budget would overrule a logits processor that also covers the reasoning"
        )
    if ticket.takes_logits and current_platform.uses_standalone_cpu_model_runner():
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
