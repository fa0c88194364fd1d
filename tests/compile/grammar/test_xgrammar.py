"""XGrammar's dialect of GBNF, against XGrammar's own parser."""

import json
import random
from functools import cache

import pytest
import xgrammar as xgr

from guiderail import DEAD
from tests.compile.marked import (
    EOS,
    TOKENS,
    TOOL_CALL,
    allowed,
    compile_grammar,
    outputs,
    state_after,
)

# Of the special tokens, XGrammar is told only of the last, which is EOS.
ORDINARY = [token for token, text in enumerate(TOKENS) if text]
ASCII = [token for token in ORDINARY if TOKENS[token].isascii() and token]
LETTERS = [token for token in ORDINARY if set(TOKENS[token]) <= set(b'abcA1 "\n')]
# XGrammar also lets a token start in a string and end in an ExcludeToken. These tokens cannot do that.
WHOLE = [token for token in LETTERS if len(TOKENS[token]) == 1]


@cache
def their_compiler():
    texts = [text or b"" for text in TOKENS]
    return xgr.GrammarCompiler(xgr.TokenizerInfo(texts, stop_token_ids=[EOS]), max_threads=1)


def masked(matcher, tokens):
    mask = xgr.allocate_token_bitmask(1, len(TOKENS))
    matcher.fill_next_token_bitmask(mask)
    words = mask[0].tolist()
    return [token for token in tokens if words[token >> 5] >> (token & 31) & 1]


def parsed(matcher, tokens):
    """The tokens that the parser takes. A false lookahead would remove some of them from the mask."""
    for token in tokens:
        if (token != EOS or matcher.is_completed()) and matcher.accept_token(token):
            matcher.rollback(1)
            yield token


def walk_together(text, tokens, *, original=None, walks=6, steps=10):
    """On random walks, both engines take the same of these tokens, and may end at the same places."""
    machine, rng = compile_grammar(text), random.Random(text)
    compiled = their_compiler().compile_grammar(original or xgr.Grammar.from_ebnf(text))
    for _ in range(walks):
        matcher, state, path = xgr.GrammarMatcher(compiled), state_after(machine), []
        for _ in range(steps):
            theirs = (masked if original else parsed)(matcher, [*tokens, EOS])
            ours = [token for token in allowed(machine, state) if token in tokens or token == EOS]
            assert ours == list(theirs), f"{text}\nafter {path}"
            if not (choices := [token for token in ours if token != EOS]):
                break
            longer = [token for token in choices if token > 255]
            path.append(rng.choice(longer if longer and rng.random() < 0.3 else choices))
            matcher.accept_token(path[-1])
            state = machine.advance(state, path[-1])
            assert state != DEAD


class RandomGrammar:
    """Rules use only later rules, or themselves within brackets, so that each derives some text."""

    def __init__(self, seed, by_token):
        self.rng = random.Random(seed)
        self.by_token = by_token

    def text(self):
        names, lines = ["root", "x.1", "y-2"], []
        for index, name in enumerate(names):
            later = [*names[index + 1 :], "z"]
            body = self.expression(later, 2) + self.rng.choice(["", f' | "1" {name} "1"'])
            lookahead = self.rng.choice(["", ' (= "a" z)', " (=[bc])"])
            lines.append(f"{name} ::= {body}{lookahead}")
        return "\n".join([*lines, 'z ::= "c" | "1" [ab]'])

    def expression(self, names, depth):
        rng = self.rng
        if depth == 0 or rng.random() < 0.3:
            plain = rng.choice([json.dumps(self.word()), "[ab]", "[^a]", *names])
            return self.macro(names) if rng.random() < 0.6 else plain
        first, second = (self.expression(names, depth - 1) for _ in range(2))
        count = rng.choice(["?", "*", "+", "{2}", "{1, -1}", "{0,2}"])
        return rng.choice([f"{first} {second}", f"({first} | {second})", f"({first}){count}"])

    def macro(self, names):
        rng = self.rng
        loop = rng.choice(["", "loop_after_dispatch=true, ", "loop_after_dispatch=false, "])
        if self.by_token and rng.random() < 0.6:
            *tags, excluded = rng.sample(WHOLE, rng.randint(2, 3))
            pairs = "".join(f"({tag}, {rng.choice(names)}), " for tag in tags)
            listed = ", ".join(map(str, tags))
            dispatch = f"TokenTagDispatch({pairs}{loop}excludes=({excluded},))"
            return rng.choice([f"Token({listed})", f"ExcludeToken({listed})", dispatch])
        kind = rng.choice(["Regex", "Substring", "TagDispatch"])
        if kind == "Substring":
            return f"Substring({', '.join(json.dumps(self.word()) for _ in range(rng.randrange(6)))})"
        if kind == "Regex":
            atoms = ["a", "b+", ".", r"\w?", r"\s", "[^b]", "(a|bc){1,2}", r"\D", "[A-C]*?"]
            option = rng.choice(["", ', flags=""', ', flags="i"', ', flags="su"'])
            if rng.random() < 0.2:
                atoms, option = ["a", ".", "[^b]*"], ", json_string=true"
            return f"Regex({json.dumps(''.join(rng.choices(atoms, k=2)))}{option})"
        tags = [self.word() for _ in range(rng.randrange(3))]
        pairs = "".join(f'("{tag}", {rng.choice(names)}), ' for tag in tags)
        # An excluded word inside a tag would leave XGrammar in states from which nothing can follow.
        words = [f'"{word}"' for word in [self.word()] if not any(word in tag for tag in tags)]
        return f"TagDispatch({pairs}{loop}excludes=({', '.join(words)}))"

    def word(self):
        return "".join(self.rng.choices("abc", k=self.rng.randint(1, 3)))


