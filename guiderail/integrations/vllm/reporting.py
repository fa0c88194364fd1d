"""The workers: finding where a step overruled the model, and sending that along with its tokens."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, fields
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from vllm.distributed import get_tp_group
from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext

from guiderail.integrations.serving.seams import wrap
from guiderail.integrations.vllm.reports import Report, ReportedOutput, TightRow
from guiderail.runtime.backends.torch import overruled
from guiderail.runtime.verdicts import Verdicts

_WORKER = "vllm.v1.worker.gpu"


@dataclass
class Findings:
    """Of one step. They are read with its tokens, so that nothing waits for the device on their account."""

    reports: list[Report] = field(default_factory=list)
    # With each batch of verdicts, the request and the depth of the first row of each of its positions.
    verdicts: list[tuple[Verdicts, Sequence[tuple[str, int]]]] = field(default_factory=list)

    def read(self) -> list[Report]:
        found = [
            Report(rows[position][0], rows[position][1] + depth, cause)
            for verdicts, rows in self.verdicts
            for position, depth, cause in verdicts
        ]
        return self.reports + found


class Reporter:
    """A base for guiderail's logits processor, by which the wrappers below find it in a sampler."""

    def __init__(self) -> None:
        wrap(f"{_WORKER}.model_runner:GPUModelRunner.sample_tokens", "self grammar_output", _sample)
        wrap(f"{_WORKER}.async_utils:AsyncOutput.get_output", "self", _deliver)
        wrap(
            f"{_WORKER}.structured_outputs:StructuredOutputsWorker.apply_grammar_bitmask",
            "self logits input_batch grammar_req_ids",
            _judge_bitmasks,
        )
        self.findings = Findings()

    @property
    def request_ids(self) -> Collection[str]:
        """The requests on the logits route. Every rank knows the same ones."""
        raise NotImplementedError


def _sample(original: Callable[..., Any], runner: Any, grammar_output: Any) -> Any:
    stages = getattr(runner.sampler, "logits_processors", ())
    reporter = next((stage for stage in stages if isinstance(stage, Reporter)), None)
    if reporter is None:  # this stage of a pipeline does not sample
        return original(runner, grammar_output)
    findings = reporter.findings = Findings()
    tight_rows = getattr(grammar_output, "tight_rows", ())
    runner.structured_outputs_worker.guiderail_step = (tight_rows, stages, findings) if tight_rows else None
    output = original(runner, grammar_output)
    if not hasattr(output, "copy_event"):  # the model failed
        return output
    if runner.batch_sharder is not None:
        batch = output.model_runner_output.req_ids
        if tight_rows or any(request_id in reporter.request_ids for request_id in batch):
            output.copy_event.synchronize()
            findings = _gathered(findings)
    output.guiderail_findings = findings
    return output


def _gathered(findings: Findings) -> Findings:
    """With batch-sharded sampling each rank sees some of the logits, and only one answers the engine core."""
    group = get_tp_group()
    parts: list[Any] = [None] * group.world_size
    torch.distributed.all_gather_object(parts, findings.read(), group=group.cpu_group)
    return Findings([report for part in parts for report in part])


def _judge_bitmasks(
    original: Callable[..., None], masker: Any, logits: torch.Tensor, batch: Any, *arguments: Any
) -> None:
    if (step := getattr(masker, "guiderail_step", None)) is not None:
        tight_rows, stages, findings = step
        places = {request_id: place for place, request_id in enumerate(batch.req_ids)}
        if own := [row for row in tight_rows if row.request_id in places]:
            verdicts = _judge(own, places, _adjusted(logits, batch, stages), batch)
            findings.verdicts.append((verdicts, [row[:2] for row in own]))
    original(masker, logits, batch, *arguments)


def _adjusted(logits: torch.Tensor, batch: Any, stages: Sequence[Any]) -> torch.Tensor:
    """A copy with `logit_bias`, the penalties and the bans, which vLLM applies only after the bitmask.

    They are part of what the model wants, as they are on the logits route and in the embedded engine.
    """
    ctx = LogitsContext(
        expanded_idx_mapping=batch.expanded_idx_mapping,
        idx_mapping=batch.idx_mapping,
        idx_mapping_np=batch.idx_mapping_np,
        expanded_local_pos=batch.expanded_local_pos,
        input_ids=batch.input_ids[batch.logits_indices],
        pos=batch.positions[batch.logits_indices],
        seq_lens_upper_bound_np=batch.seq_lens_cpu_upper_bound.numpy(),
    )
    logits = logits.to(torch.float32, copy=True)
    # Only vLLM's own stages are known to bear a second call in one step.
    for stage in takewhile(lambda stage: type(stage).__module__.startswith("vllm."), stages):
        logits = stage.apply(logits, ctx)
    return logits


def _judge(rows: list[TightRow], places: dict[str, int], logits: torch.Tensor, batch: Any) -> Verdicts:
    own, depths = torch.tensor([(places[row.request_id], row.depth) for row in rows]).to(logits.device).T
    # A request may have fewer rows than drafts. No token is sampled for the rest, so any row does for them.
    indices = (batch.cu_num_logits[own] + depths).clamp(max=len(logits) - 1)
    limited, unlimited = np.stack([row.limited for row in rows]), np.stack([row.unlimited for row in rows])
    verdicts = Verdicts()
    verdicts.add_if(
        overruled(logits[indices], limited, unlimited), [(i, (i, 0, "budget")) for i in range(len(rows))]
    )
    return verdicts


def _deliver(original: Callable[[Any], Any], pending: Any) -> Any:
    """The rows of rejected drafts, and of a prompt's chunks, gave no token and so count for nothing."""
    output, findings = original(pending), getattr(pending, "guiderail_findings", None)
    if findings is None or not (reports := findings.read()):
        return output
    sampled = dict(zip(output.req_ids, output.sampled_token_ids, strict=True))
    kept = [report for report in reports if max(report.depth, 0) < len(sampled[report.request_id])]
    kept.sort(key=lambda report: report.depth)
    return ReportedOutput(**{item.name: getattr(output, item.name) for item in fields(output)}, reports=kept)
