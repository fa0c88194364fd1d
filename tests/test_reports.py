"""Small cases modelled on other engines' bug reports and dialects, replayed with a real vocabulary."""

import json
from pathlib import Path

import numpy as np
import pytest

from guiderail import Compiler, GuidedDecodingParams
from tests.vocabularies import LLAMA3_EOS

FILES = [Path(__file__).parent / "data" / name for name in ("reports.jsonl", "dialects.jsonl")]
CASES = [json.loads(line) for file in FILES for line in file.read_text(encoding="utf-8").split("\n") if line]


@pytest.fixture(scope="module")
def compiler(llama3):
    return Compiler(llama3)


def passes_every_mask(machine, tokens, size):
    state, mask = machine.start, np.zeros((size + 31) // 32, np.int32)
    for token in [*tokens, LLAMA3_EOS]:
        machine.fill_bitmask(state, mask)
        if not mask[token >> 5] >> (token & 31) & 1:
            return False
        state = machine.advance(state, token)
    return True


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_report(case, compiler, llama3_encoding):
    machine = compiler.compile(
        GuidedDecodingParams(**{case["kind"]: case["spec"]}, **case.get("options", {}))
    )
    accepted = [
        text
        for text in case["accept"] + case["reject"]
        if passes_every_mask(machine, llama3_encoding.encode_ordinary(text), llama3_encoding.n_vocab)
    ]
    assert accepted == case["accept"], case.get("why")
