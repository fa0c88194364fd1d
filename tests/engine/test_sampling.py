import pytest
import torch
import transformers

from guiderail.engine import SamplingParams
from guiderail.engine.backends.embedded.sampling import draw, make_generator, penalize

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("options", "warpers"),
    [
        ({}, []),
        ({"temperature": 0.5}, [transformers.TemperatureLogitsWarper(0.5)]),
        ({"top_k": 3}, [transformers.TopKLogitsWarper(3)]),
        ({"top_p": 0.7}, [transformers.TopPLogitsWarper(0.7)]),
        ({"min_p": 0.3}, [transformers.MinPLogitsWarper(0.3)]),
        (
            {"temperature": 2, "top_k": 4, "top_p": 0.6},
            [
                transformers.TemperatureLogitsWarper(2.0),
                transformers.TopKLogitsWarper(4),
                transformers.TopPLogitsWarper(0.6),
            ],
        ),
    ],
)
def test_draws_follow_the_distribution_that_transformers_would_sample(options, warpers):
    logits = torch.tensor([1.0, -torch.inf, 2.0, 0.0, 1.5, -1.0])
    expected = transformers.LogitsProcessorList(warpers)(None, logits[None]).softmax(1)[0]
    params, generator = SamplingParams(**options), make_generator(0, 0, CPU)
    draws = torch.stack([draw(logits, params, generator) for _ in range(2000)])
    shares = draws.bincount(minlength=len(logits)) / len(draws)
    assert torch.equal(shares == 0, expected == 0)
    torch.testing.assert_close(shares, expected, atol=0.035, rtol=0)


def test_a_nucleus_of_many_tokens():
    logits = torch.linspace(0, -1, 1000)
    size = int(transformers.TopPLogitsWarper(0.8)(None, logits[None]).isfinite().sum())
    params, generator = SamplingParams(top_p=0.8), make_generator(0, 0, CPU)
    highest = max(int(draw(logits, params, generator)) for _ in range(500))
    assert size - 20 < highest < size


def test_bias_and_penalties():
    logits = torch.tensor([2.0, -2.0, 4.0, 1.0, 1.0])
    params = SamplingParams(
        logit_bias={"4": 3}, repetition_penalty=2, frequency_penalty=0.5, presence_penalty=0.25
    )
    penalize(logits, params, prompt=[0, 1], output=[2, 2, 3])
    assert logits.tolist() == [2 / 2, -2 * 2, 4 / 2 - 1 - 0.25, 1 / 2 - 0.5 - 0.25, 1 + 3]


def test_every_seed_and_index_has_its_own_stream():
    seeds = {make_generator(seed, index, CPU).initial_seed() for seed in (-1, 0, 1, 2) for index in range(4)}
    assert len(seeds) == 16
