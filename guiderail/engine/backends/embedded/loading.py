"""A network and its tokenizer, from a name or as the user loaded them."""

from __future__ import annotations

import os
import re
from typing import Any

import torch
import transformers

from guiderail.engine.backends import refuse_encoder_decoder
from guiderail.errors import GuiderailError
from guiderail.runtime.backends import usable_device

# The options of transformers' `from_pretrained`. It would take any other name for a field of the config.
_FILE_OPTIONS = frozenset(
    {"cache_dir", "code_revision", "force_download", "gguf_file", "local_files_only", "proxies"}
    | {"revision", "subfolder", "token", "trust_remote_code"}
)
LOADING_OPTIONS = _FILE_OPTIONS | {
    *("device_map", "max_memory", "offload_buffers", "offload_folder", "low_cpu_mem_usage"),
    *("attn_implementation", "experts_implementation", "use_kernels", "quantization_config"),
    *("config", "generation_config", "use_safetensors", "variant", "weights_only"),
}
_DTYPES = {
    "half": torch.float16,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "float": torch.float32,
    "float32": torch.float32,
}
_OLDEST_TRANSFORMERS = (5, 16, 1)  # the package admits older ones, for the hosts that pin them


def check_transformers() -> None:
    installed = transformers.__version__
    if tuple(map(int, re.findall(r"\d+", installed)[:3])) < _OLDEST_TRANSFORMERS:
        needed = ".".join(map(str, _OLDEST_TRANSFORMERS))
        raise GuiderailError(
            f"guiderail.LLM needs transformers {needed} or later, and {installed} is installed. Upgrade it, "
            "or use another environment if a host pins it; the compiler and the adapters work as it is"
        )


def load_network(name: str, dtype: Any, device: Any, options: dict[str, Any]) -> Any:
    device_map = options.get("device_map")
    if device_map is not None and device is not None:
        raise ValueError("give device or device_map, not both")
    # No name on the Hub starts so, and transformers would say only that.
    if (os.path.isabs(name) or name.startswith((".", "~"))) and not os.path.exists(name):
        raise FileNotFoundError(f"there is no folder {name!r}")
    # Asked first, since transformers would load BART's decoder alone as a causal model, without a word.
    files = _file_options(options) | {"trust_remote_code": None}  # no code runs yet, and True would warn
    config, _ = transformers.PreTrainedConfig.get_config_dict(name, **files)
    refuse_encoder_decoder(name, config.get("is_encoder_decoder", False))
    device = _choose_device("cpu" if device_map in ("cpu", {"": "cpu"}) else device)
    # Most CPUs emulate 16-bit floats, whose rounding also makes a row depend on its batch.
    dtype = _read_dtype(dtype) or (torch.float32 if device.type == "cpu" else "auto")
    network: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype, **options)
    return network.to(device) if device_map is None else network


def adopt_network(network: Any, dtype: Any, device: Any) -> Any:
    """The user's own network, which is moved or converted only if they ask."""
    if hasattr(network, "get_base_model"):  # peft's wrapper, whose adapters are layers of the model within
        if network.active_peft_config.is_prompt_learning:
            raise ValueError("a peft model that learns a prompt is not supported; LoRA is")
        network = network.get_base_model()
    if not isinstance(network, transformers.PreTrainedModel):
        raise TypeError(
            f"model must be a name, a folder or a transformers model, not {type(network).__name__}"
        )
    refuse_encoder_decoder(type(network).__name__, network.config.is_encoder_decoder)
    if not network.can_generate():
        raise ValueError(f"{type(network).__name__} does not write text; load it with AutoModelForCausalLM")
    if device is not None:
        network = network.to(_choose_device(device))
    return network if (dtype := _read_dtype(dtype)) is None else network.to(dtype)


def load_tokenizer(tokenizer: Any, model: Any, options: dict[str, Any]) -> Any:
    """The one given or named, else the model's own."""
    if isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        return tokenizer
    files = _file_options(options)
    if tokenizer is None:
        tokenizer = model if isinstance(model, str) else model.name_or_path
        if not tokenizer:
            raise ValueError("this model has no name by which to find its tokenizer; give tokenizer=")
    elif isinstance(tokenizer, str):
        files = {name: files[name] for name in files.keys() - {"revision", "subfolder", "gguf_file"}}
    else:
        raise TypeError(
            f"tokenizer must be a name, a folder or a transformers tokenizer, not {type(tokenizer).__name__}"
        )
    return transformers.AutoTokenizer.from_pretrained(tokenizer, **files)


def input_device(network: Any) -> torch.device:
    """Where inputs go. Under a `device_map`, weights that are offloaded have no device of their own."""
    embedding = network.get_input_embeddings()
    placed = getattr(getattr(embedding, "_hf_hook", None), "execution_device", None)
    return torch.device(embedding.weight.device if placed is None else placed)


def _file_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in _FILE_OPTIONS}


def _choose_device(device: Any) -> torch.device:
    if device not in (None, "auto"):
        return usable_device(device)
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def _read_dtype(dtype: Any) -> torch.dtype | None:
    if isinstance(dtype, torch.dtype):
        return dtype
    if dtype != "auto" and dtype not in _DTYPES:
        raise ValueError(f"dtype must be 'auto' or one of {', '.join(_DTYPES)}, not {dtype!r}")
    return _DTYPES.get(dtype)
