"""The strings that pydantic reads as something else: bytes, URLs, addresses and the like."""

from __future__ import annotations

import re
import zoneinfo
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any

from guiderail.compile.notations import HEX, IPV4, IPV6
from guiderail.compile.pydantic_schema.ranges import either, in_any_case, integers

Schema = dict[str, Any]

ASCII = r"^[\x00-\x7f]*$"
_VISIBLE = r"[^\s\x85]"  # `\s` and U+0085 hold all that pydantic strips
TRIMMED = rf"^({_VISIBLE}([\s\S]*{_VISIBLE})?)?$"
_REAL = r"\d{1,18}(\.\d{1,18})?"
COMPLEX = f"^-?{_REAL}(j|[+-]{_REAL}j)?$"

_WIDEST = {1: ASCII, 2: r"^[\x00-\u07ff]*$", 3: r"^[\x00-\uffff]*$", 4: r"^[\s\S]*$"}  # by bytes in UTF-8

# A label with two hyphens in a row may be taken for Punycode, and a last one that starts with a digit for
# part of an IPv4 address.
_LABEL_END = "[A-Za-z0-9]*(-[A-Za-z0-9]+)*"
_LABEL, _LAST_LABEL = f"[A-Za-z0-9]{_LABEL_END}", f"[A-Za-z]{_LABEL_END}"
_SPECIAL_DOMAINS = either(map(in_any_case, ("arpa", "invalid", "local", "localhost", "onion", "test")))
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_EMAIL = rf"{_ATOM}(\.{_ATOM})*@({_LABEL}\.)+(?!({_SPECIAL_DOMAINS})\b)[A-Za-z]{{2,}}"
_LONGEST_EMAIL = 64  # the limit of the part before the `@`, so no part needs counting by itself

_INTERFACES = {"ipv4": f"{IPV4}/{integers(0, 32)}", "ipv6": f"{IPV6}/{integers(0, 128)}"}


