"""Tiny random models, and plain ways to run a model that the engine is compared with."""

import torch
import transformers

EOS = 2  # SmolLM2's <|im_end|>, which is its padding too
SMOLLM_WIDTH = 49152
PERSON = {
    "type": "object",
    "properties": {"full_name": {"type": "string"}, "age_in_years": {"type": "integer"}},
    "required": ["full_name", "age_in_years"],
    "additionalProperties": False,
}


def tiny_model(architecture="llama", seed=0, **settings):
    """Weights this large make every token depend on its whole context, so a wrong cache shows."""
    defaults = {
        "vocab_size": SMOLLM_WIDTH,
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "max_position_embeddings": 256,
        "initializer_range": 0.5,
        "bos_token_id": 1,
        "eos_token_id": EOS,
        "pad_token_id": EOS,
    }
    config = transformers.AutoConfig.for_model(architecture, **defaults | settings)
    torch.manual_seed(seed)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def greedy(model, prompt_ids, max_tokens, **options):
    """The new tokens of transformers' own `generate`, for one prompt."""
    input_ids = torch.tensor([prompt_ids])
    output = model.generate(
        input_ids, attention_mask=torch.ones_like(input_ids), max_new_tokens=max_tokens, **options
    )
    return output[0, len(prompt_ids) :].tolist()


@torch.no_grad()
def logprobs_after(model, prompt_ids, token_ids):
    """The log-probabilities from which each token was chosen, in one pass with no cache or padding."""
    logits = model(torch.tensor([prompt_ids + token_ids]), use_cache=False).logits[0]
    return logits[len(prompt_ids) - 1 : -1].log_softmax(1)


def total_logprob(model, prompt_ids, token_ids):
    rows = logprobs_after(model, prompt_ids, token_ids)
    return sum(float(row[token]) for row, token in zip(rows, token_ids, strict=True))


def scripted(tokenizer, *pieces):
    """A user's processor that makes the model want these tokens, and after them EOS."""
    script = [token for piece in pieces for token in tokenizer.encode(piece)]

    def prefer(token_ids, logits):
        logits[script[len(token_ids)] if len(token_ids) < len(script) else EOS] += 1000
        return logits

    return prefer
