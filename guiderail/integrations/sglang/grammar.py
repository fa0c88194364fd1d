"""A request's state. SGLang holds a `Request`, which holds a `Matcher`, perhaps within SGLang's own wrapper.

That wrapper keeps the reasoning from the matcher. The `Request` sees every token, drafts included, so it is
what knows how much of `max_new_tokens` is left.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from sglang.srt.constrained.base_grammar_backend import BaseGrammarObject
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarObject

from guiderail.compile.compiled import Compiled
from guiderail.fsm.automaton.masks import NO_BUDGET
from guiderail.integrations.sglang.masks import Cut, Masks, log
from guiderail.runtime.slots import Slot
from guiderail.runtime.verdicts import Verdicts


class _Masked(BaseGrammarObject):  # type: ignore[misc]
    """SGLang handles a batch's bitmasks through whichever of its grammars comes first."""

    def __init__(self, masks: Masks) -> None:
        super().__init__()
        self.masks = masks

    def allocate_vocab_mask(self, vocab_size: int, batch_size: int, device: object) -> torch.Tensor:
        return self.masks.allocate(vocab_size, batch_size, device)

    def move_vocab_mask(self, vocab_mask: torch.Tensor, device: str | torch.device) -> torch.Tensor:
        return self.masks.move(vocab_mask, device)

    def apply_vocab_mask(self, logits: torch.Tensor, vocab_mask: torch.Tensor) -> None:
        self.masks.apply(logits, vocab_mask)


class Matcher(_Masked):
    """The place of the answer in its constraint."""

    def __init__(self, masks: Masks, compile: Callable[[], Compiled], stats: Any) -> None:
        super().__init__(masks)
        self.compile, self.grammar_stats = compile, stats
        self.length = 0
        self.cut: Cut | None = None  # in the last row that it filled by itself
        self._has_ended = False

    @cached_property
    def slot(self) -> Slot:
        return self.masks.table.add(self.compile().automaton_to_start())

    def copy(self) -> Matcher:
        """At the start of the constraint, as SGLang expects."""
        stats = replace(self.grammar_stats, is_cache_hit=True, tree_traversal_time=[])
        return Matcher(self.masks, self.compile, stats)

    def accept_token(self, token: int) -> None:
        if not self._has_ended and not self.try_accept_tokens([token]):
            raise ValueError(f"guiderail: the constraint does not allow token {token} after {self.length}")

    def try_accept_tokens(self, tokens: list[int]) -> bool:
        slot = self.slot
        if (count := slot.accept(tokens)) < len(tokens):
            slot.rollback(count)
            return False
        self.length += count
        self._has_ended = not set(tokens).isdisjoint(slot.automaton.end_tokens) and slot.has_ended()
        return True

    def rollback(self, k: int) -> None:
        self.slot.rollback(k)
        self.length -= k
        self._has_ended = self._has_ended and self.slot.has_ended()

    def is_terminated(self) -> bool:
        return self._has_ended

    def fill_vocab_mask(self, vocab_mask: torch.Tensor, idx: int) -> None:
        self.cut = self.masks.fill(vocab_mask, [self.slot], [idx]).get(idx)


class _Suspect(NamedTuple):
    """A tight row. Its verdict counts if the output comes to that row."""

    step: int
    position: int  # in the output, of the token that the row is for
    path: list[int]  # the tokens just before it that were not yet in the output, such as drafts
    verdicts: Verdicts


class Request(_Masked):
    """After an error it rejects every token, which fails the request and no other."""

    def __init__(self, grammar: Any, matcher: Matcher, max_tokens: int, bias: dict[int, float]) -> None:
        super().__init__(matcher.masks)
        self.grammar_stats, self.slot = matcher.grammar_stats, matcher.slot
        self.steered_at: int | None = None  # the first token at which the budget overruled the model
        self._grammar, self._matcher, self._max_tokens, self._bias = grammar, matcher, max_tokens, bias
        self._tokens: list[int] = []
        self._unseen = -1  # the tokens that the matcher had not seen when its budget was last set
        self._committed = 0
        self._suspects: list[_Suspect] = []
        self._error: Exception | None = None

    def accept_token(self, token: int) -> None:
        """Raises only ValueError, which is all that SGLang catches."""
        if self._error is not None:
            raise ValueError(f"guiderail: {self._error!r}")
        try:
            self._grammar.accept_token(token)
        except ValueError:
            raise
        except Exception as error:
            self._fail(error)
            raise ValueError(f"guiderail: {error!r}") from error
        self._tokens.append(token)
        self.current_token = token

    def rollback(self, k: int) -> None:
        self._grammar.rollback(k)
        del self._tokens[len(self._tokens) - k :]

    def is_terminated(self) -> bool:
        return self._matcher.is_terminated()

    def fill_vocab_mask(self, vocab_mask: torch.Tensor, idx: int) -> None:
        """For one node of a draft tree, or for a row that SGLang's wrapper has a say in."""
        matcher = self._matcher
        try:
            self._set_budget()
            matcher.cut = None
            self._grammar.fill_vocab_mask(vocab_mask, idx)
        except Exception as error:
            self._fail(error)
        if matcher.cut is not None:
            self._suspect(matcher.cut)

    def fill_vocab_mask_batched(self, entries: Sequence[tuple[int, Any]], vocab_mask: torch.Tensor) -> None:
        requests: dict[int, Request] = {}
        for row, grammar in entries:
            if isinstance(grammar, Request) and grammar._is_answering():
                grammar._set_budget()
                requests[row] = grammar
            else:
                grammar.fill_vocab_mask(vocab_mask, row)
        try:
            cuts = self.masks.fill(vocab_mask, [request.slot for request in requests.values()], [*requests])
        except Exception:  # find out whose fault it is
            for row, request in requests.items():
                request.fill_vocab_mask(vocab_mask, row)
            return
        for row, cut in cuts.items():
            requests[row]._suspect(cut)

    def commit(self, output: Sequence[int]) -> None:
        """Read the verdicts on the rows that have given these tokens. The device is past them by now."""
        self._committed, waiting = len(output), []
        for suspect in self._suspects:
            _, position, path, verdicts = suspect
            if position >= len(output):
                waiting.append(suspect)
            elif list(output[position - len(path) : position]) == path and any(verdicts):
                self.steered_at = position if self.steered_at is None else min(self.steered_at, position)
        self._suspects = waiting

    def _is_answering(self) -> bool:
        """Whether the mask is the matcher's alone. A subclass of the wrapper may edit it at any time."""
        grammar = self._grammar
        return grammar is self._matcher or (
            type(grammar) is ReasonerGrammarObject and grammar.tokens_after_end >= 0
        )

    def _set_budget(self) -> None:
        unseen = len(self._tokens) - self._matcher.length
        if unseen != self._unseen and self._max_tokens != NO_BUDGET:
            self._unseen = unseen
            self.slot.set_max_tokens(self._max_tokens - unseen)

    def _suspect(self, cut: Cut) -> None:
        if self.steered_at is not None:
            return
        step, length = self.masks.step, len(self._tokens)
        # Each chunk of a prompt gets a row for the first token, and only the last chunk's is sampled from.
        self._suspects = [old for old in self._suspects if old.step == step or old.position < length]
        verdicts = self.masks.judge(cut, self._bias)
        self._suspects.append(_Suspect(step, length, self._tokens[self._committed :], verdicts))

    def _fail(self, error: Exception) -> None:
        log.exception("guiderail is failing a request")
        self._error = error
