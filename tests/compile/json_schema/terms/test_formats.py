"""String formats, against the standard library, `idna` and `regress`, and examples from their RFCs."""

import datetime
import ipaddress
import json
import random
import re
import uuid
import warnings

import idna
import pytest
import regress

from guiderail.compile.json_schema.terms.formats import (
    FORMATS,
    LONGEST,
    NARROWED,
    format_cover,
    format_term,
    short_forms,
)
from guiderail.compile.json_schema.terms.strings import of_length, without
from guiderail.fsm.lexicon import NOTHING
from tests import schemas
from tests.compile.regex.patterns import body, byte_lexicon, random_text

PRINTABLE = [chr(code) for code in range(0x20, 0x7F)]

# For each format: strings that it generates, valid ones that it is narrowed away from, and invalid ones.
EXAMPLES = {
    "date": (["2024-02-29", "0001-01-01"], ["0000-01-01"], ["2023-02-29", "2024-1-01", "2024-01-0٢"]),
    "time": (
        ["08:30:06Z", "08:30:06.283185+00:20", "23:59:60z"],
        ["15:59:60-08:00"],
        ["08:30:06", "24:00:00Z", "08:30:61Z", "08:30:06+24:00", "08:30:06.Z"],
    ),
    "date-time": (
        ["1985-04-12T23:20:50.52Z", "1996-12-19t16:39:57-08:00", "1990-12-31T23:59:60Z"],
        ["1990-12-31T15:59:60-08:00"],
        ["1990-02-31T15:59:59Z", "1985-04-12 23:20:50Z", "1985-04-12T23:20:50", "1985-04-12"],
    ),
    "duration": (
        ["P4DT12H30M5S", "P1Y2M", "PT36H", "P2W", "PT0S"],
        ["p1d"],
        ["P", "PT", "P1YT", "P2D1Y", "P1D2H", "P1Y2W", "PT1.5S", "1D"],
    ),
    "email": (
        ["a.b+c@example.com", '"a b@\\""@example.com', "a@[192.0.2.1]", "a@[IPv6:::1]", "a@x--y"],
        ["a@[tag:text]"],
        ["a", ".a@x.org", "a.@x.org", "a..b@x.org", "a@-x.org", "a@x=y.org", "a@x.org.", "é@x.org"],
    ),
    "idn-email": (["실례@실례.테스트", "a@example.com"], ["a@مثال.com"], ["실례", "a@@b"]),
    "hostname": (
        ["www.example.com", "1host", "xn--4gbwdl.xn--wgbh1c", "a" * 63 + ".com", "a.b.c.d.e.f.g.h.i.j"],
        ["example.com."],
        ["", ".", "-a.com", "a-.com", "a_b", "a..b", "a" * 64 + ".com"],
    ),
    "idn-hostname": (["실례.테스트", "bücher.example", "my-host.org"], ["مثال.com"], ["", "-a", "a b"]),
    "ipv4": (["192.0.2.255"], [], ["192.0.2.256", "192.0.2", "192.0.02.1"]),
    "ipv6": (["::", "2001:DB8::7", "::ffff:192.0.2.1"], [], ["1::2::3", "fe80::1%eth0", "12345::"]),
    "uri": (
        ["http://u:p@[2001:db8::7]:80/a%20b?q=/?#f", "urn:a:b", "mailto:a@b.c", "file:///x", "a:"],
        [],
        ["//host/a", "/a", "abc", "http://a b", "http://a/%2", "1a:b", "http://a:b/", "a:#b#c", "a:é"],
    ),
    "uri-reference": (["", "//host", "../a:b", "#f", "?q", "a:b"], [], [":a", "1a:b", "\\a", "a b", "[a]"]),
    "iri": (["http://ƒøø.example/π?\ue000#🦊"], [], ["/π", "http://a/\ue000", "http://a/\ufffe"]),
    "iri-reference": (["π", "//ƒøø/π"], [], ["π:a", "#ƒ\\"]),
    "uri-template": (["/a/{b:1}/{+c,d.e*}{?q}", ""], ["{=a}"], ["{a", "a}", "{}", "{a:0}", "{a:10000}"]),
    "uuid": (["3F2B8C1E-9d4a-4e7b-8a10-5c6d7e8f9a0b"], [], ["3f2b8c1e9d4a4e7b8a105c6d7e8f9a0b"]),
    "json-pointer": (["", "/", "/a~0b/~1/ \n"], [], ["a", "#/a", "/~", "/~2"]),
    "relative-json-pointer": (["0", "1/a", "12#"], ["0+1/a"], ["", "/a", "01", "-1/a", "0##"]),
    "regex": ([r"^[a-zA-Z0-9_-]+\.(json|ya?ml)$", r"(\d{1,3}\.){3}[^\s]*?", ""], ["(?=a)"], []),
}


