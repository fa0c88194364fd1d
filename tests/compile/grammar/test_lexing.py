"""Where terminals end, against Lark's own parsers. LEXING_ROUNDS=2000 runs more of the random cases."""

import os
import random
from itertools import product

import pytest
from lark import GrammarError, Lark, UnexpectedInput
from lark.exceptions import LexError

from guiderail import Compiler, ConstraintError, GuidedDecodingParams, Limits, Runtime
from guiderail.fsm.lexicon import Lexicon
from tests.compile.marked import TOKENS, accepts, check, compile_grammar, compiler, outputs

ROUNDS = int(os.environ.get("LEXING_ROUNDS", "25"))

STATEMENTS = r"""
start: statement+
statement: "let" NAME "=" sum ";" | NAME "=" sum ";" | "if" sum "then" statement | "print" sum ("," sum)* ";"
sum: sum ("+" | "-" | "/") atom | atom
atom: NAME | NUMBER | STRING | "(" sum ")" | "-" atom | "--" NAME | NAME "." NAME
NAME: /[a-z]+/
NUMBER: /[0-9]+(\.[0-9]+)?/
%import common (ESCAPED_STRING, CPP_COMMENT, C_COMMENT, WS)
STRING: ESCAPED_STRING
%ignore WS
%ignore CPP_COMMENT
%ignore C_COMMENT
"""
LINES = r"""
start: (NAME "=" (NAME | INT)+ _NL)+
_NL: /\n+/
%import common (CNAME, INT, SH_COMMENT)
NAME: CNAME
%ignore " "
%ignore SH_COMMENT
"""
QUERIES = r"""
start: "SELECT"i ["ALL"i] column ("," column)* "FROM"i name [name] ["WHERE"i value ("<" | "<=" | "IN"i) value]
column: value [["AS"i] name] | "*"
value: name ["." name] | INT | "(" value "-" value ")" | "-" value
name: CNAME | ESCAPED_STRING
%import common (CNAME, ESCAPED_STRING, INT, SQL_COMMENT, WS)
%ignore WS
%ignore SQL_COMMENT
"""


def parses(parser, text):
    try:
        parser.parse(text)
    except UnexpectedInput:
        return False
    return True


