"""Reads the bytes that each token adds to a text, from the tokenizers that models ship with.

Decoding ids one at a time does not give them: decoders drop a leading space and replace a partial
UTF-8 character. So each family of tokenizers is read from its own tables, and one whose tokens have
no fixed bytes (WordPiece puts spaces between them) is refused.
"""

from __future__ import annotations

import json
import operator
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from guiderail.errors import VocabularyError
from guiderail.fsm.vocabulary import encoders


class TokenTable(NamedTuple):
    tokens: list[bytes | None]  # None for a special token, and for an id that the tokenizer lacks
    eos_token_ids: list[int]
    special_tokens: dict[str, int]
    encode: encoders.Encode  # its tokens always spell exactly the text that it is given


class _Reading(NamedTuple):
    """What one family's reader finds."""

    spellings: dict[int, bytes]  # of the model's own tokens
    added: dict[int, bytes]  # of the plain tokens added later, which are never split or merged
    special: dict[str, int]  # an id listed here is special, even if it is also in one of the two above
    encode: encoders.Encode  # ignores `added`, and its tokens may spell a normalised text


def read_tokenizer(
    tokenizer: Any, size: int | None = None, eos_token_ids: int | Iterable[int] | None = None
) -> TokenTable:
    """Read a transformers tokenizer, a `tokenizers.Tokenizer` or a `tiktoken.Encoding`.

    `size` is the width of the model's logits.
    """
    name = _name(tokenizer)
    try:
        reading = _read(tokenizer)
    except VocabularyError as error:
        raise VocabularyError(f"cannot read the tokenizer {name}: {error}") from None

    special_ids = set(reading.special.values())
    needed = max(reading.spellings.keys() - special_ids - reading.added.keys(), default=-1) + 1
    if size is None:
        size = max([needed - 1, *reading.added, *special_ids]) + 1
    elif size < needed:  # added tokens may lie past the logits, as image placeholders often do
        raise VocabularyError(
            f"size is {size}, but the tokenizer {name} has ordinary tokens up to {needed - 1}"
        )

    eos = _ids(getattr(tokenizer, "eos_token_id", None) if eos_token_ids is None else eos_token_ids)
    if not eos:
        raise VocabularyError(f"the tokenizer {name} names no end-of-sequence token; give eos_token_ids")
    spellings = reading.spellings | reading.added
    tokens = [spellings.get(token) or None for token in range(size)]
    for token in eos:
        if not 0 <= token < size:
            raise VocabularyError(f"the end-of-sequence id {token} is outside the {size} tokens of {name}")
    special = {text: token for text, token in reading.special.items() if token < size}
    for token in (*special.values(), *eos):
        tokens[token] = None
    added = [token for token in reading.added if token < size and tokens[token]]
    return TokenTable(tokens, eos, special, encoders.ExactEncoder(tokens, added, reading.encode))


def read_pretrained(name_or_folder: str | os.PathLike[str], **hub: Any) -> TokenTable:
    """Read a model's tokenizer, with the logits' width and every EOS id that its configs name."""
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig, PretrainedConfig

    name = os.fspath(name_or_folder)
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, **hub)
    except Exception as error:  # transformers, the hub client and each tokenizer library raise their own
        raise VocabularyError(f"cannot load a tokenizer from {name!r}: {error}") from error

    try:
        config = AutoConfig.from_pretrained(name, **hub).to_dict()
    except (OSError, ValueError):  # no config, or an architecture that transformers does not know
        config = {}
        with suppress(OSError):  # this spelling is also in transformers 4; no code runs, and True would warn
            config = PretrainedConfig.get_config_dict(name, **hub | {"trust_remote_code": None})[0]
    text_config = config.get("text_config") or config
    eos = _ids(tokenizer.eos_token_id)
    try:
        eos += _ids(GenerationConfig.from_pretrained(name, **hub).eos_token_id)
    except OSError:  # as in `generate`, the model's config counts only when there is no generation config
        eos += _ids(config.get("eos_token_id")) + _ids(text_config.get("eos_token_id"))
    return read_tokenizer(tokenizer, text_config.get("vocab_size"), eos)


def _name(tokenizer: Any) -> str:
    source = getattr(tokenizer, "name_or_path", None)
    return type(tokenizer).__name__ + (f" of {source!r}" if source else "")


