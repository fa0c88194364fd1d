"""A transformers model and its LoRA adapters."""

from __future__ import annotations

import inspect
import math
import os
from typing import Any

import torch
import transformers
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from guiderail.engine.backends.embedded.loading import adopt_network, input_device, load_network
from guiderail.engine.params import LoRARequest

NO_ADAPTER = "__base__"  # peft's name for a row that uses the plain model
_UNSTATED_CONTEXT = 2048


class Model:
    """A causal language model, and the few facts about it that a decode loop needs."""

    def __init__(self, source: Any, *, dtype: Any, device: Any, **options: Any) -> None:
        self._is_own = isinstance(source, str)
        network = (
            load_network(source, dtype, device, options)
            if self._is_own
            else adopt_network(source, dtype, device)
        )
        self.network, self.device = network.eval(), input_device(network)
        self._arguments = frozenset(inspect.signature(network.forward).parameters)
        # Older releases of transformers, and models with their own code, use the longer name.
        self._cache_name = "cache" if "cache" in self._arguments else "past_key_values"
        cache = transformers.DynamicCache(config=network.config)
        layers = {type(layer) for layer in cache.layers}
        if not (
            self._cache_name in self._arguments
            and network._supports_default_dynamic_cache()
            and any(issubclass(layer, DynamicLayer) for layer in layers)
        ):
            raise ValueError(f"{type(network).__name__} is not supported: it has no standard KV cache")
        config = network.config.get_text_config()
        self.width: int = config.vocab_size
        self.context: int | None = getattr(config, "max_position_embeddings", None)
        self.default_context = self.context or _UNSTATED_CONTEXT
        self.embedding = network.get_input_embeddings()
        eos = network.generation_config.eos_token_id
        self.eos_token_ids: list[int] = [eos] if isinstance(eos, int) else list(eos or ())
        # Rows of keys and values can be shifted and joined. Recurrent state cannot, and neither can
        # rows whose positions the model infers from their place in the cache.
        self.has_movable_cache = (
            layers <= {DynamicLayer, DynamicSlidingWindowLayer}
            and "position_ids" in self._arguments
            and not getattr(network, "_is_stateful", False)
        )
        # A model on transformers' shared attention functions takes a mask as it is given. Others derive
        # more from theirs, such as ALiBi's distances.
        self._takes_any_mask = network._supports_attention_backend and self.has_movable_cache
        self._config = config
        self._window = min(getattr(layer, "sliding_window", math.inf) for layer in cache.layers)
        self._adapters: dict[tuple[int, str], str] = {}

    def takes_trees(self, length: int) -> bool:
        """Whether texts of up to `length` tokens can branch within a row, under a mask of our own.

        That mask stands for those of all layers, so no sliding window may matter.
        """
        is_dense = self._config._attn_implementation in ("eager", "sdpa")
        return self._takes_any_mask and is_dense and length <= self._window

    def forward(
        self, adapters: list[str], columns: list[int], positions: torch.Tensor, cache: Any, **inputs: Any
    ) -> tuple[torch.Tensor, Any]:
        """The logits `[rows, len(columns), width]` at the given columns of the input, and the cache."""
        inputs[self._cache_name] = cache
        if self._adapters:
            inputs["adapter_names"] = adapters
        if "position_ids" in self._arguments:
            inputs["position_ids"] = positions
        can_skip_columns = "logits_to_keep" in self._arguments
        if can_skip_columns:
            inputs["logits_to_keep"] = torch.tensor(columns)  # an index on the CPU fits any device
        result = self.network(**inputs, use_cache=True)
        logits = result.logits if can_skip_columns else result.logits[:, columns]
        return logits.to(self.device), getattr(result, self._cache_name)

    def adapter_for(self, request: LoRARequest | None) -> str:
        """The name under which peft knows the adapter, which is loaded on first use."""
        if request is None:
            return NO_ADAPTER
        if not self._is_own:
            raise ValueError(
                "lora_request would put layers into the model that you loaded; "
                "give LLM the model's name, or a peft model that has the adapter"
            )
        key = (request.lora_int_id, os.fspath(request.lora_path))
        if key not in self._adapters:
            name = f"adapter{len(self._adapters)}"
            self._load_adapter(request, name)
            self._adapters[key] = name
        return self._adapters[key]

    def _load_adapter(self, request: LoRARequest, name: str) -> None:
        try:
            import peft
        except ImportError:
            raise ImportError("lora_request needs peft: pip install 'guiderail[lora]'") from None

        path = os.fspath(request.lora_path)
        try:
            config = peft.PeftConfig.from_pretrained(path)
            # These change weights that all rows share, so they cannot be applied to some rows only.
            if not isinstance(config, peft.LoraConfig) or config.use_dora or config.bias != "none":
                raise ValueError("only plain LoRA is supported, without DoRA or trained biases")
            if self._adapters:
                self.network.load_adapter(path, adapter_name=name)
            else:
                self.network = peft.PeftModel.from_pretrained(self.network, path, adapter_name=name)
        except (OSError, ValueError, RuntimeError) as error:
            self._discard_adapter(name)
            raise ValueError(f"cannot load the adapter {request.lora_name!r} from {path}: {error}") from error
        self.network.eval()

    def _discard_adapter(self, name: str) -> None:
        """peft puts an adapter's layers into the model before it reads their weights."""
        if name not in getattr(self.network, "peft_config", ()):
            return
        if self._adapters:
            self.network.delete_adapter(name)
        else:
            import peft

            config = self.network.peft_config[name]
            del self.network.peft_config
            self.network = peft.LoraModel(self.network, config, name).unload()
