"""On a real vocabulary, masks from slices, shared rows and exits equal stepping every token by itself."""

import pytest

from guiderail import DEAD, Compiler, GuidedDecodingParams
from tests.oracle import allowed_tokens, state_after

OPEN = {"type": "object", "properties": {"ids": {"type": "integer"}, "_": {"type": "null"}, "é/\n": {}}}
UNIQUE = {"type": "array", "items": {"type": "string", "maxLength": 1}, "uniqueItems": True}


@pytest.fixture(scope="module")
def compiler(llama3):
    return Compiler(llama3)


@pytest.mark.parametrize(
    ("constraint", "written"),
    [
        ({"json": {"type": "string"}}, '"a'),
        ({"json": {"type": "string"}}, '"a\\'),
        ({"json": {"type": "string", "maxLength": 7}}, '"ab'),
        ({"json": {"type": "string", "minLength": 9, "maxLength": 11}}, '"ab'),
        ({"json": {"type": "string", "pattern": "^[a-z]+@[a-z]{3}$", "maxLength": 12}}, '"ab'),
        ({"json": {"type": "string", "pattern": "the"}}, '"ab'),
        ({"json": OPEN}, '{"'),
        ({"json": OPEN}, '{"ids": 1, "id'),
        ({"json": OPEN}, '{"ids": 1, "ids'),
        ({"json": OPEN}, '{"ids": 1, "\\u00e9\\/'),
        ({"json": UNIQUE}, '[",", "'),
        ({"json": UNIQUE}, '["#", "+'),
        ({"json_object": True}, '{"a": [{"b":'),
        ({"regex": r"[a-z]{2,6}(ing|\d)"}, "a"),
        ({"json": {"type": "string", "minLength": 30, "maxLength": 30}}, '"ab'),
        ({"json": {"type": "string", "format": "hostname", "maxLength": 9}}, '"a.'),
        ({"regex": r"[^!]{0,130}!"}, ""),
        ({"regex": r"[^!]{0,130}!"}, "abc"),
        ({"regex": r"( ?[a-z]+){1,2}\."}, "a"),
        ({"regex": r"([A-Z].{10,200}\. ?){3,10}"}, "The roof is old. Mend it"),
        ({"regex": r"([A-Z].{3,12}\. ?){2}"}, "The roof"),
        ({"regex": r".* .{200}"}, "a b"),
        ({"json": {"type": "string", "pattern": "^.*[ .,].{14}$", "maxLength": 24}}, '"ab'),
        ({"regex": r"\S{4} \w+"}, ""),
        ({"regex": r"[\s\S]{0,40}</think>"}, "hm"),
        ({"grammar": 'root ::= [a-z]+ " "* root? "."?'}, "a"),
    ],
)
def test_the_mask_is_the_tokens_that_step(compiler, llama3_encoding, constraint, written):
    machine = compiler.compile(GuidedDecodingParams(**constraint))
    state = state_after(machine, llama3_encoding.encode_ordinary(written))
    assert state is not DEAD
    stepping = {
        token for token in range(compiler.vocabulary.size) if machine.advance(state, token) is not DEAD
    }
    assert allowed_tokens(machine, state) == stepping