def _ids(ids: int | Iterable[int] | None) -> list[int]:
    if ids is None:
        return []
    return list(dict.fromkeys(map(operator.index, ids if isinstance(ids, Iterable) else [ids])))


def _read(tokenizer: Any) -> _Reading:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if hasattr(backend, "get_added_tokens_decoder"):
        return _read_pipeline(backend)

    # Wrappers hold the real tokenizer under one of a few names; Mistral's are three deep.
    inner = tokenizer
    while inner is not None:
        if hasattr(inner, "decode_single_token_bytes"):
            return _with_added_tokens(_read_tiktoken(inner), tokenizer)
        if hasattr(inner, "id_to_byte_piece"):
            return _read_tekken(inner)
        if hasattr(inner, "serialized_model_proto"):
            # transformers' own SentencePiece classes may number the pieces differently.
            ids = tokenizer.get_vocab() if hasattr(tokenizer, "sp_model") else None
            return _with_added_tokens(_read_sentencepiece(inner, ids), tokenizer)
        names = ("sp_model", "instruct_tokenizer", "tokenizer", "model", "_model")
        inner = next((getattr(inner, name) for name in names if hasattr(inner, name)), None)
    if type(tokenizer).__name__ == "ByT5Tokenizer":
        spellings = {tokenizer.offset + byte: bytes([byte]) for byte in range(256)}
        return _with_added_tokens(_Reading(spellings, {}, {}, encoders.no_tokens), tokenizer)
    raise VocabularyError("it is built on none of tokenizers, SentencePiece, tiktoken and Tekken")


def _with_added_tokens(reading: _Reading, tokenizer: Any) -> _Reading:
    """Add the tokens that a transformers class keeps beside the tokenizer that it wraps."""
    added = getattr(tokenizer, "added_tokens_decoder", None)
    named = set(getattr(tokenizer, "all_special_ids", ()))
    for token_id, token in added.items() if isinstance(added, dict) else ():
        if token.special or token_id in named:
            reading.special[token.content] = token_id
        else:
            reading.added[token_id] = reading.spellings.get(token_id) or token.content.encode()
    return reading


# The tokenizers library: a model between pipelines of steps.

_BYTE_PIECE = re.compile("<0x([0-9A-Fa-f]{2})>")

# Byte-level BPE writes a visible Latin-1 byte as itself, and the n-th of the others as U+0100 + n.
_INVISIBLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_LATIN1 = dict.fromkeys(_INVISIBLE, 0xFFFD) | {0x100 + n: byte for n, byte in enumerate(_INVISIBLE)}


def _read_pipeline(backend: Any) -> _Reading:
    from tokenizers import Tokenizer

    if not isinstance(backend, Tokenizer):  # a stand-in, such as fastokens', shows its steps only as JSON
        backend = Tokenizer.from_str(backend.to_str())
    model = backend.model
    if type(model).__name__ == "WordPiece" or getattr(model, "continuing_subword_prefix", None):
        raise VocabularyError("WordPiece tokens have no fixed text, as spaces are put between them")
    if getattr(model, "end_of_word_suffix", None):
        raise VocabularyError("its end-of-word suffix stands for any whitespace, or none")
    spell = _speller(_steps(backend.decoder), getattr(model, "byte_fallback", False))
    vocabulary = backend.get_vocab(with_added_tokens=False)
    spellings = {token: spell(piece) for piece, token in vocabulary.items()}

    added, special = {}, {}
    unknown = getattr(model, "unk_token", "")
    if unknown in vocabulary:
        special[unknown] = vocabulary[unknown]
    for token_id, token in backend.get_added_tokens_decoder().items():
        if token.special:
            special[token.content] = token_id
            continue
        # An added token is plain text, which the byte-level alphabet garbles if it has a letter like é.
        spelling = spell(token.content)
        is_text = spelling.decode(errors="ignore").encode() == spelling
        added[token_id] = spelling if is_text or token_id in spellings else token.content.encode()
    return _Reading(spellings, added, special, partial(encoders.encode_with_pipeline, _continuing(backend)))