@pytest.fixture(scope="module")
def lexicon():
    return byte_lexicon()


def generated(lexicon, name, extra=(), count=200, stop=0.1):
    rng, alphabet = random.Random(0), [body(text) for text in (*PRINTABLE, *extra)]
    term = format_term(lexicon, name)
    return [json.loads(b'"%s"' % random_text(lexicon, term, rng, alphabet, stop)) for _ in range(count)]


def parses(parse, text):
    try:
        parse(text)
    except ValueError:
        return False
    return True


@pytest.mark.parametrize("name", sorted(FORMATS))
def test_examples(lexicon, name):
    term, cover = format_term(lexicon, name), format_cover(lexicon, name)
    for texts, verdict in zip(EXAMPLES[name], [(True, True), (False, True), (False, False)], strict=True):
        for text in texts:
            for data in (body(text), body(text, escaped=True)):
                assert (lexicon.matches(term, data), lexicon.matches(cover, data)) == verdict, text
    assert (term != cover) == (name in NARROWED) == bool(EXAMPLES[name][1])


@pytest.mark.parametrize("name", sorted(NARROWED))
def test_a_cover_holds_what_its_format_generates(lexicon, name):
    cover = format_cover(lexicon, name)
    for text in generated(lexicon, name, "éя山", count=40):
        assert lexicon.matches(cover, body(text)), text


def test_an_unknown_format_is_an_annotation(lexicon):
    assert format_term(lexicon, "int32") is None


def test_dates_follow_the_calendar(lexicon):
    term = format_term(lexicon, "date")
    dates = [f"{year:04}-02-29" for year in range(10_000)]
    dates += [
        f"{year}-{month:02}-{day:02}" for year in (2023, 2024) for month in range(14) for day in range(33)
    ]
    for text in dates:
        assert lexicon.matches(term, text.encode()) == parses(datetime.date.fromisoformat, text), text


@pytest.mark.parametrize(
    ("name", "parse", "pieces", "separator"),
    [
        ("ipv4", ipaddress.IPv4Address, ["0", "9", "99", "199", "249", "255", "256", "01", ""], "."),
        ("ipv6", ipaddress.IPv6Address, ["0", "1", "a", "Ff", "abcd", "ab", "", "", "abcde", "1.2.3.4"], ":"),
    ],
)
def test_addresses_agree_with_ipaddress(lexicon, name, parse, pieces, separator):
    term, rng = format_term(lexicon, name), random.Random(0)
    texts = [separator.join(rng.choices(pieces, k=rng.randint(3, 10))) for _ in range(10_000)]
    for text in texts + generated(lexicon, name, "::"):
        assert lexicon.matches(term, text.encode()) == parses(parse, text), text


def test_generated_uuids_parse(lexicon):
    for text in generated(lexicon, "uuid", count=20):
        assert str(uuid.UUID(text)) == text.lower()


def random_names(count):
    """Names in ASCII, many of which are near the bound on a label or on the whole."""
    rng = random.Random(0)
    for _ in range(count):
        sizes = rng.choices([1, 2, 3, 4, 5, 14, 30, 40, 61, 62, 63, 63, 64], k=rng.randint(1, 12))
        labels = ["".join(rng.choices("aaaaaaaZ7-", k=size)) for size in sizes]
        yield ".".join(labels)[: rng.choice([100, 252, 253, 254])].rstrip(".")
    yield from (".".join("a" * labels) for labels in (127, 128))


