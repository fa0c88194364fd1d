"""What an output says about the limits that shaped it."""

import json

import pydantic
import pytest

from guiderail import GuidedDecodingParams, GuiderailError, MaxTimeLogitsProcessor, SamplingParams
from tests.engine.models import scripted


class Payment(pydantic.BaseModel):
    payee: str
    amount: int


PAYMENT = GuidedDecodingParams.from_type(Payment)
WANTED = '{"payee":"Café 🙂🙂 Acme","amount":125000}'


def test_the_offset_is_where_the_text_leaves_what_the_model_wanted(llm, complete):
    script, enough = scripted(llm.tokenizer, WANTED), len(llm.tokenizer.encode(WANTED)) + 1
    seen = set()
    for max_tokens in range(13, enough + 4):
        output = complete(guided_decoding=PAYMENT, logits_processors=script, max_tokens=max_tokens)
        seen.add(tuple(output.steered_fields))
        if output.finish_reason == "stop":
            assert (output.text, output.steered_at, output.steered_fields) == (WANTED, None, [])
            assert output.parsed == Payment.model_validate_json(WANTED)
            continue
        pairs = zip(output.token_ids, llm.tokenizer.encode(WANTED), strict=False)
        agreed = next(index for index, (ours, wanted) in enumerate(pairs) if ours != wanted)
        before = llm.tokenizer.decode(output.token_ids[:agreed]).rstrip("\ufffd")
        assert output.steered_at == len(before)
        false = {
            f"/{key}" for key, value in json.loads(output.text).items() if value != json.loads(WANTED)[key]
        }
        assert false <= set(output.steered_fields)
        with pytest.raises(GuiderailError, match="may be false"):
            _ = output.parsed
    assert {(), ("/payee", "/amount", "")} <= seen


def test_a_clock_steers_too(llm, complete):
    processors = [MaxTimeLogitsProcessor(None, 0), scripted(llm.tokenizer, "[1,2,3]")]
    output = complete(guided_decoding=GuidedDecodingParams.from_type(list[int]), logits_processors=processors)
    assert (output.parsed, output.steered_fields) == ([], [""])
    assert output.steered_at in (0, 1)


@pytest.mark.parametrize("guided", [None, PAYMENT])
def test_a_text_that_is_only_cut_off_was_not_steered(complete, guided):
    output = complete(guided_decoding=guided, max_tokens=3, finish_within_max_tokens=False)
    assert (output.finish_reason, output.steered_at, output.steered_fields) == ("length", None, [])


def test_careful_finishing_cuts_off_what_does_not_fit(llm, complete):
    script = scripted(llm.tokenizer, WANTED)
    output = complete(
        guided_decoding=PAYMENT, logits_processors=script, max_tokens=2, finish_within_max_tokens="careful"
    )
    assert (output.finish_reason, len(output.token_ids)) == ("length", 2)
    assert WANTED.startswith(output.text)


def test_another_way_to_finish_is_refused():
    with pytest.raises(ValueError, match="must be True, False or 'careful', not 'never'"):
        SamplingParams(finish_within_max_tokens="never")
