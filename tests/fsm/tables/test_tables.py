"""Tables against the lazy automaton, on random grammars and real schemas; and their check."""

import json

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from guiderail import Compiler, GuidedDecodingParams, Limits, Vocabulary
from guiderail.compile.machine import compiled_of
from guiderail.fsm.automaton import tokenize
from guiderail.fsm.tables import build
from guiderail.fsm.tables.tables import Tables
from tests.fsm.grammars import compounds, lexicons, machine_of, pieces
from tests.fsm.tables.walker import compare_with_the_cpu, known_tables, tables_of
from tests.oracle import allowed_tokens

LONGER = [
    b'{"',
    b'":',
    b'":"',
    b'"}',
    b'","',
    b'"]}',
    b"}}",
    b'},"',
    b"1}",
    b"]],",
    b"name",
    b'name":',
    b"aaa",
]
INDENTS = [b" " * count + tail for count in (2, 5, 60, 126) for tail in (b"", b'"', b"}", b'},"')]
TOKENS = [*(bytes([byte]) for byte in range(256)), None, *LONGER, *INDENTS]
OPEN = {"type": "object", "properties": {"name": {"type": "string", "maxLength": 7}, "next": {"$ref": "#"}}}
BRANCHES = [{"properties": {"a": OPEN["properties"]["name"], key: {"type": "null"}}} for key in "bc"]

long_runs = st.tuples(st.just("repeat"), st.just(("set", b"a")), st.just(0), st.integers(33, 34))
run_lexemes = st.tuples(
    st.just("lexeme"),
    st.tuples(st.just("cat"), long_runs, st.sampled_from([("text", b""), ("text", b"b"), ("set", b"ac")])),
    st.none(),
    st.just(frozenset()),
)
grammars = st.lists(st.recursive(pieces | run_lexemes, compounds, max_leaves=6), min_size=2, max_size=2)


def compiled(**constraint):
    return Compiler(Vocabulary(TOKENS, [256])).compile(GuidedDecodingParams(**constraint))


@settings(max_examples=300, phases=[Phase.generate])
@given(grammars, lexicons, st.sampled_from([1, 2, 4, 45]), st.integers(0, 99))
def test_a_random_grammar_has_the_masks_of_its_automaton_or_no_tables(grammar, lexicon, spare, seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lexicon, "limits", Limits(table_work=200_000))
        tables = (machine := machine_of(grammar, lexicon)) and build.build_tables(
            compiled_of(machine).automaton
        )
    if not isinstance(tables, Tables):
        return
    state, script = machine.start, [0] * 40 * (seed % 2)
    for mask, expected, token in compare_with_the_cpu(machine, tables, tables.shortest + spare, seed, script):
        # Under a tight budget, the lazy masks may miss a token that an ambiguous text can read two ways.
        whole = allowed_tokens(machine, state)
        assert mask
        assert mask <= whole
        assert mask == whole or expected != whole
        state = machine.advance(state, token)
    assert machine.is_accepting(state)


@pytest.mark.parametrize(
    ("constraint", "text"),
    [
        ({"json": OPEN}, '{"name":"aaaaaaa","next":{"name":"é\\n"},"nam\\u0066":[[1]],"b":{"c":{}}}'),
        ({"json": {"anyOf": BRANCHES}}, '{"a":"aaaaaaa","c":null,"d":1}'),
        ({"json": {"type": "array", "items": OPEN, "minItems": 6, "maxItems": 9}}, json.dumps([{}] * 9)),
        ({"json_object": True}, '{"a":{\n' + " " * 128 + '"b":1\n' + " " * 127 + '},"c":2}'),
        ({"regex": "[ab]{0,40}b"}, "a" * 40 + "b"),
        ({"choice": [""]}, ""),
        ({"grammar": 'start: ("not" A | A "=" /[0-9]+/)+\nA: /[a-z]+/\n%ignore " "'}, "not a note= 12 b=1"),
        ({"grammar": 'start: "a" list\nlist: "[" (list | /[a-z]{1,40}/)* "]"\n%ignore " "'}, "a [ab [c]d ]"),
    ],
)
@pytest.mark.parametrize("spare", [1, 8, 90])
@pytest.mark.parametrize("careful", [False, True])
def test_masks_equal_the_cpus_under_any_budget(constraint, text, spare, careful):
    tables = tables_of(machine := compiled(**constraint), careful)
    script = tokenize(compiled_of(machine).automaton.lexicon, text.encode())
    max_tokens = tables.shortest + spare
    for mask, expected, _ in compare_with_the_cpu(machine, tables, max_tokens, spare, script, careful):
        assert mask == expected