def is_hostname(text):
    labels = text.split(".")
    return len(text) <= 253 and all(0 < len(label) <= 63 and label == label.strip("-") for label in labels)


def is_idn_hostname(text):
    return parses(idna.encode, text.lower())


HOST = {"type": "string", "format": "hostname"}
CLOUD = "checkout-frontend-0123456789abcdef.elb.eu-west-1.example.com"


@pytest.mark.parametrize(
    ("schema", "is_valid"),
    [
        (HOST, is_hostname),
        ({**HOST, "format": "idn-hostname"}, is_idn_hostname),
        ({**HOST, "maxLength": 1000}, is_hostname),
        (
            {**HOST, "minLength": 9, "maxLength": 252},
            lambda text: is_hostname(text) and 9 <= len(text) <= 252,
        ),
        ({**HOST, "pattern": "a$"}, lambda text: is_hostname(text) and text.endswith("a")),
        ({"allOf": [{"pattern": "^a"}, HOST]}, lambda text: is_hostname(text) and text.startswith("a")),
        ({"type": "string", "not": {"not": HOST}}, is_hostname),
        ({"enum": list(random_names(400)), **HOST}, is_hostname),
    ],
)
def test_a_hostname_has_the_lengths_of_its_rfc(schema, is_valid):
    machine = schemas.compile_schema(schema)
    for text in random_names(400):
        assert schemas.accepts(machine, f'"{text}"') == is_valid(text), text


def test_no_hostname_passes_under_not():
    machine = schemas.compile_schema({"not": HOST})
    assert schemas.accepts(machine, '"a_b"')
    assert not any(schemas.accepts(machine, f'"{text}"') for text in random_names(400) if is_hostname(text))


@pytest.mark.parametrize("name", ["hostname", "idn-hostname"])
def test_short_forms_are_valid_at_any_length(lexicon, name):
    short, overlong = short_forms(lexicon, name), of_length(lexicon, LONGEST[name] + 1, None)
    assert without(lexicon, short, format_term(lexicon, name)) == NOTHING
    rng, pieces = random.Random(0), [b"a", b"abcdefghijklm", b"a" * 28, b"a" * 59, b"a."]
    for _ in range(200):
        assert not lexicon.matches(overlong, random_text(lexicon, short, rng, pieces, stop=0))


def test_hostnames_as_keys_and_in_unique_items():
    too_long = ".".join(["a" * 63] * 4)
    for names in (HOST, {"anyOf": [HOST, {"format": "ipv6"}]}):
        schemas.check({"propertyNames": names}, accept=[{CLOUD: 1}], reject=[{too_long: 1}])
    item = {"type": "object", "properties": {"host": HOST}, "required": ["host"]}
    for items, write in ((HOST, str), (item, lambda name: {"host": name})):
        schemas.check(
            {"items": items, "uniqueItems": True},
            accept=[[write(CLOUD), write("a.b")]],
            reject=[[write(CLOUD), write(CLOUD)], [write(too_long)]],
        )


@pytest.mark.parametrize("name", ["email", "idn-email"])
def test_an_address_takes_a_long_domain(lexicon, name):
    assert lexicon.matches(format_term(lexicon, name), f"ann@{CLOUD}".encode())


@pytest.mark.parametrize("letters", ["ßàöøÿάςώаяџ", "ぁゖァヺ一山龥가힣"])
def test_generated_international_names_encode(lexicon, letters):
    for text in generated(lexicon, "idn-hostname", letters * 20, count=100, stop=0):
        assert len(text) > LONGEST["idn-hostname"] or len(idna.encode(text.lower())) <= 253


def test_generated_regexes_compile(lexicon):
    for text in generated(lexicon, "regex", [*"()[]{}\\-^|,*?", "{1,", "a-"] * 6, count=500, stop=0.05):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            assert re.compile(text)
        assert regress.Regex(text, "u")
