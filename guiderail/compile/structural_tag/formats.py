"""Lowers each of XGrammar's formats. The older `structures` form is triggered tags around schemas."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Set
from dataclasses import replace
from typing import NamedTuple

from guiderail.compile.fields import Field, from_json, to_json
from guiderail.compile.finishing import markup
from guiderail.compile.free_text import free_text, token_by_name, token_text
from guiderail.compile.grammar import lower_grammar
from guiderail.compile.grammar.tokens import none_of
from guiderail.compile.json_schema import lower_schema
from guiderail.compile.json_schema.emit.styles import MIMO, STYLES, Style
from guiderail.compile.markers import Markers
from guiderail.compile.params import GuidedDecodingParams
from guiderail.compile.regex import lower_regex
from guiderail.compile.structural_tag.calls import strays_beside, tool_opened_by
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.program import RETURN, Node, Program
from guiderail.fsm.lexicon import Term
from guiderail.limits import MOST_REGEX_COUNT

_ALWAYS_NULLABLE = ("any_text", "any_tokens", "optional", "star")
# What a parser looks for before it reads a value: as <tool_call> anywhere in a tag, or <|close|> in its end.
_CALL_MARKER = re.compile(r"<[^<>\s]*call[^<>\s]*>")
_CLOSING_MARKER = re.compile(r"<\|[^<>\s]+\|>|</function>")
_ENDS_IN_A_NAME = re.compile(r"((?:[^\\(|$]|\\[^bBZ])*?)(<\\\|\w+\\\|>)", re.DOTALL)  # as [^<]*<\|sep\|>
_QWEN_OPENER, _QWEN_FUNCTION = "<tool_call>\n", "<function="
_HARMONY_HEADER = ("<|channel|>", "<|constrain|>", "<|message|>")


class Surroundings(NamedTuple):
    ends: tuple[str, ...]  # of the nearest tag around a format, which free text may not hold
    may_end: bool  # whether the whole output may end right after the format
    end_tokens: tuple[int, ...] = ()  # those of its ends that are given as tokens
    begin: str = ""  # of the nearest tag
    markers: frozenset[str] = frozenset()  # of all the tool calls around it, which no string may hold


class Span(NamedTuple):
    """The opening of a span in free text, and the node that follows it."""

    begin: str | int  # a text, or a token id
    rest: Node
    source: Field


def root_format(text: str) -> Field:
    """The outermost format. The older form, with `structures`, is a format of its own type."""
    root = Field(from_json(text), "#")
    kind = root.field("type", "structural_tag")
    if kind.data != "structural_tag":
        raise kind.error(f'must be "structural_tag"; put a {to_json(kind.data)} format under "format"')
    if root.field("structures", None).data is not None:
        return Field(root.data | {"type": "structural_tag"}, "#")
    root.only("type", "format")
    return root.field("format")


class Lowering:
    def __init__(self, program: Program, options: GuidedDecodingParams) -> None:
        self._program = program
        self._lexicon = program.lexicon
        self._vocabulary = program.lexicon.vocabulary
        self._options = options
        self._markers = Markers(program)
        # All tools have the same end, and Harmony repeats each one's schema for every form of its header.
        self._closings: dict[Hashable, Node] = {}
        self._schemas: dict[Hashable, Node] = {}

    def lower(self, format: Field, then: Node, around: Surroundings) -> Node:
        kind = format.field("type", "tag") if "begin" in format.expect(dict) else format.field("type")
        if kind.text() not in _FORMATS or (kind.data == "structural_tag" and format.pointer != "#"):
            known = ", ".join(sorted(_FORMATS.keys() - {"structural_tag"}))
            raise kind.error(f"the format {kind.data!r} is not supported; those that are: {known}")
        lower, fields = _FORMATS[kind.data]
        format.only("type", *fields.split())
        return lower(self, format, then, around)

    # Leaves.

    def const_string(self, format: Field, then: Node, around: Surroundings) -> Node:
        return self._markers.text(format.field("value").text(), then, around.may_end)

    def token(self, format: Field, then: Node, around: Surroundings) -> Node:
        return self._markers.token(self._token(format.field("token")), then, around.may_end)

    def exclude_token(self, format: Field, then: Node, around: Surroundings) -> Node:
        """Any one token but these, and but one that ends the tag around it."""
        excluded = [*map(self._token, format.field("exclude_tokens", []).items()), *around.end_tokens]
        ranges = none_of(excluded, self._lexicon).ranges
        return self._program.any_of(self._program.tokens(first, last, then) for first, last in ranges)

    def regex(self, format: Field, then: Node, around: Surroundings) -> Node:
        pattern = format.field("pattern")
        text = pattern.expect(str)
        if ending := _ENDS_IN_A_NAME.fullmatch(text):
            text, then = ending[1], self._markers.text(ending[2].replace("\\", ""), then, around.may_end)
        with pattern.blamed():  # \d, \s and \w are ASCII, as they are in XGrammar
            return lower_regex(text, self._program, then, flags="a")

    def grammar(self, format: Field, then: Node, around: Surroundings) -> Node:
        syntax, grammar = format.field("syntax", "ebnf"), format.field("grammar")
        if syntax.data not in ("ebnf", "lark"):  # the text itself tells which
            raise syntax.error('must be "ebnf" or "lark"')
        text = grammar.expect(str)
        with grammar.blamed():
            return lower_grammar(text, self._program, then, self._options)

    def json_schema(self, format: Field, then: Node, around: Surroundings) -> Node:
        """Also `qwen_xml_parameter`, which is its older name with that style."""
        name = format.field("style", "json" if format.data["type"] == "json_schema" else "qwen_xml")
        if name.text() not in ("json", *STYLES):
            raise name.error(
                f"the style {name.data!r} is not supported; those that are: json, {', '.join(STYLES)}"
            )
        is_mimo = name.data == "qwen_xml" and around.begin.startswith("<tool_call><function=")
        style = MIMO if is_mimo else STYLES.get(name.data)
        options = self._options
        if format.flag("any_order"):
            options = replace(options, key_order="any", backend=None)
        most = format.limit("max_whitespace_cnt")
        if most is not None and options.whitespace_pattern is not None:
            raise format.error("give max_whitespace_cnt or whitespace_pattern, not both")
        if most is not None and not (most and options.disable_any_whitespace):
            gap = f"[ \\t\\n\\r]{{0,{min(most, MOST_REGEX_COUNT)}}}"
            options = replace(options, whitespace_pattern=gap, disable_any_whitespace=False, backend=None)
        return self._schema(
            format.field("json_schema"), then, options, style, {*self._excluded(format), *around.markers}
        )

    def any_text(self, format: Field, then: Node, around: Surroundings) -> Node:
        """Also `any_tokens`, which differs only in naming what it excludes by tokens."""
        excluded = [*self._excluded(format), *around.ends]
        text = self._free_text(format, excluded)
        most_tokens, most_characters = format.limit("max_tokens"), format.limit("max_chars")
        if around.begin.endswith("to=") and most_tokens is None and most_characters is None:
            then = self._rest_of_header(text, excluded, then)
        if most_tokens is None:
            return self._program.limited(text, then, most_units=most_characters)
        if most_characters is not None:
            raise format.error("max_tokens and max_chars together are not supported")
        return self._program.token_limited(text, then, most_tokens)

    # Combinations.

    def sequence(self, format: Field, then: Node, around: Surroundings) -> Node:
        for element in reversed(format.field("elements").items(may_be_empty=False)):
            then = self.lower(element, then, around)
            around = around._replace(may_end=around.may_end and element.data.get("type") in _ALWAYS_NULLABLE)
        return then

    def either(self, format: Field, then: Node, around: Surroundings) -> Node:
        texts, nodes = [], []
        for element in format.field("elements").items(may_be_empty=False):
            if element.field("type", None).data == "const_string":
                element.only("type", "value")
                texts.append((element.field("value").text(), then))
            else:
                nodes.append(self.lower(element, then, around))
        return self._program.any_of([self._markers.any_of(texts, around.may_end), *nodes])

    def optional(self, format: Field, then: Node, around: Surroundings) -> Node:
        return self._program.fork(self.lower(format.field("content"), then, around), then)

    def loop(self, format: Field, then: Node, around: Surroundings) -> Node:
        first = self._program.forward()
        again = self._program.fork(first, then)
        self._program.define(first, self.lower(format.field("content"), again, around))
        return first if format.data["type"] == "plus" else again

    def repeat(self, format: Field, then: Node, around: Surroundings) -> Node:
        least, most = format.field("min").expect(int), format.field("max").expect(int)
        if least < 0 or (most < least and most != -1):
            raise format.error(f"min is {least} and max is {most}; they must be in order from 0, or max -1")
        content = self.lower(format.field("content"), RETURN, around._replace(may_end=False))
        return self._program.repeat(content, least, None if most == -1 else most, then)

    # Tags.

    def tag(self, format: Field, then: Node, around: Surroundings) -> Node:
        return self._any_span([self._tag(format, then, around)])

    def tags_with_separator(self, format: Field, then: Node, around: Surroundings) -> Node:
        program = self._program
        first = program.forward()
        with markup(program):
            separated = self._markers.text(format.field("separator").text(), first)
        after = then if format.flag("stop_after_first") else program.fork(separated, then)
        tags = format.field("tags").items(may_be_empty=False)
        program.define(first, self._any_span([self._tag(tag, after, around) for tag in tags]))
        return first if format.flag("at_least_one") else program.fork(first, then)

    def triggered_tags(self, format: Field, then: Node, around: Surroundings) -> Node:
        """Also `token_triggered_tags` and the older form."""
        kind = format.data["type"]
        text = self._program.forward()
        after = then if format.flag("stop_after_first") else text
        if kind == "structural_tag":
            spans = [self._structure(item, after, around) for item in format.field("structures").items()]
        else:
            spans = [self._tag(tag, after, around) for tag in format.field("tags").items(may_be_empty=False)]
        triggers: list[str | int]
        if kind == "token_triggered_tags":
            triggers = [self._token(item) for item in format.field("trigger_tokens").items()]
        else:
            triggers = [item.text(may_be_empty=False) for item in format.field("triggers").items()]
        self._program.define(text, self._text_or_spans(format, triggers, spans, then, around))
        return self._any_span(spans) if format.flag("at_least_one") else text

    def dispatch(self, format: Field, then: Node, around: Surroundings) -> Node:
        """Also `token_dispatch`."""
        text = self._program.forward()
        after = text if format.flag("loop", True) else then
        spans = []
        for rule in format.field("rules").items():
            if len(rule.items()) != 2:
                raise rule.error("must be a pattern and a format")
            pattern, content = rule.items()
            by_token = format.data["type"] == "token_dispatch"
            begin = self._token(pattern) if by_token else pattern.text(may_be_empty=False)
            spans.append(Span(begin, self.lower(content, after, around), pattern))
        triggers = [span.begin for span in spans]
        self._program.define(text, self._text_or_spans(format, triggers, spans, then, around))
        return text

    def _tag(self, tag: Field, then: Node, around: Surroundings) -> Span:
        tag.only("type", "begin", "content", "end")
        if tag.field("type", "tag").data != "tag":
            raise tag.field("type").error('must be "tag"')
        begin, end = tag.field("begin"), tag.field("end")
        ends = list(map(self._marker, end.items(may_be_empty=False) if type(end.data) is list else [end]))
        if (closing := self._closings.get(key := (*ends, then, around.may_end))) is None:
            with markup(self._program):
                closing = self._any_span([Span(marker, then, end) for marker in ends], around.may_end)
            self._closings[key] = closing
        opening, content, words = self._marker(begin), tag.field("content"), self._words(ends, end)
        inside = Surroundings(
            words,
            False,
            tuple(end for end in ends if isinstance(end, int)),
            str(opening),
            around.markers | _call_markers(str(opening), *words),
        )
        if "" in ends:  # then what ends the tag around this one may be next
            inside = inside._replace(ends=words + around.ends, may_end=around.may_end)
        try:
            return Span(opening, self.lower(content, closing, inside), begin)
        except ConstraintError as error:
            # The user wrote a tool's schema but seldom the tag around it, so point into the schema.
            tool = tool_opened_by(str(opening))
            inside_schema = re.match(
                rf"{re.escape(content.pointer)}(/elements/\d+)?/json_schema", error.pointer or ""
            )
            if tool is None or error.document or inside_schema is None:
                raise
            pointer = "#" + inside_schema.string[inside_schema.end() :]
            raise error.moved(document=f"tool {tool}", pointer=pointer) from None

    def _structure(self, structure: Field, then: Node, around: Surroundings) -> Span:
        structure.only("begin", "schema", "end")
        begin, end = structure.field("begin"), structure.field("end").text()
        closing, markers = self._markers.text(end, then, around.may_end), _call_markers(begin.text(), end)
        content = self._schema(structure.field("schema", True), closing, self._options, None, markers)
        return Span(begin.data, content, begin)

    def _rest_of_header(self, text: Term, excluded: list[str], then: Node) -> Node:
        """A tag for Harmony's built-in tools stops at the recipient, and leaves the rest to free text."""
        for name in reversed(_HARMONY_HEADER):
            if name in self._vocabulary.special_tokens and name not in excluded:
                token = self._vocabulary.special_tokens[name]
                then = self._program.fork(self._program.token(token, self._program.lexeme(text, then)), then)
        return then

    def _any_span(self, spans: list[Span], may_end: bool = False) -> Node:
        texts, by_token = [], defaultdict(list)
        for begin, rest, _ in spans:
            if isinstance(begin, str):
                texts.append((begin, rest))
            else:
                by_token[begin].append(rest)
        any_of, markers = self._program.any_of, self._markers
        tokens = [markers.token(token, any_of(rests), may_end) for token, rests in by_token.items()]
        return any_of([markers.any_of(texts, may_end), *tokens])

    def _text_or_spans(
        self, format: Field, triggers: list[str | int], spans: list[Span], then: Node, around: Surroundings
    ) -> Node:
        """Free text that holds no trigger, and then a span or the end of the format."""
        opening = self._words(triggers, format)
        words = [*opening, *self._excluded(format), *around.ends]
        words += [stray for trigger in opening for stray in strays_beside(trigger)]
        if _QWEN_FUNCTION not in words and (bare := _without_qwen_opener(spans)):
            # This word is in the longer trigger, whose place it takes so that one text leads to both.
            words = [_QWEN_FUNCTION, *(word for word in words if _QWEN_FUNCTION not in word)]
            triggers, spans = [*triggers, _QWEN_FUNCTION], spans + bare
        text = self._free_text(format, words)
        # Nearly always the same text leads everywhere. It differs where a trigger could overlap a word.
        leads: dict[Term, list[Span]] = {text: []}
        by_trigger: dict[str | int, Term] = {}
        for span in spans:
            trigger = next((trigger for trigger in triggers if _opens(trigger, span.begin)), None)
            if trigger is None:
                raise span.source.error(f"{span.begin!r} starts with none of the triggers")
            if trigger not in by_trigger:
                before = trigger if isinstance(trigger, str) else ""
                by_trigger[trigger] = self._free_text(format, words, before)
            leads.setdefault(by_trigger[trigger], []).append(span)
        program = self._program
        ways = {lead: self._any_span(group) for lead, group in leads.items()}
        ways[text] = program.fork(ways[text], then)
        return program.any_of([program.lexeme(lead, after) for lead, after in ways.items()])

    # Fields.

    def _schema(
        self,
        schema: Field,
        then: Node,
        options: GuidedDecodingParams,
        style: Style | None,
        excluded: Set[str],
    ) -> Node:
        text = schema.data if isinstance(schema.data, str) else to_json(schema.data)
        layout = options.key_order, options.whitespace_pattern  # the options that a format can change
        if (key := (text, then, layout, style, frozenset(excluded))) not in self._schemas:
            with schema.blamed():
                self._schemas[key] = lower_schema(text, self._program, then, options, style, excluded)
        return self._schemas[key]

    def _marker(self, marker: Field) -> str | int:
        if type(marker.expect(str, dict)) is str:
            return marker.text()
        marker.only("type", "token")
        return self._token(marker.field("token"))

    def _token(self, token: Field) -> int:
        name = token.expect(int, str)
        with token.blamed():
            return token_by_name(name, self._vocabulary)

    def _excluded(self, format: Field) -> tuple[str, ...]:
        texts = [item.text(may_be_empty=False) for item in format.field("excludes", []).items()]
        return self._words([*texts, *map(self._token, format.field("exclude_tokens", []).items())], format)

    def _words(self, markers: list[str | int], source: Field) -> tuple[str, ...]:
        words = []
        with source.blamed():
            for marker in markers:
                words += [marker] if isinstance(marker, str) else token_text(marker, self._vocabulary)
        return tuple(filter(None, words))

    def _free_text(self, format: Field, words: list[str], before: str = "") -> Term:
        with format.blamed():
            return free_text(self._lexicon, words, before=before)


