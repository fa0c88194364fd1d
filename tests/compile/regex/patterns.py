"""Strategies for patterns, and what the tests of terms share."""

import itertools
import json

from hypothesis import strategies as st

from guiderail.fsm.lexicon import NOTHING, Lexicon
from guiderail.fsm.vocabulary import Vocabulary

QUANTIFIERS = ["*", "+", "?", "*?", "+?", "{2}", "{0,2}", "{2,3}", "{2,}", "{0}"]


def byte_lexicon():
    return Lexicon(Vocabulary([*(bytes([byte]) for byte in range(256)), None], eos_token_ids=[256]))


def body(text, *, escaped=False):
    """`text` as the inside of a JSON string."""
    return json.dumps(text, ensure_ascii=escaped)[1:-1].encode()


def texts_over(alphabet, longest):
    return [
        "".join(chars) for size in range(longest + 1) for chars in itertools.product(alphabet, repeat=size)
    ]


def random_text(lexicon, term, rng, alphabet, stop=0.2):
    """A text of `term`, by a random walk over `alphabet` that takes the shortest way out at last."""
    text = b""
    for _ in range(300):
        if lexicon.is_nullable(term) and rng.random() < stop:
            break
        for piece in rng.sample(alphabet, len(alphabet)):
            if (rest := lexicon.derive(term, piece)) != NOTHING:
                text, term = text + piece, rest
                break
        else:
            break
    return text + lexicon.shortest(term)


def patterns(atoms, anchors, groups, group_quantifiers=QUANTIFIERS):
    """Patterns of quantifiable `atoms` and bare `anchors`, nested in groups that open with `groups`."""

    def extend(inner):
        return st.one_of(
            st.lists(inner, min_size=2, max_size=4).map("".join),
            st.lists(inner, min_size=2, max_size=3).map(lambda branches: f"(?:{'|'.join(branches)})"),
            st.builds("({}){}".format, inner, st.sampled_from(group_quantifiers)),
            st.builds("{}{})".format, st.sampled_from(groups), inner),
        )

    quantified = st.builds("{}{}".format, st.sampled_from(atoms), st.sampled_from(QUANTIFIERS))
    leaves = st.one_of(st.sampled_from(atoms), quantified, st.sampled_from(anchors))
    branch = st.lists(st.recursive(leaves, extend, max_leaves=5), min_size=1, max_size=3).map("".join)
    return st.lists(branch, min_size=1, max_size=2).map("|".join)
