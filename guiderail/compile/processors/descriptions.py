"""The seven processors, with the names, arguments and defaults of logits-processor-zoo.

Each is an immutable description. What changes while a sequence is written belongs to the sequence, so
one object may serve many at once. The tokenizer is asked for a phrase's tokens and then let go; where it
is None or a model's name, the compiler's vocabulary supplies them. `batch_size` is accepted and ignored.
"""

from __future__ import annotations

import math
import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, field
from numbers import Integral, Real
from typing import Any, NoReturn

from guiderail.compile.choice import utf8
from guiderail.errors import ConstraintError


@dataclass(frozen=True)
class Processor:
    """The base of the processors that compile into a machine."""

    _: KW_ONLY
    batch_size: InitVar[int | None] = None
    _tokenized: tuple[tuple[str, tuple[int, ...]], ...] = field(default=(), init=False, repr=False)

    def __post_init__(self, *given: Any) -> None:
        self._check(tokenizer=given[-1])

    def _check(self, tokenizer: Any) -> None:
        raise TypeError("Processor is only a base; write your own by subclassing LogitsProcessor")

    def __call__(self, input_ids: Any, scores: Any) -> NoReturn:
        raise TypeError(
            f"{type(self).__name__} is a description, which a host cannot call; for transformers, wrap it in "
            "guiderail.integrations.transformers.LogitsProcessor(tokenizer, processors=[...])"
        )

    def _refuse(self, name: str, wanted: str) -> ConstraintError:
        given = reprlib.repr(getattr(self, name))
        return ConstraintError(f"{type(self).__name__}: {name} must be {wanted}, not {given}")

    def _check_number(self, name: str, least: float = -math.inf, most: float = math.inf) -> None:
        value = getattr(self, name)
        if not isinstance(value, Real) or not math.isfinite(value) or not least <= float(value) <= most:
            bounds = f" from {least} to {most}" if most < math.inf else f" of at least {least}"
            raise self._refuse(name, "a finite number" + (bounds if least > -math.inf else ""))

    def _check_count(self, name: str) -> None:
        if not isinstance(getattr(self, name), Integral) or getattr(self, name) < 0:
            raise self._refuse(name, "a whole number of at least 0")

    def _check_seconds(self, name: str) -> None:
        if getattr(self, name) != math.inf:
            self._check_number(name, 0)

    def _take_text(self, name: str, tokenizer: Any, *, is_optional: bool = False) -> None:
        text = getattr(self, name)
        if text is None and is_optional:
            return
        if not isinstance(text, str) or not text:
            raise self._refuse(name, "a string that is not empty")
        self._tokenize(name, [text], tokenizer)

    def _tokenize(self, name: str, texts: Iterable[str], tokenizer: Any) -> None:
        for text in texts:
            utf8(f"{type(self).__name__}: {name}", text)
            if hasattr(tokenizer, "convert_ids_to_tokens"):
                tokens = tuple(tokenizer.encode(text, add_special_tokens=False))
                object.__setattr__(self, "_tokenized", (*self._tokenized, (text, tokens)))


def tokenized_by(processor: Processor) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """Each of the processor's texts with the tokens that its own tokenizer gave, if it was given one."""
    return processor._tokenized


@dataclass(frozen=True)
class GenLengthLogitsProcessor(Processor):
    """Adds `boost_factor * (n / 10) ** p` to EOS after n tokens: positive shortens, negative lengthens.

    With `boost_token_str`, that text is boosted instead, until it has appeared. With
    `complete_sentences`, only at the end of a sentence.
    """

    tokenizer: InitVar[Any]
    boost_factor: float
    p: float = 2
    complete_sentences: bool = False
    boost_token_str: str | None = None

    def _check(self, tokenizer: Any) -> None:
        self._check_number("boost_factor")
        self._check_number("p", 0, 32)
        self._take_text("boost_token_str", tokenizer, is_optional=True)


