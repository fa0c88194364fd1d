"""JSON's punctuation and plain scalars, as terms that every schema with the same whitespace shares.

Each mark takes the gaps beside it into its own lexeme. So no two neighbours can both take the same
whitespace, and the tokens that lie within a mark and its gaps are found once for all schemas.
"""

from __future__ import annotations

from guiderail.compile.json_schema import strings
from guiderail.compile.json_schema.numbers import number_term
from guiderail.compile.json_schema.shapes import ALL_INTEGERS, ALL_NUMBERS, TYPE_SCHEMAS
from guiderail.compile.params import GuidedDecodingParams
from guiderail.compile.regex import regex_term
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import EMPTY, NOTHING, Lexicon, Term

# The default gap is a few blanks, then perhaps line breaks and an indent.
MOST_BLANKS = 8
MOST_LINE_BREAKS = 2
MOST_INDENT = 128

Lexeme = tuple[Term, int | None]  # with the most units that it may spell


class Layout:
    """The comments show what each term spans, with `_` for a gap."""

    def __init__(self, lexicon: Lexicon, gap: Term, after_mark: Term) -> None:
        self._lexicon = lexicon
        self._quote = lexicon.byte_set(1 << ord('"'), unit=True)

        def term(*parts: bytes | Term) -> Term:
            return lexicon.concat(
                *(lexicon.literal(part) if isinstance(part, bytes) else part for part in parts)
            )

        self.first_key = term(b"{", gap, b'"')  # {_"
        self.colon = term(b'"', gap, b":", after_mark)  # "_:_
        self.next_string = term(gap, b",", after_mark, b'"')  # _,_"
        self.close_object = term(gap, b"}")  # _}
        self.empty_object = term(b"{", gap, b"}")  # {_}
        self.open_array = term(b"[", gap)  # [_
        self.comma = term(gap, b",", after_mark)  # _,_
        self.close_array = term(gap, b"]")  # _]

        self.string_body = strings.any_string(lexicon)
        string = self.quoted(self.string_body)
        number = number_term(lexicon, ALL_NUMBERS[0].numbers)
        boolean, null = lexicon.union(term(b"true"), term(b"false")), term(b"null")
        self.scalar = lexicon.union(string, number, boolean, null)
        integer = number_term(lexicon, ALL_INTEGERS[0].numbers)
        self.types = {
            "string": string,
            "number": number,
            "integer": integer,
            "boolean": boolean,
            "null": null,
        }
        self.plain = {TYPE_SCHEMAS[name]: term for name, term in self.types.items()}
        self.scalars: dict[str, list[Lexeme] | None] = {}  # by the text of their keywords

    def quoted(self, body: Term) -> Term:
        """A whole string. Each quote counts as a unit."""
        memo, key = self._lexicon.memo, ("json string", body)
        term: Term | None = memo.get(key)
        if term is None:
            term = memo[key] = self._lexicon.concat(self._quote, body, self._quote)
        return term


def layout_for(lexicon: Lexicon, options: GuidedDecodingParams) -> Layout:
    key = ("json layout", options.whitespace_pattern, options.disable_any_whitespace)
    layout: Layout | None = lexicon.memo.get(key)
    if layout is None:
        if options.disable_any_whitespace:
            layout = Layout(lexicon, EMPTY, lexicon.literal(b" "))
        else:
            pattern = options.whitespace_pattern
            gap = _default_gap(lexicon) if pattern is None else _given_gap(lexicon, pattern)
            layout = Layout(lexicon, gap, gap)
        lexicon.memo[key] = layout
    return layout


def _one_of(lexicon: Lexicon, members: bytes) -> Term:
    return lexicon.byte_set(sum(1 << byte for byte in members))


def _default_gap(lexicon: Lexicon) -> Term:
    blank = _one_of(lexicon, b" \t")
    line_break = lexicon.union(lexicon.literal(b"\n"), lexicon.literal(b"\r\n"))
    new_line = lexicon.concat(
        lexicon.repeat(line_break, 1, MOST_LINE_BREAKS), lexicon.repeat(blank, 0, MOST_INDENT)
    )
    return lexicon.concat(lexicon.repeat(blank, 0, MOST_BLANKS), lexicon.union(EMPTY, new_line))


def _given_gap(lexicon: Lexicon, pattern: str) -> Term:
    """What the pattern matches of JSON's own whitespace, so that `\\s*` means what its author meant."""
    try:
        gap = lexicon.intersect(
            regex_term(pattern, lexicon), lexicon.repeat(_one_of(lexicon, b" \t\r\n"), 0, None)
        )
    except ConstraintError as error:
        raise error.moved(where=": ".join(filter(None, ("whitespace_pattern", error.where)))) from None
    if gap == NOTHING:
        cause = f"{pattern!r} matches no run of spaces, tabs and line breaks"
        raise ConstraintError(cause, where="whitespace_pattern")
    return gap
