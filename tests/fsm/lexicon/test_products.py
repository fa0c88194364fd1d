"""Intersections and differences of random small terms, against the oracle."""

from hypothesis import given
from hypothesis import strategies as st

from guiderail.fsm.lexicon import NOTHING
from tests import oracle
from tests.fsm.grammars import LETTERS, lexicon_of, regulars


@given(regulars, regulars, regulars, st.sampled_from(["and", "not"]), st.sampled_from(["and", "not"]))
def test_products_know_exactly_which_starts_can_finish(first, second, third, inner, outer):
    lexicon, short = lexicon_of(0), ("repeat", ("set", LETTERS), 0, oracle.DEPTH - 2)
    term = oracle.build_term((outer, ("and", (inner, first, second), short), third), lexicon)
    combine = {"and": set.intersection, "not": set.difference}
    texts = combine[inner](oracle.texts_of(first), oracle.texts_of(second)) & oracle.texts_of(short)
    texts = combine[outer](texts, oracle.texts_of(third))
    for start in oracle.texts_of(("repeat", ("set", LETTERS), 0, 4)):
        rest = lexicon.derive(term, start)
        endings = {text[len(start) :] for text in texts if text.startswith(start)}
        assert (rest != NOTHING) == bool(endings)
        if endings:
            assert lexicon.shortest(rest) in endings
            assert len(lexicon.shortest(rest)) == lexicon.least_units(rest) == min(map(len, endings))
