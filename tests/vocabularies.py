"""Real vocabularies that ship inside packages, so that tests and benchmarks need no download."""

import base64
from functools import cache
from importlib.util import find_spec
from pathlib import Path

# Llama 3's rule for splitting text before it is merged.
LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_EOS = 128_009
_LLAMA3_NAMES = {128_000: "<|begin_of_text|>", LLAMA3_EOS: "<|eot_id|>", 128_010: "<|python_tag|>"}


def package_file(package, path):
    return Path(find_spec(package).submodule_search_locations[0], path)


@cache
def llama3_encoding():
    """Llama 3's 128,256 tokens as a `tiktoken.Encoding`."""
    import tiktoken

    lines = package_file("llama_models", "llama3/tokenizer.model").read_text().splitlines()
    ranks = {base64.b64decode(text): int(rank) for text, rank in map(str.split, lines)}
    special = {_LLAMA3_NAMES.get(id, f"<|special_{id}|>"): id for id in range(len(ranks), len(ranks) + 256)}
    return tiktoken.Encoding("llama3", pat_str=LLAMA3_SPLIT, mergeable_ranks=ranks, special_tokens=special)


@cache
def llama3_vocabulary():
    from guiderail import Vocabulary

    encoding = llama3_encoding()
    special = {name: encoding.encode_single_token(name) for name in encoding.special_tokens_set}
    tokens = [encoding.decode_single_token_bytes(id) for id in range(encoding.n_vocab - len(special))]
    return Vocabulary(tokens + [None] * len(special), eos_token_ids=[LLAMA3_EOS], special_tokens=special)
