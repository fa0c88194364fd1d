"""`heal_prompt`, against transformers' greedy choice among the tokens that continue the prompt's last one."""

import pytest
import torch

from guiderail import (
    ConstraintError,
    ForceLastPhraseLogitsProcessor,
    GuidedDecodingParams,
    MultipleChoiceLogitsProcessor,
    SamplingParams,
)
from tests.engine.models import PERSON, greedy, scripted


@pytest.mark.parametrize("guided", [None, GuidedDecodingParams(regex=r"\S{1,20}")])
def test_a_link_goes_on_with_its_slashes(smollm, guided):
    params = SamplingParams(temperature=0, max_tokens=8, guided_decoding=guided, heal_prompt=True)
    result = smollm.generate("The link is http:", params, use_tqdm=False)
    (output,) = result.outputs
    assert output.text.startswith("//")
    whole = smollm.tokenizer.decode(result.prompt_token_ids + output.token_ids, skip_special_tokens=True)
    assert whole == result.prompt + output.text


@pytest.mark.parametrize("prompt", ["Once upon a tim", "The link is http:", "Two spaces  ", "a line\n"])
def test_free_text_is_the_greedy_text_that_begins_with_the_token(llm, reference, complete, prompt):
    *kept, last = llm.tokenizer.encode(prompt)
    pieces = llm.tokenizer.convert_ids_to_tokens(range(len(llm.tokenizer)))

    def allowed(_, input_ids):
        owed = pieces[last][sum(len(pieces[token]) for token in input_ids[len(kept) :]) :]
        return [
            token for token, piece in enumerate(pieces) if piece.startswith(owed) or owed.startswith(piece)
        ]

    output = complete(prompt, heal_prompt=True, max_tokens=6)
    assert output.token_ids == greedy(reference, kept, 6, prefix_allowed_tokens_fn=allowed)
    assert prompt + output.text == llm.tokenizer.decode(kept + output.token_ids)
    assert (output.finish_reason, output.steered_at) == ("length", None)


def test_no_special_token_comes_before_the_prompt_is_whole(llm, complete):
    output = complete("a tim", heal_prompt=True, logit_bias={1: 100}, skip_special_tokens=False, max_tokens=6)
    assert llm.tokenizer.decode(output.token_ids).startswith(" tim")
    assert output.text.endswith("<|im_start|>")


def test_one_token_is_enough_for_free_text(llm, complete):
    script = scripted(llm.tokenizer, " time")
    assert complete("a tim", heal_prompt=True, max_tokens=1, logits_processors=script).text == "e"


def test_half_a_character_is_healed(llm, complete):
    assert llm.tokenizer.decode(llm.tokenizer.encode("a 🦩")[-1:]) == "\ufffd"
    assert complete("a 🦩", heal_prompt=True, guided_decoding=GuidedDecodingParams(choice=["é"])).text == "é"


def test_constraints_processors_and_offsets_apply_to_the_text(llm, complete):
    script = scripted(llm.tokenizer, ' {"full_name":"', "Ada King, Countess of Lovelace" * 3)
    guided = GuidedDecodingParams(json=PERSON)
    output = complete(
        "JSON: ", heal_prompt=True, guided_decoding=guided, logits_processors=script, max_tokens=24
    )
    wanted, at = '{"full_name":"' + "Ada King, Countess of Lovelace" * 3, output.steered_at
    assert output.text[:at] == wanted[:at]
    assert output.text[at : at + 2] != wanted[at : at + 2]
    assert output.steered_fields == ["/full_name", "/age_in_years", ""]
    phrase = ForceLastPhraseLogitsProcessor(" Bye", None)
    assert " Bye" in complete("So. Bye", heal_prompt=True, logits_processors=phrase, max_tokens=8).text


def test_a_stop_string_in_the_prompts_token_stops_nothing(llm, complete):
    script = scripted(llm.tokenizer, "\n", "one", "\n", "two")
    output = complete("List:\n", heal_prompt=True, stop="\n", logits_processors=script)
    assert (output.text, output.stop_reason) == ("one", "\n")


@pytest.mark.parametrize(("prompt", "stops"), [("Hi", []), ("Hi<|im_end|>", []), ("Hi\n", [198])])
def test_a_lone_special_or_stop_token_stays(complete, prompt, stops):
    assert complete(prompt, heal_prompt=True, stop_token_ids=stops) == complete(prompt, stop_token_ids=stops)


def test_what_cannot_be_healed_is_refused(complete):
    with pytest.raises(ValueError, match="heal_prompt needs the prompt's tokens"):
        complete({"prompt_embeds": torch.zeros(2, 16)}, heal_prompt=True)
    with pytest.raises(ConstraintError, match="boost_first_words acts on the output's first token"):
        complete(heal_prompt=True, logits_processors=MultipleChoiceLogitsProcessor(None, boost_first_words=1))
