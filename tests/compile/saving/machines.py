"""A tiny vocabulary, a spec of every kind, and ways to compare and to tamper with saved machines."""

import json
import math
import random

import interegular
import numpy as np
import torch

import guiderail as g
from guiderail import GuidedDecodingParams as Guided
from guiderail.compile.saving import container

# The committed files in tests/data/saved/ were made for this vocabulary and these specs: only add specs.
WORDS = ['{"', '":', '"}', '",', "name", "kids", "yes", "no", " so", "Re", "fs", "Refs", "12", "é", ". "]
EOS, THINK, STOP = 256 + len(WORDS), 257 + len(WORDS), 258 + len(WORDS)
TOKENS = [*(bytes([byte]) for byte in range(256)), *map(str.encode, WORDS), None, None, None]
NAMES = {"<eos>": EOS, "<think>": THINK}
VOCABULARY = g.Vocabulary(TOKENS, [EOS], NAMES)


class Speller:
    """A tokenizer that writes bytes, where the vocabulary by itself would take the longest tokens."""

    convert_ids_to_tokens = None

    def encode(self, text, add_special_tokens):
        return list(text.encode())


TREE = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 4},
        "kids": {"type": "array", "items": {"$ref": "#"}},
    },
    "required": ["name"],
    "additionalProperties": False,
}
TAG = {
    "type": "structural_tag",
    "format": {
        "type": "tag",
        "begin": "<think>",
        "content": {"type": "regex", "pattern": "[a-c]+"},
        "end": ".",
    },
}
PROCESSORS = [
    g.GenLengthLogitsProcessor(Speller(), 2, p=1.5, complete_sentences=True, boost_token_str=" so"),
    g.CiteFromPromptLogitsProcessor(None, 0.5, boost_eos=False, conditional_boost_factor=0.25),
    g.ForceLastPhraseLogitsProcessor("Refs", Speller()),
    g.TriggerPhraseLogitsProcessor(
        Speller(), "yes", "no", trigger_time=1e6, trigger_count=2, trigger_after=True
    ),
    g.PreventHallucinationLogitsProcessor(Speller(), minp=0.9, tolerate=2, phrase="né"),
    g.MaxTimeLogitsProcessor(None, math.inf, complete_sentences=True),
]
MULTIPLE_CHOICE = g.MultipleChoiceLogitsProcessor(Speller(), ["yes", "no"], ")", boost_first_words=1)
SPECS = {
    "free": (None, [], []),
    "tree": (Guided(json=TREE), [], []),
    "options": (
        Guided(
            json={"properties": {"a": {"enum": [1, "é"]}, "b": {"type": "null"}}, "type": "object"},
            whitespace_pattern=" ?",
            disable_additional_properties=True,
            key_order="any",
            lenient=True,
        ),
        [],
        [],
    ),
    "unique": (Guided(json={"type": "array", "items": {"type": "string"}, "uniqueItems": True}), [], []),
    "json_object": (Guided(json_object=True, disable_any_whitespace=True), [], []),
    "regex": (Guided(regex=r"(?i)[a-cé]{2,5}\d+"), [], [STOP, ord("!")]),
    "fsm": (Guided(regex=interegular.parse_pattern("(yes|no)[^a-y]{1,2}").to_fsm()), [], []),
    "choice": (Guided(choice=["yes", "no", "", "né\n"]), [MULTIPLE_CHOICE], []),
    "gbnf": (Guided(grammar='root ::= "(" root* ")" | [0-9]'), [], []),
    "lark": (Guided(grammar='start: start "+" N | N\nN: /[0-9]+/'), [], []),
    "tag": (Guided(structural_tag=TAG), [], []),
    "processors": (Guided(regex=r"[a-zA-Zé. ]*"), PROCESSORS, [STOP]),
}


def compiled(name, compiler=None):
    return (compiler or g.Compiler(VOCABULARY)).compile(*SPECS[name])


def behaviour(machine, walks=6, steps=24):
    """The logits, masked and boosted, along seeded walks that must end within their budget."""
    runtime, rng, rows = g.Runtime(machine.vocabulary), random.Random(0), []
    noise = torch.Generator().manual_seed(0)
    for _ in range(walks):
        slot = runtime.add(machine, list(b"\nyes) name\nno) 12"), max_tokens=steps)
        for _ in range(steps):
            logits = torch.randn(1, machine.vocabulary.size, generator=noise)
            runtime.apply(logits, [slot])
            rows.append(logits[0].tolist())
            runtime.advance([slot], [rng.choice(logits[0].isfinite().nonzero().flatten().tolist())])
    return rows


def allows(machine, text):
    state = machine.start
    for byte in text.encode():
        state = machine.advance(state, byte)
    return machine.is_accepting(state)


def rewrite(path, change):
    """Let `change(manifest, arrays)` edit a file, and give it a checksum that fits."""
    with open(path, "rb") as file:
        head = container.read_head(file)
        stored = head.arrays | container.read_tables(file, head)
    arrays = {name: array.copy() for name, array in stored.items()}
    manifest = json.loads(arrays.pop("manifest").tobytes())
    change(manifest, arrays)
    path.write_bytes(
        container.pack({"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays})
    )
