r"""A field's pattern, rewritten for JSON Schema so that pydantic's engine matches whatever it does.

pydantic copies a pattern into the schema, where ECMA-262 reads it, but validates with Rust's regex crate or
with `re`. Their `\W` lacks "é", and ECMA-262's has it. So the pattern is read twice, in the engine's syntax:
with the engine's classes, and with those of ECMA-262. Each class keeps what both readings hold. That leaves
`\d` and `\w` in ASCII, as the published schema has them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from pydantic_core import SchemaValidator, core_schema

from guiderail.compile.regex import syntax, unicode
from guiderail.compile.regex.charsets import (
    LAST_CODE_POINT,
    CharSet,
    complement,
    difference,
    from_ranges,
    intersection,
    symmetric_difference,
)
from guiderail.compile.regex.dialects import ECMA, PYTHON, Python
from guiderail.compile.regex.parser import parse
from guiderail.compile.regex.syntax import Chars, Choice, Look, Node, Repeat, Sequence
from guiderail.errors import ConstraintError

# A quick test, which spares most patterns a second reading.
_MAY_DIFFER = re.compile(r"\\[WDSsbBpP]|\[\^.*\\[wd]|\(\?[^:]|\[[^\]]*\[|&&|--|~~", re.DOTALL)
_RUST_ANCHOR = re.compile(r"(?<!\\)(?:\\\\)*\\(?:[<>]|b\{[a-z])")
_PROPERTY = re.compile(r"\\[pP](?:\{\^?([^}]*)\}|([A-Z]))")
_FLAGS = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}
_SURROGATES = ((0xD800, 0xDFFF),)


class _Rust(Python):
    def shorthand(self, letter: str, flags: str) -> CharSet:
        return _members_in_rust(rf"\{letter}")

    def ignoring_case(self, chars: CharSet, flags: str) -> CharSet:
        return ECMA.ignoring_case(chars, flags)

    def dollar(self, flags: str) -> Node:
        return ECMA.dollar(flags) if "m" not in flags else super().dollar(flags)

    def word_edge(self, negated: bool, flags: str) -> Node:
        return syntax.word_edge(self.shorthand("w", flags), negated=negated)


class _EcmaClasses(Python):
    def shorthand(self, letter: str, flags: str) -> CharSet:
        return ECMA.shorthand(letter, flags)

    def dot(self, flags: str) -> CharSet:
        return ECMA.dot(flags)


class _RustWithEcmaClasses(_EcmaClasses, _Rust):
    pass


def has_rust_anchor(pattern: str) -> bool:
    r"""Whether it has `\<`, `\b{start}` or their kin, which are plain characters to any other engine."""
    return bool(_RUST_ANCHOR.search(pattern))


@lru_cache(maxsize=256)
def portable(pattern: str | re.Pattern[str], *, in_rust: bool) -> str:
    """A pattern that cannot be read comes back as it is, for the compiler to refuse by its place."""
    flags = ""
    if isinstance(pattern, re.Pattern):
        flags = "".join(letter for letter, flag in _FLAGS.items() if pattern.flags & flag)
        pattern, in_rust = pattern.pattern, False
    if not flags and not _MAY_DIFFER.search(pattern):
        return pattern
    dialects = (_Rust(), _RustWithEcmaClasses()) if in_rust else (PYTHON, _EcmaClasses())
    try:
        exact, published = (parse(pattern, dialect, flags).tree for dialect in dialects)
    except ConstraintError:
        return pattern
    rewritten = _write(exact, published, _disputed(pattern) if in_rust else ())
    try:
        as_given = parse(pattern, ECMA).tree
    except ConstraintError:
        return rewritten
    return pattern if _write(as_given, as_given, ()) == rewritten else rewritten


def _write(exact: Node, other: Node, disputed: CharSet, narrows: bool = True) -> str:
    """`exact` in ECMA-262, with only what `other`, a tree of the same form, holds too.

    Inside a negative lookaround a smaller class would allow more, so there `narrows` is false.
    """
    if exact is syntax.START:
        return "^"
    if exact is syntax.END or (exact is syntax.END_OF_LAST_LINE and narrows):
        return "$"
    if isinstance(exact, Chars) and isinstance(other, Chars):
        shared = difference(intersection(exact.members, other.members), disputed)
        return _class(shared if narrows else exact.members)
    if isinstance(exact, Sequence | Choice) and isinstance(other, Sequence | Choice):
        items = [_write(*pair, disputed, narrows) for pair in zip(exact.items, other.items, strict=True)]
        return "".join(items) if isinstance(exact, Sequence) else f"(?:{'|'.join(items)})"
    if isinstance(exact, Repeat) and isinstance(other, Repeat):
        item = _write(exact.item, other.item, disputed, narrows)
        counts = f"{{{exact.least},{'' if exact.most is None else exact.most}}}"
        return item + counts if isinstance(exact.item, Chars) else f"(?:{item}){counts}"
    assert isinstance(exact, Look)
    assert isinstance(other, Look)
    item = _write(exact.item, other.item, disputed, narrows != exact.negated)
    return f"(?{'<' * exact.behind}{'!' if exact.negated else '='}{item})"


def _class(members: CharSet) -> str:
    inside, outside = (difference(chars, _SURROGATES) for chars in (members, complement(members)))
    if not inside or not outside:
        return r"[\s\S]" if inside else r"[^\s\S]"
    sign, listed = ("^", outside) if len(outside) < len(inside) else ("", inside)
    spans = (_char(low) if low == high else f"{_char(low)}-{_char(high)}" for low, high in listed)
    return f"[{sign}{''.join(spans)}]"


def _char(code: int) -> str:
    return chr(code) if code > 0xA0 or chr(code).isalnum() else rf"\x{code:02x}"


def _disputed(pattern: str) -> CharSet:
    """The characters on whose properties Rust's tables and ours differ, as between versions of Unicode."""
    names = {braced or letter for braced, letter in _PROPERTY.findall(pattern)}
    differences = [
        symmetric_difference(ours, _members_in_rust(rf"\p{{{name}}}"))
        for name in names
        if (ours := unicode.named_property(name)) is not None
    ]
    return from_ranges(span for spans in differences for span in spans)


@lru_cache(maxsize=64)
def _members_in_rust(escape: str) -> CharSet:
    """Asks pydantic itself, halving each run of code points until all of it is in the class or outside."""
    all_in, all_out = (
        SchemaValidator(core_schema.str_schema(pattern=f"^[{sign}{escape}]*$")).isinstance_python
        for sign in ("", "^")
    )

    def runs(text: str) -> Iterator[tuple[int, int]]:
        if all_in(text):
            yield ord(text[0]), ord(text[-1])
        elif not all_out(text):
            yield from runs(text[: len(text) // 2])
            yield from runs(text[len(text) // 2 :])

    halves = range(0xD800), range(0xE000, LAST_CODE_POINT + 1)
    return from_ranges(run for half in halves for run in runs("".join(map(chr, half))))
