"""An extraction job on the embedded engine, with drafts and without.

    python -m benchmarks.extraction [--batches 1 64] [--prompts 20] [--with-example] [--model NAME]

The prompts are those of `benchmarks.fidelity`, which take turns among three types. For each batch size, two
new engines on one model take each batch in turn, so drafts start with nothing learnt. Decoding is greedy, in
float32, on one thread. Times are CPU time, and include reading the prompts. The exit status is 1 if any text
differs.
"""

import argparse
import sys
from collections import Counter
from time import process_time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.fidelity.records import cases
from guiderail import LLM, GuidedDecodingParams, SamplingParams

METRICS = ("generated_tokens", "model_calls", "draft_tokens", "accepted_draft_tokens")


class Side:
    def __init__(self, model, tokenizer, batch, max_draft_tokens):
        self.llm = LLM(model, tokenizer=tokenizer, max_num_seqs=batch, max_draft_tokens=max_draft_tokens)
        self.texts, self.totals = [], Counter()
        # Loads the kernels. It teaches the drafts nothing about JSON.
        warm_up = SamplingParams(temperature=0, guided_decoding=GuidedDecodingParams(regex="[ab]{2}-[cd]"))
        self.llm.generate("Hi", warm_up, use_tqdm=False)

    def run(self, chats, params):
        began = process_time()
        results = self.llm.chat(chats, params, use_tqdm=False)
        self.totals["seconds"] += process_time() - began
        for result in results:
            self.texts.append(result.outputs[0].text)
            self.totals.update({name: getattr(result.metrics, name) for name in METRICS})


def compare(model, tokenizer, batch, count, with_example):
    """Print a row of the table, and return whether the texts are the same."""
    sides = [Side(model, tokenizer, batch, most) for most in (0, 8)]
    job = cases(count, seed=0)
    for turn, first in enumerate(range(0, count, batch)):
        group = job[first : first + batch]
        chats = [case.chat(with_example=with_example) for case in group]
        guides = [GuidedDecodingParams.from_type(case.type) for case in group]
        params = [SamplingParams(temperature=0, max_tokens=96, guided_decoding=guide) for guide in guides]
        for side in sides[:: -1 if turn % 2 else 1]:
            side.run(chats, params)
    off, on = (side.totals for side in sides)
    same = sum(one == other for one, other in zip(*(side.texts for side in sides), strict=True))
    print(
        f"| {batch} | {same} of {count} | {on['generated_tokens']} "
        f"| {off['model_calls']} to {on['model_calls']} ({off['model_calls'] / on['model_calls']:.2f}x) "
        f"| {off['seconds']:.1f} to {on['seconds']:.1f} ({off['seconds'] / on['seconds']:.2f}x) "
        f"| {on['accepted_draft_tokens']} of {on['draft_tokens']} |",
        flush=True,
    )
    return same == count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 64])
    parser.add_argument("--prompts", type=int, default=20, help="or one batch, if that is more")
    parser.add_argument("--with-example", action="store_true", help="show the model a record in each prompt")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    args = parser.parse_args()
    torch.set_num_threads(1)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    print(
        "| Batch | Same texts | Tokens | Model calls | Seconds | Drafts accepted |",
        "|" + " --- |" * 6,
        sep="\n",
    )
    are_same = [
        compare(model, tokenizer, size, max(size, args.prompts), args.with_example) for size in args.batches
    ]
    sys.exit(0 if all(are_same) else 1)


if __name__ == "__main__":
    main()
