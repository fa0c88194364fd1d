"""The SGLang plugin. SGLang calls `register` from an entry point, in each of its processes.

That only adds a choice to `--grammar-backend`. All else happens in a scheduler that was given that choice:
`backend` compiles, `grammar` follows each request's tokens, `masks` shapes the logits, and `scheduling` tells
them what SGLang's interface for backends does not.
"""

from __future__ import annotations

from typing import Any

__all__ = ["register"]


def register() -> None:
    """Offer `--grammar-backend guiderail`. May be called again."""
    from sglang.srt.constrained.base_grammar_backend import GRAMMAR_BACKEND_REGISTRY, register_grammar_backend
    from sglang.srt.server_args import add_grammar_backend_choices

    if "guiderail" not in GRAMMAR_BACKEND_REGISTRY:
        add_grammar_backend_choices(["guiderail"])
        register_grammar_backend("guiderail", _start)


def _start(server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: set[int] | None) -> Any:
    from guiderail.integrations.sglang.backend import start_backend
    from guiderail.integrations.sglang.scheduling import enter_scheduler

    enter_scheduler()
    return start_backend(tokenizer, vocab_size, eos_token_ids)
