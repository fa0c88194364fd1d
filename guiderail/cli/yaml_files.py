"""Turns YAML into JSON text, reading plain values as YAML 1.2 and OpenAPI do.

PyYAML's own constructors follow YAML 1.1, which would quietly change a schema: `[yes, no]` would be
booleans, `2024-01-31` a date, `12:30` the number 750 and `1e3` a string. So only its parser is used.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache

import yaml

from guiderail.errors import ConstraintError
from guiderail.limits import MOST_YAML_CHARACTERS

_TAG = "tag:yaml.org,2002:"
_PLAIN = "plain"  # the tag of a scalar with neither quotes nor a tag of its own
_WORDS = {"": "null", "~": "null"} | {
    spelling: word for word in ("null", "true", "false") for spelling in (word, word.title(), word.upper())
}
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,9})?")
_OTHER_BASE = re.compile(r"0o[0-7]+|0x[0-9a-fA-F]{1,1000}")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF|nan|NaN|NAN)")


class _Loader(yaml.BaseLoader):  # type: ignore[misc]
    def resolve(self, kind: type, value: str, implicit: tuple[bool, bool]) -> str:
        return _PLAIN if kind is yaml.ScalarNode and implicit[0] else super().resolve(kind, value, implicit)


def read_yaml(name: str, text: str) -> tuple[str, Callable[[list[str]], int]]:
    """The document as JSON text, and a function that finds the line of a path in it."""

    def fault(node: yaml.Node, cause: str) -> ConstraintError:
        return ConstraintError(f"{name}:{node.start_mark.line + 1}:{node.start_mark.column + 1}: {cause}")

    @cache
    def members(node: yaml.Node) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """Each key or index, with the node where the member starts and the node of its value."""
        if isinstance(node, yaml.SequenceNode):
            return {str(index): (item, item) for index, item in enumerate(node.value)}
        found: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own = set()
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if not isinstance(key, yaml.ScalarNode):
                raise fault(key, "a key must be a string; quote it if it holds brackets")
            if key.value == "<<" and key.tag == _PLAIN:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise fault(key, "only mappings can be merged with <<")
                    found |= {step: member for step, member in members(source).items() if step not in found}
            elif key.value in own:
                raise fault(key, f"the key {key.value!r} appears twice")
            else:
                own.add(key.value)
                found[key.value] = (key, value)
        return found

    def scalar(node: yaml.ScalarNode) -> str:
        value: str = node.value
        if node.tag != _TAG + "str":
            if value in _WORDS:
                return _WORDS[value]
            if re.fullmatch("0[0-9]+", value):
                raise fault(node, f"{value} may be octal, decimal or a string; quote it or drop the zero")
            if _DECIMAL.fullmatch(value):
                return str(Decimal(value))
            if _OTHER_BASE.fullmatch(value):
                return str(Decimal(int(value, 0)))
            if _NOT_FINITE.fullmatch(value):
                raise fault(node, f"JSON has no number {value}")
        return json.dumps(value, ensure_ascii=False)

    @cache
    def to_json(node: yaml.Node) -> str:
        if node.tag.removeprefix(_TAG) not in (_PLAIN, "str", "int", "float", "bool", "null", "seq", "map"):
            raise fault(node, f"the tag {node.tag} has no meaning in JSON")
        if isinstance(node, yaml.ScalarNode):
            return scalar(node)
        parts = {step: to_json(value) for step, (_, value) in members(node).items()}
        if sum(map(len, parts.values())) > MOST_YAML_CHARACTERS:
            raise fault(
                node, f"with its aliases written out, this has over {MOST_YAML_CHARACTERS:,} characters"
            )
        if isinstance(node, yaml.SequenceNode):
            return f"[{','.join(parts.values())}]"
        return "{" + ",".join(f"{json.dumps(key)}:{part}" for key, part in parts.items()) + "}"

    def find_line(path: list[str]) -> int:
        start = node = root
        for step in path:
            if step not in members(node):
                break
            start, node = members(node)[step]
        return int(start.start_mark.line) + 1

    root = _compose(name, text)
    return to_json(root), find_line


def _compose(name: str, text: str) -> yaml.Node:
    try:
        documents = [node for node in yaml.compose_all(text, _Loader) if node.value != ""]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise ConstraintError(f"{name}:{mark.line + 1}:{mark.column + 1}: not valid YAML: {cause}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConstraintError(f"{name}:{line}: YAML does not allow U+{error.character:04X}") from None
    if not documents:
        raise ConstraintError(f"{name}:1: the file holds no YAML document")
    if len(documents) > 1:
        raise ConstraintError(f"{name}:{documents[1].start_mark.line + 1}: a second document starts here")
    return documents[0]
