import json
import re
import shutil
import subprocess
from itertools import product
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guiderail import GuidedDecodingParams as Guided
from guiderail.cli.drawing import draw
from guiderail.cli.drawing.characters import unfold
from guiderail.cli.drawing.graph import END, SKIP, Edge, Graph
from guiderail.compile.lowering import lower_spec
from guiderail.compile.regex import regex_term
from guiderail.compile.spec import Spec
from guiderail.fsm.automaton.program import Program
from guiderail.fsm.lexicon import Lexicon
from tests.compile.saving.machines import TREE, VOCABULARY

HOSTILE = ['"]; x [label="', "\\N\\G\\l\\", "&amp;<b>&#65;", "a\nb\0\u202e", "{é|}"]


def drawing(**constraint):
    guided, program = Guided(**constraint), Program(Lexicon(VOCABULARY))
    return draw(program, lower_spec(Spec(guided), program))


def labels(**constraint):
    """The lines on edges."""
    found = re.findall(r'-> \w+ \[label=("(?:[^"\\]|\\.)*")\];$', drawing(**constraint), re.MULTILINE)
    return [line for label in found for line in json.loads(label).split("\n")]


def spells(start, edges, text):
    places, pending = set(), [(start, 0)]
    while pending:
        node, at = place = pending.pop()
        if place not in places:
            places.add(place)
            pending += (
                (to, at + len(label))
                for source, label, to in edges
                if source == node and text.startswith(label, at)
            )
    return (END, len(text)) in places


@given(
    st.lists(
        st.builds(
            Edge, st.integers(0, 4), st.sampled_from([SKIP, "a", "b"]), st.sampled_from([*range(5), END])
        ),
        min_size=4,
        max_size=10,
    )
)
def test_making_a_graph_small_keeps_its_texts(edges):
    graph = Graph(0, edges)
    for text in ("".join(letters) for length in range(5) for letters in product("ab", repeat=length)):
        assert spells(graph.start, graph.edges, text) == spells(0, edges, text)


def test_characters_are_put_together_from_their_bytes():
    lexicon = Lexicon(VOCABULARY)
    fsm = unfold(lexicon, regex_term("[a-cé-\u0805\U0001f600-\U0010ffff]€?", lexicon), 3)
    assert fsm.edges == (
        ((((0x61, 0x63), (0xE9, 0x805), (0x1F600, 0x10FFFF)), 1),),
        ((((0x20AC, 0x20AC),), 2),),
        (),
    )
    assert fsm.finals == (1, 2)


@pytest.mark.parametrize(
    ("schema", "label"),
    [
        ({"type": "string", "maxLength": 5}, '"‹text, length ≤ 5›"'),
        ({"type": "string", "minLength": 2}, '"‹2 or more characters›"'),
        ({"type": "string", "format": "date"}, '"‹date›"'),
        ({"type": "string", "pattern": "^[A-Z]+$"}, '"‹/^[A-Z]+$/›"'),
        ({"type": "integer", "minimum": 0, "maximum": 1000}, "‹integer ≥ 0, ≤ 1000›"),
        ({"type": "number", "exclusiveMinimum": 0.5, "multipleOf": 0.25}, "‹number > 0.5, multiple of 0.25›"),
        ({"type": "boolean"}, "‹boolean›"),
        ({"type": "object", "properties": {"a": {}}}, '‹text, not "a"›'),
        ({"type": "array", "items": {"type": "null"}, "minItems": 3, "maxItems": 90}, "2 to 89 times›"),
        ({"type": "array", "uniqueItems": True}, "‹the rest, built on demand›"),
    ],
)
def test_json_values_are_described(schema, label):
    assert any(label in line for line in labels(json=schema))


def test_a_pattern_is_drawn_if_small_and_named_if_not():
    assert set(labels(regex=r"[^,]*,(yes|no)\d")) == {"‹not ,›", ",", "yes", "no", "‹0-9 …›"}
    assert labels(regex="a{500}") == ["‹/a{500}/›"]


def test_a_recursive_schema_is_drawn_once():
    assert labels(json=TREE).count("‹root›") == 1
    assert "cluster" not in drawing(json=TREE)


def test_keys_in_any_order_are_drawn():
    schema = {
        "type": "object",
        "properties": {"x": {"const": 1}, "y": {"const": 2}},
        "additionalProperties": False,
    }
    text = "\n".join(labels(json=schema, key_order="any"))
    assert 'x":1' in text
    assert 'y":2' in text


def test_a_large_machine_is_drawn_in_part():
    text = drawing(json={"type": "object", "properties": {f"k{i}": {"type": "string"} for i in range(2000)}})
    assert "Only the start of this machine is drawn" in text
    assert text.count("\n") < 1000


def test_users_text_stays_in_its_label():
    text = drawing(choice=HOSTILE)
    assert len(re.findall("->", re.sub(r'"(?:[^"\\]|\\.)*"', "", text))) == 2
    assert text.replace("\n", "").isprintable()


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_shows_users_text_as_it_is():
    svg = subprocess.run(
        ["dot", "-Tsvg"], input=drawing(choice=HOSTILE).encode(), capture_output=True, check=True
    )
    shown = {element.text for element in ElementTree.fromstring(svg.stdout).iterfind(".//{*}text")}
    assert shown == {'"];␣x␣[label="', "\\N\\G\\l\\", "&amp;<b>&#65;", r"a\nb\x00\u202e", "{é|}"}
