"""Token healing. A prompt that ends in "http:" tells the model that "://", one token, was not meant.

So the engine takes the ":" back, and the machine begins with its text. One token may then span that text and
the start of the constraint's.
"""

from __future__ import annotations

from collections.abc import Sequence

from guiderail.compile.processors.descriptions import HealedToken, MultipleChoiceLogitsProcessor, Processor
from guiderail.compile.processors.hooks import Hooks, Scores, Tokens, Turn
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton.program import Node, Program
from guiderail.fsm.lexicon import Lexicon


def after_healed_text(program: Program, first: Node, processors: Sequence[Processor]) -> Node:
    healed = [item.token_id for item in processors if isinstance(item, HealedToken)]
    if not healed:
        return first
    if any(isinstance(item, MultipleChoiceLogitsProcessor) and item.boost_first_words for item in processors):
        raise ConstraintError(
            "boost_first_words acts on the output's first token, and heal_prompt gives that to the prompt; "
            "use one of them"
        )
    return program.text(program.lexicon.vocabulary.decode(healed), first)


class Healing(Hooks):
    """Free text takes special tokens anywhere. This bans them while bytes of the prompt are still owed."""

    def __init__(self, given: HealedToken, lexicon: Lexicon, ends: Tokens) -> None:
        vocabulary = lexicon.vocabulary
        self._size = len(vocabulary.decode([given.token_id]))
        self._special = Tokens([token for token, text in enumerate(vocabulary.tokens) if text is None])

    def start(self, prompt: Sequence[int]) -> int:
        return self._size

    def before_mask(self, owed: int, turn: Turn, scores: Scores) -> int:
        if owed > 0:
            scores.ban(self._special)
        return owed

    def after_token(self, owed: int, turn: Turn) -> int:
        return owed - len(turn.text)
