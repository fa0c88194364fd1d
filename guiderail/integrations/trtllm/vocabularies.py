"""How a vocabulary gets to the workers, to which each request brings its own copy of a processor."""

from __future__ import annotations

import os
import pickle
import zlib
from contextlib import suppress
from functools import lru_cache
from typing import Any

from guiderail.compile.compiler import Compiler
from guiderail.errors import VocabularyError
from guiderail.fsm.vocabulary import Vocabulary

Source = str | bytes  # a model's name, or its packed tokens


def source_of_tokenizer(tokenizer: Any) -> Source:
    """A name if that gives the same tokens, else the tokens."""
    if isinstance(tokenizer, str | os.PathLike):
        name = os.fspath(tokenizer)
        return os.path.abspath(name) if os.path.isdir(name) else name
    if type(tokenizer).__module__.startswith("tensorrt_llm"):
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
    return _read_source(tokenizer, len(tokenizer))


@lru_cache(maxsize=4)
def _read_source(tokenizer: Any, num_tokens: int) -> Source:
    """`num_tokens` notices added tokens."""
    own = Vocabulary.from_tokenizer(tokenizer)
    if name := getattr(tokenizer, "name_or_path", None):
        with suppress(VocabularyError):
            named = compiler_for(source_of_tokenizer(name)).vocabulary
            # The named one has the width of the logits, which may be more or less than the tokenizer's.
            common = min(own.size, named.size)
            is_same = named.tokens[:common] == own.tokens[:common]
            has_more = any(named.tokens[common:]) or any(own.tokens[common:])
            if is_same and not has_more and set(own.eos_token_ids) <= set(named.eos_token_ids):
                return source_of_tokenizer(name)
    return zlib.compress(pickle.dumps(Vocabulary(own.tokens, own.eos_token_ids, own.special_tokens)))


@lru_cache(maxsize=4)
def compiler_for(source: Source) -> Compiler:
    if isinstance(source, str):
        return Compiler(Vocabulary.from_pretrained(source))
    return Compiler(pickle.loads(zlib.decompress(source)))


@lru_cache(maxsize=4)
def narrowed_compiler(whole: Vocabulary, width: int) -> Compiler:
    """For logits that end before the tokenizer does. No model can write the tokens beyond."""
    ends = [token for token in whole.eos_token_ids if token < width]
    if not ends:
        raise VocabularyError(f"the logits have {width} columns, and none is for an end token of {whole!r}")
    special = {name: token for name, token in whole.special_tokens.items() if token < width}
    return Compiler(Vocabulary(whole.tokens[:width], ends, special))
