"""Token bytes from real tokenizers, checked against each tokenizer's own decoder."""

import copy
import json
import pickle
import random
from functools import cache

import fastokens
import pytest
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer, ByT5Tokenizer

from guiderail.errors import VocabularyError
from guiderail.fsm.vocabulary.tokenizers import read_pretrained, read_tokenizer
from tests.conftest import SMOLLM
from tests.vocabularies import LLAMA3_EOS, llama3_encoding, package_file

if transformers.__version__.startswith("4."):
    from transformers import LlamaTokenizer as SentencePieceBackend
    from transformers import MistralCommonTokenizer as MistralCommonBackend
else:
    from transformers import MistralCommonBackend
    from transformers.tokenization_utils_sentencepiece import SentencePieceBackend

pytestmark = pytest.mark.model

TEXTS = [
    "yes",
    " yes",
    '{"name": "Zoë",\n\t"tags": ["東京", "🦊"]}  ',
    "e\u0301 ﬁ \r\n\x00",
    "</s> <s> <|im_end|> <|endoftext|> <|eot_id|> [INST] <0x41>",
]


def mistral_file(name):
    return str(package_file("mistral_common", f"data/{name}"))


def sentencepiece_backend():
    file = mistral_file("tokenizer.model.v1")
    return SentencePieceBackend(vocab_file=file, unk_token="<unk>", bos_token="<s>", eos_token="</s>")


def llama2_style():
    """Mistral's SentencePiece vocabulary in the pipeline that Llama 2's tokenizer.json has."""
    processor = sentencepiece_backend().sp_model
    pieces = [(processor.id_to_piece(id), processor.get_score(id)) for id in range(len(processor))]
    pieces = [(piece, -1e3 if piece.startswith("<0x") else -1.0) for piece, _ in pieces]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=0, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    return tokenizer


LOADERS = {
    "smollm": lambda: AutoTokenizer.from_pretrained(SMOLLM),
    "gpt2": lambda: AutoTokenizer.from_pretrained("openai-community/gpt2"),
    "t5": lambda: AutoTokenizer.from_pretrained("google-t5/t5-small"),
    "llama3": llama3_encoding,
    "llama2-style": llama2_style,
    "sentencepiece": sentencepiece_backend,
    "mistral-v3": lambda: MistralCommonBackend(mistral_file("mistral_instruct_tokenizer_240323.model.v3")),
    "tekken": lambda: MistralCommonBackend(mistral_file("tekken_240911.json")),
    "byt5": ByT5Tokenizer,
}
EOS = {"llama3": LLAMA3_EOS, "llama2-style": 2}
WITH_EVERY_BYTE = [name for name in LOADERS if name not in ("t5", "smollm")]


@cache
def load(name):
    tokenizer = LOADERS[name]()
    return tokenizer, read_tokenizer(tokenizer, eos_token_ids=EOS.get(name))


def own_decode(tokenizer, ids):
    if isinstance(tokenizer, MistralCommonBackend):
        return tokenizer.decode(ids, skip_special_tokens=True)  # otherwise it joins the raw pieces
    inner = getattr(tokenizer, "backend_tokenizer", None) or getattr(tokenizer, "sp_model", None) or tokenizer
    return inner.decode(ids)


def spell(table, ids):
    return b"".join(table.tokens[id] for id in ids)


def is_text(data):
    return data is not None and data.decode(errors="ignore").encode() == data


@pytest.mark.parametrize("name", LOADERS)
def test_every_whole_token_reads_as_the_tokenizer_decodes_it(name):
    tokenizer, table = load(name)
    ids = [id for id, data in enumerate(table.tokens) if is_text(data)]
    random.Random(0).shuffle(ids)
    for start in range(0, len(ids), 500):
        run = table.encode("x") + ids[start : start + 500]
        assert own_decode(tokenizer, run) == spell(table, run).decode()


@pytest.mark.parametrize("name", WITH_EVERY_BYTE)
def test_partial_characters_join_up(name):
    tokenizer, table = load(name)
    text = "x𐍈é\U000e0041ᚠ"
    ids = [table.tokens.index(bytes([byte])) for byte in text.encode()]
    assert own_decode(tokenizer, ids) == text


@pytest.mark.parametrize("name", WITH_EVERY_BYTE)
@pytest.mark.parametrize("text", TEXTS)
def test_encode_spells_exactly_the_text(name, text):
    _, table = load(name)
    assert spell(table, table.encode(text)) == text.encode()


@pytest.mark.parametrize("name", ["smollm", "gpt2", "t5", "sentencepiece", "mistral-v3", "tekken"])
def test_encode_splits_as_the_tokenizer_does_in_mid_text(name):
    tokenizer, table = load(name)
    tail = " unbelievably quick foxes jumped, 12345 times."
    own = tokenizer.encode("The" + tail, add_special_tokens=False)
    assert table.encode(tail) == own[1:]


@pytest.mark.parametrize("name", LOADERS)
def test_special_tokens_have_no_bytes(name):
    tokenizer, table = load(name)
    special = set(table.special_tokens.values())
    assert special >= {*table.eos_token_ids, *getattr(tokenizer, "all_special_ids", ())}
    assert {id for id, data in enumerate(table.tokens) if data is None} == special


