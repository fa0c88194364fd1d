"""Whatever is done to a batch, each row's logits are those of its text run alone without a cache."""

import random

import pytest
import torch

from guiderail.engine.backends.embedded.batch import Batch, Chunk
from guiderail.engine.backends.embedded.model import NO_ADAPTER, Model
from tests.engine.models import tiny_model

WIDTH = 50
MOVABLE = {
    "llama": {},
    "gpt2": {},
    "mistral": {"sliding_window": 4},
    "gemma3_text": {
        "head_dim": 8,
        "sliding_window": 4,
        "layer_types": ["sliding_attention", "full_attention"],
    },
}
RIGID = {"bloom": {}, "lfm2": {"layer_types": ["conv", "full_attention"]}}


def load(architecture, settings, folder):
    tiny_model(architecture, vocab_size=WIDTH, **settings).save_pretrained(folder)
    return Model(str(folder), dtype="float32", device="cpu")


def feed_and_check(model, batch, texts, sizes, rng):
    chunks = [Chunk(rng.choices(range(3, WIDTH), k=size), rng.randint(1, size)) for size in sizes]
    for text, chunk, logits in zip(texts, chunks, batch.feed(chunks), strict=True):
        text += chunk.token_ids
        alone = model.network(torch.tensor([text]), use_cache=False).logits[0, -chunk.num_logits :]
        torch.testing.assert_close(logits, alone, atol=1e-3, rtol=1e-3)


def start(model, rng):
    texts = [[] for _ in range(rng.randint(2, 3))]
    batch = Batch(model, [NO_ADAPTER] * len(texts))
    feed_and_check(model, batch, texts, [rng.randint(1, 9) for _ in texts], rng)
    return batch, texts


def take_back(batch, texts, rng):
    counts = [rng.randrange(min(len(text), 4)) for text in texts]
    batch.take_back(counts)
    return [text[: len(text) - count] for text, count in zip(texts, counts, strict=True)]


def select(batch, texts, rng):
    rows = rng.choices(range(len(texts)), k=rng.randint(1, 3))
    batch.select(rows)
    return [list(texts[row]) for row in rows]


@pytest.mark.parametrize("architecture", MOVABLE)
@torch.inference_mode()
def test_rows_grow_unevenly_go_back_leave_and_join(architecture, tmp_path):
    model, rng = load(architecture, MOVABLE[architecture], tmp_path), random.Random(0)
    assert model.has_movable_cache
    batch, texts = start(model, rng)
    for _ in range(6):
        feed_and_check(model, batch, texts, [rng.randint(1, 6) for _ in texts], rng)
        texts = select(batch, take_back(batch, texts, rng), rng)
        feed_and_check(model, batch, texts, [1] * len(texts), rng)
        arrivals, new_texts = start(model, rng)
        texts = take_back(batch, texts, rng) + take_back(arrivals, new_texts, rng)
        batch.merge(arrivals)


@pytest.mark.parametrize("architecture", RIGID)
@torch.inference_mode()
def test_other_caches_step_in_line(architecture, tmp_path):
    model, rng = load(architecture, RIGID[architecture], tmp_path), random.Random(0)
    assert not model.has_movable_cache
    batch, texts = start(model, rng)
    for _ in range(5):
        feed_and_check(model, batch, texts, [1] * len(texts), rng)
        texts = select(batch, texts, rng)


def test_a_model_without_a_kv_cache_is_refused_by_name(tmp_path):
    with pytest.raises(ValueError, match="MambaForCausalLM is not supported"):
        load("mamba", {}, tmp_path)
