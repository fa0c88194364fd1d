import pickle

import pytest

from guiderail import DEAD, Compiler, ConstraintError, GuidedDecodingParams, Vocabulary, VocabularyError
from tests.oracle import allowed_tokens, state_after


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([b"a", "b", None], [2]), "token 1 is 'b'; give bytes"),
        (([b"a", None], []), "eos_token_ids is empty"),
        (([b"a", None], [2]), "eos_token_ids has id 2, outside"),
        (([b"a", None], 1), "eos_token_ids must be a list"),
        (([b"a", None], [1], {"<s>": -1}), "special_tokens has id -1"),
        (([b"a" * 40_000, None], [1]), "longer than"),
    ],
)
def test_an_inconsistent_vocabulary_is_refused(arguments, message):
    with pytest.raises(VocabularyError, match=message):
        Vocabulary(*arguments)


def test_it_pickles_and_decodes():
    vocabulary = pickle.loads(pickle.dumps(Vocabulary([b"a", b"", b"</s>", b"\xc3"], [2], {"</s>": 2})))
    assert vocabulary.tokens == (b"a", None, None, b"\xc3")
    assert vocabulary.decode([0, 2, 3]) == b"a\xc3"
    assert vocabulary.special_tokens == {"</s>": 2}


def machine_for(tokens, **constraint):
    return Compiler(Vocabulary([*tokens, None], [len(tokens)])).compile(GuidedDecodingParams(**constraint))


@pytest.mark.parametrize("constraint", [{"regex": "ab|cd"}, {"choice": ["ab", "cd"]}])
def test_a_text_with_a_byte_that_no_token_has_is_never_begun(constraint):
    machine = machine_for([b"a", b"b", b"c"], **constraint)
    assert allowed_tokens(machine, machine.start) == {0}
    with pytest.raises(ConstraintError, match="no text that these tokens can spell"):
        machine_for([b"a", b"c"], **constraint)


@pytest.mark.parametrize("constraint", [{"regex": "abc|aa"}, {"choice": ["abc", "aa"]}])
def test_a_byte_without_a_token_of_its_own_leaves_no_dead_end(constraint):
    machine = machine_for([b"a", b"b", b"ab", b"bc"], **constraint)
    assert allowed_tokens(machine, machine.start) == {0}
    assert allowed_tokens(machine, state_after(machine, [0])) == {0, 3}
    assert state_after(machine, [2]) is DEAD
