"""What the tests ask of each way to run vLLM."""

import dataclasses
import json
from pathlib import Path

from transformers import AutoConfig, AutoTokenizer

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
    "required": ["name", "age"],
    "additionalProperties": False,
}
ESSAY = {
    "type": "object",
    "properties": {"essay": {"type": "string", "minLength": 20}},
    "required": ["essay"],
    "additionalProperties": False,
}
SUMS = 'root ::= [1-9] " + " [1-9] " = " [0-9] [0-9]?'
# 26 tokens. With blocks of 32, every output needs a second block at its seventh token.
COUNTING = "Count: 1, 2, 3, 4, 1, 2, 3, 4,"


def stepwise(params):
    """The embedded engine writes forced text without asking the model, unless a callable is watching."""

    def watch(token_ids, logits):
        return logits

    return dataclasses.replace(params, logits_processors=[*(params.logits_processors or ()), watch])


def reasoning_tokenizer(folder):
    """SmolLM2's, with Qwen's markers in the place of four unused special tokens. Returns the folder."""
    AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(folder)
    AutoConfig.from_pretrained(SMOLLM).save_pretrained(folder)  # vLLM looks for it there too
    markers = {
        "<repo_name>": "<think>",
        "<reponame>": "</think>",
        "<file_sep>": "<tool_call>",
        "<filename>": "</tool_call>",
    }
    file = Path(folder, "tokenizer.json")
    text = file.read_text()
    for old, new in markers.items():
        text = text.replace(f'"{old}"', f'"{new}"')
    pipeline = json.loads(text)
    for token in pipeline["added_tokens"]:
        token["special"] &= token["content"] not in markers.values()
    file.write_text(json.dumps(pipeline))
    with Path(folder, "chat_template.jinja").open("a") as template:
        template.write("{% if thinking %}<think>{% endif %}")
    return str(folder)
