"""The grammar backend: from a request's text to a matcher. SGLang compiles in a pool of threads."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial, partialmethod
from typing import Any, NamedTuple

from sglang.srt.constrained.base_grammar_backend import BaseGrammarBackend, GrammarStats, InvalidGrammarObject
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend
from sglang.srt.constrained.torch_ops.token_filter_torch_ops import set_token_filter_torch
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_serving

from guiderail.compile.compiled import Compiled
from guiderail.compile.compiler import Compiler
from guiderail.compile.machine import compiled_of
from guiderail.compile.params import GuidedDecodingParams
from guiderail.errors import GuiderailError, collecting_warnings
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.integrations.serving.defaults import closes_objects, default_finish
from guiderail.integrations.serving.seams import version
from guiderail.integrations.sglang.grammar import Matcher
from guiderail.integrations.sglang.masks import Masks, log

_ANY_JSON = "$$ANY$$"  # SGLang's name for the schema that allows every value
_MOST_WARNINGS = 10  # that one constraint may put into the log


class Variant(NamedTuple):
    """What else decides a constraint's machine."""

    stop_token_ids: tuple[int, ...] = ()
    is_careful: bool = False
    closes_objects: bool = False
    key_order: Any = "schema"
    lenient: bool = False


class Source(str):
    """A constraint's text with its variant. SGLang hands a backend only the text, and caches by it."""

    variant = Variant()

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and self.variant == _variant_of(other)

    __hash__ = str.__hash__


def _variant_of(text: object) -> Variant:
    return text.variant if isinstance(text, Source) else Source.variant


class Backend(BaseGrammarBackend):  # type: ignore[misc]
    """A matcher holds no machine until its request starts. So SGLang's cache of them keeps none alive, and
    `Limits` alone bounds the memory."""

    is_support_token_filter = True  # by which SGLang bounds the reasoning, or lets a model skip it
    set_token_filter = staticmethod(set_token_filter_torch)

    def __init__(self, vocabulary: Vocabulary, whitespace: dict[str, Any]) -> None:
        self.vocabulary, self._compiler, self._whitespace = vocabulary, Compiler(vocabulary), whitespace
        # SGLang compiles a constraint that it has cached, but the compiler has not, between two steps.
        super().__init__(self._compiler.limits.cached_machines * self.NOMINAL_GRAMMAR_BYTES)
        self.masks = masks = Masks(vocabulary)
        self.allocate_vocab_mask, self.move_vocab_mask = masks.allocate, masks.move
        self.apply_vocab_mask = masks.apply
        self._compile("json", _ANY_JSON)  # the kernels load, and a bad whitespace pattern stops start-up

    def _dispatch(self, kind: str, text: str) -> Any:
        try:
            with collecting_warnings() as warnings:
                self._compile(kind, text)
        except GuiderailError as error:
            return InvalidGrammarObject(f"guiderail: {error}")
        for warning in list(dict.fromkeys(warnings))[:_MOST_WARNINGS]:
            log.warning("guiderail: %.1000r", warning)  # a client's text must not pass for a line of the log
        stats = GrammarStats(dispatch_type="ebnf" if kind == "grammar" else kind)
        return Matcher(self.masks, partial(self._compile, kind, text), stats)

    dispatch_json = partialmethod(_dispatch, "json")
    dispatch_regex = partialmethod(_dispatch, "regex")
    dispatch_ebnf = partialmethod(_dispatch, "grammar")
    dispatch_structural_tag = partialmethod(_dispatch, "structural_tag")

    def _compile(self, kind: str, text: str) -> Compiled:
        variant, source = _variant_of(text), str(text)
        given: dict[str, Any] = {kind: "{}" if (kind, source) == ("json", _ANY_JSON) else source}
        guided = GuidedDecodingParams(
            **given | self._whitespace,
            disable_additional_properties=variant.closes_objects,
            key_order=variant.key_order,
            lenient=variant.lenient,
        )
        machine = self._compiler.compile(guided, (), variant.stop_token_ids)
        return compiled_of(machine).finishing(variant.is_careful)


def start_backend(tokenizer: Any, size: int, eos_token_ids: Iterable[int] | None) -> Any:
    """SGLang puts its own backends behind the reasoning parser, and leaves that to a registered one."""
    serving = get_serving()
    # SGLang ends a request at any of these.
    ends = {*(eos_token_ids or ()), tokenizer.eos_token_id, *(tokenizer.additional_stop_token_ids or ())}
    known = sorted(token for token in ends if token is not None and 0 <= token < size)
    backend = Backend(Vocabulary.from_tokenizer(tokenizer, size, known), _whitespace_options(serving))
    objects = "closed" if closes_objects() else "open"
    log.info("guiderail %s is on; finish: %s; objects: %s", version("guiderail"), default_finish(), objects)
    if not serving.reasoning_parser:
        return backend
    parser = ReasoningParser(model_type=serving.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer)
    if not parser.detector.get_think_end_token_ids(tokenizer):  # SGLang has warned of it
        return backend
    return ReasonerGrammarBackend(backend, parser, tokenizer, serving.enable_strict_thinking)


def _whitespace_options(serving: Any) -> dict[str, Any]:
    """A pattern goes before the switch, as it does with SGLang's llguidance backend."""
    pattern, most = serving.constrained_json_whitespace_pattern, serving.constrained_json_max_whitespace_cnt
    if pattern is not None and most is not None:
        raise GuiderailError(
            "give --constrained-json-whitespace-pattern or --constrained-json-max-whitespace-cnt, not both"
        )
    if pattern is None and serving.constrained_json_disable_any_whitespace:
        return {"disable_any_whitespace": True}
    return {"whitespace_pattern": pattern if most is None else rf"[ \t\n\r]{{0,{most}}}"}
