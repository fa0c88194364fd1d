"""From what a user asks for to a machine."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from guiderail.compile.choice import lower_choice
from guiderail.compile.grammar import lower_grammar
from guiderail.compile.json_schema import lower_schema
from guiderail.compile.machine import Machine
from guiderail.compile.params import GuidedDecodingParams
from guiderail.compile.processors import MultipleChoiceLogitsProcessor, Processor
from guiderail.compile.processors.guarantees import is_guarantee, with_guarantees
from guiderail.compile.processors.rules import compile_rule
from guiderail.compile.regex import regex_term
from guiderail.compile.structural_tag import lower_structural_tag
from guiderail.errors import ConstraintError
from guiderail.fsm.arena import DEAD
from guiderail.fsm.automaton import Automaton, load_kernels
from guiderail.fsm.lexicon import Lexicon
from guiderail.fsm.program import RETURN, Node, Program
from guiderail.fsm.vocabulary import Vocabulary

# Tables only grow, so memory is bounded by starting afresh. Sequences under way keep the old tables alive.
_MOST_CACHED_MACHINES = 128
_MOST_MACHINE_GROWTH = 16 << 20  # bytes; starting afresh costs one compilation
_MOST_LEXICON_GROWTH = 96 << 20  # bytes; starting afresh costs about 0.1 s, and cold masks for a while
_COMPILATIONS_PER_CHECK = 16


class _Request(NamedTuple):
    guided: GuidedDecodingParams | None
    processors: tuple[Processor, ...]
    end_tokens: tuple[int, ...]


class Compiler:
    """Compiles constraints for one vocabulary. Keep one for long: its machines share their masks.

    Thread-safe, and its caches are bounded.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"Compiler takes a Vocabulary, not {type(vocabulary).__name__}")
        load_kernels()
        self.vocabulary = vocabulary
        self._lock = threading.Lock()  # guards the fields below; never held while compiling
        self._machines: OrderedDict[_Request, Machine] = OrderedDict()
        self._lexicon = Lexicon(vocabulary)
        self._most_lexicon_bytes = self._lexicon.nbytes + _MOST_LEXICON_GROWTH
        self._compilations = 0

    def compile(
        self,
        guided_decoding: GuidedDecodingParams | None = None,
        processors: Iterable[Processor] = (),
        stop_token_ids: Iterable[int] = (),
    ) -> Machine:
        """The machine for a constraint and processors. `stop_token_ids` end a sequence as EOS does."""
        if guided_decoding is not None and not isinstance(guided_decoding, GuidedDecodingParams):
            raise TypeError(
                f"guided_decoding must be GuidedDecodingParams, not {type(guided_decoding).__name__}"
            )
        end_tokens = self.vocabulary.eos_token_ids
        if stops := tuple(stop_token_ids if stop_token_ids is not None else ()):
            end_tokens = self.vocabulary._checked_ids("stop_token_ids", end_tokens + stops)
        request = _Request(guided_decoding, tuple(processors or ()), end_tokens)
        for processor in request.processors:
            if not isinstance(processor, Processor):
                raise ConstraintError(
                    f"{processor!r} is not one of guiderail's processors, so it cannot be compiled; "
                    "your own callables go in SamplingParams.logits_processors"
                )
        with self._lock:
            if (machine := self._machines.get(request)) is not None:
                self._machines.move_to_end(request)
                return machine
            self._compilations += 1
        if self._compilations % _COMPILATIONS_PER_CHECK == 0:
            self._bound_lexicon()
        automaton = self._build(request)
        renew = partial(self._renew, request, automaton.nbytes + _MOST_MACHINE_GROWTH)
        rules = tuple(
            [compile_rule(processor, automaton.lexicon, end_tokens) for processor in request.processors]
        )
        has_guarantee = guided_decoding is not None or any(map(is_guarantee, request.processors))
        machine = Machine(automaton, renew, rules, has_guarantee)
        with self._lock:
            self._machines[request] = machine
            if len(self._machines) > _MOST_CACHED_MACHINES:
                self._machines.popitem(last=False)
        return machine

    def _build(self, request: _Request) -> Automaton:
        program = Program(self._lexicon)
        first, is_free = _lower(request.guided, program), request.guided is None
        if request.processors:
            first = with_guarantees(program, first, request.processors)
            is_free &= not any(isinstance(item, MultipleChoiceLogitsProcessor) for item in request.processors)
        automaton = Automaton(program, first, request.end_tokens, passes_special=is_free)
        if automaton.start == DEAD:
            raise ConstraintError(
                "the constraint is unsatisfiable: it allows no text that these tokens can spell"
            )
        return automaton

    def _renew(self, request: _Request, most_bytes: int, automaton: Automaton) -> Automaton:
        self._bound_lexicon()
        if automaton.nbytes > most_bytes or automaton.lexicon.nbytes > self._most_lexicon_bytes:
            return self._build(request)
        return automaton

    def _bound_lexicon(self) -> None:
        full = self._lexicon
        if full.nbytes > self._most_lexicon_bytes:
            fresh = Lexicon(self.vocabulary)
            with self._lock:
                if self._lexicon is full:
                    self._lexicon = fresh
                    self._machines.clear()


def _lower(guided: GuidedDecodingParams | None, program: Program) -> Node:
    lexicon = program.lexicon
    if guided is None:
        return program.lexeme(lexicon.any_bytes(), RETURN)
    kind, source = guided._source
    if kind == "json":
        return lower_schema(source, program, RETURN, guided)
    if kind == "json_object":
        return lower_schema('{"type":"object"}', program, RETURN, guided)
    if kind == "regex":
        return program.lexeme(regex_term(source, lexicon), RETURN)
    if kind == "choice":
        return lower_choice(source, program, RETURN)
    if kind == "grammar":
        return lower_grammar(source, program, RETURN)
    return lower_structural_tag(source, program, RETURN, guided)
