"""Compiles schemas over a small vocabulary, and judges texts with `jsonschema` as the oracle."""

import json
import random
from fractions import Fraction
from functools import cache

import jsonschema
import numpy as np
import referencing

from guiderail import Compiler, GuidedDecodingParams, Vocabulary

# Every byte, then tokens that run across JSON's punctuation, then EOS.
TOKENS = [bytes([byte]) for byte in range(256)]
TOKENS += [
    b'{"',
    b'":',
    b'":"',
    b'",',
    b'","',
    b'"}',
    b'"]',
    b'a"',
    b'a":',
    b'b",',
    b"],",
    b"}}",
    b"1,",
    b"null",
]
EOS = len(TOKENS)
_FAVOURED = [token for token, text in enumerate(TOKENS) if len(text) > 1 or text in b'abc012",:[]{}']


@cache
def vocabulary():
    return Vocabulary([*TOKENS, None], eos_token_ids=[EOS])


@cache
def _compiler():
    return Compiler(vocabulary())


def compile_schema(schema, **options):
    return _compiler().compile(GuidedDecodingParams(json=schema, **options))


def allowed(machine, state):
    mask = np.zeros(EOS // 32 + 1, np.int32)
    machine.fill_bitmask(state, mask)
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")).tolist()


def state_after(machine, text):
    state = machine.start
    for byte in text.encode():
        state = machine.advance(state, byte)
    return state


def accepts(machine, text):
    return machine.is_accepting(state_after(machine, text))


def can_begin(machine, text):
    return bool(allowed(machine, state_after(machine, text)))


def check(schema, accept=(), reject=(), **options):
    """A string is JSON text, and anything else is a value to write as such."""
    machine = compile_schema(schema, **options)
    for expected, examples in ((True, accept), (False, reject)):
        for example in examples:
            text = example if isinstance(example, str) else json.dumps(example, ensure_ascii=False)
            assert accepts(machine, text) == expected, (
                f"{text} should be {'accepted' if expected else 'rejected'}"
            )
    return machine


def exact(text):
    """Parse JSON without rounding."""

    def number(digits):
        value = Fraction(digits)
        return int(value) if value.denominator == 1 else value

    return json.loads(text, parse_float=number)


def oracle(schema):
    """A function that tells whether a JSON text is valid. Formats are not judged."""
    schema = exact(json.dumps(schema))
    draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    validator = draft(schema, registry=referencing.Registry())
    return lambda text: validator.is_valid(exact(text))


def walks(machine, count, spare=(0, 4, 30)):
    """Random outputs under tight budgets, which must never meet a dead end nor run over."""
    import torch

    from guiderail import ConstraintError, Runtime

    runtime, rng = Runtime(vocabulary()), random.Random(0)
    least = 2
    while True:
        try:
            runtime.remove(runtime.add(machine, max_tokens=least))
            break
        except ConstraintError:
            least += 1 + least // 50
    for index in range(count):
        budget = least + spare[index % len(spare)]
        slot, text = runtime.add(machine, max_tokens=budget), b""
        for _ in range(budget):
            logits = torch.zeros(1, EOS + 1)
            runtime.apply(logits, [slot])
            choices = np.flatnonzero(logits[0].numpy() == 0).tolist()
            assert choices, f"dead end after {text}"
            favoured = sorted(set(choices).intersection(_FAVOURED))
            token = rng.choice(favoured if favoured and rng.random() < 0.9 else choices)
            if token == EOS:
                break
            text += TOKENS[token]
            runtime.advance([slot], [token])
        assert token == EOS, f"{text} did not finish in {budget} tokens"
        runtime.remove(slot)
        yield text.decode()


def check_walks(schema, count=30, **options):
    is_valid = oracle(schema)
    texts = list(walks(compile_schema(schema, **options), count))
    assert [text for text in texts if not is_valid(text)] == []
    return texts
