import itertools
import json
import math

import jsonschema
import pytest

from guiderail import (
    BeamSearchParams,
    ForceLastPhraseLogitsProcessor,
    GenLengthLogitsProcessor,
    GuidedDecodingParams,
    MultipleChoiceLogitsProcessor,
)
from tests.engine.models import EOS, PERSON, greedy, total_logprob


def favour_eos(token_ids, logits):
    """Makes EOS likely enough to compete, from the third token on."""
    logits[EOS] = -4.0 if len(token_ids) > 1 else -50.0
    return logits


@pytest.mark.parametrize("length_penalty", [0.0, 1.0, 2.0])
def test_the_beams_are_those_of_transformers(llm, reference, length_penalty):
    prompts = ["Hi", "Once upon a time there was", "1, 2, 3,"]
    params = BeamSearchParams(2, 7, length_penalty, logits_processors=[favour_eos])
    for prompt, output in zip(prompts, llm.beam_search(prompts, params), strict=True):
        ids = llm.tokenizer(prompt, return_tensors="pt")
        size = ids.input_ids.shape[1]

        def for_transformers(input_ids, scores, size=size):
            scores = scores.clone()
            for row, logits in zip(input_ids, scores, strict=True):
                favour_eos(row[size:], logits)
            return scores

        expected = reference.generate(
            **ids,
            num_beams=2,
            num_return_sequences=2,
            max_new_tokens=7,
            length_penalty=length_penalty,
            logits_processor=[for_transformers],
            return_dict_in_generate=True,
            output_scores=True,
        )
        assert output.finished
        for beam, row, score in zip(
            output.sequences, expected.sequences, expected.sequences_scores, strict=True
        ):
            assert beam.token_ids == row[size : size + len(beam.token_ids)].tolist()
            assert beam.score == pytest.approx(float(score), abs=1e-3)
            assert beam.text == llm.tokenizer.decode(beam.token_ids, skip_special_tokens=True)
            assert beam.finish_reason == ("stop" if beam.token_ids[-1] == EOS else "length")
            logprob = total_logprob(reference, row[:size].tolist(), beam.token_ids)
            assert beam.cumulative_logprob == pytest.approx(logprob, abs=1e-2)


def test_one_beam_is_greedy_and_eos_can_be_ignored(llm, reference):
    (output,) = llm.beam_search({"prompt_token_ids": [100, 200]}, BeamSearchParams(1, 5))
    assert output.sequences[0].token_ids == greedy(reference, [100, 200], 5)
    params = BeamSearchParams(2, 6, ignore_eos=True, logits_processors=favour_eos)
    assert [len(beam.token_ids) for beam in llm.beam_search("Hi", params)[0].sequences] == [6, 6]


def test_a_wide_search_ranks_every_valid_text(llm, reference):
    params = BeamSearchParams(12, 8, 0, guided_decoding=GuidedDecodingParams(regex="[123]{1,2}"))
    (output,) = llm.beam_search("Hi", params)
    texts = ["".join(digits) for size in (1, 2) for digits in itertools.product("123", repeat=size)]
    encode = llm.tokenizer.encode
    texts.sort(key=lambda text: -total_logprob(reference, encode("Hi"), [*encode(text), EOS]))
    assert [beam.text for beam in output.sequences] == texts


def test_a_text_is_returned_once_however_it_is_tokenized(llm):
    params = BeamSearchParams(6, 12, guided_decoding=GuidedDecodingParams(choice=["yes", "no"]))
    assert sorted(beam.text for beam in llm.beam_search("Hi", params)[0].sequences) == ["no", "yes"]


COLOURS = [" red", " green", " blue", " aquamarine", " greenish blue", " 青", " g"]
GAPS = ["a\n\n", "a\n\nb", "a    b", "a   1", "a 🦩"]


