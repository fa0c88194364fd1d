"""The engines behind `LLM`: one on a transformers model in this process, and one on vLLM."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Protocol

from guiderail.engine.choosing import Scores, Tree
from guiderail.engine.outputs import BeamSearchOutput, CompletionOutput, RequestOutput
from guiderail.engine.params import BeamSearchParams
from guiderail.engine.progress import Progress
from guiderail.engine.request import Frontend, Request


class Engine(Protocol):
    """`LLM` checks and compiles every request through `frontend`, and calls from one thread at a time."""

    frontend: Frontend

    def admit(self, request: Request) -> None:
        """Refuse what this engine cannot run, and load what the request needs, before any request runs."""

    def generate(
        self, requests: list[Request], priorities: list[int], progress: Progress
    ) -> list[RequestOutput]:
        """The results in the order of the requests. A lower priority starts first."""

    def stream(self, request: Request) -> Generator[str, None, CompletionOutput]:
        """After each step, the text that has become final, if any. Other calls may come between steps."""

    def beam_search(self, requests: list[Request], params: BeamSearchParams) -> Iterator[BeamSearchOutput]:
        """The results in the order of the requests."""

    def score(self, requests: list[Request], tree: Tree) -> Iterator[Scores]:
        """The log-probabilities of the tree's tokens after each request's prompt, in order."""


def refuse_encoder_decoder(name: str, is_encoder_decoder: bool) -> None:
    if is_encoder_decoder:
        raise ValueError(
            f"{name} is an encoder-decoder model, and LLM runs only decoder-only ones; call the model's own "
            "generate with the adapter guiderail.integrations.transformers.LogitsProcessor"
        )