@pytest.mark.parametrize("by_token", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_random_grammars(seed, by_token):
    text = RandomGrammar(seed, by_token).text()
    tokens = WHOLE if by_token else LETTERS
    walk_together(text, tokens)
    walk_together(str(xgr.Grammar.from_ebnf(text)), tokens, walks=1)


SCHEMA = {
    "type": "object",
    "properties": {
        "a": {"type": "string", "pattern": "^[a-c]+\\d?$"},
        "b": {"type": "array", "items": {"type": "number", "minimum": -3, "maximum": 12.5}, "minItems": 1},
        "c": {"enum": ["x?", None, 'q"']},
        "d": {"type": "string", "minLength": 1, "maxLength": 3},
        "e": {"type": "string", "format": "date"},
        "f": {"$ref": "#"},
    },
    "required": ["a"],
}
TEXT, YES = {"type": "any_text"}, {"type": "const_string", "value": "yes"}
OPEN, CLOSE = ({"type": "token", "token": token} for token in (TOOL_CALL, TOOL_CALL + 1))


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def from_format(**format):
    return lambda: xgr.Grammar.from_structural_tag({"type": "structural_tag", "format": format})


CALLS = [
    tag("<tool_call>a", {"type": "json_schema", "json_schema": SCHEMA}, "</tool_call>"),
    tag("<f", YES, ">"),
]
PRINTED = {
    "json": xgr.Grammar.builtin_json_grammar,
    "schema": lambda: xgr.Grammar.from_json_schema(SCHEMA),
    "indented": lambda: xgr.Grammar.from_json_schema(SCHEMA, any_whitespace=False, indent=2),
    "regex": lambda: xgr.Grammar.from_regex(r"^(\d{2,}|[^\]a-]\.)+\s?é{0,200}$"),
    "triggers": from_format(
        type="triggered_tags", triggers=["<tool_call>", "<f"], tags=CALLS, excludes=["ab"]
    ),
    "one call": from_format(
        type="triggered_tags", triggers=["<tool_call>", "<f"], tags=CALLS, stop_after_first=True
    ),
    "separated": from_format(type="tags_with_separator", separator=",", tags=CALLS, at_least_one=True),
    "thought": from_format(type="sequence", elements=[tag("<", TEXT, "</tool_call>"), YES]),
    "characters": from_format(**tag("a", TEXT | {"max_chars": 4}, "</tool_call>")),
    "tokens": from_format(**tag(OPEN, {"type": "any_tokens"}, CLOSE)),
    "few tokens": from_format(**tag(OPEN, {"type": "any_tokens", "max_tokens": 3}, CLOSE)),
    "token triggers": from_format(
        type="token_triggered_tags", trigger_tokens=[TOOL_CALL], tags=[tag(OPEN, YES, CLOSE)]
    ),
    "repeat": from_format(type="repeat", min=2, max=-1, content=YES),
    "xml": from_format(type="json_schema", json_schema=SCHEMA, style="qwen_xml"),
    "lark": lambda: xgr.Grammar.from_lark('start: x "b" /[a-c]{2}/i\nx[lazy, capture]: /[a-c]*c/'),
}


@pytest.mark.parametrize("name", PRINTED)
def test_what_xgrammar_prints(name):
    original = PRINTED[name]()
    walk_together(str(original), ASCII, original=original, walks=4, steps=40)


@pytest.mark.parametrize("seed", range(10))
def test_xgrammar_accepts_outputs_under_tight_budgets(seed):
    text = RandomGrammar(seed, False).text()
    compiled = their_compiler().compile_grammar(xgr.Grammar.from_ebnf(text))
    for output in outputs(compile_grammar(text), 3):
        matcher = xgr.GrammarMatcher(compiled)
        assert matcher.accept_string(output.encode())
        assert matcher.accept_token(EOS)
