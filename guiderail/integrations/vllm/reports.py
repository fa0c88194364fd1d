"""What only a worker can see, on its way to the client.

The logits never leave the worker, so it alone knows whether a budget took away the token that the model
wanted. Three of vLLM's messages therefore carry a little more, in the steps that have something to say:

    engine core -> worker    `BudgetedBitmasks`   the masks without the budget, for the rows that it narrows
    worker -> engine core    `ReportedOutput`     what happened at the tokens that were sampled
    engine core -> front end `Steering`           the outcome, among the request's trace headers
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from vllm.v1.core.sched.output import GrammarOutput
from vllm.v1.outputs import ModelRunnerOutput

from guiderail.runtime.verdicts import Cause

# "reasoning": the token was no part of the answer. "implied": the token before it ended the reasoning and
# began the answer, as `<tool_call>` may.
Event = Cause | Literal["failure", "reasoning", "implied"]
_HEADER = "guiderail-steering"


class Report(NamedTuple):
    request_id: str
    depth: int  # of the token, among those that this step sampled for the request
    event: Event


class TightRow(NamedTuple):
    request_id: str
    depth: int
    limited: NDArray[np.int32]
    unlimited: NDArray[np.int32]


@dataclass
class BudgetedBitmasks(GrammarOutput):  # type: ignore[misc]
    tight_rows: list[TightRow] = field(default_factory=list)


@dataclass
class ReportedOutput(ModelRunnerOutput):  # type: ignore[misc]
    reports: list[Report] = field(default_factory=list)


class Steering(NamedTuple):
    at: int | None = None  # the index of the first token at which a budget or a clock overruled the model
    by_budget: bool = False  # whether a budget did, there or later
    is_cut_off: bool = False  # whether `max_tokens` came before an end token

    def post(self, request: Any) -> None:
        """vLLM repeats a request's trace headers with each of its outputs, and ignores unknown ones."""
        request.trace_headers = {**(request.trace_headers or {}), _HEADER: json.dumps(self)}

    @classmethod
    def of(cls, trace_headers: Any) -> Steering:
        return cls(*json.loads(trace_headers.get(_HEADER, "[]")))
