"""The batches that `gpu_step` checks and times. They need no data, and no package but torch and numba."""

import random
import string
from dataclasses import dataclass
from importlib.util import find_spec

import torch

import guiderail
from benchmarks.forms import WORDS, forms
from guiderail import Compiler, GuidedDecodingParams, Runtime, Vocabulary
from guiderail.compile.machine import compiled_of

KINDS = ("in a text", "at EOS", "near budget", "processors")


def large_vocabulary():
    """Llama 3's if the packages that give it are installed, or else a made-up one of the same size."""
    if find_spec("llama_models") and find_spec("tiktoken"):
        from tests.vocabularies import llama3_vocabulary

        return "Llama 3's vocabulary", llama3_vocabulary()
    return "a made-up vocabulary", made_up_vocabulary(128_256)


def made_up_vocabulary(size):
    choose = random.Random(0)
    texts = dict.fromkeys(bytes([byte]) for byte in range(256))
    texts |= dict.fromkeys((lead + word).encode() for word in WORDS for lead in ("", " ", "_"))
    texts |= dict.fromkeys([b'{"', b'":', b' "', b'",', b'"}', b'"]', b"},", b"],", b" true"])
    while len(texts) < size - 1:
        letters = string.ascii_lowercase if choose.random() < 0.97 else string.punctuation + " \n"
        texts[
            (choose.choice(("", " ")) + "".join(choose.choices(letters, k=choose.randint(2, 9)))).encode()
        ] = None
    return Vocabulary([*texts, None], [size - 1])


def longest_matches(text, ids, steps, end):
    tokens = []
    while text and len(tokens) < steps:
        piece = next(text[:length] for length in range(16, 0, -1) if text[:length] in ids)
        tokens.append(ids[piece])
        text = text[len(piece) :]
    return tokens + [end] * (steps - len(tokens))


@dataclass
class Workload:
    """A batch of sequences. Each row has a machine, a prompt, a budget, and the tokens that it likes best."""

    machines: list
    prompts: list
    budgets: list
    wishes: torch.Tensor  # [steps, rows]
    first_token: int | None = None  # committed before the first step

    def start(self, device, **options):
        runtime = Runtime(self.machines[0].vocabulary, device, **options)
        slots = list(map(runtime.add, self.machines, self.prompts, self.budgets))
        if self.first_token is not None:
            runtime.advance(slots, [self.first_token] * len(slots))
        return runtime, slots


def make_workload(kind, compiler: Compiler, batch, steps):
    vocabulary, end = compiler.vocabulary, compiler.vocabulary.eos_token_ids[0]
    ids = {text: id for id, text in enumerate(vocabulary.tokens) if text}
    cases = forms(min(batch, 64))
    cases = [cases[row % len(cases)] for row in range(batch)]
    guides = [GuidedDecodingParams(json=case["spec"]) for case in cases]
    texts = [longest_matches(case["accept"][0].encode(), ids, steps, end) for case in cases]
    work = Workload([*map(compiler.compile, guides)], [()] * batch, [4096] * batch, torch.tensor(texts).T)
    if kind == "at EOS":
        work.first_token = end
    elif kind == "near budget":  # the spare tokens run out at different steps in different rows
        work.budgets = [compiled_of(one).least_max_tokens + row % 4 for row, one in enumerate(work.machines)]
    elif kind == "processors":  # every other row has a schema too; the rest want to end half way
        soft = [
            guiderail.CiteFromPromptLogitsProcessor(None, 0.5, conditional_boost_factor=1.0),
            guiderail.GenLengthLogitsProcessor(None, 1.25, p=1),
        ]
        free = compiler.compile(
            None, [*soft, guiderail.ForceLastPhraseLogitsProcessor(" notes: title", None)]
        )
        work.machines = [
            compiler.compile(guide, soft) if row % 2 else free for row, guide in enumerate(guides)
        ]
        choose = random.Random(0)
        work.prompts = [choose.choices(range(vocabulary.size), k=min(1000, vocabulary.size)) for _ in cases]
        work.wishes[steps // 2, ::2] = end
    return work
