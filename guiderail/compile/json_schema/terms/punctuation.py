"""JSON's punctuation and plain scalars, as terms that every schema with the same whitespace shares.

Each mark takes the gaps beside it into its own lexeme. So no two neighbours can both take the same
whitespace, and the tokens that lie within a mark and its gaps are found once for all schemas.
"""

from __future__ import annotations

from collections import defaultdict

from guiderail.compile.finishing import mark_free_text, mark_punctuation, mark_scalar
from guiderail.compile.json_schema.resolve import TYPE_SCHEMAS
from guiderail.compile.json_schema.terms import strings
from guiderail.compile.json_schema.terms.numbers import Numbers, number_term
from guiderail.compile.memo import per_lexicon, term_names
from guiderail.compile.regex import regex_term
from guiderail.errors import ConstraintError
from guiderail.fsm.lexicon import EMPTY, NOTHING, Lexicon, Term
from guiderail.limits import MOST_BLANKS, MOST_INDENT, MOST_LINE_BREAKS

Lexeme = tuple[Term, int | None]  # with the most units that it may spell

_WHITESPACE = b" \t\r\n"


class CommonTerms:
    """The comments show what each term spans, with `_` for a gap.

    A line break before a closing mark counts as usual, since that is how a model that indents ends a number.
    """

    def __init__(self, lexicon: Lexicon, gap: Term, after_mark: Term) -> None:
        names = term_names(lexicon)
        self.gap = gap

        def punctuation(*parts: bytes | Term, usual: bytes = b"", **role: bool) -> Term:
            mark = lexicon.concat(*(lexicon.literal(p) if isinstance(p, bytes) else p for p in parts))
            names.punctuation[mark] = b"".join(p for p in parts if isinstance(p, bytes)).decode()
            return mark_punctuation(lexicon, mark, usual=usual, **role)

        self.first_key = punctuation(b"{", gap, b'"')  # {_"
        self.colon = punctuation(
            b'"', gap, b":", after_mark, usual=b'": ', leads_value=True, ends_key=True
        )  # "_:_
        self.next_string = punctuation(gap, b",", after_mark, b'"', usual=b', "')  # _,_"
        self.close_object = punctuation(gap, b"}", usual=b"\n}")  # _}
        self.empty_object = punctuation(b"{", gap, b"}")  # {_}
        self.open_array = punctuation(b"[", gap, leads_value=True)  # [_
        self.comma = punctuation(gap, b",", after_mark, usual=b", ", leads_value=True)  # _,_
        self.close_array = punctuation(gap, b"]", usual=b"\n]")  # _]

        self.string_body = mark_free_text(lexicon, strings.any_string(lexicon))
        self.types = {
            "string": mark_free_text(lexicon, quoted(lexicon, self.string_body)),
            "number": number_term(lexicon, Numbers()),
            "boolean": lexicon.union(lexicon.literal(b"true"), lexicon.literal(b"false")),
            "null": lexicon.literal(b"null"),
        }
        self.scalar = mark_scalar(lexicon, lexicon.union(*self.types.values()))
        self.types["integer"] = number_term(lexicon, Numbers(multiples=frozenset({1})))
        names.json.update({self.scalar: "string, number, boolean or null", self.types["boolean"]: "boolean"})
        self.plain = {TYPE_SCHEMAS[name]: term for name, term in self.types.items()}


@per_lexicon
def quoted(lexicon: Lexicon, body: Term) -> Term:
    """A whole string. Each quote counts as a unit."""
    quote = lexicon.byte_set(1 << ord('"'), unit=True)
    term = lexicon.concat(quote, body, quote)
    term_names(lexicon).quoted[term] = body
    return term


@per_lexicon
def common_terms(
    lexicon: Lexicon, whitespace_pattern: str | None, disable_any_whitespace: bool
) -> CommonTerms:
    if disable_any_whitespace:
        return CommonTerms(lexicon, EMPTY, lexicon.literal(b" "))
    gap = _default_gap(lexicon) if whitespace_pattern is None else _given_gap(lexicon, whitespace_pattern)
    return CommonTerms(lexicon, gap, gap)


def _any_byte_of(lexicon: Lexicon, members: bytes) -> Term:
    return lexicon.byte_set(sum(1 << byte for byte in members))


def _default_gap(lexicon: Lexicon) -> Term:
    """A few blanks, then perhaps line breaks and an indent."""
    blank = _any_byte_of(lexicon, b" \t")
    line_break = lexicon.union(lexicon.literal(b"\n"), lexicon.literal(b"\r\n"))
    new_line = lexicon.concat(
        lexicon.repeat(line_break, 1, MOST_LINE_BREAKS), lexicon.repeat(blank, 0, MOST_INDENT)
    )
    return lexicon.concat(lexicon.repeat(blank, 0, MOST_BLANKS), lexicon.union(EMPTY, new_line))


def _given_gap(lexicon: Lexicon, pattern: str) -> Term:
    """What the pattern matches of JSON's own whitespace, so that `\\s*` means what its author meant."""
    try:
        gap = lexicon.intersect(
            regex_term(pattern, lexicon), lexicon.repeat(_any_byte_of(lexicon, _WHITESPACE), 0, None)
        )
    except ConstraintError as error:
        raise error.moved(where=": ".join(filter(None, ("whitespace_pattern", error.where)))) from None
    if gap == NOTHING:
        cause = f"{pattern!r} matches no run of spaces, tabs and line breaks"
        raise ConstraintError(cause, where="whitespace_pattern")
    return _unrolled(lexicon, gap, 2)


def _unrolled(lexicon: Lexicon, gap: Term, length: int) -> Term:
    """The same gap with its first bytes written out, so that a head shows whether it is past the first.

    That is how padding is told, and `\\s*` by itself is the same head after any number of bytes.
    """
    if length == 0:
        return gap
    by_rest: dict[Term, bytes] = defaultdict(bytes)
    for byte in _WHITESPACE:
        by_rest[lexicon.derive(gap, bytes([byte]))] += bytes([byte])
    ways = [
        lexicon.concat(_any_byte_of(lexicon, members), _unrolled(lexicon, rest, length - 1))
        for rest, members in by_rest.items()
    ]
    return lexicon.union(EMPTY if lexicon.is_nullable(gap) else NOTHING, *ways)