def _steps(pipeline: Any) -> list[dict[str, Any]]:
    """The settings of a normalizer, pre-tokenizer or decoder, with sequences flattened."""

    def flatten(step: dict[str, Any]) -> list[dict[str, Any]]:
        if step["type"] != "Sequence":
            return [step]
        (inner,) = (value for key, value in step.items() if key != "type")
        return [leaf for branch in inner for leaf in flatten(branch)]

    try:
        return [] if pipeline is None else flatten(json.loads(pipeline.__getstate__()))
    except Exception:  # the library raises a bare Exception
        raise VocabularyError("it has a custom step written in Python") from None


def _speller(decoder: list[dict[str, Any]], byte_fallback: bool) -> Callable[[str], bytes]:
    """What the decoder does to one piece in the middle of a text."""
    if not decoder:
        raise VocabularyError("it has no decoder, so its tokens are joined with spaces")
    replacements = []
    byte_level = joined = False
    for step in decoder:
        kind = step["type"]
        if kind == "Metaspace":
            replacements.append((step["replacement"], " "))
        elif kind == "Replace" and "String" in step["pattern"]:
            old = step["pattern"]["String"]
            if joined and len(old) > 1:
                raise VocabularyError(f"its decoder replaces {old!r} across tokens")
            replacements.append((old, step["content"]))
        elif kind == "ByteFallback":
            byte_fallback = True
        elif kind in ("ByteLevel", "Fuse"):
            joined = True
            byte_level |= kind == "ByteLevel"
        elif not (kind == "Strip" and joined):  # after joining, Strip trims only the whole text's ends
            raise VocabularyError(f"its {kind} decoder gives a token no fixed text")

    def spell(piece: str) -> bytes:
        if byte_fallback and (match := _BYTE_PIECE.fullmatch(piece)):
            return bytes.fromhex(match[1])
        for old, new in replacements:
            piece = piece.replace(old, new)
        if byte_level:
            try:
                return piece.translate(_TO_LATIN1).encode("latin-1")
            except UnicodeEncodeError:  # a piece outside the alphabet stands for itself
                pass
        return piece.encode()

    return spell


def _continuing(backend: Any) -> Any:
    """A tokenizer on the same model that adds nothing to a text and normalises nothing but spaces."""
    from tokenizers import Tokenizer

    normalizers = [
        step
        for step in _steps(backend.normalizer)
        if step["type"] == "Replace" and "String" in step["pattern"]
    ]
    splitters = [step for step in _steps(backend.pre_tokenizer) if step["type"] != "WhitespaceSplit"]
    for step in splitters:
        if step["type"] == "Metaspace":
            step["prepend_scheme"] = "never"
        elif step["type"] == "ByteLevel":
            step["add_prefix_space"] = False
    settings = {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "model": {"type": "BPE", "vocab": {}, "merges": []},
    }
    tokenizer = Tokenizer.from_str(json.dumps(settings))
    tokenizer.model = backend.model
    return tokenizer


# Tokenizers of other libraries.


def _read_tiktoken(encoding: Any) -> _Reading:
    special = {name: encoding.encode_single_token(name) for name in encoding.special_tokens_set}
    spellings = {encoding.encode_single_token(data): data for data in encoding.token_byte_values()}
    return _Reading(spellings, {}, special, encoding.encode_ordinary)


def _read_tekken(tekken: Any) -> _Reading:
    first = tekken.num_special_tokens
    special = {tekken.id_to_piece(token): token for token in range(first)}
    spellings = {token: tekken.id_to_byte_piece(token) for token in range(first, tekken.n_words)}
    return _Reading(spellings, {}, special, partial(tekken.encode, bos=False, eos=False))


def _read_sentencepiece(processor: Any, ids: dict[str, int] | None) -> _Reading:
    spellings, special, renumbered = {}, {}, []
    for index in range(processor.get_piece_size()):
        piece = processor.id_to_piece(index)
        token = index if ids is None else ids.get(piece, -1)
        renumbered.append(token)
        if token < 0:
            continue
        if processor.is_control(index) or processor.is_unknown(index) or processor.is_unused(index):
            special[piece] = token
        elif processor.is_byte(index):
            spellings[token] = bytes.fromhex(piece[3:5])
        else:
            spellings[token] = piece.replace("▁", " ").encode()
    return _Reading(
        spellings, {}, special, partial(encoders.encode_with_sentencepiece, processor, renumbered)
    )
