"""From a spec to its automaton, through the front end for its kind of constraint."""

from __future__ import annotations

import weakref

from guiderail.compile.care import care_for
from guiderail.compile.choice import lower_choice
from guiderail.compile.grammar import lower_grammar
from guiderail.compile.json_schema import lower_schema
from guiderail.compile.params import GuidedDecodingParams, source_of
from guiderail.compile.processors import MultipleChoiceLogitsProcessor
from guiderail.compile.processors.guarantees import with_guarantees
from guiderail.compile.processors.healing import after_healed_text
from guiderail.compile.regex import lower_regex
from guiderail.compile.spec import Spec
from guiderail.compile.structural_tag import lower_structural_tag
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton import Automaton
from guiderail.fsm.automaton.arena import DEAD
from guiderail.fsm.automaton.program import RETURN, Node, Program
from guiderail.fsm.lexicon import Lexicon


def build_automaton(spec: Spec, lexicon: Lexicon, *, careful: bool = False) -> Automaton:
    # Front ends leave reference cycles, which must not keep a full lexicon until Python collects them.
    program = Program(weakref.proxy(lexicon))
    first, free = lower_spec(spec, program), is_free(spec)
    end_tokens = lexicon.vocabulary.eos_token_ids + spec.stop_token_ids
    # Without a constraint, all is free text and there is nothing to be careful of.
    care = care_for if careful and not free else None
    return satisfiable(Automaton(program, first, end_tokens, passes_special=free, care=care), spec)


def is_free(spec: Spec) -> bool:
    """Whether the output is free text, which takes special tokens anywhere."""
    return spec.guided is None and not any(
        isinstance(item, MultipleChoiceLogitsProcessor) for item in spec.processors
    )


def satisfiable(automaton: Automaton, spec: Spec) -> Automaton:
    if automaton.start == DEAD:
        cause = "it allows no text that these tokens can spell"
        if spec.stop_token_ids:
            cause += f", or its shortest needs one of the stop tokens {list(spec.stop_token_ids)}"
        raise ConstraintError(f"the constraint is unsatisfiable: {cause}")
    return automaton


def lower_spec(spec: Spec, program: Program) -> Node:
    first = _lower(spec.guided, program)
    if not spec.processors:
        return first
    return after_healed_text(program, with_guarantees(program, first, spec.processors), spec.processors)


def _lower(guided: GuidedDecodingParams | None, program: Program) -> Node:
    lexicon = program.lexicon
    if guided is None:
        return program.lexeme(lexicon.any_bytes(), RETURN)
    kind, source = source_of(guided)
    if kind == "json":
        return lower_schema(source, program, RETURN, guided)
    if kind == "json_object":
        return lower_schema('{"type":"object"}', program, RETURN, guided)
    if kind == "regex":
        return lower_regex(source, program, RETURN)
    if kind == "choice":
        return lower_choice(source, program, RETURN)
    if kind == "grammar":
        return lower_grammar(source, program, RETURN, guided)
    return lower_structural_tag(source, program, RETURN, guided)