def bytes_schema(schema: Mapping[str, Any], encoding: str) -> Schema:
    """Lengths count bytes. In UTF-8, every character is counted as if it were as long as the widest."""
    least, most = schema.get("min_length", 0), schema.get("max_length")
    if encoding == "hex":
        return {"type": "string", "pattern": f"^({HEX}{HEX}){_counts(least, most)}$"}
    if encoding == "base64":
        return {"type": "string", "pattern": base64("-_", least, most)}
    result: Schema = {"type": "string", "format": "binary"} | ({"minLength": least} if least else {})
    if most is not None:
        result["anyOf"] = [{"pattern": text, "maxLength": most // size} for size, text in _WIDEST.items()]
    return result


def _counts(least: int, most: int | None) -> str:
    return f"{{{least},{'' if most is None else most}}}"


def base64(signs: str, least: int = 0, most: int | None = None, *, is_text: bool = False) -> str:
    """Groups of three bytes, and then none, one or two, whose spare bits are zeros. Text is kept to ASCII."""
    alphabet = ascii_uppercase + ascii_lowercase + digits + signs

    def chars(*zeros: int) -> str:
        """A character for each of `zeros`, which has the bits of its six that must not be set."""
        classes = ("".join(char for value, char in enumerate(alphabet) if not value & bits) for bits in zeros)
        return "".join(f"[{members}]".replace("-", r"\-") for members in classes)

    first, second, third = (0b100000, 0b001000, 0b000010) if is_text else (0, 0, 0)  # each byte's top bit
    ends = ("", chars(first, 0b1111) + "==", chars(first, second, 0b11) + "=")
    forms = []
    for rest, end in enumerate(ends):
        low, high = max(-(-(least - rest) // 3), 0), None if most is None else (most - rest) // 3
        if high is None or low <= high:
            forms.append(f"({chars(first, second, third, 0)}){_counts(low, high)}{end}")
    return f"^{either(forms)}$"


def byte_size(units: Iterable[str]) -> str:
    return f"^{_REAL} ?{either(map(in_any_case, units))}?$"


@cache
def _networks(version: str) -> str:
    """No bit is set after the prefix, so the last number that is not zero decides how short that may be."""
    if version == "ipv4":
        octets = [either(map(str, range(0, 256, 2**zeros))) for zeros in range(9)]
        forms = [
            rf"({integers(0, 255)}\.){{{place}}}{octet}(\.0){{{3 - place}}}"
            f"/{integers(8 * (place + 1) - zeros, 32)}"
            for place in range(4)
            for zeros, octet in enumerate(octets)
        ]
        return either(forms)
    forms = [
        f"({HEX}{{1,4}}:){{{place}}}{group}::/{integers(16 * (place + 1) - zeros, 128)}"
        for place in range(7)
        for zeros, group in enumerate(_groups_ending_in_zeros())
    ]
    return either([*forms, f"::/{integers(0, 128)}", f"{IPV6}/128"])


def _groups_ending_in_zeros() -> Iterator[str]:
    """The groups of an IPv6 address that end in at least 0, 1, ... 15 bits that are zero."""
    for whole in range(4):
        for last in (HEX, "[02468aceACE]", "[048cC]", "[08]"):
            yield f"{HEX}{{0,{3 - whole}}}{last}{'0' * whole}"


def url_schema(schema: Mapping[str, Any]) -> Schema:
    """URLs in ASCII that RFC 3986 and the WHATWG's parser both take, and that the latter barely lengthens."""
    allowed = schema.get("allowed_schemes")
    needs_host = schema.get("host_required") or schema["type"] == "multi-host-url"
    char, name = rf"[\w.~!$&()*+,;=:@/-]|%{HEX}{HEX}", r"[\w.~-]+"
    host = rf"({_LABEL}\.)*{_LAST_LABEL}|{IPV4}|\[{IPV6}\]"
    authority = f"({name}(:{name})?@)?({host})(:{integers(0, 65535)})?"
    path, query = f"/({char}|')*", rf"(\?({char}|\?)*)?(#({char}|\?)*)?"

    if allowed is None:
        scheme = "(?!file:)[a-z][a-z0-9+.-]*"
    else:
        scheme = either(re.sub("([+.])", r"\\\1", each) for each in allowed if each != "file")
    forms = [f"{scheme}://{authority}({path})?"]
    if not needs_host:
        local = [each for each in allowed or ["file"] if each.startswith(("file", "sqlite", "unix"))]
        opaque = [each for each in ("data", "mailto", "tel", "urn") if each in (allowed or [each])]
        forms += [f"{each.replace('+', '[+]')}://{path}" for each in local]
        forms += [rf"{each}:[\w+]({char})*" for each in opaque]
    result: Schema = {"type": "string", "pattern": f"^{either(forms)}{query}$"}
    if (most := schema.get("max_length")) is not None:
        added = f"{schema.get('default_path', '/')}{schema.get('default_port', '')}"
        result["maxLength"] = most - len(added) - ("default_port" in schema)
    return result


def format_schema(name: str) -> Schema | None:
    """What to add for a `format` of pydantic's own, which JSON Schema takes for an annotation."""
    if name == "ipvanyaddress":
        return {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]}
    if address := re.fullmatch("(ipv4|ipv6|ipvany)(interface|network)", name):
        versions = ("ipv4", "ipv6") if address[1] == "ipvany" else (address[1],)
        forms = (_INTERFACES[each] if address[2] == "interface" else _networks(each) for each in versions)
        return {"pattern": f"^{either(forms)}$"}
    if name in ("email", "name-email"):
        text = _EMAIL if name == "email" else f"({_EMAIL}|[A-Za-z]+( [A-Za-z]+)* <{_EMAIL}>)"
        return {"pattern": f"^{text}$", "maxLength": _LONGEST_EMAIL}
    if name == "zoneinfo":
        return {"enum": sorted(zoneinfo.available_timezones())}
    return None
