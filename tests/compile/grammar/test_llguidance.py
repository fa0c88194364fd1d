"""llguidance's dialect of Lark, against llguidance."""

import json
import os
import random
from functools import cache
from itertools import product

import pytest

from guiderail import Compiler, ConstraintError, GuidedDecodingParams, Limits, Vocabulary
from tests.compile.marked import (
    CALL,
    END_THINK,
    EOS,
    IDS,
    THINK,
    TOKENS,
    accepts,
    allowed,
    check,
    compile_format,
    compile_grammar,
    compiler,
    outputs,
    state_after,
)

llguidance = pytest.importorskip("llguidance")

ROUNDS = int(os.environ.get("LEXING_ROUNDS", "40"))
OBJECT = json.dumps({"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]})
TOOLS = f"""
start: call* TEXT
call: opening "=a>" %json {OBJECT} "</f>"
opening[lazy]: TEXT "<f"
TEXT: /(.|\\n)*/
"""
THINKING = r"""
start: "<t>" PLAIN* end PLAIN
end[capture, lazy]: /(.|\n)*<\/t>/
PLAIN: /(.|\n)+/ & ~/(?s:.*)<\/?t>(?s:.*)/
"""


class Tokenizer:
    tokens = tuple(
        [
            text or next(name for name in IDS if IDS[name] == token).encode()
            for token, text in enumerate(TOKENS)
        ]
    )
    eos_token_id, bos_token_id, special_token_ids = EOS, None, list(IDS.values())

    def __call__(self, text):
        return list(text if isinstance(text, bytes) else text.encode())


@cache
def tokenizer():
    return llguidance.LLTokenizer(llguidance.TokenizerWrapper(Tokenizer()))


def peer_accepts(matcher, example):
    matcher = matcher.deep_copy()
    parts = example if isinstance(example, tuple) else [example]
    tokens = [token for part in parts for token in (part.encode() if isinstance(part, str) else [part])]
    return all(map(matcher.consume_token, tokens)) and matcher.is_accepting()


@pytest.mark.parametrize(
    ("grammar", "accept", "reject"),
    [
        (f'start: "R " %json {OBJECT} "!"', ['R {"a": 1}!'], ["R {}!", 'R {"a":1} !']),
        (f'start: a | b\na: %json {OBJECT}\nb: %json {{"enum": [1]}}', ['{"a":1}', "1"], ["2"]),
        (
            'start: %json {"type": "array", "x-guidance": {"whitespace_flexible": false}}',
            ["[1,2]"],
            ["[1, 2]"],
        ),
        ("start: <think> /[a-z]*/ </think>", [(THINK, "a", END_THINK)], ["<think>a</think>", (THINK, "a")]),
        (f"start: <[97-99,{CALL}]>+", ["abc", ("a", CALL)], ["d", (THINK,)]),
        (f'start: <[^97,{THINK}-{END_THINK}]> "!"', ["b!", (CALL, "!")], ["a!", (THINK, "!")]),
        ("start: <[*]>{2}", ["ab", ("a", CALL)], ["a", "abc"]),
        ('start: a{2} B{,2} "c"{1,}\na: "a"\nB: "b"{ 2, 3 }', ["aac", "aabbbbbbcc"], ["ac", "aabc", "aa"]),
        ('start: to-do FIRST-NAME -> an-alias\nto-do: "a"\nFIRST-NAME: "b"', ["ab"], ["a"]),
        ('start: T\nT: /[a-z]+/ & ~/.*no.*/ & /.{2,}/ | "1"', ["yes", "1"], ["snow", "a"]),
        ('start: T T\nT: /\\w{1,30}/ & ~"if"\n%ignore " "', ["a b"], ["ab", "a if"]),
        ('start: T\nT: "<" ~"a" ">" & /.{0,4}/', ["<>", "<b>", "<aa>"], ["<a>", "<bbb>"]),
        ('start: "<" %regex {"substring_words": "it is, yes"} ">"', ["<is, >", "<>"], ["<s>", "<it yes>"]),
        ('start: Q\nQ: "\\"" %regex {"substring_chunks": ["ab", "c"]}+ "\\""', ['"cab"'], ['"b"']),
        ('start: /[ab]+/ x\nx: %lark {\n start: "c" x\n x: "d"\n %ignore " "\n}', ["ac d"], ["a cd"]),
        ('start: %lark {\nstart: "a" %lark {\nstart: "b"{2}\n}\n} "c"', ["abbc"], ["abc"]),
        ('%llguidance {}\nstart: "a" "b"\n%ignore " "', ["a  b"], [" ab", "ab "]),
        ('start: "a" "b"{,1}\n%ignore " "', ["a ", "a b"], ["ab "]),
        ('start: "a" %json {"type": "array"} "b"\n%ignore " "', ["a[] b"], ["a []b"]),
        ('start: %lark {\nstart: "c" "d"\n%ignore " "\n} "b"', ["c db"], ["cd b"]),
        ('%llguidance {"allow_initial_skip": true}\nstart: "a" "b"\n%ignore " "', [" ab"], ["a"]),
        ('%llguidance {"ignore_once": true}\nstart: "a" "b"\n%ignore / {1,2}/', ["a  b"], ["a   b"]),
        ('%llguidance {}\nstart: "\\/\\b\\ud83d\\ude00" /\\x2e/ /^a|ab$/', ["/\b😀.ab"], ["/\b😀xa"]),
        ('%llguidance {}\nstart: "x" /^a$|^[|$]$|(b|c)$/ "y"', ["xay", "x$y", "xcy"], ["xy"]),
        ('start: g "b"\ng[suffix="X", stop_capture="s"]: /.*/', ["aXb"], ["ab", "aXXb"]),
        ('start: g "b"\ng[stop=END]: /.*/\nEND: /X+/', ["aXb"], ["ab", "aXaXb"]),
        ('start: g "X" "b"\ng[capture="g", stop="X"]: /.*/', ["aXb"], ["aXXb", "ab"]),
        ('start: g\ng[stop=""]: /[a-z]*/', ["ab"], ["1"]),
        ('start: g "!"\ng[max_tokens=2]: /[a-z]*/', ["aa!", "!"], ["aaa!"]),
        ('start: g "!"\ng[max_tokens=3, suffix="X"]: /[a-z]*/', ["aX!"], ["aaaaX!"]),
        ('start: l "1" | T "2"\nl[lazy]: /a*b/\nT: /[ab]+/', ["ab1", "aa2"], ["ab2", "abb2"]),
        (TOOLS, ["hi", 'a<f=a>{"a":1}</f>b'], ["<f", "a<f=b>", 'a<f=a>{"a":1}</f><fb']),
        (THINKING, ["<t>a</t>b"], ["<t>a</t>b</t>c", "<t>a</t>b<t>"]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_agrees_with_llguidance(grammar, accept, reject):
    matcher = llguidance.LLMatcher(tokenizer(), grammar, log_level=0)
    assert [example for example in accept + reject if peer_accepts(matcher, example)] == accept
    machine = compile_grammar(grammar)
    check(machine, accept, reject)
    assert "<[" in grammar or len(list(outputs(machine, 4))) == 4


def random_grammar(rng):
    """A mark closes each terminal, since llguidance's lexer never goes back to a shorter match."""

    def regular(depth):
        if depth == 0:
            return rng.choice(
                ['"a"', '"b"', "/[ab]/", "/a*/", "/[ab]+/", '%regex {"substring_chars": "abba"}']
            )
        one, other = regular(depth - 1), regular(rng.randrange(depth))
        forms = [
            f"{one} {other}",
            f"{one} | {other}",
            f"{one} & {other}",
            f"/[ab]*/ & ~{one}",
            f"{one}{{1,2}}",
        ]
        return f"({rng.choice(forms)})"

    def items():
        counts = ["", "", "?", "{2}", "{,2}", "{1,}"]
        return " ".join(
            rng.choice(["A", "B", "l-z", "s", '"!"']) + rng.choice(counts) for _ in range(rng.randint(1, 2))
        )

    return f"""
        start: {items()} | {items()}
        A: {regular(2)} "!"
        B: {regular(1)} "!"
        l-z[lazy]: {regular(1)} "?"
        s[suffix="?"]: {regular(1)}
    """


def test_random_grammars_agree_with_llguidance():
    rng, compared = random.Random(0), 0
    texts = ["".join(letters) for length in range(5) for letters in product("ab!?", repeat=length)]
    for _ in range(ROUNDS):
        grammar = random_grammar(rng)
        matcher = llguidance.LLMatcher(tokenizer(), grammar, log_level=0)
        theirs = [text for text in texts if peer_accepts(matcher, text)]
        if theirs:
            machine, compared = compile_grammar(grammar), compared + 1
            assert [text for text in texts if accepts(machine, text)] == theirs, grammar
    assert compared > ROUNDS // 2


def test_an_end_token_ends_the_output():
    machine = compile_grammar('start: call | "b" call "c"?\ncall: <|call|> "a" <|eos|>')
    assert allowed(machine, state_after(machine, "b", CALL, "a")) == [EOS]
    check(compile_grammar('start: %lark { start: "a"{2} } <|eos|>'), ["aa"])
    with pytest.warns(UserWarning, match="line 1, column 18: this token ends the output"):
        check(compile_grammar('start: "a" | "b" <|eos|> "c"'), ["a"], ["b", "bc"])


def test_a_range_of_tokens_keeps_the_budget_and_never_ends_the_output():
    machine = compile_grammar('start: <[*]>+ "!!"')
    assert allowed(machine, machine.start) == list(range(EOS))


def test_a_grammar_in_a_tag_takes_the_options_of_its_schemas():
    grammar = {"type": "grammar", "grammar": f"start: %json {OBJECT}"}
    check(compile_format(grammar, disable_additional_properties=True), ['{"a":1}'], ['{"a":1,"b":2}'])


def test_the_grammars_that_mistral_common_writes():
    from mistral_common.guidance.grammar_factory import JINJA_DIR

    jinja2 = pytest.importorskip("jinja2")
    template = jinja2.Template(
        (JINJA_DIR / "plain_text_think_grammar.lark.jinja").read_text(encoding="utf-8")
    )
    call = f'(<[{CALL}]> SAFE_WS? "f" <[{THINK}]> SAFE_WS? %json {OBJECT} SAFE_WS?)+'
    machine = compile_grammar(template.render(json_schema_str=None, mode="auto", fcall=call))
    thought = "<think>a</think>"
    check(machine, [thought + "b", (thought, CALL, "f", THINK, ' {"a":1}')], ["b", thought + "b</think>"])


def test_a_long_quote_compiles_beside_ignored_text():
    text = " ".join(f"w{number * 7919 % 5003}" for number in range(8000))
    vocabulary = Vocabulary([*(bytes([byte]) for byte in range(256)), None], eos_token_ids=[256])
    grammar = f'start: "<" Q ">"\nQ: %regex {json.dumps({"substring_words": text})}\n%ignore "\\n"'
    machine = Compiler(vocabulary).compile(GuidedDecodingParams(grammar=grammar))
    check(machine, [f"<\n{text[: text.index(' ', 500)]}>"], ["<w0 w0>"])


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        (
            "start: a\na[temperature=0.7]: /a/",
            "line 2, column 3: the attribute 'temperature' is not supported",
        ),
        ('start: a\na[max_tokens="x"]: /a/', "max_tokens takes a whole number"),
        ("start: a\na[lazy=1]: /a/", "lazy takes nothing"),
        ('start: a\na[stop="x", suffix="y"]: /a/', "stop or suffix, not both"),
        ('start: a\na[lazy]: "x" start', "cannot hold the rule or alias 'start'; with lazy, the rule 'a' is"),
        ("start: a\na[max_tokens=9]: %json {}", "a terminal cannot hold %json; with max_tokens"),
        ("start: a\na[stop=/x[ab]{1,100000}c/]: /[ab]*/", "line 2, column 1: in a: .* over 5,000 states"),
        ("start: a::0", r"column 9: parametric rules \(::\) are not supported"),
        ("start: @other", r"references to other grammars \(@other\)"),
        ("start: A\nA: <[1]>", "line 2, column 4: a terminal cannot hold a token"),
        ("start: <|nope|>", "column 8: .*is not one token"),
        ("start: <[9-2]>", "'9-2' is not an id"),
        ("start: <[^*]>", r"'\*' is not an id"),
        ("start: <[,]>", "it lists no id"),
        ("start: <[99999]>", "there is no token 99999"),
        ('start: "a"{7,6}', r"column 11: \{7,6\} is not"),
        ('start: "a"{-1,}', r"\{-1,\} is not"),
        ('start: %json {"a":\n 1 2}', "line 2, column 4: not valid JSON"),
        ('start: %json {"type": "nope"}', "column 8: in %json: #/type"),
        ('start: %json {"x-guidance": {"item_separator": ";"}}', "the separators"),
        ('start: %regex {"substring_words": true}', "in %regex: substring_words: expected a string"),
        ("start: %regex {}", "give exactly one of"),
        ('%llguidance {"no_forcing": "x"}\nstart: "a"', "in %llguidance: no_forcing: expected true or false"),
        ('%llguidance {"allow_invalid_utf8": true}\nstart: "a"', "allow_invalid_utf8 is not supported"),
        ('start: %lark { start: b }\nb: "b"', "column 23: 'b' is not defined"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(grammar, message):
    with pytest.raises(ConstraintError, match=message):
        compile_grammar(grammar)


@pytest.mark.parametrize("written", ["({})", "%lark {{\nstart: {}\n}}"])
def test_the_products_of_a_grammar_share_one_limit(written):
    strict = Compiler(compiler().vocabulary, limits=Limits(product_terms=2000))
    items = [written.format(f"/[ab]{{{count}}}/ & /a*b*/") for count in range(100, 140)]
    strict.compile(GuidedDecodingParams(grammar=f"start: {items[-1]}"))
    with pytest.raises(ConstraintError, match=r"so far combine into over 2,000 terms \(Limits.product_terms"):
        strict.compile(GuidedDecodingParams(grammar=f"start: {' '.join(items)}"))


def test_nested_grammars_are_not_copied_at_every_level():
    inner = '"a"'
    for _ in range(20):
        inner = (
            f'%lark {{\nstart: (x "b" | "c" x) /[ab]+/\nx: /a+/ | y "e"? | "(" x\ny: {inner}\n%ignore " "\n}}'
        )
    check(compile_grammar(f"start: {inner}"), ["ca a", "cca a a", "(ca a eb b"], ["caa", "cca a"])
