"""What SGLang does not tell a backend: a request's budget, stop tokens and options, and when it finishes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarObject
from sglang.srt.disaggregation.mode import DisaggregationMode
from sglang.srt.managers.req_types import FINISH_ABORT

from guiderail.errors import ConstraintError, GuiderailError
from guiderail.integrations.serving.defaults import FINISHES, closes_objects, default_finish
from guiderail.integrations.serving.options import UNMISTAKABLE_OPTIONS, Options, read_options
from guiderail.integrations.serving.reasoning import describes_reasoning
from guiderail.integrations.serving.seams import wrap
from guiderail.integrations.sglang.backend import Backend, Source, Variant
from guiderail.integrations.sglang.grammar import Matcher, Request
from guiderail.integrations.sglang.masks import log
from guiderail.runtime.slots import LIMIT_WARNING

_MANAGER = "sglang.srt.constrained.grammar_manager:GrammarManager"
_CONSTRAINTS = ("json_schema", "regex", "ebnf", "structural_tag")  # fields of SGLang's SamplingParams
_OPTIONS = (
    "finish_within_max_tokens",
    "disable_additional_properties",
    "key_order",
    "lenient",
    "in_reasoning",
)
_WHERE = "custom_params.guiderail"


def enter_scheduler() -> None:
    wrap(f"{_MANAGER}.process_req_with_grammar", "self req", _admit)
    wrap(f"{_MANAGER}.get_ready_grammar_requests", "self", _take_compiled)
    wrap("sglang.srt.managers.req:Req.update_finish_state", "self", _finish)


def _admit(original: Callable[[Any, Any], bool], manager: Any, req: Any) -> bool:
    """Return whether the request waits for its constraint to be compiled."""
    params, backend = req.sampling_params, manager.grammar_backend
    backend = getattr(backend, "grammar_backend", backend)  # from within SGLang's wrapper for reasoning
    if not isinstance(backend, Backend):
        return original(manager, req)
    try:
        options = _read_options(params)
    except GuiderailError as error:
        req.set_finish_with_abort(f"guiderail: {error}")
        return False
    given = {name: text for name in _CONSTRAINTS if (text := getattr(params, name)) is not None}
    for name, text in given.items():
        source = Source(text)
        source.variant = _variant(params, options, backend.vocabulary.size)
        setattr(params, name, source)
    try:
        is_waiting = original(manager, req)
    finally:
        for name, text in given.items():  # the parameters may yet be sent to another process
            setattr(params, name, text)
    if not is_waiting:
        _start(manager, req)
    return is_waiting


def _take_compiled(original: Callable[[Any], list[Any]], manager: Any) -> list[Any]:
    ready = original(manager)
    for req in ready:
        _start(manager, req)
    return ready


def _read_options(params: Any) -> Options:
    custom = params.custom_params or {}
    for name in UNMISTAKABLE_OPTIONS:
        if name in custom:
            raise ConstraintError(f"custom_params has {name!r}; put it under {_WHERE}")
    if (given := custom.get("guiderail")) is None:
        return Options()
    options = read_options(given, _WHERE)
    for field in fields(options):
        if field.name not in _OPTIONS and getattr(options, field.name) != field.default:
            raise ConstraintError(f"{field.name} cannot be used with SGLang", where=_WHERE)
    return options


def _finish_mode(options: Options) -> object:
    own = options.finish_within_max_tokens
    return FINISHES[default_finish()] if own is None else own


def _variant(params: Any, options: Options, size: int) -> Variant:
    is_closed = options.disable_additional_properties
    return Variant(
        tuple(sorted(token for token in params.stop_token_ids or () if 0 <= token < size)),
        _finish_mode(options) == "careful",
        closes_objects() if is_closed is None else is_closed,
        options.key_order,
        options.lenient,
    )


def _start(manager: Any, req: Any) -> None:
    """Put a `Request` around the grammar that SGLang has given a request, if that is ours."""
    grammar, params = req.grammar, req.sampling_params
    waits_for_reasoning = isinstance(grammar, ReasonerGrammarObject)
    matcher = grammar.grammar if waits_for_reasoning else grammar
    if not isinstance(matcher, Matcher):
        return
    options = _read_options(params)
    # A prefill server writes one token, and another server the rest. With 0, SGLang only reads the prompt.
    has_budget = manager.scheduler.disaggregation_mode != DisaggregationMode.PREFILL and params.max_new_tokens
    bias = {int(token): float(weight) for token, weight in (params.logit_bias or {}).items()}
    try:
        compiled = matcher.compile()
        max_tokens = compiled.check_budget(
            params.max_new_tokens if has_budget and _finish_mode(options) else None
        )
    except GuiderailError as error:
        req.set_finish_with_abort(f"guiderail: {error}")
        return
    if waits_for_reasoning and (
        options.in_reasoning
        or describes_reasoning(compiled.spec, grammar.decode(list(grammar.think_end_ids)))
    ):
        grammar.maybe_init_reasoning(False)
    req.grammar = Request(grammar, matcher, max_tokens, bias)


def _finish(original: Callable[..., None], req: Any, *arguments: Any, **options: Any) -> None:
    """SGLang calls this whenever it has appended tokens."""
    was_finished = req.finished()
    original(req, *arguments, **options)
    if was_finished or not isinstance(grammar := req.grammar, Request):
        return
    grammar.commit(req.output_ids)
    if (reason := req.finished_reason) is None or isinstance(reason, FINISH_ABORT):
        return
    steered_at = grammar.steered_at
    if steered_at is not None and steered_at >= (req.finished_len or len(req.output_ids)):
        steered_at = None  # in drafts that were accepted beyond a stop
    if hit_limit := grammar.slot.hit_limit():
        log.warning("guiderail: request %r: %s", req.rid, LIMIT_WARNING)
    if hit_limit or steered_at is not None:
        # The reason keeps its class and its `matched`, by which SGLang takes the stop out of the text.
        length = req.sampling_params.max_new_tokens
        reported = reason.to_json() | {"type": "length", "length": length, "guiderail_steered_at": steered_at}
        reason.to_json = reported.copy
