"""The engine core's two calls in every step: fill the batch's bitmasks, and accept a request's tokens.

They replace those of vLLM's manager, which makes several calls of the grammar for each row. Only a request
that may still be reasoning takes more than a few lines here, and then vLLM's own rule says where that ends.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from vllm.v1.structured_output.utils import strip_speculative_padding

from guiderail.integrations.vllm.grammar import Grammar
from guiderail.integrations.vllm.reports import TightRow
from guiderail.runtime.bitmasks import Bitmasks


class Masker:
    def __init__(self, manager: Any, bitmasks: Bitmasks, rows_per_request: int) -> None:
        self._manager, self._bitmasks, self._rows_per_request = manager, bitmasks, rows_per_request
        self.tight_rows: list[TightRow] = []  # of the last batch
        manager.grammar_bitmask, manager.accept_tokens = self.fill, self.accept

    def fill(
        self, requests: Mapping[str, Any], request_ids: Sequence[str], drafts: Mapping[str, list[int]]
    ) -> NDArray[np.int32]:
        runs: list[int] = []
        row, stride = 0, self._rows_per_request
        for request_id in request_ids:
            grammar: Grammar = requests[request_id].guiderail_grammar
            if drafts or not grammar.is_answering:
                runs += self._run_of(requests[request_id], row, drafts.get(request_id, []))
            else:
                runs += grammar.index, row, 0, 0
            row += stride
        try:
            narrowed = self._bitmasks.fill(runs)
        except Exception:
            narrowed = self._fill_singly([requests[request_id] for request_id in request_ids], drafts)
        self.tight_rows = []
        for tight in narrowed:
            request_id = request_ids[tight // stride]
            if not requests[request_id].guiderail_grammar.steering.by_budget:  # only the first counts
                masks = self._bitmasks.limited[tight], self._bitmasks.unlimited[tight]
                self.tight_rows.append(TightRow(request_id, tight % stride, *masks))
        return self._bitmasks.limited[:row]

    def accept(self, request: Any, new_token_ids: list[int]) -> bool:
        """The tokens have joined the request's output already. False fails the request."""
        if request.structured_output_request is None:
            return True
        grammar: Grammar = request.guiderail_grammar
        if not grammar.is_answering:
            start, _ = self._manager._get_constraint_bounds(request, new_token_ids, True)
            if start > len(new_token_ids):
                return True
            new_token_ids = new_token_ids[start:]
            request.structured_output_request.reasoning_ended = grammar.is_answering = True
            grammar.start_after(request.num_output_tokens - len(new_token_ids))
        return grammar.accept_tokens("", new_token_ids)

    def _run_of(self, request: Any, row: int, drafts: list[int]) -> Sequence[int]:
        """See `Bitmasks`. The rows of the reasoning are no part of the run, and are written here."""
        grammar: Grammar = request.guiderail_grammar
        if grammar.is_answering:
            return grammar.index, row, 0, len(drafts), *drafts
        unpadded = strip_speculative_padding(drafts)
        # The two differ if the token that ends the reasoning is also the answer's first.
        first_token, first_row = self._manager._get_constraint_bounds(request, unpadded)
        if first_row > 0:
            free = self._bitmasks.limited[row : row + 1 + len(drafts)].view(np.uint32)
            free[:] = 0xFFFFFFFF
            for token in self._manager._masked_reasoning_ends(request):
                free[:, token // 32] &= ~np.uint32(1 << token % 32)
        if first_row > len(unpadded):
            return ()
        grammar.start_after(request.num_output_tokens + first_token)
        own = drafts[first_token:]
        return grammar.index, row + first_row, first_row - first_token, len(own), *own

    def _fill_singly(self, requests: list[Any], drafts: Mapping[str, list[int]]) -> list[int]:
        """After an error, so that it fails only the request that raises it."""
        narrowed = []
        for place, request in enumerate(requests):
            row = place * self._rows_per_request
            try:
                narrowed += self._bitmasks.fill(
                    self._run_of(request, row, drafts.get(request.request_id, []))
                )
            except Exception:
                request.guiderail_grammar.fail()
                self._bitmasks.limited[row : row + self._rows_per_request] = -1
        return narrowed
