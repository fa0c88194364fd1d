"""What all the outputs of the embedded engine share while they are written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from guiderail.engine.backends.embedded.model import Model
from guiderail.engine.request import Request
from guiderail.engine.text import Speller
from guiderail.runtime import Runtime


@dataclass
class Worker:
    model: Model
    runtime: Runtime
    speller: Speller
    max_rows: int
    max_prefill: int  # prompt tokens in one model call, padding included
    max_drafts: int  # for one output in one model call

    def groups(self, requests: Iterable[Request], most: int) -> Iterator[list[Request]]:
        """Runs of at most `most` requests whose prompts fit in one model call. A longer prompt goes alone."""
        group: list[Request] = []
        for request in requests:
            longest = max(len(other.prompt) for other in [*group, request])
            if group and (len(group) >= most or (len(group) + 1) * longest > self.max_prefill):
                yield group
                group = []
            group.append(request)
        if group:
            yield group
