import math
import pickle
import subprocess
import sys

import pytest

from guiderail.compile.params import GuidedDecodingParams
from guiderail.engine import BeamSearchParams, LoRARequest, SamplingParams
from guiderail.engine.params import token_limit_of

DIGITS = GuidedDecodingParams(regex=r"\d+")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "n must be at least 1"),
        ({"n": True}, "n must be an integer"),
        ({"temperature": -1}, "temperature must be at least 0"),
        ({"temperature": math.nan}, "temperature must be finite"),
        ({"top_p": 0}, "top_p must be above 0"),
        ({"top_p": 1.5}, "top_p must be between 0 and 1"),
        ({"top_k": -2}, "top_k must be at least -1"),
        ({"max_tokens": 0}, "max_tokens must be at least 1"),
        ({"max_tokens": "5"}, "max_tokens must be an integer"),
        ({"min_tokens": 17}, "min_tokens=17 is above max_tokens=16"),
        ({"stop": [""]}, "stop must hold strings"),
        ({"stop_token_ids": ["a"]}, "stop_token_ids must be an integer"),
        ({"logit_bias": {"yes": 1}}, "a key of logit_bias"),
        ({"logit_bias": {1: math.nan}}, r"logit_bias\[1\] must be finite"),
        ({"logprobs": -2}, "logprobs must be at least -1"),
        ({"guided_decoding": {"type": "object"}}, r"GuidedDecodingParams\(json=schema\)"),
        ({"guided_decoding": DIGITS, "structured_outputs": DIGITS}, "not both"),
        ({"logits_processors": [], "logits_processor": []}, "not both"),
        ({"best_of": 2}, "best_of"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SamplingParams(**options)


def test_an_unknown_option_cannot_be_set_later_either():
    with pytest.raises(AttributeError, match="bad_words"):
        SamplingParams().bad_words = ["no"]


def test_bad_beam_and_adapter_options_are_named():
    with pytest.raises(ValueError, match="beam_width"):
        BeamSearchParams(0, 8)
    with pytest.raises(ValueError, match="lora_path"):
        LoRARequest("name", 1, "")


def test_pickling_keeps_an_unchosen_limit_apart_from_a_chosen_one():
    for options, limit in [({}, None), ({"max_tokens": 16}, 16)]:
        params = pickle.loads(pickle.dumps(SamplingParams(guided_decoding=DIGITS, **options)))
        assert token_limit_of(params) == limit


def test_options_and_outputs_need_no_torch():
    code = "import sys, guiderail.engine; sys.exit(bool({'torch', 'transformers'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
