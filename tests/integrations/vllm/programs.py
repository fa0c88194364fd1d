"""What the tests ask of each way to run vLLM."""

import dataclasses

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
