"""Seeded random constraints of the kinds that make steps costly: nested counts, overlaps, sets, ambiguity."""

import json
import random

from benchmarks.texts import WORDS

# Each class as a regex, and in GBNF.
WIDE = [
    (".", "[^\\n]"),
    (r"\w", "[a-zA-Z0-9_]"),
    (r"[^.]", "[^.]"),
    ("[a-zA-Z ]", "[a-zA-Z ]"),
    (r"\S", "[^ \\n]"),
]
NARROW = [("[a-z]", "[a-z]"), (r"\d", "[0-9]"), (r"\s", "[ \\n]"), ("[A-Z]", "[A-Z]")]
MARKS = [" ", "\n", ". ", ", ", "-", "e", "the"]


class Generator(random.Random):
    def constraint(self):
        kind = self.choice(["regex", "grammar", "json"])
        if kind == "regex":
            return {"regex": self.expression(self.randint(1, 3))}
        if kind == "grammar":
            names = ["root", "a", "b"][: self.randint(1, 3)]
            rules = [f"{name} ::= {self.expression(2, names)} | {self.expression(1, [])}" for name in names]
            return {"grammar": "\n".join(rules)}
        return {"json": self.container(self.randint(1, 3)), "key_order": self.choice(["schema", "any"])}

    def count(self):
        least, more = self.choice([0, 1, 1, 1, 3, 10, 50]), self.choice([0, 2, 5, 20, 80, 300])
        return self.choice(["", "?", "+", "*", *[f"{{{least},{max(least + more, 1)}}}"] * 4])

    def expression(self, depth, rules=None):
        """A regex, or with `rules` a GBNF expression that may call them."""
        space = "" if rules is None else " "
        return space.join(self.factor(depth, rules) for _ in range(self.randint(1, 3)))

    def factor(self, depth, rules):
        roll = self.random()
        if rules and roll < 0.2:
            return self.choice(["{}", '"(" {} ")"', '"(" {} ")"']).format(self.choice(rules))
        if depth > 1 and roll < 0.65:
            branches = [self.expression(depth - 1, rules) for _ in range(self.choice([1, 1, 2]))]
            return f"({'|'.join(branches)}){self.count()}"
        if roll > 0.8:
            mark = self.choice(MARKS)
            escaped = mark.replace(".", r"\.").replace("\n", r"\n")
            return (f"({escaped})" if rules is None else json.dumps(mark)) + self.choice(["", "?"])
        return self.choice(WIDE * 2 + NARROW)[rules is not None] + self.count()

    def keys(self):
        return [
            f"{word}_{i}" for i, word in enumerate(self.choices(WORDS, k=self.choice([1, 3, 10, 60, 300])))
        ]

    def scalar(self):
        pattern = self.choice(["^{}$", "^{}$", "{}"]).format(self.expression(self.randint(1, 2)))
        return self.choice(
            [
                {"type": self.choice(["string", "integer", "number", "boolean", ["string", "null"]])},
                {
                    "type": "string",
                    "minLength": self.choice([0, 5, 200]),
                    "maxLength": self.choice([200, 5000]),
                },
                {"type": "string", "format": self.choice(["date", "uuid", "email", "uri"])},
                {"type": "string", "pattern": pattern},
                {"type": "integer", "minimum": 1, "maximum": self.choice([9, 500, 10**6])},
                {"enum": self.keys()},
                {},
            ]
        )

    def value(self, depth):
        if depth and self.random() < 0.15:
            return {"anyOf": [self.value(depth - 1), self.value(depth - 1)]}
        return self.container(depth) if depth and self.random() < 0.6 else self.scalar()

    def container(self, depth):
        if self.random() < 0.55:
            schema = {"type": "array", "items": self.value(depth - 1), "uniqueItems": self.random() < 0.7}
            options = {"minItems": self.choice([1, 5, 100]), "maxItems": self.choice([100, 1000])}
            options |= {"prefixItems": [self.scalar()], "contains": self.scalar()}
        else:
            values, keys = (
                [self.value(depth - 1) for _ in range(3)],
                self.keys() if self.random() < 0.7 else [],
            )
            schema = {"type": "object", "properties": {key: self.choice(values) for key in keys}}
            schema["additionalProperties"] = self.choice([False, True, values[0]]) if keys else values[0]
            options = {"required": keys[:: self.choice([1, 3])], "minProperties": self.choice([1, 2, 20])}
        return schema | {name: option for name, option in options.items() if self.random() < 0.2}
