"""Made-up schemas like those of tool calls, each with a valid text, for benchmarks that need no data."""

import json
import random

WORDS = "account amount author city colour date email index label name notes order price status title".split()  # noqa: SIM905


def forms(count):
    """Cases, as `load_cases` gives them."""
    choose = random.Random(0)
    return [_form(number, choose) for number in range(count)]


def _form(number, choose):
    keys = [f"{word}_{choose.choice(WORDS)}" for word in choose.sample(WORDS, 10)]
    fields = {key: _field(choose) for key in keys}
    properties = {key: schema for key, (schema, _) in fields.items()}
    schema = {"type": "object", "properties": properties, "required": keys[:6]}
    text = json.dumps({key: value for key, (_, value) in fields.items()})
    return {"id": f"form {number}", "kind": "json", "spec": schema, "accept": [text], "reject": []}


def _field(choose):
    words = choose.sample(WORDS, 6)
    return choose.choice(
        [
            ({"type": "string"}, " ".join(words)),
            ({"type": "string", "maxLength": 500}, " ".join(words)),
            ({"type": "integer"}, choose.randrange(10**6)),
            ({"type": "boolean"}, True),
            ({"enum": words}, words[0]),
            ({"type": "array", "items": {"type": "string"}}, words[:3]),
            ({"type": "object"}, {words[0]: [1, words[1]]}),
        ]
    )
