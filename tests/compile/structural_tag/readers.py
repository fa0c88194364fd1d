"""Each style of arguments, written and read in the plainest way: the oracle of test_styles.py.

A reader cuts the text at the style's markers and only then looks at a value, as real parsers do. Where the
style does not say a value's type, it tries the schema's other types before the string.
"""

import json
import re

MINIMAX = "]<]minimax[>["
QUOTE = '<|"|>'
FLAT = {
    "qwen_xml": "<parameter={key}>\n{value}\n</parameter>",
    "minimax_xml": '<parameter name="{key}">{value}</parameter>',
    "glm_xml": "<arg_key>{key}</arg_key><arg_value>{value}</arg_value>",
    "deepseek_xml": '<｜DSML｜parameter name="{key}" string="{is_string}">{value}</｜DSML｜parameter>',
    "deepseek_v4_1_xml": '<｜DSML｜ parameter name="{key}" string="{is_string}">{value}</｜DSML｜ parameter>',
    "kimi_k3_xml": '<|open|>argument key="{key}" type="{kind}"<|sep|>{value}<|close|>argument<|sep|>',
}
NESTED = ["cohere_xml", "minimax_m3_xml", "gemma"]
STYLES = [*FLAT, *NESTED]
KINDS = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}


def bare(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def written(style, value):
    """Arguments as a model's chat template writes them."""
    if style in FLAT:
        return "\n".join(
            FLAT[style].format(
                key=key.replace("&", "&amp;") if style == "kimi_k3_xml" else key,
                value=bare(item),
                kind=KINDS.get(type(item), "null"),
                is_string=json.dumps(isinstance(item, str)),
            )
            for key, item in value.items()
        )
    if not isinstance(value, list | dict):
        return QUOTE + value + QUOTE if style == "gemma" and isinstance(value, str) else bare(value)
    pairs = value.items() if isinstance(value, dict) else [(None, item) for item in value]
    parts = []
    for key, item in pairs:
        inner = written(style, item)
        if style == "gemma":
            parts.append(inner if key is None else f"{key}:{inner}")
        elif style == "minimax_m3_xml":
            parts.append(f"{MINIMAX}<{key or 'item'}>{inner}{MINIMAX}</{key or 'item'}>")
        else:
            label = {str: "raw", list: "list", dict: "dict"}.get(type(item), "json")
            name = "" if key is None else f' name="{key.replace("&", "&amp;")}"'
            parts.append(f'<cofl:value{name} type="{label}">{inner}</cofl:value>')
    if style != "gemma":
        return "".join(parts)
    return ("{%s}" if isinstance(value, dict) else "[%s]") % ",".join(parts)


def read(style, text, schema):
    if style == "gemma":
        halves = enumerate(text.split(QUOTE))
        key = re.compile(r"(?<=[{,])\s*([^:,{}\[\]]+?)\s*:")
        return json.loads(
            "".join(
                json.dumps(half) if index % 2 else key.sub(lambda found: json.dumps(found[1]) + ":", half)
                for index, half in halves
            )
        )
    if style == "cohere_xml":
        tag = r'<cofl:value(?: name="(?P<key>[^"]*)")? type="(?P<label>\w+)">|</cofl:value>'
        return _from_cohere("dict", _elements(text, tag))
    if style == "minimax_m3_xml":
        tag = re.escape(MINIMAX) + r"<(?:/(?P<closed>[^>]*)|(?P<key>[^>]*))>"
        return _from_minimax(_elements(text, tag), schema | {"type": "object"})
    member = re.escape(FLAT[style].replace("\n", "")).replace("><arg_value", r">\s*<arg_value")
    member = re.compile(re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>.*?)", member), re.DOTALL)
    assert not member.sub("", text).strip()
    arguments = {}
    for found in map(re.Match.groupdict, member.finditer(text)):
        key, value = found["key"], found["value"]
        if style == "qwen_xml":
            value = value.removeprefix("\n").removesuffix("\n")
        if "kind" in found:
            arguments[_unescaped(key)] = value if found["kind"] == "string" else json.loads(value)
        else:
            is_json = found.get("is_string") == "false"
            arguments[key] = json.loads(value) if is_json else _guessed(value, _member_schema(schema, key))
    return arguments


def _member_schema(schema, key):
    if key in schema.get("properties", {}):
        return schema["properties"][key]
    patterns = schema.get("patternProperties", {}).items()
    other = schema.get("additionalProperties") or {}
    return next((value for pattern, value in patterns if re.search(pattern, key)), other)


def _types(schema):
    schema = schema if isinstance(schema, dict) else {}
    named = schema.get("type", [])
    types = {named} if isinstance(named, str) else set(named)
    types |= {KINDS.get(type(value), "null") for value in schema.get("enum", [])}
    return types.union(*map(_types, schema.get("anyOf", []))) or {"string"}


def _guessed(text, schema):
    types = _types(schema)
    readers = {
        "null": lambda text: {"null": None}[text.lower()],
        "integer": int,
        "number": lambda text: json.loads(json.dumps(float(text) if set(text) & set(".eE") else int(text))),
        "boolean": lambda text: {"true": True, "1": True, "false": False, "0": False}[text.lower().strip()],
        "array": json.loads,
        "object": json.loads,
    }
    for name, reader in readers.items():
        try:
            if name in types:
                return reader(text)
        except (KeyError, ValueError):
            pass
    return text if "string" in types else json.loads(text)


def _elements(text, tag):
    """The text of the outermost element, or its children as (the fields of the tag, their content)."""
    stack, start = [({}, [])], 0
    for found in re.finditer(tag, text):
        between, start = text[start : found.start()], found.end()
        if "</" not in found[0]:
            assert not between.strip()
            stack.append((found.groupdict(), []))
            continue
        fields, children = stack.pop()
        assert found.groupdict().get("closed", fields["key"]) == fields["key"]
        assert not (children and between.strip())
        stack[-1][1].append((fields, children or between))
    ((_, children),) = stack
    return children or text


def _from_cohere(label, content):
    if label in ("raw", "json"):
        return content if label == "raw" else json.loads(content)
    children = content.strip() if isinstance(content, str) else content
    pairs = [(fields["key"], _from_cohere(fields["label"], child)) for fields, child in children]
    return (
        [value for _, value in pairs] if label == "list" else {_unescaped(key): value for key, value in pairs}
    )


def _from_minimax(content, schema):
    schema = schema if isinstance(schema, dict) else {}
    types = _types(schema)
    if isinstance(content, str):
        is_empty = types & {"array", "object"} and "string" not in types and not content.strip()
        return ([] if "array" in types else {}) if is_empty else _guessed(content, schema)
    schema = next((way for way in schema.get("anyOf", []) if _types(way) & {"array", "object"}), schema)
    if "array" in types:
        return [_from_minimax(child, schema.get("items")) for _, child in content]
    keys = [fields["key"] for fields, _ in content]
    assert len(set(keys)) == len(keys) or types == {"string"}
    return {
        key: _from_minimax(child, _member_schema(schema, key))
        for key, (_, child) in zip(keys, content, strict=True)
    }


def _unescaped(key):
    return key.replace("&quot;", '"').replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
