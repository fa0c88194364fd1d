import re
from itertools import product

import pytest
from lark import Lark, UnexpectedInput

from guiderail import ConstraintError
from tests.compile.marked import accepts, check, compile_grammar, outputs

TEMPLATES = """
start: pair{list{NUMBER, ","}, wrap{list, "x"}}
pair{a, b}: a "=" b
list{item, mark}: item (mark item)*
wrap{inner, item}: "[" inner{item, ";"} "]"
%import common.INT -> NUMBER
"""
STRINGS = """
start: VALUE+
VALUE: ESCAPED_STRING | INT
%import common (ESCAPED_STRING, INT, C_COMMENT, CPP_COMMENT)
%ignore C_COMMENT
%ignore " "
"""
CASES = [
    (TEMPLATES, ["1,22=[x;x]"], ["1;2=[x]", "1=[x,x]"]),
    (STRINGS, [r'"a\"b" 12 "\\"', '/* * */"" /**/'], ['"a"b"', r'"a\"', '"a\nb"', "1/* */ */"]),
    ('?start: "a" -> one\n  | b\n!b.2: ["b"] "c"~2 "d"~0..1  // note', ["a", "cc", "bccd"], ["bc", "ccdd"]),
    ('start: "select"i X\nX.3: ("a".."c" | /\\d/)~2', ["SeLeCtb7"], ["selectB7", "selecta"]),
    ('start: /a.b/s /c/i /d # note\n e/x "\\\\\\"\\x41\\n" /\\//', ['a\nbCde\\"A\n/'], ["a\nbCd e"]),
    ('start: a\na: "x"\n%extend a: "y"\nB: "1"\n%override B: "2"\n%extend start: B', ["x", "y", "2"], ["1"]),
    ('start: WORD\n%import common (WORD, LETTER)\n%extend LETTER: "é"', ["café"], ["è"]),
    ('start: "a" "b"\n%ignore /[ \\t]/\n%ignore "#" /[a-z]/', [" a\t#q b #z"], ["a#b", "ab#"]),
    ('start: "::=" // a ::= b', ["::="], [""]),
    ('start: NAME "end"\nNAME: /[a-z]+/', ["xend", "endend"], ["end"]),
    ("start: /a(?!b)[a-c]/ /x(?<=x)y/", ["acxy"], ["abxy"]),
    ("start: NUMBER\n%import python.HEX_NUMBER -> NUMBER", ["0x_fF"], ["0x"]),
    ("start: /^[0-9]{2}$/", ["12"], ["1"]),
    ("start: list\nlist: | list /[ab]/", ["", "abba"], ["c"]),
]


def lark_accepts(parser, text):
    try:
        parser.parse(text)
    except UnexpectedInput:
        return False
    return True


@pytest.mark.parametrize(("grammar", "accept", "reject"), CASES)
def test_agrees_with_lark(grammar, accept, reject):
    parser = Lark(grammar, lexer="dynamic_complete", ambiguity="forest")
    assert [text for text in accept + reject if lark_accepts(parser, text)] == accept
    machine = compile_grammar(grammar)
    check(machine, accept, reject)
    assert [text for text in outputs(machine, 12) if not lark_accepts(parser, text)] == []


@pytest.mark.parametrize(
    "pattern",
    [
        "a.*?b",
        "a.+?ab",
        "aa.*?aa",
        "a.*?bc*",
        "(a|b)*?c",
        "a.??b",
        "a.{1,3}?b",
        "a.*?(?<!c)(cc)*?a",
        "(a.*?b)+",
    ],
)
def test_a_lazy_terminal_ends_where_re_ends_it(pattern):
    machine = compile_grammar(f"start: /{pattern}/")
    for text in ("".join(letters) for length in range(7) for letters in product("abc", repeat=length)):
        match = re.match(pattern, text)
        assert accepts(machine, text) == (match is not None and match[0] == text), text


def test_a_terminal_takes_the_classes_and_escapes_of_rust():
    check(compile_grammar(r"start: /[[:alpha:]]+\x{21}\\x{2}/"), ["ab!\\xx"], ["a]!\\xx"])


def test_the_first_rule_stands_in_for_start():
    check(compile_grammar('many{x}: x+\nquery: many{other}\nother: "a"'), ["aa"], [""])


def test_a_grammar_with_imported_rules():
    machine = compile_grammar('start: name ("," name)*\n%import lark.name')
    check(machine, ["a_b,TOKEN"], ["a,"])


