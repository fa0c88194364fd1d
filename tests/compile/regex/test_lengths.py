"""Length bounds beside assertions, with `re` and `jsonschema` as oracles."""

import json
import random
import re

import pytest

from guiderail import Compiler, GuidedDecodingParams, Limits
from guiderail.compile.json_schema.terms.strings import matching_bounded
from guiderail.compile.regex import lengths, terms
from tests import schemas
from tests.compile.regex.patterns import body, byte_lexicon, texts_over

LABEL = "[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
NAME = rf"{LABEL}(?:\.{LABEL})*"
WITH_FINAL_DOT = rf"^(?=.{{1,253}}\.?$){NAME}\.?$"
REAL = [
    rf"^(?=.{{4,253}}$)(?:{LABEL}\.)+[a-z]{{2,63}}$",
    WITH_FINAL_DOT,
    r"(?=^.{4,253}$)(^((?!-)[a-z0-9-]{1,63}(?<!-)\.)+[a-z]{2,63}$)",
    rf"^(?=.{{1,254}}$)(?=.{{1,64}}@)[a-z.]+@{NAME}$",
    rf"^(?!.{{255,}})[a-z.]+@{NAME}$",
    rf"^(?=.{{1,64}}@.{{4,255}}$)(?=.{{6,254}}$)[a-z.]+@{NAME}$",
    rf"^$|^(?=.{{1,253}}$){NAME}$",
    r"^(?=.*\d)(?=.*[a-z]).{8,64}$",
    r"^(?=.*-).{0,100000}$",
]


def long_texts():
    """Names and addresses at and around each of the bounds."""
    names = [("a" * label + ".") * 9 for label in (30, 63, 64)]
    names = [name[: size - 2] + "aa" for name in names for size in (64, 65, 189, 190, 252, 253, 254, 255)]
    texts = [
        user + name + dot
        for user in ("", "a@", "a" * 64 + "@", "a" * 65 + "@")
        for name in names
        for dot in ("", ".")
    ]
    return texts + ["", "a.bc", "a.b", "a-.bc"] + ["a-" + "1" * size for size in (5, 6, 62, 63)]


@pytest.mark.parametrize("pattern", REAL)
def test_real_patterns_take_few_steps_and_no_product(pattern):
    compiler = Compiler(schemas.vocabulary(), limits=Limits(assertion_steps=400_000, product_terms=0))
    plain = compiler.compile(GuidedDecodingParams(regex=pattern))
    quoted = compiler.compile(GuidedDecodingParams(json={"type": "string", "pattern": pattern}))
    for text in long_texts():
        expected = bool(re.fullmatch(pattern, text))
        assert schemas.accepts(plain, text) == expected, text
        assert schemas.accepts(quoted, f'"{text}"') == expected, text


def test_a_bound_on_the_end_of_the_text():
    pattern = rf"(?=.{{1,64}}@)[a-z.]+@(?=.{{1,253}}$){NAME}"
    machine = Compiler(schemas.vocabulary()).compile(GuidedDecodingParams(regex=pattern))
    for text in long_texts():
        assert schemas.accepts(machine, text) == bool(re.fullmatch(pattern, text)), text


def random_pattern(rng):
    def run():
        count = rng.choice(["{1,3}", "{0,4}", "{2,3}", "{3}", "{3,}", "*", "{0,2}"])
        return (
            rng.choice([".", ".", "[ab]", r"[\s\S]", "a", "(?:ab|bé)", "(?:(?!ab).)", "(?:a|bb)", "(?:a?)"])
            + count
        )

    def small():
        return rng.choice(["", "", "", "", "a", "b?", r"\n?", "(?:a|bb)", "é{0,2}", "(?<!a)", "a*", "(?!b)"])

    def look():
        inside = rng.choice(["", "", "^"]) + small() + run() + small() + rng.choice(["$", "$", r"\Z", ""])
        return f"(?{rng.choice('==!')}{inside})"

    def branch():
        looks = "".join(look() for _ in range(rng.randint(0, 2)))
        middle = rng.choice(["", "", "a" + look(), "b*" + look()])
        return (
            rng.choice(["^", "^", ""])
            + looks
            + middle
            + small()
            + run()
            + small()
            + rng.choice(["$", "$", ""])
        )

    return rng.choice(["{}", "{}", "{}|{}", "^(?:{})?$"]).format(branch(), branch())


@pytest.fixture
def every_count_goes(monkeypatch):
    """So that short texts reach the bounds, and single terms are made by the kernels."""
    monkeypatch.setattr(lengths, "_SMALL_COUNT", 1)
    monkeypatch.setattr(terms, "_SHORT_TRY_DIVISOR", 2**31)


@pytest.mark.usefixtures("every_count_goes")
def test_generated_patterns_agree_with_re():
    rng, lexicon, bounded = random.Random(0), byte_lexicon(), 0
    texts = (
        texts_over("abé\n", 3) + texts_over("ab", 6)[15:] + [text + "\n" for text in texts_over("ab", 4)[7:]]
    )

    def holds(parts, text, data):
        return any(
            lexicon.matches(term, data) and (most is None or len(text) <= most) for term, most in parts
        )

    for _ in range(300):
        pattern = random_pattern(rng)
        oracle, parts = re.compile(pattern), terms.regex_terms(pattern, lexicon)
        single = terms.regex_term(pattern, lexicon)
        searched = matching_bounded(lexicon, pattern.replace(r"\Z", "$"))
        search = re.compile(pattern.replace("$", r"\Z")).search
        bounded += any(most is not None for _, most in parts)
        for text in texts:
            expected = bool(oracle.fullmatch(text))
            assert holds(parts, text, text.encode()) == expected, (pattern, text)
            assert lexicon.matches(single, text.encode()) == expected, (pattern, text)
            assert holds(searched, text, body(text)) == bool(search(text)), (pattern, text)
    assert bounded > 50


SHORT = {"pattern": r"^(?=.{2,20}-?$)[ab]+-?$"}


@pytest.mark.parametrize(
    "schema",
    [
        SHORT,
        {"not": SHORT},
        {"not": {**SHORT, "minLength": 4, "maxLength": 20}},
        {**SHORT, "minLength": 21},
        {**SHORT, "maxLength": 19},
        {"oneOf": [SHORT, {"pattern": "^(?=.*b).{0,22}$"}]},
        {"enum": ["a" * 20, "a" * 21, "a" * 20 + "-"], **SHORT},
    ],
    ids=json.dumps,
)
def test_a_bound_combines_with_other_keywords(schema):
    schema = {"type": "string", **schema}
    machine, is_valid = schemas.compile_schema(schema), schemas.oracle(schema)
    for text in (f'"{"a" * size}{end}"' for size in range(24) for end in ("", "-", "b", "é")):
        assert schemas.accepts(machine, text) == is_valid(text), text
    schemas.check_walks(schema, count=6)


def test_keys_and_unique_items_keep_the_bound():
    fits, too_long = "a" * 20 + "-", "a" * 21
    for keys in (
        {"propertyNames": SHORT},
        {"patternProperties": {SHORT["pattern"]: {}}, "additionalProperties": False},
    ):
        schemas.check(keys, accept=[{fits: 1}], reject=[{too_long: 1}])
    item = {"type": "object", "properties": {"k": {"type": "string", **SHORT}}, "required": ["k"]}
    schemas.check(
        {"items": item, "uniqueItems": True},
        accept=[[{"k": fits}, {"k": "ab"}]],
        reject=[[{"k": fits}, {"k": fits}], [{"k": too_long}]],
    )
