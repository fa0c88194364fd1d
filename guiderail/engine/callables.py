"""Users' own logits processors, in the calling conventions of vLLM and TensorRT-LLM."""

from __future__ import annotations

import inspect
import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

_CONVENTIONS = (
    "(token_ids, logits), (prompt_token_ids, token_ids, logits) "
    "or (req_id, logits, token_ids, stream_ptr, client_id)"
)


class LogitsProcessor(ABC):
    """The base class of a processor that edits logits in place, as TensorRT-LLM's do."""

    @abstractmethod
    def __call__(
        self,
        req_id: int,
        logits: Tensor,
        token_ids: list[list[int]],
        stream_ptr: int | None,
        client_id: int | None,
    ) -> None:
        """Edit `logits`, of shape `[1, 1, vocabulary]`, for the next token of one sequence.

        `token_ids` holds one list, the prompt and the output so far. `req_id` is the same at every step
        of an output, and differs between outputs; the beams of one search share theirs. `stream_ptr`
        and `client_id` are None.
        """


class UserProcessor:
    """A user's callable, with its convention worked out once."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        self._arity = self._find_arity()

    def _find_arity(self) -> int:
        import transformers

        function = self._function
        if isinstance(function, LogitsProcessor):
            return 5
        if isinstance(function, type):
            raise TypeError(f"logits_processors holds the class {self.name}; give an instance of it")
        if isinstance(function, transformers.LogitsProcessor):
            raise TypeError(f"{self.name} is made for model.generate; a callable here takes {_CONVENTIONS}")
        if not callable(function):
            raise TypeError(f"logits_processors holds {function!r}, which is no processor and not callable")
        positional = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        ]
        required = sum(parameter.default is parameter.empty for parameter in positional)
        if len(positional) == 5 and positional[1].name == "logits" and positional[2].name == "token_ids":
            return 5
        if required not in (2, 3, 5):
            raise TypeError(f"the logits processor {self.name} must take {_CONVENTIONS}")
        return required

    def for_new_sequence(self) -> UserProcessor:
        """A callable that keeps state offers `clone()`, as in vLLM, and each sequence gets its own."""
        return UserProcessor(self._function.clone()) if hasattr(self._function, "clone") else self

    def apply(self, sequence_id: int, prompt: list[int], output: list[int], logits: Tensor) -> None:
        """Run the callable on one row of logits, in place. It is handed copies of the token lists."""
        if self._arity == 5:
            result = self._function(sequence_id, logits[None, None], [prompt + output], None, None)
        elif self._arity == 3:
            result = self._function(list(prompt), list(output), logits)
        else:
            result = self._function(list(output), logits)
        if result is not None:
            shape = tuple(getattr(result, "shape", ()))
            if shape[-1:] != tuple(logits.shape) or math.prod(shape) != len(logits):
                raise ValueError(
                    f"the logits processor {self.name} must return a tensor of {len(logits)} logits, "
                    f"not {type(result).__name__} of shape {shape}"
                )
            logits.copy_(result.reshape(-1))
        if logits.isnan().any():
            raise ValueError(f"the logits processor {self.name} produced NaN")
        logits.nan_to_num_(neginf=-math.inf)  # +inf means "this token", and must survive a softmax
