import dataclasses
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from guiderail import ConstraintError, GuidedDecodingParams, SamplingParams
from tests.engine.models import PERSON, scripted

GUIDED = SamplingParams(seed=1, max_tokens=40, guided_decoding=GuidedDecodingParams(json=PERSON))


@pytest.mark.parametrize(
    "params",
    [
        GUIDED,
        SamplingParams(seed=2, temperature=5, max_tokens=60),
        SamplingParams(seed=3, stop=["e ", "in"], max_tokens=60),
        SamplingParams(seed=4, heal_prompt=True),
        SamplingParams(seed=5, guided_decoding=GuidedDecodingParams(regex="[😀-🙏]{4}")),
    ],
)
def test_the_pieces_join_to_what_generate_gives(llm, params):
    (expected,) = llm.generate("Once upon a tim", params, use_tqdm=False).outputs
    stream = llm.stream("Once upon a tim", params)
    pieces = list(stream)
    assert all(pieces)
    assert "".join(pieces) == expected.text
    assert list(stream) == []
    # The first output has taught the drafts, so the calls have other shapes, and round otherwise.
    rounded = pytest.approx(expected.cumulative_logprob, abs=1e-3)
    assert dataclasses.replace(expected, cumulative_logprob=rounded) == stream.output


@pytest.mark.parametrize(
    ("script", "options", "pieces"),
    [
        (["a", "🙂", "b"], {}, ["a", "🙂", "b"]),
        (["a", "🙂"], {"max_tokens": 2}, ["a", "\ufffd"]),
        (["one", " E", "N", "D", "two"], {"stop": "END"}, ["one", " "]),
        (["one", " E", "N", "E", "N"], {"stop": "END"}, ["one", " ", "EN", "EN"]),
        (["a", "a", "a", "b"], {"stop": ["aab"]}, ["a"]),
        ([], {}, []),
    ],
)
def test_only_what_may_yet_change_is_held_back(llm, script, options, pieces):
    params = SamplingParams(logits_processors=scripted(llm.tokenizer, *script), **options)
    assert list(llm.stream("Hi", params)) == pieces


def test_text_is_written_as_it_is_asked_for(llm):
    steps = []
    script = scripted(llm.tokenizer, "one two three")
    params = SamplingParams(logits_processors=[script, lambda token_ids, logits: steps.append(token_ids)])
    stream = llm.stream([{"role": "user", "content": "Count"}], params)
    assert (next(stream), len(steps), stream.output) == ("one", 1, None)
    assert not torch.is_inference_mode_enabled()


def test_streams_and_calls_interleave_on_any_thread(llm):
    streams, texts = {prompt: llm.stream(prompt, GUIDED) for prompt in ("Hi", "Who?")}, {"Hi": "", "Who?": ""}
    with ThreadPoolExecutor(1) as pool:
        for prompt in itertools.islice(itertools.cycle(streams), 6):
            texts[prompt] += pool.submit(next, streams[prompt]).result()
    for result in llm.generate(list(streams), GUIDED, use_tqdm=False):
        assert texts[result.prompt] + "".join(streams[result.prompt]) == result.outputs[0].text


def test_an_abandoned_stream_frees_its_slot(llm):
    slots = llm._engine.worker.runtime._sequences
    for _ in llm.stream("Hi", GUIDED):
        assert len(slots) == 1
        break
    assert not slots


def test_a_bad_request_is_refused_before_the_first_piece(llm):
    with pytest.raises(ValueError, match="n must be 1, not 2"):
        llm.stream("Hi", SamplingParams(n=2))
    with pytest.raises(ValueError, match="one prompt, not 2"):
        llm.stream(["Hi", "Ho"])
    with pytest.raises(ConstraintError, match="too small"):
        llm.stream("Hi", SamplingParams(max_tokens=2, guided_decoding=GUIDED.guided_decoding))
