"""The string formats of JSON Schema 2020-12, as patterns written from their RFCs.

A format that is not regular, or whose exact automaton is large, has two patterns: one for a subset of
its strings, to generate from, and one for a superset, to subtract where the format is negated.
"""

from __future__ import annotations

from guiderail.compile.memo import term_names
from guiderail.compile.notations import DATE, HEX, HOUR_MINUTE, IPV4, IPV6, MONTH_DAY, OFFSET, YEAR, ipv6
from guiderail.compile.regex.dialects import PYTHON
from guiderail.compile.regex.encodings import json_encoding
from guiderail.compile.regex.terms import pattern_term
from guiderail.fsm.lexicon import Lexicon, Term

_ALNUM = "[A-Za-z0-9]"
_LDH = "[A-Za-z0-9-]"
_ANYTHING = ".*"

# RFC 3339. A leap second must end a UTC day.
_DATE_COVER = rf"({DATE}|0000-({MONTH_DAY}|02-29))"
_SUBSECONDS = r"(\.\d{1,18})?"
_ORDINARY_TIME = rf"{HOUR_MINUTE}:[0-5]\d{_SUBSECONDS}{OFFSET}"
_LEAP_TIME = f"23:59:60{_SUBSECONDS}([Zz]|[+-]00:00)"
_TIME_COVER = rf"{HOUR_MINUTE}:([0-5]\d|60)(\.\d+)?{OFFSET}"


def _duration(n: str) -> str:
    """RFC 3339, appendix A, where `n` is a number. No unit may be skipped between two that are given."""
    time = f"T({n}H({n}M({n}S)?)?|{n}M({n}S)?|{n}S)"
    return f"P(({n}Y({n}M({n}D)?)?|{n}M({n}D)?|{n}D)({time})?|{time}|{n}W)"


# RFC 1123. A label has up to 63 characters. The 253 of a whole name are counted beside the term.
_LONGEST_NAME = 253


def _label(most: int) -> str:
    return f"{_ALNUM}({_LDH}{{0,{most - 2}}}{_ALNUM})?"


_HOSTNAME = rf"({_label(63)}\.)*{_label(63)}"
_HOSTNAME_COVER = rf"{_HOSTNAME}\.?"
# Forms that cannot pass 253. Counting to that and to 63 in one term would take 400,000 states.
_SHORT_HOSTNAME = "|".join(
    rf"({_label(first)}\.({_label(inner)}\.){{0,{labels - 2}}})?{_label(last)}"
    for labels, first, inner, last in ((4, 63, 63, 61), (7, 63, 30, 30), (8, 30, 30, 30), (16, 14, 14, 14))
)


def _unreserved_label(most: int) -> str:
    """RFC 5890 reserves the labels whose third and fourth characters are hyphens."""
    return f"{_ALNUM}(({_LDH}{{0,2}}|{_LDH}({_ALNUM}{_LDH}|-{_ALNUM}){_LDH}{{0,{most - 5}}}){_ALNUM})?"


# RFC 5890. These letters are lower case, left to right and valid in any context, and labels this short
# fit 61 bytes of Punycode. A name in ASCII is its own encoding, so it may have the full lengths.
_ALPHABETS = "a-z0-9ß-öø-ÿά-ώа-џ"
_SYLLABARIES = "a-z0-9ぁ-ゖァ-ヺ一-龥가-힣"
_IDN_LABEL = (
    rf"({_unreserved_label(61)}"
    rf"|[{_ALPHABETS}]{{1,14}}|[{_ALPHABETS}]{{1,7}}-[{_ALPHABETS}]{{1,7}}|[{_SYLLABARIES}]{{1,9}})"
)
_SHORT_IDN_HOSTNAME = rf"({_IDN_LABEL}\.){{0,3}}{_IDN_LABEL}"
_IDN_HOSTNAME = rf"({_SHORT_IDN_HOSTNAME}|({_unreserved_label(63)}\.)*{_unreserved_label(63)})"
_NON_ASCII = r"\x80-\U0010ffff"


