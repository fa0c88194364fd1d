"""The progress bar that `use_tqdm` asks for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tqdm.auto import tqdm

Progress = bool | Callable[..., Any]  # whether to show a bar, or what makes one


def progress_bar(use_tqdm: Progress, total: int) -> Any:
    options: dict[str, Any] = {"total": total, "desc": "Processed prompts", "dynamic_ncols": True}
    return use_tqdm(**options) if callable(use_tqdm) else tqdm(disable=not use_tqdm, **options)
