"""From what a user asks for to a machine."""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterable
from functools import partial

from guiderail.compile.choice import lower_choice
from guiderail.compile.grammar import lower_grammar
from guiderail.compile.json_schema import lower_schema
from guiderail.compile.machine import Machine
from guiderail.compile.params import GuidedDecodingParams
from guiderail.compile.processors import MultipleChoiceLogitsProcessor, Processor
from guiderail.compile.processors.guarantees import is_guarantee, with_guarantees
from guiderail.compile.processors.rules import compile_rule
from guiderail.compile.regex import regex_term
from guiderail.compile.saving.fingerprint import check_same_tokens, fingerprint
from guiderail.compile.spec import Spec
from guiderail.compile.structural_tag import lower_structural_tag
from guiderail.errors import ConstraintError
from guiderail.fsm.automaton import Automaton, load_kernels
from guiderail.fsm.automaton.arena import DEAD
from guiderail.fsm.automaton.program import RETURN, Node, Program
from guiderail.fsm.lexicon import Lexicon
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.limits import Limits


class Compiler:
    """Compiles constraints for one vocabulary. Keep one for long: its machines share their masks.

    It is thread-safe. Tables only grow, so memory is bounded by starting afresh at `limits`; sequences
    under way keep the old tables alive.
    """

    def __init__(self, vocabulary: Vocabulary, *, limits: Limits | None = None) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"Compiler takes a Vocabulary, not {type(vocabulary).__name__}")
        load_kernels()
        self.vocabulary, self.limits = vocabulary, limits or Limits()
        self._lock = threading.Lock()  # guards the fields below; never held while compiling
        self._machines: OrderedDict[Spec, Machine] = OrderedDict()
        self._lexicon = Lexicon(vocabulary, self.limits)
        self._most_lexicon_bytes = self._lexicon.nbytes + self.limits.shared_bytes

    def compile(
        self,
        guided_decoding: GuidedDecodingParams | Machine | None = None,
        processors: Iterable[Processor] = (),
        stop_token_ids: Iterable[int] = (),
    ) -> Machine:
        """The machine for a constraint and processors. `stop_token_ids` end a sequence as EOS does.

        A machine stands for its constraint, and its processors and stop ids come before those given here.
        """
        stops = tuple(stop_token_ids if stop_token_ids is not None else ())
        if isinstance(guided_decoding, Machine):
            return self._extend(guided_decoding, tuple(processors or ()), stops)
        if guided_decoding is not None and not isinstance(guided_decoding, GuidedDecodingParams):
            raise TypeError(
                "guided_decoding must be GuidedDecodingParams or a Machine, "
                f"not {type(guided_decoding).__name__}"
            )
        eos = self.vocabulary.eos_token_ids
        if stops:
            stops = self.vocabulary._checked_ids("stop_token_ids", eos + stops)[len(eos) :]
        spec = Spec(guided_decoding, tuple(processors or ()), stops)
        for processor in spec.processors:
            if not isinstance(processor, Processor):
                raise ConstraintError(
                    f"{processor!r} is not one of guiderail's processors, so it cannot be compiled; "
                    "your own callables go in SamplingParams.logits_processors"
                )
        with self._lock:
            if (machine := self._machines.get(spec)) is not None:
                self._machines.move_to_end(spec)
                return machine
        self._bound_lexicon()
        automaton = self._build(spec)
        renew = partial(self._renew, spec, automaton.nbytes + self.limits.machine_bytes)
        rules = tuple(
            [compile_rule(processor, automaton.lexicon, eos + stops) for processor in spec.processors]
        )
        has_guarantee = guided_decoding is not None or any(map(is_guarantee, spec.processors))
        machine = Machine(automaton, renew, rules, has_guarantee, spec)
        with self._lock:
            self._machines[spec] = machine
            if len(self._machines) > self.limits.cached_machines:
                self._machines.popitem(last=False)
        return machine

    def _extend(self, given: Machine, processors: tuple[Processor, ...], stops: tuple[int, ...]) -> Machine:
        from guiderail.compile.resident import adopt_tables, known_tables

        if given.vocabulary is self.vocabulary and not processors and not stops:
            return given
        check_same_tokens(given.vocabulary, self.vocabulary)
        spec = given._spec
        machine = self.compile(spec.guided, spec.processors + processors, spec.stop_token_ids + stops)
        tables = known_tables(given)
        if tables and machine._spec == spec and fingerprint(given.vocabulary) == fingerprint(self.vocabulary):
            adopt_tables(machine, tables)
        return machine

    def _build(self, spec: Spec) -> Automaton:
        # Front ends leave reference cycles, which must not keep a full lexicon until Python collects them.
        lexicon = self._lexicon
        program = Program(weakref.proxy(lexicon))
        first, is_free = lower_spec(spec, program), spec.guided is None
        if spec.processors:
            is_free &= not any(isinstance(item, MultipleChoiceLogitsProcessor) for item in spec.processors)
        end_tokens = self.vocabulary.eos_token_ids + spec.stop_token_ids
        automaton = Automaton(program, first, end_tokens, passes_special=is_free)
        if automaton.start == DEAD:
            cause = "it allows no text that these tokens can spell"
            if spec.stop_token_ids:
                cause += f", or its shortest needs one of the stop tokens {list(spec.stop_token_ids)}"
            raise ConstraintError(f"the constraint is unsatisfiable: {cause}")
        return automaton

    def _renew(self, spec: Spec, most_bytes: int, automaton: Automaton) -> Automaton:
        self._bound_lexicon()
        if automaton.nbytes > most_bytes or automaton.lexicon.nbytes > self._most_lexicon_bytes:
            return self._build(spec)
        return automaton

    def _bound_lexicon(self) -> None:
        full = self._lexicon
        if full.nbytes <= self._most_lexicon_bytes:
            return
        fresh = Lexicon(self.vocabulary, self.limits)
        with self._lock:
            if self._lexicon is full:
                self._lexicon = fresh
                self._machines.clear()


def lower_spec(spec: Spec, program: Program) -> Node:
    first = _lower(spec.guided, program)
    return with_guarantees(program, first, spec.processors) if spec.processors else first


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
