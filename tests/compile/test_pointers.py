import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guiderail.compile.pointers import values_ending_after


@pytest.mark.parametrize(
    ("marked", "pointers"),
    [
        ('{"to": "Acme", "amount": 1250|, "unit": "USD"}', ["/amount", "/unit", ""]),
        ('{"to": "Acme"|, "ok": true}', ["/ok", ""]),
        ('{"ok": true|}', [""]),
        ('{"a/b": [1, {"~": "x|"}], "\\u0063": []}', ["/a~1b/1/~0", "/a~1b/1", "/a~1b", "/c", ""]),
        ('{"a": ["],\\"", |"cut', ["/a/1", "/a", ""]),
        ('{"a": "cut\\|', ["/a", ""]),
        ('{"a": 1, "b|', [""]),
        ('{"a": tr|', ["/a", ""]),
        ('{"": |1, "": 2}', ["/", ""]),
        ("12|", [""]),
        ("[1]|", []),
        ("|", []),
    ],
)
def test_the_values_after_the_mark(marked, pointers):
    assert values_ending_after(marked.replace("|", ""), marked.index("|")) == pointers


TEXTS = st.text('a/~"\\,]é', max_size=3)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
)


def ends(value, pointer, start):
    """Each value's pointer and end in `json.dumps(value)`, from the lengths of its parts."""
    at = start + 1
    for key, item in (
        value.items() if type(value) is dict else enumerate(value) if type(value) is list else ()
    ):
        at += len(json.dumps(key)) + 2 if type(value) is dict else 0
        yield from ends(item, f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}", at)
        at += len(json.dumps(item)) + 2
    yield pointer, start + len(json.dumps(value)) + (type(value) is int)


@given(VALUES)
def test_every_offset_of_generated_values(value):
    text = json.dumps(value)
    for offset in range(len(text) + 1):
        expected = [pointer for pointer, end in ends(value, "", 0) if end > offset]
        assert values_ending_after(text, offset) == expected
        assert set(values_ending_after(text[:offset], offset)) <= set(expected)
