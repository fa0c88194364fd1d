"""How a set of characters is spelled in bytes: as plain UTF-8, or inside a JSON string.

In both, the first byte of a character is a unit, and surrogates are no characters.
"""

from __future__ import annotations

from guiderail.compile.memo import per_lexicon, term_names
from guiderail.compile.regex.charsets import LAST_CODE_POINT, CharSet, clip, intersection, to_bits
from guiderail.fsm.lexicon import EMPTY, NOTHING, Lexicon, Term

_UTF8_BITS, _HEX_BITS = 6, 4  # that a continuation byte and a hexadecimal digit carry
_ALL_ASCII = (1 << 0x80) - 1
_UNESCAPED_ASCII = _ALL_ASCII >> 0x20 << 0x20 & ~(1 << ord('"') | 1 << ord("\\"))
_SHORT_ESCAPES = dict(zip(b'"\\/\b\f\n\r\t', b'"\\/bfnrt', strict=True))


class Encoding:
    """Plain UTF-8."""

    def __init__(self, lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        self.char = lexicon.memo.cached(self._char)
        self.names = term_names(lexicon).plain
        self._digits = lexicon.memo.cached(self._spell_digits)

    def _char(self, members: CharSet) -> Term:
        """The term for any one member of a set."""
        return self.lexicon.character(self._spell(members))

    def _spell(self, members: CharSet) -> Term:
        return self._utf8(members, _ALL_ASCII)

    def _utf8(self, members: CharSet, ascii_allowed: int) -> Term:
        lexicon = self.lexicon
        single = to_bits(clip(members, 0, 0x7F)) & ascii_allowed
        forms = [lexicon.byte_set(single, unit=True) if single else NOTHING]
        if members and members[-1][1] > 0x7F:
            for lead, shift, part in (
                (0xC0, 6, clip(members, 0x80, 0x7FF)),
                (0xE0, 12, clip(members, 0x800, 0xD7FF) + clip(members, 0xE000, 0xFFFF)),
                (0xF0, 18, clip(members, 0x10000, LAST_CODE_POINT)),
            ):
                for rest, digits in _by_first_digit(part, shift).items():
                    first = lexicon.byte_set(digits << lead, unit=True)
                    forms.append(lexicon.concat(first, self._digits(rest, shift, _UTF8_BITS)))
        return lexicon.union(*forms)

    def _spell_digits(self, values: CharSet, bits: int, width: int) -> Term:
        """One of these values of `bits` bits, as UTF-8's continuation bytes or as hexadecimal digits."""
        if not bits:
            return EMPTY
        lexicon, forms = self.lexicon, []
        for rest, digits in _by_first_digit(values, bits - width).items():
            first = digits << 0x80 if width == _UTF8_BITS else _hexadecimal_bytes(digits)
            forms.append(lexicon.concat(lexicon.byte_set(first), self._digits(rest, bits - width, width)))
        return lexicon.union(*forms)


class JsonEncoding(Encoding):
    """Every spelling that a JSON string allows: raw, by a short escape, or by `\\u` escapes."""

    def __init__(self, lexicon: Lexicon) -> None:
        super().__init__(lexicon)
        self.names = term_names(lexicon).json
        self._backslash = lexicon.byte_set(1 << ord("\\"), unit=True)
        self._u = lexicon.byte_set(1 << ord("u"))
        self.members: dict[Term, CharSet] = {}  # of each term that `char` has made

    def _char(self, members: CharSet) -> Term:
        """Sets that differ only in what no token spells have one term, which stands for their overlap."""
        term = super()._char(members)
        known = self.members.get(term)
        self.members[term] = members if known is None else intersection(known, members)
        return term

    def _spell(self, members: CharSet) -> Term:
        lexicon = self.lexicon
        ascii_bits = to_bits(clip(members, 0, 0x7F))
        letters = sum(1 << letter for code, letter in _SHORT_ESCAPES.items() if ascii_bits >> code & 1)
        escapes = lexicon.concat(self._u, self._utf16(members))
        if letters:
            escapes = lexicon.union(lexicon.byte_set(letters), escapes)
        return lexicon.union(self._utf8(members, _UNESCAPED_ASCII), lexicon.concat(self._backslash, escapes))

    def _utf16(self, members: CharSet) -> Term:
        """What follows the first `\\u`."""
        lexicon = self.lexicon
        forms = [self._digits(clip(members, 0, 0xD7FF) + clip(members, 0xE000, 0xFFFF), 16, _HEX_BITS)]
        astral = _shifted(clip(members, 0x10000, LAST_CODE_POINT), -0x10000)
        for lows, digits in _by_first_digit(astral, 10).items():
            high = self._digits(_shifted(_from_bits(digits), 0xD800), 16, _HEX_BITS)
            low = self._digits(_shifted(lows, 0xDC00), 16, _HEX_BITS)
            forms.append(lexicon.concat(high, lexicon.byte_set(1 << ord("\\")), self._u, low))
        return lexicon.union(*forms)


plain_encoding, json_encoding = per_lexicon(Encoding), per_lexicon(JsonEncoding)


def _by_first_digit(values: CharSet, shift: int) -> dict[CharSet, int]:
    """Split each value into a first digit and its last `shift` bits, and group the digits by what may follow.

    With a shift of 4, 0x12 to 0x3F gives digit 1 before 2 to F, and digits 2 and 3 before 0 to F. The result
    maps each set of last bits to a mask of its digits.
    """
    full = (1 << shift) - 1
    whole_digits = 0
    partial: dict[int, list[tuple[int, int]]] = {}
    for low, high in values:
        first, last = low >> shift, high >> shift
        if low & full:
            partial.setdefault(first, []).append((low & full, high & full if first == last else full))
            first += 1
        if first <= last and high & full != full:
            partial.setdefault(last, []).append((0, high & full))
            last -= 1
        if first <= last:
            whole_digits |= (2 << last) - (1 << first)
    groups: dict[CharSet, int] = {((0, full),): whole_digits} if whole_digits else {}
    for digit, ranges in partial.items():
        rest = tuple(ranges)
        groups[rest] = groups.get(rest, 0) | 1 << digit
    return groups


def _hexadecimal_bytes(digits: int) -> int:
    """From a mask of the values 0 to 15 to a mask of the bytes that spell them, in either case."""
    return (digits & 0x3FF) << ord("0") | digits >> 10 << ord("A") | digits >> 10 << ord("a")


def _shifted(values: CharSet, offset: int) -> CharSet:
    return tuple([(low + offset, high + offset) for low, high in values])


def _from_bits(bits: int) -> CharSet:
    ranges = []
    while bits:
        lowest = bits & -bits
        carried = bits + lowest  # clears the lowest run of ones, and sets the bit above it
        ranges.append((lowest.bit_length() - 1, (carried & -carried).bit_length() - 2))
        bits &= carried
    return tuple(ranges)
