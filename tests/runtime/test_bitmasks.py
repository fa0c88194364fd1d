"""A batch's bitmasks, against those of single slots that really take the drafts."""

import random

import numpy as np
import pytest

from guiderail import Compiler, GuidedDecodingParams, Vocabulary
from guiderail.compile.machine import compiled_of
from guiderail.runtime.bitmasks import Bitmasks
from guiderail.runtime.slots import SlotTable
from tests.oracle import bits_set

TOKENS = [None, *(bytes([byte]) for byte in range(256)), b"ab", b'"]', b'","']
VOCABULARY = Vocabulary(TOKENS, eos_token_ids=[0])
LAZY = {
    "type": "object",
    "properties": {"a": {"const": 1}, "b": {"const": 2}},
    "dependentRequired": {"a": ["b"]},
    "additionalProperties": False,
}
GUIDES = [
    GuidedDecodingParams(regex="(ab){2,}c"),
    GuidedDecodingParams(json={"type": "array", "items": {"enum": ["a", "ab"]}, "minItems": 1}),
    GuidedDecodingParams(json=LAZY, key_order="any", disable_any_whitespace=True),
]


def start(compiler, table, guide, max_tokens=None):
    compiled = compiled_of(compiler.compile(guide))
    return table.add(compiled.automaton, compiled.check_budget(max_tokens))


def bitmasks_of(table, rows, size=VOCABULARY.size):
    return Bitmasks(table, np.empty((rows, (size + 31) // 32), np.int32))


def masks_of(slot):
    limited, unlimited = np.empty((2, (len(TOKENS) + 31) // 32), np.int32)
    is_tight = slot.fill_bitmask(limited, unlimited)
    return bits_set(limited), bits_set(unlimited if is_tight else limited)


@pytest.mark.parametrize("seed", range(8))
def test_rows_are_those_of_slots_that_took_the_drafts(seed):
    rng, narrowings = random.Random(seed), 0
    table, others = SlotTable(), SlotTable()
    bitmasks, compiler, another = bitmasks_of(table, 12), Compiler(VOCABULARY), Compiler(VOCABULARY)
    pairs = [(start(compiler, table, guide, 9), start(another, others, guide, 9)) for guide in GUIDES]
    while pairs := [(slot, twin) for slot, twin in pairs if not slot.has_ended()]:
        runs, expected, taken = [], {}, []
        for place, (slot, twin) in enumerate(pairs):
            drafts, masks = [], [masks_of(twin)]
            for _ in range(rng.randrange(4)):
                drafts.append(rng.choice(sorted(masks[-1][0])))
                twin.accept(drafts[-1:])
                masks.append(masks_of(twin))
            twin.rollback(len(drafts))
            skipped = rng.randint(0, min(1, len(drafts)))
            runs += slot.index, 4 * place, skipped, len(drafts), *drafts
            expected |= dict(enumerate(masks[skipped:], 4 * place))
            taken.append(drafts[: rng.randint(0, len(drafts))])

        narrowed = bitmasks.fill(runs)
        assert narrowed == [row for row, (limited, unlimited) in expected.items() if limited != unlimited]
        assert all(bits_set(bitmasks.limited[row]) == masks[0] for row, masks in expected.items())
        assert all(bits_set(bitmasks.unlimited[row]) == expected[row][1] for row in narrowed)
        narrowings += len(narrowed)
        for (slot, twin), tokens in zip(pairs, taken, strict=True):
            assert bitmasks.count_allowed(slot.index, [*tokens, 256, 0]) == len(tokens)
            assert slot.accept(tokens) == twin.accept(tokens) == len(tokens)
    assert narrowings > 0


@pytest.mark.parametrize("bad", [TOKENS.index(b"c"), -1, len(TOKENS)])
def test_only_the_end_may_follow_a_bad_draft(bad):
    table = SlotTable()
    slot, bitmasks = start(Compiler(VOCABULARY), table, GUIDES[0]), bitmasks_of(table, 3)
    bitmasks.fill([slot.index, 0, 0, 2, bad, TOKENS.index(b"a")])
    assert [set(bits_set(row)) for row in bitmasks.limited] == [{TOKENS.index(b"a"), 257}, {0}, {0}]


@pytest.mark.parametrize(("size", "row"), [(len(TOKENS), 1), (len(TOKENS), -1), (32, 0)])
def test_a_run_that_does_not_fit_is_refused(size, row):
    table = SlotTable()
    slot = start(Compiler(VOCABULARY), table, GUIDES[0])
    with pytest.raises(ValueError, match="does not fit"):
        bitmasks_of(table, 2, size).fill([slot.index, row, 0, 1, 257])
