"""Constraints and processors for TensorRT-LLM. Importing this package does not import that one.

There are two adapters: a logits processor (`processor`), and a matcher for its guided decoder (`decoder`).
Both refuse, in `admission`, the requests that TensorRT-LLM would let slip past them.
"""

from guiderail.integrations.trtllm.decoder import (
    GrammarMatcher,
    GrammarMatcherFactory,
    install_guided_decoder,
)
from guiderail.integrations.trtllm.processor import LogitsProcessor

__all__ = ["GrammarMatcher", "GrammarMatcherFactory", "LogitsProcessor", "install_guided_decoder"]
