"""Small random grammars, written in both syntaxes, against Lark's Earley parser."""

from itertools import product

from hypothesis import example, given, settings
from hypothesis import strategies as st
from lark import Lark, UnexpectedInput

from guiderail import DEAD, ConstraintError
from tests.compile.marked import EOS, TOKENS, accepts, allowed, compile_grammar, outputs, state_after

NAMES = ["root", "x", "y"]
TEXTS = ["".join(letters) for length in range(5) for letters in product("ab", repeat=length)]
TEXTS += ["c", "ac", "ca", "cc", "abc", "acb", "cab", "aabba", "ababab", "aaaaaa"]
ALPHABET = [token for token, text in enumerate(TOKENS) if text and set(text) <= set(b"abc ")]

# An expression is a leaf's text in GBNF, or a tuple of an operator and its operands.
leaves = st.sampled_from(['"a"', '"b"', '"ab"', '"c"', "[ab]", "[a-z]", *NAMES, *NAMES])
expressions = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.tuples(st.just(" "), inner, inner),
        st.tuples(st.just(" "), inner, inner, inner),
        st.tuples(st.just("|"), inner, inner),
        st.tuples(st.sampled_from([(0, 1), (0, None), (1, None), (2, 3), (0, 2)]), inner),
        st.tuples(inner, inner).map(lambda pair: (" ", pair[0], ((0, None), (" ", pair[1], pair[0])))),
    ),
    max_leaves=4,
)
bodies = st.tuples(st.just("|"), expressions, expressions | st.sampled_from(['"a"', '"b"', (" ",)]))


def recursive_bodies(name):
    """Left, right and both, which are rewritten before they reach the automaton."""
    shapes = [lambda x: (" ", name, x), lambda x: (" ", x, name), lambda x: (" ", name, x, name)]
    branches = st.builds(lambda shape, x: shape(x), st.sampled_from(shapes), expressions)
    return st.tuples(st.just("|"), branches, branches | expressions, expressions)


grammars = st.fixed_dictionaries({name: bodies | recursive_bodies(name) for name in NAMES})


def written(expression, is_lark):
    if isinstance(expression, str):
        return f"/{expression}/" if is_lark and expression[0] == "[" else expression
    operator, *operands = expression
    inner = [written(operand, is_lark) for operand in operands]
    if isinstance(operator, str):
        return f"({operator.join(inner)})"
    counted = ("~{}..{}" if is_lark else "{{{},{}}}").format(*operator)
    return f"({inner[0]})" + {(0, 1): "?", (0, None): "*", (1, None): "+"}.get(operator, counted)


def earley(rules, ignore):
    """Lark's parser for the rules in plain BNF, since it refuses some nestings of its own operators."""
    lines = ["start: root", ignore]

    def symbol(expression):
        if isinstance(expression, str):
            return written(expression, True)
        operator, *operands = expression
        inner = list(map(symbol, operands))
        name = f"part{len(lines)}"
        if isinstance(operator, str):
            ways = [" ".join(inner)] if operator == " " else inner
        elif operator[1] is None:
            ways = [" ".join(inner * operator[0]), f"{name} {inner[0]}"]
        else:
            ways = [" ".join(inner * count) for count in range(operator[0], operator[1] + 1)]
        lines.append(f"{name}: {' | '.join(dict.fromkeys(ways))}")
        return name

    for name, body in rules.items():
        lines.append(f"{name}: {symbol(body)}")
    parser = Lark("\n".join(lines), lexer="dynamic_complete", ambiguity="forest")

    def is_accepted(text):
        try:
            parser.parse(text)
        except UnexpectedInput:
            return False
        return True

    return is_accepted


def derives_text(expression, productive):
    if isinstance(expression, str):
        return expression not in NAMES or expression in productive
    operator, *operands = expression
    found = [derives_text(operand, productive) for operand in operands]
    return any(found) if operator == "|" else all(found) or operator[0] == 0


@settings(max_examples=settings.default.max_examples // 3)  # Lark takes 0.2 s for each
@given(grammars, st.sampled_from(["gbnf", "lark", "lark with spaces"]))
@example({"root": ("|", (" ", "root", '"c"', "root"), '"a"'), "x": '"a"', "y": '"b"'}, "gbnf")
def test_agrees_with_earley_and_has_no_dead_end(rules, syntax):
    is_lark, ignore = syntax != "gbnf", '%ignore " "' if syntax == "lark with spaces" else ""
    lines = [f"{name} {':' if is_lark else '::='} {written(body, is_lark)}" for name, body in rules.items()]
    try:
        machine = compile_grammar("\n".join([*lines, "start: root" if is_lark else "", ignore]))
    except ConstraintError as error:
        productive = set()
        for _ in NAMES:
            productive = {name for name in NAMES if derives_text(rules[name], productive)}
        blamed = next(name for name in NAMES if f"{name!r} derives no text" in str(error))
        assert blamed not in productive
        return

    is_accepted = earley(rules, ignore)
    texts = TEXTS + (["a b", " a", "b ", " ab  a "] if ignore else [])
    assert [text for text in texts if accepts(machine, text)] == list(filter(is_accepted, texts))
    for text in texts[:15]:
        state = state_after(machine, text)
        mask = allowed(machine, state)
        assert bool(mask) == (state != DEAD)
        for token in ALPHABET:
            assert (token in mask) == (state_after(machine, text + TOKENS[token].decode()) != DEAD)
        assert (EOS in mask) == machine.is_accepting(state)
    assert all(map(is_accepted, outputs(machine, 3, spare=(0, 2, 5))))
