"""Seeded random texts for the grammars in `languages/`, and for calls to a hundred tools."""

import json
import random

WORDS = """account address amount balance branch budget category city comment country created customer
delivery department discount employee event invoice item label language manager message name order owner
payment price product project quantity rating region report salary score session status supplier ticket
title total value vendor weight""".split()  # noqa: SIM905
VERBS = ["get", "list", "create", "update", "delete"]
PROPERTY_TYPES = [
    {"type": "string"},
    {"type": "integer"},
    {"type": "boolean"},
    {"enum": ["low", "medium", "high"]},
    {"type": "array", "items": {"type": "string"}},
]


def tools():
    """A hundred OpenAI-style definitions."""
    rng = random.Random(0)
    definitions = []
    for name in (f"{verb}_{word}" for word in WORDS[:20] for verb in VERBS):
        properties = {key: rng.choice(PROPERTY_TYPES) for key in rng.sample(WORDS, rng.randint(2, 6))}
        parameters = {"type": "object", "properties": properties, "required": list(properties)[:2]}
        parameters["additionalProperties"] = False
        definitions.append({"type": "function", "function": {"name": name, "parameters": parameters}})
    return definitions


class Writer(random.Random):
    """Each public method writes one piece of a text; `PIECES` says how pieces are joined."""

    def name(self):
        return "_".join(self.sample(WORDS, self.randint(1, 2)))

    def number(self):
        return self.choice([str(self.randrange(1000)), f"{self.uniform(0, 99):.2f}"])

    def phrase(self):
        return " ".join(self.choices(WORDS, k=self.randint(1, 6))).capitalize()

    def some(self, write, separator=", ", most=3):
        return separator.join(write() for _ in range(self.randint(1, most)))

    def pick(self, depth, leaves, branches):
        return self.choice(leaves + branches if depth else leaves)()

    def json_value(self, depth=3):
        def members():
            return {self.name(): self.json_value(depth - 1) for _ in range(self.randint(1, 5))}

        def items():
            return [self.json_value(depth - 1) for _ in range(self.randint(0, 4))]

        leaves = [
            self.phrase,
            self.name,
            lambda: json.loads(self.number()),
            lambda: self.choice([True, None]),
        ]
        return self.pick(depth, leaves, [members, members, items])

    def json(self):
        return json.dumps({self.name(): self.json_value() for _ in range(3)}, indent=2)

    def arithmetic(self, depth=4):
        def inner():
            return self.arithmetic(depth - 1)

        branches = [
            lambda: f"{inner()} {self.choice('+-*/')} {inner()}",
            lambda: f"({inner()} {self.choice('+-')} {inner()})",
            lambda: f"{self.choice(['min', 'max', 'sqrt'])}({self.some(inner)})",
            lambda: f"-{self.name()}^{inner()}",
        ]
        return self.pick(depth, [self.name, self.number], branches)

    def sql_value(self, depth):
        def inner():
            return self.sql_value(depth - 1)

        leaves = [
            self.name,
            self.number,
            lambda: f"{self.name()}.{self.name()}",
            lambda: f"'{self.phrase()}'",
        ]
        branches = [
            lambda: f"{self.choice(['SUM', 'AVG', 'MAX', 'LOWER'])}({inner()})",
            lambda: f"({inner()} {self.choice('+-*/')} {inner()})",
            lambda: f"CASE WHEN {self.sql_test(depth - 1)} THEN {inner()} ELSE {inner()} END",
        ]
        return self.pick(depth, leaves, branches)

    def sql_test(self, depth):
        leaves = [
            lambda: f"{self.name()} {self.choice(['=', '<>', '<', '>='])} {self.sql_value(depth)}",
            lambda: f"{self.name()} BETWEEN {self.number()} AND {self.number()}",
            lambda: f"{self.name()} IS NOT NULL",
            lambda: f"{self.name()} LIKE '%{self.name()}%'",
        ]
        branches = [
            lambda: f"{self.sql_test(depth - 1)} {self.choice(['AND', 'OR'])} {self.sql_test(depth - 1)}",
            lambda: f"{self.name()} IN ({self.sql(depth - 1)})",
        ]
        return self.pick(depth, leaves, branches)

    def sql(self, depth=2):
        columns = self.some(lambda: self.sql_value(depth) + self.choice(["", f" AS {self.name()}"]))
        clauses = [
            f"LEFT JOIN {self.name()} AS {self.name()[0]} ON {self.sql_test(0)}",
            f"WHERE {self.sql_test(depth)}",
            f"GROUP BY {self.some(self.name)} HAVING COUNT(*) > {self.number()}",
            f"ORDER BY {self.name()} DESC LIMIT {self.randrange(100)}",
        ]
        chosen = [clause for clause in clauses if self.random() < 0.6]
        return "\n".join([f"SELECT {columns}", f"FROM {self.name()}", *chosen])

    def python_value(self, depth=2):
        def inner():
            return self.python_value(depth - 1)

        leaves = [self.name, self.name, self.number, lambda: f'"{self.phrase()}"']
        branches = [
            lambda: f"{inner()} {self.choice(['+', '*', '==', '<', 'and', 'or', 'in'])} {inner()}",
            lambda: f"{self.name()}.{self.choice(VERBS)}({self.some(inner)})",
            lambda: f"{self.name()}[{inner()}]",
            lambda: f"[{inner()} for {self.name()} in {self.name()}]",
            lambda: f'{{"{self.name()}": {inner()}}}',
        ]
        return self.pick(depth, leaves, branches)

    def python(self, level=0):
        indent = "    " * level
        if level == 3 or (level and self.random() < 0.7):
            start = self.choice([f"{self.name()} = ", f"{self.name()} += ", "return "])
            return indent + start + self.python_value() + self.choice(["", "", f"  # {self.phrase()}"]) + "\n"
        headers = [f"if {self.python_value()}:", f"for {self.name()} in {self.python_value(1)}:"]
        header = self.choice(headers) if level else f"def {self.name()}({self.some(self.name)}):"
        return f"{indent}{header}\n" + self.some(lambda: self.python(level + 1), "", 4)

    def name_and_arguments(self):
        function = self.choice(_TOOLS)["function"]
        values = {
            "string": self.phrase(),
            "integer": self.randrange(1000),
            "boolean": True,
            "array": WORDS[:2],
        }
        arguments = {
            key: values.get(schema.get("type"), "low")
            for index, (key, schema) in enumerate(function["parameters"]["properties"].items())
            if index < 2 or self.random() < 0.6
        }
        return function["name"], arguments

    def tool_call(self):
        name, arguments = self.name_and_arguments()
        call = json.dumps({"name": name, "arguments": arguments})
        return f"{self.phrase()}, {self.phrase().lower()}.\n<tool_call>\n{call}\n</tool_call>"


_TOOLS = tools()

# For each language: what writes a piece, and what comes before, between and after the pieces.
PIECES = {
    "json": (Writer.json, "[\n", ",\n", "\n]"),
    "arithmetic": (Writer.arithmetic, "", " + ", ""),
    "sql": (Writer.sql, "", ";\n", ";"),
    "python": (Writer.python, "", "", ""),
    "tools": (Writer.tool_call, "", "\n", ""),
}


def text_of(language, seed, is_long_enough):
    write, opening, separator, closing = PIECES[language]
    writer, pieces = Writer(seed), []
    while not pieces or not is_long_enough(separator.join(pieces)):
        pieces.append(write(writer))
    return opening + separator.join(pieces) + closing
