"""XGrammar's macros and attributes, in cases that random grammars do not reach."""

import json
import random

import numpy as np
import pytest

from guiderail import Compiler, ConstraintError, GuidedDecodingParams
from guiderail.compile.grammar.substrings import split_words
from tests.compile.marked import CALL, EOS, TOKENS, check, compile_grammar, outputs
from tests.vocabularies import llama3_encoding, llama3_vocabulary

AB = TOKENS.index(b"ab")


@pytest.mark.parametrize(
    ("grammar", "accept", "reject"),
    [
        ('root ::= key "=" [0-9]+\nkey ::= [a-z]+ (= "=")', ["size=4"], ["size"]),
        ('root ::= "a" (= "b")', ["a"], ["ab"]),
        (r'root ::= Regex("\\s\\w")', ["\u3000a"], [" é", "\x1ca"]),
        ('root ::= Regex("é[a-c]", flags="i")', ["éB"], ["Éb"]),
        ('root ::= Regex("[[:a]&&")', ["[&&", "a&&"], ["b&&"]),
        ('root ::= Regex("(?!a).")', ["b", "\n"], ["a"]),
        ('root ::= Regex("\\"|a", json_string=true)', ["a"], ['"']),
        ('root ::= Substring("é", "\\n", # note\n "🦊 b",) "."', ["é\n.", "🦊 b.", "."], ["🦊.", "é🦊 b."]),
        ('root ::= TagDispatch(("é!", x))\nx ::= "1"', ["éé!1é", "è!"], ["é!", "é!2"]),
        ('root ::= TagDispatch(("<|call|>", x))\nx ::= "1"', [("a", CALL, "1"), "<|call|>1"], [(CALL, "2")]),
        ('root ::= Token ("a") Regex\nToken ::= "t"\nRegex ::= "r"', ["tar"], ["a"]),
        ('root ::= a.a* a.b\na ::= "a"\na.b ::= "c"', ["axc", "axaac"], ["ac"]),
        ('root ::= x[ab]\nx[capture="n", max_chars=3] ::= "é"+ | "abcd"', ["éééa"], ["ééééa", "abcda"]),
        ('root ::= x "!"\nx[lazy] ::= [a-z]* "b"', ["aab!"], ["abb!"]),
        ('root ::= x "!"\nx[max_tokens=2] ::= [a-z]*', [(AB, AB, "!"), "!"], ["aba!"]),
        ('root ::= x "!"\nx[max_tokens=2, max_chars=3] ::= [a-z]*', [(AB, "a!")], [(AB, AB, "!"), "aba!"]),
        ("root[max_tokens=2] ::= ExcludeToken(97)*", [(AB, AB), ""], ["bbb", "a"]),
    ],
)
def test_meaning(grammar, accept, reject):
    check(compile_grammar(grammar), accept, reject)


