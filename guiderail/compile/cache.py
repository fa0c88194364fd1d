"""What a compiler keeps from one constraint to the next, and how that stays bounded."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from functools import lru_cache, partial

from guiderail.compile.compiled import Compiled
from guiderail.compile.json_schema.emit import direct
from guiderail.compile.lowering import build_automaton
from guiderail.compile.params import parser_of
from guiderail.compile.parsing import TypeParser
from guiderail.compile.processors.compiling import compile_hooks
from guiderail.compile.spec import Spec
from guiderail.fsm.automaton import Automaton, load_kernels
from guiderail.fsm.lexicon import Lexicon
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.limits import Limits
from guiderail.locks import fork_safe_lock

_lock = fork_safe_lock()  # guards the fields of every cache; never held while compiling


class Cache:
    """One lexicon, and the specs last compiled into it. Thread-safe.

    Tables only grow, so memory is bounded by starting afresh at `limits`. Sequences under way keep the old
    tables alive.
    """

    def __init__(self, vocabulary: Vocabulary, limits: Limits) -> None:
        load_kernels()
        direct.load_kernels()
        self._vocabulary, self._limits = vocabulary, limits
        self._compiled: OrderedDict[Hashable, Compiled] = OrderedDict()
        self.lexicon = Lexicon(vocabulary, limits)
        self._most_lexicon_bytes = self.lexicon.nbytes + limits.shared_bytes

    def compile(self, spec: Spec) -> Compiled:
        # Two types may have one schema, and a machine must parse its outputs as the type that it was given.
        parser = parser_of(spec.guided)
        key = (spec, parser.key) if isinstance(parser, TypeParser) else spec
        with _lock:
            if (compiled := self._compiled.get(key)) is not None and not self.lexicon.is_lost.value:
                self._compiled.move_to_end(key)
                return compiled
        self._bound_lexicon()
        automaton = build_automaton(spec, self.lexicon)
        renew = partial(self._renew, spec, automaton.nbytes + self._limits.machine_bytes)
        end_tokens = self._vocabulary.eos_token_ids + spec.stop_token_ids
        hooks = compile_hooks(spec.processors, automaton.lexicon, end_tokens)
        compiled = Compiled(spec, automaton, renew, hooks)
        with _lock:
            self._compiled[key] = compiled
            if len(self._compiled) > self._limits.cached_machines:
                self._compiled.popitem(last=False)
        return compiled

    def _renew(self, spec: Spec, most_bytes: int, automaton: Automaton) -> Automaton:
        self._bound_lexicon()
        is_full = automaton.nbytes > most_bytes or automaton.lexicon.nbytes > self._most_lexicon_bytes
        if is_full or automaton.is_spoilt():
            return build_automaton(spec, self.lexicon, careful=automaton.is_careful)
        return automaton

    def _bound_lexicon(self) -> None:
        full = self.lexicon
        if full.nbytes <= self._most_lexicon_bytes and not full.is_lost.value:
            return
        fresh = Lexicon(self._vocabulary, self._limits)
        with _lock:
            if self.lexicon is full:
                self.lexicon = fresh
                self._compiled.clear()


# For machines that are loaded or unpickled, and so have no compiler. A cache takes far longer to make than a
# machine, so those for one vocabulary share one.
shared_cache = lru_cache(maxsize=4)(Cache)