def test_lengths_and_indents_take_no_states():
    short, long = (tables_of(compiled(json={"type": "string", "maxLength": most})) for most in (50, 10**9))
    assert len(short.states) == len(long.states)
    assert len(tables_of(compiled(json={"type": "array", "items": {"type": "null"}})).states) < 128


def test_tables_do_not_depend_on_what_came_before():
    compiler = Compiler(Vocabulary(TOKENS, [256]))
    tables_of(compiler.compile(GuidedDecodingParams(json={"anyOf": BRANCHES})))
    used = compiler.compile(GuidedDecodingParams(json=OPEN))
    allowed_tokens(used, used.advance(used.start, TOKENS.index(b'{"')))
    size = compiled_of(used).automaton.nbytes
    assert known_tables(used) is None
    for name, array in tables_of(compiled(json=OPEN)).arrays().items():
        assert np.array_equal(array, getattr(tables_of(used), name)), name
    assert compiled_of(used).automaton.nbytes == size


@pytest.mark.parametrize(
    ("constraint", "reason"),
    [
        ({"json": {"type": "array", "items": {"type": "string"}, "uniqueItems": True}}, "remembers"),
        ({"grammar": 'root ::= "a" root "b" | "a" root | "c"'}, "Limits.table_work"),
        ({"grammar": 'root ::= item "a"?\nitem ::= "(" item ")" | "a"+'}, "ambiguous"),
        ({"regex": "[ab]*a[ab]{40}"}, "Limits.table_work"),
    ],
)
def test_a_machine_without_tables_says_why(constraint, reason):
    compiler = Compiler(Vocabulary(TOKENS, [256]), limits=Limits(table_work=2_000_000))
    assert reason in tables_of(compiler.compile(GuidedDecodingParams(**constraint)))


@pytest.mark.parametrize("pattern", ["[ab]*a[ab]{40}", ".*[aeiou].{30}", r"(\w+\s?){1,200}"])
def test_a_build_that_gives_up_has_taken_memory_in_proportion_to_its_limit(pattern):
    compiler = Compiler(Vocabulary(TOKENS, [256]), limits=Limits(table_work=1_000_000))
    automaton = compiled_of(compiler.compile(GuidedDecodingParams(regex=pattern))).automaton
    before = automaton.nbytes + automaton.lexicon.nbytes
    assert "Limits.table_work" in build.build_tables(automaton)
    assert automaton.nbytes + automaton.lexicon.nbytes - before < 16_000_000


def test_the_check_names_any_array_that_is_out_of_bounds_or_misshapen():
    arrays = tables_of(compiled(json=OPEN)).arrays()
    Tables.from_arrays(arrays, len(TOKENS))
    for name, array in arrays.items():
        wrong = [array.astype(np.int64), array[..., None]]
        for column in range(0 if name in ("splits", "rows") else array[:1].size):
            wrong.append(array.copy())
            wrong[-1].reshape(len(array), -1)[-1, column] = -(2**30)
        for bad in wrong:
            with pytest.raises(ValueError, match=name):
                Tables.from_arrays(arrays | {name: bad}, len(TOKENS))
        with pytest.raises(ValueError, match=name):
            Tables.from_arrays({other: kept for other, kept in arrays.items() if other != name}, len(TOKENS))
        if name != "end_tokens":  # something points into each of the others
            with pytest.raises(ValueError, match="must be from"):
                Tables.from_arrays(arrays | {name: array[:0]}, len(TOKENS))
