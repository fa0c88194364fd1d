"""A small vocabulary with marker tokens, and ways to try texts and random outputs on its machines."""

import random
from functools import cache

import numpy as np

from guiderail import Compiler, ConstraintError, GuidedDecodingParams, Vocabulary
from tests import oracle

PIECES = [b"ab", b"ba", b"aab", b"cc", b"a b", b" a", b"(a", b"))", b"1+", b"><", b'"}', b"}\n", b"</", b"<f"]
ADDED = [b"<tool_call>", b"</tool_call>"]  # plain tokens with bytes
SPECIAL = ["<think>", "</think>", "<|call|>", "<|pad|>", "<|eos|>"]
TOKENS = [*(bytes([byte]) for byte in range(256)), *PIECES, *ADDED, *(None for _ in SPECIAL)]
IDS = {name: len(TOKENS) - len(SPECIAL) + index for index, name in enumerate(SPECIAL)}
THINK, END_THINK, CALL, PAD, EOS = IDS.values()
TOOL_CALL, END_TOOL_CALL = map(TOKENS.index, ADDED)
NAMES = {token: name.encode() for name, token in IDS.items()}


@cache
def compiler():
    return Compiler(Vocabulary(TOKENS, eos_token_ids=[EOS], special_tokens=IDS))


def compile_grammar(grammar):
    return compiler().compile(GuidedDecodingParams(grammar=grammar))


def compile_format(format, **options):
    tag = {"type": "structural_tag", "format": format}
    return compiler().compile(GuidedDecodingParams(structural_tag=tag, **options))


def allowed(machine, state):
    return sorted(oracle.allowed_tokens(machine, state))


def state_after(machine, *parts):
    """Each part is a token id, or a text to feed byte by byte."""
    tokens = [token for part in parts for token in (part.encode() if isinstance(part, str) else [part])]
    return oracle.state_after(machine, tokens)


def accepts(machine, *parts):
    return machine.is_accepting(state_after(machine, *parts))


def check(machine, accept=(), reject=()):
    """An example is a text, or a tuple of parts for `state_after`."""
    examples = [*accept, *reject]
    accepted = [item for item in examples if accepts(machine, *(item if type(item) is tuple else [item]))]
    assert accepted == list(accept)


def outputs(machine, count, spare=(0, 3, 20)):
    """Random outputs under tight budgets, each of which must finish in time."""
    import torch

    from guiderail import Runtime

    runtime, rng = Runtime(machine.vocabulary), random.Random(0)
    least = 1
    while True:
        try:
            runtime.remove(runtime.add(machine, max_tokens=least))
            break
        except ConstraintError:
            least += 1
    for index in range(count):
        budget = least + spare[index % len(spare)]
        slot, tokens = runtime.add(machine, max_tokens=budget), []
        while EOS not in tokens:
            logits = torch.zeros(1, len(TOKENS))
            runtime.apply(logits, [slot])
            choices = np.flatnonzero(logits[0].numpy() == 0).tolist()
            assert choices, f"dead end after {tokens}"
            longer = [token for token in choices if 255 < token != EOS]
            tokens.append(rng.choice(longer if longer and rng.random() < 0.4 else choices))
            runtime.advance([slot], tokens[-1:])
            assert len(tokens) <= budget
        runtime.remove(slot)
        yield b"".join(TOKENS[token] or NAMES[token] for token in tokens[:-1]).decode()
