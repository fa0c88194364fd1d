"""The worker's side under hand-made steps, on the device runtime in Triton's interpreter."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext

from guiderail import GuidedDecodingParams, Runtime, Vocabulary
from guiderail.compile.spec import Spec
from guiderail.integrations.vllm import processor
from guiderail.integrations.vllm.host import REQUEST_ID, TICKET, Host, Order, Ticket

VOCABULARY = Vocabulary([None, *(bytes([byte]) for byte in range(1, 128))], eos_token_ids=[0])
PROMPT = b"hi"


class Unread(torch.Tensor):
    """On a GPU, reading it would wait for the device."""

    def tolist(self):
        raise AssertionError("the host read a device tensor")

    item = __int__ = tolist


class Worker:
    def __init__(self, speculative_config=None):
        self.history, self.prefill = torch.zeros(4, 16, dtype=torch.int32), np.zeros(4, np.int32)
        states = SimpleNamespace(
            device=torch.device("cpu"),
            all_token_ids=SimpleNamespace(gpu=self.history),
            prompt_len=SimpleNamespace(np=np.full(4, len(PROMPT))),
            prefill_len=SimpleNamespace(np=self.prefill),
        )
        parallel = SimpleNamespace(enable_batch_sharded_sampling=None)
        config = SimpleNamespace(
            structured_outputs_config=SimpleNamespace(reasoning_parser=""),
            parallel_config=parallel,
            speculative_config=speculative_config,
        )
        self.processor = processor.LogitsProcessor(config, states)

    def add(self, index, regex, output=b""):
        ticket = Ticket(Order(Spec(GuidedDecodingParams(regex=regex), (), ())), 8, True)
        params = SimpleNamespace(extra_args={TICKET: ticket.encode(), REQUEST_ID: regex}, min_tokens=0)
        self.prefill[index] = len(PROMPT + output)
        self.history[index, : self.prefill[index]] = torch.tensor(list(PROMPT + output))
        assert self.processor.add_request(index, params)

    def step(self, *rows, kind=torch.Tensor):
        """Each row is vLLM's slot, a length and the token that ends there. Returns what each row allows."""
        indices, lengths, tokens = (torch.tensor(column) for column in zip(*rows, strict=True))
        self.history[indices, lengths - 1] = tokens.int()
        on_device = indices.as_subclass(kind)
        ctx = LogitsContext(
            on_device,
            on_device,
            indices.numpy(),
            None,
            tokens.as_subclass(kind),
            lengths - 1,
            lengths.numpy(),
        )
        logits = self.processor.apply(torch.zeros(len(rows), VOCABULARY.size), ctx)
        return [None if row.all() else bytes(row.nonzero().flatten().tolist()) for row in logits.isfinite()]


@pytest.fixture(autouse=True)
def on_the_device_runtime(monkeypatch):
    monkeypatch.setattr(
        processor,
        "Runtime",
        lambda *args, resident: Runtime(*args, backend="triton", resident=bool(resident)),
    )
    monkeypatch.setattr(processor, "host_for", lambda config: Host(VOCABULARY, None))
    monkeypatch.setattr(processor, "_instances", set())


def test_resident_requests_step_without_reading_the_device():
    worker = Worker()
    worker.add(2, "ab")
    worker.add(0, "x[yz]")
    assert worker.step((2, 2, ord("i")), (1, 5, 9), (0, 1, ord("h")), kind=Unread) == [b"a", None, None]
    assert worker.step((0, 2, ord("i")), (2, 3, ord("a")), kind=Unread) == [b"x", b"b"]
    assert worker.step((2, 4, ord("b")), (1, 6, 9), (0, 3, ord("x")), kind=Unread) == [b"\0", None, b"yz"]


@pytest.mark.parametrize(("kept", "allowed"), [(b"", b"a"), (b"a", b"b"), (b"ab", b"c")])
def test_a_request_resumes_in_another_slot_from_what_the_scheduler_kept(kept, allowed):
    worker = Worker()
    worker.add(0, "abc")
    worker.step((0, 2, ord("i")))
    worker.step((0, 3, ord("a")))
    worker.add(0, "x")
    worker.add(1, "abc", kept)
    assert worker.step((0, 2, ord("i")), (1, 2 + len(kept), (PROMPT + kept)[-1])) == [b"x", allowed]


def test_rows_after_a_placeholder_draft_are_left_alone():
    worker = Worker(speculative_config=object())
    worker.add(0, "abc")
    worker.add(1, "x")
    rows = [(0, 2, ord("i")), (0, 3, ord("a")), (0, 4, -1), (1, 2, ord("i"))]
    assert worker.step(*rows) == [b"a", b"b", None, b"x"]
    assert worker.step((0, 4, ord("b"))) == [b"c"]


def test_a_batch_that_fails_to_advance_is_replayed():
    worker = Worker()
    worker.add(0, "ab")
    worker.step((0, 2, ord("i")))
    runtime = worker.processor._runtime

    def fail_once(slots, tokens):
        del runtime.advance
        raise RuntimeError("out of order")

    runtime.advance = fail_once
    assert worker.step((0, 3, ord("a"))) == [b"b"]