def test_a_terminal_that_nothing_uses_is_not_compiled():
    check(compile_grammar('start: "a"\nUNUSED: /(a)\\1/'), ["a"])


@pytest.mark.parametrize("statement", ["%import secret.WORD", "%import .secret.WORD", "%import .common.WORD"])
def test_import_reads_no_file_of_the_users(tmp_path, monkeypatch, statement):
    for name in ("secret", "common"):
        (tmp_path / f"{name}.lark").write_text('WORD: "hidden"\n')
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConstraintError, match=r"line 2, column \d+: %import reads only"):
        compile_grammar(f"start: WORD\n{statement}")


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        ('start: "a"\n  | exrp\nexpr: "b"', "line 2, column 5: 'exrp' is not defined; did you mean 'expr'"),
        ('start: "a"\nunused: MISSING', "line 2, column 9: 'MISSING' is not defined"),
        ('start: "a"\n%ignore WS', "line 2, column 9: 'WS' is not defined; .* add `%import common.WS`"),
        ("start: [a-z]+", r"line 1, column 9: 'a-z' is not defined; .* as in /\[a-z\]/"),
        ('start: "a" | b\n\nb: "(" b ")"', "line 3, column 1: the rule 'b' derives no text"),
        ('start: "a"\nstart: "b"', "line 2, column 1: 'start' is already defined on line 1"),
        ("start: A\n%import common.NOPE -> A", "line 2, column 16: in common, 'NOPE' is not defined"),
        ("start: A\n%import common", "line 2, column 9: %import reads only"),
        ('start: ("a"\n', "line 1, column 12: not valid Lark: unexpected end of line"),
        (
            "start: 'a'",
            "line 1, column 8: not valid Lark: unexpected .*; a string is written in plain double",
        ),
        ("start: “a”", "line 1, column 8: .*; a string is written in plain double quotes"),
        ('start: "a" "b\\"', "line 1, column 12: .*; this string is never closed"),
        ('root = "a";', "line 1, column 6: .*; a rule starts with `name:`, or in GBNF"),
        ('root := "a"', "line 1, column 7: .*; a rule starts with `name:`, or in GBNF"),
        ("start: [0-9]+", "line 1, column 9: .*; a class stands between slashes"),
        ('start: myRule\nmyRule: "a"', "line 2, column 3: .*; a rule's name is all lower case"),
        ('Start: "a"', "line 1, column 2: .*; a rule's name is all lower case"),
        ('start: "a" |\n  "b"', "line 2, column 3: .*; a rule goes on to the next line only if"),
        ('start: "a")', r"line 1, column 11: not valid Lark: unexpected '\)'$"),
        ('start: A\nA: "a" A?', "line 2, column 1: the terminal 'A' holds itself"),
        ("start: A\nA: start", "line 2, column 4: a terminal cannot hold the rule"),
        ("start: _INDENT\n%declare _INDENT", "line 2, column 10: '_INDENT' comes from %declare"),
        ("start: A\nA: /(a)\\1/", "line 2, column 4: in /.*: backreferences"),
        ("start: /\\b/ /a/", "line 1, column 8: .*a terminal that may be empty cannot have an anchor"),
        ("start: /(?<!ab)c/", "a lookbehind must be of one character"),
        ("start: /a)(b/", "line 1, column 8: .*closes no group"),
        ('start: "a"~3..2', "line 1, column 11: ~3..2 is not"),
        ('start: "ab".."c"', "each end of a range is one character"),
        ('start: "\\x4"', "malformed escape"),
        ('start: t{"a", "b"}\nt{x}: x', "line 1, column 8: 't' takes 1 arguments, not 2"),
        ("start: t\nt{x}: x", "'t' takes 1 arguments, not 0"),
        ('start: t{"a"}\nt: "b"', "'t' is not a template"),
        ('start: t{"a"}\nt{x}: x | t{u{x}}\nu{x}: x x', "expands into over 10,000 rules"),
        (
            "start: A30\nA0: /a/\n" + "".join(f"A{n + 1}: A{n} A{n}\n" for n in range(30)),
            "1,000,000 characters",
        ),
        ("", "no rule named 'start'"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(grammar, message):
    with pytest.raises(ConstraintError, match=message):
        compile_grammar(grammar)


def test_nested_counts_beyond_floats_compile():
    huge = "(" * 40 + "a" + "){1000000000}" * 40
    check(compile_grammar(f'start: /{huge}b*/ | "c"'), accept=["c"], reject=["a"])