def test_free_text_under_max_tokens_finishes():
    machine = compile_grammar('root ::= x "ab"\nx[max_tokens=3] ::= TagDispatch(excludes=("ab",))')
    assert all(text.index("ab") == len(text) - 2 for text in outputs(machine, 6))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('("a" (= "b"))', r"column 15: a lookahead `\(= ...\)` can stand only at the end"),
        ('"a" (= "b") "c"', "column 14: a lookahead"),
        ('"a" (= b)', "column 17: 'b' is not defined"),
        ('Regex("a", "b")', "line 1, column 10: Regex: it takes one pattern, not 2"),
        ("Regex(1)", "the pattern must be a string, not a whole number"),
        ('Regex("a(")', "column 10: Regex: regex, column 2: this \\( is never closed"),
        ('Regex("a", flags="x")', "the flag 'x' is not one of"),
        ('Regex("a", json=true)', "no argument named 'json'; it has flags and json_string"),
        ('Regex("a"', "column 15: this bracket is never closed"),
        ('Regex("a" "b")', "column 20: .* separated by commas"),
        ("Regex([a])", "column 16: an argument is a string"),
        ("Substring(root)", "a chunk must be a string, not a rule"),
        ("Token()", "at least one token id"),
        ("Token(true)", "must be a whole number, not true or false"),
        ("ExcludeToken(-1)", "there is no token -1"),
        ('TagDispatch("a")', "must be a pair"),
        ('TagDispatch(("", root))', "a tag must not be empty"),
        ('TagDispatch(("a", nope))', "column 28: 'nope' is not defined"),
        ('TagDispatch(("ab", root), excludes=("a",))', "'ab' starts with an excluded word"),
        ('TagDispatch(excludes="a")', "excludes must be a tuple"),
        ("TokenTagDispatch((1, root), excludes=(1,))", "token 1 is both"),
        ('x\nx[temperature=0.5] ::= "a"', "line 2, column 2: .* temperature is not supported"),
        ('x\nx[max_chars] ::= "a"', "max_chars must be a whole number"),
        ('x\nx[lazy lazy] ::= "a"', "line 2, column 3: an attribute is written"),
        ('x\nx[max_chars=1] ::= "ab"', "no text within max_chars=1"),
        ('x\nx[max_chars=9] ::= "(" x? ")"', "max_chars is supported only on a rule with no nesting"),
        ('x\nx[max_tokens=9] ::= [a-z]* "."', "max_tokens is supported only on free text"),
        ('x\nx[lazy] ::= "a" <|eos|>', "with an end-of-sequence token"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(ConstraintError, match=message):
        compile_grammar(f"root ::= {body}")


@pytest.mark.filterwarnings("error")  # a narrowed mask warns
@pytest.mark.parametrize(("split", "count"), [(list, ""), (split_words, "{1,3}")])
def test_a_quote_from_a_long_text(split, count):
    rng, encoding, vocabulary = random.Random(0), llama3_encoding(), llama3_vocabulary()
    text = encoding.decode([rng.randrange(300, 30_000) for _ in range(16_000)])[:100_000]
    chunks = split(text)
    grammar = f'root ::= (Substring({json.dumps(chunks)[1:-1]}) "\\n"){count}'
    machine = Compiler(vocabulary).compile(GuidedDecodingParams(grammar=grammar))
    state, row = machine.start, np.empty((vocabulary.size + 31) // 32, np.int32)
    for token in encoding.encode("".join(chunks[-300:-100]) + "\n"):
        machine.fill_bitmask(state, row)
        assert row[token >> 5] >> (token & 31) & 1
        state = machine.advance(state, token)
    assert machine.is_accepting(state)


def test_a_shorthand_class_in_a_regex_takes_two_backslashes():
    with pytest.raises(ConstraintError, match=r"column 17: \\d is not a valid .* each backslash twice"):
        compile_grammar(r'root ::= Regex("\d+")')
    check(compile_grammar(r'root ::= Regex("\\d+")'), ["12"], ["d"])


def test_an_attribute_may_be_given_true_or_false():
    check(compile_grammar('root ::= x\nx[lazy=true] ::= "a"+'), ["a"], ["aa"])
    check(compile_grammar('root ::= x\nx[lazy=false] ::= "a"+'), ["a", "aa"])


@pytest.mark.parametrize(
    ("use", "rule"),
    [(f'("a" | <[{EOS}]>)?', ""), ("r{0}", "r{0}[max_chars=3] ::= [a-z]*\n"), ("r.{0}", 'r.{0} ::= "a"?\n')],
    ids=["endings", "attributes", "dotted names"],
)
def test_long_grammars_compile(use, rule):
    """Each of these once took quadratic time."""
    uses, rules = (" ".join(map(part.format, range(3000))) for part in (use, rule))
    check(compile_grammar(f"root ::= {uses}\n{rules}"), ["aa"], ["1"])


def test_the_work_on_a_dispatch_is_bounded():
    def dispatch(tags):
        pairs = ", ".join(f'("{tag}", x)' for tag in tags)
        return compile_grammar(f'root ::= TagDispatch({pairs})\nx ::= "!"')

    check(dispatch(f"<f={number * 7919}>" for number in range(1000)), ["a<f=7919>!b"], ["<f=7919>b"])
    with pytest.raises(ConstraintError, match="TagDispatch: its tags overlap so much"):
        dispatch(["a" * 5000])