def _mailbox(extra: str, domain: str, literal: str) -> str:
    """RFC 5321's Mailbox. RFC 6531 adds `extra` characters to the local part."""
    atom = f"[A-Za-z0-9!#$%&'*+/=?^_`{{|}}~{extra}-]+"
    return rf'({atom}(\.{atom})*|"([ !#-\[\]-~{extra}]|\\[ -~])*")@({domain}|\[({literal})\])'


def _domain(letters: str) -> str:
    label = f"[{letters}]+(-+[{letters}]+)*"
    return rf"{label}(\.{label})*"


_ADDRESS = f"{IPV4}|IPv6:{ipv6(6)}"
_ADDRESS_COVER = "[!-Z^-~]+"

# RFC 3986, and RFC 3987, which adds characters.
_PERCENT = f"%{HEX}{HEX}"
_UCS = r"\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef\U000e1000-\U000efffd" + "".join(
    rf"\U{plane:04x}0000-\U{plane:04x}fffd" for plane in range(1, 14)
)
_PRIVATE = r"\ue000-\uf8ff\U000f0000-\U000ffffd\U00100000-\U0010fffd"


def _uri(*, relative: bool, letters: str = "", private: str = "") -> str:
    plain = r"A-Za-z0-9._~!$&'()*+,;=\-"

    def char(more: str) -> str:
        return f"([{plain}{letters}{more}]|{_PERCENT})"

    host = rf"(\[({IPV6}|[Vv]{HEX}+\.[{plain}:]+)\]|{char('')}*)"
    path = f"{char(':@/')}*"
    rooted = rf"//({char(':')}*@)?{host}(:\d*)?(/{path})?|/({char(':@')}{path})?"
    scheme = "[A-Za-z][A-Za-z0-9+.-]*:"
    rootless = f"{scheme}({char(':@')}{path})?"
    if relative:
        start = f"({scheme})?({rooted})|{rootless}|({char('@')}+(/{path})?)?"
    else:
        start = f"{scheme}({rooted})|{rootless}"
    return rf"({start})(\?{char(':@/?' + private)}*)?(#{char(':@/?')}*)?"


def _uri_template(operators: str, literals: str) -> str:
    """RFC 6570."""
    letter = rf"(\w|{_PERCENT})"
    variable = rf"{letter}(\.?{letter})*(:[1-9]\d{{0,3}}|\*)?"
    literal = rf"[!#$&(-;=?-\[\]_a-z~{literals}{_UCS}{_PRIVATE}]|{_PERCENT}"
    return rf"({literal}|\{{[{operators}]?{variable}(,{variable})*\}})*"


_JSON_POINTER = "(/([^/~]|~[01])*)*"  # RFC 6901
_LEVELS = r"(0|[1-9]\d*)"


def _regex(depth: int) -> str:
    """Patterns that ECMA-262 and Python both accept, with groups nested up to `depth`."""
    escape = rf"\\([dDsSwWfnrtv^$\\.*+?()\[\]{{}}|/]|x{HEX}{{2}}|u{HEX}{{4}})"
    span = "a-[a-z]|[b-z]-z|A-[A-Z]|[B-Z]-Z|0-[0-9]|[1-9]-9"
    member = rf"({span}|{escape}|\\-|[^\\\[\]^-])"
    bracketed = rf"\[\^?(-{member}*|{member}({member}|\^)*-?)\]"
    ordered = "|".join(f"{least},[{least}-9]" for least in range(10))
    quantifier = rf"([*+?]|\{{(\d{{1,4}},?|{ordered}|\d,[1-9]\d{{1,3}}|\d\d,[1-9]\d{{2,3}})\}})\??"
    atom = rf"[^\\^$*+?()\[\]{{}}|]|{escape}|{bracketed}"
    pattern = ""
    for _ in range(depth + 1):
        group = rf"|\((\?:)?{pattern}\)" if pattern else ""
        pattern = rf"(({atom}{group})({quantifier})?|[|^$]|\\[bB])*"
    return pattern