@pytest.mark.parametrize("length_penalty", [0.0, 1.0])
@pytest.mark.parametrize(
    ("options", "texts"),
    [
        ({"guided_decoding": GuidedDecodingParams(choice=COLOURS)}, COLOURS),
        ({"guided_decoding": GuidedDecodingParams(regex="|".join(COLOURS))}, COLOURS),
        (
            {"guided_decoding": GuidedDecodingParams(json={"enum": COLOURS[:5]})},
            [f'"{c}"' for c in COLOURS[:5]],
        ),
        ({"logits_processors": MultipleChoiceLogitsProcessor(None, COLOURS)}, COLOURS),
        ({"guided_decoding": GuidedDecodingParams(choice=["", "\n\n", "\n\nyes"])}, ["", "\n\n", "\n\nyes"]),
        ({"guided_decoding": GuidedDecodingParams(regex="|".join(GAPS))}, GAPS),
    ],
    ids=["choice", "regex", "enum", "processor", "whitespace", "gaps"],
)
def test_a_search_as_wide_as_the_choices_scores_each_by_its_own_tokens(
    llm, reference, options, texts, length_penalty
):
    params, encode = BeamSearchParams(len(texts), 30, length_penalty, **options), llm.tokenizer.encode
    prompts = ["Hi", "The sky is"]
    for prompt, output in zip(prompts, llm.beam_search(prompts, params), strict=True):
        splits = {text: [*encode(text), EOS] for text in texts}
        scores = {
            text: total_logprob(reference, encode(prompt), split) / len(split) ** length_penalty
            for text, split in splits.items()
        }
        assert [beam.text for beam in output.sequences] == sorted(texts, key=scores.get, reverse=True)
        for beam in output.sequences:
            assert beam.token_ids == splits[beam.text]
            assert beam.score == pytest.approx(scores[beam.text], abs=1e-2)


def test_a_choice_whose_own_token_is_banned_is_spelled_otherwise(llm):
    def ban(token_ids, logits):
        logits[llm.tokenizer.encode(" green")] = -math.inf
        return logits

    params = BeamSearchParams(
        2, 12, guided_decoding=GuidedDecodingParams(choice=[" green"]), logits_processors=ban
    )
    (beam,) = llm.beam_search("Hi", params).sequences
    assert (beam.text, beam.finish_reason) == (" green", "stop")
    assert len(beam.token_ids) > 2
    assert beam.score == pytest.approx(beam.cumulative_logprob / 2)  # as for one token and EOS


def test_beams_keep_to_the_tokenizers_splits_among_endless_texts(llm):
    guided = GuidedDecodingParams(regex=" (photosynthesis|thermodynamics|crystallography) [0-9]+ [a-z]{3}")
    beams = llm.beam_search("Hi", BeamSearchParams(4, 12, guided_decoding=guided)).sequences
    assert [beam.token_ids for beam in beams] == [[*llm.tokenizer.encode(beam.text), EOS] for beam in beams]
    assert len({beam.text for beam in beams}) == 4


def test_every_beam_is_valid_within_the_limit(llm):
    params = BeamSearchParams(2, 32, guided_decoding=GuidedDecodingParams(json=PERSON))
    for output in llm.beam_search(["Hi", "Describe a person"], params):
        assert len(output.sequences) == 2
        for beam in output.sequences:
            jsonschema.validate(json.loads(beam.text), PERSON)
            assert len(beam.token_ids) <= 32


def test_processors_follow_each_beam(llm):
    phrase = " That is all, folks."
    processors = [
        GenLengthLogitsProcessor(llm.tokenizer, 100),
        ForceLastPhraseLogitsProcessor(phrase, llm.tokenizer),
    ]
    (output,) = llm.beam_search("Hi", BeamSearchParams(3, 40, logits_processors=processors))
    assert len(output.sequences) == 3
    for beam in output.sequences:
        assert beam.text.count(phrase) == 1
        assert beam.token_ids[-1] == EOS
