"""What each of vLLM's processes keeps for a model, and what travels between them for a request."""

from __future__ import annotations

import json
import logging
import os
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from vllm.tokenizers import cached_tokenizer_from_config

from guiderail.compile.compiler import Compiler
from guiderail.compile.machine import Machine, machine_of
from guiderail.compile.saving import storage
from guiderail.compile.saving.spec_json import decode_spec, encode_spec
from guiderail.compile.spec import Spec
from guiderail.errors import ArtifactError, ConstraintError
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.integrations.vllm.settings import MACHINES
from guiderail.limits import Limits

log = logging.getLogger("vllm.guiderail")  # a child of vLLM's logger, and so in its log

# Keys of `SamplingParams.extra_args` that only the plugin writes; the front end refuses them from a client.
TICKET = "guiderail_ticket"
REQUEST_ID = "guiderail_request_id"
REASONING = "guiderail_reasoning"  # for a request that may reason: the parser's options, and whether it does


class Order(NamedTuple):
    """What to compile."""

    spec: Spec
    machine_name: str | None = None  # a saved machine, to which the spec adds
    careful: bool = False


class Ticket(NamedTuple):
    """An admitted request: all that another process needs to compile the same machine and keep its budget."""

    order: Order
    max_tokens: int | None
    takes_logits: bool  # the route
    in_reasoning: bool = False

    def encode(self) -> str:
        return json.dumps([encode_spec(self.order.spec), *self.order[1:], *self[1:]])

    @classmethod
    def of(cls, sampling_params: Any) -> Ticket | None:
        text = (getattr(sampling_params, "extra_args", None) or {}).get(TICKET)
        if text is None:
            return None
        spec, machine_name, careful, *rest = json.loads(text)
        return cls(Order(decode_spec(spec), machine_name, careful), *rest)


class Host:
    """A compiler for the model's vocabulary, and the operator's saved machines."""

    def __init__(self, vocabulary: Vocabulary, folder: str | None) -> None:
        self.vocabulary = vocabulary
        self.compiler = Compiler(vocabulary)
        self.machines = _load_machines(Path(folder), vocabulary) if folder else {}

    def compile(self, spec: Spec, machine_name: str | None) -> Machine:
        if machine_name is None:
            return self.compiler.compile(*spec)
        if machine_name not in self.machines:
            raise ConstraintError(f"this server has no machine named {machine_name[:80]!r}")
        return self.compiler.compile(self.machines[machine_name], spec.processors, spec.stop_token_ids)


def why_unfit(vllm_config: Any) -> str | None:
    model = vllm_config.model_config
    if model.skip_tokenizer_init:
        return "vLLM was started with skip_tokenizer_init"
    if model.runner_type == "pooling" or model.is_diffusion:
        return "this model does not write from left to right"
    return None


def host_for(vllm_config: Any) -> Host | None:
    """None if the model is unfit. Called at start-up, so that a bad tokenizer or saved machine stops it."""
    if why_unfit(vllm_config) is not None:
        return None
    model = vllm_config.model_config
    tokenizer, size = cached_tokenizer_from_config(model_config=model), model.get_vocab_size()
    listed = model.try_get_generation_config().get("eos_token_id")
    eos = [tokenizer.eos_token_id, *(listed if isinstance(listed, list | tuple) else [listed])]
    known = tuple(token for token in eos if token is not None and 0 <= token < size)
    return _host(tokenizer, size, known, os.environ.get(MACHINES))


@lru_cache(maxsize=4)
def _host(tokenizer: Any, size: int, eos_token_ids: tuple[int, ...], folder: str | None) -> Host:
    return Host(Vocabulary.from_tokenizer(tokenizer, size, eos_token_ids), folder)


def _load_machines(folder: Path, vocabulary: Vocabulary) -> dict[str, Machine]:
    """All at once, so that a request's name is only ever a key of this dict."""
    if not folder.is_dir():
        raise ArtifactError(f"{MACHINES} names {str(folder)!r}, which is not a folder")
    machines = {}
    for path in sorted(folder.iterdir()):
        if path.is_file() and not path.name.startswith("."):
            if path.stem in machines:
                raise ArtifactError(f"two machines in {str(folder)!r} are named {path.stem!r}")
            # A step that lowered a spec would hold up every request in the batch.
            machines[path.stem] = machine_of(storage.load(path, vocabulary, Limits(), may_stall=False))
    return machines