def test_byte_fallback_duplicates_a_piece():
    tokenizer, table = load("sentencepiece")
    fallback, piece, spaced = tokenizer.convert_tokens_to_ids(["<0x41>", "A", "▁yes"])
    assert [table.tokens[id] for id in (fallback, piece, spaced)] == [b"A", b"A", b" yes"]
    assert table.encode("A") == [piece]


def test_text_that_no_tokens_spell_is_refused():
    with pytest.raises(VocabularyError, match=r"no tokens that spell '\{b'"):
        load("t5")[1].encode("a{b")


@pytest.mark.parametrize("name", ["smollm", "sentencepiece"])
def test_added_tokens_keep_their_text(name):
    tokenizer = LOADERS[name]()
    words = ["<tool_call>", "two words", "<crème>", "<｜end｜>"]
    tokenizer.add_tokens(words)
    tokenizer.add_tokens(["<|secret|>"], special_tokens=True)
    table = read_tokenizer(tokenizer)
    *ids, secret = tokenizer.convert_tokens_to_ids([*words, "<|secret|>"])
    assert [table.tokens[id] for id in ids] == [word.encode() for word in words]
    assert table.encode("a<tool_call>") == [*table.encode("a"), ids[0]]
    assert (table.tokens[secret], table.special_tokens["<|secret|>"]) == (None, secret)


def test_size_pads_and_may_cut_only_added_tokens(smollm_tokenizer):
    size = len(smollm_tokenizer)
    assert read_tokenizer(smollm_tokenizer, size + 7).tokens[size:] == [None] * 7
    longer = copy.deepcopy(smollm_tokenizer)
    longer.add_tokens(["<image>"], special_tokens=True)
    table = read_tokenizer(longer, size)
    assert len(table.tokens) == size
    assert "<image>" not in table.special_tokens
    with pytest.raises(VocabularyError, match="size is 1000"):
        read_tokenizer(smollm_tokenizer, 1000)


def test_an_ordinary_token_named_as_eos_loses_its_bytes(smollm_tokenizer):
    table = read_tokenizer(smollm_tokenizer, eos_token_ids=[2, 5000, 2])
    assert (table.eos_token_ids, table.tokens[5000]) == ([2, 5000], None)


@pytest.mark.parametrize(
    ("eos", "message"), [(None, "give eos_token_ids"), (10**6, "outside"), (-1, "outside")]
)
def test_a_missing_or_impossible_eos_is_refused(eos, message):
    with pytest.raises(VocabularyError, match=message):
        read_tokenizer(load("llama2-style")[0], eos_token_ids=eos)


def test_fastokens_stand_in_reads_as_the_tokenizer_that_it_replaces():
    _, plain = load("smollm")
    fastokens.patch_transformers()
    try:
        tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    finally:
        fastokens.unpatch_transformers()
    assert not isinstance(tokenizer.backend_tokenizer, Tokenizer)
    table = read_tokenizer(tokenizer)
    assert (table[:3], table.encode(TEXTS[2])) == (plain[:3], plain.encode(TEXTS[2]))


def test_a_table_can_be_pickled():
    table = load("smollm")[1]
    assert pickle.loads(pickle.dumps(table)).encode(" hello there") == table.encode(" hello there")


@pytest.mark.parametrize(
    ("files", "size", "eos"),
    [
        ({}, 49152, [2]),
        ({"config": {"model_type": "llama", "vocab_size": 49280, "eos_token_id": [0, 2]}}, 49280, [2, 0]),
        ({"config": {"model_type": "unheard_of", "text_config": {"vocab_size": 49200}}}, 49200, [2]),
        ({"generation_config": {"eos_token_id": [1, 2, 7]}}, 49152, [2, 1, 7]),
    ],
)
def test_pretrained_finds_the_size_and_every_eos(tmp_path, smollm_tokenizer, files, size, eos):
    smollm_tokenizer.save_pretrained(tmp_path)
    for name, settings in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(settings))
    table = read_pretrained(tmp_path)
    assert (len(table.tokens), table.eos_token_ids) == (size, eos)


def test_pretrained_pads_to_the_logits_of_a_real_model():
    table = read_pretrained("google-t5/t5-small")
    assert (len(table.tokens), table.eos_token_ids) == (32128, [1])


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(VocabularyError, match="cannot load a tokenizer from"):
        read_pretrained(tmp_path)


def test_wordpiece_is_refused_by_name():
    with pytest.raises(
        VocabularyError, match=r"BertTokenizer\w* of 'google-bert/bert-base-uncased'.*WordPiece"
    ):
        read_pretrained("google-bert/bert-base-uncased")


@pytest.mark.parametrize(
    ("decoder", "cause"),
    [
        (None, "no decoder"),
        (decoders.BPEDecoder(), "BPEDecoder"),
        (decoders.CTC(), "CTC"),
        (decoders.Strip(" ", 1), "Strip"),
        (decoders.Replace(Regex("a+"), "b"), "Replace"),
        (decoders.Sequence([decoders.Fuse(), decoders.Replace("ab", "c")]), "across tokens"),
    ],
)
def test_a_decoder_that_depends_on_context_is_refused(decoder, cause):
    tokenizer = Tokenizer(models.BPE({"a": 0, "b": 1}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.decoder = decoder
    with pytest.raises(VocabularyError, match=cause):
        read_tokenizer(tokenizer, eos_token_ids=1)


def test_something_else_is_refused_by_its_type():
    with pytest.raises(VocabularyError, match="cannot read the tokenizer dict"):
        read_tokenizer({"a": 0})
