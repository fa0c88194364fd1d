"""The forms in which prompts arrive, read into one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import torch

_KEYS = ("prompt", "prompt_token_ids", "prompt_embeds")
_Item = TypeVar("_Item")


class Embedding(NamedTuple):
    """What a model takes as `prompt_embeds`."""

    width: int
    dtype: torch.dtype
    device: torch.device


@dataclass(frozen=True)
class Prompt:
    """Token ids, with their text if it is known, or else embeddings and no ids."""

    text: str | None
    token_ids: list[int]
    embeds: torch.Tensor | None = None

    def __len__(self) -> int:
        return len(self.token_ids if self.embeds is None else self.embeds)


class One(list[_Item]):
    """The list of one that stands for a lone prompt, or for its result. It also answers for its item.

    vLLM returns a list for a lone prompt and TensorRT-LLM the item, and a script for either can read this.
    """

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if len(self) != 1 or name.startswith(
            "_"
        ):  # copy and pickle ask for hooks, and before there is an item
            raise AttributeError(f"'list' object has no attribute {name!r}")
        return getattr(self[0], name)


def shaped_like(prompts: list[Any], results: Iterable[_Item]) -> list[_Item]:
    return One(results) if isinstance(prompts, One) else list(results)


def list_prompts(prompts: Any, prompt_token_ids: Any = None) -> list[Any]:
    """One prompt or many, as a list. `prompt_token_ids` takes the place of their text."""
    if prompt_token_ids is None:
        if prompts is None:
            raise TypeError("give prompts or prompt_token_ids")
        if isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable):
            return One([prompts])
        listed = prompts if isinstance(prompts, One) else list(prompts)
        return One([listed]) if _are_token_ids(listed) else listed
    rows = _plain_list(prompt_token_ids)
    if rows and isinstance(rows[0], Integral):
        rows = One([rows])
    texts = [None] * len(rows) if prompts is None else list_prompts(prompts)
    if len(texts) != len(rows):
        raise ValueError(f"there are {len(texts)} prompts but {len(rows)} lists of prompt_token_ids")
    texts = [text.get("prompt") if isinstance(text, Mapping) else text for text in texts]
    pairs = zip(texts, rows, strict=True)
    return shaped_like(rows, ({"prompt": text, "prompt_token_ids": row} for text, row in pairs))


def list_prompts_or_chats(given: Any, tokenizer: Any, template_options: Mapping[str, Any]) -> list[Any]:
    """As `list_prompts`, but any of them may be a conversation, which the chat template writes out."""
    items = list_prompts(given)
    if _is_conversation(items):
        items = One([items])
    if template_options and items and not any(map(_is_conversation, items)):
        raise ValueError(
            f"only a conversation goes through the chat template, so {', '.join(template_options)} would "
            "have no effect; write the prompt as [{'role': 'user', 'content': '...'}]"
        )
    prompts = (
        render_chats(item, tokenizer, **template_options)[0] if _is_conversation(item) else item
        for item in items
    )
    return shaped_like(items, prompts)


def _is_conversation(given: Any) -> bool:
    return isinstance(given, list | tuple) and any(isinstance(m, Mapping) and "role" in m for m in given[:1])


def _are_token_ids(given: Any) -> bool:
    return isinstance(given, list | tuple) and bool(given) and all(isinstance(t, Integral) for t in given)


def read_prompt(given: Any, tokenizer: Any, vocabulary_size: int, embedding: Embedding) -> Prompt:
    fields = {"prompt": given} if isinstance(given, str) else given
    if _are_token_ids(given):
        fields = {"prompt_token_ids": given}
    if _is_conversation(given):
        raise TypeError("this is a conversation and not a prompt; give it to LLM.chat")
    if _is_conversation([given]):
        raise ValueError("this is a message and not a prompt; give a list of messages to LLM.chat")
    if not isinstance(fields, Mapping):
        raise TypeError(
            f"a prompt is text or a dict with one of {', '.join(_KEYS)}, or a list of token ids, "
            f"not {type(given).__name__}"
        )
    for key in fields:
        if key not in _KEYS:
            raise ValueError(f"the key {key!r} is not supported; a prompt has one of {', '.join(_KEYS)}")
    text, token_ids, embeds = (fields.get(key) for key in _KEYS)
    if text is not None and not isinstance(text, str):
        raise TypeError(f"'prompt' must be text, not {type(text).__name__}")
    if embeds is not None:
        if token_ids is not None:
            raise ValueError("give prompt_token_ids or prompt_embeds, not both")
        prompt = Prompt(text, [], _read_embeds(embeds, embedding))
    else:
        if token_ids is None:
            token_ids = [] if text is None else tokenizer.encode(text)
        prompt = Prompt(text, read_token_ids("the prompt", token_ids, vocabulary_size))
    if not len(prompt):
        raise ValueError("the prompt is empty")
    return prompt


def read_token_ids(name: str, token_ids: Any, width: int) -> list[int]:
    tokens = _plain_list(token_ids)
    for token in tokens:
        if not isinstance(token, Integral) or not 0 <= int(token) < width:
            raise ValueError(f"{name} holds {token!r}, but token ids run from 0 to {width - 1}")
    return [int(token) for token in tokens]


def render_chats(
    messages: Any, tokenizer: Any, add_generation_prompt: bool = True, **template_options: Any
) -> list[dict[str, Any]]:
    """One conversation or many, each as a prompt. The template writes any BOS token itself."""
    if isinstance(messages, str | Mapping):
        raise TypeError("messages must be a list such as [{'role': 'user', 'content': '...'}]")
    messages = list(messages)
    conversations = One([messages]) if messages and isinstance(messages[0], Mapping) else messages
    prompts = []
    for conversation in conversations:
        turns = [_read_message(message) for message in conversation]
        text = tokenizer.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=add_generation_prompt, **template_options
        )
        prompts.append({"prompt": text, "prompt_token_ids": tokenizer.encode(text, add_special_tokens=False)})
    return shaped_like(conversations, prompts)


def _read_message(message: Any) -> dict[str, Any]:
    if not isinstance(message, Mapping) or "role" not in message:
        raise TypeError(f"a message must be a dict with a 'role' and its 'content', not {message!r}")
    content = message.get("content")
    if not isinstance(content, list):
        return dict(message)
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]
    for part in parts:
        if part.get("type") != "text":
            raise ValueError(f"message content of type {part.get('type')!r} is not supported, only text")
    return {**message, "content": "\n".join(part["text"] for part in parts)}


def _read_embeds(embeds: Any, embedding: Embedding) -> torch.Tensor:
    tensor = torch.as_tensor(embeds).detach()
    if tensor.ndim == 3 and len(tensor) == 1:
        tensor = tensor[0]
    if tensor.ndim != 2 or tensor.shape[1] != embedding.width:
        raise ValueError(
            f"prompt_embeds must have the shape [tokens, {embedding.width}], not {list(tensor.shape)}"
        )
    return tensor.to(embedding.device, embedding.dtype)


def _plain_list(values: Any) -> list[Any]:
    return list(values.tolist() if hasattr(values, "tolist") else values)