@dataclass(frozen=True)
class CiteFromPromptLogitsProcessor(Processor):
    """Adds `boost_factor` to each token of the prompt that is not special, and to EOS if `boost_eos`.

    `conditional_boost_factor` goes to the tokens that follow the last generated one in the prompt.
    """

    tokenizer: InitVar[Any]
    boost_factor: float = 1.0
    boost_eos: bool = True
    conditional_boost_factor: float = 0.0

    def _check(self, tokenizer: Any) -> None:
        self._check_number("boost_factor")
        self._check_number("conditional_boost_factor")


@dataclass(frozen=True)
class ForceLastPhraseLogitsProcessor(Processor):
    """No output ends without `phrase`. It is written when the model first wants to end; more may follow."""

    phrase: str
    tokenizer: InitVar[Any]

    def _check(self, tokenizer: Any) -> None:
        self._take_text("phrase", tokenizer)


@dataclass(frozen=True)
class MultipleChoiceLogitsProcessor(Processor):
    """The output is one whole choice, "1" to "4" by default.

    With `boost_first_words`, a choice that labels a line of the prompt ("2. Paris") gains by how much
    the model likes the line's first word.
    """

    tokenizer: InitVar[Any]
    choices: Sequence[str] | None = None
    delimiter: str = "."
    boost_first_words: float = 0.0

    def _check(self, tokenizer: Any) -> None:
        given = ("1", "2", "3", "4") if self.choices is None else self.choices
        choices = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else ()
        if not choices or not all(isinstance(choice, str) and choice for choice in choices):
            raise self._refuse("choices", "a list of strings that are not empty")
        object.__setattr__(self, "choices", choices)
        self._tokenize("choices", choices, tokenizer)
        self._take_text("delimiter", None)
        self._check_number("boost_first_words")


@dataclass(frozen=True)
class TriggerPhraseLogitsProcessor(Processor):
    """Writes `phrase`, up to `trigger_count` times, at `trigger_token_phrase` or after `trigger_time` s.

    The phrase replaces the token that would complete the trigger or, with `trigger_after`, follows it.
    """

    tokenizer: InitVar[Any]
    phrase: str
    trigger_token_phrase: str | None = None
    trigger_time: float | None = None
    trigger_count: int = 1
    trigger_after: bool = False

    def _check(self, tokenizer: Any) -> None:
        self._take_text("phrase", tokenizer)
        self._take_text("trigger_token_phrase", None, is_optional=True)
        self._check_count("trigger_count")
        if self.trigger_time is not None:
            self._check_seconds("trigger_time")
        elif self.trigger_token_phrase is None:
            raise ConstraintError(f"{type(self).__name__}: give trigger_token_phrase or trigger_time")


@dataclass(frozen=True)
class PreventHallucinationLogitsProcessor(Processor):
    """Writes `phrase` when the top probability is below `minp` for over `tolerate` steps in a row."""

    tokenizer: InitVar[Any]
    minp: float = 0.4
    tolerate: int = 1
    phrase: str = "...I don't know actually.\n"

    def _check(self, tokenizer: Any) -> None:
        self._check_number("minp", 0, 1)
        self._check_count("tolerate")
        self._take_text("phrase", tokenizer)


@dataclass(frozen=True)
class MaxTimeLogitsProcessor(Processor):
    """After `max_time` seconds, ends the output by the shortest way, or writes `boost_token_str` once.

    With `complete_sentences` it waits for the end of a sentence.
    """

    tokenizer: InitVar[Any]
    max_time: float
    complete_sentences: bool = False
    boost_token_str: str | None = None

    def _check(self, tokenizer: Any) -> None:
        self._check_seconds("max_time")
        self._take_text("boost_token_str", tokenizer, is_optional=True)


@dataclass(frozen=True)
class HealedToken(Processor):
    """The engine's own, for `heal_prompt`: this token's text comes before what the constraint allows."""

    token_id: int
    tokenizer: InitVar[Any]

    def _check(self, tokenizer: Any) -> None:
        self._check_count("token_id")
