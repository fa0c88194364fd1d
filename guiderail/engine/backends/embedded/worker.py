"""What all the outputs of the embedded engine share while they are written."""

from __future__ import annotations

from dataclasses import dataclass

from guiderail.engine.backends.embedded.model import Model
from guiderail.engine.text import Speller
from guiderail.runtime import Runtime


@dataclass
class Worker:
    model: Model
    runtime: Runtime
    speller: Speller
    max_rows: int
    max_prefill: int  # prompt tokens in one model call, padding included
