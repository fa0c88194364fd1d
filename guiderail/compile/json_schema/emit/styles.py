"""How each family of models spells the arguments of a tool call, by XGrammar's names for them.

In the texts here, `~` stands for optional whitespace.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, eq=False)
class Style:
    member: str  # with its {key}, its {value}, and perhaps the label of its {type}
    markers: tuple[str, ...]  # at which a parser would cut a value short
    key_stops: str  # characters at which it would cut a key short
    labels: Mapping[str, str] = field(default_factory=dict)  # for each of `KINDS`
    item: str | None = None  # of an array. If there is none, all within an argument is JSON
    braces: tuple[str, str] = ("~", "~")
    brackets: tuple[str, str] = ("~", "~")
    between: str = "~"  # two members or items
    quote: str = ""  # on each side of a string
    newline: str = ""  # that may stand on each side of a string, and is no part of it
    padding: str = "~"  # on each side of a value that is written as JSON
    blanks: str = " \t\r\n"  # that the parser takes for whitespace
    entities: Mapping[str, str] = field(default_factory=dict)  # for characters of named keys
    reserved_keys: tuple[str, ...] = ()  # which the parser takes for something else unless a schema has them
    guesses_types: bool = True  # whether the parser tries each of the schema's types on a string's text


KINDS = ("string", "number", "boolean", "null", "array", "object")


def _labels(others: str, **named: str) -> dict[str, str]:
    return dict.fromkeys(KINDS, others) | named


def _deepseek(element: str) -> Style:
    return Style(
        f'<{element} name="{{key}}" string="{{type}}">{{value}}</{element}>',
        markers=("<｜DSML｜", "</｜DSML｜"),
        key_stops='"',
        labels=_labels("false", string="true"),
        reserved_keys=("arguments", "input"),
    )


_MINIMAX = "]<]minimax[>["

STYLES = {
    "qwen_xml": Style(
        "<parameter={key}>{value}</parameter>",
        markers=("<~parameter~=", "<~/~parameter~>", "<function=", "</function>"),
        key_stops="<>",
        newline="\n",
    ),
    "minimax_xml": Style(
        '<parameter name="{key}">{value}</parameter>',
        markers=("<~parameter~name~=", "<~/~parameter~>", "<invoke~name=", "</invoke>"),
        key_stops='"',
    ),
    "glm_xml": Style(
        "<arg_key>{key}</arg_key>~<arg_value>{value}</arg_value>",
        markers=("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"),
        key_stops="",
    ),
    "deepseek_xml": _deepseek("｜DSML｜parameter"),
    "deepseek_v4_1_xml": _deepseek("｜DSML｜ parameter"),
    "kimi_k3_xml": Style(
        '<|open|>argument key="{key}" type="{type}"<|sep|>{value}<|close|>argument<|sep|>',
        markers=("<|open|>", "<|close|>", "<|sep|>"),
        key_stops="",
        labels={kind: kind for kind in KINDS},
        entities={"&": "&amp;", '"': "&quot;"},
        guesses_types=False,
    ),
    "cohere_xml": Style(
        '<cofl:value name="{key}" type="{type}">{value}</cofl:value>',
        markers=("<cofl:", "</cofl:"),
        key_stops="",
        labels=_labels("json", string="raw", array="list", object="dict"),
        item='<cofl:value type="{type}">{value}</cofl:value>',
        entities={"&": "&amp;", '"': "&quot;", "<": "&lt;", ">": "&gt;"},
        guesses_types=False,
    ),
    "minimax_m3_xml": Style(
        f"{_MINIMAX}<{{key}}>{{value}}{_MINIMAX}</{{key}}>",
        markers=(_MINIMAX,),
        key_stops="/>",
        item=f"{_MINIMAX}<item>{{value}}{_MINIMAX}</item>",
        padding="",
        reserved_keys=("invoke", "tool_call"),
    ),
    "gemma": Style(
        "{key}~:~{value}",
        markers=('<|"|>',),
        key_stops=":,{}[]",
        item="{value}",
        braces=("{~", "~}"),
        brackets=("[~", "~]"),
        between="~,~",
        quote='<|"|>',
        padding="",
        blanks=" \t\n",
    ),
}

# MiMo writes Qwen's elements without line breaks, and its parser keeps any that it finds in a value.
MIMO = replace(STYLES["qwen_xml"], newline="")
