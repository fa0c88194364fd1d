"""Where a request's reasoning ends, by the rule that vLLM applies to bitmasks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from vllm.reasoning import ReasoningParserManager
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.token_buffer import TokenBuffer


def waits_for_reasoning(vllm_config: Any) -> bool:
    config = vllm_config.structured_outputs_config
    return bool(config.reasoning_parser) and not config.enable_in_reasoning


def new_parser(vllm_config: Any, options: dict[str, Any]) -> Any:
    """One for each request, since the chat template's arguments can switch reasoning off."""
    config = vllm_config.structured_outputs_config
    tokenizer = cached_tokenizer_from_config(model_config=vllm_config.model_config)
    return ReasoningParserManager.get_reasoning_parser(config.reasoning_parser)(
        tokenizer=tokenizer, **options
    )


def end_marker_of(vllm_config: Any) -> str | None:
    """Some parsers, such as deepseek_v3, know of none until a request switches reasoning on."""
    switched_on = {"chat_template_kwargs": {"thinking": True, "enable_thinking": True}}
    marker: str | None = new_parser(vllm_config, switched_on).reasoning_end_str
    return marker


def import_parser(vllm_config: Any) -> None:
    """At start-up. vLLM does not load a parser's plugin into its workers."""
    config = vllm_config.structured_outputs_config
    if config.reasoning_parser not in ReasoningParserManager.list_registered():
        ReasoningParserManager.import_reasoning_parser(config.reasoning_parser_plugin)
    ReasoningParserManager.get_reasoning_parser(config.reasoning_parser)


class Answer(NamedTuple):
    """Lengths of the sequence, prompt included."""

    start: int  # before the answer's first token
    known_at: int  # with the token that ended the reasoning; one more if that is the answer's first


class Reasoning:
    """Follows a sequence, token by token, for as long as it reasons."""

    def __init__(self, parser: Any, prompt: Sequence[int]) -> None:
        self._parser, self._prompt_length = parser, len(prompt)
        self._tokens = TokenBuffer(prompt)

    def __len__(self) -> int:
        return len(self._tokens)

    @property
    def implicit_ends(self) -> frozenset[int]:
        """The tokens that end the reasoning by beginning the answer."""
        return frozenset(self._parser.implicit_reasoning_end_token_ids)

    def truncate(self, length: int) -> None:
        del self._tokens[max(length, self._prompt_length) :]

    def extend(self, tokens: Sequence[int]) -> Answer | None:
        """Take tokens up to the one that ends the reasoning, which is left out."""
        for token in tokens:
            self._tokens.append(token)
            if (end := self._parser.find_reasoning_end([token])) is not None:
                has_ended, is_implicit = end.offset == 0, end.implicit
            else:  # the marker takes several tokens
                has_ended, is_implicit = (
                    self._parser.is_reasoning_end_streaming(self._tokens, (token,)),
                    False,
                )
            if has_ended:
                self._tokens.pop()
                return Answer(len(self) + 1 - is_implicit, len(self) + 1)
        return None


def begin_reasoning(
    vllm_config: Any, may_reason: tuple[dict[str, Any], bool], prompt: Sequence[int]
) -> Reasoning | None:
    """From a request's REASONING. None if its prompt shows that it will not reason after all."""
    options, is_certain = may_reason
    parser = new_parser(vllm_config, options)
    return Reasoning(parser, prompt) if is_certain or not parser.is_reasoning_end(prompt) else None
