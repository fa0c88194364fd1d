import json
from decimal import Decimal

import pytest

from guiderail.cli.spec_files import read_document, read_grammar
from guiderail.errors import ConstraintError

JSON = '{\n  "properties": {\n    "a/b": {"enum": ["Zoë",\n      "東京"]},\n    "c": true\n  }\n}\n'
YAML = "# a comment\nproperties:\n  a/b: {enum: [Zoë,\n    東京]}\n  c: true\n"
VALUE = {"properties": {"a/b": {"enum": ["Zoë", "東京"]}, "c": True}}


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
def test_encodings_and_line_ends(save, mark, encoding, newline):
    def saved(name, text):
        return save(name, (mark + text.replace("\n", newline)).encode(encoding))

    for name, text in [("s.json", JSON), ("s.YML", YAML), ("schema", JSON), ("schema.txt", YAML)]:
        file = read_document(saved(name, text))
        assert json.loads(file.text) == VALUE
        assert (
            file.locate(ConstraintError("why", pointer="#/properties/c")) == f"{name}:5: #/properties/c: why"
        )
    assert read_grammar(saved("g.gbnf", 'root ::= a\na ::= "é"\n')).text == 'root ::= a\na ::= "é"\n'


@pytest.mark.parametrize(("name", "text"), [("s.json", JSON), ("s.yaml", YAML)])
@pytest.mark.parametrize(
    ("pointer", "line"),
    [("#/properties", 2), ("#/properties/a~1b/enum/1", 4), ("#/properties/c/missing", 5)],
)
def test_a_pointer_becomes_a_line(save, name, text, pointer, line):
    error = ConstraintError("why", pointer=pointer)
    assert read_document(save(name, text)).locate(error) == f"{name}:{line}: {pointer}: why"


@pytest.mark.parametrize(
    ("yaml", "value"),
    [
        (
            "[yes, no, on, NO, 2024-01-31, 12:30, 1_000]",
            ["yes", "no", "on", "NO", "2024-01-31", "12:30", "1_000"],
        ),
        ("[True, ~, null, 'true', '1', !!str 2]", [True, None, None, "true", "1", "2"]),
        (
            "[1e3, .5, +7, 0x1F, 0.1000000000000000000001]",
            [1000, 0.5, 7, 31, Decimal("0.1000000000000000000001")],
        ),
        ("{200: a, null: b}", {"200": "a", "null": "b"}),
        ("a: &base {x: 1, y: 2}\nb: {y: 3, <<: *base}", {"a": {"x": 1, "y": 2}, "b": {"y": 3, "x": 1}}),
        ("---\na: 1\n---\n", {"a": 1}),
    ],
)
def test_yaml_values_keep_their_meaning(save, yaml, value):
    assert json.loads(read_document(save("s.yaml", yaml)).text, parse_float=Decimal) == value


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 30}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("s.json", " \n", "s.json:1: the file is empty"),
        ("s.json", '{\n"a": 1\n"b": 2}', "s.json:3:1: not valid JSON: expecting ',' delimiter"),
        ("s.json", '{\n"a": [1,]}', r"s.json:2:\d: .*comma"),
        ("s.json", '{\n// note\n"a": 1}', "s.json:2:1: JSON has no comments"),
        ("s.json", "{\n“a”: 1}", "s.json:2:1: JSON strings are in straight double quotes"),
        ("s.json", '{"pattern":\n"\\d"}', "s.json:2:2: a backslash"),
        ("s.json", '{"a": {\n', "s.json:2:1: .* at the end of the file"),
        ("s.json", '{"a": [{"b": 1,\n"b": 2}]}', "s.json:2: the key 'b' appears twice"),
        ("s.json", '{\n"a": "é"}'.encode("cp1252"), "s.json:2: byte 0xE9 is not valid UTF-8"),
        ("s.json", "[" * 200_000, "s.json: the document is nested too deeply"),
        ("s.yaml", "a:\n\tb: 1", "s.yaml:2:1: not valid YAML"),
        ("s.yaml", "a: 1\na: 2", "s.yaml:2:1: the key 'a' appears twice"),
        ("s.yaml", "a: 1\n---\nb: 2", "s.yaml:3: a second document"),
        ("s.yaml", "# nothing", "s.yaml:1: the file holds no YAML document"),
        ("s.yaml", "a:\n  - 01234", "s.yaml:2:5: 01234 may be octal"),
        ("s.yaml", "a: .inf", "s.yaml:1:4: JSON has no number"),
        ("s.yaml", "a: !include b.yaml", "s.yaml:1:4: the tag !include"),
        ("s.yaml", "a: 1\nb: \x01", r"s.yaml:2: YAML does not allow U\+0001"),
        ("s.yaml", "&a {b: *a}", "s.yaml: .* contains itself"),
        ("s.yaml", ALIAS_BOMB, "aliases written out"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_file_gives_its_line_and_cause(save, name, content, message):
    with pytest.raises(ConstraintError, match=message):
        read_document(save(name, content))
