"""Processors beside logits-processor-zoo's.

    python -m benchmarks.processors [--batch 64] [--prompt 4000] [--steps 5]

Both sides run CiteFromPrompt, GenLength and ForceLastPhrase on random logits, with SmolLM2's tokenizer, on
one thread.
"""

import argparse
from time import perf_counter

import torch
from logits_processor_zoo import transformers as zoo
from transformers import AutoTokenizer

import guiderail

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PHRASE = "\n\nReferences:"


def time_zoo(tokenizer, prompts, all_logits):
    processors = [
        zoo.CiteFromPromptLogitsProcessor(tokenizer),
        zoo.GenLengthLogitsProcessor(tokenizer, 0.1),
        zoo.ForceLastPhraseLogitsProcessor(PHRASE, tokenizer, len(prompts)),
    ]
    tokens, seconds = prompts, []
    for logits in all_logits.clone():
        began = perf_counter()
        for processor in processors:
            logits = processor(tokens, logits)
        seconds.append(perf_counter() - began)
        tokens = torch.cat((tokens, logits.argmax(1, keepdim=True)), 1)
    return min(seconds)


def time_guiderail(tokenizer, prompts, all_logits):
    vocabulary = guiderail.Vocabulary.from_tokenizer(tokenizer)
    processors = [
        guiderail.CiteFromPromptLogitsProcessor(tokenizer),
        guiderail.GenLengthLogitsProcessor(tokenizer, 0.1),
        guiderail.ForceLastPhraseLogitsProcessor(PHRASE, tokenizer),
    ]
    machine, runtime = guiderail.Compiler(vocabulary).compile(None, processors), guiderail.Runtime(vocabulary)
    slots, seconds = [runtime.add(machine, prompt, max_tokens=256) for prompt in prompts], []
    for logits in all_logits.clone():
        began = perf_counter()
        runtime.apply(logits, slots)
        applied = perf_counter()
        tokens = logits.argmax(1)
        resumed = perf_counter()
        runtime.advance(slots, tokens)
        seconds.append(perf_counter() - resumed + applied - began)
    return min(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--prompt", type=int, default=4000, help="tokens in each prompt")
    parser.add_argument("--steps", type=int, default=5, help="the fastest counts, on both sides")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    prompts = torch.randint(len(tokenizer), (args.batch, args.prompt))
    logits = torch.randn(args.steps, args.batch, len(tokenizer))
    theirs, ours = time_zoo(tokenizer, prompts, logits), time_guiderail(tokenizer, prompts, logits)
    print(f"step: zoo {theirs * 1e3:.2f} ms, guiderail {ours * 1e3:.2f} ms, {theirs / ours:.0f}x")


if __name__ == "__main__":
    main()
