import pytest

from guiderail import ConstraintError
from tests.compile.marked import (
    END_THINK,
    EOS,
    PAD,
    THINK,
    TOKENS,
    accepts,
    allowed,
    check,
    compile_format,
    compile_grammar,
    outputs,
    state_after,
)

JSON = r"""
root   ::= object
value  ::= object | array | string | number | ("true" | "false" | "null") ws
object ::=
  "{" ws (
            string ":" ws value
    ("," ws string ":" ws value)*
  )? "}" ws
array  ::= "[" ws ( value ("," ws value)* )? "]" ws
string ::= "\"" ( [^"\\\x7F\x00-\x1F] | "\\" (["\\bfnrt] | "u" [0-9a-fA-F]{4}) )* "\"" ws  # escapes
number ::= ("-"? ([0-9] | [1-9] [0-9]{0,15})) ("." [0-9]+)? ([eE] [-+]? [0-9]+)? ws
ws     ::= ([ \t\n] ws)?
"""


@pytest.mark.parametrize(
    ("grammar", "accept", "reject"),
    [
        (JSON, ['{"a": [1, -2.5e3, {"b\\u00e9": null}], "é": "x"}\n'], ['{"a": 01}', '{"a": [1,]}', "[]"]),
        (r'root ::= "\x41\u00e9\U0001F98A\ud83e\udd8a\t\"\\\[#"', ['Aé🦊🦊\t"\\[#'], ["A"]),
        (r'root ::= "\xe9"', ["é"], []),
        ("root ::= 'a\"b' ''", ['a"b'], []),
        (r"root ::= [-a] [a-] [\]\-x] [a^] [#]", ["--]^#", "aa-a#"], ["b-]^#", "aa^a#"]),
        (r"root ::= [^a-zé\n]", ["A", "è", "🦊"], ["q", "é", "\n", ""]),
        ("root ::= . [^]", ["\n🦊"], ["a"]),
        (
            'root ::= "a"{2} "b"{1,} "c"{ 1 , 2 } "d"{,1}',
            ["aabc", "aabbbccd"],
            ["abc", "aac", "aabccc", "aabcdd"],
        ),
        ('root ::= "a"+? "b"{0}', ["", "aa"], ["b"]),
        ('root ::= x{2,3}\nx ::= "(" x? ")"', ["()(())", "()()()"], ["()", "()()()()"]),
        ('root ::= x{2,}\nx ::= ("(" x ")")?', ["", "()", "()()(())()"], ["("]),
        ('root ::= "a" |\n  "b"\n  | "c" | ', ["a", "b", "c", ""], ["ab"]),
        ('\ufeff# note\r\nmy-rule_2 ::= "a" # ::=\r\nroot\r\n  ::= my-rule_2\r\n', ["a"], [""]),
        ('root ::= "a" | "b" []', ["a"], ["b"]),
        ('root ::= "a"\nunused ::= unused', ["a"], [""]),
    ],
)
def test_syntax(grammar, accept, reject):
    check(compile_grammar(grammar), accept, reject)


@pytest.mark.parametrize(
    ("grammar", "accept", "reject"),
    [
        ('root ::= root "+" root | "1"', ["1", "+".join("1" * 60)], ["1+", "11"]),
        ('root ::= e "+" root | "1"\ne ::= root', ["1", "+".join("1" * 60)], ["1+", "11"]),
        ('root ::= root "+" root | root "!" | "-" root | "1"', ["-1!+--1!!"], ["1+!", "1-1"]),
        ('root ::= a "x" | "y"\na ::= root "z" | ""', ["x", "yzx", "xzxzx"], ["yz", "zx"]),
        ('root ::= n root "b" | "a"\nn ::= "c"?', ["a", "abb", "cabb"], ["ccab"]),
        ('root ::= (n*)* "x"\nn ::= n n | "a" | ""', ["x", "aaax"], ["a"]),
        ('root ::= root | "a"', ["a"], ["", "aa"]),
        ('root ::= "a" root "a" | "b" root "b" | [ab]?', ["abba", "ababa", ""], ["ab", "aab"]),
        ('root ::= "b"* | "a" odd\nodd ::= "b" odd | "a" root', ["", "aba", "aab"], ["a", "baa"]),
        ('root ::= item* "," item\nitem ::= [a-z] | "(" root ")"', ["ab(,c),d"], ["ab,cd"]),
        ('root ::= [a-z] root | "(" root ")" root | ""', ["ab(c())d"], ["a(b"]),
        ('root ::= ([a-z]+ ";"){5,6}', ["ab;" * 5, "a;" * 6], ["ab;" * 4, "a;" * 7]),
        ('root ::= [a-z]+ "ing" [a-z]*', ["singing", "kings"], ["ing"]),
        (
            'root ::= s\ns ::= s "+" p | s "-" p | p\np ::= a ("*" a)*\na ::= "1" | "(" s ")"',
            ["1*(1-1)+1"],
            ["1*"],
        ),
    ],
)
def test_any_context_free_grammar(grammar, accept, reject):
    check(compile_grammar(grammar), accept, reject)


def test_tokens_by_name_and_id():
    machine = compile_grammar(f'root ::= <think> !</think>* <[{END_THINK}]> "ok"')
    check(
        machine,
        accept=[(THINK, "a < b", END_THINK, "ok"), (THINK, END_THINK, "ok")],
        reject=["<think></think>ok", (THINK, END_THINK, END_THINK, "ok")],
    )
    check(compile_grammar("root ::= !<[97]>+"), ["bc"], ["", "ba"])


