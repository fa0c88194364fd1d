"""The kernels' JSON parser against Python's."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guiderail.compile.json_schema.direct import tape
from guiderail.compile.json_schema.direct.tape import Tape, Value, parse
from guiderail.fsm.native import Int32, Owner, UInt8, Vec, entry, kernel
from guiderail.fsm.native.layout import size_of


@kernel
def contents(parsed: Tape) -> tuple[Vec[UInt8], Vec[Value], Vec[Int32]]:
    return parsed.text, parsed.values, parsed.objects


def on_tape(data):
    """The value, with objects as tuples of pairs, and the objects in order. None if it is refused."""
    owner = Owner(Tape)
    if not entry(parse)(owner.data, data):
        return None
    text, values, objects = entry(contents)(owner.data)
    cells, width = memoryview(values).cast("i"), size_of(Value) // 4

    def read(index):
        kind, start, end, _, after, count = cells[index * width : index * width + 6]
        if kind in (tape.STRING, tape.KEY):
            return text[start:end].decode()
        if kind not in (tape.ARRAY, tape.OBJECT):
            return json.loads(text[start:end])
        parts, part = [], index + 1
        while part < after:
            assert cells[part * width + 3] == index
            parts.append(read(part))
            part = cells[part * width + 4]
        assert len(parts) == count
        return parts if kind == tape.ARRAY else tuple(zip(parts[::2], parts[1::2], strict=True))

    return read(tape.ROOT), [read(index) for index in memoryview(objects).cast("i")]


def in_python(data):
    objects = []
    try:
        value = json.loads(data, object_pairs_hook=lambda pairs: objects.append(tuple(pairs)) or objects[-1])
    except ValueError:
        return None
    return value, objects


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(SCALARS | st.text(), lambda part: st.lists(part) | st.dictionaries(st.text(), part))


@given(VALUES, st.booleans(), st.sampled_from([None, 0, "\t"]))
def test_it_reads_what_python_writes(value, ensure_ascii, indent):
    data = json.dumps(value, ensure_ascii=ensure_ascii, indent=indent).encode()
    assert on_tape(data) == in_python(data)


def test_it_agrees_with_python_on_damaged_documents():
    whole = r' {"a\/\u00E9\n": [-0, 10.5e+3, 0.1E2, true, false, null, [], {}], "": {"a": "\\\"", "a": -12}} '
    rng, read = random.Random(0), 0
    for _ in range(20_000):
        text = list(whole)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text[at : at + rng.randint(0, 3)] = rng.choices('{}[]",:\\ \n\0u01-.eE', k=rng.randint(0, 2))
        data = "".join(text[: rng.choice([None, None, rng.randrange(len(text))])]).encode()
        expected = in_python(data.decode())
        assert on_tape(data) == expected, data
        read += expected is not None
    assert read > 500


@pytest.mark.parametrize(
    "text",
    [
        "NaN",
        "-Infinity",
        r'"\ud83d"',
        r'"\ude00\ud83d"',
        r'"\ud83d\u0041"',
        "1" * 200,
        "[" * 300 + "]" * 300,
    ],
)
def test_it_leaves_odd_documents_to_python(text):
    assert in_python(text) is not None
    assert on_tape(text.encode()) is None
