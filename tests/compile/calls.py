"""A small vocabulary in which every model's markers are tokens, and random outputs that are full of them."""

import json
import random
from functools import cache

import numpy as np

from guiderail import Compiler, ConstraintError, Runtime, Vocabulary
from guiderail.compile.structural_tag.calls import INDEX, MODELS, NAME
from tests.compile.structural_tag.readers import written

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
# Where XGrammar's tag starts a little earlier in the turn than ours.
LEADS = {"minimax": "\n</think>\n\n\n\n\n"} | dict.fromkeys(
    ["deepseek_v3_2", "deepseek_v4", "deepseek_v4_1"], "\n\n"
)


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


def natural(model, *arguments, names=None):
    """Calls of the tools with these names, or else of "f_2", as the model's chat template writes them."""
    calls, texts = MODELS[model], []
    for index, value in enumerate(arguments):
        name = names[index] if names else "f_2"
        begin = calls.begins[model == "harmony"].replace(
            NAME, f'"{name}"' if calls.has_quoted_name() else name
        )
        body = json.dumps(value, ensure_ascii=False) if calls.style == "json" else written(calls.style, value)
        body = body.replace("\n", "") if model in ("mimo", "kimi_k3") else body
        texts.append(begin.replace(INDEX, str(index)) + body + calls.end)
    before, after = calls.section or ("", "")
    return calls.text_end + before + calls.separator.join(texts) + after + calls.message_end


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