_EXACT = {
    "ipv4": IPV4,
    "ipv6": IPV6,
    "uri": _uri(relative=False),
    "uri-reference": _uri(relative=True),
    "iri": _uri(relative=False, letters=_UCS, private=_PRIVATE),
    "iri-reference": _uri(relative=True, letters=_UCS, private=_PRIVATE),
    "uuid": f"{HEX}{{8}}(-{HEX}{{4}}){{3}}-{HEX}{{12}}",
    "json-pointer": _JSON_POINTER,
}
_SUBSET_AND_SUPERSET = {
    "date": (DATE, _DATE_COVER),
    "time": (f"{_ORDINARY_TIME}|{_LEAP_TIME}", _TIME_COVER),
    "date-time": (
        f"{DATE}[Tt]{_ORDINARY_TIME}|{YEAR}-(06-30|12-31)[Tt]{_LEAP_TIME}",
        f"{_DATE_COVER}[Tt]{_TIME_COVER}",
    ),
    "duration": (_duration(r"\d{1,20}"), "(?i)" + _duration(r"\d+")),
    "email": (
        _mailbox("", _domain("A-Za-z0-9"), _ADDRESS),
        _mailbox("", _domain("A-Za-z0-9"), _ADDRESS_COVER),
    ),
    "idn-email": (
        _mailbox(_UCS, _IDN_HOSTNAME, _ADDRESS),
        _mailbox(_NON_ASCII, _domain("A-Za-z0-9" + _NON_ASCII), _ADDRESS_COVER),
    ),
    "hostname": (_HOSTNAME, _HOSTNAME_COVER),
    "idn-hostname": (_IDN_HOSTNAME, _domain("A-Za-z0-9" + _NON_ASCII) + r"\.?"),
    "uri-template": (_uri_template("+#./;?&", ""), _uri_template("+#./;?&=,!@|", "'")),
    "relative-json-pointer": (
        f"{_LEVELS}(#|{_JSON_POINTER})",
        f"{_LEVELS}([+-]{_LEVELS})?(#|{_JSON_POINTER})",
    ),
    "regex": (_regex(3), _ANYTHING),
}
_SUBSETS = _EXACT | {name: subset for name, (subset, _) in _SUBSET_AND_SUPERSET.items()}
_SUPERSETS = _EXACT | {name: superset for name, (_, superset) in _SUBSET_AND_SUPERSET.items()}
_SHORT_FORMS = {"hostname": _SHORT_HOSTNAME, "idn-hostname": _SHORT_IDN_HOSTNAME}

LONGEST = dict.fromkeys(_SHORT_FORMS, _LONGEST_NAME)  # in characters, which `format_term` leaves uncounted
FORMATS = frozenset(_SUBSETS)
NARROWED = frozenset(_SUBSET_AND_SUPERSET)  # the formats whose term lacks some valid strings


def format_term(lexicon: Lexicon, name: str) -> Term | None:
    """Bodies of JSON strings that are valid in this format, if they are within its `LONGEST`.

    None for an unknown format, which is an annotation.
    """
    if name not in FORMATS:
        return None
    term = _term(lexicon, _SUBSETS[name])
    term_names(lexicon).json[term] = name
    return term


def short_forms(lexicon: Lexicon, name: str) -> Term:
    """The usual strings of a format in `LONGEST`, all of which are within it."""
    return _term(lexicon, _SHORT_FORMS[name])


def format_cover(lexicon: Lexicon, name: str) -> Term:
    """At least every valid string of this format: `format_term`, unless the format is `NARROWED`."""
    return _term(lexicon, _SUPERSETS.get(name, _ANYTHING))


def _term(lexicon: Lexicon, pattern: str) -> Term:
    return pattern_term(lexicon, pattern, json_encoding(lexicon), PYTHON, flags="as")