@pytest.mark.parametrize(
    ("grammar", "accept", "reject"),
    [
        (
            STATEMENTS,
            [
                "let a=1;",
                "a=b.let;",
                "let let=1;",
                "letter=1;",
                "if(a)then a=1;//",
                'print"a";',
                "a=1/ /**/2;",
            ],
            ["a=1//;", "leta=1;x", "if athen a=1;", "a=1/*;", "a=1 2;"],
        ),
        (LINES, ["a = b 1 # c\n", "a=1b\n\nc=d#\n"], ["a = # b\n", "a = b # c", "a #\n= b\n"]),
        (
            QUERIES,
            ["select*from t", "SELECT t.all AS from FROM t", "select a--\nfrom t"],
            ["SELECT a -- FROM t"],
        ),
        ('start: "move" INT INT\n%import common.INT\n%ignore " "', ["move 1 27", "move1 2"], ["move 127"]),
        ('start: N ".." N | N "." N "!"\nN: /[0-9]+(\\.[0-9]+)?/\n%ignore " "', ["1..2", "1. 2!"], ["1.2!"]),
        (
            'start: IS NAME\nIS: /is(\\s+not)?/\nNAME: /[a-z]+/\n%ignore " "',
            ["is no", "is not a"],
            ["is not"],
        ),
        ('start: A "b"?\nA: "a"+ | /[a-c]+d?/\n%ignore " "', ["ac", "ab b"], ["a c"]),
        ('start: A\nA: /a[ab]*/ | "b"\n%extend A: /a[ad]*/\n%ignore " "', ["ad", "b"], ["ab"]),
        ('start: W W | /[^\\s;]{1,30}/ "\\n"\nW: /\\w+/\n%ignore " "', ["a b"], ["ab"]),
        ('start: /a|ab/ /c/\n%ignore " "', ["ac"], ["abc"]),
        ('start: A "c"\nA: "a" | "ab"\n%ignore " "', ["ac", "abc"], ["a bc"]),
        (
            'start: W~3..70 "."\nW: /[a-z]+/\n%ignore " "',
            ["a b c.", "a " * 70 + "."],
            ["ab c.", "a " * 71 + "."],
        ),
        ('start: W W\nW: /[a-z]{1,20000}/\n%ignore "\\n"', ["ax\nb"], ["ab"]),
        ('start: W W\nW: /x{1,20000}/\n%ignore " "', ["xx x"], ["xx"]),
        ('start: W W\nW: /\\w{1,30}/\n%ignore " "', ["é1 b"], ["ab"]),
        ('start: W W\nW: /(?!0)\\w{1,30}/\n%ignore " "', ["a0 b"], ["ab", "a 0"]),
        ('start: W "0"\nW: /[a{100}]{1,9000}/\n%ignore " "', ["a0 0"], ["a0"]),
        ('start: W W\nW: /\\w{20}/\n%ignore " "', ["a" * 40], ["a" * 39]),
        ('start: /a{100}|a{200}/\n%ignore " "', ["a" * 100], ["a" * 200]),
        ('start: t ">>" N | t\nt: N ["<" t ">"]\nN: /[a-z]+/\n%ignore " "', ["a<b<c>>", "a>>b"], ["a<b>>"]),
        ("start: /if\\b/ /[a-z(]+/", ["if(a"], ["ifa"]),
        ("start: /[a-z ]/+ /\\bend/", ["a end"], ["aend"]),
        ("start: /[a\\n]/* /^#/m", ["#", "a\n#"], ["a#"]),
        ("start: /[a-z]+(?=\\()/ /[()]/*", ["f()"], ["f", "f)"]),
        ("start: STRING+\n%import python.STRING", ['"a""b"', "r'\\''"], ['"""a"', '"a']),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_terminals_end_where_lark_ends_them(grammar, accept, reject):
    parser = Lark(grammar, ambiguity="forest")
    assert [text for text in accept + reject if parses(parser, text)] == accept
    machine = compile_grammar(grammar)
    check(machine, accept, reject)
    assert [text for text in outputs(machine, 6) if not parses(parser, text)] == []


@pytest.mark.parametrize("flag", ["", "i"])
def test_a_keyword_does_not_run_into_a_longer_one(flag):
    grammar = f'start: "1" ("AS"{flag} /[A-Z]+/ | "ASC"{flag} | "ASIDE"{flag})\n%ignore " "'
    accept, reject = ["1 AS CK", "1 ASC", "1 ASK", "1 ASID"], ["1 ASCK", "1 ASIDES"]
    parser = Lark(grammar, parser="lalr")
    assert [text for text in accept + reject if parses(parser, text)] == accept
    check(compile_grammar(grammar), accept, reject)


def test_a_terminal_that_takes_what_must_follow_it_is_named():
    grammar = 'start: KEY ":" VALUE ";"{}\nKEY: /[a-z]+/\nVALUE: /.+/\n%ignore " "'
    with pytest.raises(ConstraintError, match=r"line 3, column 8: .* whatever must follow"):
        compile_grammar(grammar.format(""))
    with pytest.warns(UserWarning, match=r"line 3, column 8: .* left out"):
        check(compile_grammar(grammar.format(' | "1"')), ["1"], ["a:b;"])


def test_a_keyword_is_no_name_where_it_may_come():
    """Lark's Earley parser reads these, and its LALR parser does not."""
    texts = ["leta=1;", "let=1;", "printa;", "a=1//**/2;", "a=--1;"]
    assert not any(parses(Lark(STATEMENTS, parser="lalr"), text) for text in texts[1:])
    check(compile_grammar(STATEMENTS), ["leta=1;", "a=- -1;"], texts[1:])


def test_larks_own_grammar_reads_itself():
    from importlib import resources

    text = (resources.files("lark") / "grammars" / "lark.lark").read_text(encoding="utf-8")
    check(compile_grammar(text), [text, STATEMENTS], ["a: (", "a: b // )\n)"])


def test_a_pattern_with_too_many_states_to_find_its_end_warns():
    rng = random.Random(0)
    words = "|".join(f'"{"".join(rng.choices("abcd", k=rng.randint(30, 40)))}"' for _ in range(200))
    with pytest.warns(UserWarning, match="line 2, .* may end before its longest match"):
        compile_grammar(f'start: W+\nW: {words}\n%ignore " "')


@pytest.mark.parametrize("pattern", ["x{1000000000}", "(((a{99}){99}){99}){99}b?"])
def test_a_terminals_shortest_text_is_not_spelled_out(pattern):
    check(compile_grammar(f'start: /{pattern}/ | "b"\n%ignore " "'), ["b"], ["a"])


@pytest.mark.parametrize("pattern", ["[ab]{1,2000}?(?![ab]{1,2000}c)", "(?:[ab]?){1200}c+?"])
def test_a_terminal_with_few_states_of_many_threads_is_refused(pattern):
    strict = Compiler(compiler().vocabulary, limits=Limits(assertion_steps=20_000))
    with pytest.raises(ConstraintError, match=r"column 8: .* 20,000 steps \(Limits.assertion_steps\)"):
        strict.compile(GuidedDecodingParams(grammar=f'start: /{pattern}/\n%ignore " "'))


def walks(machine, pieces, count, rng):
    """Outputs that follow random pieces of text for as long as a tight budget allows."""
    import torch

    runtime, least = Runtime(machine.vocabulary), machine._compiled.least_max_tokens
    for _ in range(count):
        slot, text, wanted = runtime.add(machine, max_tokens=least + rng.choice([0, 2, 9, 30])), b"", b""
        while True:
            logits = torch.zeros(1, len(TOKENS))
            runtime.apply(logits, [slot])
            allowed = logits[0].eq(0).nonzero()[:, 0].tolist()
            if not wanted or wanted[0] not in allowed:
                fitting = [piece.encode() for piece in pieces if ord(piece[0]) in allowed]
                wanted = rng.choice(fitting) if fitting else TOKENS[rng.choice(allowed)]
            if wanted is None or (runtime.is_accepting(slot) and rng.random() < 0.1):
                break
            token = wanted[0] if wanted[0] in allowed else TOKENS.index(wanted)
            runtime.advance([slot], [token])
            text, wanted = text + TOKENS[token], wanted[len(TOKENS[token]) :]
        assert runtime.is_accepting(slot)
        runtime.remove(slot)
        yield text.decode()


@pytest.mark.parametrize("grammar", [STATEMENTS, LINES, QUERIES], ids=["statements", "lines", "queries"])
def test_walks_under_tight_budgets_parse_with_both_parsers(grammar):
    parsers = Lark(grammar, ambiguity="forest"), Lark(grammar, parser="lalr")
    pieces = [
        *'a1.=;,()+-/*"#<\n ',
        "let",
        "if",
        "then",
        "print",
        "select",
        "from",
        "all",
        "as",
        "in",
        "where",
    ]
    for text in walks(compile_grammar(grammar), pieces, 2 * ROUNDS, random.Random(0)):
        assert all(parses(parser, text) for parser in parsers), text


@pytest.mark.parametrize(
    ("grammar", "ending"),
    [
        ('start: "let" NAME\nNAME: /[a-z]+/\n%ignore " "', "let a"),
        ('start: "go" to to\nto: "up" | "(" to ")"\n%ignore " "', "go up up"),
        ('start: NAME "=" NAME ";"\nNAME: /[a-z]+/\n%ignore " "', "a=a;"),
    ],
)
def test_a_planned_ending_keeps_words_apart(grammar, ending):
    machine = compile_grammar(grammar)
    assert machine._compiled.least_max_tokens == 1 + len(ending) - ending.count(" a")  # " a" is one token
    assert accepts(machine, ending)


def random_pattern(rng, depth=0):
    parts = []
    for _ in range(rng.randint(1, 3 - depth)):
        kind = rng.choices(["letter", "group", "look"], [5, 2 * (depth < 2), 1])[0]
        if kind == "look":
            ahead = f"(?{rng.choice('=!')}{random_pattern(rng, min(depth + 1, 2))})"
            parts.append(rng.choice([ahead, ahead, "(?<!a)", "(?<=b)", r"\b", "$"]))
            continue
        item = rng.choice(["a", "b", "-", "[ab]", "[a-]"])
        if kind == "group":
            item = f"(?:{random_pattern(rng, depth + 1)}|{random_pattern(rng, depth + 1)})"
        parts.append(item + rng.choice(["", "", "", "?", "+", "{1,2}", "+?"]))
    return "".join(parts)


def random_rules(rng, terminals):
    def item():
        return rng.choice([*terminals, *terminals, "x", "y"]) + rng.choice(["", "", "", "?", "+"])

    def branch():
        return " ".join(item() for _ in range(rng.randint(1, 3)))

    bodies = (f"{branch()} | {branch()}", *(f"{branch()} | {rng.choice(terminals)}" for _ in "xy"))
    return "".join(f"{name}: {body}\n" for name, body in zip(["start", "x", "y"], bodies, strict=True))


def built(grammar):
    """Lark's default parser and our machine; None if either refuses."""
    try:
        return Lark(grammar, ambiguity="forest"), compile_grammar(grammar)
    except (GrammarError, LexError, ConstraintError):
        return None


@pytest.mark.filterwarnings("ignore:.*whatever must follow it")
def test_random_patterns_end_where_re_ends_them():
    """With no blank among the ignored texts, terminals have no rivals, so the two languages are equal."""
    rng, compared = random.Random(1), 0
    texts = ["".join(letters) for length in range(5) for letters in product("ab-#", repeat=length)]
    for _ in range(ROUNDS):
        patterns = [random_pattern(rng) for _ in "ABC"]
        grammar = random_rules(rng, ["A", "B", "C"]) + '%ignore "#"\n'
        grammar += "".join(f"{name}: /{pattern}/\n" for name, pattern in zip("ABC", patterns, strict=True))
        if pair := built(grammar):
            (parser, machine), compared = pair, compared + 1
            is_exact = not any(look in "".join(patterns) for look in ("(?=", "(?!", r"\b", "$"))
            # Under nested repeats, `re` takes time exponential in the length of a text that it rejects.
            written = [text for text in outputs(machine, 4, spare=(0, 1, 3, 5)) if len(text) <= 10]
            for text in rng.sample(texts, 60) + written:
                ours, theirs = accepts(machine, text), parses(parser, text)
                assert ours == theirs or (theirs and not is_exact), (grammar, text)
    assert compared > ROUNDS // 5


def test_random_grammars_allow_what_both_parsers_read_and_nothing_that_earley_does_not():
    rng, compared = random.Random(2), 0
    words = ['"if"', '"in"', '"int"i', "NAME", "INT", "REAL", '"+"', '"++"', '"/"', '"."', '"("']
    pieces = ["if", "in", "int", "x", "1", "1.5", "+", "/", ".", "(", " ", " ", "//", "\n"]
    for _ in range(ROUNDS):
        grammar = random_rules(rng, rng.sample(words, 4))
        grammar += (
            "NAME: /[a-z]+/\nINT: /[0-9]+/\nREAL: /[0-9]+\\.[0-9]+/\n%ignore /[ \\n]+/\n%ignore /\\/\\/.*/"
        )
        if not (pair := built(grammar)):
            continue
        (earley, machine), compared = pair, compared + 1
        for text in walks(machine, pieces, 4, rng):
            assert parses(earley, text), (grammar, text)
        try:
            lalr = Lark(grammar, parser="lalr")
        except GrammarError:
            continue
        for text in ("".join(rng.choices(pieces, k=rng.randint(1, 4))) for _ in range(100)):
            if parses(lalr, text) and parses(earley, text):
                spaced = " ".join(lalr.parse_interactive(text).iter_parse())
                assert accepts(machine, text) or accepts(machine, spaced), (grammar, text)
    assert compared > ROUNDS // 2


@pytest.mark.parametrize("written", ['"k{}"', '"k {}"i'])
def test_a_long_list_of_strings_takes_few_comparisons(written, monkeypatch):
    """Each string is derived by a few others, and not by all that share its first byte."""
    calls, derive = [], Lexicon.derive
    monkeypatch.setattr(Lexicon, "derive", lambda *arguments: calls.append(1) or derive(*arguments))
    machine = compile_grammar(f'start: ({"|".join(map(written.format, range(300)))})+\n%ignore " "')
    assert len(calls) < 30_000
    check(machine, [written.format(299).strip('"i')], ["k"])


def test_the_work_on_all_terminals_together_is_bounded(monkeypatch):
    """The second time, the lexicon remembers much of that work, and it counts all the same."""
    monkeypatch.setattr("guiderail.compile.grammar.lexing.budget.MOST_LEXING_STEPS", 50_000)
    rivals = "|".join(f"/[a-z]{{1,{count}}}{count}/" for count in range(2, 30))
    for _ in range(2):
        with pytest.raises(ConstraintError, match="where its terminals end takes over 50,000 steps"):
            compile_grammar(f'start: ({rivals})+\n%ignore " "')


def test_anchors_are_dropped_only_round_every_branch():
    check(compile_grammar('start: "x" /^a$|^b$/ "y"'), ["xay", "xby"])
    check(compile_grammar('start: "x"? /^a|b$/ "y"?'), ["ay", "xb"], ["xa", "by"])


def test_a_choice_that_lark_joins_without_brackets_warns():
    with pytest.warns(UserWarning, match="line 2, column 4: Lark reads"):
        check(compile_grammar('start: A\nA: /d|e/ "f"\n%ignore " "'), ["df", "ef"], ["d"])
    check(compile_grammar('start: A\nA: /(d|e)[|]/ "f"\n%ignore " "'), ["d|f"])


def test_an_error_quotes_only_the_start_of_a_long_pattern():
    with pytest.raises(ConstraintError, match=r"in /a{59}\.\.\.: "):
        compile_grammar(f"start: /{'a' * 5000}(/")
