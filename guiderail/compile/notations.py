"""Patterns for dates and IP addresses, which JSON Schema's formats and pydantic's types both build on.

They mean the same in ECMA-262 and under `re.ASCII`.
"""

from __future__ import annotations

HEX = "[0-9A-Fa-f]"

# RFC 3339. Year 0 is left out, since date libraries reject it.
YEAR = r"(000[1-9]|00[1-9]\d|0[1-9]\d\d|[1-9]\d\d\d)"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
MONTH_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
DATE = rf"({YEAR}-{MONTH_DAY}|(\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
HOUR_MINUTE = r"([01]\d|2[0-3]):[0-5]\d"
OFFSET = f"([Zz]|[+-]{HOUR_MINUTE})"

# RFC 2673 and RFC 4291, in the grammar of RFC 3986.
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_GROUP = f"{HEX}{{1,4}}"


def ipv6(most_beside_gap: int) -> str:
    """An address with at most so many groups beside its `::`; an IPv4 ending counts as two."""
    forms = [f"({_GROUP}:){{6}}({_GROUP}:{_GROUP}|{IPV4})"]
    for before in range(most_beside_gap + 1):
        after = most_beside_gap - before
        head = f"({_GROUP}:){{{before}}}:" if before else "::"
        tails = [""]
        if after >= 1:
            tails.append(f"({_GROUP}:){{0,{after - 1}}}{_GROUP}")
        if after >= 2:
            tails.append(f"({_GROUP}:){{0,{after - 2}}}{IPV4}")
        forms.append(f"{head}({'|'.join(tails)})")
    return f"({'|'.join(forms)})"


IPV6 = ipv6(7)