def _call_markers(begin: str, *ends: str) -> frozenset[str]:
    end = " ".join(ends)
    unwritten = ["<|python_tag|>"] if begin.startswith('{"name": ') else []  # optional before Llama's calls
    return frozenset([*_CALL_MARKER.findall(f"{begin} {end}"), *_CLOSING_MARKER.findall(end), *unwritten])


def _without_qwen_opener(spans: list[Span]) -> list[Span]:
    """Qwen's models may leave out `<tool_call>`, and its parsers still read a call, so it is enforced too."""
    return [
        Span(begin.removeprefix(_QWEN_OPENER), rest, source)
        for begin, rest, source in spans
        if isinstance(begin, str) and begin.startswith(_QWEN_OPENER + _QWEN_FUNCTION)
    ]


def _opens(trigger: str | int, begin: str | int) -> bool:
    return (
        begin.startswith(trigger) if isinstance(begin, str) and isinstance(trigger, str) else begin == trigger
    )


# Each format's method, and its fields besides `type`.
_FORMATS: dict[str, tuple[Callable[[Lowering, Field, Node, Surroundings], Node], str]] = {
    "any_text": (Lowering.any_text, "excludes max_tokens max_chars"),
    "any_tokens": (Lowering.any_text, "exclude_tokens max_tokens"),
    "const_string": (Lowering.const_string, "value"),
    "dispatch": (Lowering.dispatch, "rules loop excludes"),
    "exclude_token": (Lowering.exclude_token, "exclude_tokens"),
    "grammar": (Lowering.grammar, "grammar syntax"),
    "json_schema": (Lowering.json_schema, "json_schema style any_order max_whitespace_cnt excludes"),
    "optional": (Lowering.optional, "content"),
    "or": (Lowering.either, "elements"),
    "plus": (Lowering.loop, "content"),
    "qwen_xml_parameter": (Lowering.json_schema, "json_schema"),
    "regex": (Lowering.regex, "pattern"),
    "repeat": (Lowering.repeat, "min max content"),
    "sequence": (Lowering.sequence, "elements"),
    "star": (Lowering.loop, "content"),
    "structural_tag": (Lowering.triggered_tags, "structures triggers at_least_one"),
    "tag": (Lowering.tag, "begin content end"),
    "tags_with_separator": (Lowering.tags_with_separator, "tags separator at_least_one stop_after_first"),
    "token": (Lowering.token, "token"),
    "token_dispatch": (Lowering.dispatch, "rules loop exclude_tokens"),
    "token_triggered_tags": (
        Lowering.triggered_tags,
        "trigger_tokens tags exclude_tokens at_least_one stop_after_first",
    ),
    "triggered_tags": (Lowering.triggered_tags, "triggers tags excludes at_least_one stop_after_first"),
}
