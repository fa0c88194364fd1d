"""The hard part of processors: what they change in the language of the machine."""

from __future__ import annotations

from collections.abc import Sequence

from guiderail.compile.choice import lower_choice
from guiderail.compile.processors.descriptions import (
    ForceLastPhraseLogitsProcessor,
    MultipleChoiceLogitsProcessor,
    Processor,
)
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton import Automaton, tokenize
from guiderail.fsm.automaton.arena import DEAD
from guiderail.fsm.automaton.program import FAIL, RETURN, Node, Program
from guiderail.fsm.automaton.rewriting import narrow_ending
from guiderail.fsm.lexicon import Lexicon, Term


def is_guarantee(processor: Processor) -> bool:
    return isinstance(processor, ForceLastPhraseLogitsProcessor | MultipleChoiceLogitsProcessor)


def with_guarantees(program: Program, first: Node, processors: Sequence[Processor]) -> Node:
    """The texts from `first` that the processors allow too."""
    phrases = [item.phrase for item in processors if isinstance(item, ForceLastPhraseLogitsProcessor)]
    lists = [item.choices or () for item in processors if isinstance(item, MultipleChoiceLogitsProcessor)]
    if lists:
        constraint = _load(program, first)
        choices = [
            choice
            for choice in lists[0]
            if all(choice in others for others in lists[1:])
            and all(phrase in choice for phrase in phrases)
            and _allows(constraint, choice)
        ]
        if not choices:
            raise ConstraintError(
                "MultipleChoiceLogitsProcessor: the constraint and the other processors "
                f"allow none of {list(lists[0])}"
            )
        return lower_choice(choices, program, RETURN)
    if phrases:
        first = narrow_ending(program, first, _holding(program.lexicon, phrases))
        if first == FAIL or _load(program, first).start == DEAD:
            raise ConstraintError(
                "ForceLastPhraseLogitsProcessor: the constraint has no place for "
                f"{' and '.join(map(repr, phrases))} at its end; "
                "drop the processor, or write the phrase into the constraint"
            )
    return first


def _load(program: Program, first: Node) -> Automaton:
    return Automaton(program, first, program.lexicon.vocabulary.eos_token_ids)


def _allows(constraint: Automaton, text: str) -> bool:
    state, tokens = constraint.start, tokenize(constraint.lexicon, text.encode())
    for token in tokens:
        state = constraint.advance(state, token)
    return constraint.is_accepting(state) and constraint.lexicon.vocabulary.decode(tokens) == text.encode()


def _holding(lexicon: Lexicon, phrases: Sequence[str]) -> Term:
    """Any bytes among which are all the phrases."""
    result = anything = lexicon.any_bytes()
    for phrase in phrases:
        holding = lexicon.concat(anything, lexicon.literal(phrase.encode()), anything)
        result = holding if result == anything else lexicon.intersect(result, holding)
    return result
