"""What each family of models writes round the arguments of its tool calls, by XGrammar's names for them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

Format = dict[str, Any]

NAME, INDEX = "\0", "\1"  # in a `begin`: the tool's name, and the number of the call
PLAIN_NAME = re.compile(r'[^\s"&<>{\x00-\x1f]+')  # which no format needs to escape

_MINIMAX = "]<]minimax[>["


@dataclass(frozen=True)
class Calls:
    begins: tuple[str, ...]  # each way to open a call
    end: str
    style: str = "json"
    separator: str = "\n"
    section: tuple[str, str] | None = None  # round all the calls
    trigger: str = ""  # the text that commits to a call, if that is not the first marker
    text_end: str = ""  # which closes the text before the calls, whether or not there are any
    message_end: str = ""
    stray: str = ""  # which the parser takes for the start of a call even outside the section

    def has_quoted_name(self) -> bool:
        """Whether the name is a JSON string, which can be any text."""
        return f'"name": {NAME}' in self.begins[0]

    def format(self, tools: Mapping[str, Any], required: bool, parallel: bool) -> Format:
        tags = [self._tag(begin, name, schema) for name, schema in tools.items() for begin in self.begins]
        only_calls: Format = {
            "type": "tags_with_separator",
            "separator": self.separator,
            "at_least_one": True,
        }
        only_calls |= {"tags": tags, "stop_after_first": not parallel}
        if self.section:
            tags = [{"type": "tag", "begin": self.section[0], "content": only_calls, "end": self.section[1]}]
            only_calls = tags[0]
        if self.text_end:
            text = _text("") if required else {"type": "any_text"}
            calls = only_calls if required else {"type": "optional", "content": only_calls}
            closed = {"type": "tag", "begin": "", "content": text, "end": self.text_end}
            return _sequence(closed, calls, _text(self.message_end))
        if required:
            return only_calls
        triggers = [self.trigger] if self.trigger else sorted({_first_marker(tag["begin"]) for tag in tags})
        return {
            "type": "triggered_tags",
            "triggers": triggers,
            "tags": tags,
            "stop_after_first": not parallel,
        }

    def _tag(self, begin: str, name: str, schema: Any) -> Format:
        spelled = json.dumps(name, ensure_ascii=False) if self.has_quoted_name() else name
        content = {"type": "json_schema", "json_schema": schema}
        content |= {} if self.style == "json" else {"style": self.style}
        begin, is_numbered, rest = begin.replace(NAME, spelled).partition(INDEX)
        if is_numbered:
            content = _sequence({"type": "regex", "pattern": "[0-9]{1,4}"}, _text(rest), content)
        return {"type": "tag", "begin": begin, "content": content, "end": self.end}


class _Harmony(Calls):
    """A turn is messages on channels: perhaps a thought, and then a call, which ends it, or an answer."""

    def format(self, tools: Mapping[str, Any], required: bool, parallel: bool) -> Format:
        def message(channel: str, end: str | list[str]) -> Format:
            begin = f"<|channel|>{channel}<|message|>"
            return {"type": "tag", "begin": begin, "content": {"type": "any_text"}, "end": end}

        thought = {"type": "optional", "content": message("analysis", "<|end|><|start|>assistant")}
        answers = [] if required else [message("final", ["<|end|>", "<|return|>"])]
        return _sequence(
            thought, {"type": "or", "elements": [super().format(tools, True, parallel), *answers]}
        )


def as_json(begin: str, end: str, arguments_key: str = "arguments") -> Calls:
    opening = f'{begin}{{"name": {NAME}, {json.dumps(arguments_key)}: '
    return Calls((opening,), "}" + end, trigger=begin.rstrip() or begin + '{"name":')


def _dsml(section: str, invoke: str, style: str) -> Calls:
    tags = f"<｜DSML｜{section}>\n", f"</｜DSML｜{section}>"
    opener = f"<｜DSML｜{invoke} name="
    return Calls((f'{opener}"{NAME}">\n',), f"</｜DSML｜{invoke}>\n", style, "", tags, stray=opener)


_DEEPSEEK_SECTION = "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"
_QWEN_XML = Calls((f"<tool_call>\n<function={NAME}>\n",), "\n</function>\n</tool_call>", "qwen_xml")

MODELS = {
    "llama": replace(as_json("", "", "parameters"), separator="; "),
    "qwen_3": as_json("<tool_call>\n", "\n</tool_call>"),
    "exaone": as_json("<tool_call>", "</tool_call>"),
    "kimi": Calls(
        (f"<|tool_call_begin|>functions.{NAME}:{INDEX}<|tool_call_argument_begin|>",),
        "<|tool_call_end|>",
        separator="",
        section=("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
    ),
    "deepseek_r1": Calls(
        (f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>{NAME}\n```json\n",),
        "\n```<｜tool▁call▁end｜>",
        section=_DEEPSEEK_SECTION,
        stray="<｜tool▁call▁begin｜>",
    ),
    "deepseek_v3_1": Calls(
        (f"<｜tool▁call▁begin｜>{NAME}<｜tool▁sep｜>",),
        "<｜tool▁call▁end｜>",
        separator="",
        section=_DEEPSEEK_SECTION,
        stray="<｜tool▁call▁begin｜>",
    ),
    "harmony": _Harmony(
        (
            f"<|channel|>commentary to=functions.{NAME} <|constrain|>json<|message|>",
            f"<|channel|>commentary to=functions.{NAME}<|constrain|>json<|message|>",
            f" to=functions.{NAME}<|channel|>commentary <|constrain|>json<|message|>",
            f" to=functions.{NAME}<|channel|>commentary json<|message|>",
        ),
        "<|call|>",
        separator="<|start|>assistant",
    ),
    "qwen_3_coder": _QWEN_XML,
    "qwen_3_5": _QWEN_XML,
    "mimo": Calls((f"<tool_call><function={NAME}>",), "</function></tool_call>", "qwen_xml", ""),
    "glm_4_7": Calls((f"<tool_call>{NAME}",), "</tool_call>", "glm_xml", ""),
    "minimax": Calls(
        (f'<invoke name="{NAME}">\n',),
        "</invoke>\n",
        "minimax_xml",
        separator="",
        section=("<minimax:tool_call>\n", "</minimax:tool_call>"),
    ),
    "minimax_m3": Calls(
        (f'{_MINIMAX}<invoke name="{NAME}">',),
        f"{_MINIMAX}</invoke>\n",
        "minimax_m3_xml",
        separator="",
        section=(f"{_MINIMAX}<tool_call>\n", f"{_MINIMAX}</tool_call>"),
        trigger=f"{_MINIMAX}<tool_call>",
    ),
    "deepseek_v3_2": _dsml("function_calls", "invoke", "deepseek_xml"),
    "deepseek_v4": _dsml("tool_calls", "invoke", "deepseek_xml"),
    "deepseek_v4_1": _dsml(" calls", " invoke", "deepseek_v4_1_xml"),
    "kimi_k3": Calls(
        (f'<|open|>call tool="{NAME}" index="{INDEX}"<|sep|>',),
        "<|close|>call<|sep|>",
        "kimi_k3_xml",
        separator="",
        section=("<|open|>tools<|sep|>", "<|close|>tools<|sep|>"),
        text_end="<|close|>response<|sep|>",
        message_end="<|close|>message<|sep|>",
    ),
    "cohere": Calls(
        (f'<cofl:tool_call id="{INDEX}" name="{NAME}">',),
        "</cofl:tool_call>",
        "cohere_xml",
        separator="",
        section=("<cofl:tool_calls>", "</cofl:tool_calls>"),
    ),
    "gemma_4": Calls((f"<|tool_call>call:{NAME}",), "<tool_call|>", "gemma", ""),
}
# The name of a style stands for the first model that has it.
BY_STYLE = {calls.style: calls for calls in reversed(MODELS.values()) if calls.style != "json"}


def tool_opened_by(begin: str) -> str | None:
    """The name of the tool, in quotes, if this is how some model's call of it begins."""
    if found := re.search(r'\{"name": ("(?:[^"\\]|\\.)*"), "[^"]*": \Z', begin):
        return found[1]
    found = _openings().fullmatch(begin)
    return found and json.dumps(found[found.lastindex or 0], ensure_ascii=False)


def strays_beside(trigger: str) -> set[str]:
    """What free text may not hold if this opens a section of calls: it would start a call with no checks."""
    known = (calls for calls in MODELS.values() if calls.stray)
    return {calls.stray for calls in known if calls.section and calls.section[0].rstrip() in trigger}


@cache
def _openings() -> re.Pattern[str]:
    begins = (begin.partition(INDEX)[0] for calls in MODELS.values() for begin in calls.begins)
    name = f"({PLAIN_NAME.pattern})"
    return re.compile("|".join(re.escape(begin).replace(NAME, name) for begin in begins if NAME in begin))


def _first_marker(begin: str) -> str:
    return begin[: begin.index(">") + 1]


def _text(value: str) -> Format:
    return {"type": "const_string", "value": value}


def _sequence(*elements: Format) -> Format:
    return {"type": "sequence", "elements": list(elements)}
