"""Random small grammars in the oracle's notation, and small vocabularies to run them on."""

import itertools
from functools import cache

from hypothesis import strategies as st

from guiderail import GuidedDecodingParams, Machine, Vocabulary
from guiderail.compile.compiled import Compiled
from guiderail.compile.spec import Spec
from guiderail.fsm.automaton import Automaton
from guiderail.fsm.lexicon import Lexicon
from tests import oracle

LETTERS = b"abc"
LONGER = [bytes(letters) for length in (2, 3) for letters in itertools.product(LETTERS, repeat=length)]

words = st.lists(st.sampled_from(LETTERS), max_size=3).map(bytes)
leaves = st.tuples(st.just("text"), words) | st.tuples(st.just("set"), words.filter(bool))


def compounds(parts):
    counts = st.sampled_from([(0, None), (1, None), (0, 1), (2, 2), (1, 3), (2, None), (0, 2)])
    repeats = st.builds(lambda part, count: ("repeat", part, *count), parts, counts)
    return st.tuples(st.sampled_from(["cat", "cat", "alt"]), parts, parts) | repeats


regulars = st.recursive(leaves, compounds, max_leaves=5)
lexemes = st.tuples(
    st.just("lexeme"), regulars, st.none() | st.integers(0, 4), st.frozensets(words, max_size=4)
)
pieces = leaves | lexemes | st.tuples(st.just("rule"), st.integers(0, 1))
lazies = st.tuples(st.just("lazy"), st.tuples(st.just("cat"), st.just(("set", b"ab")), pieces))
grammars = st.lists(st.recursive(pieces | lazies, compounds, max_leaves=6), min_size=2, max_size=2)


@cache
def lexicon_of(choice):
    """Every letter alone, a share of the longer tokens, a duplicate and a special token."""
    tokens = [b"a", None, b"b", b"c", *LONGER[choice :: choice + 1], b"ab", None]
    return Lexicon(Vocabulary(tokens, eos_token_ids=[1]))


lexicons = st.integers(0, 3).map(lexicon_of)
SOME_SPEC = Spec(GuidedDecodingParams(json=True))  # so that budgets apply


def machine_of(grammar, lexicon):
    automaton = Automaton(*oracle.build_program(grammar, lexicon), lexicon.vocabulary.eos_token_ids)
    return automaton.start and Machine(Compiled(SOME_SPEC, automaton, lambda same: same))
