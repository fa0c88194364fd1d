"""A small vocabulary in which every model's markers are tokens, and random outputs that are full of them."""

import random
from functools import cache

import numpy as np

from guiderail import Compiler, ConstraintError, Runtime, Vocabulary

PIECES = """
    ab ba <parameter <parameter= </parameter> </ parameter> </function> <function= <invoke </invoke> name="
    <tool_call> </tool_call> <arg_key> </arg_key> <arg_value> </arg_value> <cofl:value </cofl:value> "> ",
    <| |> null true false 1 05 e308 9e308 -1 [] {} "} \\n \\" é 東
"""
SPECIAL = """
    ｜DSML｜ ]<]minimax[>[ <|open|> <|close|> <|sep|> <|"|> <|tool_call> <tool_call|> <|tool_call_begin|>
    <|tool_call_end|> <|channel|> <|constrain|> <|message|> <|start|> <|end|> <|call|> <|eos|>
"""
TEXTS = [*(bytes([byte]) for byte in range(256)), b"\n\n", b">\n", *map(str.encode, PIECES.split())]
IDS = {name: len(TEXTS) + index for index, name in enumerate(SPECIAL.split())}


@cache
def compiler():
    tokens = TEXTS + [None] * len(IDS)
    return Compiler(Vocabulary(tokens, eos_token_ids=[IDS["<|eos|>"]], special_tokens=IDS))


def accepts(machine, text, *, spelled=False):
    """Special tokens' names are fed as those tokens, unless they are to be `spelled`."""
    state = machine.start
    while text:
        name = next((name for name in IDS if text.startswith(name) and not spelled), text[0])
        for token in [IDS[name]] if name in IDS else name.encode():
            state = machine.advance(state, token)
        text = text[len(name) :]
    return machine.is_accepting(state)


def walks(machine, count, spare=(0, 10, 60, 250), **options):
    """The tokens of random outputs, which must finish within budgets that are tight to roomy."""
    import torch

    vocabulary, rng = machine.vocabulary, random.Random(0)
    runtime, least = Runtime(vocabulary), 1
    while True:
        try:
            runtime.remove(runtime.add(machine, max_tokens=least))
            break
        except ConstraintError:
            least += 1
    weights = np.array(
        [30 if not text or len(text) > 1 else 4 if text < b"\x80" else 0.1 for text in vocabulary.tokens]
    )
    for index in range(count):
        budget = least + spare[index % len(spare)]
        slot, tokens = runtime.add(machine, max_tokens=budget, **options), []
        while not tokens or tokens[-1] not in vocabulary.eos_token_ids:
            logits = torch.zeros(1, vocabulary.size)
            runtime.apply(logits, [slot])
            choices = np.flatnonzero(logits[0].numpy() == 0)
            assert len(choices), f"dead end after {text_of(vocabulary, tokens)!r}"
            tokens.append(int(rng.choices(choices, cum_weights=weights[choices].cumsum())[0]))
            runtime.advance([slot], tokens[-1:])
            assert len(tokens) <= budget
        runtime.remove(slot)
        yield tokens[:-1]


def text_of(vocabulary, tokens):
    names = {token: name.encode() for name, token in vocabulary.special_tokens.items()}
    return b"".join(vocabulary.tokens[token] or names[token] for token in tokens).decode(errors="replace")