@pytest.mark.parametrize("loop", ["!</think>*", "(!</think>)*", "((!</think>)+)?", "x*", "y", "x{0,20}"])
def test_a_negated_token_is_any_other_token(loop):
    machine = compile_grammar(f'root ::= {loop} </think>\nx ::= !</think>\ny ::= x y | ""')
    assert allowed(machine, state_after(machine, "a")) == list(range(EOS))
    check(machine, [("</think>", PAD, 0xFF, END_THINK), (END_THINK,)], [(END_THINK, END_THINK), "</think>"])


def test_a_single_negated_token():
    machine, ab = compile_grammar('root ::= !<[97]> "c"'), TOKENS.index(b"ab")
    check(machine, ["bc", (ab, "c"), (PAD, "c")], ["ac", "c", "bbc", (TOKENS.index(b"cc"),)])


def test_a_token_may_run_out_of_a_repeated_negation():
    check(compile_grammar('root ::= !<think>+ "b"'), [(TOKENS.index(b"ab"),)], ["b"])
    check(compile_grammar(f"root ::= !<[{TOKENS.index(b'ab')}]>*"), ["ab"], [(TOKENS.index(b"ab"),)])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("grammar", "accept", "reject"),
    [
        ('root ::= "a" <|eos|>', ["a"], ["", "aa"]),
        ('root ::= "a" <|eos|> "b"? | "c"', ["a", "c"], ["ab"]),
        (f'root ::= "a" Token({EOS}, 98)', ["a", "ab"], [""]),
        ('root ::= "(" root ")" x | x\nx ::= "a"\nunused ::= <|eos|> x', ["(a)a"], ["("]),
        ('root ::= "a" root | "b" x\nx ::= "c" root | <|eos|>', ["b", "abcab"], ["a", "bc"]),
        ('root ::= ("a" ("," | <|eos|>)){1,2}', ["a", "a,", "a,a", "a,a,"], ["aa", "a,a,a"]),
        ("root ::= !<|eos|>+ <|eos|>", ["a", (PAD,)], [""]),
    ],
)
def test_an_end_token_ends_the_output(grammar, accept, reject):
    check(compile_grammar(grammar), accept, reject)


def test_an_end_token_elsewhere_warns():
    with pytest.warns(UserWarning, match="line 2, column 18: this token ends the output"):
        machine = compile_grammar('root ::= x x\nx ::= "a" ("," | <|eos|>)')
    assert set(outputs(machine, 20)) == {"a,a", "a,a,"}
    part = {"type": "grammar", "grammar": 'root ::= "a" <|eos|> | "b"'}
    with pytest.warns(UserWarning, match="only a part of the constraint"):
        machine = compile_format({"type": "repeat", "min": 2, "max": 2, "content": part})
    check(machine, ["bb"], ["ab"])


def test_a_string_never_matches_a_special_token():
    check(compile_grammar('root ::= "<think>"'), ["<think>"], [(THINK,)])


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        (
            'root ::= "a"\n  vaule\nvalue ::= "b"',
            "line 2, column 3: 'vaule' is not defined; did you mean 'value'",
        ),
        ('root ::= "a"\nunused ::= missing', "line 2, column 12: 'missing' is not defined"),
        ('root ::= "a" | b\nb ::= c\nc ::= "(" c ")"', "line 3, column 1: the rule 'c' derives no text"),
        ("root ::= root", "line 1, column 1: the rule 'root' derives no text"),
        ("root ::= []", "line 1, column 1: the rule 'root' derives no text"),
        ('start ::= "a"', "no rule named 'root'"),
        ('root ::= "a"\nroot ::= "b"', "line 2, column 1: 'root' is already defined on line 1"),
        ('root ::= ("a"\nb ::= "b"', "line 1, column 10: this bracket is never closed"),
        ('root ::= "a")', "line 1, column 13: unexpected '\\)'"),
        ('root ::=\n "a', "line 2, column 2: this string is never closed"),
        ("root ::= [a", "this class is never closed"),
        ("root ::= [z-a]", "column 11: the range 'z' to 'a' is backwards"),
        (r"root ::= [\d]", r"column 11: \\d is not a valid escape; GBNF has no shorthand"),
        (r'root ::= "\x4"', r"\\x is not a valid escape"),
        (r'root ::= "\U00110000"', "is not a valid escape"),
        (r'root ::= "\ud800"', "half of a surrogate pair"),
        ('root ::= "a"{3,2}', r"column 13: \{3,2\} is not"),
        ("root ::= *", "nothing to repeat"),
        ('<expr> ::= "a"', "a rule starts with `name ::=`"),
        ("root ::= <nope>", "column 10: '<nope>' is not one token"),
        ("root ::= <[9999]>", "there is no token 9999"),
        ("root ::= " + "(" * 50_000 + '"a"' + ")" * 50_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(grammar, message):
    with pytest.raises(ConstraintError, match=message):
        compile_grammar(grammar)


@pytest.mark.parametrize("rule", ['"a" r{}', '"a" r{} | "(" root ")"'])
def test_a_long_chain_of_rules(rule):
    rules = [f"r{index} ::= {rule.format(index + 1)}" for index in range(3000)]
    machine = compile_grammar("\n".join(["root ::= r0", *rules, 'r3000 ::= "b"']))
    check(machine, ["a" * 3000 + "b"], ["a" * 2999 + "b"])


def test_rules_that_double_stay_small():
    rules = [f"r{index + 1} ::= r{index} r{index}" for index in range(24)]
    machine = compile_grammar("\n".join(['root ::= r24 | "a" "b"?', 'r0 ::= "a"', *rules]))
    assert accepts(machine, "ab")
    assert not accepts(machine, "aa")
