"""The terminals of a Lark grammar.

Each is written out as one regular expression, since a lazy repeat or a lookahead depends on what follows it.
llguidance's `&`, `~` and `%regex` have no such form, so a terminal that holds one is built as a term.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from lark import GrammarError
from lark.load_grammar import eval_escaping

from guiderail.compile.grammar.lark.definitions import Definition, blamed, shortened
from guiderail.compile.grammar.lark.directives import substrings
from guiderail.compile.grammar.lark.syntax import Syntax, first_token
from guiderail.compile.grammar.readings import Language
from guiderail.compile.grammar.rules import Lexeme, Place, Terminal
from guiderail.compile.grammar.terminals import check_pattern, pattern_terminal, term_terminal, width
from guiderail.compile.regex import char_term
from guiderail.compile.regex.syntax import QUANTIFIERS
from guiderail.fsm.lexicon import Lexicon, Term
from guiderail.fsm.lexicon.memo import Ledger
from guiderail.limits import LONGEST_TERMINAL, MOST_GRAMMAR_DIGITS


class _Pattern(NamedTuple):
    """Of alternatives with equal widths, Lark tries first the one that it spells longest. So that is kept."""

    source: str
    length: int  # in Lark's spelling, without its flags
    flags: int = 0  # how many it has
    is_bare_choice: bool = False  # whether Lark's spelling has a `|` outside all brackets

    @property
    def length_in_another(self) -> int:
        return self.length + len("(?i:)") * self.flags


_Part = _Pattern | Term

_GLOBAL_FLAGS = re.compile(r"\(\?([aimsux]+)\)")
_ESCAPE = re.compile(r"(\\[xuU]\{)|\\.", re.DOTALL)
_ANCHORED = re.compile(r"(\^)?((?:[^\\]|\\.)*?)(\$)?", re.DOTALL)
_STRUCTURE = re.compile(r"\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^]\\])*\]|[()|]", re.DOTALL)
_COUNT = re.compile(r"\{([0-9]*)(,?)([0-9]*)\}")
_NOT_REGULAR = {"tokens": "a token", "json": "%json", "nested": "%lark"}
_BARE_CHOICE = (
    'Lark reads /a|b/ "c" in a terminal as /a|bc/, and here it is /(a|b)c/; add brackets to be clear'
)


class Patterns:
    def __init__(self, lexicon: Lexicon, *, is_llguidance: bool, is_greedy: bool) -> None:
        self._lexicon, self._is_llguidance = lexicon, is_llguidance
        self._is_greedy, self._backtracks = is_greedy, is_greedy and not is_llguidance
        self._parts: dict[Definition, _Part | None] = {}  # None while it is being built
        self._named: dict[Definition, Terminal] = {}
        self._outlines: dict[_Part, Term] = {}  # of the intersections
        self.products = Ledger()  # which counts them while the grammar is read within it

    def check_products(self, place: Place) -> None:
        """Each product has its own limit, but a short grammar can ask for many."""
        if self.products.total > (most := self._lexicon.limits.product_terms):
            raise place.error(f"the terminals so far combine into over {most:,} terms (Limits.product_terms)")

    def terminal(self, syntax: Syntax, writer: Definition) -> Terminal:
        while syntax.data in ("expansions", "expansion", "value") and len(syntax.children) == 1:
            syntax = syntax.children[0]
        if syntax.data == "terminal":
            return self.named(writer.find(syntax.children[0]))
        token = first_token(syntax)
        if _is_string(syntax) and token.endswith('"'):
            text = self.unquote(token, writer).encode()
            term = self._lexicon.literal(text)
            return Terminal(Lexeme(term, 0), Language.of(term), text=text, is_keyword=True)
        place = writer.place if token is None else writer.place_of(token)
        is_list = all(map(_is_string, syntax.children)) and syntax.data == "expansions"  # longest first
        name = token if syntax.data == "literal" else writer.name
        made = self._made_of(self._part(syntax, writer), place, name, self._backtracks and not is_list)
        return replace(made, is_keyword=_is_string(syntax))

    def named(self, definition: Definition) -> Terminal:
        if definition not in self._named:
            part, (body, *others) = self._named_part(definition), definition.bodies()
            if others:
                made = self._made_of(part, definition.place, definition.name, self._backtracks)
            else:
                made = self.terminal(*body)
            self._named[definition] = replace(made, priority=definition.priority)
        return self._named[definition]

    def unquote(self, token: Syntax, writer: Definition) -> str:
        """The text of a string, or the pattern of a regular expression."""
        body, is_string = token[1 : token.rindex(token[0])], token.type == "STRING"
        try:
            text = self._unescaped(body, is_string)
            text.encode()
        except (GrammarError, ValueError):
            cause = f"{shortened(token)} has a malformed escape or a line break"
            raise writer.place_of(token).error(cause) from None
        return text

    def _unescaped(self, body: str, is_string: bool) -> str:
        if self._is_llguidance and not is_string:
            return body
        if self._is_llguidance:
            with suppress(ValueError):
                return str(json.loads(f'"{body}"'))
        if is_string:
            return str(eval_escaping(body)).replace("\\\\", "\\")
        # Lark has no `\x{...}`, so its backslash is handed through in a spelling that Lark does have.
        return str(
            eval_escaping(_ESCAPE.sub(lambda found: found[0].replace("\\", "\\x5c", bool(found[1])), body))
        )

    def _made_of(self, part: _Part, place: Place, name: str, backtracks: bool) -> Terminal:
        self.check_products(place)
        with blamed(place, name):
            made = (
                pattern_terminal(self._lexicon, part.source, backtracks)
                if isinstance(part, _Pattern)
                else term_terminal(part)
            )
        if made.caution:
            place.warn(f"in {shortened(name)}: {made.caution}")
        return replace(made, outline=self._outlines.get(part, made.outline), place=place)

    def _term(self, part: _Part, writer: Definition) -> Term:
        return self._operand(part, writer).lexeme.term

    def _operand(self, part: _Part, writer: Definition) -> Terminal:
        made = self._made_of(part, writer.place, writer.name, False)
        if made.sees_outside:
            raise writer.place.error("beside &, ~ or %regex, a lookaround cannot see past its own pattern")
        return made

    def _named_part(self, definition: Definition) -> _Part:
        if definition not in self._parts:
            self._parts[definition] = None
            *extensions, (body, writer) = definition.bodies()  # each %extend is one more alternative
            branches = [*extensions, *((branch, writer) for branch in body.children)]
            self._parts[definition] = self._any_of([self._part(*branch) for branch in branches], definition)
        part = self._parts[definition]
        if part is None:
            raise definition.place.error(f"the terminal {definition.name!r} holds itself; only rules may")
        return part

    def _part(self, syntax: Syntax, writer: Definition) -> _Part:
        kind, children, lexicon = syntax.data, syntax.children, self._lexicon
        if kind == "literal":
            return self._literal(children[0], writer)
        if kind == "range":
            ends = [self.unquote(end, writer) for end in children]
            if any(len(end) != 1 for end in ends) or not all(end.endswith('"') for end in children):
                raise writer.place_of(children[0]).error("each end of a range is one character, with no flag")
            length = sum(len(end) - len('""') for end in children) + len("[-]")
            return _Pattern(f"[{re.escape(ends[0])}-{re.escape(ends[1])}]", length)
        if kind == "terminal":
            return self._named_part(writer.find(children[0]))
        if kind in ("nonterminal", "template_usage", "alias", *_NOT_REGULAR):
            name = children[-1] if kind == "alias" else first_token(syntax)
            what = _NOT_REGULAR.get(kind, f"the rule or alias {str(name)!r}")
            raise writer.place_of(name).error(f"a terminal cannot hold {what}")
        if kind == "regex":
            return substrings(children[0], lexicon)
        if kind in ("repeat", "maybe"):
            part, (least, most) = self._part(children[0], writer), counts(syntax, writer)
            if isinstance(part, _Pattern):
                operator = f"{{{','.join(children[2:])}}}" if children[2:] else "?"  # or as long as that
                source = f"(?:{part.source}){{{least},{'' if most is None else most}}}"
                return _Pattern(source, part.length_in_another + len(f"(?:){operator}"), part.flags)
            return lexicon.repeat(part, least, most)
        if kind in ("both", "complement"):
            return self._product(syntax, writer)
        parts = [self._part(child, writer) for child in children]
        patterns = [part for part in parts if isinstance(part, _Pattern)]
        if kind == "expansions":
            return self._any_of(parts, writer)
        if len(parts) == 1:
            return parts[0]
        if len(patterns) == len(parts):
            if self._backtracks and any(it.is_bare_choice for it in patterns):
                writer.place_of(first_token(syntax)).warn(_BARE_CHOICE)
            return _Pattern(_joined("", patterns, writer), sum(it.length_in_another for it in patterns))
        return lexicon.concat(*(self._term(part, writer) for part in parts))

    def _any_of(self, parts: list[_Part], writer: Definition) -> _Part:
        patterns = [part for part in parts if isinstance(part, _Pattern)]
        if len(parts) == 1:
            return parts[0]
        if len(patterns) < len(parts):
            return self._lexicon.union(*(self._term(part, writer) for part in parts))
        if self._backtracks:  # Lark tries the longest first
            with blamed(writer.place, writer.name):
                patterns.sort(
                    key=lambda pattern: (*width(pattern.source)[::-1], pattern.length), reverse=True
                )
        length = sum(it.length_in_another + len("|") for it in patterns) + len("(?:)") - len("|")
        return _Pattern(f"(?:{_joined('|', patterns, writer)})", length)

    def _product(self, syntax: Syntax, writer: Definition) -> Term:
        lexicon, is_both = self._lexicon, syntax.data == "both"
        operands = syntax.children[::2] if is_both else syntax.children[1:]
        terminals = [self._operand(self._part(operand, writer), writer) for operand in operands]
        terms = [terminal.lexeme.term for terminal in terminals]
        anything = lexicon.repeat(char_term([], lexicon, negated=True), 0, None)
        place = writer.place_of(syntax.children[is_both])

        def combined(first: Term, second: Term) -> Term:
            self.check_products(place)
            with blamed(place, writer.name):
                return (lexicon.intersect if is_both else lexicon.subtract)(first, second, within=anything)

        term = reduce(combined, terms, anything)
        if is_both and self._is_greedy and any(terminal.outline for terminal in terminals):
            self._outlines[term] = reduce(combined, (it.outline or it.lexeme.term for it in terminals))
        return term

    def _literal(self, token: Syntax, writer: Definition) -> _Pattern:
        flags, text = re.split('["/]', token)[-1], self.unquote(token, writer)
        in_lark = len(re.escape(text) if token.type == "STRING" else text), len(flags)
        if token.type == "STRING":
            # To `re`, "\u017f" is another case of "s". An ASCII keyword is kept to ASCII cases, or it
            # would have spellings that no name has, and each would be one more way for a terminal to end.
            flags += "a" * (bool(flags) and self._is_greedy and text.isascii())
            return _Pattern(f"(?{flags}:{re.escape(text)})", *in_lark)
        with blamed(writer.place_of(token), token):
            check_pattern(text, flags)
        if opening := _GLOBAL_FLAGS.match(text):
            flags, text = flags + opening[1], text[opening.end() :]
        branches = _branches(text)
        # llguidance drops the anchors at a pattern's ends. To Lark, a pattern that is anchored at both ends
        # could only be the whole output, so its author must have meant the ends of the terminal too.
        found = list(filter(None, map(_ANCHORED.fullmatch, branches)))
        is_whole = all(it[1] and it[3] for it in found) and "m" not in flags
        if len(found) == len(branches) and (self._is_llguidance or is_whole):
            text = "|".join(it[2] for it in found)
        source = f"(?{flags}:{text}\n)" if "x" in flags else f"(?{flags}:{text})"
        return _Pattern(source, *in_lark, is_bare_choice=len(branches) > 1 and not flags)


def _branches(pattern: str) -> list[str]:
    """A well-formed pattern, split at each `|` outside its groups and classes."""
    branches, start, depth = [], 0, 0
    for mark in _STRUCTURE.finditer(pattern):
        depth += (mark[0] == "(") - (mark[0] == ")")
        if mark[0] == "|" and depth == 0:
            branches.append(pattern[start : mark.start()])
            start = mark.end()
    return [*branches, pattern[start:]]


def _joined(mark: str, patterns: list[_Pattern], writer: Definition) -> str:
    if sum(len(pattern.source) for pattern in patterns) > LONGEST_TERMINAL:
        raise writer.place.error(f"written out, this terminal has over {LONGEST_TERMINAL:,} characters")
    return mark.join(pattern.source for pattern in patterns)


def _is_string(syntax: Syntax) -> bool:
    while getattr(syntax, "data", "") in ("expansion", "value", "literal") and len(syntax.children) == 1:
        syntax = syntax.children[0]
    return getattr(syntax, "type", "") == "STRING"


def counts(syntax: Syntax, writer: Definition) -> tuple[int, int | None]:
    """The least and the most of a `repeat` or a `maybe`."""
    if syntax.data == "maybe":
        return 0, 1
    _, operator, *numbers = syntax.children
    if operator.type == "OP":
        return QUANTIFIERS[operator]
    if operator.type == "TILDE":
        least, most, fault = numbers[0], numbers[-1], f"~{'..'.join(numbers)} is not ~n or ~n..m"
    else:
        found = _COUNT.fullmatch("".join(operator.split()))
        least, most = (found[1] or "0", found[3] if found[2] else found[1]) if found else ("-1", "")
        fault = f"{operator} is not {{n}}, {{n,}}, {{,m}} or {{n,m}}"
    if max(len(least), len(most)) > MOST_GRAMMAR_DIGITS or not 0 <= int(least) <= int(most or least):
        raise writer.place_of(operator).error(f"{fault} with n at most m")
    return int(least), int(most) if most else None
